"""A look at a node's first rows, for a stage that is being built."""

from __future__ import annotations

from collections.abc import Iterator

from .._arrow.rows import Rows
from .._plan.constants import MEASURED_ROWS
from .lane import Lane, PassContext
from .nodes.base import Node


def first_rows(node: Node, most: int = MEASURED_ROWS) -> Iterator[Rows]:
    """Unshuffled, a few at a time, and the same on every rank."""
    reader = node.reader(Lane(PassContext(shuffle=False, peeking=True, sampling=True)))
    for _ in range(0, most, MEASURED_ROWS):
        if (piece := reader.take(MEASURED_ROWS)) is None:
            return
        yield piece.rows
