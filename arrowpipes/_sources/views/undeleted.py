"""The rows of a table's files that no later commit has deleted."""

from __future__ import annotations

import numpy as np

from ..._arrow.digests import digest
from .subset import Chooser, Selection


class Undeleted(Selection):
    """Of the rows that `within` chooses, or else of all, those whose numbers are not in the ascending `deleted`."""

    def __init__(self, counts: np.ndarray, deleted: np.ndarray, within: Selection | None) -> None:
        super().__init__(counts)
        self._deleted, self._within = deleted, within
        self._cuts = np.searchsorted(deleted, self._source_starts)
        losses = np.diff(self._cuts)
        if within is None:
            self.counts = counts - losses
        else:
            self.counts = within.counts.copy()
            for block in np.flatnonzero(losses).tolist():
                self.counts[block] = len(self._rows(block))
        self.fingerprint = digest(deleted, None if within is None else within.fingerprint)

    def unfiltered(self) -> Undeleted:
        return self if self._within is None else Undeleted(np.diff(self._source_starts), self._deleted, None)

    def chooser(self, block: int) -> Chooser:
        return self._rows(block).__getitem__

    def _rows(self, block: int) -> np.ndarray:
        start, stop = self._source_starts[block : block + 2]
        live = np.ones(stop - start, bool)
        live[self._deleted[self._cuts[block] : self._cuts[block + 1]] - start] = False
        if self._within is None:
            return np.flatnonzero(live)
        chosen = self._within.chooser(block)(np.arange(self._within.counts[block]))
        return chosen[live[chosen]]
