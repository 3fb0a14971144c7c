"""The order in which a lane reads blocks.

Blocks are put in an order in which any run of them is spread evenly over the files. A lane takes a range of that
order, and reads it a group of blocks at a time, in rounds that each take a slice from every block of the group.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple, TypeVar

import numpy as np

from . import constants
from .ranges import ceil_div, distinct, even_size, expand, offsets_of
from .seeds import Key, entropy

T = TypeVar("T")


class Slices(NamedTuple):
    """Row ranges within blocks."""

    block: np.ndarray
    start: np.ndarray
    stop: np.ndarray

    @classmethod
    def whole(cls, counts: np.ndarray) -> Slices:
        blocks = np.flatnonzero(counts)
        return cls(blocks, np.zeros_like(blocks), counts[blocks])

    @classmethod
    def concat(cls, parts: Iterable[Slices]) -> Slices:
        return cls(*map(np.concatenate, zip(*parts)))

    @property
    def sizes(self) -> np.ndarray:
        return self.stop - self.start

    def pick(self, index: np.ndarray | slice) -> Slices:
        return Slices(self.block[index], self.start[index], self.stop[index])

    def between(self, first: int, last: int) -> Slices:
        """Rows `first` to `last` of the slices laid end to end."""
        offsets = offsets_of(self.sizes)[:-1]
        start = self.start + np.maximum(first - offsets, 0)
        stop = np.minimum(self.stop, self.start + last - offsets)
        return Slices(self.block, start, stop).pick(start < stop)

    def joined(self) -> tuple[Slices, np.ndarray]:
        """The same rows in the fewest slices, and where each of these slices starts once those are laid end to end."""
        order = np.lexsort((self.start, self.block))
        block, start, stop = self.pick(order)
        places = np.empty_like(order)
        places[order] = offsets_of(stop - start)[:-1]
        breaks = (block[1:] != block[:-1]) | (start[1:] != stop[:-1])
        first = np.append(True, breaks)
        last = np.append(breaks, True)
        return Slices(block[first], start[first], stop[last]), places

    def cut(self, most: int) -> Slices:
        """The same rows in slices of at most `most`."""
        sizes = self.sizes
        parts = -(-sizes // most)
        number = expand(np.zeros_like(parts), parts)
        block, start, sizes, parts = (np.repeat(each, parts) for each in (self.block, self.start, sizes, parts))
        return Slices(block, start + sizes * number // parts, start + sizes * (number + 1) // parts)


class Order(NamedTuple):
    """The numbers that an order of rows follows from, beside the data and the chain. A state stores them."""

    #: From how many places a window draws at most, where memory allows more than the usual blocks.
    wide_blocks: int = constants.WIDE_BLOCKS
    #: What the half-read blocks of all the branches of a mix may hold together.
    shared_bytes: int = constants.SHARED_SPARE_BYTES
    #: Whether the size of rows is corrected by a closer look at some row groups.
    surveys: bool = True
    #: For a mix that ends with its first pipe: whether the others start further on in each pass and epoch.
    turns: bool = False
    #: For a shuffle without a buffer: the most rows, and bytes, that it spreads together. 0 keeps to windows.
    horizon_rows: int = constants.HORIZON_ROWS
    horizon_bytes: int = constants.HORIZON_BYTES

    def horizon(self, row_bytes: int) -> int:
        return min(self.horizon_rows, self.horizon_bytes // row_bytes)


@dataclass(frozen=True)
class ReadPlan:
    """How a source is read for a shuffler whose windows take `window` rows from it."""

    window: int
    #: How many blocks a group holds.
    open_blocks: int
    #: Whether a group's blocks are held whole, so that any row of them can be had at no cost.
    keep_whole: bool
    #: Whether blocks are cut into slices that are each read by a cursor of their own, and count as blocks.
    seeks: bool = False

    @classmethod
    def choose(
        cls,
        window: int,
        counts: np.ndarray,
        row_bytes: int,
        open_bytes: int,
        mapped: bool,
        share: int = constants.SPARE_BYTES,
    ) -> ReadPlan:
        """`share` is the memory that falls to one branch of a mix."""
        few = np.count_nonzero(counts) <= constants.DECODED_BLOCKS
        small = few and int(counts.sum()) * row_bytes <= min(share, constants.SPARE_BYTES // 2)
        if mapped or small:
            return cls(window, constants.MAPPED_BLOCKS, keep_whole=True)
        affordable = max(min(share, constants.SPARE_BYTES), window * row_bytes // 4) // max(open_bytes, 1)
        open_blocks = min(constants.DECODED_BLOCKS, window // _least_slice(row_bytes), affordable)
        return cls(window, max(1, open_blocks), keep_whole=False)

    def widened(
        self, counts: np.ndarray, row_bytes: int, open_bytes: int, share: int, most: int, seeks: Callable[[], bool]
    ) -> ReadPlan:
        """As many places as memory allows, up to `most`, if a window then draws on at least twice as many."""
        total = int(counts.sum())
        blocks = int(np.count_nonzero(counts))
        if self.keep_whole or self.window >= total:
            return self
        block_rows = ceil_div(total, blocks)
        wanted = 2 * max(even_size(blocks, self.open_blocks), self.window // block_rows)
        most = min(most, self.window // constants.WIDE_LEAST_SLICE)
        room = max(constants.WIDE_BYTES * share // constants.SHARED_SPARE_BYTES, self.window * row_bytes // 4)
        # A place that is read by the row holds about one.
        places = min(most, self.window // _least_slice(row_bytes), room // row_bytes)
        if places >= wanted and seeks():
            return replace(self, open_blocks=places, seeks=True)
        whole = block_rows * row_bytes * 4 // 3 + constants.WHOLE_BLOCK_BYTES
        places = min(most, room // min(whole, 2 * open_bytes + constants.DECODER_BYTES))
        if places and even_size(blocks, places) >= wanted:
            return replace(self, open_blocks=places)
        return self

    @property
    def cuts_blocks(self) -> bool:
        return self.keep_whole or self.seeks

    def parts(self, blocks: int, lanes: int) -> int:
        """How many lanes share each block. Where blocks are few, whole ones would give a lane too few to mix."""
        if self.cuts_blocks or not 1 < blocks <= constants.DECODED_BLOCKS:
            return 1
        return min(constants.MOST_BLOCK_PARTS, ceil_div(min(self.open_blocks, blocks) * lanes, blocks))


def _least_slice(row_bytes: int) -> int:
    return min(constants.LEAST_SLICE_ROWS, ceil_div(constants.LEAST_SLICE_BYTES, row_bytes))


def spaced(items: Sequence[T], most: int) -> list[T]:
    """The first, the last, and others evenly between."""
    if len(items) <= most:
        return list(items)
    return [items[number * (len(items) - 1) // (most - 1)] for number in range(most)]


@lru_cache(maxsize=1)  # every lane asks for the same
def spread_order(count: int, key: Key) -> np.ndarray:
    """A random order of `count` items in which every run is spread evenly over the original order.

    Items are sorted by their multiples of a ratio, modulo 1. The ratio's continued fraction holds only ones and twos,
    like the golden ratio's, which keeps the gaps between the members of a run within a small factor of each other.
    """
    bits = entropy(key)
    numerator = 0
    denominator = 1
    for place in range(64):
        numerator, denominator = denominator, (1 + (bits >> place & 1)) * denominator + numerator
    ratio = np.uint64((numerator << 64) // denominator | 1)
    order = np.argsort(np.arange(count, dtype=np.uint64) * ratio + np.uint64(bits >> 64))
    order.flags.writeable = False
    return order


def lane_slices(counts: np.ndarray, span: tuple[int, int], lanes: int, plan: ReadPlan, key: Key) -> Slices:
    """The slices that make up `span` of the epoch's order."""
    total = int(counts.sum())
    slices = Slices.whole(counts)
    if plan.cuts_blocks:
        slices = slices.cut(ceil_div(total, min(plan.open_blocks * lanes, constants.MOST_SLICES)))
    slices = slices.pick(spread_order(len(slices.block), key))
    parts = plan.parts(len(slices.block), lanes)
    if parts == 1:
        return _turned(slices, span, total, key)
    own = _turned(_in_parts(slices, parts), span, total, key)
    place = np.zeros_like(counts)
    place[slices.block] = np.arange(len(slices.block))
    return own.pick(np.lexsort((own.start, place[own.block])))


