"""The node that reads a source: in file order, or scattered for a shuffler."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from .._columns.rows import Chunk, Frame, Rows
from .._plan.order import Group, Scatter, Slices, groups, lane_slices
from .._plan.ranges import expand, offsets_of
from .._plan.split import Split
from .._sources.base import Cursor, Source
from .._sources.subset import Prefix, Side, Subset
from .lane import NETWORK_THREADS, Lane, Run
from .node import SAMPLE_ROWS, Node
from .threads import Task

#: How much of a block one read decodes, in file order.
STEP_BYTES = 4 << 20
#: How far reading runs ahead in file order, and at least for a shuffler.
AHEAD_BYTES = 16 << 20
NETWORK_AHEAD_BYTES = 128 << 20
_WHOLE_AHEAD_BYTES = 64 << 20
#: Linux allows a process about 65,000 maps.
_KEPT_BLOCKS = 2048
_MOST_AHEAD = 256
_SMALL_BLOCK_BYTES = 2 << 20
LABEL = "read"

Read = tuple[int, int, int]


class Scan(Node):
    def __init__(self, source: Source) -> None:
        self.source = source
        self.length = int(source.counts.sum())
        #: Shuffled rows are only ever copied out, so their maps can serve the next pass and spare it the page faults.
        self._maps: dict[int, Rows] = {}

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

    def head(self, rows: int) -> Node:
        return Scan(Subset(self.source, Prefix(self.source.counts, rows)))

    def side(self, split: Split) -> Node:
        return Scan(Subset(self.source, Side(self.source.counts, split)))

    def scatter_for(self, window: int) -> Scatter:
        source = self.source
        return Scatter.choose(window, source.counts, source.row_bytes, source.open_bytes, source.mapped)

    def rows(self, lane: Lane, skip: int) -> Iterator[Rows]:
        source, run = self.source, lane.run
        start, stop = lane.span_of(self.length or 0)
        if start + skip >= stop:
            return
        if lane.scatter is None:
            slices = Slices.whole(source.counts).between(start + skip, stop)
            step = stop if source.mapped else max(1, STEP_BYTES // source.row_bytes)
            step = min(step, 32 * SAMPLE_ROWS) if run.peeking else step
            yield from self._decoded(_in_steps(slices, step), slices, 0, run)
            return
        window, seed = lane.scatter
        scatter = self.scatter_for(window)
        slices = lane_slices(source.counts, (start, stop), lane.count, scatter, lane.key("order", seed))
        if scatter.resident:
            for group, passed in groups(slices, scatter, skip):
                yield from self._resident(group, passed, run)
        else:
            rounds = (each for group, passed in groups(slices, scatter, skip) for each in group.rounds(passed))
            step = max(1, 4 * STEP_BYTES // source.row_bytes)
            yield from self._decoded((read for each in rounds for read in _in_steps(each, step)), slices, window, run)

    def _resident(self, group: Group, skip: int, run: Run) -> Iterator[Rows]:
        """Holds the group's blocks whole, so that a round is only a list of row numbers."""
        counts, blocks = self.source.counts, np.unique(group.slices.block)
        whole = Slices(blocks, np.zeros_like(blocks), counts[blocks])
        parts = self._decoded(_in_steps(whole, int(counts.max())), whole, int(whole.sizes.sum()), run)
        frame = Frame(self.schema, [chunk for part in parts for chunk in part.frame.chunks], lasting=True)
        firsts = offsets_of(counts[blocks])
        for block, start, stop in group.rounds(skip):
            if len(block):
                yield Rows(frame, expand(firsts[np.searchsorted(blocks, block)] + start, stop - start))

    def _decoded(self, reads: Iterator[Read], slices: Slices, window: int, run: Run) -> Iterator[Rows]:
        """Carries out the reads in order, up to a window ahead of the consumer."""
        source = self.source
        pool = run.network if source.remote else run.pool
        ahead = _rows_ahead(source, window)
        most = 4 * NETWORK_THREADS if source.remote else _MOST_AHEAD
        if source.mapped or source.holds_gil or not pool.size:
            most = 1
        last_row = np.zeros_like(source.counts)
        np.maximum.at(last_row, slices.block, slices.stop)
        open_blocks: dict[int, _Block] = {}
        pending: deque[tuple[Task[Rows], int]] = deque()
        queued = 0
        for number, start, stop in reads:
            if number not in open_blocks:
                keeps = window and len(source.counts) <= _KEPT_BLOCKS and source.stays_mapped(number)
                maps = self._maps if keeps else None
                open_blocks[number] = _Block(source, number, run, int(last_row[number]), bool(window), maps)
            last = stop == last_row[number]
            block = open_blocks.pop(number) if last else open_blocks[number]
            work = partial(block.read, block.latest, start, stop)
            block.latest = Task(work) if most == 1 or block.is_at_hand else pool.submit(work)
            pending.append((block.latest, stop - start))
            queued += stop - start
            while pending and (len(pending) >= most or queued - pending[0][1] >= ahead):
                queued -= pending[0][1]
                yield pending.popleft()[0].result()
        while pending:
            yield pending.popleft()[0].result()


