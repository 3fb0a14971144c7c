"""The quick ways through clean text give what the careful ones give, and the batches that saved states count."""

import json
import threading
from pathlib import Path

import pyarrow as pa
import pytest
from forking import python
from hypothesis import given, settings
from hypothesis import strategies as st

from arrowpipes import ArrowReader
from arrowpipes._formats.text import arrow_copy, json_split, stream, values
from arrowpipes._formats.text.csv_layout import Dialect
from arrowpipes._storage.store import Store

GOLDEN = Path(__file__).parents[1] / "golden" / "text-batches-v1.json"
quick = settings(derandomize=True, max_examples=150, deadline=None)


@pytest.fixture(autouse=True)
def four_threads(monkeypatch):
    monkeypatch.setattr(stream, "cpu_budget", lambda: 4)


def large_files():
    """The golden file has the rows in each batch that the first release made of these."""
    note = 'é, ""so""\n' + "words " * 20
    row = '{0},{1},"{2}",2024-01-31\r\n'.format
    yield (
        "gaps.csv",
        "a,b,c,d\r\n" + "".join(row(i, i / 8 if i % 7 else "", note[: 10 + i % 99]) for i in range(50_000)),
    )
    row = '{{"a": {0}, "s": {{"t": "\\\\\\"{{{1}"}}{2}}}\n'.format
    yield "late.jsonl", "".join(row(i, "x" * (i % 150), ', "z": [1]' * (i > 30_000)) for i in range(40_000))


def test_batches_are_those_of_the_first_release(tmp_path):
    found = {}
    for name, content in large_files():
        path = tmp_path / name
        path.write_bytes(content.encode())
        copy = pa.ipc.open_file(arrow_copy(Store().stat(str(path)), path.suffix[1:], None, None))
        found[name] = [len(batch) for batch in copy.read_all().to_batches()]
    assert found.items() <= json.loads(GOLDEN.read_text()).items()


@pytest.mark.parametrize(
    ("usual", "odd"),
    [
        *(("-12", odd) for odd in ["007", "-01", "0x1F", "+4930123456", "-", "1_0"]),
        *(("0.5", odd) for odd in ["00.5", "nan(1)", "1e", "1e400", str(2**53 + 1)]),
        *(("2024-01-31 10:00:00", odd) for odd in ["20240101T10", "2024-1-1"]),
        ("2024-01-31", "20240131"),
        ("true", "1"),
    ],
)
def test_a_late_value_that_arrow_might_change_makes_the_column_text(tmp_path, monkeypatch, recwarn, usual, odd):
    monkeypatch.setattr(stream, "BLOCK", 1 << 14)
    padding = "x" * 1000
    cells = [usual] * 150 + [odd, usual]
    (tmp_path / "t.csv").write_text("v,padding\n" + "".join(f"{cell},{padding}\n" for cell in cells))
    assert pa.concat_tables(ArrowReader(tmp_path / "t.csv"))["v"].to_pylist() == cells


@quick
@given(st.lists(st.none() | st.text("0019-.ex+ ", max_size=4), min_size=2, max_size=3), st.booleans())
def test_a_plain_number_is_one_that_the_pattern_allows(cells, integer):
    strings, type_ = pa.array(cells, pa.string())[1:], pa.int64() if integer else pa.float64()
    try:
        found = values.plain_number(strings, type_, guess=True)
    except ValueError:
        return
    assert found == values.number(strings, type_, ".", "'", guess=True)


@quick
@given(st.lists(st.sampled_from(['"', '""', ",", "\n", "\r", "a", ',"', '",', '"\n', "a" * 59]), max_size=20))
def test_rows_end_where_the_pattern_ends_them(parts):
    data, dialect = "".join(parts).encode(), Dialect(",", '"', None, False)
    assert dialect.whole_rows(data) == dialect._rows.match(data).end()


@pytest.mark.parametrize(
    ("name", "good", "bad", "later"),
    [("t.csv", "{0},1\n", "1,2,3\n", '"a"b,1\n'), ("t.jsonl", '{{"a": "{0}"}}\n', '{"a": 1}\n', "stray\n")],
)
def test_the_first_fault_is_reported_and_no_thread_is_left(tmp_path, monkeypatch, name, good, bad, later):
    monkeypatch.setattr(stream, "BLOCK", 1 << 14)
    monkeypatch.setattr(json_split, "BLOCK", 1 << 14)
    good, threads = good.format("x" * 1000), set(threading.enumerate())
    (tmp_path / name).write_text(good * 150 + bad + good * 40 + later)
    with pytest.raises(ValueError, match="line 151:") as caught:
        ArrowReader(tmp_path / name, format_options={"header": False} if "csv" in name else None)
    assert caught.traceback  # It keeps the reader's frames alive.
    assert set(threading.enumerate()) <= threads


def test_a_late_byte_that_is_not_utf8_is_located(tmp_path, monkeypatch):
    monkeypatch.setattr(stream, "BLOCK", 1001)
    (tmp_path / "t.csv").write_bytes(b"a,b\n" + "é€é€,1\n".encode() * 9000 + b"\xed\xa0\x80,2\nx,3\n")
    with pytest.raises(ValueError, match="line 9002: this is not utf-8"):
        ArrowReader(tmp_path / "t.csv")


def test_utf8_whose_first_block_ends_inside_a_character(tmp_path):
    """charset-normalizer takes such a block for Windows-1252, whatever its arguments."""
    start = "a\n" + "the quick brown fox\n" * (stream.BLOCK // 20 - 1)
    last = "x" * (stream.BLOCK - 1 - len(start)) + "é"
    (tmp_path / "t.csv").write_bytes(f"{start}{last}\n".encode())
    assert pa.concat_tables(ArrowReader(tmp_path / "t.csv"))["a"][-1].as_py() == last


def test_reading_text_does_not_import_pandas(tmp_path):
    (tmp_path / "t.csv").write_text("a,b,c,d,e\n1,0.5,x,true,2024-01-31\nNA,1.5,y,false,\n")
    (tmp_path / "t.jsonl").write_text('{"a": 1, "b": 0.5, "c": "x"}\n')
    code = "import sys, arrowpipes; [list(arrowpipes.ArrowReader(name)) for name in sys.argv[1:]]; "
    code += "sys.exit('pandas' in sys.modules)"
    done = python("-c", code, *tmp_path.glob("t.*"))
    assert done.returncode == 0, done.stderr
