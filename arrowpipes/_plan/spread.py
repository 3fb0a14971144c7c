"""The default shuffle's order, in which every run of neighbouring rows is spread over a whole turn of a lane.

A lane reads its blocks once, a window at a time, and delivers a random eighth of each window at once. The other rows
follow in rounds, each of which has one row from every so many of all that were read.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from . import constants
from .folds import Folds
from .order import ReadPlan, Slices, groups, spread_order
from .ranges import ceil_div, even_size, numbers_at, offsets_of
from .row_sets import Moves, RowSet
from .seeds import Key, permutation


def turns_of(slices: Slices, plan: ReadPlan, horizon: int, skip: int, key: Key) -> Iterator[tuple[int, Turn]]:
    """A lane's turns of at most `horizon` rows, from the one that holds row `skip` on, each with its first row."""
    rows = int(slices.sizes.sum())
    size = even_size(rows, max(horizon, plan.window))
    for first in range(skip - skip % size, rows, size):
        yield first, Turn(slices.between(first, first + size), plan, (*key, first))


class Turn:
    """The rows that are shuffled together. They come in *stages*: one for each window, and then the rounds.

    A *place* numbers them in the order in which they are read.
    """

    def __init__(self, slices: Slices, plan: ReadPlan, key: Key) -> None:
        self._key = key
        self.slices = slices
        self._reading = Slices.concat(each for group, _ in groups(slices, plan, 0) for each in group.rounds(0))
        self._offsets = offsets_of(self._reading.sizes)
        self.size = int(self._offsets[-1])
        self._window = even_size(self.size, plan.window)
        self.windows = ceil_div(self.size, self._window)
        if self.windows == 1:
            self.stage_starts = np.array([0, self.size])
            return
        share = constants.FIRST_PASS_SHARE
        count = share * ceil_div(constants.ROUNDS_A_WINDOW * self.windows, share)
        self._folds = Folds(self.size, count, (*key, "folds"))
        later = spread_order(count, (*key, "rounds"))
        self._rounds = later[later % share > 0]
        edges = np.minimum(np.arange(self.windows + 1) * self._window, self.size)
        first_pass = np.diff(self._folds.count_in_every(share, edges))
        self.stage_starts = offsets_of(np.concatenate([first_pass, self._folds.sizes[self._rounds]]))

    def window(self, number: int) -> Slices:
        """What is read for it, in the order of the files."""
        return self._reading.between(number * self._window, (number + 1) * self._window).joined()[0]

    def window_of(self, places: np.ndarray) -> np.ndarray:
        return places // self._window

    def places(self, stage: int) -> np.ndarray:
        """Those of the stage's rows, ascending."""
        if self.windows == 1:
            return np.arange(self.size)
        if stage >= self.windows:
            return self._folds.members(int(self._rounds[stage - self.windows]))
        start = stage * self._window
        return self._folds.in_every(constants.FIRST_PASS_SHARE, start, min(self.size, start + self._window))

    def order(self, stage: int) -> np.ndarray:
        """The order in which the stage gives its places."""
        return permutation(int(self.stage_starts[stage + 1] - self.stage_starts[stage]), (*self._key, "stage", stage))

    def numbers(self, places: np.ndarray, block_starts: np.ndarray) -> np.ndarray:
        """The source's rows at these ascending places."""
        return numbers_at(places, self._offsets, block_starts[self._reading.block] + self._reading.start)

    def origins(self, rows: RowSet, block_starts: np.ndarray) -> RowSet:
        """The source's rows that these rows of the turn are."""
        places = self._places_of(rows)
        firsts = block_starts[self._reading.block] + self._reading.start
        return places.moved(Moves(self._offsets[:-1], self._reading.sizes, firsts))

    def _places_of(self, rows: RowSet) -> RowSet:
        if rows.size == self.size:
            return RowSet.span(0, self.size)
        wanted = np.diff(rows.count_before(self.stage_starts))
        is_wanted = np.zeros(self.size, bool)
        for stage in np.flatnonzero(wanted).tolist():
            places = self.places(stage)
            if wanted[stage] < len(places):
                places = places[self.order(stage)[rows.between(*self.stage_starts[stage : stage + 2]).numbers()]]
            is_wanted[places] = True
        return RowSet.masked(is_wanted)
