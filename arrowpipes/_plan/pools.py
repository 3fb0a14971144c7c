"""Dividing a source's rows into pools: the rows that are packed or batched together.

A pool is the same in every epoch, so the number of items that it gives is too. Pools come in groups that share some
runs of rows. Each has a slice of every run, so that no block is decoded twice, or else a fold of them all.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from . import constants
from .folds import Folds
from .order import spread_order
from .ranges import ceil_div, expand, numbers_at, offsets_of
from .row_sets import Moves, RowSet


@dataclass(frozen=True, eq=False)
class PoolGroup:
    """Pools that draw on the same runs of rows."""

    blocks: np.ndarray
    #: Each run's first row, and its size.
    starts: np.ndarray
    sizes: np.ndarray
    pools: int
    folded: bool = False

    def slices(self, pool: int) -> tuple[np.ndarray, np.ndarray]:
        """Unless it is folded: where the pool's slice of each run begins within the run, and its size."""
        before, after = (self.sizes * edge // self.pools for edge in (pool, pool + 1))
        return before, after - before

    def places(self, pool: int) -> np.ndarray:
        """Where the pool's rows are, ascending, once the runs are laid end to end."""
        if self.folded:
            return Folds(int(self.sizes.sum()), self.pools, ("pools",)).members(pool)
        before, sizes = self.slices(pool)
        return expand(offsets_of(self.sizes)[:-1] + before, sizes)

    def numbers(self, pool: int) -> np.ndarray:
        """Those of the pool's rows."""
        return numbers_at(self.places(pool), offsets_of(self.sizes), self.starts)

    def blocks_of(self, pool: int) -> np.ndarray:
        """Those that are decoded for the pool, if it is folded."""
        return self.blocks

    def rows(self, whole: np.ndarray, partly: dict[int, np.ndarray]) -> RowSet:
        """Those of the pools that the mask `whole` has, and of others those that a mask over their rows has."""
        if whole.all():
            return RowSet.of(self.starts, self.starts + self.sizes)
        if not (partly or whole.any()):
            return RowSet.span(0, 0)
        is_chosen = np.zeros(int(self.sizes.sum()), bool)
        for pool in np.flatnonzero(whole).tolist():
            is_chosen[self.places(pool)] = True
        for pool, mask in partly.items():
            places = self.places(pool)
            is_chosen[places[mask[: len(places)]]] = True
        return RowSet.masked(is_chosen).moved(Moves.from_runs(self.starts, self.sizes))


def pool_groups(counts: np.ndarray, size: int, spread: int | None, folded: bool = False) -> list[PoolGroup]:
    """Pools of at most `size` rows: consecutive ones, or ones from `spread` blocks that lie all over the source."""
    blocks = np.flatnonzero(counts)
    starts = offsets_of(counts)
    if not len(blocks):
        return []
    if spread:
        blocks = blocks[spread_order(len(blocks), ("pools",))]
    most_blocks = max(spread or 1, size * len(blocks) // int(starts[-1]))
    if folded:
        most_blocks = max(most_blocks, ceil_div(constants.SPREAD_POOLS * (size + 1) * len(blocks), int(starts[-1])))
    groups = []
    for own in np.array_split(blocks, ceil_div(len(blocks), most_blocks)):
        own = np.sort(own)
        rows = int(counts[own].sum())
        pools = ceil_div(rows, size)
        if spread:
            groups.append(PoolGroup(own, starts[own], counts[own], pools, folded))
        else:  # consecutive blocks are one run
            groups.append(PoolGroup(own, starts[own[:1]], np.array([rows]), pools, folded))
    return groups


def interleaved(groups: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """An order of pools in which each group's are spread over a turn of about `most`, and the turn of each.

    `groups` has each pool's group, and those of one group are neighbours.
    """
    firsts = np.flatnonzero(np.diff(groups, prepend=-1))
    sizes = np.diff(firsts, append=len(groups))
    turns = np.repeat(firsts // most, sizes)
    places = (expand(np.zeros_like(sizes), sizes) + 0.5) / np.repeat(sizes, sizes)
    order = np.lexsort((places, turns))
    return order, turns[order]
