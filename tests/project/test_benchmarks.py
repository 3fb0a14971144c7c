"""The benchmarks compare like with like and report faithfully. Nothing here depends on a speed."""

import re
import runpy
from dataclasses import replace

import numpy as np
import psutil
import pytest

from benchmarks import catalog, charts, contenders, report, results, runner, tables, workloads
from benchmarks.__main__ import main
from benchmarks.measuring import counted
from benchmarks.model import SPEED, Case, Comparison, Suite, Target
from benchmarks.suites import accuracy, race, shuffle, waiting

PAGE = runner.ROOT / "docs" / "performance.md"
CASES = """
import pathlib, subprocess, sys, time

def echo(value):
    return {"rows_per_s": value}

def next_of(values, log):
    with open(log, "a+") as file:
        file.write("x")
        return {"rows_per_s": 60 // values[file.tell() - 1]}

def missing():
    import a_library_that_is_absent

def greedy():
    held = b"x" * (300 << 20)
    time.sleep(30)

def stuck(pid_file):
    child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(30)"])
    pathlib.Path(pid_file).write_text(str(child.pid))
    child.wait()
"""


@pytest.fixture
def case(tmp_path, monkeypatch):
    (tmp_path / "toy_cases.py").write_text(CASES)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    functions = runpy.run_path(str(tmp_path / "toy_cases.py"), run_name="toy_cases")
    return lambda name, **arguments: Case(functions[name], arguments)


def speeds(**values):
    return {label: {"rows_per_s": value} for label, value in values.items()}


def test_a_failed_case_gives_its_cause_and_the_others_still_run(case):
    cases = {
        "peer": case("missing"),
        "peer:2": replace(case("echo", value=1), after="peer"),
        "us": case("echo", value=7),
    }
    figures = dict(runner.run_comparison(Comparison("toy", cases, [])))
    assert figures["peer"] == figures["peer:2"] == {"error": "not installed: 'a_library_that_is_absent'"}
    assert figures["us"]["rows_per_s"] == 7


def test_repeated_cases_take_turns_and_give_their_median_or_their_failure(case, tmp_path):
    drifting = replace(case("next_of", values=[1, 6, 2, 5, 3, 0, 4], log=str(tmp_path / "log")), repeated=True)
    cases = {"once": replace(drifting, repeated=False), "us": drifting, "them": drifting}
    figures = dict(runner.run_comparison(Comparison("toy", cases, [])))
    assert (figures["us"]["rows_per_s"], figures["once"]["rows_per_s"]) == (30, 15)
    assert "ZeroDivisionError" in figures["them"]["error"]


def test_data_that_cannot_be_prepared_fails_its_cases(case, tmp_path):
    comparison = Comparison("toy", {"us": case("echo", value=7)}, [], (tmp_path / "absent.json").read_text)
    error = "no data: FileNotFoundError: [Errno 2] No such file or directory: 'absent.json'"
    assert dict(runner.run_comparison(comparison)) == {"us": {"error": error}}


def test_the_memory_cap_ends_a_case(case):
    assert runner.run_case(case("greedy"), memory_bytes=10**8) == {"error": "over 0.1 GB"}


def test_the_time_limit_ends_a_case_and_its_children(case, tmp_path):
    pid_file = tmp_path / "pid"
    assert runner.run_case(case("stuck", pid_file=str(pid_file)), seconds=3) == {"error": "over 3 s"}
    try:
        child = psutil.Process(int(pid_file.read_text()))
        assert psutil.wait_procs([child], 0.5)[0] or child.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        pass


