"""What a nested type comes down to: the values at its leaves, and the shape that it promises."""

from __future__ import annotations

import pyarrow as pa
import torch
from pyarrow import types

from ..._arrow import kinds
from ..._arrow.features import declared_shape
from .casts import TORCH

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


def holds_decimals(kind: pa.DataType) -> bool:
    leaf = leaf_type(kind)
    return any(holds_decimals(each.type) for each in leaf) if types.is_struct(leaf) else types.is_decimal(leaf)


#: For the outer list levels, the length that the schema promises: None for none, and 0 if only that it is one length.
LevelSizes = tuple[int | None, ...]


def fixed_levels(field: pa.Field) -> LevelSizes:
    return (0,) * 8 if PADDED in (field.metadata or {}) else declared_shape(field) or ()


def is_rectangular(field: pa.Field) -> bool:
    kind, fixed = kinds.storage_type(field.type), fixed_levels(field)
    while kinds.is_any_list(kind):
        if not (types.is_fixed_size_list(kind) or (fixed and fixed[0] is not None)):
            return False
        kind, fixed = kinds.storage_type(kind.value_type), fixed[1:] or fixed_levels(kind.value_field)
    return True


def decoded_type(kind: pa.DataType) -> pa.DataType:
    kind = kinds.storage_type(kind)
    return decoded_type(kind.value_type) if kinds.is_encoded(kind) else kind


def has_inner_tensor(kind: pa.DataType) -> bool:
    kind = kinds.storage_type(kind)
    if not kinds.is_any_list(kind):
        return False
    return isinstance(kind.value_type, pa.FixedShapeTensorType) or has_inner_tensor(kind.value_type)
