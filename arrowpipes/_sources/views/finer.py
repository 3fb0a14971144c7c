"""Cutting large mapped blocks, for the views that are no longer mapped and so are mixed only block by block."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from ..._formats.cursor import Cursor
from ..._plan import constants
from ..._plan.ranges import ceil_div
from ..base import Rearranged, Source


def finer(source: Source) -> Source:
    """The same rows, with the same numbers."""
    if not source.mapped or isinstance(source, _Finer):
        return source
    rows = block_rows(int(source.starts[-1]), source.row_bytes)
    return _Finer(source, rows) if source.counts.max(initial=0) > rows else source


def is_finer(source: Source) -> bool:
    return isinstance(source, _Finer)


def block_rows(total: int, row_bytes: int) -> int:
    """The size of a view's blocks, where it is free to choose."""
    return max(ceil_div(total, constants.VIEW_BLOCKS), ceil_div(constants.VIEW_BLOCK_BYTES, row_bytes))


def even_counts(total: int, most: int) -> np.ndarray:
    blocks = ceil_div(total, most)
    return np.diff([total * number // max(blocks, 1) for number in range(blocks + 1)]).astype(np.int64)


class _Finer(Rearranged):
    def __init__(self, inner: Source, rows: int) -> None:
        super().__init__(inner)
        self.counts = np.concatenate([even_counts(count, rows) for count in inner.counts.tolist()])

    def numbers_of(self, rows: np.ndarray) -> np.ndarray:
        return rows

    def open(self, block: int) -> Cursor:
        whole, first = self.inner.block_of(int(self.starts[block]))
        return _ShiftedCursor(self.inner.open(whole), first)


class _ShiftedCursor(Cursor):
    def __init__(self, cursor: Cursor, first: int) -> None:
        self._cursor, self._first = cursor, first

    def read(self, start: int, stop: int) -> list[pa.RecordBatch]:
        return self._cursor.read(self._first + start, self._first + stop)

    def close(self) -> None:
        self._cursor.close()
