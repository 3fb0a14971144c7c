"""What stopped lanes left of the windows that they had begun. Those can't be cut, so new lanes make them again."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import accumulate, islice
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from ..._arrow.rows import Rows
from ..._plan import constants
from ..._plan.ranges import Overlap, overlaps
from ..._plan.row_sets import RowSet
from ..._plan.shares import LaneShare, spread_part
from ..._util.cached import cached_property
from ..lane import Lane, LaneRows, Stop
from ..positions import Position, PositionedRows, anchored
from ..tracer import SHARED_LANES, Refusal, Tracer
from .base import Node
from .leftovers import Leftover, SharesLeft, shared_out

#: The rests that were made for the group at hand. After quick resizes, many ways lead to the same old window.
_made: ContextVar[dict[tuple[int, int], Rows | None] | None] = ContextVar("made", default=None)


@dataclass(frozen=True, eq=False)
class WholeWindowsLeft(SharesLeft):
    """The open windows of a function whose rows can't be counted, and may have changed their order.

    One new lane finishes each, so the old lane's position still tells which rows are left.
    """

    #: For each old lane, its position after the window.
    ends: Sequence[Position]

    def _dealt_to(self, lane: Lane) -> list[LaneShare]:
        return list(self.shares[lane.index :: lane.count])

    def origins_after(self, stops: Sequence[Stop], whole: bool, tracer: Tracer) -> None:
        in_order = all(step.in_order for node in self.walk() for step in node.steps)
        for stop in stops:
            for share in self._shares_at(stop):
                tracer.follow_until(self.child, self._old_stop(share), self.ends[share.lane], in_order)


class BegunWindows(NamedTuple):
    """An old lane's rows from its stop on."""

    stop: Stop
    #: How many of the node's windows it has; None for all.
    windows: int | None
    #: How many rows that makes; None if they can't be counted.
    rows: int | None


@dataclass(frozen=True, eq=False)
class WindowsLeft(Leftover):
    """The rests are laid end to end and cut among the new lanes, so that each lane makes few of them.

    Where it `interleaves`, a part of a rest is spread over all of it, and a lane takes from its parts in turn. So the
    earlier pass ends first, if a window holds several, and a default shuffle's rows stay spread.
    """

    begun: Sequence[BegunWindows]
    interleaves: bool

    @cached_property
    def _rests(self) -> list[BegunWindows]:
        return [rest for rest in self.begun if rest.rows != 0]

    @cached_property
    def _weights(self) -> list[int]:
        return [rest.rows or constants.SHARE_POINTS for rest in self._rests]

    @cached_property
    def _offsets(self) -> list[int]:
        return [0, *accumulate(self._weights)]

    @property
    def uncounted(self) -> str | None:
        return self.child.uncounted

    @property
    def length(self) -> int | None:
        return None if self.uncounted else self._offsets[-1]

    def left(self, stops: Sequence[Stop]) -> Node:
        if not self.interleaves:
            return shared_out(self, stops)
        if self.length is None:
            begun = [BegunWindows(stop, None, None) for stop in stops]
        else:
            begun = [BegunWindows(stop, None, stop.lane.size_of(self.length) - stop.position.offset) for stop in stops]
        return WindowsLeft(self, begun, interleaves=True)

    def _groups(self, lane: Lane) -> list[list[Overlap]]:
        parts = list(overlaps(self._offsets, *lane.span_of(self._offsets[-1])))
        size = constants.INTERLEAVED_WINDOWS if self.interleaves else 1
        return [parts[first : first + size] for first in range(0, len(parts), size)]

    def origins_after(self, stops: Sequence[Stop], whole: bool, tracer: Tracer) -> None:
        if any((position.anchor or 0) < len(self._groups(lane)) for lane, position in stops):
            raise Refusal(SHARED_LANES)

    def origins(self, parts: Sequence[LaneRows], whole: bool, tracer: Tracer) -> None:
        tracer.follow(self.child, [old for part in parts for old in self._old_rows(*part)], whole=False)

    def _old_rows(self, lane: Lane, rows: RowSet) -> Iterator[LaneRows]:
        """Which rows of the old lanes these rows of a new one are."""
        before = 0
        for group in self._groups(lane):
            sizes = [part.stop - part.start for part in group]
            own = rows.between(before, before + sum(sizes)).numbers()
            before += sum(sizes)
            if not len(own):
                continue
            numbers = np.concatenate([self._numbers(self._weights[each.part], each.start, each.stop) for each in group])
            chosen = np.sort(np.argsort(numbers, kind="stable")[own])
            for part, found in zip(group, np.split(numbers[chosen], chosen.searchsorted(np.cumsum(sizes)[:-1]))):
                old, position = self._rests[part.part].stop
                yield LaneRows(old, RowSet.listed(found + position.offset))

    def _numbers(self, count: int, start: int, stop: int) -> np.ndarray:
        return spread_part(count, start, stop) if self.interleaves else np.arange(start, stop)

    def rows(self, lane: Lane, skip: int) -> Iterator[Rows]:
        for group in self._groups(lane):
            size = sum(part.stop - part.start for part in group)
            if skip < size:
                yield from (rows.slice(skip) for rows in self._interleaved(group))
            skip = max(0, skip - size)

    def uncounted_pieces(self, lane: Lane, position: Position) -> Iterator[PositionedRows]:
        """The anchor is the number of a group."""
        skip = position.offset
        for number, group in islice(enumerate(self._groups(lane)), position.anchor, None):
            yield from (anchored(rows, number, skip, number + 1) for rows in self._interleaved(group))
            skip = 0

    def _interleaved(self, group: list[Overlap]) -> list[Rows]:
        """The group's rows, or nothing."""
        if (made := _made.get()) is None:
            made = {}
        outer = _made.set(made)
        try:
            for part in group:
                if (id(self), part.part) not in made:
                    made[id(self), part.part] = self._make(self._rests[part.part])
        finally:
            _made.reset(outer)
        parts = []
        numbers = []
        for part in group:
            if rows := made[id(self), part.part]:
                start, stop = (edge * len(rows) // self._weights[part.part] for edge in (part.start, part.stop))
                numbers.append(self._numbers(len(rows), start, stop))
                parts.append(rows.take(numbers[-1]))
        if len(parts) < 2:
            return parts
        return [Rows.concat(parts).take(np.argsort(np.concatenate(numbers), kind="stable"))]

    def _make(self, rest: BegunWindows) -> Rows | None:
        pieces = islice(self.child.pieces(*rest.stop), rest.windows)
        parts = [rows for rows in map(attrgetter("rows"), pieces) if len(rows)]
        return Rows.concat(parts) if parts else None
