"""Threads and batch groups change no row, and stay within the CPUs."""

import subprocess
import sys
import threading
import time

import numpy as np
import pyarrow as pa
import pytest
import torch
from sources_helpers import write
from stage_helpers import numbers, values, with_workers

from arrowpipes import ArrowReader
from arrowpipes._util.cached import cached_property

ROWS = 120_000
KINDS = ("int8", "float16", "int32", "float64")


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    """Too many row groups to be held whole. Each column follows from the id."""
    ids = np.arange(ROWS)
    columns = {"id": ids} | {kind: (ids % 101).astype(kind) for kind in KINDS}
    columns["pair"] = pa.FixedSizeListArray.from_arrays(np.repeat(ids, 2).astype(np.int32), 2)
    return write(tmp_path_factory.mktemp("tuning") / "a.parquet", columns, group=3001)


def epoch(path, buffer, batch=250, **options):
    batches = list(ArrowReader(path, **options).arrow_shuffle(buffer).arrow_batch(batch).arrow_to_tensor())
    found = {name: torch.cat([each[name] for each in batches]) for name in batches[0]}
    assert all(torch.equal(found[kind].long(), found["id"] % 101) for kind in KINDS)
    assert torch.equal(found["pair"].long(), found["id"][:, None].expand(-1, 2))
    return [each["id"].tolist() for each in batches]


@pytest.mark.parametrize("buffer", [1000, 30_000])
@pytest.mark.parametrize("options", [{}, {"lanes": 3}, {"rank": 1, "world_size": 2}], ids=str)
def test_batches_do_not_depend_on_the_threads(path, monkeypatch, buffer, options):
    found = []
    for cpus in (0, 1, 7):
        monkeypatch.setattr("arrowpipes._util.threads.usable_cpus", lambda cpus=cpus: cpus)
        found.append(epoch(path, buffer, **options))
    assert found[0] == found[1] == found[2]


@pytest.mark.parametrize("batched_first", [False, True])
def test_rows_and_draws_do_not_depend_on_how_slow_a_function_is(batched_first):
    def run(seconds):
        def function(table, rng):
            time.sleep(seconds)
            return table.append_column("draw", pa.array(rng.random(len(table))))

        pipe = numbers(400).arrow_shuffle(100)
        pipe = pipe.arrow_batch(20).arrow_map(function) if batched_first else pipe.arrow_map(function, rows=20)
        return pa.concat_tables(pipe).to_pydict()

    assert run(0) == run(0.06)


def test_a_filter_may_fill_one_mask_again_for_each_batch():
    mask = np.zeros(10, bool)
    pipe = numbers(200).arrow_batch(10).arrow_filter(lambda table: np.equal(table["id"].to_numpy() % 3, 0, out=mask))
    assert values(pipe) == list(range(0, 200, 3))


def test_a_batch_of_one_narrow_column_is_aligned(path):
    batches = ArrowReader(path, columns=["id"]).arrow_shuffle(ROWS).arrow_batch(ROWS // 2).arrow_to_tensor()
    assert [batch["id"].data_ptr() % 64 for batch in batches] == [0, 0]


def our_threads(batch):
    return torch.utils.data.get_worker_info().id, sum(each.name == "arrowpipes" for each in threading.enumerate())


@pytest.mark.parametrize(("cpus", "each"), [(1, 0), (2, 1), (7, 3)])
def test_the_workers_threads_stay_within_the_cpus(path, monkeypatch, cpus, each):
    monkeypatch.setattr("arrowpipes._util.threads.usable_cpus", lambda: cpus)
    pipe = ArrowReader(path).arrow_shuffle(10_000).arrow_batch(5000).arrow_to_tensor()
    counts = with_workers(pipe, collate_fn=our_threads, multiprocessing_context="fork")
    assert [max(count for worker, count in counts if worker == number) for number in (0, 1)] == [each, each]


def test_two_objects_work_out_a_cached_property_at_the_same_time():
    meeting = threading.Barrier(2, timeout=20)

    class Waits:
        @cached_property
        def place(self):
            return meeting.wait()

    first, second = Waits(), Waits()
    thread = threading.Thread(target=lambda: first.place)
    thread.start()
    assert second.place in (0, 1)
    thread.join()
    assert first.place + second.place == 1


def test_a_batch_that_outlives_the_modules_dies_silently():
    code = """if True:
        import os, pyarrow as pa, arrowpipes
        from arrowpipes._runtime.transport import arena
        os.kept = next(iter(arrowpipes.ArrowReader(pa.table({"x": range(9)})).arrow_batch(3).arrow_to_tensor()))
        os.module = arena
    """
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
