"""Files that can be read in two ways, or that change during a run."""

import json
import time

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from fsspec.implementations.memory import MemoryFileSystem

from arrowpipes import ArrowReader


def rows(source, **options):
    return [row for table in ArrowReader(source, format_options=options) for row in table.to_pylist()]


@pytest.mark.filterwarnings("ignore:.*looks numeric")
def test_a_row_of_totals_needs_a_choice(tmp_path):
    path = tmp_path / "sales.csv"
    path.write_text("shop,sold\n1,5\n,6\nTotal:,11\n3,7\nGrand total,18\n")
    assert rows(path, keep_totals=False) == [{"shop": 1, "sold": 5}, {"shop": None, "sold": 6}, {"shop": 3, "sold": 7}]
    with pytest.warns(UserWarning, match="read as data"):
        assert len(rows(path, keep_totals=True)) == 5
    with pytest.raises(ValueError, match=r"sales\.csv starts with 'Grand total'.*keep_totals"):
        rows(path)


def test_a_lone_object_that_may_be_a_table_needs_a_choice(tmp_path):
    columns = {"a": [1, 2], "b": [3, 4]}
    (tmp_path / "0.json").write_text(json.dumps(columns))
    with pytest.raises(ValueError, match=r"0\.json.*'orient': 'columns'.*'orient': 'records'"):
        rows(tmp_path)
    assert rows(tmp_path, orient="columns") == [{"a": 1, "b": 3}, {"a": 2, "b": 4}]
    assert rows(tmp_path, orient="records") == [columns]
    (tmp_path / "1.json").write_text(json.dumps(columns))
    with pytest.warns(UserWarning, match="single object"):
        assert rows(tmp_path) == [columns] * 2


def test_a_remote_file_that_is_replaced_after_its_first_read_is_noticed(tmp_path, monkeypatch):
    filesystem = MemoryFileSystem()
    path = f"/{tmp_path.name}/t.parquet"

    def upload(values):
        with filesystem.open(path, "wb") as file:
            pq.write_table(pa.table({"x": values}), file, compression="none", use_dictionary=False)

    upload([1, 2, 3])
    reader = ArrowReader(path, filesystem=filesystem)
    assert sum(map(len, reader)) == 3
    upload([4, 5, 6])
    later = time.time() + 60
    monkeypatch.setattr(time, "time", lambda: later)
    with pytest.raises(OSError, match=r"t\.parquet has changed"):
        list(reader)
