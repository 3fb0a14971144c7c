"""Keeping the rows that an expression or a function accepts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from ..._arrow.digests import digest
from ..._arrow.expressions import check_expression, evaluate, referenced_columns
from ..._arrow.per_schema import PerSchema
from ..._arrow.rows import Rows
from ..._plan import constants
from ..._plan.seeds import Key, generator
from ..._plan.used import Trace, used_by_kept
from ..._util.failing import note_rows
from ..lane import PassContext
from .base import BatchStep
from .mapping import function_window, name_of, takes_rng


class Selective(BatchStep):
    """A step that drops rows, and decides about each by itself, so that many batches can go through at once."""

    traces = True

    def judge(self, rows: Rows, run: PassContext) -> tuple[Rows, np.ndarray | None]:
        """The rows, changed or not, and which to keep; None for all."""
        raise NotImplementedError

    def judge_batches(
        self, rows: Rows, bounds: Sequence[int], key_of: Callable[[int], Key], run: PassContext
    ) -> tuple[Rows, np.ndarray | None]:
        return self.judge(rows, run)

    def traced(self, rows: Rows, key: Key, run: PassContext) -> tuple[Rows, Trace | None]:
        if self.keeps_rows:
            return super().traced(rows, key, run)
        rows, keep = self.judge_batches(rows, (0, len(rows)), lambda number: key, run)
        return _kept(rows, keep), partial(used_by_kept, None if keep is None else np.flatnonzero(keep))

    def apply_to_batches(
        self, rows: Rows, bounds: Sequence[int], key_of: Callable[[int], Key], run: PassContext
    ) -> tuple[Rows, Sequence[int]]:
        rows, keep = self.judge_batches(rows, bounds, key_of, run)
        if keep is not None:
            bounds = np.searchsorted(np.flatnonzero(keep), bounds).tolist()
        return _kept(rows, keep), bounds


def _kept(rows: Rows, keep: np.ndarray | None) -> Rows:
    if keep is None or keep.all():
        return rows
    kept = rows.take(np.flatnonzero(keep))
    # A few rows must not keep many alive in a window downstream.
    return kept.compact() if 2 * len(kept) < len(rows) else kept


class FilterByExpression(Selective):
    """Keeps the rows for which an Arrow expression is true."""

    keeps_rows = False
    only_filters = True

    def __init__(self, expression: Any) -> None:
        check_expression(expression)
        self.expression = expression
        self._needed = PerSchema(partial(referenced_columns, expression))
        text = " ".join(str(expression).split())
        if "..." in text:  # Arrow abridges long sets of values
            text = f"{text[:60]} #{digest(expression.__reduce__()[1][0].to_pybytes())[:12]}"
        self.label = f"arrow_filter({text})"

    def schema(self, schema: pa.Schema) -> pa.Schema:
        self._needed(schema)
        return schema

    def window(self, row_bytes: int) -> int:
        return constants.EXPRESSION_WINDOW.rows(row_bytes)

    def judge(self, rows: Rows, run: PassContext) -> tuple[Rows, np.ndarray]:
        positions = [rows.schema.get_field_index(name) for name in self._needed(rows.schema)]
        return rows, evaluate(self.expression, rows.select(positions).table())


class FilterByFunction(Selective):
    """Keeps the rows for which a function of the user's is true."""

    keeps_rows = False
    only_filters = True
    opaque = slow = True

    def __init__(self, function: Callable[..., Any], seed: int) -> None:
        self._function = function
        self._seed = seed
        self.is_random = takes_rng(function)
        options = f", seed={seed}" if seed else ""
        self.label = f"arrow_filter({name_of(function)}{options})"

    def window(self, row_bytes: int) -> int:
        return function_window(row_bytes)

    def judge_batches(
        self, rows: Rows, bounds: Sequence[int], key_of: Callable[[int], Key], run: PassContext
    ) -> tuple[Rows, np.ndarray]:
        rows = rows.compact()
        table = rows.table()
        masks = [np.zeros(0, bool)]
        for number, (start, stop) in enumerate(pairwise(bounds)):
            if start < stop:
                options = {"rng": generator(("filter", self._seed, *key_of(number)))} if self.is_random else {}
                try:
                    masks.append(self._keeps(table.slice(start, stop - start), options))
                except Exception as error:
                    note_rows(error, self.label, map(rows.origin(), range(start, stop)))
                    raise
        return rows, np.concatenate(masks)

    def _keeps(self, table: pa.Table, options: dict[str, Any]) -> np.ndarray:
        mask = self._function(table, **options)
        if isinstance(mask, list) and None in mask:
            mask = pa.array(mask)
        if isinstance(mask, (pa.Array, pa.ChunkedArray)) and mask.type in (pa.bool_(), pa.null()) and mask.null_count:
            mask = mask.cast(pa.bool_()).fill_null(False)
        keep = np.asarray(mask).copy()  # a copy, since the function may fill its array again
        if keep.shape != (len(table),) or (keep.size and keep.dtype != bool):
            raise ValueError(
                f"{self.label} must return one boolean for each of the table's {len(table)} rows, but it returned a "
                f"{type(mask).__name__} of dtype {keep.dtype} and shape {keep.shape}. Use Arrow's kernels, as in "
                "pc.equal(table['label'], 1), or pass an expression such as pc.field('label') == 1."
            )
        return keep
