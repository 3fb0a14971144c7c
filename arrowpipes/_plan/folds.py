"""Dealing numbered rows to folds that each have rows from all over."""

from __future__ import annotations

import numpy as np

from .ranges import ceil_div
from .seeds import Key, scramble


class Folds:
    """Each run of `count` of the rows gives one to every fold, in turn from a random one on."""

    def __init__(self, rows: int, count: int, key: Key) -> None:
        self._rows = rows
        self._count = count
        #: For each run, the place in it of the row that fold 0 gets.
        self._shifts = (scramble(np.arange(rows // count + 1), key) % np.uint64(count)).astype(np.int64)

    @property
    def sizes(self) -> np.ndarray:
        whole, rest = divmod(self._rows, self._count)
        return whole + ((np.arange(self._count) + self._shifts[-1]) % self._count < rest)

    def members(self, fold: int) -> np.ndarray:
        """Ascending."""
        places = self._shifts + fold
        places[places >= self._count] -= self._count
        places += np.arange(0, len(places) * self._count, self._count)
        return places if places[-1] < self._rows else places[:-1]

    def in_every(self, step: int, start: int, stop: int) -> np.ndarray:
        """The rows from `start` to `stop` in folds 0, `step`, 2 * `step` and so on. `step` divides the folds."""
        runs = np.arange(start // self._count, ceil_div(stop, self._count))
        firsts = runs * self._count + self._shifts[runs] % step
        rows = (firsts[:, None] + np.arange(0, self._count, step)).reshape(-1)
        return rows[slice(*rows.searchsorted([start, stop]))]

    def count_in_every(self, step: int, edges: np.ndarray) -> np.ndarray:
        """How many of those lie before each of these rows."""
        runs, within = np.divmod(edges, self._count)
        return runs * (self._count // step) - (self._shifts[runs] % step - within) // step
