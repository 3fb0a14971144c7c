"""One side of a split of a source's rows.

A row's side follows from its number before any filter or take. So two readers of the same files agree on it, and all
copies of a row land together.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from ..._arrow.digests import digest
from ..._plan.split import RowSide
from ..base import Source
from ..contents import layers_of
from ..files.source import FileSource
from .finer import finer
from .groups import GroupSide, Members
from .scanning import each_block
from .subset import Chooser, PartRows, Prefix, Selection, Subset, Suffix
from .taken import Taken
from .windows import Windows

Side = RowSide | GroupSide
#: From rows of a source to the numbers that a split goes by.
_Numbering = Callable[[np.ndarray], np.ndarray]


def side_of(source: Source, side: Side) -> Source:
    if not isinstance(side, RowSide):
        return Subset(finer(source), Members(source, side))
    numbering = _numbering(source)
    if numbering and (rows := RenumberedRows(source, side, numbering)).is_renumbered:
        return Subset(source, rows)
    return Subset(source, PartRows(source.counts, side))


def splits_in(source: Source) -> list[Selection]:
    """Those that the source's rows have been through."""
    selections = [layer.selection for layer in layers_of(source) if isinstance(layer, Subset)]
    return [each for each in selections if isinstance(each, (PartRows, RenumberedRows, Members))]


class RenumberedRows(Selection):
    """The rows of a part, where they are not numbered as they lie."""

    def __init__(self, source: Source, part: RowSide, numbering: _Numbering) -> None:
        super().__init__(source.counts)
        self.part = part
        self._numbering = numbering
        self.is_renumbered = False
        self.counts = np.zeros_like(source.counts)
        for block, (count, is_renumbered) in each_block(source, self._summarise, "Splitting"):
            self.counts[block] = count
            self.is_renumbered |= is_renumbered
        self.fingerprint = digest("renumbered", *part.identity, self.counts)

    def _summarise(self, block: int) -> tuple[int, bool]:
        rows = np.arange(*self._source_starts[block : block + 2])
        numbers = self._numbering(rows)
        return int(self.part.holds(numbers).sum()), not np.array_equal(numbers, rows)

    def chooser(self, block: int) -> Chooser:
        rows = np.arange(*self._source_starts[block : block + 2])
        return np.flatnonzero(self.part.holds(self._numbering(rows))).take


def _numbering(source: Source) -> _Numbering | None:
    """None where rows go by their own numbers."""
    if isinstance(source, FileSource):
        starts = source.unfiltered_starts()
        return None if starts is None else partial(_among_all_files, source.starts, starts)
    _, *under = layers_of(source)
    if not under or isinstance(source, Windows):
        return None
    inner = _numbering(under[0])
    if isinstance(source, Taken):
        return partial(_through, source.numbers_of, inner)
    if not isinstance(source, Subset):
        return inner
    chosen = partial(_through, source.selection.numbers, inner)
    if not isinstance(source.selection, (Prefix, Suffix, PartRows, RenumberedRows, Members)):
        return chosen
    # These stages number their rows afresh, and must do so as they would without a filter under them.
    return inner and partial(_afresh, source.selection, chosen)


def _among_all_files(starts: np.ndarray, unfiltered: np.ndarray, rows: np.ndarray) -> np.ndarray:
    blocks = starts.searchsorted(rows, "right") - 1
    return rows - starts[blocks] + unfiltered[blocks]


def _through(outer: _Numbering, inner: _Numbering | None, rows: np.ndarray) -> np.ndarray:
    return inner(outer(rows)) if inner else outer(rows)


def _afresh(selection: Selection, chosen: _Numbering, rows: np.ndarray) -> np.ndarray:
    if isinstance(selection, (PartRows, RenumberedRows)):
        return selection.part.count_before(chosen(rows))
    if isinstance(selection, Suffix):
        return chosen(rows) - selection.rows
    return chosen(rows)
