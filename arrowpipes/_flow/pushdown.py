"""Finding the source under a chain that only reorders or repeats its rows, so that work can be done there."""

from __future__ import annotations

from dataclasses import replace

from .._sources.base import Source
from .nodes.base import Node
from .nodes.permuted import Permuted
from .nodes.repeat import Repeated
from .nodes.scan import Scan
from .nodes.shuffle import Shuffled


def source_under(node: Node, through_full: bool = True) -> Source | None:
    while isinstance(node, (Shuffled, Repeated)) or (through_full and isinstance(node, Permuted)):
        node = node.child
    return node.source if type(node) is Scan else None


def over_source(node: Node, source: Source) -> Node:
    """The same chain over another source with as many rows, for a node that `source_under` answers for."""
    if isinstance(node, Scan):
        return Scan(source)
    child = over_source(node.children[0], source)
    if isinstance(node, Permuted):
        node = replace(node, pushed_steps=node.pushed_steps + 1)
    return node.over(child)
