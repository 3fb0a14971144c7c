import multiprocessing
import os
import pickle
import random
import threading
import traceback
import zipfile

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import fs
from servers import GcsServer, HttpServer, HubServer, S3Server
from sources_helpers import run_python

from arrowpipes._storage.locations import resolve
from arrowpipes._storage.remote import base as remote_base
from arrowpipes._util import budgets

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
DATA = random.Random(0).randbytes(1 << 20)
FILES = {"d/a.bin": DATA, "d/b c.txt": b"b", "d/empty": b"", "d/k=1/c.bin": b"cc", "d/k=1/e/f.bin": b"fff"}


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(remote_base, "FIRST_PAUSE", 0.001)


@pytest.fixture
def folder(tmp_path):
    for name, data in FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(data)
    return tmp_path


@pytest.fixture
def http(folder):
    with HttpServer(folder) as server:
        yield server


@pytest.fixture(scope="module")
def moto():
    with S3Server() as server:
        for name, data in FILES.items():
            server.put(name.replace(" ", "%20"), data)
        yield server


@pytest.fixture
def s3(moto):
    moto.reset()
    return moto


@pytest.fixture(params=["http", "s3", "s3 filesystem"])
def served(request):
    """A server and its copy of DATA, already read from once."""
    server = request.getfixturevalue(request.param.split()[0])
    if request.param == "http":
        file = stat(f"{server.url}/d/a.bin")
    elif request.param == "s3":
        file = stat("s3://bucket/d/a.bin", storage_options=server.options)
    else:
        once = fs.AwsStandardS3RetryStrategy(max_attempts=1)
        file = stat("bucket/d/a.bin", filesystem=fs.S3FileSystem(**server.options, retry_strategy=once))
    assert file.read(0, 1) == DATA[:1]
    server.reset()
    return server, file


def stat(location, **options):
    store, path = resolve(location, **options)
    return store.stat(path)


@pytest.fixture(params=["local", "file", "pyarrow", "subtree", "fsspec", "wrapped", "memory", "zip", "s3", "gs"])
def place(request, folder):
    """A store and the path of the folder d in it."""
    if request.param == "s3":
        yield resolve("s3://bucket/d/", storage_options=request.getfixturevalue("s3").options)
    elif request.param == "gs":
        with GcsServer(folder) as server:
            yield resolve("gs://bucket/d", storage_options=server.options)
    elif request.param == "memory":
        fsspec.filesystem("memory").pipe({f"/stores/{name}": data for name, data in FILES.items()})
        yield resolve("memory://stores/d")
    elif request.param == "zip":
        with zipfile.ZipFile(folder / "all.zip", "w") as archive:
            for name, data in FILES.items():
                archive.writestr(name, data)
        yield resolve("d", fsspec.filesystem("zip", fo=str(folder / "all.zip")))
    else:
        yield resolve(
            *{
                "local": [folder / "d"],
                "file": [(folder / "d").as_uri()],
                "pyarrow": [folder / "d", fs.LocalFileSystem()],
                "subtree": ["d", fs.SubTreeFileSystem(str(folder), fs.LocalFileSystem())],
                "fsspec": [folder / "d", fsspec.filesystem("file")],
                "wrapped": [folder / "d", fs.PyFileSystem(fs.FSSpecHandler(fsspec.filesystem("file")))],
            }[request.param]
        )


def test_every_store_lists_and_reads_alike(place):
    store, root = place

    def names(files):
        return sorted(file.path.removeprefix(root + "/") for file in files)

    files = store.walk(root)
    assert {"d" + file.path.removeprefix(root): file.read(0, 1 << 30) for file in files} == FILES
    assert [store.is_folder(root + end) for end in ("", "/a.bin", "/none")] == [True, False, False]
    assert store.stat(root) is store.stat(root + "/none") is None
    assert names(store.glob(root + "/**/*.bin")) == ["a.bin", "k=1/c.bin", "k=1/e/f.bin"]
    assert names(store.glob(root + "/*/?.bin")) == ["k=1/c.bin"]
    assert names(store.glob(root + "/[!b-z].*")) == ["a.bin"]
    assert store.glob(root + "/none/*") == store.glob(root + "/a.bin/*") == []
    assert store.subfolders(root) == ["k=1"]
    file = store.stat(root + "/a.bin")
    assert file in files
    with pickle.loads(pickle.dumps(file)).open([(10, 5000)]) as handle:
        assert (handle.size(), handle.read_at(90_000, 5)) == (len(DATA), DATA[5:90_005])


