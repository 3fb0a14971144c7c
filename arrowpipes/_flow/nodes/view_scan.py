"""The nodes that read a view."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np

from ..._arrow.rows import Rows
from ..._plan.seeds import Key, scramble
from ..._sources.base import Source
from ..._sources.views.sides import Side, side_of
from ..._sources.views.subset import Prefix, Subset
from ..._util.cached import cached_property
from ..lane import Lane, LaneRows
from ..tracer import Tracer
from .base import Node, Unary
from .leaf import Leaf
from .scan import Scan
from .shuffle import Shuffled


def node_for(source: Source) -> Node:
    if source.varies or source.gathered_bytes != source.row_bytes:
        return ViewScan(source)
    return Scan(source)


def keys_for(numbers: np.ndarray, key: Key) -> np.ndarray:
    """The keys of the items with these numbers, in the pass that `key` names."""
    return scramble(numbers, ("item", *key))


class ViewScan(Leaf):
    """Scans a view as it is in each pass."""

    @cached_property
    def children(self) -> tuple[Scan]:
        return (Scan(self.source, number=self.number, in_source=self.in_source),)

    @property
    def row_bytes(self) -> int:
        return self.source.gathered_bytes

    def head(self, rows: int) -> Node | None:
        if self.source.redraws:
            return None
        return ViewScan(Subset(self.source, Prefix(self.source.counts, rows)))

    def side(self, side: Side) -> Node:
        if self.source.redraws:
            raise ValueError(
                "These rows are drawn anew each epoch, so one could land on both sides of a split. Call arrow_split or "
                "arrow_folds before arrow_sample and arrow_view."
            )
        return ViewScan(side_of(self.source, side))

    def rows(self, lane: Lane, skip: int) -> Iterator[Rows]:
        source = self.source.drawn(lane.key())
        if lane.run.draws is not None:
            source = source.with_draws(lane.run.draws)
        return Scan(source).rows(lane, skip)

    def origins(self, parts: Sequence[LaneRows], whole: bool, tracer: Tracer) -> None:
        tracer.follow(self.children[0], parts, whole)


@dataclass(frozen=True, eq=False)
class ByNumber(Unary):
    """A node that takes its child's rows by their numbers, and so can tell its items' keys by itself."""

    _: KW_ONLY
    #: Whether its rows carry keys.
    keyed: bool = False

    @property
    def shuffles(self) -> bool:
        return True

    def with_keys(self, rows: Rows, numbers: np.ndarray, lane: Lane) -> Rows:
        return rows.with_keys(keys_for(numbers, lane.key())) if self.keyed else rows


def is_shuffler(node: Node) -> bool:
    return isinstance(node, Shuffled) or (isinstance(node, ByNumber) and node.shuffles)
