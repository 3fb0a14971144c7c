"""Columns whose leaves are read apart."""

from __future__ import annotations

from collections.abc import Sequence

import pyarrow as pa
from pyarrow import types

from .footer import LeafColumn


def fields_down(leaf: LeafColumn) -> list[pa.Field]:
    """The fields from the top-level one down a leaf's path, as long as they are in structs."""
    fields = [leaf.field]
    while types.is_struct(kind := fields[-1].type):
        fields.append(kind.field(leaf.path[len(fields)]))
    return fields


def in_structs(array: pa.Array, fields: Sequence[pa.Field]) -> pa.Array:
    """An array of the last field, inside structs that have no other fields and no nulls."""
    for field in reversed(fields[1:]):
        array = pa.StructArray.from_arrays([array], fields=[field.with_type(array.type)])
    return array


def merged(kind: pa.DataType, parts: Sequence[pa.Array]) -> pa.Array:
    """One array from several that each have some of its leaves."""
    if len(parts) == 1:
        return parts[0]
    fields = list(kind)
    children = [
        merged(field.type, [part.field(field.name) for part in parts if part.type.get_field_index(field.name) >= 0])
        for field in fields
    ]
    return pa.StructArray.from_arrays(children, fields=fields, mask=parts[0].is_null() if parts[0].null_count else None)