def test_local_links_are_followed_and_broken_ones_are_not_lost(folder):
    (folder / "d/k=1/e/loop").symlink_to(folder / "d")
    (folder / "top").mkdir()
    (folder / "top/link").symlink_to(folder / "d")
    (folder / "top/broken").symlink_to(folder / "none")
    store, path = resolve(folder / "top")
    files = {file.path: file for file in store.walk(path)}
    assert len(files) == len(FILES) + 1
    with pytest.raises(FileNotFoundError, match="broken"):
        files[f"{path}/broken"].open()


def test_the_hub(folder):
    program = """
from arrowpipes._storage.locations import resolve
store, path = resolve("hf://datasets/user/data/d", storage_options={"token": False})
file = store.stat(path + "/a.bin")
print(store.is_folder(path), len(store.walk(path)), file.name, bool(file.stamp), file.read(7, 11).hex())
"""
    with HubServer(folder) as hub:  # in a process of its own, because the library reads these settings once
        result = run_python(program, HF_ENDPOINT=hub.url, HF_HOME=str(folder / "home"), HF_HUB_DISABLE_TELEMETRY="1")
    assert result.stdout == f"True 5 hf://datasets/user/data/d/a.bin True {DATA[7:11].hex()}\n", result.stderr
    assert [request.range for request in hub.requests if "resolve" in request.path] == [(7, 11)]


@pytest.mark.parametrize("fault", [500, 503, 429, "drop", "cut", "short"])
def test_a_read_that_fails_twice_gives_the_same_bytes(served, fault):
    server, file = served
    server.faults += [fault, fault]
    assert file.read(100, 200_000) == DATA[100:200_000]
    assert len(server.requests) == 3


def test_every_last_byte_is_read_as_it_is(s3):
    file = stat("s3://bucket/d/a.bin", storage_options={**s3.options, "retries": 0})
    assert [file.read(at := DATA.index(mark), at + 1) for mark in (b"\xa5", b"\x5a")] == [b"\xa5", b"\x5a"]


@pytest.mark.parametrize(
    ("status", "kind", "attempts"), [(503, OSError, 7), (403, PermissionError, 1), (404, FileNotFoundError, 1)]
)
def test_a_failure_names_the_path_and_only_a_passing_one_is_retried(served, status, kind, attempts):
    server, file = served
    server.always = status
    with pytest.raises(kind, match=r"d/a\.bin") as caught, file.open([(0, 100)]) as handle:
        handle.read(100)
    assert len(server.requests) == attempts
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_pauses_grow_and_a_silent_server_times_out(http, monkeypatch):
    pauses = []
    monkeypatch.setattr(remote_base.requests.leaving, "wait", pauses.append)
    http.always = "hang"
    with pytest.raises(OSError, match=r"after 5 attempts.*timed out"):
        stat(f"{http.url}/d/a.bin", storage_options={"timeout": 0.02, "retries": 4})
    assert len(pauses) == 4
    assert pauses == sorted(pauses)
    assert pauses[-1] >= 4 * pauses[0]


def test_announced_ranges_take_one_round_trip(served):
    server, file = served
    together = threading.Barrier(3, timeout=10)  # answers none until all have come
    server.always = lambda _: [together.wait(), None][1]
    ranges = [(500_000, 600_000), (0, 1000), (3000, 9000), (900_000, 900_001)]
    with file.open(ranges) as handle:
        assert [handle.read_at(stop - start, start) for start, stop in ranges] == [DATA[a:b] for a, b in ranges]
    assert sorted(request.range for request in server.requests) == [(0, 9000), (500_000, 600_000), (900_000, 900_001)]


