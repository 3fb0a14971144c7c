"""Users' functions, filters and users' stages."""

import pickle
import traceback
from itertools import islice

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import torch
from sources_helpers import note_opened, write
from stage_helpers import in_lanes, numbers, values, with_workers

from arrowpipes import ArrowLoader, ArrowReader, ArrowStage

ID = pc.field("id")


def noise(table, rng):
    return table.append_column("noise", [rng.random(len(table))])


class BadRowError(Exception):
    pass


def failing(table):
    raise BadRowError("no good")


def test_a_function_may_return_a_table_a_batch_or_columns():
    for function in (lambda t: t, lambda t: t.to_batches()[0], lambda t: {"id": t["id"].to_pylist()}):
        assert values(numbers(5).arrow_map(function)) == list(range(5))
    grid = torch.arange(12).reshape(2, 3, 2)
    pipe = numbers(2).arrow_map(lambda table: {"torch": grid, "numpy": grid.numpy().transpose(0, 2, 1)})
    batch = pipe.arrow_batch(2).arrow_to_tensor().peek()
    assert torch.equal(batch["torch"], grid) and torch.equal(batch["numpy"], grid.transpose(1, 2))
    with pytest.raises(TypeError, match=r"must return a pyarrow\.Table.*NoneType"):
        numbers(2).arrow_map(lambda table: None).peek()


def test_a_function_may_return_a_tensor_or_an_array_for_each_row():
    def varied(table):
        return {"torch": [torch.ones(n + 1, 2) for n in range(3)], "numpy": [np.ones((2, 2), np.uint8)] * 3}

    batch = numbers(3).arrow_map(varied).arrow_batch(3).arrow_to_tensor().peek()
    assert [each.shape for each in batch["torch"]] == [(1, 2), (2, 2), (3, 2)]
    assert torch.equal(batch["numpy"], torch.ones(3, 2, 2, dtype=torch.uint8))


