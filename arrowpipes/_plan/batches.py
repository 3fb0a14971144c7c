"""Rows arranged into batches of any sizes, and splitting some so that all lanes have as many."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache
from itertools import chain
from typing import NamedTuple

import numpy as np

from . import constants
from .ranges import expand, offsets_of


class Batches(NamedTuple):
    """Rows that are arranged into batches."""

    #: The rows, batch after batch.
    order: np.ndarray
    sizes: np.ndarray

    def take(self, turns: np.ndarray) -> Batches:
        """These batches, in this order."""
        starts = offsets_of(self.sizes)[turns]
        sizes = self.sizes[turns]
        return Batches(self.order[expand(starts, sizes)], sizes)


class Donor(NamedTuple):
    """A batch that is split: its lane, and its number there."""

    lane: int
    number: int


def choose_donors(have: list[int], want: list[int], sizes_of: Callable[[int, int], np.ndarray]) -> list[list[Donor]]:
    """For each lane, the batches from which a part is split off, so that it has as many as it `want`s.

    A lane takes its own last batches, whose rows it has at hand, and failing that the last of any lane. A lane's list
    is too short only if every batch is down to one row. `sizes_of(lane, n)` has those of a lane's `n`th run of
    DONOR_RUN batches.
    """
    sizes_of = cache(sizes_of)
    parts = Counter[Donor]()

    def can_give(donor: Donor) -> bool:
        run, place = divmod(donor.number, constants.DONOR_RUN)
        return sizes_of(donor.lane, run)[place] > parts[donor] + 1

    def from_the_end(lane: int, most: int) -> Iterator[Donor]:
        return (Donor(lane, number) for number in reversed(range(have[lane])[-most:]))

    def of_any_lane() -> Iterator[Donor]:
        """Goes round until no batch can give more."""
        while True:
            given = parts.total()
            for number in reversed(range(max(have))):
                yield from (Donor(lane, number) for lane in reversed(range(len(have))) if number < have[lane])
            if parts.total() == given:
                return

    others = of_any_lane()
    chosen: list[list[Donor]] = [[] for _ in have]
    for lane, own in enumerate(chosen):
        candidates = filter(can_give, chain(from_the_end(lane, constants.DONOR_RUN), others))
        while len(own) < want[lane] - have[lane] and (donor := next(candidates, None)):
            parts[donor] += 1
            own.append(donor)
    return chosen
