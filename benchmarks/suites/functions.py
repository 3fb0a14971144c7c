"""What a Python function costs beyond its own work. The race's 40 numeric columns are shuffled, then go through an
identity map, or a filter that keeps four rows in five, and become batches of tensors. A function gets 1,024 rows a
call, or 32,768 in the `large` cases, which put it between two `arrow_batch` stages. Speed counts the rows read, in the
best of three epochs without workers. In `clicks`, a map that casts the label stands before the job's features, or
after them.
"""

from __future__ import annotations

import pyarrow as pa
import pyarrow.compute as pc

from ..contenders import loader
from ..jobs.data import JOBS
from ..jobs.ours import click_features
from ..measuring import rate, warm
from ..model import SPEED, Case, Comparison, Suite, Target
from ..workloads import WORKLOADS

DATA = WORKLOADS["tabular"]
CLICKS = JOBS["clicks"]
LARGE = 32_768
LEAST = pa.scalar(0.2, pa.float32())


def _same(table: pa.Table) -> pa.Table:
    return table


def _kept(table: pa.Table) -> pa.ChunkedArray:
    return pc.greater(table["dense0"], LEAST)


STAGES = {
    "no function": lambda pipe: pipe,
    "map": lambda pipe: pipe.arrow_map(_same),
    "map, large": lambda pipe: pipe.arrow_batch(LARGE).arrow_map(_same),
    "filter": lambda pipe: pipe.arrow_filter(_kept),
    "filter, large": lambda pipe: pipe.arrow_batch(LARGE).arrow_filter(_kept),
    "filter by expression": lambda pipe: pipe.arrow_filter(pc.field("dense0") > LEAST),
}


def measure(stage: str) -> dict:
    from arrowpipes import ArrowReader

    pipe = STAGES[stage](ArrowReader(DATA.paths()).arrow_shuffle(DATA.buffer))
    warm(DATA.paths())
    return rate(loader(pipe.arrow_batch(DATA.batch).arrow_to_tensor(), 0, batch_size=None), DATA.rows)


def _narrow_label(table: pa.Table) -> pa.Table:
    return table.set_column(0, "label", table["label"].cast(pa.int32()))


PLACES = {
    "no function": click_features,
    "map before": lambda pipe: click_features(pipe.arrow_map(_narrow_label)),
    "map after": lambda pipe: click_features(pipe).arrow_map(_narrow_label),
}


def measure_clicks(place: str) -> dict:
    from arrowpipes import ArrowLoader, ArrowReader

    pipe = PLACES[place](ArrowReader(CLICKS.paths()).arrow_shuffle(CLICKS.buffer))
    warm(CLICKS.paths())
    return rate(lambda: ArrowLoader(pipe.arrow_batch(CLICKS.batch).arrow_to_tensor()), CLICKS.rows)


CASES = {stage: Case(measure, {"stage": stage}) for stage in STAGES}
CLICK_CASES = {place: Case(measure_clicks, {"place": place}) for place in PLACES}
SUITE = Suite(
    "functions",
    "Functions",
    __doc__,
    SPEED,
    [
        Comparison("tabular", CASES, [Target(("map",), ("no function",), 0.7)], DATA.paths),
        Comparison("clicks", CLICK_CASES, [Target(("map before",), ("map after",), 0.5)], CLICKS.paths),
    ],
)
