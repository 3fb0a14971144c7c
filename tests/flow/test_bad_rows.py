"""Errors in users' functions, and on_error="skip" for functions, chats and lines of text."""

import gzip
import json
import logging
import re
import traceback
import warnings

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from media_helpers import saved
from tokenizer_helpers import TEMPLATE, wrapped_tokenizer

from arrowpipes import ArrowLoader, ArrowReader

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
ROWS = 3000
GOOD = [row for row in range(ROWS) if row % 97]
SKIP = {"on_error": "skip"}


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def numbers(rows=ROWS, **options):
    pq.write_table(pa.table({"id": range(rows)}), "numbers.parquet", row_group_size=500)
    return ArrowReader("numbers.parquet", **options)


def inverse(table):
    return {"id": table["id"], "y": [1 / (row % 97) for row in table["id"].to_pylist()]}


def ids_of(batches):
    return [row for batch in batches for row in batch["id"].to_pylist()]


@pytest.mark.parametrize("stage", ["arrow_map", "arrow_filter"])
def test_an_error_keeps_its_type_and_names_each_file(stage):
    pq.write_table(pa.table({"id": [1, 2, 3]}), "a.parquet")
    pq.write_table(pa.table({"id": [0]}), "b.parquet")
    with pytest.raises(ZeroDivisionError) as caught:
        list(getattr(ArrowReader("*.parquet").arrow_batch(4), stage)(inverse))
    (note,) = caught.value.__notes__
    assert re.search(rf"{stage}\(inverse\) .*a.parquet, rows 0 to 2, .*b.parquet, row 0\.", note)


@pytest.mark.parametrize("batch_first", [False, True])
def test_only_the_rows_that_fail_are_left_out_and_each_is_told(batch_first, caplog):
    pipe = (numbers().arrow_batch(64) if batch_first else numbers()).arrow_map(inverse, **SKIP)
    with caplog.at_level(logging.INFO, "arrowpipes.skipped"), pytest.warns(match="parquet, row 0: ZeroDivisionError"):
        table = pa.concat_tables(pipe)
    assert table.to_pydict() == {"id": GOOD, "y": [1 / (row % 97) for row in GOOD]}
    assert pipe.failures == ROWS - len(GOOD)
    assert [int(re.search(r"row (\d+)", each)[1]) for each in caplog.messages] == list(range(0, ROWS, 97))


def test_a_function_that_changes_the_number_of_rows_may_skip_too():
    def twice(table):
        return {"id": [row for row in inverse(table)["id"].to_pylist() for _ in range(2)]}

    assert ids_of(numbers().arrow_map(twice, keeps_rows=False, **SKIP)) == sorted(2 * GOOD)


def noisy(table, rng):
    return {**inverse(table), "noise": rng.random(len(table))}


def backwards(table):
    return pa.table(inverse(table)).sort_by([("id", "descending")])


@pytest.mark.parametrize("function", [noisy, backwards])
def test_a_resume_is_exact_also_on_more_ranks(function):
    def loader(**place):
        pipe = ArrowReader("numbers.parquet", **place).arrow_shuffle().arrow_map(function, **SKIP).arrow_batch(50)
        return ArrowLoader(pipe, uneven="ignore")

    numbers()
    whole = list(loader())
    first, resumed = loader(), loader()
    seen = [batch for _, batch in zip(range(27), first)]
    state = json.loads(json.dumps(first.state_dict()))
    resumed.load_state_dict(state)
    assert seen + list(resumed) == whole
    for rank in range(3):
        part = loader(rank=rank, world_size=3)
        part.load_state_dict(state)
        seen += part
    assert sorted(ids_of(seen)) == GOOD


def every_fourth(table):
    if pc.any(pc.equal(pc.bit_wise_and(table["id"], 3), 0)).as_py():
        raise KeyError("a bug")
    return table


