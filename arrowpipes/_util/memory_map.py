"""Memory maps that hold no file descriptor, which `mmap.mmap` does before Python 3.13."""

from __future__ import annotations

import ctypes
import functools
import mmap
import os
import sys
from typing import Any

import pyarrow as pa

from .deaths import Deaths

# Without it, Linux refuses a writable private map of a file larger than memory.
_NO_RESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000) if sys.platform == "linux" else 0


@functools.cache
def libc() -> Any:
    library = ctypes.CDLL(None, use_errno=True)
    library.mmap.restype = ctypes.c_void_p
    library.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64]
    library.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
    library.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
    return library


def unmap_dead() -> None:
    for address, size in _maps.taken():
        libc().munmap(address, size)


_maps: Deaths[tuple[int, int]] = Deaths(unmap_dead)


def map_descriptor(descriptor: int, offset: int, size: int, flags: int) -> ctypes.Array[ctypes.c_char]:
    """A writable map that lasts as long as the returned object, whatever becomes of the descriptor."""
    unmap_dead()
    address = libc().mmap(None, size, mmap.PROT_READ | mmap.PROT_WRITE, flags, descriptor, offset)
    if address == ctypes.c_void_p(-1).value:
        code = ctypes.get_errno()
        raise OSError(code, f"Cannot map {size:,} bytes: {os.strerror(code)}")
    memory = (ctypes.c_char * size).from_address(address)
    _maps.watch(memory, (address, size))
    return memory


def map_open(descriptor: int, start: int, stop: int) -> pa.Buffer:
    """A copy-on-write map of a range of an open file: writes to it reach neither the file nor another map."""
    if stop <= start:
        return pa.py_buffer(b"")
    origin = start - start % mmap.ALLOCATIONGRANULARITY
    memory: Any
    if os.name == "posix":
        memory = map_descriptor(descriptor, origin, stop - origin, mmap.MAP_PRIVATE | _NO_RESERVE)
    else:
        memory = mmap.mmap(descriptor, stop - origin, access=mmap.ACCESS_COPY, offset=origin)
    return pa.py_buffer(memory).slice(start - origin)


def map_private(path: str, start: int = 0, stop: int | None = None) -> pa.Buffer:
    """The same by the file's path, and by default of all of it."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return map_open(descriptor, start, os.fstat(descriptor).st_size if stop is None else stop)
    finally:
        os.close(descriptor)
