"""Batches under a budget of tokens or seconds, and batches in which no value comes twice."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from hypothesis import given
from hypothesis import strategies as st
from view_helpers import column, resized, stored

from arrowpipes import ArrowLoader, ArrowReader
from arrowpipes._flow.joiners import placing
from arrowpipes._plan import distinct

ROWS = 600
RANDOM = np.random.RandomState(0)
LENGTHS = np.minimum(RANDOM.lognormal(2.5, 0.7, ROWS), 99).astype(int)
TABLE = pa.table(
    {
        "id": range(ROWS),
        "input_ids": [[7] * each for each in LENGTHS],
        "seconds": LENGTHS / 7,
        "anchor": [f"sentence {each // 3}" for each in range(ROWS)],
        "positive": [f"sentence {each}" if each < 900 else None for each in RANDOM.randint(0, 1200, ROWS)],
    }
)
BUDGETS = {"tokens": {"max_total": 200, "bucket_by": "input_ids"}, "unique": {"batch_size": 16, "unique": "anchor"}}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return stored(tmp_path_factory.mktemp("budget"), TABLE, group=50)


def ids(batches):
    return [batch["id"].to_pylist() for batch in batches]


def in_epoch(pipe, epoch):
    pipe.set_epoch(epoch)
    return ids(pipe)


@pytest.mark.parametrize("shuffle", [None, {"buffer_size": 10}, {}, {"full": True}], ids=str)
@pytest.mark.parametrize(("by", "total", "unit"), [("input_ids", 200, 1), ("seconds", 30.5, 1 / 7)])
def test_batches_are_counted_within_the_budget_and_well_filled(data, by, total, unit, shuffle):
    reader = ArrowReader(data)
    pipe = (reader if shuffle is None else reader.arrow_shuffle(**shuffle)).arrow_batch(max_total=total, bucket_by=by)
    batches = ids(pipe)
    assert len(batches) == len(pipe)
    assert all(len(batch) * (LENGTHS[batch] * unit).max() <= total for batch in batches)
    assert LENGTHS.sum() * unit > 0.8 * total * len(batches)
    assert sorted(column(pipe)) == list(range(ROWS))


def test_batch_size_is_a_cap_and_later_stages_get_whole_batches(data):
    pipe = (
        ArrowReader(data).arrow_rename(input_ids="ids").arrow_shuffle().arrow_batch(9, max_total=200, bucket_by="ids")
    )
    loader = ArrowLoader(pipe.arrow_select("ids").arrow_pad("ids").arrow_to_tensor(), num_workers=2)
    batches = [batch["ids"] for batch in loader]
    assert len(batches) == len(loader)
    assert max(map(len, batches)) == 9 and max(batch.numel() for batch in batches) <= 200
    assert sum(int(batch.sum()) for batch in batches) == 7 * LENGTHS.sum()


@pytest.mark.parametrize("budget", BUDGETS)
def test_each_epoch_has_other_batches_and_as_many(data, budget):
    pipe = ArrowReader(data).arrow_shuffle().arrow_batch(**BUDGETS[budget])
    first, second = in_epoch(pipe, 0), in_epoch(pipe, 1)
    assert len(first) == len(second) and first == in_epoch(pipe, 0)
    assert len(set(map(frozenset, first)) & set(map(frozenset, second))) < len(first) / 4


@pytest.mark.parametrize("budget", BUDGETS)
@pytest.mark.parametrize("ranks", [3, 7])
def test_the_last_batches_are_split_until_the_ranks_have_as_many(data, budget, ranks):
    def build(reader):
        return reader.arrow_shuffle().arrow_batch(**BUDGETS[budget])

    whole, batches = ids(build(ArrowReader(data))), ids(resized(build(ArrowReader(data)), [(ranks, None)]))
    assert len(batches) == -(-len(whole) // ranks) * ranks
    assert sorted(each for batch in batches for each in batch) == list(range(ROWS))
    assert all(batch in whole for batch in batches[: -2 * ranks])


@pytest.mark.parametrize("budget", BUDGETS)
@pytest.mark.parametrize("steps_left", [1, 9])
def test_they_are_split_again_after_each_resize(data, budget, steps_left):
    def build(reader):
        return reader.arrow_shuffle().arrow_batch(**BUDGETS[budget])

    steps = len(build(ArrowReader(data, rank=0, world_size=2))) - steps_left
    between = [(3, 1), (2, 1), (5, 1)] if steps_left > 2 else []
    batches = resized(build(ArrowReader(data)), [(2, steps), *between, (3, None)])
    assert sorted(column(batches)) == list(range(ROWS))
    assert min(map(len, batches)) > 0


def test_a_lane_of_single_rows_gets_a_part_of_another_lanes_batch():
    table = pa.table({"id": range(11), "length": [10] * 4 + [1] * 7})
    batches = resized(ArrowReader(table).arrow_batch(max_total=10, bucket_by="length"), [(4, None)])
    assert sorted(map(len, batches)) == [1, 1, 1, 1, 1, 2, 2, 2]
    assert sorted(column(batches)) == list(range(11))


@pytest.mark.parametrize("legs", [[(7, None)], [(2, 5), (7, 2), (3, None)]], ids=str)
def test_an_ordered_loader_keeps_the_batches_in_their_order_on_any_ranks(data, legs):
    pipe = ArrowReader(data).arrow_batch(**BUDGETS["tokens"])
    whole, batches = ids(pipe), ids(resized(pipe, legs, ordered=True))
    assert batches[:-20] == whole[: len(batches) - 20] and len(batches) > len(whole)
    assert sorted(each for batch in batches for each in batch) == list(range(ROWS))


def test_too_few_rows_to_split():
    def pipe(**options):
        reader = ArrowReader(pa.table({"length": [10] * 3}), rank=1, world_size=2)
        return reader.arrow_batch(max_total=10, bucket_by="length", **options)

    with pytest.raises(ValueError, match=r"too few rows.*drop_last=True"):
        list(pipe())
    assert len(list(pipe(drop_last=True))) == len(list(ArrowLoader(pipe(), uneven="ignore"))) == 1


@pytest.mark.parametrize("times", [3, None])
def test_a_repeat_stays_counted_and_finishes_its_pass_at_a_resize(data, times):
    def build(reader):
        return reader.arrow_shuffle().arrow_repeat(times).arrow_batch(**BUDGETS["tokens"])

    each_pass = len(ArrowReader(data).arrow_shuffle().arrow_batch(**BUDGETS["tokens"]))
    batches = resized(build(ArrowReader(data)), [(2, 7), (5, None if times else each_pass // 2)])
    assert set(Counter(column(batches[: 2 * each_pass - 10])).values()) == {1, 2}
    assert len(set(column(batches[: each_pass + 10]))) == ROWS
    assert not times or Counter(column(batches)) == dict.fromkeys(range(ROWS), times)


@pytest.mark.parametrize("budget", BUDGETS)
def test_rows_that_cannot_be_counted_are_batched_too(data, budget):
    pipe = ArrowReader(data).arrow_filter(pc.field("id") >= 9).arrow_shuffle().arrow_batch(**BUDGETS[budget])
    loader, resumed = ArrowLoader(pipe), ArrowLoader(pipe)
    batches = iter(loader)
    first = next(batches)
    resumed.load_state_dict(loader.state_dict())
    rest = list(resumed)
    assert rest == list(batches)
    assert sorted(column([first, *rest])) == list(range(9, ROWS))
    if budget == "tokens":
        assert all(len(batch) * LENGTHS[batch].max() <= 200 for batch in ids(rest))
    else:
        assert all(len(set(column([batch], "anchor"))) == len(batch) for batch in rest)


def test_a_row_longer_than_the_budget_is_named(tmp_path):
    with pytest.raises(ValueError, match=r"'seconds' has the length 31.5 at .*1\.parquet, row 1,"):
        ArrowReader(stored(tmp_path, {"seconds": [1, 1, 1, 31.5, 1, 1]})).arrow_batch(max_total=30, bucket_by="seconds")


@pytest.mark.parametrize("shuffled", [False, True])
def test_no_value_of_the_unique_columns_comes_in_two_rows(data, shuffled):
    reader = ArrowReader(data).arrow_shuffle() if shuffled else ArrowReader(data)
    pipe = reader.arrow_batch(16, unique=["anchor", "positive"])
    batches = list(pipe)
    assert len(batches) == len(pipe) <= ROWS / 16 + 5
    assert sorted(column(batches)) == list(range(ROWS))
    for batch in batches:
        held = [value for row in batch.to_pylist() for value in {row["anchor"], row["positive"]} - {None}]
        assert len(set(held)) == len(held) and len(batch) <= 16
    full = reader.arrow_batch(16, unique=["anchor", "positive"], drop_last=True)
    assert [len(batch) for batch in full] == [16] * sum(len(batch) == 16 for batch in batches)


def test_one_row_of_each_class_from_data_sorted_by_class():
    table = pa.table({"id": range(4000), "label": np.arange(4000) // 100})
    pipe = ArrowReader(table).arrow_shuffle().arrow_batch(20, unique="label")
    assert all(len(set(column([batch], "label"))) == len(batch) for batch in pipe)
    assert len(pipe) < 220
    assert not set(map(frozenset, in_epoch(pipe, 0)[:20])) & set(map(frozenset, in_epoch(pipe, 1)))


@given(st.lists(st.tuples(st.integers(0, 12), st.integers(0, 30)), max_size=60), st.integers(1, 7), st.booleans())
def test_any_rows_are_arranged_without_a_clash(rows, size, shuffled):
    codes = np.array(rows, np.uint64).reshape(-1, 2)
    arguments = codes, np.uint64(0), size, ("key",) if shuffled else None
    order, sizes = distinct.batches(*arguments, placing.placed, placing.clashing)
    assert order.tolist() == distinct.batches(*arguments, distinct.placed, distinct.clashing).order.tolist()
    assert sorted(order) == list(range(len(rows)))
    assert sizes.tolist() == distinct.batches(codes, np.uint64(0), size, None, distinct.placed, None).sizes.tolist()
    for batch in np.split(order, np.cumsum(sizes)[:-1]):
        held = [value for row in batch for value in set(rows[row]) - {0}]
        assert len(set(held)) == len(held) and len(batch) <= size


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "needs a batch_size"),
        ({"unique": "anchor"}, "needs a batch_size"),
        ({"max_total": 10}, "needs bucket_by="),
        ({"max_total": 0, "bucket_by": "seconds"}, "above 0"),
        ({"max_total": 10, "bucket_by": "second"}, "'seconds'"),
        ({"batch_size": 4, "unique": "input_ids"}, "unique= needs numbers, times or strings"),
        ({"batch_size": 4, "unique": "anchor", "bucket_by": "seconds"}, "only one of them"),
    ],
)
def test_mistakes(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ArrowReader(TABLE).arrow_batch(**arguments)


def test_an_epoch_that_unique_and_drop_last_leave_empty_is_announced():
    with pytest.warns(UserWarning, match="40 rows fill no batch"):
        pipe = ArrowReader(pa.table({"text": list("abcd") * 10})).arrow_batch(5, drop_last=True, unique=["text"])
    assert list(pipe) == []
