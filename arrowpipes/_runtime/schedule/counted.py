"""The schedule for counted rows: a deal into equal steps, in which one number is the position of all ranks."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, count, cycle, repeat
from operator import attrgetter
from typing import Any, cast

from ..._flow.lane import Lane, PassContext, Stop
from ..._flow.nodes.base import Node
from ..._flow.nodes.dealt import dealt
from ..._flow.nodes.leftovers import remainder_of_pass
from ..._flow.nodes.topped_up import topped_up
from ..._flow.pins import Pins
from ..._flow.positions import Position, RowReader, numbered
from ..._flow.program import Program
from ..._plan.deal import Deal, DealSpec, can_deal
from ..._plan.ranges import ceil_div
from ..._progress.cursors import CountedCursor, LegCursor, left_by
from ..._progress.history import History
from ..batches import BatchBuilder, Sizes
from ..host import Topology
from .base import Schedule, item_rows


class CountedSchedule(Schedule):
    """A process's part of a deal of counted rows."""

    def __init__(
        self, program: Program, topology: Topology, history: History | None, pins: Pins, equal_steps: bool
    ) -> None:
        super().__init__(program, topology, history, pins)
        self._equal_steps = equal_steps
        cursors = cast(list[CountedCursor], self.history.cursors)
        deals = []
        rows = self._running.node.length
        for cursor in cursors:
            deals.append(cursor.deal(rows, program.has_whole_batches))
            rows = deals[-1].rows_left(cursor.delivered)
        if not cursors or not self._can_go_on(deals[-1], cursors[-1].delivered):
            lanes, group, size, drop_last = self._spec(rows)
            cursors.append(CountedCursor(lanes, size, True, group, drop_last))
            deals.append(cursors[-1].deal(rows, program.has_whole_batches))
        *self._earlier, self._cursor = cursors
        *self._earlier_deals, self._deal = deals
        self._first_size = cursors[0].batch_size
        #: The batches of all ranks that had gone when this schedule began, and that have gone now.
        self._first = self._cursor.delivered
        self._delivered = self._first

    def _can_go_on(self, deal: Deal, delivered: int) -> bool:
        batching = self.program.batching
        wanted = self.lanes, item_rows(self._running), bool(batching and batching.drop_last)
        if (deal.spec.lanes, deal.spec.batch_size, deal.spec.drop_last) != wanted:
            return False
        if deal.rows is None or not (batching and self._equal_steps):
            return True
        return max(0, deal.batches - delivered) % self.topology.ranks == 0

    def _spec(self, rows: int | None) -> DealSpec:
        program = self.program
        batching = self.program.batching
        size = item_rows(self._running)
        if batching:
            group = program.placement.lanes or self.topology.ranks
        elif program.tensors:
            group = 1
        else:  # tables are spread over all lanes, so that every worker has some
            group = self.lanes
        spec = DealSpec(self.lanes, group, size, bool(batching and batching.drop_last))
        if program.has_whole_batches:
            if self._equal_steps or spec.drop_last:
                return spec
            return spec._replace(group=1)
        for option in (spec, spec._replace(group=self.topology.ranks)):
            if can_deal(rows, option):
                return option
        if not batching:
            return spec._replace(group=1, batch_size=1)
        if self._equal_steps:
            raise ValueError(
                f"{rows} rows can't give each of {self.topology.ranks} ranks the same number of batches of 1 to {size} "
                'rows. Pass drop_last=True or another batch size to arrow_batch, or use ArrowLoader(uneven="ignore").'
            )
        return spec._replace(group=1)

    @property
    def steps(self) -> int:
        return max(0, ceil_div(self._deal.batches - self._first - self.topology.rank, self.topology.ranks))

    def sizes(self) -> Iterator[int] | None:
        if self.program.has_whole_batches:
            return None
        deal = self._deal
        first = self._delivered + self.topology.rank
        ranks = self.topology.ranks
        if deal.rows is None:
            return repeat(deal.spec.batch_size)
        full = len(range(first, deal.full, ranks))
        return chain(repeat(deal.spec.batch_size, full), map(deal.size, count(first + full * ranks, ranks)))

    def advance(self, marks: list[Any], per_worker: bool) -> None:
        if per_worker:
            self._delivered += self.topology.processes
        else:
            self._delivered += self.topology.ranks

    def move(self, steps: int) -> int:
        ranks = self.topology.ranks
        steps = min(steps, max(0, ceil_div(self._deal.batches - self._delivered, ranks)))
        self._delivered += steps * ranks
        return steps

    def cursors(self) -> list[LegCursor]:
        return [*self._earlier, replace(self._cursor, delivered=self._delivered)]

    def position(self) -> History | None:
        if not self._delivered:
            return self.history.with_cursors(self._earlier)
        return self.history.with_cursors(self.cursors())

    def items(self, builder: BatchBuilder, run: PassContext, marks: list[Any] | None) -> Iterator[Any]:
        node = self._rows_left(run)
        first = self._first + self.topology.process
        first_batches = range(first, first + self.lanes, self.topology.processes)
        lanes = [self._lane_items(node, batch, builder, run) for batch in first_batches]
        if len(lanes) == 1:
            return lanes[0]
        # Lanes end in turn, so the first that has ended ends them all.
        return map(next, cycle(lanes))

    def _rows_left(self, run: PassContext) -> Node:
        """The rows that the last leg deals."""
        node = self._graph()
        whole_batches = self.program.has_whole_batches
        if not self.program.ordered:
            return self._cursor.standing(left_by(self._earlier, node, run, whole_batches), run, whole_batches)[0]
        # The earlier legs took the first rows.
        gone = [deal.rows_given(cursor.delivered) for deal, cursor in zip(self._earlier_deals, self._earlier)]
        if not whole_batches or node.endless:
            return dealt(node, self._deal, sum(gone))
        for deal, rows in zip(self._earlier_deals, gone):
            node = remainder_of_pass(topped_up(node, deal.rows, 1, run), [Stop(Lane(run), Position(None, rows))])
        return dealt(topped_up(node, self._deal.rows, 1, run), self._deal)

    def _lane_items(self, node: Node, batch: int, builder: BatchBuilder, run: PassContext) -> Iterator[Any]:
        """The items of one lane, from the global batch `batch` on."""
        deal = self._deal
        lane = batch % self.lanes
        full = max(0, ceil_div(deal.full - batch, self.lanes))
        short = [deal.size(each) for each in range(batch + full * self.lanes, deal.batches, self.lanes)]
        if not full and not short:
            return iter(())
        given = deal.given(lane, batch)
        reader = RowReader(numbered(node.rows(self._cursor.lane(deal, lane, run), given), given))
        resizes = len(self._earlier)
        sizes = Sizes(deal.spec.batch_size, full, short)
        groups = builder.groups(reader, sizes, lambda end: (resizes, lane, end.offset))
        return chain.from_iterable(map(attrgetter("items"), groups))
