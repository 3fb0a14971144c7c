"""Telling a file's format from its name or its first bytes."""

from __future__ import annotations

import posixpath

from .entry import BadFile, truncated
from .ipc_messages import CONTINUATION
from .store import File

BINARY = {"parquet": "parquet", "arrow": "arrow", "ipc": "arrow", "feather": "arrow"}
TEXT = ("csv", "tsv", "jsonl", "json")
_SUFFIXES = {**BINARY, "parq": "parquet", "pq": "parquet", "arrows": "arrow"}
_MAGIC = {
    b"PAR1": "parquet",
    b"PARE": "parquet",
    b"ARROW1": "arrow",
    b"FEA1": "feather-v1",
    CONTINUATION: "arrow-stream",
    b"version https://git-lfs": "lfs",
}


def is_text(format: str) -> bool:
    return format in TEXT


def suffix(name: str) -> str:
    return posixpath.splitext(name)[1][1:].lower()


def format_by_name(name: str) -> str | None:
    if format := _SUFFIXES.get(suffix(name)):
        return format
    from .text import format_of

    return format_of(name)


def sniff(head: bytes) -> str | None:
    for magic, format in _MAGIC.items():
        if head.startswith(magic):
            return format
    # Before Arrow 0.15 a stream began with its schema's padded length, then a short flatbuffer offset.
    length, root = int.from_bytes(head[:4], "little"), int.from_bytes(head[4:8], "little")
    return "arrow-stream" if length % 8 == 4 and length < 1 << 26 and root in (4, 12, 16, 20) else None


def unrecognised(file: File, head: bytes) -> BadFile:
    if sniff(head) == "lfs":
        return BadFile(f"{file.name} is a Git LFS pointer, not the data. Run `git lfs pull` in its repository.")
    if any(magic.startswith(head) for magic in _MAGIC):
        return truncated(file, f"it has only {file.size} bytes")
    if head.lstrip().lower().startswith((b"<!doctype", b"<html", b"<?xml")):
        return BadFile(f"{file.name} is a web page, not the data. Download it again from the address of the raw file.")
    return BadFile(
        f"{file.name} is neither Parquet nor Arrow: it starts with {head[:16]!r}. If it is text, pass format= as one "
        f"of {TEXT}; if it is compressed as a whole, unpack it."
    )
