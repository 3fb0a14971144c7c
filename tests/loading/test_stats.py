"""`loader.stats()`, and the warning of a stall."""

import copy
import os
import pickle
import re
import signal
import threading
import time
import warnings
from functools import partial
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import torch
from servers import HttpServer

from arrowpipes import ArrowLoader, ArrowReader, Stats
from arrowpipes._loading import monitor


def numbers(count=100):
    return ArrowReader(pa.table({"x": range(count)}))


def slow(item):
    time.sleep(0.1)  # far more than another stage may lose on a busy machine
    return item


def pairs(rows):
    return torch.stack([row["x"] for row in rows]), torch.zeros(len(rows))


@pytest.fixture
def folder(tmp_path):
    for number in range(3):
        pq.write_table(pa.table({"x": range(20 * number, 20 * number + 20)}), tmp_path / f"part-{number}.parquet")
    return tmp_path


@pytest.mark.parametrize("options", [{}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": True}])
def test_each_pass_is_counted_by_itself(options):
    loader = ArrowLoader(numbers(95).arrow_batch(10).arrow_map(slow).arrow_to_tensor(), **options)
    assert loader.stats() == Stats() and "0 batches" in str(loader.stats())
    read = []
    for _ in range(2):
        for number, _ in enumerate(loader, 1):
            assert loader.stats().batches == number and "read" in loader.stats().stages
        stats = loader.stats()
        assert (stats.batches, stats.rows, stats.slowest) == (10, 95, "arrow_map(slow)")
        assert stats.stages["arrow_map(slow)"] >= 0.2 and 0.05 < stats.waited <= stats.seconds
        assert stats == loader.stats() == pickle.loads(pickle.dumps(loader)).stats()
        read.append(stats.bytes_read)
    assert read == [95 * 8] * 2
    assert "The slowest stage is arrow_map(slow). Try more workers" in str(stats)


@pytest.mark.parametrize(
    "reorder",
    [
        lambda pipe: pipe.arrow_shuffle(),
        lambda pipe: pipe.arrow_shuffle(10),
        lambda pipe: pipe.arrow_shuffle(full=True),
        lambda pipe: pipe.arrow_batch(7, unique="x"),
    ],
)
def test_every_way_of_reading_counts_its_bytes(reorder):
    loader = ArrowLoader(reorder(numbers()))
    list(loader)
    assert loader.stats().bytes_read == 800


def test_spawned_workers_are_counted():
    loader = ArrowLoader(numbers().arrow_to_tensor(), batch_size=10, num_workers=1, multiprocessing_context="spawn")
    list(loader)
    assert loader.stats().bytes_read == 800


def test_the_loops_own_time_is_no_wait_and_a_loop_that_is_left_ends_the_pass():
    loader = ArrowLoader(numbers().arrow_to_tensor(), batch_size=10)
    for _ in islice(loader, 3):
        time.sleep(0.1)
    stats = loader.stats()
    assert (stats.batches, stats.rows) == (3, 30) and stats.seconds - stats.waited >= 0.3
    assert stats == loader.stats()
    assert "keeps up" in str(Stats(seconds=100, waited=1, stages={"read": 1}))


@pytest.mark.parametrize(
    ("pipe", "options", "rows"),
    [
        (numbers(), {}, 100),
        (numbers().arrow_to_tensor(), {}, 100),
        (numbers().arrow_to_tensor(), {"batch_size": 7, "drop_last": True}, 98),
        (numbers().arrow_to_tensor(), {"batch_size": 7, "collate_fn": str}, 100),
        (numbers().arrow_filter(pc.field("x") < 45).arrow_to_tensor(), {}, 45),
        (numbers().arrow_filter(pc.field("x") < 45).arrow_to_tensor(), {"batch_size": 7, "collate_fn": pairs}, 45),
        (numbers().arrow_batch(7).arrow_filter(pc.field("x") < 45), {"num_workers": 2}, 45),
        (numbers().arrow_batch(7, unique="x").arrow_to_tensor(), {}, 100),
        (numbers().arrow_to_tensor().batch(7), {}, 100),
        (numbers().arrow_repeat().arrow_to_tensor(), {"batch_size": 7, "steps": 20}, 140),
    ],
)
def test_rows_are_those_delivered(pipe, options, rows):
    loader = ArrowLoader(pipe, **options)
    batches = sum(1 for _ in loader)
    assert (loader.stats().batches, loader.stats().rows) == (batches, rows)


@pytest.mark.parametrize("rank", range(3))
def test_a_rank_counts_its_own_rows_after_a_resume_and_a_skip(rank):
    pipe = ArrowReader(pa.table({"x": range(101)}), rank=rank, world_size=3).arrow_batch(5)
    first, loader = ArrowLoader(copy.deepcopy(pipe)), ArrowLoader(pipe)
    next(iter(first))
    loader.load_state_dict(first.state_dict())
    rows = 0
    for number, batch in enumerate(loader):
        rows += len(batch)
        assert loader.stats().rows == rows
        loader.skip(2 * (number == 0))
    assert loader.stats().batches == 4


def test_the_users_own_code_is_a_stage():
    batches = numbers(50).arrow_batch(10).arrow_to_tensor()
    for label, loader in {
        "collate_fn": ArrowLoader(batches, collate_fn=slow),
        "torch's stages": ArrowLoader(batches.map(slow)),
        "arrow_map(slow)": ArrowLoader(numbers(50).arrow_batch(10).arrow_map(slow).map(copy.copy)),
    }.items():
        list(loader)
        assert loader.stats().slowest == label and loader.stats().stages[label] >= 0.1


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("counted", [True, False])
def test_shares_of_a_mix(workers, counted):
    first = numbers(3000) if counted else numbers(4000).arrow_filter(pc.field("x") >= 0)
    second = ArrowReader(pa.table({"x": [-1] * 1000}))
    loader = ArrowLoader(first.arrow_mux(second, probabilities=[0.75, 0.25]).arrow_batch(100), num_workers=workers)
    values = pa.concat_tables(list(loader))["x"].to_pylist()
    share = values.count(-1) / len(values)
    assert loader.stats().shares == pytest.approx([1 - share, share]) and "Shares of the mix: 7" in str(loader.stats())
    flat = loader.stats().as_dict("data/")
    assert flat["data/shares/1"] == loader.stats().shares[1] and flat["data/rows"] == len(values)
    assert all(re.fullmatch(r"data/[\w/]+", key) and type(value) in (int, float) for key, value in flat.items())


@pytest.mark.filterwarnings("ignore:.*decode")
@pytest.mark.parametrize("workers", [0, 2])
def test_failures(workers):
    pipe = ArrowReader(pa.table({"image": [b"no image"] * 6})).arrow_decode({"image": "image"}, on_error="null")
    loader = ArrowLoader(pipe.arrow_batch(2), num_workers=workers)
    list(loader)
    assert loader.stats().failures == 6


@pytest.mark.parametrize("workers", [0, 1])
def test_a_slow_server_is_the_time_of_reading_and_its_retries_count(folder, workers):
    with HttpServer(folder) as server:
        pipe = ArrowReader(f"{server.url}/part-{{0..2}}.parquet").arrow_batch(20).arrow_map(copy.copy)
        loader = ArrowLoader(pipe, num_workers=workers)
        server.faults, server.latency = [503, 503], 0.1
        list(loader)
    stats = loader.stats()
    assert stats.retries == 2 and stats.bytes_downloaded > 0 and stats.slowest == "read"


def stalls(loader, release):
    """The warnings of a pass. Whatever holds it up is released well after the first."""
    messages = []

    def note(message, *_):
        if "No batch" in str(message):
            messages.append(str(message))
            threading.Timer(0.6, release).start()

    with warnings.catch_warnings():
        warnings.simplefilter("always")
        warnings.showwarning = note
        list(loader)
    return messages


def held_at_row_40(gate, table):
    deadline = time.monotonic() + 30
    while 40 in table["x"].to_pylist() and not os.path.exists(gate) and time.monotonic() < deadline:
        time.sleep(0.02)
    return table


@pytest.mark.parametrize("workers", [0, 2])
def test_a_stall_names_the_stage_and_its_rows_once(folder, workers):
    gate = folder / "gate"
    pipe = ArrowReader(folder).arrow_batch(10).arrow_map(partial(held_at_row_40, gate))
    loader = ArrowLoader(pipe, num_workers=workers, stall_seconds=1.5)
    (message,) = stalls(loader, gate.touch)
    assert re.search(r"for 1.5 s.* waits for arrow_map\(.*held_at_row_40.*\), at .*part-[12].parquet, row", message)
    assert ("in worker 1" in message) == bool(workers) and loader.stats().rows == 60


@pytest.mark.parametrize(("workers", "shuffle"), [(0, None), (1, {}), (0, {"full": True})])
def test_a_stall_names_the_file(folder, workers, shuffle):
    gate = threading.Event()

    def hold(request):
        if "part-1" in request.path:
            gate.wait(30)

    with HttpServer(folder) as server:
        pipe = ArrowReader(f"{server.url}/part-{{0..2}}.parquet")
        pipe = pipe if shuffle is None else pipe.arrow_shuffle(**shuffle)
        loader = ArrowLoader(pipe.arrow_batch(10), num_workers=workers, stall_seconds=1.5)
        server.always = hold
        (message,) = stalls(loader, gate.set)
    assert f"waits for read, at {server.url}/part-1.parquet" in message


def test_a_slow_loop_is_no_stall_and_no_thread_stays():
    before = set(threading.enumerate())
    loader = ArrowLoader(numbers(2).arrow_batch(1), stall_seconds=0.5)
    assert stalls((time.sleep(0.7) for _ in loader), None) == []
    for thread in set(threading.enumerate()) - before:
        if "monitor" in thread.name:
            thread.join(10)
            assert not thread.is_alive()


@pytest.mark.parametrize("seconds", [0, -1, float("nan")])
def test_a_limit_that_is_not_over_zero_is_refused(seconds):
    with pytest.raises(ValueError, match="stall_seconds must be over 0"):
        ArrowLoader(numbers(), stall_seconds=seconds)


def stop_at_row_40(noted, table):
    if 40 in table["x"].to_pylist():
        noted.write_text(str(os.getpid()))
        os.kill(os.getpid(), signal.SIGSTOP)
    return table


def test_a_stall_names_a_worker_that_has_gone_silent(folder, monkeypatch):
    monkeypatch.setattr(monitor, "_SILENT_SECONDS", 1.0)
    noted = folder / ".stopped"
    pipe = ArrowReader(folder).arrow_batch(10).arrow_map(partial(stop_at_row_40, noted))
    loader = ArrowLoader(pipe, num_workers=2, stall_seconds=2, timeout=60)
    (message,) = stalls(loader, lambda: os.kill(int(noted.read_text()), signal.SIGCONT))
    assert "waits for worker 1, which is stopped or in a call that holds the GIL" in message
    assert loader.stats().rows == 60


@pytest.mark.parametrize("workers", [0, 2])
def test_batches_that_are_fetched_together_count_as_the_loop_gets_them(workers):
    loader = ArrowLoader(numbers(299).arrow_batch(3), num_workers=workers)
    rows = 0
    for step, batch in enumerate(loader, 1):
        rows += len(batch)
        assert (loader.stats().batches, loader.stats().rows) == (step, rows)
        if step == 5:
            assert copy.copy(loader).stats().rows == pickle.loads(pickle.dumps(loader._monitor)).stats().rows == rows
            loader.skip(7)
    assert (loader.stats().batches, loader.stats().rows) == (93, 299 - 21)
    list(islice(loader, 4))
    assert (loader.stats().batches, loader.stats().rows) == (4, 12)


def test_the_batches_before_an_error_all_come():
    def items():
        yield from range(5)
        raise KeyError("the sixth")

    watcher, got = monitor.Monitor(None, 0.0), []
    with pytest.raises(KeyError), watcher:
        got.extend(watcher.counted(items(), 32, lambda run: [2] * len(run)))
    assert (got, watcher.stats().rows) == ([0, 1, 2, 3, 4], 10)
