"""The whole jobs under other conditions, once each: with small and with large row groups, buffers and batches; without
the native core; and with a cheap function before `arrow_ids` and after it.
"""

from __future__ import annotations

import os
import time
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch

from ..jobs import data
from ..jobs.data import BUCKETS, DENSE, JOBS, SPARSE
from ..measuring import counted
from ..model import Case, Comparison, Suite, Target
from . import jobs

#: The rows of a row group, of the buffer and of a batch.
SIZES = {
    "photos": {"small": (20, 200, 16), "large": (1000, 2000, 256)},
    "text": {"small": (100, 1000, 2), "large": (10_000, 20_000, 32)},
    "clicks": {"small": (20_000, 40_000, 512), "large": (400_000, 400_000, 16_384)},
    "embeddings": {"small": (2000, 10_000, 64), "large": (50_000, 50_000, 1024)},
}
LEADS = {"photos": 1.3, "text": 1.1, "clicks": 2, "embeddings": 2.5}


def _write(job: str, changes: dict) -> None:
    """Lays out the job's own rows anew, which is much quicker than drawing them again."""
    data.prepare(JOBS[job])
    files = iter(JOBS[job].paths())
    replace(JOBS[job], make=lambda rng, count: pq.read_table(next(files)), **changes).paths()


def without_core(job: str) -> dict:
    os.environ["ARROWPIPES_NATIVE"] = "0"
    return jobs.measure("arrowpipes", job)


def narrow_labels(table: pa.Table) -> pa.Table:
    return table.set_column(table.schema.get_field_index("label"), "label", table["label"].cast(pa.int32()))


def with_function(first: bool) -> dict:
    from arrowpipes import ArrowLoader, ArrowReader

    job = JOBS["clicks"]
    jobs.get_ready("arrowpipes", job)
    start = time.perf_counter()
    pipe = ArrowReader(job.paths()).arrow_shuffle(job.buffer)
    if first:
        pipe = pipe.arrow_map(narrow_labels)
    pipe = pipe.arrow_stack("dense", DENSE, fill_null=0, dtype=torch.float32, transform=np.log1p)
    pipe = pipe.arrow_ids(SPARSE, buckets=BUCKETS).arrow_stack("sparse", SPARSE)
    if not first:
        pipe = pipe.arrow_map(narrow_labels)
    for _ in counted(ArrowLoader(pipe.arrow_batch(job.batch).arrow_to_tensor()), job.rows):
        pass
    return {"units_per_s": job.rows / (time.perf_counter() - start)}


def _against_expert(name: str, job: str, ours: Case, lead: float, changes: dict) -> Comparison:
    label = "expert:2" if job == "photos" else "expert"
    expert = Case(jobs.measure, {"contender": label, "job": job, **changes}, jobs.runs_apart(label, job))
    target = Target(("arrowpipes",), (label,), lead, metric="units_per_s")
    return Comparison(f"{job}/{name}", {"arrowpipes": ours, label: expert}, [target], partial(_write, job, changes))


def _comparisons(job: str) -> list[Comparison]:
    found = [_against_expert("no-core", job, Case(without_core, {"job": job}), 0.7, {})]
    for name, (group, buffer, batch) in SIZES[job].items():
        changes = {"name": f"{job}@group={group}", "group": group, "buffer": buffer, "batch": batch}
        ours = Case(jobs.measure, {"contender": "arrowpipes", "job": job, **changes})
        found.append(_against_expert(name, job, ours, LEADS[job], changes))
    return found


FUNCTION = Comparison(
    "clicks/function",
    {"before": Case(with_function, {"first": True}), "after": Case(with_function, {"first": False})},
    [Target(("before",), ("after",), 0.5, metric="units_per_s")],
    partial(data.prepare, JOBS["clicks"]),
)
SUITE = Suite(
    "sizes",
    "Whole jobs under other conditions",
    __doc__,
    {"units_per_s": "Units a second"},
    [*(comparison for job in JOBS for comparison in _comparisons(job)), FUNCTION],
)
