"""Random runs of lists."""

from collections import Counter

import datasets
import pyarrow as pa
import pytest
from view_helpers import column, in_epoch, resized, stored

from arrowpipes import ArrowLoader, ArrowReader

SERIES = [list(range(100 * n, 100 * n + n % 13)) for n in range(90)]
TABLE = pa.table({"id": range(90), "x": SERIES, "words": [list(map(str, each)) for each in SERIES]})


def crops(batches):
    return dict(zip(column(batches), column(batches, "x")))


@pytest.mark.parametrize("kind", [pa.list_, pa.large_list, pa.list_view])
def test_each_row_keeps_one_run_at_the_same_place_in_each_column(kind):
    table = TABLE.set_column(1, "x", pa.array(SERIES, kind(pa.int64())))
    rows = pa.concat_tables(ArrowReader(table).arrow_shuffle().arrow_crop(["x", "words"], 5)).to_pylist()
    assert len(rows) == 90
    for row in rows:
        whole = SERIES[row["id"]]
        assert row["x"] in [whole[at : at + 5] for at in range(max(1, len(whole) - 4))]
        assert row["words"] == list(map(str, row["x"]))


def test_every_start_is_as_likely_and_each_epoch_seed_and_call_draws_anew():
    reader = ArrowReader(pa.table({name: [list(range(6))] * 2000 for name in "xy"}))
    pipe = reader.arrow_crop("x", 3)
    first = in_epoch(pipe, 0, "x")
    starts = Counter(each[0] for each in first)
    assert sorted(starts) == [0, 1, 2, 3] and min(starts.values()) > 420
    assert first == in_epoch(pipe, 0, "x")
    others = (
        in_epoch(pipe, 1, "x"),
        column(reader.arrow_crop("x", 3, seed=1), "x"),
        column(reader.arrow_crop("y", 3), "y"),
    )
    for other in others:
        assert 400 < sum(a == b for a, b in zip(first, other)) < 600


def test_a_row_has_the_same_run_on_any_topology(tmp_path):
    reader = ArrowReader(stored(tmp_path, TABLE))
    pipe = reader.arrow_crop("x", 4).arrow_shuffle().arrow_batch(7)
    pipe.set_epoch(0)
    alone = crops(list(pipe))
    assert crops(resized(pipe, [(2, 2), (3, None)])) == alone
    assert crops(list(ArrowLoader(reader.arrow_batch(9).arrow_crop("x", 4), num_workers=2))) == alone
    assert crops([reader.arrow_crop("x", 4).take([77, 12])]).items() <= alone.items()


def test_a_cache_does_not_freeze_the_draws(tmp_path):
    with pytest.raises(ValueError, match=r"arrow_crop.* draws at random"):
        ArrowReader(TABLE).arrow_crop("x", 4).arrow_cache(tmp_path)
    pipe = ArrowReader(TABLE).arrow_cache(tmp_path).arrow_crop("x", 4)
    assert in_epoch(pipe, 0, "x") != in_epoch(pipe, 1, "x")


def test_nulls_stay_and_lists_of_one_size_become_tensors():
    fixed = pa.array([[1, 2, 3], None, [4, 5, 6]], pa.list_(pa.int64(), 3))
    pipe = ArrowReader(pa.table({"x": [None, [7, 8, 9], [4, 5, 6]], "y": fixed})).arrow_crop(["x", "y"], 2)
    found = pipe.peek()
    assert found["x"].is_null().to_pylist() == [True, False, False] and not found["y"][1].is_valid
    assert found["x"][2].as_py() == found["y"][2].as_py() and found.schema.field("y").type.list_size == 2
    assert pipe.arrow_select("y").arrow_batch(3).arrow_to_tensor(fill_null=0).peek()["y"].shape == (3, 2)
    with pytest.warns(UserWarning, match="has nulls"):
        assert {type(batch["y"]) for batch in pipe.arrow_batch(1).arrow_to_tensor()} == {list}


def test_batches_are_sized_by_the_cropped_lengths():
    batches = ArrowReader(TABLE).arrow_crop("x", 2).arrow_batch(max_total=4, bucket_by="x")
    assert sorted(column(batches)) == list(range(90))


def test_features_follow():
    tags = datasets.List(datasets.ClassLabel(names=["O", "NAME"]), 3)
    features = datasets.Features({"tags": tags, "x": datasets.Array2D((3, 2), "int64")})
    data = datasets.Dataset.from_dict({"tags": [[0, 1, 0]], "x": [[[0, 0], [1, 1], [0, 0]]]}, features)
    pipe = ArrowReader(data).arrow_crop(["tags", "x"], 2)
    assert datasets.Features.from_arrow_schema(pipe.schema)["tags"] == datasets.List(tags.feature, 2)
    batch = pipe.arrow_batch(1).arrow_to_tensor().peek()
    assert batch["x"].shape == (1, 2, 2) and batch["x"][..., 0].equal(batch["tags"])


def test_mistakes():
    with pytest.raises(TypeError, match="needs a list column, but 'id'"):
        ArrowReader(TABLE).arrow_crop("id", 2)
    with pytest.raises(ValueError, match="length must be at least 1"):
        ArrowReader(TABLE).arrow_crop("x", 0)
    with pytest.raises(ValueError, match=r"row 1 their lengths are \{'x': 2, 'y': 1\}"):
        list(ArrowReader(pa.table({"x": [[1], [1, 2]], "y": [[1], [1]]})).arrow_crop(["x", "y"], 5))
