"""The node whose items are each made of several rows, and are counted from the rows' stored lengths or values."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..._arrow.digests import digest
from ..._arrow.rows import Origin, Rows
from ..._plan import constants
from ..._plan.packing import Placement
from ..._plan.permutation import Permutation
from ..._plan.pools import PoolGroup, pool_groups, rows_of_pools
from ..._plan.ranges import expand, offsets_of
from ..._plan.row_sets import RowSet
from ..._plan.seeds import Key, permutation
from ..._plan.split import Split
from ..._sources.base import Source
from ..._sources.contents import layers_of
from ..._sources.taking import ForwardReader
from ..._sources.views.scanning import each_block
from ..._sources.views.taken import Taken
from ..._util.threads import Pool, Task
from ..joiners.base import Joiner, Maker
from ..joiners.batches import BatchJoiner
from ..joiners.items import hollow_items
from ..joiners.packed import PackJoiner
from ..lane import Lane
from ..sources import as_source
from ..steps.base import Step
from ..views import Chain, columns_of
from .base import Node
from .drawn import Numbering, keys_for
from .permuted import Permuted
from .shuffle import Shuffled

#: How much of a pool's items is made at a time.
_PIECE_BYTES = 4 << 20
#: The measures are kept up to this size, so that a state can tell what its open pools have left.
KEPT_BYTES = 128 << 20


class _Part(NamedTuple):
    """Items `start` to `stop` of a pool."""

    group: int
    pool: int
    start: int
    stop: int


class Pooled(Numbering):
    """It stands in for the shufflers at the top of its child: their buffer is its pool, and their seed its own."""

    def __init__(self, child: Node, joiner: Joiner, columns: list[str]) -> None:
        """`columns` are the joiner's, under the child's names."""
        self.children, self.joiner, self._columns = (child,), joiner, columns
        stages = Chain.of(child)
        self._source = as_source(stages.base if joiner.keeps_rows else stages.unshuffled)
        measured = columns_of(child, columns, joiner.label)
        self._schema = joiner.schema(self._source.schema)

        shuffler = stages.shufflers[-1] if stages.shufflers else None
        self.shuffles, self._seed, spread = shuffler is not None, 0, None
        if isinstance(shuffler, Permuted):  # pools can't change, so they are parts of one permutation
            self._seed = shuffler.seed
            order = Permutation(child.length or 0, ("pools", self._seed))
            self._source = Taken(self._source, order, "pools")
            measured = self._source.over(measured)
        elif isinstance(shuffler, Shuffled):
            self._seed = shuffler.step.seed
            spread = constants.POOL_BLOCKS.rows(max(1, self._source.open_bytes))
        self._groups = pool_groups(self._source.counts, self._pool_rows(shuffler, measured), spread)
        #: The number of each group's first pool, and the items in each pool.
        self._first_pools = offsets_of([group.pools for group in self._groups])
        #: Those of each pool; None if they are too many to keep.
        self.measures: list[np.ndarray] | None = []
        self._counts = np.fromiter(self._count(measured), np.int64)
        self.length = int(self._counts.sum())

    def _pool_rows(self, shuffler: Node | None, measured: Source) -> int:
        rows = self.children[0].length
        if not rows:
            return 1
        first = int(np.flatnonzero(measured.counts)[0])
        least = self.joiner.least_rows(self.joiner.measure_block(measured, first), self._source.row_bytes)
        if isinstance(shuffler, Shuffled) and (shuffler.step.rows or shuffler.step.size):
            return max(least, shuffler.agreeing().size)
        # Lanes that share a pool each read all of it, so there should be many.
        most = constants.SHUFFLE_WINDOW.rows(self._source.row_bytes) if shuffler else 0
        return max(least, min(most, rows // constants.LEAST_POOLS))

    def _count(self, measured: Source) -> Iterator[int]:
        """The items of each pool."""
        size = 0
        for measures, origin in self._measure(measured):
            yield self.joiner.count(measures, origin)
            if self.measures is not None:
                self.measures.append(_narrowed(measures))
                size += self.measures[-1].nbytes
                self.measures = self.measures if size <= KEPT_BYTES else None

    def _measure(self, measured: Source) -> Iterator[tuple[np.ndarray, Origin]]:
        """Each pool's measures, in one scan."""
        if _is_in_place(measured):
            for group in self._groups:
                for pool in range(group.pools):
                    rows = measured.take(_numbers(group, pool))
                    yield self.joiner.measure(rows, measured.schema.names), rows.origin()
            return
        blocks = [block for group in self._groups for block in group.blocks.tolist()]
        scanned = each_block(measured, partial(self.joiner.measure_block, measured), "Measuring", blocks)
        for group in self._groups:
            found = np.concatenate([each for _, each in islice(scanned, len(group.blocks))])
            for pool in range(group.pools):
                before, sizes = group.slices(pool)
                own = found[expand(offsets_of(group.sizes)[:-1] + before, sizes)]
                yield own, partial(self._locate, group, pool)

    def _locate(self, group: PoolGroup, pool: int, row: int) -> str:
        return self._source.locate(*self._source.block_of(int(_numbers(group, pool)[row])))

    @property
    def schema(self) -> pa.Schema:
        return self._schema

    @property
    def row_bytes(self) -> int:
        return max(1, self._source.row_bytes * (self.children[0].length or 0) // max(1, self.length or 0))

    known_schema = schema
    measured_row_bytes = row_bytes

    @property
    def extent(self) -> int | None:
        return self.length

    @property
    def fingerprints(self) -> list[str]:
        return [*super().fingerprints, digest(self._counts)]

    @property
    def steps(self) -> list[Step]:
        return [self.joiner.step] if isinstance(self.joiner, PackJoiner) else []

    def over(self, child: Node, joiner: Joiner | None = None) -> Node:
        return type(self)(child, joiner or self.joiner.afresh(), self._columns)

    def side(self, split: Split) -> Node:
        return self.over(self.children[0].side(split))

    def with_spans(self) -> Node | None:
        if (joiner := self.joiner.with_spans()) is None:
            return None
        twin = copy.copy(self)
        twin.joiner, twin._schema = joiner, joiner.schema(self._source.schema)
        return twin

    def rows(self, lane: Lane, skip: int) -> Iterator[Rows]:
        key, shuffle = self.order_in(lane)
        parts = self._parts(lane, skip)
        reader = _PoolReader(self._source.drawn(lane.key()), self._groups)
        threads = Pool(0) if self._source.holds_gil else lane.run.pool

        def prepare(part: _Part) -> Maker:
            rows = lane.run.timed("read", partial(lane.run.maps.during, partial(reader.read, part, threads)))
            if self.joiner.keeps_rows:
                rows = self.with_keys(rows, _numbers(self._groups[part.group], part.pool), lane)
            plan = partial(self.joiner.plan, rows, (*key, part.group, part.pool), shuffle)
            count, make = lane.run.timed(self.joiner.label, plan)
            if count != self._counts[self._first_pools[part.group] + part.pool]:
                raise ValueError(
                    f"{self.joiner.label} counted other values than the rows read with {rows.origin()(0)} now have. "
                    f"A function that makes {self._columns[0]!r} must give the same each time."
                )
            return make

        upcoming = next(parts, None)
        task = Task(partial(prepare, upcoming)) if upcoming else None
        while upcoming and task:
            part, make = upcoming, task.result()
            pieces = self._pieces(part, make, lane)
            yield next(pieces)  # before the next pool is begun, so that training can start
            upcoming = next(parts, None)
            task = threads.submit(partial(prepare, upcoming)) if upcoming else None
            yield from pieces
            del make, pieces

    def _pieces(self, part: _Part, make: Maker, lane: Lane) -> Iterator[Rows]:
        step = max(1, _PIECE_BYTES // self.row_bytes)
        for start in range(part.start, part.stop, step):
            stop = min(part.stop, start + step)
            items = lane.run.timed(self.joiner.label, partial(make, start, stop))
            if self.keyed:
                items = items.with_keys(keys_for(np.arange(start, stop), lane.key(part.group, part.pool)))
            yield items

    def order_in(self, lane: Lane) -> tuple[Key, bool]:
        """The pass's key, and whether it is shuffled."""
        key = lane.key("pools", self._seed, lane.scatter[1] if lane.scatter else "")
        # A shuffler that was written later can only mix what it gets, so it is given pools in random order too.
        return key, (self.shuffles and lane.run.shuffle) or lane.scatter is not None

    def _parts(self, lane: Lane, skip: int) -> Iterator[_Part]:
        """The pools that hold the lane's items from `skip` on."""
        pools, offsets = self.turns(lane)
        start, stop = lane.span_of(self.length or 0)
        start += skip
        while start < stop:
            turn = int(np.searchsorted(offsets, start, "right")) - 1
            first, end = int(offsets[turn]), min(stop, int(offsets[turn + 1]))
            yield _Part(*self._in_group(pools[turn]), start - first, end - first)
            start = end

    def turns(self, lane: Lane) -> tuple[np.ndarray, np.ndarray]:
        """The pools in the order of the lane's pass, and the offsets of their items."""
        key, shuffle = self.order_in(lane)
        groups = permutation(len(self._groups), key) if shuffle else np.arange(len(self._groups))
        pools = expand(self._first_pools[groups], np.diff(self._first_pools)[groups])
        return pools, offsets_of(self._counts[pools])

    def _in_group(self, pool: int) -> tuple[int, int]:
        group = int(np.searchsorted(self._first_pools, pool, "right")) - 1
        return group, int(pool - self._first_pools[group])

    def rows_of(self, pools: np.ndarray) -> RowSet:
        """The source's rows that lie in these pools."""
        chosen = np.zeros(len(self._counts), bool)
        chosen[pools] = True
        return rows_of_pools(self._groups, chosen)

    def placed(self, lane: Lane, pool: int) -> Placement:
        """What the pool's items are made of in the lane's pass, by the source's row numbers. It reads nothing."""
        assert self.measures is not None
        (key, shuffle), (group, within), kept = self.order_in(lane), self._in_group(pool), self.measures[pool]
        measures = kept.astype(np.int64) if kept.dtype.kind == "u" else kept
        placed = self.joiner.placed(measures, (*key, group, within), shuffle)
        return placed._replace(document=_numbers(self._groups[group], within)[placed.document])


class PooledBatches(Pooled):
    """Its items are whole batches."""

    joiner: BatchJoiner
    #: Whether the items only tell their sizes, so that nothing is read.
    hollow = False

    def rows(self, lane: Lane, skip: int) -> Iterator[Rows]:
        return self._hollow_rows(lane, skip) if self.hollow else super().rows(lane, skip)

    def _hollow_rows(self, lane: Lane, skip: int) -> Iterator[Rows]:
        key, shuffle = self.order_in(lane)
        for part in self._parts(lane, skip):
            sizes = self.joiner.sizes[self._first_pools[part.group] + part.pool]
            turns = self.joiner.turns(len(sizes), (*key, part.group, part.pool), shuffle)
            yield hollow_items(offsets_of(sizes[turns[part.start : part.stop]]))


def _narrowed(measures: np.ndarray) -> np.ndarray:
    if measures.dtype.kind != "i" or measures.min(initial=0) < 0:
        return measures
    return measures.astype(np.min_scalar_type(measures.max(initial=0)))


def _is_in_place(source: Source) -> bool:
    """Whether a pool is best taken by its rows' numbers, in one call, since nothing has to be decoded."""
    return any(layer.mapped for layer in layers_of(source))


def _numbers(group: PoolGroup, pool: int) -> np.ndarray:
    before, sizes = group.slices(pool)
    return expand(group.starts + before, sizes)


class _PoolReader:
    """Reads pools one after another. It keeps the runs of a group open from one of its pools to the next."""

    def __init__(self, source: Source, groups: list[PoolGroup]) -> None:
        self._source, self._groups = source, groups
        self._open: dict[int, list[ForwardReader]] = {}

    def read(self, part: _Part, threads: Pool) -> Rows:
        group = self._groups[part.group]
        if _is_in_place(self._source):
            return self._source.take(_numbers(group, part.pool))
        if part.group not in self._open:
            self._open = {part.group: [ForwardReader(self._source) for _ in group.starts]}
        before, sizes = group.slices(part.pool)

        def read_run(run: int) -> Rows:
            reader, first = self._open[part.group][run], group.starts[run] + before[run]
            rows = reader.take(np.arange(first, first + sizes[run]))
            if before[run] + sizes[run] == group.sizes[run]:
                reader.close()
            return rows

        tasks = [threads.submit(partial(read_run, run)) for run in np.flatnonzero(sizes).tolist()]
        for task in tasks:
            task.run()
        return Rows.concat([task.result() for task in tasks] or [self._source.take(sizes[:0])])
