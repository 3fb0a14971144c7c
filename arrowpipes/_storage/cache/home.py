"""The user's own cache folder, which holds what is kept without being asked for."""

from __future__ import annotations

import contextlib
import os
import tempfile
from pathlib import Path

import platformdirs

from ..._util import budgets
from .disk import DiskCache, make_folder


def cache(part: str) -> DiskCache:
    return DiskCache(folder(part), capacity())


def capacity() -> int:
    """What each part of the folder may hold."""
    value = os.environ.get("ARROWPIPES_CACHE_BYTES") or str(budgets.DISK_CACHE)
    if not value.isdecimal():
        raise ValueError(f"ARROWPIPES_CACHE_BYTES must be a whole number of bytes, not {value!r}.")
    return int(value)


def folder(part: str) -> Path:
    """It is made if need be. The OSError says what to do if it can't be written to."""
    chosen = os.environ.get("ARROWPIPES_CACHE")
    root = Path(os.path.expanduser(chosen or platformdirs.user_cache_dir("arrowpipes"))).absolute()
    if _usable(root / part):
        return root / part
    if not chosen and (private := private_folder(tempfile.gettempdir(), part)):  # Containers often have no home.
        return private
    raise OSError(f"The cache folder {root} cannot be written to. Set ARROWPIPES_CACHE to a folder that can.")


def private_folder(shared: str, part: str) -> Path | None:
    """One of the user's own, within a folder that everyone may write to."""
    if not hasattr(os, "getuid"):
        return None
    private = Path(shared, f"arrowpipes-{os.getuid()}")
    with contextlib.suppress(OSError):
        private.mkdir(mode=0o700, exist_ok=True)
        # Anyone could have made a folder of this name.
        if private.lstat().st_uid == os.getuid() and _usable(private / part):
            return private / part
    return None


def _usable(path: Path) -> bool:
    try:
        make_folder(path)
    except OSError:
        return False
    return os.access(path, os.W_OK) or not path.exists()
