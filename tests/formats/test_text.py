"""CSV, TSV and JSON files, read through their Arrow copies."""

import bz2
import contextlib
import csv
import gzip
import io
import json
import lzma
import math
import os
import shutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime, timezone
from decimal import Decimal
from functools import partial
from pathlib import Path

import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pyarrow import feather
from sources_helpers import read as read_source

from arrowpipes._formats.detect import format_by_name
from arrowpipes._formats.text import announce, arrow_copy, cache, convert, notes_in, stream
from arrowpipes._formats.text.options import Options
from arrowpipes._storage.locations import resolve
from arrowpipes._storage.store import File
from arrowpipes._util import budgets

GOLDEN = Path(__file__).parents[1] / "golden"
CLEAN = 'id,name,zip,price\n1,José Müller,01234,1234.5\n2,"Zoë, ""Z""\nof Köln",99501,0.25\n'
ROWS = [
    {"id": 1, "name": "José Müller", "zip": "01234", "price": 1234.5},
    {"id": 2, "name": 'Zoë, "Z"\nof Köln', "zip": "99501", "price": 0.25},
]
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)
MANY = 150_000  # Rows of 8 bytes that fill more than the first piece.
pytestmark = pytest.mark.filterwarnings("error::UserWarning")
quick = settings(derandomize=True, max_examples=60, deadline=None, suppress_health_check=list(HealthCheck))


def file_at(path):
    store, name = resolve(path)
    return store.stat(name)


@pytest.fixture
def copy(tmp_path, monkeypatch):
    monkeypatch.setenv("ARROWPIPES_CACHE", str(tmp_path / "cache"))

    def copy(content, name="t.csv", schema=None, **options):
        path = tmp_path / name
        if content is not None:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
            os.utime(path, ns=(0, time.time_ns()))
        made = arrow_copy(file_at(path), format_by_name(name), options, schema and pa.schema(schema))
        announce(notes_in(made), None)
        return made

    return copy


@pytest.fixture
def read(copy):
    def read(*args, **options):
        table = pa.ipc.open_file(copy(*args, **options)).read_all()
        table.validate(full=True)
        return table

    return read


def test_format_comes_from_the_suffix():
    names = ["a.CSV", "a.tsv.gz", "a.ndjson.ZST", "a.json.xz", "a.gz", "a.parquet.gz", "csv"]
    assert [format_by_name(name) for name in names] == ["csv", "tsv", "jsonl", "json", None, None, None]


SEMICOLONS = 'id;name;zip;price\n1;José Müller;01234;1.234,5\n2;"Zoë, ""Z""\nof Köln";99501;0,25\n'
SAVED = {
    "clean": CLEAN,
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "crlf": CLEAN.replace("\n", "\r\n").replace("\r\nof", "\nof"),
    "cr": CLEAN.replace("\n", "\r").replace("\rof", "\nof"),
    "semicolons": SEMICOLONS,
    "sep line": "sep=;\r\n" + SEMICOLONS,
    "blank rows": "\n" + CLEAN.replace("\n2", "\n\n,,,\n  \n2") + "\n\n",
    "no last newline": CLEAN[:-1],
    "spaces": 'id, name, zip, price\n1, José Müller, 01234, 1234.5\n2, "Zoë, ""Z""\nof Köln", 99501, 0.25\n',
    "trailing delimiter": CLEAN.replace("\n", ",\n").replace(",\nof", "\nof"),
    "gzip members": gzip.compress(CLEAN[:9].encode(), mtime=0) + gzip.compress(CLEAN[9:].encode()),
}
ARCHIVES = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
    "lz4": lambda data: pa.compress(data, "lz4", asbytes=True),
}


@pytest.mark.parametrize("way", SAVED)
def test_csv_as_people_save_it(read, way):
    with pytest.warns(UserWarning, match="rows of delimiters") if way == "blank rows" else contextlib.nullcontext():
        assert read(SAVED[way]).to_pylist() == ROWS


