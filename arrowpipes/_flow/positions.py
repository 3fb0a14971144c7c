"""Rows with the positions that follow them, and taking any number of them at a time."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterator
from functools import partial
from itertools import accumulate, islice
from typing import Any, NamedTuple

from .._arrow.rows import Rows
from .._util import budgets


class Position(NamedTuple):
    """Start again at the anchor, and pass over `offset` rows.

    The anchor's meaning is the node's own. A counted node needs none, and None stands for the beginning. Positions are
    saved as JSON, so one that was loaded holds lists where its anchor had named tuples.
    """

    anchor: Any = None
    offset: int = 0


START = Position()


class PositionedRows(NamedTuple):
    """A *piece* of a lane's rows."""

    rows: Rows
    #: The position once the first k rows have gone, for k from 1 on. It keeps no values alive.
    after: Callable[[int], Position]

    @property
    def end(self) -> Position:
        return self.after(len(self.rows))

    def without_first(self, count: int) -> PositionedRows:
        after = self.after
        return PositionedRows(self.rows.slice(count), lambda taken: after(count + taken))

    def within(self, outer: Callable[[Any], Any]) -> PositionedRows:
        """The rows as a parent gives them, whose anchor `outer` makes of the child's."""
        return PositionedRows(self.rows, partial(_within, outer, self.after))


def _within(outer: Callable[[Any], Any], after: Callable[[int], Position], taken: int) -> Position:
    anchor, offset = after(taken)
    return Position(outer(anchor), offset)


def anchored(rows: Rows, anchor: Any, skip: int, following: Any) -> PositionedRows:
    """A window's rows from `skip` on. Once all have gone, the position is the next window's."""
    left = len(rows) - skip

    def after(taken: int) -> Position:
        if taken == left:
            return Position(following)
        return Position(anchor, skip + taken)

    return PositionedRows(rows.slice(skip), after)


def numbered(stream: Iterator[Rows], offset: int) -> Iterator[PositionedRows]:
    """Pieces whose position is a count of rows."""

    def piece(rows: Rows) -> PositionedRows:
        nonlocal offset
        first = offset
        offset += len(rows)
        return PositionedRows(rows, lambda taken: Position(None, first + taken))

    return map(piece, stream)  # a suspended generator would keep a window alive


def join(pieces: list[PositionedRows]) -> PositionedRows:
    if len(pieces) == 1:
        return pieces[0]
    afters = [piece.after for piece in pieces]
    starts = [0, *accumulate(len(piece.rows) for piece in pieces)]

    def after(taken: int) -> Position:
        number = bisect_left(starts, taken) - 1
        return afters[number](taken - starts[number])

    return PositionedRows(Rows.concat([piece.rows for piece in pieces]), after)


def in_large_window(rows: Rows) -> bool:
    return not rows.frame.lasting and rows.frame.starts[-1] * rows.row_bytes > budgets.AHEAD_WHOLE


def _holds_back_a_window(rows: Rows) -> bool:
    """Whether a few last rows would keep a large decoded window alive while the next is read."""
    return rows.runs is None and len(rows) <= rows.frame.starts[-1] / 16 and in_large_window(rows)


class RowReader:
    """Gives the rows of some pieces in any amounts."""

    def __init__(self, pieces: Iterator[PositionedRows], position: Position = START) -> None:
        self._pieces = pieces
        self._used = 0
        self._piece: PositionedRows | None = None
        #: A copy of the piece's next rows, and how many rows have gone in all.
        self._gathered: Rows | None = None
        self._gone = 0
        #: Where the next `take` starts.
        self.position = position

    def available(self) -> int:
        """How many rows can be had without crossing into another piece; 0 at the end."""
        while self._piece is None or not len(self._piece.rows):
            self._piece = next(self._pieces, None)
            self._used = 0
            if self._piece is None:
                return 0
        return len(self._piece.rows) - self._used

    def gather_ahead(self, count: int) -> None:
        """For a consumer that makes a table of every `count` rows: scattered rows are gathered for several at once."""
        if self._gathered:
            return
        rows = self.upcoming()
        if rows is None or rows.runs is not None:
            return
        # Prepare at most as many rows as were already taken, so a consumer that stops early wastes at most half.
        takes = min(len(rows), self._gone, budgets.STEP // rows.row_bytes) // count
        if takes > 1:
            self._gathered = rows.slice(0, takes * count).compact()

    def upcoming(self) -> Rows | None:
        """The rows that `available` counts."""
        if self.available() and self._piece:
            return self._piece.rows.slice(self._used)
        return None

    def take(self, count: int) -> PositionedRows | None:
        """The next `count` rows, or all that are left; None if there are none."""
        parts = []
        while count and (size := min(count, self.available())):
            parts.append(self._cut(size))
            count -= size
            if count and _holds_back_a_window(parts[-1].rows):
                parts[-1] = parts[-1]._replace(rows=parts[-1].rows.compact())
        if not parts:
            return None
        self.position = parts[-1].end
        return join(parts)

    def _cut(self, size: int) -> PositionedRows:
        assert self._piece
        rows, after = self._piece
        start = self._used
        self._used += size
        self._gone += size
        if self._used == len(rows):
            self._piece = None
        if self._gathered and size <= len(self._gathered):
            rows = self._gathered.slice(0, size)
            self._gathered = self._gathered.slice(size) or None
        else:
            rows = rows.slice(start, start + size)
            self._gathered = None
        return PositionedRows(rows, lambda taken: after(start + taken))


def limited(stream: Iterator[Rows], count: int) -> Iterator[Rows]:
    """The first `count` rows, asking for nothing after them."""
    while count > 0:
        held = [rows.slice(0, count) for rows in islice(stream, 1)]  # a suspended generator must not keep them alive
        if not held:
            return
        count -= len(held[0])
        yield held.pop()
