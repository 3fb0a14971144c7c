"""Iceberg tables that `pyiceberg` wrote."""

import datetime
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from moto.server import ThreadedMotoServer
from pyarrow.fs import S3FileSystem
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.typedef import Record
from pyiceberg.types import LongType
from sources_helpers import write

from arrowpipes import ArrowLoader, ArrowReader
from arrowpipes._sources.opening import open_source

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
x = pc.field("x")
START = datetime.datetime(2024, 1, 1)


def rows(*values):
    times = [START + datetime.timedelta(days=value // 2) for value in values]
    return pa.table({"x": pa.array(values, pa.int32()), "at": times, "s": [{"a": [value]} for value in values]})


def whole(source, **options):
    return pa.concat_tables(ArrowReader(source, **options))


def xs(source, **options):
    return sorted(whole(source, **options)["x"].to_pylist())


def create(tmp_path, **properties):
    properties.setdefault("warehouse", f"file://{tmp_path}")
    catalog = SqlCatalog("test", uri=f"sqlite:///{tmp_path}/catalog.db", **properties)
    catalog.create_namespace("db")
    return catalog.create_table("db.t", rows(0).schema)


@pytest.fixture
def table(tmp_path):
    return create(tmp_path)


def home(table):
    return Path(table.location().removeprefix("file://"))


def test_each_snapshot_has_the_rows_that_pyiceberg_gives(table):
    assert (len(ArrowReader(table)), ArrowReader(home(table)).schema.names) == (0, ["x", "at", "s"])
    table.append(rows(0, 1, 2))
    with table.update_schema() as update:
        update.add_column("new", LongType())
        update.add_column(("s", "b"), LongType())
        update.update_column("x", LongType())
        update.delete_column("at")
    table.append(pa.table({"x": [3], "new": [4]}))
    table.delete("x = 1")
    for snapshot in table.snapshots():
        expected = table.scan(snapshot_id=snapshot.snapshot_id).to_arrow().sort_by("x").to_pylist()
        assert whole(table, version=snapshot.snapshot_id).sort_by("x").to_pylist() == expected
    assert xs(table) == xs(table.metadata_location) == [0, 2, 3]
    loader = ArrowLoader(
        ArrowReader(table, columns=["x"]).arrow_shuffle().arrow_to_tensor(), batch_size=1, num_workers=2
    )
    assert sorted(batch["x"].item() for batch in loader) == [0, 2, 3]


def test_a_filter_skips_files_by_partition_and_by_bounds(table):
    with table.update_spec() as update:
        update.add_identity("x")
    table.append(rows(0, 1, 2, 3))
    for expression, found in ((x == 3, [3]), (pc.field("at") > START, [2, 3])):
        assert len(open_source(table, filter=expression)[0].files) == len(found)
        assert xs(table, filter=expression) == found


def test_a_resume_keeps_its_snapshot_and_its_schema(table):
    def loader():
        return ArrowLoader(ArrowReader(table).arrow_shuffle(), batch_size=2)

    table.append(rows(*range(6)))
    table.update_schema().add_column("early", LongType()).commit()
    running = loader()
    batches = iter(running)
    next(batches)
    state, rest = running.state_dict(), list(batches)
    for commit in (table.update_schema().add_column("late", LongType()).commit, lambda: table.overwrite(rows(9))):
        commit()
        resumed = loader()
        with pytest.warns(UserWarning, match="commits since"):
            resumed.load_state_dict(state)
        assert list(resumed) == rest


def test_a_copy_is_read_where_it_lies(table, tmp_path):
    table.append(rows(0, 1))
    first = Path(table.metadata_location).name
    table.append(rows(2))
    copy = Path(shutil.move(home(table), tmp_path / "[copy]"))
    assert xs(copy / "metadata" / Path(table.metadata_location).name) == [0, 1, 2]
    shutil.copy(copy / "metadata" / first, copy / "metadata" / "00002-rival.metadata.json")
    with pytest.raises(ValueError, match=r"Iceberg table .* which of its metadata files"):
        ArrowReader(copy)
    (copy / "metadata" / "version-hint.text").write_text(first)
    assert xs(copy) == [0, 1]


def test_a_commit_that_never_reached_the_catalog_is_not_read(table):
    table.append(rows(0, 1))
    committed, database = table.current_snapshot().snapshot_id, Path(table.catalog.engine.url.database)
    before = database.read_bytes()
    table.append(rows(2))
    database.write_bytes(before)  # as if the writer had died between its files and the catalog
    assert xs(table.catalog.load_table("db.t")) == xs(table.location(), version=committed) == [0, 1]
    with pytest.raises(ValueError, match=r"failed commit.*catalog's table object.*00002-.*\.metadata\.json"):
        ArrowReader(home(table))
    (home(table) / "metadata" / "version-hint.text").write_text("1\n")
    assert xs(home(table)) == [0, 1]


@pytest.mark.parametrize("hint", [None, "1"])
def test_without_a_catalog_each_metadata_file_is_a_commit_and_the_hint_may_lag(table, hint):
    table.append(rows(0))
    table.append(rows(1))
    folder = home(table) / "metadata"
    for number, file in enumerate(sorted(folder.glob("*.metadata.json"))):
        file.rename(folder / f"v{number}.metadata.json")
    if hint:
        (folder / "version-hint.text").write_text(hint)
    assert xs(home(table)) == [0, 1]


def test_a_table_on_s3(tmp_path):
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        url = "http://{}:{}".format(*server.get_host_and_port())
        options = {"endpoint_override": url, "region": "us-east-1", "access_key": "dummy", "secret_key": "dummy"}
        S3FileSystem(allow_bucket_creation=True, **options).create_dir("iceberg")
        keys = {"s3.access-key-id": "dummy", "s3.secret-access-key": "dummy", "s3.region": "us-east-1"}
        table = create(tmp_path, warehouse="s3://iceberg/home", **keys, **{"s3.endpoint": url})
        table.append(rows(0, 1))
        table.delete("x = 0")
        assert xs(table) == xs(table.metadata_location, storage_options=options) == [1]
    finally:
        server.stop()


def add_deletes(table, content, format, **columns):
    """pyiceberg writes no delete files itself, but commits those that it is given."""
    path = write(home(table) / "data" / f"deletes-{len(table.snapshots())}.parquet", columns)
    described = {"file_path": f"file://{path}", "file_format": format, "partition": Record(), "record_count": 1}
    file = DataFile.from_args(content=content, file_size_in_bytes=path.stat().st_size, **described)
    with table.transaction() as transaction, transaction.update_snapshot().fast_append() as append:
        append.append_data_file(file)


def test_position_deletes_are_applied(table):
    table.append(rows(0, 1, 2))
    table.append(rows(3, 4, 5))
    late, early = [task.file.file_path for task in table.scan().plan_files()]
    for paths, positions in (([early, late], [0, 1]), ([late, late], [1, 2])):
        add_deletes(table, DataFileContent.POSITION_DELETES, FileFormat.PARQUET, file_path=paths, pos=positions)
    assert xs(table) == [1, 2, 3]
    assert xs(table, filter=x >= 3) == [3]


@pytest.mark.parametrize(
    ("content", "format", "name"),
    [
        (DataFileContent.EQUALITY_DELETES, FileFormat.PARQUET, "equality delete files"),
        (DataFileContent.POSITION_DELETES, FileFormat.PUFFIN, "deletion vectors"),
        (DataFileContent.DATA, FileFormat.ORC, "ORC data files"),
    ],
)
def test_other_deletes_and_formats_are_refused_by_name(table, content, format, name):
    table.append(rows(0))
    add_deletes(table, content, format, x=[0])
    with pytest.raises(ValueError, match=f"Iceberg table .* has {name}"):
        ArrowReader(table)


def assert_same_as_pyiceberg(table, key):
    expected = table.scan().to_arrow().sort_by(key).to_pylist()
    assert whole(table).sort_by(key).to_pylist() == expected
    reader = ArrowReader(table)
    assert reader.take(range(len(reader))[::-1]).sort_by(key).to_pylist() == expected


def test_columns_are_found_by_id_after_renames_and_replacements(table, tmp_path):
    table.add_files([str(write(tmp_path / "without ids.parquet", rows(0)))])
    table.append(rows(1, 2))
    table.update_schema().rename_column("s.a", "b").commit()
    assert_same_as_pyiceberg(table, "x")
    table.delete("x = 0")
    table.update_schema().delete_column("at").add_column(("s", "a"), LongType()).commit()
    table.update_schema().add_column("at", LongType()).commit()
    table.append(pa.table({"x": pa.array([3], pa.int32()), "at": [30]}))
    assert whole(table).sort_by("x")["at"].to_pylist() == [None, None, 30]
    assert whole(table, filter=x == 1)["s"].to_pylist() == [{"b": [1], "a": None}]
    for old, new in [("x", "y"), ("at", "x")]:
        table.update_schema().rename_column(old, new).commit()
    assert whole(table, columns=["y"], filter=x == 30).to_pylist() == [{"y": 3}]
    assert whole(table, columns=["x"], filter=pc.field("y") == 1).to_pylist() == [{"x": None}]


def test_names_that_avro_forbids_at_any_depth(tmp_path):
    item = pa.struct([pa.field("1st", pa.int64(), nullable=False), ("click-rate", pa.float64())])
    items = [None if n % 3 == 0 else {"1st": n, "click-rate": 0.5} for n in range(5000)]
    data = pa.table(
        {
            "user id": range(5000),
            "a name": [f"name {n % 7}" for n in range(5000)],
            "one": pa.array(items, item),
            "a list": pa.array([[each] * (n % 3) for n, each in enumerate(items)], pa.list_(item)),
            "a map": pa.array([[("k", each)] for each in items], pa.map_(pa.string(), item)),
        }
    )
    table = create(tmp_path).catalog.create_table("db.odd", data.schema)
    table.append(data)
    assert_same_as_pyiceberg(table, "user id")
    batches = ArrowReader(table).arrow_shuffle(100).arrow_batch(64)
    assert pa.concat_tables(batches).sort_by("user id").to_pylist() == data.to_pylist()
    ids = [pa.concat_tables(ArrowReader(each).arrow_ids("a name", buckets=99))["a name"] for each in (table, data)]
    assert ids[0].to_pylist() == ids[1].to_pylist()


def test_a_default_that_a_file_does_not_store_is_refused_by_name(table):
    table.append(rows(0))
    table.update_schema().add_column("new", LongType(), default_value=7).commit()
    with pytest.raises(ValueError, match=r"\.parquet: 'new' has a default value.*columns="):
        ArrowReader(table)
    assert xs(table, columns=["x"]) == [0]


def test_a_log_that_cannot_be_read(table):
    table.append(rows(0))
    with pytest.raises(ValueError, match="has no snapshot 5"):
        ArrowReader(table, version=5)
    next(home(table).glob("metadata/*-m0.avro")).write_text("damaged")
    with pytest.raises(ValueError, match="Cannot read the log of the Iceberg table"):
        ArrowReader(table.metadata_location)
