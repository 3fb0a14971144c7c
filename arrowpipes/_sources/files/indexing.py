"""Indexing many files at once."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

import pyarrow as pa

from ..._arrow.digests import digest
from ..._formats.detect import BINARY, is_text_format, sniff, unrecognised
from ..._formats.entry import BadFile, Entry, damaged, is_decoding_error
from ..._formats.ipc.index import index_feather_v1, index_ipc, sample_bytes
from ..._formats.parquet.index import index_parquet
from ..._formats.parquet.int96 import time_units
from ..._storage.cache.disk import despite_deletion
from ..._storage.store import File, Range
from ..._util.garbage import collector_paused
from ..._util.parallel import in_parallel
from ..._util.warn import warn
from ..request import Request
from .listed import Listed
from .part import Arguments, Part, parse_text
from .saved_index import SavedIndex
from .text_parts import settled_parts

T = TypeVar("T")
#: The search for its footer would read such a file whole anyway.
_SMALL_FILE_BYTES = 64 << 10


def index_each(
    index: Callable[[Listed], T], listed: Sequence[Listed], skip: bool, known: Mapping[Listed, T] = {}
) -> tuple[dict[Listed, T], dict[str, str]]:
    """The results; and with `skip`, why each bad file was left out, by its name."""

    def attempt(item: Listed) -> T | str:
        try:
            return index(item)
        except (BadFile, ValueError) as error:
            if skip:
                return str(error)
            if isinstance(error, ValueError):  # Text that does not parse, which has its own remedy.
                raise
            raise BadFile(f'{error} To leave such files out, pass on_bad_file="skip".') from None

    unknown = [item for item in listed if item not in known]
    remote = any(not item.file.store.local for item in unknown)
    are_binary = all(item.format in BINARY for item in unknown)
    results = dict(zip(unknown, list(in_parallel(attempt, unknown, "Indexing files", remote, often_quick=are_binary))))
    skipped = {item.file.name: result for item, result in results.items() if isinstance(result, str)}
    every = {**known, **results}
    found = {item: result for item in listed if not isinstance(result := every[item], str)}
    reasons = list(skipped.values())
    if not found:
        raise BadFile(f"None of the {len(listed)} files can be read. The first: {reasons[0]}")
    if reasons:
        shown = reasons[:10] + [f"and {len(reasons) - 10} more"] * (len(reasons) > 10)
        warn("\n".join([f"Skipped {len(reasons)} of {len(listed)} files:", *shown]))
    return found, skipped


class Indexer:
    """Indexes each Parquet, Arrow or text file once, however often it is asked."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._saved = SavedIndex(request.index) if request.index else None
        self._done: dict[Listed, Part] = {}
        self._schemas: dict[bytes, pa.Schema] = {}
        self._checked: set[int] = set()
        self.skipped: dict[str, str] = {}

    def index_all(self, listed: Sequence[Listed]) -> dict[Listed, Part]:
        self._recall(listed)
        found, self.skipped = index_each(self._index_anew, listed, self._request.skip_bad_files, self._done)
        if self._saved is not None:
            self._saved.save()
        self._widen_times(list(found.values()))
        return dict(zip(found, settled_parts(list(found.values()), self._parsed)))

    def _widen_times(self, parts: Sequence[Part]) -> None:
        """An INT96 column that needs microseconds in one file is read so in all, or nanoseconds would be chosen."""
        widened = {
            field.name: field.type
            for part in parts
            if "widened" in part.entry.layout
            for field in map(part.entry.schema.field, part.entry.layout["widened"].tolist())
        }
        for part in parts if widened else ():
            schema = part.entry.schema
            for position, field in enumerate(part.entry.schema):
                if field.name in widened and "ns" in time_units(field.type):
                    schema = schema.set(position, field.with_type(widened[field.name]))
            part.entry = dataclasses.replace(part.entry, schema=self._shared(schema, part.file))

    def index(self, item: Listed) -> Part:
        self._recall([item])
        return self._done.get(item) or self._index_anew(item)

    def _recall(self, listed: Sequence[Listed]) -> None:
        """Takes what the saved index knows."""
        if self._saved is None:
            return
        with collector_paused():
            for item in listed:
                if item in self._done or is_text_format(item.format) or not (entry := self._saved.get(item.file)):
                    continue
                try:
                    entry.schema = self._shared(entry.schema, item.file)
                except BadFile:  # Indexing it anew will report that.
                    continue
                self._done[item] = Part(item.file, entry)

    def _index_anew(self, item: Listed) -> Part:
        if is_text_format(item.format):
            part = self._index_text(item)
        else:
            entry = _index_binary(item.file, item.format == "parquet", self._request.skip_bad_files)
            entry.schema = self._shared(entry.schema, item.file)
            part = Part(item.file, self._saved.add(item.file, entry) if self._saved else entry)
        self._done[item] = part
        return part

    def _shared(self, schema: pa.Schema, file: File) -> pa.Schema:
        """One checked object for all equal schemas."""
        if id(schema) in self._checked:
            return schema
        key = schema.serialize().to_pybytes()
        if key not in self._schemas:
            try:
                list(_labels(schema))  # Arrow takes any bytes, and pyarrow decodes them only when asked.
            except UnicodeDecodeError as error:
                raise damaged(file.name, f"the name {error.object!r} in its schema is not UTF-8") from None
        schema = self._schemas.setdefault(key, schema)
        self._checked.add(id(schema))
        return schema

    def _index_text(self, item: Listed) -> Part:
        from ..._formats.text import UsedColumns

        request = self._request
        schema = request.schema
        if schema is not None and item.partition:
            schema = pa.schema([field for field in schema if field.name not in item.partition], schema.metadata)
        wanted = UsedColumns.of(request.columns, request.schema, request.filter)
        return self._parsed(item.file, (item.format, request.format_options, schema, wanted))

    @despite_deletion
    def _parsed(self, file: File, text: Arguments) -> Part:
        from ..._formats.text import notes_in

        samples = sample_bytes(file) if file.size else [b""]
        copy = parse_text(file, text)
        entry = index_ipc(copy, "arrow")
        schema = self._shared(entry.schema, file)
        entry = dataclasses.replace(entry, schema=schema, digest=digest(file.size, entry.counts, *samples))
        return Part(file, entry, text, copy, notes_in(copy.path))


