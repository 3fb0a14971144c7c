"""Counted batches whose rows share a key. The keys are read once, and decide which rows make each pool."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise

import numpy as np

from ..._arrow.rows import Rows
from ..._plan import constants
from ..._plan.grouping import as_one_pool, pools_by_key
from ..._plan.order import Order
from ..._plan.pools import PoolGroup, pool_groups
from ..._plan.ranges import offsets_of
from ..._plan.seeds import Key
from ..._sources.base import Source
from ..._sources.views.scanning import each_block
from ..._sources.views.values import has_codes, joint_codes
from ..._util.memory_cache import MemoryCache
from ..joiners.base import Joiner, Maker
from ..joiners.batches import KeyJoiner
from ..lane import LaneRows, PassContext
from ..sources import as_source
from ..steps.base import Step
from ..tracer import Refusal, Tracer
from ..views import Chain, columns_of, stacked, stored_names
from .base import Node
from .permuted import Permuted
from .pool_plan import PoolPlan
from .pooled import Pooled
from .shuffle import Permute, Shuffled

#: For an edit, a state has a bit for each row.
_MOST_TRACED_ROWS = 1 << 22


class _PlanByKey(PoolPlan):
    def __init__(self, node: Node, joiner: KeyJoiner, columns: list[str]) -> None:
        stages = Chain.of(node)
        self.columns, self.source = columns, as_source(stages.base)
        keys = columns_of(_with_keys(stages, columns), columns, joiner.label)
        shuffler = stages.shufflers[-1] if stages.shufflers else None
        self.shuffles = shuffler is not None
        self.seed, self.horizon, spread = 0, 0, None
        if isinstance(shuffler, Permuted):
            self.seed, spread = shuffler.seed, len(self.source.counts)
        elif isinstance(shuffler, Shuffled):
            self.seed, spread = shuffler.step.seed, constants.POOL_BLOCKS.rows(max(1, self.source.open_bytes))
        if self.shuffles:
            self.horizon = Order().horizon(self.source.row_bytes)
        self.pool_rows = self._pool_rows(joiner, shuffler, keys)

        codes = _codes(keys, joiner)
        homes = pool_groups(self.source.counts, self.pool_rows, spread, folded=True)
        self.groups = pools_by_key(homes, codes, self.source.starts, joiner.rows, self.pool_rows, self.shuffles)
        self.first_pools = offsets_of([group.pools for group in self.groups])
        self.measures = [_small(codes[group.numbers(pool)]) for group in self.groups for pool in range(group.pools)]
        starts = self.source.starts
        self.everything = PoolGroup(np.flatnonzero(self.source.counts), starts[:1], starts[-1:], 1)
        self.open_pools = MemoryCache()
        self.counts = np.array([joiner.count(each, str) for each in self.measures], np.int64)


def _codes(keys: Source, joiner: KeyJoiner) -> np.ndarray:
    by_block = each_block(keys, partial(joiner.measure_block, keys), "Reading keys")
    return np.concatenate([np.zeros(0, np.uint64), *(codes for _, codes in by_block)])


def _small(codes: np.ndarray) -> np.ndarray:
    values, numbers = np.unique(codes, return_inverse=True)
    return numbers.astype(np.min_scalar_type(len(values)))


def _with_keys(stages: Chain, names: list[str]) -> Node:
    """The rows without those last steps that hand the first rows' keys on, so that they need not run over all."""
    node = stages.unshuffled
    if stored_names(node, names) or (made := node.sample()) is None:
        return node
    wanted = joint_codes(made.select(names).columns)
    for count in reversed(range(len(stages.steps))):
        if not (stages.steps[count].step.opaque or all(map(stages.steps[count].step.name_before, names))):
            break
        lower = stacked(stages.base, stages.steps[:count])
        given = lower.sample()
        if given is None or not all(name in given.schema.names and has_codes(given[name].type) for name in names):
            break
        if not np.array_equal(joint_codes(given.select(names).columns), wanted):
            break
        node = lower
    return node


class PooledByKey(Pooled):
    """Its rows are those of the stored data, which may not have the keys yet. The steps run on each batch."""

    joiner: KeyJoiner
    plan: _PlanByKey

    @classmethod
    def of(cls, child: Node, joiner: Joiner, columns: list[str], later: Permute | None = None) -> Pooled:
        assert isinstance(joiner, KeyJoiner)
        return cls(child, joiner, _PlanByKey(Shuffled(child, later) if later else child, joiner, columns), later=later)

    def _planned(self, rows: Rows, group: int, pool: int, key: Key, shuffle: bool) -> tuple[int, Maker]:
        assert self.plan.measures is not None
        return self.joiner.plan_by(self.plan.measures[self.plan.first_pools[group] + pool], rows, key, shuffle)

    def origins(self, parts: Sequence[LaneRows], whole: bool, tracer: Tracer) -> None:
        if (self.child.length or 0) > _MOST_TRACED_ROWS:
            raise Refusal(f"{self.joiner.label} is planned from more than {_MOST_TRACED_ROWS:,} rows")
        first = len(tracer.pools)
        super().origins(parts, whole, tracer)
        found = tracer.pools[first:]
        tracer.pools[first:] = [left._replace(rows=as_one_pool(left.rows, self.plan.everything)) for left in found]


class CheckKeys(Step):
    """Follows the steps that may have given the keys other values than those that the batches were planned from."""

    def __init__(self, joiner: KeyJoiner) -> None:
        self._joiner, self.label = joiner, joiner.label

    def apply(self, rows: Rows, key: Key, run: PassContext) -> Rows:
        return self.apply_to_batches(rows, (0, len(rows)), lambda number: key, run)[0]

    def apply_to_batches(
        self, rows: Rows, bounds: Sequence[int], key_of: Callable[[int], Key], run: PassContext
    ) -> tuple[Rows, Sequence[int]]:
        codes = self._joiner.measure(rows, self._joiner.columns)
        for start, stop in pairwise(bounds):
            if len(others := np.flatnonzero(codes[start:stop] != codes[start : start + 1])):
                raise ValueError(
                    f"{self.label} was planned from other values than the row at {rows.origin()(start + others[0])} "
                    f"or the first of its batch now has. A function that makes {self._joiner.columns} must keep the "
                    "rows' order and give the same values each time, in a column with a new name."
                )
        return rows, bounds
