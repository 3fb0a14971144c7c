"""The rows of a source that a pass has yet to deliver."""

from __future__ import annotations

import numpy as np

from ..._arrow.digests import digest
from ..._plan.ranges import offsets_of
from ..._plan.row_sets import RowSet
from ..._util.cached import cached_property
from .subset import Chooser, Selection


class Remaining(Selection):
    def __init__(self, counts: np.ndarray, rows: RowSet) -> None:
        super().__init__(counts)
        self.rows = rows
        self.counts = np.diff(rows.count_before(self._source_starts))

    @cached_property
    def fingerprint(self) -> str:  # type: ignore[override]
        return digest("remaining", self.counts)

    def chooser(self, block: int) -> Chooser:
        own = self.rows.between(*self._source_starts[block : block + 2].tolist())
        offsets = offsets_of(own.stops - own.starts)

        def choose(items: np.ndarray) -> np.ndarray:
            run = offsets.searchsorted(items, "right") - 1
            return own.starts[run] + items - offsets[run]

        return choose
