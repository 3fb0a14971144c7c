"""What the nodes that read a source share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass

from ..._plan.row_sets import RowSet
from ..._sources.base import Source
from ..._util.cached import cached_property
from ..lane import LaneRows
from ..tracer import Tracer
from .base import Node


@dataclass(frozen=True, eq=False)
class Leaf(Node):
    """A node that reads a source."""

    source: Source
    _: KW_ONLY
    #: Which of the chain's sources it reads, once an edit has numbered them.
    number: int = 0
    #: Where an edit has left only some rows of that source: their numbers there.
    in_source: Callable[[RowSet], RowSet] | None = None

    @cached_property
    def length(self) -> int:
        return int(self.source.counts.sum())

    @property
    def source_numbers(self) -> list[int]:
        return [self.number]

    def collect(self, parts: Sequence[LaneRows], tracer: Tracer) -> None:
        """Tells the tracer of rows that are numbered as this node has them."""
        for number in {lane.pass_number for lane, rows in parts if rows}:
            found = RowSet.union(rows for lane, rows in parts if lane.pass_number == number)
            tracer.rows[self.number, number].append(self.in_source(found) if self.in_source else found)


def leaves(node: Node) -> list[Leaf]:
    if isinstance(node, Leaf):
        return [node]
    return [leaf for child in node.children for leaf in leaves(child)]
