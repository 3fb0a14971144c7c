"""Reaching the values inside a column's lists and structs, and putting new values in their place."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ..._arrow import kinds
from ..._arrow.features import ColumnPath, holds_files
from ..._arrow.memory import arrow_integers
from ..._plan.ranges import offsets_of
from .files import is_frame
from .nesting import null_mask


class Leaves(NamedTuple):
    """All values at a path, in order."""

    values: pa.Array
    #: The row of each value.
    rows: np.ndarray
    #: The lengths of the lists at each level on the way, outermost first.
    lengths: list[np.ndarray]
    #: Each makes one level of the column again, given its type and the level below.
    levels: list[Callable[[pa.DataType, pa.Array], pa.Array]]
    fields: ColumnPath

    def rebuild(self, values: pa.Array, type: pa.DataType) -> pa.Array:
        """The column, now of `type`, with these values in place of the old."""
        types, names = [], iter(self.fields)
        for _ in self.levels:
            types.append(type)
            type = type.field(next(names)).type if pa.types.is_struct(type) else type.value_type
        for level, type in zip(reversed(self.levels), reversed(types)):
            values = level(type, values)
        return values


def shown(path: ColumnPath) -> str:
    return ".".join(path)


def find_path(schema: pa.Schema, name: str) -> ColumnPath | None:
    """`name` is a column, or a column and fields with dots between."""
    if name in schema.names:
        return (name,)
    for field in schema:
        if name.startswith(f"{field.name}."):
            for path, _ in walk((field.name,), field.type):
                if shown(path) == name:
                    return path
    return None


def innermost_type(type: pa.DataType) -> pa.DataType:
    """The type inside any number of lists."""
    while kinds.is_any_list(type := kinds.storage_type(type)):
        type = type.value_type
    return type


def depth_of(type: pa.DataType) -> int:
    """How many levels of lists it has."""
    type = kinds.storage_type(type)
    return 1 + depth_of(type.value_type) if kinds.is_any_list(type) else 0


def walk(path: ColumnPath, type: pa.DataType) -> Iterator[tuple[ColumnPath, pa.DataType]]:
    """This path and all below it, each with its item type. A struct that is a file or a frame is one value."""
    yield path, (type := innermost_type(type))
    if pa.types.is_struct(type) and not holds_files(type) and not is_frame(type):
        for field in type:
            yield from walk((*path, field.name), field.type)


def type_at(schema: pa.Schema, path: ColumnPath) -> pa.DataType:
    """The type of the field that the path ends in, with its lists."""
    type = schema.field(path[0]).type
    for name in path[1:]:
        type = innermost_type(type).field(name).type
    return type


def leaf_at(schema: pa.Schema, path: ColumnPath) -> pa.DataType:
    """The same without its lists."""
    return innermost_type(type_at(schema, path))


def feature_at(features: dict[str, Any], path: ColumnPath) -> Any:
    """The `datasets` feature of the values at a path; None if none is recorded."""
    feature: Any = features
    for name in path:
        feature = _item_feature(feature.get(name)) if isinstance(feature, dict) else None
    return feature


def _item_feature(feature: Any) -> Any:
    if isinstance(feature, list) and feature:
        return _item_feature(feature[0])
    if isinstance(feature, dict) and feature.get("_type") in ("List", "LargeList", "Sequence"):
        return _item_feature(feature.get("feature"))
    return feature


def with_leaf(field: pa.Field, fields: ColumnPath, leaf: pa.Field, metadata: dict | None = None) -> pa.Field:
    """`field`, with the type and metadata of `leaf` for the values that the names `fields` lead to.

    `metadata` is for the field that the names end in, if that has lists around the values.
    """
    type = kinds.storage_type(field.type)
    if kinds.is_any_list(type):
        item = with_leaf(type.value_field, fields, leaf, metadata if fields else None)
        if pa.types.is_fixed_size_list(type):
            type = pa.list_(item, type.list_size)
        else:
            type = pa.list_(item) if pa.types.is_list(type) else pa.large_list(item)
        return pa.field(field.name, type, metadata=None if fields else metadata)
    if not fields:
        return leaf.with_name(field.name)
    children = [with_leaf(child, fields[1:], leaf, metadata) if child.name == fields[0] else child for child in type]
    return pa.field(field.name, pa.struct(children))


def leaves_of(array: pa.Array, fields: ColumnPath) -> Leaves:
    """`fields` is the path without the column's name."""
    rows, lengths, names = np.arange(len(array)), [], list(fields)
    levels: list[Callable[[pa.DataType, pa.Array], pa.Array]] = []
    while kinds.is_any_list((array := kinds.storage(array)).type) or names:
        valid = kinds.validity(array)
        mask = None if valid is None else null_mask(~valid)
        if pa.types.is_struct(array.type):
            at = array.type.get_field_index(names.pop(0))
            levels.append(partial(_as_struct, array, at, mask))
            array = array.flatten()[at]  # which applies the struct's own nulls
        else:
            counts = _lengths(array) if valid is None else _lengths(array) * valid
            array = array.flatten()
            levels.append(partial(_as_lists, counts, mask))
            lengths.append(counts)
            rows = np.repeat(rows, counts)
    return Leaves(array, rows, lengths, levels, fields)


def _lengths(lists: pa.Array) -> np.ndarray:
    is_fixed = pa.types.is_fixed_size_list(lists.type)
    return np.full(len(lists), lists.type.list_size) if is_fixed else kinds.extents(lists)[1]


def _as_lists(counts: np.ndarray, mask: pa.Array | None, type: pa.DataType, items: pa.Array) -> pa.Array:
    if pa.types.is_fixed_size_list(type):
        if mask is not None:  # a null list keeps its room
            is_present = np.repeat(counts > 0, type.list_size)
            items = items.take(pa.array(np.cumsum(is_present) - 1, mask=~is_present))
        return pa.FixedSizeListArray.from_arrays(items, type=type, mask=mask)
    offsets = arrow_integers(offsets_of(counts).astype(kinds.offset_dtype(type)))
    return (pa.ListArray if pa.types.is_list(type) else pa.LargeListArray).from_arrays(offsets, items, type, mask=mask)


def _as_struct(old: pa.Array, at: int, mask: pa.Array | None, type: pa.DataType, child: pa.Array) -> pa.Array:
    children = [child if number == at else old.field(number) for number in range(type.num_fields)]
    return pa.StructArray.from_arrays(children, fields=list(type), mask=mask)
