"""A walk over the pages of a column chunk that holds lists of numbers."""

from __future__ import annotations

from collections.abc import Sequence

import pyarrow as pa

from ..._storage.store import File
from ..._util import native
from ..._util.cached import cached_property
from .decoder import STORED_AS, accepted, decoder_of
from .footer import ColumnChunk
from .mapped import Mapped, map_range
from .pages import Unusual


class ListPages:
    """It only moves forward. If it `lends`, numbers that are stored as they are come as read-only views of the file."""

    def __init__(self, file: File, chunk: ColumnChunk, lends: bool) -> None:
        self._file, self._chunk, self._lends = file, chunk, lends
        self.dtype = STORED_AS[chunk.leaf.physical]
        self._decoder = decoder_of(chunk, self.dtype.itemsize)
        #: The current page's range of the chunk's numbers.
        self.start = self.stop = 0
        #: How many rows begin before it, and before its end.
        self.first_row = self.stop_row = 0
        #: As int64, counted from its start: where each row that begins in it does, and then its end.
        self.edges = b""
        #: Where its numbers lie in the file as they are, or 0.
        self._place = 0
        #: The number that the decoder would give next.
        self._position = 0

    @cached_property
    def _mapped(self) -> Mapped | None:
        """Made only for a page that lies in place, since a file that is mapped has to be watched."""
        return map_range(self._file, self._chunk.start, self._chunk.stop) if self._lends else None

    def turn(self, descriptor: int) -> None:
        """Goes on to the next page."""
        self.edges, self._place = accepted(self._decoder.turn(descriptor, self._chunk.rows - self.stop_row))
        if not self.stop and any(self.edges[:8]):  # The first number begins no row.
            raise Unusual
        self.start = self._position = self.stop
        self.stop += int.from_bytes(self.edges[-8:], "little")
        self.first_row = self.stop_row
        self.stop_row += len(self.edges) // 8 - 1

    def numbers(self, descriptor: int, first: int, count: int) -> pa.Buffer:
        """Some that lie in the current page. Those that are decoded may have a few bytes to spare."""
        size = count * self.dtype.itemsize
        if self._place and self._mapped:
            at = self._place + (first - self.start) * self.dtype.itemsize
            return self._mapped.slice(at, at + size)
        out = pa.allocate_buffer((size + 7) // 8 * 8)  # on huge pages, where Arrow's pool has them
        accepted(native.core.read_columns((self._decoder,), descriptor, first - self._position, count, (out,)))
        self._position = first + count
        return out

    def load(self, numbers: Sequence[pa.Buffer]) -> None:
        """Reads the views among them into memory, in one call."""
        views = [each for each in numbers if not each.is_mutable]
        if views and self._mapped:
            base = self._mapped.base
            self._mapped.load(views[0].address - base, views[-1].address + views[-1].size - base)
