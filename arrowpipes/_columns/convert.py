"""From one Arrow column to its values: the type table, with the rules for casts, nulls and copies."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import torch
from pyarrow import types

from .._plan.ranges import expand, offsets_of
from . import kinds
from .casts import NAN, TORCH, Unfit, cast, fill_value
from .features import declared_shape
from .gather import TooLarge, concatenate, gatherer, run_numbers, take
from .memory import Allocate, empty, unpack_bits
from .rows import Origin, Rows
from .unify import cast as cast_array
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


def fixed_levels(field: pa.Field) -> tuple[bool, ...]:
    """For the outer list levels, whether the schema promises equal lengths."""
    if PADDED in (field.metadata or {}):
        return (True,) * 8
    return tuple(size is not None for size in declared_shape(field) or ())


def is_rectangular(field: pa.Field) -> bool:
    kind, fixed = kinds.storage_type(field.type), fixed_levels(field)
    while kinds.is_any_list(kind):
        if not (types.is_fixed_size_list(kind) or any(fixed[:1])):
            return False
        kind, fixed = kinds.storage_type(kind.value_type), fixed[1:]
    return True


@dataclass(frozen=True)
class _Place:
    """What is known about the array being converted."""

    allocate: Allocate
    origin: Origin
    must_copy: bool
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
        self._numeric = holds_numbers(field.type) or types.is_struct(kinds.storage_type(field.type))
        self._dense = kinds.stored_as(self._leaf) is not None and (options.ragged == "auto" or is_rectangular(field))
        self._dense &= not _has_inner_tensor(field.type)
        self._fill = options.fill_for(field.name)
        self._warned = False

    def convert(self, rows: Rows, column: int, allocate: Allocate) -> tuple[Values, np.ndarray | None]:
        """The values, and which rows are valid (None for all)."""
        copy = self._options.copy
        must_copy = bool(copy) or (copy is None and not rows.owns(column))
        if self._dense and (found := rows.numpy(column, allocate)):
            place = _Place(allocate, rows.origin(), must_copy and not found[1])
            return _as_declared(self._numbers(found[0], self._leaf, None, place), self._field.type), None
        parts = rows.column(column).chunks
        if not self._numeric:
            objects = [value for part in parts for value in _to_python(part)]
            valid = np.array([value is not None for value in objects]) if self._options.valid_mask else None
            return self._objects(objects), valid
        fresh = len(parts) > 1 or rows.runs is None
        array = self._decoded(parts[0] if len(parts) == 1 else _join(parts))
        place = _Place(allocate, rows.origin(), must_copy and not fresh)
        return self._values(array, self._fixed, place), kinds.validity(kinds.storage(array))

    def _values(self, array: pa.Array, fixed: tuple[bool, ...], place: _Place) -> Values:
        array = self._decoded(array)
        kind = array.type
        if not holds_numbers(kind) and not types.is_struct(kinds.storage_type(kind)):
            return self._objects(_to_python(array))
        if isinstance(kind, pa.BaseExtensionType):
            return _as_declared(self._values(array.storage, fixed, place), kind)
        valid = kinds.validity(array)
        if types.is_struct(kind):
            inner = replace(place, depth=place.depth + bool(place.depth))
            parts = zip(kind, array.flatten())
            return Fields({field.name: self._values(part, fixed_levels(field), inner) for field, part in parts}, valid)
        if types.is_boolean(kind):
            self._refuse_sharing("its booleans are bit-packed")
            flags = unpack_bits(array.buffers()[1], array.offset, len(array))
            return self._numbers(flags, kind, valid, replace(place, must_copy=False))
        if (dtype := kinds.stored_as(kind)) is not None:
            return self._numbers(kinds.numbers(array, dtype), kind, valid, place)
        return self._lists(array, valid, fixed, place)

    def _lists(self, array: pa.Array, valid: np.ndarray | None, fixed: tuple[bool, ...], place: _Place) -> Values:
        size = array.type.list_size if types.is_fixed_size_list(array.type) else None
        if size is not None:
            offsets, items = (
                np.arange(len(array) + 1) * size,
                array.values.slice(array.offset * size, len(array) * size),
            )
        elif valid is None and kinds.has_offsets(array.type):
            offsets = kinds.offsets(array).astype(np.int64)
            offsets, items = offsets - offsets[0], array.values.slice(offsets[0], offsets[-1] - offsets[0])
        else:  # views, and null rows, which may hide values
            start, length = array.offsets.to_numpy()[: len(array)].astype(np.int64), _lengths(array, valid)
            offsets = offsets_of(length)
            if np.array_equal((start - offsets[:-1])[length > 0], np.repeat(start[:1], np.count_nonzero(length))):
                items = array.values.slice(start[0] if offsets[-1] else 0, offsets[-1])
                # Rows of a view may share values, and gathering one copies none of them.
                place = replace(place, must_copy=self._options.copy is not False)
            else:
                self._refuse_sharing("its lists don't lie end to end")
                items = gatherer([array.values]).take(np.zeros(offsets[-1], np.int64), expand(start, length))
                place = replace(place, must_copy=False)
        child = self._values(items, fixed[1:], place.under(offsets))
        if size is not None and isinstance(child, Numbers) and child.valid is None:
            stacked = child.array.reshape(len(array), size, *child.array.shape[1:])
            return self._filled(stacked, child.dtype, valid, place, writable=False)
        ragged = self._options.ragged
        if size is not None or any(fixed[:1]):
            ragged = "auto"
        elif ragged == "jagged" and place.depth:
            ragged = "list"
        if valid is not None and ragged == "jagged":
            if self._fill is None and not self._options.valid_mask:
                self._warn_of_nulls()
            else:  # a null row is an empty one
                valid = None
        return Lists(offsets, child, valid, ragged)

    def _numbers(self, array: np.ndarray, kind: pa.DataType, valid: np.ndarray | None, place: _Place) -> Numbers:
        dtype, copied = self._options.dtype_for(self._name, kind), True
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
        elif place.must_copy or not array.flags.aligned:
            array = _copy(array, place.allocate)
        else:
            copied = False
        return self._filled(array, dtype, valid, place, writable=copied)

    def _filled(
        self, array: np.ndarray, dtype: torch.dtype, valid: np.ndarray | None, place: _Place, writable: bool
    ) -> Numbers:
        given = self._fill is not None and not isinstance(self._fill, (str, bytes))
        if valid is not None and (given or dtype in NAN):
            if not writable:
                self._refuse_sharing("its nulls must be filled")
                array = _copy(array, place.allocate)
            array[~valid], valid = fill_value(self._fill, dtype, self._name) if given else NAN[dtype], None
        return Numbers(array, dtype, valid, self._warn_of_nulls)

    def _objects(self, objects: list[Any]) -> Objects:
        if self._fill is not None and self._options.fills_objects(self._name, self._leaf):
            objects = [self._fill if value is None else value for value in objects]
        return Objects(objects)

    def _decoded(self, array: pa.Array) -> pa.Array:
        if kinds.is_encoded(kinds.storage_type(array.type)) and holds_numbers(array.type):
            self._refuse_sharing("its values are encoded")
        return _decode(array)

    def _refuse_sharing(self, reason: str) -> None:
        if self._options.copy is False:
            raise ValueError(
                f"copy=False, but column {self._name!r} can't be shared: {reason}. Leave copy= out, or drop the column."
            )

    def _warn_of_nulls(self) -> None:
        if not self._warned:
            self._warned = True
            warnings.warn(
                f"Column {self._name!r} has nulls, so where one appears it comes as a list with None, not as a tensor. "
                f"To keep the dtype, pass fill_null={{{self._name!r}: 0}} to arrow_to_tensor.",
                stacklevel=2,
            )


def _copy(array: np.ndarray, allocate: Allocate) -> np.ndarray:
    out = empty(array.shape, array.dtype, allocate)
    np.copyto(out, array)
    return out


def _lengths(array: pa.Array, valid: np.ndarray | None) -> np.ndarray:
    lengths = array.sizes.to_numpy() if kinds.is_list_view(array.type) else np.diff(kinds.offsets(array))
    return lengths.astype(np.int64) * (1 if valid is None else valid)


def _has_inner_tensor(kind: pa.DataType) -> bool:
    kind = kinds.storage_type(kind)
    if not kinds.is_any_list(kind):
        return False
    return isinstance(kind.value_type, pa.FixedShapeTensorType) or _has_inner_tensor(kind.value_type)


def _as_declared(values: Values, kind: pa.DataType) -> Values:
    """Gives a fixed-shape tensor its shape and permutation."""
    if isinstance(kind, pa.FixedShapeTensorType) and isinstance(values, Numbers):
        order = kind.permutation or range(len(kind.shape))
        values.array = values.array.reshape(len(values.array), *kind.shape).transpose(0, *(1 + axis for axis in order))
    return values


def _decode(array: pa.Array) -> pa.Array:
    while kinds.is_encoded(kinds.storage_type(array.type)):
        array = kinds.storage(array)
        if types.is_run_end_encoded(array.type):
            array = take(array.values, run_numbers(array, np.arange(len(array))))
        else:
            values, rows = array.dictionary, array.indices.cast(pa.int64())
            if rows.null_count:
                values, rows = concatenate([values, pa.nulls(1, values.type)]), rows.fill_null(len(values))
            array = gatherer([values]).take(np.zeros(len(rows), np.int64), rows.to_numpy())
    return array


def _to_python(array: pa.Array) -> list[Any]:
    array = kinds.storage(array)
    if types.is_dictionary(array.type) and len(array.dictionary) <= len(array) and not array.null_count:
        values = _to_python(array.dictionary)
        if not types.is_nested(kinds.storage_type(array.type.value_type)):  # else rows would share mutable objects
            return list(map(values.__getitem__, array.indices.to_numpy().tolist()))
    return array.to_pylist()


def _join(parts: list[pa.Array]) -> pa.Array:
    try:
        return concatenate(parts)
    except TooLarge:
        parts = [_decode(part) for part in parts]
        return pa.concat_arrays([cast_array(part, _widened(part.type)) for part in parts])


def _widened(kind: pa.DataType) -> pa.DataType:
    """A type for the same values that no offset or dictionary index can overflow."""
    if types.is_dictionary(kind):
        return _widened(kind.value_type)
    if isinstance(kind, pa.BaseExtensionType) and not isinstance(kind, pa.FixedShapeTensorType):
        return _widened(kind.storage_type)
    if types.is_struct(kind):
        return pa.struct([field.with_type(_widened(field.type)) for field in kind])
    if types.is_map(kind):
        return pa.map_(_widened(kind.key_type), _widened(kind.item_type))
    if kinds.has_offsets(kind):
        return pa.large_list(_widened(kind.value_type))
    if types.is_fixed_size_list(kind):
        return pa.list_(_widened(kind.value_type), kind.list_size)
    return {pa.string(): pa.large_string(), pa.binary(): pa.large_binary()}.get(kind, kind)
