"""Ordinary text files that can be read in two ways: the right rows, or a message that names the option."""

import json
import warnings
from datetime import date, datetime

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from arrowpipes import ArrowReader
from arrowpipes._formats.text import convert

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
LONG = "some words " * 25  # 5,000 of them fill more than the first piece.


@pytest.fixture
def read(tmp_path):
    def read(content, name="t.csv", reader=None, **options):
        path = tmp_path / name
        if not path.exists() or path.read_bytes() != content.encode():
            path.write_bytes(content.encode())
        pipe = ArrowReader(path, format_options=options or None, **reader or {})
        return pa.concat_tables(pipe).to_pydict()

    return read


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("before", [0, 5000])
def test_a_quote_that_joins_rows_of_a_tsv_is_refused(read, before, newline):
    lines = ["x\ts", *["0\t" + LONG] * before, '1\t"It began', "2\tand went on", '3\tand ended."', "4\tNext.", ""]
    content = newline.join(lines)
    with pytest.raises(ValueError, match=f"a quote joins line {before + 2} .*'quote': False"):
        read(content, "t.tsv")
    assert read(content, "t.tsv", quote=False)["x"][before:] == [1, 2, 3, 4]
    assert read(content, "t.tsv", quote='"')["x"][before:] == [1, 4]


@pytest.mark.parametrize("between", [0, 5000])
def test_one_row_that_needs_its_quotes_settles_them_for_the_others(read, between):
    like_rows = "def f():\n\treturn 1"
    code = [like_rows, "import os\nimport re", *[LONG] * between, like_rows]
    frame = pd.DataFrame({"id": range(len(code)), "code": code})
    assert read(frame.to_csv(sep="\t", index=False), "t.tsv") == frame.to_dict("list")


def test_a_tsv_value_may_hold_a_line_break(read):
    assert read('x\ts\n1\t"two\nlines"\n', "t.tsv") == {"x": [1], "s": ["two\nlines"]}


@pytest.mark.parametrize(
    ("before", "rows"),
    [
        (0, [['"never closed', "b"], ["c", "d"]]),
        (0, [["a", '"never closed']]),
        (0, [['"opens here', "b"], ["c", 'closes there"']]),
        (5000, [['"Hi" she said', "b"]]),
    ],
)
def test_tsv_quotes_that_do_not_pair_up_are_characters(read, before, rows):
    content = "a\tb\n" + f"ab\t{LONG}\n" * before + "".join("\t".join(row) + "\n" for row in rows)
    with pytest.warns(UserWarning, match=f"quotes don't pair up from line {before + 2} on"):
        found = read(content, "t.tsv")
    assert [list(row) for row in zip(found["a"], found["b"])][before:] == rows
    with pytest.raises(ValueError, match="quote"):
        read(content, "t.tsv", quote='"')


def test_a_tsv_that_is_cut_inside_a_quote_is_refused(read):
    with pytest.raises(ValueError, match=r"line 3: .*truncated"):
        read('a\tb\nx\ty\nz\t"cut sh', "t.tsv")


@pytest.mark.parametrize("mark", [";", "|", "\t", ","])
@pytest.mark.parametrize("cells", [["fine", "a# b"], ["a#b"], ["a#b", "c", "d", "e#f"], ["a", "b", "c#d", "e#f"]])
def test_one_column_is_not_split(read, mark, cells):
    cells = [cell.replace("#", mark) for cell in cells]
    assert read("\n".join(["x", *cells, ""]), "t.tsv" if mark == "," else "t.csv") == {"x": cells}


def test_one_column_or_a_title(read):
    with pytest.warns(UserWarning, match=r"as a title.*only column, set \['delimiter'\]"):
        assert read("x\na;b\nc;d\n") == {"a": ["c"], "b": ["d"]}
    assert read("x\na;b\nc;d\n", delimiter=",") == {"x": ["a;b", "c;d"]}
    with pytest.warns(UserWarning, match="read as one column.*'delimiter': ';'"):
        assert read("x\na;b\nc;d\ne;f\ng;h;i\n") == {"x": ["a;b", "c;d", "e;f", "g;h;i"]}


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('"x","y"\n"1",5,0.5\n"2",6,1.5\n', {"column_0": [1, 2], "x": [5, 6], "y": [0.5, 1.5]}),
        ('"x"\t"y"\n"a"\t"p"\t"q"\n', {"column_0": ["a"], "x": ["p"], "y": ["q"]}),
        ('"x"\n"a",5\n"b",6\n', {"column_0": ["a", "b"], "x": [5, 6]}),
    ],
)
def test_a_header_that_is_one_name_short(read, content, expected):
    with pytest.raises(ValueError, match=r"row names.*'row_names': True"):
        read(content)
    assert read(content, row_names=True) == expected
    if len(expected) > 2:
        assert read(content, column_names=list(expected)) == expected


