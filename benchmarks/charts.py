"""The pictures of docs/images."""

from __future__ import annotations

from pathlib import Path

from matplotlib.figure import Figure

from .model import Figures
from .report import number
from .suites import accuracy, jobs
from .tables import UNITS, fastest, measured, name_of

OURS, LOOP, PEER = "#1565c0", "#9e9e9e", "#ef8a3c"


def draw(results: dict[str, dict], folder: Path) -> None:
    """Draw each picture whose suite has figures."""
    for name, suite, chart in (("speed", jobs.SUITE, _speed), ("shuffle", accuracy.SUITE, _shuffle)):
        if figures := measured(suite, results):
            folder.mkdir(parents=True, exist_ok=True)
            chart(figures).savefig(folder / f"{name}.png", dpi=110)


def _speed(by_job: dict[str, Figures]) -> Figure:
    figure = Figure(figsize=(9, 3.9), layout="constrained")
    figure.suptitle("First epoch from raw Parquet to tensors, start and conversion included", size=11)
    for place, (job, figures) in enumerate(by_job.items(), 1):
        bars = [("arrowpipes", jobs.OURS, OURS), ("expert's loop", jobs.EXPERT, LOOP)]
        bars += [(name_of(label).strip("`"), (label,), PEER) for label in reversed(jobs.LIBRARIES[job])]
        axes = figure.add_subplot(2, 2, place)
        for name, labels, color in bars:
            speed = fastest(figures, labels).get("units_per_s", 0)
            text = number(speed) if speed else "no figure"
            axes.bar_label(axes.barh(name, speed, 0.8, color=color), [text], padding=3, size=9)
        axes.set_title(f"{job}: {UNITS[job]} a second", size=10, loc="left")
        axes.set(xticks=[], frame_on=False)
        axes.invert_yaxis()
        axes.tick_params(length=0, labelsize=9)
        axes.margins(x=0.3)
    return figure


def _shuffle(by_layout: dict[str, Figures]) -> Figure:
    colors = {"default": OURS, "datasets": PEER, "global": LOOP}
    figure = Figure(figsize=(9, 0.5 + 2 * len(by_layout)), layout="constrained")
    grid = figure.subplots(len(by_layout), len(colors), sharex=True, sharey=True, squeeze=False)
    for row, (layout, figures) in zip(grid, by_layout.items()):
        row[0].set_ylabel(f"row groups of {accuracy.LAYOUTS[layout]:,}\nlabel")
        for axes, (label, color) in zip(row, colors.items()):
            sample = figures.get(label, {}).get("sample", [])
            axes.scatter(range(0, len(sample) * accuracy.STRIDE, accuracy.STRIDE), sample, 2, color, linewidths=0)
            name = "arrow_shuffle()" if label == "default" else label
            axes.set_title(name if sample else f"{name}: no figure", size=10)
            axes.locator_params(integer=True, nbins=4)
    figure.supxlabel("position in the epoch", size=10)
    return figure
