"""Lists of numbers, such as tokens and embeddings, through the native core.

pyarrow spends most of its time on such a column making two levels for each number. Here the levels give only the rows'
offsets, and uncompressed PLAIN numbers are used where they lie. A null or an empty list is left to pyarrow.
"""

from __future__ import annotations

import numpy as np
import pyarrow as pa
from pyarrow import types

from ..._arrow import kinds
from ..._storage.store import File
from ..cursor import Cursor
from ..ipc.watch import may_lend
from .decoder import can_decode, opened
from .footer import UNCOMPRESSED, ColumnChunk
from .list_pages import ListPages
from .pages import DICTIONARY, PLAIN, Unusual, pages_of
from .wanted import RowGroup, rough_bytes
from .weights import check_expansion


def claim(group: RowGroup, chunks: list[ColumnChunk]) -> dict[int, Cursor]:
    return {chunk.number: ListCursor(group.file, chunk) for chunk in chunks if is_list_of_numbers(group.file, chunk)}


def is_list_of_numbers(file: File, chunk: ColumnChunk) -> bool:
    if chunk.leaf.max_repetition != 1 or not can_decode(file, chunk):
        return False
    kind = kinds.storage_type(chunk.leaf.field.type)
    if not (kinds.has_offsets(kind) or types.is_fixed_size_list(kind)):
        return False
    return types.is_integer(kind.value_type) or types.is_floating(kind.value_type)


def decoded_bytes(file: File, chunk: ColumnChunk) -> int:
    """About how much of any chunk a lending cursor must decode. The rest it gives as views of the file."""
    if not is_list_of_numbers(file, chunk):
        return rough_bytes([chunk])
    width, in_place = kinds.storage_type(chunk.leaf.field.type).value_type.byte_width, 0
    for page in pages_of(file, chunk):
        is_as_stored = page.checksum is None and (chunk.codec == UNCOMPRESSED or not page.compressed)
        if page.kind != DICTIONARY and page.encoding == PLAIN and is_as_stored and width >= 4:
            in_place += page.values
    return (chunk.values - in_place) * width + 4 * chunk.rows


def list_lengths(file: File, chunk: ColumnChunk) -> np.ndarray:
    """From the levels: no number is decoded."""
    if not is_list_of_numbers(file, chunk):
        raise Unusual
    check_expansion(file, chunk, pages_of(file, chunk))
    pages = ListPages(file, chunk, lends=False)
    starts = []
    with opened(file) as handle:
        while pages.stop < chunk.values:
            pages.turn(handle.fileno())
            starts.append(pages.start + _edges_of(pages)[:-1])
    if pages.stop_row != chunk.rows:
        raise Unusual
    return np.diff(np.concatenate([*starts, [pages.stop]]))


def _edges_of(pages: ListPages) -> np.ndarray:
    return np.frombuffer(pages.edges, np.int64)


class ListCursor(Cursor):
    """It gives a batch for each page."""

    def __init__(self, file: File, chunk: ColumnChunk) -> None:
        self._file, self._chunk = file, chunk
        self._field = chunk.leaf.field
        self._type = kinds.storage_type(self._field.type)
        self._item_type = self._type.value_type
        self._pages = ListPages(file, chunk, may_lend())

    def read(self, start: int, stop: int) -> list[pa.RecordBatch]:
        batches = []
        with opened(self._file) as handle:
            while start < stop:
                while start >= self._pages.stop_row:
                    self._pages.turn(handle.fileno())
                array = self._rows_of_page(handle.fileno(), start, stop)
                batches.append(pa.RecordBatch.from_arrays([array], [self._field.name]))
                start += len(array)
        return batches

    def _rows_of_page(self, descriptor: int, start: int, stop: int) -> pa.Array:
        """The page's last row may go on in later pages."""
        pages = self._pages
        edges = _edges_of(pages)[start - pages.first_row : stop - pages.first_row + 1]
        offsets = edges - edges[0]
        parts = [self._numbers(descriptor, pages.start + int(edges[0]), int(offsets[-1]))]
        may_go_on = stop >= pages.stop_row
        while may_go_on and pages.stop < self._chunk.values:
            pages.turn(descriptor)
            may_go_on = pages.first_row == pages.stop_row
            if rest := int(_edges_of(pages)[0]):
                parts.append(self._numbers(descriptor, pages.start, rest))
                offsets[-1] += rest
        return self._array(offsets, np.concatenate(parts) if len(parts) > 1 else parts[0])

    def _numbers(self, descriptor: int, first: int, count: int) -> np.ndarray:
        numbers = self._pages.numbers(descriptor, first, count)
        self._pages.load([numbers])
        return np.frombuffer(numbers, self._pages.dtype, count)

    def _array(self, offsets: np.ndarray, numbers: np.ndarray) -> pa.Array:
        kind = self._type
        if numbers.itemsize != self._item_type.byte_width:  # Parquet has no integers under 32 bits.
            numbers = numbers.astype(kinds.stored_as(self._item_type))
        values = pa.Array.from_buffers(self._item_type, len(numbers), [None, pa.py_buffer(numbers)], 0)
        buffers = [None]
        if len(numbers) >> 31:
            raise Unusual
        if not types.is_fixed_size_list(kind):
            buffers.append(pa.py_buffer(offsets.astype(kinds.offset_dtype(kind))))
        elif (offsets[1:] - offsets[:-1] != kind.list_size).any():
            raise Unusual
        array = pa.Array.from_buffers(kind, len(offsets) - 1, buffers, 0, children=[values])
        if isinstance(self._field.type, pa.BaseExtensionType):
            return pa.ExtensionArray.from_storage(self._field.type, array)
        return array
