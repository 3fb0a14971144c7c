"""Noticing that a mapped file was written to. A map shows the file as it is now, and rows are copied out of it late."""

from __future__ import annotations

import os
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple, TypeVar

from ..._arrow.rows import Rows
from ..._storage.store import File
from ..entry import changed

T = TypeVar("T")
#: The time between two looks, which keeps them to about a hundredth of it.
PAUSE_SECONDS, PAUSE_SECONDS_A_FILE = 2e-3, 2e-4
_noted: ContextVar[list[MappedFile] | None] = ContextVar("noted", default=None)
_lending = ContextVar("lending", default=False)


class MappedFile(NamedTuple):
    file: File
    inode: int

    def check(self) -> None:
        """A file that was removed, or replaced by another, lives on unchanged in its maps."""
        try:
            now = os.stat(self.file.path)
        except OSError:
            return
        if now.st_ino == self.inode and (now.st_size, str(now.st_mtime_ns)) != (self.file.size, self.file.stamp):
            raise changed(self.file)


@contextmanager
def noting_maps(files: list[MappedFile]) -> Iterator[None]:
    """Appends the files that this thread maps, through however many views."""
    token = _noted.set(files)
    try:
        yield
    finally:
        _noted.reset(token)


@contextmanager
def lending(allowed: bool = True) -> Iterator[None]:
    """Cursors opened in it may give read-only, unaligned views of a file. The caller copies their rows out."""
    token = _lending.set(allowed)
    try:
        yield
    finally:
        _lending.reset(token)


def may_lend() -> bool:
    return _lending.get()


def note_map(file: File) -> None:
    """A file without a stamp is a copy in the cache, which is never written to, and may be made again at any time."""
    if file.stamp and (files := _noted.get()) is not None:
        files.append(MappedFile(file, os.stat(file.path).st_ino))


def note_again(files: Iterable[MappedFile]) -> None:
    """For maps that were kept."""
    if (noted := _noted.get()) is not None:
        noted += files


class MapWatch:
    """The files whose maps a pass is using."""

    def __init__(self) -> None:
        self._users: dict[MappedFile, weakref.WeakSet[object]] = {}
        self._lock = threading.Lock()

    def add(self, files: Iterable[MappedFile], user: object) -> None:
        """Watches the files for as long as `user` lives, and looks once more after that."""
        with self._lock:
            for file in files:
                if file not in self._users:
                    self._users[file] = weakref.WeakSet()
                self._users[file].add(user)

    def during(self, take: Callable[[], Rows]) -> Rows:
        """Watches the files whose maps the rows that `take` gives may lie in."""
        files: list[MappedFile] = []
        with noting_maps(files):
            rows = take()
        if files and rows.frame.chunks:
            self.add(files, rows.frame.chunks[0])
        return rows

    def guard(self, items: Iterator[T]) -> Iterator[T]:
        """Looks before an item is made, since a map of a shortened file ends the process, and before it is given."""
        now, due, held = time.monotonic, 0.0, []
        while True:
            if self._users and now() >= due:
                due = self._check()
            try:
                held.append(next(items))
            except StopIteration:
                break
            if self._users and now() >= due:
                due = self._check()
            yield held.pop()  # a suspended generator must not keep the item alive
        self._check()

    def _check(self) -> float:
        """Returns when to look again."""
        with self._lock:
            files = list(self._users)
            for unused in [file for file, users in self._users.items() if not users]:
                del self._users[unused]
        for file in files:
            file.check()
        return time.monotonic() + PAUSE_SECONDS + PAUSE_SECONDS_A_FILE * len(files)
