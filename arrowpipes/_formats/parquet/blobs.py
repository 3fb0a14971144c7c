"""Large values, such as image files, that lie in their pages as they are. Any of them can be read by itself."""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from ..._arrow import kinds
from ..._plan import constants
from ..._storage.store import File
from ..ipc.watch import may_lend
from . import levels
from .footer import UNCOMPRESSED, decoding_pool
from .mapped import Mapped, map_range
from .page_index import PageIndex
from .pages import BIT_PACKED, DICTIONARY, PLAIN, RLE, Body, Chunk, Unusual, page_at

#: Each value starts with its length.
_PREFIX_BYTES = 4
_TYPES = (pa.binary(), pa.large_binary(), pa.string(), pa.large_string())


def lies_in_place(kind: pa.DataType, chunk: Chunk) -> bool:
    """As far as the footer tells. Order depends on it."""
    return (
        chunk.codec == UNCOMPRESSED
        and chunk.size >= constants.SEEKING_ROW_BYTES * chunk.values
        and not chunk.leaf.max_repetition
        and chunk.encodings <= {PLAIN, RLE, BIT_PACKED}
        and kind in _TYPES
    )


def bytes_array(kind: pa.DataType, sizes: list[int], data: pa.Buffer) -> pa.Array:
    if data.size >> 31:
        raise Unusual
    offsets = np.array([0, *accumulate(sizes)], kinds.offset_dtype(kind))
    return pa.Array.from_buffers(kind, len(sizes), [None, pa.py_buffer(offsets), data], 0)


def _values_of(file: File, handle: Any, chunk: Chunk, index: PageIndex, number: int) -> tuple[int, int]:
    """Where a page's values start and stop. It raises Unusual if any is null."""
    page = page_at(handle, chunk, index.starts[number])
    rows = index.first_rows[number + 1] - index.first_rows[number]
    if page.kind == DICTIONARY or page.encoding != PLAIN or page.values != rows:
        raise Unusual
    if page.checksum is not None and page.checksum != zlib.crc32(file.read(page.body, page.stop)):
        raise Unusual
    body = Body(handle, chunk, page._replace(checksum=None))
    levels.check_all_defined(body.definitions, rows, chunk.leaf.max_definition)
    return page.stop - body.size, page.stop


def _end_of_value(handle: Any, at: int, limit: int) -> int:
    at += _PREFIX_BYTES + int.from_bytes(handle.read_at(_PREFIX_BYTES, at), "little")
    if at > limit:
        raise Unusual
    return at


def spanning_array(file: File, mapped: Mapped, chunk: Chunk, index: PageIndex, kind: pa.DataType) -> pa.Array:
    """All of a chunk's values where they lie, as the odd items of an array. The even ones are the bytes in between."""
    offsets = [chunk.start]
    with file.open() as handle:  # Through the map, the system would read the values too.
        for number, (first, last) in enumerate(pairwise(index.first_rows)):
            at, limit = _values_of(file, handle, chunk, index, number)
            for _ in range(first, last):
                start, at = at + _PREFIX_BYTES, _end_of_value(handle, at, limit)
                offsets += start, at
    dtype = kinds.offset_dtype(kind)
    if chunk.stop - chunk.start > np.iinfo(dtype).max:
        raise Unusual
    buffers = [
        None,
        pa.py_buffer((np.array(offsets) - chunk.start).astype(dtype)),
        mapped.slice(chunk.start, chunk.stop),
    ]
    return pa.Array.from_buffers(kind, 2 * chunk.rows, buffers, 0)


class _Ahead:
    """Reads a range of a file forward, fetching at once up to where the reader expects to get."""

    def __init__(self, file: File, stop: int) -> None:
        self._file, self._stop = file, stop
        self._start, self._data = 0, b""
        self._goal = 0

    def load(self, start: int, stop: int) -> None:
        self._goal = stop

    def view(self, start: int, stop: int) -> memoryview:
        end = self._start + len(self._data)
        if not self._start <= start <= stop <= end:
            kept = self._data[start - self._start :] if self._start <= start else b""
            # A little more than is needed, for the next value's length or the next page's header.
            fetched = self._file.read(start + len(kept), min(max(stop + 512, self._goal), self._stop))
            self._start, self._data = start, kept + fetched
            if len(self._data) < stop - start:
                raise Unusual
        return memoryview(self._data)[start - self._start : stop - self._start]

    def read_at(self, size: int, at: int) -> bytes:
        return bytes(self.view(at, at + size))

    def forget(self, before: int) -> None:
        if before > self._start:
            self._start, self._data = before, self._data[before - self._start :]


class BlobReader:
    """Starts at any row and goes forward. Between reads it holds about one value, and no descriptor."""

    def __init__(self, file: File, chunk: Chunk, index: PageIndex, kind: pa.DataType) -> None:
        self._file, self._chunk, self._index, self._kind = file, chunk, index, kind
        self._bytes = (map_range(file, chunk.start, chunk.stop) if may_lend() else None) or _Ahead(file, chunk.stop)
        #: The next row, where it lies, and where its page stops.
        self._row = self._at = self._limit = 0
        self._page = -1

    def read(self, start: int, stop: int) -> list[pa.Array]:
        source = self._bytes
        source.load(self._about(start), self._about(stop))
        values = [source.view(begin, end) for begin, end in self._bounds(start, stop)]
        if isinstance(source, _Ahead):
            source.forget(self._at)
        sizes = list(map(len, values))
        data = pa.allocate_buffer(sum(sizes), decoding_pool())
        target, at = memoryview(data).cast("B"), 0
        for value in values:
            target[at : at + len(value)] = value
            at += len(value)
        return [bytes_array(self._kind, sizes, data)]

    def _about(self, row: int) -> int:
        """About where a row starts in the file."""
        starts, first_rows = self._index
        page = min(self._index.page_of(row), len(starts) - 2)
        share = (row - first_rows[page]) / (first_rows[page + 1] - first_rows[page])
        return starts[page] + int(share * (starts[page + 1] - starts[page]))

    def _bounds(self, start: int, stop: int) -> Iterator[tuple[int, int]]:
        index, source = self._index, self._bytes
        for row in range(start, stop):
            if row >= index.first_rows[self._page + 1]:
                self._page = index.page_of(row)
                self._row = index.first_rows[self._page]
                self._at, self._limit = _values_of(self._file, source, self._chunk, index, self._page)
            while self._row <= row:
                begin, self._at = self._at, _end_of_value(source, self._at, self._limit)
                self._row += 1
            yield begin + _PREFIX_BYTES, self._at
