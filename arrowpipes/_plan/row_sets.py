"""Sets of row numbers, held as ranges, so that their size follows how scattered they are and not how many."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from .ranges import expand, offsets_of

#: Where a range of endless rows stops.
FOREVER = 1 << 62


class Moves(NamedTuple):
    """A renumbering: `size` numbers from `old` on become those from `new` on. Others are dropped."""

    old: np.ndarray
    size: np.ndarray
    new: np.ndarray

    @classmethod
    def from_runs(cls, starts: np.ndarray, sizes: np.ndarray) -> Moves:
        """From the places in some runs of numbers that are laid end to end, to those numbers."""
        return cls(offsets_of(sizes)[:-1], sizes, starts)

    def back(self) -> Moves:
        return Moves(self.new, self.size, self.old)

    def joined(self) -> Moves:
        """The same in the order of `new`, with one move for each series that go on from each other."""
        order = np.argsort(self.new, kind="stable")
        old, size, new = (each[order] for each in self)
        begins = np.ones(len(old), bool)
        begins[1:] = (np.diff(old) != size[:-1]) | (np.diff(new) != size[:-1])
        firsts = np.flatnonzero(begins)
        return Moves(old[firsts], np.add.reduceat(size, firsts), new[firsts])


class RowSet(NamedTuple):
    """Ascending ranges that are not empty, and don't overlap."""

    starts: np.ndarray
    stops: np.ndarray

    @classmethod
    def of(cls, starts: np.ndarray, stops: np.ndarray) -> RowSet:
        """From ascending ranges that may be empty, touch or overlap."""
        filled = starts < stops
        if not filled.all():
            starts = starts[filled]
            stops = stops[filled]
        apart = starts[1:] > stops[:-1]
        if apart.all():
            return cls(starts, stops)
        return cls(starts[np.append(True, apart)], stops[np.append(apart, True)])

    @classmethod
    def span(cls, start: int, stop: int) -> RowSet:
        return cls.of(np.array([start], np.int64), np.array([stop], np.int64))

    @classmethod
    def listed(cls, numbers: np.ndarray) -> RowSet:
        """The numbers ascend."""
        return cls.of(numbers, numbers + 1)

    @classmethod
    def masked(cls, mask: np.ndarray) -> RowSet:
        edges = np.flatnonzero(np.diff(mask, prepend=False, append=False))
        return cls(edges[::2], edges[1::2])

    @classmethod
    def union(cls, parts: Iterable[RowSet]) -> RowSet:
        filled = [part for part in parts if part]
        if len(filled) < 2:
            return next(iter(filled), NO_ROWS)
        # A number lies in a range if more have started than stopped by then, so the two can be sorted apart.
        starts, stops = map(np.concatenate, zip(*filled))
        starts.sort(kind="stable")
        stops.sort(kind="stable")
        return cls.of(starts, stops)

    def __bool__(self) -> bool:
        return bool(len(self.starts))

    @property
    def size(self) -> int:
        return int((self.stops - self.starts).sum())

    @property
    def is_endless(self) -> bool:
        return bool(self) and self.stops[-1] > FOREVER // 2

    def picked(self, items: RowSet) -> RowSet:
        """The rows that have these places in the set."""
        if not items:
            return items
        offsets = offsets_of(self.stops - self.starts)
        first, last = offsets.searchsorted([items.starts[0] + 1, items.stops[-1]]).tolist()
        own = slice(first - 1, last)
        return items.moved(Moves(offsets[own], self.stops[own] - self.starts[own], self.starts[own]))

    def edges(self) -> np.ndarray:
        """Each range's start and stop, in turn."""
        return np.stack(self, axis=1).reshape(-1)

    def numbers(self) -> np.ndarray:
        return expand(self.starts, self.stops - self.starts)

    def shifted(self, shift: int) -> RowSet:
        return RowSet(self.starts + shift, self.stops + shift)

    def between(self, start: int, stop: int) -> RowSet:
        """Those from `start` to `stop`, numbered from 0."""
        own = slice(self.stops.searchsorted(start, "right"), self.starts.searchsorted(stop))
        return RowSet.of(np.maximum(self.starts[own], start) - start, np.minimum(self.stops[own], stop) - start)

    def moved(self, moves: Moves) -> RowSet:
        old, size, new = moves.joined()
        firsts = self.stops.searchsorted(old, "right")
        counts = np.where(size > 0, self.starts.searchsorted(old + size) - firsts, 0)
        offsets = offsets_of(counts)
        own: slice | np.ndarray
        if len(old) == 1:  # as where a source's files keep their order; there may be millions of ranges
            own = slice(firsts[0], firsts[0] + counts[0])
            shifts = new - old
        else:
            own = expand(firsts, counts)
            shifts = np.repeat(new - old, counts)
        starts = self.starts[own] + shifts
        stops = self.stops[own] + shifts
        met = counts > 0
        first = offsets[:-1][met]
        last = offsets[1:][met] - 1
        starts[first] = np.maximum(starts[first], new[met])
        stops[last] = np.minimum(stops[last], (new + size)[met])
        return RowSet.of(starts, stops)

    def minus(self, other: RowSet) -> RowSet:
        firsts = np.append(0, other.stops)
        return self.moved(Moves(firsts, np.append(other.starts, FOREVER) - firsts, firsts))

    def without(self, numbers: np.ndarray) -> RowSet:
        """The numbers ascend."""
        return self.minus(RowSet(numbers, numbers + 1))

    def holds(self, numbers: np.ndarray) -> np.ndarray:
        return self.count_before(numbers + 1) > self.count_before(numbers)

    def count_before(self, numbers: np.ndarray) -> np.ndarray:
        """How many of the rows lie before each number."""
        if not self:
            return np.zeros_like(numbers)
        begun = self.starts.searchsorted(numbers)
        beyond = np.maximum(self.stops[begun - 1] - numbers, 0) * (begun > 0)
        return offsets_of(self.stops - self.starts)[begun] - beyond


NO_ROWS = RowSet(np.zeros(0, np.int64), np.zeros(0, np.int64))
