"""What an ArrowLoader's workers run."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Any

from torch.utils.data import IterableDataset, default_collate, default_convert, get_worker_info

from .._columns.tensors.documents import collate_rows
from .._flow.pins import Pins
from .._flow.program import Program
from .._flow.steps.labels import Labels
from .._pipes import ArrowDataset, ArrowPipe
from .._progress.history import History
from .._runtime.epochs.counter import EpochCounter
from .._runtime.guards import PassIterator
from .._runtime.host import Topology
from .._runtime.run import begin_pass, schedule_for
from .._runtime.schedule.base import Schedule
from .._util.meters import Meter, timed
from .board import Board
from .bundles import bundle_size, bundled, in_turn
from .downstream import Downstream
from .errors import with_error


@dataclass
class WorkerDataset(IterableDataset):
    """A worker's messages: counted items, bare or in bundles, or else ([item], marks), with [] for a missed turn."""

    program: Program
    downstream: Downstream
    collate: Callable[[Any], Any] | None
    #: Whether the loader's `batch_size` made the batches, of rows that are tensors.
    batches_rows: bool
    equal_steps: bool
    topology: Topology = field(default_factory=Topology)
    #: Where the first pass starts. Later ones, in workers that persist, start at the beginning.
    position: History | None = None
    #: What the loader has settled, or has loaded with a state.
    pins: Pins = field(default_factory=Pins)
    #: The loader pins it before each pass.
    epochs: EpochCounter = field(default_factory=EpochCounter)
    #: Where a pass is counted: without workers, and with them.
    meter: Meter | None = None
    board: Board | None = None

    @property
    def row_lists(self) -> bool:
        """Whether the stages after ours, and `collate`, get the rows of each batch."""
        return self.batches_rows and bool(self.collate or self.downstream)

    @property
    def uncounted(self) -> str | None:
        stage = self.downstream.regrouping
        return self.program.uncounted or (stage and f"{stage} changes the number of items")

    @property
    def bundle(self) -> int:
        """How many items a worker sends at a time. The user's code may be slow, so its results go one by one."""
        if self.uncounted or self.downstream or self.collate:
            return 1
        return bundle_size(self.program)

    def schedule(self, topology: Topology, position: History | None) -> Schedule:
        return schedule_for(self.program, topology, position, self.pins, self.equal_steps, bool(self.uncounted))

    def __iter__(self) -> Iterator[Any]:
        topology = self.topology
        if info := get_worker_info():
            topology = replace(topology, worker=info.id, in_worker=True)
        schedule = self.schedule(topology, self.position)
        self.position = None
        if not info:
            return self._messages(schedule, self.epochs.upcoming(), self.meter)
        meter = Meter()
        messages = self._messages(schedule, self.epochs.upcoming(), meter)
        if self.bundle > 1:
            messages = bundled(messages, self.bundle)
        messages = with_error(messages)
        if self.board:
            messages = self.board.posting(messages, info.id, meter)
        return messages

    def _messages(self, schedule: Schedule, epoch: int, meter: Meter | None, peeking: bool = False) -> Iterator[Any]:
        failures = None if peeking else self.downstream.pipe._failures
        marks: list[Any] | None = [] if self.uncounted else None
        made = begin_pass(schedule, epoch, failures, marks, row_lists=self.row_lists, peeking=peeking, meter=meter)
        made = self.finished(made, meter)
        if marks is None:
            return made
        return self._with_marks(made, marks)

    def replayed(self, topology: Topology, position: History | None, epoch: int) -> Iterator[Any]:
        """What a rank would get from all its workers, made in this process."""
        work = replace(self, pins=self.pins.in_epoch(epoch))
        schedules = (work.schedule(replace(topology, worker=worker), position) for worker in range(topology.workers))
        messages = in_turn([self._messages(schedule, epoch, None, peeking=True) for schedule in schedules])
        if self.uncounted:
            yield from (item for found, _ in messages for item in found)
        else:
            yield from messages

    def finished(self, made: Iterator[Any], meter: Meter | None = None) -> Iterator[Any]:
        downstream = self.downstream
        if downstream:
            made = _timed_pulls("", made, meter)
        collate = self.collate
        if self.row_lists:
            made = (list(downstream.over(rows)) for rows in made)
            collate = collate or self._default_collate()
        elif downstream:
            made = downstream.over(made)
            collate = collate or default_convert
        if downstream:
            made = _timed_pulls("torch's stages", made, meter)
        if not collate:
            return made
        return (timed("collate_fn", partial(collate, item), meter=meter) for item in made)

    def _default_collate(self) -> Callable[[list[Any]], Any]:
        """torch's collator, unless it would lose the keys that keep packed documents apart."""
        if any(isinstance(step, Labels) for step in self.program.tail):
            return partial(collate_rows, self.program.schema)
        return default_collate

    def _with_marks(self, made: Iterator[Any], marks: list[Any]) -> Iterator[tuple[list[Any], Any]]:
        pack = _as_json if get_worker_info() else tuple
        for item in made:
            # Missed turns are sent too, so that the workers stay in the order of their lanes.
            missed = 0 if self.downstream.regrouping else len(marks) - 1
            for mark in marks[:missed]:
                yield [], pack([mark])
            own = pack(marks[missed:])
            marks.clear()
            yield [item], own


def _as_json(marks: list[Any]) -> str:
    """The marks as text. A function among them can't leave the process, so its result does."""
    return json.dumps(marks, default=_plain_value)


def _plain_value(value: Any) -> Any:
    if callable(value):
        return value()
    return int(value)


def _timed_pulls(label: str, items: Iterator[Any], meter: Meter | None) -> Iterator[Any]:
    while held := timed(label, lambda: list(islice(items, 1)), meter=meter):
        yield held.pop()


class LoaderDataset(ArrowDataset[Any]):
    """An ArrowLoader's `dataset`. Hosts that build a loader of their own from it get the same items."""

    def __init__(self, work: WorkerDataset) -> None:
        super().__init__(ArrowPipe(work.program, work.downstream.pipe))
        self.work = work
        self._row_lists = work.row_lists

    def __iter__(self) -> Iterator[Any]:
        return PassIterator(self.work.finished(super().__iter__()))
