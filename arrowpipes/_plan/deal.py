"""Dealing an epoch's rows to lanes, so that every rank takes the same number of steps.

The batches of all ranks form one sequence. Batch `g` comes from lane `g % lanes`, and rank `g % ranks` receives it.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .ranges import ceil_div, dealt_below
from .row_sets import FOREVER


class DealSpec(NamedTuple):
    """How rows are cut into batches. The number of batches is a multiple of `group`."""

    lanes: int
    group: int
    batch_size: int
    drop_last: bool


def can_deal(rows: int | None, spec: DealSpec) -> bool:
    """Whether there is a row for every batch that equal steps call for."""
    return rows is None or spec.drop_last or rows >= ceil_div(rows, spec.group * spec.batch_size) * spec.group


class Deal:
    """Full batches, then short ones that share what is left evenly. `rows` is None for endless data."""

    def __init__(self, rows: int | None, spec: DealSpec) -> None:
        self.rows = rows
        self.spec = spec
        step = spec.group * spec.batch_size
        steps = FOREVER
        left = 0
        if rows is not None:
            steps, left = divmod(rows, step)
        if spec.drop_last or not left:
            short_steps = 0
        elif left >= spec.group:
            short_steps = 1
        else:  # too few rows to go round, so the step before shares its own
            short_steps = 2
            steps -= 1
            left += step
        self.full = steps * spec.group
        self.batches = self.full + short_steps * spec.group
        #: The size of a short batch, and how many of the first have one row more.
        self._short_size = self._longer = 0
        if short_steps:
            self._short_size, self._longer = divmod(left, short_steps * spec.group)

    def size(self, batch: int) -> int:
        if batch < self.full:
            return self.spec.batch_size
        if batch < self.full + self._longer:
            return self._short_size + 1
        return self._short_size

    def _rows_below(self, lane: int, batches: int) -> int:
        full, longer, every = (
            dealt_below(min(batches, limit), lane, self.spec.lanes)
            for limit in (self.full, self.full + self._longer, self.batches)
        )
        return full * self.spec.batch_size + (every - full) * self._short_size + longer - full

    def given(self, lane: int, batches: int) -> int:
        """The rows that `lane` puts into the first `batches` batches."""
        return self._rows_below(lane + 1, batches) - self._rows_below(lane, batches)

    def span(self, lane: int) -> tuple[int, int]:
        """The lane's range of the rows. One lane past the last holds those that `drop_last` leaves out."""
        start = self._rows_below(lane, self.batches)
        if lane == self.spec.lanes:
            return start, self.rows or start
        return start, self._rows_below(lane + 1, self.batches)

    def rows_given(self, batches: int) -> int:
        """The rows in the first `batches` batches."""
        return self._rows_below(self.spec.lanes, batches)

    def row_of(self, lane: int, given: int) -> int:
        """Where batches are runs of the rows: the number of the row that follows the lane's first `given`."""
        lanes = self.spec.lanes
        size = self.spec.batch_size
        full = min(given // size, max(0, ceil_div(self.full - lane, lanes)))
        batch = lane + full * lanes
        given -= full * size
        while self.full <= batch < self.batches and given >= self.size(batch):
            given -= self.size(batch)
            batch += lanes
        return self.rows_given(batch) + given

    def batches_of(self, rows: np.ndarray) -> np.ndarray:
        """Where batches are runs of the rows: the batch of each of these, which ascend."""
        batches = rows // self.spec.batch_size
        if len(rows) and batches[-1] >= self.full:
            starts = [self.rows_given(batch) for batch in range(self.full, self.batches + 1)]
            batches = np.where(batches < self.full, batches, self.full - 1 + np.searchsorted(starts, rows, "right"))
        return batches

    def rows_left(self, batches: int) -> int | None:
        """The rows that are not in the first `batches` batches."""
        return None if self.rows is None else self.rows - self.rows_given(batches)
