"""The schedule for rows that can't be counted: each lane runs until it is dry, and has a position of its own."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import cycle
from typing import Any, cast

from ..._flow.lane import PassContext
from ..._flow.nodes.base import Node
from ..._flow.nodes.dealt import dealt
from ..._flow.nodes.leftovers import shared_pieces
from ..._flow.nodes.windowed import check_progress
from ..._flow.pins import Pins
from ..._flow.positions import Position, RowReader
from ..._flow.program import Program
from ..._plan.deal import Deal, DealSpec
from ..._plan.ranges import ceil_div
from ..._plan.seeds import Key
from ..._plan.shares import LaneShare, deal_shares
from ..._progress.cursors import LaneCursor, LegCursor, left_by
from ..._progress.history import History
from ..._util.warn import warn
from ..batches import BatchBuilder, Sizes
from ..host import Topology
from .base import Schedule, item_rows

_NOTHING = object()


class UncountedSchedule(Schedule):
    """Rank r has the lanes r, r + ranks and so on, and they take turns.

    A mark is a lane, and a function that tells what is left of it. That costs more than handing a batch on, so it is
    called only for a position. A mark that comes from a worker has the function's result.
    """

    def __init__(self, program: Program, topology: Topology, history: History | None, pins: Pins) -> None:
        super().__init__(program, topology, history, pins)
        self._earlier = self.history.cursors
        self._begun = False
        self._traced = True
        #: How many lanes take turns in the place of each.
        self._split = 1
        self._turn = 0
        self._shares = {lane: [LaneShare(lane, self.lanes)] for lane in self._own}
        #: The latest mark of each lane that has moved on from there.
        self._latest: dict[int, Any] = {}
        if self._earlier:
            self._resume(cast(LaneCursor, self._earlier[-1]))

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_shares": self._shares_left(), "_latest": {}}

    @property
    def _own(self) -> range:
        return range(self.topology.rank, self.lanes * self._split, self.topology.ranks)

    def _resume(self, saved: LaneCursor) -> None:
        self._check_suits(saved)
        if saved.lanes != self.lanes and saved.is_of_all_ranks:
            return  # a new leg deals what that one has left
        self._earlier.pop()
        self._begun = True
        self._traced = saved.traced
        rank = self.topology.rank
        ranks = self.topology.ranks
        if saved.lanes == self.lanes:
            self._split = saved.split
            self._shares = {lane: saved.shares[lane] for lane in self._own}
            if saved.ranks == ranks:
                self._turn = saved.turns[rank]
            else:
                self._turn = ceil_div(saved.turns[0] * saved.ranks - rank, ranks)
        elif saved.every_share and self.program.node.endless:
            self._take_turns(saved.every_share)
        elif saved.traced and self.program.node.divisible:
            # One rank alone can't begin a leg. Were its old lanes split, each new one would compute all of theirs.
            shares = saved.every_share
            self._shares = {lane: shares[number :: len(self._own)] for number, lane in enumerate(self._own)}
        else:
            self._shares = dict(zip(self._own, deal_shares(saved.every_share, len(self._own))))

    def _check_suits(self, saved: LaneCursor) -> None:
        rank = self.topology.rank
        ranks = self.topology.ranks
        if not saved.is_of_all_ranks and (saved.ranks != ranks or rank not in saved.turns):
            raise ValueError(
                f"The state holds the position of rank {min(saved.turns)} of {saved.ranks} alone, and this is rank "
                f"{rank} of {ranks}. Ranks advance differently because {self.program.uncounted or 'of a torch stage'}, "
                "so save state_dict(all_ranks=True), called on every rank, or use ArrowLoader(all_ranks=True)."
            )
        if self.program.ordered and (saved.lanes, saved.batch_size) != (self.lanes, item_rows(self._running)):
            raise ValueError(
                f"The state is for {saved.lanes} lanes (ranks times workers) and batches of {saved.batch_size}. "
                f"With ordered=True it needs the same, because {self.program.uncounted}."
            )

    def _take_turns(self, shares: list[LaneShare]) -> None:
        """For one rank's endless shares: each goes on as a lane, split so that its workers have as many."""
        total = math.lcm(len(shares), len(self._own))
        parts = [part for share in shares for part in deal_shares([share], total // len(shares))]
        self._split = total // len(self._own)
        self._shares = {lane: parts[lane // self.topology.ranks] for lane in self._own}
        if total > len(shares):
            warn(
                "The number of workers has changed, but the state has only this rank's position. So from now on each "
                f"row is computed {total // len(shares)} times, though it comes only once. To end that, save "
                "state_dict(all_ranks=True) and resume on another number of workers."
            )

    def advance(self, marks: list[Any], per_worker: bool) -> None:
        topology = self.topology
        turns = topology.workers - topology.worker if per_worker else 1
        for lane, left in marks:
            self._begun = True
            self._turn = lane // topology.ranks + turns
            if left is not None:
                self._latest[lane] = left

    def _shares_left(self) -> dict[int, list[LaneShare]]:
        shares = dict(self._shares)
        for lane, left in dict(self._latest).items():  # a copy, since another thread may be the one that advances
            if callable(left):
                left = left()
            shares[lane] = [LaneShare(*each) for each in left]
        return shares

    def _cursor(self) -> LaneCursor:
        turns = {self.topology.rank: self._turn % len(self._own)}
        shares = self._shares_left()
        return LaneCursor(self.lanes, self._first_size, self._traced, self.topology.ranks, turns, shares, self._split)

    def cursors(self) -> list[LegCursor]:
        return [*self._earlier, self._cursor()]

    def position(self) -> History | None:
        if not self._begun:
            return self.history.with_cursors(self._earlier)
        return self.history.with_cursors(self.cursors())

    def items(self, builder: BatchBuilder, run: PassContext, marks: list[Any] | None) -> Iterator[Any]:
        node = self._graph()
        if self.program.ordered:
            node = dealt(node, Deal(None, DealSpec(self.lanes, 1, self._first_size, drop_last=False)))
        node = left_by(self._earlier, node, run, self.program.has_whole_batches)
        first = self._turn + self.topology.worker
        own = self._own
        lanes = [own[turn % len(own)] for turn in range(first, first + len(own), self.topology.workers)]
        shares = self._shares_left()
        live = {lane: self._lane_items(node, shares[lane], builder, run) for lane in lanes}
        for lane in cycle(lanes):
            item, after, taken = next(live.get(lane, iter(())), (_NOTHING, None, 0))
            if after is None:
                live.pop(lane, None)
                if not live:
                    return
            if marks is not None:
                marks.append((lane, after and partial(_anchor, after, taken)))
            if item is not _NOTHING:
                yield item

    def _lane_items(
        self, node: Node, shares: list[LaneShare], builder: BatchBuilder, run: PassContext
    ) -> Iterator[tuple[Any, Any, int]]:
        batching = self.program.batching
        sizes = Sizes(item_rows(self._running), drop_last=bool(batching and batching.drop_last))
        reader = RowReader(shared_pieces(node, shares, partial(self._cursor().old_lane, run)))
        empty_in_a_row = 0
        for items, bounds, kept, after in builder.groups(reader, sizes, self._batch_key):
            if kept[-1]:
                empty_in_a_row = 0
            else:
                empty_in_a_row += len(bounds) - 1
                step = next(step for step in self.program.tail if not step.keeps_rows)
                check_progress(self.program.node, step, empty_in_a_row, sizes.size)
            each = iter(items)
            for number in range(1, len(bounds)):
                item = next(each) if kept[number] > kept[number - 1] else _NOTHING
                yield item, after, bounds[number]

    def _batch_key(self, end: Position) -> Key:
        share = end.anchor[0]
        key = share.lane, share.low, share.passed
        if self._earlier:
            return "resized", len(self._earlier), *key
        return key


def _anchor(after: Callable[[int], Position], taken: int) -> Any:
    return after(taken).anchor


def of_all_ranks(gathered: list[list[LegCursor]], done: list[bool]) -> list[LegCursor]:
    """The cursors of the whole job, from each rank's. A rank that is `done` has nothing left of the epoch."""
    *earlier, last = gathered[done.index(False)]
    turns: dict[int, int] = {}
    shares: dict[int, list[LaneShare]] = {}
    for cursors, is_done in zip(gathered, done):
        own = cast(LaneCursor, cursors[-1])
        turns |= own.turns
        shares |= own.shares
        if is_done:
            shares |= {lane: [] for lane in own.shares}
    return [*earlier, replace(cast(LaneCursor, last), turns=turns, shares=shares)]
