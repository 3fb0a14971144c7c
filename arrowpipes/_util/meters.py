"""Counting what a pass does in this process, and telling what its threads are at."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from threading import get_ident
from time import perf_counter
from typing import Any, TypeVar

T = TypeVar("T")
#: Names the file or the rows that some work is on. It is called only if the work takes long, and on another thread.
Where = Callable[[], str]

_LONG_SECONDS = 0.1
#: What remote stores count. Their threads serve all passes of the process.
network: defaultdict[str, int] = defaultdict(int)


class Meter:
    """The counters of one pass in one process."""

    def __init__(self) -> None:
        self.began = perf_counter()
        #: By each stage's label, without the time of the stages that it calls on.
        self.stages: defaultdict[str, float] = defaultdict(float)
        self.counts: defaultdict[str, int] = defaultdict(int)
        #: The rows drawn from each pipe of a mix.
        self.drawn: defaultdict[int, int] = defaultdict(int)
        self._network_before = dict(network)

    def report(self) -> dict[str, Any]:
        """Plain values. Any thread may ask."""
        since = {name: count - self._network_before.get(name, 0) for name, count in dict(network).items()}
        return {"stages": dict(self.stages), "counts": {**self.counts, **since}, "drawn": dict(self.drawn)}

    def oldest_work(self) -> tuple[float, str] | None:
        """When the stage began that has been running longest, and its name with that of its file."""
        works = sorted(_innermost.copy().values(), key=lambda work: work.began)
        stage = next((work for work in works if work.label and work.meter is self), None)
        if stage is None:
            return None
        # A stage may have left its files to other threads.
        for work in [*(work for work in works if not work.label), stage]:
            if work.where and perf_counter() - work.began > max(_LONG_SECONDS, (perf_counter() - stage.began) / 2):
                with suppress(Exception):  # a plugin's error here must not end the pass
                    return stage.began, f"{stage.label}, at {work.where()}"
        return stage.began, stage.label


@dataclass(slots=True)
class _Running:
    label: str
    where: Where | None
    meter: Meter | None
    began: float
    inner_seconds: float = 0.0


#: By thread.
_innermost: dict[int, _Running] = {}
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_innermost.clear)


def timed(label: str, work: Callable[[], T], where: Where | None = None, meter: Meter | None = None) -> T:
    """Runs a stage's work. Its time goes to `meter`, or else to that of the work around it. With no label, to none."""
    thread = get_ident()
    outer = _innermost.get(thread)
    if outer and not meter:
        meter = outer.meter
    own = _innermost[thread] = _Running(label, where, meter, perf_counter())
    try:
        return work()
    finally:
        seconds = perf_counter() - own.began
        if meter and label:
            meter.stages[label] += seconds - own.inner_seconds
        if outer:
            outer.inner_seconds += seconds
            _innermost[thread] = outer
        else:
            _innermost.pop(thread, None)


def on_file(where: Where, work: Callable[[], T]) -> T:
    """Runs a part of a stage's work, on any thread, so that a stall in it names the file."""
    outer = _innermost.get(get_ident())
    return timed(outer.label if outer else "", work, where)
