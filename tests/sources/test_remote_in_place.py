"""The default shuffle fetches remote values by byte range where each has a page of its own, and else copies them."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from servers import HttpServer

from arrowpipes import ArrowReader
from arrowpipes._plan import constants


@pytest.mark.parametrize("values_a_page", [1, 10])
def test_remote_values_come_about_once_and_are_copied_only_if_they_share_pages(tmp_path, monkeypatch, values_a_page):
    monkeypatch.setattr(constants, "SHUFFLE_WINDOW", constants.Budget(1 << 20, 1, 1000))
    monkeypatch.setenv("ARROWPIPES_CACHE", str(tmp_path / "cache"))
    table = pa.table({"id": range(120), "clip": [np.random.default_rng(n).bytes(40_000) for n in range(120)]})
    layout = {"compression": "none", "use_dictionary": False, "write_page_index": True, "write_statistics": False}
    pq.write_table(
        table, path := tmp_path / "a.parquet", 40, data_page_size=1, write_batch_size=values_a_page, **layout
    )
    local = pa.concat_tables(ArrowReader(path).arrow_shuffle().arrow_batch(8))
    with HttpServer(tmp_path) as server:
        pipe = ArrowReader(f"{server.url}/a.parquet").arrow_shuffle().arrow_batch(8)
        assert pa.concat_tables(pipe) == local and local.sort_by("id") == table
        fetched = sum(stop - start for start, stop in (request.range for request in server.requests if request.range))
    assert fetched <= 1.5 * path.stat().st_size
    assert any((tmp_path / "cache").rglob("*.block")) == (values_a_page > 1)
