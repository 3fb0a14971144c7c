"""The files of one snapshot of an Iceberg table, as `pyiceberg` reads them from its manifests."""

from __future__ import annotations

import functools
import glob
import io
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from ..._arrow.expressions import mentioned_columns
from ..._plan.ranges import distinct
from ..._storage.locations import resolve
from ..._storage.store import Store, scheme_of
from ..._util.extras import require
from ..._util.parallel import in_parallel
from ..files.described import DescribedFile, Description
from ..files.field_ids import FIELD_ID, FieldIds
from ..files.listed import base_name
from .finding import ICEBERG, TableFolder, Unsupported

Resolve = Callable[[str], tuple[Store, str]]

_METADATA_NUMBER = re.compile(r"v?([0-9]+)[-.]")


def folder_of_object(table: Any, filesystem: Any, options: Any) -> TableFolder:
    """Where a pyiceberg `Table` lies. Its own filesystem is used unless the reader was given other settings."""
    location = table.metadata_location
    scheme = scheme_of(location)
    if filesystem is None and options is None and scheme not in ("", "file"):
        if hasattr(table.io, "fs_by_scheme"):
            filesystem = table.io.fs_by_scheme(scheme, location.split("/")[2])
        else:
            filesystem = table.io.get_fs(scheme)
    store, path = resolve(_plain(location), filesystem, options)
    _, home = resolve(_plain(table.location()), filesystem, options)
    return TableFolder(ICEBERG, store, home.rstrip("/"), path, filesystem, options)


def describe(folder: TableFolder, version: int | None, filter: Any) -> Description:
    """Each file comes with the least and greatest values of the filter's columns."""
    require("pyiceberg", "iceberg", "Reading an Iceberg table")
    from pyiceberg.io.pyarrow import schema_to_pyarrow
    from pyiceberg.serializers import FromInputFile

    metadata_file: Any = _InputFile(folder.store, folder.metadata or _current_metadata(folder, version))
    metadata = FromInputFile.table_metadata(metadata_file)
    snapshot, schema_id = metadata.current_snapshot(), metadata.current_schema_id
    if version is not None and version != metadata.current_snapshot_id:
        if (snapshot := metadata.snapshot_by_id(version)) is None:
            known = [each.snapshot_id for each in metadata.snapshots[-10:]]
            raise Unsupported(f"has no snapshot {version}; it may have expired. Its latest are {known}.")
        schema_id = schema_id if snapshot.schema_id is None else snapshot.schema_id
    schemas = {each.schema_id: each for each in metadata.schemas}
    schema = schemas.get(schema_id if folder.schema_id is None else folder.schema_id) or metadata.schema()
    arrow_schema = schema_to_pyarrow(schema, include_field_ids=False)
    if snapshot is None:
        return Description(str(folder), arrow_schema, [])

    locate = functools.partial(_locate, folder, metadata.location.rstrip("/"))
    data, deletes = _live_files(snapshot, locate, not folder.store.local)
    deleted = _deleted_rows(deletes, locate)
    bounded = [] if filter is None else list(map(schema.find_field, mentioned_columns(filter, arrow_schema.names)))
    files = [
        DescribedFile(
            *locate(file.file_path),
            _partition(file, metadata.specs()[file.spec_id], schema, arrow_schema),
            _bounds(file, bounded, arrow_schema),
            deleted.get(file.file_path),
            {field.name: file.partition[at] for at, field in enumerate(metadata.specs()[file.spec_id].fields)},
        )
        for file in data
    ]
    name = f"snapshot {snapshot.snapshot_id} of {folder}"
    ids = _field_ids(schema, metadata.name_mapping() or schema.name_mapping)
    return Description(name, arrow_schema, files, snapshot.snapshot_id, ids, schema.schema_id)


def _current_metadata(folder: TableFolder, version: int | None) -> str:
    """A table without a catalog commits by making v2.metadata.json, so its highest number counts, and its hint may lag.

    One with a catalog writes 00002-UUID.metadata.json first, and leaves it there if the commit then fails.
    """
    home = posixpath.join(folder.path, "metadata")
    files = {base_name(file): file.path for file in folder.store.glob(f"{glob.escape(home)}/*.metadata.json")}
    by_number = defaultdict(list)
    for name in files:
        if number := _METADATA_NUMBER.match(name):
            by_number[int(number[1])].append(name)
    hint = ""
    if hint_file := folder.store.stat(posixpath.join(home, "version-hint.text")):
        hint = hint_file.read(0, 1024).decode().strip()
    hinted = by_number.get(int(hint), []) if hint.isdecimal() else []
    if len(hinted) == 1 and not hinted[0].startswith("v"):
        return files[hinted[0]]
    for name in (hint, f"{hint}.metadata.json"):
        if name in files:
            return files[name]
    catalog = "the catalog's table object."
    # Two files with the first number are two tables, of which one was dropped.
    if not by_number or len(by_number[max(by_number)]) > 1 or len(by_number[min(by_number)]) > 1:
        raise Unsupported(f"does not show which of its metadata files is the current one. Pass that file, or {catalog}")
    [newest] = by_number[max(by_number)]
    if newest.startswith("v") or len(files) == 1 or version is not None:
        return files[newest]
    raise Unsupported(
        f"has a catalog, and its folder can't tell a failed commit from the latest. Pass version=, or {catalog} "
        f"To read the newest files anyway, pass {folder.store.name(files[newest])!r}."
    )


