"""Text that goes straight from Parquet to ids is checked as any other is."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from arrowpipes import ArrowReader


@pytest.mark.parametrize("group", [500, 6000])
@pytest.mark.parametrize("dictionary", [True, False])
@pytest.mark.usefixtures("both_ways")
def test_damaged_text_gets_no_id(tmp_path, dictionary, group):
    text = pa.array([b"good", b"b\xffd"] * 3000).view(pa.string())
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table({"text": text}), path, use_dictionary=dictionary, row_group_size=group)
    ids = ArrowReader(path).arrow_ids("text", buckets=100)
    for pipe in (ids, ids.arrow_stack("ids", ["text"])):
        with pytest.raises(Exception, match=r"a\.parquet, row .* is damaged: Invalid UTF8"):
            list(pipe)


@pytest.mark.parametrize("damage", ["text", "offsets"])
def test_damage_among_many_short_strings_is_found(tmp_path, damage):
    data, offsets = bytearray(b"good" * 6000), np.arange(6001, dtype=np.int32) * 4
    if damage == "text":
        data[4 * 5000] = 0xFF
    else:
        offsets[5001] = 3
    table = pa.table({"text": pa.StringArray.from_buffers(6000, pa.py_buffer(offsets), pa.py_buffer(data))})
    with pa.ipc.new_file(tmp_path / "a.arrow", table.schema) as writer:
        writer.write_table(table)
    paths = [tmp_path / "a.arrow"]
    if damage == "text":
        pq.write_table(table, tmp_path / "a.parquet")
        paths.append(tmp_path / "a.parquet")
    for path in paths:
        with pytest.raises(Exception, match=rf"{path.name}, row 500[01] is damaged"):
            list(ArrowReader(path))
