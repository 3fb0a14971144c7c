import datetime
import importlib.util
import io
import os
import shutil
import sys
import threading
from pathlib import Path

import pyarrow as pa
import pytest
from pyarrow.fs import LocalFileSystem
from sources_helpers import drain, read, run_python, write

from arrowpipes._sources.files import indexing
from arrowpipes._sources.files.saved_index import SavedIndex
from arrowpipes._sources.opening import open_source
from arrowpipes._storage.store import File, Store
from arrowpipes._util import parallel

GOLDEN = Path(__file__).parents[1] / "golden" / "index-v1.arrow"
POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 10\n"
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def numbered(folder, *names):
    return [write(folder / name, {"x": [number]}) for number, name in enumerate(names)]


def xs(source, **options):
    return read(source, **options)["x"].to_pylist()


@pytest.mark.parametrize("filesystem", [None, LocalFileSystem()], ids=["local", "ranged"])
def test_order_and_ignored_files(tmp_path, filesystem):
    paths = numbered(tmp_path, "part-1.PARQUET", "part-2", "part-10.snappy.pq", "_temporary/a.parquet", ".b.parquet")
    for name in ("_SUCCESS", "part-2.crc", "README.md", "dataset_infos.json"):
        (tmp_path / name).write_text("{}")
    assert xs(tmp_path, filesystem=filesystem) == xs(f"{tmp_path}/*", filesystem=filesystem) == [0, 1, 2]
    assert xs(iter([paths[2], paths[0], paths[4]]), filesystem=filesystem) == [2, 0, 4]


def test_strangers_are_reported_and_text_beside_parquet_needs_a_choice(tmp_path, monkeypatch):
    monkeypatch.setenv("ARROWPIPES_CACHE", str(tmp_path / ".cache"))
    numbered(tmp_path, "a.parquet", "a.parquet.bak")
    with pytest.warns(UserWarning, match=r"Ignored 1 files.*a\.parquet\.bak"):
        assert xs(tmp_path) == [0]
    (tmp_path / "a.parquet.bak").unlink()
    (tmp_path / "a.csv").write_text("x\n7\n")
    with pytest.raises(ValueError, match="format="):
        open_source(tmp_path)
    assert (xs(tmp_path, format="parquet"), xs(tmp_path, format="csv")) == ([0], [7])


def test_a_delta_table_is_refused(tmp_path):
    numbered(tmp_path, "a.parquet", "_delta_log/0.json")
    with pytest.raises(ValueError, match="Delta Lake"):
        open_source(tmp_path, on_bad_file="skip")


def test_no_way_of_naming_the_files_hides_an_unfinished_write(tmp_path):
    shard, _ = numbered(tmp_path, "part-00000.parquet", "part-unfinished.arrow")
    for source in (tmp_path, f"{tmp_path}/*.parquet", [shard]):
        with pytest.raises(OSError, match=r"part-unfinished\.arrow marks a write that has not finished"):
            open_source(source, format="parquet", on_bad_file="skip")
    with pytest.raises(OSError, match="has not finished"):
        open_source(tmp_path, filesystem=LocalFileSystem(), on_bad_file="skip")


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_file_names_need_not_be_utf8(tmp_path):
    [path] = numbered(tmp_path, "a.parquet")
    path.rename(tmp_path / os.fsdecode(b"caf\xe9.parquet"))
    assert xs(tmp_path) == [0]


@pytest.mark.parametrize("library", ["pandas", "polars", "duckdb"])
def test_partitioned_output_of_other_tools(tmp_path, library):
    if not importlib.util.find_spec(library):
        pytest.skip(f"{library} is not installed")
    table = pa.table({"x": [0, 1, 2], "city": ["a/b c", "Köln", "50%"], "year": [2023, 2024, 2024]})
    if library == "pandas":
        table.to_pandas().to_parquet(tmp_path, partition_cols=["city", "year"])
    elif library == "polars":  # In a process of its own: its threads would stay for the tests that fork.
        program = "import sys, polars; polars.read_parquet(sys.argv[1]).write_parquet(sys.argv[2], partition_by=%r)"
        run_python(program % ["city", "year"], write(tmp_path / ".flat", table), tmp_path).check_returncode()
    else:
        with importlib.import_module(library).connect() as connection:
            connection.register("rows", table)
            connection.execute(f"COPY rows TO '{tmp_path}' (FORMAT parquet, PARTITION_BY (city, year))")
    assert read(tmp_path).sort_by("x").to_pydict() == table.to_pydict()