def _locate(folder: TableFolder, recorded: str, location: str) -> tuple[Store, str]:
    """Manifests hold absolute paths. Those within the table are taken from where it lies now, as it may be a copy."""
    path, root = (_plain(each).split("://", 1)[-1] for each in (location, recorded))
    if path.startswith(f"{root}/"):
        return folder.store, folder.path + path[len(root) :]
    return folder.place(_plain(location))


def _plain(location: str) -> str:
    """Iceberg does not escape the paths in its file: URLs."""
    return re.sub(r"^file:(//(?=/))?", "", location)


class _InputFile:
    """A file of the reader's own store, as pyiceberg opens one."""

    def __init__(self, store: Store, path: str) -> None:
        self._store, self.location = store, path

    def read(self) -> bytes:
        if (file := self._store.stat(self.location)) is None:
            raise FileNotFoundError(f"{self._store.name(self.location)} is missing")
        return file.read(0, file.size)

    def open(self, seekable: bool = True) -> io.BytesIO:
        return io.BytesIO(self.read())


class _FileIO:
    def __init__(self, locate: Resolve) -> None:
        self._locate = locate

    def new_input(self, location: str) -> _InputFile:
        return _InputFile(*self._locate(location))


def _live_files(snapshot: Any, locate: Resolve, remote: bool) -> tuple[list[Any], list[Any]]:
    """The data files, oldest first, and the files that delete rows by position."""
    from pyiceberg.manifest import DataFileContent, FileFormat, read_manifest_list

    inputs: Any = _FileIO(locate)
    manifests = list(read_manifest_list(inputs.new_input(snapshot.manifest_list)))
    fetched = in_parallel(lambda each: each.fetch_manifest_entry(inputs), manifests, "Reading manifests", remote)
    entries = [entry for entries in fetched for entry in entries]
    entries.sort(key=lambda entry: (entry.sequence_number or 0, entry.data_file.file_path))
    data: list[Any] = []
    deletes: list[Any] = []
    for file in (entry.data_file for entry in entries):
        compact = "Rewrite its data files, which applies them."
        if file.content == DataFileContent.EQUALITY_DELETES:
            raise Unsupported(f"has equality delete files, which are not applied. {compact}")
        if file.file_format != FileFormat.PARQUET:
            if file.content == DataFileContent.DATA:
                raise Unsupported(f"has {file.file_format.name} data files, and only Parquet is read.")
            raise Unsupported(f"has deletion vectors or delete files in {file.file_format.name} format. {compact}")
        (data if file.content == DataFileContent.DATA else deletes).append(file)
    return data, deletes


def _deleted_rows(deletes: list[Any], locate: Resolve) -> dict[str, np.ndarray]:
    """The positions that the delete files name, by data file."""
    import pyarrow.parquet as pq

    positions = defaultdict(list)
    for file in deletes:
        table = pq.ParquetFile(pa.BufferReader(_InputFile(*locate(file.file_path)).read())).read(["file_path", "pos"])
        for path, rows in zip(
            *table.group_by("file_path").aggregate([("pos", "list")]).select(["file_path", "pos_list"])
        ):
            positions[path.as_py()].append(rows.values.to_numpy())
    return {path: distinct(*parts) for path, parts in positions.items()}


def _partition(file: Any, spec: Any, schema: Any, arrow_schema: pa.Schema) -> dict[str, pa.Scalar]:
    from pyiceberg.transforms import IdentityTransform

    names = {field.field_id: field.name for field in schema.fields}
    return {
        name: _array([file.partition[position]], arrow_schema.field(name).type)[0]
        for position, field in enumerate(spec.fields)
        if isinstance(field.transform, IdentityTransform) and (name := names.get(field.source_id))
    }


def _array(values: list[Any], kind: pa.DataType) -> pa.Array:
    if isinstance(kind, pa.BaseExtensionType):  # A UUID.
        values = [getattr(value, "bytes", value) for value in values]
    return pa.array(values, kind)


def _bounds(file: Any, fields: list[Any], arrow_schema: pa.Schema) -> dict[str, pa.Array]:
    """Those of times and integers, by which a filter also skips partitions such as day(time)."""
    bounds = {}
    for field in fields:
        kind = arrow_schema.field(field.name).type
        ends = [(side or {}).get(field.field_id) for side in (file.lower_bounds, file.upper_bounds)]
        # A column that was widened has bounds of its earlier type.
        if (pa.types.is_integer(kind) or pa.types.is_temporal(kind)) and all(
            end and len(end) == kind.byte_width for end in ends
        ):
            bounds[field.name] = pa.array([int.from_bytes(end or b"", "little", signed=True) for end in ends], kind)
    return bounds


def _field_ids(schema: Any, name_mapping: Any) -> FieldIds:
    """Files that were added as they are have no ids. The name mapping says which names stand for each."""
    from pyiceberg.io.pyarrow import schema_to_pyarrow

    names = {}
    pending = list(name_mapping)
    while pending:
        mapped = pending.pop()
        names[mapped.field_id] = mapped.names
        pending += mapped.fields

    def keys(field: pa.Field) -> list[int | str]:
        number = int(field.metadata[FIELD_ID])
        return [number, *names.get(number, ())]

    def has_default(field: pa.Field) -> bool:
        return schema.find_field(int(field.metadata[FIELD_ID])).initial_default is not None

    return FieldIds(schema_to_pyarrow(schema), keys, has_default)
