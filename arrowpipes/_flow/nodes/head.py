"""The first rows of a node, or all but those, which are the same on every topology."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..._arrow.rows import Rows
from ..._plan import constants
from ..._plan.order import ReadPlan, lane_slices
from ..._plan.row_sets import FOREVER, RowSet
from ..._sources.views.sides import Side
from ..._util.cached import cached_property
from ..lane import Lane
from ..positions import START, Position, PositionedRows, anchored, limited
from .base import Node, Unary
from .leaf import leaves
from .set_aside import SetAside
from .stream import Stream

#: Reading through a gap of up to this size costs less than starting anew after it.
_SHORT_GAP = constants.Budget(8 << 20, 1, 8192)


class _HeadAnchor(NamedTuple):
    #: How many of the child's rows lie before the window.
    seen: int
    upstream: Position


def head(child: Node, rows: int) -> Node:
    return child.head(rows) or Head(child, rows)


@dataclass(frozen=True, eq=False)
class Head(Unary):
    """Every lane looks at the child as one lane alone would see it, and takes its part of some rows from `first` on."""

    #: None for all that follow.
    wanted: int | None
    first: int = 0

    @cached_property
    def _rows(self) -> int:
        rows = FOREVER if self.wanted is None else self.wanted
        if self.child.length is None:
            return rows
        return min(rows, max(0, self.child.length - self.first))

    @property
    def uncounted(self) -> str | None:
        return self.child.uncounted

    @property
    def length(self) -> int | None:
        return None if self.uncounted else self._rows

    @property
    def divisible(self) -> bool:
        return not self.uncounted

    @property
    def extent(self) -> int | None:
        return self.child.extent if self._rows == FOREVER else self._rows

    def estimate_size(self) -> int:
        return constants.HEAD_WINDOW.rows(self.row_bytes) if self.uncounted else 0

    def side(self, side: Side) -> Node:
        stage = "arrow_skip" if self.wanted is None else "arrow_head"
        raise ValueError(f"The rows of this {stage} are not fixed, so a split would not be. Call arrow_split first.")

    def with_spans(self) -> Node | None:
        child = self.child.with_spans()
        return child and self.over(child)

    @cached_property
    def _set_aside(self) -> SetAside | None:
        """A stream's rows are not set aside, since they can't always be read again."""
        if any(isinstance(node, Stream) for node in self.walk()):
            return None
        return SetAside(_Striped(self.child, self.wanted, self.first, pinned_size=self.pinned_size))

    @property
    def as_spread(self) -> Node:
        return self._set_aside or self

    def rows(self, lane: Lane, skip: int) -> Iterator[Rows]:
        if lane.is_spread and self._set_aside:
            return self._set_aside.rows(lane, skip)
        start, stop = lane.span_of(self._rows)
        return limited(self.child.rows(_alone(lane), self.first + start + skip), stop - start - skip)

    def uncounted_pieces(self, lane: Lane, position: Position) -> Iterator[PositionedRows]:
        if lane.is_spread and self._set_aside:
            return self._set_aside.pieces(lane, position)
        return self._own_pieces(lane, position)

    def _own_pieces(self, lane: Lane, position: Position) -> Iterator[PositionedRows]:
        seen, upstream = position.anchor or (0, START)
        skip = position.offset
        reader = self.child.reader(_alone(lane), Position(*upstream))
        while True:
            anchor = _HeadAnchor(seen, reader.position)
            piece = reader.take(min(self.size, self.first + self._rows - seen))
            if piece is None:
                return
            passed = min(len(piece.rows), max(0, self.first - seen))
            rows = piece.rows.slice(passed)
            if lane.count > 1:  # A copy, or a window of a lane's rows would keep those of all lanes alive.
                first_own = (lane.index - seen - passed) % lane.count
                rows = rows.take(np.arange(first_own, len(rows), lane.count)).compact()
            seen += len(piece.rows)
            yield anchored(rows, anchor, skip, _HeadAnchor(seen, reader.position))
            skip = 0


class _Striped(Head):
    """Gives a lane runs from all over the rows. With one run, its shuffled batches would all come from one place."""

    def rows(self, lane: Lane, skip: int) -> Iterator[Rows]:
        size = lane.size_of(self._rows)
        if self._rows == FOREVER or not size:
            yield from super().rows(lane, skip)
            return
        plan = ReadPlan(size, constants.HEAD_RUNS, keep_whole=False, seeks=True)
        runs = lane_slices(np.array([self._rows]), lane.span_of(self._rows), lane.count, plan, lane.key("runs"))
        _, starts, stops = runs.joined()[0].between(skip, size)
        far = np.flatnonzero(starts[1:] - stops[:-1] > self._short_gap()) + 1
        for near in zip(np.split(starts, far), np.split(stops, far)):
            yield from self._in_one_read(lane, RowSet.of(*near))

    def _short_gap(self) -> int:
        """Starting anew fetches a block of each remote source again."""
        remote = [leaf.source for leaf in leaves(self) if leaf.source.remote]
        return max(_SHORT_GAP.rows(self.row_bytes), sum(int(source.counts.max(initial=0)) for source in remote))

    def _in_one_read(self, lane: Lane, wanted: RowSet) -> Iterator[Rows]:
        if not wanted.size:
            return
        at = int(wanted.starts[0])
        inner = replace(_alone(lane), brief=lane.count > 1)
        for rows in limited(self.child.rows(inner, self.first + at), int(wanted.stops[-1]) - at):
            own = wanted.between(at, at + len(rows))
            at += len(rows)
            if own.size == len(rows):
                yield rows
            elif own.size:
                yield rows.take(own.numbers()).compact()


def _alone(lane: Lane) -> Lane:
    """Every pass of a repeat downstream sees the same first rows, so the path is dropped too."""
    return Lane(lane.run, sharing=lane.sharing)
