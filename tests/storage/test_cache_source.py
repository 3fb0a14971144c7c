import ctypes
import errno
import multiprocessing
import os
import pickle
import shutil
import signal
import sys
import warnings
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from arrowpipes import ArrowReader
from arrowpipes._formats.cursor import Cursor
from arrowpipes._sources.base import Source
from arrowpipes._sources.cached import CachedSource
from arrowpipes._storage.cache import blocks as cache_blocks
from arrowpipes._util import budgets

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore:.*fork:DeprecationWarning")
GOLDEN = Path(__file__).parents[1] / "golden" / "block_cache_v1"
ROWS = 1000


def rows(block, start, stop):
    ids = np.arange(start, stop) + block * ROWS
    return pa.record_batch({"id": ids, "tag": pa.array([f"t{i // 150}" for i in ids], "string").dictionary_encode()})


class Numbers(Source):
    schema = rows(0, 0, 1).schema.with_metadata({"kept": "yes"})
    row_bytes = 12
    fingerprint = "numbers"

    def __init__(self, blocks=10):
        self.counts = np.full(blocks, ROWS)
        self.reads = []

    def open(self, block):
        return NumbersCursor(self, block)

    def locate(self, block, row):
        return f"block {block}, row {row}"


class NumbersCursor(Cursor):
    def __init__(self, source, block):
        self.source, self.block = source, block

    def read(self, start, stop):
        self.source.reads.append((self.block, stop - start))
        return [rows(self.block, start, stop).replace_schema_metadata(Numbers.schema.metadata)]


@pytest.fixture(autouse=True)
def small_steps(monkeypatch):
    monkeypatch.setattr(budgets, "LARGE_STEP", 300 * Numbers.row_bytes)


def misses(folder, max_bytes=None, key="", source=None):
    """Read an epoch, check it, and return the blocks that came from the inner source."""
    source = source or Numbers()
    cached = CachedSource(source, folder, max_bytes, key)
    for block in range(len(source.counts)):
        cursor = cached.open(block)
        for start, stop in [(0, 7), (7, 300), (350, 350), (610, ROWS)]:
            table = pa.Table.from_batches(cursor.read(start, stop), source.schema)
            assert table.to_pydict() == rows(block, start, stop).to_pydict()
    return sorted({block for block, _ in source.reads})


def blocks_in(folder, identity="a", schema=Numbers.schema):
    return cache_blocks.BlockCache(folder, None, identity, schema)


