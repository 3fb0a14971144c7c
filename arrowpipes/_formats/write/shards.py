"""Writing tables as Parquet or Arrow shards."""

from __future__ import annotations

import itertools
import operator
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import pyarrow as pa

from ..._storage.locations import resolve
from ..._storage.store import scheme_of
from ..._util.memory_map import map_private
from .folder import staged
from .groups import GROUP_BYTES, Grouper, decoded_bytes

SHARD_BYTES = 256 << 20
#: The first of each is the default.
_COMPRESSIONS = {"parquet": ("snappy", "zstd", "lz4", "gzip", "brotli", "none"), "arrow": ("none", "zstd", "lz4")}
_WriteGroup = Callable[[pa.RecordBatch], None]


class ShardLayout(NamedTuple):
    """How rows are laid out in files."""

    format: str
    rows_per_group: int | None
    shard_bytes: int
    compression: str

    @classmethod
    def checked(cls, format: str, rows_per_group: int | None, shard_bytes: int, compression: str | None) -> ShardLayout:
        if format not in _COMPRESSIONS:
            raise ValueError(f"format must be 'parquet' or 'arrow', not {format!r}.")
        compression = compression or _COMPRESSIONS[format][0]
        if compression not in _COMPRESSIONS[format]:
            raise ValueError(f"compression for {format} must be one of {_COMPRESSIONS[format]}, not {compression!r}.")
        if rows_per_group is not None and operator.index(rows_per_group) < 1:
            raise ValueError(f"rows_per_group must be at least 1, not {rows_per_group}.")
        if shard_bytes < 1:
            raise ValueError(f"shard_bytes must be at least 1, not {shard_bytes}.")
        return cls(format, rows_per_group, shard_bytes, compression)

    def name(self, number: int) -> str:
        return f"part-{number:05d}.{self.format}"


def local_folder(folder: str | os.PathLike[str]) -> str:
    if scheme := scheme_of(os.fspath(folder)).removeprefix("file"):
        raise ValueError(f"Shards are written to a local or mounted disk, not to {scheme}://. Upload them afterwards.")
    return resolve(folder)[1]


def write_shards(
    tables: Iterable[pa.Table],
    schema: pa.Schema,
    folder: str | os.PathLike[str],
    *,
    format: str = "parquet",
    rows_per_group: int | None = None,
    shard_bytes: int = SHARD_BYTES,
    compression: str | None = None,
    overwrite: bool = False,
) -> list[str]:
    """Write the rows in order, and return the shards' paths. Nothing in `folder` changes until `tables` has ended."""
    layout = ShardLayout.checked(format, rows_per_group, shard_bytes, compression)
    folder = local_folder(folder)
    with staged(os.path.realpath(folder), overwrite) as stage, Shards(stage, schema, layout) as shards:
        for table in tables:
            shards.write(table)
    return [os.path.join(folder, name) for name in shards.names]


class Shards:
    """A context in which tables become one or more shards in `stage`. It holds on to rows until a group is full."""

    def __init__(self, stage: str, schema: pa.Schema, layout: ShardLayout, prefix: str = "") -> None:
        if not len(schema):
            raise ValueError("There are no columns to write.")
        self._stage, self._schema, self._layout, self._prefix = stage, schema, layout, prefix
        self._grouper = Grouper(layout.rows_per_group, min(GROUP_BYTES, int(layout.shard_bytes)))
        self._open_shard = ExitStack()
        self.names: list[str] = []

    def __enter__(self) -> Shards:
        self._begin_shard()  # now, so that a column which the format can't hold is refused before any work
        return self

    def write(self, table: pa.Table) -> None:
        if not table.schema.equals(self._schema):
            pairs = itertools.zip_longest(table.schema, self._schema)
            found, wanted = next(pair for pair in pairs if str(pair[0]) != str(pair[1]))
            raise ValueError(f"Cannot write a table that has {found} where the schema has {wanted}. Cast it first.")
        for batch in table.to_batches():
            self._put(self._grouper.add(batch))

    def __exit__(self, *error: Any) -> None:
        if error[0] is not None:
            self._open_shard.__exit__(*error)
            return
        with self._open_shard:
            self._put(self._grouper.rest())

    def _put(self, groups: Iterable[pa.RecordBatch]) -> None:
        for group in groups:
            if self._room <= 0:
                self._begin_shard()
            self._write_group(group)
            self._room -= decoded_bytes(group)

    def _begin_shard(self) -> None:
        self._open_shard.close()
        self.names.append(self._prefix + self._layout.name(len(self.names)))
        opened = _parquet_file if self._layout.format == "parquet" else _arrow_file
        shard = opened(os.path.join(self._stage, self.names[-1]), self._schema, self._layout.compression)
        self._write_group: _WriteGroup = self._open_shard.enter_context(shard)
        self._room: int = self._layout.shard_bytes


@contextmanager
def _parquet_file(path: str, schema: pa.Schema, compression: str) -> Iterator[_WriteGroup]:
    import pyarrow.parquet as pq

    with pa.OSFile(path, "wb") as sink:
        try:
            writer = pq.ParquetWriter(sink, schema, compression=compression, write_page_checksum=True)
        except pa.ArrowNotImplementedError as error:
            raise ValueError(f"Parquet can't hold a column: {error} Drop it, or write Arrow files.") from None
        with writer:
            yield lambda group: writer.write_batch(group, row_group_size=group.num_rows)


@contextmanager
def _arrow_file(path: str, schema: pa.Schema, compression: str) -> Iterator[_WriteGroup]:
    options = pa.ipc.IpcWriteOptions(compression=None if compression == "none" else compression)
    if not any(_has_dictionary(field.type) for field in schema):
        with pa.OSFile(path, "wb") as sink, pa.ipc.new_file(sink, schema, options=options) as writer:
            yield writer.write_batch
        return
    # An IPC file has one dictionary a column, which is only known once the whole shard has been seen.
    with pa.OSFile(path, "wb") as sink, pa.ipc.new_stream(sink, schema) as writer:
        yield writer.write_batch
    table = pa.ipc.open_stream(map_private(path)).read_all()
    os.unlink(path)
    new_writer = pa.ipc.new_file
    try:
        table = table.unify_dictionaries()
    except pa.ArrowException:  # too many values for the index type; a stream may replace its dictionaries
        new_writer = pa.ipc.new_stream
    with pa.OSFile(path, "wb") as sink, new_writer(sink, schema, options=options) as writer:
        for group in table.to_batches():
            writer.write_batch(group)


def _has_dictionary(kind: pa.DataType) -> bool:
    kind = getattr(kind, "storage_type", kind)
    children = (kind.field(index).type for index in range(kind.num_fields))
    return pa.types.is_dictionary(kind) or any(map(_has_dictionary, children))
