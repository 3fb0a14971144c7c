"""What a user's function hands on of its columns. Only a trial on some rows can tell."""

from __future__ import annotations

from collections.abc import Collection, Iterator

import pyarrow as pa

from .._arrow.class_names import class_names
from .._arrow.features import ColumnPath
from .._arrow.rows import Rows
from .._sources.contents import layers_of
from .lane import PassContext
from .nodes.base import Node
from .nodes.leaf import Leaf
from .nodes.windowed import Windowed
from .steps.base import Step


def _tried(step: Step, table: pa.Table) -> pa.Table | None:
    """None if the function raises. Then it gives no wrong value in silence."""
    try:
        return step.apply(Rows.of(table), (), PassContext(peeking=True, sampling=True)).table()
    except Exception:  # a function may raise anything
        return None


def left_empty(step: Step, child: Node, lacking: Collection[ColumnPath]) -> list[ColumnPath]:
    """The columns and fields for which the step has no values, if it gets rows that have none for these."""
    table = child.sample()
    if table is None:
        return []
    columns = [_emptied(table[name].combine_chunks(), (name,), lacking) for name in table.schema.names]
    given = pa.Table.from_arrays(columns, schema=table.schema)
    made = _tried(step, given)
    if made is None or not len(made):
        return []
    by_chance = {path for path in _empty_in(given) if not any(path[: len(each)] == each for each in lacking)}
    return [path for path in _empty_in(made) if path not in by_chance]


def _emptied(array: pa.Array, path: ColumnPath, lacking: Collection[ColumnPath]) -> pa.Array:
    if path in lacking:
        return pa.nulls(len(array), array.type)
    if not pa.types.is_struct(array.type) or not any(each[: len(path)] == path for each in lacking):
        return array
    children = [_emptied(child, (*path, field.name), lacking) for field, child in zip(array.type, array.flatten())]
    return pa.StructArray.from_arrays(children, fields=list(array.type), mask=array.is_null())


def _empty_in(table: pa.Table) -> Iterator[ColumnPath]:
    def visit(values: pa.ChunkedArray, path: ColumnPath) -> Iterator[ColumnPath]:
        if pa.types.is_struct(values.type):
            for field, child in zip(values.type, values.flatten()):
                yield from visit(child, (*path, field.name))
        elif all(values.is_null(nan_is_null=True).to_pylist()):
            yield path

    for name, column in zip(table.schema.names, table.columns):
        yield from visit(column, (name,))


def nodes_in(node: Node) -> Iterator[Node]:
    """All nodes, also those of the stages that a view sees as its source."""
    for each in node.walk():
        yield each
        if stages := _stages_under(each):
            yield from nodes_in(stages)


def _stages_under(node: Node) -> Node | None:
    if not isinstance(node, Leaf):
        return None
    return next((layer._node for layer in layers_of(node.source) if hasattr(layer, "_node")), None)


def has_classes_under_a_function(node: Node) -> bool:
    """It calls no function."""
    functions = [each for each in nodes_in(node) if any(step.opaque for step in each.steps)]
    schemas = (below.known_schema for each in functions for below in each.walk())
    return any(schema is not None and class_names(schema) for schema in schemas)


def classes_in(node: Node) -> dict[ColumnPath, list[str]]:
    """The names of each label's classes, also where a function has handed the numbers on without them."""
    declared = class_names(node.schema)
    if isinstance(node, Leaf):
        listing = getattr(layers_of(node.source)[-1], "listing", None)
        if listing and listing.request.classes is False:
            return {}
        stages = _stages_under(node)
        if stages is None:
            return declared
        return {path: names for path, names in classes_in(stages).items() if path[0] in node.schema.names} | declared
    if len(node.children) != 1:
        return {path: names for child in node.children for path, names in classes_in(child).items()} | declared
    before = classes_in(node.children[0])
    if not before or not isinstance(node, Windowed):
        return before
    if node.step.opaque and not node.step.only_filters and not node.step.needs_keys:
        pairs = _handed_on(node, {path[0] for path in before})
    else:
        pairs = [(node.step.name_before(name) or name, name) for name in node.schema.names]
    handed_on = {(new, *path[1:]): names for old, new in pairs for path, names in before.items() if path[0] == old}
    return handed_on | declared


def _handed_on(node: Windowed, names: Collection[str]) -> list[tuple[str, str]]:
    """Those of these columns whose values the function returns, each with its new name."""
    given = node.child.sample()
    if given is None:
        return []
    made = _tried(node.step, given)
    if made is None:
        return []
    kept = [name for name in names if name in made.schema.names]
    if len(made) != len(given):
        return [(name, name) for name in kept if made[name].type == given[name].type]
    values = {name: made[name].to_pylist() for name in made.schema.names}
    pairs = []
    for old in names:
        candidates = [old] if old in kept else list(values)
        pairs += [(old, new) for new in candidates if values[new] == given[old].to_pylist()]
    return pairs
