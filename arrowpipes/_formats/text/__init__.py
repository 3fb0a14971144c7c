"""CSV, TSV, JSON and plain text files, parsed into an Arrow IPC copy that is then read like any other."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa

from ..._storage.cache.disk import despite_deletion
from ..._storage.store import File
from ..._util.failing import check_share, log
from ..._util.warn import warn
from . import cache, convert
from .json_chats import has_free_structs
from .notes import ORDERS, QUOTE_NOTE, TABLE_NOTE, TOTAL_NOTE, Note, notes_in
from .options import Options, UsedColumns


@despite_deletion
def arrow_copy(
    file: File,
    format: str,
    options: Mapping[str, Any] | None,
    schema: pa.Schema | None,
    wanted: UsedColumns | None = None,
) -> str:
    """The path of an uncompressed Arrow IPC file with the rows of `file`, made now unless it is in the cache.

    `schema` settles the types of the columns it names. It neither adds, drops nor reorders columns. The copy has all
    columns, unless a JSON file can only be read without those that are not `wanted`.
    """
    checked = Options.checked(options or {})
    declared = {field.name: field.type for field in schema or ()} | dict(checked.column_types)
    # An Arrow file holds one dictionary a column, so the copy keeps the values for its reader to encode.
    declared = {name: t.value_type if pa.types.is_dictionary(t) else t for name, t in declared.items()}
    key, older = cache.keys_of(file, format, checked, declared)
    if not cache.holds(key) and _is_still_right(older):
        key = older
    write = partial(convert.convert, file, format, checked, declared)
    if wanted is None or format not in ("json", "jsonl"):
        return cache.fetch(key, write)
    wanted = replace(wanted, names=(*wanted.names, *checked.column_types))
    if checked.skips:  # the whole copy would lack rows for the sake of columns that nobody reads
        return cache.fetch(cache.narrowed(key, wanted), partial(write, wanted=wanted))
    return _whole_or_narrow(key, write, wanted)


def announce(notes: Iterable[Note], wanted: UsedColumns | None) -> None:
    for note in notes:
        if note.kind in ("guess", "doubt") and (wanted is None or note.column is None or note.column in wanted):
            warn(note.message)


def refuse_table_as_row(notes: Iterable[Note]) -> None:
    """For a reader's only file. Among several, an object a file is an ordinary layout."""
    for note in notes:
        if TABLE_NOTE in note.message:
            raise ValueError(note.message)


def check_skipped(notes: Sequence[Note], failed: int, kept: int, options: Mapping[str, Any] | None) -> None:
    """For all of a reader's text files together."""
    problems = [note.message for note in notes if note.kind == "skipped"]
    for problem in problems:
        log.info("Skipped %s", problem)
    if problems:
        most = Options.checked(options or {}).max_failed
        check_share(failed, failed + kept, most, problems[0], "format_options['max_failed']")


def date_orders(notes: Iterable[Note]) -> dict[str, bool | None]:
    """The columns whose spelling of dates was worked out, and whether the day comes first, where that could differ."""
    day_first = {message: order for order, message in ORDERS.items()}
    return {str(note.column): day_first[note.message] for note in notes if note.kind == "dates"}


def _is_still_right(key: str) -> bool:
    """Whether there is a copy of version 2, with no total, joined lines, dates as text or chats' parts as structs."""
    if not cache.holds(key):
        return False
    path = str(cache.path_of(key))
    with pa.memory_map(path) as handle:
        schema = pa.ipc.open_file(handle).schema
    doubts = (
        TOTAL_NOTE in note.message or QUOTE_NOTE in note.message or (note.kind == "doubt" and note.column)
        for note in notes_in(path)
    )
    return not has_free_structs(schema) and not any(doubts)


def _whole_or_narrow(key: str, write: Callable[..., None], wanted: UsedColumns) -> str:
    """The whole copy comes first: all readers share it, and saved states count its batches."""
    narrow = cache.narrowed(key, wanted)
    if not cache.holds(narrow):
        with suppress(ValueError):
            return cache.fetch(key, write)
    return cache.fetch(narrow, partial(write, wanted=wanted))
