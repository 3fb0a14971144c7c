"""A source with a column of its rows' numbers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from ..._arrow.memory import arrow_integers
from ..._arrow.rows import Rows
from ..._formats.cursor import Cursor
from ..._plan.ranges import expand
from ..._util.cached import cached_property
from ..base import ChangingCursor, Derived, Ids, Source


class Numbered(Derived):
    """The column does not count in `row_bytes`, so that a shuffle gives the same order with it as without."""

    def __init__(self, inner: Source, name: str) -> None:
        super().__init__(inner)
        self._name = name
        self.identity = "row_index", name

    @cached_property
    def schema(self) -> pa.Schema:
        return self.inner.schema.append(pa.field(self._name, pa.int64()))

    def open(self, block: int) -> Cursor:
        def numbered(batch: pa.RecordBatch, row: int) -> pa.RecordBatch:
            first = int(self.starts[block]) + row
            return batch.append_column(self._name, arrow_integers(np.arange(first, first + batch.num_rows)))

        return ChangingCursor(self.inner.open(block), numbered)

    @property
    def families(self) -> np.ndarray | None:
        return self.inner.families

    def stream_together(self, blocks: Sequence[int]) -> Iterator[pa.RecordBatch]:
        numbers = expand(self.starts[list(blocks)], self.counts[list(blocks)])
        for batch in self.inner.stream_together(blocks):
            own, numbers = np.split(numbers, [batch.num_rows])
            yield batch.append_column(self._name, arrow_integers(own))

    def take(self, numbers: np.ndarray) -> Rows:
        return self.inner.take(numbers).with_columns(self.schema, {self._name: arrow_integers(numbers.copy())})

    def select(self, names: Sequence[str]) -> Source:
        stored = self.inner.select([name for name in names if name != self._name])
        if self._name not in names:
            return stored
        return self.over(stored) if names[-1] == self._name else super().select(names)

    def as_dictionaries(self, names: Sequence[str], ids: Ids | None = None) -> Source:
        return self.over(self.inner.as_dictionaries([name for name in names if name != self._name], ids))

    def stays_mapped(self, block: int) -> bool:
        return self.inner.stays_mapped(block)
