"""Telling a file's format from its name or its first bytes."""

from __future__ import annotations

import posixpath
import re

from .._storage.store import File
from .entry import BadFile, truncated
from .ipc.messages import CONTINUATION

BINARY = {"parquet": "parquet", "arrow": "arrow", "ipc": "arrow", "feather": "arrow"}
TEXT = ("csv", "tsv", "jsonl", "json", "text")
_TEXT_SUFFIXES = {"csv": "csv", "tsv": "tsv", "jsonl": "jsonl", "ndjson": "jsonl", "json": "json"}
_SUFFIXES = {**BINARY, **_TEXT_SUFFIXES, "parq": "parquet", "pq": "parquet", "arrows": "arrow"}
_ARCHIVES = ("gz", "bz2", "zst", "zstd", "xz", "lz4")
LFS_POINTER = b"version https://git-lfs"
_MAGIC = {
    b"PAR1": "parquet",
    b"PARE": "parquet",
    b"ARROW1": "arrow",
    b"FEA1": "feather-v1",
    CONTINUATION: "arrow-stream",
}
_IMPOSTORS = {
    "a Git LFS pointer, not the data. Run `git lfs pull` in its repository": LFS_POINTER,
    "a zip archive or an Excel workbook. Unpack it, or save it as CSV": rb"PK\x03\x04",
    "an Excel 97 workbook. Save it as CSV": rb"\xd0\xcf\x11\xe0",
    "a tar archive. Unpack it": rb"(?s).{257}ustar(\0|  \0)",
    "a Parquet or Arrow file. Rename it, or pass format=": rb"PAR1\x15|ARROW1\0",
    "a web page, not the data. Download it again from the address of the raw file": (
        rb"(?i)\s*<(!doctype html|html[ >]|\?xml )"
    ),
}


def is_text_format(format: str) -> bool:
    return format in TEXT


def suffix(name: str) -> str:
    stem, _, ending = name.rpartition("/")[2].lstrip(".").rpartition(".")
    return ending.lower() if stem else ""


def format_by_name(name: str) -> str | None:
    """Only text may be compressed as a whole."""
    if (ending := suffix(name)) in _ARCHIVES:
        return _TEXT_SUFFIXES.get(suffix(posixpath.splitext(name)[0]))
    return _SUFFIXES.get(ending)


def is_plain_text(name: str) -> bool:
    """Whether it is a .txt file. Beside other data, those are notes or captions, so `format_by_name` knows none."""
    if suffix(name) in _ARCHIVES:
        name = posixpath.splitext(name)[0]
    return suffix(name) == "txt"


def sniff(head: bytes) -> str | None:
    for magic, format in _MAGIC.items():
        if head.startswith(magic):
            return format
    # Before Arrow 0.15 a stream began with its schema's padded length, then a short flatbuffer offset.
    length, root = int.from_bytes(head[:4], "little"), int.from_bytes(head[4:8], "little")
    return "arrow-stream" if length % 8 == 4 and length < 1 << 26 and root in (4, 12, 16, 20) else None


def impostor(file: File, head: bytes) -> BadFile | None:
    """The error for a file that starts like something other than what its name says."""
    what = next((what for what, pattern in _IMPOSTORS.items() if re.match(pattern, head)), None)
    return BadFile(f"{file.name} is {what}.") if what else None


def unrecognised(file: File, head: bytes) -> BadFile:
    if any(magic.startswith(head) for magic in _MAGIC):
        return truncated(file, f"it has only {file.size} bytes")
    return impostor(file, head) or BadFile(
        f"{file.name} is neither Parquet nor Arrow: it starts with {head[:16]!r}. If it is text, pass format= as one "
        f"of {TEXT}; if it is compressed as a whole, unpack it."
    )
