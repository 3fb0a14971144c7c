"""The nulls that footers, or a table in memory, show before a row is read, and what they mean for tensors."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from .._arrow import kinds
from .._columns.tensors.leaves import holds_decimals, holds_numbers, leaf_type
from .._columns.tensors.nulls import as_nan, lists_among
from .._columns.tensors.options import TensorOptions
from .._formats.ipc.checks import check_offsets
from .._formats.nulls import FieldPath, paths_of
from .._sources.base import Source
from .._sources.contents import layers_of
from .._sources.files.source import FileSource
from .._sources.table import DatasetSource, TableSource
from .._sources.transformed import Transformed
from .._sources.views.numbered import Numbered
from .._sources.views.subset import Subset
from .._sources.views.taken import Taken
from .._util.warn import warn
from .nodes.base import Node
from .nodes.cached import Fetch
from .nodes.leaf import Leaf
from .nodes.windowed import Windowed
from .probes import left_empty
from .program import Program
from .steps.base import Step
from .steps.columns import Project
from .steps.cropping import Crop
from .steps.features import Operate
from .steps.filtering import FilterByExpression
from .steps.joining import Join
from .steps.lists import CopyWindows


class Null(NamedTuple):
    """A column or a field that is known to have nulls."""

    path: FieldPath
    #: A file, a table or a pipe that has it.
    place: str
    #: Whether the place lacks the column, or the field, altogether.
    lacking: bool = False

    @property
    def column(self) -> str:
        return self.path[0]


def settle_nulls(program: Program, options: TensorOptions) -> TensorOptions:
    """The options, told which columns must be lists in every batch because they would be in some."""
    lists: set[FieldPath] = set()
    for node in [branch.unbatched for branch in program.branches or [program]]:
        for field, nulls in _by_column(node):
            name = field.name
            _refuse_nans(field, nulls, options)
            paths = {null.path for null in nulls}
            found = lists_among(field, paths, options)
            if found != lists_among(field, paths, replace(options, fill_null=0)):
                warn(
                    f"Column {name!r} has nulls, as in {nulls[0].place}, so it comes as a list with None in every "
                    f"batch. For a tensor, pass fill_null={{{name!r}: 0}} to arrow_to_tensor."
                )
            lists |= found
    return replace(options, lists=frozenset(lists))


def check_nothing_lacks(node: Node) -> None:
    """For rows that become tensors without `arrow_to_tensor`."""
    for field, nulls in _by_column(node):
        _refuse_nans(field, nulls, TensorOptions())


def _refuse_nans(field: pa.Field, nulls: list[Null], options: TensorOptions) -> None:
    for null in nulls:
        if not null.lacking:
            continue
        lacking = tuple(filter(None, null.path))  # it may have been put into windows since
        for path, kind in _fields_in(field):
            if path[: len(lacking)] == lacking and as_nan(field.with_type(kind), options):
                raise ValueError(
                    f"Column {'.'.join(path)!r} is not in {null.place}, so its rows there would be NaN. If it has "
                    f"another name there, make them agree. Otherwise pass fill_null={{{field.name!r}: 0}}, or "
                    "float('nan'), to arrow_to_tensor, or leave it out."
                )


def _fields_in(field: pa.Field) -> Iterator[tuple[FieldPath, pa.DataType]]:
    """The field itself; or if it is a struct, those within it that are none."""
    if not pa.types.is_struct(field.type):
        yield (field.name,), field.type
        return
    for child in field.type:
        yield from (((field.name, *path), kind) for path, kind in _fields_in(child))


def _missing_fields(wanted: Iterable[pa.Field], stored: Iterable[pa.Field]) -> Iterator[FieldPath]:
    """Those that the stored structs lack, at any depth."""
    types = {field.name: field.type for field in stored}
    for field in wanted:
        found = types.get(field.name)
        if found is not None and found != field.type and pa.types.is_struct(found) and pa.types.is_struct(field.type):
            names = {child.name for child in found}
            yield from ((field.name, child.name) for child in field.type if child.name not in names)
            yield from ((field.name, *path) for path in _missing_fields(field.type, found))


def places_lacking(node: Node) -> dict[str, str]:
    """By column, a file or a pipe of a mix that has rows but no such column."""
    places: dict[str, str] = {}
    for field, nulls in _by_column(node):
        for null in nulls:
            if null.lacking and len(null.path) == 1:
                places.setdefault(field.name, null.place)
    return places


def _by_column(node: Node) -> list[tuple[pa.Field, list[Null]]]:
    found: dict[str, list[Null]] = {}
    for null in _in_node(node):
        found.setdefault(null.column, []).append(null)
    if not found:  # So no function is called to learn a schema.
        return []
    return [(field, found[field.name]) for field in node.schema if field.name in found]


def _in_node(node: Node) -> list[Null]:
    """It leaves out those that a stage on the way may have filled or dropped."""
    if isinstance(node, Leaf):
        return _in_source(node.source)
    if isinstance(node, Windowed):
        return _after_step(node.step, node.child, node)
    nulls = []
    for child in node.children:
        nulls += _in_node(child)
        if len(node.children) > 1 and node.known_schema is not None:
            after = node.known_schema
            missing: list[tuple[str, ...]] = [(name,) for name in after.names if name not in child.schema.names]
            missing += _missing_fields(after, child.schema)
            nulls += [Null(path, "one of the pipes of the mix", lacking=True) for path in missing]
    return nulls


def _after_step(step: Step, child: Node, node: Node) -> list[Null]:
    if isinstance(step, Fetch):
        return _in_node(step.node)
    nulls = _in_node(child)
    if isinstance(step, Join):
        return nulls + step.nulls
    if step.opaque:
        nulls = [null for null in nulls if null.lacking]
    if not nulls:  # So no function is called to learn a schema.
        return []
    if step.opaque and not step.needs_keys:
        places = {null.path: null.place for null in reversed(nulls)}
        return [Null(path, places.get(path, nulls[0].place), lacking=True) for path in left_empty(step, child, places)]
    before = child.schema
    after = node.schema
    nulls = [null for null in nulls if before.get_field_index(null.column) >= 0]
    if isinstance(step, Project):
        positions, _ = step._plan(before)
        names = {before.field(at).name: name for at, name in zip(positions, after.names)}
        return [null._replace(path=(names[null.column], *null.path[1:])) for null in nulls if null.column in names]
    if isinstance(step, FilterByExpression):
        nulls = [null for null in nulls if null.column not in step._needed(before)]
    if isinstance(step, Operate):
        nulls = [null for null in nulls if null.column not in step.operation_for(before).outputs]
    if step.resizes and not isinstance(step, (CopyWindows, Crop)):  # Padding and packing leave no null list.
        nulls = [null for null in nulls if null.path == _path_to_leaf(before.field(null.column))]
    return _carried(nulls, before, after)


def nulls_of_join(other: Source, added: dict[str, str], may_miss: bool) -> list[Null]:
    """`added` maps columns of `other` to their new names."""
    stored = [null for null in _in_source(other) if null.column in added]
    nulls = [null._replace(path=(added[null.column], *null.path[1:])) for null in stored]
    if may_miss:
        nulls += [
            Null((name,), 'the rows for which arrow_join(missing="null") finds no key') for name in added.values()
        ]
    return nulls


def _in_source(source: Source) -> list[Null]:
    if node := getattr(source, "_node", None):  # stages, seen as a source
        return _in_node(node)
    if isinstance(source, FileSource):
        return list(_in_footers(source))
    *views, stored = layers_of(source)
    if isinstance(stored, TableSource) and all(isinstance(view, (Subset, Numbered, Taken)) for view in views):
        return list(_in_memory(source, stored))
    if not views:
        return []
    inner = [*views, stored][1]
    nulls = _in_source(inner)
    if isinstance(source, Transformed):
        nulls = [null for null in nulls if null.column not in source.operation.outputs]
    return _carried(nulls, inner.schema, source.schema)


def _carried(nulls: list[Null], before: pa.Schema, after: pa.Schema) -> list[Null]:
    """Those of the columns that stay as they were, or whose numbers are only put into other lists."""
    carried = []
    for null in nulls:
        if min(before.get_field_index(null.column), after.get_field_index(null.column)) < 0:
            continue
        old = before.field(null.column)
        new = after.field(null.column)
        if old.type == new.type:
            carried.append(null)
        elif kinds.is_any_list(new.type) and new.type.value_type == old.type:
            carried.append(null._replace(path=(null.column, "", *null.path[1:])))
        elif _are_lists_of_one_type(old.type, new.type):
            carried.append(null)
        elif leaf_type(old.type) == leaf_type(new.type) and null.path == _path_to_leaf(old):
            carried.append(null._replace(path=_path_to_leaf(new)))
    return carried


def _are_lists_of_one_type(old: pa.DataType, new: pa.DataType) -> bool:
    return kinds.is_any_list(old) and kinds.is_any_list(new) and old.value_type == new.value_type


def _path_to_leaf(field: pa.Field) -> FieldPath:
    kind = kinds.storage_type(field.type)
    if kinds.is_any_list(kind):
        return (field.name, *_path_to_leaf(kind.value_field.with_name("")))
    return (field.name,)


def _in_footers(source: FileSource) -> Iterator[Null]:
    """The filter may drop the nulls of its own columns. A table's added columns are null by design, not lacking."""
    read = set(source.schema.names).difference(source.filtered)
    seen = set()
    for part in source.parts:
        stored = part.entry.schema
        counted = tuple(part.entry.layout.get("nulls", ()))
        null_keys = tuple(name for name, value in part.partition.items() if not value.is_valid)
        kind = id(stored), counted, null_keys, *part.partition, *part.ranges
        if kind in seen or not part.rows:
            continue
        seen.add(kind)
        all_null = [*null_keys, *(field.name for field in stored if pa.types.is_null(field.type))]
        paths = paths_of(stored, counted) + [(name,) for name in all_null]
        yield from (Null(path, part.file.name) for path in paths if path[0] in read)
        for name in read.difference(stored.names, part.partition, part.ranges):
            yield Null((name,), part.file.name, lacking=source.listing is not None)
        for path in _missing_fields(map(source.schema.field, read), stored):
            yield Null(path, part.file.name, lacking=source.listing is not None)


