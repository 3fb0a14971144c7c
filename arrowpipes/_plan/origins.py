"""Where some of a lane's rows came from. The work follows the windows and rounds that they fill only in part."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from .order import Group, ReadPlan, Slices, groups
from .row_sets import RowSet


def before_shuffle(rows: RowSet, window: int, end: int, order_of: Callable[[int, int], np.ndarray]) -> RowSet:
    """The lane has `end` rows. `order_of` gives the permutation of a window, from its number and its size."""
    edges = rows.edges()
    parts = []
    done = 0
    inside = edges[(edges % window > 0) & (edges < end)]
    for number in np.unique(inside // window).tolist():
        start = number * window
        stop = min(end, (number + 1) * window)
        places = order_of(number, stop - start)[rows.between(start, stop).numbers()]
        parts += [rows.between(done, start).shifted(done), _as_set(places, stop - start).shifted(start)]
        done = stop
    parts.append(rows.between(done, end).shifted(done))
    return RowSet.of(*map(np.concatenate, zip(*parts)))


def _as_set(places: np.ndarray, size: int) -> RowSet:
    if len(places) < size / 64:
        return RowSet.listed(np.sort(places))
    mask = np.zeros(size, bool)
    mask[places] = True
    return RowSet.masked(mask)


def in_reading_order(slices: Slices, plan: ReadPlan, rows: RowSet) -> Slices:
    """A lane's slices, cut and ordered as they are read, except within runs that `rows` has all or none of."""
    edges = rows.edges()
    total = int(slices.sizes.sum())
    parts = []
    done = 0
    while True:
        later = edges[edges.searchsorted(done, "right") :]
        if not len(later) or later[0] >= total:
            break
        group, passed = next(groups(slices, plan, int(later[0])))
        start = int(later[0]) - passed
        parts += [slices.between(done, start), *_rounds(group, later - start)]
        done = start + int(group.slices.sizes.sum())
    return Slices.concat([*parts, slices.between(done, total)])


def _rounds(group: Group, edges: np.ndarray) -> Iterator[Slices]:
    """Each round that an edge lies in, and the rounds between as one."""
    block, start, stop = group.slices
    done = np.zeros_like(start)
    total = int(group.slices.sizes.sum())
    following = 0
    while following < len(edges) and edges[following] < total:
        number = group.round_of(edges[following])
        for due in group.read_before(number), group.read_before(number + 1):
            yield Slices(block, start + done, start + due)
            done = due
        following = int(edges.searchsorted(done.sum(), "right"))
    yield Slices(block, start + done, stop)
