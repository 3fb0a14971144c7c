"""Every suite."""

from __future__ import annotations

from .model import Comparison
from .suites import (
    access,
    accuracy,
    building,
    cache,
    clips,
    counted_packing,
    crops,
    editing,
    first_batch,
    formats,
    full_shuffle,
    functions,
    imports,
    jobs,
    joins,
    memory,
    packing,
    pages,
    peers,
    pieces,
    plan,
    race,
    remote,
    shuffle,
    sizes,
    sweeps,
    text,
    video,
    waiting,
    windows,
)

#: These run by default, and their figures are kept and shown in the docs.
HEADLINE = [module.SUITE for module in (jobs, video, waiting, accuracy, race)]
#: These guard against regressions, and only print their verdicts.
GUARDS = [
    module.SUITE
    for module in (
        *(peers, sweeps, first_batch, formats, functions, memory, pages, shuffle, pieces, crops, clips),
        *(plan, editing, packing, remote, cache, text, imports, access, building, counted_packing),
        *(full_shuffle, joins, windows, sizes),
    )
]
SUITES = HEADLINE + GUARDS
COMPARISONS = {suite.key(comparison): comparison for suite in SUITES for comparison in suite.comparisons}


def select(names: list[str]) -> dict[str, Comparison]:
    """By default, the headline's comparisons. A name is a key, any run of its parts, or "all"."""
    names = names or [suite.name for suite in HEADLINE]
    for name in names:
        if not any(_matches(name, key) for key in COMPARISONS):
            raise ValueError(f"No benchmark is called {name!r}. --list shows the names.")
    return {key: each for key, each in COMPARISONS.items() if any(_matches(name, key) for name in names)}


def _matches(name: str, key: str) -> bool:
    return name == "all" or f"/{name}/" in f"/{key}/"
