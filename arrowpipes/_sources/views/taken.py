"""Any rows of a source, in any order, as a source."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from ..._arrow.digests import digest
from ..._formats.cursor import Cursor, FunctionCursor
from ..._plan.permutation import Permutation
from ..base import Rearranged, Source
from .finer import block_rows, even_counts
from .subset import ComputedSelection, Subset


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
    if not (isinstance(source, Rearranged) and is_taken(source)):
        return False
    rows = np.arange(source.starts[-1])
    return len(np.unique(source.numbers_of(rows))) < len(rows)


class _ListedRows(ComputedSelection):
    repeats = True

    def __init__(self, counts: np.ndarray, numbers: np.ndarray, name: str) -> None:
        super().__init__(counts)
        self._numbers, self.fingerprint = numbers, name
        self.counts = np.diff(np.searchsorted(numbers, self._source_starts))

    def numbers(self, items: np.ndarray) -> np.ndarray:
        return self._numbers[items]


class Taken(Rearranged):
    """`name` identifies the numbers."""

    mapped, open_bytes, sorted_by = False, 0, None
    seeks = by_row = owned = True

    def __init__(self, inner: Source, numbers: np.ndarray | Permutation, name: str) -> None:
        super().__init__(inner)
        self._numbers = numbers
        self.identity = (name,)
        self.counts = even_counts(len(numbers), block_rows(len(numbers), inner.row_bytes))

    def open(self, block: int) -> Cursor:
        def read(start: int, stop: int) -> list[pa.RecordBatch]:
            rows = self.take(np.arange(start, stop) + self.starts[block])
            return rows.take(np.arange(len(rows))).table().to_batches()  # always a copy, which is ours

        return FunctionCursor(read)

    def numbers_of(self, rows: np.ndarray) -> np.ndarray:
        return self._numbers[rows]
