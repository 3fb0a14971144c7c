"""How well rows are mixed, what is read for it, and what is held."""

import gc
import warnings
import weakref
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import torch
from sources_helpers import note_opened, write
from stage_helpers import in_lanes, numbers, values

from arrowpipes import ArrowReader
from arrowpipes._arrow.rows import Chunk, Rows
from arrowpipes._flow.nodes import scan
from arrowpipes._plan import order
from arrowpipes._sources.files.source import FileSource

ROWS, BATCH = 200_000, 256


@pytest.fixture
def large(monkeypatch):
    """Makes small files be read as large ones are: never whole, and only a window ahead."""
    choose = order.ReadPlan.choose
    monkeypatch.setattr(
        order.ReadPlan, "choose", lambda window, counts, size, *rest: choose(window, counts, size << 10, *rest)
    )
    monkeypatch.setattr("arrowpipes._util.budgets.AHEAD", 1)
    monkeypatch.setattr(scan, "_MOST_TOGETHER", 1)
    monkeypatch.setattr("arrowpipes._runtime.batches._SPANNED_WINDOWS", 1)


def distance(labels):
    shares = np.bincount(labels) / len(labels)
    batches = np.array(labels[: len(labels) // BATCH * BATCH]).reshape(-1, BATCH)
    return np.mean([np.abs(np.bincount(each, minlength=len(shares)) / BATCH - shares).sum() / 2 for each in batches])


@pytest.mark.parametrize(
    ("classes", "kind", "group", "buffer"),
    [(20, "parquet", 10_000, 10_000), (100, "parquet", 200, 30_000), (100, "stream", 1000, 10_000)],
)
def test_sorted_data_mixes_nearly_as_well_as_in_a_global_shuffle(tmp_path, large, classes, kind, group, buffer):
    labels = np.arange(ROWS) * classes // ROWS
    for number, part in enumerate(np.split(labels, 20)):
        write(tmp_path / f"part-{number}", {"label": part}, kind, group)
    best = distance(np.random.default_rng(0).permutation(labels))
    for seed in range(3):
        found = pa.concat_tables(ArrowReader(tmp_path).arrow_shuffle(buffer, seed=seed))["label"].to_numpy()
        assert (np.sort(found) == labels).all()
        assert distance(found) <= 1.3 * best


@pytest.mark.parametrize("lanes", [2, 3, 4])
def test_a_few_large_row_groups_mix_well_in_every_lane(tmp_path, large, lanes):
    labels = np.arange(ROWS) * 20 // ROWS
    path = write(tmp_path / "a.parquet", {"label": labels}, group=10_000)
    best = distance(np.random.default_rng(0).permutation(labels))
    for rank in range(lanes):
        pipe = ArrowReader(path, rank=rank, world_size=lanes).arrow_shuffle(10_000)
        assert distance(pa.concat_tables(pipe)["label"].to_numpy()) <= 1.3 * best


@pytest.mark.parametrize("held_whole", [False, True])
@pytest.mark.parametrize("group", [100, 1500, 6000])
def test_a_lane_opens_a_block_at_most_once(tmp_path, monkeypatch, request, group, held_whole):
    if not held_whole:
        request.getfixturevalue("large")
    pipe = ArrowReader(write(tmp_path / "a.parquet", {"id": range(6000)}, group=group)).arrow_shuffle(250)
    opened, found = note_opened(monkeypatch), []
    pipe.set_epoch(0)
    for lane in range(3):
        pipe.apply_sharding(3, lane)
        found += values(pipe)
        assert set(Counter(opened).values()) == {1}
        opened.clear()
    assert sorted(found) == list(range(6000))


def test_a_small_buffer_over_sorted_rows_is_warned_of_once(tmp_path):
    reader = ArrowReader(write(tmp_path / "a.parquet", {"id": range(4000), "label": np.arange(4000) // 8}, group=100))
    with pytest.warns(UserWarning, match="sorted by 'label'.*Leave the buffer out") as caught:
        pipe = reader.arrow_shuffle(4).arrow_batch(8)
        assert values(pipe) != values(pipe)
    assert len(caught) == 1 and caught[0].filename == __file__
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        reader.arrow_shuffle(1000), reader.arrow_shuffle()


def test_a_window_of_over_two_gibibytes():
    size, rows = 1 << 16, 256
    offsets, data = np.arange(rows + 1, dtype=np.int32) * size, np.repeat(np.arange(rows, dtype=np.uint8), size)
    blobs = pa.Array.from_buffers(pa.binary(), rows, [None, pa.py_buffer(offsets), pa.py_buffer(data)])
    nested = pa.StructArray.from_arrays([pa.ListArray.from_arrays(offsets, data)], ["list"])
    # The chunks share their memory.
    chunks = [pa.record_batch({"id": np.arange(rows) + n * rows, "blob": blobs, "nested": nested}) for n in range(150)]
    pipe = ArrowReader(pa.Table.from_batches(chunks)).arrow_shuffle(buffer_bytes=8 << 30).arrow_batch(64)
    batch = next(iter(pipe))
    ids = batch["id"].to_numpy()
    assert ids.max() * size > 2**31 > 8 * ids.min() * size
    assert [blob[-1] for blob in batch["blob"].to_pylist()] == (ids % rows).tolist()
    assert [row["list"][size - 1].as_py() for row in batch["nested"]] == (ids % rows).tolist()


def test_order_depends_on_seed_and_epoch_alone():
    def epochs(seed):
        torch.seed()
        pipe = numbers(300).arrow_shuffle(50, seed=seed)
        return [tuple(values(pipe)) for _ in range(2)]

    assert epochs(0) == epochs(0)
    assert len({*epochs(0), *epochs(1)}) == 4


def test_lanes_get_other_rows_each_epoch_even_from_one_block():
    pipe = numbers(1000).arrow_shuffle(100)
    pipe.apply_sharding(2, 0)
    assert set(values(pipe)) != set(values(pipe))


def test_a_buffer_in_bytes_is_the_same_as_one_in_rows():
    assert values(numbers(999).arrow_shuffle(buffer_bytes=800)) == values(numbers(999).arrow_shuffle(100))


def test_a_shuffle_after_the_batcher_shuffles_rows():
    assert values(numbers(99).arrow_batch(8).arrow_shuffle(20)) == values(numbers(99).arrow_shuffle(20).arrow_batch(8))


def test_nested_and_binary_values_stay_with_their_rows(tmp_path):
    rows = [{"id": n, "blob": b"x" * (n % 9), "deep": [{"a": [n] * (n % 3)}] if n % 5 else None} for n in range(900)]
    pipe = ArrowReader(write(tmp_path / "a.parquet", pa.Table.from_pylist(rows), group=20)).arrow_shuffle(200)
    assert [rows[n] for n in in_lanes(pipe, 1)[0]] == pa.concat_tables(pipe).to_pylist()


CHAINS = {
    "shuffle": lambda pipe: pipe.arrow_shuffle(2000),
    "shuffle and select": lambda pipe: pipe.arrow_shuffle(2000).arrow_select("id"),
    "select and shuffle": lambda pipe: pipe.arrow_select("id").arrow_shuffle(2000),
    "repeat": lambda pipe: pipe.arrow_shuffle(2000).arrow_repeat(2),
    "filter": lambda pipe: pipe.arrow_filter(pc.field("id") >= 0).arrow_shuffle(2000).arrow_repeat(2),
    "map": lambda pipe: pipe.arrow_shuffle(2000).arrow_map(lambda table: table),
    "mix": lambda pipe: pipe.arrow_mux(pipe).arrow_shuffle(2000),
}


@pytest.mark.parametrize("name", CHAINS)
def test_windows_are_released_without_the_garbage_collector(tmp_path, monkeypatch, large, name):
    reader = ArrowReader(write(tmp_path / "a.parquet", {"id": range(40_000), "x": range(40_000)}, group=500))
    reader._program.node.source.row_bytes = 32 << 10  # so that the stages' own windows are small
    alive, initialise = weakref.WeakSet(), Chunk.__init__
    monkeypatch.setattr(Chunk, "__init__", lambda self, *given: initialise(self, *given) or alive.add(self))
    monkeypatch.setattr("arrowpipes._util.threads.usable_cpus", lambda: 0)

    def held():
        return sum({chunk.batch.column(0).buffers()[1].address: chunk.rows for chunk in alive}.values())

    gc.disable()
    try:
        most = max(held() for _ in CHAINS[name](reader).arrow_batch(150).arrow_to_tensor())
    finally:
        gc.enable()
    assert 1000 < most <= 2.5 * 2000 and not held()


def test_maps_serve_the_next_shuffled_pass_until_a_file_changes(tmp_path, monkeypatch):
    path = write(tmp_path / "a.arrow", {"id": range(600)}, "stream", 100)
    reader = ArrowReader(path)
    pipe = reader.arrow_shuffle(100).arrow_batch(50).arrow_to_tensor()
    for batch in (*pipe, *reader.arrow_batch(50).arrow_to_tensor()):
        batch["id"].zero_()
    monkeypatch.setattr(FileSource, "open", None)
    assert sorted(number for batch in pipe for number in batch["id"].tolist()) == list(range(600))
    write(tmp_path / "a.arrow", {"id": range(10)}, "stream", 100)
    with pytest.raises(Exception, match="changed"):
        list(pipe)


def test_the_last_rows_of_a_large_window_let_it_go(tmp_path, large, monkeypatch):
    pipe = (
        ArrowReader(write(tmp_path / "a.parquet", {"id": range(6000)}, group=100)).arrow_shuffle(1000).arrow_batch(33)
    )
    pipe.set_epoch(0)
    expected, compacted, compact = values(pipe), [], Rows.compact
    monkeypatch.setattr("arrowpipes._util.budgets.AHEAD_WHOLE", 1000)
    monkeypatch.setattr(Rows, "compact", lambda rows: compacted.append(len(rows)) or compact(rows))
    assert values(pipe) == expected
    assert compacted == [1000 * number % 33 for number in range(1, 6)]
