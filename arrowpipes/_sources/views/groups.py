"""Splits and folds that keep the rows of a group together."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import partial
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from ..._arrow.digests import digest
from ..._plan import constants
from ..._plan.seeds import scramble
from ..base import Source
from ..taking import by_block
from .scanning import each_block, for_each_row
from .subset import Chooser, Selection
from .values import codes, tally

#: Up to so many, comparing a hash with each edge is faster than searching among them.
_COMPARED_EDGES = 16
#: The groups of so many blocks are added up at a time.
_TALLIED_BLOCKS = 64
_OWN_ROWS = "To go by these rows alone, pass allow_overlap=True, and take both sides from this one call."
#: Hashes, and how many rows have each.
_Groups = tuple[np.ndarray, np.ndarray]


class _Summary(NamedTuple):
    """What a scan finds in a block."""

    #: Its rows in each part, if the hashes are cut by the parts' shares alone.
    by_share: np.ndarray
    #: Its groups' hashes and their rows, unless there are many.
    groups: _Groups | None


class Grouping:
    """Deals groups to parts, in one scan of their column. A part is a range of the groups' hashes.

    Many groups are cut by the shares alone, so that adding rows moves no group. A few would then often leave a part
    empty or far from its share, so their cuts are placed by counting their rows.

    `columns` has, by each source that is to be split, the same blocks with only the groups' column. `cuts` are the
    shares of the rows that lie before each part but the first. `unfiltered` gives the rows that are counted for a
    column, so that no filter moves a group.
    """

    def __init__(
        self,
        columns: dict[Source, Source],
        cuts: Sequence[Fraction],
        seed: int,
        label: str,
        unfiltered: Callable[[Source], Source] | None = None,
    ) -> None:
        self.columns = columns
        self.cuts = cuts
        self.seed = seed
        self.label = label
        self._key = ("groups", seed)
        self._edges = np.array([int(cut * 2**64) for cut in cuts], np.uint64)
        self._many = False
        #: Whether it was told to go by the unfiltered rows, and whether it then had to count more than its own.
        self.heeds_all_rows = unfiltered is not None
        self.counted_more = False
        summaries = {column: self._scan(column) for column in columns.values()}
        groups = [each.groups for found in summaries.values() for each in found.values() if each.groups]
        if groups and not self._many:
            hashes, rows = self._tally(groups)
            self._check_enough(len(hashes))
            if unfiltered and not self._many and (groups := self._groups_of_all(unfiltered)):
                hashes, rows = self._tally(groups)
            if not self._many:
                self._edges = hashes[_balanced_cuts(rows, cuts)]
        self._counts = {column: self._counted(column, found) for column, found in summaries.items()}
        self._check_parts()
        self.fingerprint = digest(self._edges, seed)

    def counts_in(self, column: Source) -> np.ndarray:
        """The rows of each block in each part."""
        return self._counts[column] if column in self._counts else self._counted(column, self._scan(column))

    def _tally(self, groups: list[_Groups]) -> _Groups:
        hashes, rows = tally(*map(np.concatenate, zip(*groups)))
        self._many |= len(hashes) > constants.FEW_GROUPS
        return hashes, rows

    def _groups_of_all(self, unfiltered: Callable[[Source], Source]) -> list[_Groups]:
        """Those of each block of the unfiltered rows, until there are many. None are listed if nothing is filtered."""
        groups: list[_Groups] = []
        try:
            wholes = list(map(unfiltered, self.columns.values()))
            self.counted_more = wholes != list(self.columns.values())
            for whole in wholes if self.counted_more else ():
                for _, summary in each_block(whole, partial(self._summarise, whole), "Finding groups"):
                    if summary.groups is None:
                        return []
                    groups.append(summary.groups)
                    if len(groups) == _TALLIED_BLOCKS:
                        groups = [self._tally(groups)]
        except Exception as error:  # a user's function may raise anything
            raise ValueError(
                f"{self.label} counts the groups of all rows, also those that were left out before it, so that every "
                f"reader of this data has the same sides. That failed: {error} {_OWN_ROWS}"
            ) from error
        return groups

    def _check_enough(self, groups: int) -> None:
        if groups <= len(self.cuts):
            raise ValueError(
                f"{self.label} needs at least {len(self.cuts) + 1} groups, one for each part, but there are {groups}."
            )

    def _check_parts(self) -> None:
        rows = sum(counts.sum(axis=0) for counts in self._counts.values())
        if np.all(rows) or not np.any(rows):
            return
        if self.counted_more:
            raise ValueError(
                f"{self.label} leaves one part empty: the sides are those of all rows, and that part's groups were "
                f"left out before it. Try another seed=. {_OWN_ROWS}"
            )
        raise ValueError(
            f"{self.label} leaves one part empty. If an earlier split had the same by= and seed, it took that part's "
            "groups. Pass another seed=."
        )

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

    def _counted(self, column: Source, summaries: dict[int, _Summary]) -> np.ndarray:
        counts = np.zeros((len(column.counts), len(self._edges) + 1), np.int64)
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
    """`column` has the same blocks as the source that is split, but only the groups' column."""

    def __init__(self, column: Source, side: GroupSide) -> None:
        super().__init__(column.counts)
        self.column = column
        self.side = side
        in_part = side.grouping.counts_in(column)[:, side.part]
        self.counts = in_part.copy() if side.held_out else column.counts - in_part
        self.fingerprint = digest(side.grouping.fingerprint, side.part, side.held_out, self.counts)

    def chooser(self, block: int) -> Chooser:
        return self._rows(block).take

    def items_of(self, numbers: np.ndarray) -> np.ndarray:
        """The inverse of `numbers`."""
        distinct, places = np.unique(numbers, return_inverse=True)
        found = [np.zeros(0, np.int64)]
        for block, own in by_block(self._source_starts, distinct):
            rows = self._kept.get(("rows", block), partial(self._rows, block), attrgetter("nbytes"))
            found.append(self._starts[block] + rows.searchsorted(own))
        return np.concatenate(found)[places]

    def _rows(self, block: int) -> np.ndarray:
        grouping, part, held_out = self.side
        rows = np.flatnonzero((grouping.parts_of(self.column, block) == part) == held_out)
        if len(rows) != self.counts[block]:
            raise ValueError(
                f"The groups of the rows from {self.column.locate(block, 0)} on have changed since they were "
                "counted. A function that makes the by= column must give the same values each time."
            )
        return rows
