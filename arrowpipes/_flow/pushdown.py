"""Finding the source under a chain that only reorders or repeats its rows, so that work can be done there."""

from __future__ import annotations

from .._sources.base import Source
from .nodes.base import Node
from .nodes.repeat import Repeated
from .nodes.scan import Scan
from .nodes.shuffle import Shuffled


def source_under(node: Node) -> Source | None:
    while isinstance(node, (Shuffled, Repeated)):
        node = node.children[0]
    return node.source if type(node) is Scan else None


def over_source(node: Node, source: Source) -> Node:
    """The same chain over another source with as many rows, for a node that `source_under` answers for."""
    if isinstance(node, Scan):
        return Scan(source)
    child = over_source(node.children[0], source)
    return node.over(child)
