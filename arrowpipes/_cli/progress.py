"""A progress bar on a terminal's stderr, and nothing in a log."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from .terminal import ERASE_LINE, write

_CELLS = 24
_REDRAW_SECONDS = 0.1


@contextmanager
def progress_bar(label: str, total: float) -> Iterator[Callable[[float], None]]:
    """Gives a function to call with each amount of work that is done."""
    stream = sys.stderr
    if stream is None or not stream.isatty():
        yield lambda amount: None
        return
    start, done, drawn = time.monotonic(), 0.0, -_REDRAW_SECONDS

    def advance(amount: float) -> None:
        nonlocal done, drawn
        done += amount
        seconds, share = time.monotonic() - start, min(1.0, done / total) if total else 1.0
        if seconds - drawn >= _REDRAW_SECONDS or share == 1:
            drawn = seconds
            left = f", {timedelta(seconds=round(seconds / share - seconds))} left" if share else ""
            line = f"{label} [{'#' * int(share * _CELLS):{_CELLS}}] {int(share * 100)}%{left}"
            write(ERASE_LINE + line[: (os.get_terminal_size(stream.fileno()).columns or 80) - 1], stream)

    try:
        advance(0)
        yield advance
    finally:
        write(ERASE_LINE, stream)
