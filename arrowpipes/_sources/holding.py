"""The process's one budget for half-read blocks, and for rows that are far larger than estimated.

A shuffle's plan is made from footers, which hide how large pages are. Here the pages themselves are weighed, and what
does not fit goes to disk. The rows are the same either way.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import pyarrow as pa

from .._arrow.kinds import byte_size
from .._arrow.loose import LooseBatch, as_record_batch
from .._arrow.rows import Chunk
from .._formats.cursor import BatchCursor, Cursor
from .._storage.cache.spill import spilled
from .._util import budgets
from .._util.ledger import HeldBytes

#: Rows count as excess if they are this many times their estimate.
_EXCESS_FACTOR = 4
#: A block goes to disk only if that writes at most this many times what it frees.
_MOST_WRITTEN = 64

open_blocks, excess = HeldBytes(), HeldBytes()


class _Gate:
    """Lets threads in while what they decode fits its budget. One is always let in."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._changed, self._inside = threading.Condition(), 0

    @contextmanager
    def entered(self, size: int) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: not self._inside or self._inside + size <= budgets.DECODING)
            self._inside += size
        try:
            yield
        finally:
            with self._changed:
                self._inside -= size
                self._changed.notify_all()


_gate = _Gate()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_gate.reset)


def decoding(cursor: Cursor) -> AbstractContextManager[None]:
    """For a thread that decodes a whole block at once. It waits while others hold too many large pages."""
    return _gate.entered(cursor.held_bytes)


class HeldCursor(Cursor):
    """A block that stays open beside others, until row `end`. If it holds too much, it is decoded at once."""

    def __init__(self, cursor: Cursor, end: int, row_bytes: int, window_bytes: int) -> None:
        self._cursor, self._end, self._row_bytes = cursor, end, row_bytes
        self._limit = budgets.OPEN_BLOCKS + window_bytes // 4
        self._weighed = 0
        #: The rows that were decoded early, the row at which they stop, and whether they are in private memory.
        self._early: BatchCursor | None = None
        self._early_end, self._private = 0, False

    def stream(self, start: int, stop: int) -> Iterator[pa.RecordBatch]:
        if self._early is None and stop < self._end and self._cursor.held_bytes != self._weighed:
            self._weigh(start)
        if self._early and start < self._early_end:
            batches = self._early.read(start, min(stop, self._early_end))
            # A slice would keep the whole block in memory until its window has gone.
            yield from (pa.concat_batches([batch]) for batch in batches) if self._private else batches
            start = self._early_end
        if start < stop:
            yield from self._cursor.stream(start, stop)

    def _weigh(self, start: int) -> None:
        self._weighed = held = self._cursor.held_bytes
        rest = (self._end - start) * self._row_bytes
        needed = rest if held >= max(2 * rest, budgets.SMALL_STEP) else held
        open_blocks.charge(self, needed)
        fits = open_blocks.total + min(2 * held, budgets.DECODING) <= self._limit
        if not fits and needed >= budgets.LEAST_WORK and rest <= _MOST_WRITTEN * held:
            open_blocks.charge(self, 0)
            self._decode_early(start, to_disk=True)
        elif needed < held:
            self._decode_early(start, to_disk=False)

    def _decode_early(self, start: int, to_disk: bool) -> None:
        """It stops short if the disk has no room, or the rows turn out larger than their decoder."""
        kept: list[pa.RecordBatch] = []
        step, row, private = max(1, budgets.STEP // self._row_bytes), start, 0
        with decoding(self._cursor):
            while row < self._end and private <= (0 if to_disk else self._weighed):
                for batch in map(as_record_batch, self._cursor.stream(row, min(row + step, self._end))):
                    moved = spilled(batch) if to_disk or private > self._weighed else None
                    kept.append(batch if moved is None else moved)
                    private += batch.get_total_buffer_size() if moved is None else 0
                    row += batch.num_rows
            if row == self._end:
                self._cursor.close()
        self._early, self._early_end, self._private = BatchCursor(kept, start), row, private > 0
        open_blocks.charge(self, private + (0 if row == self._end else self._weighed))

    def close(self) -> None:
        self._cursor.close()
        self._early = None
        if self._weighed:
            open_blocks.charge(self, 0)


def settle_excess(chunk: Chunk, row_bytes: int) -> bool:
    """Whether the chunk is far larger than estimated. It is then counted, or moved to disk."""
    allowed = _EXCESS_FACTOR * row_bytes * chunk.rows + budgets.LEAST_WORK
    if isinstance(chunk.batch, LooseBatch):
        if chunk.bytes <= allowed:
            return False
        chunk.batch = as_record_batch(chunk.batch)
    if chunk.batch.get_total_buffer_size() <= allowed or (size := byte_size(chunk.batch)) <= allowed:
        return False
    if excess.total + size > budgets.EXCESS and (moved := spilled(chunk.batch)) is not None:
        chunk.batch = moved
    else:
        excess.charge(chunk, size)
    return True
