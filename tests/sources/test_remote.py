"""Whole data sets behind S3 and HTTP servers on loopback."""

import gzip
import multiprocessing
import os
import pickle
import threading
import traceback

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from servers import HttpServer, S3Server
from sources_helpers import drain, forget_footers, read, write

from arrowpipes._sources.cached import CachedSource
from arrowpipes._sources.opening import open_source
from arrowpipes._storage.remote import base as remote_base

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning", "error::UserWarning")
SECRET = "dummy-secret-key"
ROWS = 2000
NOISE = np.random.default_rng(0)
TABLE = pa.table({"id": np.arange(ROWS), "blob": [NOISE.bytes(1000) for _ in range(ROWS)]})
KINDS = {"t.parquet": ("parquet", None), "t.arrow": ("file", None), "t.arrows": ("stream", "zstd")}


@pytest.fixture(autouse=True)
def fresh(monkeypatch):
    monkeypatch.setattr(remote_base, "FIRST_PAUSE", 0.001)
    forget_footers()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    for name, (kind, compression) in KINDS.items():
        write(folder / "one" / name, TABLE, kind, 500, compression=compression)
    (folder / "one/t.csv.gz").write_bytes(gzip.compress("\n".join(["id", *map(str, range(ROWS))]).encode()))
    for year in (2023, 2024):
        write(folder / f"hive/year={year}/part-0.parquet", {"id": [year - 2000]})
    return folder


@pytest.fixture(scope="module", params=["http", "s3"])
def started(request, folder):
    with HttpServer(folder) if request.param == "http" else S3Server() as server:
        if request.param == "s3":
            for path in filter(os.path.isfile, folder.rglob("*")):
                server.put(path.relative_to(folder).as_posix(), path.read_bytes())
        yield server


@pytest.fixture
def server(started):
    started.reset()
    return started


def opened(server, name, retries=6, **options):
    """Every request carries SECRET."""
    if isinstance(server, S3Server):
        return open_source(f"s3://bucket/{name}", storage_options={**server.options, "retries": retries}, **options)[0]
    url = server.url.replace("//", f"//me:{SECRET}@") + f"/{name}?sig={SECRET}"
    return open_source(url, storage_options={"retries": retries}, **options)[0]


def fetched(server):
    assert all(request.range for request in server.requests if request.method == "GET")
    return sum(request.range[1] - request.range[0] for request in server.requests if request.range)


@pytest.mark.parametrize("name", KINDS)
def test_only_the_chosen_columns_are_fetched(server, folder, name):
    size = (folder / "one" / name).stat().st_size
    assert drain(opened(server, f"one/{name}", columns=["id"])) == TABLE.select(["id"])
    assert fetched(server) < size / 5
    server.reset()
    assert drain(opened(server, f"one/{name}")) == TABLE
    assert size * 0.95 < fetched(server) < size * 1.2


@pytest.mark.parametrize("name", [*KINDS, "t.csv.gz"])
def test_the_same_rows_when_every_request_fails_twice(server, folder, name, tmp_path, monkeypatch):
    monkeypatch.setenv("ARROWPIPES_CACHE", str(tmp_path))
    counts = {}

    def fault(request):
        key = request.method, request.target, request.range
        counts[key] = counts.get(key, 0) + 1
        return [None, 503, "cut" if request.range else "drop"][counts[key] % 3]

    server.always = fault
    assert drain(opened(server, f"one/{name}")) == read(folder / "one" / name)
    assert min(counts.values()) >= 3


@pytest.mark.parametrize("fault", [403, 503])
@pytest.mark.parametrize("name", [*KINDS, "t.csv.gz"])
def test_a_lasting_failure_names_the_file_and_no_secret(server, name, fault, tmp_path, monkeypatch):
    monkeypatch.setenv("ARROWPIPES_CACHE", str(tmp_path))
    source = opened(server, f"one/{name}", retries=1)
    for copy in tmp_path.rglob("*.arrow"):
        copy.unlink()
    server.always = fault
    shown = [source, source.parts, source.files, source.locate(0, 0), source.fingerprint, source.revision]
    for action in (lambda: drain(source), lambda: opened(server, f"one/{name}", retries=1, on_bad_file="skip")):
        with pytest.raises(PermissionError if fault == 403 else OSError, match=f"Cannot read .*one/{name}") as caught:
            action()
        assert "damaged" not in str(caught.value)
        shown += traceback.format_exception(caught.value)
    assert SECRET not in repr(shown)


def test_a_child_reads_what_its_parent_indexed(server):
    source = opened(server, "one/t.parquet")
    assert drain(source) == TABLE

    def check():
        assert drain(source) == drain(pickle.loads(pickle.dumps(source))) == TABLE

    child = multiprocessing.get_context("fork").Process(target=check, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_a_saved_index_and_a_cache_spare_the_store_and_keep_no_secret(server, tmp_path):
    def cached():
        return CachedSource(opened(server, "one/t.parquet", index=tmp_path / "index"), tmp_path, None, "")

    assert drain(cached()) == TABLE
    server.reset()
    assert drain(cached()) == TABLE
    assert len(server.requests) == 1  # Whether the file is still the same.
    assert not any(SECRET.encode() in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


@pytest.mark.parametrize("started", ["s3"], indirect=True)
def test_folders_globs_and_partitions_in_a_bucket(server):
    for name in ("hive", "hive/*/*.parquet"):
        assert drain(opened(server, name)).to_pydict() == {"id": [23, 24], "year": [2023, 2024]}
    assert opened(server, "hive", filter=pc.field("year") == 2024).files == [
        "s3://bucket/hive/year=2024/part-0.parquet"
    ]
    with pytest.raises(FileNotFoundError, match="no file or folder s3://bucket/none"):
        opened(server, "none")


def test_over_http_a_row_group_is_one_request_which_also_sees_a_change(tmp_path):
    path = write(tmp_path / "t.parquet", TABLE, group=500)
    with HttpServer(tmp_path) as server:
        source = opened(server, "t.parquet")
        server.reset()
        assert drain(source) == TABLE
        assert len(server.requests) == 1 + 4  # The footer first.
        os.utime(path, (1, 1))
        with pytest.raises(OSError, match=r"t\.parquet: the file changed since it was indexed"):
            drain(source)


def test_a_list_of_urls_is_looked_up_at_once(folder):
    together = threading.Barrier(3, timeout=10)
    with HttpServer(folder) as server:
        server.faults += [lambda _: [together.wait(), None][1]] * 3
        assert len(read([f"{server.url}/one/{name}" for name in KINDS], columns=["id"])) == 3 * ROWS
    assert not together.broken


class ByQuery(HttpServer):
    """Gives no ETag, as many download scripts do."""

    def answer(self, request):
        status, headers, body = self.content(request, request.target.partition("=")[2])
        return status, {key: value for key, value in headers.items() if key != "ETag"}, body


def test_urls_that_differ_only_in_their_query_are_different_files(tmp_path):
    for number in (1, 2):
        write(tmp_path / str(number), {"x": [number]})
    with ByQuery(tmp_path) as server:
        urls = [f"{server.url}/get?id={number}" for number in (1, 2)]
        assert read(urls, index=tmp_path / "index")["x"].to_pylist() == [1, 2]
        server.reset()
        source, _ = open_source(urls, index=tmp_path / "index")
        assert len(server.requests) == 2
        assert drain(source)["x"].to_pylist() == [1, 2]
        for text in ("x\n3\n", "x\n4\n"):  # With no stamp, only the content shows a change.
            (tmp_path / "1").write_text(text)
            assert read(urls[0], format="csv")["x"].to_pylist() == [int(text[2])]
