"""How version 1 of the state dealt endless lanes again. It ignores passes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count

from .._arrow.rows import Rows
from .._flow.lane import Lane, LaneRows, PassContext, Stop
from .._flow.nodes.base import Node, Unary
from .._flow.nodes.in_sequence import after_leftovers
from .._flow.nodes.leftovers import RowsLeft, read_rows, remainder_of_pass
from .._flow.positions import Position
from .._flow.tracer import Refusal, Tracer
from .._plan.ranges import Overlap, ceil_div, overlaps
from .._plan.row_sets import RowSet
from .._progress.cursors import CountedCursor
from .._util.cached import cached_property

#: A lap has at least so many rows.
LAP_ROWS = 1 << 20
#: What laps have left is cut into at most so many layers a lap, each of about a pass.
_LAP_LAYERS = 1024


@dataclass(frozen=True)
class CursorBeforeLaps(CountedCursor):
    """A leg that version 1 resized to `next_lanes`."""

    next_lanes: int = 1

    kind = "before laps"

    def left(self, node: Node, run: PassContext, whole_batches: bool) -> Node:
        node, stops = self.standing(node, run, whole_batches)
        if node.endless:
            return Laps(node, stops, self.next_lanes)
        return remainder_of_pass(node, stops)


@dataclass(frozen=True, eq=False)
class Laps(Unary):
    """A lap has an equal number of rows from each old lane. They are laid end to end, and cut among the new lanes."""

    _stops: Sequence[Stop]
    _lanes: int

    endless = True
    repeats = True

    @cached_property
    def _from_each(self) -> int:
        """The rows of a lap that come from each old lane."""
        lap = max(LAP_ROWS, self.child.extent or 0)
        return ceil_div(lap, len(self._stops) * self._lanes) * self._lanes

    @property
    def _to_each(self) -> int:
        return self._from_each * len(self._stops) // self._lanes

    def origins(self, parts: Sequence[LaneRows], whole: bool, tracer: Tracer) -> None:
        raise Refusal("this endless run was resized by the first release, which did not keep its passes apart")

    def _ranges(self, lane: Lane, skip: int, laps: int | None = None) -> Iterator[Overlap]:
        """The old lanes' rows that a new lane has from row `skip` on."""
        offsets = range(0, self._from_each * (len(self._stops) + 1), self._from_each)
        low = lane.index * self._to_each
        first, skip = divmod(skip, self._to_each)
        for lap in count(first) if laps is None else range(first, laps):
            for old, start, stop in overlaps(offsets, low + skip, low + self._to_each):
                before = self._stops[old].position.offset + lap * self._from_each
                yield Overlap(old, before + start, before + stop)
            skip = 0

    def rows(self, lane: Lane, skip: int) -> Iterator[Rows]:
        for old, start, stop in self._ranges(lane, skip):
            yield from read_rows(self.child, LaneRows(self._stops[old].lane, RowSet.span(start, stop)))

    def left(self, stops: Sequence[Stop]) -> Node:
        """The gaps in the laps that were begun are filled, about a pass at a time, and then the old lanes go on."""
        node = self.child
        laps = max(ceil_div(stop.position.offset, self._to_each) for stop in stops)
        width = max(ceil_div(node.extent or 1, len(self._stops)), ceil_div(self._from_each, _LAP_LAYERS))
        layers: defaultdict[int, list[LaneRows]] = defaultdict(list)
        for lane, position in stops:
            for old, start, stop in self._ranges(lane, position.offset, laps):
                for layer in range(start // width, ceil_div(stop, width)):
                    gap = max(start, layer * width), min(stop, (layer + 1) * width)
                    layers[layer].append(LaneRows(self._stops[old].lane, RowSet.span(*gap)))
        ends = [Stop(lane, Position(None, position.offset + laps * self._from_each)) for lane, position in self._stops]
        return after_leftovers([RowsLeft(node, layers[layer]) for layer in sorted(layers)], node.left(ends))
