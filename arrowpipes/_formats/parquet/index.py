"""Indexing a Parquet file: one block a row group."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from ..._arrow import kinds
from ..._storage.store import File
from ..entry import Entry, damaged
from ..nulls import FieldPath, field_paths, null_numbers
from . import int96
from .footer import ColumnChunk, Footer, ParsedGroup
from .sizes import estimate_sizes, leaf_sizes, rows_are_alike
from .thrift import Malformed


class _IndexedColumns:
    """What indexing needs of a schema."""

    def __init__(self, footer: Footer) -> None:
        structure = footer.structure
        self.sizes = leaf_sizes(structure.stored)
        self.times = [leaf for leaf, column in enumerate(structure.columns) if column.physical == "INT96"]
        #: The paths of the leaves outside lists that may be null.
        self.nullable = {
            leaf: column.path
            for leaf, column in enumerate(structure.columns)
            if column.max_definition and not column.max_repetition
        }
        #: For each leaf inside a list, the field that is null at each definition level.
        self.in_lists = {
            leaf: levels
            for leaf, (column, (levels, top)) in enumerate(zip(structure.columns, _null_levels(structure.schema)))
            if column.max_repetition and column.max_definition == top
        }
        names = structure.schema.names
        self._leaves = [structure.leaves.get(name, []) for name in names]
        self._flat = self._leaves == [[leaf] for leaf in range(len(self.sizes))]
        self.positions = {name: position for position, name in enumerate(names)}

    def summed(self, by_leaf: list[int]) -> list[int]:
        return by_leaf if self._flat else [sum(map(by_leaf.__getitem__, leaves)) for leaves in self._leaves]


def _null_levels(
    fields: Iterable[pa.Field], above: FieldPath = (), level: int = 0
) -> Iterator[tuple[dict[int, FieldPath], int]]:
    """For each leaf, the field that is null at each definition level, and the level of a value."""
    for field in fields:
        path, kind = (*above, field.name), kinds.storage_type(field.type)
        own = {level: path} if field.nullable else {}
        if kinds.is_any_list(kind):  # one more level stands for an empty list
            leaves = _null_levels([kind.value_field.with_name("")], path, level + len(own) + 1)
        elif kind.num_fields:
            leaves = _null_levels(map(kind.field, range(kind.num_fields)), path, level + len(own))
        else:
            leaves = iter([({}, level + len(own))])
        yield from ((own | levels, top) for levels, top in leaves)


def index_parquet(file: File, thorough: bool) -> Entry:
    """A `thorough` look has pyarrow parse the footer now, and not only when rows are read.

    The layout may hold the positions of some columns.
    `widened` has the INT96 ones that are read in microseconds, and `nulls` the fields that have a null.
    `alike` is there if the file has several row groups, and their rows are known to be of about one size.
    """
    footer = Footer(file)
    if thorough:
        footer.metadata  # noqa: B018
    columns = footer.structure.known.get(_IndexedColumns) or footer.structure.known.setdefault(
        _IndexedColumns, _IndexedColumns(footer)
    )
    counts, sizes = [], []
    nulls: set[FieldPath] = set()
    measured = None  # the first of the largest
    for group in footer.groups():
        counts.append(group.rows)
        sizes.append(group.size)
        nulls.update(_fields_with_nulls(group, columns))
        if group.rows > (measured.rows if measured else 0):
            measured = group
    if min(counts, default=0) < 0:
        raise damaged(file.name, "a row group has a negative row count")
    if measured is None:
        nothing = np.zeros(len(footer.schema), np.int64)
        return Entry("parquet", footer.schema, np.array(counts, np.int64), nothing, nothing, footer.digest, False, {})
    rows, total = measured.rows, sum(counts)
    chunks = _readable_chunks(footer, measured)
    decoded, held = map(columns.summed, estimate_sizes(file, rows, columns.sizes, chunks))
    decoded = [size * total // rows for size in decoded]

    schema, layout = footer.schema, {}
    if nulls:
        layout["nulls"] = null_numbers(schema, np.array([path in nulls for path in field_paths(schema)]))
    if total > rows and rows_are_alike(counts, sizes):
        layout["alike"] = np.ones(1, np.int64)
    times = [leaf for leaf in columns.times if leaf in chunks]
    if times and (fields := int96.widened(file, footer, times)):
        for field in fields:
            schema = schema.set(columns.positions[field.name], field)
        layout["widened"] = np.array([columns.positions[field.name] for field in fields], np.int64)
    numbers = np.array(counts, np.int64), np.array(decoded, np.int64), np.array(held, np.int64)
    return Entry("parquet", schema, *numbers, footer.digest, False, layout)


def _fields_with_nulls(group: ParsedGroup, columns: _IndexedColumns) -> Iterator[FieldPath]:
    """By the count in each chunk's statistics. That includes empty lists, so lists go by the histogram of levels."""
    for leaf, chunk in enumerate(group.chunks):
        stored = chunk.get(3, {})
        if leaf in columns.in_lists:
            levels, histogram = columns.in_lists[leaf], stored.get(16, {}).get(3, ())
            yield from (levels[level] for level, count in enumerate(histogram) if count and level in levels)
        elif stored.get(12, {}).get(3) and leaf in columns.nullable:
            yield columns.nullable[leaf]


def _readable_chunks(footer: Footer, group: ParsedGroup) -> dict[int, ColumnChunk]:
    """By leaf. An encrypted column does no harm unless it is read."""
    if len(group.chunks) < len(footer.columns):
        raise Malformed(f"row group {group.number} lacks a column")
    pairs = list(zip(footer.columns, group.chunks))
    encrypted = {leaf.path[0] for leaf, fields in pairs if 8 in fields}
    try:
        return {
            number: ColumnChunk(fields, group.number, group.rows, number, leaf)
            for number, (leaf, fields) in enumerate(pairs)
            if leaf.path[0] not in encrypted
        }
    except KeyError:
        raise Malformed(f"the metadata of row group {group.number} is incomplete") from None
