"""A source with a row for each image, clip or video of a folder. A video is given by its path alone."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from ..._arrow.digests import digest
from ..._arrow.features import FILE, with_features
from ..._arrow.memory import arrow_integers
from ..._formats.entry import BadFile, changed
from ..._plan.ranges import offsets_of
from ..._storage.store import File
from ..files.listed import path_of
from ..plugin import Source
from .columns import FEATURES, MOST_BYTES, block_counts, block_rows, file_array, printable
from .formats import IMAGES, VIDEOS, format_of_name

#: What a path is taken to hold, wherever the folder lies. The order of rows depends on it.
_PATH_BYTES = 128


class FolderSource(Source):
    """`file_columns` have a file, a list of files or None for each row. `others` are known without reading those."""

    #: The `Listing` that its files came from.
    listing: Any = None
    #: The classes that its fingerprint holds.
    classes: Sequence[str] = ()

    def __init__(
        self,
        file_columns: Mapping[str, Sequence[Any]],
        others: Mapping[str, Any],
        features: Mapping[str, Any],
        fingerprint: str,
    ) -> None:
        #: Why each row of the metadata was left out, by the path that it names.
        self.skipped: dict[str, str] = {}
        self._others = dict(others)
        self.file_columns: dict[str, _FileColumn] = {}
        files: list[File] = []
        for name, values in file_columns.items():
            own = files_among(values)
            self.file_columns[name] = _FileColumn(values, own, len(files))
            files += own
        self.files = _FileList(files)
        rows = len(next(iter(file_columns.values())))
        row_bytes = max(1, sum(column.bytes for column in self.file_columns.values()) // rows)
        self._block_rows = block_rows(rows, row_bytes)
        schema = pa.schema({name: column.type for name, column in (self.file_columns | self._others).items()})
        super().__init__(
            with_features(schema, {**features, **{name: each.feature for name, each in self.file_columns.items()}}),
            block_counts(rows, self._block_rows),
            fingerprint=digest(fingerprint, self.files.sizes),
            row_bytes=row_bytes,
        )
        self.remote = any(not store.local for store in self.files.stores)
        self.revision = digest("\0".join(file.identity + file.stamp for file in files))

    def read(self, block: int, rows: np.ndarray, columns: list[str]) -> dict[str, Any]:
        numbers = block * self._block_rows + rows
        known = {name: self._others[name].take(arrow_integers(numbers)) for name in columns if name in self._others}
        return known | {
            name: self.file_columns[name].read(self.files, numbers) for name in columns if name not in known
        }

    def videos(self) -> list[File]:
        return [file for column in self.file_columns.values() for file in self.files.at(column.videos)]

    def locate(self, block: int, row: int) -> tuple[str | None, int]:
        """The row's first file."""
        number = block * self._block_rows + row
        for column in self.file_columns.values():
            if column.counts[number] > 0:
                return self.files.at(column.firsts[number : number + 1])[0].name, 0
        return None, number


def files_among(values: Iterable[Any]) -> list[File]:
    """Of a column whose rows are files, lists of files or None."""
    files: list[File] = []
    for value in values:
        if isinstance(value, list):
            files += filter(None, value)
        elif value:
            files.append(value)
    return files


class _FileColumn:
    """Each row is a run of the source's files, which have this column's from `start` on."""

    def __init__(self, values: Sequence[Any], files: list[File], start: int) -> None:
        self._has_lists = any(isinstance(value, list) for value in values)
        self._valid = np.array([value is not None for value in values])
        self.counts = self._valid.astype(np.int64)
        self.type = FILE
        self.feature: dict[str, Any] = FEATURES[format_of_name(path_of(files[0])) or IMAGES] if files else {}
        #: The numbers of its files, if they are videos.
        self.videos = range(start, start + len(files) * (self.feature == FEATURES[VIDEOS]))
        if self._has_lists:
            self.counts = np.array([len(value or ()) for value in values], np.int64)
            self.type, self.feature = pa.list_(FILE), {"_type": "List", "feature": self.feature}
        offsets = offsets_of(self.counts)
        self.firsts = start + offsets[:-1]
        held = np.array([_PATH_BYTES if self.videos else file.size for file in files], np.int64)
        self.bytes = int(held.sum())
        sizes = np.diff(offsets_of(held)[offsets])
        if sizes.max() > MOST_BYTES:
            name = files[offsets[sizes.argmax()]].name
            raise BadFile(f"{name} is larger than the limit of 2 GiB a file, or a row's list of files. Split it.")

    def read(self, all_files: _FileList, rows: np.ndarray) -> pa.Array | pa.ChunkedArray:
        is_plain = not self._has_lists and self._valid[rows].all()
        if is_plain and (self.videos or all_files.sizes[self.firsts[rows]].sum() <= MOST_BYTES):
            files = all_files.at(self.firsts[rows])
            return file_array(
                None if self.videos else list(map(_contents, files)), [printable(each.name) for each in files]
            )
        values: list[Any] = [None] * len(rows)
        for at, row in enumerate(rows.tolist()):
            if self._valid[row]:
                files = all_files.at(range(self.firsts[row], self.firsts[row] + self.counts[row]))
                stored = [
                    {"bytes": None if self.videos else _contents(file), "path": printable(file.name)} for file in files
                ]
                values[at] = stored if self._has_lists else stored[0]
        return pa.array(values, self.type)


class _FileList:
    """Files in a few arrays. A million Python objects would be copied into each worker as it counts references."""

    def __init__(self, files: Sequence[File]) -> None:
        self.stores = list({id(file.store): file.store for file in files}.values())
        places = {id(store): place for place, store in enumerate(self.stores)}
        self._store = np.array([places[id(file.store)] for file in files], np.int32)
        self.sizes = np.array([file.size for file in files], np.int64)
        texts = [f"{file.path}\0{file.stamp}".encode(errors="surrogateescape") for file in files]
        self._ends = np.cumsum([0, *map(len, texts)])
        self._texts = b"".join(texts)

    def __len__(self) -> int:
        return len(self.sizes)

    def at(self, numbers: Iterable[int]) -> list[File]:
        files = []
        for number in numbers:
            text = self._texts[self._ends[number] : self._ends[number + 1]]
            path, _, stamp = text.decode(errors="surrogateescape").partition("\0")
            files.append(File(self.stores[self._store[number]], path, int(self.sizes[number]), stamp))
        return files


def _contents(file: File) -> bytes:
    if not file.store.local:
        return file.read(0, file.size)
    try:
        data = file.read(0, file.size)
        if not file.is_still(os.stat(file.path)):
            raise changed(file)
        return data
    except FileNotFoundError:
        if os.path.islink(file.path):
            raise BadFile(f"{file.name} is a link to a file that is not there. Fetch it, or remove the link.") from None
        raise changed(file, "has been removed") from None
