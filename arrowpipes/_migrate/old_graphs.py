"""Graphs as the writers of states 1 and 2 built them, where their items were others.

Pools drew on a few blocks, `unique=` placed its rows otherwise, and a split went by the rows that a filter had left.
A packer took its documents as they were stored.
"""

from __future__ import annotations

import copy
from dataclasses import replace

from .._columns.sequences.documents import layout_for
from .._flow.joiners.batches import DistinctJoiner, JoinBatches
from .._flow.joiners.packed import PackJoiner
from .._flow.nodes.base import Node
from .._flow.nodes.leaf import Leaf
from .._flow.nodes.pooled import Pooled
from .._flow.nodes.shuffle import Shuffled
from .._flow.nodes.windowed import Windowed
from .._flow.program import Program
from .._flow.steps.sequences import Pack
from .._sources.base import Derived, Source
from .._sources.views.groups import Grouping, Members
from .._sources.views.sides import RenumberedRows, splits_in
from .._sources.views.subset import PartRows, Prefix, Selection, Subset, Suffix
from . import old_unique

OTHER_SIDES = (
    "A split now goes by the rows as they are before filter=, arrow_take, arrow_head and arrow_skip, so rows that were "
    "trained on may now be validated. With changed=True, this epoch ends with the rows that it had left, and later "
    "ones have the new sides."
)
OWN_GROUPS = "If a split with by= follows a filter, allow_overlap=True there keeps its old sides."


def has_moved_groups(source: Source) -> bool:
    return any(isinstance(split, Members) and _has_moved(split) for split in splits_in(source))


def as_first_built(program: Program, with_sides: bool) -> Program | None:
    """The program as those writers built it; None where that makes no difference.

    If a view lies over a split, its fingerprint is not the old one.
    """
    node = _node(program.node, with_sides, in_pools=False)
    if node is program.node:
        return None
    return replace(program, node=node)


def _node(node: Node, with_sides: bool, in_pools: bool) -> Node:
    if isinstance(node, Leaf):
        if with_sides and (source := _source(node.source)) is not node.source:
            return type(node)(source)
        return node
    children = [_node(child, with_sides, in_pools or isinstance(node, Pooled)) for child in node.children]
    if isinstance(node, Shuffled) and node.spreads and in_pools:
        return replace(node.over(*children), order=node.order._replace(horizon_rows=0))  # type: ignore[call-arg]
    if isinstance(node, (Pooled, Windowed)) and (pack := _as_stored(node)):
        if isinstance(node, Windowed):
            return replace(node, step=pack).over(*children)
        joiner = PackJoiner(pack, node.child.schema)
        return Pooled.of(children[0], joiner, joiner.columns)
    if isinstance(node, Pooled) and node.later:
        return replace(node, later=None).over(*children)
    if isinstance(node, Pooled) and isinstance(node.joiner, DistinctJoiner):
        return replace(node, joiner=_waiting(node.joiner)).over(*children)
    if (
        isinstance(node, Windowed)
        and isinstance(node.step, JoinBatches)
        and isinstance(node.step.joiner, DistinctJoiner)
    ):
        step = copy.copy(node.step)
        step.joiner = _waiting(node.step.joiner)
        return replace(node, step=step).over(*children)
    if children == list(node.children):
        return node
    return node.over(*children)


def _as_stored(node: Pooled | Windowed) -> Pack | None:
    """None unless the node is a packer that may leave out marks or padding."""
    step = next(iter(node.steps), None)
    if not isinstance(step, Pack) or not (step.options.checks_marks or layout_for(node.child.schema, step.options)):
        return None
    return step.with_options(replace(step.options, checks_marks=False, reads_layout=False))


def _waiting(joiner: DistinctJoiner) -> DistinctJoiner:
    old = copy.copy(joiner)
    old.place = old_unique.placed
    return old


def _has_moved(split: Selection) -> bool:
    return isinstance(split, RenumberedRows) or (isinstance(split, Members) and split.side.grouping.counted_more)


def _source(source: Source) -> Source:
    if not any(map(_has_moved, splits_in(source))):
        return source
    if not isinstance(source, Derived):
        return source
    inner = _source(source.inner)
    if not isinstance(source, Subset):
        has_own_blocks = "counts" in vars(source)
        if has_own_blocks:
            return source
        return source.over(inner)
    selection = source.selection
    if isinstance(selection, (PartRows, RenumberedRows)):
        return Subset(inner, PartRows(inner.counts, selection.part))
    if isinstance(selection, Members):
        new = selection.side.grouping
        old = Grouping({column: _source(column) for column in new.columns.values()}, new.cuts, new.seed, new.label)
        return Subset(inner, Members(old.columns[selection.column], selection.side._replace(grouping=old)))
    if isinstance(selection, (Prefix, Suffix)):
        return Subset(inner, type(selection)(inner.counts, selection.rows))
    return source