@pytest.fixture
def small_window(monkeypatch):
    for name, size in {"AHEAD_IN_FILE": 64 << 10, "REQUEST": 32 << 10, "REQUEST_GAP": 512}.items():
        monkeypatch.setattr(budgets, name, size)


def test_large_ranges_read_in_turn_are_fetched_once_and_not_far_ahead(http, small_window):
    file, starts = stat(f"{http.url}/d/a.bin"), [0, 300_000, 700_000]
    http.reset()
    with file.open([(start, start + 300_000) for start in starts]) as handle:
        for done in range(0, 300_000, 5000):
            assert all(handle.read_at(5000, at + done) == DATA[at + done : at + done + 5000] for at in starts)
            fetched = sum(request.range[1] - request.range[0] for request in http.requests)
            assert fetched < 3 * done + 200_000
    assert fetched == 900_000


def test_any_read_is_right_whatever_was_announced(http, small_window):
    file, draw = stat(f"{http.url}/d/a.bin"), random.Random(0).randrange
    for _ in range(12):
        with file.open([(at := draw(len(DATA)), at + draw(1 << draw(20))) for _ in range(draw(6))]) as handle:
            for _ in range(8):
                handle.seek(at := draw(len(DATA)))
                assert handle.read(size := draw(1 << draw(19))) == DATA[at : at + size]


def test_parquet_reads_through_a_remote_file(http, folder):
    table = pa.table({"a": range(50_000)})
    pq.write_table(table, folder / "t.parquet", row_group_size=20_000)
    file = stat(f"{http.url}/t.parquet")
    assert pq.ParquetFile(file.open()).read() == table
    http.always = 403
    with pytest.raises(OSError, match=r"t\.parquet.*403"):
        pq.ParquetFile(file.open())


def test_a_forked_child_opens_its_own_connections(served):
    server, file = served

    def check():
        assert file.read(5, 500) == DATA[5:500]
        ports = {request.port for request in server.requests}
        server.reset()
        return ports

    before = check()
    child = multiprocessing.get_context("fork").Process(target=check, daemon=True)
    child.start()
    child.join(20)
    assert child.exitcode == 0
    assert {request.port for request in server.requests}.isdisjoint(before)
    server.reset()
    assert check() == before


def test_a_server_that_ignores_ranges(http, monkeypatch):
    http.ranges = False
    assert stat(f"{http.url}/d/a.bin").read(1000, 2000) == DATA[1000:2000]
    monkeypatch.setattr(budgets, "LARGEST_UNRANGED", 1000)
    with pytest.raises(OSError, match=r"a\.bin: the server ignores Range"):
        stat(f"{http.url}/d/a.bin")


@pytest.mark.parametrize("data", [DATA[::-1], DATA + b"more", b""], ids=["same size", "longer", "empty"])
def test_a_file_that_changed_is_not_read(http, folder, data):
    os.utime(folder / "d/a.bin", (1, 1))
    file = stat(f"{http.url}/d/a.bin")
    (folder / "d/a.bin").write_bytes(data)
    with pytest.raises(OSError, match="changed since it was indexed"):
        file.read(0, 10)


def test_http_edges(http):
    assert stat(f"{http.url}/d/empty").size == 0
    assert stat(f"{http.url}/none") is None
    assert stat(f"{http.url}/d/b c.txt").read(0, 1) == b"b"
    one, again, two = (stat(f"{http.url}/d/a.bin?{query}") for query in ("id=1&sig=x", "id=1&sig=y", "id=2&sig=x"))
    assert one.identity == again.identity != two.identity
    with pytest.raises(OSError, match="list of the files' URLs"):
        one.store.glob(f"{http.url}/d/*.bin")


def test_credentials_reach_their_host_and_no_other(http, folder):
    url = http.url.replace("//", "//me:p%40ss@") + "/d/a.bin?sig=1"
    with HttpServer(folder) as mirror:
        http.redirect_to = mirror.url
        assert stat(url, storage_options={"headers": {"X-Key": "k"}}).read(3, 9) == DATA[3:9]
    own, other = http.requests[-1], mirror.requests[-1]
    assert (own.target, own.headers["authorization"]) == ("/d/a.bin?sig=1", "Basic bWU6cEBzcw==")
    assert own.headers["x-key"] == "k"
    assert not {"authorization", "x-key"} & set(other.headers)


