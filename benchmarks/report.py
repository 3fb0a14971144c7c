"""The tables of docs/performance.md."""

from __future__ import annotations

from collections import defaultdict

from .model import Figures, Suite, Target
from .results import figures_of

BEGIN = "<!-- Written by `make bench` from here on. -->"
END = "<!-- End of what `make bench` writes. -->"


def replace_tables(page: str, suites: list[Suite], results: dict[str, dict]) -> str:
    before, begin, rest = page.partition(BEGIN)
    _, end, after = rest.partition(END)
    if not (begin and end):
        raise ValueError(f"The page needs the lines {BEGIN} and {END}, in this order.")
    blocks = _summary(suites, results) + [block for suite in suites for block in _section(suite, results)]
    return before + "\n\n".join([BEGIN, *blocks, END]) + after


def number(value: float) -> str:
    """Three significant digits, without an exponent."""
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if abs(rounded) >= 100 else f"{rounded:f}".rstrip("0").rstrip(".")


def target_row(target: Target, figures: Figures) -> list[str]:
    """What is compared, the value, the bound, and whether it holds."""
    verdict = target.judge(figures)
    unit = "x" if target.baselines else ""
    bound = f"≥ {target.at_least:g}{unit}" if target.at_most is None else f"≤ {target.at_most:g}{unit}"
    if verdict is None:
        compared = " / ".join(", ".join(labels) for labels in (target.ours, target.baselines) if labels)
        return [compared, "", bound, "not measured"]
    compared = " / ".join(filter(None, [verdict.ours, verdict.baseline]))
    return [compared, number(verdict.value) + unit, bound, "yes" if verdict.met else "**no**"]


def _summary(suites: list[Suite], results: dict[str, dict]) -> list[str]:
    rows = []
    for suite in suites:
        verdicts = [
            target.judge(figures_of(results, suite.key(comparison)))
            for comparison in suite.comparisons
            for target in comparison.targets
        ]
        if not verdicts:
            continue
        outcomes = [verdict and verdict.met for verdict in verdicts]
        link = f"[{suite.title}](#{suite.title.lower().replace(' ', '-')})"
        rows.append([link, *(str(outcomes.count(outcome)) for outcome in (True, False, None))])
    return ["## Summary", _table(["Targets", "Met", "Missed", "Not measured"], rows), *_conditions(results)]


def _conditions(results: dict[str, dict]) -> list[str]:
    dates, versions = defaultdict(set), defaultdict(set)
    for entry in results.values():
        dates[entry["machine"]].add(entry["date"])
        for found in entry["figures"].values():
            for library, version in found.get("versions", {}).items():
                versions[library].add(version)
    lines = [f"Measured on {', '.join(sorted(days))} with {machine}." for machine, days in dates.items()]
    listed = ", ".join(f"{library} {' and '.join(sorted(each))}" for library, each in sorted(versions.items()))
    return [*lines, f"Versions: {listed}."] if listed else lines


def _section(suite: Suite, results: dict[str, dict]) -> list[str]:
    blocks = [f"## {suite.title}", suite.method.strip(), f"`make bench BENCH_ARGS={suite.name}`"]
    measured = {comparison.name: figures_of(results, suite.key(comparison)) for comparison in suite.comparisons}
    if not any(measured.values()):
        return [*blocks, "Not measured."]
    targets = [
        [comparison.name, suite.metrics[target.metric], *target_row(target, measured[comparison.name])]
        for comparison in suite.comparisons
        for target in comparison.targets
    ]
    if targets:
        blocks.append(_table(["Case", "Figure", "Of", "Measured", "Target", "Met"], targets))
    blocks += [_figures(caption, metric, measured) for metric, caption in suite.metrics.items()]
    failures = defaultdict(list)
    for name, figures in measured.items():
        for label, found in figures.items():
            if "error" in found:
                failures[label, found["error"].replace("`", "'")].append(name)
    if failures:
        notes = [f"- {label} failed on {', '.join(names)}: `{why}`" for (label, why), names in failures.items()]
        blocks.append("\n".join(notes))
    return blocks


def _figures(caption: str, metric: str, measured: dict[str, Figures]) -> str:
    def cell(found: dict) -> str:
        return "failed" if "error" in found else number(found[metric]) if metric in found else ""

    labels = list(dict.fromkeys(label for figures in measured.values() for label in figures))
    grid = [[caption, *labels]]
    grid += [[name, *(cell(figures.get(label, {})) for label in labels)] for name, figures in measured.items()]
    if len(labels) > len(measured):
        grid = [list(row) for row in zip(*grid)]
    return _table(grid[0], grid[1:])


def _table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])
