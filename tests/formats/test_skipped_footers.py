import io
import warnings

import pyarrow as pa
import pyarrow.parquet as pq

from arrowpipes import ArrowReader


def test_a_file_whose_footer_pyarrow_refuses_is_skipped_before_its_rows_are_read(tmp_path):
    pq.write_table(pa.table({"x": [1, 2]}), tmp_path / "a.parquet")
    sound = (tmp_path / "a.parquet").read_bytes()
    refused = 0
    for at in range(len(sound) - 8 - int.from_bytes(sound[-8:-4], "little"), len(sound) - 8):
        damaged = sound[:at] + bytes([sound[at] ^ 0x30]) + sound[at + 1 :]
        try:
            pq.read_metadata(io.BytesIO(damaged))
        except (OSError, pa.ArrowException):
            refused += 1
            (tmp_path / "b.parquet").write_bytes(damaged)
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                assert pa.concat_tables(ArrowReader(tmp_path, on_bad_file="skip"))["x"].to_pylist() == [1, 2]
    assert refused > 20
