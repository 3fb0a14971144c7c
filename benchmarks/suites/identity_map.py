"""5,000 labelled rows in memory go through an identity map in batches of 20, to tensors; best of three. A row is a
64x64 RGB PNG, a short text, 50 integers or 30 floats. `datasets` uses torch formatting, as an iterable and as a
map-style data set, and the faster of the two is the baseline.
"""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from .. import workloads
from ..measuring import counted, rate
from ..model import SPEED, Case, Comparison, Suite, Target

ROWS, BATCH = 5000, 20
BASELINES = ("datasets_stream", "datasets_map")


def _table(kind: str) -> pa.Table:
    rng = np.random.default_rng(0)
    if kind == "images":
        return workloads.images(rng, ROWS)
    values = {
        "texts": lambda: [" ".join(f"word{n}" for n in row) for row in rng.integers(0, 1000, (ROWS, 8))],
        "integers": lambda: list(rng.integers(0, 1000, (ROWS, 50))),
        "floats": lambda: list(rng.random((ROWS, 30), dtype=np.float32)),
    }[kind]()
    return pa.table({"data": values, "label": rng.integers(0, 10, ROWS)})


def _identity(batch):
    return batch


def with_arrowpipes(kind: str) -> dict:
    from arrowpipes import ArrowReader

    table = _table(kind)

    def epoch():
        pipe = ArrowReader(table).arrow_batch(BATCH)
        pipe = pipe.arrow_decode() if kind == "images" else pipe
        return counted(pipe.arrow_map(_identity).arrow_to_tensor(), ROWS)

    return rate(epoch, ROWS)


def with_datasets(kind: str, stream: bool) -> dict:
    import datasets

    datasets.disable_progress_bars()
    data = datasets.Dataset(_table(kind))
    data = data.to_iterable_dataset() if stream else data

    def epoch():
        return counted(data.map(_identity, batched=True, batch_size=BATCH).with_format("torch").iter(BATCH), ROWS)

    return rate(epoch, ROWS)


def _comparison(kind: str, lead: float) -> Comparison:
    cases = {"arrowpipes": Case(with_arrowpipes, {"kind": kind})}
    cases |= {each: Case(with_datasets, {"kind": kind, "stream": each == "datasets_stream"}) for each in BASELINES}
    return Comparison(kind, cases, [Target(("arrowpipes",), BASELINES, lead)])


LEADS = {"images": 3, "texts": 10, "integers": 10, "floats": 10}
SUITE = Suite("identity-map", "Identity map", __doc__, SPEED, [_comparison(*each) for each in LEADS.items()])
