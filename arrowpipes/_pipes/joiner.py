"""Joins by key."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from .._arrow.digests import digest
from .._columns.sequences.runs import find_column
from .._flow.lookup import Lookup
from .._flow.nodes.base import Node
from .._flow.nodes.scan import Scan
from .._flow.nodes.windowed import Windowed
from .._flow.nulls import nulls_of_join
from .._flow.probes import nodes_in
from .._flow.sources import as_source, require_counted
from .._flow.steps.columns import Project
from .._flow.steps.joining import STAGE, Join
from .._flow.views import Chain, columns_of, require_fixed
from .._plan import constants
from .._sources.base import Source
from .._sources.views.values import check_groups, codes, has_codes
from .arguments import call, column_names, one_of
from .base import ArrowPipe, Columns
from .encoder import as_pipe
from .reader import ArrowReader


class ArrowJoiner(ArrowPipe[pa.Table]):
    """Adds the columns of a table or another reader, by key. The rows keep their order and their number.

    The other side is indexed when the pipe is built. The processes of a machine share the index and its rows.

    Args:
        source: The pipe that has the keys.
        other: A counted pipe, or anything that `ArrowReader` takes. A key that comes twice in it is an error.
        on: The key's columns, or a dict from their names here to their names in `other`.
        columns: Those of `other` to add, or a dict from them to new names. By default, all but the key's.
        missing: For a key that is null or not in `other`: "raise", or "null" to give the row nulls.

    >>> import pyarrow as pa
    >>> from arrowpipes import ArrowReader
    >>> items = pa.table({"item": ["pen", "ink"], "vector": [[0.5, 1.0], [2.0, 0.0]]})
    >>> ArrowReader(pa.table({"item": ["ink", "pen", "ink"]})).arrow_join(items, "item").peek().to_pydict()
    {'item': ['ink', 'pen', 'ink'], 'vector': [[2.0, 0.0], [0.5, 1.0], [2.0, 0.0]]}
    """

    def __init__(
        self,
        source: Iterable[Any],
        other: Any,
        on: Columns | Mapping[str, str],
        *,
        columns: Columns | Mapping[str, str] | None = None,
        missing: Literal["raise", "null"] = "raise",
    ) -> None:
        keys, may_miss = _renames(on), one_of("missing", missing, ("raise", "null")) == "null"
        pipe = as_pipe(source)
        side = other if isinstance(other, ArrowPipe) else ArrowReader(other)
        node = _fixed_rows(side)
        for name in keys.values():
            check_groups(node.schema.field(find_column(node.schema, name, f"{STAGE}, on the other side")), STAGE, "on")
        if columns is None:
            columns = [name for name in node.schema.names if name not in keys.values()]
            if not columns:
                raise ValueError(f"{STAGE} has nothing to add: the other side has only the key's columns.")
        added = _renames(columns)
        for name in added:
            find_column(node.schema, name, f"{STAGE}, on the other side")
        rows = _only(node, list(dict.fromkeys([*keys.values(), *added])))
        options = call("", on=keys, columns=added, missing=may_miss and missing)[1:-1]
        label = f"{STAGE}(<{node.length:,} rows #{_fingerprint(node, rows)[:12]}>, {options})"
        names = list(keys.values())
        lookup = Lookup(rows, rows.select(names) if isinstance(node, Scan) else columns_of(node, names, STAGE))
        step = Join(lookup, keys, added, may_miss, nulls_of_join(rows, added, may_miss), label)
        super().__init__(pipe._program.then(step), pipe)


def _renames(given: Columns | Mapping[str, str]) -> dict[str, str]:
    names = column_names(given)
    return dict(zip(names, column_names(list(given.values())) if isinstance(given, Mapping) else names))


def _fixed_rows(side: ArrowPipe[Any]) -> Node:
    """The other side's rows, which must be the same in every epoch."""
    node = side._program.folded(STAGE)
    require_counted(node, f"The other side of {STAGE}")
    node = Chain.of(node).unshuffled
    require_fixed(node, f"The other side of {STAGE}")
    if random := [step for each in nodes_in(node) for step in each.steps if step.is_random]:
        raise ValueError(
            f"{random[0].label} draws at random, but {STAGE} reads its other side once, so every epoch would get the "
            f"same draws. Put that stage after {STAGE}."
        )
    return node


def _only(node: Node, names: list[str]) -> Source:
    if isinstance(node, Scan):
        return node.source if names == node.schema.names else node.source.select(names)
    return as_source(Windowed(node, Project("arrow_select", names)))


def _fingerprint(node: Node, rows: Source) -> str:
    """It survives a move of the files. It covers the values of evenly spaced rows, or of all if they are few."""
    steps = [step for each in nodes_in(node) for step in each.steps]
    total = node.length or 0
    count = min(total, constants.JOIN_SAMPLE.rows(rows.gathered_bytes))
    values = []
    if count and not any(step.opaque for step in steps):  # a function's results may differ in their last bits
        sample = rows.take(np.arange(count) * total // count).table()
        values = [codes(column) for column in sample.columns if has_codes(column.type)]
    return digest(rows.fingerprint, [step.label for step in steps], *values)
