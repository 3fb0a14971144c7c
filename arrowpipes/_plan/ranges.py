"""Small pieces of arithmetic on counts and ranges."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np


def ceil_div(amount: int, divisor: int) -> int:
    return -(-amount // divisor)


def dealt_below(count: int, lane: int, lanes: int) -> int:
    """How many of `count` items, dealt to `lanes` in turn, go to the lanes before `lane`."""
    return count // lanes * lane + min(count % lanes, lane)


def even_size(count: int, most: int) -> int:
    """The size of the fewest, most nearly equal parts of `count` that hold at most `most` each."""
    return ceil_div(count, ceil_div(count, most)) if count else most


def offsets_of(lengths: np.ndarray | list[int]) -> np.ndarray:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def expand(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Every number of every range, in order."""
    offsets = offsets_of(lengths)
    return np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])


def distinct(*parts: np.ndarray) -> np.ndarray:
    """The integers of all parts, ascending and once each. In NumPy 2.4, `unique` takes many times as long."""
    numbers = np.concatenate(parts)
    numbers.sort()
    return numbers[np.diff(numbers, prepend=numbers[:1] ^ 1) != 0]


def are_among(numbers: np.ndarray, others: np.ndarray) -> np.ndarray:
    """As `isin`, which calls `unique`."""
    others = np.sort(others)
    return others.searchsorted(numbers, "right") > others.searchsorted(numbers)


class Overlap(NamedTuple):
    """Items `start` to `stop` of one part."""

    part: int
    start: int
    stop: int


def overlaps(offsets: Sequence[int], start: int, stop: int) -> Iterator[Overlap]:
    """Where a range lies in parts that are laid end to end, and begin at `offsets`. The last offset is their end."""
    for part in range(bisect_right(offsets, start) - 1, len(offsets) - 1):
        begin = offsets[part]
        end = offsets[part + 1]
        if begin >= stop:
            return
        if max(start, begin) < min(stop, end):
            yield Overlap(part, max(start, begin) - begin, min(stop, end) - begin)


def numbers_at(places: np.ndarray, offsets: np.ndarray, firsts: np.ndarray) -> np.ndarray:
    """The numbers at ascending places in ranges that begin with `firsts`, and lie end to end at `offsets`."""
    return places + np.repeat(firsts - offsets[:-1], np.diff(places.searchsorted(offsets)))


def doubling_runs(count: int, least: int, most: int) -> Iterator[tuple[int, int]]:
    """`count` items in runs that grow from `least` to `most`."""
    start = 0
    size = min(least, most)
    while start < count:
        yield start, min(count, start + size)
        start += size
        size = min(most, 2 * size)
