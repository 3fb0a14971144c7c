"""A user's function from table to table."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from ..._columns.rows import Rows
from ..._columns.unify import conform
from ..._plan.seeds import Key, generator
from ..lane import Run
from ..step import Step, rows_in


def name_of(function: Any) -> str:
    while isinstance(function, partial):
        function = function.func
    return getattr(function, "__name__", type(function).__name__)


def function_window(row_bytes: int) -> int:
    return rows_in(8 << 20, row_bytes, 1, 1024)


class Map(Step):
    opaque = resizes = slow = True

    def __init__(
        self, function: Callable[..., Any], schema: pa.Schema | None, keeps_rows: bool, seed: int, label: str
    ) -> None:
        self._function, self._schema, self.keeps_rows, self._seed = function, schema, keeps_rows, seed
        self.label = label
        try:
            self._takes_rng = "rng" in inspect.signature(function).parameters
        except (TypeError, ValueError):
            self._takes_rng = False
        self._takes_rng &= "rng" not in getattr(function, "keywords", ())

    def schema(self, schema: pa.Schema | None) -> pa.Schema | None:
        return self._schema

    def window(self, row_bytes: int) -> int:
        return function_window(row_bytes)

    def apply(self, rows: Rows, key: Key, run: Run) -> Rows:
        options = {"rng": generator(("map", self._seed, *key))} if self._takes_rng else {}
        table, origin = self._as_table(self._function(rows.table(), **options)), rows.origin()
        if not self.keeps_rows:
            return Rows.of(table, False, lambda row: f"row {row} of what {self.label} made from {origin(0)} and on")
        if table.num_rows != len(rows):
            where = f" (from {origin(0)} on)" if len(rows) else ""
            raise ValueError(
                f"{self.label} turned {len(rows)} rows{where} into {table.num_rows}. If it is meant to change the "
                "number of rows, pass keeps_rows=False."
            )
        # The function may have returned memory that it keeps.
        return Rows.of(table, False, origin)

    def _as_table(self, result: Any) -> pa.Table:
        if isinstance(result, pa.Table):
            table = result
        elif isinstance(result, pa.RecordBatch):
            table = pa.Table.from_batches([result])
        elif isinstance(result, Mapping):
            table = pa.table({name: _as_column(values) for name, values in result.items()})
        else:
            raise TypeError(
                f"{self.label} must return a pyarrow.Table or a dict of columns, not {type(result).__name__}."
            )
        schema = self._schema
        if schema is None or table.schema.equals(schema, check_metadata=True):
            return table
        if set(table.schema.names) != set(schema.names):
            raise ValueError(f"{self.label} returned the columns {table.schema.names}, but schema= has {schema.names}.")
        try:
            return pa.Table.from_batches([conform(batch, schema) for batch in table.to_batches()], schema)
        except ValueError as error:
            raise ValueError(f"{self.label} returned a table that does not fit schema=. {error}") from None


def _as_column(values: Any) -> Any:
    if hasattr(values, "detach"):
        values = values.detach().cpu().numpy()
    if not isinstance(values, np.ndarray) or values.ndim < 2:
        return values
    column = pa.array(values.reshape(-1))
    for size in values.shape[:0:-1]:
        column = pa.FixedSizeListArray.from_arrays(column, size)
    return column
