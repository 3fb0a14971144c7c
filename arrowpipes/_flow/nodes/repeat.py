"""Several passes over a node, each with its own seeds."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any, NamedTuple

from ..._arrow.rows import Rows
from ..._plan import constants
from ..._plan.passes import pass_spans
from ..._plan.row_sets import FOREVER
from ..._util.cached import cached_property
from ..lane import Lane, LaneRows, Stop, are_all_lanes
from ..positions import START, Position, PositionedRows
from ..tracer import LOST_PLACE, Refusal, Tracer
from .base import Node, Unary
from .in_sequence import after_leftovers
from .leftovers import remainder_of_pass


@dataclass(frozen=True, eq=False)
class Repeated(Unary):
    """`times` passes, or endless ones, numbered from `first` on."""

    times: int | None
    first: int = 0

    repeats = True

    @property
    def uncounted(self) -> str | None:
        return self.child.uncounted

    @cached_property
    def endless(self) -> bool:
        return self.times is None and self.child.length != 0

    @cached_property
    def length(self) -> int | None:
        if self.endless or self.child.length is None:
            return None
        return self.child.length * (self.times or 0)

    @property
    def extent(self) -> int | None:
        extent = self.child.extent
        return extent and extent * (self.times or 1)

    def with_spans(self) -> Node | None:
        child = self.child.with_spans()
        return child and self.over(child)

    def rows(self, lane: Lane, skip: int) -> Iterator[Rows]:
        for _, (inner, position) in self.counted_passes(lane, skip):
            yield from self.child.rows(inner, position.offset)

    def counted_passes(self, lane: Lane, skip: int) -> Iterator[tuple[int, Stop]]:
        """From row `skip` on, each pass of which the lane has rows, and where it starts in that."""
        length = self.child.length
        if not length:
            return
        if self.times is not None:
            yield from _spread(lane, lane.span_of(length * self.times), self.times, self.first, skip)
            return
        # In as many passes as there are lanes, each lane gets exactly one pass's worth of rows.
        index = lane.index % lane.count
        span = index * length, (index + 1) * length
        for cycle in count(skip // length):
            first = self.first + cycle * lane.count
            yield from _spread(lane, span, lane.count, first, max(0, skip - cycle * length))

    def uncounted_pieces(self, lane: Lane, position: Position) -> Iterator[PositionedRows]:
        if not position.anchor:
            position = Position(PassAnchor(self.first))
        return passes(self.child, lane, position, self.end)

    def left(self, stops: Sequence[Stop]) -> Node:
        """The passes that any lane has begun are finished by all, and the later ones are dealt afresh."""
        untouched = max(map(self.first_untouched, stops))
        if self.end is not None and not are_all_lanes(stops):  # the others have ended every pass
            untouched = self.end
        leftovers = [remainder_of_pass(self.child, own) for own in self.unfinished(stops, untouched).values()]
        return after_leftovers(leftovers, self.from_pass(untouched))

    def origins(self, parts: Sequence[LaneRows], whole: bool, tracer: Tracer) -> None:
        untouched = FOREVER
        if whole:
            stops = [Stop(part.lane, Position(None, self._gapless_from(part))) for part in parts]
            untouched = max(map(self.first_untouched, stops))
            tracer.note_untouched(self.source_numbers, untouched)
        elif any(part.rows.is_endless for part in parts):
            raise Refusal(LOST_PLACE)
        by_pass: defaultdict[int, list[LaneRows]] = defaultdict(list)
        for part in parts:
            for number, own in self._by_pass(part, untouched):
                by_pass[number].append(own)
        for own_parts in by_pass.values():
            tracer.follow(self.child, own_parts, whole)

    def _by_pass(self, part: LaneRows, end: int) -> Iterator[tuple[int, LaneRows]]:
        lane, rows = part
        if not rows:
            return
        at = int(rows.starts[0])
        for number, (inner, position) in self.counted_passes(lane, at):
            if number >= end or at >= rows.stops[-1]:
                return
            start = at - position.offset
            at = start + inner.size_of(self.child.length or 0)
            if own := rows.between(start, at):
                yield number, LaneRows(inner, own)

    def _gapless_from(self, part: LaneRows) -> int:
        """The row of the lane from which on all are among its rows."""
        lane, rows = part
        if self.length is None:
            return int(rows.starts[-1])
        end = lane.size_of(self.length)
        if rows and rows.stops[-1] == end:
            return int(rows.starts[-1])
        return end

    def origins_after(self, stops: Sequence[Stop], whole: bool, tracer: Tracer) -> None:
        untouched = self.end
        if whole:
            untouched = max(map(self.first_untouched, stops))
        if untouched is None:
            raise Refusal(LOST_PLACE)
        tracer.note_untouched(self.source_numbers, untouched)
        for own in self.unfinished(stops, untouched).values():
            tracer.follow_stops(self.child, own, whole and len(own) == len(stops))

    def latest_input(self, stop: Stop) -> tuple[Node, Stop]:
        _, inner = next(self._passes_from(stop))
        return self.child, inner

    def unfinished(self, stops: Sequence[Stop], end: int) -> dict[int, list[Stop]]:
        """For each pass before `end` in turn, where the lanes that have not passed it stand in it."""
        unfinished: defaultdict[int, list[Stop]] = defaultdict(list)
        for stop in stops:
            for number, inner in self._passes_from(stop):
                if number >= end:
                    break
                unfinished[number].append(inner)
        return dict(sorted(unfinished.items()))

    @property
    def end(self) -> int | None:
        """The number of the pass after the last."""
        return None if self.times is None else self.first + self.times

    def from_pass(self, number: int) -> Node:
        """The passes from this one on."""
        times = None if self.end is None else max(0, self.end - number)
        return Repeated(self.child, times, number)

    def first_untouched(self, stop: Stop) -> int:
        """The number of the first pass of which the lane has delivered nothing."""
        lane, (anchor, offset) = stop
        if self.uncounted:
            if not anchor:
                return self.first
            return PassAnchor(*anchor).pass_number + 1
        if self.length is not None:
            offset = min(offset, lane.size_of(self.length))
        if not offset:
            return self.first
        latest, _ = next(self.counted_passes(lane, offset - 1))
        return latest + 1

    def _passes_from(self, stop: Stop) -> Iterator[tuple[int, Stop]]:
        lane, (anchor, offset) = stop
        if not self.uncounted:
            yield from self.counted_passes(lane, offset)
            return
        first, inner = anchor or PassAnchor(self.first)
        yield first, Stop(lane_in_pass(lane, first), Position(inner, offset))
        for number in count(first + 1):
            yield number, Stop(lane_in_pass(lane, number), START)


def _spread(lane: Lane, span: tuple[int, int], times: int, first: int, skip: int) -> Iterator[tuple[int, Stop]]:
    for number, part, passed in pass_spans(span, times, skip):
        yield first + number, Stop(lane.into("pass", first + number, span=part), Position(None, passed))


class PassAnchor(NamedTuple):
    """A place in one of several passes."""

    pass_number: int = 0
    #: The anchor of the node that is repeated.
    inner: Any = None


def lane_in_pass(lane: Lane, number: int) -> Lane:
    """For uncounted rows. Shares rotate, so that a lane isn't left with nothing for ever."""
    return lane.into("pass", number, index=(lane.index + number) % lane.count)


def passes(node: Node, lane: Lane, position: Position, end: int | None) -> Iterator[PositionedRows]:
    """A lane's share of each pass before `end`, for a node that may be uncounted."""
    first, inner = position.anchor or PassAnchor()
    start = Position(inner, position.offset)
    empty_in_a_row = 0
    for number in range(first, FOREVER if end is None else end):
        empty_in_a_row += 1
        for piece in node.pieces(lane_in_pass(lane, number), start):
            if len(piece.rows):
                empty_in_a_row = 0
                held = [piece.within(partial(PassAnchor, number))]
                del piece
                yield held.pop()  # a suspended generator must not keep a window alive
        start = START
        if end is None and _has_dried_up(node, lane, number, empty_in_a_row):
            return


def _has_dried_up(node: Node, lane: Lane, number: int, empty_in_a_row: int) -> bool:
    if empty_in_a_row == constants.DOUBTFUL_PASSES:
        # A lane's share of sparse rows is often empty by chance, so it looks whether a whole pass has any.
        return not node.reader(lane.into("pass", number, index=0, count=1)).available()
    return empty_in_a_row > constants.HOPELESS_PASSES * lane.count