@pytest.mark.parametrize(
    ("content", "guess"),
    [
        (CLEAN.encode("cp1252"), "read as cp1252"),
        (CLEAN.encode("utf-16-le"), "read as utf_16_le"),
        ("Sales report\n\n" + CLEAN, "above line 3 as a title"),
        ("Sales report,,,\nMade on,Monday,,\n" + CLEAN, "above line 3 as a title"),
        ("Who,,What,\n" + CLEAN, "above line 2 as a title"),
    ],
)
def test_guesses_are_announced(read, content, guess):
    for again in (content, None):  # The second time, from the cache.
        with pytest.warns(UserWarning, match=guess):
            assert read(again).to_pylist() == ROWS


def test_windows_1252_late_in_the_file_is_detected_unless_utf8_came_first(read):
    late = ("abcde,1\n" * MANY + "café 5€,2\n").encode("cp1252")
    with pytest.warns(UserWarning, match="cp1252"):
        table = read(b"a,b\n" + late)
    assert (len(table), table["a"][-1].as_py()) == (MANY + 1, "café 5€")
    with pytest.raises(ValueError, match=f"line {MANY + 2}: this is not utf-8 text.*'encoding'"):
        read("é,b\n".encode() + late)


def test_windows_1252_anywhere_in_the_first_megabyte_is_detected(read):
    with pytest.warns(UserWarning, match="cp1252"):
        assert read(("a,b\n" + "abcde,1\n" * 99_999 + "café 5€,2\n").encode("cp1252"))["a"][-1].as_py() == "café 5€"


def test_utf8_is_never_taken_for_another_encoding(read):
    assert read("a\n£x\n£y\n").to_pydict() == {"a": ["£x", "£y"]}


@pytest.mark.parametrize("suffix", ARCHIVES)
def test_archives_whole_and_truncated(read, suffix):
    packed = ARCHIVES[suffix](LINES.encode())
    assert read(packed, f"t.jsonl.{suffix}").to_pylist() == ROWS
    with pytest.raises(OSError, match=rf"t\.jsonl\.{suffix} is a truncated"):
        read(packed[:-6], f"t.jsonl.{suffix}")


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1", "NA", "+2"], [1, None, 2]),
        (["NA", "DE"], ["NA", "DE"]),
        (["NA", "NA"], ["NA", "NA"]),
        (["", '""', "x"], [None, "", "x"]),
        (["true", "FALSE"], [True, False]),
        (["7", "007"], ["7", "007"]),
        (["0x10", "0x11"], ["0x10", "0x11"]),
        (["+4930123456"], ["+4930123456"]),
        (["1", str(2**64 - 1)], [1, 2**64 - 1]),
        (["1", str(2**64)], ["1", str(2**64)]),
        (["0.5", str(2**53 + 1)], ["0.5", str(2**53 + 1)]),
        (["1e400"], ["1e400"]),
        (["1.2.10"], ["1.2.10"]),
        (["2025-04-03"], [date(2025, 4, 3)]),
        (["2025-02-31"], ["2025-02-31"]),
        (["2025-04-03T12:00:00+02:00"], [datetime(2025, 4, 3, 10, tzinfo=timezone.utc)]),
    ],
)
def test_types_keep_values(read, cells, expected):
    found = read("k,v\n" + "".join(f"a,{cell}\n" for cell in cells))["v"].to_pylist()
    assert (found, list(map(type, found))) == (expected, list(map(type, expected)))


def test_types_widen_late(read):
    table = read("a,b,c,d\n" + "1,1,,1.50\n" * MANY + "0.5,007,3,007\n")
    assert table.take([0, MANY]).to_pydict() == {"a": [1, 0.5], "b": ["1", "007"], "c": [None, 3], "d": ["1.50", "007"]}
    assert len(table) == MANY + 1


@pytest.mark.parametrize(("rows", "odd", "count"), [(3, "-", 1), (3, ".", 1), (MANY, "unknown", 2 * MANY)])
def test_numbers_that_become_text_are_announced(read, rows, odd, count):
    with pytest.warns(UserWarning, match=f"'b' looks numeric but stays text, because of '{odd}'"):
        table = read("a,b\n" + "abcde,1\n" * rows + f"x,{odd}\n" * count)
    assert table["b"].take([0, rows]).to_pylist() == ["1", odd]


