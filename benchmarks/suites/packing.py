"""The race's ragged documents are shuffled, packed to 2,048 tokens, batched and made tensors; best of three. Speed
counts documents. The baseline is the fastest form of the same chain without packing: padded, jagged or lists of
tensors. Fill is the share of the packed positions that hold a token.
"""

from __future__ import annotations

import numpy as np

from ..contenders import chunks
from ..measuring import rate
from ..model import SPEED, Case, Comparison, Suite, Target
from ..workloads import WORKLOADS

DATA = WORKLOADS["ragged"]
LENGTH, PADDING = 2048, -1
UNPACKED = ("padded", "jagged", "list")


def _shuffled():
    from arrowpipes import ArrowReader

    return ArrowReader(DATA.paths(), columns=["input_ids"]).arrow_shuffle(DATA.buffer)


def packed(strategy: str) -> dict:
    pipe = _shuffled().arrow_pack("input_ids", LENGTH, strategy=strategy, pad_value=PADDING)
    pipe = pipe.arrow_batch(DATA.batch).arrow_to_tensor()
    tokens = positions = 0
    for batch in pipe:
        tokens += int((batch["input_ids"] != PADDING).sum())
        positions += batch["input_ids"].numel()
    np.testing.assert_equal(tokens, sum(len(chunk["input_ids"].flatten()) for chunk in chunks(DATA)))
    return rate(lambda: pipe, DATA.rows) | {"fill_percent": 100 * tokens / positions}


def unpacked(form: str) -> dict:
    batches = _shuffled().arrow_batch(DATA.batch)
    pipe = (
        batches.arrow_pad("input_ids").arrow_to_tensor() if form == "padded" else batches.arrow_to_tensor(ragged=form)
    )
    return rate(lambda: pipe, DATA.rows)


CASES = {strategy: Case(packed, {"strategy": strategy}) for strategy in ("concat", "best_fit")}
CASES |= {form: Case(unpacked, {"form": form}) for form in UNPACKED}
TARGETS = [Target(("concat",), UNPACKED, 0.5), Target(("best_fit",), at_least=98, metric="fill_percent")]
SUITE = Suite(
    "packing",
    "Packing",
    __doc__,
    SPEED | {"fill_percent": "Fill in %"},
    [Comparison("ragged", CASES, TARGETS, DATA.paths)],
)
