"""Giving each row a random key, for the chains in which a step asks for one."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ..._arrow import kinds
from ..._arrow.rows import Rows
from ..._sources.views.numbered import Numbered
from ..lane import Lane, Stop
from ..positions import Position, PositionedRows
from ..steps.base import Step
from .base import Node, RowForRow
from .head import Head
from .leaf import Leaf
from .view_scan import ByNumber, keys_for

#: The column in which a row's number comes from its source. No stage sees it.
_NUMBER = "\0number"


def keyed_if_needed(node: Node, tail: Sequence[Step] = ()) -> Node:
    """The graph as it is run. `tail` has the steps that follow it."""
    steps = [*tail, *(step for each in node.walk() for step in each.steps)]
    return keyed(node) if any(step.needs_keys for step in steps) else node


def keyed(node: Node) -> Node:
    """The same rows in the same order, with keys."""
    if isinstance(node, Leaf):
        return _KeyedByNumber(node, type(node)(Numbered(node.source, _NUMBER)))
    if isinstance(node, ByNumber):
        return node.with_children(node.children, keyed=True)
    twin = node.with_children(list(map(keyed, node.children)))
    # A head gives every pass the same rows. The others make rows that have no number.
    if not node.children or isinstance(node, Head) or not all(step.keeps_rows for step in node.steps):
        return _Keyed(node, twin)
    return twin


@dataclass(frozen=True, eq=False)
class _Keyed(RowForRow):
    """Runs `running` in the place of the child, which it looks like, and makes its rows' keys those of the pass."""

    running: Node

    def pieces(self, lane: Lane, position: Position) -> Iterator[PositionedRows]:
        def with_keys(piece: PositionedRows) -> PositionedRows:
            return piece._replace(rows=self._with_keys(piece.rows, lane))

        return map(with_keys, self.running.pieces(lane, position))

    def left(self, stops: Sequence[Stop]) -> Node:
        rest = self.running.left(stops)
        return _Keyed(rest, rest)

    def _with_keys(self, rows: Rows, lane: Lane) -> Rows:
        return rows.with_keys(keys_for(rows.item_keys(), lane.draw_key()))


class _KeyedByNumber(_Keyed):
    """The same for a source, whose rows bring their numbers in a last column."""

    def _with_keys(self, rows: Rows, lane: Lane) -> Rows:
        schema = self.schema
        numbers = kinds.numbers(rows.column(len(schema)).combine_chunks(), np.dtype(np.int64))  # to_numpy loads pandas
        return rows.select(range(len(schema)), schema).with_keys(keys_for(numbers, lane.draw_key()))