WRAPPERS = {
    "numpy": lambda table, ids: {"id": ids},
    "torch": lambda table, ids: {"id": torch.from_numpy(ids)},
    "pandas": lambda table, ids: {"id": pd.Series(ids, copy=False)},
    "array": lambda table, ids: {"id": pa.array(ids)},
    "batch": lambda table, ids: pa.record_batch({"id": ids}),
    "table": lambda table, ids: pa.table({"before": table["id"], "id": ids}),
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_function_may_reuse_its_output(wrapper):
    buffer = np.zeros(1024, np.int64)

    def reusing(table):
        buffer[: len(table)] = table["id"].to_numpy()
        return WRAPPERS[wrapper](table, buffer[: len(table)])

    assert sorted(values(numbers(3000).arrow_map(reusing).arrow_shuffle())) == list(range(3000))
    for pipe in (
        numbers(3000).arrow_map(reusing, rows=10).arrow_batch(700),
        numbers(3000).arrow_map(reusing, keeps_rows=False).arrow_batch(700),
        numbers(3000).arrow_batch(10).arrow_map(reusing),
    ):
        assert values(list(pipe)) == list(range(3000))
        assert torch.cat([batch["id"] for batch in list(pipe.arrow_to_tensor())]).tolist() == list(range(3000))


@pytest.mark.parametrize(
    ("result", "message"),
    [
        ({"x": [1, "a"]}, "column 'x' that Arrow can't hold"),
        ({"x": "ab"}, "column 'x' .* a value for each row"),
        ({"x": [1], "y": [1, 2]}, "one length, not {'x': 1, 'y': 2}"),
    ],
)
def test_a_bad_column_is_named(result, message):
    with pytest.raises(ValueError, match=f"arrow_map.*{message}"):
        numbers(2).arrow_map(lambda table: result).peek()


def test_after_the_batcher_a_function_gets_each_batch():
    pipe = numbers(10).arrow_batch(4).arrow_map(lambda table: {"id": [len(table)] * len(table)})
    assert values(pipe) == [4] * 8 + [2] * 2 and len(pipe) == 3


def test_a_schema_is_checked_and_spares_a_trial_call():
    schema = pa.schema([("id", pa.int8())])
    assert numbers(5).arrow_map(failing, schema=schema).arrow_shuffle(2).arrow_batch(2).schema == schema
    assert numbers(5).arrow_map(lambda table: table, schema=schema).peek().schema == schema
    with pytest.raises(ValueError, match=r"(?s)does not fit schema=.*'id'"):
        numbers(300).arrow_map(lambda table: table, schema=schema).peek()
    with pytest.raises(ValueError, match=r"returned the columns \['x'\]"):
        numbers(1).arrow_map(lambda table: {"x": [1]}, schema=schema).peek()


def test_types_that_drift_between_calls_are_unified():
    pipe = numbers(3000).arrow_map(lambda table: {"id": [n if n >= 2000 else None for n in table["id"].to_pylist()]})
    assert values(pipe.arrow_batch(700)) == [None] * 2000 + list(range(2000, 3000))


@pytest.mark.parametrize("batched_first", [False, True])
def test_rng_is_new_for_each_table_lane_and_epoch_and_survives_a_resume(batched_first):
    def pipe(seed=0):
        if batched_first:
            return numbers(5000).arrow_batch(100).arrow_map(noise, seed=seed)
        return numbers(5000).arrow_map(noise, seed=seed).arrow_batch(100)

    assert len({each for lane in in_lanes(pipe(), 2, "noise") for each in lane}) == 5000
    twice = pipe()
    whole = values(twice, "noise")
    assert not set(whole) & {*values(twice, "noise"), *values(pipe(seed=1), "noise")}
    first, resumed = ArrowLoader(pipe()), ArrowLoader(pipe())
    before = values(islice(first, 17), "noise")
    resumed.load_state_dict(first.state_dict())
    assert before + values(resumed, "noise") == whole


@pytest.mark.parametrize("batched_first", [False, True])
def test_a_filter_draws_from_rng_as_a_map_does(batched_first):
    def half(table, rng):
        return rng.random(len(table)) < 0.5

    def pipe(seed=0):
        if batched_first:
            return numbers(4096).arrow_batch(128).arrow_filter(half, seed=seed)
        return numbers(4096).arrow_filter(half, seed=seed).arrow_batch(128)

    twice = pipe()
    whole = values(twice)
    assert 1900 < len(whole) < 2200 and whole not in (values(twice), values(pipe(seed=1)))
    assert len({tuple(row % 1024 for row in whole if row // 1024 == part) for part in range(4)}) == 4
    assert 900 < len(values(pipe().arrow_filter(half))) < 1150  # a second filter draws other numbers
    first, resumed = ArrowLoader(pipe()), ArrowLoader(pipe())
    before = values(islice(first, 11))
    resumed.load_state_dict(first.state_dict())
    assert before + values(resumed) == whole
    with pytest.raises(ValueError, match="seed=1"):
        ArrowLoader(pipe(seed=1)).load_state_dict(first.state_dict())


def test_a_changed_row_count_must_be_declared():
    with pytest.raises(ValueError, match=r"turned 6 rows .*row 0.* into 3.*keeps_rows=False"):
        numbers(6).arrow_map(lambda table: table[:3]).peek()
    pipe = numbers(6).arrow_map(lambda table: table[:3], keeps_rows=False)
    assert values(pipe) == [0, 1, 2]
    with pytest.raises(TypeError, match=r"no len\(\), because arrow_map.*changes the number of rows"):
        len(pipe)


@pytest.mark.parametrize(
    "chain",
    [
        lambda pipe: pipe.arrow_map(failing),
        lambda pipe: pipe.arrow_batch(2).arrow_map(failing).arrow_to_tensor(),
        lambda pipe: pipe.arrow_filter(failing),
    ],
)
def test_exceptions_keep_their_type_and_traceback(chain):
    with pytest.raises(BadRowError) as caught:
        list(chain(numbers(9)))
    assert caught.value.args == ("no good",) and traceback.extract_tb(caught.tb)[-1].name == "failing"
    with pytest.raises(BadRowError, match=r"(?s)in failing.*no good"):
        with_workers(chain(numbers(9)))


@pytest.mark.parametrize(
    "predicate",
    [
        ID.isin(range(0, 200, 7)),
        lambda table: table["id"].to_numpy() % 7 == 0,
        lambda table: pc.is_in(table["id"], pa.array(range(0, 200, 7))),
        lambda table: [n % 7 == 0 or None for n in table["id"].to_pylist()],
        lambda table: torch.tensor(table["id"].to_pylist()) % 7 == 0,
    ],
)
def test_a_filter_works_anywhere(predicate):
    pipe, halves = numbers(200, chunk=30), numbers(100).arrow_mux(numbers(100, 200))
    for chain in (
        pipe.arrow_filter(predicate).arrow_shuffle(10).arrow_batch(4),
        pipe.arrow_shuffle(10).arrow_filter(predicate),
        pipe.arrow_batch(4).arrow_filter(predicate),
        pipe.arrow_batch(4).arrow_filter(predicate).arrow_shuffle(10),
        pipe.arrow_map(noise).arrow_filter(predicate).arrow_filter(predicate),
        halves.arrow_filter(predicate),
    ):
        assert sorted(each for lane in in_lanes(chain, 3) for each in lane) == list(range(0, 200, 7)), chain


def test_a_filter_after_the_batcher_shrinks_batches_and_leaves_out_empty_ones():
    pipe = numbers(12).arrow_batch(4).arrow_filter(ID.isin([1, 2, 11])).arrow_to_tensor()
    assert [batch["id"].tolist() for batch in pipe] == [[1, 2], [11]]


def test_bad_filters():
    with pytest.raises(ValueError, match=r"'idd'.*'id'"):
        numbers(3).arrow_filter(pc.field("idd") > 0)
    with pytest.raises((TypeError, ValueError), match="true or false"):
        numbers(3).arrow_filter(ID + 1)
    with pytest.raises(TypeError, match=r"[Ee]xpression"):
        numbers(3).arrow_filter("id > 1")
    with pytest.raises(ValueError, match="one boolean for each"):
        numbers(3).arrow_filter(lambda table: table["id"]).peek()


def test_a_filter_that_keeps_nothing_of_an_endless_pipe_does_not_spin():
    assert values(numbers(50).arrow_filter(ID < 0).arrow_repeat()) == []
    with pytest.raises(ValueError, match=r"kept none of the last .* endless"):
        numbers(50).arrow_repeat().arrow_filter(ID < 0).peek()


def test_the_readers_filter_skips_row_groups_and_keeps_equal_steps(tmp_path, monkeypatch):
    path = write(tmp_path / "a.parquet", {"id": range(1000), "x": np.arange(1000) % 3}, group=100)
    opened = note_opened(monkeypatch)
    wanted, found = (ID >= 650) & (pc.field("x") == 0), []
    for rank in range(3):
        reader = ArrowReader(path, columns=["id"], filter=wanted, rank=rank, world_size=3)
        batches = list(pipe := reader.arrow_shuffle(20).arrow_batch(8))
        assert len(batches) == len(pipe) == 5 and batches[0].schema.names == ["id"]
        found += values(batches)
    assert sorted(found) == list(range(651, 1000, 3)) and len(set(opened)) == 4
    assert list(ArrowReader(path, filter=ID < 0).arrow_shuffle().arrow_batch(2)) == []


class Jitter(ArrowStage):
    def __init__(self, source, column, scale):
        super().__init__(source)
        self.source, self.column, self.scale = source, column, scale

    def transform(self, table, rng):
        shifted = table[self.column].to_numpy() + rng.uniform(0, self.scale, len(table))
        return table.set_column(table.schema.get_field_index(self.column), self.column, [shifted])


def test_a_users_stage_shards_pickles_and_resumes():
    def pipe():
        return Jitter(numbers(300).arrow_shuffle(40), "id", 0.5).arrow_batch(16)

    whole = values(with_workers(pipe()))
    assert sorted(map(int, whole)) == list(range(300)) and ".Jitter()." in str(pipe())
    assert values(pickle.loads(pickle.dumps(pipe()))) == values(pipe())
    first, resumed = ArrowLoader(pipe(), num_workers=2), ArrowLoader(pipe(), num_workers=2)
    before = values(islice(first, 7))
    resumed.load_state_dict(first.state_dict())
    assert before + values(resumed) == whole
    assert len(values(with_workers(Jitter(numbers(300), "id", 0.5)))) == 300


def test_a_filter_after_the_batcher_that_keeps_nothing_of_an_endless_pipe_raises():
    with pytest.raises(ValueError, match="kept none"):
        list(numbers(100).arrow_repeat().arrow_batch(4).arrow_filter(pc.field("id") < 0))
