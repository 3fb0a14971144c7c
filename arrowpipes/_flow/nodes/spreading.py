"""Reading a source in the default shuffle's order."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np

from ..._arrow.rows import Rows
from ..._plan.order import ReadPlan
from ..._plan.ranges import doubling_runs
from ..._plan.spread import Turn
from ..._sources.contents import layers_of
from ..._sources.row_copy import RowCopy
from ..._util import budgets
from ..._util.parallel import with_progress
from ..._util.threads import Pool
from ..._util.work_ahead import Job, Limits, one_ahead, work_ahead
from ..lane import Lane
from ..positions import limited
from .fetching import copy_of, fill_blocks, is_in_place, numbers_in
from .read_ahead import LABEL, Reading, in_steps, read_ahead

#: A lane's first rows in place are taken in so small a run, and each next run is twice as large.
_FIRST_TAKE_ROWS = 32
_SHUFFLE = "arrow_shuffle()"


def turn_rows(reading: Reading, plan: ReadPlan, turn: Turn, skip: int, lane: Lane, is_only: bool) -> Iterator[Rows]:
    """A turn's rows from `skip` on. Unless it `is_only`, the lane's one turn, its copy makes way for the next."""
    source = reading.source
    first = int(turn.stage_starts.searchsorted(skip, "right")) - 1
    stages = [
        (stage, max(0, skip - int(turn.stage_starts[stage])))
        for stage in range(first, len(turn.stage_starts) - 1)
        if turn.stage_starts[stage] < turn.stage_starts[stage + 1]
    ]
    pool = Pool(0) if source.holds_gil else lane.run.pool
    if is_in_place(source):
        jobs = _takes(reading, turn, stages, pool)
        yield from work_ahead(jobs, pool, Limits(budgets.AHEAD_WHOLE // lane.sharing, max(1, 2 * pool.size)))
        return
    # One window that is read once needs no more than its own memory.
    is_private = turn.windows == 1 and not lane.interleaved
    copy = RowCopy() if is_private else copy_of(source, lane)
    reading = reading._replace(window=plan.window, side_by_side=True, seeks=plan.seeks)
    # Among several lanes, one has hundreds of slices of a small source, which cost more to decode than all its rows.
    is_sliced = lane.count > 1 and not source.holds_gil
    decoder = _Decoder(reading, turn, copy, whole_blocks=plan.keep_whole and (turn.windows > 1 or is_sliced))
    works = (partial(decoder.stage, *stage) for stage in stages)
    yield from one_ahead((partial(lane.run.timed, _SHUFFLE, work) for work in works), pool)
    if not is_only:
        copy.forget()


def _takes(reading: Reading, turn: Turn, stages: list[tuple[int, int]], pool: Pool) -> Iterator[Job[Rows]]:
    source = reading.source
    run = reading.run
    most = max(1, budgets.LARGE_STEP // (source.gathered_bytes * source.underestimate * reading.sharing))
    least = _FIRST_TAKE_ROWS
    for layer in layers_of(source):
        layer.kept.next_check = 0  # A pass must not begin on the maps of files that have changed since the last.

    def numbers_of(stage: int, skip: int) -> np.ndarray:
        return turn.numbers(turn.places(stage), source.starts)[turn.order(stage)[skip:]]

    for numbers in one_ahead((partial(run.timed, _SHUFFLE, partial(numbers_of, *stage)) for stage in stages), pool):
        for start, stop in doubling_runs(len(numbers), least, most):
            take = partial(run.maps.during, partial(source.take, numbers[start:stop]))
            run.meter.counts["bytes_read"] += (stop - start) * source.row_bytes
            is_first = least < most and start == 0
            yield Job(partial(run.timed, LABEL, take), (stop - start) * source.gathered_bytes, alone=is_first)
        least = most


class _Decoder:
    """Decodes a turn's windows into a copy, as its stages come to need them.

    A small source's windows go back and forth in its blocks, which a cursor can't, so it is read as `whole_blocks`.
    """

    def __init__(self, reading: Reading, turn: Turn, copy: RowCopy, whole_blocks: bool) -> None:
        self._whole_blocks = whole_blocks
        self._reading = reading
        self._turn = turn
        self._copy = copy
        #: The rows of the windows from `_upcoming` on.
        self._stream: Iterator[Rows] = iter(())
        self._upcoming = -1
        self._has_all = False

    def stage(self, stage: int, skip: int) -> Rows:
        turn = self._turn
        places = turn.places(stage)
        numbers = turn.numbers(places, self._reading.source.starts)
        if self._whole_blocks:  # `read_ahead` counts the others
            self._reading.run.meter.counts["bytes_read"] += len(numbers) * self._reading.source.row_bytes
        if stage < turn.windows:
            rows = self._from_window(stage, numbers)
        elif self._fill_all():
            rows = self._copy.take(numbers)
        else:  # With no room, each round reads the turn again.
            by_window = np.split(numbers, turn.window_of(places).searchsorted(np.arange(1, turn.windows)))
            rows = Rows.concat([self._from_window(*each) for each in enumerate(by_window) if len(each[1])])
        return rows.take(turn.order(stage)[skip:])

    def _fill_all(self) -> bool:
        if not self._has_all:
            windows = self._turn.windows
            filled = (self._fill(self._copy, window) for window in range(windows))
            self._has_all = all(with_progress(filled, windows, "Decoding"))
        return self._has_all

    def _fill(self, copy: RowCopy, window: int) -> bool:
        source = self._reading.source
        slices = self._turn.window(window)
        if self._whole_blocks:
            return self._reading.run.timed(LABEL, partial(fill_blocks, source, copy, np.unique(slices.block)))
        wanted = numbers_in(source, slices)
        return copy.fill(wanted, partial(self._read, window, wanted.size))

    def _from_window(self, window: int, numbers: np.ndarray) -> Rows:
        if self._fill(self._copy, window):
            return self._copy.take(numbers)
        in_memory = RowCopy()
        self._fill(in_memory, window)
        return in_memory.take(numbers).compact()

    def _read(self, window: int, rows: int) -> Iterator[Rows]:
        """Blocks stay open from one window to the next."""
        reading = self._reading
        turn = self._turn
        if window != self._upcoming:
            step = max(1, budgets.LARGE_STEP // reading.row_bytes)
            wanted = map(turn.window, range(window, turn.windows))
            reads = (read for slices in wanted for read in in_steps(reading, slices, step))
            self._stream = read_ahead(reading, reads, turn.slices)
        self._upcoming = -1  # until the window has been read whole
        yield from limited(self._stream, rows)
        self._upcoming = window + 1
