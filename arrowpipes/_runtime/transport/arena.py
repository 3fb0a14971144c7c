"""Recycled memory: a block is handed out again once the last view of it has died."""

from __future__ import annotations

import ctypes
import mmap
import threading
from collections import defaultdict, deque
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..._util import budgets
from ..._util.deaths import Deaths

ALIGNMENT = 64
#: Kept whatever their size, so that batches larger than the budget are recycled too.
IDLE_BLOCKS = 2


@dataclass(eq=False, slots=True)
class Allocation:
    """A block of an arena's memory."""

    # Never an ndarray: NumPy would base views on that, and not on the array whose death is watched.
    memory: Any = field(repr=False)
    offset: int
    size: int


def block_size(nbytes: int) -> int:
    """Whole pages, in four sizes to each doubling, so that requests of about one size share their blocks."""
    step = max(mmap.PAGESIZE, 1 << nbytes.bit_length() >> 3)
    return -(-nbytes // step) * step or step


class Arena:
    """Recycles this process's own memory. Thread-safe."""

    def __init__(self) -> None:
        self.idle_bytes = 0
        self._lock = threading.Lock()
        self._in_use: Deaths[Allocation] = Deaths(self.sweep)
        self._idle_by_age: dict[Allocation, None] = {}
        self._idle_by_size: defaultdict[int, deque[Allocation]] = defaultdict(deque)

    def allocate(self, nbytes: int) -> np.ndarray:
        """A writable, aligned uint8 array with arbitrary contents."""
        if nbytes < 0:
            raise ValueError(f"Cannot allocate {nbytes} bytes")
        size = block_size(int(nbytes))
        with self._lock:
            self._collect()
            block = self._take(size)
            array: np.ndarray = np.ndarray(nbytes, np.uint8, block.memory, block.offset)
            self._in_use.watch(array, block)
        return array

    def abandon(self) -> None:
        """Stop recycling in a forked child, whose copy of the books may be half written."""
        self._lock.acquire(blocking=False)
        self._idle_by_age.clear()
        self._idle_by_size.clear()

    def sweep(self) -> None:
        """Takes back the blocks whose views have died."""
        if self._lock.acquire(blocking=False):
            try:
                self._collect()
            finally:
                self._lock.release()

    def _collect(self) -> None:
        for block in self._in_use.taken():
            self._retire(block)

    def _take(self, size: int) -> Allocation:
        idle = self._idle_by_size[size]
        if not idle:
            return self._create(size)
        block = idle.pop()  # The newest is the likeliest to be in the CPU's cache.
        del self._idle_by_age[block]
        self.idle_bytes -= size
        return block

    def _make_idle(self, block: Allocation) -> None:
        self._idle_by_age[block] = None
        self._idle_by_size[block.size].append(block)
        self.idle_bytes += block.size
        while self.idle_bytes > budgets.STAGE and len(self._idle_by_age) > IDLE_BLOCKS:
            oldest = self._idle_by_size[next(iter(self._idle_by_age)).size].popleft()
            del self._idle_by_age[oldest]
            self.idle_bytes -= oldest.size
            self._discard(oldest)

    def _create(self, size: int) -> Allocation:
        memory = (ctypes.c_char * (size + ALIGNMENT)).from_buffer(np.empty(size + ALIGNMENT, np.uint8).data)
        return Allocation(memory, -ctypes.addressof(memory) % ALIGNMENT, size)

    def _retire(self, block: Allocation) -> None:
        """Take back a block of which this process has no view left."""
        self._make_idle(block)

    def _discard(self, block: Allocation) -> None:
        """Give a block's memory back to the system. For private memory, forgetting the block does that."""
