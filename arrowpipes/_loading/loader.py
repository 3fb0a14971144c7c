"""A DataLoader that knows its length and its position."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import islice, repeat
from typing import Any, Literal, TypeVar

import torch.distributed as dist
from torch.utils.data import DataLoader, IterDataPipe

from .._flow.counted_filters import refuse_emptied_mix
from .._flow.pins import Pins
from .._flow.tracer import Refusal
from .._flow.versions import warn_of_going_back
from .._pipes.arguments import one_of, whole
from .._pipes.hooks import check_host, require_length, warn_of_unequal_steps
from .._progress.cursors import CountedCursor
from .._progress.edits import Consumed, consumed
from .._progress.history import History
from .._runtime import lightning
from .._runtime import state as states
from .._runtime.agreement import shared_epoch, spans_the_job
from .._runtime.guards import PassIterator, check_no_writer_expects_all
from .._runtime.host import Topology, process_group
from .._runtime.run import skipped_lines
from .._runtime.schedule.base import Schedule, item_rows
from .._runtime.state import State, StepCount
from .._runtime.stats import Stats
from .._util.meters import timed
from .._util.warn import warn
from . import ranks
from .checkpoints import RankState, check_saving_one_rank, merged
from .downstream import Downstream
from .launcher import Launcher
from .monitor import Monitor, rows_of_each
from .options import worker_dataset
from .progress import FixedEpochs, Pass
from .uneven import in_equal_steps, marked_items, replay_sharing
from .worker import LoaderDataset

T_co = TypeVar("T_co", covariant=True)


class ArrowLoader(DataLoader[T_co]):
    """A `DataLoader` for Arrow pipes, with a true `len()`, epochs and an exact `state_dict`.

    Args:
        pipe: An Arrow pipe, perhaps followed by torch's stages such as `.map`.
        uneven: What happens when ranks have different numbers of batches, which only uncounted rows can cause. With
            "share", ranks hand spare batches to those that have run dry. "stop" ends all ranks with the first that
            runs dry. "ignore" yields every row, in unequal steps.
        group: The process group of the data-parallel ranks, if that is not the whole job. It gives the rank and the
            number of ranks, and only its members need to iterate and to save.
        all_ranks: Whether `state_dict()` always gathers the positions of all ranks, for hosts that call it themselves,
            such as `torch.distributed.checkpoint`. Every rank must then call it.
        steps: Cuts an endless pipe into epochs of so many steps. Each goes on where the one before it stopped.
        ordered: Whether batch `n` is the input's `n`th run of rows, however many workers there are. It goes to rank
            `n % ranks`. Every worker then reads all rows, and runs the last stages on its own only.
        stall_seconds: After so long without a batch, a warning names what the loader waits for. None turns it off.
        options: Those of `DataLoader`. With `batch_size`, a pipe of rows is batched in Arrow.

    >>> import pyarrow as pa
    >>> from arrowpipes import ArrowReader
    >>> pipe = ArrowReader(pa.table({"x": range(6)})).arrow_to_tensor()
    >>> loader, resumed = ArrowLoader(pipe, batch_size=2), ArrowLoader(pipe, batch_size=2)
    >>> next(iter(loader))
    {'x': tensor([0, 1])}
    >>> resumed.load_state_dict(loader.state_dict())
    >>> list(resumed)
    [{'x': tensor([2, 3])}, {'x': tensor([4, 5])}]
    """

    def __init__(
        self,
        pipe: IterDataPipe[T_co],
        *,
        uneven: Literal["share", "stop", "ignore"] = "share",
        group: dist.ProcessGroup | None = None,
        all_ranks: bool = False,
        steps: int | None = None,
        ordered: bool = False,
        stall_seconds: float | None = 60,
        **options: Any,
    ) -> None:
        self.pipe = pipe
        self.uneven = one_of("uneven", uneven, ("share", "stop", "ignore"))
        self.group = group
        self.all_ranks = all_ranks
        self._work = worker_dataset(Downstream(pipe), options, uneven != "ignore", ordered, group)
        self.steps = steps
        self.ordered = ordered
        if stall_seconds is not None and not stall_seconds > 0:
            raise ValueError(f"stall_seconds must be over 0, or None for no warning, not {stall_seconds!r}.")
        self.stall_seconds = stall_seconds
        self._monitor: Monitor | None = None
        self._fixed: FixedEpochs | None = None
        if steps is not None:
            self._fixed = FixedEpochs(whole("steps", steps, 1))
            if not self._work.program.node.endless:
                raise ValueError("steps= cuts an endless pipe into epochs. Add arrow_repeat() to the pipe.")
        self._pipe = self._work.downstream.pipe
        self._launcher = Launcher(self._work, options)
        #: A state that no pass has used yet, and the one that the latest pass began from.
        self._loaded: State | None = None
        self._resumed_from: State | None = None
        self._pass: Pass | None = None
        #: The steps that `skip` has yet to leave out.
        self._skipping = 0
        #: The latest state that Lightning had failed to load.
        self._missed_state: Mapping[str, Any] | None = None
        #: With `steps`, the one pass that all epochs draw on.
        self._endless: Iterator[T_co] | None = None
        #: While a writer keeps this loader's position, a pass's items go through it.
        self._watch: Callable[[Iterator[T_co]], Iterator[T_co]] | None = None
        super().__init__(LoaderDataset(self._work), batch_size=None, **options)

    def _topology(self) -> Topology:
        topology = self._pipe._shards.topology(self._work.program.placement)
        return Topology(topology.rank, topology.ranks, workers=max(1, self.num_workers))

    def _schedule(self, position: History | None) -> Schedule:
        return self._work.schedule(self._topology(), position)

    def __len__(self) -> int:
        """How many items this rank gets in a whole epoch."""
        if self._fixed:
            return self._fixed.steps
        require_length(self._work.program)
        steps = self._schedule(None).steps
        if steps is None:
            raise TypeError(f"The loader has no len(), because {self._work.uncounted}.")
        return steps

    def __bool__(self) -> bool:
        return True

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_endless": None, "_watch": None}

    def set_epoch(self, epoch: int, *, rewind: bool = False) -> None:
        """Makes every following pass this epoch. A loaded state of the same epoch still holds.

        An epoch before that of a loaded state needs `rewind`, which drops the state. With `steps`, it skips to the
        start of a later epoch, and never goes back.
        """
        if self._fixed:
            if rewind:
                raise ValueError("With steps=, a loader never goes back. Build a new one to start over.")
            self.skip(self._fixed.steps_before(whole("epoch", epoch, 0)))
            return
        self._pipe.set_epoch(epoch)
        if self._pass and (self._pass.ended or self._pass.epoch != epoch):
            self._pass = None
        if rewind and self._loaded and epoch < self._loaded.epoch:
            self._loaded = None
            self._skipping = 0
        self._loaded = self._loaded and self._loaded._replace(ended=False)

    def __iter__(self) -> Iterator[T_co]:  # type: ignore[override]
        if self._fixed:
            return PassIterator(self._fixed_items())
        # The pass begins with its first item, so an iterator that is never read uses up no epoch and no state.
        latest = self._pass
        self._pass = None
        if latest and latest.is_unused and self._pipe._epochs.pinned() is None:
            self._pipe._epochs.restore(latest.epoch, pinned=False)
        items = self._items()
        if self._watch:
            items = self._watch(items)
        return PassIterator(items)

    def _fixed_items(self) -> Iterator[T_co]:
        self._load_missed_state()
        fixed = self._fixed
        assert fixed
        if self._loaded and fixed.done:
            check_no_writer_expects_all(fixed.epoch)
        fixed.end_abandoned()
        self.set_epoch(lightning.epochs_done())
        epoch = fixed.epoch
        fixed.begun = True
        while fixed.epoch == epoch:
            endless = self._endless
            self._endless = None  # until the item has come, since an error ends the pass
            if endless is None:
                if self._pass:  # it broke off, or this is a copy
                    self._restore(self._state())
                # By proxy, so that the workers end with the loader and don't wait for the garbage collector.
                endless = ArrowLoader._items(weakref.proxy(self))
            held = list(islice(endless, 1))
            if not held:
                return
            self._endless = endless
            fixed.advance(1)
            yield held.pop()

    def _items(self) -> Iterator[T_co]:
        monitor = Monitor(self.stall_seconds, self._total_waited)
        self._monitor = monitor
        with monitor:
            # A bound method would hold the loader itself, where `self` is a proxy.
            running = timed("planning", partial(ArrowLoader._begin_pass, self, monitor), meter=monitor.meter)
            checks_restoring = lightning.reads_before_restoring()
            if self._work.uncounted:
                items = ArrowLoader._uncounted_items(self, running)
            else:
                items = ArrowLoader._counted_items(self, running)
            yield from islice(items, 1)
            if checks_restoring and running.steps:
                lightning.check_nothing_was_restored()
            yield from items
        running.ended = True
        self._skipping = 0

    def _begin_pass(self, monitor: Monitor) -> Pass:
        work = self._work
        epochs = self._pipe._epochs
        check_host(work.program, self._topology())
        if not self._fixed:
            self._load_missed_state()
            self._follow_lightning()
            self._follow_ranks()
        resumed = self._state_to_resume()
        if resumed.position is not None and not self._fixed:
            check_no_writer_expects_all(resumed.epoch)
        work.pins = work.pins.in_epoch(resumed.epoch)
        schedule = self._schedule(resumed.position)
        work.pins = schedule.pins
        self._loaded = None
        self._resumed_from = resumed
        monitor.meter.counts["failures"] += skipped_lines(work.program)
        progress = self._progress_if_known(resumed)
        self._pass = Pass(epochs.begin(), schedule, progress, monitor, lightning.reads_ahead(), resumed.position)
        return self._pass

    def _counted_items(self, running: Pass) -> Iterator[T_co]:
        schedule = running.schedule
        warn_of_unequal_steps(schedule.program, schedule.topology)
        while True:
            running.steps += schedule.move(self._skipping)
            self._skipping = 0
            rows = partial(rows_of_each, schedule.sizes())
            made = self._launcher.start(self, running, schedule.position())
            for item in running.monitor.counted(made, self._work.bundle, rows):
                running.advance([])
                yield item
                if self._skipping:
                    break
            else:
                return
            del made  # so that its workers end before the next begin
            running.monitor.start_over()

    def _uncounted_items(self, running: Pass) -> Iterator[T_co]:
        program = self._work.program
        are_rows = program.tensors and not program.batching and not self._work.downstream.regrouping
        rows = partial(rows_of_each, repeat(1) if are_rows else None)
        return running.monitor.counted(ArrowLoader._advancing(self, running), 1, rows)

    def _advancing(self, running: Pass) -> Iterator[T_co]:
        items = marked_items(self._launcher.start(self, running, running.behind))
        if self._evens_steps():
            peers = self._peers()
            running.monitor.peers = peers
            items = in_equal_steps(items, running, peers, shares=self.uneven == "share")
        for item, marks in items:
            running.advance(marks)
            if self._skipping:
                self._skipping -= 1
            else:
                yield item
        if not running.next_step and self.uneven != "ignore":
            refuse_emptied_mix(self._work.program.node)

    def _evens_steps(self) -> bool:
        """Whether the ranks confer at each step."""
        may_differ = self._work.uncounted and not self._work.program.node.endless and self._topology().ranks > 1
        return bool(may_differ and self.uneven != "ignore" and process_group())

    def _peers(self) -> ranks.Peers:
        return ranks.peers_of(self.group, "loader")

    def _load_missed_state(self) -> None:
        state = lightning.missed_state(self)
        if state is not None and state is not self._missed_state:
            self._missed_state = state
            self.load_state_dict(state)

    def _follow_lightning(self) -> None:
        epochs = self._pipe._epochs
        epoch = max(epochs.upcoming(), lightning.epochs_done())
        if not self._loaded and not self._resumed_from and lightning.resumes_in_mid_epoch():
            warn("The checkpoint was saved without an ArrowLoader and has no position, so its epoch starts over.")
            lightning.make_room(self, self.__len__)
        if self._loaded and self._loaded.position is not None:
            position = self._loaded.position
            if lightning.make_room(self, lambda: self._schedule(position).steps) or not lightning.begins_an_epoch():
                return
            epoch = self._loaded.epoch + 1
            self._loaded = None
        if epochs.pinned() is None and epoch != epochs.upcoming():
            epochs.restore(epoch, pinned=False)

    def _follow_ranks(self) -> None:
        epochs = self._pipe._epochs
        # With "ignore", ranks may end their epochs at different steps.
        if epochs.pinned() is not None or self.uneven == "ignore" or not spans_the_job(self._topology()):
            return
        own = epochs.upcoming()
        resumes = self._loaded is not None and self._loaded.position is not None
        if (epoch := shared_epoch(self._work.program, own, resumes)) != own:
            epochs.restore(epoch, pinned=False)

    def _state_to_resume(self) -> State:
        """The loaded one if it is in the middle of the next pass's epoch, and else that epoch's beginning."""
        loaded = self._loaded
        epoch = self._pipe._epochs.upcoming()
        if loaded and epoch < loaded.epoch:
            raise ValueError(
                f"The loaded state is in epoch {loaded.epoch}, but set_epoch chose {epoch}, which would repeat earlier "
                f"rows. To resume, start your loop at loader.epoch. To go back, call set_epoch({epoch}, rewind=True)."
            )
        if loaded and loaded.position is not None:
            if epoch == loaded.epoch:
                return loaded
            if self._schedule(loaded.position).steps != 0:
                warn(
                    f"The loaded state is in epoch {loaded.epoch}, but set_epoch chose {epoch}, which starts afresh. "
                    "To resume, start your loop at loader.epoch."
                )
        return State(epoch, pinned=False)

    def _state(self) -> State:
        latest = self._pass
        epoch = self._pipe._epochs.upcoming()
        pinned = self._pipe._epochs.pinned() is not None
        if latest and not latest.ended:
            return State(latest.epoch, pinned, latest.position(), progress=latest.progress())
        if self._loaded and self._loaded.epoch == epoch:
            return self._loaded._replace(pinned=pinned)
        return State(epoch, pinned, ended=bool(latest and latest.epoch == epoch))

    @property
    def epoch(self) -> int:
        """The epoch that is under way, or else the next. A resumed loop starts here."""
        if self._fixed:
            return self._fixed.epoch
        state = self._state()
        return state.epoch + state.ended

    def stats(self) -> Stats:
        """The rows, the time waited and each stage's time of the pass under way, or else the last, on this rank."""
        if not self._monitor:
            return Stats()
        return self._monitor.stats()

    @property
    def _total_waited(self) -> float:
        if not self._monitor:
            return 0.0
        return self._monitor.waited_before + self.stats().waited

    def skip(self, steps: int) -> None:
        """Leaves out the next `steps` steps of the epoch, also from within the loop. Call it on every rank."""
        self._skipping += whole("steps", steps, 0)
        if self._fixed:
            self._fixed.advance(steps)

    def batch_at(self, step: int, *, epoch: int | None = None) -> T_co:
        """What this rank gets at that step, counted from 0, of `epoch` or else of `self.epoch`. It advances nothing.

        With counted rows it reads only that batch's window. With others it replays the steps before it, and
        those of all ranks if one may have run dry.
        """
        state = self._state()
        wanted = whole("step", step, 0)
        if fixed := self._fixed:  # all epochs are one pass
            wanted += self._progress(state).steps + self._skipping - fixed.done
            if epoch is not None:
                wanted += (epoch - fixed.epoch) * fixed.steps
        elif epoch is not None and epoch != state.epoch:
            state = State(whole("epoch", epoch, 0), pinned=False)
        first, position = self._start_of_replay(state, wanted)
        if wanted < first:
            raise ValueError(
                f"Step {step:,} was taken before the ranks, the workers, the batch size or the data last changed. Ask "
                "a loader that is built as it was then, with no state or an earlier one."
            )
        topology = self._topology()
        items = self._work.replayed(topology, position, state.epoch)
        if self._may_have_shared(state.epoch, wanted):
            places = [replace(topology, rank=rank) for rank in range(topology.ranks)]
            of_all = [self._work.replayed(place, position, state.epoch) for place in places]
            items = replay_sharing(of_all, topology.rank, first)
        for item in islice(items, wanted - first, None):
            return item
        raise IndexError(f"Rank {topology.rank} has no step {step:,} in epoch {state.epoch}.")

    def _start_of_replay(self, state: State, wanted: int) -> tuple[int, History | None]:
        """The step nearest to `wanted` whose position is known, and that position."""
        progress = self._progress(state)
        if not self._work.uncounted:
            schedule = self._schedule(state.position)
            moved = schedule.move(max(wanted, progress.since) - progress.steps)
            return progress.steps + moved, schedule.position()
        if not progress.since:
            return 0, None
        resumed = self._loaded or self._resumed_from or state
        return self._progress(resumed).steps, resumed.position

    def _may_have_shared(self, epoch: int, step: int) -> bool:
        """Whether a rank may have run dry by then."""
        latest = self._pass
        if latest and latest.steps and latest.epoch == epoch and step < latest.next_step and not latest.has_shared:
            return False
        return self.uneven == "share" and self._evens_steps()

    def _progress(self, state: State) -> StepCount:
        if progress := self._progress_if_known(state):
            return progress
        raise ValueError("The loaded state doesn't count its steps, so batch_at works only from the next epoch on.")

    def _progress_if_known(self, state: State) -> StepCount | None:
        if state.progress is None and state.position is not None:
            return None
        topology = self._topology()
        program = self._work.program
        shape = [topology.ranks, topology.lanes(program.placement), item_rows(program)]
        return (state.progress or StepCount()).reshaped(shape)

    def state_dict(self, all_ranks: bool = False) -> dict[str, Any]:
        """The position after the items delivered so far, as a small dict of plain values.

        Where rows can be counted, any rank's state serves all. Where they can't, pass `all_ranks=True` on every rank,
        which gathers their positions. That is safe in both cases.
        """
        if stage := self._work.downstream.holding:
            raise ValueError(
                f"{stage} may hold items back, which a resume would lose. Use an arrow_ stage in its place."
            )
        if self._pass is None:
            self._load_missed_state()
        topology = self._topology()
        state = self._with_sizes(self._skipped(self._state()))
        if self._fixed:
            state = state._replace(fixed=[self._fixed.epoch, self._fixed.done])
        if self._work.uncounted and topology.ranks > 1:
            if all_ranks or self.all_ranks or lightning.is_saving():
                state = self._of_all_ranks(state)
            elif state.position and state.position.cursors:
                check_saving_one_rank(self, topology.rank, self._work.uncounted)
        return states.write(state, self._work.program)

    def consumed(self) -> list[Consumed]:
        """For each source, the `rows` and `passes` that this epoch has delivered or skipped on all ranks together.

        After an epoch's loop it tells of that epoch. Where rows can't be counted, every rank must call it.
        """
        state = self._with_sizes(self._skipped(self._state()))
        if (latest := self._pass) and latest.ended:
            state = State(latest.epoch, False, latest.schedule.position(), pins=state.pins)
        if self._work.uncounted and self._topology().ranks > 1:
            state = self._of_all_ranks(state)
        try:
            return consumed(state.position or History(), self._work.program, state.pins, state.epoch)
        except Refusal as refusal:
            raise ValueError(f"It can't be told exactly what was consumed, because {refusal}.") from None

    def _with_sizes(self, state: State) -> State:
        """The state with the run's pins, without which a position means nothing."""
        if state.position is not None and self._work.pins.sizes is None:
            self._work.pins = self._schedule(state.position).pins
        return state._replace(pins=self._work.pins.in_epoch(state.epoch))

    def _skipped(self, state: State) -> State:
        """The state after `skip`. Counted steps are skipped in the position, which then holds on any topology."""
        if self._work.uncounted or not self._skipping:
            return state._replace(skipping=self._skipping)
        schedule = self._schedule(state.position)
        progress = self._progress_if_known(state)
        moved = schedule.move(self._skipping)
        return state._replace(position=schedule.position(), progress=progress and progress.after(moved), ended=False)

    def _of_all_ranks(self, state: State) -> State:
        if process_group() is None:
            raise RuntimeError("state_dict(all_ranks=True) needs torch.distributed to be initialised.")
        schedule = self._schedule(state.position)
        history = schedule.history
        if self._pass:  # a rank that has ended the epoch still knows of its edits
            history = self._pass.schedule.history
        return merged(self._peers().gather(RankState.of(state, schedule)), state, history)

    def load_state_dict(self, state: Mapping[str, Any], *, changed: bool = False) -> str | None:
        """Makes the next pass go on from `state`, also on another number of ranks or workers, or another batch size.

        With `changed`, the files, sources, shares, buffers or pack length may differ too. The rest of the epoch then
        has what was not delivered, and a summary of the changes is returned.
        """
        program = self._work.program
        summary = None
        if changed:
            fresh = replace(self._work, pins=Pins()).schedule(self._topology(), None)
            loaded, summary = states.read_changed(state, fresh)
        else:
            program = states.as_saved(state, program)
            loaded = states.read(state, program)
        if loaded.worker and loaded.position is not None:
            raise ValueError(f"The state is that of {loaded.worker}. Load it with the loader that saved it.")
        cursors = (loaded.position or History()).cursors
        is_counted = not self._work.uncounted
        if cursors and isinstance(cursors[-1], CountedCursor) != is_counted:
            raise ValueError("The state is for another chain: the torch stages after the Arrow pipe differ.")
        # This raises if the position doesn't suit this rank.
        replace(self._work, program=program).schedule(self._topology(), loaded.position)
        warn_of_going_back(program, self._work.program)
        self._work.program = program
        self._restore(loaded._replace(skipping=0))
        self._work.pins = loaded.pins
        self._skipping = loaded.skipping
        if self._fixed:
            epoch, done = loaded.fixed or (0, (loaded.progress or StepCount()).steps + loaded.skipping)
            self._fixed = FixedEpochs(self._fixed.steps, epoch)
            self._fixed.advance(done)
        return summary

    def _restore(self, state: State) -> None:
        self._pipe._epochs.restore(state.epoch, state.pinned)
        self._loaded = state
        self._pass = None
        self._endless = None
        self._launcher.end_workers()
