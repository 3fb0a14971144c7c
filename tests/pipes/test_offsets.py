"""Windows with offsets: one item for each row."""

import pickle
from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import torch
from edit_helpers import Run
from view_helpers import FORMATS, column, resized, stored

from arrowpipes import ArrowLoader, ArrowReader
from arrowpipes._plan import constants
from arrowpipes._util import budgets

EPISODES = [0] * 50 + [1] + [2] * 3 + [3] * 40 + [4] * 26
TABLE = pa.table(
    {
        "id": range(120),
        "episode": EPISODES,
        "robot": ["arm"] * 30 + ["hand"] * 90,
        "step": range(120),
        "action": pa.FixedSizeListArray.from_arrays(np.arange(240, dtype="float32"), 2),
        "frame": [None if n % 11 == 0 else {"path": f"{n // 40}.mp4", "time": n / 4} for n in range(120)],
    }
)
OFFSETS = {"step": [5, -30, 0, 0], "action": range(16), "frame": [-2, -1]}

pytestmark = pytest.mark.filterwarnings("ignore:The rows are grouped")


@pytest.fixture(scope="module", params=FORMATS)
def data(request, tmp_path_factory):
    return stored(tmp_path_factory.mktemp("offsets"), TABLE, request.param, group=7)


def model(offsets=OFFSETS, by=("episode",), table=TABLE):
    items = []
    for _, series in groupby(table.to_pylist(), lambda row: [row[name] for name in by]):
        series = list(series)
        for at, row in enumerate(series):
            items.append(dict(row))
            for name, own in offsets.items():
                items[-1][name] = [series[min(max(at + each, 0), len(series) - 1)][name] for each in own]
                items[-1][f"{name}_is_pad"] = [not 0 <= at + each < len(series) for each in own]
    return items


def rows(tables):
    return [row for table in tables for row in table.to_pylist()]


def in_order(tables):
    return sorted(rows(tables), key=lambda row: row["id"])


def windows(data):
    return ArrowReader(data).arrow_window(offsets=OFFSETS, by="episode", time="id")


@pytest.mark.parametrize("by", [(), ("episode",), ("robot", "episode")])
@pytest.mark.parametrize("offsets", [OFFSETS, {"step": range(3, 9), "action": [-200]}, {"step": [0]}])
def test_each_row_is_an_item_whose_offsets_are_clamped_to_its_series(data, offsets, by):
    pipe = ArrowReader(data).arrow_window(offsets=offsets, by=by or None)
    assert len(pipe) == 120 and rows(pipe) == model(offsets, by)
    assert pipe.schema.field("step_is_pad").type == pa.list_(pa.bool_(), len(offsets["step"]))
    places = [119, 50, 0, 52, 53, 50, 49, 60, 62]
    assert pipe.take(places).to_pylist() == [model(offsets, by)[each] for each in places]


@pytest.mark.parametrize("budget", ["LARGE_STEP", "GROUP"])
def test_small_steps_and_offsets_too_far_apart_to_hold(data, monkeypatch, budget):
    monkeypatch.setattr(budgets, budget, 600)
    assert rows(windows(data)) == model()


@pytest.mark.parametrize("options", [{}, {"buffer_size": 20}, {"full": True}])
def test_any_shuffle_moves_whole_items_through_a_resize(data, monkeypatch, options):
    monkeypatch.setattr(constants, "SHUFFLE_WINDOW", constants.Budget(1 << 10, 1, 9))
    before = ArrowReader(data).arrow_shuffle(**options).arrow_window(offsets=OFFSETS, by="episode")
    for pipe in (before, windows(data).arrow_shuffle(**options)):
        batches = resized(pipe.arrow_batch(6), [(2, 3), (3, None)])
        assert column(batches) != list(range(120)) and in_order(batches) == model()


def test_tensors_in_workers(data):
    pipe = pickle.loads(pickle.dumps(windows(data).arrow_drop("frame").arrow_shuffle().arrow_batch(30)))
    batches, expected = list(ArrowLoader(pipe.arrow_to_tensor(), num_workers=2)), model()
    assert len(batches) == 4
    for batch in batches:
        assert batch["action"].shape == (30, 16, 2) and batch["action_is_pad"].dtype == torch.bool
        for name in ("action", "action_is_pad", "step", "episode"):
            assert batch[name].tolist() == [expected[each][name] for each in batch["id"]]


