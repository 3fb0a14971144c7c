"""An error for one bad value names its file, column and row."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from arrowpipes import ArrowReader

ROWS = 3000


def write(path, column):
    table = pa.table({"id": np.arange(ROWS), "x": column})
    if path.suffix == ".parquet":
        pq.write_table(table, path, row_group_size=1000)
    else:
        with pa.ipc.new_file(path, table.schema) as writer:
            writer.write_table(table, max_chunksize=1000)
    return path


CASTS = {
    "too large": (1, 300, pa.int8()),
    "not a number": ("1", "one", pa.int64()),
    "in a list": ([1, 2], [1, 300], pa.list_(pa.int8())),
    "another length": ([1, 2], [1], pa.list_(pa.int64(), 2)),
}


@pytest.mark.parametrize("row", [0, 1000, 1742, ROWS - 1])
@pytest.mark.parametrize("name", ["a.parquet", "a.arrow"])
@pytest.mark.parametrize("case", CASTS)
def test_a_value_that_the_schema_does_not_hold(tmp_path, case, name, row):
    good, bad, kind = CASTS[case]
    path = write(tmp_path / name, [bad if each == row else good for each in range(ROWS)])
    with pytest.raises(ValueError, match=rf"{name}, row {row}: Column 'x' .* Pass schema="):
        list(ArrowReader(path, schema=pa.schema({"id": pa.int64(), "x": kind})))


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("name", ["a.parquet", "a.arrow"])
def test_text_that_is_not_utf8(tmp_path, name, nested):
    text = pa.array([b"caf\xe9" if row in (1742, 1900) else b"tea" for row in range(ROWS)]).view(pa.string())
    path = write(tmp_path / name, pa.ListArray.from_arrays(range(ROWS + 1), text) if nested else text)
    with pytest.raises(OSError, match=rf"Column 'x' of .*{name}, row 1742 is damaged: .*UTF"):
        list(ArrowReader(path).arrow_shuffle())


def test_no_row_is_blamed_for_a_dictionary_that_all_share(tmp_path):
    words = pa.array([b"tea", b"caf\xe9"]).view(pa.string())
    path = write(tmp_path / "a.arrow", pa.DictionaryArray.from_arrays(np.int32(np.arange(ROWS) == 742), words))
    with pytest.raises(OSError, match="row 0 or later"):
        list(ArrowReader(path))
