"""Nulls that will make a tensor a list make it one in every batch, and are announced when the pipe is built."""

import datetime
import re
import warnings

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
import torch
from sources_helpers import write

from arrowpipes import ArrowReader

LAST_IS_NULL = [*range(299), None]
TABLE = pa.table(
    {
        "whole": range(300),
        "label": pa.array(LAST_IS_NULL, pa.int16()),
        "flag": [None] * 200 + [True] * 100,
        "é" * 70: [datetime.datetime(2024, 1, 1)] * 299 + [None],
        "score": pa.array(LAST_IS_NULL, pa.float32()),
        "text": ["a"] * 299 + [None],
    }
)


def announced(pipe, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        pipe.arrow_to_tensor(**options)
    return [re.match("Column '(.*?)' has nulls", str(each.message))[1] for each in caught]


WRITERS = {
    "pyarrow": lambda path: pq.write_table(TABLE, path, row_group_size=100),
    "polars": lambda path: pl.from_arrow(TABLE).write_parquet(path, row_group_size=100),
    "duckdb": lambda path: duckdb.from_arrow(TABLE).write_parquet(str(path)),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_one_null_in_the_last_file_is_enough_also_through_a_saved_index(tmp_path, writer):
    write(tmp_path / "data" / "0.parquet", TABLE.slice(200, 50))
    WRITERS[writer](tmp_path / "data" / "1.parquet")
    for _ in range(2):
        reader = ArrowReader(tmp_path / "data", index=tmp_path / "index")
        assert announced(reader.arrow_shuffle().arrow_batch(8)) == ["label", "flag", "é" * 70]
    with pytest.warns(UserWarning, match=r"'label' has nulls, as in .*1\.parquet.*fill_null=\{'label': 0\}"):
        reader.arrow_select(["label"]).arrow_to_tensor()


def test_it_follows_the_column_and_is_silent_where_the_nulls_may_be_gone(tmp_path):
    path = write(tmp_path / "a.parquet", TABLE.select(["whole", "label"]))
    reader, valid = ArrowReader(path), pc.field("label").is_valid()
    assert announced(reader.arrow_rename({"label": "whole", "whole": "label"}).arrow_head(300)) == ["whole"]
    assert announced(ArrowReader(TABLE.slice(0, 5).select(["label"])).arrow_mux(reader)) == ["label", "whole"]
    assert announced(ArrowReader(path, filter=pc.field("whole") > 5), fill_null="text") == ["label"]
    assert not announced(reader, fill_null=0)
    assert not announced(reader, dtype={"label": torch.float32})
    assert not announced(reader.arrow_drop("label"))
    assert not announced(ArrowReader(path, filter=valid))
    assert not announced(reader.arrow_batch(4).arrow_filter(valid))
    assert not announced(reader.arrow_map(lambda table: table.drop_null(), schema=reader.schema, keeps_rows=False))


def test_a_column_that_a_file_or_a_partition_lacks(tmp_path):
    write(tmp_path / "k=1" / "a.arrow", {"x": [1], "y": [1]}, "file")
    write(tmp_path / "k=2" / "empty.arrow", {"y": pa.array([], pa.int64())}, "file")
    assert not announced(ArrowReader(tmp_path))
    write(tmp_path / "k=__HIVE_DEFAULT_PARTITION__" / "b.arrow", {"x": [2]}, "file")
    assert announced(ArrowReader(tmp_path)) == ["y", "k"]


def kinds(batch):
    return {name: kinds(value) if isinstance(value, dict) else type(value) for name, value in batch.items()}


NESTED = pa.table(
    {
        "whole": range(4),
        "label": [1, 2, 3, None],
        "score": [1.0, 2.0, 3.0, None],
        "pair": pa.array([[1, 2]] * 3 + [None], pa.list_(pa.int8(), 2)),
        "vector": [[1.0, 2.0]] * 3 + [None],
        "holes": [[1, 2]] * 3 + [[1, None]],
        "nans": [[1.0, 2.0]] * 3 + [[1.0, None]],
        "box": [{"x": 1, "y": 1}] * 3 + [{"x": 1, "y": None}],
    }
)


@pytest.mark.filterwarnings("ignore:Column")
@pytest.mark.parametrize("stored", ["table", "file", "stream"])
@pytest.mark.parametrize("options", [{}, {"fill_null": 0}, {"dtype": {"label": torch.float32}}, {"ragged": "jagged"}])
def test_batches_without_a_null_are_of_the_kind_of_those_with_one(tmp_path, stored, options):
    source = NESTED if stored == "table" else write(tmp_path / "a.arrow", NESTED, stored, 2)
    for _ in range(2):
        reader = ArrowReader(source, index=None if stored == "table" else tmp_path / "index")
        clean, with_nulls = reader.arrow_batch(2).arrow_to_tensor(**options)
        assert kinds(clean) == kinds(with_nulls)
    assert all(map(torch.is_tensor, [clean["whole"], clean["score"], clean["nans"], clean["box"]["x"]]))
    if not options:
        assert (clean["label"], with_nulls["label"], clean["box"]["y"]) == ([1, 2], [3, None], [1, 1])
        assert [row.tolist() for row in clean["pair"]] == [[1, 2], [1, 2]]


CHAINS = {
    "shuffled": lambda reader, folder: reader.arrow_shuffle(),
    "cached": lambda reader, folder: reader.arrow_drop("whole").arrow_cache(folder),
    "filtered and cached": lambda reader, folder: reader.arrow_filter(pc.field("whole") > 9).arrow_cache(folder),
    "sampled": lambda reader, folder: reader.arrow_take(range(299, -1, -1)),
    "windows": lambda reader, folder: reader.arrow_window(2),
}


@pytest.mark.filterwarnings("ignore:Column")
@pytest.mark.parametrize("stored", ["table", "parquet", "csv"])
@pytest.mark.parametrize("name", CHAINS)
def test_the_kind_holds_through_stages(tmp_path, monkeypatch, stored, name):
    monkeypatch.setenv("ARROWPIPES_CACHE", str(tmp_path / "home"))
    source = table = TABLE.select(["whole", "label"])
    if stored != "table":
        source = tmp_path / f"a.{stored}"
        (pq.write_table if stored == "parquet" else pyarrow.csv.write_csv)(table, source)
    batches = CHAINS[name](ArrowReader(source), tmp_path / "cache").arrow_batch(50).arrow_to_tensor()
    assert {type(batch["label"]) for batch in batches} == {list}


def test_a_table_whose_nulls_are_left_out_gives_tensors(tmp_path):
    table = TABLE.select(["label"])
    filled = ArrowReader(write(tmp_path / "a.parquet", table)).arrow_map(lambda t: {"label": t["label"].fill_null(0)})
    for pipe in (
        ArrowReader(table, filter=pc.field("label").is_valid()),
        ArrowReader(table).arrow_head(100),
        ArrowReader(table.slice(0, 299)),
        filled.arrow_cache(tmp_path / "cache", key="1"),
    ):
        assert {type(batch["label"]) for batch in pipe.arrow_batch(50).arrow_to_tensor()} == {torch.Tensor}


@pytest.mark.filterwarnings("ignore")
def test_floats_that_a_file_or_a_pipe_lacks_do_not_become_nan_unasked(tmp_path):
    paths = [write(tmp_path / "a.parquet", {"id": [0], "price": [2.0]}), write(tmp_path / "b.parquet", {"id": [1]})]
    mix = ArrowReader(paths[0]).arrow_mux(ArrowReader(paths[1]))
    for pipe, place in [(ArrowReader(paths), r"b\.parquet"), (mix, "pipes of the mix")]:
        with pytest.raises(ValueError, match=f"'price' is not in .*{place}.*fill_null"):
            pipe.arrow_to_tensor()
        assert sorted(pipe.arrow_batch(2).arrow_to_tensor(fill_null=0).peek()["price"].tolist()) == [0, 2]
        assert pipe.arrow_batch(2).arrow_to_tensor(valid_mask=True).peek()["price_mask"].sum() == 1


@pytest.mark.filterwarnings("ignore:Column")
def test_nulls_inside_parquet_lists_are_told_from_empty_lists(tmp_path):
    required = pa.list_(pa.field("item", pa.int64(), nullable=False))
    table = NESTED.select(["vector", "holes", "nans"]).to_pydict() | {
        "lookup": pa.array([[("a", None)]] * 4, pa.map_(pa.string(), pa.int8())),
        "emptied": [[1, 2]] * 2 + [[], []],
        "required": pa.array([[1]] * 3 + [None], required),
        "deep": [[[1]]] * 3 + [[None]],
        "fields": [{"a": [1], "b": [1]}] * 3 + [{"a": [1], "b": [None]}],
    }
    reader = ArrowReader(write(tmp_path / "a.parquet", table, group=2))
    clean, with_nulls = reader.arrow_batch(2).arrow_to_tensor()
    assert kinds(clean) == kinds(with_nulls)
    assert all(map(torch.is_tensor, [clean["nans"], clean["emptied"], clean["fields"]["a"]]))
    assert announced(reader) == announced(ArrowReader(pa.table(table)))


@pytest.mark.filterwarnings("ignore:Column")
def test_a_field_of_a_parquet_struct(tmp_path):
    path = write(tmp_path / "a.parquet", NESTED.select(["box"]), group=2)
    clean, with_nulls = ArrowReader(path).arrow_batch(2).arrow_to_tensor()
    assert kinds(clean) == kinds(with_nulls) == {"box": {"x": torch.Tensor, "y": list}}


@pytest.mark.filterwarnings("ignore:Column")
def test_the_kind_holds_in_a_mix_of_batches_that_are_tensors_already():
    tables = pa.table({"label": [1, 2]}), pa.table({"label": [3, 4, 5, None]})
    clean, with_nulls = (ArrowReader(table).arrow_batch(2).arrow_to_tensor() for table in tables)
    assert {type(batch["label"]) for batch in clean.arrow_mux(with_nulls)} == {list}


@pytest.fixture
def drifting(tmp_path):
    write(tmp_path / "a.parquet", {"id": [0], "price": [2.0], "box": [{"w": 1.0, "h": 2.0}]})
    write(tmp_path / "b.parquet", {"id": [1], "box": [{"w": 3.0}]})
    return tmp_path


@pytest.mark.parametrize(
    "then",
    [
        lambda pipe: pipe.as_map_dataset(),
        lambda pipe: pipe.arrow_map(lambda table: table).arrow_shuffle().arrow_batch(2).arrow_to_tensor(),
        lambda pipe: pipe.arrow_batch(2).arrow_map(lambda table: {"y": table[1]}).arrow_to_tensor(),
        lambda pipe: pipe.arrow_filter(lambda table: [True] * len(table)).arrow_to_tensor(),
        lambda pipe: pipe.arrow_to_tensor(),
    ],
)
@pytest.mark.parametrize("column", ["price", "box"])
def test_what_a_file_lacks_becomes_nan_on_no_way(drifting, column, then):
    with pytest.raises(ValueError, match=r"is not in .*b\.parquet.*fill_null"):
        then(ArrowReader(drifting, columns=["id", column]))


def test_a_function_may_fill_or_drop_what_a_file_lacks(drifting):
    reader = ArrowReader(drifting, columns=["price"])
    filled = reader.arrow_map(lambda table: {"price": table["price"].fill_null(7)})
    assert filled.as_map_dataset()[[0, 1]]["price"].tolist() == [2, 7]
    assert len(list(reader.arrow_map(lambda table: table.drop_null(), keeps_rows=False).arrow_to_tensor())) == 1
    assert reader.take([1])["price"].to_pylist() == [None]
    with pytest.raises(ValueError, match="would be NaN"):
        reader.arrow_map(lambda table: {"twice": 2 * table["price"].to_numpy()}).arrow_to_tensor()
    boxes = ArrowReader(drifting, columns=["box"]).arrow_batch(2).arrow_to_tensor(fill_null=0)
    assert boxes.peek()["box"]["h"].tolist() == [2, 0]
    with pytest.raises(ValueError, match=r"'box\.h' is not in one of the pipes"):
        ArrowReader(drifting / "a.parquet", columns=["box"]).arrow_mux(
            ArrowReader(drifting / "b.parquet")
        ).arrow_to_tensor()
