"""From one Arrow column to its values: the type table, with the rules for casts, nulls and copies."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
import pyarrow as pa
import torch
from pyarrow import types

from ..._arrow import kinds
from ..._arrow.features import ROW_IS_ARRAY
from ..._arrow.gather.gatherers import TooLarge, decode, gatherer
from ..._arrow.gather.widen import joined
from ..._arrow.memory import Allocate, empty, unpack_bits
from ..._arrow.rows import Origin, Rows
from ..._plan.ranges import offsets_of
from ..._util.warn import warn
from .casts import NAN, TORCH, Unfit, checked_cast, fill_value
from .decimals import from_decimals
from .leaves import (
    LevelSizes,
    decoded_type,
    fixed_levels,
    has_inner_tensor,
    holds_numbers,
    is_rectangular,
    leaf_type,
)
from .options import TensorOptions
from .python_values import to_python
from .values import Fields, ListValues, NumberValues, ObjectValues, Values


@dataclass(frozen=True)
class _Level:
    """What is known about the array being converted."""

    allocate: Allocate
    origin: Origin
    #: Whether it was made for this conversion, so that nothing else sees its memory.
    fresh: bool
    #: Whether a tensor may share its memory even if not.
    shareable: bool
    depth: int = 0
    #: The depth of the field that is marked as one array for each value, once that has been entered.
    array_depth: int | None = None
    #: The sizes that the levels from here down have where there is no value to tell them.
    usual_shape: tuple[int, ...] = ()

    def into(self, field: pa.Field) -> _Level:
        marked = (field.metadata or {}).get(ROW_IS_ARRAY)
        if marked is None:
            return self
        usual_shape = tuple(int(size) for size in marked.split(b",") if size)
        return replace(self, array_depth=self.depth, usual_shape=usual_shape)

    def under(self, offsets: np.ndarray) -> _Level:
        origin = self.origin
        return replace(
            self,
            origin=lambda item: origin(int(np.searchsorted(offsets, item, "right")) - 1),
            depth=self.depth + 1,
            usual_shape=self.usual_shape[1:],
        )


class ColumnConverter:
    def __init__(self, field: pa.Field, options: TensorOptions) -> None:
        self._field, self._name, self._options = field, field.name, options
        self._leaf = leaf_type(field.type)
        self._fixed = fixed_levels(field)
        gives_tensors = holds_numbers(field.type) or options.dtype_for(field.name, self._leaf) is not None
        self._objects_only = not gives_tensors and not types.is_struct(decoded_type(field.type))
        self._dense = kinds.stored_as(self._leaf) is not None and (options.ragged == "auto" or is_rectangular(field))
        self._dense &= not has_inner_tensor(field.type)
        self._fill = options.fill_for(field.name)
        self._fills_numbers = options.fills_numbers(field.name)
        #: The paths within the column that always come as a list. The pipe warned of those when it was built.
        self.lists = [path[1:] for path in options.lists if path[0] == field.name]
        self._warned = bool(self.lists)

    def convert(self, rows: Rows, column: int, allocate: Allocate) -> tuple[Values, np.ndarray | None]:
        """The values, and which rows are valid (None for all)."""
        try:
            return self._convert(rows, column, allocate)
        except kinds.Damaged as damage:
            raise damage.at(self._name, rows.origin()(0)) from None
        except TooLarge:
            raise ValueError(
                f"Column {self._name!r} has more values in the {len(rows):,} rows read with {rows.origin()(0)} than "
                f"{self._field.type} can hold. Use smaller batches, or the large form of its type."
            ) from None

    def _convert(self, rows: Rows, column: int, allocate: Allocate) -> tuple[Values, np.ndarray | None]:
        copy = self._options.copy
        shareable = copy is False or (copy is None and rows.owns(column))
        # An empty list tells nothing of the sizes declared inside it.
        if self._dense and (found := rows.numpy(column, allocate)) and found[0].size:
            level = _Level(allocate, rows.origin(), found[1], shareable)
            return _as_declared(self._numbers(found[0], self._leaf, None, level), self._field.type), None
        whole = rows.runs is not None and (len(rows.runs) == 1 or self._objects_only)
        parts = rows.column(column).chunks if whole else rows.gather(column)
        level = _Level(allocate, rows.origin(), not whole, shareable).into(self._field)
        if len(parts) == 1 or not self._objects_only:
            parts = parts if len(parts) == 1 else [joined(parts)]  # which frees them
            return self._values(parts[0], self._fixed, level, None)
        converted = [(*self._values(part, (), level, None), len(part)) for part in parts]
        objects = list(chain.from_iterable(values.rows(0, count) for values, _, count in converted))
        valid = [np.ones(count, bool) if valid is None else valid for _, valid, count in converted]
        return ObjectValues(objects), np.concatenate(valid)

    def _values(
        self, array: pa.Array, fixed: LevelSizes, level: _Level, present: np.ndarray | None
    ) -> tuple[Values, np.ndarray | None]:
        """`present` is false under a null parent, where the array's values mean nothing."""
        kind = array.type
        if isinstance(kind, pa.BaseExtensionType):
            values, valid = self._values(array.storage, fixed, level, present)
            return _as_declared(values, kind), valid
        leaf = decoded_type(kind)
        if self._options.dtype_for(self._name, leaf) is None and not (types.is_struct(leaf) or kinds.is_any_list(leaf)):
            return self._objects(array, leaf, level, present)
        if kinds.is_encoded(kind):
            self._refuse_sharing("its values are encoded", kind)
            return self._values(decode(array), fixed, replace(level, fresh=True), present)
        valid = kinds.validity(array)
        if present is not None:
            valid = present if valid is None else valid & present
        if types.is_struct(kind):
            fields = {
                field.name: self._values(array.field(at), fixed_levels(field), level.into(field), valid)[0]
                for at, field in enumerate(kind)
            }
            return Fields(fields, valid), valid
        if types.is_boolean(kind):
            self._refuse_sharing("its booleans are bit-packed", kind)
            flags = unpack_bits(array.buffers()[1], array.offset, len(array))
            return self._numbers(flags, kind, valid, replace(level, fresh=True)), valid
        if types.is_decimal(kind):
            return self._decimals(array, valid, level), valid
        if (dtype := kinds.stored_as(kind)) is not None:
            return self._numbers(kinds.numbers(array, dtype), kind, valid, level), valid
        own_size = fixed[0] if fixed else None
        inner_sizes = fixed[1:] or fixed_levels(kind.value_field)
        convert = self._fixed_lists if types.is_fixed_size_list(kind) else self._lists
        return convert(array, valid, (own_size, *inner_sizes), level), valid

    def _fixed_lists(self, array: pa.Array, valid: np.ndarray | None, fixed: LevelSizes, level: _Level) -> Values:
        count, size = len(array), array.type.list_size
        offsets, items = np.arange(count + 1) * size, array.values.slice(array.offset * size, count * size)
        if len(items) != count * size:
            raise kinds.Damaged
        present = None if valid is None else np.repeat(valid, size)
        child, _ = self._values(items, fixed[1:], level.under(offsets).into(array.type.value_field), present)
        if not isinstance(child, NumberValues):
            return ListValues(offsets, child, valid, "auto", size)
        if child.valid is None and self._fills(child.dtype):
            valid = None
        elif child.valid is not None and (present is None or not np.array_equal(child.valid, present)):
            return ListValues(offsets, child, valid, "auto", size)
        return NumberValues(
            child.array.reshape(count, size, *child.array.shape[1:]), child.dtype, valid, self._warn_of_nulls
        )

    def _lists(self, array: pa.Array, valid: np.ndarray | None, fixed: LevelSizes, level: _Level) -> Values:
        kind, items = array.type, array.values
        start, length = kinds.extents(array)
        kinds.check_extents(start, length, len(items))
        if valid is not None:  # a null row may hide values
            length = length * valid
        offsets = offsets_of(length)
        shifts = (start - offsets[:-1])[length > 0]
        if (shifts == shifts[:1]).all():
            items = items.slice(shifts[0] if len(shifts) else 0, offsets[-1])
            if kinds.is_list_view(kind) and self._options.copy is None:  # rows elsewhere may share these values
                level = replace(level, shareable=False)
        else:
            self._refuse_sharing("its lists don't lie end to end", kind)
            items = gatherer([items]).take_runs(np.zeros(len(start), np.int64), start, length)
            level = replace(level, fresh=True)
        child, _ = self._values(items, fixed[1:], level.under(offsets).into(kind.value_field), None)
        ragged = self._options.ragged
        if fixed[0] is not None:
            ragged = "auto"
        elif ragged != "auto" and level.array_depth is not None:
            ragged = "auto" if level.depth > level.array_depth else "list"
        elif ragged == "jagged" and (level.depth or self._options.dtype_for(self._name, leaf_type(kind)) is None):
            ragged = "list"
        if valid is not None and ragged == "jagged":
            if self._fill is None and not self._options.valid_mask:
                self._warn_of_nulls()
            else:  # a null row is an empty one
                valid = None
        return ListValues(offsets, child, valid, ragged, fixed[0] or next(iter(level.usual_shape), 0))

    def _numbers(self, array: np.ndarray, kind: pa.DataType, valid: np.ndarray | None, level: _Level) -> NumberValues:
        dtype = self._options.dtype_for(self._name, kind)
        assert dtype is not None
        fills = valid is not None and self._fills(dtype)
        if dtype != TORCH[array.dtype]:
            try:
                array = checked_cast(
                    array if valid is None else np.where(valid, array, array.dtype.type()), dtype, level.allocate
                )
            except Unfit as unfit:
                where = level.origin(unfit.index * len(array) // array.size)
                raise self._unfit(unfit, where, dtype, TORCH[array.dtype]) from None
        elif not level.fresh and (fills or not level.shareable or not array.flags.aligned):
            self._refuse_sharing("its nulls must be filled" if fills else "its memory is not aligned", kind)
            array = _copy(array, level.allocate)
        return self._filled(array, dtype, valid)

    def _decimals(self, array: pa.Array, valid: np.ndarray | None, level: _Level) -> NumberValues:
        dtype = self._options.dtype_for(self._name, array.type)
        assert dtype is not None
        try:
            return self._filled(from_decimals(array, valid, dtype, level.allocate), dtype, valid)
        except Unfit as unfit:
            raise self._unfit(unfit, level.origin(unfit.index), dtype, torch.float64) from None

    def _unfit(self, unfit: Unfit, where: str, dtype: torch.dtype, wider: torch.dtype) -> ValueError:
        return ValueError(
            f"Column {self._name!r} holds {unfit.value!r} at {where}, which {dtype} can't hold. "
            f"Give the column a dtype that can, as in dtype={{{self._name!r}: {wider}}}."
        )

    def _filled(self, array: np.ndarray, dtype: torch.dtype, valid: np.ndarray | None) -> NumberValues:
        """Writes to `array` if there are nulls to fill."""
        if valid is not None and self._fills(dtype):
            array[~valid] = fill_value(self._fill, dtype, self._name) if self._fills_numbers else NAN[dtype]
            valid = None
        return NumberValues(array, dtype, valid, self._warn_of_nulls)

    def _fills(self, dtype: torch.dtype) -> bool:
        return self._fills_numbers or dtype in NAN

    def _objects(
        self, array: pa.Array, kind: pa.DataType, level: _Level, present: np.ndarray | None
    ) -> tuple[ObjectValues, np.ndarray | None]:
        objects, valid = to_python(array, level.fresh), None
        if present is not None:
            objects = [value if there else None for value, there in zip(objects, present.tolist())]
        if self._options.valid_mask and not level.depth:
            valid = np.array([value is not None for value in objects], bool)
        if self._fill is not None and self._options.fills_objects(self._field, kind):
            objects = [self._fill if value is None else value for value in objects]
        return ObjectValues(objects), valid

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


def _as_declared(values: Values, kind: pa.DataType) -> Values:
    """Gives a fixed-shape tensor its shape and permutation."""
    if not isinstance(kind, pa.FixedShapeTensorType):
        return values
    order = kind.permutation or range(len(kind.shape))

    def arranged(flat: np.ndarray, count: int) -> np.ndarray:
        return flat.reshape(count, *kind.shape).transpose(0, *(1 + axis for axis in order))

    if isinstance(values, NumberValues):
        values.array = arranged(values.array, len(values.array))
    elif isinstance(values, ListValues) and isinstance(items := values.child, NumberValues) and kind.shape:
        # Some tensors hold nulls, so each axis is a level of lists.
        assert items.valid is not None
        count, sizes = len(items.array) // math.prod(kind.shape), [kind.shape[axis] for axis in order]
        items.array, items.valid = arranged(items.array, count).reshape(-1), arranged(items.valid, count).reshape(-1)
        nested: Values = items
        for axis in reversed(range(len(sizes))):
            offsets = np.arange(count * math.prod(sizes[:axis]) + 1) * sizes[axis]
            nested = ListValues(offsets, nested, None if axis else values.valid, "auto", sizes[axis])
        return nested
    return values
