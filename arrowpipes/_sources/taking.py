"""Rows by their numbers, from a source that is read a block at a time."""

from __future__ import annotations

import time
from collections.abc import Hashable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from .._arrow.rows import Chunk, Frame, Origin, Rows
from .._formats.cursor import Cursor
from .._formats.ipc.watch import MappedFile, note_again, noting_maps
from .._util import budgets
from .._util.memory_cache import MOST_ENTRIES, MemoryCache
from .._util.meters import on_file
from .._util.parallel import in_parallel
from .holding import decoding

#: Checking that mapped files are unchanged may take one part in so many of the time.
_CHECKING_SHARE = 100


class OnMap(NamedTuple):
    """A whole block that takes little private memory."""

    rows: Rows
    private_bytes: int = 0
    #: Whether it is a read-only view of the source's own file, whose rows must be copied at once.
    lent: bool = False


class Blocks(Protocol):
    """What is needed of a source."""

    schema: pa.Schema
    counts: np.ndarray
    row_bytes: int
    mapped: bool
    by_row: bool
    owned: bool
    remote: bool
    holds_gil: bool

    @property
    def starts(self) -> np.ndarray: ...
    @property
    def kept(self) -> Kept: ...
    def open(self, block: int) -> Cursor: ...
    def open_loose(self, block: int) -> Cursor: ...
    def take(self, numbers: np.ndarray) -> Rows: ...
    def pick(self, block: int, rows: np.ndarray) -> list[pa.RecordBatch] | None: ...
    def on_map(self, block: int) -> OnMap | None: ...
    def stays_mapped(self, block: int) -> bool: ...
    def locate(self, block: int, row: int) -> str: ...


class Kept(MemoryCache):
    """What `take` remembers of one source. Its entries are whole blocks."""

    def __init__(self, most: int = MOST_ENTRIES) -> None:
        super().__init__(most)
        #: All rows, if they are mapped or every block is among the entries.
        self.whole: Rows | None = None
        #: The files that were mapped, and whether any of the entries is lent.
        self.files: dict[MappedFile, None] = {}
        self.lent = False
        #: Anything small that the source itself wants to remember.
        self.notes: dict[Hashable, Any] = {}
        self.next_check = 0.0

    def forget(self, key: Hashable) -> None:
        super().forget(key)
        self.whole = None


def take(source: Blocks, numbers: np.ndarray) -> Rows:
    """The rows are a selection, which is copied when it is used, so no consumer can write to what is kept."""
    if not len(numbers):
        return Rows(Frame(source.schema, []))
    kept = source.kept
    if kept.whole is None and source.mapped and len(source.counts) <= MOST_ENTRIES:
        kept.whole = _joined([_read_whole(source, block) for block in np.flatnonzero(source.counts).tolist()])
    _check_maps(source)
    rows = _from_blocks(source, numbers) if (whole := kept.whole) is None else whole.take(numbers)
    note_again(list(kept.files))
    return rows.compact() if kept.lent else rows


def _from_blocks(source: Blocks, numbers: np.ndarray) -> Rows:
    kept = source.kept
    distinct, places = np.unique(numbers, return_inverse=True)
    wanted = list(by_block(source.starts, distinct))
    fits = sum(int(source.counts[block]) for block, _ in wanted) * source.row_bytes <= budgets.MEMORY_CACHE

    def work(own: tuple[int, np.ndarray]) -> Rows:
        return on_file(lambda: source.locate(own[0], int(own[1][0])), partial(_from_block, source, fits, own))

    missing = sum(block not in kept.entries for block, _ in wanted)
    in_threads = missing > 1 and not source.holds_gil and not source.mapped
    parts = list(in_parallel(work, wanted, "Reading", source.remote) if in_threads else map(work, wanted))
    if missing and not source.mapped and len(kept.entries) == np.count_nonzero(source.counts):
        entries = [kept.entries.get(block) for block in np.flatnonzero(source.counts).tolist()]
        if all(entries):
            kept.whole = _joined([entry.rows for entry in filter(None, entries)])
    return Rows.concat(parts).take(places)


