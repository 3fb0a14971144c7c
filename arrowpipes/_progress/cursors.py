"""Where the lanes of one topology stand, and what they leave of a graph."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, ClassVar

from .._flow.lane import Lane, PassContext, Stop, are_all_lanes
from .._flow.nodes.base import Node
from .._flow.nodes.in_sequence import after_leftovers
from .._flow.nodes.leftovers import OldLane, SharesLeft, remainder
from .._flow.nodes.topped_up import topped_up
from .._flow.positions import Position
from .._flow.tracer import SHARED_LANES, Refusal, Tracer
from .._plan.deal import Deal, DealSpec
from .._plan.ranges import ceil_div
from .._plan.shares import LaneShare


@dataclass(frozen=True)
class LegCursor(ABC):
    """Where the lanes of one leg stand. In its methods, `whole_batches` says that each row of the graph is a batch."""

    lanes: int
    batch_size: int
    #: Whether a resize follows the lanes down to counted rows. If not, new lanes share the old ones as they are.
    traced: bool

    #: Its name in a state.
    kind: ClassVar[str]

    @abstractmethod
    def left(self, node: Node, run: PassContext, whole_batches: bool) -> Node:
        """What the next topology deals."""

    @abstractmethod
    def trace(self, node: Node, run: PassContext, whole_batches: bool) -> Tracer:
        """The same, as rows of the sources."""

    def as_json(self) -> list[Any]:
        return [self.kind, *vars(self).values()]

    @classmethod
    @abstractmethod
    def from_json(cls, *values: Any) -> LegCursor: ...


def left_by(cursors: Sequence[LegCursor], node: Node, run: PassContext, whole_batches: bool) -> Node:
    """The remainder after all the cursors. Each topology has dealt what those before it left."""
    for cursor in cursors:
        node = cursor.left(node, run, whole_batches)
    return node


@dataclass(frozen=True)
class CountedCursor(LegCursor):
    """A deal of counted rows. One number is the position of all ranks."""

    group: int
    drop_last: bool
    delivered: int = 0

    kind = "counted"

    @classmethod
    def from_json(cls, *values: Any) -> LegCursor:
        cursor = cls(*values)
        _check_counts(1, cursor.lanes, cursor.batch_size, cursor.group)
        _check_counts(0, cursor.delivered)
        return cursor

    def deal(self, rows: int | None, whole_batches: bool) -> Deal:
        if rows is not None and whole_batches and not self.drop_last:
            rows = ceil_div(rows, self.group) * self.group  # the last batches are split until they go round
        return Deal(rows, DealSpec(self.lanes, self.group, self.batch_size, self.drop_last))

    def lane(self, deal: Deal, index: int, run: PassContext) -> Lane:
        span = None if deal.rows is None else deal.span(index)
        return Lane(run, index, self.lanes, span, traced=self.traced)

    def standing(self, node: Node, run: PassContext, whole_batches: bool) -> tuple[Node, list[Stop]]:
        """The rows that it deals, and where its lanes stand in them."""
        deal = self.deal(node.length, whole_batches)
        given = [deal.given(lane, self.delivered) for lane in range(self.lanes)]
        if deal.rows is not None:
            given.append(0)  # the rows that `drop_last` left out
        stops = [Stop(self.lane(deal, lane, run), Position(None, rows)) for lane, rows in enumerate(given)]
        return topped_up(node, deal.rows, self.lanes, run), stops

    def left(self, node: Node, run: PassContext, whole_batches: bool) -> Node:
        return remainder(*self.standing(node, run, whole_batches))

    def trace(self, node: Node, run: PassContext, whole_batches: bool) -> Tracer:
        tracer = Tracer()
        tracer.follow_stops(*self.standing(node, run, whole_batches), whole=True)
        return tracer


@dataclass(frozen=True)
class LaneCursor(LegCursor):
    """The positions of lanes whose rows can't be counted: those of one rank, or of all."""

    ranks: int
    #: By rank, which of its lanes has the next turn.
    turns: dict[int, int]
    #: By lane, what it has left. That is its own rest, unless it has taken over those of others.
    shares: dict[int, list[LaneShare]]
    #: How many lanes take turns in the place of each.
    split: int = 1

    kind = "lanes"

    @classmethod
    def from_json(cls, *values: Any) -> LegCursor:
        lanes, batch_size, traced, ranks, turns, shares, split = values
        turns = {int(rank): turn for rank, turn in turns.items()}
        shares = {int(lane): [LaneShare(*each) for each in own] for lane, own in shares.items()}
        cursor = cls(lanes, batch_size, traced, ranks, turns, shares, split)
        _check_counts(1, lanes, batch_size, ranks, split, *(share.lanes for share in cursor.every_share))
        _check_counts(0, *turns.values())
        return cursor

    @property
    def is_of_all_ranks(self) -> bool:
        return len(self.turns) == self.ranks

    @property
    def every_share(self) -> list[LaneShare]:
        return [share for lane in sorted(self.shares) for share in self.shares[lane]]

    def old_lane(self, run: PassContext, share: LaneShare) -> OldLane:
        return OldLane(Lane(run, share.lane, share.lanes, traced=self.traced))

    def _stop(self, run: PassContext, share: LaneShare) -> Stop:
        return Stop(self.old_lane(run, share).lane, Position(*share.position))

    def left(self, node: Node, run: PassContext, whole_batches: bool) -> Node:
        shares = self.every_share
        if not node.endless and not all(share.is_whole for share in shares):
            return self._shared_again(node, shares, [None] * len(shares), run)
        # Each lane goes on from its furthest share, once the shares that lag behind have caught up with that.
        furthest = {share.lane: share for share in sorted(shares, key=attrgetter("passed"))}
        following = remainder(node, [self._stop(run, furthest[lane]) for lane in sorted(furthest)])
        lagging = [share for share in shares if share.passed < furthest[share.lane].passed]
        if not lagging:
            return following
        ends = [furthest[share.lane].passed for share in lagging]
        return after_leftovers([self._shared_again(node, lagging, ends, run)], following)

    def _shared_again(self, node: Node, shares: list[LaneShare], ends: Sequence[int | None], run: PassContext) -> Node:
        lanes = [self.old_lane(run, share)._replace(end=end) for share, end in zip(shares, ends)]
        return SharesLeft(node, lanes, [share._replace(lane=number) for number, share in enumerate(shares)])

    def trace(self, node: Node, run: PassContext, whole_batches: bool) -> Tracer:
        if not self.is_of_all_ranks:
            raise Refusal("the state holds the position of one rank alone. Pass all_ranks=True on every rank")
        if not all(share.is_whole for share in self.every_share):
            raise Refusal(SHARED_LANES)
        stops = [self._stop(run, share) for share in self.every_share]
        tracer = Tracer()
        tracer.follow_stops(node, stops, whole=are_all_lanes(stops))
        return tracer


def _check_counts(least: int, *numbers: Any) -> None:
    if not all(isinstance(number, int) and number >= least for number in numbers):
        raise ValueError("a count is out of range")