def test_an_archive_is_refused_as_soon_as_it_expands_too_far(read, monkeypatch):
    monkeypatch.setattr(budgets, "FREE_TEXT_EXPANSION", 1 << 20)
    bomb = bz2.compress(b"a,b\n" + b"some text,1\n" * 250_000)
    with pytest.raises(ValueError, match=r"t\.csv\.bz2 decompresses to more than 1,048,576 bytes"):
        read(bomb, "t.csv.bz2")
    assert len(read(bomb, "t.csv.bz2", max_decompressed_bytes=1 << 22)) == 250_000


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("b.csv", b"version https://git-lfs.github.com/spec/v1\n", "is a Git LFS pointer"),
        ("b.csv", b"PK\x03\x04\x14\0", "is a zip archive or an Excel workbook"),
        ("b.csv", b"<!DOCTYPE html>\n<html>", "is a web page"),
        ("b.csv.gz", gzip.compress(CLEAN.encode(), mtime=0)[:-9], "is a truncated or damaged gzip archive"),
        ("b.csv", b"x,y\n1,2\n3\n", "line 3: 1 value"),
    ],
)
def test_bad_text_files_are_named_and_can_be_skipped(tmp_path, name, content, cause):
    (tmp_path / "a.csv").write_bytes(CLEAN.encode())
    (tmp_path / name).write_bytes(content)
    with pytest.raises((OSError, ValueError), match=f"{name},? {cause}"):
        read_source(tmp_path)
    with pytest.warns(UserWarning, match=f"(?s)Skipped 1 of 2.*{cause}"):
        assert read_source(tmp_path, on_bad_file="skip").to_pylist() == ROWS


def test_an_empty_file_is_an_error_only_on_its_own(tmp_path):
    (tmp_path / "a.csv").touch()
    with pytest.raises(OSError, match=r"a\.csv is empty"):
        read_source(tmp_path)
    (tmp_path / "b.csv").write_text("Title\n\n" + CLEAN, encoding="utf-8")
    with pytest.warns(UserWarning, match="as a title"):
        assert read_source(tmp_path).to_pylist() == ROWS


def test_files_typed_differently_are_settled_from_their_text(tmp_path):
    (tmp_path / "a.csv").write_text("zip,n\n1.50,1\n")
    (tmp_path / "b.csv").write_text("zip,n\n01234,0.5\n")
    with pytest.raises(ValueError, match=r"'zip' is double in .*a\.csv but string in .*b\.csv"):
        read_source(tmp_path)
    table = read_source(tmp_path, format_options={"column_types": {"zip": "string"}})
    assert table.to_pydict() == {"zip": ["1.50", "01234"], "n": [1, 0.5]}


def test_copies_need_no_locks(read, monkeypatch):
    monkeypatch.setitem(sys.modules, "fcntl", None)
    assert read(CLEAN).to_pylist() == ROWS


def test_ambiguous_numbers(read):
    with pytest.warns(UserWarning, match="'b' stays text"):
        assert read("a;b\nx;1,234\n")["b"].to_pylist() == ["1,234"]
    with pytest.warns(UserWarning, match="'b' stays text"):
        assert read("a;b\n0,5;1.234\n")["b"].to_pylist() == ["1.234"]
    with pytest.warns(UserWarning, match="because of '8,20'"):
        assert read("a\tb\nx\t8,20\n", "t.tsv")["b"].to_pylist() == ["8,20"]
    with pytest.warns(UserWarning, match="because of '#DIV/0!'"):
        read("a,b\nx,1\ny,2\nz,#DIV/0!\n")
    with pytest.raises(ValueError, match=r"line 2: '1\.234'"):
        read("a;b\n0,5;1.234\n", schema={"b": pa.float64()})
    assert read("a;b\n0,5;1,234\n")["b"].to_pylist() == [1.234]
    assert read("a;b\nx;1,234\n", decimal_point=",")["b"].to_pylist() == [1.234]
    assert read("a;b\nx;1,234\n", thousands=",")["b"].to_pylist() == [1234]


