"""What is left of pools, in a form that is quick to work out after every step."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .packing import Fragments
from .pools import PoolGroup
from .row_sets import RowSet

#: Up to so many ranges of items, comparing each row with them is faster than searching.
_COMPARED_RANGES = 8


class PoolRows(NamedTuple):
    """Some of the rows of some pools."""

    groups: list[PoolGroup]
    #: A mask over the pools of all groups, and for some others a mask over their rows.
    whole: np.ndarray
    partly: dict[int, np.ndarray]

    def rows(self) -> RowSet:
        found = []
        first = 0
        for group in self.groups:
            own = {pool - first: mask for pool, mask in self.partly.items() if 0 <= pool - first < group.pools}
            found.append(group.rows(self.whole[first : first + group.pools], own))
            first += group.pools
        return RowSet.union(found)


class OpenPool:
    """Which item each row of a pool lies in. `numbers` are the rows' own."""

    def __init__(self, placed: Fragments, numbers: np.ndarray) -> None:
        is_cut = np.bincount(placed.document, minlength=len(numbers))[placed.document] > 1
        #: -1 for a row that lies in several, or in none.
        self._items = np.full(len(numbers), -1, np.min_scalar_type(-2 - int(placed.row.max(initial=0))))
        self._items[placed.document[~is_cut]] = placed.row[~is_cut]
        self._fragments = Fragments(*(each[is_cut] for each in placed))
        self._numbers = numbers[self._fragments.document]
        self.bytes = self._items.nbytes + 5 * self._numbers.nbytes

    def left_of(self, items: RowSet) -> tuple[np.ndarray, list[list[int]]]:
        """A mask of the rows that lie whole in these items, and (number, first token, end) for parts of others."""
        if len(items.starts) > _COMPARED_RANGES:
            is_whole = items.holds(self._items.astype(np.int64))
        else:
            is_whole = np.zeros(len(self._items), bool)
            for start, stop in zip(items.starts.tolist(), items.stops.tolist()):
                is_whole |= (start <= self._items) & (self._items < stop)
        document, start, size, item = self._fragments
        if not len(document):
            return is_whole, []
        is_left = items.holds(item)
        is_whole[document[is_left]] = True
        is_whole[document[~is_left]] = False
        is_part = is_left & ~is_whole[document]
        return is_whole, _joined(self._numbers[is_part], start[is_part], size[is_part])


def _joined(*fragments: np.ndarray) -> list[list[int]]:
    """Fragments of a document that touch become one."""
    parts: list[list[int]] = []
    for row, start, size in sorted(zip(*(each.tolist() for each in fragments))):
        if parts and (parts[-1][0], parts[-1][2]) == (row, start):
            parts[-1][2] += size
        else:
            parts.append([row, start, start + size])
    return parts
