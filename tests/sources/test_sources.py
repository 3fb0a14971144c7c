import os
import pickle
import re
import warnings

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow.fs import LocalFileSystem
from sources_helpers import drain, read, run_python, write

from arrowpipes._formats.parquet import reader as parquet
from arrowpipes._formats.parquet.footer import decoding_pool
from arrowpipes._sources.opening import open_source
from arrowpipes._sources.table import TableSource

ROWS = 30_000
TABLE = pa.table(
    {
        "a.b": np.arange(ROWS),
        "a": pa.StructArray.from_arrays([np.arange(ROWS) * 2], ["b"]),
        "text": pa.array(np.arange(ROWS) % 7).cast(pa.string()),
        "ids": pa.ListArray.from_arrays(np.arange(ROWS + 1) * 2, np.arange(ROWS * 2)),
    }
)
KINDS = [
    ("parquet", {}),
    ("file", {}),
    ("stream", {}),
    ("file", {"compression": "zstd"}),
    ("stream", {"compression": "lz4"}),
    ("stream", {"use_legacy_format": True}),
]


@pytest.mark.parametrize("filesystem", [None, LocalFileSystem()], ids=["local", "ranged"])
def test_files_of_other_writers_read_as_in_pyarrow(shared, filesystem):
    paths = sorted(shared.glob("formats/*/*"))
    assert paths
    for path in paths:
        if "duplicate" in path.name:
            with pytest.raises(ValueError, match="duplicate column names"):
                open_source(path)
            continue
        opener = {".arrow_file": pa.ipc.open_file, ".stream": pa.ipc.open_stream}.get(path.suffix)
        expected = opener(path).read_all() if opener else pq.read_table(path)
        last = expected.column_names[-1:]
        for columns in (None, last):
            found, wanted = (
                read(path, columns=columns, filesystem=filesystem),
                expected.select(columns or expected.column_names),
            )
            assert found.schema == wanted.schema, path
            assert found.equals(wanted) or repr(found.to_pylist()) == repr(wanted.to_pylist()), path  # NaN != NaN
        assert len(open_source(expected)[0].fingerprint) == 32


@pytest.mark.parametrize("filesystem", [None, LocalFileSystem()], ids=["local", "ranged"])
@pytest.mark.parametrize(("kind", "options"), KINDS)
def test_cursor_reads_chosen_columns_with_gaps(tmp_path, kind, options, filesystem):
    path = write(tmp_path / "data", TABLE, kind, 15_000, **options)
    source, _ = open_source(path, columns=["ids", "a.b"], filesystem=filesystem)
    source = pickle.loads(pickle.dumps(source))
    assert source.counts.tolist() == [15_000, 15_000]
    assert source.mapped == (kind != "parquet" and "compression" not in options and filesystem is None)
    assert (source.open_bytes == 0) == source.mapped
    assert source.row_bytes == pytest.approx(28, abs=1)
    assert source.locate(1, 5).endswith("data, row 15005")
    cursor = source.open(1)
    for start, stop in [(3, 10), (10, 11), (5000, 9000), (14_999, 15_000)]:
        [batch] = cursor.read(start, stop)
        assert pa.table(batch) == TABLE.select(["ids", "a.b"]).slice(15_000 + start, stop - start)


def test_half_read_parquet_cursor_holds_pages_not_the_row_group(tmp_path):
    path = write(tmp_path / "a.parquet", {"x": np.arange(3_000_000)}, group=3_000_000, compression=None)
    source, _ = open_source(path)
    pools = {pool.backend_name: pool for pool in (pa.default_memory_pool(), decoding_pool())}.values()
    before = sum(pool.bytes_allocated() for pool in pools)
    cursor = source.open(0)
    assert cursor.read(2_000_000, 2_000_010)[0]["x"][0].as_py() == 2_000_000
    assert sum(pool.bytes_allocated() for pool in pools) - before < 3 * source.open_bytes < 10_000_000


