"""One side of a split of a source's rows.

A side follows from the rows as they are before any filter, take, head or skip. So two readers of the same files agree
on it, and all copies of a row land together.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from ..._arrow.digests import digest
from ..._plan.split import RowSide
from ..base import Derived, Source
from ..contents import layers_of
from ..files.source import FileSource
from .finer import finer, is_finer
from .groups import GroupSide, Members
from .matches import Matches
from .scanning import each_block
from .subset import Chooser, PartRows, Prefix, Selection, Subset, Suffix
from .taken import Taken, is_taken
from .undeleted import Undeleted
from .windows import Windows

Side = RowSide | GroupSide
#: From rows of a source to the numbers that a split goes by.
_Numbering = Callable[[np.ndarray], np.ndarray]


def side_of(source: Source, side: Side) -> Source:
    if not isinstance(side, RowSide):
        return Subset(finer(source), Members(side.grouping.columns[source], side))
    numbering = numbering_of(source)
    if numbering and (rows := RenumberedRows(source, side, numbering)).is_renumbered:
        return Subset(source, rows)
    return Subset(source, PartRows(source.counts, side))


def unfiltered(source: Source) -> Source:
    """The source as it would be without its filters, takes, heads and skips; itself if it has none. Splits stay."""
    if isinstance(source, FileSource):
        if source.unfiltered is None:
            return source
        files, undeleted = source.unfiltered()
        return (Subset(files, undeleted) if undeleted else files).select(source.schema.names)
    if source.redraws:  # it can't be split
        return source
    if not isinstance(source, Derived):
        return source.over_sources(unfiltered)
    inner = unfiltered(source.inner)
    selection = source.selection if isinstance(source, Subset) else None
    if is_taken(source) or isinstance(selection, (Matches, Prefix, Suffix)):
        return inner
    if isinstance(selection, Undeleted):
        if inner is not source.inner:  # the files were opened anew, with their deletions
            return inner
        live = selection.unfiltered()
        return source if live is selection else Subset(inner, live)
    if inner is source.inner:
        return source
    if isinstance(selection, Members):
        return Subset(inner, Members(unfiltered(selection.column), selection.side))
    if isinstance(selection, (PartRows, RenumberedRows)):
        return side_of(inner, selection.part)
    if isinstance(source, Windows):
        return source.replanned(unfiltered)
    return inner if is_finer(source) else source.over(inner)


def splits_in(source: Source) -> list[PartRows | RenumberedRows | Members]:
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


def numbering_of(source: Source) -> _Numbering | None:
    """None where rows go by their own numbers."""
    if isinstance(source, FileSource):
        starts = source.unfiltered_starts()
        return None if starts is None else partial(_among_all_files, source.starts, starts)
    _, *under = layers_of(source)
    if not under or isinstance(source, Windows):
        return None
    inner = numbering_of(under[0])
    if isinstance(source, Taken):
        return partial(_through, source.numbers_of, inner)
    if not isinstance(source, Subset):
        return inner
    selection = source.selection
    chosen = partial(_through, selection.numbers, inner)
    if isinstance(selection, Prefix):
        return inner
    if not isinstance(selection, (PartRows, RenumberedRows, Members)):
        return chosen
    if inner is None:
        return None
    # A split numbers its rows afresh, and must do so as it would without a filter under it.
    if not isinstance(selection, Members):
        return partial(_through, chosen, selection.part.count_before)
    if not selection.side.grouping.heeds_all_rows:
        return chosen
    whole = unfiltered(selection.column)
    if any(isinstance(getattr(layer, "selection", None), Undeleted) for layer in layers_of(whole)):
        return chosen  # deleted rows have numbers too, but no group
    return partial(_through, chosen, Members(whole, selection.side).items_of)


def _among_all_files(starts: np.ndarray, unfiltered: np.ndarray, rows: np.ndarray) -> np.ndarray:
    blocks = starts.searchsorted(rows, "right") - 1
    return rows - starts[blocks] + unfiltered[blocks]


def _through(outer: _Numbering, inner: _Numbering | None, rows: np.ndarray) -> np.ndarray:
    return inner(outer(rows)) if inner else outer(rows)
