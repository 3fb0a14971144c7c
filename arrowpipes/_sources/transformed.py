"""A source whose batches are worked on as they are decoded, in the reading threads and while they are in the cache."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from .._arrow.digests import digest
from .._arrow.rows import Rows
from .._columns.features.base import Operation, later
from .._formats.cursor import Cursor
from .._formats.parquet.matrix import MatrixReader
from .._util.cached import cached_property
from .base import ChangingCursor, Derived, Ids, Projected, Source


class Transformed(Derived):
    """It keeps the inner source's `row_bytes` and fingerprint, so the order of rows stays as it was."""

    def __init__(
        self, inner: Source, operation_for: Callable[[pa.Schema], Operation], label: str, opaque: bool
    ) -> None:
        """`opaque` says that the operation calls a function of the user's."""
        super().__init__(inner)
        self.operation_for, self.label = operation_for, label
        self.tells_changes = inner.tells_changes and not opaque

    @cached_property
    def operation(self) -> Operation:
        return self.operation_for(self.inner.schema)

    @cached_property
    def schema(self) -> pa.Schema:
        return self.operation.schema

    @property
    def revision(self) -> str:
        return digest(self.inner.revision, self.label)

    def open(self, block: int) -> Cursor:
        memory: dict[Any, Any] = {}  # a block's dictionaries are forgotten with its cursor

        def changed(batch: pa.RecordBatch, first: int) -> pa.RecordBatch:
            return self.operation.on_batch(batch, partial(later, partial(self.inner.locate, block), first), memory)

        return ChangingCursor(self.inner.open(block), changed)

    @property
    def families(self) -> np.ndarray | None:
        return self.inner.families

    def stream_together(self, blocks: Sequence[int]) -> Iterator[pa.RecordBatch]:
        first = 0
        for batch in self.inner.stream_together(blocks):
            yield self.operation.on_batch(batch, partial(later, partial(self.locate_among, blocks), first), {})
            first += batch.num_rows

    def take(self, numbers: np.ndarray) -> Rows:
        return self.operation.on_rows(self.inner.take(numbers), {})

    def select(self, names: Sequence[str]) -> Source:
        operation = self.operation
        if not set(names) & set(operation.outputs):
            return self.inner.select(names)
        needed = [name for at, name in enumerate(self.inner.schema.names) if at in operation.inputs or name in names]
        narrower = self.over(self.inner.select(needed))
        return narrower if narrower.schema.names == list(names) else Projected(narrower, names)

    def open_matrix(self, block: int, names: Sequence[str], dtype: np.dtype) -> MatrixReader | None:
        return None if set(names) & set(self.operation.outputs) else self.inner.open_matrix(block, names, dtype)

    def as_dictionaries(self, names: Sequence[str], ids: Ids | None = None) -> Source:
        unchanged = [name for name in names if name not in self.operation.outputs]
        return self.over(self.inner.as_dictionaries(unchanged, ids))
