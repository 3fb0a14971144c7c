"""Seeded splits of row numbers whose counts are known without looking at each row."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from .seeds import scramble


class RowSide(ABC):
    """Some of the numbers from 0 on. It follows from them alone, so rows added at the end move none of the others.

    The rows are cut into runs. The smaller of the two sides has one row from each run, and the larger has the rest.
    """

    held_out: bool
    #: Whether the user has accepted that what is made of the sides may overlap.
    may_overlap: bool

    @property
    @abstractmethod
    def identity(self) -> tuple[Any, ...]:
        """What a saved state knows the side by."""

    @property
    @abstractmethod
    def _held_out_share(self) -> Fraction: ...

    @abstractmethod
    def _chosen(self, runs: np.ndarray) -> np.ndarray:
        """The row that each run gives to the smaller side."""

    @property
    def _smaller_share(self) -> Fraction:
        return min(self._held_out_share, 1 - self._held_out_share)

    @property
    def _is_smaller(self) -> bool:
        return self.held_out == (self._held_out_share == self._smaller_share)

    def count_before(self, rows: np.ndarray) -> np.ndarray:
        """How many of the side's rows lie before each of these."""
        runs = _scale(rows, self._smaller_share)
        smaller = runs + (self._chosen(runs) < rows)
        return smaller if self._is_smaller else rows - smaller

    def holds(self, rows: np.ndarray) -> np.ndarray:
        """Whether each of these rows is on the side."""
        runs = _scale(rows, self._smaller_share)
        return (self._chosen(runs) == rows) == self._is_smaller

    def rows_at(self, items: np.ndarray) -> np.ndarray:
        """The rows that have so many of the side's rows before them."""
        if self._is_smaller or not len(items):
            return self._chosen(items)
        runs = _scale(items, self._smaller_share / (1 - self._smaller_share))
        first = int(runs.min())
        last = int(runs.max())
        if last - first < len(runs):  # neighbours share their run, whose row is then drawn once
            chosen = self._chosen(np.arange(first, last + 1))[runs - first]
        else:
            chosen = self._chosen(runs)
        rows = items + runs
        return rows + (rows >= chosen)


@dataclass(frozen=True)
class Split(RowSide):
    """One side of a split that holds out `fraction` of the rows."""

    fraction: Fraction
    seed: int
    held_out: bool
    may_overlap: bool = False

    @property
    def identity(self) -> tuple[Any, ...]:
        return str(self.fraction), self.seed, self.held_out

    @property
    def _held_out_share(self) -> Fraction:
        return self.fraction

    def _chosen(self, runs: np.ndarray) -> np.ndarray:
        start = -_scale(-runs, 1 / self._smaller_share)
        stop = -_scale(-runs - 1, 1 / self._smaller_share)
        draw = scramble(runs, ("split", self.seed)) % (stop - start).astype(np.uint64)
        return start + draw.astype(np.int64)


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

    @property
    def _held_out_share(self) -> Fraction:
        return Fraction(1, self.count)

    def _chosen(self, runs: np.ndarray) -> np.ndarray:
        turn = (scramble(runs, ("folds", self.seed)) % np.uint64(self.count)).astype(np.int64)
        return runs * self.count + (turn + self.number) % self.count


def _scale(numbers: np.ndarray, ratio: Fraction) -> np.ndarray:
    """floor(numbers * ratio), in two parts so that the product stays within 64 bits."""
    if ratio.numerator == 1:
        return numbers // ratio.denominator
    whole, rest = np.divmod(numbers, ratio.denominator)
    return whole * ratio.numerator + rest * ratio.numerator // ratio.denominator
