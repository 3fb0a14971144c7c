"""Where a view goes in a graph. It works on a source, so it slips under the stages that were written before it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from .._columns.sequences.runs import find_column
from .._sources.base import Source
from .._sources.views.subset import Subset, Suffix
from .._sources.views.values import check_groups, code_space
from .nodes.base import Node
from .nodes.head import Head
from .nodes.permuted import Permuted
from .nodes.repeat import Repeated
from .nodes.scan import Scan
from .nodes.view_scan import ViewScan, is_shuffler, node_for
from .nodes.windowed import Windowed
from .sources import as_source, require_counted

#: A stage that any row passes through by itself, so that it can be put over another child.
Stage = Windowed | Permuted


class Chain(NamedTuple):
    """A node as the stages at its top, lowest first, and what lies under them."""

    base: Node
    stages: list[Stage]

    @classmethod
    def of(cls, node: Node) -> Chain:
        stages: list[Stage] = []
        while isinstance(node, Permuted) or (isinstance(node, Windowed) and node.step.keeps_rows):
            stages.insert(0, node)
            node = node.child
        return cls(node, stages)

    @property
    def shufflers(self) -> list[Stage]:
        return [stage for stage in self.stages if is_shuffler(stage)]

    @property
    def steps(self) -> list[Windowed]:
        return [stage for stage in self.stages if isinstance(stage, Windowed) and not is_shuffler(stage)]

    @property
    def unshuffled(self) -> Node:
        return stacked(self.base, self.steps)


def stacked(node: Node, stages: Sequence[Stage]) -> Node:
    for stage in stages:
        node = stage.over(node)
    return node


def under_stages(node: Node, view: Callable[[Source], Source]) -> Node:
    """For a view whose items are single rows: steps then run only on the rows that it chooses."""
    chain = Chain.of(node)
    return stacked(node_for(view(as_source(chain.base))), chain.stages)


def under_shufflers(node: Node, view: Callable[[Source], Source]) -> Node:
    """For a view that joins rows: the steps run first, and the shufflers move its items."""
    chain = Chain.of(node)
    return stacked(node_for(view(as_source(chain.unshuffled))), chain.shufflers)


def one_pass(node: Node) -> tuple[Node, Callable[[Node], Node]]:
    """The node without a repeat under its top stages, and how to repeat what is made of that."""
    chain = Chain.of(node)
    if not isinstance(chain.base, Repeated):
        return node, lambda made: made
    return stacked(chain.base.child, chain.stages), partial(Repeated, times=chain.base.times)


def fully_shuffled(node: Node, seed: int) -> Node:
    require_counted(node, "arrow_shuffle(full=True)")
    chain = Chain.of(node)
    return stacked(Permuted.of(chain.base, seed), chain.stages)


def require_fixed(node: Node, stage: str) -> None:
    """A view that is planned from its rows' values needs the same rows in every epoch."""
    if as_source(Chain.of(node).base).redraws:
        raise ValueError(
            f"{stage} is planned once, but these rows change with each epoch. Call it before arrow_sample, arrow_view, "
            "arrow_mux and arrow_repeat, and before an arrow_head or arrow_skip that follows a shuffle."
        )


def skipped(node: Node, rows: int) -> Node:
    """All but the node's first rows."""
    chain = Chain.of(node)
    if chain.shufflers or not isinstance(chain.base, (Scan, ViewScan)) or chain.base.source.redraws:
        return Head(node, None, first=rows)
    source = chain.base.source
    return stacked(node_for(Subset(source, Suffix(source.counts, rows))), chain.stages)


def columns_of(node: Node, names: Sequence[str], stage: str) -> Source:
    """A source of only these columns, in the blocks of the node's base. It runs only the steps that may change them.

    A column that was renamed keeps its stored name there.
    """
    for name in names:
        find_column(node.schema, name, stage)
    node, names = _maker(Chain.of(node).unshuffled, names)
    return as_source(node).select(names)


def stored_names(node: Node, names: Sequence[str]) -> list[str] | None:
    """What the node's base calls the columns; None unless it has their values as the node has them."""
    chain = Chain.of(node)
    maker, stored = _maker(chain.unshuffled, names)
    return stored if maker is chain.base else None


def columns_by_source(node: Node, name: str, stage: str) -> dict[Source, Source]:
    """For each source that `node.side` would split, a source of the one column as the node has it."""
    field = node.schema.field(find_column(node.schema, name, stage))
    check_groups(field, stage)
    chain = Chain.of(node)
    if isinstance(chain.base, (Scan, ViewScan)):
        return {chain.base.source: columns_of(node, [name], stage)}
    maker, (stored,) = _maker(node, [name])
    if maker is not node:
        return columns_by_source(maker, stored, stage)
    if isinstance(node, Windowed):
        raise ValueError(f"{stage} can't follow {name!r} back through {node.step.label}. Call it before that stage.")
    if not node.children:
        require_counted(node, f"{stage}(by=)")
    found = {}
    for child in node.children:
        found.update(columns_by_source(child, name, stage))
    if len({code_space(column.schema.field(0).type) for column in found.values()}) > 1:
        raise ValueError(f"{stage}: the pipes of the mix differ in the type of {name!r}. Give their readers schema=.")
    return found


def _maker(node: Node, names: Sequence[str]) -> tuple[Node, list[str]]:
    """The lowest node that has the columns' values as `node` has them, and their names there."""
    while isinstance(node, Windowed):
        before = [_name_before(node, name) for name in names]
        if None in before:
            break
        node = node.child
        names = list(filter(None, before))
    return node, list(names)


def _name_before(node: Windowed, name: str) -> str | None:
    """What the step's input calls the column; None if the step may make or change it."""
    if is_shuffler(node):
        return name
    before = node.step.name_before(name)
    if before is None or node.step.only_filters:
        return before
    given = node.child.schema
    if before in given.names and given.field(before).type == node.schema.field(name).type:
        return before
    return None
