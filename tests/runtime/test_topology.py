"""Every row once and equal steps, on any number of ranks and workers. One process plays each in turn."""

import warnings
from collections import Counter

import pyarrow as pa
import pyarrow.feather as feather
import pytest
from epoch_helpers import Chains, drain, ids, in_turn, table, write
from sources_helpers import note_opened
from torch.utils.data import DataLoader
from torch.utils.data.datapipes.iter import ShardingFilter

from arrowpipes import ArrowLoader, ArrowReader
from arrowpipes._runtime.host import Topology
from arrowpipes._runtime.run import begin_pass, schedule_for

#: Each number of ranks and each number of workers.
TOPOLOGIES = [(1, 1), (1, 4), (2, 3), (3, 2), (4, 1), (5, 2), (6, 1), (7, 3), (8, 4)]


def items_of(pipe, ranks, workers):
    """By rank, then by worker."""

    def process(rank, worker):
        schedule = schedule_for(pipe._program, Topology(rank, ranks, worker, workers))
        return drain(begin_pass(schedule, 0))

    return [[process(rank, worker) for worker in range(workers)] for rank in range(ranks)]


def layout(name, folder):
    if name == "arrow":
        feather.write_feather(table(1011), folder / "a.arrow", compression="uncompressed", chunksize=300)
        return ArrowReader(folder)
    if name == "mix":
        one, many = write(folder / "one", [371]), write(folder / "many", [10] * 64, first=371)
        return ArrowReader(one).arrow_mux(ArrowReader(many), stopping_strategy="all_exhausted_without_replacement")
    return ArrowReader(write(folder, {"one": [1011], "skewed": [1000, 10, 1], "empty": [0, 500, 0, 511, 0]}[name]))


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("name", ["one", "skewed", "empty", "arrow", "mix"])
def test_every_row_once_in_equal_steps_with_every_worker_at_work(tmp_path, name, shuffle):
    pipe = layout(name, tmp_path).arrow_select("id")
    pipe = (pipe.arrow_shuffle(100) if shuffle else pipe).arrow_batch(20)
    for ranks, workers in TOPOLOGIES:
        found = items_of(pipe, ranks, workers)
        assert sorted(ids(found)) == list(range(1011))
        assert {len(in_turn(rank)) for rank in found} == {-(-1011 // (20 * ranks))}
        assert all(worker for rank in found for worker in rank)


@pytest.mark.parametrize("name", Chains.COUNTED + Chains.UNCOUNTED)
def test_every_chain_gives_the_same_number_of_each_row_on_any_topology(tmp_path, name):
    pipe = Chains(tmp_path)(name).arrow_batch(4)
    expected = Counter(ids(drain(pipe)))
    for ranks, workers in [(2, 1), (3, 2), (8, 1)]:
        found = Counter(ids(items_of(pipe, ranks, workers)))
        if name in ("mix", "mix_all"):  # which rows are left out or repeated depends on the lanes
            assert found.total() == expected.total() and max(found.values()) == max(expected.values())
        else:
            assert found == expected


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.parametrize("workers", range(5))
def test_len_is_true_whatever_the_number_of_workers(tmp_path, workers):
    reader = ArrowReader(write(tmp_path, [1000]), columns=["id"])
    for drop_last, sizes in [(False, [128] * 7 + [104]), (True, [128] * 7)]:
        pipe = reader.arrow_batch(128, drop_last=drop_last).arrow_to_tensor()
        loader = ArrowLoader(pipe, num_workers=workers) if drop_last else DataLoader(pipe, None, num_workers=workers)
        assert len(loader) == len(sizes) and [len(batch["id"]) for batch in loader] == sizes


@pytest.mark.parametrize("ranks", [1, 3, 8])
def test_len_is_true_on_every_rank(ranks):
    for rank in range(ranks):
        rows = ArrowReader(table(101), rank=rank, world_size=ranks).arrow_to_tensor()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            for each in (rows, rows.arrow_batch(4), ArrowLoader(rows), ArrowLoader(rows, batch_size=4, drop_last=True)):
                assert len(each) == sum(1 for _ in each)


@pytest.mark.parametrize(("rows", "size"), [(2, 4), (10, 1)])
def test_impossible_equal_steps_are_refused_with_remedies_that_work(rows, size):
    def pipes(**options):
        return [ArrowReader(table(rows), rank=rank, world_size=3).arrow_batch(size, **options) for rank in range(3)]

    for pipe in pipes():
        with pytest.raises(ValueError, match=rf"{rows} rows can't give each of 3 ranks.*drop_last=True.*\"ignore\""):
            list(pipe)
    assert {len(list(pipe)) for pipe in pipes(drop_last=True)} == {rows // (3 * size)}
    assert sorted(ids([drain(ArrowLoader(pipe, uneven="ignore")) for pipe in pipes()])) == list(range(rows))


def test_a_stock_loader_that_batches_rows_on_several_ranks_warns():
    rows = ArrowReader(pa.table({"id": range(9)}), rank=0, world_size=2).arrow_to_tensor()
    with pytest.warns(UserWarning, match="different numbers of steps.*arrow_batch"):
        assert [len(batch["id"]) for batch in DataLoader(rows, batch_size=4)] == [4, 1]
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert [len(batch["id"]) for batch in ArrowLoader(rows, batch_size=4)] == [3, 2]


def test_a_sharding_filter_never_loses_rows():
    pipe = ArrowReader(table(40)).arrow_batch(4)
    assert sorted(ids(drain(DataLoader(pipe.sharding_filter(), None, num_workers=2)))) == list(range(40))
    with pytest.raises(RuntimeError, match="Sharding twice"):
        list(DataLoader(ShardingFilter(pipe), None))
    with pytest.raises(RuntimeError, match="Sharding twice"):
        list(DataLoader(pipe.map(dict).sharding_filter(), None))
    assert sorted(ids(drain(ArrowLoader(ShardingFilter(pipe), num_workers=2)))) == list(range(40))


@pytest.mark.parametrize("sizes", [[1000], [250] * 4, [20] * 50])
def test_a_lane_opens_each_block_at_most_once_an_epoch(tmp_path, monkeypatch, sizes):
    opened = note_opened(monkeypatch)
    folder = write(tmp_path, sizes)
    for rank, ranks in [(0, 1), (0, 3), (1, 3), (2, 3)]:
        pipe = ArrowReader(folder, rank=rank, world_size=ranks).arrow_shuffle(50).arrow_batch(16)
        for _ in range(3):
            opened.clear()
            list(pipe)
            assert len(set(opened)) == len(opened) > 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 2}, "already"),
        ({"drop_last": True}, "needs batch_size"),
        ({"in_order": False}, "depend on timing"),
        ({"sampler": [0]}, "sampler= out"),
        ({"uneven": "pad"}, "one of 'share', 'stop', 'ignore'"),
    ],
)
def test_options_that_an_arrow_loader_cannot_honour_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        ArrowLoader(ArrowReader(table(4)).arrow_batch(2), **options)
