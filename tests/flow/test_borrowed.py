"""Decoded copies keep to a budget of memory, and none that a worker made stays on disk."""

import gc
import multiprocessing
import tempfile

import numpy as np
import pytest
from sources_helpers import note_opened, write
from torch.utils.data import DataLoader

from arrowpipes import ArrowLoader, ArrowMultiplexer, ArrowReader
from arrowpipes._plan import constants
from arrowpipes._storage.cache import borrowed, spill
from arrowpipes._util import budgets

ROWS = 8000
forks = pytest.mark.skipif(multiprocessing.get_all_start_methods()[0] != "fork", reason="workers need the patches")
MIXES = {
    "shuffled first": lambda readers: ArrowMultiplexer(*(each.arrow_shuffle() for each in readers)),
    "fully shuffled first": lambda readers: ArrowMultiplexer(*(each.arrow_shuffle(full=True) for each in readers)),
    "shuffled last": lambda readers: ArrowMultiplexer(*readers).arrow_shuffle(),
}


@pytest.mark.parametrize("name", MIXES)
def test_the_small_sources_of_a_mix_share_one_budget(tmp_path, monkeypatch, name):
    monkeypatch.setattr(constants, "SHUFFLE_WINDOW", constants.Budget(1 << 20, 1, 1 << 20))
    tables = [{"text": [f"{part}{row:0200}" for row in range(2000)]} for part in range(8)]
    readers = [ArrowReader(write(tmp_path / f"{at}.parquet", each, group=500)) for at, each in enumerate(tables)]

    def read():
        gc.collect()
        before, batches, most = spill._on_disk.total, [], 0
        for batch in MIXES[name](readers).arrow_batch(500):
            batches += batch["text"].to_pylist()
            most = max(most, spill._on_disk.total - before)
        return batches, most

    expected, on_disk = read()
    assert on_disk == 0 and len(set(expected)) == 16_000
    monkeypatch.setattr(budgets, "PRIVATE_COPIES", 1_000_000)
    rows, on_disk = read()
    assert rows == expected
    assert on_disk > 2_000_000  # of 3.3 million


@pytest.fixture
def reader(tmp_path, monkeypatch):
    """One whose rows are too many for memory."""
    monkeypatch.delenv("ARROWPIPES_CACHE")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(borrowed, "_IN_MEMORY", ())
    monkeypatch.setattr(constants, "SHUFFLE_WINDOW", constants.Budget(40_000, 1, 2000))
    monkeypatch.setattr(budgets, "MEMORY_CACHE", 50_000)
    return ArrowReader(write(tmp_path / "a.parquet", {"id": np.arange(ROWS), "x": np.arange(ROWS)}, group=1000))


def by_sampler(reader, workers):
    return DataLoader(reader.as_map_dataset(), sampler=[list(range(ROWS))], batch_size=None, num_workers=workers)


def by_take(reader, workers):
    return ArrowLoader(reader.arrow_take(np.arange(ROWS)[::-1]).arrow_to_tensor(), batch_size=ROWS, num_workers=workers)


def by_own_code(reader, workers):
    return DataLoader([0], collate_fn=lambda _: {"id": reader.take(range(ROWS))["id"].to_pylist()}, num_workers=workers)


def by_join(reader, workers):
    joined = reader.arrow_select("id").arrow_join(reader, "id")
    return ArrowLoader(joined.arrow_to_tensor(), batch_size=ROWS, num_workers=workers)


def rows_in(loader):
    return sum(len(batch["id"]) for batch in loader)


@forks
@pytest.mark.parametrize("make", [by_sampler, by_take, by_own_code, by_join])
def test_a_forked_run_and_its_workers_leave_nothing(reader, tmp_path, monkeypatch, make):
    monkeypatch.setattr(budgets, "SMALL_STEP", 50_000)
    alive_at_exit = []

    def run():
        alive_at_exit.append(make(reader, 1))
        assert rows_in(alive_at_exit[0]) == ROWS

    process = multiprocessing.Process(target=run)
    process.start()
    process.join()
    assert process.exitcode == 0
    assert list(tmp_path.rglob("borrowed")) and not list(tmp_path.rglob("*.block"))


@forks
@pytest.mark.parametrize("make", [by_sampler, by_take])
def test_what_workers_decoded_for_random_access_serves_the_next_epoch(reader, monkeypatch, make):
    assert rows_in(make(reader, 1)) == ROWS
    opened = note_opened(monkeypatch)
    assert rows_in(make(reader, 0)) == ROWS
    assert not opened