@pytest.mark.skipif(pa.supported_memory_backends()[:2] != ["mimalloc", "jemalloc"], reason="needs both allocators")
@pytest.mark.parametrize("choice", [None, "variable", "call"])
def test_parquet_is_decoded_into_jemalloc_unless_a_pool_was_chosen(tmp_path, monkeypatch, request, choice):
    source, _ = open_source(write(tmp_path / "a.parquet", {"x": np.arange(100_000)}, group=100_000))
    monkeypatch.setenv("ARROW_DEFAULT_MEMORY_POOL", "mimalloc" if choice == "variable" else "")
    if choice == "call":
        request.addfinalizer(lambda default=pa.default_memory_pool(): pa.set_memory_pool(default))  # noqa: B008
        pa.set_memory_pool(pa.system_memory_pool())
    before = pa.jemalloc_memory_pool().total_bytes_allocated()
    source.open(0).read(0, 100_000)
    assert (pa.jemalloc_memory_pool().total_bytes_allocated() - before >= 800_000) == (choice is None)


def test_large_reads_are_decoded_in_steps_sized_through_the_dictionary(tmp_path, monkeypatch):
    monkeypatch.setattr("arrowpipes._util.budgets.SMALL_STEP", 1 << 20)
    table = pa.table({"x": [["a" * 10_000], ["b" * 10_000]] * 200})
    source, _ = open_source(write(tmp_path / "a.parquet", table))
    assert 10_000 <= source.row_bytes < 10_100
    batches = source.open(0).read(0, 400)
    assert len(batches) == 4
    assert pa.Table.from_batches(batches)["x"] == table["x"]


@pytest.mark.parametrize(
    "overflow",
    [
        pa.ArrowCapacityError("array cannot contain more than 2147483646 bytes"),
        pa.ArrowNotImplementedError("Nested data conversions not implemented for chunked array outputs"),
        pa.ArrowInvalid("offset overflow while concatenating arrays"),
        OSError("List index overflow."),
    ],
)
def test_a_read_that_overflows_offsets_is_tried_again_in_smaller_steps(tmp_path, monkeypatch, overflow):
    monkeypatch.setattr("arrowpipes._util.native.core", None)
    decode, room = parquet.ParquetCursor._next, 50

    def limited(cursor, rows):
        batch = decode(cursor, rows)  # As in Arrow, the failed step has used up its rows.
        if rows > room:
            raise overflow
        return batch

    monkeypatch.setattr(parquet.ParquetCursor, "_next", limited)
    source, _ = open_source(write(tmp_path / "a.parquet", TABLE.slice(0, 2000)))
    cursor = source.open(0)
    batches = cursor.read(0, 40) + cursor.read(60, 2000)
    assert pa.Table.from_batches(batches)["a.b"].to_pylist() == [*range(40), *range(60, 2000)]
    room = 0
    with pytest.raises(OSError, match=re.escape(str(overflow).rstrip("."))):
        source.open(0).read(0, 10)


@pytest.mark.parametrize("kind", ["file", "stream"])
@pytest.mark.parametrize("place", ["largest batch", "another batch", "dictionary"])
def test_compressed_batches_may_not_expand_without_limit(tmp_path, monkeypatch, kind, place):
    bomb, noise = pa.array([bytes(4 << 20)]), pa.array([np.random.default_rng(0).bytes(50_000)])
    column = {
        "largest batch": bomb,
        "another batch": pa.chunked_array([noise, bomb]),
        "dictionary": bomb.dictionary_encode(),
    }[place]
    path = write(tmp_path / "a.arrow", {"x": column}, kind, compression="zstd")
    assert read(path) == pa.table({"x": column})
    monkeypatch.setattr("arrowpipes._util.budgets.FREE_EXPANSION", 1 << 20)
    with pytest.raises(OSError, match=r"a\.arrow has a record batch .* decompresses to 4,194,3.*smaller batches"):
        (open_source if place == "largest batch" else read)(path)


@pytest.mark.parametrize("kind", ["parquet", "file", "stream"])
@pytest.mark.parametrize("word", [b"outer", b"inner", b"value"])
def test_bytes_that_are_not_utf8_are_damage(tmp_path, kind, word):
    options = {"compression": None, "store_schema": False} if kind == "parquet" else {}
    path = write(tmp_path / "a.data", {"outer": [{"inner": "value"}]}, kind, **options)
    path.write_bytes(path.read_bytes().replace(word, b"\xe9" + word[1:]))
    with pytest.raises(OSError, match=r"a\.data.* is damaged.*(?i:utf-?8)"):
        read(path)
    if (kind, word) == ("parquet", b"value"):
        schema = pa.schema({"outer": pa.struct({"inner": pa.binary()})})
        assert read(path, schema=schema)["outer"].to_pylist() == [{"inner": b"\xe9alue"}]


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="counts descriptors through /proc")
def test_open_cursors_hold_few_descriptors(tmp_path):
    source, _ = open_source(write(tmp_path / "a.parquet", {"x": range(600)}, group=2))
    before = len(os.listdir("/proc/self/fd"))
    cursors = [source.open(block) for block in range(300)]
    firsts = [cursor.read(0, 1)[0]["x"][0].as_py() for cursor in cursors]
    assert len(os.listdir("/proc/self/fd")) - before <= 96
    assert firsts == list(range(0, 600, 2))
    for cursor in cursors:
        cursor.close()
    assert len(os.listdir("/proc/self/fd")) <= before


