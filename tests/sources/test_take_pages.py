"""`take` from Parquet: in place, by byte range, and from a decoded copy on disk."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from parquet_helpers import PLAIN, WRITERS, training_table, write_lists_across_pages
from servers import HttpServer
from sources_helpers import forget_footers, write
from types_helpers import expected_rows

from arrowpipes import ArrowReader
from arrowpipes._formats.parquet.page_log import PageLog
from arrowpipes._formats.parquet.pages import DATA_V2
from arrowpipes._sources.files.source import FileSource
from arrowpipes._sources.opening import open_source
from arrowpipes._storage.cache import spill
from arrowpipes._util import budgets

TABLE = training_table()


@pytest.fixture(autouse=True)
def _small_limits(monkeypatch, tmp_path):
    monkeypatch.setenv("ARROWPIPES_CACHE", str(tmp_path / "_cache"))
    monkeypatch.setattr(budgets, "MEMORY_CACHE", 200_000)
    monkeypatch.setattr(spill, "_rest_until", 0.0)
    monkeypatch.setattr("arrowpipes._util.budgets.DISK_RESERVE", 0)


@pytest.fixture
def opened(monkeypatch):
    """The blocks that were opened with the column "embedding" or "image"."""
    blocks, open_block = [], FileSource.open

    def noting(source, block):
        if {"embedding", "image"} & set(source.schema.names):
            blocks.append(block)
        return open_block(source, block)

    monkeypatch.setattr(FileSource, "open", noting)
    return blocks


@pytest.mark.parametrize("writer", ["V1 plain", "V2 plain", "V1 checksums", "V2 zstd", "polars plain", "datasets"])
def test_rows_are_pyarrows_whoever_wrote_them(tmp_path, writer):
    WRITERS[writer](TABLE, path := tmp_path / "a.parquet")
    rows = [699, 0, 1, 350, 120, 1]
    for columns in (None, ["id", "image"], ["embedding"]):
        expected = pq.read_table(path, columns=columns).take(rows)
        assert expected_rows(ArrowReader(path, columns=columns).take(rows)) == expected_rows(expected)


def test_rows_of_the_apache_files(shared):
    for path in sorted((shared / "formats").glob("*/*.parquet")):
        if len(whole := pq.ParquetFile(path).read()):
            rows = [len(whole) - 1, 0, len(whole) // 2]
            expected = [row for at in rows for row in expected_rows(whole.slice(at, 1))]
            assert expected_rows(ArrowReader(path).take(rows)) == expected, path.name


def test_plain_lists_are_taken_from_where_they_lie(tmp_path, core):
    values = np.random.default_rng(0).random(4000 * 64, np.float32)
    table = pa.table({"embedding": pa.FixedSizeListArray.from_arrays(values, 64), "id": np.arange(4000)})
    reader = ArrowReader(write(tmp_path / "a.parquet", table, group=2000, data_page_size=80_000, **PLAIN))
    wanted = np.random.default_rng(0).integers(0, 4000, 500)
    for _ in range(2):
        assert (found := reader.take(wanted)) == table.take(wanted)
        assert found["embedding"].chunk(0).values.buffers()[1].is_mutable
    assert not list(tmp_path.rglob("*.block"))


@pytest.mark.parametrize(
    ("columns", "options", "expected"),
    [
        (["id", "image"], PLAIN, True),
        (["id", "image"], {"compression": "zstd"}, False),
        (["vector", "id"], PLAIN, True),
        (["vector", "id"], {"compression": None}, False),  # a dictionary
        (["id"], PLAIN, False),
    ],
)
def test_a_source_knows_whether_its_rows_lie_in_place(tmp_path, monkeypatch, core, columns, options, expected):
    monkeypatch.setattr(budgets, "MEMORY_CACHE", 1 << 20)
    table = TABLE.append_column("vector", pa.FixedSizeListArray.from_arrays(np.arange(700.0 * 100), 100))
    path = write(tmp_path / "a.parquet", table.select(columns), group=300, **options)
    assert open_source(path)[0].in_place == expected
    monkeypatch.setattr(budgets, "MEMORY_CACHE", 1000)
    assert not open_source(path)[0].in_place


def test_images_are_taken_from_where_they_lie(tmp_path, opened, monkeypatch):
    monkeypatch.setattr(budgets, "MEMORY_CACHE", 1 << 20)
    table = TABLE.select(["id", "image", "city"])
    reader = ArrowReader(path := write(tmp_path / "a.parquet", table, group=300, data_page_size=20_000, **PLAIN))
    for seed in range(3):
        wanted = np.random.default_rng(seed).integers(0, 700, 1 + 40 * seed)
        (found := reader.take(wanted)).validate(full=True)
        assert found == table.take(wanted)
    assert not opened and not list(tmp_path.rglob("*.block"))
    write(path, table.slice(0, 5))
    assert found == table.take(wanted)
    reader._program.node.source.kept.next_check = 0
    with pytest.raises(OSError, match=r"a\.parquet has changed"):
        reader.take([699])


def embeddings(folder, **options):
    values = np.random.default_rng(0).random(4000 * 64, np.float32)
    table = pa.table({"embedding": pa.FixedSizeListArray.from_arrays(values, 64), "id": np.arange(4000)})
    options |= {"compression": "zstd", "use_dictionary": False, "data_page_size": 8000, "data_page_version": "2.0"}
    return write(folder / "a.parquet", table, group=2000, **options), table


def test_a_block_is_decoded_once_for_every_reader(tmp_path, opened):
    path, table = embeddings(tmp_path)
    assert ArrowReader(path).take([3999, 5, 5]) == table.take([3999, 5, 5])
    for reader in (ArrowReader(path), ArrowReader(path)):
        for wanted in np.random.default_rng(0).integers(0, 4000, (30, 5)):
            assert reader.take(wanted) == table.take(wanted)
    assert sorted(opened) == [0, 1] and len(list(tmp_path.rglob("*.block"))) == 2


@pytest.mark.parametrize("room", ["0", "700000", "unwritable"])
def test_with_no_room_on_disk_the_rows_are_the_same(tmp_path, monkeypatch, room):
    path, table = embeddings(tmp_path)
    monkeypatch.setenv(*(("ARROWPIPES_CACHE_BYTES", room) if room.isdigit() else ("ARROWPIPES_CACHE", str(path))))
    with pytest.warns(RuntimeWarning, match="cannot be moved to disk.*ARROWPIPES_CACHE") as caught:
        found = ArrowReader(path).take(range(3999, 0, -3))
    assert len(caught) == 1
    assert found == table.take(list(range(3999, 0, -3)))
    assert sum(each.stat().st_size for each in tmp_path.rglob("*.block")) <= (int(room) if room.isdigit() else 0)


@pytest.mark.parametrize("count", [4, 30, 100])
def test_over_http_at_most_three_times_the_pages_are_fetched(tmp_path, count):
    table = pa.table({"image": [np.random.default_rng(n).bytes(10_000) for n in range(1000)], "id": range(1000)})
    options, page_rows = PLAIN, 5
    batches = pa.Table.from_batches(table.to_batches(page_rows))
    path = write(tmp_path / "a.parquet", batches, group=500, data_page_size=45_000, write_page_index=True, **options)
    wanted = np.random.default_rng(0).integers(0, len(table), count)
    needed = len(set(wanted // page_rows)) * path.stat().st_size * page_rows // len(table)
    with HttpServer(tmp_path) as server:
        reader = ArrowReader(f"{server.url}/a.parquet")
        server.reset()
        assert reader.take(wanted) == table.take(wanted)
        fetched = sum(stop - start for start, stop in (request.range for request in server.requests if request.range))
    assert needed / 2 < fetched <= 3 * needed


def test_a_remote_block_is_fetched_about_once_however_often_its_rows_are_taken(tmp_path):
    table = pa.table({"image": [np.random.default_rng(n).bytes(5000) for n in range(200)]})
    batches = pa.Table.from_batches(table.to_batches(20))
    path = write(tmp_path / "a.parquet", batches, group=200, data_page_size=90_000, write_page_index=True, **PLAIN)
    with HttpServer(tmp_path) as server:
        reader = ArrowReader(f"{server.url}/a.parquet")
        for row in range(0, 200, 3):
            assert reader.take([row]) == table.take([row])
        fetched = sum(stop - start for start, stop in (request.range for request in server.requests if request.range))
    assert fetched < 1.7 * path.stat().st_size


def test_a_saved_index_keeps_the_page_indexes_that_were_needed(tmp_path):
    table = pa.table({"image": [np.random.default_rng(n).bytes(10_000) for n in range(600)]})
    batches = pa.Table.from_batches(table.to_batches(5))
    path = write(tmp_path / "a.parquet", batches, group=300, data_page_size=45_000, write_page_index=False, **PLAIN)
    with HttpServer(tmp_path) as server:

        def requests_for(row, expected=table):
            forget_footers()
            reader = ArrowReader(f"{server.url}/a.parquet", index=tmp_path / "a.index")
            server.reset()
            assert reader.take([row]) == expected.take([row])
            return len(server.requests)

        assert requests_for(7) > 60
        assert requests_for(200) <= 3
        (log,) = (tmp_path / ".a.index.pages").iterdir()
        log.write_bytes(log.read_bytes()[:-9])
        assert requests_for(400) > 60 and requests_for(7) > 60
        assert requests_for(400) <= 3 and requests_for(7) <= 3

        shorter = pa.table({"image": [value.as_py()[:9000] for value in table["image"]]})
        write(path, pa.Table.from_batches(shorter.to_batches(5)), group=300, data_page_size=40_000, **PLAIN)
        requests_for(7, shorter)


def test_a_page_log_of_version_1_is_read(tmp_path):
    (tmp_path / "log").write_bytes(b"\nd86bae06 [1,2,0,[4,90,200],[0,5,8]]")
    assert PageLog(str(tmp_path / "log")).known == {(2, 0): ([4, 90, 200], [0, 5, 8])}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("column", ["key", "other"])
def test_an_index_among_the_data_is_no_data_for_any_reader(tmp_path, column):
    write(tmp_path / "a.parquet", pa.table({column: list("abc")}))
    for index in tmp_path / "data.index", None, tmp_path / "other.index":
        assert ArrowReader(tmp_path, index=index).peek().to_pydict() == {column: list("abc")}


@pytest.mark.parametrize("width", [7, 749])
def test_a_list_that_goes_on_in_the_next_page_is_taken_whole(tmp_path, width):
    path = write_lists_across_pages(tmp_path / "a.parquet", [width] * 200, range(370, 200 * width, 370), DATA_V2)
    for row in (0, 52, 199):
        assert ArrowReader(path).take([row])["x"].to_pylist() == [list(range(row * width, (row + 1) * width))]
