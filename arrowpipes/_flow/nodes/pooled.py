"""The node whose items are each made of several rows, and are counted from the rows' stored lengths or values."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..._arrow.digests import digest
from ..._arrow.rows import Rows
from ..._plan.open_pools import OpenPool, PoolRows
from ..._plan.order import Slices
from ..._plan.packing import Fragments
from ..._plan.pools import interleaved
from ..._plan.ranges import expand, offsets_of
from ..._plan.row_sets import Moves, RowSet
from ..._plan.seeds import Key, order_of, scramble
from ..._sources.base import Source
from ..._util import budgets
from ..._util.cached import cached_property
from ..._util.threads import Pool, Task
from ..._util.work_ahead import drawn_ahead
from ..joiners.base import Joiner, Maker
from ..joiners.batches import BatchJoiner
from ..joiners.items import sizes_only_items
from ..joiners.packed import PackJoiner
from ..lane import Lane, LaneRows
from ..steps.base import Step
from ..tracer import PoolsLeft, Tracer
from ..views import Chain
from .base import Node
from .leaf import Leaf
from .mixed import Mixed
from .permuted import Permuted
from .pool_plan import PoolPlan, PoolReader
from .repeat import Repeated
from .shuffle import Permute, Shuffled
from .view_scan import ByNumber, keys_for
from .windowed import Windowed


class _PoolItems(NamedTuple):
    """Items `start` to `stop` of a pool."""

    group: int
    pool: int
    start: int
    stop: int
    #: Whether the lane is done with the blocks of all its earlier pools.
    begins_a_turn: bool = False


class _Course(NamedTuple):
    """A lane's items, in their order."""

    #: With pools in the place of blocks.
    items: Slices
    #: The turn that each of those lies in.
    turns: np.ndarray


