"""Pipes and iterables from elsewhere, upstream and downstream."""

from itertools import count, islice

import datasets
import numpy as np
import pyarrow as pa
import pytest
from sources_helpers import write
from stage_helpers import numbers, values, with_workers
from torch.utils.data import IterableDataset, get_worker_info
from torch.utils.data.datapipes.iter import FileLister, IterableWrapper

from arrowpipes import ArrowLoader, ArrowShuffler, NestedEncoder

ROWS = [{"id": number} for number in range(2500)]
ALL = list(range(2500))


def generate():
    yield from ROWS


def as_row(number):
    return {"id": number}


def unchanged(item):
    return item


def first_of(pair):
    return pair[0]


def zipped_fork():
    left, right = IterableWrapper(ROWS).fork(2)
    return left.zip(right).map(first_of)


class ShardsItself(IterableDataset):
    def __iter__(self):
        info = get_worker_info()
        return iter(ROWS[info.id :: info.num_workers] if info else ROWS)


UPSTREAM = {
    "list": lambda: ROWS,
    "wrapper": lambda: IterableWrapper(ROWS),
    "generator": generate,
    "generator function": lambda: generate,
    "torch's stages": lambda: IterableWrapper(ALL).shuffle(buffer_size=100).sharding_filter().map(as_row),
    "fork": zipped_fork,
    "datasets": lambda: datasets.Dataset.from_list(ROWS).to_iterable_dataset(num_shards=4).shuffle(0, buffer_size=9),
    "self-sharding": ShardsItself,
    "tables": lambda: IterableWrapper(pa.Table.from_pylist(ROWS).to_batches(333)),
    "our tables": lambda: numbers(2500).arrow_shuffle(300).map(unchanged),
    "our rows": lambda: numbers(2500).arrow_shuffle(300).arrow_to_tensor().map(unchanged).shuffle(buffer_size=9),
}


@pytest.mark.parametrize("name", UPSTREAM)
def test_every_row_comes_once_with_and_without_workers(name):
    pipe = ArrowShuffler(UPSTREAM[name](), 200).arrow_batch(100)
    assert pipe.schema.names == ["id"] and len(pipe.peek()) == 100
    assert sorted(values(with_workers(pipe))) == sorted(values(pipe)) == ALL


@pytest.mark.parametrize("name", ["generator", "torch's stages", "tables", "our rows"])
def test_a_resume_replays_the_upstream(name):
    def loader():
        return ArrowLoader(NestedEncoder(UPSTREAM[name]()).arrow_shuffle(200).arrow_batch(100))

    first, resumed = loader(), loader()
    before = values(islice(first, 13))
    resumed.load_state_dict(first.state_dict())
    assert before + values(resumed) == values(loader())


@pytest.mark.parametrize("name", ["torch's stages", "our tables"])
def test_a_shuffler_upstream_gets_a_new_order_each_epoch_and_pass(name):
    pipe = NestedEncoder(UPSTREAM[name]())
    assert values(with_workers(pipe)) != values(with_workers(pipe))
    twice = values(pipe.arrow_repeat(2))
    assert twice[:2500] != twice[2500:] and sorted(twice) == sorted(ALL * 2)


def test_a_torch_pipe_can_be_mixed_with_itself_and_peeked_at_in_mid_pass():
    pipe = IterableWrapper(ALL).map(as_row).arrow_encode()
    head = pipe.arrow_head(2400)
    assert values(head.arrow_mux(head)) == sorted(ALL[:2400] * 2)
    batches = pipe.arrow_batch(500)
    assert values(batch for batch in batches if batches.peek()) == ALL


def test_a_list_of_files_from_torch(tmp_path):
    for number in range(5):
        write(tmp_path / f"{number}.parquet", {"id": ALL[number::5]})
    files = FileLister(str(tmp_path), "*.parquet")
    for paths in (files, files.shuffle().sharding_filter()):
        pipe = paths.read_arrow().arrow_shuffle().arrow_batch(100)
        assert len(pipe) == 25 and sorted(values(with_workers(pipe))) == ALL


def test_torchs_stages_work_downstream():
    rows = numbers(100).arrow_shuffle().arrow_to_tensor()
    pipe = rows.map(lambda row: int(row["id"])).filter(lambda number: number % 2 == 1).shuffle().batch(8).unbatch()
    assert sorted(with_workers(pipe)) == sorted(pipe) == list(range(1, 100, 2))
    other = numbers(100, 200).arrow_to_tensor()
    assert sorted(int(row["id"]) for row in with_workers(rows.concat(other))) == list(range(200))


def test_a_generator_may_be_endless_and_reuse_its_row():
    def reusing():
        row = {"id": 0, "x": np.zeros(2)}
        for row["id"] in count():
            row["x"][:] = row["id"]
            yield row

    for rows in (reusing, reusing()):
        assert values(NestedEncoder(rows).arrow_head(1500), "x") == [[n, n] for n in range(1500)]


@pytest.mark.parametrize("wrap", [pa.table, pa.record_batch])
@pytest.mark.parametrize("rows", [50, 500])
def test_a_generator_may_reuse_the_memory_of_its_tables(wrap, rows):
    def reusing():
        ids = np.zeros(rows, np.int64)
        wide = np.zeros(rows * 5000, np.int32)  # so that 500 rows are cut into several pieces
        for start in range(0, 2500, rows):
            ids[:] = range(start, start + rows)
            yield wrap({"id": ids, "wide": pa.FixedSizeListArray.from_arrays(wide, 5000)})

    for tables in (reusing, reusing()):
        assert values(list(NestedEncoder(tables).arrow_batch(700))) == ALL
    for tables in (reusing, reusing()):
        assert sorted(values(with_workers(NestedEncoder(tables).arrow_drop("wide").arrow_shuffle(2000)))) == ALL


def test_a_used_up_iterator_is_not_an_empty_epoch():
    pipe = NestedEncoder(generate())
    assert values(pipe) == ALL
    with pytest.raises(RuntimeError, match=r"used up.*generator function itself"):
        list(pipe)


def test_what_is_not_rows_is_refused():
    with pytest.raises(TypeError, match="For paths, use read_arrow"):
        IterableWrapper(["a.parquet"]).arrow_shuffle().peek()
    with pytest.raises(TypeError, match="Wrap it in ArrowReader"):
        ArrowShuffler(pa.table({"id": [1]}))
    with pytest.raises(ValueError, match="Row 2100"):
        list(IterableWrapper([*ROWS[:2100], {"id": "x"}]).arrow_encode())
    with pytest.raises(TypeError, match="unknown length"):
        len(NestedEncoder(generate))


def test_tables_without_columns_keep_their_number_of_rows():
    tables = [pa.table({"id": range(rows)}).select([]) for rows in (2, 0, 3)]
    for given in (tables, iter(tables)):
        assert list(map(len, NestedEncoder(given).arrow_batch(4))) == [4, 1]
