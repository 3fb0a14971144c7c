"""How many rows a mix takes from each source, and in what order."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from .ranges import ceil_div, expand
from .row_sets import FOREVER
from .seeds import Key, permutation

FIRST, ALL, ONCE = STRATEGIES = ("first_exhausted", "all_exhausted", "all_exhausted_without_replacement")


class Stretch(NamedTuple):
    """So many draws under these weights."""

    draws: int
    weights: Sequence[int]


#: The rows of a mix at which its weights change, each with the new ones.
Changes = Sequence[tuple[int, Sequence[int]]]


def stretches(weights: Sequence[int], changes: Changes, drawn: int) -> list[Stretch]:
    """What lies ahead once so many rows have been drawn. The last has no end."""
    starts = [0, *(max(0, row - drawn) for row, _ in changes)]
    sizes = [stop - start for start, stop in pairwise(starts)]
    every = map(Stretch, [*sizes, FOREVER], [weights, *(each for _, each in changes)])
    return [stretch for stretch in every if stretch.draws]


def until_exhausted(lengths: Sequence[int | None], ahead: Sequence[Stretch]) -> list[list[int]]:
    """The rows that each stretch takes from each source, until a source runs out. An endless one's length is None."""
    taken: list[list[int]] = []
    left = list(lengths)
    for size, weights in ahead:
        counts = apportion(size, weights)
        if any(length is not None and count > length for count, length in zip(counts, left)):
            drawn_on = [length if weight else None for length, weight in zip(left, weights)]
            return [*taken, totals(drawn_on, weights, FIRST)]
        taken.append(counts)
        left = [None if length is None else length - count for length, count in zip(left, counts)]
    return taken


def integer_weights(probabilities: Sequence[float]) -> list[int]:
    """Whole numbers in the same proportions. Ratios such as 0.8 : 0.2 come out exact."""
    largest = max(probabilities)
    ratios = [Fraction(max(each / largest, 1e-9) if each else 0).limit_denominator(10**9) for each in probabilities]
    scale = math.lcm(*(ratio.denominator for ratio in ratios))
    return [int(ratio * scale) for ratio in ratios]


def totals(lengths: Sequence[int | None], weights: Sequence[int], strategy: str) -> list[int]:
    """The rows that a finite mix takes from each source. An endless source's length is None."""
    if strategy == ONCE:
        return [length or 0 for length in lengths]
    lasts = [Fraction(length, weight) for length, weight in zip(lengths, weights) if length is not None]
    if strategy == FIRST:
        shortest = min(lasts)
        return [math.floor(shortest * weight) for weight in weights]
    longest = max(lasts)
    return [0 if length == 0 else math.ceil(longest * weight) for length, weight in zip(lengths, weights)]


def apportion(count: int, weights: Sequence[int]) -> list[int]:
    """Split `count` by weight. No share shrinks as `count` grows, and ties go to the earlier source."""
    shares = []
    weight_left = sum(weights)
    for weight in weights:
        share = ceil_div(count * weight, weight_left) if weight else 0
        shares.append(share)
        count -= share
        weight_left -= weight
    return shares


def phases(counts: Sequence[int], weights: Sequence[int]) -> Iterator[list[int]]:
    """The rows drawn from each source between one source running out and the next."""
    while any(counts):
        lasts = min(Fraction(count, weight) for count, weight in zip(counts, weights) if count)
        drawn = [min(count, math.floor(lasts * weight)) for count, weight in zip(counts, weights)]
        yield drawn
        counts = [count - taken for count, taken in zip(counts, drawn)]


def draws(start: int, stop: int, weights: Sequence[int], key: Key | None) -> np.ndarray:
    """The source of each of draws `start` to `stop`: exact shares in random order, or in turn without a key."""
    if key is None:
        active = np.flatnonzero([weight > 0 for weight in weights])
        return active[(np.arange(stop - start) + start % len(active)) % len(active)]
    counts = [after - before for before, after in zip(apportion(start, weights), apportion(stop, weights))]
    return np.repeat(np.arange(len(weights)), counts)[permutation(stop - start, key)]


def even_draws(start: int, stop: int, weights: Sequence[int]) -> np.ndarray:
    """The same shares, with each source's draws evenly spaced. Equal weights take turns."""
    before = np.array(apportion(start, weights))
    counts = np.array(apportion(stop, weights)) - before
    sources = np.repeat(np.arange(len(weights)), counts)
    places = (expand(before, counts) + 0.5) / np.array(weights)[sources]
    return sources[np.argsort(places, kind="stable")]


def interleaving(sources: np.ndarray) -> np.ndarray:
    """For rows laid out source after source, the order that makes row `i` come from `sources[i]`."""
    order = np.empty(len(sources), np.int64)
    order[np.argsort(sources.astype(np.int32), kind="stable")] = np.arange(len(sources))
    return order
