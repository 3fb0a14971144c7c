"""Waiting for other ranks for as long as they live, which may be longer than the job's timeout."""

from __future__ import annotations

import threading
from typing import Any

from .ranks import Peers

_WORKING, _DONE, _FAILED = range(3)
_BEAT_SECONDS = 1.0
#: How long a rank that has failed tries to tell the others.
_TELLING_SECONDS = 5.0


class Heartbeat:
    """A block that every rank enters, and that none leaves before all have come to its end or one has failed.

    Meanwhile a thread tells the others that this rank lives. The job's timeout applies to each beat, not to the block.
    """

    def __init__(self, peers: Peers, task: str) -> None:
        self._peers = peers
        self._task = task
        self._status = _WORKING
        self._ended = threading.Event()
        self._own_error = ""
        self._problem: str | None = None
        self._thread = threading.Thread(target=self._beat, name="arrowpipes-heartbeat", daemon=True)

    def __enter__(self) -> Heartbeat:
        self._thread.start()
        return self

    def __exit__(self, error_type: Any, error: Any, traceback: Any) -> None:
        if error_type is None:
            self._end(_DONE, timeout=None)
            self.check()
        else:
            self._own_error = f"{error_type.__name__}: {error}"
            self._end(_FAILED, _TELLING_SECONDS)

    def _end(self, status: int, timeout: float | None) -> None:
        self._status = status
        self._ended.set()
        self._thread.join(timeout)

    def check(self) -> None:
        """Raises if another rank has failed or died."""
        if self._problem:
            raise RuntimeError(f"{self._task} {self._problem}")

    def _beat(self) -> None:
        interval = min(_BEAT_SECONDS, self._peers.timeout.total_seconds() / 10)
        statuses = [_WORKING]
        try:
            while _WORKING in statuses and _FAILED not in statuses:
                self._ended.wait(interval)
                statuses = [status for (status,) in self._peers.gather_numbers(self._status)]
            if _FAILED in statuses:
                rank = statuses.index(_FAILED)
                self._problem = f"failed on rank {rank}. {self._peers.gather(self._own_error)[rank]}"
        except RuntimeError as error:
            self._problem = f"failed, since a rank has died or no longer answers. {error}"