def by_block(starts: np.ndarray, numbers: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each block that holds some of the ascending numbers, and their positions in it."""
    if not len(numbers):
        return
    first, last = (np.searchsorted(starts, numbers[[0, -1]], "right") - 1).tolist()
    cuts = np.searchsorted(numbers, starts[first : last + 2])
    for index in np.flatnonzero(np.diff(cuts)).tolist():
        yield first + index, numbers[cuts[index] : cuts[index + 1]] - starts[first + index]


def rows_of(source: Blocks, batches: Sequence[pa.RecordBatch], origin: Origin, first: int = 0) -> Rows:
    """Batches that a source has read. `origin` knows their first row as `first`."""
    owned, chunks = [source.owned] * len(source.schema), []
    for batch in batches:
        chunks.append(Chunk(batch, owned, origin, first))
        first += batch.num_rows
    return Rows(Frame(source.schema, chunks))


def _joined(blocks: list[Rows]) -> Rows:
    rows = Rows.concat(blocks)
    rows.frame.lasting = True
    return rows


def _check_maps(source: Blocks) -> None:
    """A map of a file that has changed gives other rows, or ends the process."""
    if (source.mapped or source.kept.files) and (began := time.monotonic()) >= source.kept.next_check:
        if source.mapped:
            for block in np.flatnonzero(source.counts).tolist():
                source.stays_mapped(block)
        else:
            for file in list(source.kept.files):
                file.check()
        source.kept.next_check = began + _CHECKING_SHARE * (time.monotonic() - began)


@contextmanager
def _noting_files(source: Blocks) -> Iterator[None]:
    files: list[Any] = []
    with noting_maps(files):
        yield
    source.kept.files.update(dict.fromkeys(files))


def _read_whole(source: Blocks, block: int) -> Rows:
    with _noting_files(source), closing(source.open(block)) as cursor:
        return rows_of(source, cursor.read(0, int(source.counts[block])), partial(source.locate, block))


def read_blocks(source: Blocks, blocks: Sequence[int], loose: bool = False) -> Iterator[Rows]:
    """Whole blocks, a step at a time."""
    step = max(1, budgets.LARGE_STEP // source.row_bytes)
    for block in blocks:
        count = int(source.counts[block])
        origin = partial(source.locate, block)
        with closing(source.open_loose(block) if loose else source.open(block)) as cursor, decoding(cursor):
            for start in range(0, count, step):
                read = partial(cursor.read, start, min(count, start + step))
                yield rows_of(source, on_file(partial(origin, start), read), origin, start)


class _KeptRows(NamedTuple):
    rows: Rows
    #: What the cache is charged, and whether that is all of the block.
    size: int
    is_private: bool = False


def _from_block(source: Blocks, fits: bool, wanted: tuple[int, np.ndarray]) -> Rows:
    """Unless all the blocks of the call `fit` the cache, decoded rows are copied, so that their block can go."""
    block, rows = wanted
    make = partial(_whole_entry, source, block)
    if block not in source.kept.entries and not source.mapped:
        if (batches := source.pick(block, rows)) is not None:
            return rows_of(source, batches, lambda row: source.locate(block, int(rows[row])))
        with _noting_files(source):
            on_map = source.on_map(block)
        if on_map:
            if on_map.lent:
                source.kept.lent = True
            make = partial(_KeptRows, on_map.rows, on_map.private_bytes)
        elif int(source.counts[block]) * source.row_bytes > budgets.MEMORY_CACHE:
            with closing(source.open(block)) as cursor:
                return _read_some(source, cursor, block, rows)
    entry = source.kept.get(block, make, attrgetter("size"))
    taken = entry.rows.take(rows)
    return taken.compact() if entry.is_private and not fits else taken


def _whole_entry(source: Blocks, block: int) -> _KeptRows:
    rows = _read_whole(source, block)
    return _KeptRows(rows, 0) if source.mapped else _KeptRows(rows, _bytes_of(rows), is_private=True)


def _bytes_of(rows: Rows) -> int:
    return sum(chunk.bytes for chunk in rows.frame.chunks)


def _read_some(source: Blocks, cursor: Cursor, block: int, rows: np.ndarray) -> Rows:
    """Ascending, distinct rows of an open block. Little more than they take is in memory at any time."""
    step, parts = max(1, budgets.LARGE_STEP // source.row_bytes), []
    while len(rows):
        count = int(np.searchsorted(rows, rows[0] + step))
        start, stop = int(rows[0]), int(rows[count - 1]) + 1
        run = rows_of(source, cursor.read(start, stop), partial(source.locate, block), start)
        parts.append(run if count == stop - start else run.take(rows[:count] - start).compact())
        rows = rows[count:]
    return Rows.concat(parts)


class ForwardReader:
    """Takes rows whose numbers only grow, through one cursor at a time, so that no block is decoded twice or kept.

    A call may begin with any of the last `overlap` rows of the call before.
    """

    def __init__(self, source: Blocks, overlap: int = 0) -> None:
        self._source, self._overlap = source, overlap
        self._block = -1
        self._cursor: Cursor | None = None
        self._last: tuple[np.ndarray, Rows] | None = None

    def take(self, numbers: np.ndarray) -> Rows:
        """The numbers are ascending and distinct, and there is at least one."""
        source, parts, fresh = self._source, [], numbers
        if self._last is not None:
            last_numbers, last_rows = self._last
            again, fresh = np.split(numbers, [np.searchsorted(numbers, last_numbers[-1], "right")])
            parts.append(last_rows.take(np.searchsorted(last_numbers, again)))
        if source.by_row:
            parts.append(source.take(fresh))
        else:
            for block, rows in by_block(source.starts, fresh):
                parts.append(_read_some(source, self._open(block), block, rows))
        taken = Rows.concat(parts)
        if self._overlap:
            tail = np.arange(max(0, len(numbers) - self._overlap), len(numbers))
            self._last = numbers[tail], taken.take(tail).compact()
        return taken

    def _open(self, block: int) -> Cursor:
        if self._cursor is None or block != self._block:
            self.close()
            self._block, self._cursor = block, self._source.open(block)
        return self._cursor

    def close(self) -> None:
        if self._cursor is not None:
            self._cursor.close()
        self._cursor = None
