"""Long strings that lie in a dictionary page come from the native core as they do from pyarrow."""

import numpy as np
import pyarrow as pa
import pytest
from parquet_helpers import in_pieces
from sources_helpers import write

from arrowpipes import ArrowReader
from arrowpipes._formats.parquet.reader import ParquetCursor
from arrowpipes._sources.opening import open_source

pytestmark = pytest.mark.usefixtures("core")
ROWS = 900
EDGES = (0, 0.001, 0.3, 0.31, 0.7, 0.9, 1)


@pytest.fixture
def by_pyarrow(monkeypatch):
    opened, start = [], ParquetCursor._start
    monkeypatch.setattr(ParquetCursor, "_start", lambda cursor: opened.append(cursor) or start(cursor))
    return opened


def documents(kind):
    lengths = np.random.default_rng(0).integers(600, size=ROWS)
    return pa.array([f"{row} " + "caf\u00e9 " * length for row, length in enumerate(lengths)], kind)


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string(), pa.binary()])
@pytest.mark.parametrize(("repeats", "nulls"), [(0, 0), (0.2, 0), (0, 0.2), (0.7, 0)])
def test_documents_are_read_by_the_core_unless_most_repeat(tmp_path, by_pyarrow, kind, repeats, nulls):
    rng = np.random.default_rng(0)
    chosen = np.where(rng.random(ROWS) < repeats, 0, np.arange(ROWS))
    texts = documents(kind).take(pa.array(chosen, mask=rng.random(ROWS) < nulls))
    table = pa.table({"text": texts, "number": np.arange(ROWS)})
    source = open_source(write(tmp_path / "a.parquet", table, group=300, compression="snappy"))[0]
    by_pyarrow.clear()
    found, numbers = in_pieces(source, EDGES)
    assert found == table.take(numbers)
    assert bool(by_pyarrow) == (repeats > 0.5)


def test_a_document_that_is_not_utf_8_is_named(tmp_path):
    texts = documents(pa.binary()).to_pylist()
    texts[400] += b"\xff"
    table = pa.table({"text": pa.array(texts).view(pa.string())})
    path = write(tmp_path / "a.parquet", table, group=300, compression="snappy")
    with pytest.raises(Exception, match=r"'text' of .*a\.parquet.*row 400"):
        list(ArrowReader(path))


def test_an_open_block_is_weighed_by_its_dictionary(tmp_path):
    texts = pa.array([f"{row} " + "word " * 1000 for row in range(ROWS)])
    cursor = open_source(write(tmp_path / "a.parquet", {"text": texts}, compression="snappy"))[0].open(0)
    cursor.read(0, 1)
    assert cursor.held_bytes == pytest.approx(texts.nbytes, rel=0.01)