def test_too_many_failures_are_an_error():
    with pytest.raises(ValueError, match=r"over 10%.*row 0: KeyError: 'a bug'.*max_failed="):
        list(numbers(1000).arrow_map(every_fourth, **SKIP))
    assert len(ids_of(numbers(999).arrow_map(every_fourth, **SKIP))) == 749
    assert len(ids_of(numbers(1000).arrow_map(every_fourth, max_failed=0.25, **SKIP))) == 750
    with pytest.raises(ValueError, match="from 0 to 1"):
        numbers().arrow_map(every_fourth, max_failed=10, **SKIP)


@pytest.mark.parametrize("on_error", ["skip", "null"])
def test_too_many_files_that_cannot_be_decoded_are_an_error(on_error):
    files = [saved(np.zeros((1, 1), np.uint8))] * 3 + [b"not found"]
    rows = ArrowReader(pa.table({"a": files * 250, "b": files * 250}))
    with pytest.raises(ValueError, match=r"250 of 1,000 rows .*over 10%.*max_failed="):
        list(rows.arrow_decode(["a", "b"], on_error=on_error))
    kept = pa.concat_tables(rows.arrow_decode(["a", "b"], on_error=on_error, max_failed=0.25))
    assert len(kept.drop_null()) == 750


def test_workers_count_their_failures_together():
    with pytest.raises(ValueError, match="over 10%") as caught:
        list(ArrowLoader(numbers(1200).arrow_map(every_fourth, **SKIP).arrow_batch(100), num_workers=2))
    traceback.clear_frames(caught.tb)  # workers that are left to the garbage collector take seconds to end


def test_a_cache_keeps_the_rows_that_passed():
    pipe = numbers().arrow_map(inverse, **SKIP).arrow_cache("cache", key="1")
    assert ids_of(pipe) == ids_of(pipe) == GOOD


def test_windows_in_which_every_row_fails():
    def late(table):
        assert table["id"][0].as_py() >= 40
        return {"id": table["id"], "y": table["id"]}

    pipe = numbers(100).arrow_map(late, rows=16, **SKIP)
    assert pipe.schema.names == ["id", "y"]
    assert [row for batch in pipe.arrow_batch(8).arrow_to_tensor() for row in batch["y"].tolist()] == [*range(40, 100)]


def test_chats_that_the_template_refuses():
    tokenizer = wrapped_tokenizer(
        "{% if messages[0].role != 'user' %}{{ raise_exception('no') }}{% endif %}" + TEMPLATE
    )
    chats = [
        [{"role": "user" if row % 7 else "robot", "content": f"say {row}"}, {"role": "assistant", "content": "yes"}]
        for row in range(40)
    ]
    table = pa.table({"id": range(40), "messages": chats})
    pq.write_table(table, "chats.parquet")
    with pytest.raises(ValueError, match="row 0"):
        list(ArrowReader("chats.parquet").arrow_tokenize(tokenizer, "messages"))
    pipe = ArrowReader("chats.parquet").arrow_tokenize(tokenizer, "messages", **SKIP)
    with pytest.warns(match="chats.parquet, rows 7, 14, 21, 28, 35"):
        found = pa.concat_tables(pipe)
    clean = ArrowReader(table.take([row for row in range(40) if row % 7])).arrow_tokenize(tokenizer, "messages")
    assert found.to_pylist() == pa.concat_tables(clean).to_pylist()
    assert pipe.failures == 6


BAD_JSON = [
    *(b'{"id": 1, "text": "cut', b'{"id": {"x": 1}', b"[INFO] started", b'{"id": 1,}', b'{"id": [1], "text": "x"}'),
    *(b'{"id": 1, "text": "\xe2\x82"}', b'{"id":', b'{"id":' + b"[" * 3000 + b"}", b"\0\0\0"),
]
BAD_CSV = [b"1,a,b", b"1", b'1,"a"b', b"one,a", b"1,\xe2\x82", b'1,"never closed']


