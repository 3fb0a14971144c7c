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
from ..._util import native
from ..ipc.watch import may_lend
from .decoder import STORED_AS, accepted, decoder_of, opened
from .footer import Chunk, decoding_pool
from .lists import is_list_of_numbers
from .mapped import map_range
from .pages import Unusual

_AS_STORED = {pa.from_numpy_dtype(dtype): physical for physical, dtype in STORED_AS.items()}


def may_hold_vectors(kind: pa.DataType) -> bool:
    kind = kinds.storage_type(kind)
    return (
        (kinds.has_offsets(kind) or pa.types.is_fixed_size_list(kind))
        and kind.num_fields == 1
        and kind.value_type in _AS_STORED
    )


def holds_vectors(file: File, chunk: Chunk) -> bool:
    """As far as the footer tells."""
    if not (is_list_of_numbers(file, chunk) and chunk.rows and chunk.values % chunk.rows == 0):
        return False
    kind = kinds.storage_type(chunk.leaf.field.type)
    if pa.types.is_fixed_size_list(kind) and kind.list_size * chunk.rows != chunk.values:
        return False
    return _AS_STORED.get(kind.value_type) == chunk.leaf.physical


class VectorReader:
    """While lending, its pieces may be views of the file. It raises Unusual for a list of another length."""

    def __init__(self, file: File, chunk: Chunk) -> None:
        self.file = file
        self.held_bytes = min(chunk.size, 2 * PARQUET_PAGE_BYTES)
        self._chunk = chunk
        self._length = chunk.values // chunk.rows
        self._dtype = STORED_AS[chunk.leaf.physical]
        self._decoder = decoder_of(chunk, self._dtype.itemsize)
        self._mapped = map_range(file, chunk.start, chunk.stop) if may_lend() else None
        #: Of the current page, counted in the chunk's numbers: where it starts and stops, and where the decoder is.
        self._page_start = self._page_stop = self._position = 0
        #: Where the page's numbers lie in the file as they are, or 0.
        self._place = 0
        with opened(file) as handle:  # Ragged lists mostly show at once, before other columns are read for nothing.
            self._turn_to(handle.fileno(), 0)

    def read(self, start: int, stop: int) -> Pieces:
        """Calls only move forward."""
        counts = []
        pages = []
        with opened(self.file) as handle:
            while start < stop:
                first = start * self._length
                self._turn_to(handle.fileno(), first)
                if rows := min(stop - start, (self._page_stop - first) // self._length):
                    numbers = self._numbers(handle.fileno(), first, rows * self._length)
                else:
                    rows, numbers = 1, self._across_pages(handle.fileno(), first)
                counts.append(rows)
                pages.append(numbers)
                start += rows
        if views := [each for each in pages if not each.is_mutable]:
            assert self._mapped
            self._mapped.load(
                views[0].address - self._mapped.base, views[-1].address + views[-1].size - self._mapped.base
            )
        return Pieces([page.address for page in pages], counts, (self._length,), self._dtype, narrow=False, pages=pages)

    def _turn_to(self, descriptor: int, number: int) -> None:
        while number >= self._page_stop:
            found, self._place = accepted(self._decoder.turn(descriptor, self._chunk.rows))
            self._page_start = self._position = self._page_stop
            size = int.from_bytes(found[-8:], "little")
            self._page_stop += size
            row_starts = np.arange(-self._page_start % self._length, size, self._length, dtype=np.int64)
            if found[:-8] != row_starts.tobytes():
                raise Unusual

    def _numbers(self, descriptor: int, first: int, count: int) -> pa.Buffer:
        """They lie in the current page. Only a view of the file is read-only, and only that has no bytes to spare."""
        size = count * self._dtype.itemsize
        if self._mapped and self._place:
            at = self._place + (first - self._page_start) * self._dtype.itemsize
            return self._mapped.slice(at, at + size)
        out = pa.allocate_buffer((size + 7) // 8 * 8, decoding_pool())
        accepted(native.core.read_columns((self._decoder,), descriptor, first - self._position, count, (out,)))
        self._position = first + count
        return out

    def _across_pages(self, descriptor: int, first: int) -> pa.Buffer:
        """One row, joined."""
        parts = []
        end = first + self._length
        while first < end:
            self._turn_to(descriptor, first)
            count = min(end, self._page_stop) - first
            parts.append(self._numbers(descriptor, first, count).slice(0, count * self._dtype.itemsize))
            first += count
        return pa.py_buffer(bytearray().join(parts))
