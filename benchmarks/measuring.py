"""Clocks and memory meters for the cases."""

from __future__ import annotations

import re
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import psutil

LAPS = 3


def rate(epoch: Callable[[], Iterable], rows: int) -> dict:
    """Rows a second in the best of three epochs."""

    def lap() -> float:
        start = time.perf_counter()
        for _ in epoch():
            pass
        return time.perf_counter() - start

    return {"rows_per_s": rows / min(lap() for _ in range(LAPS))}


def rows_in(batch: dict) -> int:
    return len(next(iter(batch.values())))


def counted(batches: Iterable[dict], rows: int) -> Iterable[dict]:
    """The batches, with an error at the end unless they held `rows` rows: losing rows must not pass for speed."""
    seen = 0
    for batch in batches:
        seen += rows_in(batch)
        yield batch
    if seen != rows:
        raise RuntimeError(f"{seen} rows in an epoch of {rows}")


def warm(paths: Iterable[str]) -> None:
    """Bring files into the page cache."""
    for path in paths:
        Path(path).read_bytes()


class MemoryGrowth:
    """The most that this process and its workers hold within a `with` block, above what they held before it.

    It counts heap and shared memory, each page once, and no pages of mapped files. It needs Linux.
    """

    def __enter__(self) -> MemoryGrowth:
        self._before, self.mib = _held_mib(), 0.0
        self._done = threading.Event()
        self._sampler = threading.Thread(target=self._sample, daemon=True)
        self._sampler.start()
        return self

    def _sample(self) -> None:
        cost = 0.0
        while not self._done.wait(max(0.01, 5 * cost)):  # a sample walks the page tables, and must not starve the case
            start = time.thread_time()
            with suppress(psutil.Error, OSError):  # a worker may end while it is looked at
                self.mib = max(self.mib, _held_mib() - self._before)
            cost = time.thread_time() - start

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._sampler.join()


def _held_mib() -> float:
    this = psutil.Process()
    text = "".join(Path(f"/proc/{process.pid}/smaps_rollup").read_text() for process in (this, *this.children()))
    return sum(map(int, re.findall(r"Pss_(?:Anon|Shmem):\s+(\d+)", text))) / 1024
