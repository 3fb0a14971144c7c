"""Sliding windows."""

import tracemalloc
from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from torch.utils.data import DataLoader
from view_helpers import FORMATS, column, resized, stored

from arrowpipes import ArrowLoader, ArrowReader

SENSORS = ["a"] * 70 + ["b"] * 3 + [None] * 20 + ["a"] * 26 + ["c"]
TABLE = pa.table(
    {
        "id": range(120),
        "sensor": SENSORS,
        "note": [None if n % 7 == 0 else f"n{n}" for n in range(120)],
        "x": pa.FixedSizeListArray.from_arrays(np.arange(240, dtype="float32"), 2),
    }
)
pytestmark = pytest.mark.filterwarnings("ignore:arrow_window")


@pytest.fixture(scope="module", params=FORMATS)
def data(request, tmp_path_factory):
    return stored(tmp_path_factory.mktemp("window"), TABLE, request.param, group=7)


def model(length, stride=1, by=None):
    runs = [list(rows) for _, rows in groupby(range(120), lambda row: by and SENSORS[row])]
    return [run[start : start + length] for run in runs for start in range(0, len(run) - length + 1, stride)]


@pytest.mark.parametrize("by", [None, "sensor"])
@pytest.mark.parametrize(("length", "stride"), [(1, 1), (4, 1), (4, 4), (3, 11), (50, 7), (121, 1)])
def test_windows_cross_blocks_and_files_but_no_change_of_by(data, length, stride, by):
    pipe, expected = ArrowReader(data).arrow_window(length, stride=stride, by=by), model(length, stride, by)
    assert len(pipe) == len(expected)
    assert pipe.schema.field("id").type == pa.list_(pa.int64(), length)
    rows = [row for table in pipe for row in table.to_pylist()]
    assert [row["id"] for row in rows] == expected
    for row in rows:
        source = TABLE.take(row["id"]).to_pydict()
        assert row == ({**source, "sensor": source["sensor"][0]} if by else source)


def test_one_warning_counts_the_series_that_are_too_short(tmp_path):
    with pytest.warns(UserWarning, match=r"2 of 5 series .* 4 rows .*1\.parquet, row 30") as warned:
        list(ArrowReader(stored(tmp_path, TABLE)).arrow_window(4, by="sensor").arrow_shuffle().arrow_batch(3))
    assert len(warned) == 1


@pytest.mark.parametrize("options", [{"buffer_size": 20}, {"full": True}])
def test_a_shuffle_moves_whole_windows_wherever_it_is_written(data, options):
    reader = ArrowReader(data)
    for pipe in (reader.arrow_shuffle(**options).arrow_window(5), reader.arrow_window(5).arrow_shuffle(**options)):
        found = column(pipe)
        assert found != sorted(found) == model(5)


def test_windows_become_tensors_in_workers(data):
    pipe = ArrowReader(data, columns=["id", "x"]).arrow_window(6).arrow_shuffle().arrow_batch(23).arrow_to_tensor()
    batches = list(ArrowLoader(pipe, num_workers=2))
    assert [batch["x"].shape for batch in batches] == [(23, 6, 2)] * 5
    assert all((batch["x"][..., 0] == 2 * batch["id"]).all() for batch in batches)


def test_windows_by_position(data):
    pipe, expected = ArrowReader(data, columns=["id", "sensor"]).arrow_window(4, by="sensor"), model(4, by="sensor")
    assert pipe.take([90, 0, 67, 0])["id"].to_pylist() == [expected[each] for each in (90, 0, 67, 0)]
    batch = next(iter(DataLoader(pipe.as_map_dataset(), 2, sampler=[66, 3])))
    assert batch["id"].tolist() == [expected[66], expected[3]]


def test_steps_before_work_on_rows_and_steps_after_on_windows(data):
    pipe = ArrowReader(data, filter=pc.field("id") < 5).arrow_map(lambda rows: {"y": pc.multiply(rows["id"], 2)})
    pipe = pipe.arrow_window(3).arrow_map(lambda windows: {"last": pc.list_element(windows["y"], 2)})
    assert column(pipe, "last") == [4, 6, 8]


def test_each_window_comes_once_through_a_resize(data):
    def build(reader):
        return reader.arrow_window(4, by="sensor").arrow_shuffle(20).arrow_batch(6)

    assert sorted(column(resized(build(ArrowReader(data)), [(2, 3), (3, None)]))) == model(4, by="sensor")


def test_a_split_after_the_windows_needs_groups(data):
    windows = ArrowReader(data).arrow_window(4, by="sensor")
    training, validation = windows.arrow_split(0.2, by="sensor")
    assert not set(column(training, "sensor")) & set(column(validation, "sensor"))
    assert sorted(column(training) + column(validation)) == model(4, by="sensor")


def test_a_split_of_single_rows_before_the_windows_is_refused():
    with pytest.raises(ValueError, match="would have gaps"):
        ArrowReader(TABLE).arrow_split()[0].arrow_window(4)


def test_a_shuffle_buffer_holds_each_row_once_however_long_the_windows():
    table = pa.table({"x": np.zeros(200_000)})
    pipe = ArrowReader(table).arrow_window(2000).arrow_shuffle(100_000).arrow_batch(4).arrow_to_tensor()
    arrow_before = pa.total_allocated_bytes()
    tracemalloc.start()
    try:
        batches = iter(pipe)
        assert next(batches)["x"].shape == (4, 2000)
        assert tracemalloc.get_traced_memory()[1] + pa.total_allocated_bytes() - arrow_before < 64 << 20  # not 1.6 GB
    finally:
        tracemalloc.stop()
