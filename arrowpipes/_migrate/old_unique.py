"""Where the writers of states 1 and 2 put rows under `unique=`: after every batch that has one of their values."""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from .._plan.distinct import Shared
from .._plan.ranges import ceil_div


def placed(codes: np.ndarray, null: np.uint64, size: int) -> np.ndarray:
    """Each row's batch. Only the rows that share a value are placed one by one; the others fill the gaps."""
    shared = Shared.of(codes, null)
    rows = len(codes)
    batch = np.full(rows, -1)
    sharing, firsts = np.unique(shared.row, return_index=True)
    batch[sharing] = _waiting(sharing.tolist(), [*firsts.tolist(), len(shared.row)], shared.value.tolist(), size)
    gaps = size - np.bincount(batch[sharing], minlength=ceil_div(rows, size))
    batch[batch < 0] = np.searchsorted(np.cumsum(gaps), np.arange(rows - len(sharing)), "right")
    return batch


def _waiting(rows: list[int], bounds: list[int], values: list[int], size: int) -> list[int]:
    """For each row, the first batch with room that follows all those that hold one of its values."""
    earliest = [0] * (max(values, default=0) + 1)
    filled: defaultdict[int, int] = defaultdict(int)
    #: For a full batch, a later one that may have room.
    onward: dict[int, int] = {}
    found = []
    for row, start, stop in zip(rows, bounds, bounds[1:]):
        own = values[start:stop]
        batch = max(row // size, *[earliest[value] for value in own])
        while batch in onward:
            following = onward[batch]
            onward[batch] = onward.get(following, following)
            batch = following
        filled[batch] += 1
        if filled[batch] == size:
            onward[batch] = batch + 1
        for value in own:
            earliest[value] = batch + 1
        found.append(batch)
    return found
