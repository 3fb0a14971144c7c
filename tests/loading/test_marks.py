"""A loader whose rows can't be counted works its position out only when it is asked for it."""

import pickle

import pyarrow as pa
from stage_helpers import values

from arrowpipes import ArrowLoader, ArrowReader
from arrowpipes._flow.steps import sequences


def loader():
    documents = ArrowReader(pa.table({"input_ids": [[number] * (number % 7) for number in range(200)]}))
    return ArrowLoader(documents.arrow_pack("input_ids", 8).arrow_batch(4))


def test_no_position_is_worked_out_for_each_batch(monkeypatch):
    calls, used_in_order = [], sequences.used_in_order
    monkeypatch.setattr(sequences, "used_in_order", lambda *args: calls.append(args) or used_in_order(*args))
    batches = list(loader())
    assert len(calls) < len(batches) / 2


def test_a_copy_that_is_made_in_mid_pass_has_the_position():
    first, resumed = loader(), loader()
    batches = iter(first)
    for _ in range(3):
        next(batches)
    resumed.load_state_dict(pickle.loads(pickle.dumps(first)).state_dict())
    assert values(resumed, "input_ids") == values(batches, "input_ids") != []