@pytest.mark.parametrize(
    "names",
    [
        ["data/train-00000-of-00002.parquet", "data/train-00001-of-00002.parquet", "data/test-00000-of-00001.parquet"],
        ["train/0000.parquet", "train/0001.parquet", "test/0000.parquet"],
        ["my_train_1.parquet", "my_train_2.parquet", "my_test.parquet"],
    ],
)
def test_splits_are_never_mixed_unasked(tmp_path, names):
    paths = numbered(tmp_path, *names)
    assert xs(tmp_path, split="train") == xs(paths, split="train") == [0, 1]
    assert sorted(xs(f"{tmp_path}/**/*.parquet")) == [0, 1, 2]
    with pytest.raises(ValueError, match=r"splits \['test', 'train'\]"):
        open_source(tmp_path)
    with pytest.raises(ValueError, match="no split 'dev'"):
        open_source(tmp_path, split="dev")


def test_missing_shard_is_reported(tmp_path):
    numbered(tmp_path, "train-00000-of-00002.parquet")
    with pytest.raises(ValueError, match=r"Only 1 of the 2 shards.*pass a glob"):
        open_source(tmp_path)
    assert open_source(f"{tmp_path}/**")[0].counts.sum() == 1


def test_hive_partitions(tmp_path):
    root = tmp_path / "run=1"
    paths = numbered(
        root,
        "n=2/zip=007/city=a%2Fb%20c/day=2024-01-31/p.parquet",
        "n=10/zip=12/city=NULL/day=__HIVE_DEFAULT_PARTITION__/p.parquet",
    )
    expected = {
        "x": [0, 1],
        "n": [2, 10],
        "zip": ["007", "12"],
        "city": ["a/b c", "NULL"],
        "day": [datetime.date(2024, 1, 31), None],
    }
    for source in (root, paths, f"{root}/**/*.parquet"):
        assert read(source).to_pydict() == expected
    assert read(root, columns=["n"]).to_pydict() == {"n": [2, 10]}
    assert read(root, schema=pa.schema({"n": pa.string(), "zip": pa.int8()})).to_pydict() == {
        "n": ["2", "10"],
        "zip": [7, 12],
    }


def test_drifting_schemas(tmp_path):
    write(tmp_path / "1", {"n": pa.array([1], pa.int32()), "s": [{"a": 1}], "late": [None], "odd": [1]})
    write(tmp_path / "2", {"late": [["w"]], "s": [{"b": "v", "a": 0.5}], "n": [1 << 40], "new": [True]}, "stream")
    assert read(tmp_path).to_pydict() == {
        "n": [1, 1 << 40],
        "s": [{"a": 1.0, "b": None}, {"a": 0.5, "b": "v"}],
        "late": [None, ["w"]],
        "odd": [1, None],
        "new": [None, True],
    }
    write(tmp_path / "3", {"odd": ["one"]})
    with pytest.raises(ValueError, match=r"'odd' is int64 in .*/1 but string in .*/3.*schema="):
        open_source(tmp_path)
    assert read(tmp_path, columns=["new"])["new"].to_pylist() == [None, True, None]
    assert read(tmp_path, schema=pa.schema({"odd": pa.string()}))["odd"].to_pylist() == ["1", None, "one"]
    with pytest.raises(ValueError, match=r"/2, row 0.*'n'"):
        read(tmp_path, schema=pa.schema({"n": pa.int32()}))


