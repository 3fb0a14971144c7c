"""An index on disk, so that many processes need not each read every footer.

It is an Arrow IPC file with a row for each data file, found by a digest of its path, size and stamp. Page indexes
are made later, by whichever process needs them, and lie in a hidden folder beside it, in a file for each data file.
"""

from __future__ import annotations

import contextlib
import dataclasses
import os
import sys
import uuid
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..._arrow.digests import DIGEST_LENGTH, digest
from ..._formats.entry import Entry
from ..._storage.store import File
from ..._util.garbage import collector_paused
from ..._util.warn import warn

VERSION = b"1"
_MARK = b"arrowpipes.index"
_NUMBERS = pa.large_list(pa.int64())
_ARRAYS = ("counts", "column_bytes", "open_bytes")
_LAYOUT = {"schema": (-1,), "batches": (-1, 3), "dictionaries": (-1, 4), "blocks": (-1,), "plain": (-1,)}
#: Columns that a file's row may fill, and that an older index lacks.
_OPTIONAL_LAYOUT = ("widened", "nulls", "alike")
_SCHEMA = pa.schema(
    {
        "key": pa.string(),
        "format": pa.string(),
        "digest": pa.string(),
        "mapped": pa.bool_(),
        "arrow_schema": pa.dictionary(pa.int32(), pa.large_binary()),
        **dict.fromkeys([*_ARRAYS, *_LAYOUT, *_OPTIONAL_LAYOUT], _NUMBERS),
    },
    {_MARK: VERSION},
)
_SCHEMA_COLUMN = _SCHEMA.get_field_index("arrow_schema")


def is_saved_index(schema: pa.Schema) -> bool:
    return _MARK in (schema.metadata or {})


class SavedIndex:
    """It stays a table, and only the rows that are asked for become entries."""

    @collector_paused()
    def __init__(self, path: str) -> None:
        self._path = path
        folder, name = os.path.split(path)
        self._pages = os.path.join(folder, f".{name}.pages")
        self._added: dict[str, Entry] = {}
        self._table = table = _load(path)
        self._rows = dict(zip(table["key"].to_pylist(), range(len(table))))
        stored = table["arrow_schema"].combine_chunks()
        schemas = [pa.ipc.read_schema(schema.as_buffer()) for schema in stored.dictionary]
        self._schemas = [schemas[number] for number in stored.indices.to_pylist()]
        self._formats = list(map(sys.intern, table["format"].to_pylist()))
        self._digests = table["digest"].to_pylist()
        self._mapped = table["mapped"].to_pylist()
        self._counts, self._column_bytes, self._open_bytes = (_lists(table[name]) for name in _ARRAYS)
        self._layouts = _layouts(table, self._formats)

    def get(self, file: File) -> Entry | None:
        row = self._rows.get(_key(file))
        if row is None:
            return None
        return Entry(
            self._formats[row],
            self._schemas[row],
            self._counts[row],
            self._column_bytes[row],
            self._open_bytes[row],
            self._digests[row],
            self._mapped[row],
            self._layouts[row],
            self._pages,
        )

    def add(self, file: File, entry: Entry) -> Entry:
        """Returns it as `get` would."""
        self._added[_key(file)] = entry
        return dataclasses.replace(entry, page_logs=self._pages)

    def save(self) -> None:
        """Entries of other files are kept, so readers of different splits can share one index."""
        if not self._added:
            return
        folder, name = os.path.split(self._path)
        partial = os.path.join(folder, f".{name}.{uuid.uuid4().hex}.tmp")
        try:
            os.makedirs(folder, exist_ok=True)
            with pa.ipc.new_file(partial, _SCHEMA, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
                writer.write_table(self._updated())
            os.replace(partial, self._path)
        except OSError as error:
            warn(f"Could not save the index {self._path}, so it will be built again: {error}")
            with contextlib.suppress(OSError):
                os.unlink(partial)

    def _updated(self) -> pa.Table:
        added = _as_table(self._added)
        is_replaced = pc.is_in(_paths(self._table), _paths(added))
        both = pa.concat_tables([self._table.filter(pc.invert(is_replaced)), added], promote_options="default")
        table = both.select(_SCHEMA.names).combine_chunks()
        # Encoded again, it loses the schemas that no file has any more.
        stored = table["arrow_schema"].chunk(0)
        used = stored.indices.dictionary_encode()
        schemas = pa.DictionaryArray.from_arrays(used.indices, stored.dictionary.take(used.dictionary))
        return table.set_column(_SCHEMA_COLUMN, "arrow_schema", schemas)


def _key(file: File) -> str:
    return f"{digest(file.identity)}:{digest(file.size, file.stamp)}"


def _paths(table: pa.Table) -> pa.ChunkedArray:
    """The first halves of the keys."""
    return pc.utf8_slice_codeunits(table["key"], 0, DIGEST_LENGTH)


def _as_table(entries: dict[str, Entry]) -> pa.Table:
    rows = [
        {
            "key": key,
            "format": entry.format,
            "digest": entry.digest,
            "mapped": entry.mapped,
            "arrow_schema": entry.schema.serialize().to_pybytes(),
            **{name: np.ascontiguousarray(getattr(entry, name)) for name in _ARRAYS},
            **{name: values.ravel() for name, values in entry.layout.items()},
        }
        for key, entry in entries.items()
    ]
    # pyarrow 21 cannot build this dictionary type from Python values.
    table = pa.Table.from_pylist(rows, _SCHEMA.set(_SCHEMA_COLUMN, pa.field("arrow_schema", pa.large_binary())))
    return table.set_column(_SCHEMA_COLUMN, "arrow_schema", table["arrow_schema"].dictionary_encode())


def _load(path: str) -> pa.Table:
    if not os.path.exists(path):
        return _SCHEMA.empty_table()
    try:
        with pa.OSFile(path) as handle:
            reader = pa.ipc.open_file(handle)
            if reader.schema.metadata[_MARK] != VERSION:
                return _SCHEMA.empty_table()
            table = reader.read_all()
        table.validate(full=True)
    except (pa.ArrowException, OSError, KeyError, TypeError):
        raise ValueError(
            f"index={path!r} exists but is not a readable arrowpipes index, so it will not be overwritten. "
            "Delete it, or pass another path."
        ) from None
    return table


def _lists(column: pa.ChunkedArray) -> list[np.ndarray]:
    lists = column.combine_chunks()
    values = lists.values.to_numpy()
    return [values[start:stop] for start, stop in pairwise(lists.offsets.to_numpy().tolist())]


def _layouts(table: pa.Table, formats: list[str]) -> list[dict[str, np.ndarray]]:
    layouts: list[dict[str, np.ndarray]] = [{} for _ in formats]
    arrow_rows = [row for row, format in enumerate(formats) if format.startswith("arrow")]
    for name, shape in _LAYOUT.items() if arrow_rows else ():
        lists = _lists(table[name])
        for row in arrow_rows:
            layouts[row][name] = lists[row].reshape(shape)
    for name in _OPTIONAL_LAYOUT:
        if name in table.schema.names and len(table[name].combine_chunks().values):
            for layout, values in zip(layouts, _lists(table[name])):
                if len(values):
                    layout[name] = values
    return layouts
