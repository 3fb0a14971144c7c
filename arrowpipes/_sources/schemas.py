"""Choosing a source's columns, and refusing the schemas that no later stage can handle."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from .._arrow.expressions import mentioned_columns, referenced_columns, unknown_column
from .._arrow.features import METADATA_KEY
from .._arrow.unify import conform, merged_metadata, unify
from .._util.warn import warn
from .base import narrowed

MAX_NESTING = 32


def choose(
    named: Sequence[tuple[str, pa.Schema]], columns: list[str] | None, filter: Any, given: pa.Schema | None
) -> tuple[pa.Schema, pa.Schema | None]:
    """The schema to deliver and the one the filter needs. Columns that neither uses may conflict or repeat."""
    names = given.names if given is not None else list(dict.fromkeys(n for _, schema in named for n in schema.names))
    check_columns(columns, names)
    used = set(columns or names) | set(() if filter is None else mentioned_columns(filter, names))
    whole = given is None and columns is None
    in_use = [(where, schema if whole else _among(schema, used)) for where, schema in named]
    for where, schema in in_use:
        _check(schema, where)
    if given is None:
        schema = unify(in_use, "Pass schema= with the type to read it as, or leave it out with columns=.")
    else:
        schema = _impose(_among(given, used), in_use)
    needed = None
    if filter is not None:
        unused = [pa.field(name, pa.null()) for name in names if name not in used]  # for "did you mean"
        needed = narrowed(schema, referenced_columns(filter, pa.schema([*schema, *unused])))
    return schema if columns is None else narrowed(schema, columns), needed


def check_columns(columns: list[str] | None, names: list[str]) -> None:
    known = set(names)
    for name in columns or ():
        if name not in known:
            raise ValueError(unknown_column(name, names))


def _among(schema: pa.Schema, names: set[str]) -> pa.Schema:
    return pa.schema([field for field in schema if field.name in names], schema.metadata)


def _impose(given: pa.Schema, named: list[tuple[str, pa.Schema]]) -> pa.Schema:
    _check(given, "schema=")
    metadata = given.metadata or {}
    for where, schema in named:
        try:
            conform(pa.RecordBatch.from_arrays([pa.nulls(0, t) for t in schema.types], schema=schema), given)
        except ValueError as error:
            raise ValueError(f"{where} does not fit schema=. {error}") from None
    if features := (merged_metadata(schema for _, schema in named) or {}).get(METADATA_KEY):
        metadata.setdefault(METADATA_KEY, features)
    present = {name for _, schema in named for name in schema.names}
    if present and (absent := [name for name in given.names if name not in present]):
        warn(f"schema= names {absent}, which the data does not have. They will be null.")
    return given.with_metadata(metadata) if metadata else given


def _check(schema: pa.Schema, where: str) -> None:
    names = schema.names
    if len(set(names)) < len(names):
        raise ValueError(
            f"{where} has duplicate column names: {_repeated(names)}. A row is a dict, so names must differ. "
            "Rename them, or leave them out with columns=."
        )
    for name, kind in zip(names, schema.types):
        if kind.num_fields or isinstance(kind, pa.BaseExtensionType):
            _check_nested(kind, f"Column {name!r} of {where}", 0)


def _check_nested(kind: pa.DataType, what: str, depth: int) -> None:
    if depth > MAX_NESTING:
        raise ValueError(f"{what} is nested deeper than the limit of {MAX_NESTING} levels. Leave it out with columns=.")
    kind = getattr(kind, "storage_type", kind)
    children = [kind.field(i) for i in range(kind.num_fields)]
    if pa.types.is_struct(kind) and (repeated := _repeated([child.name for child in children])):
        raise ValueError(f"{what} has duplicate field names: {repeated}. Rename them, or leave it out with columns=.")
    for child in children:
        _check_nested(child.type, what, depth + 1)


def _repeated(names: list[str]) -> list[str]:
    return [name for name, count in Counter(names).items() if count > 1]
