"""Splits as the writers of states 1 and 2 made them: by a row's number after any filter or take."""

from __future__ import annotations

from dataclasses import replace

from .._flow.nodes.base import Node
from .._flow.nodes.leaf import Leaf
from .._flow.program import Program
from .._sources.base import Derived, Source
from .._sources.views.sides import RenumberedRows, splits_in
from .._sources.views.subset import PartRows, Prefix, Subset, Suffix

ADVICE = (
    "A split now goes by each row's number before filter= and arrow_take, so rows that were trained on may now be "
    "validated. With changed=True, this epoch ends with the rows that it had left, and later ones have the new sides."
)


def with_old_sides(program: Program) -> Program:
    """Where a view lies over such a split, its fingerprint is not the old one."""
    return replace(program, node=_node(program.node))


def _node(node: Node) -> Node:
    if isinstance(node, Leaf):
        source = _source(node.source)
        return node if source is node.source else type(node)(source)
    children = list(map(_node, node.children))
    return node if children == list(node.children) else node.over(*children)


def _source(source: Source) -> Source:
    if not any(isinstance(split, RenumberedRows) for split in splits_in(source)):
        return source
    if not isinstance(source, Derived):
        return source
    inner = _source(source.inner)
    if not isinstance(source, Subset):
        return source if "counts" in vars(source) else source.over(inner)
    selection = source.selection
    if isinstance(selection, (PartRows, RenumberedRows)):
        return Subset(inner, PartRows(inner.counts, selection.part))
    if isinstance(selection, (Prefix, Suffix)):
        return Subset(inner, type(selection)(inner.counts, selection.rows))
    return source
