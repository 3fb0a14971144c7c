"""Dividing a counted node's rows into pools, and counting the items that each gives, from one scan of their lengths."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing
from functools import partial
from itertools import islice

import numpy as np

from ..._arrow.rows import Origin, Rows
from ..._plan import constants
from ..._plan.permutation import Permutation
from ..._plan.pools import PoolGroup, pool_groups
from ..._plan.ranges import expand, offsets_of
from ..._sources.base import Source
from ..._sources.contents import layers_of
from ..._sources.taking import ForwardReader
from ..._sources.views.scanning import each_block
from ..._sources.views.taken import Taken
from ..._util import budgets
from ..._util.cached import cached_property
from ..._util.memory_cache import MemoryCache
from ..._util.threads import Pool
from ..joiners.base import Joiner
from ..lane import Lane
from ..sources import as_source
from ..views import Chain, columns_of
from .base import Node
from .fetching import copy_of, fill_blocks, is_in_place
from .permuted import Permuted
from .shuffle import Shuffled


class PoolPlan:
    """It stands in for the shufflers at the top of the node: their buffer is its pool, and their seed its own.

    `columns` are the joiner's, under the node's names.
    """

    def __init__(self, node: Node, joiner: Joiner, columns: list[str]) -> None:
        self.columns = columns
        stages = Chain.of(node)
        self.source = as_source(stages.base if joiner.keeps_rows else stages.unshuffled)
        shuffler = next(reversed(stages.shufflers), None)
        self.shuffles = shuffler is not None
        self.seed = 0
        #: Under the default shuffle, the most rows whose pools are interleaved, over all lanes; else 0.
        self.horizon = 0
        #: How many blocks a pool draws on; None for consecutive rows.
        self._spread: int | None = None
        if isinstance(shuffler, Permuted):
            self.seed = shuffler.seed
        elif isinstance(shuffler, Shuffled):
            self.seed = shuffler.step.seed
            self._spread = constants.POOL_BLOCKS.rows(max(1, self.source.open_bytes))
        #: Those of each pool, so that a state can tell what its open pools have left; None if they are too many.
        self.measures: list[np.ndarray] | None = []
        #: What one state works out for the next, such as what the items of open pools are made of.
        self.open_pools = MemoryCache()
        #: The items in each pool.
        self.counts = np.fromiter(self._divide(node, joiner, shuffler), np.int64)

    def _divide(self, node: Node, joiner: Joiner, shuffler: Node | None) -> Iterator[int]:
        """Sets `pool_rows`, `groups` and `measures`, and gives the number of each pool's items."""
        joiner.schema(self.source.schema)  # raises before the scan if the columns don't suit it
        measured = columns_of(node, self.columns, joiner.label)
        if isinstance(shuffler, Permuted):  # pools can't change, so they are parts of one permutation
            self.source = Taken(self.source, Permutation(node.length or 0, ("pools", self.seed)), "pools")
            measured = self.source.over(measured)
        elif isinstance(shuffler, Shuffled) and shuffler.spreads:
            self.horizon = shuffler.order.horizon(self.source.row_bytes)
        self.pool_rows = self._pool_rows(joiner, shuffler, measured)
        self.groups = pool_groups(self.source.counts, self.pool_rows, self._spread, folded=self.horizon > 0)
        return self._count(joiner, measured)

    @cached_property
    def first_pools(self) -> np.ndarray:
        """The number of each group's first pool."""
        return offsets_of([group.pools for group in self.groups])

    def group_of(self, pool: int) -> tuple[int, int]:
        """The pool's group, and its number there."""
        group = int(np.searchsorted(self.first_pools, pool, "right")) - 1
        return group, int(pool - self.first_pools[group])

    def _pool_rows(self, joiner: Joiner, shuffler: Node | None, measured: Source) -> int:
        rows = int(self.source.counts.sum())
        if not rows:
            return 1
        first = int(np.flatnonzero(measured.counts)[0])
        least = joiner.least_rows(joiner.measure_block(measured, first), self.source.row_bytes)
        if isinstance(shuffler, Shuffled) and (shuffler.step.rows or shuffler.step.size):
            return max(least, shuffler.with_shared_estimates().size)
        if shuffler is None:
            return least
        # Lanes that share a pool each read all of it, so there should be many.
        most = min(constants.SHUFFLE_WINDOW.rows(self.source.row_bytes), rows // constants.LEAST_POOLS)
        return max(least, most)

    def _count(self, joiner: Joiner, measured: Source) -> Iterator[int]:
        size = 0
        for measures, origin in self._measure(joiner, measured):
            yield joiner.count(measures, origin)
            if self.measures is not None:
                self.measures.append(_narrowed(measures))
                size += self.measures[-1].nbytes
            if size > budgets.STAGE:
                self.measures = None

    def _measure(self, joiner: Joiner, measured: Source) -> Iterator[tuple[np.ndarray, Origin]]:
        """Each pool's measures, in one scan."""
        if _is_mapped(measured):
            for group in self.groups:
                for pool in range(group.pools):
                    rows = measured.take(group.numbers(pool))
                    yield joiner.measure(rows, measured.schema.names), rows.origin()
            return
        blocks = [block for group in self.groups for block in group.blocks.tolist()]
        scanned = each_block(measured, partial(joiner.measure_block, measured), "Measuring", blocks)
        for group in self.groups:
            found = np.concatenate([each for _, each in islice(scanned, len(group.blocks))])
            for pool in range(group.pools):
                yield found[group.places(pool)], partial(self._locate, group, pool)

    def _locate(self, group: PoolGroup, pool: int, row: int) -> str:
        return self.source.locate_number(int(group.numbers(pool)[row]))


def _narrowed(measures: np.ndarray) -> np.ndarray:
    if measures.dtype.kind != "i" or measures.min(initial=0) < 0:
        return measures
    return measures.astype(np.min_scalar_type(measures.max(initial=0)))


def _is_mapped(source: Source) -> bool:
    """Whether a pool is best taken by its rows' numbers, in one call, since nothing has to be decoded."""
    return any(layer.mapped for layer in layers_of(source))


class PoolReader:
    """Reads pools one after another. It keeps the runs of a group open from one of its pools to the next."""

    def __init__(self, source: Source, groups: list[PoolGroup], lane: Lane) -> None:
        self._source = source
        self._lane = lane
        self._groups = groups
        self._open: dict[int, list[ForwardReader]] = {}
        #: Later pools of the open group, which were read with an earlier one.
        self._ahead: dict[int, Rows] = {}

    def read(self, number: int, pool: int, threads: Pool) -> Rows:
        group = self._groups[number]
        if _is_mapped(self._source):
            return self._source.take(group.numbers(pool))
        if group.folded:
            return self._fold(group, pool)
        if number not in self._open:  # Its first pool is read alone, so that training can start.
            self._open = {number: [ForwardReader(self._source) for _ in group.starts]}
            self._ahead = self._read_pools(number, range(pool, pool + 1), threads)
        elif pool not in self._ahead:
            end = min(group.pools, pool + self._together(group))
            self._ahead = self._read_pools(number, range(pool, end), threads)
        return self._ahead.pop(pool)

    def _together(self, group: PoolGroup) -> int:
        """Each read of a run has a cost, so small pools share their reads."""
        if self._source.holds_gil:
            return 1
        pool_bytes = int(group.sizes.sum()) * self._source.row_bytes // group.pools
        return max(1, budgets.GROUP // max(1, pool_bytes * self._lane.sharing))

    def _read_pools(self, number: int, pools: range, threads: Pool) -> dict[int, Rows]:
        group = self._groups[number]
        before = group.slices(pools.start)[0]
        sizes = group.slices(pools.stop)[0] - before

        def read_run(run: int) -> Rows:
            reader = self._open[number][run]
            first = group.starts[run] + before[run]
            rows = reader.take(np.arange(first, first + sizes[run]))
            if before[run] + sizes[run] == group.sizes[run]:
                reader.close()
            return rows

        tasks = [threads.submit(partial(read_run, run)) for run in np.flatnonzero(sizes).tolist()]
        for task in tasks:
            task.run()
        rows = Rows.concat([task.result() for task in tasks] or [self._source.take(sizes[:0])])
        if len(pools) == 1:
            return {pools.start: rows}
        shifts = offsets_of(sizes)[:-1] - before
        slices = {pool: group.slices(pool) for pool in pools}
        return {pool: rows.take(expand(shifts + start, size)) for pool, (start, size) in slices.items()}

    def _fold(self, group: PoolGroup, pool: int) -> Rows:
        source = self._source
        numbers = group.numbers(pool)
        if is_in_place(source):
            return source.take(numbers)
        copy = copy_of(source, self._lane)
        if fill_blocks(source, copy, group.blocks_of(pool)):
            return copy.take(numbers)
        with closing(ForwardReader(source)) as reader:
            return reader.take(numbers)

    def forget(self) -> None:
        """Lets the decoded copy go, once the pools that were interleaved have all been read."""
        if not is_in_place(self._source):
            copy_of(self._source, self._lane).forget()
