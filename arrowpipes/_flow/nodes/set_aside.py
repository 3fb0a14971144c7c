"""The default shuffle's order for rows that can be had only in their own order, such as those of a head.

A lane reads a turn's rows a window at a time, and delivers an eighth of each at once. The others wait in a copy, and
follow in rounds. Unlike a scan, it learns how many rows a turn has only by reading them.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, count, dropwhile
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..._arrow import kinds
from ..._arrow.memory import arrow_integers
from ..._arrow.rows import Origin, Rows
from ..._plan import constants
from ..._plan.folds import Folds
from ..._plan.order import Order, spread_order
from ..._plan.row_sets import RowSet
from ..._plan.seeds import Key, permutation, scramble
from ..._sources.row_copy import DiskCopy, RowCopy
from ..._util import budgets
from ..._util.cached import cached_property
from ..._util.parallel import with_progress
from ..lane import Lane
from ..positions import Position, PositionedRows, RowReader
from .base import Node, RowForRow
from .leaf import leaves
from .windowed import WindowAnchor

#: The column in which the rows' keys wait. No stage sees it.
_KEY = pa.field("\0key", pa.int64())
#: Knowing where each row came from takes memory, so those after so many are told by their window's first.
_LOCATED_ROWS = 1 << 21


@dataclass(frozen=True, eq=False)
class SetAside(RowForRow):
    """It runs in its child's place, in a lane that a default shuffle asks for. An anchor names a turn."""

    @cached_property
    def _true_row_bytes(self) -> int:
        underestimate = max(leaf.source.underestimate for leaf in leaves(self))
        return self.child.with_shared_estimates().measured_row_bytes * underestimate

    def default_window(self, order: Order) -> int:
        return constants.SHUFFLE_WINDOW.rows(self._true_row_bytes)

    def _sizes(self, lane: Lane) -> tuple[int, int]:
        """The rows of a window, and the most of a turn."""
        assert lane.scatter and lane.scatter.share
        order = lane.scatter.order
        share = lane.scatter.share
        window = max(1, int(self.default_window(order) * share))
        if any(node.endless for node in self.walk()) and sum(leaf.length for leaf in leaves(self)) <= window:
            return window, window  # more would only hold the same rows again
        return window, max(window, int(order.horizon(self._true_row_bytes) * share) // lane.count)

    def _turn(self, lane: Lane, anchor: WindowAnchor) -> _AsideTurn:
        """A lane whose rows are asked for in parts keeps its turn from one part to the next."""
        assert lane.scatter
        own = (lane.index, lane.count, *(lane.span or ()))
        key = lane.key("set aside", lane.scatter.seed, *own, anchor.number)
        kept_key, turn = lane.run.copies.get((self, lane.path, own), (None, None))
        if turn is None or kept_key != key:
            inner = lane.into("set aside", lane.scatter.seed, scatter=None)
            turn = _AsideTurn(self.child, inner, anchor, *self._sizes(lane), key)
        if lane.interleaved:
            lane.run.copies[self, lane.path, own] = key, turn
        return turn

    def rows(self, lane: Lane, skip: int) -> Iterator[Rows]:
        most = self._sizes(lane)[1]
        number, skip = divmod(skip, most)
        start = Position(WindowAnchor(number, Position(None, number * most)), skip)
        return map(attrgetter("rows"), self.uncounted_pieces(lane, start))

    def uncounted_pieces(self, lane: Lane, position: Position) -> Iterator[PositionedRows]:
        turn = self._turn(lane, WindowAnchor.of(position))
        yield from turn.pieces(position.offset)
        while following := turn.following:
            turn = self._turn(lane, following)
            yield from turn.pieces(0)


class _Window(NamedTuple):
    #: The node's position before its rows.
    start: Position
    #: None if there was no room.
    copy: RowCopy | None


class _AsideTurn:
    """Up to `most` of a lane's rows. A *place* numbers them in the order in which they are read."""

    def __init__(self, node: Node, lane: Lane, anchor: WindowAnchor, window: int, most: int, key: Key) -> None:
        self._node = node
        self._lane = lane
        self._anchor = anchor
        self._window = window
        self._most = most
        self._key = key
        self._windows: list[_Window] = []
        self._origins: list[Origin] = []
        #: A function's results may differ in their types.
        self._copies: dict[pa.Schema, RowCopy] = {}
        #: The rows that have been read, the node's position after them, and whether they are all.
        self._size = 0
        self._reached = anchor.upstream
        self._is_read = False
        self._reader: RowReader | None = None

    @property
    def following(self) -> WindowAnchor | None:
        return WindowAnchor(self._anchor.number + 1, self._reached) if self._size == self._most else None

    def pieces(self, skip: int) -> Iterator[PositionedRows]:
        stages = self._numbered_stages()
        # A resume reads all that lies before it again.
        reached = next(dropwhile(lambda stage: stage[1] <= skip, with_progress(stages, None, "Decoding")), None)
        for start, stop, places in chain([reached] if reached else [], stages):
            order = permutation(len(places), (*self._key, start))[max(0, skip - start) :]
            anchor = self._anchor._replace(reached=self._reached, made=self._size)
            yield PositionedRows(self._take(places).take(order), partial(_after, anchor, stop - len(order)))

    def _numbered_stages(self) -> Iterator[tuple[int, int, np.ndarray]]:
        """Each with the range of the turn's rows that it is."""
        start = 0
        for places in filter(len, self._stages()):
            yield start, start + len(places), places
            start += len(places)

    def _stages(self) -> Iterator[np.ndarray]:
        """The places of each, ascending."""
        for start in count(0, self._window):
            if start == self._size and not self._is_read:
                self._read_on()
            places = np.arange(start, min(self._size, start + self._window))
            if self._is_read and self._size <= self._window:
                yield places
                return
            if not len(places):
                break
            yield places[self._comes_at_once(places)]
        rounds = constants.ROUNDS_A_WINDOW * len(self._windows)
        folds = Folds(self._size, rounds, (*self._key, "folds"))
        for fold in spread_order(rounds, (*self._key, "rounds")).tolist():
            places = folds.members(fold)
            yield places[~self._comes_at_once(places)]

    def _comes_at_once(self, places: np.ndarray) -> np.ndarray:
        return scramble(places, self._key) % np.uint64(constants.FIRST_PASS_SHARE) == 0

    def _read_on(self) -> None:
        reader = self._reader or self._node.reader(self._lane, self._reached)
        start = self._size
        piece = reader.take(min(self._window, self._most - start))
        self._size += len(piece.rows) if piece else 0
        self._is_read = self._size == self._most or not reader.available()
        # Lanes that take turns must not each hold a window in memory.
        self._reader = None if self._is_read or self._lane.interleaved else reader
        if piece:
            copy = self._lane.run.timed("arrow_shuffle()", partial(self._keep, piece.rows, start))
            self._windows.append(_Window(self._reached, copy))
            self._reached = reader.position

    def _keep(self, rows: Rows, start: int) -> RowCopy | None:
        is_located = not start or self._size * self._lane.count <= _LOCATED_ROWS
        self._origins.append(rows.origin() if is_located else partial(_counted_from, rows.first_place()))
        schema = _stored_schema(rows)
        if self._is_read and not start:  # one window needs no disk
            self._copies[schema] = RowCopy()
        elif schema not in self._copies:
            self._copies[schema] = DiskCopy(schema, schema, None, partial(_locate, self._origins, self._window))
        copy = self._copies[schema]
        return copy if copy.fill(RowSet.span(start, self._size), partial(_stored, rows)) else None

    def _take(self, places: np.ndarray) -> Rows:
        by_window = np.split(places, places.searchsorted(np.arange(self._window, self._size, self._window)))
        return Rows.concat([self._from_window(*each) for each in zip(self._windows, by_window) if len(each[1])])

    def _from_window(self, window: _Window, places: np.ndarray) -> Rows:
        if window.copy:
            return _restored(window.copy.take(places))
        places = places % self._window
        piece = self._node.reader(self._lane, window.start).take(int(places[-1]) + 1)
        assert piece
        return piece.rows.take(places).compact()


def _after(anchor: WindowAnchor, start: int, taken: int) -> Position:
    return Position(anchor, start + taken)


def _stored_schema(rows: Rows) -> pa.Schema:
    return rows.schema if rows.keys is None else rows.schema.append(_KEY)


def _stored(rows: Rows) -> Iterator[Rows]:
    """In steps, since each is gathered."""
    step = max(1, budgets.STEP // rows.row_bytes)
    for start in range(0, len(rows), step):
        some = rows.slice(start, start + step)
        if some.keys is not None:
            some = some.with_columns(_stored_schema(some), {_KEY.name: arrow_integers(some.keys.view(np.int64))})
        yield some


def _restored(rows: Rows) -> Rows:
    if (last := rows.schema.get_field_index(_KEY.name)) < 0:
        return rows
    keys = kinds.numbers(rows.column(last).combine_chunks(), np.dtype(np.uint64))
    return rows.select(range(last), rows.schema.remove(last)).with_keys(keys)


def _locate(origins: list[Origin], window: int, place: int) -> str:
    return origins[place // window](place % window)


def _counted_from(first: str, row: int) -> str:
    return f"row {row} of those from {first} on"
