"""Data frames, pyarrow datasets and Arrow streams as sources."""

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pytest
from forking import python
from pyarrow.fs import LocalFileSystem, SubTreeFileSystem
from sources_helpers import write

from arrowpipes import ArrowLoader, ArrowReader
from arrowpipes._sources.files.source import FileSource
from arrowpipes._sources.opening import open_source

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
x = pc.field("x")


def rows(source, **options):
    return pa.concat_tables(ArrowReader(source, **options)).to_pydict()


def test_a_pandas_frame_keeps_its_named_index():
    frame = pd.DataFrame({"x": [1.0, np.nan], 0: pd.Categorical(["a", "b"]), "n": pd.array([1, None], "Int8")})
    expected = {"x": [1.0, None], "0": ["a", "b"], "n": [1, None]}
    assert rows(frame) == rows(frame.set_axis([5, 2])) == expected
    assert rows(frame.rename_axis("id")) == {**expected, "id": [0, 1]}
    assert rows(frame.set_index(["n", 0]), columns=["0"], filter=pc.field("n") == 1) == {"0": ["a"]}


def test_only_the_columns_in_use_are_converted():
    frame = pd.DataFrame({"x": [1, 2], "odd": [1, "a"]})
    assert rows(frame, columns=["x"]) == {"x": [1, 2]}
    with pytest.raises(ValueError, match=r"Column 'odd' of the DataFrame.*columns="):
        ArrowReader(frame)
    with pytest.raises(ValueError, match="Did you mean 'odd'"):
        ArrowReader(frame, columns=["od"])
    with pytest.raises(ValueError, match="split= applies to files"):
        ArrowReader(frame, split="train")


def test_a_series_is_still_a_list_of_paths(tmp_path):
    assert rows(pd.Series([str(write(tmp_path / "a.parquet", {"x": [1]}))])) == {"x": [1]}


def test_polars_frames(tmp_path):
    # In a process of its own: polars' threads would stay for the tests that fork.
    program = """
import sys, polars as pl, pyarrow as pa, pyarrow.compute as pc
from arrowpipes import ArrowLoader, ArrowReader
kinds = {"x": pl.Int64, "^c$": pl.Categorical, "l": pl.List(pl.String), "wide": pl.Int128}
frame = pl.DataFrame({"x": [1, 2], "^c$": ["a", "b"], "l": [["u"], []], "wide": [1, 2]}, kinds)
for source in (frame, frame.lazy()):
    pipe = ArrowReader(source, columns=["^c$", "l"], filter=pc.field("x") == 1).arrow_shuffle().arrow_to_tensor()
    assert list(ArrowLoader(pipe, batch_size=2, num_workers=1)) == [{"^c$": ["a"], "l": [["u"]]}]
assert len(ArrowReader(pl.Series([sys.argv[1]]))) == 3
"""
    done = python("-c", program, write(tmp_path / "a.parquet", {"x": [1, 2, 3]}))
    assert done.returncode == 0, done.stderr


def test_a_duckdb_result_is_read_once_for_all_epochs_and_workers():
    with duckdb.connect(config={"threads": 1}) as connection:
        pipe = ArrowReader(connection.sql("SELECT range AS x FROM range(1000) ORDER BY x"), filter=x < 900)
    loader = ArrowLoader(pipe.arrow_shuffle().arrow_to_tensor(), batch_size=64, num_workers=2)
    for _ in range(2):
        assert sorted(value for batch in loader for value in batch["x"].tolist()) == list(range(900))


def test_a_state_does_not_depend_on_how_a_stream_was_cut():
    table = pa.table({"x": np.arange(150_000)})

    def loader(batch_rows):
        return ArrowLoader(ArrowReader(table.to_reader(batch_rows)).arrow_shuffle(1000), batch_size=10_000)

    first, second = loader(2048), loader(100_000)
    batches = iter(first)
    next(batches)
    second.load_state_dict(first.state_dict())
    assert list(second) == list(batches)


def test_dictionaries_that_cannot_be_joined_stay_apart():
    kind = pa.dictionary(pa.int8(), pa.string())
    words = [str(number) for number in range(300)]
    table = pa.table({"x": pa.chunked_array([pa.array(words[at : at + 100], kind) for at in (0, 100, 200)])})
    assert rows(table.to_reader()) == {"x": words}


def test_a_spent_stream_is_reported():
    stream = pa.table({"x": [1]}).to_reader()
    assert len(ArrowReader(stream)) == 1
    with pytest.warns(UserWarning, match="gave no rows"):
        ArrowReader(stream)
    with pytest.raises(TypeError, match="holds no table"):
        ArrowReader(pa.chunked_array([[1]]))


@pytest.mark.parametrize("format", ["parquet", "ipc"])
def test_the_files_of_a_dataset_are_read_in_place(tmp_path, format):
    table = pa.table({"x": [1, 2, 3], "year": pa.array([2023, 2024, 2024], pa.int16())})
    partitioning = ds.partitioning(pa.schema([table.field("year")]))
    ds.write_dataset(table, tmp_path, format=format, partitioning=partitioning)
    subtree = SubTreeFileSystem(str(tmp_path), LocalFileSystem())
    for where, filesystem in ((tmp_path, None), ("", subtree)):
        dataset = ds.dataset(where, format=format, partitioning=partitioning, filesystem=filesystem)
        assert pa.concat_tables(ArrowReader(dataset)) == table
        source, _ = open_source(dataset, filter=pc.field("year") == 2024)
        assert isinstance(source, FileSource)
        assert len(source.files) == 1


def test_a_dataset_that_is_not_its_whole_files(tmp_path):
    whole = ds.dataset(write(tmp_path / "a.parquet", {"x": [1, 2, 3]}, group=1))
    with pytest.warns(UserWarning, match="read into memory"):
        assert rows(whole.filter(x > 1)) == {"x": [2, 3]}
    pieces = [fragment.subset(row_group_ids=[2]) for fragment in whole.get_fragments()]
    assert rows(ds.FileSystemDataset(pieces, whole.schema, whole.format, whole.filesystem)) == {"x": [3]}
    (tmp_path / "a.csv").write_text("x\n4\n")
    assert rows(ds.dataset([whole, ds.dataset(tmp_path / "a.csv", format="csv")]), filter=x > 2) == {"x": [3, 4]}
