"""Working through many files at once."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TypeVar

from .threads import NETWORK_THREADS, Pool, cpu_budget

Item = TypeVar("Item")
Result = TypeVar("Result")
_PROGRESS_DELAY_SECONDS = 2
_MOST_THREADS = 8


def in_parallel(work: Callable[[Item], Result], items: Sequence[Item], label: str, remote: bool) -> Iterator[Result]:
    """Results in order, with a progress bar if it takes long. No thread outlives the call, so a fork may follow."""
    if len(items) < 2:
        yield from map(work, items)
        return
    pool = Pool(NETWORK_THREADS if remote else min(_MOST_THREADS, cpu_budget()))
    try:
        tasks = [pool.submit(partial(work, item)) for item in items]
        yield from with_progress((task.result() for task in tasks), len(items), label)
    finally:
        pool.close()
        pool.join()


def with_progress(results: Iterator[Result], total: int, label: str) -> Iterator[Result]:
    if sys.stderr is None or not sys.stderr.isatty():
        return results
    from tqdm import tqdm  # type: ignore[import-untyped, unused-ignore]

    quiet = type("Bar", (tqdm,), {"monitor_interval": 0})  # The monitor is a thread that would stay.
    return quiet(results, desc=label, total=total, delay=_PROGRESS_DELAY_SECONDS, leave=False)
