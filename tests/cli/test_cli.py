"""The command line, as its user sees it."""

import contextlib
import io
import json
import os
import re
import select
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import arrowpipes
from arrowpipes import ArrowReader
from arrowpipes._cli import main

UNRULY = "\x1b[2J\x1b]0;title\x07\x9b\u202e\r\n[bold]x[/bold]"
posix = pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal or signals")


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cli(capfd):
    def call(*argv, code=0):
        found = main(argv)
        out, err = capfd.readouterr()
        assert found == code, err
        return out, err

    return call


@pytest.fixture
def report(cli):
    return lambda *argv: json.loads(cli(*argv, "--json")[0])


@pytest.fixture
def data():
    table = pa.table({"id": range(300), "x": [[float(i)] * 3 for i in range(300)], "s": list(map(str, range(300)))})
    os.mkdir("data")
    pq.write_table(table[:250], "data/a.parquet", row_group_size=100)
    pq.write_table(table[250:], "data/b.parquet")
    return table


def write_arrow(table, path="data.arrow"):
    with pa.ipc.new_file(path, table.schema) as writer:
        writer.write_table(table)
    return path


def read(folder):
    return pa.concat_tables(ArrowReader(folder))


def png():
    Image.new("RGB", (4, 4)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def test_inspect_counts_rows_files_and_groups(data, report, cli):
    found = report("inspect", "data")
    assert (found["rows"], found["row_groups"], found["advice"], found["memory_mapped"]) == (300, 4, None, False)
    assert found["rows_per_group"] == {"min": 50, "median": 75, "max": 100}
    files = [(Path(each["name"]).name, each["rows"], each["row_groups"], each["bytes"]) for each in found["files"]]
    sizes = [os.path.getsize(f"data/{name}.parquet") for name in "ab"]
    assert files == [("a.parquet", 250, 3, sizes[0]), ("b.parquet", 50, 1, sizes[1])]
    text, err = cli("inspect", "data")
    assert re.search(r"Row groups +4, of 50 to 100 rows", text) and not err
    assert re.search(r"\nx +list<element: double> +float64\[batch, 3\] +yes\n", text)


CASES = {
    "number": (pa.array([1, 2], pa.int16()), "int16[batch]", True, None),
    "time": (pa.array([1, 2], pa.timestamp("ns")), "int64[batch]", True, None),
    "bool": (pa.array([True, False]), "bool[batch]", False, "bit-packed"),
    "text": (pa.array(["a", "b"]), "list of str", False, None),
    "null integer": (pa.array([None, 1]), "list of (int or None)", False, "fill_null"),
    "null float": (pa.array([1.0, None]), "float64[batch]", False, "nulls must be filled"),
    "dictionary": (pa.array([7, 7]).dictionary_encode(), "int64[batch]", False, "encoded"),
    "equal lists": (pa.array([[1, 2], [3, 4]]), "int64[batch, 2]", True, "differ in length"),
    "ragged": (pa.array([[1], [2, 3]]), "list of int64[*]", True, None),
    "fixed": (pa.array([[1, 2], [3, 4]], pa.list_(pa.float32(), 2)), "float32[batch, 2]", True, None),
    "tensor": (pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((2, 3, 4), "u1")), "uint8[batch, 3, 4]", True, None),
    "struct": (pa.array([{"a": 1, "b": "x"}] * 2), "{a: int64[batch], b: list of str}", False, None),
    "empty lists": (pa.array([[], []], pa.list_(pa.int8(), 0)), "int8[batch, 0]", None, None),
}


@pytest.mark.parametrize("case", CASES)
def test_inspect_tells_what_a_column_becomes(case, report):
    array, becomes, zero_copy, note = CASES[case]
    (column,) = report("inspect", write_arrow(pa.table({"c": array})))["columns"]
    assert (column["type"], column["becomes"], column["zero_copy"]) == (str(array.type), becomes, zero_copy)
    assert [note in each for each in column["notes"]] == [True] * bool(note)


