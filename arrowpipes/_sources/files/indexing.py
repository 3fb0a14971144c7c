"""Indexing many files at once."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa

from ..._arrow.digests import digest
from ..._formats.detect import is_text, sniff, unrecognised
from ..._formats.entry import BadFile, Entry, damaged, is_decoding_error
from ..._formats.ipc.index import index_feather_v1, index_ipc, sample_bytes
from ..._formats.parquet.index import index_parquet
from ..._formats.parquet.int96 import time_units
from ..._storage.cache.disk import despite_deletion
from ..._storage.store import File, Range
from ..._util.parallel import in_parallel, with_progress
from ..._util.warn import warn
from .listed import Listed
from .saved_index import SavedIndex
from .source import Part, parse_text
from .text_parts import Arguments, settled

#: The search for its footer would read such a file whole anyway.
_SMALL_FILE_BYTES = 64 << 10
#: Threads that take turns with the GIL slow down files that need less than this each.
_QUICK_SECONDS = 0.002
#: How far the files may fall behind that pace.
_GRACE_SECONDS = 0.5


class Indexer:
    """Indexes each file once, however often it is asked."""

    def __init__(
        self,
        options: Any,
        schema: pa.Schema | None,
        saved: SavedIndex | None,
        skip: bool,
        columns: Sequence[str] | None = None,
        filter: Any = None,
    ) -> None:
        self._columns, self._filter = columns, filter
        #: Where the first release read a text file otherwise.
        self.corrections: list[str] = []
        self._options, self._schema, self._saved, self._skip = options, schema, saved, skip
        self._done: dict[int, Part] = {}
        self._schemas: dict[bytes, pa.Schema] = {}
        self._checked: set[int] = set()
        self.skipped: dict[str, str] = {}

    def index_all(self, listed: Sequence[Listed]) -> list[Part]:
        remote = any(not item.file.store.local for item in listed)
        results = [] if remote or any(is_text(item.format) for item in listed) else self._while_quick(listed)
        results += in_parallel(self._index_or_skip, listed[len(results) :], "Indexing files", remote)
        self.skipped = {item.file.name: why for item, why in zip(listed, results) if isinstance(why, str)}
        parts = [part for part in results if isinstance(part, Part)]
        reasons = [why for why in results if isinstance(why, str)]
        if not parts:
            raise BadFile(f"None of the {len(listed)} files can be read. The first: {reasons[0]}")
        if reasons:
            shown = "\n".join(reasons[:10]) + (f"\nand {len(reasons) - 10} more" if len(reasons) > 10 else "")
            warn(f"Skipped {len(reasons)} of {len(listed)} files:\n{shown}")
        if self._saved is not None:
            self._saved.save()
        self._widen_times(parts)
        return settled(parts, self._parsed)

    def _while_quick(self, listed: Sequence[Listed]) -> list[Part | str]:
        """The first files, up to where waiting for the disk, or large footers, make threads worth their cost."""
        results = []
        deadline = time.perf_counter() + _GRACE_SECONDS
        for item in with_progress(iter(listed), len(listed), "Indexing files"):
            results.append(self._index_or_skip(item))
            now = time.perf_counter()
            if now > deadline:
                break
            deadline = min(deadline + _QUICK_SECONDS, now + _GRACE_SECONDS)
        return results

    def _widen_times(self, parts: Sequence[Part]) -> None:
        """An INT96 column that needs microseconds in one file is read so in all, or nanoseconds would be chosen."""
        widened = {
            field.name: field.type
            for part in parts
            for field in map(part.entry.schema.field, map(int, part.entry.layout.get("widened", ())))
        }
        for part in parts if widened else ():
            schema = part.entry.schema
            for position, field in enumerate(part.entry.schema):
                if field.name in widened and "ns" in time_units(field.type):
                    schema = schema.set(position, field.with_type(widened[field.name]))
            part.entry = dataclasses.replace(part.entry, schema=self._shared(schema, part.file))

    def _index_or_skip(self, item: Listed) -> Part | str:
        try:
            return self.index(item)
        except BadFile as error:
            if self._skip:
                return str(error)
            raise BadFile(f'{error} To leave such files out, pass on_bad_file="skip".') from None
        except ValueError as error:  # Text that does not parse.
            if self._skip:
                return str(error)
            raise

    def index(self, item: Listed) -> Part:
        if id(item) not in self._done:
            part = self._index_text(item) if is_text(item.format) else Part(item.file, self._lookup(item))
            if (schema := self._shared(part.entry.schema, item.file)) is not part.entry.schema:
                part.entry = dataclasses.replace(part.entry, schema=schema)
            self._done[id(item)] = part
        return self._done[id(item)]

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

    def _lookup(self, item: Listed) -> Entry:
        file = item.file
        entry = self._saved.get(file) if self._saved is not None else None
        if entry is None:
            entry = _index_binary(file, item.format == "parquet")
            if self._saved is not None:
                self._saved.add(file, entry)
        return entry if self._saved is None else self._saved.with_page_log(file, entry)

    def _index_text(self, item: Listed) -> Part:
        from ..._formats.text import Wanted

        schema = self._schema
        if schema is not None and item.partition:
            schema = pa.schema([field for field in schema if field.name not in item.partition], schema.metadata)
        wanted = Wanted.of(self._columns, self._schema, self._filter)
        return self._parsed(item.file, (item.format, self._options, schema, wanted))

    @despite_deletion
    def _parsed(self, file: File, text: Arguments) -> Part:
        from ..._formats.text import corrections_in, notes_in

        samples = sample_bytes(file) if file.size else [b""]
        copy = parse_text(file, text)
        self.corrections += corrections_in(copy.path)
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


def _index_binary(file: File, seems_parquet: bool) -> Entry:
    held = _held(file) if seems_parquet else file
    head = held.read(0, 64)
    format = sniff(head)
    try:
        if format == "parquet":
            return index_parquet(held)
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
