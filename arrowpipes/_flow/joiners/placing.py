"""The loops of `unique=`, in the native core where there is one."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from ..._plan import distinct
from ..._plan.seeds import permutation
from ..._util import native


def placed(codes: np.ndarray, null: np.uint64, size: int) -> np.ndarray:
    """As `distinct.placed`."""
    batch = np.empty(len(codes), np.int64)
    if native.core and native.core.place_distinct(np.ascontiguousarray(codes, np.uint64), int(null), size, batch):
        return batch
    return distinct.placed(codes, null, size)


def clashing(shared: distinct.Shared, batch: np.ndarray, partner: np.ndarray) -> np.ndarray:
    """As `distinct.clashing`, for entries that are sorted by value."""
    clashes = np.zeros(len(batch), bool)
    if native.core and native.core.mark_clashes(shared.row, shared.value, batch, partner, clashes):
        return clashes
    return distinct.clashing(shared, batch, partner)


@lru_cache(maxsize=2)  # the pools of a group differ by one row at most
def mixing_order(rows: int) -> np.ndarray:
    order = permutation(rows, ("distinct",))
    order.flags.writeable = False
    return order
