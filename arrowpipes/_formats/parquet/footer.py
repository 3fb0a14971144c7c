"""A Parquet file's footer, and opening pyarrow's reader."""

from __future__ import annotations

import base64
import os
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

import pyarrow as pa

from ..._arrow.digests import digest
from ..._storage.store import File
from ..._util.cached import cached_property
from ..._util.memory_cache import MemoryCache
from ..entry import BadFile, Entry, changed, damaged, truncated
from ..ipc.messages import readable_schema
from . import thrift

T = TypeVar("T")
_TAIL_BYTES = 64 << 10
_footers, _structures = MemoryCache(64), MemoryCache(1)

# Parquet's numbers for codecs.
UNCOMPRESSED, SNAPPY, ZSTD = 0, 1, 6
# The parts of FileMetaData and ColumnChunk that are used, by their numbers in parquet.thrift.
_FILE = {4: [{1: [slice]}], 6: bytes, 7: [{1: {}}]}
_KEYS = {5: [{1: bytes, 2: bytes}]}
_STATISTICS = {1: bytes, 2: bytes, 3: int, 5: bytes, 6: bytes}
_METADATA = {2: [int], 4: int, 5: int, 6: int, 7: int, 9: int, 11: int, 12: _STATISTICS, 16: {3: [int]}}
_CHUNK = {3: _METADATA, 4: int, 5: int, 8: {}}
_ROWS = {3: slice, 4: slice}
_NO_ROWS = {3: thrift.i64(0).data, 4: thrift.list_of(thrift.STRUCT, []).data}
_GROUP_PLACES = {4: [slice]}
_GROUP = {1: [{3: {**_METADATA, 12: {3: int}}, 8: {}}], 2: int, 3: int}


class LeafColumn(NamedTuple):
    """A column as Parquet stores it: one for each field that holds values."""

    #: The top-level field that it belongs to, and the names from there down to it.
    field: pa.Field
    path: tuple[str, ...]
    physical: str
    #: The bytes of a FIXED_LEN_BYTE_ARRAY.
    length: int
    max_definition: int
    max_repetition: int


class Encrypted(pa.ArrowInvalid):
    """A column's metadata can't be read without a key."""


class ColumnChunk:
    """One leaf column of one row group. pyarrow's own class for it aborts the process on several kinds of damage."""

    def __init__(self, fields: dict[int, Any], group: int, rows: int, number: int, leaf: LeafColumn) -> None:
        if 8 in fields:
            raise Encrypted(f"column {leaf.path[0]!r} is encrypted")
        self.group, self.rows = group, rows
        self.number, self.leaf = number, leaf
        stored = fields[3]
        if len(stored.get(16, {}).get(3, ())) not in (0, leaf.max_definition + 1):
            raise thrift.Malformed(f"the histogram of column {leaf.path[0]!r} does not match the schema")
        self.encodings = _set_of(*stored[2])
        self.codec: int = stored[4]
        #: How many values it has, nulls and empty lists included.
        self.values: int = stored[5]
        #: The bytes of its pages once decompressed.
        self.size: int = stored[6]
        #: Where its pages lie in the file.
        self.start: int = stored[9]
        if (dictionary := stored.get(11)) and (dictionary < self.start or not self.start):
            self.start = dictionary
        self.stop: int = self.start + stored[7]
        self.statistics: dict[int, Any] = stored.get(12, {})
        #: Where its offset index lies.
        self.offset_index: tuple[int, int] | None = None
        if 4 in fields and 5 in fields:
            self.offset_index = fields[4], fields[4] + fields[5]
        #: For other modules' conclusions from its pages.
        self.known: dict[Hashable, Any] = {}


@lru_cache(maxsize=64)
def _set_of(*encodings: int) -> frozenset[int]:
    """Chunks share these. Wide files have very many, and each further object is work for the garbage collector."""
    return frozenset(encodings)


class ParsedGroup(NamedTuple):
    number: int
    rows: int
    #: The bytes of its pages once decompressed.
    size: int
    #: The fields of each leaf's chunk. Of the statistics they have only the count of nulls.
    chunks: list[dict[int, Any]]


class Structure:
    """What follows from a file's schema. A data set's files mostly have the same, and then share one."""

    def __init__(self, reader: Any) -> None:
        self.stored, self.schema = reader.metadata.schema, reader.schema_arrow
        self._paths = reader.column_paths
        #: The Parquet columns under each top-level name.
        self.leaves: dict[str, list[int]] = {}
        for leaf, path in enumerate(self._paths):
            self.leaves.setdefault(path[0], []).append(leaf)
        #: For other modules' conclusions from it.
        self.known: dict[Hashable, Any] = {}

    @cached_property
    def columns(self) -> list[LeafColumn]:
        fields = {field.name: field for field in self.schema}
        leaves = []
        for number, path in enumerate(self._paths):
            stored = self.stored.column(number)
            levels = stored.max_definition_level, stored.max_repetition_level
            leaves.append(LeafColumn(fields[path[0]], tuple(path), stored.physical_type, stored.length, *levels))
        return leaves


def _without_rows(footer: bytes) -> bytes:
    """The footer of a file with the same schema and no row groups. Its last 8 bytes tell its length."""
    places = thrift.read(footer, 0, _ROWS)[0]
    if len(places) < len(_ROWS):
        raise thrift.Malformed
    for number, place in sorted(places.items(), key=lambda item: -item[1].start):
        footer = footer[: place.start] + _NO_ROWS[number] + footer[place.stop :]
    return footer[:-8] + (len(footer) - 8).to_bytes(4, "little") + footer[-4:]


