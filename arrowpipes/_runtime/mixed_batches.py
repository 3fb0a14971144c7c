"""Making the batches of a mix whose branches each have their own steps and columns."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from .._arrow.memory import Copies
from .._arrow.rows import Rows
from .._flow.batch_mix import run_alone
from .._flow.joiners.items import branches_of
from .._flow.positions import Position
from .._flow.program import Program
from .._plan.ranges import offsets_of
from .._plan.seeds import Key
from .batches import BatchBuilder, BatchGroup


def builder_for(program: Program, *options: Any) -> BatchBuilder:
    """`options` are those of a `BatchBuilder`."""
    return (_MixBuilder if program.branches else BatchBuilder)(program, *options)


class _MixBuilder(BatchBuilder):
    """Each branch makes its batches of a group together, and they are then put back in turn."""

    def __init__(self, program: Program, *options: Any) -> None:
        super().__init__(program, *options)
        branches = (replace(run_alone(branch), tensors=program.tensors) for branch in program.branches)
        self._builders = [BatchBuilder(branch, *options) for branch in branches]

    def _make(
        self,
        rows: Rows,
        bounds: range,
        after: Callable[[int], Position],
        key_at: Callable[..., Key],
        later: Copies | None = None,
    ) -> BatchGroup:
        branches, sizes, made = branches_of(rows), np.zeros(len(rows), np.int64), {}
        for branch in np.unique(branches).tolist():
            places = np.flatnonzero(branches == branch)

            def own_after(taken: int, places: np.ndarray = places) -> Position:
                return after(int(places[taken - 1]) + 1)

            group = self._builders[branch]._make(rows.take(places), range(len(places) + 1), own_after, key_at)
            made[branch], sizes[places] = iter(group.items), np.diff(group.kept)
        # The next group may be all of the dearest branch.
        self._cost.size = max(builder._cost.size for builder in self._builders)
        self._cost.seconds = max(builder._cost.seconds for builder in self._builders)
        items = (next(made[branch]) for branch in branches[sizes > 0].tolist())
        return BatchGroup(items, bounds, offsets_of(sizes).tolist(), after)
