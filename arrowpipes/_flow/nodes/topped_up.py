"""Splitting the last of some whole batches, so that every rank has as many."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress

import numpy as np

from ..._arrow.rows import Rows
from ..._plan import constants
from ..._plan.batches import Donor, choose_donors
from ..._plan.row_sets import FOREVER, RowSet
from ..joiners.items import members_of, part_of
from ..lane import Lane, LaneRows, PassContext, Stop
from ..positions import Position, RowReader, limited, numbered
from ..tracer import BatchShare, Tracer
from .base import Node, Unary
from .branches import FixedBatches
from .leftovers import shared_out
from .pooled import Pooled


def topped_up(node: Node, length: int | None, lanes: int, run: PassContext) -> Node:
    """The node's batches as `length` items, for these lanes alone."""
    if length is None or node.length is None or length == node.length:
        return node
    own = [Lane(run, index, lanes) for index in range(lanes)]
    have = [lane.size_of(node.length) for lane in own]
    sizes = partial(_sizes, _with_sizes_only(node), own)
    choose = partial(choose_donors, have, [lane.size_of(length) for lane in own], sizes)
    if isinstance(node, Pooled):  # a loop may ask for a state at every step
        chosen = node.plan.open_pools.get(("donors", length, lanes, run.epoch, run.shuffle), choose)
    else:
        chosen = choose()
    if sum(map(len, chosen)) < length - node.length:
        raise ValueError(
            f"The last {node.length} batches hold too few rows to be split into {length}, which would give all "
            'ranks as many. Pass drop_last=True to arrow_batch, or use ArrowLoader(uneven="ignore").'
        )
    split = Counter[Donor]()
    extras: list[list[tuple[Donor, int]]] = [[] for _ in chosen]
    for parts, donors in zip(extras, chosen):
        for donor in donors:
            split[donor] += 1
            parts.append((donor, split[donor]))
    return ToppedUp(node, own, have, split, extras)


def _sizes(node: Node, lanes: list[Lane], lane: int, run: int) -> np.ndarray:
    items = limited(node.rows(lanes[lane], run * constants.DONOR_RUN), constants.DONOR_RUN)
    return np.array([len(members) for some in items for members in members_of(some)])


@dataclass(frozen=True, eq=False)
class ToppedUp(Unary):
    """A lane gives its even share of the child's batches, and then the parts that were split off for it."""

    _lanes: list[Lane]
    #: How many of the child's batches each lane has.
    _have: list[int]
    #: How many parts are split off each batch.
    _split: Counter[Donor]
    #: For each lane, the batches of which it gets a part, and which part that is.
    _extras: list[list[tuple[Donor, int]]]

    @property
    def length(self) -> int:
        return sum(self._have) + self._split.total()

    @property
    def repeats(self) -> bool:
        return self.child.repeats

    def _part(self, item: Rows, donor: Donor, part: int) -> Rows:
        return part_of(item, part, self._split[donor] + 1)

    def _own_donors(self, lane: int) -> list[Donor]:
        return sorted(donor for donor in self._split if donor.lane == lane)

    def rows(self, lane: Lane, skip: int) -> Iterator[Rows]:
        child = self.child
        own = self._lanes[lane.index]
        held: dict[Donor, Rows] = {}
        if skip < self._have[lane.index]:
            reader = RowReader(numbered(child.rows(own, skip), skip))
            done = skip
            for donor in (each for each in self._own_donors(lane.index) if each.number >= skip):
                yield from _next(reader, donor.number - done)
                (held[donor],) = _next(reader, 1)
                yield self._part(held[donor], donor, 0)
                done = donor.number + 1
            yield from _next(reader, self._have[lane.index] - done)
        for donor, part in self._extras[lane.index][max(0, skip - self._have[lane.index]) :]:
            if donor not in held:
                (held[donor],) = limited(filter(len, child.rows(self._lanes[donor.lane], donor.number)), 1)
            yield self._part(held[donor], donor, part)

    def origins(self, parts: Sequence[LaneRows], whole: bool, tracer: Tracer) -> None:
        own: list[list[RowSet]] = [[] for _ in self._lanes]
        found: defaultdict[Donor, list[int]] = defaultdict(list)
        for lane, rows in parts:
            if not rows:
                continue
            have = self._have[lane.index]
            whole_batches = rows.between(0, have)
            if donors := self._own_donors(lane.index):
                split = np.array([donor.number for donor in donors], np.int64)
                whole_batches = whole_batches.without(split)
                for donor in compress(donors, rows.holds(split)):
                    found[donor].append(0)
            own[lane.index].append(whole_batches)
            if rows.stops[-1] > have:
                for number in rows.between(have, FOREVER).numbers().tolist():
                    donor, part = self._extras[lane.index][number]
                    found[donor].append(part)
        loose = []
        for donor, numbers in found.items():
            batch = RowSet.span(donor.number, donor.number + 1)
            count = self._split[donor] + 1
            if len(numbers) == count:
                own[donor.lane].append(batch)
            else:
                loose += [(BatchShare(part, count), LaneRows(self._lanes[donor.lane], batch)) for part in numbers]
        tracer.follow(self.child, list(map(LaneRows, self._lanes, map(RowSet.union, own))), whole)
        for share, shared in loose:
            tracer.within(share).follow(self.child, [shared], whole=False)

    def left(self, stops: Sequence[Stop]) -> Node:
        """Until a part of a split batch has gone, the child goes on as if none were split."""
        inner = []
        for lane, position in stops:
            if lane.index == lane.count:  # it holds what drop_last leaves out, which here is nothing
                continue
            whole = min((donor.number for donor in self._own_donors(lane.index)), default=self._have[lane.index])
            if position.offset > whole:
                return shared_out(self, stops)
            inner.append(Stop(replace(lane, span=None), Position(None, position.offset)))
        return self.child.left(inner)


def _next(reader: RowReader, count: int) -> Iterator[Rows]:
    """The reader's next items, piece by piece."""
    while count and (piece := reader.take(min(count, reader.available()))):
        count -= len(piece.rows)
        yield piece.rows


def _with_sizes_only(node: Node) -> Node:
    """The same batches without their rows, so that their sizes can be had without reading."""
    if isinstance(node, (Pooled, FixedBatches)):
        return node.with_children(node.children, sizes_only=True)
    return node.with_children(list(map(_with_sizes_only, node.children)))
