"""Large values, such as image files, that lie in their pages as they are. Any of them can be read by itself."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Iterator
from itertools import accumulate, groupby
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import pyarrow as pa

from ..._arrow import kinds
from ..._plan import constants
from ..._storage.store import File
from ..cursor import Cursor
from ..ipc.watch import may_lend
from . import structs, thrift
from .footer import UNCOMPRESSED, ColumnChunk, decoding_pool
from .mapped import map_range
from .page_index import page_index
from .pages import BIT_PACKED, DATA, DICTIONARY, PLAIN, RLE, Unusual, page_at
from .reader import ParquetCursor
from .wanted import RowGroup, rough_bytes

#: Each value starts with its length, and so do the levels of a V1 page.
_PREFIX_BYTES = 4
_TYPES = (pa.binary(), pa.large_binary(), pa.string(), pa.large_string())


def claim(group: RowGroup, chunks: list[ColumnChunk]) -> dict[int, Cursor]:
    """Such values are read a few at a time from many places, so small columns beside them are decoded once for all."""
    cursors: dict[int, Cursor] = {chunk.number: BlobCursor(group, chunk) for chunk in chunks if lies_in_place(chunk)}
    rest = [chunk for chunk in chunks if chunk.number not in cursors]
    if cursors and rest and rough_bytes(rest) <= constants.SEEKING_REST_BYTES:
        shared: WeakValueDictionary[Any, Whole] = group.footer.remember("whole", WeakValueDictionary)
        leaves = [chunk.number for chunk in rest]
        key = rest[0].group, *leaves
        whole = shared.get(key) or shared.setdefault(key, Whole(group, rest))
        cursors |= dict.fromkeys(leaves, whole)
    return cursors


class Whole(Cursor):
    """Small chunks, decoded by pyarrow."""

    def __init__(self, group: RowGroup, chunks: list[ColumnChunk]) -> None:
        leaves, rows = [chunk.number for chunk in chunks], chunks[0].rows
        cursor = ParquetCursor(group.file, group.footer, chunks[0].group, leaves, max(1, rough_bytes(chunks) // rows))
        self.batch = pa.concat_batches(cursor.read(0, rows))

    def read(self, start: int, stop: int) -> list[pa.RecordBatch]:
        """A copy, since its consumer may write to it."""
        return [pa.concat_batches([self.batch.slice(start, stop - start)])]


def lies_in_place(chunk: ColumnChunk) -> bool:
    """As far as the footer tells. Order depends on it."""
    return (
        chunk.leaf.physical == "BYTE_ARRAY"
        and chunk.codec == UNCOMPRESSED
        and chunk.size >= constants.SEEKING_ROW_BYTES * chunk.values
        and not chunk.leaf.max_repetition
        and chunk.encodings <= {PLAIN, RLE, BIT_PACKED}
        and structs.fields_down(chunk.leaf)[-1].type in _TYPES
    )


class BlobCursor(Cursor):
    """Starts at any row and goes forward. Between reads it holds about one value, and no descriptor."""

    def __init__(self, group: RowGroup, chunk: ColumnChunk) -> None:
        self._file, self._chunk = group.file, chunk
        self._index = page_index(group.file, group.entry, group.footer, chunk)
        self._fields = structs.fields_down(chunk.leaf)
        mapped = map_range(group.file, chunk.start, chunk.stop) if may_lend() else None
        self._bytes = mapped or _Ahead(group.file, chunk.stop)
        #: The current page and where it stops; its next row and where that lies.
        self._page, self._limit = -1, 0
        self._row, self._at = 0, 0

    def read(self, start: int, stop: int) -> list[pa.RecordBatch]:
        source = self._bytes
        source.load(self._index.about(start), self._index.about(stop))
        values = [source.view(*bounds) for bounds in self._bounds(source, range(start, stop))]
        if isinstance(source, _Ahead):
            source.forget(self._at)
        return self._copied(values)

    def page_ranges(self, rows: np.ndarray) -> list[tuple[int, int]]:
        """Where the pages lie that hold these ascending rows."""
        starts = self._index.starts
        return [(starts[page], starts[page + 1]) for page, _ in groupby(rows.tolist(), self._index.page_of)]

    def take(self, rows: np.ndarray) -> list[pa.RecordBatch]:
        """Ascending rows, from their pages, which are all requested at once."""
        ranges, values = self.page_ranges(rows), []
        with self._file.open(ranges) as handle:
            for (start, stop), (_, own) in zip(ranges, groupby(rows.tolist(), self._index.page_of)):
                page = _Ahead(self._file, stop, start, handle.read_at(stop - start, start))
                values += [bytes(page.view(*bounds)) for bounds in self._bounds(page, own)]
        return self._copied(values)

    def spanning(self) -> list[pa.RecordBatch]:
        """All values where they lie, as the odd rows of a read-only batch. The even ones are the bytes in between."""
        chunk = self._chunk
        if (mapped := map_range(self._file, chunk.start, chunk.stop)) is None:
            raise Unusual
        with self._file.open() as handle:  # Through the map, the system would read the values too.
            places = [at - chunk.start for bounds in self._bounds(handle, range(chunk.rows)) for at in bounds]
        return self._batches([0, *places], mapped.slice(chunk.start, chunk.stop))

    def _copied(self, values: list[Any]) -> list[pa.RecordBatch]:
        offsets = [0, *accumulate(map(len, values))]
        data = pa.allocate_buffer(offsets[-1], decoding_pool())
        target = memoryview(data).cast("B")
        for at, value in zip(offsets, values):
            target[at : at + len(value)] = value
        return self._batches(offsets, data)

    def _batches(self, offsets: list[int], data: pa.Buffer) -> list[pa.RecordBatch]:
        kind = self._fields[-1].type
        dtype = kinds.offset_dtype(kind)
        if offsets[-1] > np.iinfo(dtype).max:
            raise Unusual
        array = pa.Array.from_buffers(kind, len(offsets) - 1, [None, pa.py_buffer(np.array(offsets, dtype)), data], 0)
        return [pa.RecordBatch.from_arrays([structs.in_structs(array, self._fields)], [self._fields[0].name])]

    def _bounds(self, source: Any, rows: Iterable[int]) -> Iterator[tuple[int, int]]:
        """Where the value of each ascending row starts and stops."""
        for row in rows:
            if row >= self._index.first_rows[self._page + 1]:
                self._enter_page(source, self._index.page_of(row))
            while self._row <= row:
                start = self._at + _PREFIX_BYTES
                self._at = start + int.from_bytes(source.read_at(_PREFIX_BYTES, self._at), "little")
                self._row += 1
                if self._at > self._limit:
                    raise Unusual
            yield start, self._at

    def _enter_page(self, source: Any, number: int) -> None:
        """It raises Unusual if any of the page's values is null."""
        page = page_at(source, self._chunk, self._index.starts[number])
        self._page, self._limit = number, page.stop
        self._row, self._at = self._index.first_rows[number], page.body
        rows = self._index.first_rows[number + 1] - self._row
        if page.kind == DICTIONARY or page.encoding != PLAIN or page.values != rows:
            raise Unusual
        if page.size != page.stop - page.body or page.repetition_bytes:
            raise Unusual
        if page.checksum is not None and page.checksum != zlib.crc32(source.read_at(page.size, page.body)):
            raise Unusual
        highest, size = self._chunk.leaf.max_definition, page.definition_bytes
        if page.kind == DATA and highest:
            size = int.from_bytes(source.read_at(_PREFIX_BYTES, page.body), "little")
            self._at += _PREFIX_BYTES
        if self._at + size > page.stop or (highest and page.level_encodings[0] != RLE):
            raise Unusual
        if highest:
            _check_all_defined(source.read_at(size, self._at), rows, highest)
        self._at += size


def _check_all_defined(levels: bytes, count: int, highest: int) -> None:
    """Raises unless all `count` definition levels are the highest. native/runs.c explains their encoding."""
    width, at = highest.bit_length(), 0
    while count > 0:
        try:
            header, at = thrift.read_varint(levels, at)
        except IndexError:
            raise Unusual from None
        length, is_packed = divmod(header, 2)
        if is_packed:
            size, run = length * width, min(8 * length, count)
            mask = (1 << width * run) - 1
            expected = mask // ((1 << width) - 1) * highest
        else:
            size, run = 1, length
            mask, expected = 0xFF, highest
        found = int.from_bytes(levels[at : at + size], "little") & mask
        if not 0 < run <= count or at + size > len(levels) or found != expected:
            raise Unusual
        at += size
        count -= run


class _Ahead:
    """Reads a range of a file forward, fetching at once up to where the reader expects to get."""

    def __init__(self, file: File, stop: int, start: int = 0, data: bytes = b"") -> None:
        self._file, self._stop = file, stop
        self._start, self._data = start, data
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
