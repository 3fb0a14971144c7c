"""The threads that wait on the network, so that nobody else does in a way that an exit can't interrupt."""

from __future__ import annotations

import atexit
import os
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError, wait
from contextlib import suppress
from typing import Any, TypeVar
from weakref import WeakSet

T = TypeVar("T")

MAX_REQUESTS = 64
_GRACE_SECONDS = 0.5


class _Requests:
    """Daemon threads that last only while there is work. A ThreadPoolExecutor would be joined at exit."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.leaving = threading.Event()
        self._lock = threading.Lock()
        self._waiting: deque[tuple[Future[Any], Callable[[], Any]]] = deque()
        self._unfinished: set[Future[Any]] = set()
        self._readers: WeakSet[threading.Thread] = WeakSet()
        self._threads = 0

    def submit(self, job: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()
        with self._lock:
            if self.leaving.is_set():
                raise OSError("The program is exiting.")
            self._waiting.append((future, job))
            self._unfinished.add(future)
            self._readers.add(threading.current_thread())
            if self._threads < MAX_REQUESTS:
                threading.Thread(target=self._work, name="arrowpipes-request", daemon=True).start()
                self._threads += 1
        return future

    def leave(self) -> None:
        """Wake every reader: one still inside Arrow's code when the interpreter ends would abort the process."""
        with self._lock:
            self.leaving.set()
            self._waiting.clear()
            unfinished, readers = list(self._unfinished), list(self._readers)
        for future in unfinished:
            with suppress(InvalidStateError):
                future.set_exception(OSError("The program is exiting."))
        deadline = time.monotonic() + _GRACE_SECONDS
        for reader in readers if unfinished else ():
            with suppress(RuntimeError, AssertionError):  # this thread, or one of Arrow's
                reader.join(max(deadline - time.monotonic(), 0))

    def _work(self) -> None:
        while True:
            with self._lock:
                if not self._waiting:
                    self._threads -= 1
                    return
                future, job = self._waiting.popleft()
            _fulfil(future, job)
            with self._lock:
                self._unfinished.discard(future)


def within(seconds: float, job: Callable[[], T]) -> T:
    """For a client that can't be given a deadline. A job that is late runs on, and its result is dropped."""
    future: Future[T] = Future()
    threading.Thread(target=_fulfil, args=(future, job), name="arrowpipes-request", daemon=True).start()
    if not wait([future], seconds).done:
        raise TimeoutError(f"timed out: the answer took more than {seconds:.0f} s")
    return future.result()


def _fulfil(future: Future[T], job: Callable[[], T]) -> None:
    with suppress(InvalidStateError):  # cancelled, or failed by leave()
        try:
            if not future.done():
                future.set_result(job())
        except BaseException as error:
            future.set_exception(error)


requests = _Requests()
atexit.register(requests.leave)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=requests.reset)
