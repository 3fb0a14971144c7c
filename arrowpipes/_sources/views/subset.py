"""Some of a source's rows, in their order, as a source whose counts are known without reading it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from ..._arrow.digests import digest
from ..._formats.cursor import Cursor
from ..._plan.ranges import offsets_of
from ..._plan.split import RowSide
from ..._util.cached import cached_property
from ..base import Ids, Rearranged, Source
from ..taking import ForwardReader, Kept, by_block

#: Tells the row of a block that each of its items is.
Chooser = Callable[[np.ndarray], np.ndarray]


class Selection(ABC):
    """Which rows of each block of a source are items. They keep their order."""

    #: Items in each block.
    counts: np.ndarray
    fingerprint: str
    #: Whether a row may be several items.
    repeats = False

    def __init__(self, source_counts: np.ndarray) -> None:
        self._source_starts = offsets_of(source_counts)
        self._kept = Kept()

    @abstractmethod
    def chooser(self, block: int) -> Chooser:
        """It may read the block."""

    def numbers(self, items: np.ndarray) -> np.ndarray:
        """The number in the source of each item, in any order."""
        distinct, places = np.unique(items, return_inverse=True)
        found = [np.zeros(0, np.int64)]
        for block, own in by_block(self._starts, distinct):
            start, stop = self._source_starts[block : block + 2].tolist()
            choose = self._kept.get(block, partial(self.chooser, block), partial(_chooser_bytes, stop - start))
            found.append(start + choose(own))
        return np.concatenate(found)[places]

    @cached_property
    def _starts(self) -> np.ndarray:
        return offsets_of(self.counts)


def _chooser_bytes(rows: int, chooser: Chooser) -> int:
    return 8 * rows


class ComputedSelection(Selection):
    """A selection that reads nothing. A subclass defines `numbers`."""

    def chooser(self, block: int) -> Chooser:
        return lambda items: self.numbers(items + self._starts[block]) - self._source_starts[block]


class Prefix(ComputedSelection):
    def __init__(self, counts: np.ndarray, rows: int) -> None:
        super().__init__(counts)
        self.counts = np.diff(np.minimum(self._source_starts, rows))
        self.rows = rows
        self.fingerprint = digest("head", rows)

    def numbers(self, items: np.ndarray) -> np.ndarray:
        return items


class Suffix(ComputedSelection):
    """All but the first `rows`."""

    def __init__(self, counts: np.ndarray, rows: int) -> None:
        super().__init__(counts)
        self.rows = rows
        self.fingerprint = digest("skip", rows)
        self.counts = np.diff(np.maximum(self._source_starts, rows))

    def numbers(self, items: np.ndarray) -> np.ndarray:
        return items + self.rows


class PartRows(ComputedSelection):
    """One side of a split, or of a fold, that follows from row numbers alone."""

    def __init__(self, counts: np.ndarray, part: RowSide) -> None:
        super().__init__(counts)
        self.part = part
        self.counts = np.diff(part.count_before(self._source_starts))
        self.fingerprint = digest(*part.identity)

    def numbers(self, items: np.ndarray) -> np.ndarray:
        return self.part.rows_at(items)


class Subset(Rearranged):
    def __init__(self, inner: Source, selection: Selection) -> None:
        super().__init__(inner)
        self.selection, self.counts = selection, selection.counts
        self.mapped = inner.mapped and isinstance(selection, (Prefix, Suffix))
        self.identity = (selection.fingerprint,)

    def numbers_of(self, rows: np.ndarray) -> np.ndarray:
        return self.selection.numbers(rows)

    def open(self, block: int) -> Cursor:
        selection = self.selection
        is_whole = self.counts[block] == self.inner.counts[block] and not selection.repeats
        if is_whole or isinstance(selection, Prefix):
            return self.inner.open(block)
        return _SubsetCursor(self.inner, block, selection.chooser(block), selection.repeats)

    def list_lengths(self, block: int, name: str, without: Sequence[int] = ()) -> np.ndarray | None:
        lengths = self.inner.list_lengths(block, name, without)
        return None if lengths is None else lengths[self.selection.chooser(block)(np.arange(self.counts[block]))]

    def as_dictionaries(self, names: Sequence[str], ids: Ids | None = None) -> Source:
        return self.over(self.inner.as_dictionaries(names, ids))


class _SubsetCursor(Cursor):
    def __init__(self, source: Source, block: int, choose: Chooser, repeats: bool) -> None:
        self.held_bytes = source.open_bytes
        self._reader = ForwardReader(source, overlap=int(repeats))
        self._first, self._choose, self._repeats = int(source.starts[block]), choose, repeats

    def read(self, start: int, stop: int) -> list[pa.RecordBatch]:
        if start >= stop:
            return []
        numbers = self._first + self._choose(np.arange(start, stop))
        if not self._repeats:
            return self._reader.take(numbers).table().to_batches()
        is_new = np.append(True, numbers[1:] != numbers[:-1])
        return self._reader.take(numbers[is_new]).take(np.cumsum(is_new) - 1).table().to_batches()

    def close(self) -> None:
        self._reader.close()
