"""Whole jobs, from raw Parquet to the model's inputs, in the first epoch of a new process. `:2` means two workers. The
clock starts after the imports, with the files in the page cache, and runs through a conversion. An epoch is cut off
after 20 s. arrowpipes and the expert's loop give the median of three runs, made in turn. `floor` is the job's codec,
tokenizer or decompressor alone, and `default` is `arrow_shuffle()` without a buffer.
"""

from __future__ import annotations

import importlib
import time
from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from ..jobs import data, expert, floors, libraries, ours
from ..jobs.data import JOBS
from ..measuring import warm
from ..model import Case, Comparison, Suite, Target
from ..workloads import Workload

CUT_OFF_SECONDS = 20

OURS = ("arrowpipes", "arrowpipes:2")
EXPERT = ("expert", "expert:2")
#: `datasets`, and the strongest libraries for the job.
LIBRARIES = {
    "photos": ("datasets:2", "dali"),
    "text": ("datasets:2", "zephon", "litdata"),
    "clicks": ("datasets", "lance"),
    "embeddings": ("datasets:2", "lance"),
}
#: The multiple of the expert's speed to reach.
LEADS = {"photos": 1.4, "text": 1.3, "clicks": 2.5, "embeddings": 3.5}

CONTENDERS = {"arrowpipes": ours.arrowpipes, "default": ours.default, "expert": expert.expert} | {
    name: getattr(libraries, name) for name in ("datasets", "dali", "zephon", "litdata", "lance")
}
#: What is imported before the clock starts, where that is not the contender's name.
MODULES = {
    "default": ["arrowpipes"],
    "expert": ["cv2", "polars"],
    "dali": ["nvidia.dali"],
    "lance": ["lance.sampler", "polars"],
}


def get_ready(contender: str, job: Workload) -> None:
    name = contender.partition(":")[0]
    for module in MODULES.get(name, [name]):
        importlib.import_module(module)
    warm(job.paths())


def batches_of(contender: str, job: Workload) -> Iterable[dict]:
    name, _, workers = contender.partition(":")
    return CONTENDERS[name](job, int(workers or 0))


def check_whole(job: Workload, units: int) -> None:
    """Losing rows must not pass for speed. Tokens are held to the expert's count by a target."""
    if job.kind != "text" and units != job.rows:
        raise RuntimeError(f"{units} rows in an epoch of {job.rows}")


def measure(contender: str, job: str, **changes) -> dict:
    workload = replace(JOBS[job], **changes)
    get_ready(contender, workload)
    figures, start = {}, time.perf_counter()
    if convert := libraries.CONVERSIONS.get(contender):
        convert(workload)
        figures["conversion_s"] = time.perf_counter() - start
    units, began = 0, time.perf_counter()
    for batch in batches_of(contender, workload):
        units += data.units_in(batch)
        now = time.perf_counter()
        figures.setdefault("first_batch_s", now - start)
        if now - began > CUT_OFF_SECONDS:
            break
    else:
        check_whole(workload, units)
        figures |= {"units": units, "seconds": now - start}
    if convert:
        figures["converted_units_per_s"] = units / (now - began)
    return figures | {"units_per_s": units / (now - start)}


def floor(job: str) -> dict:
    work = floors.FLOORS[job](JOBS[job])
    start = time.perf_counter()
    work()
    return {"seconds": time.perf_counter() - start}


def runs_apart(label: str, job: str) -> bool:
    """tokenizers 1.0 is installed with the peers, since transformers can't use it. We run as the README installs us."""
    if label in (*OURS, "default"):
        return False
    return job == "text" or label in ("dali", "lance")


def _comparison(job: Workload) -> Comparison:
    # Without workers, the expert's photos would use one core.
    loops = EXPERT[1:] if job.kind == "photos" else EXPERT
    close = (*OURS, "default", *loops)
    cases = {
        label: Case(
            measure, {"contender": label, "job": job.name}, runs_apart(label, job.name), repeated=label in close
        )
        for label in (*close, *LIBRARIES[job.name])
    }
    cases["floor"] = Case(floor, {"job": job.name}, apart=runs_apart("floor", job.name))
    targets = [
        Target(OURS, loops, LEADS[job.name], metric="units_per_s"),
        Target(("default",), loops, 1, metric="units_per_s"),
        Target(OURS, LIBRARIES[job.name], 1, metric="units_per_s"),
    ]
    if job.kind == "text":
        targets += [Target((label,), loops, 0.999, metric="units") for label in OURS]
    return Comparison(job.name, cases, targets, partial(data.prepare, job))


SUITE = Suite(
    "jobs",
    "Whole jobs",
    __doc__,
    {"units_per_s": "Units a second", "units": "Units"},
    [_comparison(job) for job in JOBS.values()],
)