class Footer:
    def __init__(self, file: File) -> None:
        tail = file.read(max(0, file.size - _TAIL_BYTES), file.size)
        if tail.endswith(b"PARE"):
            raise BadFile(f"{file.name} is an encrypted Parquet file. Decrypt it first.")
        if file.size < 12 or not tail.endswith(b"PAR1"):
            raise truncated(file, "it starts as Parquet but has no footer")
        length = int.from_bytes(tail[-8:-4], "little") + 8
        if length > file.size - 4:
            raise damaged(file.name, "its footer claims to be longer than the file")
        if length > len(tail):
            tail = file.read(file.size - length, file.size - len(tail)) + tail
        self.data = tail[-length:]
        self.digest = digest(file.size, self.data, tail[-length - 4096 : -length])
        bare = _without_rows(self.data)
        self.structure = _structures.get(bare, lambda: Structure(_parsed(bare)))
        self.schema, self.leaves = self.structure.schema, self.structure.leaves
        self._known: dict[Hashable, Any] = {}

    @cached_property
    def metadata(self) -> Any:
        return _parsed(self.data).metadata

    def remember(self, key: Hashable, work_out: Callable[[], T]) -> T:
        if key not in self._known:
            self._known[key] = work_out()
        return self._known[key]

    @property
    def columns(self) -> list[LeafColumn]:
        return self.structure.columns

    @cached_property
    def stored(self) -> dict[int, Any]:
        """The footer's own fields. Of a column chunk, it has only the place."""
        return thrift.read(self.data, 0, _FILE)[0]

    def chunks(self, group: int, leaves: Sequence[int]) -> list[ColumnChunk]:
        """They are remembered, and so is what is learnt of their pages."""
        known = self.remember(("chunks", group), dict)
        if missing := [leaf for leaf in leaves if leaf not in known]:
            rows = self.metadata.row_group(group).num_rows
            for leaf in missing:
                try:
                    known[leaf] = ColumnChunk(self.fields(group, leaf, _CHUNK), group, rows, leaf, self.columns[leaf])
                except KeyError:
                    raise thrift.Malformed(f"the metadata of row group {group} is incomplete") from None
        return [known[leaf] for leaf in leaves]

    def ranges(self, group: int, leaves: Sequence[int]) -> list[tuple[int, int]]:
        """Where some chunks lie in the file."""
        return sorted((chunk.start, chunk.stop) for chunk in self.chunks(group, leaves))

    def fields(self, group: int, leaf: int, shape: thrift.Shape) -> dict[int, Any]:
        """Some fields of a column chunk."""
        try:
            place = self.stored[4][group][1][leaf]
        except LookupError:
            raise thrift.Malformed(f"row group {group} lacks a column") from None
        return thrift.read(self.data, place.start, shape)[0]

    def encrypted(self, group: int) -> list[str]:
        """The top-level columns that need a key."""
        return [name for name, own in self.leaves.items() if any(self.fields(group, leaf, {8: {}}) for leaf in own)]

    def groups(self) -> Iterator[ParsedGroup]:
        """Each row group, without pyarrow's parse of the whole footer, which would take most of indexing's time."""
        for number, place in enumerate(thrift.read(self.data, 0, _GROUP_PLACES)[0].get(4, ())):
            fields = thrift.read(self.data, place.start, _GROUP)[0]
            if len(fields) < len(_GROUP):
                raise thrift.Malformed(f"the metadata of row group {number} is incomplete")
            yield ParsedGroup(number, fields[3], fields[2], fields[1])


def _parsed(footer: bytes) -> Any:
    try:
        return _opened(pa.BufferReader(footer))
    except pa.ArrowNotImplementedError:
        return _opened(pa.BufferReader(_without_wide_integers(footer)))


def _without_wide_integers(footer: bytes) -> bytes:
    """Polars notes 128-bit integers in the footer's Arrow schema, which pyarrow refuses. The pages hold bytes."""
    try:
        [text] = [pair[2] for pair in thrift.read(footer, 0, _KEYS)[0][5] if pair[1] == b"ARROW:schema"]
        return footer.replace(text, base64.b64encode(readable_schema(base64.b64decode(text))))
    except (ValueError, KeyError):
        return footer


def decoding_pool() -> pa.MemoryPool:
    """jemalloc, unless the user chose a pool. mimalloc fills whole huge pages, which delays the first batch."""
    default = pa.default_memory_pool()
    if default.backend_name != "mimalloc" or os.environ.get("ARROW_DEFAULT_MEMORY_POOL"):
        return default
    return pa.jemalloc_memory_pool() if "jemalloc" in pa.supported_memory_backends() else default


def open_reader(handle: pa.NativeFile, **options: Any) -> Any:
    return _opened(handle, decoding_pool(), pre_buffer=False, page_checksum_verification=True, **options)


def _opened(handle: pa.NativeFile, pool: pa.MemoryPool | None = None, **options: Any) -> Any:
    import pyarrow.parquet as pq

    reader = pq.ParquetReader(pool)  # ParquetFile adds Python work for every column of the file.
    reader.open(handle, arrow_extensions_enabled=True, **options)
    return reader


def footer_of(file: File, entry: Entry) -> Footer:
    def read() -> Footer:
        footer = Footer(file)
        if footer.digest != entry.digest:
            raise changed(file)
        _ = footer.metadata  # What pyarrow refuses is damage, which no reader should take for unusual pages.
        return footer

    return _footers.get(entry.digest, read, lambda footer: len(footer.data))
