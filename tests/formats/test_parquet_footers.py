"""Footers: their chunks and statistics are pyarrow's, and no damage to one aborts the process."""

import datetime
import random
import struct
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from forking import python
from sources_helpers import write

from arrowpipes import ArrowReader
from arrowpipes._formats.parquet.footer import Footer
from arrowpipes._formats.parquet.statistics import statistics_of
from arrowpipes._sources.opening import open_source


def footer_of(path):
    return Footer(open_source(path)[0].parts[0].file)


def with_footer(path, change):
    data = path.read_bytes()
    start = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
    footer = change(data[start:-8])
    assert footer != data[start:-8]
    return data[:start] + footer + struct.pack("<i", len(footer)) + b"PAR1"


def test_files_that_differ_only_above_their_leaves_keep_their_own_schemas(tmp_path):
    tables = [pa.table({"a": [[1]]}), pa.table({"b": [[1]]}), pa.table({"b": [[1]]}, metadata={"k": "v"})]
    for number, table in enumerate(tables):
        path = write(tmp_path / f"{number}.parquet", table, store_schema=number == 2)
        assert ArrowReader(path).schema.equals(pq.read_schema(path), check_metadata=True)


def test_the_chunks_of_the_apache_files_are_pyarrows(shared):
    for path in sorted((shared / "formats").glob("*/*.parquet")):
        footer, metadata = footer_of(path), pq.read_metadata(path)
        for group in range(metadata.num_row_groups):
            for chunk in footer.chunks(group, range(metadata.num_columns)):
                expected = metadata.row_group(group).column(chunk.number)
                assert (chunk.values, chunk.size) == (expected.num_values, expected.total_uncompressed_size)
                assert chunk.start in (expected.data_page_offset, expected.dictionary_page_offset)
                assert chunk.stop - chunk.start == expected.total_compressed_size


@pytest.mark.parametrize("as_integers", [False, True])
def test_bounds_are_the_least_and_greatest_values(tmp_path, as_integers):
    cents = [Decimal("-1.28"), Decimal("2.00"), None]
    columns = {
        "bool": [True, False, None],
        "int8": pa.array([-5, 100, None], pa.int8()),
        "uint32": pa.array([7, 2**32 - 1, None], pa.uint32()),
        "uint64": pa.array([7, 2**64 - 1, None], pa.uint64()),
        "float": pa.array([-1.5, 0.1, None], pa.float32()),
        "text": ["z", "\u00e9", None],
        "day": [datetime.date(1960, 1, 1), datetime.date(2020, 1, 1), None],
        "time": pa.array([-5, 10**9, None], pa.timestamp("s", "UTC")),
        "small": pa.array(cents, pa.decimal128(4, 2)),
        "large": pa.array(cents, pa.decimal128(30, 2)),
    }
    footer = footer_of(path := write(tmp_path / "a.parquet", columns, store_decimal_as_integer=as_integers))
    for chunk, column in zip(footer.chunks(0, range(len(columns))), pq.read_table(path).columns):
        bounds, may_have_nulls, has_only_nulls = statistics_of(footer, chunk)
        assert bounds.to_pylist() == sorted(column.drop_null().to_pylist())
        assert may_have_nulls and not has_only_nulls


@pytest.mark.parametrize("writer", [b"parquet-mr version 1.8.2 (build 0)", b"parquet-cpp version 1.5.1-SNAPSHOT"])
def test_a_filter_distrusts_decimals_that_were_compared_as_signed_bytes(tmp_path, writer):
    prices = pa.array([Decimal(1), Decimal(2), Decimal(3)], pa.decimal128(4, 2))
    path = write(tmp_path / "a.parquet", {"price": prices}, compression=None)
    created_by = pq.read_metadata(path).created_by.encode()

    def as_written_then(footer):
        footer = footer.replace(bytes([len(created_by)]) + created_by, bytes([len(writer)]) + writer)
        if b"-mr" in writer:  # which knew no order of columns
            footer = footer[: footer.index(writer) + len(writer)] + b"\0"
        return footer.replace(b"\x02\x00\x64", b"\x02\x00\xc8")

    path.write_bytes(with_footer(path, as_written_then))
    assert len(ArrowReader(path, filter=pc.field("price") == prices[0])) == 1


def test_a_bound_that_is_too_short_rules_nothing_out(tmp_path):
    number = 0x0102030405060708
    path = write(tmp_path / "a.parquet", {"x": [number] * 64}, group=32)
    path.write_bytes(with_footer(path, lambda footer: footer.replace(b"\x08" + struct.pack("<q", number), b"\x03abc")))
    footer = footer_of(path)
    assert statistics_of(footer, *footer.chunks(0, [0])).bounds is None


def test_a_codec_that_does_not_exist_names_the_file(tmp_path):
    path = write(tmp_path / "a.parquet", {"text": ["a", "b"] * 50}, group=25, compression="zstd")
    path.write_bytes(with_footer(path, lambda footer: footer.replace(b"text\x15\x0c", b"text\x15\x3f")))
    with pytest.raises(OSError, match=r"a\.parquet.* is damaged"):
        list(ArrowReader(path))


@pytest.mark.filterwarnings("ignore")
def test_any_damage_to_a_footer_gives_rows_or_names_the_file(tmp_path, trials=150):
    rng, chance = np.random.default_rng(0), random.Random(0)
    columns = {
        "id": np.arange(80),
        "text": pa.array(rng.choice(["a", "b"], 80), mask=np.arange(80) % 7 == 0),
        "file": [rng.bytes(4500) for _ in range(80)],
        "list": [[1, 2]] * 80,
    }
    options = {"compression": None, "use_dictionary": ["text"], "store_schema": False, "write_page_index": True}
    clean = write(tmp_path / "clean.parquet", columns, group=40, **options)

    def damage(footer):
        at = chance.randrange(len(footer))
        return footer[:at] + bytes([footer[at] ^ 1 << chance.randrange(8)]) + footer[at + 1 :]

    refused = 0
    for trial in range(trials):
        (path := tmp_path / f"{trial}.parquet").write_bytes(with_footer(clean, damage))
        try:
            reader = ArrowReader(path)
            reader.take([0])
            list(reader.arrow_shuffle(10).arrow_batch(40))
            if reader.schema.field(0) == pa.field("id", pa.int64()):
                len(ArrowReader(path, filter=pc.field("id") > 50))
        except (OSError, ValueError) as error:
            assert path.name in str(error)
            refused += 1
    assert 0 < refused < trials


def test_reading_bounds_for_a_shuffle_imports_no_pandas(tmp_path):
    path = write(tmp_path / "a.parquet", {"x": np.arange(9000) // 90, "y": ["a"] * 9000}, group=90)
    sorted_by = f"arrowpipes.ArrowReader({str(path)!r})._program.node.source.sorted_by.column"
    code = f"import sys, arrowpipes; print({sorted_by}, 'pandas' in sys.modules)"
    assert python("-c", code).stdout.split() == ["x", "False"]