def test_views_and_mixes_of_the_items(data):
    pipe, expected = windows(data), model()
    assert rows(pipe.arrow_take([3, 3, 70])) == [expected[each] for each in (3, 3, 70)]
    assert rows(pipe.arrow_head(45)) == expected[:45]
    assert all(row == expected[row["id"]] for row in rows(pipe.arrow_sample("balanced", by="robot").arrow_shuffle()))
    assert in_order(pipe.arrow_mux(pipe.arrow_shuffle())) == [row for row in expected for _ in range(2)]
    training, validation = pipe.arrow_split(0.3, by="episode")
    assert not set(column(training, "episode")) & set(column(validation, "episode"))
    assert in_order([*training, *validation]) == expected


def test_stages_and_filters_before_work_on_rows(data):
    def negated(table):
        return table.set_column(3, "step", pc.negate(table["step"]))

    pipe = ArrowReader(data, filter=pc.field("id") > 40).arrow_map(negated).arrow_window(offsets=OFFSETS, by="episode")
    expected = model(table=negated(TABLE[41:]))
    assert rows(pipe) == expected and pipe.take([20, 2]).to_pylist() == [expected[20], expected[2]]


def test_whole_windows_take_several_columns_for_by_too():
    pipe = ArrowReader(TABLE.select(["id", "robot", "episode"])[:50]).arrow_window(20, by=["robot", "episode"])
    assert [(row["id"][0], row["robot"]) for row in rows(pipe)] == [*((n, "arm") for n in range(11)), (30, "hand")]


def test_a_column_with_a_null_is_of_one_kind_in_all_batches():
    lists = pa.array([[1, 2]] * 7 + [None], pa.list_(pa.int64(), 2))
    table = pa.table({"x": [1] * 7 + [None], "y": lists, "own": lists})
    with pytest.warns(UserWarning, match="has nulls"):
        pipe = ArrowReader(table).arrow_window(offsets={"x": [0, 1], "y": [0, 1]}).arrow_batch(2).arrow_to_tensor()
    assert {type(batch[name]) for batch in pipe for name in table.schema.names} == {list}


def test_a_state_depends_on_the_offsets_but_not_on_how_they_are_written():
    def loader(**offsets):
        return ArrowLoader(ArrowReader(TABLE).arrow_window(offsets=offsets).arrow_batch(8))

    state = loader(step=range(3), id=[2, 0]).state_dict()
    loader(id=np.array([2, 0]), step=[0, 1, 2]).load_state_dict(state)
    with pytest.raises(ValueError, match=r"range\(0, 4\)"):
        loader(step=range(4), id=[2, 0]).load_state_dict(state)


def offset(pipe, **options):
    return pipe.arrow_window(offsets={"step": [-1, 0]}, **options)


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda reader: reader.arrow_window(), TypeError, "needs a length"),
        (lambda reader: reader.arrow_window(3, offsets={"id": [0]}), ValueError, "no length or stride"),
        (lambda reader: reader.arrow_window(offsets=[0, 1]), TypeError, "must be a dict"),
        (lambda reader: reader.arrow_window(offsets={"steps": [0]}), ValueError, "'steps'.*'step'"),
        (lambda reader: reader.arrow_window(offsets={"id": 1}), TypeError, "list or a range"),
        (lambda reader: reader.arrow_window(offsets={"id": [0.1]}), TypeError, "counts rows"),
        (lambda reader: reader.arrow_window(offsets={"id": []}), ValueError, "from 1 to"),
        (lambda reader: offset(offset(reader)), ValueError, "'step_is_pad', which is there already"),
        (lambda reader: offset(reader.arrow_take([1, 0]), time="id"), ValueError, "does not ascend"),
        (lambda reader: offset(reader.arrow_take([0, 60, 1, 61]), by="episode"), ValueError, "interleaved"),
        (lambda reader: offset(reader.arrow_split()[0]), ValueError, "have gaps"),
        (lambda reader: offset(reader.arrow_mux(reader), by="episode"), ValueError, "before arrow_mux"),
        (lambda reader: offset(reader).arrow_split(), ValueError, "would leak"),
        (
            lambda reader: offset(reader, by="episode").arrow_split(by="robot"),
            ValueError,
            "within a series at .*row 30",
        ),
        (lambda reader: offset(reader).arrow_skip(9), ValueError, "would share rows"),
    ],
)
def test_mistakes_fail_when_the_pipe_is_built(build, error, message):
    with pytest.raises(error, match=message):
        build(ArrowReader(TABLE))


def test_files_and_offsets_can_change_in_mid_epoch(data):
    run, paths = Run(), sorted(data.iterdir())
    run.go(lambda read: read(paths[:2]).arrow_window(offsets={"step": [1]}).arrow_shuffle().arrow_batch(8), 3, ranks=2)
    later = run.go(lambda read: read(paths).arrow_window(offsets=OFFSETS, by="episode").arrow_shuffle().arrow_batch(8))
    expected = model()
    assert sorted(column(run.batches)) == list(range(120)) and all(row == expected[row["id"]] for row in rows(later))
