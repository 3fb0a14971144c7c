"""Lengths that come from a column's levels are those of the lists that pyarrow decodes."""

import random

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from parquet_helpers import WRITERS, lists, training_table
from sources_helpers import forget_footers

from arrowpipes import ArrowReader
from arrowpipes._formats.parquet import group
from arrowpipes._formats.parquet import lists as list_reading
from arrowpipes._sources.opening import open_source
from arrowpipes._util import native

ROWS = 700
TABLE = (
    training_table(ROWS)
    .drop_columns(["image", "sparse_file"])
    .append_column("words", pa.array([["a", "bc"] * (1 + row % 7) for row in range(ROWS)]))
    .append_column(
        "longer_than_a_page", lists([3, 9000, 1, 5000] + [2] * (ROWS - 4), np.int32, np.random.default_rng(0))
    )
    .append_column("nested", pa.array([[[1, 2], [3]]] * ROWS))
    .append_column("in_a_struct", pa.array([{"ids": [1, 2]}] * ROWS))
)
PLAIN_LISTS = ["tokens", "short", "wide", "embedding", "longer_than_a_page"]


pytestmark = pytest.mark.usefixtures("core")


@pytest.mark.parametrize("writer", WRITERS)
def test_lengths_are_right_or_left_to_pyarrow(tmp_path, writer):
    WRITERS[writer](TABLE, tmp_path / "a.parquet")
    source = open_source(tmp_path)[0]
    for name in TABLE.column_names:
        found = [source.list_lengths(block, name) for block in range(len(source.counts))]
        if name in PLAIN_LISTS and writer not in ("gzip", "lz4"):
            assert np.concatenate(found).tolist() == pc.list_value_length(TABLE[name]).to_pylist(), name
        else:
            assert found[0] is None, name


def test_a_file_without_the_column_is_read_as_usual(tmp_path):
    pq.write_table(TABLE.select(["id", "tokens"]), tmp_path / "a.parquet")
    pq.write_table(TABLE.select(["id"]), tmp_path / "b.parquet")
    packed = ArrowReader(tmp_path).arrow_pack("tokens", 1, counted=True)
    assert len(packed) == len(pc.list_flatten(TABLE["tokens"]))


@pytest.mark.parametrize("statistics", [True, False])
@pytest.mark.parametrize("dtype", [np.int32, np.uint16, np.uint32, np.int64])
def test_only_row_groups_that_may_hold_a_mark_are_decoded_for_a_plan(tmp_path, monkeypatch, dtype, statistics):
    eos = int(np.iinfo(dtype).max)
    documents = pa.array([[5, 6]] * 250 + [[5, eos]] * 50, pa.list_(pa.from_numpy_dtype(dtype)))
    table = pa.table({"input_ids": documents})
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=100, write_statistics=statistics)
    measured = []
    from_levels = list_reading.list_lengths
    monkeypatch.setattr(list_reading, "list_lengths", lambda *given: measured.append(given[1]) or from_levels(*given))
    assert len(ArrowReader(tmp_path).arrow_pack("input_ids", 1, eos=eos, counted=True)) == 250 * 3 + 50 * 2
    assert {chunk.group for chunk in measured} == ({0, 1} if statistics else set())


PLANNED = {
    "packed": lambda rows: rows.arrow_shuffle(300).arrow_pack("ids", 512, strategy="best_fit", counted=True),
    "skipped": lambda rows: rows.arrow_skip(1234).arrow_pack("ids", 512, counted=True),
    "split": lambda rows: rows.arrow_split(0.3)[0].arrow_pack("ids", 512, counted=True),
    "budget": lambda rows: rows.arrow_shuffle().arrow_batch(max_total=2000, bucket_by="ids"),
}


@pytest.mark.parametrize("name", PLANNED)
def test_planning_decodes_nothing_and_gives_the_same_batches(tmp_path, monkeypatch, name):
    rng = np.random.default_rng(0)
    table = pa.table({"ids": lists(rng.integers(1, 200, 3000), np.int32, rng)})
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=1000)
    with monkeypatch.context() as patch:
        patch.setattr(native, "core", None)
        expected = list(PLANNED[name](ArrowReader(tmp_path)))
    reader = ArrowReader(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(group.GroupCursor, "stream", lambda *_: pytest.fail("rows were decoded"))
        pipe = PLANNED[name](reader)
    assert list(pipe) == expected


@pytest.mark.parametrize("writer", ["V1", "V1 plain", "V2 plain"])
def test_damaged_levels_give_no_lengths_that_pyarrow_would_not(tmp_path, writer):
    WRITERS[writer](TABLE.select(["tokens"]).slice(0, 20), clean := tmp_path / "clean.parquet")
    chunk = pq.read_metadata(clean).row_group(0).column(0)
    chance, refused = random.Random(0), 0
    for trial in range(100):
        damaged = bytearray(clean.read_bytes())
        damaged[chunk.data_page_offset + chance.randrange(150)] ^= 1 << chance.randrange(8)
        (path := tmp_path / f"{trial}.parquet").write_bytes(damaged)
        forget_footers()  # the files differ only where a digest does not look
        if (found := open_source(path)[0].list_lengths(0, "tokens")) is None:
            refused += 1
            continue
        try:
            decoded = pq.ParquetFile(path).read()["tokens"]
        except (OSError, pa.ArrowException):
            with pytest.raises((OSError, pa.ArrowInvalid), match=path.name):
                list(ArrowReader(path).arrow_pack("tokens", 64, counted=True))
        else:
            assert found.tolist() == pc.list_value_length(decoded).to_pylist(), trial
    assert 0 < refused < 100
