"""Carrying out reads of a source's blocks in threads, ahead of their consumer and in order."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..._arrow.rows import Chunk, Frame, Origin, Rows
from ..._formats.cursor import Cursor
from ..._formats.ipc.watch import MappedFile, lending, noting_maps
from ..._plan.order import Slices
from ..._sources import holding
from ..._sources.base import Source
from ..._sources.taking import rows_of
from ..._util import budgets
from ..._util.work_ahead import Job, Limits, work_ahead
from ..lane import NETWORK_THREADS, PassContext

#: Linux allows a process about 65,000 maps.
_KEPT_BLOCKS = 2048
_MOST_AHEAD = 256
#: How many small blocks may share a read.
_MOST_SHARING = 128
#: The share is that of a few blocks. This bounds the memory that is taken where the others are unlike them.
_LEAST_DECODED_SHARE = 0.25
LABEL = "read"

#: By block: its rows, and the files that they are maps of.
Maps = dict[int, tuple[Rows, list[MappedFile]]]


class Read(NamedTuple):
    """A range of a block's rows."""

    block: int
    start: int
    stop: int
    #: Small blocks that follow it, and are read whole with it. Their rows count towards `stop`.
    others: tuple[int, ...] = ()


class Reading(NamedTuple):
    """How a source is read."""

    source: Source
    run: PassContext
    #: The best estimate of a row's bytes.
    row_bytes: int
    #: How many branches of mixes share the process's memory.
    sharing: int = 1
    #: The rows that the consumer holds at a time; 0 in file order.
    window: int = 0
    #: Whether other blocks stay open beside each.
    side_by_side: bool = False
    #: Whether each slice has a cursor of its own.
    seeks: bool = False
    #: Whether the rows are to be copied anyway, so that cursors may give views of their files.
    lends: bool = False
    #: Whether they will be gathered or written out, so that their batches may be loose.
    loose: bool = False
    #: Whether threads may read ahead of the consumer.
    threaded: bool = True
    #: Where mapped blocks are kept.
    maps: Maps | None = None

    @property
    def held_row_bytes(self) -> int:
        """What a row takes while it waits. Matrices may need far less than their columns, and views need nothing."""
        if self.loose and self.source.loose_row_bytes:
            return self.source.loose_row_bytes
        if self.lends and not self.seeks:
            return math.ceil(self.row_bytes * max(self.source.decoded_share, _LEAST_DECODED_SHARE))
        return self.row_bytes

    @property
    def bytes_ahead(self) -> int:
        """The branches of a mix share the budgets."""
        window = self.window * self.held_row_bytes
        if self.source.remote:
            return max(window, budgets.AHEAD_NETWORK // self.sharing)
        # A decoder's buffers are a third larger than their rows, so two large windows would take the room of 2.5.
        return max(budgets.AHEAD // self.sharing, min(window, budgets.AHEAD_WHOLE // self.sharing), window // 2)


def in_steps(reading: Reading, slices: Slices, step: int) -> Iterator[Read]:
    """Reads of at most `step` rows. Small blocks that come whole, one after another, share one."""
    source = reading.source
    families = np.full(len(slices.block), -1)
    if source.families is not None and not reading.seeks:
        is_whole = slices.sizes == source.counts[slices.block]
        families[is_whole] = source.families[slices.block[is_whole]]
    most_rows = min(step, budgets.SMALL_STEP // reading.row_bytes)
    blocks: list[int] = []
    rows = 0
    latest = -1
    for family, block, start, stop in zip(*(each.tolist() for each in (families, *slices))):
        if blocks and (family != latest or rows + stop > most_rows or len(blocks) == _MOST_SHARING):
            yield Read(blocks[0], 0, rows, tuple(blocks[1:]))
            blocks = []
            rows = 0
        if family >= 0 and stop <= most_rows:
            blocks.append(block)
            rows += stop
            latest = family
        else:
            yield from (Read(block, first, min(first + step, stop)) for first in range(start, stop, step))
    if blocks:
        yield Read(blocks[0], 0, rows, tuple(blocks[1:]))


def read_ahead(reading: Reading, reads: Iterator[Read], slices: Slices) -> Iterator[Rows]:
    """The rows of each read, in one part or several, up to a window ahead. The reads lie within `slices`."""
    source = reading.source
    pool = reading.run.network if source.remote else reading.run.pool
    most_reads = 4 * NETWORK_THREADS if source.remote else _MOST_AHEAD
    alone = source.mapped or source.holds_gil or not reading.threaded
    jobs = (block.job(start, stop, alone) for block, start, stop in _with_blocks(reading, reads, slices))
    limits = Limits(reading.bytes_ahead, most_reads)
    return chain.from_iterable(work_ahead(jobs, pool, limits))


def _with_blocks(reading: Reading, reads: Iterator[Read], slices: Slices) -> Iterator[tuple[_OpenBlock, int, int]]:
    """Each read with the open block that is to serve it."""
    if reading.seeks:
        yield from _with_places(reading, reads, slices)
        return
    last_row = np.zeros_like(reading.source.counts)
    np.maximum.at(last_row, slices.block, slices.stop)
    open_blocks: dict[int, _OpenBlock] = {}
    for number, start, stop, others in reads:
        if others:
            yield _SmallBlocks(reading, [number, *others]), start, stop
            continue
        block = open_blocks.pop(number, None) or _OpenBlock(reading, number, int(last_row[number]))
        if stop < block.end:
            open_blocks[number] = block
        yield block, start, stop


def _with_places(reading: Reading, reads: Iterator[Read], slices: Slices) -> Iterator[tuple[_OpenBlock, int, int]]:
    """A read goes on with the cursor that stopped where it starts."""
    starts = reading.source.starts
    ends = np.sort(starts[slices.block] + slices.stop)
    open_places: dict[tuple[int, int], _OpenBlock] = {}
    for number, start, stop, _ in reads:
        block = open_places.pop((number, start), None)
        if block is None or stop > block.end:  # A read that runs on into the next slice starts afresh.
            first = int(starts[number])
            block = _OpenBlock(reading, number, int(ends[ends.searchsorted(first + stop)]) - first)
        if stop < block.end:
            open_places[number, stop] = block
        yield block, start, stop


class _OpenBlock:
    """A block that is read in parts, the last of which ends at row `end`."""

    def __init__(self, reading: Reading, number: int, end: int) -> None:
        source = reading.source
        self._reading = reading
        self._number = number
        self.end = end
        keeps = reading.maps is not None and len(source.counts) <= _KEPT_BLOCKS and source.stays_mapped(number)
        self._maps = reading.maps if keeps else None
        self._cursor: Cursor | None = None
        self._files: list[MappedFile] = []
        self._watched = False
        self._latest: Job[Iterator[Rows]] | None = None
        #: What is left of a read that met rows far larger than estimated.
        self._stream: Iterator[pa.RecordBatch] | None = None
        #: Whether threads leave the block to the consumer, since reading it ahead would take too much memory.
        self._stalled = False

    def job(self, start: int, stop: int, alone: bool) -> Job[Iterator[Rows]]:
        """The next read."""
        only_slices = self._maps is not None and (self._number in self._maps or self._latest is not None)
        work = partial(self._read, self._latest, start, stop)
        self._latest = Job(work, (stop - start) * self._reading.held_row_bytes, threaded=not only_slices, alone=alone)
        return self._latest

    def _read(self, before: Job[Iterator[Rows]] | None, start: int, stop: int) -> Iterator[Rows]:
        """Reads as many of the rows as memory allows. The others are read as the consumer comes to them."""
        if before is not None:
            before.wait()  # a cursor only moves forward
        if self._maps is not None:
            return self._parts([self._timed(partial(self._kept, self._maps), start, stop)], start, stop)
        self._stalled = self._stalled or holding.excess.total > budgets.EXCESS_AHEAD
        ready = [] if self._stalled else [self._timed(self._read_some, start, stop)]
        return self._parts(ready, start, stop)

    def _parts(self, ready: list[Rows], start: int, stop: int) -> Iterator[Rows]:
        """Rows are held in a list, since a suspended generator must not keep them alive."""
        while start < stop:
            if not ready:
                ready.append(self._timed(self._read_some, start, stop))
            start += len(ready[0])
            yield ready.pop()

    def _timed(self, read: Callable[[int, int], Rows], start: int, stop: int) -> Rows:
        run = self._reading.run
        rows = run.timed(LABEL, partial(read, start, stop), lambda: self._origin()(start))
        run.meter.counts["bytes_read"] += len(rows) * self._reading.row_bytes
        return rows

    def _kept(self, maps: Maps, start: int, stop: int) -> Rows:
        if self._number not in maps:
            maps[self._number] = self._read_whole(), self._files
        rows, files = maps[self._number]
        if files and not self._watched:
            self._watched = True
            self._reading.run.maps.add(files, rows)
        return rows.slice(start, stop)

    def _read_whole(self) -> Rows:
        source = self._reading.source
        with noting_maps(self._files), closing(source.open(self._number)) as cursor:
            batches = cursor.read(0, int(source.counts[self._number]))
        rows = rows_of(source, batches, partial(source.locate, self._number))
        rows.frame.lasting = True
        return rows

    def _read_some(self, start: int, stop: int) -> Rows:
        """At least one row. A call that ends short of `stop` is followed by one for the rest."""
        with noting_maps(self._files):
            chunks = self._chunks(start, stop)
        rows = Rows(Frame(self._reading.source.schema, chunks))
        if not self._files:
            return rows
        for chunk in chunks:
            self._reading.run.maps.add(self._files, chunk)
        # Rows that are listed one by one are gathered for whoever uses them, so nobody is given a view.
        return Rows(rows.frame, np.arange(len(rows))) if self._reading.lends else rows

    def _chunks(self, start: int, stop: int) -> list[Chunk]:
        source = self._reading.source
        stream = self._stream or self._batches(start, stop)
        self._stream = None
        owned = [source.owned] * len(source.schema)
        origin = self._origin()
        chunks = []
        for batch in stream:
            chunks.append(Chunk(batch, owned, origin, start))
            start += batch.num_rows
            if not source.mapped and holding.settle_excess(chunks[-1], self._reading.row_bytes) and start < stop:
                self._stream = stream
                self._stalled = True
                return chunks
        if start != stop:
            raise RuntimeError(f"The data ends early, at {origin(start)}. Build the pipe again.")
        if stop == self.end and self._cursor:
            self._cursor.close()
            self._cursor = None
        return chunks

    def _origin(self) -> Origin:
        return partial(self._reading.source.locate, self._number)

    def _batches(self, start: int, stop: int) -> Iterator[pa.RecordBatch]:
        self._cursor = self._cursor or self._open(stays_open=stop < self.end)
        return self._cursor.stream(start, stop)

    def _open(self, stays_open: bool) -> Cursor:
        reading = self._reading
        with lending(reading.lends):
            if reading.loose:
                cursor = reading.source.open_loose(self._number)
            else:
                cursor = reading.source.open(self._number)
        if reading.source.mapped or not stays_open or not (reading.side_by_side or reading.sharing > 1):
            return cursor
        window_bytes = reading.window * reading.row_bytes * reading.sharing
        return holding.HeldCursor(cursor, self.end, reading.row_bytes, window_bytes)


class _SmallBlocks(_OpenBlock):
    """Blocks that are read whole, as if they were one."""

    def __init__(self, reading: Reading, numbers: list[int]) -> None:
        self._numbers = numbers
        super().__init__(reading._replace(maps=None), numbers[0], int(reading.source.counts[numbers].sum()))

    def _origin(self) -> Origin:
        return partial(self._reading.source.locate_among, self._numbers)

    def _batches(self, start: int, stop: int) -> Iterator[pa.RecordBatch]:
        return self._reading.source.stream_together(self._numbers)