UNREADABLE = [
    '[[0, 4, "place"]]',
    '{"k": 1, "k": 2}',
    '"\\ud83d"',
    "1e999",
    str(10**30),
    "{" + ",".join(f'"{key}": 1' for key in range(10_001)) + "}",
]


@pytest.mark.parametrize("value", UNREADABLE, ids=lambda value: value[:12])
def test_a_json_field_that_is_not_read_does_not_stop_the_read(read, value):
    content = '{"x": 1, "y": 0}\n' * 2050 + f'{{"x": 2, "y": 1, "other": {value}}}\n'
    with pytest.raises(ValueError, match=r"line 20\d\d"):
        read(content, "t.jsonl")
    assert read(content, "t.jsonl", {"columns": ["x"]}) == {"x": [1] * 2050 + [2]}
    assert read(content, "t.jsonl", {"columns": ["x"], "filter": pc.field("y") == 1}) == {"x": [2]}
    assert read(content, "t.jsonl", {"schema": pa.schema({"y": pa.int8()})}) == {"y": [0] * 2050 + [1]}


def test_the_fields_that_are_read_are_checked_and_widened_as_ever(read, monkeypatch):
    early = '{"x": 1, "s": {"a": 1}, "other": [1, "a"]}\n' * 4100
    found = read(early + '{"x": 0.5, "s": {"b": 2}}\n', "t.jsonl", {"columns": ["x", "s"]})
    assert (found["x"][-2:], found["s"][-2:]) == ([1, 0.5], [{"a": 1, "b": None}, {"a": None, "b": 2}])
    for late, problem in [
        ('{"x": "a"}', "field 'x'"),
        ('{"x": 1, "x": 2}', "repeats a key"),
        ('{"z": [,]}', "invalid"),
    ]:
        with pytest.raises(ValueError, match=f"line 4101: .*{problem}"):
            read(early + late, "t.jsonl", {"columns": ["x"]})
    assert read(early, "t.jsonl", {"columns": ["x"]}) == {"x": [1] * 4100}
    monkeypatch.setattr(convert, "convert", lambda *_, **__: pytest.fail("parsed again"))
    assert read(early, "t.jsonl", {"columns": ["x"]}) == {"x": [1] * 4100}


TABLE = {"x": [1, 2, 3], "y": ["a", None, "c"]}


@pytest.mark.parametrize("orient", ["lists", "columns", "index", "split", "table"])
def test_a_table_in_one_json_object(read, orient):
    frame = pd.DataFrame(TABLE)
    if orient == "lists":
        content, orient = json.dumps(TABLE), "columns"
    else:
        content = frame.to_json(orient=orient, **({"index": False} if orient == "table" else {}))
    with pytest.raises((UserWarning, ValueError), match=f"'orient': '{orient}'"):
        read(content, "t.json")
    assert read(content, "t.json", orient=orient) == TABLE
    if orient != "table":
        labelled = frame.set_axis(["p", "q", "r"]).to_json(orient=orient)
        assert read(labelled, "t.json", orient=orient) == {"index": ["p", "q", "r"], **TABLE}


def test_one_json_row_of_lists(read):
    assert read('{"x": [1, 2], "y": [3]}', "t.json") == {"x": [[1, 2]], "y": [[3]]}
    assert read('{"x": [1, 2]}', "t.json", orient="records") == {"x": [[1, 2]]}
    assert read('{"x": [1, 2]}\n{"x": [3, 4]}', "t.json") == {"x": [[1, 2], [3, 4]]}
    with pytest.raises(ValueError, match=r"t\.json, line 1: .*'columns' needs lists of one length"):
        read('{"x": [1, 2], "y": [3]}', "t.json", orient="columns")


@pytest.mark.parametrize(
    "spelling",
    [
        *("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y", "%Y/%m/%d", "%Y.%m.%d", "%d %b %Y", "%d-%b-%Y", "%d%b%Y"),
        *("%B %d, %Y", "%A, %d %B %Y", "%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M:%S %p", "%b %d %Y, %H:%M:%S.%f"),
    ],
)
def test_dates_that_only_one_spelling_fits(read, spelling):
    moments = [datetime(2024, 3, 4, 0, 5), datetime(2024, 3, 14, 12, 0), datetime(1999, 12, 1, 23, 59)]
    content = "x,day\n0,NA\n" + "".join(f'1,"{each.strftime(spelling)}"\n' for each in moments)
    assert read(content)["day"] == [None, *(each if "%M" in spelling else each.date() for each in moments)]
    assert read(content, column_types={"day": "string"})["day"][1] == moments[0].strftime(spelling)


