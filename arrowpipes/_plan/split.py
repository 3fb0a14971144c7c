"""Seeded splits of row numbers whose counts are known without looking at each row."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from .seeds import scramble


class RowSide(ABC):
    """Some of the numbers from 0 on. It follows from them alone, so rows added at the end move none of the others."""

    held_out: bool
    #: Whether the user has accepted that what is made of the sides may overlap.
    may_overlap: bool

    @property
    @abstractmethod
    def identity(self) -> tuple[Any, ...]:
        """What a saved state knows the part by."""

    @abstractmethod
    def count_before(self, rows: np.ndarray) -> np.ndarray:
        """How many of the part's rows lie before each of these."""

    @abstractmethod
    def holds(self, rows: np.ndarray) -> np.ndarray:
        """Whether each of these rows is in the part."""

    @abstractmethod
    def rows_at(self, items: np.ndarray) -> np.ndarray:
        """The rows that have so many of the part's rows before them."""


@dataclass(frozen=True)
class Split(RowSide):
    """One side of a split that holds out `fraction` of the rows.

    The smaller side has one random row from each run of 1 / its share rows.
    """

    fraction: Fraction
    seed: int
    held_out: bool
    may_overlap: bool = False

    @property
    def identity(self) -> tuple[Any, ...]:
        return str(self.fraction), self.seed, self.held_out

    @property
    def _share(self) -> Fraction:
        return min(self.fraction, 1 - self.fraction)

    @property
    def _is_smaller(self) -> bool:
        return self.held_out == (self.fraction == self._share)

    def _run_of(self, rows: np.ndarray) -> np.ndarray:
        return _scale(rows, self._share)

    def _chosen(self, runs: np.ndarray) -> np.ndarray:
        """The row that each run gives to the smaller side."""
        start = -_scale(-runs, 1 / self._share)
        stop = -_scale(-runs - 1, 1 / self._share)
        draw = scramble(runs, ("split", self.seed)) % (stop - start).astype(np.uint64)
        return start + draw.astype(np.int64)

    def count_before(self, rows: np.ndarray) -> np.ndarray:
        runs = self._run_of(rows)
        smaller = runs + (self._chosen(runs) < rows)
        return smaller if self._is_smaller else rows - smaller

    def holds(self, rows: np.ndarray) -> np.ndarray:
        return (self._chosen(self._run_of(rows)) == rows) == self._is_smaller

    def rows_at(self, items: np.ndarray) -> np.ndarray:
        if self._is_smaller:
            return self._chosen(items)
        runs = _scale(items, self._share / (1 - self._share))
        return _passing_over(items + runs, runs, self._chosen)


@dataclass(frozen=True)
class Fold(RowSide):
    """One side of fold `number` of `count`. Each run of `count` rows gives one to every fold, from a random one on."""

    number: int
    count: int
    seed: int
    held_out: bool
    may_overlap: bool = False

    @property
    def identity(self) -> tuple[Any, ...]:
        return "fold", self.number, self.count, self.seed, self.held_out

    def _chosen(self, runs: np.ndarray) -> np.ndarray:
        turn = (scramble(runs, ("folds", self.seed)) % np.uint64(self.count)).astype(np.int64)
        return runs * self.count + (turn + self.number) % self.count

    def count_before(self, rows: np.ndarray) -> np.ndarray:
        runs = rows // self.count
        held_out = runs + (self._chosen(runs) < rows)
        return held_out if self.held_out else rows - held_out

    def holds(self, rows: np.ndarray) -> np.ndarray:
        return (self._chosen(rows // self.count) == rows) == self.held_out

    def rows_at(self, items: np.ndarray) -> np.ndarray:
        if self.held_out:
            return self._chosen(items)
        runs = items // (self.count - 1)
        return _passing_over(items + runs, runs, self._chosen)


def _passing_over(rows: np.ndarray, runs: np.ndarray, chosen: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Moves on by one each row that is not before the row chosen in its run."""
    if not len(rows):
        return rows
    first = int(runs.min())
    last = int(runs.max())
    if last - first < len(runs):  # neighbours share their run, whose row is then drawn once
        return rows + (rows >= chosen(np.arange(first, last + 1))[runs - first])
    return rows + (rows >= chosen(runs))


def _scale(numbers: np.ndarray, ratio: Fraction) -> np.ndarray:
    """floor(numbers * ratio), in two parts so that the product stays within 64 bits."""
    if ratio.numerator == 1:
        return numbers // ratio.denominator
    whole, rest = np.divmod(numbers, ratio.denominator)
    return whole * ratio.numerator + rest * ratio.numerator // ratio.denominator
