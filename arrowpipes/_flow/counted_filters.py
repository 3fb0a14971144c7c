"""Counting a pipe's filters ahead, for a mix with shares.

Such a mix ends when a pipe does. A lane that sees only its own share of a filtered pipe would end when that share does.
"""

from __future__ import annotations

from collections.abc import Iterator

from .._arrow.expressions import referenced_columns
from .._sources.base import Source
from .._sources.views.matches import Matches
from .._sources.views.subset import Subset
from .nodes.base import Node
from .nodes.branches import Branch, FixedBatches
from .nodes.mixed import Mixed
from .nodes.repeat import Repeated
from .nodes.scan import Scan
from .nodes.windowed import Windowed
from .steps.base import Step
from .steps.filtering import FilterByExpression
from .views import Chain, stored_names, under_stages


def with_counted_filters(node: Node) -> Node:
    """Each expression over stored columns becomes what the reader's `filter=` is. The node itself, if it has none."""
    if node.endless or not isinstance(node, (Windowed, Repeated, FixedBatches, Branch)):
        return node
    child = with_counted_filters(node.child)
    step = node.step if isinstance(node, Windowed) else None
    if isinstance(step, FilterByExpression) and isinstance(Chain.of(child).base, Scan):
        names = list(referenced_columns(step.expression, child.schema))

        def matching(rows: Source) -> Source:
            return Subset(rows, Matches(rows.select(names), step.expression))

        if stored_names(child, names) == names:
            return under_stages(child, matching)
    return node if child is node.child else node.over(child)


def uncounted_filters(node: Node) -> Iterator[Step]:
    """Those of a pipe that ends."""
    if not node.endless:
        yield from (step for step in node.steps if step.only_filters)
        for child in node.children:
            yield from uncounted_filters(child)


def refuse_emptied_mix(node: Node) -> None:
    """For an epoch that has given a rank nothing. Filters that keep different lanes' rows end every lane at once."""
    mixes = [each for each in node.walk() if isinstance(each, Mixed) and each.order.turns]
    for step in (step for each in mixes for step in uncounted_filters(each)):
        raise ValueError(
            f"This rank got no batch in the whole epoch. The mix ends when a pipe does, and {step.label} left each "
            "rank and worker too few rows of its share. Filter by an expression over stored columns, which is counted "
            'ahead, or pass stopping_strategy="all_exhausted_without_replacement".'
        )
