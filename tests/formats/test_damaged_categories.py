"""Text that goes straight from Parquet to ids is checked as any other is."""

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