@pytest.mark.parametrize(
    ("target", "line"),
    [
        (Target(("us",), ("slow", "fast", "broken"), 2), "MISSED: Speed, us / fast = 1.5x, target ≥ 2x"),
        (Target(("us",), ("slow",), 3), "met: Speed, us / slow = 3x, target ≥ 3x"),
        (Target(("us",), at_most=29), "MISSED: Speed, us = 30, target ≤ 29"),
        (Target(("slow",), ("fast",), at_most=0.5), "met: Speed, slow / fast = 0.5x, target ≤ 0.5x"),
        (Target(("us",), ("broken",), 2), "not measured: Speed, us / broken, target ≥ 2x"),
        (Target(("broken",), at_most=1), "not measured: Speed, broken, target ≤ 1"),
    ],
)
def test_targets_are_judged_against_the_strongest_baseline(target, line):
    figures = speeds(us=30, slow=10, fast=20) | {"broken": {"error": "why"}}
    assert report.verdict_line(target, "Speed", figures) == line


def job_speeds(ours, expert):
    """Each side is at its best with another number of workers."""
    values = {"arrowpipes": ours, "arrowpipes:2": ours / 3, "expert": expert / 3, "expert:2": expert}
    return {label: {"units_per_s": value} for label, value in values.items()}


def test_a_new_run_replaces_its_whole_comparison_and_the_page_shows_losses_and_failures(tmp_path):
    saved = tmp_path / "results.json"
    results.record(saved, "jobs/photos", job_speeds(1, 1) | {"datasets:2": {"units_per_s": 777}})
    results.record(saved, "jobs/photos", job_speeds(30, 60) | {"dali": {"error": "over 150 s"}})
    results.record(saved, "jobs/text", job_speeds(1_234_567 * 8, 1_234_567))
    results.record(saved, "jobs/clicks", job_speeds(6, 3))
    assert "geometric" not in tables.TABLES["jobs"](results.load(saved))
    results.record(saved, "jobs/embeddings", job_speeds(6, 3))
    results.record(saved, "race/ragged", speeds(arrowpipes=3, by_hand=2, by_polars=4))
    page = tables.fill(PAGE.read_text("utf-8"), results.load(saved))
    assert {
        "| Expert's loop, 2 workers | 60 | 1,230,000 | 3 | 3 |",
        "| `datasets` |  |  |  |  |",
        "| DALI | failed: over 150 s |  |  |  |",
        "| **arrowpipes / expert, each at its best** | **0.50x** | **8.00x** | **2.00x** | **2.00x** |",
        "The geometric mean of the four ratios is **2.00x**.",
    } <= set(page.splitlines())
    assert "| 3 | 2 | 4 | 0.75x |" in page
    with pytest.raises(ValueError, match="needs the lines"):
        tables.fill("No markers", {})


def test_the_page_shows_the_saved_figures():
    page = PAGE.read_text("utf-8")
    assert tables.fill(page, results.load(runner.ROOT / "benchmarks" / "results.json")) == page


def test_names_choose_suites_and_workloads():
    assert list(catalog.select(["race/ragged"])) == ["race/ragged"]
    assert {"race/ragged", "first-batch/ragged", "packing/ragged"} <= set(catalog.select(["ragged"]))
    assert {key.partition("/")[0] for key in catalog.select([])} == {"jobs", "video", "waiting", "accuracy", "race"}
    assert catalog.select(["all"]) == catalog.COMPARISONS
    assert list(catalog.select(["race"])) == [f"race/{name}" for name in workloads.WORKLOADS]
    with pytest.raises(ValueError, match="'rag'"):
        catalog.select(["race", "rag"])


def test_every_target_can_be_judged_from_its_own_cases():
    for suite in catalog.SUITES:
        for comparison in suite.comparisons:
            for target in comparison.targets:
                assert target.metric in suite.metrics
                assert target.judge({label: {target.metric: 1} for label in comparison.cases})


def test_a_guard_prints_its_verdicts_and_saves_nothing(tmp_path, capsys):
    assert main(["plan/decoded", "--output", str(tmp_path)]) == 0
    assert re.search(r"met: Peak MB, arrowpipes = [\d.]+, target ≤ 200", capsys.readouterr().out)
    assert list(tmp_path.iterdir()) == []


