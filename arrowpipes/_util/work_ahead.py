"""The one queue for work that threads do ahead of its consumer. Results come in order, whatever the timing."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import repeat, takewhile
from typing import Any, TypeVar

from .meters import timed
from .threads import Pool, Task

T = TypeVar("T")


class Job(Task[T]):
    """A piece of work, and `size`, the bytes that its result is expected to take.

    A job that is not `threaded` runs on the consumer's thread when its turn comes. So does one that is `alone`, and
    no later job is asked for until its result has been taken.
    """

    def __init__(self, work: Callable[[], T], size: int = 0, *, threaded: bool = True, alone: bool = False) -> None:
        super().__init__(work)
        self.size = size
        self.threaded = threaded
        self.alone = alone

    def result(self) -> T:
        return timed("", super().result)  # the wait for another thread is not the time of the stage that waits


@dataclass(frozen=True)
class Limits:
    """How much may wait behind the result that the consumer takes. The job that reaches `size` is the last."""

    size: float = math.inf
    jobs: float = math.inf
    #: The work for each thread, going by the latest job. Every thread may have one job, however slow.
    seconds: float = math.inf


def work_ahead(jobs: Iterable[Job[T]], pool: Pool, limits: Limits, urgent: bool = False) -> Generator[T, None, None]:
    """The jobs' results. An error in making a job comes after all earlier results, as it would with no threads."""
    upcoming = iter(jobs)
    waiting: deque[Job[T]] = deque()
    waiting_size = 0
    job_seconds = math.inf
    failure: Exception | None = None
    ended = False

    def has_room() -> bool:
        if not waiting:
            return True
        if waiting[-1].alone or not pool.size:
            return False
        ahead = len(waiting) - 1
        if ahead >= pool.size and ahead * job_seconds > limits.seconds * pool.size:
            return False
        return ahead < limits.jobs and waiting_size - waiting[0].size < limits.size

    while True:
        while not ended and has_room():
            try:
                job = next(upcoming)
            except StopIteration:
                ended = True
            except Exception as error:
                failure = error
                ended = True
            else:
                if job.threaded and not job.alone:
                    pool.start(job, urgent)
                waiting.append(job)
                waiting_size += job.size
        if not waiting:
            break
        first = waiting.popleft()
        waiting_size -= first.size
        yield first.result()  # no name holds the result, so it goes when the consumer drops it
        job_seconds = first.seconds
    if failure is not None:
        raise failure


class RowCost:
    """What a row has cost in the latest piece of work, from which the next pieces are sized. It affects speed only."""

    def __init__(self) -> None:
        self.size = 0
        self.seconds = 0.0

    def note(self, rows: int, size: int, seconds: float) -> None:
        """So many rows went in, and took so long to become a result of `size` bytes."""
        self.size = size // rows
        self.seconds = seconds / rows

    def rows_within(self, size: int, seconds: float) -> int:
        """How many rows give a result of at most `size` bytes in at most so many seconds; at least one."""
        by_size = size // max(self.size, 1)
        by_time = int(seconds / max(self.seconds, 1e-9))
        return max(1, min(by_size, by_time))


def one_ahead(works: Iterable[Callable[[], T]], pool: Pool) -> Iterator[T]:
    """The results of work that must be done in order. Each is made while the consumer has the one before."""
    tasks = map(Job, works)
    task = next(tasks, None)
    while task:
        held = [task.result()]  # a suspended generator must not keep the result alive
        if task := next(tasks, None):
            pool.start(task)
        yield held.pop()


def drawn_ahead(items: Iterator[T], pool: Pool) -> Iterator[T]:
    """The same for the items of an iterator, none of which is None."""
    results: Iterator[Any] = one_ahead(repeat(partial(next, items, None)), pool)
    return takewhile(lambda item: item is not None, results)
