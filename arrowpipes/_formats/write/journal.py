"""A folder on any store that gets its shards a few at a time, and a record of how far that has come.

A marker stops every reader until the end. Stores can't all rename, so two files take turns to hold the record: if a
kill tears one, the other still holds.
"""

from __future__ import annotations

import json
import os
import posixpath
import re
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from ..._storage.store import File, Store
from .folder import check_replaceable
from .swap import DATA_SUFFIXES, MARKER, undo_killed_swaps

VERSION = 1
_SLOTS = (".arrowpipes-progress-0", ".arrowpipes-progress-1")
_EXPLANATION = b"A write to this folder has not finished. Run the job that writes it again, and it goes on.\n"


@dataclass(frozen=True)
class Record:
    format: str
    #: The loader's state after the finished shards' rows. None without a loader.
    state: Mapping[str, Any] | None
    #: The files that the shards replace at the end, and what keeps the shards' names apart from theirs.
    old: list[str]
    tag: str
    #: The sizes of the finished shards, and their schema in base 64.
    sizes: list[int] = field(default_factory=list)
    schema: str | None = None
    finished: bool = False
    #: The later of the two files has the higher number.
    number: int = 0
    #: The run that wrote it.
    run: str = ""

    def name(self, shard: int) -> str:
        return f"part-{shard:05d}{self.tag}.{self.format}"

    @property
    def shards(self) -> dict[str, int]:
        return {self.name(shard): size for shard, size in enumerate(self.sizes)}


class Journal:
    """One process keeps the record. Any may add shards."""

    def __init__(self, store: Store, folder: str, format: str) -> None:
        self.store = store
        self._folder = folder
        self._format = format
        self._name = store.name(folder)
        self._marker = MARKER + format

    def path(self, name: str) -> str:
        return posixpath.join(self._folder, name)

    def is_marked(self) -> bool:
        return self.store.stat(self.path(self._marker)) is not None

    def find(self, state: Mapping[str, Any] | None, suits: Callable[[Any], bool], overwrite: bool) -> Record:
        """The record to go on from, if its state `suits` the loader, or else a new one that begins at `state`."""
        if self.store.local:
            undo_killed_swaps([self._folder])
        files = self._data_files()
        latest = self._latest()
        if latest and latest.format == self._format and suits(latest.state):
            if self._marker in files and state is None:  # it can only start again
                check_replaceable(self._name, latest.old, overwrite)
                return replace(latest, sizes=[], schema=None, finished=False)
            if self._marker in files:
                self._check_shards(latest, files)
                return latest
            if state and latest.finished and latest.shards == files and not overwrite:
                return latest
        elif latest and not latest.finished and MARKER + latest.format in files and not overwrite:
            raise FileExistsError(
                f"{self._name} holds an unfinished write of other data, by another chain or in another format. To go "
                "on with it, build the loader and the writer as they were. To start again, pass overwrite=True."
            )
        check_replaceable(self._name, sorted(files), overwrite)
        old = sorted(set(files) - {self._marker})
        tag = f"-{os.urandom(4).hex()}" if old else ""
        return Record(self._format, state, old, tag, number=latest.number if latest else 0)

    def begin(self, record: Record) -> Record:
        """The record comes first, so that no marker ever stands beside that of an earlier write."""
        record = self._store(replace(record, run=os.urandom(8).hex()))
        if not self.is_marked():
            self.store.put(self.path(self._marker), _EXPLANATION)
        return record

    def check_own(self, record: Record) -> None:
        latest = self._latest()
        if latest is None or (latest.run, latest.number) != (record.run, record.number):
            raise RuntimeError(f"Another job has begun to write to {self._name}, or has cleared it, so this one stops.")

    def commit(self, record: Record) -> Record:
        self.check_own(record)
        return self._store(record)

    def publish(self, record: Record) -> None:
        """Removes the earlier data, what killed runs had begun, and last the marker."""
        files = self._data_files()
        shards = record.shards
        self._check_shards(record, files)
        own = re.compile(rf"part-\d+{re.escape(record.tag)}\.{self._format}")
        for name in files.keys() - shards.keys():
            if name in record.old or own.fullmatch(name):
                self.store.remove(self.path(name))
        if self._marker in files:
            self.store.remove(self.path(self._marker))

    def _check_shards(self, record: Record, files: dict[str, int]) -> None:
        for name, size in record.shards.items():
            if files.get(name) != size:
                raise OSError(
                    f"{self.store.name(self.path(name))} is missing, or has changed since it was written. Put it "
                    "back, or remove the folder to start again."
                )

    def _data_files(self) -> dict[str, int]:
        """The size of each, by its path within the folder."""
        if self.store.stat(self._folder):
            raise NotADirectoryError(f"Cannot write shards to {self._name}: it is a file. Name a folder.")
        files = self.store.walk(self._folder) if self.store.is_folder(self._folder) else []
        sizes = {self._within(file): file.size for file in files if file.path.lower().endswith(DATA_SUFFIXES)}
        return {name: size for name, size in sizes.items() if not re.search(r"(^|/)[._]", name)}

    def _within(self, file: File) -> str:
        return file.path.lstrip("/").removeprefix(self._folder.lstrip("/")).replace(os.sep, "/").lstrip("/")

    def _store(self, record: Record) -> Record:
        record = replace(record, number=record.number + 1)
        self.store.put(
            self.path(_SLOTS[record.number % 2]), json.dumps({"version": VERSION, **asdict(record)}).encode()
        )
        return record

    def _latest(self) -> Record | None:
        records = []
        for file in filter(None, (self.store.stat(self.path(slot)) for slot in _SLOTS)):
            text = file.read(0, file.size)
            try:
                fields = json.loads(text)
            except ValueError:  # torn
                continue
            if fields.pop("version", None) != VERSION:
                raise ValueError(f"{file.name} has a format that this release doesn't read. Upgrade arrowpipes.")
            records.append(Record(**fields))
        return max(records, key=lambda record: record.number, default=None)