@pytest.mark.filterwarnings("error")
def test_points_that_may_mark_thousands_are_told_of(read):
    towns = "town;people\nUlm;126.329\nArnis;284\n"
    with pytest.warns(UserWarning, match="'people' is read with decimal points"):
        assert read(towns)["people"].to_pylist() == [126.329, 284]
    assert read(towns, thousands=".")["people"].to_pylist() == [126_329, 284]
    assert read(towns, decimal_point=".")["people"].to_pylist() == [126.329, 284]
    for clear in (towns.replace(";", ","), towns + "Au;0.125\n", "a;b\n1.234;2.5\n", "a;b\nx;1e5\n"):
        assert pa.float64() in read(clear).schema.types


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("1,2\n3,4\n", {"header": False}, {"column_0": [1, 3], "column_1": [2, 4]}),
        ("1,2\n3,4\n", {"header": True}, {"1": [3], "2": [4]}),
        ("1,2\n", {"column_names": ["a", "b"]}, {"a": [1], "b": [2]}),
        ("x,y\n1,2\n", {"column_names": ["a", "b"], "header": True}, {"a": [1], "b": [2]}),
        ("x,y\na,b\n1,2\n", {"skip_rows": 1}, {"a": [1], "b": [2]}),
        ("a:b\n1,5:2\n", {"delimiter": ":", "decimal_point": ","}, {"a": [1.5], "b": [2]}),
        ('a,b\n"x,y\n', {"quote": False}, {"a": ['"x'], "b": ["y"]}),
        ('a,b\n"x\\"y",z\n', {"escape": "\\"}, {"a": ['x"y'], "b": ["z"]}),
        ("a,b\n,\n1,2\n", {"keep_blank_rows": True}, {"a": [None, 1], "b": [None, 2]}),
        ("a,b\n-,-\n1,NA\n", {"null_values": ["-"]}, {"a": [None, 1], "b": [None, "NA"]}),
        ("a\nyes\nno\n", {"true_values": ["yes"], "false_values": ["no"]}, {"a": [True, False]}),
        ("a\n03/04/2025\n", {"date_formats": ["%d/%m/%Y"]}, {"a": [date(2025, 4, 3)]}),
        ("a\n1\n", {"column_types": {"a": "string"}}, {"a": ["1"]}),
        ("a\nШлюз\n".encode("cp1251"), {"encoding": "cp1251"}, {"a": ["Шлюз"]}),
        ('a\tb\n"Hi" she said\t5" disk\n', {}, {"a": ['"Hi" she said'], "b": ['5" disk']}),
        (",a\n0,x\n", {}, {"column_0": [0], "a": ["x"]}),
        ("a,b\n", {}, {"a": [], "b": []}),
        ("", {}, {}),
    ],
)
def test_options_and_layouts(read, content, options, expected):
    assert read(content, **options).to_pydict() == expected


