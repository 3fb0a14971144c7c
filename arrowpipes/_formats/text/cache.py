"""The folder of Arrow copies, shared by all of a user's processes."""

from __future__ import annotations

import contextlib
import errno
import hashlib
import os
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa

from ..._storage.cache import home
from ..._storage.locks import locked, locked_if_possible

if TYPE_CHECKING:
    from ..._storage.store import File
    from .options import Options

#: Raise it whenever the same input would give other rows, types or notes. Its batches must stay: states count them.
VERSION = 3
#: A copy handed out this recently may be about to be opened, so it is not evicted.
GRACE_SECONDS = 60

_LOCK_FLAGS = os.O_RDWR | os.O_CREAT
_written_since_sweep: dict[Path, int] = {}


def key_of(file: File, format: str, options: Options, declared: dict[str, pa.DataType]) -> str:
    identity = (VERSION, file.identity, file.size, file.stamp or _digest(file), format, options)
    types = pa.schema(sorted(declared.items())).serialize().to_pybytes()
    return hashlib.sha256(ascii(identity).encode() + types).hexdigest()[:32]


def _digest(file: File) -> str:
    """Stands in for the stamp where a store gives none, at the cost of reading the file."""
    digest = hashlib.sha256()
    with file.open([(0, file.size)]) as stream:
        while block := stream.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def narrowed(key: str, wanted: object) -> str:
    """The key of a copy that has only some of the columns."""
    return hashlib.sha256(ascii((key, wanted)).encode()).hexdigest()[:32]


def holds(key: str) -> bool:
    return (_folder() / f"{key}.arrow").exists()


def fetch(key: str, write: Callable[[str], None]) -> str:
    """The path of the copy named `key`. If it is missing, one process calls `write` while the others wait."""
    folder = _folder()
    path = folder / f"{key}.arrow"
    if _touch(path):
        return str(path)
    capacity = home.capacity()
    with locked_if_possible(_lock_file(path), _LOCK_FLAGS):
        if _touch(path):
            return str(path)
        part = folder / f"{key}.{uuid.uuid4().hex}.part"
        try:
            write(str(part))
            with open(part, "rb+") as written:
                os.fsync(written.fileno())
            size = part.stat().st_size
            os.replace(part, path)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            raise OSError(
                f"No room in {folder} for a text file's Arrow copy or a shard's index. "
                "Set ARROWPIPES_CACHE to a larger disk."
            ) from error
        finally:
            part.unlink(missing_ok=True)
    _touch(path)
    # A sweep lists the folder, so one after each of many small files would take quadratic time.
    _written_since_sweep[folder] = _written_since_sweep.get(folder, capacity) + size
    if _written_since_sweep[folder] >= capacity // 100:
        _written_since_sweep[folder] = 0
        _sweep(folder, capacity)
    return str(path)


def _lock_file(path: Path) -> str:
    # Keys share 256 lock files, because deleting a lock file is never safe.
    return str(path.with_name(f"{path.name[:2]}.lock"))


def _touch(path: Path) -> bool:
    """Whether the copy exists. Its access time records the use, whatever the mount options."""
    try:
        modified = path.stat().st_mtime_ns
    except FileNotFoundError:
        return False
    with contextlib.suppress(OSError):  # Another user's copy is still good to read.
        os.utime(path, ns=(time.time_ns(), modified))
    return True


def _sweep(folder: Path, capacity: int) -> None:
    """Delete what killed writers left, then the least recently used copies beyond `capacity`."""
    for part in folder.glob("*.part"):
        with contextlib.suppress(OSError), locked(_lock_file(part), _LOCK_FLAGS, wait=False):  # A writer holds it.
            part.unlink()
    copies = []
    for path in folder.glob("*.arrow"):
        with contextlib.suppress(FileNotFoundError):
            status = path.stat()
            copies.append((status.st_atime, status.st_size, path))
    excess = sum(size for _, size, _ in copies) - capacity
    for used, size, path in sorted(copies):
        if excess <= 0 or used > time.time() - GRACE_SECONDS:
            break
        with contextlib.suppress(OSError):
            path.unlink()
        excess -= size


def _folder() -> Path:
    try:
        return home.folder("text")
    except OSError as error:
        raise OSError(f"Text files and tar shards are read through files in a cache, but {error}") from None
