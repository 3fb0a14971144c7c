"""The branches of a mix of whole batches."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from ..._arrow.rows import Rows
from ..._plan.ranges import ceil_div
from ..._plan.row_sets import RowSet
from ..._util.cached import cached_property
from ..joiners.items import ITEMS, as_items, move_branches, sizes_only_items
from ..lane import Lane, LaneRows, Stop
from ..positions import Position, PositionedRows, RowReader
from ..tracer import Tracer
from .base import Following, Node, RowForRow
from .leftovers import remainder


@dataclass(frozen=True, eq=False)
class FixedBatches(Following):
    """An item for each batch of the child's rows."""

    batch_size: int
    drop_last: bool
    #: Whether the items only tell their sizes, so that nothing is read.
    sizes_only: bool = False

    @property
    def repeats(self) -> bool:
        return self.child.endless and self.child.repeats

    @cached_property
    def length(self) -> int | None:
        if self.child.length is None:
            return None
        if self.drop_last:
            return self.child.length // self.batch_size
        return ceil_div(self.child.length, self.batch_size)

    @property
    def schema(self) -> pa.Schema:
        return ITEMS

    known_schema = schema

    @property
    def row_bytes(self) -> int:
        return self.child.row_bytes * self.batch_size

    measured_row_bytes = row_bytes

    @property
    def extent(self) -> int | None:
        extent = self.child.extent
        return extent and ceil_div(extent, self.batch_size)

    def with_spans(self) -> Node:
        return self.over(self.child.with_spans() or self.child)

    def inner(self, lane: Lane) -> Lane:
        if self.length is None:
            return lane
        start, stop = (min(edge * self.batch_size, self.child.length or 0) for edge in lane.span_of(self.length))
        return replace(lane, span=(start, stop))

    def _bounds(self, rows: int) -> np.ndarray:
        return np.append(np.arange(0, rows, self.batch_size), rows)

    def rows(self, lane: Lane, skip: int) -> Iterator[Rows]:
        inner = self.inner(lane)
        if not (self.sizes_only and inner.span):
            reader = self.child.reader(inner, Position(None, skip * self.batch_size))
            return (piece.rows for piece in self._cut(reader))
        start, stop = inner.span
        left = stop - start - skip * self.batch_size
        if left <= 0:
            return iter(())
        return iter([sizes_only_items(self._bounds(left))])

    def uncounted_pieces(self, lane: Lane, position: Position) -> Iterator[PositionedRows]:
        return self._cut(self.child.reader(lane, position))

    def _cut(self, reader: RowReader) -> Iterator[PositionedRows]:
        while piece := reader.take(max(1, reader.available() // self.batch_size) * self.batch_size):
            if self.drop_last and len(piece.rows) < self.batch_size:
                return
            bounds = self._bounds(len(piece.rows))
            held = [PositionedRows(as_items(piece.rows, bounds), partial(_after_batches, piece.after, bounds))]
            del piece
            yield held.pop()  # a suspended generator must not keep a window alive

    def left(self, stops: Sequence[Stop]) -> Node:
        if not self.uncounted:
            stops = [Stop(lane, Position(None, position.offset * self.batch_size)) for lane, position in stops]
        return self.with_children([remainder(self.child, stops)])

    def origins(self, parts: Sequence[LaneRows], whole: bool, tracer: Tracer) -> None:
        tracer.follow(self.child, [self._members(*part, tracer) for part in parts], whole)

    def _members(self, lane: Lane, items: RowSet, tracer: Tracer) -> LaneRows:
        """The rows of the lane's batches. While a part of a batch is followed, there is one batch or none."""
        inner = self.inner(lane)
        end = self.child.rows_in(inner)
        batches = end // self.batch_size + 1  # so that FOREVER can't overflow
        starts, stops = (np.minimum(np.minimum(edges, batches) * self.batch_size, end) for edges in items)
        if not (tracer.shares and items):
            return LaneRows(inner, RowSet.of(starts, stops))
        members = tracer.of_batch(range(starts[0], stops[0]))
        return LaneRows(inner, RowSet.span(members.start, members.stop))

    def origins_after(self, stops: Sequence[Stop], whole: bool, tracer: Tracer) -> None:
        tracer.follow_stops(self.child, stops, whole)


def _after_batches(after: Callable[[int], Position], bounds: np.ndarray, batches: int) -> Position:
    return after(int(bounds[batches]))


@dataclass(frozen=True, eq=False)
class Branch(RowForRow):
    """Marks its child's batches as those of a mix's branch."""

    #: How many branches come before the child's own.
    first: int

    def with_spans(self) -> Node:
        return self.over(self.child.with_spans() or self.child)

    def pieces(self, lane: Lane, position: Position) -> Iterator[PositionedRows]:
        def marked(piece: PositionedRows) -> PositionedRows:
            return piece._replace(rows=move_branches(piece.rows, self.first))

        return map(marked, self.child.pieces(lane, position))

    def left(self, stops: Sequence[Stop]) -> Node:
        return self.with_children([remainder(self.child, stops)])
