"""Rows to dicts of tensors, by a plan that is made once for each schema."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch

from ..._arrow.gather.wide import ByDtype
from ..._arrow.memory import Allocate, Copies
from ..._arrow.per_schema import PerSchema
from ..._arrow.rows import Rows
from .column import ColumnConverter
from .documents import fields_of
from .nulls import as_lists
from .options import TensorOptions
from .per_batch import as_marked, options_for
from .values import Fields, Numbers, Values

#: From so many flat columns of numbers on, they are gathered together.
WIDE_COLUMNS = 16


class _Plan(NamedTuple):
    columns: list[tuple[pa.Field, ColumnConverter]]
    together: ByDtype


class Converter:
    def __init__(self, options: TensorOptions) -> None:
        self._options = options
        self._plan = PerSchema(self._make_plan)

    def _make_plan(self, schema: pa.Schema) -> _Plan:
        self._options.check(schema)
        columns = [(field, ColumnConverter(field, options_for(field, self._options))) for field in schema]
        flat: dict[np.dtype, list[int]] = {}
        for position, (_, column) in enumerate(columns):
            if column.flat is not None:
                flat.setdefault(column.flat, []).append(position)
        is_wide = sum(map(len, flat.values())) >= WIDE_COLUMNS
        return _Plan(columns, tuple((dtype, tuple(positions)) for dtype, positions in flat.items()) if is_wide else ())

    def only_moves(self, rows: Rows) -> bool:
        columns, together = self._plan(rows.schema)
        moved = wide.positions if (wide := rows.wide(together)) else ()
        return all(at in moved or column.only_moves(rows, at) for at, (_, column) in enumerate(columns))

    def convert(self, rows: Rows, allocate: Allocate, later: Copies | None = None) -> Fields:
        """Cutting the result into batches or rows only makes views. `later` is for rows that it `only_moves`."""
        columns, together = self._plan(rows.schema)
        gathered = rows.numpy_together(together, allocate, later)
        fields: dict[str, Values] = {}
        values: Values
        for position, (field, column) in enumerate(columns):
            if position in gathered:
                values, valid = column.as_gathered(gathered[position]), None
            else:
                values, valid = column.convert(rows, position, allocate, later)
            for within in column.lists:
                values = as_lists(values, within)
            fields[field.name] = as_marked(field, values)
            if self._options.valid_mask:
                mask = np.ones(len(rows), bool) if valid is None else valid.copy()
                fields[f"{field.name}_mask"] = Numbers(mask, torch.bool, None, lambda: None)
        return fields_of(rows.schema, fields)
