"""Delta Lake tables that `deltalake` wrote."""

import datetime
import json
import pickle
import struct
import uuid
import zlib

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, WriterProperties, write_deltalake
from pyarrow.fs import LocalFileSystem
from pyroaring import BitMap64
from servers import S3Server

from arrowpipes import ArrowLoader, ArrowReader
from arrowpipes._sources.opening import open_source

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
x = pc.field("x")
DAY = datetime.date(2024, 1, 31)


def whole(source, **options):
    return pa.concat_tables(ArrowReader(source, **options))


def xs(source, **options):
    return sorted(whole(source, **options)["x"].to_pylist())


@pytest.fixture
def table(tmp_path):
    """Version 0 has 1 to 4, version 1 adds 5 and a column, and version 2 deletes 2."""
    folder = tmp_path / "my table"
    write_deltalake(
        folder,
        pa.table({"x": [1, 2, 3, 4], "key": ["007", "007", "a/b %é", None], "day": [DAY] * 4}),
        partition_by=["key", "day"],
    )
    write_deltalake(
        folder, pa.table({"x": [5], "key": ["007"], "day": [DAY], "new": [[0.5]]}), mode="append", schema_mode="merge"
    )
    DeltaTable(folder).delete("x = 2")
    return folder


def test_each_version_has_the_rows_that_deltalake_gives(table):
    for version in (0, 1, 2):
        theirs = DeltaTable(table, version=version)
        expected = sorted(pa.table(theirs.scan()).to_pylist(), key=lambda row: row["x"])
        assert whole(table, version=version).sort_by("x").to_pylist() == expected
        assert whole(theirs).sort_by("x").to_pylist() == expected
    assert xs(table) == xs(table.as_uri()) == xs(table, filesystem=LocalFileSystem()) == [1, 3, 4, 5]
    assert (ArrowReader(table).version, ArrowReader(pa.table({"x": [1]})).version) == (2, None)


def test_a_filter_skips_partitions(table):
    source, _ = open_source(table, filter=pc.field("key").is_null())
    assert len(source.files) == 1
    assert xs(table, filter=(pc.field("key") == "007") & (x > 1), columns=["x"]) == [5]
    assert len(ArrowReader(table, filter=pc.field("day") > DAY)) == 0


@pytest.mark.parametrize("kind", ["table", "folder"])
def test_rows_keep_their_numbers_where_a_filter_skips_files(tmp_path, kind):
    data = pa.table({"x": range(30), "key": [n % 3 for n in range(30)]})
    if kind == "table":
        write_deltalake(tmp_path, data, partition_by=["key"], writer_properties=WriterProperties(max_row_group_size=4))
    else:
        pq.write_to_dataset(data, tmp_path, ["key"], row_group_size=4)
    everything = whole(tmp_path)["x"].to_pylist()
    source = pickle.loads(pickle.dumps(open_source(tmp_path, filter=pc.field("key") != 1)[0]))
    firsts = source.take(source.starts[:-1]).table()["x"].to_pylist()
    assert len(firsts) == 6 and source.unfiltered_starts().tolist() == list(map(everything.index, firsts))


def test_workers_read_it(table):
    loader = ArrowLoader(ArrowReader(table).arrow_shuffle().arrow_to_tensor(), batch_size=2, num_workers=2)
    assert sorted(value for batch in loader for value in batch["x"].tolist()) == [1, 3, 4, 5]


def test_a_checkpoint_spares_the_earlier_commits_on_s3(table):
    DeltaTable(table, version=1).create_checkpoint()
    with S3Server() as server:
        for path in filter(lambda path: path.is_file(), table.rglob("*")):
            server.put(f"delta/{path.relative_to(table).as_posix().replace('%', '%25')}", path.read_bytes())
        assert xs("s3://bucket/delta", storage_options=server.options) == [1, 3, 4, 5]
        assert not [request for request in server.requests if request.path.endswith(f"{0:020}.json")]
        assert xs("s3://bucket/delta", storage_options=server.options, version=0) == [1, 2, 3, 4]
        keys = {"AWS_ACCESS_KEY_ID": "dummy", "AWS_SECRET_ACCESS_KEY": "dummy", "AWS_REGION": "us-east-1"}
        held = DeltaTable(
            "s3://bucket/delta", storage_options={**keys, "endpoint_url": server.url, "allow_http": "true"}
        )
        assert xs(held) == [1, 3, 4, 5]


def test_an_empty_table_has_its_columns(tmp_path):
    DeltaTable.create(tmp_path, pa.schema({"x": pa.int32()}))
    reader = ArrowReader(tmp_path, filter=x > 0)
    assert (len(reader), reader.schema, reader.version) == (0, pa.schema({"x": pa.int32()}), 0)


