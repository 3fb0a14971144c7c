"""The readers that look into pages give what pyarrow gives: the same rows, or an error that names the file."""

import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from parquet_helpers import (
    WRITERS,
    in_pieces,
    training_table,
    write_lists_across_pages,
)
from sources_helpers import forget_footers, write
from types_helpers import expected_rows

from arrowpipes._formats.ipc import watch
from arrowpipes._formats.parquet import pages
from arrowpipes._formats.parquet.reader import ParquetCursor
from arrowpipes._sources.opening import open_source
from arrowpipes._util import budgets

TABLE = training_table().append_column("count", pa.array(np.arange(700) % 37, mask=np.arange(700) % 11 == 0))
WHOLE, IN_STEPS, WITH_GAPS = (0, 1), (0, 0.01, 0.01, 0.4, 0.4, 0.9, 0.9, 1), (0.3, 0.35, 0.5, 0.51, 0.8, 0.97)


@pytest.fixture
def lent():
    """Pages are read from maps."""
    with watch.lending():
        yield


@pytest.fixture
def left_to_pyarrow(monkeypatch):
    """The paths of the leaves that pyarrow's own reader has been opened for."""
    paths, start = set(), ParquetCursor._start

    def noting(cursor):
        paths.update(cursor._footer.columns[leaf].path[:2] for leaf in cursor._leaves)
        start(cursor)

    monkeypatch.setattr(ParquetCursor, "_start", noting)
    return paths


@pytest.mark.parametrize("writer", WRITERS)
def test_rows_are_pyarrows_whoever_wrote_them(tmp_path, writer, left_to_pyarrow, both_ways):
    WRITERS[writer](TABLE, path := tmp_path / "a.parquet")
    expected = pq.read_table(path)
    plain = [name for name in TABLE.schema.names if not name.startswith(("with", "sparse"))]
    for columns in (plain, *([name] for name in TABLE.schema.names if name not in plain), None):
        for edges in (WHOLE, IN_STEPS, WITH_GAPS):
            found, numbers = in_pieces(open_source(path, columns=columns)[0], edges)
            assert found == expected.select(found.schema.names).take(numbers)
        if columns is plain and writer not in ("gzip", "lz4"):
            numbers = {"id", "tokens", "short", "wide", "embedding"}
            in_place = ("image", "bytes") not in left_to_pyarrow  # beside which small columns are decoded whole
            assert {path[0] for path in left_to_pyarrow} & numbers == (numbers if in_place or not both_ways else set())
            if writer != "datasets":  # whose releases differ in that
                assert (("image", "bytes") in left_to_pyarrow) != ("plain" in writer or writer == "V1 checksums")


@pytest.mark.parametrize("writer", ["V1", "V2 plain", "V1 checksums", "V2 fallback", "polars", "duckdb", "datasets"])
def test_maps_give_pyarrows_rows(tmp_path, writer, left_to_pyarrow, lent, core):
    WRITERS[writer](TABLE, path := tmp_path / "a.parquet")
    for columns in (["tokens", "short", "wide", "embedding"], ["image"]):
        for edges in (IN_STEPS, WITH_GAPS):
            found, numbers = in_pieces(open_source(path, columns=columns)[0], edges)
            assert found == pq.read_table(path, columns=columns).take(numbers)
    assert {path[0] for path in left_to_pyarrow} == {"image"}


@pytest.mark.parametrize("writer", WRITERS)
def test_strings_as_dictionaries(tmp_path, writer, both_ways):
    WRITERS[writer](
        TABLE.select(["id", "city"]).append_column("none", pa.nulls(700, pa.string())), tmp_path / "a.parquet"
    )
    plain = open_source(tmp_path)[0]
    source = plain.as_dictionaries(["id", "city", "none"])
    assert [pa.types.is_dictionary(kind) for kind in source.schema.types] == [False, True, True]
    assert (source.fingerprint, source.row_bytes) == (plain.fingerprint, plain.row_bytes)
    for edges in (IN_STEPS, WITH_GAPS):
        found, numbers = in_pieces(source, edges)
        assert found.cast(plain.schema) == pq.read_table(tmp_path / "a.parquet").take(numbers)
    if writer in ("V1", "V2 zstd", "V2 checksums"):
        assert len({chunk.dictionary.buffers()[2].address for chunk in found["city"].chunks}) == len(source.counts)


def test_the_apache_files(shared, both_ways):
    for path in sorted((shared / "formats").glob("*/*.parquet")):
        plain = open_source(path)[0]
        for source in (plain, plain.as_dictionaries(plain.schema.names)):
            found = in_pieces(source, IN_STEPS)[0]
            assert expected_rows(found.cast(plain.schema)) == expected_rows(pq.ParquetFile(path).read()), path.name


