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
        self._problem: str | None = None
        self._thread = threading.Thread(target=self._beat, name="arrowpipes-heartbeat", daemon=True)

    def __enter__(self) -> Heartbeat:
        self._thread.start()
        return self

    def __exit__(self, error_type: Any, *error: Any) -> None:
        self._status = _DONE if error_type is None else _FAILED
        self._ended.set()
        if error_type is not None:
            self._thread.join(_TELLING_SECONDS)
            return
        self._thread.join()
        self.check()

    def check(self) -> None:
        """Raises if another rank has failed or died."""
        if self._problem:
            raise RuntimeError(f"{self._task} {self._problem}")

    def _beat(self) -> None:
        interval = min(_BEAT_SECONDS, self._peers.timeout.total_seconds() / 10)
        statuses = [_WORKING]
        while _WORKING in statuses:
            self._ended.wait(interval)
            try:
                statuses = [status for (status,) in self._peers.gather_numbers(self._status)]
            except RuntimeError as error:
                self._problem = f"failed, since a rank has died or no longer answers. {error}"
                return
            if _FAILED in statuses:
                self._problem = f"failed on rank {statuses.index(_FAILED)}."
                return