def test_inspect_samples_across_small_groups(report):
    pq.write_table(pa.table({"c": [[1], [2, 3]], "n": [1, 2]}), "a.parquet", row_group_size=1)
    found = [(each["becomes"], each["zero_copy"]) for each in report("inspect", "a.parquet")["columns"]]
    assert found == [("list of int64[*]", True), ("int64[batch]", True)]


def test_inspect_goes_on_after_a_column_that_cannot_be_converted(report):
    late = pa.array([[("k", 2**62)]], pa.map_(pa.string(), pa.timestamp("s")))  # past Python's year 9999
    bad, good = report("inspect", write_arrow(pa.table({"bad": late, "good": [1]})))["columns"]
    assert bad["becomes"] is None and "fails" in bad["notes"][0]
    assert good["becomes"] == "int64[batch]"


def test_no_rows(cli):
    pq.write_table(pa.table({"id": pa.array([], pa.int64())}), "a.parquet")
    assert "no rows to convert" in cli("inspect", "a.parquet")[0]
    assert "Wrote 0 rows" in cli("convert", "a.parquet", "out")[0]
    assert "has no rows" in cli("bench", "a.parquet", code=1)[1]


def test_the_advice_is_the_shufflers_and_following_it_helps(report, cli):
    pq.write_table(
        pa.table({"id": range(4000), "label": [row // 8 for row in range(4000)]}), "a.parquet", row_group_size=100
    )
    with pytest.warns(UserWarning, match="Leave the buffer out") as heard:
        ArrowReader("a.parquet").arrow_shuffle(2)
    assert f"Advice: {heard[0].message}" in cli("inspect", "a.parquet", "--buffer-size", "2")[0]
    assert report("inspect", "a.parquet")["advice"] is None


def test_reader_options(report):
    os.mkdir("data")
    Path("data/train.txt").write_text("1\t2\n3\t4\n5\t6\n")
    Path("data/test.txt").write_text("7\t8\n")
    options = [r"delimiter=\t", "header=false", 'column_names=["a,b", "c"]', 'column_types={"a,b": "int8"}']
    flags = [f"--format-option={each}" for each in options]
    found = report("inspect", "data", "--format", "csv", "--split", "train", "--columns", '"a,b"', *flags)
    assert (found["rows"], [(each["name"], each["type"]) for each in found["columns"]]) == (3, [("a,b", "int8")])


def test_a_bad_file_is_skipped_only_on_request_and_aloud(data, cli):
    Path("data/c.parquet").write_bytes(b"PAR1 cut short")
    assert "c.parquet" in cli("convert", "data", "out", code=1)[1]
    assert not os.path.exists("out")
    out, err = cli("convert", "data", "out", "--skip-bad-files", "--json")
    assert [Path(name).name for name in json.loads(out)["skipped"]] == ["c.parquet"]
    assert re.fullmatch(r"arrowpipes: warning: .*c\.parquet.*\n", err)


@pytest.mark.parametrize("to", ["parquet", "arrow"])
def test_convert_keeps_rows_and_order(to, data, report):
    layout = ["--to", to, "--rows-per-group", "40", "--shard-mib", "0.004", "--compression", "zstd"]
    found = report("convert", "data/a.parquet", "data/b.parquet", "out", *layout)
    assert read("out").to_pydict() == data.to_pydict()
    files = sorted(Path("out").glob(f"*.{to}"))
    assert len(files) > 1 and [Path(each).name for each in found["files"]] == [each.name for each in files]
    assert (found["rows"], found["bytes"]) == (300, sum(each.stat().st_size for each in files))
    if to == "parquet":
        group = pq.read_metadata(files[0]).row_group(0)
        assert (group.num_rows, group.column(0).compression) == (40, "ZSTD")
    else:
        assert pa.ipc.open_file(files[0]).get_batch(0).num_rows == 40


def test_convert_shuffles_by_seed(data, cli):
    for folder, seed in ("a", "1"), ("b", "1"), ("c", "2"):
        assert cli("convert", "data", folder, "--shuffle", "--seed", seed)[1] == ""  # no bar outside a terminal
    a, b, c = map(read, "abc")
    assert a == b and a != c and a.to_pydict() != data.to_pydict()
    assert a.sort_by("id").to_pydict() == data.to_pydict()


def test_convert_overwrites_only_on_request(data, cli):
    Path("rows.jsonl").write_text('{"id": 7}\n')
    assert "Pass --overwrite" in cli("convert", "rows.jsonl", "data", code=1)[1]
    assert read("data").num_rows == 300
    cli("convert", "rows.jsonl", "data", "--overwrite")
    assert read("data").to_pylist() == [{"id": 7}]


def test_bench_counts_rows_not_batches_or_fields(report, cli):
    write_arrow(pa.table({"s": [{"a": 1, "b": 2}] * 70}))
    found = report("bench", "data.arrow", "--workers", "0,2", "--seconds", "0.2", "--batch-size", "7")
    assert [run["workers"] for run in found["runs"]] == [0, 2] and "arrow_shuffle" in found["pipe"]
    for run in found["runs"]:
        assert run["rows"] and run["rows"] % 7 == 0 and run["seconds"] >= 0.2
        assert run["rows_per_second"] == run["rows"] / run["seconds"] and run["stages"]["read"] > 0
    text = cli("bench", "data.arrow", "--workers", "0", "--seconds", "1e-9", "--batch-size", "7", "--no-shuffle")[0]
    assert "arrow_shuffle" not in text and re.search(r"\n +0 +[\d,]+ +[\d.]+ s +0\.10 +\w+\n", text)


def test_bench_says_if_the_native_core_is_missing(data, cli, monkeypatch):
    monkeypatch.setattr("arrowpipes._util.native.core", None)
    assert "native core is missing" in cli("bench", "data", "--workers", "0", "--seconds", "0.01")[0]


def test_media_columns(report, cli):
    features = {"huggingface": json.dumps({"info": {"features": {"photo": {"_type": "Image"}}}})}
    write_arrow(pa.table({"photo": [{"bytes": png(), "path": "a.png"}]}, metadata=features))
    assert "photo: Decode it with arrow_decode()" in cli("inspect", "data.arrow")[0]
    assert "arrow_decode" in report("bench", "data.arrow", "--decode", "--workers", "0", "--seconds", "0.01")["pipe"]


def test_an_error_in_a_worker_is_one_line(cli):
    write_arrow(pa.table({"photo": [png()] * 40 + [png()[:30]]}))
    err = cli("bench", "data.arrow", "--decode-columns", "photo", "--workers", "1", code=1)[1]
    assert re.fullmatch(r"arrowpipes: error: .*data\.arrow, row 40.*\n", err) and "Traceback" not in err


@pytest.mark.parametrize(
    ("line", "code", "words"),
    [
        ("", 2, "COMMAND"),
        ("look data", 2, "invalid choice"),
        ("convert data", 2, "DEST"),
        ("inspect data --format-option header", 2, "KEY=VALUE"),
        ("bench data --workers 1,x", 2, "whole number"),
        ("bench data --seconds nan", 2, "over 0"),
        ("inspect absent", 1, "no file or folder"),
        ("inspect data --columns idd", 1, "'idd'"),
        ("inspect data --format-option header=true", 1, "--format-option applies to"),
        ("inspect numbers.csv", 1, "Pass --format-option header=false if it is data, or header=true if"),
        ("inspect numbers.csv --format-option header=3", 1, "--format-option header must be"),
        ("inspect absent/split=train", 1, "split=train"),
        ("convert data numbers.csv", 1, "it is a file"),
        ("convert data out --compression rar", 1, "'rar'"),
        ("convert data out --seed 0", 1, "without --shuffle"),
        ("bench data --decode", 1, "with --decode-columns"),
        ("bench data --no-shuffle --buffer-size 5", 1, "no effect"),
    ],
)
def test_errors_are_one_line(line, code, words, data, cli):
    Path("numbers.csv").write_text("1,2\n3,4\n")
    out, err = cli(*line.split(), code=code)
    assert out == "" and re.fullmatch(r"arrowpipes: error: .*\n", err) and words in err


def test_traceback_on_request(cli):
    assert "Traceback (most recent call last)" in cli("inspect", "absent", "--traceback", code=1)[1]


def test_help_has_every_command_and_every_option_that_the_manual_names(cli):
    commands = ["inspect", "convert", "bench"]
    assert all(command in cli("--help")[0] for command in commands)
    helps = "".join(cli(command, "--help")[0] for command in commands)
    manual = (Path(__file__).parents[2] / "docs/command-line.md").read_text("utf-8")
    assert set(re.findall(r"--[a-z][a-z-]+", manual)) <= set(re.findall(r"--[a-z][a-z-]+", helps))


@posix
def test_text_from_files_is_printed_as_text(cli, report):
    table = pa.table({UNRULY: [None, 1], "nested": [{UNRULY: 1}] * 2, "名前": [1, 2]})
    path = write_arrow(table, "\x1b[31m\n.arrow")
    Path("\x1b[31m.parquet").write_bytes(UNRULY.encode())
    printed = [
        *cli("inspect", path),
        *cli("inspect", path, "--json"),
        *cli("inspect", path, "\x1b[31m.parquet", "--skip-bad-files"),
        *cli("convert", path, "\x1b[32m"),
        *cli("inspect", "\x1b[31m.parquet", "--traceback", code=1),
        *cli("inspect", path, UNRULY, code=1),
        *cli("inspect", path, "--\x1b[2J", code=2),
    ]
    assert "".join(printed).replace("\n", "").isprintable()
    assert r"\x1b[2J\x1b]0;title\x07\x9b\u202e\r\n[bold]x[/bold]" in printed[0] and "名前" in printed[0]
    assert report("inspect", path)["columns"][0]["name"] == UNRULY


def test_an_output_that_lacks_a_character_gets_its_escape():
    with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO(), "ascii")) as stream:
        assert main(["inspect", write_arrow(pa.table({"é": [1]}))]) == 0
    assert rb"\xe9" in stream.buffer.getvalue()


@posix
def test_convert_draws_a_bar_on_a_terminal(data):
    screen, terminal = os.openpty()
    with open(screen, "rb", 0) as shown, open(terminal, "w") as stream, contextlib.redirect_stderr(stream):
        assert main(["convert", "data", "out"]) == 0
        drawn = b""
        while select.select([shown], [], [], 0.2)[0]:
            drawn += shown.read(4096)
    assert re.search(rb"Converting \[ +\] 0%.*Converting \[#+\] 100%.*\r\x1b\[K$", drawn, re.DOTALL)


def test_the_installed_command_tells_its_version():
    done = subprocess.run([Path(sys.executable).with_name("arrowpipes"), "--version"], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, f"arrowpipes {arrowpipes.__version__}\n", "")


@posix
def test_a_closed_pipe_ends_it_quietly(data):
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "wb") as closed:
        command = [sys.executable, "-m", "arrowpipes", "inspect", "data"]
        done = subprocess.run(command, stdout=closed, stderr=subprocess.PIPE, timeout=120)
    assert (done.returncode, done.stderr) == (141, b"")


