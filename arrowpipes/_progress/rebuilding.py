"""A graph over what the ledger says is left. It is built in the same way from a real graph and from a stand-in."""

from __future__ import annotations

from functools import partial

import numpy as np
import pyarrow as pa

from .._arrow.classes import renumbered_rows
from .._arrow.rows import Rows
from .._flow.fitting import fitted
from .._flow.joiners.packed import PackJoiner
from .._flow.lane import PassContext
from .._flow.nodes.base import Node
from .._flow.nodes.in_sequence import InPass, after_leftovers
from .._flow.nodes.leaf import Leaf
from .._flow.nodes.mixed import Mixed
from .._flow.nodes.permuted import Permuted
from .._flow.nodes.pooled import Pooled
from .._flow.nodes.repeat import Repeated
from .._flow.nodes.row_parts import RowParts
from .._flow.nodes.windowed import Windowed
from .._flow.steps.base import Step
from .._flow.steps.sequences import Pack
from .._flow.tracer import Refusal
from .._plan.row_sets import NO_ROWS, RowSet
from .._plan.seeds import Key
from .._sources.views.finer import finer
from .._sources.views.remaining import Remaining
from .._sources.views.subset import Subset
from .._sources.views.taken import taken
from .ledger import Ledger


def remainder_in(node: Node, ledger: Ledger) -> Node:
    """What the ledger leaves of a node that has its sizes, and whose leaves are numbered as the members are."""
    return _Builder(ledger).remainder(node, 0)


class _Builder:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._left = list(map(ledger.left, range(len(ledger.members))))
        #: By source, the parts of rows that no step has been given yet.
        self._parts = {source: own for source in range(len(self._left)) if len(own := ledger.parts(source))}

    def remainder(self, node: Node, number: int) -> Node:
        """What is left of the node's pass `number`."""
        if isinstance(node, Leaf):
            return _reading(node, self._left[node.number].get(number, NO_ROWS))
        if isinstance(node, Repeated):
            return self._passes(node)
        children = [self.remainder(child, number) for child in node.children]
        if isinstance(node, Mixed):
            return node.with_children(children, drawn=self._ledger.mixed)
        if not isinstance(node, (Permuted, Pooled)):
            following = node.with_children(children)
        elif children[0].length == node.child.length:  # planning takes a scan, which a whole source is spared
            following = node
        else:
            following = node.over(*children)
        if isinstance(node, (Windowed, Pooled)) and any(step.cuts for step in node.steps):
            return self._after_parts(node, following)
        return following

    def _passes(self, node: Repeated) -> Node:
        sources = node.source_numbers
        untouched = self._ledger.untouched(sources[0])
        if not untouched:
            return node
        begun = sorted({untouched - 1, *(number for source in sources for number in self._left[source])})
        leftovers = [InPass(self.remainder(node.child, number), number) for number in begun]
        return after_leftovers(leftovers, node.from_pass(untouched))

    def _after_parts(self, node: Windowed | Pooled, following: Node) -> Node:
        """What is left of the rows that the node's step had cut comes first."""
        leftovers = []
        for source in node.source_numbers:
            parts = self._parts.pop(source, None)
            if parts is not None:
                rows = _whole_rows(node.child, source, parts[:, 0])
                by_place = np.column_stack([np.arange(len(parts)), parts[:, 1:]])
                leftovers.append(_over_parts(node, RowParts(rows, by_place, node.steps[0])))
        if not leftovers:
            return following
        return after_leftovers(leftovers, following)


def _reading(leaf: Leaf, rows: RowSet) -> Node:
    if rows.size == leaf.length:
        return leaf
    source = finer(leaf.source)
    return type(leaf)(Subset(source, Remaining(source.counts, rows)), number=leaf.number, in_source=rows.picked)


def _over_parts(node: Windowed | Pooled, parts: RowParts) -> Node:
    """The node's step over parts of rows. It is counted if `node` is."""
    step = parts.step.for_parts()
    if isinstance(node, Windowed):
        return node.with_children([parts], step=step)
    assert isinstance(step, Pack)
    joiner = PackJoiner(step, parts.schema)
    return Pooled.of(parts, joiner, joiner.columns)


def _whole_rows(node: Node, source: int, rows: np.ndarray) -> Node:
    """These rows of one of the node's sources, in order, with the values that the node gives them."""
    if isinstance(node, Leaf):
        return type(node)(taken(node.source, rows), number=source, in_source=partial(_listed, rows))
    child = next(child for child in node.children if source in child.source_numbers)
    found = _whole_rows(child, source, rows)
    if isinstance(node, Mixed):
        return Windowed(found, _InMixColumns(node.schema))
    if not (isinstance(node, Windowed) and node.ordered and node.step.keeps_rows):
        return found
    if node.step.needs_keys or node.step.is_random:
        raise Refusal(f"{node.step.label} draws at random, so a document that was cut can't be made again")
    return node.with_children([found])


def _listed(rows: np.ndarray, places: RowSet) -> RowSet:
    return RowSet.listed(rows[places.numbers()])


class _InMixColumns(Step):
    """Gives rows the columns of their mix."""

    label = "arrow_mux"

    def __init__(self, schema: pa.Schema) -> None:
        self.fixed_schema = schema

    def apply(self, rows: Rows, key: Key, run: PassContext) -> Rows:
        return fitted(renumbered_rows(rows, self.fixed_schema), self.fixed_schema)
