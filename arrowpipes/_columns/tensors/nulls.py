"""Which columns a null turns into a list, and making them one in the batches that have no null."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import Any

import pyarrow as pa
import torch
from pyarrow import types

from ..._arrow import kinds
from .casts import NAN
from .leaves import leaf_type
from .options import TensorOptions
from .values import Fields, Values

#: The names from a column down to a field within it. A list's items are named "".
FieldPath = tuple[str, ...]


def as_nan(column: pa.Field, options: TensorOptions) -> bool:
    """Whether a null row would be NaN, with nothing to tell it from a value."""
    is_float = options.dtype_for(column.name, _under_fixed_lists(column.type)) in NAN
    return is_float and not options.fills_numbers(column.name) and not options.valid_mask


def lists_among(column: pa.Field, nulls: Collection[FieldPath], options: TensorOptions) -> set[FieldPath]:
    """The column, or those of its fields if it is a struct, that these nulls keep from being tensors."""

    def visit(kind: pa.DataType, path: FieldPath, in_null: bool) -> set[FieldPath]:
        kind = kinds.storage_type(kind)
        in_null = in_null or path in nulls
        if types.is_struct(kind):
            return set().union(*(visit(field.type, (*path, field.name), in_null) for field in kind))
        depths = [len(null) - len(path) for null in nulls if null[: len(path)] == path]
        if in_null:
            depths.append(0)
        return {path} if any(_makes_list(column.name, kind, depth, options) for depth in depths) else set()

    return visit(column.type, (column.name,), False)


def _makes_list(column: str, kind: pa.DataType, depth: int, options: TensorOptions) -> bool:
    """For a null under `depth` levels of lists."""
    dtype = options.dtype_for(column, leaf_type(kind))
    if dtype is None:  # Python values are in a list anyway.
        return False
    for _ in range(depth):
        if kinds.is_any_list(kind):
            kind = kinds.storage_type(kind.value_type)
    if not kinds.is_any_list(_under_fixed_lists(kind)):
        return dtype not in NAN and not options.fills_numbers(column)
    may_be_empty = options.fill_for(column) is not None or options.valid_mask
    return not (options.ragged == "jagged" and depth == 0 and may_be_empty)


def _under_fixed_lists(kind: pa.DataType) -> pa.DataType:
    kind = kinds.storage_type(kind)
    return _under_fixed_lists(kind.value_type) if types.is_fixed_size_list(kind) else kind


def as_lists(values: Values, within: FieldPath) -> Values:
    """`within` leads to a field of a struct; if it is empty, the values themselves are meant."""
    if not within:
        return _AlwaysList(values)
    if isinstance(values, Fields) and within[0] in values.fields:
        values.fields[within[0]] = as_lists(values.fields[within[0]], within[1:])
    return values


class _AlwaysList(Values):
    def __init__(self, values: Values) -> None:
        self._values = values

    def batch(self, start: int, stop: int) -> Any:
        batch = self._values.batch(start, stop)
        if not isinstance(batch, torch.Tensor):
            return batch
        return batch.tolist() if batch.ndim == 1 else list(self.rows(start, stop))

    def rows(self, start: int, stop: int) -> Iterable[Any]:
        return self._values.rows(start, stop)