def test_bad_files_are_named_and_skipped_only_on_request(tmp_path):
    numbered(tmp_path, "a.parquet")
    (tmp_path / "b.parquet").write_text(POINTER)
    (tmp_path / "c.parquet").write_text("<!DOCTYPE html>")
    with pytest.raises(OSError, match=r"b\.parquet is a Git LFS pointer.*on_bad_file"):
        open_source(tmp_path)
    with pytest.warns(UserWarning, match=r"(?s)Skipped 2 of 3.*web page"):
        source, _ = open_source(tmp_path, on_bad_file="skip")
    assert [Path(name).name for name in source.skipped] == ["b.parquet", "c.parquet"]
    assert (source.files, drain(source).num_rows) == ([str(tmp_path / "a.parquet")], 1)
    with pytest.raises(OSError, match="None of the 1 files"):
        open_source(tmp_path / "b.parquet", on_bad_file="skip")


def test_more_files_than_descriptors(tmp_path):
    resource = pytest.importorskip("resource")
    for kind in ("parquet", "file"):
        first = write(tmp_path / f"{kind}-0", {"x": [1]}, kind)
        for number in range(1, 2500):
            shutil.copy(first, tmp_path / f"{kind}-{number}")
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
    try:
        assert xs(tmp_path) == [1] * 5000
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


@pytest.mark.parametrize(("terminal", "delay", "shown"), [(True, 0, True), (True, 600, False), (False, 0, False)])
def test_long_indexing_shows_a_bar_on_a_terminal(tmp_path, monkeypatch, terminal, delay, shown):
    pytest.importorskip("tqdm")
    numbered(tmp_path, "a.parquet", "b.parquet", "c.parquet")
    screen = type("Screen", (io.StringIO,), {"isatty": lambda _: terminal})()
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr(parallel, "_PROGRESS_DELAY_SECONDS", delay)
    before = set(threading.enumerate())
    assert xs(tmp_path) == [0, 1, 2]
    assert ("Indexing files" in screen.getvalue() and "/3" in screen.getvalue()) if shown else not screen.getvalue()
    assert set(threading.enumerate()) <= before


def test_saved_index_spares_the_footers_of_unchanged_files(tmp_path, monkeypatch):
    numbered(tmp_path, "a.parquet")
    write(tmp_path / "b.arrow", {"x": [1, 2], "d": pa.array(["p", "q"]).dictionary_encode()}, "stream")
    index = tmp_path / "saved.index"
    first, _ = open_source(tmp_path, index=index)
    indexed, original = [], indexing._index_binary
    monkeypatch.setattr(indexing, "_index_binary", lambda file, *_: indexed.append(file.path) or original(file, *_))
    second, _ = open_source(tmp_path, index=index)
    assert not indexed
    assert drain(second).to_pydict() == {"x": [0, 1, 2], "d": [None, "p", "q"]}
    assert (second.fingerprint, second.row_bytes) == (first.fingerprint, first.row_bytes)
    changed = write(tmp_path / "a.parquet", {"x": [7, 8, 9]})
    assert xs(tmp_path, index=index) == xs(tmp_path, index=index) == [7, 8, 9, 1, 2]
    assert indexed == [str(changed)]
    assert sorted(os.listdir(tmp_path)) == ["a.parquet", "b.arrow", "saved.index"]
    with pytest.raises(ValueError, match="will not be overwritten"):
        open_source(changed, index=tmp_path / "b.arrow")


def test_golden_index():
    saved = SavedIndex(str(GOLDEN))
    parquet, stream = (saved.get(File(Store(), f"/data/{name}", 1000, "1")) for name in ("a.parquet", "b.arrow"))
    assert (parquet.format, parquet.counts.tolist(), parquet.column_bytes.tolist()) == ("parquet", [2, 1], [24])
    assert (stream.format, stream.layout["batches"][:, 2].tolist(), stream.mapped) == ("arrow-stream", [2, 1], True)
    assert parquet.schema == stream.schema == pa.schema({"x": pa.int64()})
