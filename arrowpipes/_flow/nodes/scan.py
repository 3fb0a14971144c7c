"""The node that reads a source: in file order, or scattered for a shuffler."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice, takewhile, tee
from typing import Any

import numpy as np
import pyarrow as pa

from ..._arrow.rows import Frame, Rows
from ..._plan import constants
from ..._plan.order import Group, Order, ReadPlan, Slices, groups, lane_slices
from ..._plan.origins import in_reading_order
from ..._plan.ranges import ceil_div, expand, offsets_of
from ..._plan.row_sets import Moves, RowSet
from ..._plan.spread import Turn, turns_of
from ..._sources.base import Source
from ..._sources.views.sides import Side, side_of
from ..._sources.views.subset import Prefix, Subset
from ..._util import budgets
from ..lane import Lane, LaneRows
from ..positions import limited
from ..tracer import Tracer
from .base import Node
from .fetching import files_under
from .leaf import Leaf
from .read_ahead import Maps, Reading, in_steps, read_ahead
from .spreading import turn_rows

#: How many rounds may share their reads: of any blocks, and of small ones that are decoded whole.
_MOST_TOGETHER = 256
_MOST_WHOLE_ROUNDS = 1024
_SMALL_BLOCK_BYTES = 2 << 20


@dataclass(frozen=True, eq=False)
class Scan(Leaf):
    """A source's rows."""

    #: Shuffled rows are only ever copied out, so their maps can serve the next pass and spare it the page faults.
    _maps: Maps = field(default_factory=dict, repr=False)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_maps": {}}

    @property
    def schema(self) -> pa.Schema:
        return self.source.schema

    @property
    def row_bytes(self) -> int:
        return self.source.row_bytes

    known_schema = schema
    measured_row_bytes = row_bytes

    @property
    def extent(self) -> int | None:
        return self.length

    @property
    def fingerprints(self) -> list[str]:
        return [self.source.fingerprint]

    @property
    def copied(self) -> list[Source]:
        return files_under(self.source) if self.source.by_row else []

    def head(self, rows: int) -> Node:
        return Scan(Subset(self.source, Prefix(self.source.counts, rows)))

    def side(self, side: Side) -> Node:
        return Scan(side_of(self.source, side))

    @property
    def true_row_bytes(self) -> int:
        return self.source.row_bytes * self.source.underestimate

    def row_bytes_in(self, order: Order) -> int:
        return self.true_row_bytes if order.surveys else self.source.row_bytes

    def plan_for(self, window: int, order: Order, sharing: int = 1) -> ReadPlan:
        """`sharing` is the number of branches of mixes that share the process's memory."""
        source = self.source
        share = order.shared_bytes // sharing
        sizes = source.counts, self.row_bytes_in(order), source.open_bytes
        narrow = ReadPlan.choose(window, *sizes, source.mapped, share)
        return narrow.widened(*sizes, share, order.wide_blocks, lambda: source.seeks)

    def default_window(self, order: Order) -> int:
        return constants.SHUFFLE_WINDOW.rows(self.row_bytes_in(order))

    def _scattered(self, lane: Lane) -> tuple[ReadPlan, Slices]:
        """How the lane reads for a shuffler, and which rows."""
        assert lane.scatter
        window, seed, order, share = lane.scatter
        if share:
            window = max(1, int(self.default_window(order) * share))
        plan = self.plan_for(window, order, lane.sharing)
        return plan, lane_slices(
            self.source.counts, lane.span_of(self.length), lane.count, plan, lane.key("order", seed)
        )

    def _turns(self, lane: Lane, plan: ReadPlan, slices: Slices, skip: int) -> Iterator[tuple[int, Turn]]:
        assert lane.scatter and lane.scatter.share
        _, seed, order, _ = lane.scatter
        horizon = int(order.horizon(self.row_bytes_in(order)) * lane.scatter.share) // lane.count
        return turns_of(slices, plan, horizon, skip, lane.key("spread", seed, *lane.span_of(self.length)))

    def rows(self, lane: Lane, skip: int) -> Iterator[Rows]:
        start, stop = lane.span_of(self.length)
        if start + skip >= stop:
            return
        if lane.scatter is None:
            yield from self._in_file_order(lane, skip)
            return

        scatter, slices = self._scattered(lane)
        reading = Reading(self.source, lane.run, self.row_bytes_in(lane.scatter.order), lane.sharing, loose=True)
        if lane.scatter.share:
            for first, turn in self._turns(lane, scatter, slices, skip):
                yield from turn_rows(reading, scatter, turn, max(0, skip - first), lane, turn.size == stop - start)
            return
        reading = reading._replace(maps=self._maps)
        if scatter.keep_whole:
            for group, passed in groups(slices, scatter, skip):
                yield from self._resident(reading, group, passed)
        else:
            yield from self._streamed(reading, slices, scatter, skip)

    def origins(self, parts: Sequence[LaneRows], whole: bool, tracer: Tracer) -> None:
        self.collect([LaneRows(part.lane, self._as_stored(part, tracer)) for part in parts if part.rows], tracer)

    def _as_stored(self, part: LaneRows, tracer: Tracer) -> RowSet:
        lane, rows = part
        if lane.scatter is None:
            return part.turned(self.length)
        name = lane.key(), lane.span_of(self.length), lane.count, lane.scatter
        plan, slices = tracer.planned(self, name, partial(self._scattered, lane))
        if lane.scatter.share:
            turns = takewhile(
                lambda each: each[0] < rows.stops[-1], self._turns(lane, plan, slices, int(rows.starts[0]))
            )
            own = ((turn, rows.between(first, first + turn.size)) for first, turn in turns)
            return RowSet.union(turn.origins(some, self.source.starts) for turn, some in own if some)
        read = in_reading_order(slices, plan, rows)
        return rows.moved(Moves.from_runs(self.source.starts[read.block] + read.start, read.sizes))

    def _in_file_order(self, lane: Lane, skip: int) -> Iterator[Rows]:
        source = self.source
        step = self.length
        if not source.mapped:
            size = min(budgets.SMALL_STEP, budgets.GROUP // lane.sharing)
            step = max(1, size // source.row_bytes)
        if lane.run.peeking:
            step = min(step, 32 * constants.MEASURED_ROWS)
        reading = Reading(source, lane.run, source.row_bytes, lane.sharing)
        for first, end in lane.runs_of(self.length, skip):
            slices = Slices.whole(source.counts).between(first, end)
            for part in _growing(slices) if lane.brief and source.remote else [slices]:
                yield from read_ahead(reading, in_steps(reading, part, step), part)

    def _resident(self, reading: Reading, group: Group, skip: int) -> Iterator[Rows]:
        """Holds the group's blocks whole, so that a round is only a list of row numbers."""
        counts = self.source.counts
        blocks = np.unique(group.slices.block)
        whole = Slices(blocks, np.zeros_like(blocks), counts[blocks])
        reading = reading._replace(window=int(whole.sizes.sum()))
        reads = list(in_steps(reading, whole, reading.window))
        # Small reads are mostly Python's work, so threads would only queue for the GIL.
        are_small = reading.window * reading.row_bytes < budgets.LEAST_WORK * len(reads)
        parts = read_ahead(reading._replace(threaded=self.source.remote or not are_small), iter(reads), whole)
        frame = Frame(self.schema, [chunk for part in parts for chunk in part.frame.chunks], lasting=True)
        firsts = offsets_of(counts[blocks])
        for block, start, stop in group.rounds(skip):
            if len(block):
                yield Rows(frame, expand(firsts[np.searchsorted(blocks, block)] + start, stop - start))

    def _streamed(self, reading: Reading, slices: Slices, scatter: ReadPlan, skip: int) -> Iterator[Rows]:
        """Decodes a group's blocks side by side, for one round or for several at a time."""
        reading = reading._replace(side_by_side=scatter.open_blocks > 1, seeks=scatter.seeks, lends=True)
        together = 1 if reading.run.peeking else self._rounds_together(reading, scatter)
        step = max(1, budgets.LARGE_STEP // reading.row_bytes)
        rounds = _rounds(groups(slices, scatter, skip), together, first_alone=scatter.seeks)
        sorts = self.source.families is not None and not scatter.seeks and not reading.run.peeking
        if sorts:
            rounds = _gathered(rounds, min(scatter.window, budgets.LARGE_STEP // (reading.row_bytes * reading.sharing)))
        plans, early = tee(_plan(some, sorts) for some in rounds)
        reading = reading._replace(window=together * scatter.window)
        reads = (read for wanted, _ in early for read in in_steps(reading, wanted, step))
        decoded = read_ahead(reading, reads, slices)
        for wanted, order in plans:
            parts = limited(decoded, int(wanted.sizes.sum()))
            if order is None:
                yield from parts
            else:
                yield Rows.concat(list(parts)).take(expand(*order))

    def _rounds_together(self, reading: Reading, scatter: ReadPlan) -> int:
        """Each column of each read has a cost, so small rounds share their reads. Only speed depends on the answer."""
        source = self.source
        row_bytes = reading.row_bytes
        block_rows = ceil_div(self.length, int(np.count_nonzero(source.counts)))
        # Small blocks are decoded whole, which holds little more than their open pages would.
        share = constants.WIDE_BYTES // (scatter.open_blocks * reading.sharing)
        is_small = block_rows * row_bytes <= min(_SMALL_BLOCK_BYTES, 2 * source.open_bytes, share)
        if is_small and not scatter.seeks and not source.holds_gil:
            rounds = ceil_div(scatter.open_blocks * block_rows, scatter.window)
            return max(1, min(rounds, _MOST_WHOLE_ROUNDS))
        size = budgets.GROUP // reading.sharing
        if scatter.seeks:  # It holds no pages, which leaves room for more rows.
            size = min(4 * size, 2 * size + 3 * scatter.window * row_bytes // 2)
        # Python's work delays the first batch, so it shares no more than keeps a wide plan's reads as large as any.
        most = ceil_div(scatter.open_blocks, constants.DECODED_BLOCKS) if source.holds_gil else _MOST_TOGETHER
        return max(1, min(size // (scatter.window * reading.held_row_bytes), most))


def _growing(slices: Slices) -> Iterator[Slices]:
    """Parts that each add a quarter, which is the most that a consumer wastes by stopping."""
    done = 0
    while done < len(slices.block):
        size = max(1, done // 4)
        yield slices.pick(slice(done, done + size))
        done += size


def _rounds(groups: Iterator[tuple[Group, int]], together: int, first_alone: bool) -> Iterator[list[Slices]]:
    """Each few rounds of a group."""
    for group, passed in groups:
        rounds = (each for each in group.rounds(passed) if len(each.block))
        while some := list(islice(rounds, 1 if first_alone else together)):
            first_alone = False
            yield some


def _gathered(rounds: Iterator[list[Slices]], most_rows: int) -> Iterator[list[Slices]]:
    """Joins the rounds of small groups."""
    joined: list[Slices] = []
    total = 0
    for some in rounds:
        rows = sum(int(each.sizes.sum()) for each in some)
        if joined and total + rows > most_rows:
            yield joined
            joined = []
            total = 0
        joined += some
        total += rows
    if joined:
        yield joined


def _plan(rounds: list[Slices], sorts: bool) -> tuple[Slices, tuple[np.ndarray, np.ndarray] | None]:
    """What to read for some rounds. If not None, the starts and sizes put what was read in the rounds' order."""
    if len(rounds) == 1 and not sorts:
        return rounds[0], None
    ordered = Slices.concat(rounds)
    wanted, starts = ordered.joined()
    return wanted, (starts, ordered.sizes)
