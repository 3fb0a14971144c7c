"""Working through many files at once."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from time import perf_counter
from typing import TypeVar

from .threads import NETWORK_THREADS, Pool, cpu_budget

Item = TypeVar("Item")
Result = TypeVar("Result")
_PROGRESS_DELAY_SECONDS = 2
_MOST_THREADS = 8
#: On quicker work, threads lose more by handing each other the GIL than they gain.
_QUICK_SECONDS = 0.001
_MOST_SLOW = 4


def in_parallel(
    work: Callable[[Item], Result], items: Sequence[Item], label: str, remote: bool, often_quick: bool = False
) -> Iterator[Result]:
    """Results in order, with a progress bar if it takes long. No thread outlives the call, so a fork may follow.

    Local work that is `often_quick` stays on this thread until it proves slow.
    """
    if len(items) < 2:
        yield from map(work, items)
        return
    pool = Pool(NETWORK_THREADS if remote else min(_MOST_THREADS, cpu_budget()))
    try:
        yield from with_progress(_results(work, iter(items), pool, often_quick and not remote), len(items), label)
    finally:
        pool.close()
        pool.join()


def _results(work: Callable[[Item], Result], items: Iterator[Item], pool: Pool, begin_here: bool) -> Iterator[Result]:
    slow_in_a_row = 0
    for item in items if begin_here else ():
        began = perf_counter()
        yield work(item)
        slow_in_a_row = slow_in_a_row + 1 if perf_counter() - began > _QUICK_SECONDS else 0
        if slow_in_a_row == _MOST_SLOW:
            break
    for task in [pool.submit(partial(work, item)) for item in items]:
        yield task.result()


def with_progress(results: Iterator[Result], total: int | None, label: str) -> Iterator[Result]:
    if sys.stderr is None or not sys.stderr.isatty():
        return results
    from tqdm import tqdm  # type: ignore[import-untyped, unused-ignore]

    quiet = type("Bar", (tqdm,), {"monitor_interval": 0})  # The monitor is a thread that would stay.
    return quiet(results, desc=label, total=total, delay=_PROGRESS_DELAY_SECONDS, leave=False)
