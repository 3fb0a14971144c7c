"""A thread packs the next window, unless that would run the user's code."""

import threading

import pyarrow as pa
import pytest
from stage_helpers import values

from arrowpipes import ArrowLoader, ArrowReader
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
