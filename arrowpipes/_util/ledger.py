"""Counting the bytes that a process's objects hold."""

from __future__ import annotations

import weakref


class HeldBytes:
    """It needs no lock, so a finalizer may use it and a fork can inherit it."""

    def __init__(self) -> None:
        self._sizes: dict[int, int] = {}

    @property
    def total(self) -> int:
        return sum(list(self._sizes.values()))

    def charge(self, owner: object, size: int) -> None:
        """Replaces the owner's earlier charge. It lasts as long as the owner."""
        if id(owner) not in self._sizes:
            weakref.finalize(owner, self._sizes.pop, id(owner), None).atexit = False
        self._sizes[id(owner)] = size
