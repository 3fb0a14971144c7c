"""Taking rows from several arrays of one type, with one copy of each value."""

from __future__ import annotations

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np
import pyarrow as pa
from pyarrow import types

from .._plan.ranges import expand, offsets_of
from . import kinds
from .memory import Strided, address_of, arrow_integers, gather_ranges, pack_bits


class TooLarge(Exception):
    """The rows don't fit one array of their type: its offsets or dictionary indices would overflow."""


class Gatherer(ABC):
    def __init__(self, arrays: list[pa.Array]) -> None:
        self.arrays, self.type = arrays, arrays[0].type

    @abstractmethod
    def take(self, chunk: np.ndarray, row: np.ndarray) -> pa.Array:
        """Row `row[i]` of array `chunk[i]`, for each i."""

    def take_runs(self, chunk: np.ndarray, start: np.ndarray, length: np.ndarray) -> pa.Array:
        return self.take(np.repeat(chunk, length), expand(start, length))

    @cached_property
    def _valid(self) -> _Bits | None:
        return _Bits(self.arrays, 0) if any(array.null_count for array in self.arrays) else None

    def valid(self, chunk: np.ndarray, row: np.ndarray) -> np.ndarray | None:
        return self._valid.take(chunk, row) if self._valid else None

    def _assemble(self, chunk: np.ndarray, row: np.ndarray, buffers: list, children: list | None = None) -> pa.Array:
        buffers = [pack_bits(self.valid(chunk, row)), *buffers]
        return pa.Array.from_buffers(self.type, len(row), buffers, children=children)


def gatherer(arrays: list[pa.Array]) -> Gatherer:
    kind = arrays[0].type
    if isinstance(kind, pa.BaseExtensionType):
        return _Extensions(arrays)
    if types.is_boolean(kind):
        return _Booleans(arrays)
    if kinds.stored_as(kind) is not None or types.is_decimal(kind) or types.is_fixed_size_binary(kind):
        return _FixedWidth(arrays)
    if kind in (pa.string(), pa.binary(), pa.large_string(), pa.large_binary()):
        return _Bytes(arrays)
    if kinds.has_offsets(kind) or types.is_map(kind) or types.is_fixed_size_list(kind):
        return Lists(arrays)
    return _Structs(arrays) if types.is_struct(kind) else _Others(arrays)


