"""Counted batches whose rows share a key. The keys are read once, and decide which rows make each pool."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import pairwise

import numpy as np

from ..._arrow.rows import Rows
from ..._plan.grouping import as_one_pool, pools_by_key
from ..._plan.order import Order
from ..._plan.pools import PoolGroup, pool_groups
from ..._plan.seeds import Key
from ..._sources.base import Source
from ..._sources.views.scanning import each_block
from ..._sources.views.values import has_codes, joint_codes
from ..joiners.base import Joiner, Maker
from ..joiners.batches import KeyJoiner
from ..lane import LaneRows, PassContext
from ..steps.base import BatchStep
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
    """Pools in which each key has at most one short batch over all the data."""

    def _divide(self, node: Node, joiner: Joiner, shuffler: Node | None) -> Iterator[int]:
        assert isinstance(joiner, KeyJoiner)
        source = self.source
        keys = columns_of(_with_keys(Chain.of(node), self.columns), self.columns, joiner.label)
        if isinstance(shuffler, Permuted):
            self._spread = len(source.counts)
        if self.shuffles:
            self.horizon = Order().horizon(source.row_bytes)
        self.pool_rows = self._pool_rows(joiner, shuffler, keys)
        codes = _codes(keys, joiner)
        homes = pool_groups(source.counts, self.pool_rows, self._spread, folded=True)
        self.groups = pools_by_key(homes, codes, source.starts, joiner.rows, self.pool_rows, self.shuffles)
        self.measures = [_small(codes[group.numbers(pool)]) for group in self.groups for pool in range(group.pools)]
        self.everything = PoolGroup(np.flatnonzero(source.counts), source.starts[:1], source.starts[-1:], 1)
        return (joiner.count(each, str) for each in self.measures)


def _codes(keys: Source, joiner: KeyJoiner) -> np.ndarray:
    by_block = each_block(keys, partial(joiner.measure_block, keys), "Reading keys")
    return np.concatenate([np.zeros(0, np.uint64), *(codes for _, codes in by_block)])


def _small(codes: np.ndarray) -> np.ndarray:
    values, numbers = np.unique(codes, return_inverse=True)
    return numbers.astype(np.min_scalar_type(len(values)))


def _with_keys(stages: Chain, names: list[str]) -> Node:
    """The rows without those last steps that hand the first rows' keys on, so that they need not run over all."""
    node = stages.unshuffled
    if stored_names(node, names):
        return node
    made = node.sample()
    if made is None:
        return node
    wanted = joint_codes(made.select(names).columns)
    for count in reversed(range(len(stages.steps))):
        step = stages.steps[count].step
        if not (step.opaque or all(map(step.name_before, names))):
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
        planned = Shuffled(child, later) if later else child
        return cls(child, joiner, _PlanByKey(planned, joiner, columns), later=later)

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


class CheckKeys(BatchStep):
    """Follows the steps that may have given the keys other values than those that the batches were planned from."""

    def __init__(self, joiner: KeyJoiner) -> None:
        self._joiner = joiner
        self.label = joiner.label

    def apply_to_batches(
        self, rows: Rows, bounds: Sequence[int], key_of: Callable[[int], Key], run: PassContext
    ) -> tuple[Rows, Sequence[int]]:
        codes = self._joiner.measure(rows, self._joiner.columns)
        for start, stop in pairwise(bounds):
            others = np.flatnonzero(codes[start:stop] != codes[start : start + 1])
            if len(others):
                raise ValueError(
                    f"{self.label} was planned from other values than the row at {rows.origin()(start + others[0])} "
                    f"or the first of its batch now has. A function that makes {self._joiner.columns} must keep the "
                    "rows' order and give the same values each time, in a column with a new name."
                )
        return rows, bounds
