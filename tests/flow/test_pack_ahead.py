"""Packing works ahead, unless that would run the user's code. The rows stay the same."""

import threading

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from stage_helpers import values

from arrowpipes import ArrowLoader, ArrowReader
from arrowpipes._flow.nodes.pool_plan import PoolReader
from arrowpipes._flow.steps.sequences import Pack

DOCUMENTS = pa.table({"input_ids": [[number] * 4 for number in range(400)]})
EXPECTED = [[number] * 4 + [number + 1] * 4 for number in range(0, 400, 2)]


@pytest.fixture(autouse=True)
def two_cpus(monkeypatch):
    monkeypatch.setattr("arrowpipes._util.threads.usable_cpus", lambda: 2)


def packed(pipe):
    return ArrowLoader(pipe.arrow_pack("input_ids", 8, buffer_size=40).arrow_batch(2))


def test_the_next_window_is_packed_while_the_consumer_is_away(monkeypatch):
    in_thread, traced = threading.Event(), Pack.traced

    def noting(*arguments):
        if threading.current_thread() is not threading.main_thread():
            in_thread.set()
        return traced(*arguments)

    monkeypatch.setattr(Pack, "traced", noting)
    batches = iter(packed(ArrowReader(DOCUMENTS)))
    first = next(batches)
    assert in_thread.wait(60)
    assert values([first, *batches], "input_ids") == EXPECTED


@pytest.mark.parametrize("kind", ["function", "stream"])
def test_the_users_code_stays_on_its_thread(kind):
    threads = set()

    def noted(value):
        threads.add(threading.current_thread())
        return value

    if kind == "function":
        pipe = ArrowReader(DOCUMENTS).arrow_map(noted)
    else:
        pipe = ArrowReader(pa.RecordBatchReader.from_batches(DOCUMENTS.schema, map(noted, DOCUMENTS.to_batches(10))))
    assert values(packed(pipe), "input_ids") == EXPECTED
    assert threads == {threading.main_thread()}


@pytest.mark.parametrize("shuffles", [False, True])
def test_pools_that_share_their_reads_give_the_same_rows(tmp_path, monkeypatch, shuffles):
    table = pa.table({"input_ids": [[number] * (number % 5 + 1) for number in range(1000)]})
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=331)
    sizes, read_pools = [], PoolReader._read_pools
    monkeypatch.setattr(PoolReader, "_read_pools", lambda *args: sizes.append(len(args[2])) or read_pools(*args))

    def rows(rank):
        reader = ArrowReader(tmp_path / "a.parquet", rank=rank, world_size=2)
        documents = reader.arrow_shuffle(40) if shuffles else reader
        return values(documents.arrow_pack("input_ids", 8, buffer_size=40, counted=True).arrow_batch(2), "input_ids")

    together = [rows(0), rows(1)]
    assert max(sizes) > 2
    monkeypatch.setattr("arrowpipes._util.budgets.GROUP", 1)
    sizes.clear()
    assert [rows(0), rows(1)] == together and set(sizes) == {1}
