"""Where files live: the local disk here, anything else behind the same questions."""

from __future__ import annotations

import glob
import os
import platform
import re
import stat
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

Range = tuple[int, int]
WILDCARD = re.compile(r"[*?\[]")
_HOST = platform.node()


@dataclass(frozen=True, repr=False)
class File:
    """A file as it was when it was listed."""

    store: Store
    path: str
    size: int
    #: Modification time in nanoseconds or an ETag; empty if the store gives neither.
    stamp: str
    #: For a local file: the host that listed it, its inode, and when that last changed.
    inode: tuple[str, int, int] | None = field(default=None, compare=False, kw_only=True)

    @property
    def name(self) -> str:
        """For messages: it never holds credentials."""
        return self.store.name(self.path)

    @property
    def identity(self) -> str:
        """For keys: unlike the name, it tells apart URLs that differ only in their query."""
        return self.store.identity(self.path)

    def is_still(self, status: os.stat_result) -> bool:
        """Whether a local file with this status is the one that was listed, as it was then."""
        if status.st_size != self.size or str(status.st_mtime_ns) != self.stamp:
            return False
        if self.inode is None:
            return True
        # Each alone may differ for the same file: chmod moves the time, and FUSE mounts give out new inodes.
        host, inode, changed = self.inode
        return host != _HOST or status.st_ino == inode or status.st_ctime_ns == changed

    def open(self, ranges: Sequence[Range] = ()) -> pa.NativeFile:
        """Open for random access. `ranges` of (start, stop) say what will be read, so a store can fetch ahead."""
        return self.store.open(self, ranges)

    def read(self, start: int, stop: int) -> bytes:
        """The bytes from `start` to `stop`, cut to the file's size."""
        start, stop = max(start, 0), min(stop, self.size)
        return self.store.read(self, start, stop) if start < stop else b""

    def __repr__(self) -> str:
        return f"File({self.name!r}, size={self.size})"


class Store:
    """The local disk, and the base of the other stores. All are picklable, and connect again after a fork."""

    local = True
    #: Whether every read fails if the file has changed, so that nobody need ask first.
    checks_reads = False

    def stat(self, path: str) -> File | None:
        """The file at `path`, or None if there is no file."""
        try:
            status = os.stat(path)
        except (FileNotFoundError, NotADirectoryError):
            return None
        return self._file(os.path.abspath(path), status) if stat.S_ISREG(status.st_mode) else None

    def is_folder(self, path: str) -> bool:
        return os.path.isdir(path)

    def subfolders(self, folder: str) -> list[str]:
        """The names of the folders directly in `folder`, in no order."""
        return [entry.name for entry in os.scandir(folder) if entry.is_dir()]

    def walk(self, folder: str) -> list[File]:
        """Every file under `folder`, in no order. A broken link is listed, so that it fails when it is read."""
        return list(self._walk(os.path.abspath(folder), frozenset()))

    def glob(self, pattern: str) -> list[File]:
        """The files that match `*`, `?`, `[..]` and `**`, in no order."""
        files = (self._stat_or_link(path) for path in set(glob.iglob(pattern, recursive=True)))
        return [file for file in files if file]

    def name(self, path: str) -> str:
        """`path` as a message should show it."""
        return path

    def identity(self, path: str) -> str:
        return self.name(path)

    def open(self, file: File, ranges: Sequence[Range]) -> pa.NativeFile:
        return pa.OSFile(os.fsencode(file.path))  # A name need not be UTF-8.

    def read(self, file: File, start: int, stop: int) -> bytes:
        with open(file.path, "rb") as handle:
            handle.seek(start)
            return handle.read(stop - start)

    def put(self, path: str, data: bytes) -> None:
        """Writes a whole file, and its folders. It lasts once this returns, but a kill before may leave a part."""
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "wb") as handle:
            handle.write(data)
            handle.flush()
            os.fsync(handle.fileno())
        sync(os.path.dirname(path))

    def remove(self, path: str) -> None:
        os.unlink(path)
        sync(os.path.dirname(path))

    def _file(self, path: str, status: os.stat_result) -> File:
        inode = _HOST, status.st_ino, status.st_ctime_ns
        return File(self, path, status.st_size, str(status.st_mtime_ns), inode=inode)

    def _stat_or_link(self, path: str) -> File | None:
        file = self.stat(path)
        if file is None and os.path.islink(path) and not os.path.exists(path):
            return self._file(os.path.abspath(path), os.lstat(path))
        return file

    def _walk(self, folder: str, ancestors: frozenset[str]) -> Iterator[File]:
        real = os.path.realpath(folder)
        if real in ancestors:  # a loop of links
            return
        for entry in list(os.scandir(folder)):
            if entry.is_dir():
                yield from self._walk(entry.path, ancestors | {real})
            elif entry.is_file(follow_symlinks=False):
                try:
                    yield self._file(entry.path, os.stat(entry.path))
                except FileNotFoundError:  # removed since it was listed
                    continue
            elif file := self._stat_or_link(entry.path):
                yield file

    def __eq__(self, other: object) -> bool:
        return self is other or (self.local and type(other) is Store)

    def __hash__(self) -> int:
        return hash(type(self))


def scheme_of(location: str) -> str:
    """The URL scheme in lower case, or "" for a plain path."""
    match = re.match(r"([A-Za-z][A-Za-z0-9+.-]+)://", location)
    return match[1].lower() if match else ""


def sync(path: str) -> None:
    is_folder = os.path.isdir(path)
    try:
        descriptor = os.open(path, os.O_RDONLY if is_folder else os.O_RDWR)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError:
        if not is_folder:  # not every system syncs folders
            raise
