"""ArrowWriter(loader=): kills at any moment, other numbers of ranks, stores, and the loops that it must refuse."""

import itertools
import os
import shutil
import sys
from pathlib import Path

import fsspec
import pyarrow as pa
import pyarrow.dataset
import pyarrow.fs
import pyarrow.parquet as pq
import pytest
from fsspec.implementations.local import LocalFileSystem
from moto.server import ThreadedMotoServer
from resuming_job import BATCH, ROWS, SHARD_ROWS, infer, launch, loader_of

from arrowpipes import ArrowLoader, ArrowReader, ArrowWriter

GOLDEN = Path(__file__).parents[1] / "golden" / "write-progress-v1"
ALL = list(range(ROWS))
forks = pytest.mark.skipif(sys.platform == "win32", reason="forks")


class Killed(BaseException):
    """The writer tidies nothing up after it, so it leaves what a kill would."""


def kill_at(row):
    def on_batch(ids):
        if row in ids:
            raise Killed

    return on_batch


def ids(folder, **options):
    table = pa.concat_tables(ArrowReader(folder, **options)).to_pydict()
    assert table["twice"] == [2 * row for row in table["id"]]
    return table["id"]


def interrupted(folder, row=555, **options):
    with pytest.raises(Killed):
        infer(folder, loader_of(), kill_at(row), **options)


def assert_unfinished(folder, **options):
    for source in (folder, f"{folder}/*.parquet"):
        with pytest.raises(OSError, match="has not finished"):
            ArrowReader(source, **options)