def test_a_headline_suite_is_saved_and_shown_and_only_our_failure_fails_the_run(case, tmp_path, monkeypatch):
    cases = {"arrowpipes": case("echo", value=7), "by_hand": case("echo", value=2)}
    cases["by_polars"] = replace(case("missing"), apart=True)
    suite = Suite("race", "Toy", "The method.", SPEED, [Comparison("small", cases, [])])
    monkeypatch.setattr(catalog, "HEADLINE", [suite])
    monkeypatch.setattr(catalog, "SUITES", [suite])
    command = ["race/small", "--output", str(tmp_path)]
    assert main([*command, "--only", "by_hand"]) == 0
    assert not (tmp_path / "docs").exists()
    assert main(command) == 0
    assert "| 7 | 2 | failed: not installed" in (tmp_path / "docs" / "performance.md").read_text("utf-8")
    cases["arrowpipes"] = cases["by_polars"]
    assert main(command) == 1


def test_charts_are_drawn_also_where_a_side_failed(tmp_path):
    failed = {"datasets": {"error": "why"}}
    measured = {
        "jobs/clicks": {"figures": job_speeds(3, 2) | failed},
        "accuracy/small-groups": {"figures": {"arrowpipes": {"sample": [1, 0, 2]}} | failed},
    }
    charts.draw(measured, tmp_path)
    assert {path.name: path.read_bytes()[1:4] for path in tmp_path.iterdir()} == dict.fromkeys(
        ["speed.png", "shuffle.png"], b"PNG"
    )


def test_waiting_counts_every_gap_before_a_step():
    now = [100]

    def spend(seconds):
        now[0] += seconds

    batches = (spend(gap) for gap in (7, 0, 2))
    assert waiting.step_times(batches, lambda: spend(6), clock=lambda: now[0]).tolist() == [13, 6, 8]


def test_the_accuracy_tells_sorted_rows_from_shuffled_ones(monkeypatch):
    monkeypatch.setattr(accuracy, "CLASSES", 40)
    rng, labels = np.random.default_rng(0), np.repeat(np.arange(40), accuracy.BATCH)

    def outcome(order):
        return accuracy.train({"label": each, "x": accuracy.examples(each, rng)} for each in np.split(order, 40))

    in_order, shuffled = outcome(labels), outcome(rng.permutation(labels))
    assert in_order["classes"] == 1
    assert in_order["accuracy_percent"] < shuffled["accuracy_percent"] - 10
    assert shuffled["accuracy_percent"] > 95


def test_the_distance_of_known_orders():
    assert shuffle.distance(np.repeat([0, 1, 2, 3], 256)) == 0.75
    assert shuffle.distance(np.tile([0, 1, 2, 3], 256)) == 0


def test_lost_rows_do_not_pass_for_speed():
    with pytest.raises(RuntimeError, match="2 rows in an epoch of 3"):
        list(counted([{"a": [1, 2]}], 3))


@pytest.mark.parametrize("name", workloads.WORKLOADS)
def test_arrowpipes_and_the_loop_deliver_the_same_rows(name, tmp_path, monkeypatch):
    monkeypatch.setattr(workloads, "CACHE", tmp_path)
    data = replace(workloads.WORKLOADS[name], files=2, rows_per_file=6, group=3, buffer=6, batch=4)

    def rows(contender):
        def value(column, tensor):
            if column == "image" and contender is not contenders.by_hand:  # the loop leaves the channels last
                tensor = tensor.permute(1, 2, 0)
            flat = tensor.numpy().ravel()
            return column, str(flat.dtype), (np.trim_zeros(flat, "b") if name == "ragged" else flat).tobytes()

        batches = counted(contender(data, 0)(), data.rows)
        return sorted(sorted(map(value, batch, row)) for batch in batches for row in zip(*batch.values()))

    assert rows(contenders.arrowpipes) == rows(contenders.arrowpipes_rows) == rows(contenders.by_hand)
    if "by_polars" in race.LEADS[name]:
        assert rows(contenders.by_polars) == rows(contenders.by_hand)