@pytest.mark.parametrize("kind", [pages.DATA, pages.DATA_V2])
@pytest.mark.parametrize("cuts", [(3,), (1, 2, 3, 9), (7, 8, 30), (5, 10)], ids=str)
def test_rows_that_span_pages(tmp_path, cuts, kind, left_to_pyarrow, core):
    lengths = [5, 5, 1, 20, 2]
    path = write_lists_across_pages(tmp_path / "a.parquet", lengths, cuts, kind)
    expected = pq.ParquetFile(path).read()
    assert [len(row) for row in expected["x"]] == lengths
    for edges in (WHOLE, IN_STEPS, (0.2, 0.4, 0.8, 1), (0.6, 0.8)):
        found, numbers = in_pieces(open_source(path)[0], edges)
        assert found == expected.take(numbers)
    assert not left_to_pyarrow


def pyarrow_reads(path):
    try:
        table = pq.ParquetFile(path, page_checksum_verification=True).read(use_threads=False)
        table.validate(full=True)
    except (OSError, pa.ArrowException) as error:
        print(error)  # shown if the test fails
        return None
    return table


@pytest.mark.parametrize("writer", ["V1", "V2 zstd", "V1 plain", "V2 plain", "V1 checksums", "V2 fallback"])
@pytest.mark.parametrize("column", ["tokens", "embedding", "image", "city", "count"])
def test_a_damaged_page_gives_pyarrows_rows_or_names_the_file(tmp_path, request, writer, column, trials=20):
    if writer in ("V2 zstd", "V2 plain", "V1") and column != "city":
        request.getfixturevalue("lent")
    rows = 12 if column == "image" else 120
    WRITERS[writer](TABLE.select([column]).slice(0, rows), clean := tmp_path / "clean.parquet")
    data, metadata = clean.read_bytes(), pq.read_metadata(clean)
    starts, at = [], 4
    while at < 4 + metadata.row_group(0).column(0).total_compressed_size:
        starts.append(page := pages.parse_header(data[at:], at))
        at = page.stop
    chance, refused = random.Random(0), 0
    for trial in range(trials):
        page, damaged = chance.choice(starts), bytearray(data)
        place = chance.choice([page.start, page.start + 10, page.body, chance.randrange(page.body, page.stop)])
        damaged[min(place + chance.randrange(12), at - 1)] ^= 1 << chance.randrange(8)
        (path := tmp_path / f"{trial}.parquet").write_bytes(damaged)
        expected = pyarrow_reads(path)
        forget_footers()  # the files differ only where a digest does not look
        try:
            source = open_source(path)[0]
            found = in_pieces(source.as_dictionaries([column]), IN_STEPS)[0].cast(source.schema)
        except (OSError, pa.ArrowInvalid) as error:
            assert path.name in str(error) or "UTF8" in str(error)  # a dictionary's user needs no valid text
            assert expected is None or len(expected) != rows
            refused += 1
        else:
            assert expected is not None, trial
            # From damaged levels, pyarrow 21 may make more rows than the footer has.
            assert expected_rows(found) == expected_rows(expected.slice(0, rows)), trial
    assert refused


@pytest.mark.parametrize("nested", [False, True])
def test_strings_that_share_their_bytes_are_decoded_in_bounded_batches(tmp_path, monkeypatch, nested):
    monkeypatch.setattr("arrowpipes._util.budgets.LARGE_STEP", 1 << 20)
    values = ["a" * 100_000] * 100
    table = pa.table({"x": [[value] for value in values] if nested else values})
    encoding = {"x.list.element" if nested else "x": "DELTA_BYTE_ARRAY"}
    path = write(tmp_path / "a.parquet", table, use_dictionary=False, column_encoding=encoding, compression="zstd")
    assert path.stat().st_size < 2000
    batches = list(open_source(path)[0].open(0).stream(0, 100))
    assert max(map(len, batches)) <= 11
    assert pa.Table.from_batches(batches)["x"].to_pylist() == table["x"].to_pylist()


def test_rows_and_pages_past_the_limits_are_refused_before_they_are_decoded(tmp_path, monkeypatch):
    path = write(tmp_path / "a.parquet", {"x": [bytes(3 << 20)]}, compression="zstd", use_dictionary=False)
    monkeypatch.setattr(budgets, "LARGEST_ROW", 2 << 20)
    with pytest.raises(OSError, match=r"a\.parquet has rows of about 3,145,.* 'x'.*limit for a row is 2,097,152"):
        open_source(path)[0].open(0)
    monkeypatch.setattr(budgets, "FREE_EXPANSION", 1 << 20)
    with pytest.raises(OSError, match=r"a\.parquet has a page .* decompresses to 3,145,.*1,000 times"):
        open_source(path)[0].open(0)
