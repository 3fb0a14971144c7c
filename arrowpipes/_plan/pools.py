"""Dividing a source's rows into pools: the rows that are packed or batched together.

A pool is the same in every epoch, so the number of items that it gives is too. Pools come in groups that read the same
runs of rows side by side, each pool a slice of every run, so that no block is decoded twice.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .order import spread_order
from .ranges import ceil_div, expand, offsets_of
from .row_sets import RowSet


class PoolGroup(NamedTuple):
    blocks: np.ndarray
    #: Each run's first row, and its size.
    starts: np.ndarray
    sizes: np.ndarray
    pools: int

    def slices(self, pool: int) -> tuple[np.ndarray, np.ndarray]:
        """Where the pool's slice of each run begins within the run, and its size."""
        before, after = (self.sizes * edge // self.pools for edge in (pool, pool + 1))
        return before, after - before

    def numbers(self, pool: int) -> np.ndarray:
        """Those of the pool's rows."""
        before, sizes = self.slices(pool)
        return expand(self.starts + before, sizes)


def pool_groups(counts: np.ndarray, size: int, spread: int | None) -> list[PoolGroup]:
    """Pools of at most `size` rows: consecutive ones, or ones from `spread` blocks that lie all over the source."""
    blocks, starts = np.flatnonzero(counts), offsets_of(counts)
    if not len(blocks):
        return []
    if spread:
        blocks = blocks[spread_order(len(blocks), ("pools",))]
    most_blocks = max(spread or 1, size * len(blocks) // int(starts[-1]))
    groups = []
    for own in np.array_split(blocks, ceil_div(len(blocks), most_blocks)):
        own, rows = np.sort(own), int(counts[own].sum())
        firsts, sizes = (starts[own], counts[own]) if spread else (starts[own[:1]], np.array([rows]))
        groups.append(PoolGroup(own, firsts, sizes, ceil_div(rows, size)))
    return groups


def rows_of_pools(groups: list[PoolGroup], chosen: np.ndarray) -> RowSet:
    """`chosen` is a mask over the pools of all groups."""
    parts = []
    for group, first in zip(groups, offsets_of([group.pools for group in groups]).tolist()):
        for edges in zip(*RowSet.masked(chosen[first : first + group.pools])):
            parts.append(RowSet.of(*(group.starts + group.sizes * edge // group.pools for edge in edges)))
    return RowSet.union(parts)