@pytest.mark.parametrize("dictionary", [False, True])
def test_mapped_cursors_copy_nothing_and_do_not_share_writes(tmp_path, dictionary):
    columns = {"x": np.arange(1000)} | ({"d": pa.array(["a"] * 1000).dictionary_encode()} if dictionary else {})
    source, _ = open_source(write(tmp_path / "a.arrow", columns, "stream"))
    before = pa.total_allocated_bytes()
    first, second = (source.open(0).read(0, 1000)[0]["x"] for _ in range(2))
    assert pa.total_allocated_bytes() - before < 8000
    np.ctypeslib.as_array((np.ctypeslib.ctypes.c_int64 * 1000).from_address(first.buffers()[1].address))[:] = -1
    assert first[5].as_py() == -1
    assert second.to_pylist() == drain(source)["x"].to_pylist() == list(range(1000))


def test_tiny_record_batches_share_blocks(tmp_path):
    table = TABLE.slice(0, 3000)
    source, _ = open_source(write(tmp_path / "a.arrow", table, "stream", 2))
    assert 1 < len(source.counts) < 10
    assert drain(source) == table


@pytest.mark.parametrize(("kind", "deltas"), [("stream", False), ("stream", True), ("file", True)])
def test_dictionary_deltas_and_replacements(tmp_path, kind, deltas):
    versions = [["a"], ["a", "b"], ["a", "b", "c"]] + ([["z"], ["z", "y"]] if kind == "stream" else [])
    chunks = [pa.DictionaryArray.from_arrays([len(words) - 1, 0], words) for words in versions]
    table = pa.table({"d": pa.chunked_array(chunks), "e": pa.array(["k"] * 2 * len(chunks)).dictionary_encode()})
    path = write(tmp_path / "a.arrow", table, kind, emit_dictionary_deltas=deltas)
    assert read(path).to_pylist() == table.to_pylist()


@pytest.mark.parametrize("version", [1, 2])
def test_feather(tmp_path, version):
    from pyarrow import feather

    table = TABLE.select(["a.b", "text"])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        feather.write_feather(table, tmp_path / "a.feather", version=version)
    assert read(tmp_path) == table
    assert read(tmp_path, columns=["text"]) == table.select(["text"])


@pytest.mark.parametrize("kind", ["parquet", "file", "stream"])
def test_zero_rows(tmp_path, kind):
    assert read(write(tmp_path / "a", TABLE.slice(0, 0), kind)).shape == (0, 4)
    write(tmp_path / "b", TABLE.slice(0, 3), kind)
    assert read(tmp_path) == TABLE.slice(0, 3)


