"""The last step of a view whose items are lists of rows."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from ..._arrow.gather.dense import MOST_ITEMS, DenseLayout, as_arrow, dense_layout
from ..._arrow.gather.gatherers import TooLarge
from ..._arrow.memory import Allocate, Strided, address_of, empty
from ..._arrow.per_schema import PerSchema
from ..._arrow.rows import Frame, Rows
from ..._plan import constants
from ..._plan.seeds import Key
from ..lane import PassContext
from .base import Step


class CopyWindows(Step):
    """Copies overlapping list views into lists of a fixed size.

    `offsets` has those of each such column. The items of the columns `flags` become booleans.
    """

    resizes = True

    def __init__(self, offsets: Mapping[str, Sequence[int]], flags: Collection[str], label: str) -> None:
        self._offsets = offsets
        self._flags = flags
        self.label = label
        self._schemas = PerSchema(self._make_schema)

    def _make_schema(self, schema: pa.Schema) -> pa.Schema:
        fields = []
        for field in schema:
            if field.name in self._offsets:
                item = pa.bool_() if field.name in self._flags else field.type.value_field
                field = field.with_type(pa.list_(item, len(self._offsets[field.name])))
            fields.append(field)
        return pa.schema(fields, schema.metadata)

    def schema(self, schema: pa.Schema) -> pa.Schema:
        return self._schemas(schema)

    def window(self, row_bytes: int) -> int:
        return constants.PAD_WINDOW.rows(row_bytes)

    def apply(self, rows: Rows, key: Key, run: PassContext) -> Rows:
        schema = self._schemas(rows.schema)
        if not len(rows):
            return Rows.of(schema.empty_table())
        lists = {}
        starts: dict[Sequence[int], np.ndarray] = {}  # columns with the same offsets have the same windows
        for position, field in enumerate(rows.schema):
            if field.name not in self._offsets:
                continue
            offsets = self._offsets[field.name]
            kind = pa.list_(field.type.value_field, len(offsets))
            find_numbers = partial(_Numbers.of, rows.frame, position, len(offsets))
            numbers = rows.frame.remember(("windows", position), find_numbers)
            if numbers is None or numbers.items * len(rows) > MOST_ITEMS:
                copied = pa.chunked_array(_copied(rows, position, kind))
            else:
                if offsets not in starts:
                    starts[offsets] = numbers.starts(rows)
                copied = numbers.copy(rows, starts[offsets], kind, run.allocate)
            if field.name in self._flags:
                copied = copied.cast(schema.field(position).type)
            lists[field.name] = copied
        return rows.with_columns(schema, lists)


class _Numbers:
    """A column of windows over plain numbers. They are overlapping rows of an array, which one kernel copies."""

    def __init__(self, views: list[pa.Array], layouts: list[DenseLayout], length: int) -> None:
        _, self._dtype, shape = layouts[0]
        self._views = views
        self._shape = (length, *shape)
        self.items = length * math.prod(shape)
        row_bytes = self._dtype.itemsize * math.prod(shape)
        firsts = [len(each.values) - length + 1 for each in views]
        self._windows = Strided([address for address, _, _ in layouts], firsts, row_bytes, length * row_bytes)
        offsets = [address_of(each.buffers()[1]) + 8 * each.offset for each in views]
        self._starts = Strided(offsets, list(map(len, views)), 8, 8)

    @classmethod
    def of(cls, frame: Frame, column: int, length: int) -> _Numbers | None:
        views = frame.arrays(column)
        layouts = list(filter(None, (dense_layout(each.values) for each in views)))
        is_plain = len(layouts) == len(views) and all(layout[1:] == layouts[0][1:] for layout in layouts)
        return cls(views, layouts, length) if is_plain else None

    def starts(self, rows: Rows) -> np.ndarray:
        return self._starts.gather(*rows.located, np.empty(len(rows), np.int64))

    def copy(self, rows: Rows, starts: np.ndarray, kind: pa.DataType, allocate: Allocate) -> pa.Array:
        out = self._windows.gather(rows.located[0], starts, empty((len(rows), *self._shape), self._dtype, allocate))
        return as_arrow(kind, out.shape, pa.py_buffer(out))


def _copied(rows: Rows, column: int, kind: pa.DataType) -> list[pa.Array]:
    """In as many arrays as the items' offsets need."""
    try:
        return [pa.Array.from_buffers(kind, len(rows), [None], children=[rows.items(column)])]
    except TooLarge:
        if len(rows) == 1:
            raise ValueError(
                f"Column {rows.schema.names[column]!r} is too large for {kind.value_type} in {rows.origin()(0)}. Use "
                "shorter windows, or the large form of its type."
            ) from None
    half = len(rows) // 2
    return _copied(rows.slice(0, half), column, kind) + _copied(rows.slice(half), column, kind)
