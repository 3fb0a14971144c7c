"""Golden files pin the order of rows and the state format, since saved states depend on both.

After a deliberate change, raise the state's VERSION (once there is a release) and run: python tests/test_resume_golden.py
"""

import hashlib
import json
import tempfile
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from epoch_helpers import LOPSIDED, drain, ids, table

from arrowpipes import ArrowLoader, ArrowReader

GOLDEN = Path(__file__).parent / "golden"
PLACE = {"rank": 1, "world_size": 2, "lanes": 4}


def write_sources(folder):
    with pa.ipc.new_file(str(folder / "mapped.arrow"), table(0).schema) as writer:
        writer.write_table(table(3000), 700)
    pq.write_table(table(3000), folder / "small.parquet", row_group_size=700)
    pq.write_table(table(8000, 10_000), folder / "large.parquet", row_group_size=40)  # too many blocks to hold
    return folder


def chains(folder):
    mapped, small, large = (
        ArrowReader(next(folder.glob(name + ".*")), **PLACE) for name in ("mapped", "small", "large")
    )
    return {
        "file_order": small,
        "mapped": mapped.arrow_shuffle(200),
        "small": small.arrow_shuffle(200, seed=1),
        "large": large.arrow_shuffle(200),
        "by_bytes": large.arrow_shuffle(buffer_bytes=20_000),
        "mix": mapped.arrow_mux(large, probabilities=[3, 1]).arrow_shuffle(200),
        "repeat": small.arrow_shuffle(200).arrow_repeat(2),
        "filter": mapped.arrow_filter(LOPSIDED).arrow_shuffle(50),
        "concat": mapped.arrow_shuffle(200).arrow_pack("tokens", 8, buffer_size=100),
        "best_fit": mapped.arrow_shuffle(200).arrow_pack("tokens", 8, strategy="best_fit"),
        "split": mapped.arrow_split(0.1, seed=2)[1],
    }


def summary(batches):
    found = ids(batches)
    digest = hashlib.sha256(np.array(found, "<i8").tobytes()).hexdigest()[:16]
    return {"batches": len(batches), "first": found[:8], "sha256": digest}


def orders(folder):
    pipes = {name: pipe.arrow_batch(32) for name, pipe in chains(folder).items()}
    return {f"{name}, epoch {epoch}": summary(drain(pipe)) for name, pipe in pipes.items() for epoch in range(2)}


def states(folder):
    found = {}
    for name, pipe in chains(folder).items():
        loader = ArrowLoader(pipe.arrow_batch(32))
        loader.set_epoch(1)
        items = iter(loader)
        drain(islice(items, 3))
        found[name] = {"state": loader.state_dict(), "rest": summary(drain(items))}
    return found


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_sources(tmp_path_factory.mktemp("golden"))


def test_the_order_is_unchanged(folder):
    assert orders(folder) == json.loads((GOLDEN / "order-v1.json").read_text())


def test_states_are_written_and_read_as_before(folder):
    golden = json.loads((GOLDEN / "state-v1.json").read_text())
    assert states(folder) == golden
    for name, pipe in chains(folder).items():
        loader = ArrowLoader(pipe.arrow_batch(32))
        loader.load_state_dict(golden[name]["state"])
        assert summary(drain(loader)) == golden[name]["rest"], name


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        write_sources(Path(scratch))
        for name, make in [("order-v1.json", orders), ("state-v1.json", states)]:
            lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in make(Path(scratch)).items()]
            (GOLDEN / name).write_text("{\n" + ",\n".join(lines) + "\n}\n")
