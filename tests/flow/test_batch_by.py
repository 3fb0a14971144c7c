"""Batches whose rows share a key."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from edit_helpers import Run, ids_of
from view_helpers import column, in_epoch, resized, stored

from arrowpipes import ArrowLoader, ArrowReader, Source
from arrowpipes._plan import constants

ROWS = 1200
_rng = np.random.default_rng(0)
SIZES = [[64, 64], [48, 80], [80, 48], [32, 128], None]
TABLE = pa.table(
    {
        "id": range(ROWS),
        "query": [f"q{n}" for n in np.sort(_rng.integers(150, size=ROWS))],
        "size": [SIZES[n] for n in _rng.choice(5, ROWS, p=[0.6, 0.2, 0.15, 0.04, 0.01])],
        "user": _rng.integers(100, size=ROWS),
    }
)
SHUFFLES = [None, {}, {"buffer_size": 50}, {"full": True}]
pytestmark = pytest.mark.filterwarnings("ignore:The rows are grouped")


@pytest.fixture(autouse=True)
def many_pools(monkeypatch):
    monkeypatch.setattr(constants, "BATCH_POOL", constants.Budget(1, 8, 8))
    monkeypatch.setattr(constants, "POOL_BLOCKS", constants.Budget(1, 4, 4))
    monkeypatch.setattr(constants, "SPREAD_POOLS", 3)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return stored(tmp_path_factory.mktemp("by"), TABLE, group=50)


def key_of(batch, by):
    (key,) = {repr(row) for row in batch.select(by).to_pylist()}
    return key


def fewest_batches(by, size):
    """How often each key has a batch of each size."""
    expected = Counter()
    for key, count in Counter(map(repr, TABLE.select(by).to_pylist())).items():
        expected.update((key, min(size, count - start)) for start in range(0, count, size))
    return expected


def shapes(batches, by):
    return Counter((key_of(batch, by), len(batch)) for batch in batches)


@pytest.mark.parametrize("shuffle", SHUFFLES)
@pytest.mark.parametrize("by", [["query"], ["size"], ["size", "user"]])
def test_each_key_has_at_most_one_short_batch(data, by, shuffle):
    data = data if len(by) == 1 else TABLE
    reader = ArrowReader(data) if shuffle is None else ArrowReader(data).arrow_shuffle(**shuffle)
    pipe = reader.arrow_batch(10, by=by)
    batches = list(pipe)
    assert len(pipe) == len(batches) and sorted(column(batches)) == list(range(ROWS))
    assert shapes(batches, by) == fewest_batches(by, 10)


def test_without_a_shuffle_rows_that_lie_by_key_keep_their_order(data):
    assert column(ArrowReader(data).arrow_batch(6, by="query")) == list(range(ROWS))


def test_each_epoch_has_other_batches_and_drops_other_rows(data):
    pipe = ArrowReader(data).arrow_batch(8, by="size", drop_last=True).arrow_shuffle()
    assert shapes(pipe, ["size"]) == {shape: n for shape, n in fewest_batches(["size"], 8).items() if shape[1] == 8}
    epochs = [in_epoch(pipe, epoch) for epoch in range(6)]
    first, second = ({frozenset(ids[at : at + 8]) for at in range(0, len(ids), 8)} for ids in epochs[:2])
    assert len(first & second) < len(first) / 10 and len(set().union(*epochs)) >= ROWS - 2
    for third in np.array_split(np.array(epochs[0]), 3):  # no stretch of the epoch keeps to one stretch of the files
        assert np.bincount(third * 3 // ROWS, minlength=3).min() > 40


def test_resumes_resizes_and_workers(data):
    pipe = ArrowReader(data).arrow_shuffle().arrow_batch(16, by="size")
    for batches in (resized(pipe, [(2, 5), (3, 4), (2, None)]), list(ArrowLoader(pipe, num_workers=2))):
        assert sorted(column(batches)) == list(range(ROWS)) and all(key_of(batch, ["size"]) for batch in batches)


def test_files_and_the_batch_size_can_change_in_mid_epoch(data):
    run, paths = Run(), sorted(data.iterdir())
    run.go(lambda read: read(paths[:2]).arrow_shuffle().arrow_batch(16, by="user"), 20, ranks=2)
    run.go(lambda read: read(paths).arrow_shuffle().arrow_batch(9, by="user"))
    assert sorted(ids_of(run.batches)) == list(range(ROWS)) and all(key_of(batch, ["user"]) for batch in run.batches)


def test_the_data_is_read_once_however_many_keys():
    read = Counter()

    class Noting(Source):
        def read(self, block, rows, columns):
            table = TABLE.take(100 * block + rows).select(columns)
            read.update(dict.fromkeys(columns, len(table)))
            return table

    reader = ArrowReader(Noting(TABLE.schema, counts=[100] * 12), columns=["id", "user"])
    pipe = reader.arrow_shuffle().arrow_batch(4, by="user")
    read.clear()
    assert len(column(pipe)) == ROWS and read["id"] == ROWS


def test_a_function_may_make_the_key_and_runs_over_all_rows_only_then(data):
    seen = []

    def with_bucket(table):
        seen.append(len(table))
        return table.append_column("bucket", pc.divide(table["user"], 20))

    def rounded(table):
        return table.set_column(3, "user", pc.divide(table["user"], 20))

    pipe = ArrowReader(data).arrow_map(with_bucket).arrow_shuffle()
    assert shapes(pipe.arrow_batch(10, by="query"), ["query"]) == fewest_batches(["query"], 10)
    seen.clear()
    assert len(pipe.arrow_batch(10, by="query")) > 150 and sum(seen) < ROWS / 2
    for made, name in (pipe, "bucket"), (ArrowReader(data).arrow_shuffle().arrow_map(rounded), "user"):
        batches = made.arrow_batch(100, by=name)
        fewest = np.ceil(np.bincount(TABLE["user"].to_numpy() // 20) / 100).sum()
        assert len(batches) == sum(shapes(batches, [name]).values()) == fewest


def test_a_function_that_changes_the_key_only_later_is_found_out():
    def changed(table):
        return table.set_column(3, "user", pc.if_else(pc.less(table["id"], 900), table["user"], table["id"]))

    with pytest.raises(ValueError, match=r"planned from other values .* new name"):
        list(ArrowReader(TABLE).arrow_map(changed).arrow_batch(10, by="user"))


def test_rows_that_cannot_be_counted_are_batched_a_window_at_a_time(data):
    pipe = ArrowReader(data).arrow_shuffle().arrow_filter(pc.field("id") < 1000).arrow_batch(10, by="size")
    batches = list(pipe)
    assert sorted(column(batches)) == list(range(1000)) and all(key_of(batch, ["size"]) for batch in batches)


def test_mistakes_and_no_rows():
    with pytest.raises(ValueError, match="can't go with unique="):
        ArrowReader(TABLE).arrow_batch(4, by="user", unique="id")
    with pytest.raises(TypeError, match="by= needs numbers, times, strings or lists of them"):
        ArrowReader(pa.table({"x": [{"a": 1}]})).arrow_batch(4, by="x")
    with pytest.warns(UserWarning, match="fill no batch"):
        assert not list(ArrowReader(TABLE).arrow_batch(2, by="id", drop_last=True))
    assert not list(ArrowReader(TABLE[:0]).arrow_shuffle().arrow_batch(2, by="id"))
