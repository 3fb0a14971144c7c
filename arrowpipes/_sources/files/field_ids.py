"""Finding a table's columns in a file that stores them under other names, as after a rename."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Sequence
from typing import NamedTuple

import pyarrow as pa

from ..._arrow import kinds

FIELD_ID = b"PARQUET:field_id"


class FieldIds(NamedTuple):
    """How a table knows its columns, and the fields within them."""

    #: The table's schema, with the metadata that the functions look at.
    schema: pa.Schema
    #: A field's id, if files are matched by it, and the names that it has in files without ids.
    keys: Callable[[pa.Field], Iterable[int | str]]
    #: Whether files that lack a field stand for another value than null.
    has_default: Callable[[pa.Field], bool] = lambda field: False


def under_table_names(stored: pa.Schema, ids: FieldIds, used: Sequence[str], constant: Container[str]) -> pa.Schema:
    """The file's schema, with the columns in use named as the table does now. `constant` need not be stored."""
    fields = _renamed(list(stored), list(ids.schema), ids, set(used))
    _check_defaults(fields, [ids.schema.field(name) for name in used if name not in constant], ids)
    return pa.schema(fields, stored.metadata)


def _renamed(stored: list[pa.Field], wanted: list[pa.Field], ids: FieldIds, used: set[str]) -> list[pa.Field]:
    by_key = {key: field for field in wanted for key in ids.keys(field)}
    has_ids = any(isinstance(key, int) for key in by_key)
    fields = []
    for field in stored:
        number = (field.metadata or {}).get(FIELD_ID)
        match = by_key.get(int(number) if number and has_ids else field.name)
        if match is not None and match.name in used:
            field = field.with_name(match.name).with_type(_renamed_within(field.type, match.type, ids))
        elif field.name in used:  # Another field has taken its name.
            field = field.with_name(f"{field.name} (unused)")
        fields.append(field)
    return fields


def _check_defaults(stored: list[pa.Field], wanted: list[pa.Field], ids: FieldIds) -> None:
    present = {field.name for field in stored}
    for field in wanted:
        if field.name not in present and ids.has_default(field):
            raise ValueError(f"{field.name!r} has a default value, which the file does not store")


def _renamed_within(stored: pa.DataType, wanted: pa.DataType, ids: FieldIds) -> pa.DataType:
    def inner(field: pa.Field, model: pa.Field) -> pa.Field:
        return field.with_type(_renamed_within(field.type, model.type, ids))

    if pa.types.is_struct(stored) and pa.types.is_struct(wanted):
        fields = _renamed(list(stored), list(wanted), ids, {field.name for field in wanted})
        _check_defaults(fields, list(wanted), ids)
        return pa.struct(fields)
    if pa.types.is_map(stored) and pa.types.is_map(wanted):
        return pa.map_(inner(stored.key_field, wanted.key_field), inner(stored.item_field, wanted.item_field))
    if kinds.has_offsets(stored) and kinds.has_offsets(wanted):
        make = pa.large_list if pa.types.is_large_list(stored) else pa.list_
        return make(inner(stored.value_field, wanted.value_field))
    return stored
