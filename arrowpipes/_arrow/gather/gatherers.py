"""Taking rows from several arrays of one type, with one copy of each value."""

from __future__ import annotations

from abc import ABC, abstractmethod

import numpy as np
import pyarrow as pa
from pyarrow import types

from ..._plan.ranges import distinct, expand, offsets_of
from ..._util.cached import cached_property
from .. import kinds
from ..memory import Strided, address_of, arrow_integers, pack_bits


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
    if kind in (pa.string(), pa.binary(), pa.large_string(), pa.large_binary()):
        return Bytes(arrays)
    if kinds.is_any_list(kind) or types.is_map(kind):
        return Lists(arrays)
    if types.is_dictionary(kind):
        return _Dictionaries(arrays)
    if types.is_run_end_encoded(kind):
        return _RunEnds(arrays)
    if types.is_string_view(kind) or types.is_binary_view(kind):
        return _ByteViews(arrays)
    if types.is_struct(kind):
        return _Structs(arrays)
    if types.is_union(kind):
        return _Unions(arrays)
    return _Nulls(arrays) if types.is_null(kind) else _FixedWidth(arrays)


class _Bits:
    """Buffer `number` of each array, as a bitmap. One that is absent reads as all set."""

    def __init__(self, arrays: list[pa.Array], number: int) -> None:
        bases = [address_of(array.buffers()[number]) if number or array.null_count else 0 for array in arrays]
        self._offsets = np.array([array.offset for array in arrays])
        counts = [(array.offset + len(array) + 7) // 8 if base else 0 for array, base in zip(arrays, bases)]
        self._bytes = Strided(bases, counts, 1, 1)

    def take(self, chunk: np.ndarray, row: np.ndarray) -> np.ndarray:
        return self._bytes.bits(chunk, row, self._offsets)


def _items_of(arrays: list[pa.Array], number: int, stride: int, width: int) -> Strided:
    bases = [address_of(array.buffers()[number]) + array.offset * stride for array in arrays]
    return Strided(bases, [len(array) for array in arrays], stride, width)


class _RowOffsets:
    def __init__(self, arrays: list[pa.Array]) -> None:
        self._dtype = kinds.offset_dtype(arrays[0].type)
        self._pairs = _items_of(arrays, 1, self._dtype.itemsize, 2 * self._dtype.itemsize)

    def extents(self, chunk: np.ndarray, row: np.ndarray, limits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._pairs.extents(chunk, row, limits)

    def _ends(self, lengths: np.ndarray) -> np.ndarray:
        offsets = offsets_of(lengths)
        if offsets[-1] > np.iinfo(self._dtype).max:
            raise TooLarge
        return offsets.astype(self._dtype, copy=False)

    def of(self, lengths: np.ndarray) -> list[pa.Buffer]:
        return [pa.py_buffer(self._ends(lengths))]


class _OffsetsAndSizes(_RowOffsets):
    def __init__(self, arrays: list[pa.Array]) -> None:
        self._dtype = kinds.offset_dtype(arrays[0].type)
        self._both = [_items_of(arrays, number, self._dtype.itemsize, self._dtype.itemsize) for number in (1, 2)]

    def extents(self, chunk: np.ndarray, row: np.ndarray, limits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        start, length = (
            each.gather(chunk, row, np.empty(len(row), self._dtype)).astype(np.int64) for each in self._both
        )
        kinds.check_extents(start, length, limits[chunk])
        return start, length

    def of(self, lengths: np.ndarray) -> list[pa.Buffer]:
        return [pa.py_buffer(self._ends(lengths)[:-1]), pa.py_buffer(lengths.astype(self._dtype))]


class _Booleans(Gatherer):
    @cached_property
    def _values(self) -> _Bits:
        return _Bits(self.arrays, 1)

    def take(self, chunk: np.ndarray, row: np.ndarray) -> pa.Array:
        return self._assemble(chunk, row, [pack_bits(self._values.take(chunk, row))])


class _FixedWidth(Gatherer):
    def __init__(self, arrays: list[pa.Array]) -> None:
        super().__init__(arrays)
        self._width = self.type.byte_width
        self._values = _items_of(arrays, 1, self._width, self._width)

    def take(self, chunk: np.ndarray, row: np.ndarray) -> pa.Array:
        values = self._values.gather(chunk, row, np.empty(len(row) * self._width, np.uint8))
        return self._assemble(chunk, row, [pa.py_buffer(values)])

    def take_runs(self, chunk: np.ndarray, start: np.ndarray, length: np.ndarray) -> pa.Array:
        values = self._values.runs(chunk, start, length)
        valid = self._valid and pack_bits(self._valid.take(np.repeat(chunk, length), expand(start, length)))
        return pa.Array.from_buffers(self.type, int(length.sum()), [valid, values])


class Bytes(Gatherer):
    def __init__(self, arrays: list[pa.Array]) -> None:
        super().__init__(arrays)
        data = [array.buffers()[2] for array in arrays]
        self._offsets, self._bases = _RowOffsets(arrays), np.array([address_of(buffer) for buffer in data])
        self._limits = np.array([0 if buffer is None else buffer.size for buffer in data])
        self._data = Strided(self._bases.tolist(), self._limits.tolist(), 1, 1)

    def ranges(self, chunk: np.ndarray, row: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The address and the size of each value."""
        start, length = self._offsets.extents(chunk, row, self._limits)
        return self._bases[chunk] + start, length

    def take(self, chunk: np.ndarray, row: np.ndarray) -> pa.Array:
        start, length = self._offsets.extents(chunk, row, self._limits)
        return self._assemble(chunk, row, [*self._offsets.of(length), self._data.runs(chunk, start, length)])


class Lists(Gatherer):
    def __init__(self, arrays: list[pa.Array]) -> None:
        super().__init__(arrays)
        self.values = [array.values for array in arrays]
        offsets = _OffsetsAndSizes if kinds.is_list_view(self.type) else _RowOffsets
        self._offsets = None if types.is_fixed_size_list(self.type) else offsets(arrays)
        self._firsts = np.array([array.offset for array in arrays])
        self._limits = np.array([len(values) for values in self.values])

    @cached_property
    def items(self) -> Gatherer:
        return gatherer(self.values)

    def extents(self, chunk: np.ndarray, row: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where each row starts in its chunk's values, and how many it has."""
        if self._offsets:
            return self._offsets.extents(chunk, row, self._limits)
        size = self.type.list_size
        start = (self._firsts[chunk] + row) * size
        kinds.check_extents(start, size, self._limits[chunk])
        return start, np.full(len(row), size)

    def take(self, chunk: np.ndarray, row: np.ndarray) -> pa.Array:
        start, length = self.extents(chunk, row)
        valid, buffers = self.valid(chunk, row), []
        if self._offsets:
            length = length if valid is None else length * valid  # a null row may hide values
            buffers = self._offsets.of(length)
        items = self.items.take_runs(chunk, start, length)
        return pa.Array.from_buffers(self.type, len(row), [pack_bits(valid), *buffers], children=[items])

    def take_runs(self, chunk: np.ndarray, start: np.ndarray, length: np.ndarray) -> pa.Array:
        if self._offsets or self._valid:
            return super().take_runs(chunk, start, length)
        size = self.type.list_size  # a run of lists of one size is a run of items
        first = (self._firsts[chunk] + start) * size
        kinds.check_extents(first, length * size, self._limits[chunk])
        items = self.items.take_runs(chunk, first, length * size)
        return pa.Array.from_buffers(self.type, int(length.sum()), [None], children=[items])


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


class _Dictionaries(Gatherer):
    """Chunks that agree keep their dictionary. Otherwise the result has its own, of the values that it uses."""

    def __init__(self, arrays: list[pa.Array]) -> None:
        super().__init__(arrays)
        self._indices = _FixedWidth([array.indices for array in arrays])
        self._dictionaries = [array.dictionary for array in arrays]
        self._starts = offsets_of([len(dictionary) for dictionary in self._dictionaries])

    @cached_property
    def _shared(self) -> bool:
        first, *others = self._dictionaries
        # Arrow holds 0.0 and -0.0 equal, and finds two handles on one array equal at once.
        return all(first.equals(other) for other in others) and not (others and types.is_floating(first.type))

    @cached_property
    def _values(self) -> Gatherer:
        return gatherer(self._dictionaries)

    def take(self, chunk: np.ndarray, row: np.ndarray) -> pa.Array:
        indices = self._indices.take(chunk, row)
        valid, numbers = checked_indices(indices, np.diff(self._starts)[chunk])
        dictionary = self._dictionaries[0]
        if not self._shared:
            # An ordered dictionary keeps its unused values too, since they tell the order.
            entries = self._starts[chunk[valid]] + numbers
            whole = self.type.ordered and self._starts[-1] <= np.iinfo(_dtype_of(indices)).max
            used = np.arange(self._starts[-1]) if whole else distinct(entries)
            owner = np.searchsorted(self._starts, used, "right") - 1
            dictionary, codes = _distinct(self._values.take(owner, used - self._starts[owner]))
            if len(dictionary) > np.iinfo(_dtype_of(indices)).max + 1:
                raise TooLarge
            kinds.numbers(indices, _dtype_of(indices))[valid] = codes[np.searchsorted(used, entries)]
        return pa.DictionaryArray.from_buffers(self.type, len(row), indices.buffers(), dictionary)


def _dtype_of(integers: pa.Array) -> np.dtype:
    dtype = kinds.stored_as(integers.type)
    assert dtype is not None
    return dtype


def _distinct(values: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """The values without repeats, where Arrow can compare them, and the new place of each."""
    kind = values.type
    comparable = (types.is_primitive(kind) and not types.is_null(kind)) or kinds.is_text(kind) or kinds.is_bytes(kind)
    # pyarrow 21 has no kernel for float16, and turns a null view into an empty one.
    if not comparable or types.is_float16(kind) or (values.null_count and kind in (pa.string_view(), pa.binary_view())):
        return values, np.arange(len(values))
    encoded = values.dictionary_encode("encode")
    return encoded.dictionary, kinds.numbers(encoded.indices, np.dtype(np.int32))


def checked_indices(indices: pa.Array, limit: np.ndarray | int) -> tuple[np.ndarray | slice, np.ndarray]:
    """Which of a dictionary's indices are valid, and those."""
    valid = kinds.validity(indices)
    chosen = slice(None) if valid is None else valid
    numbers = kinds.numbers(indices, _dtype_of(indices))[chosen].astype(np.int64)
    kinds.check_extents(numbers, 1, limit if isinstance(limit, int) else limit[chosen])
    return chosen, numbers


class _RunEnds(Gatherer):
    """Each row of the result is a run of its own."""

    def __init__(self, arrays: list[pa.Array]) -> None:
        super().__init__(arrays)
        ends = [kinds.numbers(array.run_ends, _dtype_of(array.run_ends)) for array in arrays]
        self._dtype = ends[0].dtype
        # Only the runs that each slice reaches, with their ends counted through all chunks.
        starts, shifted, values = offsets_of([len(array) for array in arrays]), [], []
        for array, own, start in zip(arrays, ends, starts):
            first, last = np.searchsorted(own, [array.offset, array.offset + len(array) - 1], "right").tolist()
            count = last + 1 - first if len(array) else 0
            shifted.append(np.clip(own[first : first + count].astype(np.int64) - array.offset, 0, len(array)) + start)
            values.append(array.values.slice(first, count))
        self._starts, self._ends, self._firsts = starts, np.concatenate(shifted), offsets_of(list(map(len, shifted)))
        self._values, self._limits = gatherer(values), np.array(list(map(len, values)))

    def values(self, chunk: np.ndarray, row: np.ndarray) -> pa.Array:
        run = np.searchsorted(self._ends, self._starts[chunk] + row, "right") - self._firsts[chunk]
        kinds.check_extents(run, 1, self._limits[chunk])
        return self._values.take(chunk, run)

    def take(self, chunk: np.ndarray, row: np.ndarray) -> pa.Array:
        if len(row) > np.iinfo(self._dtype).max:
            raise TooLarge
        children = [arrow_integers(np.arange(1, len(row) + 1).astype(self._dtype)), self.values(chunk, row)]
        return pa.RunEndEncodedArray.from_buffers(self.type, len(row), [None], 0, 0, children)


def decode(array: pa.Array) -> pa.Array:
    """A dictionary's or a run-end encoded array's values, a fresh one for each row."""
    chunk, row = np.zeros(len(array), np.int64), np.arange(len(array))
    if types.is_run_end_encoded(array.type):
        return _RunEnds([array]).values(chunk, row)
    values = array.dictionary
    valid, numbers = checked_indices(array.indices, len(values))
    if isinstance(valid, slice):
        return gatherer([values]).take(chunk, numbers)
    chunk[~valid], row[~valid], row[valid] = 1, 0, numbers
    return gatherer([values, pa.nulls(1, values.type)]).take(chunk, row)


class _ByteViews(Gatherer):
    """The result has its own bytes. Arrow's would keep every chunk's buffers alive, and pickle them all."""

    def __init__(self, arrays: list[pa.Array]) -> None:
        super().__init__(arrays)
        self._views = _items_of(arrays, 1, 16, 16)
        data = [array.buffers()[2:] for array in arrays]
        self._firsts = offsets_of(list(map(len, data)))
        buffers = [buffer for each in data for buffer in each]
        self._data = Strided(list(map(address_of, buffers)), [buffer.size if buffer else 0 for buffer in buffers], 1, 1)

    def take(self, chunk: np.ndarray, row: np.ndarray) -> pa.Array:
        # A view is (length, prefix, buffer, offset), or (length, up to 12 bytes).
        views = self._views.gather(chunk, row, np.empty((len(row), 4), np.int32))
        if (valid := self.valid(chunk, row)) is not None:
            views[~valid] = 0
        long = np.flatnonzero(views[:, 0].view(np.uint32) > 12)
        length, _, buffer, start = views[long].astype(np.int64).T
        kinds.check_extents(buffer, 1, np.diff(self._firsts)[chunk[long]])
        buffer = buffer + self._firsts[chunk[long]]
        kinds.check_extents(start, length, np.iinfo(np.int32).max)
        offsets = offsets_of(length)
        if offsets[-1] > np.iinfo(np.int32).max:
            raise TooLarge
        views[long, 2], views[long, 3] = 0, offsets[:-1]
        data = self._data.runs(buffer, start, length)
        return self._assemble(chunk, row, [pa.py_buffer(views.reshape(-1)), data])


class _Unions(Gatherer):
    def __init__(self, arrays: list[pa.Array]) -> None:
        super().__init__(arrays)
        self._codes = _items_of(arrays, 1, 1, 1)
        self._offsets = _items_of(arrays, 2, 4, 4) if self.type.mode == "dense" else None
        self._fields = [gatherer([array.field(at) for array in arrays]) for at in range(self.type.num_fields)]

    def take(self, chunk: np.ndarray, row: np.ndarray) -> pa.Array:
        codes = self._codes.gather(chunk, row, np.empty(len(row), np.int8))
        if not np.isin(codes, self.type.type_codes).all():
            raise kinds.Damaged
        buffers = [None, pa.py_buffer(codes)]
        if self._offsets is None:
            children = [field.take(chunk, row) for field in self._fields]
        else:
            offsets, children = self._offsets.gather(chunk, row, np.empty(len(row), np.int32)), []
            for code, field in zip(self.type.type_codes, self._fields):
                own = np.flatnonzero(codes == code)
                at = offsets[own].astype(np.int64)
                kinds.check_extents(at, 1, np.array(list(map(len, field.arrays)))[chunk[own]])
                children.append(field.take(chunk[own], at))
                offsets[own] = np.arange(len(own))
            buffers.append(pa.py_buffer(offsets))
        return pa.Array.from_buffers(self.type, len(row), buffers, 0, children=children)


class _Nulls(Gatherer):
    def take(self, chunk: np.ndarray, row: np.ndarray) -> pa.Array:
        return pa.Array.from_buffers(self.type, len(row), [None])

    def take_runs(self, chunk: np.ndarray, start: np.ndarray, length: np.ndarray) -> pa.Array:
        return pa.Array.from_buffers(self.type, int(length.sum()), [None])
