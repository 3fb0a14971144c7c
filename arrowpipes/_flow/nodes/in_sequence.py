"""A node after a resize or an edit: each new lane takes its share of every leftover, and then goes on by itself."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import methodcaller
from typing import Any, NamedTuple

from ..._arrow.rows import Rows
from ..._plan.mix import apportion
from ..._plan.row_sets import FOREVER
from ..._util.cached import cached_property
from ..lane import Lane, LaneRows, Stop
from ..positions import START, Position, PositionedRows
from ..tracer import Tracer
from .base import Node, RowForRow, Unary
from .leftovers import remainder


def after_leftovers(leftovers: Sequence[Node], following: Node) -> Node:
    """The leftovers are finite."""
    parts = [part for part in leftovers if part.length != 0]
    if isinstance(following, InSequence):
        return InSequence([*parts, *following.parts])
    return InSequence([*parts, following])


class _PartAnchor(NamedTuple):
    part: int = 0
    inner: Any = None


@dataclass(frozen=True, eq=False)
class InSequence(Node):
    """Some leftovers, and last the node that goes on."""

    parts: Sequence[Node]

    @property
    def children(self) -> Sequence[Node]:
        return self.parts

    def _child_fields(self, children: Sequence[Node]) -> dict[str, Any]:
        return {"parts": children}

    @cached_property
    def uncounted(self) -> str | None:
        return next((part.uncounted for part in self.parts if part.uncounted), None)

    @cached_property
    def endless(self) -> bool:
        return self.parts[-1].endless

    @cached_property
    def repeats(self) -> bool:
        return self.parts[-1].repeats

    @cached_property
    def _lengths(self) -> list[int]:
        return [part.length for part in self.parts if part.length is not None]

    @property
    def length(self) -> int | None:
        return None if self.endless or self.uncounted else sum(self._lengths)

    @property
    def extent(self) -> int | None:
        return self.parts[-1].extent

    def _lanes(self, lane: Lane) -> list[Lane]:
        """The lane as each part sees it. Its rows are spread over the parts in proportion, and add up to its share."""
        if self.uncounted:
            return [lane] * len(self.parts)
        starts, stops = (apportion(edge, self._lengths) for edge in lane.span_of(sum(self._lengths)))
        lanes = [replace(lane, span=span) for span in zip(starts, stops)]
        if self.endless:
            lanes.append(lane)
        return lanes

    def _from(self, stop: Stop) -> Iterator[tuple[int, Stop]]:
        """Each part that the lane has not passed, and where it starts in that."""
        lanes = self._lanes(stop.lane)
        offset = stop.position.offset
        first, inner = _PartAnchor(*stop.position.anchor or ())
        if not self.uncounted:
            while first < len(lanes) - 1:
                size = lanes[first].size_of(self._lengths[first])
                if offset < size:
                    break
                offset -= size
                first += 1
        yield first, Stop(lanes[first], Position(inner, offset))
        for number in range(first + 1, len(lanes)):
            yield number, Stop(lanes[number], START)

    def rows(self, lane: Lane, skip: int) -> Iterator[Rows]:
        for number, stop in self._from(Stop(lane, Position(None, skip))):
            yield from self.parts[number].rows(stop.lane, stop.position.offset)

    def uncounted_pieces(self, lane: Lane, position: Position) -> Iterator[PositionedRows]:
        for number, stop in self._from(Stop(lane, position)):
            in_part = methodcaller("within", partial(_PartAnchor, number))
            yield from map(in_part, self.parts[number].pieces(*stop))

    def _unfinished(self, stops: Sequence[Stop]) -> list[tuple[Node, list[Stop]]]:
        """Each part that some lanes have not passed, and where those stand in it."""
        unfinished: defaultdict[int, list[Stop]] = defaultdict(list)
        for stop in stops:
            for number, inner in self._from(stop):
                unfinished[number].append(inner)
        return [(self.parts[number], unfinished[number]) for number in sorted(unfinished)]

    def left(self, stops: Sequence[Stop]) -> Node:
        *leftovers, following = (remainder(part, own) for part, own in self._unfinished(stops))
        return after_leftovers(leftovers, following)

    def origins(self, parts: Sequence[LaneRows], whole: bool, tracer: Tracer) -> None:
        by_child: list[list[LaneRows]] = [[] for _ in self.parts]
        for lane, rows in parts:
            start = 0
            for child, inner, own in zip(self.parts, self._lanes(lane), by_child):
                stop = min(FOREVER, start + child.rows_in(inner))
                own.append(LaneRows(inner, rows.between(start, stop)))
                start = stop
        for child, own in zip(self.parts, by_child):
            if child is self.parts[-1] or any(part.rows for part in own):
                tracer.follow(child, own, whole)

    def origins_after(self, stops: Sequence[Stop], whole: bool, tracer: Tracer) -> None:
        for part, own in self._unfinished(stops):
            tracer.follow_stops(part, own, whole and len(own) == len(stops))

    def latest_input(self, stop: Stop) -> tuple[Node, Stop]:
        number, inner = next(self._from(stop))
        return self.parts[number], inner


class Ended(Unary):
    """What follows the leftovers of a node that has nothing else."""

    length = 0
    repeats = True

    def rows(self, lane: Lane, skip: int) -> Iterator[Rows]:
        return iter(())

    def left(self, stops: Sequence[Stop]) -> Node:
        return self


@dataclass(frozen=True, eq=False)
class InPass(RowForRow):
    """What an edit has left of pass `number`, with that pass's seeds."""

    number: int

    repeats = False

    def inner(self, lane: Lane) -> Lane:
        return lane.into("pass", self.number)

    def pieces(self, lane: Lane, position: Position) -> Iterator[PositionedRows]:
        return self.child.pieces(self.inner(lane), position)

    def left(self, stops: Sequence[Stop]) -> Node:
        return self.with_children([remainder(self.child, self.inner_stops(stops))])
