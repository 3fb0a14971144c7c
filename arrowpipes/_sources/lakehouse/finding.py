"""Finding the tables that a folder is, holds or lies in. Their folders also keep deleted and replaced rows."""

from __future__ import annotations

import glob
import posixpath
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from ..._storage.locations import resolve
from ..._storage.store import File, Store, scheme_of
from ..._util.parallel import in_parallel
from ..files.listed import Unclear, base_name, folder_of, path_of

DELTA, ICEBERG, HUDI = "Delta Lake", "Iceberg", "Hudi"
_LOG_FOLDERS = {DELTA: "_delta_log", ICEBERG: "metadata", HUDI: ".hoodie"}
_LOG_FILE = re.compile(r"/(?:(?P<delta>_delta_log/)|(?P<hudi>\.hoodie/)|metadata/[^/]+\.metadata\.json(?:\.gz)?$)")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
#: The folders in hf://datasets/owner/name, above which the Hub has no files.
_HUB_REPOSITORY_DEPTH = 3


class Unsupported(Exception):
    """Why a table can't be read right, as the rest of a sentence that begins with its name."""


class _InTable(Unclear):
    def with_glob(self, store: Store, folder: str) -> ValueError:
        return ValueError(f'{super().with_glob(store, folder)} With it, pass format="parquet".')


@dataclass(frozen=True)
class TableFolder:
    format: str
    store: Store
    path: str
    #: An Iceberg table's metadata file, where it was named.
    metadata: str | None = None
    #: The reader's `filesystem` and `storage_options`.
    filesystem: Any = None
    options: Any = field(default=None, repr=False)
    #: The id of the Iceberg schema to read with, where a state names one.
    schema_id: int | None = None

    @property
    def name(self) -> str:
        return self.store.name(self.path)

    def __str__(self) -> str:
        return f"the {self.format} table {self.name}"

    def place(self, location: str) -> tuple[Store, str]:
        """A file outside the table's folder. A log may lead neither to the local disk nor credentials elsewhere."""
        same_kind = scheme_of(location).rstrip("a") == scheme_of(self.name).rstrip("a")  # s3a is s3.
        store, path = resolve(location, self.filesystem, self.options if same_kind else None)
        if store.local and not self.store.local:
            raise Unsupported(f"is remote, but lists the local file {path}.")
        return store, path

    @property
    def remedy(self) -> str:
        if self.format == HUDI:
            return "Hudi tables are not read: export its current rows to Parquet."
        return "Pass the table's own folder as the whole source, and choose partitions with filter=."

    def refusal(self, subject: str) -> Unclear:
        return _InTable(f"{subject} {self}, whose files also hold deleted and replaced rows. {self.remedy}")


def table_of_metadata(file: File) -> TableFolder | None:
    """The Iceberg table that this is a metadata file of."""
    path = path_of(file)
    if not path.endswith(".metadata.json") or posixpath.basename(posixpath.dirname(path)) != "metadata":
        return None
    return TableFolder(ICEBERG, file.store, posixpath.dirname(posixpath.dirname(path)), metadata=file.path)


def tables_among(files: Iterable[File]) -> dict[str, TableFolder]:
    """The tables whose logs are among these files, by folder. Delta Lake goes first where a table has two logs."""
    tables: dict[str, TableFolder] = {}
    for file in files:
        if found := _LOG_FILE.search(path := f"/{path_of(file)}"):
            format = DELTA if found["delta"] else HUDI if found["hudi"] else ICEBERG
            folder = path[1 : found.start()]
            if format == DELTA or folder not in tables:
                tables[folder] = TableFolder(format, file.store, folder)
    return tables


def table_around(store: Store, folders: Iterable[str]) -> TableFolder | None:
    """A table that one of the folders is or lies in."""
    above = dict.fromkeys(parent for folder in folders for parent in _upwards(store, folder))
    candidates = [TableFolder(format, store, folder) for folder in above for format in _LOG_FOLDERS]
    found = map(_exists, candidates) if store.local else in_parallel(_exists, candidates, "Finding files", True)
    return next((table for table, exists in zip(candidates, list(found)) if exists), None)


def table_holding(files: Iterable[File]) -> TableFolder | None:
    """In a remote store each look is a request, so one file with a name as tables give stands for all."""
    by_store: dict[Store, set[str]] = {}
    for file in files:
        if file.store.local or (file.store not in by_store and _UUID.search(base_name(file))):
            by_store.setdefault(file.store, set()).add(folder_of(file))
    return next(filter(None, (table_around(store, sorted(folders)) for store, folders in by_store.items())), None)


def _upwards(store: Store, folder: str) -> Iterable[str]:
    """The folder and those above it, but for partitions, which hold no log."""
    shallowest = _HUB_REPOSITORY_DEPTH if store.name(folder).startswith("hf://") else 1
    while folder.strip("/") and len(folder.strip("/").split("/")) >= shallowest:
        parent, name = posixpath.split(folder)
        if store.local or "=" not in name:
            yield folder
        if parent == folder:
            return
        folder = parent


def _exists(table: TableFolder) -> bool:
    log = posixpath.join(table.path, _LOG_FOLDERS[table.format])
    try:
        if not table.store.is_folder(log):
            return False
        return table.format != ICEBERG or bool(table.store.glob(f"{glob.escape(log)}/*.metadata.json*"))
    except (OSError, ValueError):  # Credentials may reach no higher than the folder that was named.
        return False
