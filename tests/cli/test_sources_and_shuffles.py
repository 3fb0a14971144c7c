"""`inspect` on every kind of source, and `convert --shuffle --full`."""

import json
import os
import tarfile
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from arrowpipes import ArrowReader
from arrowpipes._cli import main
from arrowpipes._formats.write import shuffling


@pytest.fixture
def cli(capfd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def call(line, code=0):
        found = main(line.split())
        out, err = capfd.readouterr()
        assert found == code, err
        return json.loads(out) if "--json" in line else out + err

    return call


def read(folder):
    return pa.concat_tables(ArrowReader(folder))


def test_image_folders_and_tar_shards(cli):
    for name in ("cat", "dog"):
        os.makedirs(f"pets/{name}")
        with tarfile.open(f"{name}.tar", "w") as shard:
            for number in range(len(name) + (name == "dog")):
                Image.new("RGB", (4, 4)).save(f"pets/{name}/{number}.png")
                shard.add(f"pets/{name}/{number}.png", f"{name}{number}.png")
    printed = cli("inspect pets --format imagefolder")
    assert "7 (png)" in printed and "Row groups" not in printed
    files = cli("inspect cat.tar dog.tar --json")["files"]
    assert [(file["format"], file["rows"]) for file in files] == [("webdataset", 3), ("webdataset", 4)]
    cli("convert pets out --shuffle --full")
    assert read("out").schema.equals(read("pets").schema, check_metadata=True)
    assert Counter(read("out")["label"].to_pylist()) == {0: 3, 1: 4}


def test_a_delta_table(cli):
    deltalake = pytest.importorskip("deltalake")
    deltalake.write_deltalake("lake", pa.table({"x": [1, 2, 3]}))
    deltalake.write_deltalake("lake", pa.table({"x": [4]}), mode="overwrite")
    assert "Delta Lake, version 1" in cli("inspect lake")
    report = cli("inspect lake --table-version 0 --json")
    assert (report["rows"], report["table"]["version"], len(report["files"])) == (3, 0, 1)


def test_an_iceberg_table(cli, tmp_path):
    sql = pytest.importorskip("pyiceberg.catalog.sql")
    catalog = sql.SqlCatalog("test", uri=f"sqlite:///{tmp_path}/catalog.db", warehouse=f"file://{tmp_path}")
    catalog.create_namespace("db")
    table = catalog.create_table("db.t", pa.schema({"x": pa.int64()}))
    assert "Iceberg, no snapshot yet" in cli(f"inspect {table.metadata_location}")
    table.append(pa.table({"x": [1, 2]}))
    report = cli(f"inspect {table.metadata_location} --json")
    assert (report["rows"], report["table"]["version"]) == (2, table.current_snapshot().snapshot_id)


@pytest.fixture
def sorted_file(cli):
    label = np.arange(40_000) // 400
    random = np.random.default_rng(0)
    columns = {"label": label, "class": random.permutation(100)[label], "target": random.permutation(label)}
    pq.write_table(pa.table({"id": range(40_000), **columns}), "a.parquet", row_group_size=200)


def test_only_a_given_buffer_gets_advice_on_sorted_rows(cli, sorted_file):
    assert "sorted by 'label'" in cli("inspect a.parquet --buffer-size 100 --json")["advice"]
    assert cli("inspect a.parquet --json")["advice"] is None


def test_a_full_shuffle_mixes_sorted_rows_and_follows_its_seed(cli, sorted_file):
    for folder, seed in ("a", 1), ("b", 1), ("c", 2):
        cli(f"convert a.parquet {folder} --shuffle --full --buffer-size 5000 --seed {seed}")
    assert read("a") == read("b") != read("c")
    assert read("a").sort_by("id") == read("a.parquet")
    assert abs(np.corrcoef(read("a")["id"], np.arange(40_000))[0, 1]) < 0.02
    assert abs(np.corrcoef(read("a")["id"][1:], read("a")["id"][:-1])[0, 1]) < 0.02
    assert sorted(os.listdir()) == ["a", "a.parquet", "b", "c"]
    assert "no effect without --shuffle" in cli("convert a.parquet d --full", code=1)


def test_every_order_is_as_likely(tmp_path):
    table, orders = pa.table({"x": [0, 1, 2]}), Counter()
    for seed in range(600):
        parts = shuffling.shuffled_tables([table], table.schema, tmp_path, seed, 2)
        orders[tuple(pa.concat_tables(parts)["x"].to_pylist())] += 1
    assert len(orders) == 6 and all(70 < count < 130 for count in orders.values())


def test_a_full_shuffle_holds_one_run_in_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(shuffling, "RUN_BYTES", 1 << 20)
    before, held = pa.total_allocated_bytes(), []

    def watched(tables):
        for table in tables:
            held.append(pa.total_allocated_bytes() - before)
            yield table

    def table(part):
        tag = pa.repeat(f"part {part}", 256).dictionary_encode()
        return pa.table({"blob": pa.repeat(bytes([part]) * 1024, 256), "tag": tag})

    tables = watched(map(table, range(100)))
    parts = shuffling.shuffled_tables(tables, table(0).schema, tmp_path, 0, None)
    rows = Counter((row["blob"][0], row["tag"]) for part in watched(parts) for row in part.to_pylist())
    assert rows == {(part, f"part {part}"): 256 for part in range(100)}
    assert max(held) < 4 << 20


def test_a_full_shuffle_of_no_rows(cli):
    pq.write_table(pa.table({"x": pa.array([], pa.int8())}), "empty.parquet")
    assert "Wrote 0 rows" in cli("convert empty.parquet out --shuffle --full")
