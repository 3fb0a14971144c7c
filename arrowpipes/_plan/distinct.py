"""Batches in which no value comes twice."""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from . import constants
from .batches import Batches
from .ranges import ceil_div
from .seeds import Key, permutation


class Shared(NamedTuple):
    """The values that several rows hold, numbered from 0: an entry for each such value of each row, by row."""

    row: np.ndarray
    value: np.ndarray

    @classmethod
    def of(cls, codes: np.ndarray, null: np.uint64) -> Shared:
        """`codes` has the shape [rows, columns]."""
        codes = np.sort(codes, axis=1)
        counts = codes != null
        counts[:, 1:] &= codes[:, 1:] != codes[:, :-1]  # a row does not clash with itself
        _, value, holders = np.unique(codes[counts], return_inverse=True, return_counts=True)
        is_shared = holders[value] > 1
        return cls(counts.nonzero()[0][is_shared], value[is_shared])

    def by_value(self) -> Shared:
        order = np.argsort(self.value)
        return Shared(self.row[order], self.value[order])


#: From the codes, that of null and the batch size to each row's batch.
Placer = Callable[[np.ndarray, np.uint64, int], np.ndarray]
#: Does what `clashing` does.
Clashing = Callable[[Shared, np.ndarray, np.ndarray], np.ndarray]


def batches(
    codes: np.ndarray, null: np.uint64, size: int, key: Key | None, place: Placer, clashes: Clashing
) -> Batches:
    """With a key, rows change places at random once they are placed. The batches' sizes do not depend on it."""
    batch = place(codes, null, size)
    if key is not None:
        _exchange(batch, Shared.of(codes, null).by_value(), key, clashes)
    sizes = np.bincount(batch)
    return Batches(np.argsort(batch, kind="stable"), sizes[sizes > 0])


def placed(codes: np.ndarray, null: np.uint64, size: int) -> np.ndarray:
    """Rows go into batches of `size` in their order, but one that clashes moves to the first that can take it.

    Only those that clash are placed one by one. The rows that share no value fill the gaps.
    """
    shared = Shared.of(codes, null)
    rows = len(codes)
    home = shared.row // size
    held = shared.value * rows + home
    order = np.argsort(held, kind="stable")
    is_moved = np.zeros(rows, bool)
    is_moved[shared.row[order[1:][np.diff(held[order]) == 0]]] = True
    moves = is_moved[shared.row]
    batch = np.full(rows, -1)
    batch[shared.row[~moves]] = home[~moves]
    filled = np.bincount(batch[batch >= 0], minlength=ceil_div(rows, size))
    in_the_way = held[~moves & np.isin(shared.value, shared.value[moves], kind="table")]
    movers, firsts = np.unique(shared.row[moves], return_index=True)
    values = shared.value[moves].tolist()
    own = [values[start:stop] for start, stop in pairwise([*firsts.tolist(), len(values)])]
    batch[movers] = _first_fits(own, set(in_the_way.tolist()), filled.tolist(), rows, size)
    gaps = size - np.bincount(batch[batch >= 0], minlength=ceil_div(rows, size))
    batch[batch < 0] = np.searchsorted(np.cumsum(gaps), np.arange(np.count_nonzero(batch < 0)), "right")
    return batch


def _first_fits(values: list[list[int]], held: set[int], filled: list[int], rows: int, size: int) -> list[int]:
    """For the values of each row, the first batch with room that has none. `held` has value * rows + batch."""
    #: For a full batch, a later one that may have room.
    onward = {batch: batch + 1 for batch, count in enumerate(filled) if count == size}
    #: For a value, the batch before which each is full or has it.
    earliest: dict[int, int] = {}

    def first_without(own: list[int], batch: int) -> int:
        while True:
            while batch in onward:
                following = onward[batch]
                onward[batch] = onward.get(following, following)
                batch = following
            for value in own:
                if value * rows + batch in held:
                    break
            else:
                return batch
            batch += 1

    found = []
    for own in values:
        batch = 0
        for value in own:
            earliest[value] = first_without([value], earliest.get(value, 0))
            batch = max(batch, earliest[value])
        if len(own) > 1:
            batch = first_without(own, batch)
        if batch == len(filled):
            filled.append(0)
        filled[batch] += 1
        if filled[batch] == size:
            onward[batch] = batch + 1
        held.update([value * rows + batch for value in own])
        found.append(batch)
    return found


def clashing(shared: Shared, batch: np.ndarray, partner: np.ndarray) -> np.ndarray:
    """Which rows can't go to their partner's batch.

    A value that arrives must meet none that is there or arrives too, but the one that its partner takes away.
    """
    values = int(shared.value.max(initial=0)) + 1
    arriving = batch[partner[shared.row]] * values + shared.value
    present = batch[shared.row] * values + shared.value
    replaced = np.isin(partner[shared.row] * values + shared.value, shared.row * values + shared.value)
    _, places, meeting = np.unique(np.concatenate([arriving, present]), return_inverse=True, return_counts=True)
    clashes = np.zeros(len(batch), bool)
    clashes[shared.row[meeting[places[: len(arriving)]] > 1 + replaced]] = True
    return clashes


def _exchange(batch: np.ndarray, shared: Shared, key: Key, clashes: Clashing) -> None:
    """Pairs the rows at random, round after round, and lets a pair change batches where that makes no clash."""
    rows = len(batch)
    moved = np.zeros(rows, bool)
    for number in range(constants.EXCHANGE_ROUNDS):
        first, second = permutation(rows, (*key, "pairs", number))[rows % 2 :].reshape(2, -1)
        partner = np.arange(rows)
        partner[first] = second
        partner[second] = first
        stays = clashes(shared, batch, partner)
        goes = ~(stays | stays[partner])
        batch[:] = np.where(goes, batch[partner], batch)
        moved |= goes
        if np.count_nonzero(moved) >= constants.EXCHANGED_SHARE * rows:
            return