@dataclasses.dataclass(frozen=True, repr=False)
class _ReadFile(File):
    """A file that was read whole."""

    data: bytes

    def read(self, start: int, stop: int) -> bytes:
        return self.data[max(0, start) : stop]

    def open(self, ranges: Sequence[Range] = ()) -> pa.NativeFile:
        return pa.BufferReader(self.data)


def _held(file: File) -> File:
    if file.size > _SMALL_FILE_BYTES:
        return file
    return _ReadFile(file.store, file.path, file.size, file.stamp, file.read(0, file.size))


def _index_binary(file: File, seems_parquet: bool, thorough: bool) -> Entry:
    """A file can be skipped only if its damage is found now, which takes a `thorough` look."""
    held = _held(file) if seems_parquet else file
    head = held.read(0, 64)
    format = sniff(head)
    try:
        if format == "parquet":
            return index_parquet(held, thorough)
        if format == "feather-v1":
            return index_feather_v1(file)
        if format is not None:
            return index_ipc(file, format)
    except Exception as error:
        if is_decoding_error(error):
            raise damaged(file.name, error) from None
        raise
    raise unrecognised(file, head)


def _labels(fields: Iterable[pa.Field]) -> Iterator[str | None]:
    for field in fields:
        kind = getattr(field.type, "storage_type", field.type)
        yield from (field.name, getattr(kind, "tz", None))
        yield from _labels(kind.field(index) for index in range(kind.num_fields))
