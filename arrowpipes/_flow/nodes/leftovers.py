"""What stopped lanes have left of a node, as a node that any number of new lanes can share."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from ..._arrow.rows import Rows
from ..._plan import constants
from ..._plan.ranges import Overlap, ceil_div, offsets_of, overlaps
from ..._plan.row_sets import NO_ROWS, Moves, RowSet
from ..._plan.shares import LaneShare, deal_shares
from ..._util.cached import cached_property
from ..lane import Lane, LaneRows, Stop, are_all_lanes
from ..positions import Position, PositionedRows, limited
from ..tracer import SHARED_LANES, Refusal, Tracer
from .base import Node, Unary
from .stream import Stream


def remainder(node: Node, stops: Sequence[Stop]) -> Node:
    """The rows that the lanes have yet to deliver. Passes stay apart, unless some lanes have ended them all."""
    if stops and node.repeats and (node.endless or are_all_lanes(stops)):
        return node.left(stops)
    return remainder_of_pass(node, stops)


def remainder_of_pass(node: Node, stops: Sequence[Stop]) -> Node:
    """The same for a finite node, as one pass."""
    if isinstance(node, Leftover):
        return node.left(stops)
    if node.uncounted and node.divisible and stops and stops[0].lane.traced:
        return node.left(stops)
    return shared_out(node, stops)


def shared_out(node: Node, stops: Sequence[Stop]) -> Node:
    """The old lanes themselves, cut among the new ones."""
    if node.length is None:
        shares = [LaneShare(number, len(stops), stop.position) for number, stop in enumerate(stops)]
        turn = _turn_of(node, stops)
        return SharesLeft(node, [OldLane(replace(lane, interleaved=turn > 0)) for lane, _ in stops], shares, turn=turn)
    is_partial = bool(stops) and stops[0].lane.traced and not are_all_lanes(stops)
    parts = [node.rows_from(lane, position.offset) for lane, position in stops]
    return RowsLeft(node, parts, is_partial, interleaves=is_spread(node, stops))


def _turn_of(node: Node, stops: Sequence[Stop]) -> int:
    """How many uncounted rows an old lane gives before the next has its turn; 0 for all."""
    if len(stops) < 2 or not is_spread(node, stops):
        return 0
    if isinstance(node, Leftover) or any(isinstance(each, Stream) for each in node.walk()):
        return 0  # each turn would begin them anew
    return ceil_div(node.extent or 0, stops[0].lane.count * constants.INTERLEAVED_PARTS)


def is_spread(node: Node, stops: Sequence[Stop]) -> bool:
    """Whether a default shuffle orders the rows, from within the node or from above it."""
    return any(lane.is_spread for lane, _ in stops) or any(each.spreads for each in node.walk())


def read_rows(node: Node, part: LaneRows) -> Iterator[Rows]:
    """Of a counted node. The rows between those that are wanted are made too."""
    lane, wanted = part
    if not wanted:
        return
    first = int(wanted.starts[0])
    made = limited(node.rows(lane, first), int(wanted.stops[-1]) - first)
    if len(wanted.starts) == 1:
        yield from made
        return
    for rows in made:
        own = wanted.between(first, first + len(rows)).numbers()
        first += len(rows)
        if len(own):
            yield rows.take(own)


@dataclass(frozen=True, eq=False)
class RowsLeft(Unary):
    """Counted rows of old lanes, laid end to end."""

    parts: Sequence[LaneRows]
    #: Whether they are less than all that all lanes had left.
    is_partial: bool = False
    #: Whether a lane takes its old lanes in turns. One after another, each would be absent for long.
    interleaves: bool = False

    @cached_property
    def _offsets(self) -> list[int]:
        return [0, *accumulate(part.rows.size for part in self.parts)]

    @property
    def length(self) -> int:
        return self._offsets[-1]

    def _runs(self, lane: Lane) -> list[Overlap]:
        """The lane's rows in their order, as runs of the parts."""
        runs = list(overlaps(self._offsets, *lane.span_of(self.length)))
        if not self.interleaves or len(runs) < 2:
            return runs
        count = constants.INTERLEAVED_PARTS
        return [
            Overlap(part, start + (stop - start) * number // count, start + (stop - start) * (number + 1) // count)
            for number in range(count)
            for part, start, stop in runs
        ]

    def rows(self, lane: Lane, skip: int) -> Iterator[Rows]:
        runs = self._runs(lane)
        is_interleaved = lane.interleaved or (self.interleaves and len(runs) > 1)
        for number, start, stop in runs:
            old, rows = self.parts[number]
            if is_interleaved:
                old = replace(old, interleaved=True)
            yield from read_rows(self.child, LaneRows(old, rows.picked(RowSet.span(start + skip, stop))))
            skip = max(0, skip - (stop - start))

    def _laid_end_to_end(self, part: LaneRows) -> RowSet:
        runs = self._runs(part.lane)
        if not runs:
            return NO_ROWS
        sizes = np.array([run.stop - run.start for run in runs])
        firsts = np.array([self._offsets[run.part] + run.start for run in runs])
        return part.rows.moved(Moves(offsets_of(sizes)[:-1], sizes, firsts))

    def origins(self, parts: Sequence[LaneRows], whole: bool, tracer: Tracer) -> None:
        wanted = RowSet.union(map(self._laid_end_to_end, parts))
        old = []
        for (lane, rows), start, stop in zip(self.parts, self._offsets, self._offsets[1:]):
            old.append(LaneRows(lane, rows.picked(wanted.between(start, stop))))
        tracer.follow(self.child, old, whole and not self.is_partial)


class Leftover(Unary):
    """A node that stands on old lanes, and knows best what new ones leave of it."""

    @property
    def divisible(self) -> bool:
        return True


class OldLane(NamedTuple):
    lane: Lane
    #: The number of the row, as shares count them, at which it ends; None for the lane's own end.
    end: int | None = None


@dataclass(frozen=True, eq=False)
class SharesLeft(Leftover):
    """Rows that can't be counted, such as a stream's. Each new lane makes all of an old one's, and keeps its share.

    A position's anchor is the shares that a new lane has left.
    """

    lanes: Sequence[OldLane]
    shares: Sequence[LaneShare]
    #: See `shared_pieces`.
    turn: int = field(default=0, kw_only=True)

    @property
    def uncounted(self) -> str:
        return self.child.uncounted or "workers share rows by their numbers"

    def _shares_at(self, stop: Stop) -> list[LaneShare]:
        """The one under way comes first."""
        if stop.position.anchor is None:
            return self._dealt_to(stop.lane)
        return [LaneShare(*share) for share in stop.position.anchor]

    def _dealt_to(self, lane: Lane) -> list[LaneShare]:
        return deal_shares(list(self.shares), lane.count)[lane.index]

    def _old_stop(self, share: LaneShare) -> Stop:
        return Stop(self.lanes[share.lane].lane, Position(*share.position))

    def pieces(self, lane: Lane, position: Position) -> Iterator[PositionedRows]:
        shares = self._shares_at(Stop(lane, position))
        return shared_pieces(self.child, shares, lambda share: self.lanes[share.lane], self.turn)

    def left(self, stops: Sequence[Stop]) -> Node:
        return replace(self, shares=[share for stop in stops for share in self._shares_at(stop)])

    def origins_after(self, stops: Sequence[Stop], whole: bool, tracer: Tracer) -> None:
        shares = [share for stop in stops for share in self._shares_at(stop)]
        if not all(share.is_whole and self.lanes[share.lane].end is None for share in shares):
            raise Refusal(SHARED_LANES)
        tracer.follow_stops(self.child, list(map(self._old_stop, shares)), whole=False)

    def latest_input(self, stop: Stop) -> tuple[Node, Stop]:
        return self.child, self._old_stop(self._shares_at(stop)[0])


def shared_pieces(
    node: Node, shares: list[LaneShare], lane_of: Callable[[LaneShare], OldLane], turn: int = 0
) -> Iterator[PositionedRows]:
    """The rows of the shares, one share after another. A position's anchor is the shares that are left.

    With a `turn`, a share goes to the back whenever it has passed so many more rows.
    """
    if turn and shares and shares[0].passed % turn == 0:
        shares = [*shares[1:], shares[0]]
    while shares:
        share, *others = shares
        lane, end = lane_of(share)
        passed = share.passed
        if pauses := bool(turn and others):
            end = passed - passed % turn + turn
        for rows, after in node.pieces(lane, Position(*share.position)):
            if end is not None:
                rows = rows.slice(0, end - passed)
            own = share.own_rows(passed, len(rows))
            left = partial(_shares_left, shares, passed, own, after)
            held = [PositionedRows(rows if own is None else rows.take(own), left)]
            passed += len(rows)
            if pauses and passed == end:
                others.append(share._replace(position=after(len(rows)), passed=passed))
            del rows
            yield held.pop()
            if passed == end:
                break
        shares = others


def _shares_left(
    shares: list[LaneShare], passed: int, own: np.ndarray | None, after: Callable[[int], Position], taken: int
) -> Position:
    if own is not None:
        taken = int(own[taken - 1]) + 1
    return Position([shares[0]._replace(position=after(taken), passed=passed + taken), *shares[1:]])
