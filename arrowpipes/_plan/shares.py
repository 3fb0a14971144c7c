"""Dealing out lanes whose row counts are unknown, and which so can't be cut at a row number."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from .constants import SHARE_POINTS, SHARE_STRIDE


class LaneShare(NamedTuple):
    """What is left of lane `lane` of the epoch's first `lanes`, or a share of that.

    Each row's number in the lane maps to a point. The share has the rows whose points lie in [low, high).
    """

    lane: int
    lanes: int
    position: Any = (None, 0)
    passed: int = 0
    low: int = 0
    high: int = SHARE_POINTS

    @property
    def is_whole(self) -> bool:
        return self.high - self.low == SHARE_POINTS

    def own_rows(self, first: int, count: int) -> np.ndarray | None:
        """Which of `count` rows from number `first` on belong to the share; None for all."""
        if self.is_whole:
            return None
        points = _points(first, count)
        return np.flatnonzero((points >= self.low) & (points < self.high))


def _points(first: int, count: int) -> np.ndarray:
    return (np.arange(count, dtype=np.int64) + first % SHARE_POINTS) * SHARE_STRIDE % SHARE_POINTS


def spread_part(count: int, start: int, stop: int) -> np.ndarray:
    """`stop - start` of `count` row numbers, in order and evenly spread. Ranges that don't overlap share no row."""
    return np.sort(np.argsort(_points(0, count), kind="stable")[start:stop])


def deal_shares(shares: list[LaneShare], lanes: int) -> list[list[LaneShare]]:
    """Give each of `lanes` an equal share, splitting as few shares as that allows."""
    total = sum(share.high - share.low for share in shares)
    dealt: list[list[LaneShare]] = [[] for _ in range(lanes)]
    lane = given = 0
    for share in shares:
        low = share.low
        while low < share.high:
            room = total * (lane + 1) // lanes - given
            if not room:
                lane += 1
                continue
            high = min(share.high, low + room)
            dealt[lane].append(share._replace(low=low, high=high))
            given += high - low
            low = high
    return dealt
