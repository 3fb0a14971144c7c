"""Forking safely right after a collective, as a DataLoader does on every rank.

Gloo's thread enters Python to free a collective's tensors, after the caller has gone on. Early releases of Python 3.10
and 3.11 hang for ever in a child that is forked at that moment, which inherits the lock on the list of threads.
"""

from __future__ import annotations

import os
import sys
import time
from contextlib import suppress
from pathlib import Path

import torch.distributed as dist

_GLOO_THREAD = b"(pt_gloo_runloop)"
#: A thread that is busy for longer has a collective to work on, and the fork need not wait for that.
_MOST_SECONDS = 1.0


def _gloo_is_awake() -> bool:
    for thread in Path("/proc/self/task").glob("*"):
        with suppress(OSError):  # it may have ended
            _, name, state = (thread / "stat").read_bytes().split()[:3]
            if name == _GLOO_THREAD and state != b"S":
                return True
    return False


def _let_gloo_finish() -> None:
    if dist.is_available() and dist.is_initialized():
        deadline = time.monotonic() + _MOST_SECONDS
        while _gloo_is_awake() and time.monotonic() < deadline:
            time.sleep(0.001)


def wait_for_gloo_before_forks() -> None:
    if sys.platform == "linux" and sys.version_info < (3, 12):
        os.register_at_fork(before=_let_gloo_finish)
