"""Braces in paths, and what a glob costs in a remote store."""

import io

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from fsspec.implementations.local import LocalFileSystem
from pyarrow import fs
from servers import HttpServer
from sources_helpers import write
from stage_helpers import values

from arrowpipes import ArrowReader

STORES = {"local": None, "fsspec": LocalFileSystem(), "pyarrow": fs.LocalFileSystem()}


@pytest.fixture
def folder(tmp_path):
    for number in range(12):
        write(tmp_path / "a" / f"part-{number:03}.parquet", {"id": [number]})
    write(tmp_path / "b" / "part-000.parquet", {"id": [100]})
    write(tmp_path / "b" / "more.pq", {"id": [101]})
    return tmp_path


@pytest.mark.parametrize("store", STORES)
@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("a/part-{008..010}.parquet", [8, 9, 10]),
        ("a/part-{010..004..3}.parquet", [10, 7, 4]),
        ("a/part-{007..007}.parquet", [7]),
        ("{b,a}/part-000.parquet", [100, 0]),
        ("{b,a}/*-000.parquet", [100, 0]),
        ("a/{*-001,*-011}.parquet", [1, 11]),
        ("b/*.{parquet,pq,arrow}", [101, 100]),
        ("*/part-{000..001}.parquet", [0, 1, 100]),
    ],
)
def test_braces(folder, store, pattern, expected):
    assert values(ArrowReader(f"{folder}/{pattern}", filesystem=STORES[store])) == expected


def test_braces_over_http_keep_the_query(folder):
    with HttpServer(folder) as server:
        server.always = lambda request: 403 if "{" in request.path else None
        assert values(ArrowReader(server.url + "/a/part-{009..011}.parquet?sig=1")) == [9, 10, 11]
    assert all(request.target.endswith("?sig=1") for request in server.requests)


def test_a_missing_shard_is_named_and_a_huge_range_is_refused(folder):
    with pytest.raises(FileNotFoundError, match=r"part-012\.parquet"):
        ArrowReader(folder / "a/part-{000..012}.parquet")
    with pytest.raises(FileNotFoundError, match=r"c/\*"):
        ArrowReader(folder / "{a,c}/*.parquet")
    with pytest.raises(ValueError, match="more than 1,000,000 names"):
        ArrowReader(folder / "a/part-{0..99999999999}.parquet")


@pytest.mark.parametrize("name", ["{a,b}", "{0..1}", "{guid}", "{open"])
def test_braces_in_a_real_name_stand_for_themselves(folder, name):
    path = write(folder / name / f"{name}.parquet", {"id": [-1]})
    for source in (path, path.parent, path.parent / "*.parquet", folder / "*" / path.name):
        assert values(ArrowReader(source)) == [-1]


@pytest.mark.parametrize(
    ("pattern", "rows", "folders"),
    [
        ("de*/train/*.parquet", 1, ["", "/de/train"]),
        ("?n/t*n/0.parquet", 1, ["", "/en", "/en/train"]),
        ("f*/**/train/*.parquet", 1, ["", "/fr", "/fr/test", "/fr/train"]),
        ("*/only/*.parquet", 1, ["", "/de/only", "/en/only", "/fr/only"]),
    ],
)
def test_a_remote_glob_lists_only_folders_that_can_match(tmp_path, pattern, rows, folders):
    listed = []

    class Counting(LocalFileSystem):
        def ls(self, path, **options):
            listed.append(path.removeprefix(str(tmp_path)))
            return super().ls(path, **options)

    pq.write_table(pa.table({"id": [1]}), file := io.BytesIO())
    for name in ("de/train", "de/test", "de/only", "en/train", "en/test", "fr/train", "fr/test"):
        (tmp_path / name).mkdir(parents=True)
        (tmp_path / name / "0.parquet").write_bytes(file.getvalue())
    (tmp_path / "en/only").touch()
    reader = ArrowReader(f"{tmp_path}/{pattern}", filesystem=Counting(skip_instance_cache=True))
    assert (len(reader), sorted(listed)) == (rows, folders)
