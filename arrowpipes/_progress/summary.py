"""Saying what an edit has changed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np

from .._flow.nodes.leaf import leaves
from .._flow.program import Program
from .._plan.ranges import are_among
from .._util.failing import listed
from .files import TABLE, Files, described, names_of
from .layout import ChainLayout


def summary(before: ChainLayout | None, chain_before: Sequence[str], program: Program, chain: Sequence[str]) -> str:
    """A line for each kind of change."""
    lines = []
    if before is not None and "refused" not in before.plan:
        lines += _file_changes(before, program)
    gone = Counter(chain_before) - Counter(chain)
    new = Counter(chain) - Counter(chain_before)
    for label, stages in ("Stages removed or replaced", gone), ("Stages added", new):
        if stages:
            lines.append(f"{label}: {', '.join(stages)}.")
    return "\n".join(lines) or "The data differs in its order, its columns or otherwise."


def _file_changes(before: ChainLayout, program: Program) -> list[str]:
    sources = [leaf.source for leaf in leaves(program.node)]
    old, old_names = _contents(before.files)
    now, names = _contents([described(source).text for source in sources])
    paths = [path for source in sources for path in names_of(source)]
    gone = Counter(old_names[~are_among(old, now)].tolist())
    added: list[str] = []
    rewritten: list[str] = []
    for number in np.flatnonzero(~are_among(now, old)).tolist():
        name = int(names[number])
        if gone[name] > 0 and paths[number] != TABLE:
            rewritten.append(paths[number])
            gone[name] -= 1
        else:
            added.append(paths[number])
    lines = []
    if len(before.files) != len(sources):
        lines.append(f"Sources: {len(sources)}, where there were {len(before.files)}.")
    if added:
        lines.append(f"Files added: {len(added):,} ({listed(added)}).")
    if removed := sum(gone.values()):
        lines.append(f"Files removed: {removed:,}.")
    if rewritten:
        lines.append(
            "Files rewritten, which count as removed and added, so all their rows come: "
            f"{len(rewritten):,} ({listed(rewritten)})."
        )
    return lines


def _contents(sources: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """For each file, a digest of its content and its number of rows, and one of its name."""
    files = list(map(Files.from_text, sources))
    contents = []
    for own in files:
        if len(own.blocks) == len(own.marks):
            contents.append(own.marks + own.sizes)
        else:  # the source's blocks are not told by file
            contents.append(own.marks)
    return np.concatenate(contents), np.concatenate([own.names for own in files])
