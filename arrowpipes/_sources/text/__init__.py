"""CSV, TSV and JSON files, parsed into an Arrow IPC copy that is then read like any other."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import pyarrow as pa

if TYPE_CHECKING:
    from ..store import File

FORMATS = ("csv", "tsv", "jsonl", "json")
_SUFFIXES = {".csv": "csv", ".tsv": "tsv", ".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "json"}
_ARCHIVES = (".gz", ".bz2", ".zst", ".zstd", ".xz", ".lz4")


def format_of(name: str) -> str | None:
    """The text format that a file's name announces, under any compression suffix."""
    stem, suffix = os.path.splitext(name.lower())
    return _SUFFIXES.get(os.path.splitext(stem)[1] if suffix in _ARCHIVES else suffix)


def as_arrow(file: File, format: str, options: Mapping[str, Any] | None, schema: pa.Schema | None) -> str:
    """The path of an uncompressed Arrow IPC file with the rows of `file`, made now unless it is in the cache.

    `schema` settles the types of the columns it names. It neither adds, drops nor reorders columns.
    """
    from . import cache
    from .convert import convert
    from .options import Options

    if format not in FORMATS:
        raise ValueError(f"{format!r} is not a text format. Use one of: {', '.join(FORMATS)}.")
    checked = Options.checked(options or {})
    declared = {field.name: field.type for field in schema or ()} | dict(checked.column_types)
    # An Arrow file holds one dictionary a column, so the copy keeps the values for its reader to encode.
    declared = {name: t.value_type if pa.types.is_dictionary(t) else t for name, t in declared.items()}
    key = cache.key_of(file, format, checked, declared)
    return cache.fetch(key, lambda path: convert(file, format, checked, declared, path))
