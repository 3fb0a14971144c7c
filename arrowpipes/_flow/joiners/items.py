"""Whole batches as the items of a graph, for batches whose sizes differ."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import cast

import numpy as np
import pyarrow as pa

from ..._arrow.memory import arrow_integers
from ..._arrow.rows import Chunk, Frame, Rows
from ..._plan.ranges import dealt_below
from ..._plan.seeds import Key
from ..lane import PassContext
from ..steps.base import BatchStep

ITEMS = pa.schema([("start", pa.int64()), ("stop", pa.int64())])


class _ItemChunk(Chunk):
    """Each item only says where its own rows lie in `members`, so no value is copied."""

    #: The pipe that they came from, in a mix of batches.
    branch = 0

    def __init__(self, members: Rows, bounds: np.ndarray) -> None:
        origin = members.origin()
        batch = pa.record_batch([arrow_integers(bounds[:-1]), arrow_integers(bounds[1:])], schema=ITEMS)
        super().__init__(batch, [False, False], lambda number: origin(int(bounds[number])))
        self.members = members
        self.bounds = bounds
        self.bytes = members.row_bytes * int(bounds[-1] - bounds[0])


def as_items(members: Rows, bounds: np.ndarray) -> Rows:
    """An item for each batch of `members` that lies between `bounds`."""
    # A lasting frame is never gathered into a smaller one, which would lose the members.
    return Rows(Frame(ITEMS, [_ItemChunk(members, bounds)], lasting=True))


def sizes_only_items(bounds: np.ndarray) -> Rows:
    """Items that tell their sizes, and have no values."""
    return as_items(Rows(Frame(pa.schema([]), []), range(bounds[-1])), bounds)


def part_of(item: Rows, part: int, parts: int) -> Rows:
    """One of some nearly equal parts of one item."""
    (members,) = members_of(item)
    bounds = np.array([dealt_below(len(members), edge, parts) for edge in (part, part + 1)])
    return move_branches(as_items(members, bounds), int(branches_of(item)[0]))


def _chunks(items: Rows) -> list[_ItemChunk]:
    return cast(list[_ItemChunk], items.frame.chunks)


def branches_of(items: Rows) -> np.ndarray:
    return np.array([chunk.branch for chunk in _chunks(items)], np.int64)[items.located[0]]


def move_branches(items: Rows, by: int) -> Rows:
    """The same items, with branch numbers that are so much higher."""
    chunks = [copy.copy(chunk) for chunk in _chunks(items)]
    for chunk in chunks:
        chunk.branch += by
    return Rows(Frame(ITEMS, chunks, lasting=True), items.ids)


def members_of(items: Rows) -> list[Rows]:
    """The rows of each item."""
    found = []
    for number, row in zip(*(each.tolist() for each in items.located)):
        chunk = _chunks(items)[number]
        found.append(chunk.members.slice(*chunk.bounds[row : row + 2].tolist()))
    return found


class OpenBatches(BatchStep):
    """The first step on each batch: it puts the batch's rows in the place of its one item."""

    def __init__(self, label: str) -> None:
        self.label = label

    def apply_to_batches(
        self, rows: Rows, bounds: Sequence[int], key_of: Callable[[int], Key], run: PassContext
    ) -> tuple[Rows, Sequence[int]]:
        members = members_of(rows)
        offsets = [0, *accumulate(map(len, members))]
        return Rows.concat(members), [offsets[bound] for bound in bounds]
