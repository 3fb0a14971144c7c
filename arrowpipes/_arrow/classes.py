"""Renumbering labels where tables differ in their classes, so that no number means two of them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from . import kinds
from .class_names import class_names
from .features import ColumnPath
from .rows import Rows

#: For some labels, the new number of each old one.
Renumbering = Mapping[ColumnPath, pa.Array]


def renumbering(found: pa.Schema, wanted: pa.Schema) -> Renumbering:
    """What gives the labels of `found` the numbers that their classes have in `wanted`. Empty if they have them."""
    if found.metadata == wanted.metadata:
        return {}
    changes, targets = {}, class_names(wanted)
    for path, names in class_names(found).items():
        target = targets.get(path, names)
        if target[: len(names)] == names:
            continue
        numbers = {name: number for number, name in enumerate(target)}
        if unknown := [name for name in names if name not in numbers]:
            raise ValueError(
                f"Column {'.'.join(path)!r} has the class {unknown[0]!r}, which is not among {target[:9]}."
            )
        changes[path] = pa.array([numbers[name] for name in names], pa.int64())
    return changes


def renumbered_rows(rows: Rows, wanted: pa.Schema) -> Rows:
    """The rows, with the numbers that their classes have in `wanted`."""
    changes = renumbering(rows.schema, wanted)
    if not changes or not len(rows):
        return rows
    names = list(dict.fromkeys(path[0] for path in changes))
    labels = pa.table({name: rows.named(name) for name in names})
    labels = renumbered(labels, changes)
    return rows.with_columns(rows.schema.with_metadata(wanted.metadata), dict(zip(names, labels.columns)))


def renumbered(table: Any, changes: Renumbering) -> Any:
    """A table or a record batch with its labels renumbered. Negative ones, which mark rows without a class, stay."""
    for path, numbers in changes.items():
        position = table.schema.get_field_index(path[0])
        if position >= 0:
            column = table.column(position)
            if isinstance(column, pa.ChunkedArray):
                column = column.combine_chunks()
            # A copy, since a slice of a list holds all of its parent's values.
            column = _renumbered(pa.concat_arrays([column]), path, 1, numbers)
            table = table.set_column(position, table.schema.field(position), column)
    return table


def _renumbered(array: pa.Array, path: ColumnPath, depth: int, numbers: pa.Array) -> pa.Array:
    import pyarrow.compute as pc

    kind = array.type
    if kinds.is_any_list(kind):
        values = _renumbered(array.values, path, depth, numbers)
        return pa.Array.from_buffers(kind, len(array), array.buffers()[: kind.num_buffers], children=[values])
    if pa.types.is_struct(kind) and depth < len(path):
        children = [array.field(position) for position in range(kind.num_fields)]
        if (position := kind.get_field_index(path[depth])) >= 0:
            children[position] = _renumbered(children[position], path, depth + 1, numbers)
        return pa.StructArray.from_arrays(children, fields=list(kind), mask=array.is_null())
    if not (pa.types.is_integer(kind) or pa.types.is_floating(kind)):
        return array
    labels = array.cast(pa.int64())
    if (pc.max(labels).as_py() or 0) >= len(numbers):
        raise ValueError(f"Column {'.'.join(path)!r} has the label {pc.max(labels)}, but only {len(numbers)} classes.")
    changed = numbers.take(pc.max_element_wise(labels, 0, skip_nulls=False))
    return pc.if_else(pc.less(labels, 0), labels, changed).cast(kind)
