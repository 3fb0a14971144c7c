"""A small thread pool whose tasks run on whoever needs them first, so it works with no threads and never deadlocks."""

from __future__ import annotations

import atexit
import ctypes
import math
import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from itertools import pairwise
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

import torch

from .cpus import usable_cpus

T = TypeVar("T")
_EXIT_SECONDS = 5.0
_THREAD_NAME = "arrowpipes"
#: Threads that only wait on a network don't count against the CPUs.
NETWORK_THREADS = 32
#: While its consumer waits, a pool uses the consumer's CPU too. It goes on for so long after, if it has fallen behind.
_HURRY_SECONDS = 0.5
#: It has if the waits exceed this share of the consumer's own time by so many seconds.
_WAITING_SHARE = 0.02
_BEHIND_SECONDS = 0.05


def cpu_budget(ranks: int = 1, workers: int = 1) -> int:
    """This process's share of the machine's CPUs."""
    stated = os.environ.get("LOCAL_WORLD_SIZE") or os.environ.get("SLURM_NTASKS_PER_NODE") or ""
    neighbours = int(stated) if stated.isdigit() else min(ranks, 8)
    return usable_cpus() // (workers * max(1, neighbours))


def is_pool_thread() -> bool:
    return threading.current_thread().name == _THREAD_NAME


class Task(Generic[T]):
    """Work that is done once, by the first thread that asks for it."""

    def __init__(self, work: Callable[[], T]) -> None:
        self._work: Any = work
        self._value: Any = None
        self._error: BaseException | None = None
        self._claimed = threading.Lock()
        self._running = threading.Lock()
        self._running.acquire()
        #: How long the work took, once it is done.
        self.seconds = 0.0
        #: Entered while it is waited for, unless it is done.
        self.awaited: Callable[[], AbstractContextManager[None]] = nullcontext

    def run(self) -> None:
        """Does the work, unless another thread has begun it."""
        if not self._claimed.acquire(blocking=False):
            return
        began = time.perf_counter()
        try:
            self._value = self._work()
        except BaseException as error:
            self._error = error
        finally:
            self._work = None
            self.seconds = time.perf_counter() - began
            self._running.release()

    def wait(self) -> None:
        if self._running.locked():
            with self.awaited():
                self.run()
                with self._running:
                    pass
        if self._error is not None:
            raise self._error

    def result(self) -> T:
        """Hands the value over; the task keeps no reference to it."""
        self.wait()
        value = self._value
        self._value = None
        return value


class Pool:
    """If it `yields`, its last thread works only while the consumer can't be kept supplied without it.

    With a busy thread for every CPU, a training step would be interrupted whenever a window is read.
    """

    def __init__(self, size: int, yields: bool = False) -> None:
        self.size = size
        self._yields = yields and size > 1
        self._tasks: deque[Task[Any]] = deque()
        self._wake: SimpleQueue[bool] = SimpleQueue()  # safe to use from a finalizer, unlike a Condition
        self._wake_last: SimpleQueue[bool] = SimpleQueue()
        self._hurried_until = 0.0
        self._behind = 0.0
        self._last_wait = time.monotonic()
        self._threads: list[threading.Thread] = []
        self._process = os.getpid()
        _pools.add(self)

    def submit(self, work: Callable[[], T], urgent: bool = False) -> Task[T]:
        task = Task(work)
        self.start(task, urgent)
        return task

    def start(self, task: Task[Any], urgent: bool = False) -> None:
        """Offers the task to the threads. An urgent one goes before those that wait."""
        if not self.size:
            return
        if urgent:
            self._tasks.appendleft(task)
        else:
            self._tasks.append(task)
        self._wake.put(True)
        if self._yields:
            task.awaited = self._hurry
            if self._is_hurried():
                self._wake_last.put(True)
        if len(self._threads) < self.size:
            is_last = self._yields and len(self._threads) == self.size - 1
            thread = threading.Thread(target=self._help if is_last else self._serve, name=_THREAD_NAME, daemon=True)
            self._threads.append(thread)
            thread.start()

    def spread(self, work: Callable[[int, int], None], count: int) -> None:
        """Calls `work(start, stop)` over parts of `range(count)`."""
        parts = max(1, min(count, 2 * self.size))
        edges = [count * part // parts for part in range(parts + 1)]
        tasks = [self.submit(partial(work, *pair), urgent=True) for pair in pairwise(edges)]
        for task in tasks:
            task.run()
        for task in tasks:
            task.wait()

    def close(self) -> None:
        if self._process == os.getpid():
            self.size = 0
            self._tasks.clear()
            for _ in self._threads:
                self._wake.put(False)
                self._wake_last.put(False)

    def join(self, deadline: float | None = None) -> None:
        """Waits for the threads of a closed pool to end."""
        for thread in self._threads:
            thread.join(None if deadline is None else max(0.0, deadline - time.monotonic()))

    def _serve(self) -> None:
        _keep_torch_on_this_thread()
        while self._wake.get():
            with suppress(IndexError):
                self._tasks.popleft().run()

    def _help(self) -> None:
        _keep_torch_on_this_thread()
        while self._wake_last.get():
            with suppress(IndexError):
                while self._is_hurried():
                    self._tasks.popleft().run()

    def _is_hurried(self) -> bool:
        return time.monotonic() < self._hurried_until

    @contextmanager
    def _hurry(self) -> Iterator[None]:
        if threading.current_thread() in self._threads:
            yield
            return
        began = time.monotonic()
        self._hurried_until = math.inf
        self._wake_last.put(True)
        try:
            yield
        finally:
            self._note_wait(began, time.monotonic())

    def _note_wait(self, began: float, ended: float) -> None:
        own_time = max(0.0, began - self._last_wait)  # the waits of two threads may overlap
        self._last_wait = ended
        # A wait counts no more than the work before it: that for the first batch says nothing of the pace.
        waited = min(ended - began, own_time)
        self._behind = max(0.0, min(self._behind, _BEHIND_SECONDS) - _WAITING_SHARE * own_time) + waited
        self._hurried_until = ended + _HURRY_SECONDS if self._behind > _BEHIND_SECONDS else ended


def _keep_torch_on_this_thread() -> None:
    """OpenMP would start a team for each of our threads. `torch.set_num_threads` would affect the user's too."""
    torch.get_num_threads()  # sets the thread's count, once
    with suppress(OSError, AttributeError, TypeError):
        ctypes.CDLL(None).omp_set_num_threads(1)


_pools: weakref.WeakSet[Pool] = weakref.WeakSet()


@atexit.register
def _stop_all() -> None:
    """A thread that is still inside Arrow when the interpreter ends aborts the process."""
    pools = list(_pools)
    deadline = time.monotonic() + _EXIT_SECONDS
    for pool in pools:
        pool.close()
    for pool in pools:
        pool.join(deadline)
