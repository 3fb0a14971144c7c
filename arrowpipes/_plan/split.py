"""A seeded split of row numbers whose counts are known without looking at each row."""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from .seeds import scramble


@dataclass(frozen=True)
class Split:
    """One side of a split that holds out `fraction` of the rows.

    The smaller side has one random row from each run of 1 / its share rows. So the split follows from row numbers
    alone, whatever the blocks, and rows added at the end move none of the others.
    """

    fraction: Fraction
    seed: int
    held_out: bool

    @property
    def _share(self) -> Fraction:
        return min(self.fraction, 1 - self.fraction)

    @property
    def _is_smaller(self) -> bool:
        return self.held_out == (self.fraction == self._share)

    def _run_of(self, rows: np.ndarray) -> np.ndarray:
        return _scale(rows, self._share)

    def _chosen(self, runs: np.ndarray) -> np.ndarray:
        start, stop = (-_scale(-edge, 1 / self._share) for edge in (runs, runs + 1))
        return start + (scramble(runs, ("split", self.seed)) % (stop - start).astype(np.uint64)).astype(np.int64)

    def count_before(self, rows: np.ndarray) -> np.ndarray:
        runs = self._run_of(rows)
        smaller = runs + (self._chosen(runs) < rows)
        return smaller if self._is_smaller else rows - smaller

    def holds(self, rows: np.ndarray) -> np.ndarray:
        return (self._chosen(self._run_of(rows)) == rows) == self._is_smaller


def _scale(numbers: np.ndarray, ratio: Fraction) -> np.ndarray:
    """floor(numbers * ratio), in two parts so that the product stays within 64 bits."""
    whole, rest = np.divmod(numbers, ratio.denominator)
    return whole * ratio.numerator + rest * ratio.numerator // ratio.denominator
