"""Reading one block, from its start towards its end."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import pyarrow as pa


class Cursor:
    """One open block, for one thread at a time, though not always the same. A subclass defines `read` or `stream`."""

    #: About what it holds between reads, where that may be much.
    held_bytes: int = 0

    def read(self, start: int, stop: int) -> list[pa.RecordBatch]:
        """Rows `start` to `stop` of the block, in the source's schema.

        Calls only move forward, and may leave gaps. A block is decoded once, however many calls read it.
        """
        return list(self.stream(start, stop))

    def stream(self, start: int, stop: int) -> Iterator[pa.RecordBatch]:
        """The same as `read`. Where rows may be far larger than estimated, each batch is made only when it is due."""
        return iter(self.read(start, stop))

    def close(self) -> None:
        """Release descriptors and decoder buffers. Batches already returned stay valid."""


class FunctionCursor(Cursor):
    """A cursor that has nothing to release."""

    def __init__(self, read: Callable[[int, int], list[pa.RecordBatch]]) -> None:
        self._read = read

    def read(self, start: int, stop: int) -> list[pa.RecordBatch]:
        return self._read(start, stop) if start < stop else []


class BatchCursor(Cursor):
    """Batches that are at hand, the first of which starts at row `first`. It lets go of those that it has passed."""

    def __init__(self, batches: list[pa.RecordBatch], first: int = 0) -> None:
        self._ahead = batches[::-1]
        self._row = first  # where the next batch starts

    def read(self, start: int, stop: int) -> list[pa.RecordBatch]:
        parts = []
        while self._ahead and self._row < stop:
            batch = self._ahead[-1]
            rows = batch.num_rows
            first, last = max(start - self._row, 0), min(stop - self._row, rows)
            if first < last:
                parts.append(batch if last - first == rows else batch.slice(first, last - first))
            if last < rows:
                break
            self._row += rows
            self._ahead.pop()
        return parts

    def close(self) -> None:
        self._ahead = []


def no_columns(rows: int) -> pa.RecordBatch:
    return pa.record_batch([pa.nulls(rows)], [""]).select([])