def z85(data):
    digits = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"
    words = struct.unpack(f">{len(data) // 4}I", data)
    return "".join(digits[word // 85**power % 85] for word in words for power in reversed(range(5)))


def delete_by_vector(folder, rows):
    """deltalake reads deletion vectors but writes none, so this follows the protocol's text."""
    actions = map(json.loads, (folder / "_delta_log" / f"{0:020}.json").read_text().splitlines())
    [add] = [action["add"] for action in actions if "add" in action]
    bitmap, name = struct.pack("<i", 1681511377) + BitMap64(rows).serialize(), uuid.UUID(int=7)
    stored = b"\1" + struct.pack(">i", len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap))
    (folder / f"deletion_vector_{name}.bin").write_bytes(stored)
    vector = {
        "storageType": "u",
        "pathOrInlineDv": z85(name.bytes),
        "offset": 1,
        "sizeInBytes": len(bitmap),
        "cardinality": len(rows),
    }
    commit = [{"remove": {"path": add["path"], "dataChange": True}}, {"add": {**add, "deletionVector": vector}}]
    (folder / "_delta_log" / f"{1:020}.json").write_text("\n".join(map(json.dumps, commit)))


@pytest.mark.parametrize("filesystem", [None, LocalFileSystem()], ids=["local", "ranged"])
def test_deletion_vectors_are_applied(tmp_path, filesystem):
    folder = tmp_path / "my table"
    options = {"partition_by": ["key"], "writer_properties": WriterProperties(max_row_group_size=4)}
    write_deltalake(
        folder,
        pa.table({"x": range(10), "key": ["a %"] * 10}),
        configuration={"delta.enableDeletionVectors": "true"},
        **options,
    )
    delete_by_vector(folder, [1, 4, 5, 6, 7, 8])
    write_deltalake(folder, pa.table({"x": [10, 11], "key": ["b"] * 2}), mode="append")
    assert xs(folder, filesystem=filesystem) == [0, 2, 3, 9, 10, 11]
    assert xs(folder, filesystem=filesystem, filter=x > 2) == [3, 9, 10, 11]
    assert xs(folder, filesystem=filesystem, version=0) == list(range(10))
    shuffled = ArrowReader(folder, filesystem=filesystem).arrow_shuffle(4)
    assert (len(shuffled), sorted(pa.concat_tables(shuffled)["x"].to_pylist())) == (6, [0, 2, 3, 9, 10, 11])


@pytest.mark.parametrize("mode", ["name", "id"])
def test_mapped_columns_are_found_after_a_rename(tmp_path, mode):
    data = pa.table({"x": [1, 2, 3], "user id": [7, 8, 9], "key": list("aab"), "s": [[{"a b": 1}], None, [None]]})
    write_deltalake(tmp_path, data, partition_by=["key"], configuration={"delta.columnMapping.mode": mode})
    assert whole(tmp_path).sort_by("x").to_pydict() == data.to_pydict()
    # deltalake has no call that renames, so this commits the schema with two names swapped.
    actions = map(json.loads, (tmp_path / "_delta_log" / f"{0:020}.json").read_text().splitlines())
    [metadata] = [action["metaData"] for action in actions if "metaData" in action]
    schema = json.loads(metadata["schemaString"])
    schema["fields"][0]["name"], schema["fields"][1]["name"] = "user id", "x"
    commit = {"metaData": {**metadata, "schemaString": json.dumps(schema)}}
    (tmp_path / "_delta_log" / f"{1:020}.json").write_text(json.dumps(commit))
    assert xs(tmp_path, filter=(x > 7) & (pc.field("key") == "a")) == [8]
    assert xs(tmp_path, version=0) == [1, 2, 3]


def test_what_cannot_be_read_right_is_refused_by_name(table):
    for filesystem in (None, LocalFileSystem()):
        with pytest.raises(ValueError, match="version 9 of the Delta Lake table"):
            ArrowReader(table, version=9, filesystem=filesystem)
    with pytest.raises(ValueError, match="split= applies to plain files"):
        ArrowReader(table, split="train")
    DeltaTable(table).vacuum(retention_hours=0, dry_run=False, enforce_retention_duration=False)
    with pytest.raises(ValueError, match=r"is missing, but version 0 of the Delta Lake table.*vacuumed"):
        ArrowReader(table, version=0)
    (table / "_delta_log" / f"{2:020}.json").write_text('{"remove": ')
    with pytest.raises(ValueError, match="Cannot read the log of the Delta Lake table"):
        ArrowReader(table, on_bad_file="skip")


def test_version_is_for_tables(tmp_path):
    (tmp_path / "a.csv").write_text("x\n1\n")
    for source, version in ((tmp_path, 1), (pa.table({"x": [1]}), 1), (tmp_path, "latest")):
        with pytest.raises(ValueError, match=r"version.*Delta Lake"):
            ArrowReader(source, version=version)


@pytest.mark.parametrize("filter", [x > 150, pc.field("key") == "a", pc.field("key") == "b"], ids=str)
def test_a_filter_moves_no_group_where_rows_were_deleted(tmp_path, filter):
    def rows(start, key):
        numbers = range(start, start + 300)
        return pa.table({"x": numbers, "group": [number // 5 for number in numbers], "key": [key] * 300})

    def held_out(reader):
        training, test = reader.arrow_split(0.3, by="group")
        return [set(pa.concat_tables(pipe)["x"].to_pylist()) for pipe in (test, training.arrow_split(0.3)[1])]

    options = {"partition_by": ["key"], "configuration": {"delta.enableDeletionVectors": "true"}}
    write_deltalake(tmp_path, rows(0, "a"), **options)
    delete_by_vector(tmp_path, range(20, 120))
    write_deltalake(tmp_path, rows(300, "b"), mode="append")
    kept = set(xs(tmp_path, filter=filter))
    assert held_out(ArrowReader(tmp_path, filter=filter)) == [each & kept for each in held_out(ArrowReader(tmp_path))]