def used(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def in_processes(target, count=1):
    processes = [multiprocessing.get_context("fork").Process(target=target) for _ in range(count)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    return [process.exitcode for process in processes]


def test_a_block_is_read_once_in_bounded_steps(tmp_path):
    source = Numbers(2)
    misses(tmp_path, source=source)
    assert source.reads == [(block, size) for block in (0, 1) for size in (300, 300, 300, 100)]
    assert misses(tmp_path, source=Numbers(2)) == []


def test_it_describes_itself_as_the_inner_source_does(tmp_path):
    source = Numbers()
    source.open_bytes, source.remote, source.owned = 77, True, False
    misses(tmp_path, source=source)
    cached = pickle.loads(pickle.dumps(CachedSource(source, tmp_path, None, "")))
    for name in ("row_bytes", "open_bytes", "mapped", "owned", "remote", "fingerprint", "revision"):
        assert getattr(cached, name) == getattr(source, name)
    assert cached.locate(1, 2) == "block 1, row 2"
    assert cached.open(0).read(0, 1)[0].schema.metadata == {b"kept": b"yes"}


@pytest.mark.parametrize("change", ["key", "revision", "schema", "version"])
def test_a_change_invalidates(tmp_path, monkeypatch, change):
    misses(tmp_path)
    if change == "revision":
        monkeypatch.setattr(Numbers, "revision", "rewritten")
    elif change == "schema":
        monkeypatch.setattr(Numbers, "schema", Numbers.schema.with_metadata({"kept": "no"}))
    elif change == "version":
        monkeypatch.setattr(cache_blocks, "VERSION", 2)
    assert len(misses(tmp_path, key="new" if change == "key" else "")) == 10


def test_writing_to_a_batch_changes_no_later_read(tmp_path):
    cached = CachedSource(Numbers(), tmp_path, None, "")
    for _ in range(2):
        values = cached.open(0).read(0, 5)[0]["id"].buffers()[1]
        ctypes.memset(values.address, 255, values.size)  # as a tensor over it would
    assert 0 not in misses(tmp_path)


@pytest.mark.parametrize("batches", [[], [rows(0, 0, 0)], [rows(0, 0, 5).select([])], [rows(0, 0, 9), rows(1, 0, 2)]])
def test_any_number_of_rows_is_kept(tmp_path, batches):
    schema = batches[0].schema if batches else Numbers.schema
    assert blocks_in(tmp_path, schema=schema).fetch(3, lambda: batches) == batches
    assert blocks_in(tmp_path, schema=schema).fetch(3, pytest.fail) == batches


@pytest.mark.parametrize(
    "damage",
    [lambda _: b"", lambda data: data[:-40], lambda data: data[:2000] + b"\xee" + data[2001:], lambda data: data * 2],
    ids=["emptied", "cut", "one byte", "doubled"],
)
def test_a_damaged_entry_is_rebuilt(tmp_path, damage):
    misses(tmp_path)
    (entry,) = tmp_path.rglob("*-4.block")
    entry.write_bytes(damage(entry.read_bytes()))
    assert (misses(tmp_path), misses(tmp_path)) == ([4], [])


def test_the_first_format_still_reads_after_a_copy(tmp_path):
    shutil.copytree(GOLDEN, tmp_path / "_arrowpipes", copy_function=shutil.copyfile)
    assert blocks_in(tmp_path, "golden").fetch(0, pytest.fail) == [rows(0, 0, 3), rows(1, 0, 2)]


def test_a_failed_producer_leaves_nothing(tmp_path):
    def produce():
        yield rows(0, 0, ROWS)
        raise OSError("the source is gone")

    blocks = blocks_in(tmp_path)
    with pytest.raises(OSError, match="the source is gone"):
        blocks.fetch(0, produce)
    assert (blocks.get(0), blocks.full, used(tmp_path)) == (None, False, 8)


def test_a_killed_writer_leaves_no_entry_and_only_its_draft_is_removed(tmp_path):
    def killed():
        yield rows(0, 0, ROWS)
        os.kill(os.getpid(), signal.SIGKILL)

    def alive():
        yield rows(1, 0, 5)
        assert in_processes(lambda: blocks_in(tmp_path).fetch(0, killed)) == [-signal.SIGKILL]
        assert len(list(tmp_path.rglob("*.draft"))) == 2
        assert blocks_in(tmp_path).get(0) is None
        assert len(list(tmp_path.rglob("*.draft"))) == 1

    blocks_in(tmp_path).fetch(1, alive)
    assert blocks_in(tmp_path).get(1) == [rows(1, 0, 5)]


@pytest.mark.parametrize("room", [0, 100, 9000, 30_000])
def test_a_full_disk_warns_once_and_loses_no_row(tmp_path, monkeypatch, room):
    write = os.pwrite

    def filling(descriptor, data, offset):
        nonlocal room
        if room <= 0:
            raise OSError(errno.ENOSPC, "No space left on device")
        written = write(descriptor, data[:room], offset)
        room -= written
        return written

    monkeypatch.setattr(cache_blocks, "REST_SECONDS", 0)
    with monkeypatch.context() as patch, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        patch.setattr(os, "pwrite", filling)
        misses(tmp_path)
    assert ["No space left" in str(warning.message) for warning in caught] == [True]
    assert not list(tmp_path.rglob("*.draft"))
    assert (len(misses(tmp_path)) >= 8, misses(tmp_path)) == (True, [])


def test_a_disk_without_locks_still_caches(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "fcntl", None)
    assert (len(misses(tmp_path, 60_000)), len(misses(tmp_path, 60_000))) == (10, 6)


def test_a_scan_larger_than_the_cache_still_gets_hits(tmp_path):
    misses(tmp_path, 60_000)
    assert misses(tmp_path, 60_000) == misses(tmp_path, 60_000) == [4, 5, 6, 7, 8, 9]
    assert used(tmp_path) <= 60_000


def test_eviction_takes_other_entries_first_and_no_foreign_file(tmp_path):
    misses(tmp_path, key="old")
    foreign = [tmp_path / "a.block", tmp_path / "_arrowpipes/notes.block", tmp_path / "_arrowpipes/drafts/a.draft"]
    for path in foreign:
        path.touch()
    misses(tmp_path, 160_000)
    assert (misses(tmp_path, 160_000), used(tmp_path) <= 160_000) == ([], True)
    assert (len(misses(tmp_path, 30_000)), used(tmp_path) <= 30_000) == (8, True)
    assert all(path.exists() for path in foreign)


@pytest.mark.parametrize("max_bytes", [None, 50_000])
def test_processes_share_a_folder(tmp_path, max_bytes):
    def epochs():
        for key in "aba":
            misses(tmp_path, max_bytes, key)

    assert in_processes(epochs, 3) == [0, 0, 0]
    assert int.from_bytes((tmp_path / "_arrowpipes/ledger").read_bytes(), "little") >= used(tmp_path)
    assert used(tmp_path) <= max_bytes if max_bytes else misses(tmp_path, key="a") == []


def test_bad_arguments(tmp_path):
    for folder, max_bytes, message in [(tmp_path, 0, "least 1"), ("s3://b/c", 1, "local"), (__file__, 1, "is a file")]:
        with pytest.raises(ValueError, match=message):
            ArrowReader(pa.table({"x": [1]})).arrow_cache(folder, max_bytes=max_bytes)
