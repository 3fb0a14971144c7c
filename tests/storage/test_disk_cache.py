"""Entries that are fetched whole, such as the copies of text files, and folders that are deleted while in use."""

import multiprocessing
import os
import shutil
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from sources_helpers import write
from stage_helpers import values

from arrowpipes import ArrowReader
from arrowpipes._storage.cache.disk import DiskCache

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore:.*fork:DeprecationWarning")
A, B, C = (f"{letter * 32}.arrow" for letter in "abc")


def thousand_bytes(path):
    Path(path).write_bytes(bytes(1000))


def entries(folder):
    return sorted(path.name for path in folder.glob("*.arrow"))


def test_the_least_recently_used_entry_goes_but_none_that_is_about_to_be_opened(tmp_path):
    cache = DiskCache(tmp_path, 2500)
    for name, used in [(A, 1), (B, 2)]:
        os.utime(cache.fetch(name, thousand_bytes), (used, used))
    cache.fetch(A, pytest.fail)
    cache.fetch(C, thousand_bytes)
    assert entries(tmp_path) == [A, C]
    DiskCache(tmp_path, 0).fetch(B, thousand_bytes)
    assert entries(tmp_path) == [A, B, C]


def test_entries_from_before_the_ledger_are_hits_and_count(tmp_path):
    for name in (A, B):
        thousand_bytes(tmp_path / name)
        os.utime(tmp_path / name, (1, 1))
    cache = DiskCache(tmp_path, 2500)
    assert cache.fetch(B, pytest.fail) == str(tmp_path / B)
    cache.fetch(C, thousand_bytes)
    assert entries(tmp_path) == [B, C]


def test_one_of_several_writes_while_the_others_wait(tmp_path):
    written = []

    def slowly(path):
        written.append(path)
        time.sleep(0.05)
        thousand_bytes(path)

    with ThreadPoolExecutor(4) as pool:
        sizes = list(pool.map(lambda _: os.path.getsize(DiskCache(tmp_path, None).fetch(A, slowly)), range(4)))
    assert (sizes, len(written)) == ([1000] * 4, 1)


def test_the_next_writer_removes_what_a_killed_one_left(tmp_path):
    def killed(path):
        thousand_bytes(path)
        os.kill(os.getpid(), signal.SIGKILL)

    child = multiprocessing.get_context("fork").Process(target=DiskCache(tmp_path, None).fetch, args=(A, killed))
    child.start()
    child.join()
    assert (entries(tmp_path), len(list(tmp_path.rglob("*.draft")))) == ([], 1)
    DiskCache(tmp_path, None).fetch(B, thousand_bytes)
    assert (entries(tmp_path), list(tmp_path.rglob("*.draft"))) == ([B], [])


def test_an_entry_whose_folder_is_deleted_as_it_is_written_is_written_again(tmp_path):
    deletions = [tmp_path / "cache"]

    def interrupted(path):
        thousand_bytes(path)
        while deletions:
            shutil.rmtree(deletions.pop())

    assert os.path.getsize(DiskCache(tmp_path / "cache", None).fetch(A, interrupted)) == 1000


@pytest.mark.parametrize("keeps_rows", [True, False])
def test_a_cache_that_is_deleted_in_mid_block_loses_no_row_and_fills_again(tmp_path, keeps_rows):
    calls, deleting = [], True

    def function(table):
        calls.append(1)
        if deleting:
            shutil.rmtree(tmp_path / "cache", ignore_errors=True)
        return table

    reader = ArrowReader(write(tmp_path / "a.parquet", {"id": range(300)}, group=100))
    pipe = reader.arrow_map(function, keeps_rows=keeps_rows).arrow_cache(tmp_path / "cache", key="1")
    assert values(pipe) == list(range(300))
    deleting = False
    assert values(pipe) == list(range(300))
    calls.clear()
    assert (values(pipe), calls) == (list(range(300)), [])


def test_a_cache_may_be_deleted_at_any_moment(tmp_path):
    reader = ArrowReader(write(tmp_path / "a.parquet", pa.table({"id": range(2000)}), group=100))
    pipes = [each.arrow_cache(tmp_path / "cache") for each in (reader, reader.arrow_filter(pc.field("id") >= 0))]
    done = threading.Event()

    def keep_deleting():
        while not done.wait(0.002):
            shutil.rmtree(tmp_path / "cache", ignore_errors=True)

    with ThreadPoolExecutor(1) as pool:
        pool.submit(keep_deleting)
        try:
            assert [values(pipe) for pipe in pipes * 4] == [list(range(2000))] * 8
        finally:
            done.set()


def test_the_home_cache_may_be_deleted_at_any_moment(tmp_path, monkeypatch):
    monkeypatch.setenv("ARROWPIPES_CACHE", str(tmp_path / "home"))
    paths = [tmp_path / f"{number}.csv" for number in range(3)]
    for number, path in enumerate(paths):
        path.write_text(f"id\n{number}\n")
    reader = ArrowReader(paths)
    shutil.rmtree(tmp_path / "home")
    ArrowReader(paths[:1])  # another rank makes this copy again
    assert values(reader) == [0, 1, 2]

    fetch, deletions = DiskCache.fetch, set()

    def fetch_and_lose(cache, name, write):
        path = fetch(cache, name, write)
        if name not in deletions:
            deletions.add(name)
            shutil.rmtree(tmp_path / "home")
        return path

    monkeypatch.setattr(DiskCache, "fetch", fetch_and_lose)
    assert values(ArrowReader(paths[:1])) == [0]
    deletions.clear()
    shutil.rmtree(tmp_path / "home")
    assert values(reader) == [0, 1, 2]
