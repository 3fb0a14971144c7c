"""Stacking columns, and numbering categories."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

import pyarrow as pa

from ..._arrow.per_schema import PerSchema
from ..._arrow.rows import Rows
from ..._columns.features.base import Operation
from ..._plan import constants
from ..._plan.seeds import Key
from ..lane import PassContext
from .base import Step


class Operate(Step):
    """Runs the `Operation` that suits its rows' schema."""

    #: Whether its label tells all that it computes, so that a decoded copy may keep the result.
    is_named = True

    def __init__(self, operation_for: Callable[[pa.Schema], Operation], label: str, changed: Collection[str]) -> None:
        self.operation_for = PerSchema(operation_for)
        self.label = label
        self.changed = changed
        self._memory: dict[Any, Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_memory": {}}

    def schema(self, schema: pa.Schema) -> pa.Schema:
        return self.operation_for(schema).schema

    def window(self, row_bytes: int) -> int:
        return constants.FEATURE_WINDOW.rows(row_bytes)

    def apply(self, rows: Rows, key: Key, run: PassContext) -> Rows:
        return self.operation_for(rows.schema).on_rows(rows, self._memory)
