"""Columns whose rows are all null-free numbers of one shape, which NumPy can view as they lie."""

from __future__ import annotations

import math

import numpy as np
import pyarrow as pa

from .. import kinds
from ..memory import Allocate, Strided, address_of, empty, view

#: The first row's address, and a row's dtype and shape. A plain tuple, which the garbage collector need not visit.
Layout = tuple[int, np.dtype, tuple[int, ...]]


def view_of(layout: Layout, start: int, count: int, owner: pa.Array) -> np.ndarray:
    address, dtype, shape = layout
    return view(address + start * dtype.itemsize * math.prod(shape), (count, *shape), dtype, owner)


def layout_of(array: pa.Array) -> Layout | None:
    """Where the numbers lie, if the offsets prove that every row has the same shape."""
    shape: tuple[int, ...] = ()
    while not array.null_count:
        kind = array.type
        if (dtype := kinds.stored_as(kind)) is not None:
            return address_of(array.buffers()[1]) + array.offset * dtype.itemsize, dtype, shape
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

    def __init__(self, layouts: list[Layout], counts: list[int], owners: object) -> None:
        (_, self._dtype, self._shape), self._owners = layouts[0], owners
        size = self._dtype.itemsize * math.prod(self._shape)
        self._rows = Strided([address for address, _, _ in layouts], counts, size, size)

    def gather(self, chunk: np.ndarray, row: np.ndarray, allocate: Allocate) -> np.ndarray:
        return self._rows.gather(chunk, row, empty((len(row), *self._shape), self._dtype, allocate))
