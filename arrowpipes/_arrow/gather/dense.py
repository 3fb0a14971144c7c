"""Columns whose rows are all null-free numbers of one shape, which NumPy can view as they lie."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..._plan.ranges import offsets_of
from .. import kinds
from ..memory import Allocate, Strided, address_of, empty, view
from .places import find_parts

#: What the offsets of a list can count.
MOST_ITEMS = np.iinfo(np.int32).max
#: The first row's address, and a row's dtype and shape. A plain tuple, which the garbage collector need not visit.
DenseLayout = tuple[int, np.dtype, tuple[int, ...]]


def view_of(layout: DenseLayout, start: int, count: int, owner: pa.Array) -> np.ndarray:
    address, dtype, shape = layout
    return view(address + start * dtype.itemsize * math.prod(shape), (count, *shape), dtype, owner)


def dense_layout(array: pa.Array) -> DenseLayout | None:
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


def as_arrow(kind: pa.DataType, shape: tuple[int, ...], values: pa.Buffer) -> pa.Array:
    """Numbers of this shape as lists of type `kind`, with no copy."""
    if isinstance(kind, pa.BaseExtensionType):
        return pa.ExtensionArray.from_storage(kind, as_arrow(kind.storage_type, shape, values))
    if len(shape) == 1:
        return pa.Array.from_buffers(kind, shape[0], [None, values], 0)
    count, size, *inner = shape
    buffers = [None]
    if not isinstance(kind, pa.FixedSizeListType):
        buffers.append(pa.py_buffer(np.arange(count + 1, dtype=kinds.offset_dtype(kind)) * size))
    return pa.Array.from_buffers(
        kind, count, buffers, 0, 0, [as_arrow(kind.value_type, (count * size, *inner), values)]
    )


class Pieces(NamedTuple):
    """A column's rows, which lie in one piece of memory or in several."""

    #: Of each piece: its first row's address, and its number of rows.
    addresses: list[int]
    counts: list[int]
    shape: tuple[int, ...]
    dtype: np.dtype
    #: Whether the dtype is int64, and the pieces hold int32.
    narrow: bool
    #: What keeps the memory alive, unless `pages` do.
    owner: object = None
    #: For the pages of a Parquet column, which may be views of its file: the buffer of each piece.
    pages: Sequence[pa.Buffer] = ()

    @classmethod
    def of(cls, layout: DenseLayout, count: int, owner: object) -> Pieces:
        address, dtype, shape = layout
        return cls([address], [count], shape, dtype, False, owner)

    @property
    def row_bytes(self) -> int:
        """Once it is gathered."""
        return self.dtype.itemsize * math.prod(self.shape)

    def widened(self) -> Pieces:
        """For pieces of int32: the same as a column of int64."""
        return self._replace(dtype=np.dtype(np.int64), narrow=True)

    def as_arrays(self, kind: pa.DataType) -> list[pa.Array]:
        """An array of type `kind` on each piece. Only narrow ones are copied."""
        stored = np.dtype(np.int32) if self.narrow else self.dtype
        views = (view(at, (count, *self.shape), stored, self) for at, count in zip(self.addresses, self.counts))
        return [as_arrow(kind, each.shape, pa.py_buffer(each.astype(self.dtype, copy=False))) for each in views]


class Dense:
    """Gathers rows from chunks whose pieces all have the same shape and dtype."""

    def __init__(self, chunks: Sequence[Pieces]) -> None:
        self._chunks = chunks
        self._like = chunks[0]
        self.row_items = math.prod(self._like.shape)
        size = self._like.row_bytes // 2 if self._like.narrow else self._like.row_bytes
        counts = [count for chunk in chunks for count in chunk.counts]
        self._rows = Strided([address for chunk in chunks for address in chunk.addresses], counts, size, size)
        #: Unless each chunk is one piece.
        self._piece_starts: np.ndarray | None = None
        if len(counts) > len(chunks):
            self._piece_starts = offsets_of(counts)
            self._chunk_starts = offsets_of([sum(chunk.counts) for chunk in chunks])

    def gather(self, chunk: np.ndarray, row: np.ndarray, allocate: Allocate) -> np.ndarray:
        if self._piece_starts is not None:
            chunk, row = find_parts(self._piece_starts, self._chunk_starts.take(chunk) + row)
        out = empty((len(row), *self._like.shape), self._like.dtype, allocate)
        return self._rows.gather(chunk, row, out, self._like.narrow)

    def gather_array(self, kind: pa.DataType, chunk: np.ndarray, row: np.ndarray, allocate: Allocate) -> pa.Array:
        """The same as an array of type `kind`, whose offsets are made up."""
        values = self.gather(chunk, row, allocate)
        return as_arrow(kind, values.shape, pa.py_buffer(values))
