"""Seconds from building the race's pipeline, indexing included, to its first batch. It is the median of three fresh
processes, without workers, with torch, pyarrow and arrowpipes imported and the files in the page cache.
"""

from __future__ import annotations

import importlib
import time

from ..measuring import warm
from ..model import Case, Comparison, Suite, Target
from ..workloads import WORKLOADS
from .race import enter


def measure(contender: str, workload: str) -> dict:
    importlib.import_module("arrowpipes")
    warm(WORKLOADS[workload].paths())
    start = time.perf_counter()
    batches = iter(enter(contender, WORKLOADS[workload])())
    next(batches)
    return {"seconds": time.perf_counter() - start}


SUITE = Suite(
    "first-batch",
    "Time to the first batch",
    __doc__,
    {"seconds": "Seconds"},
    [
        Comparison(
            name,
            {
                each: Case(measure, {"contender": each, "workload": name}, repeated=True)
                for each in ("arrowpipes", "by_hand")
            },
            [Target(("arrowpipes",), at_most=0.3, metric="seconds")],
            workload.paths,
        )
        for name, workload in WORKLOADS.items()
    ],
)
