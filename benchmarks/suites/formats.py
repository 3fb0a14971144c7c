"""Data in memory, with torch on one thread, best of three. `plain`, `shuffle` and `interleave` yield 3x224x224 float
tensors row by row. `wide` yields 303 float columns in batches of 100. `encode` turns nested Python rows into Arrow; its
`floor` is `pyarrow.array` on ready-made columns, with no labels to look up.
"""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import torch

from .. import workloads
from ..measuring import rate
from ..model import SPEED, Case, Comparison, Suite, Target

ROWS = {"plain": 300, "shuffle": 300, "interleave": 600, "wide": 5000, "encode": 5000}


def _data(case: str):
    rng = np.random.default_rng(0)
    if case == "wide":
        return pa.table({f"c{i}": rng.random(5000, dtype=np.float32) for i in range(303)})
    if case == "encode":
        return [
            {
                "ids": rng.integers(0, 30_000, 256).tolist(),
                "spans": rng.integers(0, 99, (16, 2)).tolist(),
                "tags": [("O", "B", "I")[t] for t in rng.integers(0, 3, 32)],
            }
            for _ in range(5000)
        ]
    return workloads.tensors(rng, 300)


def _features():
    from datasets import ClassLabel, Features, List, Value

    tags = List(ClassLabel(names=["O", "B", "I"]))
    return Features({"ids": List(Value("int32")), "spans": List(List(Value("int32"))), "tags": tags})


def _columns(rows: list[dict]) -> dict:
    return {name: [row[name] for row in rows] for name in rows[0]}


def _datasets(case: str, data):
    from datasets import Dataset, interleave_datasets

    if case == "encode":
        columns = _columns(data)
        return lambda: [Dataset.from_dict(columns, features=_features())]
    one, two = (Dataset(data).to_iterable_dataset() for _ in range(2))
    formatted = one.with_format("torch")
    return {
        "plain": lambda: one.with_format("torch"),
        "shuffle": lambda: one.shuffle(seed=0, buffer_size=100).with_format("torch"),
        "interleave": lambda: interleave_datasets([one, two]).with_format("torch"),
        "wide": lambda: formatted.iter(100),
    }[case]


def _floor(case: str, data):
    columns = _columns(data)
    return lambda: [
        pa.array(columns["ids"], pa.list_(pa.int32())),
        pa.array(columns["tags"]),
        pa.array(columns["spans"], pa.list_(pa.list_(pa.int32()))),
    ]


def _arrowpipes(case: str, data):
    from arrowpipes import ArrowMultiplexer, ArrowReader, NestedEncoder

    return {
        "plain": lambda: ArrowReader(data).arrow_to_tensor(),
        "shuffle": lambda: ArrowReader(data).arrow_shuffle(buffer_size=100).arrow_to_tensor(),
        "interleave": lambda: ArrowMultiplexer(ArrowReader(data), ArrowReader(data)).arrow_to_tensor(),
        "wide": lambda: ArrowReader(data).arrow_batch(100).arrow_to_tensor(),
        "encode": lambda: NestedEncoder(data, _features()),
    }[case]


def measure(contender: str, case: str) -> dict:
    torch.set_num_threads(1)
    enter = {"arrowpipes": _arrowpipes, "datasets": _datasets, "floor": _floor}[contender]
    return rate(enter(case, _data(case)), ROWS[case])


def _comparison(case: str, lead: float) -> Comparison:
    cases = {each: Case(measure, {"contender": each, "case": case}) for each in ("arrowpipes", "datasets")}
    targets = [Target(("arrowpipes",), ("datasets",), lead)]
    if case in ("shuffle", "interleave"):
        cases["arrowpipes_plain"] = Case(measure, {"contender": "arrowpipes", "case": "plain"})
        targets.append(Target(("arrowpipes_plain",), ("arrowpipes",), at_most=1.5))
    if case == "encode":
        cases["floor"] = Case(measure, {"contender": "floor", "case": case})
        targets.append(Target(("floor",), ("arrowpipes",), at_most=1.3))
    return Comparison(case, cases, targets)


LEADS = {"plain": 3, "shuffle": 10, "interleave": 4, "wide": 10, "encode": 5}
SUITE = Suite("formats", "Format cases", __doc__, SPEED, [_comparison(*each) for each in LEADS.items()])