@dataclass(frozen=True, eq=False)
class Pooled(ByNumber):
    """The items that `joiner` makes of the child's rows, a pool at a time."""

    joiner: Joiner
    plan: PoolPlan
    #: For whole batches: whether the items only tell their sizes, so that nothing is read.
    sizes_only: bool = False
    #: A default shuffle that was written later. The pools are planned as if it had come first.
    later: Permute | None = None

    @classmethod
    def of(cls, child: Node, joiner: Joiner, columns: list[str], later: Permute | None = None) -> Pooled:
        """`columns` are the joiner's, under the child's names."""
        planned = Shuffled(child, later) if later else child
        return cls(child, joiner, PoolPlan(planned, joiner, columns), later=later)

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
    def spreads(self) -> bool:
        return self.plan.horizon > 0

    @property
    def copied(self) -> list[Source]:
        return [self.plan.source] if self.spreads else []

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
        return self.of(children[0], self.joiner.afresh(), self.plan.columns, self.later)

    def with_spans(self) -> Node | None:
        joiner = self.joiner.with_spans()
        return None if joiner is None else replace(self, joiner=joiner)

    def rows(self, lane: Lane, skip: int) -> Iterator[Rows]:
        if self.sizes_only:
            return map(partial(self._sizes, lane), self._parts(lane, skip))
        threads = Pool(0) if self.plan.source.holds_gil else lane.run.pool
        return drawn_ahead(self._items(lane, skip, threads), threads)

    def _items(self, lane: Lane, skip: int, threads: Pool) -> Iterator[Rows]:
        reader = PoolReader(self.plan.source.drawn(lane.key()), self.plan.groups, lane)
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
        if part.begins_a_turn:
            reader.forget()
        key, shuffle = self._order_in(lane)
        read = partial(reader.read, part.group, part.pool, threads)
        rows = lane.run.timed("read", partial(lane.run.maps.during, read))
        lane.run.meter.counts["bytes_read"] += len(rows) * self.plan.source.row_bytes
        if self.joiner.keeps_rows:
            rows = self.with_keys(rows, self.plan.groups[part.group].numbers(part.pool), lane)
        plan = partial(self._planned, rows, part.group, part.pool, (*key, part.group, part.pool), shuffle)
        count, make = lane.run.timed(self.joiner.label, plan)
        if count != self.plan.counts[self.plan.first_pools[part.group] + part.pool]:
            raise ValueError(
                f"{self.joiner.label} counted other values than the rows read with {rows.origin()(0)} now have. "
                f"A function that makes {self.plan.columns[0]!r} must give the same each time."
            )
        return part, make

    def _planned(self, rows: Rows, group: int, pool: int, key: Key, shuffle: bool) -> tuple[int, Maker]:
        return self.joiner.plan(rows, key, shuffle)

    def _pieces(self, part: _PoolItems, make: Maker, lane: Lane) -> Iterator[Rows]:
        step = max(1, budgets.STEP // self.row_bytes)
        for start in range(part.start, part.stop, step):
            stop = min(part.stop, start + step)
            items = lane.run.timed(self.joiner.label, partial(make, start, stop))
            if self.keyed:
                items = items.with_keys(keys_for(np.arange(start, stop), lane.draw_key(part.group, part.pool)))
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

    def _course(self, lane: Lane) -> _Course:
        plan = self.plan
        key, shuffle = self._order_in(lane)
        groups = order_of(len(plan.groups), key, shuffle)
        sizes = np.diff(plan.first_pools)[groups]
        pools = expand(plan.first_pools[groups], sizes)
        is_spread = self.spreads and shuffle
        if is_spread:  # A group's pools are alike to read, so they may come in any order.
            pools = pools[np.lexsort((scramble(pools, key), np.repeat(np.arange(len(groups)), sizes)))]
        items = Slices(pools, np.zeros_like(pools), plan.counts[pools])
        own = Slices.concat([items.between(0, 0), *(items.between(*run) for run in lane.runs_of(self.length, 0))])
        if not is_spread:
            return _Course(own, np.zeros_like(own.block))
        group = plan.first_pools.searchsorted(own.block, "right") - 1
        order, turns = interleaved(group, max(1, plan.horizon // (lane.count * plan.pool_rows)))
        return _Course(own.pick(order), turns)

    def _parts(self, lane: Lane, skip: int) -> Iterator[_PoolItems]:
        """The pools that hold the lane's items from `skip` on."""
        items, turns = self._course(lane)
        left = items.between(skip, self.length)
        turns = turns[len(turns) - len(left.block) :]
        begins_a_turn = np.diff(turns, prepend=turns[:1]) > 0
        for pool, start, stop, is_new in zip(*(each.tolist() for each in (*left, begins_a_turn))):
            yield _PoolItems(*self.plan.group_of(pool), start, stop, is_new)

    def origins(self, parts: Sequence[LaneRows], whole: bool, tracer: Tracer) -> None:
        passes: defaultdict[Hashable, list[LaneRows]] = defaultdict(list)
        for part in parts:
            if part.rows:
                passes[self._order_in(part.lane)].append(part)
        for own in passes.values():
            self._follow_items(own[0].lane, RowSet.union(map(self._pool_by_pool, own)), tracer)

    def _pool_by_pool(self, part: LaneRows) -> RowSet:
        """The items, numbered as if the pools came in the order in which they were planned."""
        lane = part.lane
        name = "moves", self._order_in(lane), lane.span_of(self.length), lane.count, lane.turn
        old, size, new = moves = self.plan.open_pools.get(name, partial(self._moves, lane), _bytes_of)
        if len(part.rows.starts) > 1:
            return part.rows.moved(moves)
        start, stop = (new + np.minimum(np.maximum(edge - old, 0), size) for edge in part.rows)
        return RowSet.of(start, stop)

    def _moves(self, lane: Lane) -> Moves:
        items = self._course(lane).items
        firsts = offsets_of(self.plan.counts)[items.block] + items.start
        return Moves.from_runs(firsts, items.sizes).joined()

    def _follow_items(self, lane: Lane, items: RowSet, tracer: Tracer) -> None:
        plan = self.plan
        base = Chain.of(self.child).base
        in_base = replace(lane, span=(0, base.length or 0), scatter=None, turn=Fraction(0))
        offsets = offsets_of(plan.counts)
        wanted = np.diff(items.count_before(offsets))
        is_share = self.joiner.keeps_rows and bool(tracer.shares)
        is_whole = (wanted == plan.counts) & (wanted > 0) & (not is_share)
        partly = {}
        for pool in np.flatnonzero(~is_whole & (wanted > 0)).tolist():
            own = items.between(*offsets[pool : pool + 2])
            if is_share:
                partly[pool] = self._share_of_batch(lane, pool, own, tracer)
                continue
            partly[pool], cut = self._open_pool(lane, pool).left_of(own)
            for row, start, stop in cut:
                tracer.follow_part(base, in_base, row, start, stop)
        found = PoolRows(plan.groups, is_whole, partly)
        if isinstance(base, Leaf):  # The rows may be many and scattered, so they are worked out only for an edit.
            tracer.pools.append(PoolsLeft(base.number, lane.pass_number, base.in_source is not None, found))
        else:
            tracer.follow(base, [LaneRows(in_base, found.rows())], whole=False)

    def _share_of_batch(self, lane: Lane, pool: int, batch: RowSet, tracer: Tracer) -> np.ndarray:
        placed, numbers = self._placed(lane, pool)
        members = tracer.of_batch(range(*placed.row.searchsorted([batch.starts[0], batch.stops[0]])))
        return np.isin(np.arange(len(numbers)), placed.document[members.start : members.stop])

    def _open_pool(self, lane: Lane, pool: int) -> OpenPool:
        """It is kept, since a loop may ask for a state at every step."""
        return self.plan.open_pools.get(
            (self._order_in(lane), pool), lambda: OpenPool(*self._placed(lane, pool)), attrgetter("bytes")
        )

    def _placed(self, lane: Lane, pool: int) -> tuple[Fragments, np.ndarray]:
        """What the pool's items are made of in the lane's pass, and the numbers of its rows. It reads nothing."""
        assert self.plan.measures is not None
        key, shuffle = self._order_in(lane)
        group, within = self.plan.group_of(pool)
        kept = self.plan.measures[pool]
        measures = kept.astype(np.int64) if kept.dtype.kind == "u" else kept
        return self.joiner.placed(measures, (*key, group, within), shuffle), self.plan.groups[group].numbers(within)


def _bytes_of(moves: Moves) -> int:
    return sum(each.nbytes for each in moves)


def spread(node: Node, shuffle: Permute) -> Node:
    """The node after a default shuffle."""
    return Shuffled(_with_spread_pools(node, shuffle), shuffle)


def _with_spread_pools(node: Node, shuffle: Permute) -> Node:
    """No order of items spreads rows whose pools are runs of neighbours."""
    if isinstance(node, Pooled):
        is_permuted = any(isinstance(each, Permuted) for each in Chain.of(node.child).shufflers)
        if node.spreads or is_permuted:
            return node
        return replace(node, later=shuffle).over(node.child)
    if not isinstance(node, (Windowed, Repeated, Mixed)):
        return node
    return node.over_changed(partial(_with_spread_pools, shuffle=shuffle))
