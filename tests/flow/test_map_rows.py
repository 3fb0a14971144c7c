"""How many rows a function gets at a time."""

import numpy as np
import pyarrow as pa
import pytest
from stage_helpers import numbers, values

from arrowpipes import ArrowLoader, ArrowReader
from arrowpipes._flow.steps import mapping

NARROW = pa.schema({"id": pa.int32()})


@pytest.mark.parametrize("rows", [7, 5000])
def test_a_function_gets_the_rows_it_asks_for(rows):
    sizes = []

    def note(table):
        sizes.append(len(table))
        return table

    assert sorted(values(numbers(2 * rows).arrow_shuffle().arrow_map(note, rows=rows))) == list(range(2 * rows))
    assert sizes == [rows, rows]


def test_a_state_knows_the_number_of_rows():
    def noisy(rows):
        return ArrowLoader(numbers(50).arrow_map(lambda t, rng: {"id": rng.random(len(t))}, rows=rows).arrow_batch(4))

    loader, resumed = noisy(9), noisy(9)
    batches = iter(loader)
    next(batches)
    state = loader.state_dict()
    resumed.load_state_dict(state)
    assert values(resumed) == values(batches)
    with pytest.raises(ValueError, match="rows=9"):
        noisy(10).load_state_dict(state)


def test_rows_is_refused_after_the_batcher():
    with pytest.raises(ValueError, match="Leave rows= out"):
        numbers(8).arrow_batch(4).arrow_map(lambda table: table, rows=2)


@pytest.mark.parametrize("after_batcher", [False, True])
def test_calls_that_go_together_give_what_they_would_alone(monkeypatch, after_batcher):
    """The function draws from `rng`, and returns memory that it writes to again."""
    kept, groups = np.empty(2000), []

    def noisy(table, rng):
        kept[: len(table)] = table["id"].to_numpy() + rng.random(len(table))
        return pa.table({"id": kept[: len(table)]})

    def epoch(seconds):
        monkeypatch.setattr(mapping, "_GROUP_SECONDS", seconds)
        groups.clear()
        pipe = numbers(64_000).arrow_shuffle(32_000)
        pipe = pipe.arrow_batch(2000).arrow_map(noisy) if after_batcher else pipe.arrow_map(noisy, rows=2000)
        return values(pipe.arrow_batch(2000) if not after_batcher else pipe), max(groups)

    apply = mapping.Map.apply_to_batches
    monkeypatch.setattr(
        mapping.Map, "apply_to_batches", lambda *given: groups.append(len(given[2]) - 1) or apply(*given)
    )
    (alone, calls_alone), (together, calls_together) = epoch(0), epoch(1000)
    assert calls_alone == 1 and calls_together >= 8
    assert together == alone and sorted(map(int, together)) == list(range(64_000))


def test_results_whose_types_vary_are_not_joined(monkeypatch):
    monkeypatch.setattr(mapping, "_GROUP_SECONDS", 1000)
    pipe = numbers(40_000).arrow_batch(2000).arrow_map(lambda t: t.cast(NARROW) if t["id"][0].as_py() % 4000 else t)
    assert [batch["id"].type for batch in pipe] == [pa.int64(), pa.int32()] * 10


@pytest.mark.parametrize("changed_from", [0, 45_000, 64_000])
@pytest.mark.parametrize("after_batcher", [False, True])
def test_a_column_may_be_handed_on_by_some_calls_and_changed_by_others(changed_from, after_batcher):
    ids = np.arange(64_000)
    table = pa.table({"id": ids, "text": pa.array(ids).cast(pa.string()), "zero": np.zeros(len(ids)), "number": ids})

    def function(table):
        result = table.select(["number", "zero", "text", "id"])
        if table["id"][0].as_py() < changed_from:
            return result
        negated = pa.array(-table["number"].to_numpy())
        return result.set_column(0, "number", negated).set_column(1, "zero", pa.array(np.full(1000, -0.0)))

    pipe = ArrowReader(table)
    pipe = pipe.arrow_batch(1000).arrow_map(function) if after_batcher else pipe.arrow_map(function, rows=1000)
    found = pa.concat_tables(pipe.arrow_batch(64_000) if not after_batcher else pipe)
    assert found.select(["id", "text"]) == table.select(["id", "text"])
    assert np.array_equal(found["number"], np.where(ids < changed_from, ids, -ids))
    assert np.array_equal(np.signbit(found["zero"]), ids >= changed_from)


@pytest.mark.parametrize("item", [pa.int64(), pa.float64()])
def test_lists_may_be_handed_on_by_some_calls_and_negated_by_others(item):
    """Arrow holds 0.0 and -0.0 equal, also in lists."""
    ids = np.arange(64_000)
    stored = np.repeat(ids * pa.types.is_integer(item), 3).astype(item.to_pandas_dtype())

    def function(table):
        if table["id"][0].as_py() < 45_000:
            return table.select(["id", "lists"])
        items = table["lists"].combine_chunks().flatten().to_numpy()
        return table.set_column(1, "lists", pa.FixedSizeListArray.from_arrays(-items, 3))

    pipe = ArrowReader(pa.table({"id": ids, "lists": pa.FixedSizeListArray.from_arrays(stored, 3)}))
    [found] = pipe.arrow_map(function, rows=1000).arrow_batch(64_000).arrow_to_tensor()
    assert found["lists"].numpy().tobytes() == np.where(np.repeat(ids, 3) < 45_000, stored, -stored).tobytes()


@pytest.mark.usefixtures("both_ways")
def test_a_function_gets_shuffled_strings_and_nulls_as_they_are():
    rng, ids = np.random.default_rng(0), np.arange(60_000)
    words = pa.array(["", "é", *("ab" * length for length in range(1, 90))])
    texts = {f"text{at}": words.take(pa.array(rng.integers(0, 91, len(ids)), mask=ids % at == 0)) for at in (2, 70_000)}
    table = pa.table({"id": ids, "flag": pa.array(ids % 3 == 0, mask=ids % 5 == 0), **texts})
    reader = ArrowReader(pa.Table.from_batches(table.to_batches(7001)))
    [found] = reader.arrow_shuffle().arrow_map(lambda table: table, rows=len(ids)).arrow_batch(len(ids))
    assert found == table.take(found["id"]) and sorted(found["id"].to_pylist()) == ids.tolist()
