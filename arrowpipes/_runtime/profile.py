"""Where the time of a pass goes."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from typing import Any

from .._flow.program import Program
from .host import Topology
from .run import begin_pass, schedule_for

_REST = "planning and yielding"


@dataclass(frozen=True)
class Profile:
    """What `pipe.profile()` measured. Print it for a table.

    >>> import pyarrow as pa
    >>> from arrowpipes import ArrowReader
    >>> report = ArrowReader(pa.table({"x": range(10)})).arrow_batch(5).arrow_to_tensor().profile()
    >>> report.items, "read" in report.seconds
    (2, True)
    """

    #: How many items were made.
    items: int
    #: The time in each stage, without that in the stages before it.
    seconds: dict[str, float]

    def __str__(self) -> str:
        total = sum(self.seconds.values())
        width = max(map(len, self.seconds))
        lines = [f"{name:<{width}}  {spent:8.3f} s  {spent / total:4.0%}" for name, spent in self.seconds.items()]
        return "\n".join([*lines, f"{self.items:,} items in {total:.3f} s, on one thread"])


def profile(program: Program, epoch: int, count: int | None) -> Profile:
    """Runs on the calling thread alone, so that the times add up."""
    seconds: Counter[str] = Counter()
    inner = [0.0]

    def timed(label: str, work: Callable[[], Any]) -> Any:
        start = time.perf_counter()
        inner.append(0.0)
        try:
            return work()
        finally:
            spent = time.perf_counter() - start
            seconds[label] += spent - inner.pop()  # type: ignore[assignment]
            inner[-1] += spent

    items = begin_pass(schedule_for(program, Topology()), epoch, timed=timed)
    made = timed(_REST, lambda: sum(1 for _ in islice(items, count)))
    return Profile(made, dict(seconds))
