"""Columns whose rows are all null-free numbers of one shape, which NumPy can view as they lie."""

from __future__ import annotations

import math
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from . import kinds
from .memory import Allocate, Copies, Strided, address_of, empty, view

_LINE_BYTES = 64
#: How many of the widest numbers share a line of the CPU's cache.
LINE_ROWS = 8


class Layout(NamedTuple):
    address: int
    dtype: np.dtype
    shape: tuple[int, ...]
    owner: pa.Array

    @property
    def row_bytes(self) -> int:
        return self.dtype.itemsize * math.prod(self.shape)

    def view(self, start: int, count: int) -> np.ndarray:
        return view(self.address + start * self.row_bytes, (count, *self.shape), self.dtype, self.owner)


def layout_of(array: pa.Array) -> Layout | None:
    """Where the numbers lie, if the offsets prove that every row has the same shape."""
    shape: tuple[int, ...] = ()
    while not array.null_count:
        kind = array.type
        if (dtype := kinds.stored_as(kind)) is not None:
            return Layout(address_of(array.buffers()[1]) + array.offset * dtype.itemsize, dtype, shape, array)
        if isinstance(kind, pa.BaseExtensionType):
            array = array.storage
            continue
        if pa.types.is_fixed_size_list(kind):
            size = kind.list_size
            start = array.offset * size
        elif kinds.has_offsets(kind) and len(array):
            offsets = kinds.offsets(array)
            start, size = int(offsets[0]), int(offsets[1] - offsets[0])
            if offsets[-1] != start + size * len(array) or (offsets[1:] - offsets[:-1] != size).any():
                return None
        else:
            return None
        count = size * len(array)
        if start < 0 or size < 0 or start + count > len(array.values):
            raise kinds.Damaged
        array, shape = array.values.slice(start, count), (*shape, size)
    return None


class Dense:
    """Gathers rows from chunks that all have the same layout."""

    def __init__(self, layouts: list[Layout], counts: list[int]) -> None:
        self._first, self._owners = layouts[0], layouts
        size = self._first.row_bytes
        self._rows = Strided([layout.address for layout in layouts], counts, size, size)

        self.is_narrow = size * LINE_ROWS <= _LINE_BYTES

    def gather(self, chunk: np.ndarray, row: np.ndarray, allocate: Allocate, later: Copies | None = None) -> np.ndarray:
        out = empty((len(row), *self._first.shape), self._first.dtype, allocate)
        if later is None:
            return self._rows.gather(chunk, row, out)
        # A long index is made where it is used, so that it is still in the CPU's cache.
        copy = partial(self._rows.gather, chunk, row, out) if len(row) > 8192 else self._rows.prepare(chunk, row, out)
        later.append(lambda: (copy(), self._owners))
        return out
