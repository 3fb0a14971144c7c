"""Splits and folds that keep the rows of a group together."""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction
from functools import partial
from typing import NamedTuple

import numpy as np

from ..._arrow.digests import digest
from ..._plan import constants
from ..._plan.seeds import scramble
from ..base import Source
from .scanning import each_block, for_each_row
from .subset import Chooser, Selection
from .values import codes, tally

#: Up to so many, comparing a hash with each edge is faster than searching among them.
_COMPARED_EDGES = 16


class _Summary(NamedTuple):
    """What a scan finds in a block."""

    #: Its rows in each part, if the hashes are cut by the parts' shares alone.
    by_share: np.ndarray
    #: Its groups' hashes and their rows, unless there are many.
    groups: tuple[np.ndarray, np.ndarray] | None


class Grouping:
    """Deals groups to parts, in one scan of their column. A part is a range of the groups' hashes.

    Many groups are cut by the shares alone, so that adding rows moves no group. A few would then often leave a part
    empty or far from its share, so their cuts are placed by counting their rows.

    `columns` has, by each source that is to be split, the same blocks with only the groups' column. `cuts` are the
    shares of the rows that lie before each part but the first.
    """

    def __init__(self, columns: dict[Source, Source], cuts: Sequence[Fraction], seed: int, label: str) -> None:
        self.columns, self._key = columns, ("groups", seed)
        self._edges = np.array([int(cut * 2**64) for cut in cuts], np.uint64)
        self._many = False
        summaries = {source: self._scan(column) for source, column in columns.items()}
        known = [each.groups for found in summaries.values() for each in found.values() if each.groups]
        if not self._many and known:
            hashes, rows = tally(*map(np.concatenate, zip(*known)))
            self._many = len(hashes) > constants.FEW_GROUPS
            if len(hashes) <= len(cuts):
                raise ValueError(
                    f"{label} needs at least {len(cuts) + 1} groups, one for each part, but there are {len(hashes)}."
                )
            if not self._many:
                self._edges = hashes[_balanced_cuts(rows, cuts)]
        #: For each source, the rows of each block in each part.
        self.counts = {source: self._counted(source, found) for source, found in summaries.items()}
        self.fingerprint = digest(self._edges, seed)

    def parts_of(self, column: Source, block: int) -> np.ndarray:
        return for_each_row(column, block, lambda table: self._parts(scramble(codes(table.column(0)), self._key)))

    def _parts(self, hashes: np.ndarray) -> np.ndarray:
        if len(self._edges) > _COMPARED_EDGES:
            return np.searchsorted(self._edges, hashes, "right")
        parts = np.zeros(len(hashes), np.uint8)
        for edge in self._edges:
            parts += hashes >= edge
        return parts

    def _rows_by_part(self, hashes: np.ndarray, rows: np.ndarray | None) -> np.ndarray:
        return np.bincount(self._parts(hashes), rows, len(self._edges) + 1).astype(np.int64)

    def _scan(self, column: Source) -> dict[int, _Summary]:
        return dict(each_block(column, partial(self._summarise, column), "Finding groups"))

    def _summarise(self, column: Source, block: int) -> _Summary:
        found = for_each_row(column, block, lambda table: codes(table.column(0)))
        if self._many:  # telling the groups apart would cost more than reading them
            return _Summary(self._rows_by_part(scramble(found, self._key), None), None)
        found, rows = tally(found)
        hashes = scramble(found, self._key)
        if len(hashes) > constants.FEW_GROUPS:
            self._many = True
        return _Summary(self._rows_by_part(hashes, rows), None if self._many else (hashes, rows))

    def _counted(self, source: Source, summaries: dict[int, _Summary]) -> np.ndarray:
        counts = np.zeros((len(self.columns[source].counts), len(self._edges) + 1), np.int64)
        for block, (by_share, groups) in summaries.items():
            counts[block] = by_share if self._many or groups is None else self._rows_by_part(*groups)
        return counts


def _balanced_cuts(rows: np.ndarray, cuts: Sequence[Fraction]) -> list[int]:
    """The first group of each part but the first: as near its share as leaves every part a group."""
    shares_before = np.append(0, np.cumsum(rows)) / rows.sum()
    firsts = [0]
    for number, cut in enumerate(cuts):
        nearest = int(np.abs(shares_before - float(cut)).argmin())
        firsts.append(min(max(nearest, firsts[-1] + 1), len(rows) - (len(cuts) - number)))
    return firsts[1:]


class GroupSide(NamedTuple):
    """The groups of one part, or all the others."""

    grouping: Grouping
    part: int
    held_out: bool


class Members(Selection):
    def __init__(self, source: Source, side: GroupSide) -> None:
        self.side, self._column = side, side.grouping.columns[source]
        super().__init__(self._column.counts)
        in_part = side.grouping.counts[source][:, side.part]
        self.counts = in_part.copy() if side.held_out else self._column.counts - in_part
        self.fingerprint = digest(side.grouping.fingerprint, side.part, side.held_out, self.counts)

    def chooser(self, block: int) -> Chooser:
        grouping, part, held_out = self.side
        rows = np.flatnonzero((grouping.parts_of(self._column, block) == part) == held_out)
        if len(rows) != self.counts[block]:
            raise ValueError(
                f"The groups of the rows from {self._column.locate(block, 0)} on have changed since they were "
                "counted. A function that makes the by= column must give the same values each time."
            )
        return rows.take
