"""Rows to dicts of tensors, by a plan that is made once for each schema."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import torch

from ..._arrow.memory import Allocate
from ..._arrow.per_schema import PerSchema
from ..._arrow.rows import Rows
from .column import ColumnConverter
from .documents import fields_of
from .nulls import as_lists
from .options import TensorOptions
from .per_batch import as_marked
from .values import Fields, NumberValues, Values


class Converter:
    def __init__(self, options: TensorOptions) -> None:
        self._options = options
        self._plan = PerSchema(self._make_plan)

    def _make_plan(self, schema: pa.Schema) -> list[tuple[pa.Field, ColumnConverter]]:
        self._options.check(schema)
        return [(field, ColumnConverter(field, self._options)) for field in schema]

    def convert(self, rows: Rows, allocate: Allocate) -> Fields:
        """Cutting the result into batches or rows only makes views."""
        fields: dict[str, Values] = {}
        for position, (field, column) in enumerate(self._plan(rows.schema)):
            values, valid = column.convert(rows, position, allocate)
            for within in column.lists:
                values = as_lists(values, within)
            fields[field.name] = as_marked(field, values)
            if self._options.valid_mask:
                mask = np.ones(len(rows), bool) if valid is None else valid.copy()
                fields[f"{field.name}_mask"] = NumberValues(mask, torch.bool, None, lambda: None)
        return fields_of(rows.schema, fields)
