"""A remote file that fetches the ranges it was told of before they are read."""

from __future__ import annotations

import io
from bisect import bisect_right
from collections.abc import Callable, Sequence
from concurrent.futures import Future

import pyarrow as pa

from ..._util import budgets
from ..store import Range

RequestRange = Callable[[int, int], "Future[bytes]"]


def coalesce(ranges: Sequence[Range], size: int) -> list[Range]:
    """Sorted, disjoint ranges within the file that cover `ranges` and the small gaps between them."""
    from fsspec.utils import merge_offset_ranges

    clipped = [(max(int(start), 0), min(int(stop), size)) for start, stop in ranges]
    starts = [start for start, stop in clipped if start < stop]
    stops = [stop for start, stop in clipped if start < stop]
    _, starts, stops = merge_offset_ranges([""] * len(starts), starts, stops, max_gap=budgets.REQUEST_GAP)
    return list(zip(starts, stops))


def _cut(start: int, stop: int, step: int) -> list[Range]:
    return [(at, min(at + step, stop)) for at in range(start, stop, step)]


def fetch_whole(request: RequestRange, start: int, stop: int) -> bytes:
    futures = [request(*piece) for piece in _cut(start, stop, budgets.REQUEST)]
    try:
        return b"".join([future.result() for future in futures])
    finally:
        for future in futures:
            future.cancel()


class RangedFile(io.RawIOBase):
    """For `pa.PythonFile`, which lets one thread in at a time.

    Ranges that fit its budget are all fetched at once. Larger ones go through a window that follows the reader,
    who may be at several places at a time: Parquet advances through every column of a row group in turn.
    """

    def __init__(self, request: RequestRange, size: int, ranges: Sequence[Range]) -> None:
        self._held: dict[int, Future[bytes]] = {}  # by piece, the least recently used first
        self._request = request
        self._size = size
        self._position = 0
        merged = coalesce(ranges, size)
        self._windowed = sum(stop - start for start, stop in merged) > budgets.AHEAD_IN_FILE
        step = budgets.REQUEST
        if self._windowed:
            step = max(min(budgets.AHEAD_IN_FILE // len(ranges), budgets.REQUEST // 2), budgets.REQUEST // 32)
        self._pieces = [piece for start, stop in merged for piece in _cut(start, stop, step)]
        self._starts = [start for start, _ in self._pieces]
        self._unread = [stop - start for start, stop in self._pieces]
        self._held_bytes = 0
        # Room for every range to keep its place, or readers of different columns would evict each other's pieces.
        self._most_bytes = budgets.AHEAD_IN_FILE + 3 * step * min(len(ranges), 1024)
        self._spare: tuple[int, bytes] = (0, b"")  # the last fetch outside the ranges
        self._fetch_ahead(0)

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = (0, self._position, self._size)[whence] + offset
        return self._position

    def read(self, size: int | None = -1) -> pa.Buffer:
        """A copy, so that Arrow data read in place is aligned and its reader may write to it."""
        start = self._position
        stop = self._size if size is None or size < 0 else min(start + size, self._size)
        result = pa.allocate_buffer(max(stop - start, 0))
        at = start
        while at < stop:
            part = self._part(at, stop)
            memoryview(result).cast("B")[at - start : at - start + len(part)] = part
            at += len(part)
        self._position = at
        return result

    def close(self) -> None:
        for index in list(self._held):
            self._drop(index)
        self._spare = (0, b"")
        super().close()

    def _part(self, start: int, stop: int) -> memoryview:
        """At least one byte from `start`, and none from `stop` on."""
        index = bisect_right(self._starts, start) - 1
        if index < 0 or start >= self._pieces[index][1]:
            limit = self._starts[index + 1] if index + 1 < len(self._starts) else self._size
            return self._unannounced(start, min(stop, limit), limit)
        future = self._hold(index)
        if self._windowed:
            self._fetch_ahead(index + 1)
        try:
            data = future.result()
        except Exception:
            self._drop(index)  # so that a later read tries again
            raise
        part = memoryview(data)[start - self._starts[index] : stop - self._starts[index]]
        self._unread[index] -= len(part)
        if self._windowed and self._unread[index] <= 0:
            self._drop(index)
        return part

    def _unannounced(self, start: int, stop: int, limit: int) -> memoryview:
        offset, data = self._spare
        if not offset <= start < offset + len(data):
            # Fetches grow while the reader goes straight on, and shrink again when it jumps.
            ahead = min(2 * len(data), budgets.REQUEST) if start == offset + len(data) else 0
            end = min(max(stop, start + ahead, start + budgets.REQUEST_GAP), limit, start + budgets.AHEAD_IN_FILE)
            offset, data = self._spare = start, fetch_whole(self._request, start, end)
        return memoryview(data)[start - offset : stop - offset]

    def _fetch_ahead(self, first: int) -> None:
        for index in range(first, len(self._pieces)):
            if index > first and self._held_bytes >= budgets.AHEAD_IN_FILE:
                break
            if index not in self._held and self._unread[index] > 0:
                self._hold(index)
        while self._held_bytes > self._most_bytes:  # pieces that the reader skipped, or left half read
            self._drop(next(iter(self._held)))

    def _hold(self, index: int) -> Future[bytes]:
        future = self._held.pop(index, None)
        if future is None:
            start, stop = self._pieces[index]
            future = self._request(start, stop)
            self._held_bytes += stop - start
        self._held[index] = future
        return future

    def _drop(self, index: int) -> None:
        if future := self._held.pop(index, None):
            future.cancel()
            self._held_bytes -= self._pieces[index][1] - self._pieces[index][0]
