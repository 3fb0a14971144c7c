"""The folder for decoded copies: one that lasts while a run uses it, or the user's cache folder if that was chosen."""

from __future__ import annotations

import os
import shutil
import tempfile
from contextlib import suppress
from functools import cache
from multiprocessing.util import Finalize
from pathlib import Path

from ..._util import budgets
from ..locks import locked, share_lock
from . import home
from .disk import DiskCache, NoRoom

_IN_MEMORY = ("tmpfs", "ramfs")
#: It begins the name of every borrowed entry, so that none makes way for another: each has a run that needs it.
_BORROWED = "0" * 8


class CopyFolder:
    """The entries of one copy. Unless they are kept, they go when the last process that has such an object ends.

    `identity` is 32 hex digits. Building it raises an OSError if there is no folder to write to.
    """

    def __init__(self, identity: str, may_be_kept: bool) -> None:
        self.is_kept = may_be_kept and bool(os.environ.get("ARROWPIPES_CACHE"))
        if self.is_kept:
            self.prefix = identity
            self.disk = DiskCache(home.folder("copies"), home.capacity(), identity)
            return
        root = _borrowed_root()
        self.prefix = _BORROWED + identity[len(_BORROWED) :]
        self.disk = DiskCache(root, home.capacity(), _BORROWED)
        _remove_unused(root)
        # Unlike weakref's, it runs when a forked worker ends. Below priority 0, that is after a process's own workers.
        Finalize(self, _leave, (root, share_lock(root / f"{self.prefix}.users")), exitpriority=-1)
        _look_again_at_exit(root, os.getpid())

    def entries(self) -> list[Path]:
        return list(self.disk.root.glob(f"{self.prefix}-*.block"))

    def check_room(self, size: int) -> None:
        if shutil.disk_usage(self.disk.root).free < size + budgets.DISK_RESERVE:
            raise NoRoom(f"The disk of {self.disk.root} is full.")


def _borrowed_root() -> Path:
    if os.environ.get("ARROWPIPES_CACHE"):
        return home.folder("borrowed")
    for folder in (tempfile.gettempdir(), "/var/tmp"):
        if _is_on_a_disk(folder) and (own := home.private_folder(folder, "borrowed")):
            return own
    own = home.folder("borrowed")
    if not _is_on_a_disk(own):
        raise OSError("The temporary folders are in memory. Set ARROWPIPES_CACHE to a folder on a disk.")
    return own


def _is_on_a_disk(folder: str | Path) -> bool:
    try:
        device = os.stat(folder).st_dev
    except OSError:
        return False
    with suppress(OSError), open("/proc/self/mountinfo") as mounts:  # Other systems keep no folder in memory.
        for line in mounts:
            if line.split()[2] == f"{os.major(device)}:{os.minor(device)}":
                return line.partition(" - ")[2].split()[0] not in _IN_MEMORY
    return True


@cache
def _look_again_at_exit(root: Path, process: int) -> None:
    """Any forked worker holds the locks that this process had, so a copy may outlast its object."""
    Finalize(None, _remove_unused, (root,), exitpriority=-2)


def _leave(root: Path, lock: int) -> None:
    os.close(lock)
    _remove_unused(root)


def _remove_unused(root: Path) -> None:
    """Those of runs that have ended or were killed. A live one holds its lock."""
    for users in root.glob("*.users"):
        with suppress(OSError), locked(users, os.O_RDWR, wait=False):
            for path in root.glob(f"{users.stem}-*"):
                path.unlink(missing_ok=True)
            users.unlink()
    with suppress(OSError):
        DiskCache(root, None).tidy()
