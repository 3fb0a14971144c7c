"""A stretch of shared memory, and the counts by which two processes agree that a block of it is free."""

from __future__ import annotations

import ctypes
import mmap
import sys
from typing import Any, cast

import numpy as np

from ..._util.memory_map import libc, map_descriptor

_COLUMNS = 4
_MADV_REMOVE = 9


class Segment:
    """A map of a memory file: a table with a slot for each block, then the blocks, end to end.

    Each column is written by one side only, so that lending a tensor takes neither a shared lock nor a system call.
    The counts only grow, over all the uses of a block.
    """

    def __init__(self, descriptor: int, size: int) -> None:
        assert sys.platform != "win32"
        self.size = size
        self.memory = cast(Any, map_descriptor(descriptor, 0, size, mmap.MAP_SHARED))
        self.address = ctypes.addressof(self.memory)
        table: np.ndarray = np.ndarray((_COLUMNS, size // mmap.PAGESIZE), np.int64, self.memory)
        self.table_bytes = table.nbytes
        # By the worker. The first entry counts the blocks, and entries n + 1 and n + 2 bound block n.
        self._bounds = table[0]
        self._sent = table[1]  # By the worker: tensors pickled.
        self._released = table[2]  # By the receiver: tensors that have died.
        self.forks = table[3]  # By the receiver: its living children that inherited a view.
        # Single items are much cheaper through a memoryview.
        self.sent = self._sent.data
        self.released = self._released.data

    @property
    def blocks(self) -> int:
        return int(self._bounds[0])

    def append(self, start: int, stop: int) -> None:
        slot = self.blocks
        self._bounds[slot + 1 : slot + 3] = start, stop
        self._bounds[0] = slot + 1

    def lent(self) -> np.ndarray:
        """For each block, whether a tensor in it is on its way or alive in the receiver."""
        count = self.blocks
        return self._sent[:count] != self._released[:count]

    def returned(self) -> np.ndarray:
        """For each block, whether nothing outside the worker can see it."""
        # In this order: a fork is counted before the tensors that it inherits are released.
        lent = self.lent()
        return ~lent & (self.forks[: len(lent)] == 0)

    def is_returned(self, slot: int) -> bool:
        return self.sent[slot] == self.released[slot] and not self.forks[slot]

    def free_pages(self, slot: int, blocks: int = 1) -> None:
        """Give the memory of adjacent blocks back to the system, in every process that maps it."""
        start = int(self._bounds[slot + 1])
        stop = int(self._bounds[slot + 1 + blocks])
        libc().madvise(self.address + start, stop - start, _MADV_REMOVE)
