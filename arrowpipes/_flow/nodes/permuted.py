"""The full shuffle: one permutation of all rows, the same on every topology."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..._arrow.rows import Rows
from ..._plan import constants
from ..._plan.permutation import Permutation
from ..._plan.row_sets import RowSet
from ..._sources.base import Source
from ..._util.work_ahead import Job, Limits, work_ahead
from ..lane import Lane, LaneRows
from ..sources import as_source
from ..tracer import Refusal, Tracer
from .base import Node
from .fetching import copy_of, fill_blocks, is_in_place
from .leaf import Leaf
from .view_scan import ByNumber

#: What a full shuffle leaves is scattered evenly, so following it takes memory for each row.
MOST_TRACED_ROWS = 50_000_000


@dataclass(frozen=True, eq=False)
class Permuted(ByNumber):
    """The child's rows in a new permutation for each pass."""

    seed: int
    #: The child's rows.
    by_number: Source
    #: How many steps that were written after it run in the source.
    pushed_steps: int = 0

    @classmethod
    def of(cls, child: Node, seed: int) -> Permuted:
        return cls(child, seed, as_source(child))

    @property
    def stages(self) -> int:
        return 1 + self.pushed_steps

    @property
    def copied(self) -> list[Source]:
        return [self.by_number]

    @property
    def length(self) -> int:
        return self.child.length or 0

    def over(self, *children: Node) -> Node:
        return Permuted(children[0], self.seed, as_source(children[0]), self.pushed_steps)

    def rows(self, lane: Lane, skip: int) -> Iterator[Rows]:
        source = self.by_number.drawn(lane.key())
        order = None
        if lane.run.shuffle:
            order = Permutation(self.length, lane.key("full", self.seed))

        def job(number: int, positions: range) -> Job[Rows]:
            work = partial(lane.run.timed, "read", partial(self._take, source, order, positions, lane))
            # The first rows come alone, so that training can start.
            return Job(work, alone=number == 0 or source.holds_gil)

        runs = enumerate(self._runs(*lane.span_of(self.length), skip))
        return work_ahead((job(*run) for run in runs), lane.run.pool, Limits(jobs=1))

    def _runs(self, start: int, stop: int, skip: int) -> Iterator[range]:
        """The positions that are taken at a time. The runs begin small, and don't depend on `skip`."""
        most = constants.FULL_SHUFFLE_TAKE.rows(self.by_number.gathered_bytes)
        first = start + skip
        size = max(1, most >> constants.FULL_SHUFFLE_DOUBLINGS)
        while start < stop:
            if size == most and start + size <= first:
                start = first - (first - start) % size
            if run := range(max(start, first), min(stop, start + size)):
                yield run
            start += size
            size = min(most, 2 * size)

    def _take(self, source: Source, order: Permutation | None, positions: range, lane: Lane) -> Rows:
        numbers = np.arange(positions.start, positions.stop)
        if order is not None:
            numbers = order[numbers]
        lane.run.meter.counts["bytes_read"] += len(numbers) * source.row_bytes
        return self.with_keys(lane.run.maps.during(partial(_fetched, source, numbers, lane)), numbers, lane)

    def origins(self, parts: Sequence[LaneRows], whole: bool, tracer: Tracer) -> None:
        assert isinstance(self.child, Leaf)
        left = sum(part.rows.size for part in parts)
        if left > MOST_TRACED_ROWS:
            raise Refusal(f"arrow_shuffle(full=True) has left {left:,} rows, and the most is {MOST_TRACED_ROWS:,}")
        for part in parts:
            rows = part.in_node(self.length)
            if rows and part.lane.run.shuffle:
                key = part.lane.key("full", self.seed)
                order = tracer.planned(self, key, partial(Permutation, self.length, key))
                rows = RowSet.listed(np.sort(order[rows.numbers()]))
            self.child.collect([LaneRows(part.lane, rows)], tracer)


def _fetched(source: Source, numbers: np.ndarray, lane: Lane) -> Rows:
    if not (source.varies or is_in_place(source) or lane.run.peeking):
        copy = copy_of(source, lane)
        if fill_blocks(source, copy, np.flatnonzero(source.counts)):
            return copy.take(numbers)
    return source.take(numbers)
