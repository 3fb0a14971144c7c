"""Lists of numbers, such as tokens and embeddings, through the native core.

pyarrow spends most of its time on such a column making two levels for each number. Here the levels give only the rows'
offsets, and uncompressed PLAIN numbers are used where they lie. A null or an empty list is left to pyarrow.
"""

from __future__ import annotations

import numpy as np
import pyarrow as pa
from pyarrow import types

from ..._arrow import kinds
from ..._arrow.memory import heap
from ..._storage.store import File
from ..._util import native
from ..cursor import Cursor
from ..ipc.watch import may_lend
from .decoder import STORED_AS, accepted, can_decode, decoder_of, opened
from .footer import UNCOMPRESSED, Chunk, decoding_pool
from .mapped import map_range
from .pages import DICTIONARY, PLAIN, Unusual, pages_of
from .wanted import RowGroup, rough_bytes
from .weights import check_expansion


def claim(group: RowGroup, chunks: list[Chunk]) -> dict[int, Cursor]:
    return {chunk.number: ListCursor(group.file, chunk) for chunk in chunks if is_list_of_numbers(group.file, chunk)}


def is_list_of_numbers(file: File, chunk: Chunk) -> bool:
    if chunk.leaf.max_repetition != 1 or not can_decode(file, chunk):
        return False
    kind = kinds.storage_type(chunk.leaf.field.type)
    if not (kinds.has_offsets(kind) or types.is_fixed_size_list(kind)):
        return False
    return types.is_integer(kind.value_type) or types.is_floating(kind.value_type)


def decoded_bytes(file: File, chunk: Chunk) -> int:
    """About how much of any chunk a lending cursor must decode. The rest it gives as views of the file."""
    if not is_list_of_numbers(file, chunk):
        return rough_bytes([chunk])
    width, in_place = kinds.storage_type(chunk.leaf.field.type).value_type.byte_width, 0
    for page in pages_of(file, chunk):
        is_as_stored = page.checksum is None and (chunk.codec == UNCOMPRESSED or not page.compressed)
        if page.kind != DICTIONARY and page.encoding == PLAIN and is_as_stored and width >= 4:
            in_place += page.values
    return (chunk.values - in_place) * width + 4 * chunk.rows


def list_lengths(file: File, chunk: Chunk) -> np.ndarray:
    """From the levels: no number is decoded."""
    if not is_list_of_numbers(file, chunk):
        raise Unusual
    check_expansion(file, chunk, pages_of(file, chunk))
    decoder = decoder_of(chunk, STORED_AS[chunk.leaf.physical].itemsize)
    starts, before = [], 0
    with opened(file) as handle:
        while before < chunk.values:
            edges = np.frombuffer(accepted(decoder.turn(handle.fileno(), chunk.rows))[0], np.int64)
            starts.append(before + edges[:-1])
            before += int(edges[-1])
    edges = np.concatenate([*starts, [before]])
    if len(edges) != chunk.rows + 1 or edges[0]:
        raise Unusual
    return np.diff(edges)


class ListCursor(Cursor):
    """It gives a batch for each page."""

    def __init__(self, file: File, chunk: Chunk) -> None:
        self._file, self._chunk = file, chunk
        self._dtype = STORED_AS[chunk.leaf.physical]
        self._field = chunk.leaf.field
        self._type = kinds.storage_type(self._field.type)
        self._item_type = self._type.value_type
        self._decoder = decoder_of(chunk, self._dtype.itemsize)
        self._mapped = map_range(file, chunk.start, chunk.stop) if may_lend() else None
        #: How many numbers the pages that are still to come have.
        self._unseen = chunk.values
        #: Of the current page: where each row that begins in it does, and then its end; the number of the first such
        #: row; where its numbers lie in the file, or 0; and how many of them the decoder has passed.
        self._edges = np.zeros(1, np.int64)
        self._first_row = 0
        self._place = 0
        self._passed = 0

    def read(self, start: int, stop: int) -> list[pa.RecordBatch]:
        batches = []
        with opened(self._file) as handle:
            while start < stop:
                if start >= self._first_row + len(self._edges) - 1:
                    self._turn_page(handle.fileno())
                    continue
                array = self._rows_of_page(handle.fileno(), start - self._first_row, stop - self._first_row)
                batches.append(pa.RecordBatch.from_arrays([array], [self._field.name]))
                start += len(array)
        return batches

    def _turn_page(self, descriptor: int) -> None:
        self._first_row += len(self._edges) - 1
        edges, self._place = accepted(self._decoder.turn(descriptor, self._chunk.rows - self._first_row))
        self._edges, self._passed = np.frombuffer(edges, np.int64), 0
        if self._unseen == self._chunk.values and self._edges[0]:  # The first number begins no row.
            raise Unusual
        self._unseen -= int(self._edges[-1])

    def _rows_of_page(self, descriptor: int, start: int, stop: int) -> pa.Array:
        """The page's last row may go on in later pages."""
        offsets = self._edges[start : stop + 1] - self._edges[start]
        parts = [self._numbers(descriptor, int(self._edges[start]), int(offsets[-1]))]
        at_end = stop >= len(self._edges) - 1
        while at_end and self._unseen:
            self._turn_page(descriptor)
            at_end = len(self._edges) == 1
            if rest := int(self._edges[0]):
                parts.append(self._numbers(descriptor, 0, rest))
                offsets[-1] += rest
        return self._array(offsets, np.concatenate(parts) if len(parts) > 1 else parts[0])

    def _numbers(self, descriptor: int, first: int, count: int) -> np.ndarray:
        size = count * self._dtype.itemsize
        if self._mapped and self._place:
            start = self._place + first * self._dtype.itemsize
            self._mapped.load(start, start + size)
            return np.frombuffer(self._mapped.slice(start, start + size), self._dtype)
        out = heap((size + 7) // 8 * 8, decoding_pool())
        accepted(native.core.read_columns((self._decoder,), descriptor, first - self._passed, count, (out,)))
        self._passed = first + count
        return out[:size].view(self._dtype)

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
