"""Small row groups that are read in one call give what they give one by one."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from parquet_helpers import WRITERS, training_table
from sources_helpers import read_row_groups_singly, write

from arrowpipes import ArrowReader
from arrowpipes._formats.parquet import survey, together
from arrowpipes._sources.opening import open_source

TABLE = training_table(1300).drop_columns(["image", "sparse_file"])


@pytest.fixture
def runs(monkeypatch):
    """The row groups of each call that reads several."""
    found, read_run = [], together.read_run

    def noting(file, footer, groups, wanted):
        found.append(groups)
        return read_run(file, footer, groups, wanted)

    monkeypatch.setattr(together, "read_run", noting)
    return found


def table_of(pipe):
    return pa.concat_tables(pa.table(batch) for batch in pipe.arrow_batch(100))


@pytest.mark.parametrize("writer", [name for name in WRITERS if name != "duckdb"])  # which writes one row group
def test_rows_are_pyarrows_whoever_wrote_them(tmp_path, writer, runs):
    WRITERS[writer](TABLE, path := tmp_path / "a.parquet")
    expected = pq.read_table(path)
    assert table_of(ArrowReader(path)).to_pylist() == expected.to_pylist()
    assert runs == [list(range(pq.read_metadata(path).num_row_groups))]
    assert table_of(ArrowReader(path).arrow_shuffle()).sort_by("id").to_pylist() == expected.to_pylist()


@pytest.mark.parametrize("buffer", [300, 3000, None])
@pytest.mark.parametrize("options", [{}, {"rank": 1, "world_size": 3}], ids=str)
def test_a_shuffle_of_partitions_and_ids_keeps_its_order(tmp_path, monkeypatch, runs, buffer, options):
    for day in range(3):
        ids = np.arange(4000) + 4000 * day
        columns = {"id": ids.astype("int32" if day else "int64"), "city": [f"city {n % 70}" for n in ids]}
        write(tmp_path / f"day={day}" / "a.parquet", columns, group=7 + day)

    def rows():
        reader = ArrowReader(tmp_path, row_index="row", **options)
        return table_of(reader.arrow_shuffle(buffer).arrow_ids(["city"], buckets=1000))

    found = rows()
    assert found["id"] == found["row"] and found["day"].to_pylist() == [n // 4000 for n in found["id"].to_pylist()]
    assert sum(map(len, runs)) > 2 * len(runs) > 0
    read_row_groups_singly(monkeypatch)
    runs.clear()
    assert rows() == found and not runs


def test_a_damaged_row_group_is_named(tmp_path):
    path = write(tmp_path / "a.parquet", {"id": np.arange(1000)}, group=100, use_dictionary=False)
    start = pq.read_metadata(path).row_group(6).column(0).data_page_offset
    data = bytearray(path.read_bytes())
    data[start : start + 20] = b"\xff" * 20
    path.write_bytes(data)
    with pytest.raises(OSError, match=r"a\.parquet, row 600 or later is damaged"):
        table_of(ArrowReader(path))


@pytest.mark.parametrize("shuffled", [False, True])
def test_a_bad_value_is_traced_to_its_row(tmp_path, shuffled):
    path = write(tmp_path / "a.parquet", {"x": np.where(np.arange(1000) == 734, 300, 1)}, group=10)
    pipe = ArrowReader(path).arrow_shuffle() if shuffled else ArrowReader(path)
    with pytest.raises(ValueError, match=r"a\.parquet.*row 734"):
        list(pipe.arrow_stack("all", ["x"], dtype="int8").arrow_batch(50).arrow_to_tensor())


def test_strings_that_may_be_huge_once_decoded_are_not_read_together(tmp_path, runs):
    options = {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}
    text = ["a"] * 12_000 + ["b" * 50_000] * 2000
    path = write(tmp_path / "a.parquet", {"text": text}, group=1000, **options)
    assert sum(len(batch) for batch in ArrowReader(path).arrow_batch(100)) == len(text)
    assert runs and not any(sum(group >= 12 for group in run) > 2 for run in runs)


@pytest.mark.parametrize("late_bytes", [10, 1000])
def test_an_index_spares_the_survey_only_where_rows_are_alike(tmp_path, monkeypatch, late_bytes):
    rng = np.random.default_rng(0)
    for name in "abc":
        values = [rng.bytes(10 if row < 100 else late_bytes) for row in range(400)]
        write(tmp_path / "data" / f"{name}.parquet", {"x": values}, group=100)
    looks, samples = [], survey.Survey._samples
    monkeypatch.setattr(survey.Survey, "_samples", lambda self: looks.append(self) or samples(self))
    for _ in ("writes the index", "reads it"):
        source = open_source(tmp_path / "data", index=tmp_path / "index")[0]
        assert (source.underestimate > 1) == bool(looks) == (late_bytes > 10)


def test_a_row_group_with_surplus_rows_leaves_the_next_one_alone(tmp_path):
    table = pa.table({"x": [[row] * 40 for row in range(30)]})
    path = write(tmp_path / "a.parquet", table, group=10, compression=None, use_dictionary=False)
    path.write_bytes(path.read_bytes().replace(b"\x03\xfe", b"\x03\xfc", 1))  # the first row is now two
    found = table_of(ArrowReader(path))
    assert found[10:] == table[10:] and found != table