@pytest.mark.parametrize(("last", "first"), [("13/4/2025", date(2025, 4, 3)), ("4/13/2025", date(2025, 3, 4))])
def test_one_late_date_settles_the_order(read, last, first):
    found = read("day,s\n" + f"3/4/2025,{LONG}\n" * 5000 + f"{last},s\n")["day"]
    assert (found[0], found[-1]) == (first, date(2025, 4, 13))


@pytest.mark.parametrize(
    "cells",
    [["03/04/2025"], ["03/14/24"], ["14-Mar-24"], ["14/03/2024", "03/14/2024"], ["14/03/2024", "31/02/2024"]],
)
def test_dates_that_no_one_spelling_fits_stay_text(read, cells):
    content = "x,day\n" + "".join(f"1,{cell}\n" for cell in cells)
    with pytest.warns(UserWarning, match=f"'day' looks like dates, as in '{cells[0]}'.*date_formats"):
        assert read(content)["day"] == cells
    assert read(content, reader={"columns": ["x"]}) == {"x": [1] * len(cells)}


def test_day_first_settles_the_order(read):
    assert read("day\n03/04/2025\n", day_first=True) == {"day": [date(2025, 4, 3)]}
    assert read("day\n03/04/2025\n", day_first=False) == {"day": [date(2025, 3, 4)]}


def test_the_files_of_a_reader_agree_on_their_dates(tmp_path):
    def days(*cells):
        for number, cell in enumerate(cells):
            (tmp_path / f"{number}.csv").write_text(f"x,day\n1,{cell}\n")
        return pa.concat_tables(ArrowReader(tmp_path))["day"].to_pylist()

    assert days("03/04/2025", "13/04/2025", "2025-04-14") == [date(2025, 4, day) for day in (3, 13, 14)]
    assert days("04/03/2025", "04/13/2025", "") == [date(2025, 4, 3), date(2025, 4, 13), None]
    assert days("13/04/2025", "14/04/2025", "soon") == ["13/04/2025", "14/04/2025", "soon"]
    with pytest.warns(UserWarning, match="looks like dates"):
        assert days("03/04/2025", "13/04/2025", "04/13/2025") == ["03/04/2025", "13/04/2025", "04/13/2025"]


def test_dates_in_json_are_announced_too(read):
    with pytest.warns(UserWarning, match="date_formats"):
        read('{"day": "14/03/2024"}', "t.jsonl")
    found = read('{"day": "14/03/2024"}', "t.jsonl", date_formats=["%d/%m/%Y"], column_types={"day": "date32"})
    assert found == {"day": [date(2024, 3, 14)]}


def test_text_that_only_resembles_dates_is_left_alone(read):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        read("version,address,note\n1.2.10,10.11.12.13,see 14/03/2024\n2.0.1,10.0.0.1,none\n")


@pytest.mark.parametrize(
    "content",
    [
        "ham,See you\nspam,You won\nham,Late again\nham,Call me\n",
        "2024-01-31,rain\n2024-02-01,sun\n2024-02-02,fog\n2024-02-03,hail\n",
        "img_1.jpg\nimg_20.jpg\nimg_3.jpg\nimg_4.jpg\n",
        "Ada,1.5\nBob,\nCy,-3\nDi,4\n",
        "1,NA\n2,5\n3,6\n4,7\n",
    ],
)
def test_a_first_row_that_is_like_the_others_is_not_lost(read, content):
    with pytest.raises(ValueError, match=r"line 1: the first row has .*'header': False"):
        read(content)
    assert len(read(content, header=False)["column_0"]) == 4
    assert len(next(iter(read(content, header=True).values()))) == 3


@pytest.mark.parametrize(
    "content",
    [
        "label,text\nham,a\nlabel,text\nspam,b\nlabel,text\n",
        "word,day\nword,2024-01-01\nword,2024-01-02\n",
        "word,count\nword,1\nword,2\n",
        "country,2019,2020\nPeru,1,\nMali,,2\nChad,3,4\n",
        "q1,q2\nyes,no\nno,no\n",
    ],
)
def test_a_header_may_be_like_some_values(read, content):
    assert ",".join(read(content)) == content.splitlines()[0]


def test_a_declared_column_shows_the_header(read):
    content = "spam,text\nspam,You won\nham,Call me\nspam,Act now\n"
    assert read(content, column_types={"text": pa.string()})["spam"] == ["spam", "ham", "spam"]
