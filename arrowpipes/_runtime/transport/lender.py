"""The worker's side of shared memory: an arena whose blocks can be lent to another process."""

from __future__ import annotations

import os
import sys
import threading
from bisect import bisect_right
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from ..._util.memory_map import libc
from .arena import Allocation, Arena, block_size
from .segment import Segment

# Address space only: a page takes memory once it is written. Each further segment is twice the last.
FIRST_SEGMENT_BYTES = 256 << 20
_PR_GET_DUMPABLE = 3

# The segment's name, the block's slot in it, and the offset of the first byte in the segment.
Loan = tuple[str, int, int]


def can_lend() -> bool:
    """Whether the parent can open this process's memory files through /proc."""
    if sys.platform != "linux" or not hasattr(libc(), "memfd_create"):
        return False
    descriptor = _memory_file()
    if descriptor < 0:
        return False
    try:
        visible = os.path.samestat(os.stat(f"/proc/{os.getpid()}/fd/{descriptor}"), os.fstat(descriptor))
    except OSError:
        return False
    finally:
        os.close(descriptor)
    return visible and libc().prctl(_PR_GET_DUMPABLE, 0, 0, 0, 0) == 1


def _memory_file() -> int:
    # Some builds of Python, such as conda's, lack os.memfd_create.
    close_on_exec = 1
    return libc().memfd_create(b"arrowpipes", close_on_exec)


class _OwnSegment(Segment):
    def __init__(self, size: int, lifeline: int) -> None:
        descriptor = _memory_file()
        try:
            if descriptor < 0:
                raise OSError("no descriptor is left")
            os.ftruncate(descriptor, size)
            super().__init__(descriptor, size)
        except OSError as error:
            if descriptor >= 0:
                os.close(descriptor)
            raise OSError(
                f"A worker cannot reserve {size:,} bytes of shared memory ({error}). Raise the limits on address "
                "space, file size and open files (ulimit -v, -f and -n), keep fewer batches, or use num_workers=0."
            ) from error
        self.name = f"{os.getpid()} {descriptor} {lifeline} {os.fstat(descriptor).st_ino}"
        self.end = self.table_bytes
        self.starts: list[int] = []
        self.by_slot: list[_SharedAllocation] = []
        self.awaited = np.zeros(len(self.sent), bool)  # Dead here, but not yet returned.


@dataclass(eq=False, slots=True)
class _SharedAllocation(Allocation):
    segment: _OwnSegment
    slot: int


class SharedArena(Arena):
    """Recycles a block once its last view has died both here and in the process that it was lent to."""

    def __init__(self) -> None:
        super().__init__()
        self._segments: list[_OwnSegment] = []
        self._vacant: defaultdict[int, list[Allocation]] = defaultdict(list)
        self._bytes_until_sweep = 0
        self._lending = threading.Lock()
        # Never written to or closed: its other end tells the receiver when this process is gone.
        unused, self._lifeline = os.pipe()
        os.close(unused)

    def lend(self, address: int) -> Loan | None:
        """Count one more tensor at `address` as sent, or return None if the address is not in the arena."""
        for segment in self._segments:
            offset = address - segment.address
            if 0 <= offset < segment.size:
                slot = bisect_right(segment.starts, offset) - 1
                with self._lending:
                    segment.sent[slot] += 1
                return segment.name, slot, offset
        return None

    def _take(self, size: int) -> Allocation:
        self._bytes_until_sweep -= size
        if self._bytes_until_sweep <= 0:
            self._sweep()
        return super()._take(size)

    def _sweep(self) -> None:
        # Rarer as blocks multiply, or keeping every batch would take quadratic time.
        self._bytes_until_sweep = 65536
        for segment in self._segments:
            returned = segment.returned()
            self._bytes_until_sweep += 16 * len(returned)
            for slot in (returned & segment.awaited[: len(returned)]).nonzero()[0].tolist():
                segment.awaited[slot] = False
                self._make_idle(segment.by_slot[slot])

    def _create(self, size: int) -> Allocation:
        if vacant := self._vacant[size]:
            return vacant.pop()
        segment = self._segment_with_room(size)
        block = _SharedAllocation(segment.memory, segment.end, size, segment, len(segment.starts))
        segment.end += size
        segment.append(block.offset, segment.end)
        segment.starts.append(block.offset)
        segment.by_slot.append(block)
        return block

    def _segment_with_room(self, size: int) -> _OwnSegment:
        for segment in self._segments:
            if segment.end + size <= segment.size:
                return segment
        total = block_size(FIRST_SEGMENT_BYTES)
        if self._segments:
            total = 2 * self._segments[-1].size
        while total < 2 * size:
            total *= 2
        self._segments.append(_OwnSegment(total, self._lifeline))
        return self._segments[-1]

    def _retire(self, block: Allocation) -> None:
        assert isinstance(block, _SharedAllocation)
        block.segment.awaited[block.slot] = True

    def _discard(self, block: Allocation) -> None:
        assert isinstance(block, _SharedAllocation)
        block.segment.free_pages(block.slot)
        self._vacant[block.size].append(block)
