"""Peak growth of heap and shared memory over all processes, from before the pipeline is built, sampled throughout.
Pages of mapped files don't count, since the system can drop them. A window is the shuffle buffer's rows, decoded.
"Windows a lane" is the slope: how much more a lane holds than with a third of the buffer, over how much larger its
window is. "Constant" is the rest of a lane's growth: open row groups, batches in flight and the allocator's slack.
Memory counts as flat if 20 epochs, or ten times the files, take at most 1.25 times what one epoch takes.
"""

from __future__ import annotations

import importlib
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

from ..contenders import chunks
from ..measuring import MemoryGrowth, counted
from ..model import Case, Comparison, Suite, Target
from ..workloads import CACHE, WORKLOADS, Workload
from .race import enter

#: The race's Parquet files are read so many times over, so that a lane has several windows.
TIMES = 3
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
    data = _multiplied(replace(WORKLOADS[workload], buffer=buffer), times * (1 if workload == "tensors" else TIMES))
    with MemoryGrowth() as growth:
        epoch = enter(f"{contender}:{workers}", data)
        for _ in range(epochs):
            for _ in counted(epoch(), data.rows):
                pass
    return {"growth_mib": growth.mib}


def slope(contender: str, workload: str, buffer: int, workers: int) -> dict:
    def growth(rows: int) -> float:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            return fresh.submit(_measure_with_forks, contender, workload, rows, workers).result()["growth_mib"]

    block, lanes = next(chunks(WORKLOADS[workload])), max(workers, 1)
    window_mib = block.nbytes / len(block) * buffer / 2**20
    large, small = growth(buffer), growth(buffer // 3)
    windows = (large - small) / lanes / (window_mib * 2 / 3)
    return {"growth_mib": large, "windows": windows, "constant_mib": large / lanes - windows * window_mib}


def _measure_with_forks(*arguments) -> dict:
    multiprocessing.set_start_method("fork", force=True)  # a spawned process would spawn its workers too
    return measure(*arguments)


def _comparison(workload: str, buffer: int, workers: int, longer: dict[str, dict]) -> Comparison:
    shared = {"workload": workload, "buffer": buffer, "workers": workers}
    cases = {each: Case(slope, {"contender": each, **shared}) for each in ("arrowpipes", "by_hand")}
    cases |= {label: Case(measure, {"contender": "arrowpipes", **shared, **more}) for label, more in longer.items()}
    targets = [Target(("arrowpipes",), at_most=2.5, metric="windows")]
    targets += [Target((label,), ("arrowpipes",), at_most=1.25, metric="growth_mib") for label in longer]
    return Comparison(f"{workload}/buffer={buffer}/workers={workers}", cases, targets, WORKLOADS[workload].paths)


SUITE = Suite(
    "memory",
    "Memory",
    __doc__,
    {"growth_mib": "Growth in MiB", "windows": "Windows a lane", "constant_mib": "Constant in MiB"},
    [
        _comparison("tokens-parquet", 50_000, 0, LONGER),
        _comparison("tokens-parquet", 50_000, 2, {}),
        _comparison("tabular", 1_000_000, 0, {}),
        _comparison("tensors", 1000, 2, {}),
    ],
)
