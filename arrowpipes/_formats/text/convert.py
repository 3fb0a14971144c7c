"""Writes the Arrow copy of a text file."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING

import pyarrow as pa

from . import values
from .csv_rows import CsvRows, StrayQuote
from .json_rows import JsonRows
from .lines import Lines
from .notes import as_metadata
from .stream import Text

if TYPE_CHECKING:
    from ..._storage.store import File
    from .options import Options, UsedColumns

BATCH_BYTES = 1 << 20


def convert(
    file: File,
    format: str,
    options: Options,
    declared: dict[str, pa.DataType],
    path: str,
    wanted: UsedColumns | None = None,
) -> None:
    text = Text(file, options)
    if format == "text":
        text = Text(file, replace(options, on_error="raise"))
        _write(Lines(text), text, dict(zip(Lines.schema.names, Lines.schema.types)), path)
        return
    if format not in ("csv", "tsv"):
        _write(JsonRows(text, declared, wanted), text, declared, path)
        return
    try:
        _write(CsvRows(text, format, declared), text, declared, path)
    except StrayQuote as stray:
        text = Text(file, replace(options, quote=False, delimiter="\t"))
        text.note(
            f"quotes don't pair up from line {stray.line} on, so all are read as ordinary characters. "
            "Set format_options['quote'] to confirm or correct."
        )
        _write(CsvRows(text, format, declared), text, declared, path)


def _write(rows: CsvRows | JsonRows | Lines, text: Text, declared: dict[str, pa.DataType], path: str) -> None:
    """Types are taken from the first rows. If later rows widen them, the pass runs on to learn all, and is redone."""
    while True:
        with text.opened(), closing(rows.batches()) as batches:
            if _write_once(rows, batches, text, declared, path):
                return


def _write_once(
    rows: CsvRows | JsonRows | Lines,
    batches: Iterator[pa.RecordBatch],
    text: Text,
    declared: dict[str, pa.DataType],
    path: str,
) -> bool:
    """Whether the types of the first rows held to the end."""
    first = next(batches, None)
    revision = rows.revision

    def valid() -> Iterator[pa.RecordBatch]:
        if first is not None:
            yield first
            yield from (batch for batch in batches if rows.revision == revision)

    schema = rows.schema
    unjudged = {field.name for field in schema if field.type == pa.string() and field.name not in declared}
    with pa.OSFile(path, "wb") as sink, pa.ipc.new_file(sink, schema) as writer:
        last = None  # held back, since it carries the notes
        for batch in _evened(valid()):
            _note_dates(batch, unjudged, text)
            if last is not None:
                writer.write_batch(last)
            last = batch
        notes = [*text.notes, *text.skipped_notes()]
        if any(note.kind == "guess" for note in notes) or (last is None and notes):
            if last is not None:
                writer.write_batch(last)
            last = pa.record_batch([pa.nulls(0, type_) for type_ in schema.types], schema=schema)
        if last is not None:
            writer.write_batch(last, custom_metadata=as_metadata(notes))
    return rows.revision == revision


def _note_dates(batch: pa.RecordBatch, unjudged: set[str], text: Text) -> None:
    """Each column of text is judged by the first batch in which it has values."""
    for name in [name for name in batch.schema.names if name in unjudged]:
        column = batch.column(name)
        if column.null_count == len(column):
            continue
        unjudged.remove(name)
        if date := values.unread_date(column, text.options):
            text.note(
                f"column {name!r} looks like dates, as in {date!r}, but stays text. Give their format in "
                "format_options['date_formats'], and for JSON declare the column's type too. In CSV, ['day_first'] "
                "settles 03/04/2025. To keep the text, declare it as a string in format_options['column_types'].",
                "doubt",
                name,
            )


def _evened(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    held: list[pa.RecordBatch] = []
    size = 0
    for batch in batches:
        if batch.num_rows:
            held.append(batch)
            size += batch.nbytes + batch.num_rows
        if size >= BATCH_BYTES * 3 // 4:
            yield from _cut(held, round(size / BATCH_BYTES))
            held, size = [], 0
    if held:
        yield from _cut(held, 1)


def _cut(batches: list[pa.RecordBatch], pieces: int) -> Iterator[pa.RecordBatch]:
    whole = pa.concat_batches(batches) if len(batches) > 1 else batches[0]
    step = -(-whole.num_rows // pieces)
    return (whole.slice(start, step) for start in range(0, whole.num_rows, step))