@pytest.mark.parametrize("kind", ["parquet", "file", "stream"])
def test_truncated_and_changed_files(tmp_path, kind):
    path = write(tmp_path / "a.data", TABLE, kind)
    source, _ = open_source(path)
    data = path.read_bytes()
    for size in (len(data) // 2, 5, 0):
        path.write_bytes(data[:size])
        with pytest.raises(OSError, match=r"a\.data is truncated") as caught:
            open_source(path)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    with pytest.raises(OSError, match=r"a\.data has changed since it was indexed"):
        source.open(0)
    path.unlink()
    with pytest.raises(OSError, match=r"a\.data has been removed"):
        source.open(0)


def test_joined_streams_are_not_cut_short_silently(tmp_path):
    path = write(tmp_path / "a.arrow", {"x": [1]}, "stream")
    path.write_bytes(path.read_bytes() * 2)
    with pytest.raises(OSError, match="more data follows"):
        open_source(path)


def test_failed_page_checksum(tmp_path):
    options = {"write_page_checksum": True, "compression": None, "use_dictionary": False}
    path = write(tmp_path / "a.parquet", {"x": range(1000)}, **options)
    data = bytearray(path.read_bytes())
    data[4000] ^= 1
    path.write_bytes(data)
    with pytest.raises(OSError, match=r"a\.parquet, row 0 or later failed a page checksum"):
        read(path)


def test_a_dictionary_index_out_of_range_is_an_error(tmp_path):
    path = write(tmp_path / "a.parquet", {"x": pa.array(["a"] * 20).dictionary_encode()}, compression=None)
    before, run, after = path.read_bytes().partition(b"\x01\x28\x00")  # One bit wide: twenty times the index 0.
    assert run
    path.write_bytes(before + b"\x01\x28\x01" + after)
    with pytest.raises(OSError, match=r"a\.parquet, row 0 or later is damaged"):
        read(path)


def test_inconsistent_size_statistics_are_an_error(tmp_path):
    path = write(tmp_path / "a.parquet", {"x": ["a"]})
    optional, required = b"\x15\x0c\x25\x02\x18\x01x", b"\x15\x0c\x25\x00\x18\x01x"  # The footer's schema entry.
    path.write_bytes(path.read_bytes().replace(optional, required))
    with pytest.raises(OSError, match=r"a\.parquet is damaged.*histogram"):
        open_source(path)


@pytest.mark.parametrize("values", [["abc"] * 4, [["a", "b", "c"]] * 4, [[7.5] * 3] * 4])
@pytest.mark.parametrize("position", [1, 4])
def test_damaged_offsets_are_an_error(tmp_path, values, position):
    path = write(tmp_path / "a.arrow", {"x": values}, "file")
    offsets = np.arange(5, dtype=np.int32) * 3
    good = offsets.tobytes()
    offsets[position] = 1 << 30
    path.write_bytes(path.read_bytes().replace(good, offsets.tobytes()))
    with pytest.raises(OSError, match=r"a\.arrow, row 0 or later is damaged"):
        read(path)


@pytest.mark.parametrize("kind", ["parquet", "stream"])
def test_fingerprint_follows_content_and_revision_follows_writes(tmp_path, kind):
    def opened(name, values, **options):
        path = write(tmp_path / name, {"x": values, "y": [0, 0]}, kind)
        os.utime(path, (len(name), len(name)))
        return open_source(path, **options)[0]

    first, moved = opened("a", [1, 2]), opened("moved", [1, 2])
    assert first.fingerprint == moved.fingerprint
    assert first.revision != moved.revision
    assert first.fingerprint != opened("b", [2, 1]).fingerprint
    assert first.fingerprint != opened("c", [1, 2], columns=["x"]).fingerprint


def test_text_is_parsed_again_after_eviction_and_errors_name_the_original(tmp_path, monkeypatch):
    monkeypatch.setenv("ARROWPIPES_CACHE", str(tmp_path / "cache"))
    path = tmp_path / "a.csv"
    path.write_text("x,y\n1,a\n2,b\n")
    source, _ = open_source(path)
    [copy] = (tmp_path / "cache").rglob("*.arrow")
    copy.unlink()
    assert drain(source).to_pydict() == {"x": [1, 2], "y": ["a", "b"]}
    assert (source.parts[0].format, source.locate(0, 1)) == ("csv", f"{path}, row 1")
    path.write_text("x,y\n")
    with pytest.raises(OSError, match=r"a\.csv has changed"):
        source.open(0)


def test_a_pickled_slice_leaves_its_parent_behind():
    source = TableSource(TABLE.slice(20_000, 10))
    data = pickle.dumps(source)
    assert len(data) < 5000
    copy = pickle.loads(data)
    assert drain(copy) == TABLE.slice(20_000, 10)
    assert (copy.fingerprint, copy.row_bytes) == (source.fingerprint, source.row_bytes)
    assert source.fingerprint != TableSource(TABLE.slice(0, 10)).fingerprint


def test_a_table_revision_sees_every_value():
    values = np.arange(1000)
    before = TableSource(pa.table({"x": values})).revision
    values[100] = 0
    assert TableSource(pa.table({"x": values})).revision != before


def test_datasets_objects_and_folders(tmp_path):
    datasets = pytest.importorskip("datasets")
    features = datasets.Features({"x": datasets.Value("int64"), "m": datasets.Array2D((1, 2), "int32")})
    train = datasets.Dataset.from_dict({"x": range(30), "m": [[[i, -i]] for i in range(30)]}, features=features)
    both = datasets.DatasetDict(train=train, test=train.select([5, 3]))
    both.save_to_disk(tmp_path, num_shards={"train": 12, "test": 1})
    loaded = datasets.load_from_disk(tmp_path)["train"]
    shuffled = loaded.shuffle(seed=0).select([0, 7, 7, 2, 20])  # Also leaves a cache file in the folder.
    for dataset in (train, loaded, shuffled, loaded.select(range(3, 9))):
        source = pickle.loads(pickle.dumps(open_source(dataset)[0]))
        assert drain(source).to_pydict() == dataset.to_dict()
    assert read(shuffled, columns=["x"])["x"].to_pylist() == list(shuffled["x"])
    for whole in (both, tmp_path):
        assert read(whole, split="train").to_pydict() == train.to_dict()
        assert read(whole, split="test")["x"].to_pylist() == [5, 3]
        assert b"Array2D" in read(whole, split="test", columns=["m"]).schema.metadata[b"huggingface"]
        with pytest.raises(ValueError, match=r"splits \['train', 'test'\].*split="):
            open_source(whole)


def test_data_of_datasets_is_read_without_it_and_nothing_heavy_is_imported_early(tmp_path):
    datasets = pytest.importorskip("datasets")
    features = datasets.Features({"y": datasets.ClassLabel(names=["a", "b"]), "m": datasets.Array2D((1, 2), "int32")})
    dataset = datasets.Dataset.from_dict({"y": [1], "m": [[[3, 4]]]}, features=features)
    dataset.save_to_disk(tmp_path / "saved")
    dataset.to_parquet(tmp_path / "hub.parquet")
    program = """
import sys
import pyarrow, torch
before = set(sys.modules)
from arrowpipes._formats.write import shards
from arrowpipes._sources import cached, opening
heavy = {"pyarrow.dataset", "pyarrow.fs", "pyarrow.parquet", "pyarrow.csv", "pandas", "urllib3", "fsspec", "tqdm"}
print(sorted(heavy & set(sys.modules) - before))
for path in sys.argv[1:]:
    source = opening.open_source(path)[0]
    print(source.open(0).read(0, 1)[0].to_pylist(), b"ClassLabel" in source.schema.metadata[b"huggingface"])
print("datasets" in sys.modules)
"""
    result = run_python(program, tmp_path / "saved", tmp_path / "hub.parquet")
    assert result.stdout.splitlines() == ["[]", *["[{'y': 1, 'm': [[3, 4]]}] True"] * 2, "False"], result.stderr


def test_nesting_limit_and_duplicate_fields():
    kind = pa.int8()
    for _ in range(33):
        kind = pa.list_(kind)
    twins = pa.StructArray.from_arrays([[1], [2]], ["k", "k"])
    table = pa.table({"deep": pa.nulls(1, kind), "fine": pa.nulls(1, kind.value_type), "twins": twins})
    assert read(table, columns=["fine"]).num_rows == 1
    with pytest.raises(ValueError, match=r"'deep'.*limit of 32"):
        open_source(table, columns=["deep"])
    with pytest.raises(ValueError, match=r"'twins'.*duplicate field names"):
        open_source(table, columns=["twins"])


@pytest.mark.parametrize(
    ("source", "options", "error", "message"),
    [
        ("no/such/file", {}, FileNotFoundError, "no file or folder"),
        ("no/such/*.parquet", {}, FileNotFoundError, "No file matches"),
        ([], {}, FileNotFoundError, "empty"),
        ("", {}, ValueError, "empty"),
        ([{"x": 1}], {}, TypeError, "NestedEncoder"),
        ({"x": [1]}, {}, TypeError, "pyarrow.table"),
        (TABLE, {"columns": ["Txt"]}, ValueError, "Did you mean 'text'"),
        (TABLE, {"columns": []}, ValueError, "at least one"),
        (TABLE, {"columns": [0]}, TypeError, "list of names"),
        (TABLE, {"split": "train"}, ValueError, "applies to files"),
        (TABLE, {"schema": {"x": "int"}}, TypeError, "pyarrow.Schema"),
        (TABLE, {"schema": pa.schema({"ids": pa.int8()})}, ValueError, "does not fit schema=.*'ids'"),
        (TABLE, {"on_bad_file": "ignore"}, ValueError, "skip"),
        (TABLE, {"filter": "x > 1"}, TypeError, "Expression"),
        (".", {"format": "xlsx"}, ValueError, "parquet"),
        (".", {"index": True}, TypeError, "path"),
    ],
)
def test_bad_arguments(source, options, error, message):
    with pytest.raises(error, match=message):
        open_source(source, **options)
