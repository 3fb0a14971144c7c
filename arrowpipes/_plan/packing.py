"""Fitting documents into rows of a fixed length."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .ranges import distinct, expand, offsets_of


class Fragments(NamedTuple):
    """Fragments in the order they are laid down: `size` tokens of `document` from `start` on go into `row`."""

    document: np.ndarray
    start: np.ndarray
    size: np.ndarray
    row: np.ndarray


def concat(sizes: np.ndarray, length: int) -> Fragments:
    """Documents end to end, cut wherever a row ends."""
    offsets = offsets_of(sizes)
    edges = distinct(offsets, np.arange(0, offsets[-1], length))
    document = np.searchsorted(offsets, edges[:-1], "right") - 1
    return Fragments(document, edges[:-1] - offsets[document], np.diff(edges), edges[:-1] // length)


def best_fit(sizes: np.ndarray, length: int, fit: Callable[[np.ndarray, int], np.ndarray] | None = None) -> Fragments:
    """Each row takes the longest document that still fits, again and again. Only one longer than a row is cut.

    `fit` is a faster function that gives what `fitted_rows` does.
    """
    parts = -(-sizes // length)
    document = np.repeat(np.arange(len(sizes)), parts)
    start = expand(np.zeros_like(parts), parts) * length
    size = np.minimum(sizes[document] - start, length)
    return Fragments(document, start, size, (fit or fitted_rows)(size, length))


def fitted_rows(size: np.ndarray, length: int) -> np.ndarray:
    """The row of each fragment. Those of one size are taken in their order."""
    row = np.empty(len(size), np.int64)
    row[np.argsort(size, kind="stable")] = _rows_by_size(size, length)
    return row


def _rows_by_size(size: np.ndarray, length: int) -> np.ndarray:
    """The row of each fragment, smallest first. Works on counts of equal sizes, so a pattern is found only once."""
    distinct, counts = np.unique(size, return_counts=True)
    available = distinct.tolist()
    left = dict(zip(available, counts.tolist()))
    runs = []
    rows = 0
    while available:
        pattern = []
        room = length
        end = len(available)
        while end := bisect_right(available, room, hi=end):
            end -= 1
            copies = min(left[available[end]], room // available[end])
            pattern.append((available[end], copies))
            room -= copies * available[end]
        repeats = min(left[each] // copies for each, copies in pattern)
        for each, copies in pattern:
            runs.append((each, rows, repeats, copies))
            left[each] -= repeats * copies
            if not left[each]:
                del available[bisect_right(available, each) - 1]
        rows += repeats
    _, first_row, run_rows, run_copies = np.array(sorted(runs), np.int64).reshape(-1, 4).T
    return np.repeat(expand(first_row, run_rows), np.repeat(run_copies, run_rows))
