"""Dealing rows to lanes a batch at a time, so that lanes which take turns keep the order of the input."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..._arrow.rows import Rows
from ..._plan.deal import Deal
from ..lane import Lane
from ..positions import START, Position, PositionedRows
from .base import Following, Node
from .windowed import Windowed


def dealt(node: Node, deal: Deal, first: int = 0) -> Node:
    """Every lane runs the node from row `first` on, but gives only its own rows to the last steps that keep rows."""
    if deal.spec.lanes == 1 and not first:
        return node
    if isinstance(node, Windowed) and node.ordered and node.step.keeps_rows:
        return node.with_children([dealt(node.child, deal, first)])
    return _Dealt(node, deal, first)


class _DealtAnchor(NamedTuple):
    #: The child's rows before this place, and its position there.
    passed: int = 0
    inner: Position = START


@dataclass(frozen=True, eq=False)
class _Dealt(Following):
    """Each lane's batches of the rows that one lane alone would get."""

    deal: Deal
    first: int

    @property
    def length(self) -> int | None:
        return self.deal.rows

    def rows(self, lane: Lane, skip: int) -> Iterator[Rows]:
        passed = self.deal.row_of(lane.index, skip)
        if self.length is not None and passed >= self.length:
            return
        for rows in self.child.rows(Lane(lane.run), self.first + passed):
            own = self._own(lane, passed, len(rows))
            passed += len(rows)
            if len(own) < len(rows):
                rows = rows.take(own)
            if len(rows):
                yield rows

    def uncounted_pieces(self, lane: Lane, position: Position) -> Iterator[PositionedRows]:
        passed, inner = position.anchor or _DealtAnchor()
        for rows, after in self.child.pieces(Lane(lane.run), Position(*inner)):
            own = self._own(lane, passed, len(rows))
            yield PositionedRows(rows.take(own), partial(_after, own, passed, after))
            passed += len(rows)

    def _own(self, lane: Lane, first: int, count: int) -> np.ndarray:
        return np.flatnonzero(self.deal.batches_of(np.arange(first, first + count)) % lane.count == lane.index)


def _after(own: np.ndarray, passed: int, after: Callable[[int], Any], taken: int) -> Position:
    taken = int(own[taken - 1]) + 1
    return Position(_DealtAnchor(passed + taken, after(taken)))
