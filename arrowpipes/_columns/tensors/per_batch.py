"""Columns that describe a whole batch. A stage that has made each batch into one row marks them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from .values import Values

#: Field metadata. The batch gets the row's value, with no axis for rows.
PER_BATCH = b"arrowpipes:per-batch"


def as_marked(field: pa.Field, values: Values) -> Values:
    return _PerBatch(values) if PER_BATCH in (field.metadata or {}) else values


class _PerBatch(Values):
    def __init__(self, values: Values) -> None:
        self._values = values

    def batch(self, start: int, stop: int) -> Any:
        (value,) = self.rows(start, stop)
        return value

    def rows(self, start: int, stop: int) -> Iterable[Any]:
        return self._values.rows(start, stop)