@posix
def test_ctrl_c_ends_it_and_its_workers_quietly(data):
    screen, terminal = os.openpty()
    command = [sys.executable, "-m", "arrowpipes", "bench", "data", "--workers", "2", "--seconds", "30"]
    child = subprocess.Popen(
        command,
        stdout=terminal,
        stderr=terminal,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job inherits "ignore"
    )
    os.close(terminal)
    with child, open(screen, "rb", 0) as shown:
        drawn = b""
        while b" left" not in drawn:  # the workers are delivering
            drawn += shown.read(4096)
        os.killpg(child.pid, signal.SIGINT)  # as a terminal does
        with contextlib.suppress(OSError):  # how Linux says that no process holds the terminal any more
            while more := shown.read(4096):
                drawn += more
    assert child.returncode == 130
    assert re.sub(rb"2 workers \[[# ]+\] \d+%(, [\w:, ]+ left)?|\r\x1b\[K", b"", drawn) == b""


def test_ctrl_c_leaves_no_half_written_folder(data, cli, monkeypatch):
    def interrupt(*args, **kwargs):
        raise KeyboardInterrupt

    monkeypatch.setattr(pq.ParquetWriter, "write_batch", interrupt)
    assert cli("convert", "data", "out", code=130) == ("", "")
    assert os.listdir() == ["data"]
