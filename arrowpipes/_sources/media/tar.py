"""Where the members of a tar file lie."""

from __future__ import annotations

import io
import re
import tarfile
from collections.abc import Iterator
from typing import Any

from ..._formats.detect import impostor
from ..._formats.entry import BadFile, damaged, truncated
from ..._storage.store import File
from ..._util import budgets

_RECORD = tarfile.BLOCKSIZE
#: Of a file or of POSIX's notes on one, whose name has no prefix.
_USUAL_HEADER = re.compile(
    rb"(?s)(?P<name>.{100}).{24}(?P<size>[0-7]{11})[ \0].{12}(?P<checksum>[0-7]{6})\0 (?P<type>[0x]).{188}\0.{166}"
)
#: The types of the members that describe others.
_READ_WHOLE = b"xXgLK"
_COMPRESSED = re.compile(rb"\x1f\x8b|BZh[1-9]1AY|\xfd7zXZ\x00|\x28\xb5\x2f\xfd")


def members(file: File) -> Iterator[tuple[str, int, int]]:
    """Each regular file's name, start and size. A hard link has its target's. Archives may be joined end to end."""
    by_name: dict[str, tuple[int, int]] = {}
    for info in _headers(file):
        if info.issym() or info.issparse():
            raise BadFile(
                f"{file.name} holds {info.name} as a link or a sparse file, whose bytes can't be read in place. "
                "Pack it again with `tar --dereference`, and without `--sparse`."
            )
        if info.islnk():
            if info.linkname not in by_name:
                raise damaged(file.name, f"{info.name} is a link to {info.linkname}, which it lacks")
            yield info.name, *by_name[info.linkname]
        elif info.isreg() and not info.name.endswith("/"):
            by_name[info.name] = info.offset_data, info.size
            yield info.name, info.offset_data, info.size


def _headers(file: File) -> Iterator[tarfile.TarInfo]:
    """`tarfile` ends in silence at a bad or missing header, so each archive must be seen to end with zeros."""
    with io.BufferedReader(file.open([(0, file.size)])) as stream:
        position = 0
        while True:
            stream.seek(position)
            try:
                archive = tarfile.TarFile(fileobj=stream, tarinfo=_Header, encoding="utf-8", errors="backslashreplace")
                for info in iter(archive.next, None):
                    if info.size < 0 or archive.offset > file.size:
                        raise tarfile.ReadError
                    yield info
                    position = archive.offset
                    archive.members.clear()  # type: ignore[attr-defined]  # It would keep every header.
            except (tarfile.TarError, ValueError, RecursionError):
                raise _fault(file, position) from None
            end = position
            position = _after_zeros(stream, end)
            if position < end + _RECORD:
                raise _fault(file, end)
            if position >= file.size:
                return


def _after_zeros(stream: io.BufferedReader, position: int) -> int:
    stream.seek(position)
    while chunk := stream.read(budgets.LEAST_WORK):
        if rest := chunk.lstrip(b"\0"):
            return position + len(chunk) - len(rest)
        position += len(chunk)
    return position


class _Header(tarfile.TarInfo):
    @classmethod
    def frombuf(cls, buf: Any, encoding: str, errors: str) -> Any:
        """Of the usual headers, only the name and the size. Owners, modes and times would double the time."""
        usual = _USUAL_HEADER.match(buf)
        # The checksum is that of a header with spaces in its place.
        if usual and int(usual["checksum"], 8) == sum(buf.translate(None, b"\0")) - sum(buf[148:156]) + 8 * ord(" "):
            info = cls(usual["name"].partition(b"\0")[0].decode(encoding, errors))
            info.size, info.type = int(usual["size"], 8), usual["type"]
        else:
            info = super().frombuf(buf, encoding, errors)
        if info.size < 0 or (info.size > budgets.LARGEST_DESCRIPTION and info.type in _READ_WHOLE):
            raise tarfile.ReadError
        return info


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
