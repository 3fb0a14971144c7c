"""What an ArrowLoader's workers run."""

from __future__ import annotations

import json
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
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
from .bundles import bundle_size, bundled
from .downstream import Downstream


@dataclass
class WorkerDataset(IterableDataset):
    """Counted items travel bare or in bundles. Others travel as ([item], marks as JSON), with [] for a missed turn."""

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
        return 1 if self.uncounted or self.downstream or self.collate else bundle_size(self.program)

    def schedule(self, topology: Topology, position: History | None) -> Schedule:
        return schedule_for(self.program, topology, position, self.pins, self.equal_steps, bool(self.uncounted))

    def __iter__(self) -> Iterator[Any]:
        topology, position, self.position = self.topology, self.position, None
        if info := get_worker_info():
            topology = replace(topology, worker=info.id, in_worker=True)
        schedule = self.schedule(topology, position)
        marks: list[Any] | None = [] if self.uncounted else None
        failures = self.downstream.pipe._failures
        made = self.finished(begin_pass(schedule, self.epochs.upcoming(), failures, marks, row_lists=self.row_lists))
        if info and self.bundle > 1:
            return bundled(made, self.bundle)
        return made if marks is None else self._with_marks(made, marks)

    def replayed(self, topology: Topology, position: History | None, epoch: int) -> Iterator[Any]:
        """What a rank would get from all its workers, made in this process."""

        def of_worker(worker: int) -> Iterator[list[Any]]:
            marks: list[Any] = []
            schedule = replace(self, pins=self.pins.in_epoch(epoch)).schedule(
                replace(topology, worker=worker), position
            )
            made = self.finished(begin_pass(schedule, epoch, None, marks, row_lists=self.row_lists, peeking=True))
            yield from (found for found, _ in self._with_marks(made, marks)) if self.uncounted else map(_alone, made)

        turns = deque(map(of_worker, range(topology.workers)))
        while turns:
            if (found := next(turns[0], None)) is None:
                turns.popleft()
            else:
                turns.rotate(-1)
                yield from found

    def finished(self, made: Iterator[Any]) -> Iterator[Any]:
        downstream = self.downstream
        if self.row_lists:
            return map(self.collate or self._default_collate(), (list(downstream.over(rows)) for rows in made))
        collate = self.collate or (default_convert if downstream else None)
        return map(collate, downstream.over(made)) if collate else made

    def _default_collate(self) -> Callable[[list[Any]], Any]:
        """torch's would lose the keys that keep packed documents apart."""
        if any(isinstance(step, Labels) for step in self.program.tail):
            return partial(collate_rows, self.program.schema)
        return default_collate

    def _with_marks(self, made: Iterator[Any], marks: list[Any]) -> Iterator[tuple[list[Any], str]]:
        for item in made:
            # Missed turns are sent too, so that the workers stay in the order of their lanes.
            missed = 0 if self.downstream.regrouping else len(marks) - 1
            for mark in marks[:missed]:
                yield [], json.dumps([mark], default=int)
            text = json.dumps(marks[missed:], default=int)
            marks.clear()
            yield [item], text


def _alone(item: Any) -> list[Any]:
    return [item]


class LoaderDataset(ArrowDataset[Any]):
    """An ArrowLoader's `dataset`. Hosts that build a loader of their own from it get the same items."""

    def __init__(self, work: WorkerDataset) -> None:
        super().__init__(ArrowPipe(work.program, work.downstream.pipe))
        self.work, self._row_lists = work, work.row_lists

    def __iter__(self) -> Iterator[Any]:
        return PassIterator(self.work.finished(super().__iter__()))
