"""The folder of Arrow copies, shared by all of a user's processes."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa

from ..._storage.cache import home

if TYPE_CHECKING:
    from ..._storage.store import File
    from .options import Options

#: Raise it whenever the same input would give other rows, types or notes. Its batches must stay: states count them.
VERSION = 3


def keys_of(file: File, format: str, options: Options, declared: dict[str, pa.DataType]) -> tuple[str, str]:
    """The key of the file's copy, and that of a copy of version 2."""
    identity = (file.identity, file.size, file.stamp or _digest(file), format, options)
    types = pa.schema(sorted(declared.items())).serialize().to_pybytes()
    if options.skips:  # no other reader may find a copy that lacks lines
        types += b"skip"
    if options.keep_totals is not None:
        types += f"totals {options.keep_totals}".encode()
    return _key((VERSION, *identity, options.day_first), types), _key((2, *identity), types)


def _key(identity: object, more: bytes = b"") -> str:
    return hashlib.sha256(ascii(identity).encode() + more).hexdigest()[:32]


def _digest(file: File) -> str:
    """Stands in for the stamp where a store gives none, at the cost of reading the file."""
    digest = hashlib.sha256()
    with file.open([(0, file.size)]) as stream:
        while block := stream.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def narrowed(key: str, wanted: object) -> str:
    """The key of a copy that has only some of the columns."""
    return _key((key, wanted))


def holds(key: str) -> bool:
    return path_of(key).exists()


def path_of(key: str) -> Path:
    return home.folder("text") / f"{key}.arrow"


def fetch(key: str, write: Callable[[str], None]) -> str:
    """The path of the copy named `key`. If it is missing, one process calls `write` while the others wait."""
    return home.cache("text").fetch(f"{key}.arrow", write)
