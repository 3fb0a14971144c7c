"""Slips that newcomers make get a word of help, which points at their own line."""

import threading

import pyarrow as pa
import pytest
from PIL import Image
from sources_helpers import write
from stage_helpers import numbers, values

from arrowpipes import ArrowLoader, ArrowReader
from arrowpipes._util.warn import warn


@pytest.mark.parametrize(("stage", "arguments"), [("shuffle", ()), ("batch", (4,)), ("filter", (bool,))])
def test_torchs_stages_on_whole_tables_are_warned_of(stage, arguments, recwarn):
    getattr(numbers(10).arrow_to_tensor(), stage)(*arguments)
    assert not recwarn
    with pytest.warns(UserWarning, match=f"use .arrow_{stage}") as caught:
        getattr(numbers(10), stage)(*arguments)
    assert caught[0].filename == __file__


def test_a_warning_from_deep_in_a_loader_points_at_the_loop():
    with pytest.warns(UserWarning, match="fill_null") as caught:
        list(ArrowLoader(ArrowReader(pa.table({"x": [1, None]})).arrow_batch(2).arrow_to_tensor()))
    assert [each.filename for each in caught] == [__file__]


def test_a_warning_from_a_thread_shows_no_source_line():
    with pytest.warns(UserWarning, match="from a thread") as caught:
        thread = threading.Thread(target=warn, args=("from a thread",))
        thread.start()
        thread.join()
    assert caught[0].filename == "<arrowpipes>"


def test_a_pipe_says_where_states_and_single_items_are():
    with pytest.raises(AttributeError, match="ArrowLoader"):
        numbers(3).state_dict()
    with pytest.raises(TypeError, match="peek"):
        numbers(3)[0]


def test_a_mix_takes_a_list_of_pipes():
    assert values(numbers(2).arrow_mux([numbers(2), numbers(2)])) == [0, 0, 0, 1, 1, 1]


def test_hive_splits_are_not_read_together_unasked(tmp_path):
    for split in ("train", "test"):
        write(tmp_path / f"split={split}" / "0.parquet", {"id": range(3)})
    with pytest.raises(ValueError, match="Choose one with split="):
        ArrowReader(tmp_path)
    assert len(ArrowReader(tmp_path, split="train")) == 3


def test_a_csv_row_of_nulls_is_not_dropped_silently(tmp_path):
    (tmp_path / "a.csv").write_text("x,y\n1,1\n,\n3,3\n")
    with pytest.warns(UserWarning, match="keep_blank_rows"):
        assert len(ArrowReader(tmp_path)) == 2
    assert len(ArrowReader(tmp_path, format_options={"keep_blank_rows": True})) == 3


def test_a_column_of_paths_is_decoded(tmp_path):
    Image.new("L", (3, 2), 7).save(tmp_path / "a.png")
    row = ArrowReader(pa.table({"file": [str(tmp_path / "a.png")]})).arrow_decode("file").arrow_to_tensor().peek()
    assert row["file"].tolist() == [[[7] * 3] * 2]


def test_a_column_that_parquet_cannot_hold_is_named(tmp_path):
    with pytest.raises(ValueError, match=r"'extra'.*write Arrow files"):
        ArrowReader(pa.table({"extra": [{}]})).write(tmp_path / "out")
