"""The columns that metadata.csv, metadata.jsonl or metadata.parquet add to a folder's files."""

from __future__ import annotations

import posixpath
import re
import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ..._arrow import kinds
from ..._storage.store import File
from ..._util.warn import warn
from ..files.assembling import open_files
from ..files.listed import Listed, folder_of, path_of, some_names
from ..request import Request
from .folder import files_among
from .formats import IMAGES, format_of_name

KEY = "file_name"
#: As in `datasets`, mask_file_name gives the column mask, and mask_file_names a list of files under that name.
_FILE_COLUMN = re.compile(r"(.+_)?file_names?")


class Joined(NamedTuple):
    #: Each row's own file, from `file_name`; None where there is no such column. A file may come several times.
    files: list[File] | None
    #: For the other columns that name files, each row's file, list of files or None.
    file_columns: dict[str, list[Any]]
    columns: pa.Table
    fingerprint: str
    revision: str
    #: Why each row that names no file was left out.
    skipped: dict[str, str]


class _Metadata:
    """The rows of the metadata files, and the files that they name."""

    def __init__(self, listed: list[Listed], options: dict[str, Any], all_media: Sequence[File]) -> None:
        self.source, _ = open_files(listed, Request(format_options=options))
        self.table = self.source.take(np.arange(self.source.starts[-1])).table()
        self._folders = [folder_of(part.file) for part in self.source.parts for _ in range(part.rows)]
        self._media = {_plain(path_of(file)): file for file in all_media}
        #: Why each row is left out, by the path that it names.
        self.skipped: dict[str, str] = {}
        self.bad_rows: set[int] = set()

    def names_media(self, column: str) -> bool:
        """A column such as original_file_name may be mere text."""
        values = self.table[column]
        if not _FILE_COLUMN.fullmatch(column) or not kinds.is_text(getattr(values.type, "value_type", values.type)):
            return False
        named = ((row, name) for row, value in enumerate(values.to_pylist()) for name in _as_list(value))
        return any(self._path(row, name) in self._media for row, name in named)

    def files_of(self, column: str) -> list[Any]:
        """Only the row's own file must be named."""
        files: list[Any] = []
        for row, value in enumerate(self.table[column].to_pylist()):
            if isinstance(value, list):
                files.append([self._find(row, name) for name in value])
            elif value or column == KEY:
                files.append(self._find(row, value))
            else:
                files.append(None)
        return files

    def _path(self, row: int, name: str | None) -> str:
        return _plain(posixpath.join(self._folders[row], name or ""))

    def _find(self, row: int, name: str | None) -> File | None:
        path = self._path(row, name)
        if path not in self._media:
            where = self.source.locate_number(row)
            self.skipped[path] = f"{where} names {name!r}, which is not among the files."
            self.bad_rows.add(row)
        return self._media.get(path)


def join_metadata(files: Sequence[File], listed: list[Listed], request: Request, all_media: Sequence[File]) -> Joined:
    """`files` are those of the split that is read. The metadata may name any of `all_media`."""
    options = dict(request.format_options or {})
    chosen = options.pop("file_columns", None)
    metadata = _Metadata(listed, options, all_media)
    table = metadata.table
    others = [name for name in table.schema.names if name != KEY and (chosen is None or name in chosen)]
    named = {name: metadata.files_of(name) for name in others if metadata.names_media(name)}
    has_key = KEY in table.schema.names and kinds.is_text(table[KEY].type)
    if not has_key and not named:
        raise ValueError(
            f"{listed[0].file.name} needs a column {KEY!r} with each file's path from its folder, but has only "
            f"{table.schema.names}. To read it as a table, pass its path."
        )
    own = metadata.files_of(KEY) if has_key else None
    _report(list(metadata.skipped.values()), request.skip_bad_files)

    good_rows = [row for row in range(len(table)) if row not in metadata.bad_rows]
    rows: list[int | None]
    if own is None:
        paths = {file.path for file in files}
        rows = [row for row in good_rows if not paths.isdisjoint(_paths(each[row] for each in named.values()))]
    else:
        mentioned = _paths(value for values in [own, *named.values()] for value in values)
        own, rows = _by_file(files, own, good_rows, mentioned, listed)
    if not rows:
        raise ValueError(f"No row of {some_names([item.file for item in listed])} names a file that is read.")
    plural = (format_of_name(path_of(files[0])) or IMAGES).replace("folder", "s")
    file_columns = {
        name.rpartition(f"_{KEY}")[0] or plural: [None if row is None else values[row] for row in rows]
        for name, values in named.items()
    }
    columns = table.drop_columns([*named, KEY] if has_key else list(named))
    columns = columns.take(pa.array(rows, pa.int64())).combine_chunks()
    source = metadata.source
    return Joined(own, file_columns, columns, source.fingerprint, source.revision, metadata.skipped)


def _by_file(
    files: Sequence[File], own: list[Any], good_rows: list[int], mentioned: set[str], listed: list[Listed]
) -> tuple[list[File], list[int | None]]:
    """The rows in the order of their files. A file that no row mentions has a row of nulls."""
    rows_of: dict[str, list[int | None]] = {file.path: [] for file in files}
    for row in good_rows:
        rows_of.get(own[row].path, []).append(row)
    undescribed = [file for file in files if file.path not in mentioned]
    if undescribed:
        shown = some_names(undescribed)
        warn(f"No row of {some_names([item.file for item in listed])} names {shown}, so their columns are null.")
    for file in undescribed:
        rows_of[file.path] = [None]
    return [file for file in files for _ in rows_of[file.path]], [row for file in files for row in rows_of[file.path]]


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _paths(values: Any) -> set[str]:
    return {file.path for file in files_among(values)}


def _plain(path: str) -> str:
    """One spelling, whether the metadata was written on Windows or the files on macOS, which splits off accents."""
    return unicodedata.normalize("NFC", posixpath.normpath(path.replace("\\", "/")))


def _report(reasons: list[str], skip: bool) -> None:
    if reasons and not skip:
        raise FileNotFoundError(f'{reasons[0]} To leave such rows out ({len(reasons):,}), pass on_bad_file="skip".')
    if reasons:
        warn(f"Skipped {len(reasons):,} rows of metadata. The first: {reasons[0]}")