class Leaky(fsspec.AbstractFileSystem):
    def info(self, path):
        return {"type": "file", "size": 10}

    def cat_file(self, path, start, end):
        raise RuntimeError(f"{self.storage_options} at scheme://host/a?sig=hunter2") from OSError("hunter2")


@pytest.mark.parametrize("fault", [403, "drop"])
@pytest.mark.parametrize("way", ["url", "header", "s3 url", "s3 options", "fsspec"])
def test_credentials_are_never_shown(http, s3, way, fault):
    secret, endpoint = "hunter2", {"endpoint_url": s3.url, "client_kwargs": {"region_name": "us-east-1"}}
    location, options = {
        "url": (http.url.replace("//", f"//me:{secret}@") + f"/d/a.bin?X-Amz-Signature={secret}", {}),
        "header": (f"{http.url}/d/a.bin", {"storage_options": {"headers": {"Authorization": f"Bearer {secret}"}}}),
        "s3 url": (f"s3://me:a/{secret}@bucket/d/a.bin", {"storage_options": endpoint}),
        "s3 options": ("s3://bucket/d/a.bin", {"storage_options": {"key": secret, "secret": secret, **endpoint}}),
        "fsspec": ("d/a.bin", {"filesystem": Leaky(auth={"password": secret})}),
    }[way]
    file = stat(location, **options)
    http.always = s3.always = fault
    with pytest.raises(OSError, match=r"d/a\.bin") as caught:
        file.read(0, 5)
    assert caught.value.__context__ is caught.value.__cause__ is None
    assert secret not in repr([traceback.format_exception(caught.value), file, file.store, file.path, file.stamp])


@pytest.mark.parametrize(
    ("arguments", "kind", "message"),
    [
        (["nope://me:hunter2@host/a"], ValueError, "nope://host/a: nope:// is not a known scheme"),
        (["s3://bucket/a?secret_key=hunter2"], ValueError, "s3://bucket/a is followed by options"),
        (["http://127.0.0.1/a", None, {"token": "hunter2"}], ValueError, r"not \['token'\]"),
        (["http://127.0.0.1/a", None, {"retries": -1}], ValueError, "0 or more"),
        (["a", fs.LocalFileSystem(), {"key": "hunter2"}], ValueError, "takes only 'retries'"),
        (["a", "s3"], TypeError, "not a str"),
    ],
)
def test_bad_arguments(arguments, kind, message):
    with pytest.raises(kind, match=message):
        resolve(*arguments)


@pytest.mark.parametrize("scheme", ["http", "s3"])
def test_leaving_in_mid_read_is_quiet(request, scheme):
    program = """
import sys, threading, time
import pyarrow.parquet as pq
from arrowpipes._storage.locations import resolve
store, path = resolve(sys.argv[1], storage_options=eval(sys.argv[2]))
file = store.stat(path)
def read():
    try:
        pq.ParquetFile(file.open([(0, 1000)]))
    except Exception:
        pass
for _ in range(4):
    threading.Thread(target=read, daemon=True).start()
time.sleep(0.3)
"""
    server = request.getfixturevalue(scheme)
    server.always = lambda request: "hang" if request.range not in (None, (0, 1)) else None
    if scheme == "http":
        result = run_python(program, f"{server.url}/d/a.bin", {"timeout": 1000})
    else:
        result = run_python(program, "s3://bucket/d/a.bin", server.options)
    assert (result.returncode, result.stderr) == (0, "")
    assert any(request.range == (0, 1000) for request in server.requests)


def test_a_server_that_gives_neither_ranges_nor_a_length(http):
    answer = http.answer

    def chunked(request):
        body = answer(request)[2]
        return 200, {"Transfer-Encoding": "chunked"}, b"%x\r\n%b\r\n0\r\n\r\n" % (len(body), body)

    http.ranges, http.answer = False, chunked
    file = stat(f"{http.url}/d/a.bin")
    assert (file.size, file.read(1000, 2000)) == (len(DATA), DATA[1000:2000])
