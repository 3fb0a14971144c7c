"""Batches whose rows times their longest row stay within a budget."""

from __future__ import annotations

import numpy as np

from . import constants
from .batches import Batches
from .ranges import ceil_div
from .seeds import Key, permutation


def capacities(lengths: np.ndarray, max_total: float, most_rows: int) -> np.ndarray:
    """How many rows a batch may have, if each of these is its longest. None is longer than `max_total`.

    Large numbers are rounded down a little, so that many rows share one and can change places from epoch to epoch.
    """
    fitting = np.minimum(max_total // np.maximum(lengths, max_total / (2 * most_rows)), most_rows).astype(np.int64)
    spare_bits = np.maximum(np.frexp(fitting)[1] - constants.CAPACITY_BITS, 0)
    return np.where(fitting == most_rows, fitting, fitting >> spare_bits << spare_bits)


def batch_sizes(capacity: np.ndarray) -> np.ndarray:
    """The longest rows go first, and each batch is filled up with shorter ones. The rows' order does not matter."""
    sizes = [np.zeros(0, np.int64)]
    taken = 0
    distinct, counts = np.unique(capacity, return_counts=True)
    for size, end in zip(distinct.tolist(), np.cumsum(counts).tolist()):
        batches = max(0, ceil_div(end - taken, size))
        sizes.append(np.full(batches, size))
        taken += batches * size
    joined = np.concatenate(sizes)
    joined[-1:] -= taken - len(capacity)
    return joined


def batches(capacity: np.ndarray, key: Key | None) -> Batches:
    """With a key, rows of equal capacity are in random order."""
    order = np.arange(len(capacity)) if key is None else permutation(len(capacity), (*key, "rows"))
    return Batches(order[np.argsort(capacity[order], kind="stable")], batch_sizes(capacity))
