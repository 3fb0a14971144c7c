"""The files of one version of a Delta Lake table, as `deltalake` reads them from its log."""

from __future__ import annotations

import posixpath
import re
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from ..._storage.locations import resolve
from ..._storage.store import File, scheme_of
from ..._util.extras import require
from ..._util.parallel import in_parallel
from ..files.described import DescribedFile, Description
from ..files.field_ids import FieldIds
from ..files.listed import base_name, below
from .finding import DELTA, TableFolder, Unsupported

#: The reader features that leave a file's rows and columns as they are stored, or that are applied here.
_FEATURES = {
    *("columnMapping", "deletionVectors", "timestampNtz", "typeWidening", "typeWidening-preview"),
    *("v2Checkpoint", "vacuumProtocolCheck", "variantType"),
}
_CHECKPOINT = re.compile(r"([0-9]{20})\.checkpoint\.(?:[0-9]{10}\.([0-9]{10})\.parquet$)?")
# What deltalake calls the options that pyarrow's S3 client has too.
_S3_OPTIONS = {
    "access_key_id": "access_key",
    "secret_access_key": "secret_key",
    "session_token": "session_token",
    "endpoint_url": "endpoint_override",
    "endpoint": "endpoint_override",
    "region": "region",
}


def folder_of_object(table: Any, filesystem: Any, options: Any) -> TableFolder:
    """Where a `DeltaTable` lies. Its S3 credentials are used unless the reader was given others."""
    if filesystem is None and options is None and scheme_of(table.table_uri) in ("s3", "s3a"):
        own = {key.lower().removeprefix("aws_"): value for key, value in (table._storage_options or {}).items()}
        options = {_S3_OPTIONS[key]: value for key, value in own.items() if key in _S3_OPTIONS}
    store, path = resolve(table.table_uri, filesystem, options)
    return TableFolder(DELTA, store, path.rstrip("/"), None, filesystem, options)


def describe(folder: TableFolder, version: int | None) -> Description:
    deltalake = require("deltalake", "delta", "Reading a Delta Lake table")
    with _local_log(folder, version) as local:
        table = deltalake.DeltaTable(local.as_uri(), version=version)
        _check_features(table)
        schema = pa.schema(table.schema().to_arrow())
        actions = pa.table(table.get_add_actions(flatten=False))
        deleted = _deleted_rows(table, folder, local)
        version = table.version()
    files = []
    if actions.num_rows:
        # The log's own order changes with each checkpoint.
        actions = actions.sort_by([("modification_time", "ascending"), ("path", "ascending")])
        keys = table.metadata().partition_columns
        for row, path in enumerate(actions["path"].to_pylist()):
            partition = {key: actions["partition"][row][key] for key in keys}
            store, where = folder.place(path) if scheme_of(path) else (folder.store, f"{folder.path}/{unquote(path)}")
            files.append(DescribedFile(store, where, partition, deleted=deleted.pop(unquote(path), None)))
    if deleted:
        raise Unsupported(f"has a deletion vector for {next(iter(deleted))}, which lies outside its folder.")
    return Description(f"version {version} of {folder}", schema, files, version, _field_ids(table, schema))


def _field_ids(table: Any, schema: pa.Schema) -> FieldIds | None:
    """Under column mapping, files know a column by a physical name or by an id, which no rename changes."""
    mode = table.metadata().configuration.get("delta.columnMapping.mode", "none").lower()
    if mode == "none":
        return None

    def keys(field: pa.Field) -> list[int | str]:
        name = field.metadata[b"delta.columnMapping.physicalName"].decode()
        return [int(field.metadata[b"delta.columnMapping.id"]), name] if mode == "id" else [name]

    return FieldIds(schema, keys)


def _check_features(table: Any) -> None:
    remedy = "To read it into memory instead, pass DeltaTable(...).scan()."
    if unknown := sorted(set(table.protocol().reader_features or ()) - _FEATURES):
        raise Unsupported(f"needs the reader features {unknown}, which are not applied. {remedy}")


def _deleted_rows(table: Any, folder: TableFolder, local: Path) -> dict[str, np.ndarray]:
    """What the deletion vectors remove, by the file's path within the table."""
    if "deletionVectors" not in (table.protocol().reader_features or ()):
        return {}
    if not folder.store.local:
        _copy(folder, [file for file in folder.store.walk(folder.path) if "deletion_vector_" in base_name(file)], local)
    deleted = {}
    for batch in pa.RecordBatchReader.from_stream(table.deletion_vectors()):
        for uri, kept in zip(batch["filepath"].to_pylist(), batch["selection_vector"]):
            path = unquote(uri).removeprefix(unquote(table.table_uri)).lstrip("/")
            deleted[path] = np.flatnonzero(~kept.values.to_numpy(zero_copy_only=False))
    return deleted


@contextmanager
def _local_log(folder: TableFolder, version: int | None) -> Iterator[Path]:
    """A remote log is fetched by the reader's own store, so any filesystem works, with one set of credentials."""
    if folder.store.local:
        yield Path(folder.path)
        return
    log = posixpath.join(folder.path, "_delta_log")
    files = {below(log, file): file for file in folder.store.walk(log)}
    first = _last_checkpoint(list(files), version)
    needed = [
        file
        for name, file in files.items()
        if name.startswith("_sidecars/")
        or (name[:20].isdecimal() and int(name[:20]) >= first and (version is None or int(name[:20]) <= version))
    ]
    with tempfile.TemporaryDirectory(prefix="arrowpipes-delta-") as scratch:
        _copy(folder, needed, Path(scratch))
        yield Path(scratch)


def _last_checkpoint(names: list[str], version: int | None) -> int:
    """The latest checkpoint up to `version` that has all its parts. No earlier commit is needed."""
    found = Counter((int(match[1]), int(match[2] or 1)) for match in map(_CHECKPOINT.match, names) if match)
    whole = [number for (number, parts), count in found.items() if count >= parts]
    return max((number for number in whole if version is None or number <= version), default=0)


def _copy(folder: TableFolder, files: list[File], target: Path) -> None:
    def fetch(file: File) -> None:
        names = below(folder.path, file).split("/")
        if ".." not in names:  # An object's key may hold anything.
            path = target.joinpath(*names)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(file.read(0, file.size))

    list(in_parallel(fetch, files, "Reading the log", True))
