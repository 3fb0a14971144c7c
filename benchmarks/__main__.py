"""Run benchmarks, merge their figures into benchmarks/results.json, and rewrite the tables and charts of docs/."""

from __future__ import annotations

import argparse
import signal
import sys
import time
from dataclasses import replace
from pathlib import Path

from . import catalog, charts, report, results
from .model import Comparison, Figures
from .runner import ROOT, run_comparison

PAGE = Path("docs", "performance.md")


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "names", nargs="*", help="suites or workloads, such as race, ragged or race/ragged; default: all"
    )
    parser.add_argument("--list", action="store_true", help="print the names and their cases")
    parser.add_argument("--only", nargs="+", metavar="CASE", help="run only these cases, and save nothing")
    parser.add_argument("--report", action="store_true", help="run nothing; rewrite the docs from the saved figures")
    parser.add_argument("--output", type=Path, default=ROOT, metavar="FOLDER", help="write here, not in the checkout")
    options = parser.parse_args(arguments)
    try:
        chosen = catalog.select(options.names)
    except ValueError as error:
        parser.error(str(error))
    if unknown := set(options.only or ()) - {label for each in chosen.values() for label in each.cases}:
        parser.error(f"No chosen benchmark has the case {min(unknown)!r}. --list shows the cases.")
    if options.list:
        for key, comparison in chosen.items():
            print(f"{key}: {', '.join(comparison.cases)}")
        return 0

    saved, failed = options.output / "benchmarks" / "results.json", []
    for key, comparison in {} if options.report else chosen.items():
        if options.only:
            comparison = replace(
                comparison, cases={k: case for k, case in comparison.cases.items() if k in options.only}
            )
        figures = _run(key, comparison)
        failed += [f"{key} {k}" for k, found in figures.items() if "error" in found and not comparison.cases[k].apart]
        if not options.only:
            results.record(saved, key, figures)
    if not options.only:
        _write_docs(results.load(saved), options.output)
    if failed:
        print(f"Failed: {'; '.join(failed)}", file=sys.stderr)
    return bool(failed)


def _run(key: str, comparison: Comparison) -> Figures:
    print(key, flush=True)
    figures, start = {}, time.monotonic()
    for label, found in run_comparison(comparison):
        figures[label] = found
        numbers = "  ".join(
            f"{k}={report.number(value)}" for k, value in found.items() if isinstance(value, int | float)
        )
        print(f"  {label:26} {found.get('error', numbers)}  [{time.monotonic() - start:.0f} s]", flush=True)
        start = time.monotonic()
    for target in comparison.targets:
        if verdict := target.judge(figures):
            compared, value, bound, _ = report.target_row(target, figures)
            print(f"  {'met   ' if verdict.met else 'MISSED'} {target.metric} of {compared}: {value}, target {bound}")
    return figures


def _write_docs(measured: dict[str, dict], output: Path) -> None:
    page = report.replace_tables((ROOT / PAGE).read_text("utf-8"), catalog.SUITES, measured)
    (output / PAGE).parent.mkdir(parents=True, exist_ok=True)
    (output / PAGE).write_text(page, "utf-8")
    charts.draw(measured, output / "docs" / "images")
    print(f"Wrote {output / PAGE}")


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the running case is ended too
    sys.exit(main(sys.argv[1:]))
