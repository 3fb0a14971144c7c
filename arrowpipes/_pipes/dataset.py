"""A pipe as a plain data set, for hosts that save and load a state in each worker."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

from torch.utils.data import IterableDataset

from .._flow.pins import Pins
from .._flow.versions import warn_of_going_back
from .._runtime import state as states
from .._runtime.guards import PassIterator, check_no_writer_expects_all
from .._runtime.host import Topology
from .._runtime.run import begin_pass, schedule_for
from .._runtime.schedule.base import Schedule
from .._runtime.state import State
from .hooks import LoaderHooks, check_host, warn_of_unequal_steps

T_co = TypeVar("T_co", covariant=True)


class ArrowDataset(IterableDataset[T_co]):
    """What `pipe.as_dataset()` returns: an `IterableDataset` that shards itself, and is no DataPipe.

    >>> import pyarrow as pa
    >>> from arrowpipes import ArrowReader
    >>> pipe = ArrowReader(pa.table({"x": range(4)})).arrow_batch(2)
    >>> dataset, resumed = pipe.as_dataset(), pipe.as_dataset()
    >>> first = next(iter(dataset))
    >>> resumed.load_state_dict(dataset.state_dict())
    >>> [batch["x"].to_pylist() for batch in resumed]
    [[2, 3]]
    """

    _row_lists = False

    def __init__(self, pipe: LoaderHooks[T_co]) -> None:
        self._pipe = pipe
        self._loaded: State | None = None
        self._loaded_in_worker = False
        #: That of a loaded state, until a pass has begun.
        self._loaded_epoch = 0
        self._pins = Pins()
        self._running: tuple[int, Schedule] | None = None

    def __len__(self) -> int:
        return len(self._pipe)

    def __repr__(self) -> str:
        return f"{self._pipe}.as_dataset()"

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_running": None}

    def set_epoch(self, epoch: int) -> None:
        """Makes every following pass this epoch."""
        self._pipe.set_epoch(epoch)

    def _topology(self) -> Topology:
        return self._pipe._shards.topology(self._pipe._program.placement)

    def __iter__(self) -> Iterator[T_co]:
        self._running = None
        topology = self._topology()
        check_host(self._pipe._program, topology)
        warn_of_unequal_steps(self._pipe._program, topology)
        if topology.in_worker:
            self._begin(topology)  # at once, since the other workers count this pass even if it is never read
        return PassIterator(self._items(topology))

    def _begin(self, topology: Topology) -> tuple[int, Schedule]:
        self._check_resume(topology)
        pipe = self._pipe
        loaded = self._loaded
        self._loaded = None
        self._loaded_epoch = 0
        if loaded and loaded.position is not None and loaded.worker != _name(topology):
            raise ValueError(
                f"The state is that of {loaded.worker or 'a whole rank'}, and this is {_name(topology) or 'one'}. "
                "To resume on other ranks or workers, save and load the state with ArrowLoader."
            )
        if loaded and topology.in_worker and not self._loaded_in_worker:
            raise ValueError(
                "The state was loaded in the main process, whose workers would resume from it in every epoch. "
                "With workers, save and load the state with ArrowLoader or StatefulDataLoader."
            )
        epoch = pipe._number_pass(topology, loaded and (loaded.epoch, loaded.pinned))
        position = loaded and loaded.position
        if loaded and (position is not None or topology.workers > 1):  # another worker may have begun the epoch
            epoch = loaded.epoch
        schedule = schedule_for(pipe._program, topology, position, self._pins.in_epoch(epoch))
        self._running = epoch, schedule
        self._pins = schedule.pins
        return self._running

    def _check_resume(self, topology: Topology) -> None:
        pinned = self._pipe._epochs.pinned(topology.in_worker)
        if pinned is not None and pinned < self._loaded_epoch:
            raise ValueError(
                f"The loaded state is in epoch {self._loaded_epoch}, but set_epoch chose {pinned}, which would repeat "
                f"earlier rows. To resume, start your loop at epoch {self._loaded_epoch}. To go back, load no state."
            )
        if self._loaded and self._loaded.position is not None:
            check_no_writer_expects_all(self._loaded.epoch)

    def _items(self, topology: Topology) -> Iterator[T_co]:
        running = epoch, schedule = self._running if topology.in_worker and self._running else self._begin(topology)
        marks: list[Any] = []
        for item in begin_pass(schedule, epoch, self._pipe._failures, marks, row_lists=self._row_lists):
            schedule.advance(marks, per_worker=True)
            marks.clear()
            yield item
        if not topology.in_worker and self._running is running:  # a worker's epoch lasts until the others end theirs
            self._running = None

    def state_dict(self) -> dict[str, Any]:
        """The position after the items that this process has yielded."""
        epochs = self._pipe._epochs
        topology = self._topology()
        pinned = epochs.pinned(topology.in_worker) is not None
        if self._running:
            state = State(self._running[0], pinned, self._running[1].position(), _name(topology))
        else:
            state = self._loaded or State(epochs.upcoming(), pinned)
        state = state._replace(pins=self._pins.in_epoch(state.epoch))
        return states.write(state, self._pipe._program, names_files=False)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next pass go on from `state`."""
        program = self._pipe._program
        if not self._topology().in_worker:  # deltalake does not work after a fork
            program = states.as_saved(state, program)
        loaded = states.read(state, program)
        epochs = self._pipe._epochs
        warn_of_going_back(program, self._pipe._program)
        self._pipe._program = program
        self._running = None
        self._loaded = loaded
        self._loaded_in_worker = self._topology().in_worker
        self._loaded_epoch = loaded.epoch
        self._pins = loaded.pins
        if not self._loaded_in_worker:
            if epochs.pinned() is None:
                epochs.restore(loaded.epoch, loaded.pinned)
            if loaded.position is None:
                self._loaded = None


def _name(topology: Topology) -> str:
    if topology.workers == 1:
        return ""
    return f"worker {topology.worker} of {topology.workers} on one of {topology.ranks} ranks"
