"""The native core's decoders give what pyarrow and the Python parser give, and leave none of these files to them."""

import datasets
import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from parquet_helpers import in_pieces
from sources_helpers import write

from arrowpipes import ArrowReader
from arrowpipes._formats.parquet import excerpts, footer, pages, thrift
from arrowpipes._formats.parquet.reader import ParquetCursor
from arrowpipes._sources.opening import open_source
from arrowpipes._util import native

pytestmark = pytest.mark.usefixtures("core")
EDGES = (0, 0.001, 0.001, 0.3, 0.3003, 0.31, 0.7, 0.7001, 0.9, 1)


@pytest.fixture(autouse=True)
def _nothing_is_left_to_pyarrow(monkeypatch):
    monkeypatch.setattr(ParquetCursor, "_start", lambda _: pytest.fail("pyarrow's reader was opened"))


def check(path):
    plain = open_source(path)[0]
    found, numbers = in_pieces(plain.as_dictionaries(plain.schema.names), EDGES)
    assert found.cast(plain.schema) == pq.read_table(path).take(numbers)


def flat_table(rows=5000):
    rng, columns = np.random.default_rng(0), {}
    masks = {
        "none": None,
        "few": rng.random(rows) < 0.02,
        "half": rng.random(rows) < 0.5,
        "runs": np.arange(rows) // 700 % 2 == 0,
        "all": np.ones(rows, bool),
    }
    for nulls, mask in masks.items():
        for dtype in ("int32", "uint32", "int64", "uint64", "float32", "float64"):
            columns[f"{dtype} {nulls}"] = pa.array((rng.zipf(1.3, rows) % 3000 - 5).astype(dtype), mask=mask)
    words = ["", "\u00e9", *("word" * length for length in range(1, 30))]
    columns |= {f"text {nulls}": pa.array(rng.choice(words, rows), mask=masks[nulls]) for nulls in ("none", "runs")}
    return pa.table(columns)


@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize("codec", [None, "snappy", "zstd"])
@pytest.mark.parametrize("dictionary", ["kept", "given up", "none"])
def test_flat_columns_from_pyarrow(tmp_path, version, codec, dictionary):
    table = flat_table()
    table = table.cast(table.schema.set(0, table.schema.field(0).with_nullable(False)))
    options = {"data_page_version": version, "compression": codec, "write_page_checksum": codec is None}
    if dictionary != "kept":
        table = table.drop_columns(["text none", "text runs"])
        options |= {"dictionary_pagesize_limit": 300, "use_dictionary": dictionary != "none"}
    check(write(tmp_path / "a.parquet", table, group=3000, data_page_size=900, write_batch_size=333, **options))


@pytest.mark.parametrize("writer", ["polars", "duckdb", "datasets"])
def test_flat_columns_from_other_writers(tmp_path, writer):
    table, path = flat_table(), tmp_path / "a.parquet"
    if writer == "polars":
        pl.from_arrow(table).write_parquet(path, data_page_size=900)
    elif writer == "duckdb":
        duckdb.from_arrow(table).write_parquet(str(path))
    else:
        datasets.Dataset(table).to_parquet(path)
    check(path)


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string(), pa.binary()])
@pytest.mark.parametrize("nulls", [0, 0.3, 1])
def test_short_strings_are_looked_up_in_their_dictionary(tmp_path, kind, nulls):
    rng = np.random.default_rng(0)
    words = pa.array(["", "\u00e9", *("w" * length for length in range(1, 33))], kind)
    table = pa.table({"word": words.take(pa.array(rng.integers(0, len(words), 9000), mask=rng.random(9000) < nulls))})
    path = write(tmp_path / "a.parquet", table, group=4500, data_page_size=900)
    found, numbers = in_pieces(open_source(path)[0], EDGES)
    assert found == table.take(numbers)