class DyingDisk(LocalFileSystem):
    """After so many changes, the next is fatal: a file is left half written, or is not removed."""

    cachable = False

    def __init__(self, changes):
        super().__init__()
        self.changes = changes

    def pipe_file(self, path, data):
        self.changes -= 1
        super().pipe_file(path, data if self.changes >= 0 else data[: len(data) // 2])
        if self.changes < 0:
            raise Killed

    def rm_file(self, path):
        self.changes -= 1
        if self.changes < 0:
            raise Killed
        super().rm_file(path)


@pytest.mark.filterwarnings("ignore:.*goes on in spite of")
@pytest.mark.parametrize("overwrite", [False, True])
def test_a_kill_at_each_change_to_the_folder(tmp_path, overwrite):
    for changes in itertools.count():
        folder = tmp_path / str(changes)
        if overwrite:
            ArrowReader(pa.table({"id": [-1, -2], "twice": [-2, -4]})).write(folder, shard_bytes=1)
        seen = []
        try:
            infer(folder, loader_of(), seen.extend, 400, overwrite=overwrite, filesystem=DyingDisk(changes))
            break
        except Killed:
            pass
        if changes:
            assert_unfinished(folder)
        elif overwrite:
            assert ids(folder) == [-1, -2]
        writer, rows = infer(folder, loader_of(), shard_rows=1000, overwrite=overwrite)
        assert ids(folder) == ALL
        assert len(seen) + rows - ROWS <= 400
        assert sorted(map(str, folder.glob("[!.]*"))) == writer.paths
    assert changes >= 9


def test_overwrite_says_that_it_keeps_the_shards_of_an_unfinished_job(tmp_path):
    interrupted(tmp_path)
    with pytest.warns(UserWarning, match="goes on in spite of overwrite=True.*remove the folder"):
        _, rows = infer(tmp_path, loader_of(), overwrite=True)
    assert 0 < rows < ROWS and ids(tmp_path) == ALL


@forks
def test_kills_of_any_rank_and_other_numbers_of_ranks(tmp_path):
    runs = [(3, 5), (3, 415), (2, 705), (1, 888), (4, None)]
    done = 0
    for ranks, fatal_row in runs:
        rows, errors = launch(tmp_path, ranks, fatal_row, loader={"num_workers": 2 * (fatal_row is None)})
        if fatal_row is None:
            assert (errors, rows) == ([], ROWS - done)
            break
        assert len(errors) == ranks - 1
        assert_unfinished(tmp_path)
        before = done
        done = sum(pq.read_metadata(path).num_rows for path in tmp_path.glob("part-0*"))
        assert before + rows - done <= ranks * SHARD_ROWS
    assert done > 700
    assert ids(tmp_path) == ALL
    with pytest.warns(match="finished already"):
        assert infer(tmp_path, loader_of())[1] == 0
    assert ids(tmp_path) == ALL


@forks
def test_rows_that_cannot_be_counted_and_an_error_on_one_rank(tmp_path):
    errors = launch(tmp_path, 3, loader={"filtered": True, "uneven": "share"})[1]
    assert ['pass it uneven="ignore"' in error for error in errors] == [True] * 3
    errors = launch(tmp_path, 3, 601, kills=False, loader={"filtered": True})[1]
    assert ["the model broke" in error for error in errors] == [True] * 3
    errors = launch(tmp_path, 3, 602, loader={"filtered": True})[1]
    assert ["a rank has died" in error for error in errors] == [True] * 2
    launch(tmp_path, 4, 901, loader={"filtered": True})
    rows, errors = launch(tmp_path, 3, loader={"filtered": True, "num_workers": 1})
    assert errors == []
    assert rows < 2 * SHARD_ROWS
    assert ids(tmp_path) == [row for row in ALL if row % 8]


@pytest.fixture
def s3(monkeypatch):
    """moto's own server, which takes uploads in chunks. It has the bucket s3://output."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    url = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    options = {"endpoint_override": url, "region": "us-east-1", "access_key": "dummy", "secret_key": "dummy"}
    pyarrow.fs.S3FileSystem(allow_bucket_creation=True, **options).create_dir("output")
    yield {"storage_options": options}
    server.stop()


@forks
def test_s3(s3):
    folder = "s3://output/resumed"
    assert ["a rank has died" in error for error in launch(folder, 2, 355, **s3)[1]] == [True]
    assert_unfinished(folder, **s3)
    writer, rows = infer(folder, loader_of(), shard_rows=500, **s3)
    assert rows == ROWS - 2 * SHARD_ROWS
    assert writer.paths[0] == f"{folder}/part-00000.parquet"
    assert ids(folder, **s3) == ALL
    with pytest.raises(OSError, match="Cannot write s3://absent/"):
        infer("s3://absent/folder", loader_of(), storage_options={"retries": 0, **s3["storage_options"]})


def test_a_store_without_a_loader(tmp_path):
    def write(rows, **options):
        with ArrowWriter(folder, shard_bytes=32, **options) as writer:
            for row in rows:
                writer.write({"id": [row], "twice": [2 * int(row)]})

    folder = f"memory://{tmp_path.name}/out"
    with pytest.raises(TypeError):
        write([*range(9), None])
    assert_unfinished(folder)
    write(range(3))
    assert ids(folder) == [0, 1, 2]
    with pytest.raises(FileExistsError, match="overwrite=True"):
        write([7])
    write([7], overwrite=True)
    assert ids(folder) == [7]
    fsspec.filesystem("memory").rm(folder, recursive=True)


def test_other_libraries_refuse_an_unfinished_folder_and_read_a_finished_one(tmp_path):
    interrupted(tmp_path)
    with pytest.raises(pa.ArrowInvalid, match="part-unfinished"):
        pyarrow.dataset.dataset(tmp_path).to_table()
    infer(tmp_path, loader_of())
    assert pyarrow.dataset.dataset(tmp_path).to_table()["id"].to_pylist() == ALL


@pytest.mark.parametrize("batch_first", [False, True])
def test_shuffled_and_filtered_rows_on_other_workers(tmp_path, batch_first):
    def loader(workers):
        rows = ArrowReader(pa.table({"id": ALL})).arrow_shuffle(200)
        keep = pyarrow.dataset.field("id") > 99
        pipe = rows.arrow_batch(BATCH).arrow_filter(keep) if batch_first else rows.arrow_filter(keep).arrow_batch(BATCH)
        return ArrowLoader(pipe.arrow_to_tensor(), ordered=True, num_workers=workers)

    expected = [row for batch in loader(0) for row in batch["id"].tolist()]
    with pytest.raises(Killed):
        infer(tmp_path, loader(0), kill_at(expected[555]))
    if batch_first:
        with pytest.raises(ValueError, match="comes before arrow_batch"):
            infer(tmp_path, loader(2))
    assert infer(tmp_path, loader(0 if batch_first else 2))[1] < 500
    assert ids(tmp_path) == expected


def test_a_slow_job_commits_by_the_clock(tmp_path):
    interrupted(tmp_path, 35, shard_seconds=1e-9, format="arrow")
    assert infer(tmp_path, loader_of(), format="arrow")[1] == ROWS - 3 * BATCH
    assert ids(tmp_path) == ALL


def test_a_batch_may_be_written_in_parts_or_be_empty(tmp_path):
    def job(on_batch):
        loader = ArrowLoader(ArrowReader(pa.table({"id": ALL})).arrow_shuffle().arrow_batch(BATCH))
        with ArrowWriter(tmp_path, loader=loader, shard_bytes=2000) as writer:
            for batch in loader:
                for row in batch["id"].to_pylist():
                    on_batch([row])
                    writer.write({"id": [row], "twice": [2 * row]} if row % 3 else {"id": [], "twice": []})

    with pytest.raises(Killed):
        job(kill_at(500))
    job(kill_at(None))
    assert sorted(ids(tmp_path)) == [row for row in ALL if row % 3]


def write_first(folder, loader, batches, **options):
    with ArrowWriter(folder, loader=loader, **options) as writer:
        for batch in itertools.islice(loader, batches):
            writer.write({"id": batch["id"], "twice": 2 * batch["id"]})


def test_a_loop_that_is_left_early(tmp_path):
    with pytest.raises(RuntimeError, match="ended before the loader's last batch"):
        write_first(tmp_path, loader_of(), 100)
    assert_unfinished(tmp_path)
    write_first(tmp_path, loader_of(), 101)
    assert ids(tmp_path) == ALL
    write_first(tmp_path / "head", loader_of(), 2, partial=True)
    assert ids(tmp_path / "head") == ALL[:20]


def test_loops_that_could_lose_or_repeat_rows(tmp_path):
    loader = loader_of()
    with pytest.raises(RuntimeError, match="read ahead"), ArrowWriter(tmp_path, loader=loader):
        list(loader)
    with pytest.raises(RuntimeError, match="inside a loop"), ArrowWriter(tmp_path, loader=loader) as writer:
        writer.write({"id": [1]})
    loader = loader_of()
    next(iter(loader))
    loader.load_state_dict(loader.state_dict())
    with pytest.raises(RuntimeError, match="doesn't begin where"):
        infer(tmp_path, loader)
    interrupted(tmp_path)
    loader = loader_of()
    with pytest.raises(RuntimeError, match="doesn't begin where"), ArrowWriter(tmp_path, loader=loader):
        loader.set_epoch(1)
        with pytest.warns(match="starts afresh"):
            next(iter(loader))
    with pytest.raises(ValueError, match="among 2 rank"):
        infer(tmp_path, ArrowLoader(ArrowReader(pa.table({"id": ALL}), rank=0, world_size=2)))


def test_a_folder_that_is_not_this_jobs_to_go_on_with(tmp_path):
    interrupted(tmp_path)
    with pytest.raises(FileExistsError, match="unfinished write of other data"):
        infer(tmp_path, loader_of(filtered=True))
    with pytest.raises(RuntimeError, match="Another job"):
        infer(tmp_path, loader_of(), lambda ids: 505 in ids and interrupted(tmp_path, 777))
    os.truncate(tmp_path / "part-00001.parquet", 10)
    with pytest.raises(OSError, match=r"part-00001\.parquet is missing, or has changed"):
        infer(tmp_path, loader_of())
    infer(tmp_path, loader_of(filtered=True), overwrite=True)
    assert ids(tmp_path) == [row for row in ALL if row % 8]
    with pytest.raises(FileExistsError, match="already holds data"):
        infer(tmp_path, loader_of())


def test_a_write_that_version_1_left_goes_on(tmp_path):
    folder = shutil.copytree(GOLDEN, tmp_path / "out")
    assert_unfinished(folder)
    assert infer(folder, loader_of())[1] == ROWS - SHARD_ROWS
    assert ids(folder) == ALL
