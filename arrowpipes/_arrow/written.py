"""Nested values as their authors wrote them, from the ways that Arrow stores them."""

from __future__ import annotations

import json
from itertools import pairwise
from typing import Any

import pyarrow as pa

from . import kinds


def is_json(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.JsonType)


def holds_json(kind: pa.DataType) -> bool:
    return is_json(kind) or any(holds_json(kind.field(index).type) for index in range(kind.num_fields))


def as_written(values: pa.Array | pa.ChunkedArray) -> list[Any]:
    """Python values, with JSON parsed. A struct gives each row the keys of all rows, so its nulls are left out."""
    kind = values.type
    if isinstance(values, pa.ChunkedArray):
        return [value for chunk in values.chunks for value in as_written(chunk)]
    if is_json(kind):
        return [text and json.loads(text) for text in values.storage.to_pylist()]
    if pa.types.is_struct(kind) and kind.num_fields:
        names = [field.name for field in kind]
        rows = zip(*map(as_written, values.flatten()))
        found: list[Any] = [{name: value for name, value in zip(names, row) if value is not None} for row in rows]
    elif pa.types.is_map(kind):
        entries = values.cast(pa.list_(pa.struct([kind.key_field, kind.item_field])))
        key, item = kind.key_field.name, kind.item_field.name
        found = [{entry[key]: entry.get(item) for entry in row or ()} for row in as_written(entries)]
    elif kinds.is_any_list(kind):
        items = as_written(values.flatten())
        ends = values.value_lengths().fill_null(0).to_numpy().cumsum().tolist()
        found = [items[start:stop] for start, stop in pairwise([0, *ends])]
    else:
        return values.to_pylist()
    if values.null_count:
        return [value if valid else None for value, valid in zip(found, values.is_valid().to_pylist())]
    return found


def as_json(values: pa.Array) -> pa.Array:
    """The values' texts."""
    texts = [None if value is None else json.dumps(value, ensure_ascii=False) for value in as_written(values)]
    return pa.array(texts, pa.string())
