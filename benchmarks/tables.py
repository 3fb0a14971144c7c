"""The tables of docs/performance.md. Each replaces what stands between `<!-- NAME -->` and `<!-- end -->`."""

from __future__ import annotations

import re
import statistics
import textwrap
from collections import defaultdict
from collections.abc import Callable

from .model import Figures, Suite, Target
from .report import number
from .results import figures_of
from .suites import accuracy, jobs, race, video, waiting
from .workloads import WORKLOADS

Results = dict[str, dict]
NAMES = {"datasets": "`datasets`", "dali": "DALI", "zephon": "Zephon", "litdata": "LitData", "lance": "Lance"}
UNITS = {"photos": "images", "text": "tokens", "clicks": "rows", "embeddings": "rows"}


def fill(page: str, results: Results) -> str:
    for name, write in TABLES.items():
        found = re.search(rf"(?s)<!-- {name} -->(.*?)<!-- end -->", page)
        if not found:
            raise ValueError(f"The page needs the lines <!-- {name} --> and <!-- end -->, in this order.")
        page = f"{page[: found.start(1)]}\n{write(results)}\n{page[found.end(1) :]}"
    return page


def measured(suite: Suite, results: Results) -> dict[str, Figures]:
    """The figures of each comparison that has been run."""
    return {each.name: figures for each in suite.comparisons if (figures := figures_of(results, suite.key(each)))}


def fastest(figures: Figures, labels: tuple[str, ...]) -> dict:
    """What the fastest of these cases of a job measured."""
    return max((figures.get(label, {}) for label in labels), key=lambda found: found.get("units_per_s", 0))


def name_of(label: str) -> str:
    name = label.partition(":")[0]
    return NAMES.get(name, name)


def leads(results: Results) -> dict[str, float]:
    """Our speed over the expert's, in each job where both have one."""
    speeds = {
        job: [fastest(figures, side).get("units_per_s") for side in (jobs.OURS, jobs.EXPERT)]
        for job, figures in measured(jobs.SUITE, results).items()
    }
    return {job: ours / expert for job, (ours, expert) in speeds.items() if ours and expert}


def _rough(value: float) -> str:
    return number(round(value, 2))


def _cell(found: dict, metric: str, form: Callable[[float], str] = number) -> str:
    if "error" in found:
        return f"failed: {found['error']}".replace("|", "/")
    return form(found[metric]) if metric in found else ""


def _table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def _jobs(results: Results) -> str:
    by_job, lead = measured(jobs.SUITE, results), leads(results)

    def row(caption: str, label: str) -> list[str]:
        return [caption, *(_cell(figures.get(label, {}), "units_per_s") for figures in by_job.values())]

    rows = [row("arrowpipes", "arrowpipes"), row("arrowpipes, 2 workers", "arrowpipes:2")]
    rows += [row("arrowpipes, `arrow_shuffle()` without a buffer", "default")]
    rows += [row("Expert's loop", "expert"), row("Expert's loop, 2 workers", "expert:2")]
    for name in NAMES.values():
        cases = [[found for label, found in figures.items() if name_of(label) == name] for figures in by_job.values()]
        rows.append([name, *(_cell(found[0], "units_per_s") if found else "" for found in cases)])
    ratios = [f"**{lead[job]:.2f}x**" if job in lead else "" for job in by_job]
    rows.append(["**arrowpipes / expert, each at its best**", *ratios])
    table = _table(["First epoch, a second", *(f"{job}: {UNITS[job]}" for job in by_job)], rows)
    if len(lead) < len(jobs.JOBS):
        return table
    return f"{table}\n\nThe geometric mean of the four ratios is **{statistics.geometric_mean(lead.values()):.2f}x**."


def _costs(results: Results) -> str:
    metrics = ("seconds", "first_batch_s", "peak_private_mib")
    rows = []
    for job, figures in measured(jobs.SUITE, results).items():
        sides = [fastest(figures, labels) for labels in (jobs.OURS, jobs.EXPERT)]
        pairs = [" / ".join(_cell(found, metric, _rough) for found in sides) for metric in metrics]
        rows.append([job, _cell(figures.get("floor", {}), "seconds", _rough), *pairs])
    return _table(["arrowpipes / expert", "Floor, s", "Epoch, s", "First batch, s", "Peak memory, MiB"], rows)


