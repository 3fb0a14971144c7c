"""One schema for tables whose schemas drift, and the casts that bring each table to it."""

from __future__ import annotations

import json
from collections.abc import Iterable

import pyarrow as pa
from pyarrow import types

from .class_names import with_all_classes
from .features import METADATA_KEY, declared_features
from .kinds import has_offsets
from .written import as_json, holds_json, is_json

_TEXT = (pa.string(), pa.large_string(), pa.string_view())
_BYTES = (pa.binary(), pa.large_binary(), pa.binary_view())
_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)


class _Conflict(Exception):
    """No type holds both of two types."""


def unify(named: Iterable[tuple[str, pa.Schema]], remedy: str) -> pa.Schema:
    """The narrowest schema that holds them all, with columns in order of first appearance."""
    distinct: list[tuple[str, pa.Schema]] = []
    for name, schema in named:
        if not distinct or not schema.equals(distinct[-1][1], check_metadata=True):
            distinct.append((name, schema))
    if len(distinct) == 1:
        return distinct[0][1]
    seen: dict[str, list[tuple[str, pa.Field]]] = {}
    for name, schema in distinct:
        for field in schema:
            seen.setdefault(field.name, []).append((name, field))
    fields = [_unify_column(versions, remedy) for versions in seen.values()]
    fields = [f if len(seen[f.name]) == len(distinct) else f.with_nullable(True) for f in fields]
    return pa.schema(fields, merged_metadata(schema for _, schema in distinct))


def _unify_column(versions: list[tuple[str, pa.Field]], remedy: str) -> pa.Field:
    merged = versions[0][1]
    for name, field in versions[1:]:
        try:
            merged = _merge_fields(merged, field)
        except _Conflict:
            other, rival = next((v for v in versions if _conflicts(v[1], field)), versions[0])
            raise ValueError(
                f"Column {field.name!r} is {rival.type} in {other} but {field.type} in {name}, "
                f"and no type holds both. {remedy}"
            ) from None
    return merged


def _conflicts(a: pa.Field, b: pa.Field) -> bool:
    try:
        _merge_fields(a, b)
    except _Conflict:
        return True
    return False


def _merge_fields(a: pa.Field, b: pa.Field) -> pa.Field:
    if a.equals(b, check_metadata=True):
        return a
    merged = _merge_types(a.type, b.type)
    metadata = {**(b.metadata or {}), **(a.metadata or {})}
    return pa.field(a.name, merged, a.nullable or b.nullable, metadata or None)


def _merge_types(a: pa.DataType, b: pa.DataType) -> pa.DataType:
    if a == b or types.is_null(b):
        return a
    if types.is_null(a):
        return b
    for one, other in ((a, b), (b, a)):
        if isinstance(one, pa.BaseExtensionType):
            if one.storage_type != other and not (is_json(one) and types.is_struct(other)):
                raise _Conflict
            return one
    if types.is_dictionary(a) or types.is_dictionary(b):
        values = _merge_types(*(t.value_type if types.is_dictionary(t) else t for t in (a, b)))
        if types.is_dictionary(a) and types.is_dictionary(b):
            return pa.dictionary(_merge_types(a.index_type, b.index_type), values, a.ordered and b.ordered)
        return values
    if types.is_struct(a) and types.is_struct(b):
        left, right = {f.name: f for f in a}, {f.name: f for f in b}
        return pa.struct(
            _merge_fields(left[name], right[name]) if name in left and name in right else field.with_nullable(True)
            for name, field in {**left, **right}.items()
        )
    if types.is_map(a) and types.is_map(b):
        return pa.map_(_merge_fields(a.key_field, b.key_field), _merge_fields(a.item_field, b.item_field))
    if isinstance(a, _LISTS) and isinstance(b, _LISTS) and not (types.is_map(a) or types.is_map(b)):
        item = _merge_fields(a.value_field, b.value_field)
        if types.is_large_list(a) or types.is_large_list(b):
            return pa.large_list(item)
        size = getattr(a, "list_size", -1)
        return pa.list_(item, size if size == getattr(b, "list_size", -1) else -1)
    return _merge_leaves(a, b)


