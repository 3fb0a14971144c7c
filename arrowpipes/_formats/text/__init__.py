"""CSV, TSV, JSON and plain text files, parsed into an Arrow IPC copy that is then read like any other."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa

from ..._storage.store import File
from ..._util.warn import warn
from . import cache, convert
from .notes import notes_in
from .options import Options, Wanted


def as_arrow(
    file: File, format: str, options: Mapping[str, Any] | None, schema: pa.Schema | None, wanted: Wanted | None = None
) -> str:
    """The path of an uncompressed Arrow IPC file with the rows of `file`, made now unless it is in the cache.

    `schema` settles the types of the columns it names. It neither adds, drops nor reorders columns. The copy has all
    columns, unless a JSON file can only be read without those that are not `wanted`.
    """
    checked = Options.checked(options or {})
    declared = {field.name: field.type for field in schema or ()} | dict(checked.column_types)
    # An Arrow file holds one dictionary a column, so the copy keeps the values for its reader to encode.
    declared = {name: t.value_type if pa.types.is_dictionary(t) else t for name, t in declared.items()}
    key = cache.key_of(file, format, checked, declared)
    write = partial(convert.convert, file, format, checked, declared)
    if wanted is None or format not in ("json", "jsonl"):
        path = cache.fetch(key, write)
    else:
        path = _whole_or_narrow(key, write, replace(wanted, names=(*wanted.names, *checked.column_types)))
    for note in notes_in(path):
        if note.kind != "correction" and (wanted is None or note.column is None or note.column in wanted):
            warn(note.message)
    return path


def corrections_in(copy: str) -> list[str]:
    """Where the first release read the file otherwise, with the arguments that restore its reading."""
    return [note.message for note in notes_in(copy) if note.kind == "correction"]


def _whole_or_narrow(key: str, write: Callable[..., None], wanted: Wanted) -> str:
    """The whole copy comes first: all readers share it, and saved states count its batches."""
    narrow = cache.narrowed(key, wanted)
    if not cache.holds(narrow):
        with suppress(ValueError):
            return cache.fetch(key, write)
    return cache.fetch(narrow, partial(write, wanted=wanted))
