"""Listing and indexing a folder of many files, with a saved index and without."""

import gc
import os
import random
import re
import shutil
import threading
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from arrowpipes import ArrowReader
from arrowpipes._formats.parquet import footer
from arrowpipes._sources.files import indexing
from arrowpipes._sources.files.saved_index import SavedIndex
from arrowpipes._sources.opening import open_source
from arrowpipes._storage.store import File, Store
from arrowpipes._util import parallel

GOLDEN = Path(__file__).parents[1] / "golden" / "index-v1.arrow"


def write(path, values, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table({"x": values}), path, **options)


def xs(*arguments, **options):
    return pa.concat_tables(ArrowReader(*arguments, **options))["x"].to_pylist()


def stored(index):
    return pa.ipc.open_file(index).read_all()


@pytest.fixture
def indexed(monkeypatch):
    """The names of the files that are indexed anew."""
    names, original = [], indexing._index_binary

    def noting(file, *options):
        names.append(os.path.basename(file.path))
        return original(file, *options)

    monkeypatch.setattr(indexing, "_index_binary", noting)
    return names


def test_a_changed_file_replaces_its_row_and_other_readers_keep_theirs(tmp_path, indexed):
    index = tmp_path / "shared.index"
    for number in range(3):
        write(tmp_path / "a" / f"{number}.parquet", [number])
    write(tmp_path / "b" / "other.parquet", ["text"])
    assert (xs(tmp_path / "a", index=index), xs(tmp_path / "b", index=index)) == ([0, 1, 2], ["text"])
    indexed.clear()
    write(tmp_path / "a" / "0.parquet", [7, 8])
    write(tmp_path / "b" / "other.parquet", [0.5, 1.5])
    for _ in range(2):
        assert (xs(tmp_path / "a", index=index), xs(tmp_path / "b", index=index)) == ([7, 8, 1, 2], [0.5, 1.5])
    assert indexed == ["0.parquet", "other.parquet"]
    assert len(stored(index)) == 4
    assert len(stored(index)["arrow_schema"].chunk(0).dictionary) == 2


def test_saved_entries_equal_fresh_ones_after_an_update(tmp_path):
    data, index = tmp_path / "data", tmp_path / "data.index"
    write(data / "nulls.parquet", [1, None, 3, 4], row_group_size=2)
    write(data / "none.parquet", pa.array([], pa.int64()))
    with pa.ipc.new_stream(data / "stream.arrow", pa.schema({"x": pa.int64()})) as writer:
        writer.write_table(pa.table({"x": [5, None, 7]}), max_chunksize=2)
    open_source(data, index=index)
    write(data / "added.parquet", [8])
    open_source(data, index=index)
    saved, fresh = (open_source(data, index=path)[0].parts for path in (index, None))
    assert len(saved) == len(fresh) == 4
    assert len({id(part.entry.schema) for part in saved}) == len({id(part.entry.schema) for part in fresh})
    for one, other in zip(saved, fresh):
        for name in ("format", "schema", "digest", "mapped"):
            assert getattr(one.entry, name) == getattr(other.entry, name)
        for name in ("counts", "column_bytes", "open_bytes", "layout"):
            np.testing.assert_equal(getattr(one.entry, name), getattr(other.entry, name))


def test_an_index_of_the_first_release_keeps_its_entries_when_it_grows(tmp_path):
    index = shutil.copy(GOLDEN, tmp_path / "old.index")
    write(tmp_path / "data" / "new.parquet", [1, None])
    assert xs(tmp_path / "data", index=index) == [1, None]
    assert len(stored(index)) == len(stored(GOLDEN)) + 1
    for name in ("a.parquet", "b.arrow"):
        before, after = (SavedIndex(str(at)).get(File(Store(), f"/data/{name}", 1000, "1")) for at in (GOLDEN, index))
        assert (after.schema, after.digest) == (before.schema, before.digest)
        np.testing.assert_equal((after.counts, after.layout), (before.counts, before.layout))


def test_pyarrow_parses_one_footer_for_all_files_of_a_schema(tmp_path, monkeypatch):
    for number in range(20):
        write(tmp_path / f"{number}.parquet", list(range(1, 10 * number + 2)), row_group_size=50)
    parses, original = [], footer._opened
    monkeypatch.setattr(footer, "_opened", lambda *arguments: parses.append(1) or original(*arguments))
    assert len(ArrowReader(tmp_path)) == sum(10 * number + 1 for number in range(20))
    assert len(parses) <= 1


def test_files_come_in_natural_order_of_their_folders_and_names(tmp_path):
    rng = random.Random(0)

    def name():
        return "p" + "".join(rng.choices("0019a-", k=rng.randint(0, 3)))

    def natural(path):
        return [([int(run) if run.isdigit() else run for run in re.split(r"(\d+)", each)], each) for each in path.parts]

    paths = {tmp_path.joinpath(*(name() for _ in range(rng.randint(0, 2))), f"{name()}.parquet") for _ in range(80)}
    for path in paths:
        write(path, [str(path)])
    assert xs(tmp_path) == list(map(str, sorted(paths, key=natural)))


@pytest.mark.parametrize("enabled", [True, False])
def test_the_collector_is_left_as_it_was(tmp_path, enabled):
    write(tmp_path / "a.parquet", [1])
    (gc.enable if enabled else gc.disable)()
    try:
        ArrowReader(tmp_path, index=tmp_path / "a.index")
        with pytest.raises(FileNotFoundError):
            ArrowReader(tmp_path / "absent")
        assert gc.isenabled() == enabled
    finally:
        gc.enable()


@pytest.mark.parametrize("slow", [False, True])
def test_work_on_files_goes_to_threads_only_once_it_proves_slow(monkeypatch, slow):
    monkeypatch.setattr(parallel, "cpu_budget", lambda: 2)
    monkeypatch.setattr(parallel, "_QUICK_SECONDS", 0 if slow else 600)

    def work(number):
        time.sleep(0.002)
        return number, threading.get_ident()

    numbers, threads = zip(*parallel.in_parallel(work, range(30), "Working", remote=False, often_quick=True))
    assert numbers == tuple(range(30))
    assert (set(threads) != {threading.get_ident()}) == slow
