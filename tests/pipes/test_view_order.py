"""A state names rows only through their order, so a golden file pins the order of every view."""

import hashlib
import json
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from arrowpipes import ArrowPipe, ArrowReader
from arrowpipes._migrate.old_graphs import as_first_built

GOLDEN = Path(__file__).resolve().parents[1] / "golden" / "views-v1.json"
CHAINS = {
    "full": lambda rows: rows.arrow_shuffle(full=True).arrow_batch(50),
    "sample": lambda rows: rows.arrow_sample("length", rows=900).arrow_batch(50),
    "window": lambda rows: rows.arrow_window(3, stride=2).arrow_shuffle(2000).arrow_batch(50),
    "split": lambda rows: rows.arrow_split(0.1, by="name")[1].arrow_batch(50),
    "few groups": lambda rows: rows.arrow_folds(3, by="length")[1][1].arrow_batch(50),
    "folds": lambda rows: rows.arrow_folds(3)[1][1].arrow_batch(50),
    "pack": lambda rows: rows.arrow_shuffle().arrow_pack("ids", 64, keep="id", counted=True).arrow_batch(4),
    "budget": lambda rows: rows.arrow_shuffle().arrow_batch(max_total=300, bucket_by="length"),
    "unique": lambda rows: rows.arrow_shuffle().arrow_batch(20, unique="name"),
}


def table():
    ids = np.arange(70_000)
    lengths = 1 + ids * ids % 23
    tokens = pa.ListArray.from_arrays(np.append(0, np.cumsum(lengths)), np.ones(lengths.sum(), "int32"))
    names = pa.array(ids // 4).cast(pa.string())
    return pa.Table.from_batches(
        pa.table({"id": ids, "length": lengths, "name": names, "ids": tokens}).to_batches(9000)
    )


def order_of(name):
    pipe = CHAINS[name](ArrowReader(table(), rank=1, world_size=2))
    if as_released := as_first_built(pipe._program, with_sides=False):  # as for a state of version 2
        pipe = ArrowPipe(as_released, pipe)
    ids = [batch["id"].to_pylist() for batch in islice(pipe, 5)]
    return [len(pipe), hashlib.sha256(json.dumps(ids).encode()).hexdigest()[:16]]


@pytest.mark.parametrize("name", CHAINS)
def test_the_order_is_the_one_that_saved_states_rely_on(name):
    assert order_of(name) == json.loads(GOLDEN.read_text())[name]
