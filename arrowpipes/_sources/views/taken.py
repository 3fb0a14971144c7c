"""Any rows of a source, in any order, as a source."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from ..._arrow.digests import digest
from ..._arrow.rows import Rows
from ..._formats.cursor import Cursor, FunctionCursor
from ..._plan.permutation import Permutation
from ..base import Derived, Source
from .finer import block_rows, even_counts
from .subset import Chooser, Selection, Subset


def taken(source: Source, numbers: np.ndarray) -> Source:
    """Ascending rows are read as the source's own are, with no need for random access."""
    name = digest("take", numbers)
    if not source.redraws and (numbers[1:] >= numbers[:-1]).all():
        return Subset(source, _ListedRows(source.counts, numbers, name))
    return Taken(source, numbers, name)


def is_taken(source: Source) -> bool:
    return isinstance(source, Taken) or (isinstance(source, Subset) and isinstance(source.selection, _ListedRows))


def has_copies(source: Source) -> bool:
    """Whether the source itself takes some row more than once."""
    if not is_taken(source):
        return False
    rows = np.arange(source.starts[-1])
    numbers = source.numbers_of(rows) if isinstance(source, Taken) else source.selection.numbers(rows)  # type: ignore[attr-defined]
    return len(np.unique(numbers)) < len(rows)


class _ListedRows(Selection):
    repeats = True

    def __init__(self, counts: np.ndarray, numbers: np.ndarray, name: str) -> None:
        super().__init__(counts)
        self._numbers, self.fingerprint = numbers, name
        self.counts = np.diff(np.searchsorted(numbers, self._source_starts))

    def chooser(self, block: int) -> Chooser:
        return lambda items: self._numbers[self._starts[block] + items] - self._source_starts[block]

    def numbers(self, items: np.ndarray) -> np.ndarray:
        return self._numbers[items]


class Taken(Derived):
    """`name` identifies the numbers."""

    mapped, open_bytes, sorted_by = False, 0, None
    seeks = by_row = owned = True

    def __init__(self, inner: Source, numbers: np.ndarray | Permutation, name: str) -> None:
        super().__init__(inner)
        self._numbers, self._name = numbers, name
        self.counts = even_counts(len(numbers), block_rows(len(numbers), inner.row_bytes))

    @property
    def fingerprint(self) -> str:  # type: ignore[override]
        return digest(self.inner.fingerprint, self._name)

    @property
    def revision(self) -> str:
        return digest(self.inner.revision, self._name)

    def open(self, block: int) -> Cursor:
        def read(start: int, stop: int) -> list[pa.RecordBatch]:
            rows = self.take(np.arange(start, stop) + self.starts[block])
            return rows.take(np.arange(len(rows))).table().to_batches()  # always a copy, which is ours

        return FunctionCursor(read)

    def numbers_of(self, rows: np.ndarray) -> np.ndarray:
        """Their numbers in the inner source."""
        return self._numbers[rows]

    def take(self, numbers: np.ndarray) -> Rows:
        return self.inner.take(self.numbers_of(numbers))

    def select(self, names: Sequence[str]) -> Source:
        return self.over(self.inner.select(names))

    def locate(self, block: int, row: int) -> str:
        number = self._numbers[self.starts[block : block + 1] + row]
        return self.inner.locate(*self.inner.block_of(int(number[0])))
