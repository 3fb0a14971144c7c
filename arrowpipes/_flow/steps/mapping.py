"""A user's function from table to table."""

from __future__ import annotations

import inspect
import time
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from ..._arrow import kinds
from ..._arrow.rows import Origin, Rows
from ..._arrow.unify import conform
from ..._columns.encoding.batches import as_column
from ..._plan import constants
from ..._plan.seeds import Key, generator
from ..._plan.used import Trace, Used
from ..._util import budgets
from ..._util.failing import note_rows
from ..._util.threads import Pool
from ..lane import PassContext
from .base import BatchStep
from .results import Results, kept

#: What the calls whose results are joined may take together.
_GROUP_SECONDS = 0.05
#: Copying so many bytes costs about as much as the Python that passes a result on, and each of its columns.
_CALL_BYTES = 512 << 10
_COLUMN_BYTES = 64 << 10


def name_of(function: Any) -> str:
    while isinstance(function, partial):
        function = function.func
    return getattr(function, "__name__", type(function).__name__)


def function_window(row_bytes: int) -> int:
    return constants.FUNCTION_WINDOW.rows(row_bytes)


def takes_rng(function: Callable[..., Any]) -> bool:
    """Whether it has a parameter `rng` that no `partial` has filled."""
    try:
        return "rng" in inspect.signature(function).parameters and "rng" not in getattr(function, "keywords", ())
    except (TypeError, ValueError):
        return False


class Map(BatchStep):
    """Calls a function of the user's on each window or batch."""

    opaque = resizes = slow = True

    def __init__(
        self,
        function: Callable[..., Any],
        schema: pa.Schema | None,
        keeps_rows: bool,
        seed: int,
        rows: int | None,
        label: str,
    ) -> None:
        self._function = function
        self.fixed_schema = schema
        self.keeps_rows = keeps_rows
        self._seed = seed
        self._rows = rows
        self.label = label
        self._first_schema: pa.Schema | None = None
        self._varies = False
        self.is_random = takes_rng(function)

    def schema(self, schema: pa.Schema) -> pa.Schema | None:
        return self.fixed_schema

    def window(self, row_bytes: int) -> int:
        return self._rows or function_window(row_bytes)

    def traced(self, rows: Rows, key: Key, run: PassContext) -> tuple[Rows, Trace | None]:
        if not self.keeps_rows:
            return self.apply(rows, key, run), None
        given = rows.compact()
        made = self.apply(given, key, run)
        # A column that is handed on untouched shows that the rows are still in their order.
        in_order = not set(_memory_of(given)).isdisjoint(_memory_of(made))
        return made, partial(Used, certain=in_order)

    def apply_to_batches(
        self, rows: Rows, bounds: Sequence[int], key_of: Callable[[int], Key], run: PassContext
    ) -> tuple[Rows, Sequence[int]]:
        whole = _gathered(rows, run.pool)
        origin = rows.origin()
        sizes = []
        began = time.perf_counter()
        results = Results(whole) if len(bounds) > 2 else None
        for number, (start, stop) in enumerate(pairwise(bounds)):
            if start == stop and len(rows):
                sizes.append(0)
                continue
            options = {"rng": generator(("map", self._seed, *key_of(number)))} if self.is_random else {}
            given = whole.slice(start, stop - start)
            try:
                result = self._function(given, **options)
            except Exception as error:
                note_rows(error, self.label, map(origin, range(start, stop)))
                raise
            table = self._as_table(result)
            if self.keeps_rows and table.num_rows != stop - start:
                where = f" (from {origin(start)} on)" if len(rows) else ""
                raise ValueError(
                    f"{self.label} turned {stop - start} rows{where} into {table.num_rows}. If it is meant to change "
                    "the number of rows, pass keeps_rows=False."
                )
            if results:
                results.add(given, table)
            self._first_schema = self._first_schema or table.schema
            self._varies = self._varies or table.schema != self._first_schema
            sizes.append(table.num_rows)
        self._note_cost(rows, table, time.perf_counter() - began)

        if not self.keeps_rows:
            origin = partial(_made_from, self.label, origin)
            bounds = [0, *accumulate(sizes)]
        if results:
            return results.joined(origin), bounds
        fresh = [isinstance(result, Mapping) and _was_copied(result[name]) for name in table.schema.names]
        return kept(given, table, fresh, origin), bounds

    def _note_cost(self, rows: Rows, made: pa.Table, seconds: float) -> None:
        """Each column costs Python time wherever rows are gathered or converted, so cheap calls share that work."""
        size = kinds.byte_size(made)
        row_bytes = size // max(1, made.num_rows) + 1
        if self._varies or not self.keeps_rows or size > _CALL_BYTES + _COLUMN_BYTES * made.num_columns:
            self.cheap_rows = 0  # joining would change the types of some results, or would cost more than it saves
        else:
            in_time = int(len(rows) * _GROUP_SECONDS / max(seconds, 1e-6))
            self.cheap_rows = min(in_time, budgets.GROUP // max(row_bytes, rows.row_bytes))

    def _from_columns(self, result: Mapping[str, Any]) -> pa.Table:
        columns = {}
        for name, values in result.items():
            try:
                columns[name] = as_column(name, values)
            except (TypeError, ValueError, OverflowError, pa.ArrowException) as error:
                raise ValueError(f"{self.label} returned a column {name!r} that Arrow can't hold. {error}") from None
        lengths = {name: len(column) for name, column in columns.items()}
        if len(set(lengths.values())) > 1:
            raise ValueError(f"{self.label} must return columns of one length, not {lengths}.")
        return pa.table(columns)

    def _as_table(self, result: Any) -> pa.Table:
        if isinstance(result, pa.Table):
            table = result
        elif isinstance(result, pa.RecordBatch):
            table = pa.Table.from_batches([result])
        elif isinstance(result, Mapping):
            table = self._from_columns(result)
        else:
            raise TypeError(
                f"{self.label} must return a pyarrow.Table or a dict of columns, not {type(result).__name__}."
            )
        schema = self.fixed_schema
        if schema is None or table.schema.equals(schema, check_metadata=True):
            return table
        if set(table.schema.names) != set(schema.names):
            raise ValueError(f"{self.label} returned the columns {table.schema.names}, but schema= has {schema.names}.")
        try:
            return pa.Table.from_batches([conform(batch, schema) for batch in table.to_batches()], schema)
        except ValueError as error:
            raise ValueError(f"{self.label} returned a table that does not fit schema=. {error}") from None


def _gathered(rows: Rows, pool: Pool) -> pa.Table:
    """The function runs on one thread, but all can gather its columns."""
    if rows.runs is not None or len(rows.schema) < 2 or len(rows) * rows.row_bytes < budgets.SMALL_STEP:
        return rows.table()
    _ = rows.located  # once for all threads
    columns = {}

    def gather(start: int, stop: int) -> None:
        for position in range(start, stop):
            columns[position] = rows.column(position)

    pool.spread(gather, len(rows.schema))
    return pa.Table.from_arrays([columns[position] for position in sorted(columns)], schema=rows.schema)


def _memory_of(rows: Rows) -> Iterator[Hashable]:
    for column in rows.table().columns:
        yield tuple(
            (chunk.offset, len(chunk), *(each.address for each in chunk.buffers() if each)) for chunk in column.chunks
        )


def _made_from(label: str, origin: Origin, row: int) -> str:
    return f"row {row} of what {label} made from {origin(0)} and on"


def _was_copied(values: Any) -> bool:
    """Whether `as_column` has made a copy."""
    return isinstance(values, (torch.Tensor, np.ndarray))
