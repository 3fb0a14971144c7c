"""Where the members of a tar file lie."""

from __future__ import annotations

import re
import tarfile
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..._formats.detect import impostor
from ..._formats.entry import BadFile, damaged, truncated
from ..._storage.store import File
from ..._util import budgets

_RECORD = tarfile.BLOCKSIZE
_COMPRESSED = re.compile(rb"\x1f\x8b|BZh[1-9]1AY|\xfd7zXZ\x00|\x28\xb5\x2f\xfd")


class Member(NamedTuple):
    name: str
    start: int
    size: int


def members(file: File) -> Iterator[Member]:
    """The regular files, in order. A hard link has its target's bytes. Archives may be joined end to end."""
    by_name: dict[str, Member] = {}
    for info in _headers(file):
        if info.issym() or info.issparse():
            raise BadFile(
                f"{file.name} holds {info.name} as a link or a sparse file, whose bytes can't be read in place. "
                "Pack it again with `tar --dereference`, and without `--sparse`."
            )
        if info.islnk():
            if info.linkname not in by_name:
                raise damaged(file.name, f"{info.name} is a link to {info.linkname}, which it lacks")
            yield by_name[info.linkname]._replace(name=info.name)
        elif info.isreg():
            by_name[info.name] = Member(info.name, info.offset_data, info.size)
            yield by_name[info.name]


def _headers(file: File) -> Iterator[tarfile.TarInfo]:
    """`tarfile` ends in silence at a bad or missing header, so each archive must be seen to end with zeros."""
    with file.open([(0, file.size)]) as handle:
        position = 0
        while True:
            handle.seek(position)
            try:
                archive = tarfile.TarFile(fileobj=_Bounded(handle), encoding="utf-8", errors="backslashreplace")
                for info in iter(archive.next, None):
                    if info.size < 0:
                        raise tarfile.ReadError
                    yield info
                    position = archive.offset
            except (tarfile.TarError, ValueError, RecursionError):
                raise _fault(file, position) from None
            if handle.read_at(_RECORD, position) != bytes(_RECORD):
                raise _fault(file, position)
            while padding := handle.read_at(min(budgets.SMALL_STEP, file.size - position), position):
                position += len(padding) - len(padding.lstrip(b"\0"))
                if padding.count(0) < len(padding):
                    break
            else:
                return


class _Bounded:
    """A damaged header may ask `tarfile` to read terabytes."""

    def __init__(self, handle: Any) -> None:
        self._handle, self.seek, self.tell = handle, handle.seek, handle.tell

    def read(self, size: int) -> bytes:
        return self._handle.read(min(size, budgets.LARGEST_DESCRIPTION))


def _fault(file: File, position: int) -> BadFile:
    """Why nothing can be read from `position` on."""
    head = file.read(0, _RECORD)
    if not position and _COMPRESSED.match(head):
        return BadFile(
            f"{file.name} is compressed as a whole, so a sample can't be read without all before it. "
            "Decompress it to a plain .tar, as with gunzip."
        )
    if not position and head[257:262] != b"ustar" and (error := impostor(file, head)):
        return error
    if file.read(file.size - _RECORD, file.size) != bytes(_RECORD) or position >= file.size:
        return truncated(file, f"it has {file.size:,} bytes, and lacks the zeros that end a tar file")
    return damaged(file.name, f"there is no tar header at byte {position:,}")