@pytest.mark.parametrize("width", range(33))
def test_indices_of_every_width_in_runs_of_both_kinds(tmp_path, width):
    rng, entries = np.random.default_rng(width), min(1 << width, 1 << 17)
    body, indices = bytes([width]), []
    for is_packed, length in [(1, 1), (0, 1), (1, 300), (0, 2000), (1, 63), (1, 2)]:
        run = rng.integers(0, entries, 8 * length) if is_packed else np.full(length, entries - 1)
        body += thrift._varint(length << 1 | is_packed)
        if is_packed:
            body += np.packbits((run[:, None] >> np.arange(width) & 1).astype(np.uint8), bitorder="little").tobytes()
        else:
            body += (entries - 1).to_bytes(-(-width // 8), "little")
        indices += run.tolist()
    table, rows = rng.integers(0, 2**62, entries).tobytes(), len(indices) - 3
    made = [
        pages.header_of(pages.Page(0, 0, len(table), pages.DICTIONARY, len(table), entries, pages.PLAIN, None)),
        table,
        pages.header_of(pages.Page(0, 0, len(body), pages.DATA, len(body), rows, pages.RLE_DICTIONARY, None)),
        body,
    ]
    column = excerpts.ExcerptColumn(excerpts.flat("INT64"), "INT64", footer.UNCOMPRESSED, rows, made)
    (path := tmp_path / "a.parquet").write_bytes(excerpts.file_of([column], rows))
    found, numbers = in_pieces(open_source(path)[0], EDGES)
    assert found.column(0).to_pylist() == np.frombuffer(table, np.int64)[indices][numbers].tolist()


@pytest.mark.parametrize("period", [1, 2, 3, 5, 8, 13, 16, 17, 100, 3000, 40_000])
def test_snappy_copies_from_every_distance(tmp_path, period):
    data = np.resize(np.random.default_rng(period).integers(0, 256, period, np.uint8), 200_000)
    check(write(tmp_path / "a.parquet", {"x": data.view(np.int32)}, group=50_000, use_dictionary=False))


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "int64", "float16", "float32", "float64"])
@pytest.mark.parametrize("dictionary", [False, True])
def test_lists_of_every_type(tmp_path, dtype, dictionary):
    rng = np.random.default_rng(0)
    offsets = np.cumsum([0, *rng.integers(1, 70, 1000)], dtype=np.int32)
    lists = pa.ListArray.from_arrays(offsets, rng.integers(0, 100, offsets[-1]).astype(dtype))
    check(write(tmp_path / "a.parquet", {"x": lists}, group=600, data_page_size=5000, use_dictionary=dictionary))


@pytest.mark.parametrize("change", ["cut short", "removed", "replaced"])
def test_a_file_that_changes_between_reads_is_an_error(tmp_path, change):
    path = write(tmp_path / "a.parquet", {"x": np.arange(100_000)}, group=100_000, data_page_size=1000)
    cursor = ArrowReader(path)._program.node.source.open(0)
    cursor.read(0, 10)
    if change == "cut short":
        path.write_bytes(b"")
    elif change == "removed":
        path.unlink()
    else:
        write(tmp_path / "b.parquet", {"x": -np.arange(100_000)}, group=100_000, data_page_size=1000).replace(path)
    with pytest.raises(OSError, match=r"a\.parquet has (changed|been removed)"):
        cursor.read(10, 90_000)


SHAPE = {1: int, 2: bool, 3: bytes, 4: [{1: [slice], 2: int}], 5: {1: [int], 2: slice}, 300: int}
#: Mostly the headers of short fields and lists, so that structs come about.
THRIFT = st.lists(st.sampled_from(b"\0\0\1\2\5\x11\x15\x16\x18\x19\x1c\x22\x38\x49\x5c\x80\xf5\xff"), max_size=30)


def test_thrift_is_parsed_as_in_python(monkeypatch, core):
    @settings(max_examples=1000)
    @given(THRIFT.map(bytes))
    def compare(data):
        try:
            expected = thrift.read(data + bytes(3), 0, SHAPE)
        except thrift.Malformed:
            expected = None
        assert core.read_thrift(data + bytes(3), 0, SHAPE) == expected

    monkeypatch.setattr(native, "core", None)
    compare()
