"""The node whose items are each made of several rows, and are counted from the rows' stored lengths or values."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..._arrow.digests import digest
from ..._arrow.rows import Rows
from ..._plan.packing import Placement
from ..._plan.pools import rows_of_pools
from ..._plan.ranges import distinct, expand, offsets_of
from ..._plan.row_sets import RowSet
from ..._plan.seeds import Key, permutation
from ..._util import budgets
from ..._util.cached import cached_property
from ..._util.threads import Pool, Task
from ..joiners.base import Joiner, Maker
from ..joiners.batches import BatchJoiner
from ..joiners.items import sizes_only_items
from ..joiners.packed import PackJoiner
from ..lane import Lane, LaneRows
from ..steps.base import Step
from ..tracer import Tracer
from ..views import Chain
from .base import Node
from .pool_plan import PoolPlan, PoolReader
from .view_scan import Numbering, keys_for


class _PoolItems(NamedTuple):
    """Items `start` to `stop` of a pool."""

    group: int
    pool: int
    start: int
    stop: int


@dataclass(frozen=True, eq=False)
class Pooled(Numbering):
    joiner: Joiner
    plan: PoolPlan
    #: For whole batches: whether the items only tell their sizes, so that nothing is read.
    sizes_only: bool = False

    @classmethod
    def of(cls, child: Node, joiner: Joiner, columns: list[str]) -> Pooled:
        """`columns` are the joiner's, under the child's names."""
        return cls(child, joiner, PoolPlan(child, joiner, columns))

    @cached_property
    def length(self) -> int:
        return int(self.plan.counts.sum())

    @property
    def extent(self) -> int:
        return self.length

    @property
    def shuffles(self) -> bool:
        return self.plan.shuffles

    @property
    def schema(self) -> pa.Schema:
        return self.joiner.schema(self.plan.source.schema)

    @property
    def row_bytes(self) -> int:
        return max(1, self.plan.source.row_bytes * (self.child.length or 0) // max(1, self.length))

    known_schema = schema
    measured_row_bytes = row_bytes

    @property
    def steps(self) -> list[Step]:
        return [self.joiner.step] if isinstance(self.joiner, PackJoiner) else []

    @property
    def fingerprints(self) -> list[str]:
        return [*super().fingerprints, digest(self.plan.counts)]

    def over(self, *children: Node) -> Node:
        return self.of(children[0], self.joiner.afresh(), self.plan.columns)

    def with_spans(self) -> Node | None:
        joiner = self.joiner.with_spans()
        return None if joiner is None else replace(self, joiner=joiner)

    def rows(self, lane: Lane, skip: int) -> Iterator[Rows]:
        if self.sizes_only:
            return map(partial(self._sizes, lane), self._parts(lane, skip))
        return self._items(lane, skip)

    def _items(self, lane: Lane, skip: int) -> Iterator[Rows]:
        reader = PoolReader(self.plan.source.drawn(lane.key()), self.plan.groups)
        threads = Pool(0) if self.plan.source.holds_gil else lane.run.pool
        # One pool is prepared at a time, since each goes on where the reader left the one before.
        tasks = (Task(partial(self._prepare, part, reader, threads, lane)) for part in self._parts(lane, skip))
        task = next(tasks, None)
        while task:
            pieces = self._pieces(*task.result(), lane)
            yield next(pieces)  # before the next pool is begun, so that training can start
            if task := next(tasks, None):
                threads.start(task)
            yield from pieces

    def _prepare(self, part: _PoolItems, reader: PoolReader, threads: Pool, lane: Lane) -> tuple[_PoolItems, Maker]:
        key, shuffle = self._order_in(lane)
        read = partial(reader.read, part.group, part.pool, threads)
        rows = lane.run.timed("read", partial(lane.run.maps.during, read))
        if self.joiner.keeps_rows:
            rows = self.with_keys(rows, self.plan.groups[part.group].numbers(part.pool), lane)
        plan = partial(self.joiner.plan, rows, (*key, part.group, part.pool), shuffle)
        count, make = lane.run.timed(self.joiner.label, plan)
        if count != self.plan.counts[self.plan.first_pools[part.group] + part.pool]:
            raise ValueError(
                f"{self.joiner.label} counted other values than the rows read with {rows.origin()(0)} now have. "
                f"A function that makes {self.plan.columns[0]!r} must give the same each time."
            )
        return part, make

    def _pieces(self, part: _PoolItems, make: Maker, lane: Lane) -> Iterator[Rows]:
        step = max(1, budgets.SMALL_STEP // self.row_bytes)
        for start in range(part.start, part.stop, step):
            stop = min(part.stop, start + step)
            items = lane.run.timed(self.joiner.label, partial(make, start, stop))
            if self.keyed:
                items = items.with_keys(keys_for(np.arange(start, stop), lane.key(part.group, part.pool)))
            yield items

    def _sizes(self, lane: Lane, part: _PoolItems) -> Rows:
        assert isinstance(self.joiner, BatchJoiner)
        key, shuffle = self._order_in(lane)
        sizes = self.joiner.sizes[self.plan.first_pools[part.group] + part.pool]
        turns = self.joiner.turns(len(sizes), (*key, part.group, part.pool), shuffle)
        return sizes_only_items(offsets_of(sizes[turns[part.start : part.stop]]))

    def _order_in(self, lane: Lane) -> tuple[Key, bool]:
        """The pass's key, and whether it is shuffled."""
        key = lane.key("pools", self.plan.seed, lane.scatter.seed if lane.scatter else "")
        # A shuffler that was written later can only mix what it gets, so it is given pools in random order too.
        return key, (self.shuffles and lane.run.shuffle) or lane.scatter is not None

    def _turns(self, lane: Lane) -> tuple[np.ndarray, np.ndarray]:
        """The pools in the order of the lane's pass, and the offsets of their items."""
        key, shuffle = self._order_in(lane)
        count, firsts = len(self.plan.groups), self.plan.first_pools
        groups = permutation(count, key) if shuffle else np.arange(count)
        pools = expand(firsts[groups], np.diff(firsts)[groups])
        return pools, offsets_of(self.plan.counts[pools])

    def _parts(self, lane: Lane, skip: int) -> Iterator[_PoolItems]:
        """The pools that hold the lane's items from `skip` on."""
        pools, offsets = self._turns(lane)
        for start, stop in lane.runs_of(self.length, skip):
            while start < stop:
                turn = int(np.searchsorted(offsets, start, "right")) - 1
                first = int(offsets[turn])
                end = min(stop, int(offsets[turn + 1]))
                yield _PoolItems(*self.plan.group_of(pools[turn]), start - first, end - first)
                start = end

    def origins(self, parts: Sequence[LaneRows], whole: bool, tracer: Tracer) -> None:
        base = Chain.of(self.child).base
        passes: defaultdict[Hashable, list[LaneRows]] = defaultdict(list)
        for part in parts:
            if part.rows:
                passes[self._order_in(part.lane)].append(part)
        for own in passes.values():
            items = RowSet.union(part.turned(self.length) for part in own)
            rows, cut = self._rows_in(own[0].lane, items, tracer)
            whole_lane = replace(own[0].lane, span=(0, base.length or 0), scatter=None, turn=Fraction(0))
            tracer.follow(base, [LaneRows(whole_lane, rows)], whole=False)
            for row, start, stop in cut:
                tracer.follow_part(base, whole_lane, row, start, stop)

    def _rows_in(self, lane: Lane, items: RowSet, tracer: Tracer) -> tuple[RowSet, list[list[int]]]:
        """The rows that lie whole in the items, and (row, first token, end) for the parts of others that do."""
        is_share = self.joiner.keeps_rows and bool(tracer.shares)
        pools, offsets = self._turns(lane)
        wanted = np.diff(items.count_before(offsets))
        is_whole = (wanted == np.diff(offsets)) & (wanted > 0) & (not is_share)
        chosen = np.zeros(len(pools), bool)
        chosen[pools[is_whole]] = True
        rows = [rows_of_pools(self.plan.groups, chosen)]
        cut = []
        for turn in np.flatnonzero(~is_whole & (wanted > 0)).tolist():
            placed = self._placed(lane, int(pools[turn]))
            is_left = items.holds(offsets[turn] + placed.row)
            if is_share:
                members = tracer.of_batch(range(is_left.argmax(), is_left.argmax() + is_left.sum()))
                is_left = np.isin(np.arange(len(is_left)), members)
            is_cut = is_left & np.isin(placed.document, placed.document[~is_left])
            rows.append(RowSet.listed(distinct(placed.document[is_left & ~is_cut])))
            cut += _joined(Placement(*(each[is_cut] for each in placed)))
        return RowSet.union(rows), cut

    def _placed(self, lane: Lane, pool: int) -> Placement:
        """What the pool's items are made of in the lane's pass, by the source's row numbers. It reads nothing."""
        assert self.plan.measures is not None
        key, shuffle = self._order_in(lane)
        group, within = self.plan.group_of(pool)
        kept = self.plan.measures[pool]
        measures = kept.astype(np.int64) if kept.dtype.kind == "u" else kept
        placed = self.joiner.placed(measures, (*key, group, within), shuffle)
        return placed._replace(document=self.plan.groups[group].numbers(within)[placed.document])


def _joined(fragments: Placement) -> list[list[int]]:
    """Fragments of a document that touch become one."""
    parts: list[list[int]] = []
    for row, start, size in sorted(zip(*(each.tolist() for each in fragments[:3]))):
        if parts and (parts[-1][0], parts[-1][2]) == (row, start):
            parts[-1][2] += size
        else:
            parts.append([row, start, start + size])
    return parts
