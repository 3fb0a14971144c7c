"""Locks on local files and folders. They end with their process, so they tell live work from what a kill left."""

from __future__ import annotations

import errno
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress


@contextmanager
def locked(path: str | os.PathLike[str], flags: int = os.O_RDONLY, *, wait: bool = True) -> Iterator[int]:
    """Open `path` and hold its lock, against other threads too.

    Without `wait`, a held lock is a BlockingIOError. A system or a disk without locks gives an OSError.
    """
    try:
        import fcntl
    except ImportError:
        raise OSError(errno.ENOLCK, "This system has no flock") from None

    descriptor = os.open(path, flags, 0o666)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        try:
            yield descriptor
        finally:
            fcntl.flock(descriptor, fcntl.LOCK_UN)  # closing isn't enough if a fork copied the descriptor
    finally:
        os.close(descriptor)


@contextmanager
def locked_if_possible(path: str | os.PathLike[str], flags: int = os.O_RDONLY) -> Iterator[None]:
    """For work that is safe without the lock. Windows and some network disks have none."""
    with ExitStack() as stack:
        with suppress(OSError):
            stack.enter_context(locked(path, flags))
        yield


def share_lock(path: str | os.PathLike[str]) -> int:
    """A descriptor that holds the lock beside any number of others, until it and its copies in forks are closed."""
    try:
        import fcntl
    except ImportError:
        raise OSError(errno.ENOLCK, "This system has no flock. Set ARROWPIPES_CACHE to a folder.") from None
    while True:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        fcntl.flock(descriptor, fcntl.LOCK_SH)
        if os.fstat(descriptor).st_nlink:  # else whoever had the lock has just removed the file
            return descriptor
        os.close(descriptor)
