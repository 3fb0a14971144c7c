"""Locks on local files and folders. They end with their process, so they tell live work from what a kill left."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def locked(path: str, flags: int = os.O_RDONLY, *, wait: bool = True) -> Iterator[int]:
    """Open `path` and hold its lock, against other threads too. Without `wait`, a held lock is a BlockingIOError."""
    import fcntl

    descriptor = os.open(path, flags, 0o666)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        try:
            yield descriptor
        finally:
            fcntl.flock(descriptor, fcntl.LOCK_UN)  # closing isn't enough if a fork copied the descriptor
    finally:
        os.close(descriptor)