def _merge_leaves(a: pa.DataType, b: pa.DataType) -> pa.DataType:
    if a in _TEXT and b in _TEXT:
        return pa.large_string()
    if all(t in _BYTES or types.is_fixed_size_binary(t) for t in (a, b)):
        return pa.large_binary()
    if all(types.is_integer(t) for t in (a, b)):
        signed = any(types.is_signed_integer(t) for t in (a, b))
        bits = max(t.bit_width * (2 if signed and types.is_unsigned_integer(t) else 1) for t in (a, b))
        if bits > 64:
            raise _Conflict
        return pa.type_for_alias(f"{'int' if signed else 'uint'}{bits}")
    if all(types.is_integer(t) or types.is_floating(t) for t in (a, b)):
        bits = max(t.bit_width * (2 if types.is_integer(t) else 1) for t in (a, b))
        return pa.float64() if bits > 32 else pa.float32()
    for kind in (types.is_timestamp, types.is_duration, types.is_time, types.is_date, types.is_decimal):
        if kind(a) and kind(b):
            try:
                both = [pa.schema([("x", t)]) for t in (a, b)]
                return pa.unify_schemas(both, promote_options="permissive").field(0).type
            except pa.ArrowException:
                break
    raise _Conflict


def merged_metadata(schemas: Iterable[pa.Schema]) -> dict[bytes, bytes] | None:
    """The first value of each key, except that the features of `datasets` are merged, and their classes joined."""
    merged: dict[bytes, bytes] = {}
    versions: dict[str, list[object]] = {}
    for schema in schemas:
        merged = {**(schema.metadata or {}), **merged}
        for column, feature in declared_features(schema).items():
            versions.setdefault(column, []).append(feature)
    if versions:
        features = {column: with_all_classes(each) for column, each in versions.items()}
        merged[METADATA_KEY] = json.dumps({"info": {"features": features}}).encode()
    return merged or None


def conform(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """`batch` in `schema`: columns picked by name, missing ones null, and cast only where no value changes."""
    found = batch.schema
    if found.equals(schema, check_metadata=True):
        return batch
    if not len(schema):
        return batch.select([])
    columns = []
    for field in schema:
        position = found.get_field_index(field.name)
        if position < 0:
            columns.append(pa.nulls(batch.num_rows, field.type))
            continue
        column = batch.column(position)
        try:
            columns.append(cast(column, field.type))
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError) as error:
            raise ValueError(f"Column {field.name!r} cannot go from {column.type} to {field.type}: {error}") from None
    return pa.RecordBatch.from_arrays(columns, schema=schema)


def cast(array: pa.Array, target: pa.DataType) -> pa.Array:
    """A safe cast that also covers the pairs for which Arrow has no kernel."""
    if array.type == target:
        return array
    if types.is_null(array.type) or 0 < len(array) == array.null_count:
        return pa.nulls(len(array), target)
    if isinstance(array.type, pa.BaseExtensionType):
        return cast(array.storage, target)
    if is_json(target) and types.is_struct(array.type):
        return cast(as_json(array), target)
    if holds_json(target) and types.is_struct(target) and types.is_struct(array.type):
        given = {field.name: child for field, child in zip(array.type, array.flatten())}
        children = [cast(given.get(field.name, pa.nulls(len(array))), field.type) for field in target]
        return pa.StructArray.from_arrays(children, fields=list(target), mask=array.is_null())
    if holds_json(target) and has_offsets(target) and has_offsets(array.type):
        offsets = pa.array([0, *array.value_lengths().fill_null(0).to_numpy().cumsum()], pa.int64())
        items = cast(array.flatten(), target.value_type)
        lists = pa.ListArray if types.is_list(target) else pa.LargeListArray
        return lists.from_arrays(offsets, items, target, mask=array.is_null())
    if isinstance(target, pa.BaseExtensionType):
        return pa.ExtensionArray.from_storage(target, cast(array, target.storage_type))
    if types.is_dictionary(target) and not types.is_dictionary(array.type):
        return cast(array, target.value_type).dictionary_encode().cast(target)
    if types.is_dictionary(array.type) and array.type.value_type in (_TEXT[2], _BYTES[2]):
        # Views have no take kernel, and Polars writes its categories as views.
        plain = array.dictionary.cast(_TEXT[1] if array.type.value_type in _TEXT else _BYTES[1])
        return cast(pa.DictionaryArray.from_arrays(array.indices, plain, ordered=array.type.ordered), target)
    return array.cast(target)
