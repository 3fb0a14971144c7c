"""List columns as runs of items, which padding and packing lay out afresh with constants between them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from ..._arrow import kinds
from ..._arrow.expressions import unknown_column
from ..._arrow.features import declared_shape
from ..._arrow.gather.gatherers import Lists, gatherer
from ..._arrow.memory import arrow_integers, runs_of
from ..._arrow.rows import Rows
from ..._plan.ranges import offsets_of


def find_column(schema: pa.Schema, name: str, stage: str) -> int:
    positions = schema.get_all_field_indices(name)
    if len(positions) != 1:
        problem = f"{len(positions)} columns are named {name!r}." if positions else unknown_column(name, schema.names)
        raise ValueError(f"{stage}: {problem}")
    return positions[0]


def item_type(schema: pa.Schema, name: str, stage: str) -> pa.DataType:
    kind = schema.field(find_column(schema, name, stage)).type
    if isinstance(kind, pa.FixedShapeTensorType) or not kinds.is_any_list(kinds.storage_type(kind)):
        raise TypeError(f"{stage} needs a list column, but {name!r} is {kind}.")
    return kinds.storage_type(kind).value_type


def by_column(value: Any, columns: Sequence[str], default: Mapping[str, Any], option: str) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        return dict.fromkeys(columns, value)
    if unknown := [name for name in value if name not in columns]:
        raise ValueError(f"{option} names {unknown[0]!r}, which is not among the stage's columns {list(columns)}.")
    return {name: value.get(name, default[name]) for name in columns}


def constant(field: pa.Field, value: Any, option: str) -> pa.Array:
    """One item of a list column, filled with `value`."""
    outer = kind = kinds.storage_type(field.type).value_type
    declared, sizes = list(declared_shape(field) or ())[1:], []
    while types.is_fixed_size_list(kind := kinds.storage_type(kind)) or (kinds.has_offsets(kind) and declared):
        sizes.append(declared.pop(0) if declared else kind.list_size)
        kind = kind.value_type
    try:
        if kinds.stored_as(kind) is not None and isinstance(value, (int, float, np.number)):
            with np.errstate(over="raise", invalid="raise"):
                item: Any = np.array(value).astype(kinds.stored_as(kind))
            if item.dtype.kind != "f" and item.item() != value:
                raise ValueError
            if not sizes and outer == kind:  # `pa.array` would import pandas, which takes longer than a first batch
                return pa.Array.from_buffers(kind, 1, [None, pa.py_buffer(item.tobytes())])
            item = item[()] if types.is_float16(kind) else item.item()
        else:
            item = bool(value) if types.is_boolean(kind) and value in (0, 1) else value
        for size in reversed(sizes):
            item = [item] * (size or 0)
        return pa.array([item], outer)
    except (pa.ArrowException, ValueError, TypeError, ArithmeticError):
        remedy = (
            f"Give the column a value that fits, as in {option}={{{field.name!r}: 0}}, or a wider type with the "
            "reader's schema=."
        )
        if types.is_null(outer):
            remedy = "Its lists are all empty here, so state its type with schema= where it is made or read."
        raise ValueError(
            f"{option}={value!r} does not fit column {field.name!r}, whose items are {outer}. {remedy}"
        ) from None


def counting(sizes: np.ndarray) -> np.ndarray:
    """The numbers from 0 up to each size, end to end. Copying them is several times faster than computing them."""
    numbers = np.arange(sizes.max(initial=0), dtype=np.int64)
    return runs_of(numbers, np.zeros_like(sizes), sizes)


def lists_of(items: pa.Array, lengths: np.ndarray) -> pa.Array:
    return pa.LargeListArray.from_arrays(arrow_integers(offsets_of(lengths)), items)


class Constants:
    """Items that `Sequences.splice` may repeat. Each is kept as a run that is as long as any that was needed."""

    def __init__(self, items: Sequence[pa.Array]) -> None:
        self.items = items
        self._runs = items

    def runs(self, length: int) -> Sequence[pa.Array]:
        runs = self._runs
        if any(len(each) < length for each in runs):
            zeros = np.zeros(1 << length.bit_length(), np.int64)
            self._runs = runs = [gatherer([each]).take(zeros, zeros) for each in self.items]
        return runs


NO_CONSTANTS = Constants(())


class Sequences:
    """Where each row of a list column lies. A null row counts as empty."""

    def __init__(self, rows: Rows, name: str) -> None:
        rows, column = rows.in_arrays(rows.schema.get_field_index(name))
        self._frame, self._name = rows.frame, name
        self._lists = rows.frame.remember(
            ("sequences", column), lambda: Lists([_with_offsets(array) for array in rows.frame.arrays(column)])
        )
        self.chunk, row = rows.located
        self.start, self.length = self._lists.extents(self.chunk, row)
        valid = self._lists.valid(self.chunk, row)
        self.valid = np.ones(len(rows), bool) if valid is None else valid
        if valid is not None:
            self.length = self.length * valid

    def whole(self) -> pa.Array:
        """The items of all rows end to end: as they lie if they lie so, and else a copy."""
        chunk, start, length = self.chunk, self.start, self.length
        if len(chunk) and (chunk == chunk[0]).all() and (start[1:] == start[:-1] + length[:-1]).all():
            return self._lists.values[chunk[0]].slice(start[0], length.sum())
        return self.splice(NO_CONSTANTS, np.arange(len(chunk)), np.zeros_like(start), length)

    def splice(self, constants: Constants, source: np.ndarray, start: np.ndarray, length: np.ndarray) -> pa.Array:
        """Runs of items end to end. A run is part of row `source`, or repeats constant `-1 - source`."""
        repeated = source < 0
        runs = constants.runs(int(length[repeated].max(initial=0)))
        # The gatherer keeps the runs, so their ids stay theirs.
        items = self._frame.remember(
            ("items", self._name, *map(id, runs)), lambda: gatherer([*self._lists.values, *runs])
        )
        row = np.maximum(source, 0)
        chunk = np.where(repeated, len(self._lists.values) - 1 - source, self.chunk[row])
        return items.take_runs(chunk, np.where(repeated, 0, self.start[row] + start), length)


def _with_offsets(array: pa.Array) -> pa.Array:
    array = kinds.storage(array)
    if not kinds.is_list_view(array.type):
        return array
    offsets = np.concatenate([[0], np.cumsum(array.value_lengths().fill_null(0).to_numpy(), dtype=np.int64)])
    return pa.LargeListArray.from_arrays(offsets, array.flatten())


def lengths(rows: Rows, name: str) -> np.ndarray:
    """The length of each list or string of a column; for a column of numbers, the numbers."""
    column = rows.schema.get_field_index(name)
    kind = kinds.storage_type(rows.schema.field(column).type)
    if kinds.is_any_list(kind):
        return Sequences(rows, name).length
    import pyarrow.compute as pc

    values = rows.column(column)
    if not (types.is_integer(kind) or types.is_floating(kind)):
        values = pc.binary_length(values.cast(pa.large_binary()))
    return values.fill_null(0).to_numpy()
