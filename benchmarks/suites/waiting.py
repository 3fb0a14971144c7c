"""What a loader costs a training loop. The step launches many tiny torch operations from Python, as the host side of a
GPU model does, and each lets go of the GIL and needs it back. A figure is a step's time with the wait for its batch,
over the mean time of steps that run before and after with no loader. It leaves out the wait for the first batch.
`none` has no loader at all, and so shows the machine's own noise. `text-no-fast-bins` turns glibc's fast bins off for
every contender: once a tokenizer has been loaded, the step's own small allocations pile up in them, and one step in
about sixty pays for merging them.
"""

from __future__ import annotations

import ctypes
import gc
import time
from collections.abc import Callable, Iterable
from functools import partial
from itertools import islice, repeat

import numpy as np
import torch

from ..jobs import data
from ..jobs.data import JOBS
from ..model import Case, Comparison, Suite, Target
from . import jobs

#: A step's milliseconds, which are enough for one core to feed it, and the number of steps.
PACE = {"photos": (400, 30), "text": (5, 1500), "clicks": (20, 500), "embeddings": (8, 1200)}
CONTENDERS = ("arrowpipes", "expert:1", "none")
#: By each comparison's name: its job, and whether malloc keeps its fast bins.
RUNS = {job: (job, True) for job in JOBS} | {"text-no-fast-bins": ("text", False)}
_TRIAL_OPERATIONS = 20_000
_M_MXFAST = 1


def launch(operations: int) -> None:
    tensor = torch.zeros(4)
    for _ in range(operations):
        tensor.add_(1)


def step_times(batches: Iterable, step: Callable[[], None], clock=time.perf_counter) -> np.ndarray:
    """The seconds of each step, with its wait for a batch."""
    ends = [clock()]
    for _ in batches:
        step()
        ends.append(clock())
    return np.diff(ends)


def measure(contender: str, job: str, fast_bins: bool) -> dict:
    if not fast_bins and not ctypes.CDLL(None).mallopt(_M_MXFAST, 0):
        raise RuntimeError("This malloc has no fast bins to turn off")
    milliseconds, steps = PACE[job]
    has_loader = contender != "none"
    if has_loader:
        jobs.get_ready(contender, JOBS[job])
    trial = step_times(range(5), partial(launch, _TRIAL_OPERATIONS)).min()
    step = partial(launch, round(milliseconds / 1000 / trial * _TRIAL_OPERATIONS))

    before = step_times(repeat(None, steps // 5), step)
    batches = iter(jobs.batches_of(contender, JOBS[job])) if has_loader else repeat(None)
    next(batches)
    fed = step_times(islice(batches, steps), step)
    if len(fed) < steps:
        raise RuntimeError(f"The epoch ended after {len(fed)} of {steps} steps")
    del batches
    gc.collect()
    after = step_times(repeat(None, steps // 5), step)

    alone = np.concatenate([before, after]).mean()
    return {"mean": fed.mean() / alone, "slowest": np.percentile(fed, 99) / alone}


SUITE = Suite(
    "waiting",
    "The cost to a training step",
    __doc__,
    {"mean": "Mean step", "slowest": "Slowest step in a hundred"},
    [
        Comparison(
            name,
            {
                each: Case(measure, {"contender": each, "job": job, "fast_bins": fast_bins}, jobs.runs_apart(each, job))
                for each in CONTENDERS
            },
            [Target(("arrowpipes",), at_most=1.1, metric="mean"), Target(("arrowpipes",), at_most=2, metric="slowest")],
            partial(data.prepare, JOBS[job]),
        )
        for name, (job, fast_bins) in RUNS.items()
    ],
)
