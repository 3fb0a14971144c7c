"""The pictures of docs/images."""

from __future__ import annotations

from pathlib import Path

from matplotlib.figure import Figure

from .model import Figures
from .report import number
from .results import figures_of
from .suites import race, shuffle

OURS, LOOP, PEER = "#1565c0", "#9e9e9e", "#ef8a3c"


def draw(results: dict[str, dict], folder: Path) -> None:
    """Draw each picture whose suite has figures."""
    for name, suite, chart in (("speed", race.SUITE, _speed), ("shuffle", shuffle.SUITE, _shuffle)):
        measured = {
            each.name: figures for each in suite.comparisons if (figures := figures_of(results, suite.key(each)))
        }
        if measured:
            folder.mkdir(parents=True, exist_ok=True)
            chart(measured).savefig(folder / f"{name}.png", dpi=110)


def _speed(measured: dict[str, Figures]) -> Figure:
    sides = [
        ("arrowpipes", race.OURS, OURS),
        ("hand-written pyarrow loop", race.BY_HAND, LOOP),
        ("fastest other library", tuple(race.PEERS), PEER),
    ]
    figure = Figure(figsize=(8.5, 1.1 + 0.68 * len(measured)), layout="constrained")
    figure.suptitle(
        "Shuffled rows a second, each at its best of 0 and 2 workers (every workload has its own scale)", size=10
    )
    for axes, (workload, figures) in zip(figure.subplots(len(measured), squeeze=False).flat, measured.items()):
        for place, (legend, labels, color) in enumerate(sides):
            speed, label = max((figures.get(label, {}).get("rows_per_s", 0), label) for label in labels)
            text = number(speed) + (f"  {label}" if color == PEER else "") if speed else "no figure"
            axes.bar_label(axes.barh(-place, speed, 0.9, color=color, label=legend), [text], padding=3, size=8)
        axes.set(xticks=[], yticks=[-1], yticklabels=[workload], frame_on=False)
        axes.tick_params(length=0)
        axes.margins(x=0.25)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    return figure


def _shuffle(measured: dict[str, Figures]) -> Figure:
    colors = {"arrowpipes": OURS, "datasets": PEER, "global": LOOP}
    figure = Figure(figsize=(9.5, 0.5 + 2.3 * len(measured)), layout="constrained")
    grid = figure.subplots(len(measured), len(colors), sharex=True, sharey="row", squeeze=False)
    for row, (layout, figures) in zip(grid, measured.items()):
        row[0].set_ylabel(f"{layout}\nlabel")
        for axes, (label, color) in zip(row, colors.items()):
            found = figures.get(label, {})
            sample = found.get("sample", [])
            axes.scatter(range(0, len(sample) * shuffle.STRIDE, shuffle.STRIDE), sample, 2, color, linewidths=0)
            axes.set_title(f"{label}: " + (f"distance {found['distance']:.2f}" if sample else "no figure"), size=10)
            axes.locator_params(integer=True, nbins=4)
    figure.supxlabel("position in the epoch", size=10)
    return figure