def _in_parts(slices: Slices, parts: int) -> Slices:
    """One part of every block, then another. Late parts cost more to reach, so each round has some of each."""
    part = (np.arange(parts)[:, None] + np.arange(len(slices.block))).reshape(-1) % parts
    block = np.tile(slices.block, parts)
    size = np.tile(slices.sizes, parts)
    return Slices(block, size * part // parts, size * (part + 1) // parts)


def _turned(slices: Slices, span: tuple[int, int], total: int, key: Key) -> Slices:
    # The cuts between lanes move each epoch, even in a single block. A span that wraps is still read forwards.
    first = (span[0] + entropy((*key, "turn"))) % total
    last = first + span[1] - span[0]
    if last - first == total:
        return slices
    return Slices.concat([slices.between(0, last - total), slices.between(first, last)])


class Group:
    """Slices that are read together, in rounds of about a window."""

    def __init__(self, slices: Slices, plan: ReadPlan, window: int) -> None:
        self.slices = slices
        # Several slices of one block form one run, so that its decoder never goes back.
        begins = np.ones(len(slices.block), bool)
        if not plan.cuts_blocks:
            begins[1:] = slices.block[1:] != slices.block[:-1]
        offsets = offsets_of(slices.sizes)
        run = np.cumsum(begins) - 1
        edges = offsets[np.append(np.flatnonzero(begins), len(begins))]
        # For each slice: the rows of its run, and those of the run that lie before it.
        self._run_size = np.diff(edges)[run]
        self._offset_in_run = offsets[:-1] - edges[run]
        self.round_count = ceil_div(int(offsets[-1]), window)

    def round_of(self, row: int) -> int:
        return bisect_right(range(self.round_count), row, key=lambda number: self.read_before(number).sum()) - 1

    def read_before(self, round_number: int) -> np.ndarray:
        """How many rows of each slice the earlier rounds have."""
        return np.clip(self._run_size * round_number // self.round_count - self._offset_in_run, 0, self.slices.sizes)

    def rounds(self, skip: int) -> Iterator[Slices]:
        first = self.round_of(skip)
        block, start, _ = self.slices
        done = self.read_before(first)
        skip -= int(done.sum())
        for number in range(first, self.round_count):
            due = self.read_before(number + 1)
            yield Slices(block, start + done, start + due).between(skip, int(due.sum()))
            done = due
            skip = 0


def groups(slices: Slices, plan: ReadPlan, skip: int) -> Iterator[tuple[Group, int]]:
    """A lane's groups from row `skip` on, each with the rows to skip in it."""
    offsets = offsets_of(slices.sizes)
    count = len(slices.block)
    window = even_size(int(offsets[-1]), plan.window)
    # Blocks that were cut up recur all along the lane: one group holds each of them once.
    recurring = plan.keep_whole and len(distinct(slices.block)) <= plan.open_blocks
    size = max(count, 1) if recurring else even_size(count, plan.open_blocks)
    for first in range(0, count, size):
        last = min(first + size, count)
        if offsets[last] > skip:
            yield Group(slices.pick(slice(first, last)), plan, window), max(0, skip - int(offsets[first]))