def _conversions(results: Results) -> str:
    rows = [
        [job, name_of(label), f"{found['conversion_s']:.1f}", f"{number(found['converted_units_per_s'])} {UNITS[job]}"]
        for job, figures in measured(jobs.SUITE, results).items()
        for label, found in figures.items()
        if "conversion_s" in found
    ]
    return _table(["Job", "Library", "Conversion, s", "An epoch after it, a second"], rows)


def _video(results: Results) -> str:
    rows = []
    for name, figures in measured(video.SUITE, results).items():
        speeds = [
            max(found.get("rows_per_s", 0) for label, found in figures.items() if name_of(label) == side)
            for side in ("arrowpipes", "map-style")
        ]
        rows.append([name, *map(number, speeds), f"{speeds[0] / speeds[1]:.2f}x" if all(speeds) else ""])
    return _table(["Rows a second", "arrowpipes", "PyAV in a map-style data set", "Ratio"], rows)


def _waiting(results: Results) -> str:
    def ratios(found: dict) -> str:
        return _cell(found, "mean", lambda mean: f"{mean:.2f}x ({found['slowest']:.1f}x)")

    rows = []
    for name, figures in measured(waiting.SUITE, results).items():
        job, fast_bins = waiting.RUNS[name]
        caption = job if fast_bins else f"{job}, no fast bins"
        cells = [ratios(figures.get(label, {})) for label in waiting.CONTENDERS]
        rows.append([caption, str(waiting.PACE[job][0]), *cells])
    return _table(["Job", "Step, ms", "arrowpipes, no workers", "Expert's loop, 1 worker", "No loader"], rows)


def _accuracy(results: Results) -> str:
    def outcome(label: str, found: dict) -> str:
        if "accuracy_percent" not in found:
            return _cell(found, "accuracy_percent")
        reading = "" if label == "global" else f", {found['seconds']:.1f} s"
        return f"**{found['accuracy_percent']:.1f}%**, {found['classes']:.0f} classes{reading}"

    by_layout = measured(accuracy.SUITE, results)
    captions = {
        "global": "Global shuffle, in memory",
        "full": "`arrow_shuffle(full=True)`",
        "default": "`arrow_shuffle()`",
        "ranks": f"The same, on {accuracy.RANKS} ranks",
        "budget": "The same, under `max_total=`",
        "unique": "The same, under `unique=`",
        "arrowpipes": f"`arrow_shuffle({accuracy.BUFFER})`",
        "datasets": f"`datasets`, `buffer_size={accuracy.BUFFER}`",
    }
    rows = [
        [caption, *(outcome(label, figures.get(label, {})) for figures in by_layout.values())]
        for label, caption in captions.items()
    ]
    return _table(["Shuffle", *(f"Row groups of {accuracy.LAYOUTS[layout]:,} rows" for layout in by_layout)], rows)


def _race(results: Results) -> str:
    rows = []
    for name, figures in measured(race.SUITE, results).items():
        speeds = [figures.get(label, {}) for label in ("arrowpipes", "by_hand", "by_polars")]
        verdict = Target(("arrowpipes",), ("by_hand", "by_polars"), 1).judge(figures)
        data = WORKLOADS[name]
        sizes = [f"{size:,}" for size in (data.rows, data.group, data.buffer, data.batch)]
        cells = [_cell(found, "rows_per_s") for found in speeds]
        rows.append(
            [f"{name}: {race.ROWS[name]}", " / ".join(sizes), *cells, f"{verdict.value:.2f}x" if verdict else ""]
        )
    header = ["Rows a second", "Rows / block / buffer / batch", "arrowpipes", "`by_hand`", "`by_polars`"]
    return _table([*header, "Against the faster loop"], rows)


def _conditions(results: Results) -> str:
    dates, versions = defaultdict(set), defaultdict(set)
    for entry in results.values():
        dates[entry["machine"]].add(entry["date"])
        for found in entry["figures"].values():
            for library, version in found.get("versions", {}).items():
                versions[library].add(version)
    lines = [f"Measured on {', '.join(sorted(days))} with {machine}." for machine, days in dates.items()]
    listed = ", ".join(f"{library} {' and '.join(sorted(each))}" for library, each in sorted(versions.items()))
    return textwrap.fill(" ".join([*lines, f"Versions: {listed}."]), 120, break_on_hyphens=False)


TABLES = {
    "jobs": _jobs,
    "costs": _costs,
    "conversions": _conversions,
    "video": _video,
    "waiting": _waiting,
    "accuracy": _accuracy,
    "race": _race,
    "conditions": _conditions,
}