def _rows_ahead(source: Source, window: int) -> int:
    if source.remote:
        return max(window, NETWORK_AHEAD_BYTES // source.row_bytes)
    # A decoder's buffers are a third larger than their rows, so two large windows would take over 2.5 windows' room.
    return max(AHEAD_BYTES // source.row_bytes, min(window, _WHOLE_AHEAD_BYTES // source.row_bytes), window // 2)


class _Block:
    """A block that is read in several parts, the last of which ends at row `end`. If given `maps`, it is kept there."""

    def __init__(
        self, source: Source, number: int, run: Run, end: int, scattered: bool, maps: dict[int, Rows] | None
    ) -> None:
        self._source, self._number, self._run, self._maps = source, number, run, maps
        self._cursor: Cursor | None = None
        self.latest: Task[Rows] | None = None
        rows = int(source.counts[number])
        self._end = end if maps is None else rows
        #: The first row that is held, and the rows from there on.
        self._held = (0, maps[number]) if maps and number in maps else None
        # A small block is decoded in one go, which is faster and holds little more than its open pages would.
        small = scattered and rows * source.row_bytes <= min(_SMALL_BLOCK_BYTES, 2 * source.open_bytes)
        self._at_once = small or maps is not None

    @property
    def is_at_hand(self) -> bool:
        """Whether the next read will only take a slice."""
        return self._at_once and bool(self._held or self.latest)

    def read(self, before: Task[Rows] | None, start: int, stop: int) -> Rows:
        if before is not None:
            before.wait()  # a cursor only moves forward
        if not self._at_once:
            return self._run.timed(LABEL, partial(self._read, start, stop))
        if self._held is None:
            first = start if self._maps is None else 0
            self._held = first, self._run.timed(LABEL, partial(self._read, first, self._end))
            if self._maps is not None:
                self._maps[self._number] = self._held[1]
        first, rows = self._held
        return rows.slice(start - first, stop - first)

    def _read(self, start: int, stop: int) -> Rows:
        source = self._source
        if self._cursor is None:
            self._cursor = source.open(self._number)
        batches = self._cursor.read(start, stop)
        if stop == self._end:
            self._cursor.close()
            self._cursor = None
        owned, origin, chunks = [source.owned] * len(source.schema), partial(source.locate, self._number), []
        for batch in batches:
            chunks.append(Chunk(batch, owned, origin, start))
            start += batch.num_rows
        return Rows(Frame(source.schema, chunks, lasting=self._maps is not None))


def _in_steps(slices: Slices, step: int) -> Iterator[Read]:
    for block, start, stop in zip(*(each.tolist() for each in slices)):
        for first in range(start, stop, step):
            yield block, first, min(first + step, stop)
