"""The process's one cache in memory."""

from __future__ import annotations

import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any, TypeVar

from . import budgets

T = TypeVar("T")
#: The most entries in all. One may be a map, of which Linux allows a process about 65,000.
MOST_ENTRIES = 16384

#: The bytes of every part's entries, least recently used first.
_sizes: OrderedDict[tuple[weakref.ref[MemoryCache], Hashable], int] = OrderedDict()


class MemoryCache:
    """One owner's part of the cache. All parts share `budgets.MEMORY_CACHE`, and each holds at most `most` entries.

    It has no lock, so a fork can inherit it, and two threads may make the same value. It is pickled empty.
    """

    def __init__(self, most: int = MOST_ENTRIES) -> None:
        self._most = most
        #: Least recently used first.
        self.entries: OrderedDict[Hashable, Any] = OrderedDict()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._most,)

    def get(self, key: Hashable, make: Callable[[], T], size_of: Callable[[T], int] | None = None) -> T:
        """The value, from `make` if it is missing. `size_of` tells its private bytes, unless they are few."""
        name = (weakref.ref(self), key)
        with suppress(KeyError):
            self.entries.move_to_end(key)
            _sizes.move_to_end(name)
            return self.entries[key]
        value = make()
        size = size_of(value) if size_of else 0
        self.entries[key] = value
        _sizes[name] = max(size, budgets.MEMORY_CACHE // MOST_ENTRIES)
        with suppress(KeyError):  # another thread made the room
            self._make_room()
        return value

    def forget(self, key: Hashable) -> None:
        """Called for each entry that goes, so a subclass can drop what it has built on it."""
        self.entries.pop(key, None)
        _sizes.pop((weakref.ref(self), key), None)

    def _make_room(self) -> None:
        if len(self.entries) > self._most:
            oldest, _ = self.entries.popitem(last=False)
            self.forget(oldest)
        # An OrderedDict's own values() hashes each key, which is slow and lets other threads change it meanwhile.
        excess = sum(list(dict.values(_sizes))) - budgets.MEMORY_CACHE
        while excess > 0:
            (reference, key), size = _sizes.popitem(last=False)
            excess -= size
            if part := reference():
                part.forget(key)