def test_schema_is_applied_to_the_text(read):
    types = {"a": pa.string(), "b": pa.int8(), "c": pa.decimal128(5, 2), "d": pa.list_(pa.float32(), 2)}
    table = read('a,b,c,d,e\n1.50,007,0.10,"[1, 2.5]",3\n', schema=types | {"elsewhere": pa.int8()})
    assert table.schema == pa.schema(types | {"e": pa.int64()})
    assert table.to_pylist() == [{"a": "1.50", "b": 7, "c": Decimal("0.10"), "d": [1, 2.5], "e": 3}]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ('a,b\n"x\ny",1\n\n1,2,3\n', {}, r"t\.csv, line 5: 3 value"),
        ("a,b\n" + "abcde,1\n" * MANY + "x\n", {}, f"line {MANY + 2}: 1 value"),
        ('a,b\nx,1\ny,"cut\nshort', {}, "line 3: a quote is never closed"),
        ('a,b\nx,"open\ny,"next"\n', {}, "line 2: a quoted value has text after"),
        ("a,b\né,1\n".encode() + b"\xff,2\n", {}, "line 3: this is not utf-8"),
        ("5.1,3.5,x\n4.9,3.0,y\n", {}, "line 1: .*'header': False"),
        ("a,b\n\n,\nx,1\ny,300\n", {"schema": {"b": pa.int8()}}, "line 5: '300' in 'b'"),
        ("a\n1e99\n", {"schema": {"a": pa.float32()}}, "line 2: '1e99' .* too large"),
        ("a\n31/02/2025\n", {"schema": {"a": pa.date32()}, "date_formats": ["%d/%m/%Y"]}, "line 2: '31/02"),
        ("a,b\nx,1\n" + "y" * 200 + ",2\n", {"max_row_bytes": 100}, "line 3: .*max_row_bytes"),
        (gzip.compress(b"a\n" * 5000, mtime=0), {"max_decompressed_bytes": 999}, "max_decompressed_bytes"),
        (CLEAN, {"sep": ";"}, "no key 'sep'.*delimiter"),
        (CLEAN, {"delimiter": "::"}, "one ASCII character"),
        (CLEAN, {"column_types": {"zap": "string"}}, "lacks .*zap"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_bad_csv(read, tmp_path, content, options, message):
    with pytest.raises(ValueError, match=message):
        read(content, **options)
    assert not list(tmp_path.glob("cache/text/*.[ap]*"))


@quick
@given(st.lists(st.tuples(*[st.text('a é,;"\n\r\\', max_size=6)] * 2), max_size=30), st.sampled_from(["\n", "\r\n"]))
def test_csv_round_trip_wherever_it_is_cut(read, monkeypatch, rows, newline):
    monkeypatch.setattr(stream, "BLOCK", 7)
    out = io.StringIO()
    csv.writer(out, lineterminator=newline, quoting=csv.QUOTE_ALL).writerows([("a", "b"), *rows])
    table = read(out.getvalue(), schema={"a": pa.string(), "b": pa.string()}, max_row_bytes=50)
    assert list(zip(*table.to_pydict().values())) == rows


@pytest.mark.parametrize("delimiter", [",", "\t"])
@pytest.mark.parametrize("shift", range(8))
def test_a_cut_beside_a_quote_is_not_bad_quoting(read, delimiter, shift):
    short = f"{'a' * (shift + 1)}{delimiter}b\n" + f'"x"{delimiter}"y"\n' * 9000  # Cut by the layout's sample.
    assert read(short)["b"].to_pylist() == ["y"] * 9000
    value = "a" * shift + 'ab "c"' * 150_000  # Cut by the end of a block.
    assert read(f'a{delimiter}b\nx{delimiter}"' + value.replace('"', '""') + '"\n')["b"].to_pylist() == [value]


@pytest.mark.parametrize(
    "content",
    [
        LINES,
        LINES.replace("\n", "\r\n\r\n").encode("utf-16"),
        json.dumps(ROWS),
        LINES.replace("\n", " ", 1),
        LINES.replace("\n", "\n\ufeff", 1),
        json.dumps(ROWS, indent=2).encode("utf-8-sig"),
        "".join(json.dumps(row, indent=2) for row in ROWS),
    ],
)
def test_json_in_either_form(read, content):
    assert read(content, "t.json").to_pylist() == ROWS


def test_json_fields_appear_and_widen_late(read):
    early = '{"n":1,"u":1,"d":"2025-01-02","s":{"a":[]}}\n'
    table = read(
        early * 5000 + f'{{"n":NaN,"u":{2**64 - 1},"d":"soon","s":{{"a":[null,2],"b":1}},"z":true}}', "t.jsonl"
    )
    first, last = table.take([0, 5000]).to_pylist()
    assert first == {"n": 1, "u": 1, "d": "2025-01-02", "s": {"a": [], "b": None}, "z": None}
    assert math.isnan(last.pop("n"))
    assert last == {"u": 2**64 - 1, "d": "soon", "s": {"a": [None, 2], "b": 1}, "z": True}


def test_schema_settles_json(read):
    types = {"a": pa.string(), "m": pa.map_(pa.string(), pa.int8()), "d": pa.date32(), "v": pa.list_(pa.float32(), 2)}
    rows = '{"a":1.50,"m":{"x":1},"d":"2025-01-02","v":[1,2]}\n{"a":{"k":[1]},"m":{}}\n{"a":"007"}'
    table = read(rows, "t.jsonl", types)
    assert table.schema == pa.schema(types)
    assert table.to_pydict() == {
        "a": ["1.50", '{"k": [1]}', "007"],
        "m": [[("x", 1)], [], None],
        "d": [date(2025, 1, 2), None, None],
        "v": [[1, 2], None, None],
    }


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"a":{"b":1}}\n\n{"a":{"b":"x"}}\n{"a":null}', r"t\.json, line 3: field 'a.b' holds both"),
        ('{"a":1}\n' * 2048 + '{"a":"x"}', "line 2049: field 'a' is string here"),
        (f'{{"a":0.5}}\n{{"a":{2**53 + 1}}}', f"line 2: no number type holds both {2**53 + 1}"),
        (f'{{"a":{2**53 + 1}}}\n' + '{"a":1}\n' * 3000 + '{"a":0.5}', f"line 1: {2**53 + 1} in 'a'"),
        (f'{{"a":{10**30}}}', "no number type"),
        ('{"a":1}\n{"a":1,}\n{"a":2}', "line 2: invalid JSON"),
        ('{"a":"x"}\n{"a":"y}\n{"a":"z"}\n', "line 2: invalid JSON"),
        ('{"a":1}\n{"a":[1,', "line 2: .*truncated"),
        ('[{"a":1},\n{"a":2}', "never closed"),
        ('[{"a":1}]\n[{"a":2}]', "line 2: there is more"),
        ('{"a":1}\nnull\n{"a":2}', "line 2: each row must be a JSON object"),
        ("[[1,2]]", "each row must be a JSON object"),
        ('{"a":1,"a":2}', "repeats a key"),
        ('{"a":"\\ud83d"}', "surrogate"),
        ('{"a":1}\n{"a":' + "[" * 100_000 + "]" * 100_000 + "}", "line 2: .*nested more than 60"),
        ('{"a":1}\n{"b":' + "[" * 60 + "]" * 60 + "}\n", "line 2: .*nested more than 60"),
        ('{"a":1}\n{"a":2}{"a":"x"}\n', "line 2: field 'a' holds both"),
        ('{"a":{' + ",".join(f'"{key}":1' for key in range(10_001)) + "}}", "max_fields"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_json(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content, "t.json")


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("ending", [True, False])
def test_plain_text_has_a_row_for_each_line(tmp_path, monkeypatch, newline, ending):
    monkeypatch.setattr(stream, "BLOCK", 7)
    lines = ["14/03/2024", "", '"a", b\t7 ', "é\u2028\x0c", "007"]
    content = (newline.join(lines) + newline * ending).encode("utf-8-sig")
    (tmp_path / "t.txt.gz").write_bytes(gzip.compress(content))
    assert read_source(tmp_path / "t.txt.gz", format="text").to_pydict() == {"text": lines}
    with pytest.raises(ValueError, match=r"line 3: .*max_row_bytes"):
        (tmp_path / "long.txt").write_text(f"a\nb\n{'c' * 50}\nd")
        read_source(tmp_path / "long.txt", format="text", format_options={"max_row_bytes": 20})


def test_json_at_the_nesting_limit(read):
    row = '{"a":' + "[" * 59 + "1" + "]" * 59 + "}"
    assert read(row, "t.json").to_pylist() == [json.loads(row)]


WORDS = st.none() | st.text('a"\\{}[],\né', max_size=5)
NESTED = st.fixed_dictionaries({"s": WORDS, "l": st.none() | st.lists(st.none() | st.integers(-9, 9), max_size=3)})


@quick
@given(st.lists(st.fixed_dictionaries({"w": WORDS, "n": st.none() | NESTED}), max_size=12), st.booleans())
def test_json_round_trip_wherever_it_is_cut(read, monkeypatch, rows, array):
    monkeypatch.setattr(stream, "BLOCK", 7)
    monkeypatch.setattr("arrowpipes._formats.text.json_split.BLOCK", 40)
    content = json.dumps(rows, indent=1) if array else "\n".join(map(json.dumps, rows))
    assert read(content, "t.json").to_pylist() == rows


def test_batches_are_about_a_megabyte_and_the_same_after_eviction(copy):
    path = Path(copy("a,b\n" + "1,2\n" * 400_000))
    before = path.read_bytes()
    reader = pa.ipc.open_file(before)
    assert all(0.5e6 < reader.get_batch(index).nbytes < 1.6e6 for index in range(reader.num_record_batches - 1))
    assert reader.num_record_batches > 4
    path.unlink()
    assert Path(copy(None)).read_bytes() == before


def test_copy_matches_the_golden_file(read):
    golden = pa.ipc.open_file(GOLDEN / f"text-copy-v{cache.VERSION}.arrow").read_all()
    assert read((GOLDEN / "text-copy.csv").read_bytes()).equals(golden)


def test_a_copy_of_version_2_is_used_unless_it_would_now_be_read_otherwise(copy, tmp_path):
    def planted(name, content, write):
        (tmp_path / name).write_bytes(content)
        identity = file_at(tmp_path / name), format_by_name(name), Options.checked({}), {}
        return cache.fetch(cache.keys_of(*identity)[1], write)

    golden = partial(shutil.copy, GOLDEN / "text-copy-v2.arrow")
    assert planted("t.csv", (GOLDEN / "text-copy.csv").read_bytes(), golden) == copy(None)
    row = {"messages": [{"role": "user", "content": [{"text": "Hi"}]}]}
    as_structs = partial(feather.write_feather, pa.Table.from_pylist([row] * 2), compression="uncompressed")
    assert planted("t.jsonl", json.dumps([row] * 2).encode(), as_structs) != copy(None, "t.jsonl")


def test_copy_is_reused_until_an_input_changes(copy):
    first = copy(CLEAN)
    made = os.stat(first).st_mtime_ns
    assert (copy(None), os.stat(first).st_mtime_ns) == (first, made)
    others = {copy(None, header=True), copy(None, schema={"id": pa.int8()}), copy(CLEAN.replace("1", "3"))}
    assert len(others | {first}) == 4


def test_file_without_a_stamp_is_known_by_its_content(copy, tmp_path):
    paths = set()
    for content in ("a\n1\n", "a\n2\n"):
        (tmp_path / "u.csv").write_text(content)
        file = file_at(tmp_path / "u.csv")
        paths.add(arrow_copy(File(file.store, file.path, file.size, ""), "csv", None, None))
    assert len(paths) == 2


def test_concurrent_readers_parse_once(copy, tmp_path, monkeypatch):
    calls, real = [], convert.convert
    monkeypatch.setattr(convert, "convert", lambda *args: (calls.append(1), real(*args)))
    (tmp_path / "t.csv").write_text("a,b\n" + "1,2\n" * MANY)
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(copy, [None] * 4))) == len(calls) == 1


def test_unwritable_cache(copy, tmp_path, monkeypatch):
    (tmp_path / "blocked").touch()
    monkeypatch.setenv("ARROWPIPES_CACHE", str(tmp_path / "blocked"))
    with pytest.raises(OSError, match="Set ARROWPIPES_CACHE"):
        copy(CLEAN)
    monkeypatch.delenv("ARROWPIPES_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "blocked"))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    assert Path(copy(CLEAN)).parents[1] == tmp_path / f"arrowpipes-{os.getuid()}"


@pytest.mark.parametrize(
    ("name", "content", "doubt"),
    [
        ("t.json", '{"data":[{"a":1},{"a":2}]}', "single object"),
        ("t.csv", "a\nx\nTotal\n", "last row starts with 'Total'"),
        ("t.csv", "a,a\nx,y\n", "is named 'a_1'"),
    ],
)
def test_doubts_are_announced(read, name, content, doubt):
    with pytest.warns(UserWarning, match=doubt):
        read(content, name)
