"""From one Arrow column to its values: the type table, with the rules for casts, nulls and copies."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import torch
from pyarrow import types

from .._plan.ranges import offsets_of
from .._warn import warn
from . import kinds
from .casts import NAN, TORCH, Unfit, cast, fill_value
from .features import declared_shape
from .gather import TooLarge, checked_indices, decode, gatherer
from .memory import Allocate, Copies, empty, unpack_bits
from .rows import Origin, Rows
from .values import Fields, Lists, Numbers, Objects, Values

if TYPE_CHECKING:
    from .tensors import TensorOptions

#: Field metadata that marks a list column whose rows have one length within each batch.
PADDED = b"arrowpipes:padded"


def leaf_type(kind: pa.DataType) -> pa.DataType:
    """The type under all lists, encodings and extensions."""
    kind = kinds.storage_type(kind)
    return leaf_type(kind.value_type) if kinds.is_any_list(kind) or kinds.is_encoded(kind) else kind


def natural_dtype(kind: pa.DataType) -> torch.dtype | None:
    stored = kinds.stored_as(kind)
    return torch.bool if types.is_boolean(kind) else None if stored is None else TORCH[stored]


def holds_numbers(kind: pa.DataType) -> bool:
    leaf = leaf_type(kind)
    return any(holds_numbers(each.type) for each in leaf) if types.is_struct(leaf) else natural_dtype(leaf) is not None


#: For the outer list levels, the length that the schema promises: None for none, and 0 if only that it is one length.
Sizes = tuple[int | None, ...]


def fixed_levels(field: pa.Field) -> Sizes:
    return (0,) * 8 if PADDED in (field.metadata or {}) else declared_shape(field) or ()


def is_rectangular(field: pa.Field) -> bool:
    kind, fixed = kinds.storage_type(field.type), fixed_levels(field)
    while kinds.is_any_list(kind):
        if not (types.is_fixed_size_list(kind) or (fixed and fixed[0] is not None)):
            return False
        kind, fixed = kinds.storage_type(kind.value_type), fixed[1:] or fixed_levels(kind.value_field)
    return True


def _decoded_type(kind: pa.DataType) -> pa.DataType:
    kind = kinds.storage_type(kind)
    return _decoded_type(kind.value_type) if kinds.is_encoded(kind) else kind


@dataclass(frozen=True)
class _Place:
    """What is known about the array being converted."""

    allocate: Allocate
    origin: Origin
    #: Whether it was made for this conversion, so that nothing else sees its memory.
    fresh: bool
    #: Whether a tensor may share its memory even if not.
    shareable: bool
    depth: int = 0

    def under(self, offsets: np.ndarray) -> _Place:
        origin = self.origin
        return replace(
            self, origin=lambda item: origin(int(np.searchsorted(offsets, item, "right")) - 1), depth=self.depth + 1
        )


class ColumnConverter:
    def __init__(self, field: pa.Field, options: TensorOptions) -> None:
        self._field, self._name, self._options = field, field.name, options
        self._leaf = leaf_type(field.type)
        self._fixed = fixed_levels(field)
        self._objects_only = not holds_numbers(field.type) and not types.is_struct(_decoded_type(field.type))
        self._dense = kinds.stored_as(self._leaf) is not None and (options.ragged == "auto" or is_rectangular(field))
        self._dense &= not _has_inner_tensor(field.type)
        self._fill = options.fill_for(field.name)
        self._fills_numbers = self._fill is not None and not isinstance(self._fill, (str, bytes))
        self._warned = False

    def only_moves(self, rows: Rows, column: int) -> bool:
        """Whether gathering is all there is to do, so that nothing here reads the gathered values."""
        if not self._dense or self._options.dtype_for(self._name, self._leaf) != natural_dtype(self._leaf):
            return False
        try:
            return rows.runs is None and rows.frame.dense(column) is not None
        except kinds.Damaged:
            return False  # `convert` will say where

    def convert(
        self, rows: Rows, column: int, allocate: Allocate, later: Copies | None
    ) -> tuple[Values, np.ndarray | None]:
        """The values, and which rows are valid (None for all)."""
        try:
            return self._convert(rows, column, allocate, later)
        except kinds.Damaged as damage:
            raise damage.at(self._name, rows.origin()(0)) from None
        except TooLarge:
            raise ValueError(
                f"Column {self._name!r} has more values in the {len(rows):,} rows read with {rows.origin()(0)} than "
                f"{self._field.type} can hold. Use smaller batches, or the large form of its type."
            ) from None

    def _convert(
        self, rows: Rows, column: int, allocate: Allocate, later: Copies | None
    ) -> tuple[Values, np.ndarray | None]:
        copy = self._options.copy
        shareable = copy is False or (copy is None and rows.owns(column))
        # An empty list tells nothing of the sizes declared inside it.
        if self._dense and (found := rows.numpy(column, allocate, later)) and found[0].size:
            place = _Place(allocate, rows.origin(), found[1], shareable)
            return _as_declared(self._numbers(found[0], self._leaf, None, place), self._field.type), None
        whole = rows.runs is not None and (len(rows.runs) == 1 or self._objects_only)
        parts = rows.column(column).chunks if whole else rows.gather(column)
        place = _Place(allocate, rows.origin(), not whole, shareable)
        if len(parts) == 1 or not self._objects_only:
            parts = parts if len(parts) == 1 else [_join(parts)]  # which frees them
            return self._values(parts[0], self._fixed, place, None)
        converted = [(*self._values(part, (), place, None), len(part)) for part in parts]
        objects = list(chain.from_iterable(values.rows(0, count) for values, _, count in converted))
        valid = [np.ones(count, bool) if valid is None else valid for _, valid, count in converted]
        return Objects(objects), np.concatenate(valid)

    def _values(
        self, array: pa.Array, fixed: Sizes, place: _Place, present: np.ndarray | None
    ) -> tuple[Values, np.ndarray | None]:
        """`present` is false under a null parent, where the array's values mean nothing."""
        kind = array.type
        if isinstance(kind, pa.BaseExtensionType):
            values, valid = self._values(array.storage, fixed, place, present)
            return _as_declared(values, kind), valid
        leaf = _decoded_type(kind)
        if natural_dtype(leaf) is None and not (types.is_struct(leaf) or kinds.is_any_list(leaf)):
            return self._objects(array, leaf, place, present)
        if kinds.is_encoded(kind):
            self._refuse_sharing("its values are encoded", kind)
            return self._values(decode(array), fixed, replace(place, fresh=True), present)
        valid = kinds.validity(array)
        if present is not None:
            valid = present if valid is None else valid & present
        if types.is_struct(kind):
            fields = {
                field.name: self._values(array.field(at), fixed_levels(field), place, valid)[0]
                for at, field in enumerate(kind)
            }
            return Fields(fields, valid), valid
        if types.is_boolean(kind):
            self._refuse_sharing("its booleans are bit-packed", kind)
            flags = unpack_bits(array.buffers()[1], array.offset, len(array))
            return self._numbers(flags, kind, valid, replace(place, fresh=True)), valid
        if (dtype := kinds.stored_as(kind)) is not None:
            return self._numbers(kinds.numbers(array, dtype), kind, valid, place), valid
        fixed = (fixed or (None,))[:1] + (fixed[1:] or fixed_levels(kind.value_field))
        return (self._fixed_lists if types.is_fixed_size_list(kind) else self._lists)(array, valid, fixed, place), valid

    def _fixed_lists(self, array: pa.Array, valid: np.ndarray | None, fixed: Sizes, place: _Place) -> Values:
        count, size = len(array), array.type.list_size
        offsets, items = np.arange(count + 1) * size, array.values.slice(array.offset * size, count * size)
        if len(items) != count * size:
            raise kinds.Damaged
        present = None if valid is None else np.repeat(valid, size)
        child, _ = self._values(items, fixed[1:], place.under(offsets), present)
        if not isinstance(child, Numbers):
            return Lists(offsets, child, valid, "auto", size)
        if child.valid is None and self._fills(child.dtype):
            valid = None
        elif child.valid is not None and (present is None or not np.array_equal(child.valid, present)):
            return Lists(offsets, child, valid, "auto", size)
        return Numbers(
            child.array.reshape(count, size, *child.array.shape[1:]), child.dtype, valid, self._warn_of_nulls
        )

    def _lists(self, array: pa.Array, valid: np.ndarray | None, fixed: Sizes, place: _Place) -> Values:
        kind, items = array.type, array.values
        start, length = _extents(array)
        kinds.check_extents(start, length, len(items))
        if valid is not None:  # a null row may hide values
            length = length * valid
        offsets = offsets_of(length)
        shifts = (start - offsets[:-1])[length > 0]
        if (shifts == shifts[:1]).all():
            items = items.slice(shifts[0] if len(shifts) else 0, offsets[-1])
            if kinds.is_list_view(kind) and self._options.copy is None:  # rows elsewhere may share these values
                place = replace(place, shareable=False)
        else:
            self._refuse_sharing("its lists don't lie end to end", kind)
            items = gatherer([items]).take_runs(np.zeros(len(start), np.int64), start, length)
            place = replace(place, fresh=True)
        child, _ = self._values(items, fixed[1:], place.under(offsets), None)
        ragged = self._options.ragged
        if fixed[0] is not None:
            ragged = "auto"
        elif ragged == "jagged" and (place.depth or natural_dtype(leaf_type(kind)) is None):
            ragged = "list"
        if valid is not None and ragged == "jagged":
            if self._fill is None and not self._options.valid_mask:
                self._warn_of_nulls()
            else:  # a null row is an empty one
                valid = None
        return Lists(offsets, child, valid, ragged, fixed[0] or 0)

    def _numbers(self, array: np.ndarray, kind: pa.DataType, valid: np.ndarray | None, place: _Place) -> Numbers:
        dtype = self._options.dtype_for(self._name, kind)
        fills = valid is not None and self._fills(dtype)
        if dtype != TORCH[array.dtype]:
            try:
                array = cast(
                    array if valid is None else np.where(valid, array, array.dtype.type()), dtype, place.allocate
                )
            except Unfit as unfit:
                where = place.origin(unfit.index * len(array) // array.size)
                raise ValueError(
                    f"Column {self._name!r} holds {unfit.value!r} at {where}, which {dtype} can't hold. "
                    f"Give the column a dtype that can, as in dtype={{{self._name!r}: {TORCH[array.dtype]}}}."
                ) from None
        elif not place.fresh and (fills or not place.shareable or not array.flags.aligned):
            self._refuse_sharing("its nulls must be filled" if fills else "its memory is not aligned", kind)
            array = _copy(array, place.allocate)
        if valid is not None and fills:
            array[~valid] = fill_value(self._fill, dtype, self._name) if self._fills_numbers else NAN[dtype]
        return Numbers(array, dtype, None if fills else valid, self._warn_of_nulls)

    def _fills(self, dtype: torch.dtype) -> bool:
        return self._fills_numbers or dtype in NAN

    def _objects(
        self, array: pa.Array, kind: pa.DataType, place: _Place, present: np.ndarray | None
    ) -> tuple[Objects, np.ndarray | None]:
        objects, valid = _to_python(array, place.fresh), None
        if present is not None:
            objects = [value if there else None for value, there in zip(objects, present.tolist())]
        if self._options.valid_mask and not place.depth:
            valid = np.array([value is not None for value in objects], bool)
        if self._fill is not None and self._options.fills_objects(self._field, kind):
            objects = [self._fill if value is None else value for value in objects]
        return Objects(objects), valid

    def _refuse_sharing(self, reason: str, kind: pa.DataType) -> None:
        if self._options.copy is False and holds_numbers(kind):
            raise ValueError(
                f"copy=False, but column {self._name!r} can't be shared: {reason}. Leave copy= out, or drop the column."
            )

    def _warn_of_nulls(self) -> None:
        if not self._warned:
            self._warned = True
            warn(
                f"Column {self._name!r} has nulls, so where one appears it comes as a list with None, not as a tensor. "
                f"To keep the dtype, pass fill_null={{{self._name!r}: 0}} to arrow_to_tensor."
            )


def _copy(array: np.ndarray, allocate: Allocate) -> np.ndarray:
    out = empty(array.shape, array.dtype, allocate)
    np.copyto(out, array)
    return out


def _extents(array: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    if kinds.is_list_view(array.type) and len(array):
        dtype = kinds.offset_dtype(array.type)
        return kinds.numbers(array.offsets, dtype).astype(np.int64), kinds.numbers(array.sizes, dtype).astype(np.int64)
    offsets = kinds.offsets(array).astype(np.int64)
    return offsets[:-1], np.diff(offsets)


def _has_inner_tensor(kind: pa.DataType) -> bool:
    kind = kinds.storage_type(kind)
    if not kinds.is_any_list(kind):
        return False
    return isinstance(kind.value_type, pa.FixedShapeTensorType) or _has_inner_tensor(kind.value_type)


def _as_declared(values: Values, kind: pa.DataType) -> Values:
    """Gives a fixed-shape tensor its shape and permutation."""
    if not isinstance(kind, pa.FixedShapeTensorType):
        return values
    order = kind.permutation or range(len(kind.shape))

    def arranged(flat: np.ndarray, count: int) -> np.ndarray:
        return flat.reshape(count, *kind.shape).transpose(0, *(1 + axis for axis in order))

    if isinstance(values, Numbers):
        values.array = arranged(values.array, len(values.array))
    elif isinstance(values, Lists) and isinstance(items := values.child, Numbers) and kind.shape:
        # Some tensors hold nulls, so each axis is a level of lists.
        assert items.valid is not None
        count, sizes = len(items.array) // math.prod(kind.shape), [kind.shape[axis] for axis in order]
        items.array, items.valid = arranged(items.array, count).reshape(-1), arranged(items.valid, count).reshape(-1)
        nested: Values = items
        for axis in reversed(range(len(sizes))):
            offsets = np.arange(count * math.prod(sizes[:axis]) + 1) * sizes[axis]
            nested = Lists(offsets, nested, None if axis else values.valid, "auto", sizes[axis])
        return nested
    return values


def _to_python(array: pa.Array, checked: bool) -> list[Any]:
    array = kinds.storage(array)
    kind = array.type
    # Rows may share a dictionary's objects unless those can be changed.
    if types.is_dictionary(kind) and len(array.dictionary) <= len(array) and not types.is_nested(_decoded_type(kind)):
        values = [*_to_python(array.dictionary, False), None]
        valid, numbers = checked_indices(array.indices, len(values) - 1)
        indices = np.full(len(array), -1)
        indices[valid] = numbers
        return list(map(values.__getitem__, indices.tolist()))
    if kinds.is_encoded(kind):
        try:
            return _to_python(decode(array), True)
        except TooLarge:
            return _to_python(array[: len(array) // 2], False) + _to_python(array[len(array) // 2 :], False)
    if not checked:  # Arrow would follow bad offsets
        if types.is_string_view(kind) or types.is_binary_view(kind):
            try:
                array.view(pa.binary_view()).validate(full=True)
            except (pa.ArrowInvalid, pa.ArrowIndexError):
                raise kinds.Damaged from None
        elif types.is_nested(kind):
            array = gatherer([array]).take(np.zeros(len(array), np.int64), np.arange(len(array)))
        elif (kinds.is_text(kind) or kinds.is_bytes(kind)) and len(array):
            data = array.buffers()[2]
            kinds.check_extents(*_extents(array), 0 if data is None else data.size)
    return array.to_pylist()


def _join(parts: list[pa.Array]) -> pa.Array:
    """One array, of a wider type, from gathered parts that don't fit one of their own."""
    counts = np.array(list(map(len, parts)))
    return gatherer(list(map(_widened, parts))).take_runs(np.arange(len(parts)), np.zeros_like(counts), counts)


def _widened(array: pa.Array) -> pa.Array:
    """A gathered array, which is no slice, with 64-bit offsets and no encodings."""
    kind, own = array.type, array.buffers()[: array.type.num_buffers]
    if isinstance(kind, pa.BaseExtensionType):
        return array if isinstance(kind, pa.FixedShapeTensorType) else _widened(array.storage)
    if kinds.is_encoded(kind):
        return _widened(decode(array))
    if kinds.is_text(kind) or kinds.is_bytes(kind):
        return array.cast(pa.large_string() if kinds.is_text(kind) else pa.large_binary())
    if not kind.num_fields:
        return array
    by_field = types.is_struct(kind) or types.is_union(kind)
    children = [_widened(array.field(at) if by_field else array.values) for at in range(kind.num_fields)]
    fields = [kind.field(at).with_type(child.type) for at, child in enumerate(children)]
    if by_field:
        kind = pa.struct(fields) if types.is_struct(kind) else pa.union(fields, kind.mode, kind.type_codes)
    elif types.is_map(kind):
        kind = pa.map_(*fields[0].type)
    elif types.is_fixed_size_list(kind):
        kind = pa.list_(fields[0], kind.list_size)
    else:
        kind, own = pa.large_list(fields[0]), [own[0], pa.py_buffer(offsets_of(_extents(array)[1]))]
    return pa.Array.from_buffers(kind, len(array), own, children=children)
