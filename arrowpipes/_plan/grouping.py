"""Batches whose rows share a key, and pools in which each key has at most one short batch over all the data."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from . import constants
from .batches import Batches
from .open_pools import PoolRows
from .pools import PoolGroup
from .ranges import distinct, expand, offsets_of
from .row_sets import RowSet
from .seeds import Key, permutation, scramble


def batches(keys: np.ndarray, size: int, key: Key | None) -> Batches:
    """In the order of their first rows. With `key`, each key's rows then change places at random."""
    order = np.argsort(keys, kind="stable")
    starts = np.flatnonzero(_ranks(keys[order])[0] % size == 0)
    turns = np.argsort(order[starts])
    if key is not None:
        mixed = permutation(len(keys), (*key, "members"))
        order = mixed[np.argsort(keys[mixed], kind="stable")]
    return Batches(order, np.diff(starts, append=len(keys))).take(turns)


def _ranks(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each value's place in its run of equal ones, and the size of that run."""
    is_first = np.ones(len(values), bool)
    is_first[1:] = values[1:] != values[:-1]
    firsts = np.flatnonzero(is_first)
    sizes = np.diff(firsts, append=len(values))
    return np.arange(len(values)) - firsts.repeat(sizes), sizes.repeat(sizes)


@dataclass(frozen=True, eq=False)
class ListedGroup(PoolGroup):
    """Its pools' rows are listed. Most lie in its own blocks."""

    members: list[np.ndarray] = field(default_factory=list)
    #: The first row of each of the source's blocks.
    block_starts: np.ndarray = field(default_factory=lambda: np.zeros(1, np.int64))

    def numbers(self, pool: int) -> np.ndarray:
        return self.members[pool].astype(np.int64)

    def blocks_of(self, pool: int) -> np.ndarray:
        return distinct(self.block_starts.searchsorted(self.numbers(pool), "right") - 1)

    def rows(self, whole: np.ndarray, partly: dict[int, np.ndarray]) -> RowSet:
        raise NotImplementedError  # see `as_one_pool`


def as_one_pool(rows: PoolRows, everything: PoolGroup) -> PoolRows:
    """The same rows as a mask over the one pool of `everything`, since a state can't tell what listed pools hold."""
    members = [each for group in rows.groups if isinstance(group, ListedGroup) for each in group.members]
    mask = np.zeros(everything.sizes.sum(), bool)
    for pool in np.flatnonzero(rows.whole).tolist():
        mask[members[pool]] = True
    for pool, is_chosen in rows.partly.items():
        mask[members[pool][is_chosen]] = True
    return PoolRows([everything], np.zeros(1, bool), {0: mask})


def pools_by_key(
    homes: list[PoolGroup], codes: np.ndarray, block_starts: np.ndarray, size: int, pool_rows: int, shuffles: bool
) -> list[PoolGroup]:
    """Deals the rows of `homes` into pools afresh, in bundles of whole batches. `codes` has each row's key."""
    if not homes:
        return []
    numbers = np.concatenate([expand(home.starts, home.sizes) for home in homes])
    order = np.argsort(codes[numbers], kind="stable")
    home = np.arange(len(homes)).repeat([each.sizes.sum() for each in homes])[order]
    numbers = numbers[order]
    key = np.cumsum(_ranks(codes[numbers])[0] == 0)

    # The last rows of a key in one home may fill no batch. They join those in the next homes, at the first one's.
    spare = np.arange(len(key))
    if shuffles:
        rank, count = _ranks(key * len(homes) + home)
        spare = np.flatnonzero(rank >= count - count % size)
    rank, count = _ranks(key[spare])
    home[spare] = home[spare[np.arange(len(spare)) - rank % size]]

    # A key's short batch goes with full ones, so that it has other rows in each epoch.
    short = spare[rank >= count - count % size]
    last_full = np.full(key[-1] + 1, -1)
    np.maximum.at(last_full, np.delete(key, short), np.delete(home, short))
    home[short] = np.where(last_full[key[short]] < 0, home[short], last_full[key[short]])

    cell = key * len(homes) + home
    bundle_rows = size
    if shuffles:  # like rows may be stored together
        bundle_rows *= constants.BUNDLE_BATCHES
        noise_bits = 63 - int(cell.max()).bit_length()
        noise = (scramble(numbers, ("keyed",)) >> np.uint64(64 - noise_bits)).view(np.int64)
        order = np.argsort(cell << noise_bits | noise, kind="stable")
        numbers = numbers[order]
        home = home[order]
        cell = cell[order]

    rank, count = _ranks(cell)
    starts = np.flatnonzero((rank == 0) | ((rank % bundle_rows == 0) & (count - rank >= size)))
    sizes = np.diff(starts, append=len(numbers))
    within_home = scramble(starts, ("bundles",)) if shuffles else numbers[starts]
    turns = np.lexsort((within_home, home[starts]))
    by_home = np.split(turns, home[starts[turns]].searchsorted(np.arange(1, len(homes))))

    groups: list[PoolGroup] = []
    numbers = numbers.astype(np.min_scalar_type(len(numbers)))
    for old, own in zip(homes, by_home):
        if len(own):
            cuts = np.flatnonzero(np.diff(offsets_of(sizes[own])[:-1] // pool_rows)) + 1
            members = [np.sort(numbers[expand(starts[each], sizes[each])]) for each in np.split(own, cuts)]
            groups.append(ListedGroup(old.blocks, old.starts, old.sizes, len(members), True, members, block_starts))
    return groups
