"""A named pandas index that is stored as no column, but only as a range in the schema's metadata."""

from __future__ import annotations

import json
from typing import Any

import pyarrow as pa

_KEY = b"pandas"


def named_ranges(schema: pa.Schema) -> dict[str, range]:
    try:
        ranges = {
            str(index["name"]): range(index["start"], index["stop"], index["step"])
            for index in json.loads((schema.metadata or {})[_KEY])["index_columns"]
            if _is_named_range(index) and not schema.get_all_field_indices(str(index["name"]))
        }
    except (KeyError, TypeError, ValueError):
        return {}
    return {name: values for name, values in ranges.items() if max(abs(values.start), abs(values.stop)) < 2**62}


def without_ranges(schema: pa.Schema) -> pa.Schema:
    """Rows that are shuffled and written again must not carry a range that numbers them in their old order."""
    if not (metadata := schema.metadata) or _KEY not in metadata:
        return schema
    try:
        document = json.loads(metadata[_KEY])
        others = [index for index in document["index_columns"] if not _is_named_range(index)]
    except (KeyError, TypeError, ValueError):
        return schema
    if others == document["index_columns"]:
        return schema
    return schema.with_metadata({**metadata, _KEY: json.dumps({**document, "index_columns": others})})


def _is_named_range(index: Any) -> bool:
    return isinstance(index, dict) and index.get("kind") == "range" and index.get("name") is not None
