"""Shared memory in which each worker posts its counters, so that they can be read while it is stuck."""

from __future__ import annotations

import pickle
import threading
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from queue import Empty, SimpleQueue
from time import perf_counter
from typing import Any, TypeVar

import numpy as np

from .._flow.program import Program
from .._util.meters import Meter
from .._util.shared import SharedWords

T = TypeVar("T")
_POST_SECONDS = 0.25
_LEAST_WORDS = 2048


def tick_until_stopped(seconds: float, tick: Callable[[], None]) -> SimpleQueue[None]:
    """A thread calls `tick` every so many seconds, until anything is put in the queue, which a finalizer may do."""
    stopped: SimpleQueue[None] = SimpleQueue()

    def run() -> None:
        while True:
            with suppress(Empty):
                return stopped.get(timeout=seconds)
            tick()

    threading.Thread(target=run, name="arrowpipes-monitor", daemon=True).start()
    return stopped


class Board:
    """A slot for each worker. Posts are compressed for zlib's checksum, which tells one that is half written."""

    def __init__(self, program: Program, workers: int) -> None:
        self.workers = workers
        labels = {step.label for step in program.steps}
        words = _LEAST_WORDS + sum(map(len, labels)) + 2 * sum(1 for _ in program.node.walk())
        self._shared = SharedWords(workers * words)

    def _slots(self) -> np.ndarray:
        return self._shared.words().view(np.uint8).reshape(self.workers, -1)

    def posting(self, messages: Iterator[T], worker: int, meter: Meter) -> Iterator[T]:
        """A worker's messages. It posts before the first, before it tells of its end, and now and then between."""
        slot = self._slots()[worker]
        turn = threading.Lock()

        def post() -> None:
            with turn:
                work = meter.oldest_work()
                report = meter.report()
                report["work"] = work and (work[0], f"{work[1]}, in worker {worker}")
                report |= {"worker": worker, "began": meter.began, "posted": perf_counter(), "ended": ended}
                data = zlib.compress(pickle.dumps(report), 1)[: len(slot)]
                slot[: len(data)] = np.frombuffer(data, np.uint8)

        ended = False
        stopped = tick_until_stopped(_POST_SECONDS, post)
        try:
            first = list(islice(messages, 1))
            post()
            while first:
                yield first.pop()
            yield from messages
            ended = True
            post()
        finally:
            stopped.put(None)

    def posts(self) -> Iterator[dict[str, Any]]:
        for slot in self._slots():
            with suppress(zlib.error):
                yield pickle.loads(zlib.decompress(slot.tobytes()))
