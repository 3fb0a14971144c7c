"""Peak growth of heap and shared memory over all processes, from before the pipeline is built, sampled throughout.
Pages of mapped files don't count, since the system can drop them. A window is the shuffle buffer's rows, decoded.
"Windows a lane" is the growth per lane beyond a constant 128 MiB, in windows. Memory counts as flat if 20 epochs, or
ten times the files, take at most 1.25 times what one epoch takes.
"""

from __future__ import annotations

import importlib
import os
from dataclasses import replace

from ..contenders import chunks
from ..measuring import MemoryGrowth, counted
from ..model import Case, Comparison, Suite, Target
from ..workloads import CACHE, WORKLOADS, Workload
from .race import enter

CONSTANT_MIB = 128
LONGER = {"20 epochs": {"epochs": 20}, "10x data": {"times": 10}}


def _multiplied(workload: Workload, times: int) -> Workload:
    """The workload with `times` hard links to each of its files."""
    if times == 1:
        return workload
    larger = replace(workload, name=f"{workload.name}@x{times}", files=workload.files * times)
    (CACHE / larger.name).mkdir(parents=True, exist_ok=True)
    for number, path in enumerate(workload.paths() * times):
        if not (link := larger.path(number)).exists():
            os.link(path, link)
    return larger


def measure(contender: str, workload: str, buffer: int, workers: int, epochs: int = 1, times: int = 1) -> dict:
    importlib.import_module("arrowpipes")
    data = _multiplied(replace(WORKLOADS[workload], buffer=buffer), times)
    with MemoryGrowth() as growth:
        epoch = enter(f"{contender}:{workers}", data)
        for _ in range(epochs):
            for _ in counted(epoch(), data.rows):
                pass
    block = next(chunks(data))
    window_mib = block.nbytes / len(block) * buffer / 2**20
    return {"growth_mib": growth.mib, "windows": max(0, growth.mib / max(workers, 1) - CONSTANT_MIB) / window_mib}


def _comparison(workload: str, buffer: int, workers: int, longer: dict[str, dict]) -> Comparison:
    def case(contender: str, **more) -> Case:
        return Case(
            measure, {"contender": contender, "workload": workload, "buffer": buffer, "workers": workers, **more}
        )

    ours = {"arrowpipes": case("arrowpipes")} | {label: case("arrowpipes", **more) for label, more in longer.items()}
    targets = [Target(tuple(ours), at_most=2.5, metric="windows")]
    targets += [Target((label,), ("arrowpipes",), at_most=1.25, metric="growth_mib") for label in longer]
    name = f"{workload}/buffer={buffer}/workers={workers}"
    return Comparison(name, ours | {"by_hand": case("by_hand")}, targets, WORKLOADS[workload].paths)


SUITE = Suite(
    "memory",
    "Memory",
    __doc__,
    {"growth_mib": "Growth in MiB", "windows": "Windows a lane"},
    [
        _comparison("tokens-parquet", 10_000, 0, LONGER),
        _comparison("tokens-parquet", 10_000, 2, LONGER),
        _comparison("tokens-parquet", 30_000, 0, {}),
        _comparison("tabular", 500_000, 0, {}),
        _comparison("tensors", 1000, 2, {}),
    ],
)
