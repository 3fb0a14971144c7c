"""Lists of numbers that all have one length, such as embeddings, as the places where their rows lie.

An Arrow array for each page would cost more Python than gathering its rows costs time.
"""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from ..._arrow import kinds
from ..._arrow.gather.dense import Pieces
from ..._plan.constants import PARQUET_PAGE_BYTES
from ..._storage.store import File
from ..ipc.watch import may_lend
from .decoder import STORED_AS, opened
from .footer import ColumnChunk
from .list_pages import ListPages
from .lists import is_list_of_numbers
from .pages import Unusual

_AS_STORED = {pa.from_numpy_dtype(dtype): physical for physical, dtype in STORED_AS.items()}


def may_hold_vectors(kind: pa.DataType) -> bool:
    kind = kinds.storage_type(kind)
    return (
        (kinds.has_offsets(kind) or pa.types.is_fixed_size_list(kind))
        and kind.num_fields == 1
        and kind.value_type in _AS_STORED
    )


def holds_vectors(file: File, chunk: ColumnChunk) -> bool:
    """As far as the footer tells."""
    if not (is_list_of_numbers(file, chunk) and chunk.rows and chunk.values % chunk.rows == 0):
        return False
    kind = kinds.storage_type(chunk.leaf.field.type)
    if pa.types.is_fixed_size_list(kind) and kind.list_size * chunk.rows != chunk.values:
        return False
    return _AS_STORED.get(kind.value_type) == chunk.leaf.physical


class VectorReader:
    """While lending, its pieces may be views of the file. It raises Unusual for a list of another length."""

    def __init__(self, file: File, chunk: ColumnChunk) -> None:
        self.file = file
        self.held_bytes = min(chunk.size, 2 * PARQUET_PAGE_BYTES)
        self._length = chunk.values // chunk.rows
        self._pages = ListPages(file, chunk, may_lend())
        with opened(file) as handle:  # Ragged lists mostly show at once, before other columns are read for nothing.
            self._turn_to(handle.fileno(), 0)

    def read(self, start: int, stop: int) -> Pieces:
        """Calls only move forward."""
        pages = self._pages
        counts = []
        parts = []
        with opened(self.file) as handle:
            while start < stop:
                first = start * self._length
                self._turn_to(handle.fileno(), first)
                if rows := min(stop - start, (pages.stop - first) // self._length):
                    numbers = pages.numbers(handle.fileno(), first, rows * self._length)
                else:
                    rows, numbers = 1, self._across_pages(handle.fileno(), first)
                counts.append(rows)
                parts.append(numbers)
                start += rows
        pages.load(parts)
        return Pieces([part.address for part in parts], counts, (self._length,), pages.dtype, narrow=False, pages=parts)

    def _turn_to(self, descriptor: int, number: int) -> None:
        pages = self._pages
        while number >= pages.stop:
            pages.turn(descriptor)
            row_starts = np.arange(-pages.start % self._length, pages.stop - pages.start, self._length, dtype=np.int64)
            if pages.edges[:-8] != row_starts.tobytes():
                raise Unusual

    def _across_pages(self, descriptor: int, first: int) -> pa.Buffer:
        """One row, joined."""
        pages = self._pages
        parts = []
        end = first + self._length
        while first < end:
            self._turn_to(descriptor, first)
            count = min(end, pages.stop) - first
            parts.append(pages.numbers(descriptor, first, count).slice(0, count * pages.dtype.itemsize))
            first += count
        return pa.py_buffer(bytearray().join(parts))
