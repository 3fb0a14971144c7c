"""The race's tokens are read from Parquet through `arrow_cache`, once an epoch has filled it. The baseline reads the
same rows from Arrow IPC files. A figure is the best of three shuffled epochs without workers.
"""

from __future__ import annotations

from ..measuring import counted, rate
from ..model import SPEED, Case, Comparison, Suite, Target
from ..workloads import WORKLOADS


def measure(workload: str, cached: bool) -> dict:
    from arrowpipes import ArrowReader

    data = WORKLOADS[workload]
    reader = ArrowReader(data.paths())
    source = reader.arrow_cache("cache") if cached else reader
    pipe = source.arrow_shuffle(data.buffer).arrow_batch(data.batch).arrow_to_tensor()
    for _ in pipe:
        pass
    return rate(lambda: counted(pipe, data.rows), data.rows)


def _write() -> None:
    WORKLOADS["tokens-parquet"].paths()
    WORKLOADS["tokens-arrow"].paths()


CASES = {
    "cached": Case(measure, {"workload": "tokens-parquet", "cached": True}),
    "arrow": Case(measure, {"workload": "tokens-arrow", "cached": False}),
    "uncached": Case(measure, {"workload": "tokens-parquet", "cached": False}),
}
SUITE = Suite(
    "cache", "Cache", __doc__, SPEED, [Comparison("tokens", CASES, [Target(("cached",), ("arrow",), 0.8)], _write)]
)