def _in_memory(source: Source, stored: TableSource) -> Iterator[Null]:
    """`source` is the table or a view of it. A view is read, since it may leave out the rows with nulls."""
    table = stored._table
    for field, column in zip(table.schema, table.columns):
        is_numeric = holds_numbers(field.type) or holds_decimals(field.type)
        if not is_numeric or source.schema.get_field_index(field.name) < 0:
            continue
        if not column.null_count and not kinds.storage_type(field.type).num_fields:  # spares a look at each chunk
            continue
        paths = {path for chunk in column.chunks for path in _in_array(chunk, (field.name,))}
        if paths and (source is not stored or isinstance(stored, DatasetSource)):
            paths = _in_first_block_with_nulls(source.select([field.name]))
        yield from (Null(path, "the table") for path in paths)


def _in_first_block_with_nulls(column: Source) -> set[FieldPath]:
    for block in np.flatnonzero(column.counts).tolist():
        with closing(column.open(block)) as cursor:
            batches = cursor.read(0, int(column.counts[block]))
        if paths := {path for batch in batches for path in _in_array(batch.column(0), (column.schema.names[0],))}:
            return paths
    return set()


def _in_array(array: pa.Array, path: FieldPath) -> Iterator[FieldPath]:
    array = getattr(array, "storage", array)
    if array.null_count:
        yield path
    if pa.types.is_struct(array.type):
        for at, field in enumerate(array.type):
            yield from _in_array(array.field(at), (*path, field.name))
    elif kinds.is_any_list(array.type) and any(_in_array(array.values, path)):
        # The values may be those of other rows too. Flattening trusts the offsets, which nothing has checked yet.
        with suppress(pa.ArrowInvalid):
            check_offsets(array)
            yield from _in_array(array.flatten(), (*path, ""))