class _Bits:
    """Buffer `number` of each array, as a bitmap. One that is absent reads as all set."""

    _SET = np.full(1, 255, np.uint8)

    def __init__(self, arrays: list[pa.Array], number: int) -> None:
        bases = [address_of(array.buffers()[number]) for array in arrays]
        self._present = np.array(bases) != 0
        self._offsets = np.array([array.offset for array in arrays])
        counts = [(array.offset + len(array) + 7) // 8 if base else 1 for array, base in zip(arrays, bases)]
        self._bytes = Strided([base or self._SET.ctypes.data for base in bases], counts, 1, 1)

    def take(self, chunk: np.ndarray, row: np.ndarray) -> np.ndarray:
        bit = (self._offsets[chunk] + row) * self._present[chunk]
        found = self._bytes.gather(chunk, bit >> 3, np.empty(len(row), np.uint8))
        return (found >> (bit & 7).astype(np.uint8) & 1).view(bool)


class _Offsets:
    def __init__(self, arrays: list[pa.Array]) -> None:
        self._dtype = kinds.offset_dtype(arrays[0].type)
        size = self._dtype.itemsize
        bases = [address_of(array.buffers()[1]) + array.offset * size for array in arrays]
        self._pairs = Strided(bases, [len(array) for array in arrays], size, 2 * size)

    def extents(self, chunk: np.ndarray, row: np.ndarray, limits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        start, stop = self._pairs.gather(chunk, row, np.empty((len(row), 2), self._dtype)).astype(np.int64).T
        if ((start < 0) | (stop < start) | (stop > limits[chunk])).any():
            raise ValueError("A column is damaged: its offsets lie outside its values.")
        return start, stop - start

    def of(self, lengths: np.ndarray) -> pa.Buffer:
        offsets = offsets_of(lengths)
        if offsets[-1] > np.iinfo(self._dtype).max:
            raise TooLarge
        return pa.py_buffer(offsets.astype(self._dtype, copy=False))


class _Booleans(Gatherer):
    @cached_property
    def _values(self) -> _Bits:
        return _Bits(self.arrays, 1)

    def take(self, chunk: np.ndarray, row: np.ndarray) -> pa.Array:
        return self._assemble(chunk, row, [pack_bits(self._values.take(chunk, row))])


class _FixedWidth(Gatherer):
    def __init__(self, arrays: list[pa.Array]) -> None:
        super().__init__(arrays)
        self._width = width = self.type.byte_width
        bases = [address_of(array.buffers()[1]) + array.offset * width for array in arrays]
        self._bases, self._values = np.array(bases), Strided(bases, [len(array) for array in arrays], width, width)

    def take(self, chunk: np.ndarray, row: np.ndarray) -> pa.Array:
        values = self._values.gather(chunk, row, np.empty(len(row) * self._width, np.uint8))
        return self._assemble(chunk, row, [pa.py_buffer(values)])

    def take_runs(self, chunk: np.ndarray, start: np.ndarray, length: np.ndarray) -> pa.Array:
        values = gather_ranges(self._bases[chunk] + start * self._width, length * self._width)
        valid = self._valid and pack_bits(self._valid.take(np.repeat(chunk, length), expand(start, length)))
        return pa.Array.from_buffers(self.type, int(length.sum()), [valid, values])


class _Bytes(Gatherer):
    def __init__(self, arrays: list[pa.Array]) -> None:
        super().__init__(arrays)
        data = [array.buffers()[2] for array in arrays]
        self._offsets, self._bases = _Offsets(arrays), np.array([address_of(buffer) for buffer in data])
        self._limits = np.array([0 if buffer is None else buffer.size for buffer in data])

    def take(self, chunk: np.ndarray, row: np.ndarray) -> pa.Array:
        start, length = self._offsets.extents(chunk, row, self._limits)
        return self._assemble(chunk, row, [self._offsets.of(length), gather_ranges(self._bases[chunk] + start, length)])


class Lists(Gatherer):
    def __init__(self, arrays: list[pa.Array]) -> None:
        super().__init__(arrays)
        self.values = [array.values for array in arrays]
        self._offsets = None if types.is_fixed_size_list(self.type) else _Offsets(arrays)
        self._firsts = np.array([array.offset for array in arrays])
        self._limits = np.array([len(values) for values in self.values])

    @cached_property
    def _items(self) -> Gatherer:
        return gatherer(self.values)

    def extents(self, chunk: np.ndarray, row: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where each row starts in its chunk's values, and how many it has."""
        if self._offsets:
            return self._offsets.extents(chunk, row, self._limits)
        return (self._firsts[chunk] + row) * self.type.list_size, np.full(len(row), self.type.list_size)

    def take(self, chunk: np.ndarray, row: np.ndarray) -> pa.Array:
        start, length = self.extents(chunk, row)
        buffers = [self._offsets.of(length)] if self._offsets else []
        return self._assemble(chunk, row, buffers, [self._items.take_runs(chunk, start, length)])


class _Structs(Gatherer):
    @cached_property
    def _fields(self) -> list[Gatherer]:
        return [gatherer([array.field(index) for array in self.arrays]) for index in range(self.type.num_fields)]

    def take(self, chunk: np.ndarray, row: np.ndarray) -> pa.Array:
        return self._assemble(chunk, row, [], [field.take(chunk, row) for field in self._fields])


class _Extensions(Gatherer):
    @cached_property
    def _storage(self) -> Gatherer:
        return gatherer([array.storage for array in self.arrays])

    def take(self, chunk: np.ndarray, row: np.ndarray) -> pa.Array:
        return pa.ExtensionArray.from_storage(self.type, self._storage.take(chunk, row))


class _Others(Gatherer):
    """Dictionaries, views, unions and run-end encoding go through Arrow's own kernels, a chunk at a time."""

    def take(self, chunk: np.ndarray, row: np.ndarray) -> pa.Array:
        if not len(row):
            return self.arrays[0].slice(0, 0)
        order = np.argsort(chunk, kind="stable")
        used, firsts = np.unique(chunk[order], return_index=True)
        parts = [take(self.arrays[index], rows) for index, rows in zip(used, np.split(row[order], firsts[1:]))]
        return parts[0] if len(parts) == 1 else take(concatenate(parts), np.argsort(order))


def take(array: pa.Array, rows: np.ndarray) -> pa.Array:
    """`array.take`, also for the types that have no kernel."""
    try:
        return array.take(arrow_integers(rows))
    except pa.ArrowNotImplementedError:
        pass
    if array.type in (pa.string_view(), pa.binary_view()):
        valid = kinds.validity(array)
        _, views, *data = array.buffers()
        taken = np.frombuffer(views, "V16", array.offset + len(array))[rows + array.offset].view(np.uint8)
        buffers = [None if valid is None else pack_bits(valid[rows]), pa.py_buffer(taken), *data]
        return pa.Array.from_buffers(array.type, len(rows), buffers)
    if types.is_run_end_encoded(array.type):
        dtype = np.dtype(array.type.run_end_type.to_pandas_dtype())
        if len(rows) > np.iinfo(dtype).max:
            raise TooLarge
        ends = arrow_integers(np.arange(1, len(rows) + 1, dtype=dtype))
        return pa.RunEndEncodedArray.from_arrays(ends, take(array.values, run_numbers(array, rows)), array.type)
    return concatenate([array.slice(0, 0), *(array.slice(row, 1) for row in rows.tolist())])


def run_numbers(array: pa.RunEndEncodedArray, rows: np.ndarray) -> np.ndarray:
    return np.searchsorted(array.run_ends.to_numpy(), rows + array.offset, "right")


def concatenate(arrays: list[pa.Array]) -> pa.Array:
    try:
        return pa.concat_arrays(arrays)
    except (pa.ArrowInvalid, pa.ArrowCapacityError, pa.ArrowNotImplementedError) as error:
        # Besides overflows, Arrow can't unify dictionaries that hold nulls or nested values.
        raise TooLarge from error