@pytest.mark.parametrize("rows", [300, 60_000])
@pytest.mark.parametrize("ending", [b"\n", b"\r\n"])
@pytest.mark.parametrize("name", ["a.jsonl", "a.csv"])
def test_bad_lines_are_left_out_and_told_to_every_reader(name, ending, rows, caplog):
    is_csv = name == "a.csv"
    good = '{0},"é, {0} and more words"' if is_csv else '{{"id": {0}, "text": "é, {0} and more words"}}'
    lines = [b"id,text"] * is_csv + [good.format(row).encode() for row in range(rows)]
    bad = BAD_CSV if is_csv else BAD_JSON
    places = [3 + number * rows // len(bad) for number in range(len(bad))]
    for place, line in zip(places, bad):
        lines.insert(place, line)
    lines.append(lines[-1][:-3])  # as a killed writer leaves it
    with open(name, "wb") as file:
        file.write(ending.join(lines))
    options = {"column_types": {"id": "int64"}} if is_csv else {}
    for _ in range(2):
        caplog.clear()
        with caplog.at_level(logging.INFO, "arrowpipes.skipped"), pytest.warns(match=f"skipped {len(bad) + 1} bad"):
            reader = ArrowReader(name, format_options={**options, **SKIP})
        assert [int(re.search(r"line (\d+)", each)[1]) - 1 for each in caplog.messages] == [*places, len(lines) - 1]
    assert len(reader.arrow_batch(1)) == rows
    expected = {"id": list(range(rows)), "text": [f"é, {row} and more words" for row in range(rows)]}
    assert pa.concat_tables(reader).to_pydict() == expected
    with pytest.raises(ValueError, match=f"{name}, line"):
        ArrowReader(name, format_options=options)


@pytest.mark.parametrize("text", ['[{"a": 1},\n{"a": 2}]', '{\n "a": 1\n}\n{\n "a": 2\n}', '{"a": 1} {"a": 2}'])
def test_skipping_loses_nothing_of_sound_json(text):
    with gzip.open("a.json.gz", "wt") as file:
        file.write(text)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert ArrowReader("a.json.gz", format_options=SKIP).peek()["a"].to_pylist() == [1, 2]


def test_a_column_that_is_not_read_costs_no_row():
    with open("a.jsonl", "w") as file:
        file.write('no\n{"id": 0, "x": 1}\n{"id": 1, "x": [2]}\n')
    assert ids_of(ArrowReader("a.jsonl", columns=["id"], format_options=SKIP)) == [0, 1]


def test_the_share_of_bad_lines_is_that_of_all_files():
    for name, text in [("a", '{"id": 1}\n' * 800), ("b", "no\n" * 200)]:
        with open(f"{name}.jsonl", "w") as file:
            file.write(text)
    with pytest.raises(ValueError, match=r"200 of 1,000 rows .*b.jsonl, line 1.*max_failed"):
        ArrowReader("*.jsonl", format_options=SKIP)
    assert len(ids_of(ArrowReader("*.jsonl", format_options={"max_failed": 0.2, **SKIP}))) == 800


@pytest.mark.parametrize("workers", [0, 2])
def test_skipped_lines_count_beside_the_rows_that_a_stage_skips(workers):
    with open("a.jsonl", "w") as file:
        file.write('{"id": 0}\nno\n{"id": 1}\n{"id": 2}\n{"id"\n')
    with open("b.csv", "w") as file:
        file.write("id,x\n3,a\n4\n5,b\n")
    reader = ArrowReader(["a.jsonl", "b.csv"], columns=["id"], format_options=SKIP)
    assert reader.failures == reader.arrow_mux(reader.arrow_shuffle()).failures == 3
    pipe = reader.arrow_map(inverses, on_error="skip").arrow_batch(2)
    loader = ArrowLoader(pipe, num_workers=workers)
    for epoch in (1, 2):
        list(loader)
        assert (loader.stats().rows, loader.stats().failures, pipe.failures) == (4, 3 + 1, 3 + epoch)


def inverses(table):
    return {"y": [1 / each for each in table["id"].to_pylist()]}
