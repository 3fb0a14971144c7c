"""A local column chunk on a read-only map, for rows that will be copied out before anybody sees them."""

from __future__ import annotations

import ctypes
import mmap
import os
import sys
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import pyarrow as pa

from ..._storage.store import File
from ..._util.memory_map import libc
from ..entry import check_unchanged
from ..ipc.watch import note_map

#: Linux's MADV_POPULATE_READ reads pages in now, on this thread. Older kernels refuse it, and read them on first use.
_ADVICE = 22 if sys.platform == "linux" else getattr(mmap, "MADV_WILLNEED", 0)
_ADVISED_BYTES = 32 << 10
_live: weakref.WeakValueDictionary[tuple[File, int, int], Mapped] = weakref.WeakValueDictionary()
_on_demand = ContextVar("on demand", default=False)


@contextmanager
def on_demand() -> Iterator[None]:
    """Views that are made in it are not read ahead, since few of their rows may be needed soon."""
    token = _on_demand.set(True)
    try:
        yield
    finally:
        _on_demand.reset(token)


class Mapped:
    """Positions are the file's. Its values are not aligned, and it holds no descriptor."""

    def __init__(self, address: int, origin: int, stop: int) -> None:
        self._origin, self._stop = origin, stop
        #: Where the file's first byte would lie.
        self.base = address - origin
        owner = _Owner()
        weakref.finalize(owner, libc().munmap, address, stop - origin).atexit = False
        self._buffer = pa.foreign_buffer(address, stop - origin, owner)
        self._bytes = memoryview(self._buffer).cast("B")

    def read_at(self, size: int, at: int) -> bytes:
        return self._bytes[at - self._origin : at - self._origin + size].tobytes() if at >= self._origin else b""

    def view(self, start: int, stop: int) -> memoryview:
        return self._bytes[start - self._origin : stop - self._origin]

    def slice(self, start: int, stop: int) -> pa.Buffer:
        """It raises IndexError for a range that is not in the map."""
        if not self._origin <= start <= stop <= self._stop:
            raise IndexError(start, stop)
        return self._buffer.slice(start - self._origin, stop - start)

    def load(self, start: int, stop: int) -> None:
        if stop - start >= _ADVISED_BYTES and not _on_demand.get():
            first = start - start % mmap.PAGESIZE
            libc().madvise(self.base + first, min(stop, self._stop) - first, _ADVICE)


class _Owner:
    """Lives as long as any slice of a map."""


def map_range(file: File, start: int, stop: int) -> Mapped | None:
    """None where the system or the disk has no maps to give. Readers of one range share its map."""
    if os.name != "posix" or not file.store.local or not 0 <= start < stop <= file.size:
        return None
    check_unchanged(file)
    if (mapped := _live.get((file, start, stop))) is None:
        origin, descriptor = start - start % mmap.ALLOCATIONGRANULARITY, os.open(file.path, os.O_RDONLY)
        try:
            address = libc().mmap(None, stop - origin, mmap.PROT_READ, mmap.MAP_PRIVATE, descriptor, origin)
        finally:
            os.close(descriptor)
        if address == ctypes.c_void_p(-1).value:
            return None
        mapped = _live[file, start, stop] = Mapped(address, origin, stop)
    note_map(file)
    return mapped
