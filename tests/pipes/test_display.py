"""Looking at a pipe."""

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from sources_helpers import write

from arrowpipes import ArrowReader, NestedEncoder

ROWS = ArrowReader(pa.table({"id": range(1000)}))


def test_head_gives_the_first_rows_and_advances_nothing():
    pipe = ROWS.arrow_shuffle().arrow_batch(4).arrow_to_tensor()
    head = pipe.head(10)["id"].to_pylist()
    assert head == [row for batch in pipe for row in batch["id"].tolist()][:10]
    assert ROWS.arrow_repeat().head()["id"].to_pylist() == [0, 1, 2, 3, 4]
    assert len(ROWS.head(5000)) == 1000
    assert ROWS.head(0).schema == ROWS.arrow_filter(pc.field("id") < 0).head().schema == ROWS.schema


def test_head_of_a_mix_of_batches_has_the_columns_of_all():
    mix = ROWS.arrow_batch(2).arrow_mux(ROWS.arrow_rename(id="other").arrow_batch(2)).arrow_to_tensor()
    assert set(mix.head(4).schema.names) == {"id", "other"}
    assert "1,000 batches" in repr(mix)


def test_repr_shows_the_chain_the_paths_the_columns_and_the_length(tmp_path):
    for name in "ab":
        write(tmp_path / f"{name}.parquet", {"id": range(600)})
    assert repr(ArrowReader(tmp_path).arrow_batch(4)).splitlines() == [
        "ArrowReader(<2 files, 1,200 rows>)",
        "  .arrow_batch(4)",
        f"paths: {tmp_path}",
        "columns: id (int64)",
        "length: 1,200 rows on all ranks",
    ]
    assert "length: endless" in repr(ROWS.arrow_repeat())


def test_repr_runs_none_of_the_users_code():
    calls = []
    pipe = NestedEncoder(lambda: calls.append(1) or [{"id": 1}]).arrow_map(lambda rows: calls.append(2) or rows)
    calls.clear()
    assert "length: unknown" in repr(pipe) and not calls


def test_users_text_stays_text_in_html(tmp_path):
    path = write(tmp_path / "<i>.parquet", {"<script>": [1], "a&b": [2]})
    page = ArrowReader(path).arrow_select("<script>")._repr_html_()
    assert "<script>" not in page and "<i>" not in page
    assert page.count("&lt;script&gt;") == 2 and "&lt;i&gt;" in page


def test_a_name_on_the_hub_gets_a_hint(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(FileNotFoundError, match='"hf://datasets/org/name"'):
        ArrowReader("org/name")
    with pytest.raises(FileNotFoundError, match=r"working directory\.$"):
        ArrowReader("data/train.parquet")


def test_repr_shows_the_columns_that_are_read_where_a_function_hides_its_own():
    assert "columns read: id (int64)" in repr(ArrowReader(pa.table({"id": [1]})).arrow_map(lambda rows: rows))
