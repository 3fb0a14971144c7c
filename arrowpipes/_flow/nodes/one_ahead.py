"""The node for a step whose window takes longer than a training step may. A thread makes the next one meanwhile."""

from __future__ import annotations

from collections.abc import Iterator

from ..._util.work_ahead import drawn_ahead
from ..lane import Lane
from ..positions import Position, PositionedRows
from .base import Node
from .mixed import Mixed
from .repeat import Repeated
from .scan import Scan
from .windowed import Windowed


class OneWindowAhead(Windowed):
    """Makes its next window in a thread, unless the user's code lies under it."""

    def pieces(self, lane: Lane, position: Position) -> Iterator[PositionedRows]:
        pieces = super().pieces(lane, position)
        if not all(map(_may_run_in_a_thread, self.walk())):
            return pieces
        return drawn_ahead(pieces, lane.run.pool)


def _may_run_in_a_thread(node: Node) -> bool:
    """The user's code runs on the consumer's thread, and only when its rows are due."""
    if isinstance(node, Windowed):
        return not (node.step.opaque or node.step.holds_gil)
    if isinstance(node, Scan):
        return not node.source.holds_gil
    return isinstance(node, (Repeated, Mixed))
