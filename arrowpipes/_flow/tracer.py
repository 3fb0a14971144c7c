"""Following the rows that lanes have left back to the sources. It reads nothing."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from .._plan.open_pools import PoolRows
from .._plan.ranges import dealt_below
from .._plan.row_sets import FOREVER, NO_ROWS, RowSet
from .lane import Lane, LaneRows, Stop
from .positions import Position

if TYPE_CHECKING:
    from typing import Protocol

    class Traced(Protocol):
        """What a tracer asks of a node."""

        @property
        def length(self) -> int | None: ...

        @property
        def uncounted(self) -> str | None: ...

        def rows_from(self, lane: Lane, first: int) -> LaneRows: ...

        def origins(self, parts: Sequence[LaneRows], whole: bool, tracer: Tracer) -> None: ...

        def origins_after(self, stops: Sequence[Stop], whole: bool, tracer: Tracer) -> None: ...


T = TypeVar("T")

LOST_PLACE = "some workers have finished their part of a mix, so their place in its endless pipes is lost"
SHARED_LANES = (
    "workers are still finishing the rows that others had begun before the last resize. Save again some steps later, "
    "or after the epoch"
)
UNTOLD = "the state does not say which rows a filter or packer had used. Take a step on every worker, and save again"


class Refusal(ValueError):
    """Says why it can't be told exactly which rows are left."""


class RowPart(NamedTuple):
    """Items `start` to `stop` of a row of a source, such as the tokens of a document that a packer has cut."""

    source: int
    row: int
    start: int
    #: FOREVER stands for the row's end.
    stop: int


class PoolsLeft(NamedTuple):
    """Rows of a source's pass, by the pools that they lie in."""

    source: int
    number: int
    #: Whether they are numbered among those that the last edit had left.
    among_left: bool
    rows: PoolRows


class BatchShare(NamedTuple):
    """One of some nearly equal parts of a batch."""

    part: int
    parts: int


class Tracer:
    """Collects the rows of the sources that it is led to.

    A call is *whole* if it has every lane, each with all that it has left. Only then do the passes show that no lane
    has begun, and the rows that a mix would never have drawn.
    """

    def __init__(self, plans: dict[Any, Any] | None = None) -> None:
        #: By source and pass.
        self.rows: defaultdict[tuple[int, int], list[RowSet]] = defaultdict(list)
        self.parts: list[RowPart] = []
        self.pools: list[PoolsLeft] = []
        #: For each source under a repeat, the first pass that is left whole.
        self.untouched: dict[int, int] = {}
        #: The sources of which it is known what a mix that ends early has not drawn.
        self.accounted: set[int] = set()
        #: For the outermost mix: where its lanes would end or go on without a gap, and the rows left before that.
        self.mix_end = 0
        self.mix_left = 0
        #: While a part of one batch is followed: how it was split off, the first split first.
        self.shares: tuple[BatchShare, ...] = ()
        self._plans = {} if plans is None else plans

    def follow(self, node: Traced, parts: Sequence[LaneRows], whole: bool) -> None:
        """Collects what these rows of a counted node are made of."""
        if node.length != 0 and parts:
            node.origins(parts, whole, self)

    def follow_stops(self, node: Traced, stops: Sequence[Stop], whole: bool) -> None:
        """Collects all that the lanes have yet to deliver."""
        if not node.uncounted:
            self.follow(node, [node.rows_from(lane, position.offset) for lane, position in stops], whole)
        elif stops:
            node.origins_after(stops, whole, self)

    def follow_until(self, node: Traced, stop: Stop, end: Position, in_order: bool) -> None:
        """Collects what one lane has yet to deliver before `end`: all that it has left, less what it leaves there.

        `in_order` says that the parts of a row go in their order, so that those which are left reach its end.
        """
        last = Stop(stop.lane, end)
        now = _CountedRowsLeft(node, [stop, last])  # with both, it shows all passes that have begun by the end
        later = _CountedRowsLeft(node, [last])
        for counted, (lane, rows) in now.found:
            rows = rows.minus(later.rows_of(counted, lane))
            for row, items in later.items_of(counted, lane).items():
                if rows.between(row, row + 1):  # it is whole now, and cut by then
                    rows = rows.minus(RowSet.span(row, row + 1))
                    size = int(items.stops[-1]) if in_order else FOREVER
                    now.follow_part(counted, lane, row, 0, size)
            if rows:
                self.follow(counted, [LaneRows(lane, rows)], whole=False)
        for counted, lane, row, items in now.cut:
            items = items.minus(later.items_of(counted, lane)[row])
            for first, after_last in items.edges().reshape(-1, 2).tolist():
                self.follow_part(counted, lane, row, first, after_last)

    def follow_part(self, node: Traced, lane: Lane, row: int, start: int, stop: int) -> None:
        """Collects items `start` to `stop` of a row of a counted node, which may itself be a part of a row."""
        one = Tracer(self._plans)
        one.follow(node, [LaneRows(lane, RowSet.span(row, row + 1))], whole=False)
        found = [RowPart(source, int(rows[0].starts[0]), 0, FOREVER) for (source, _), rows in one.rows.items()]
        found += [RowPart(left.source, int(left.rows.rows().starts[0]), 0, FOREVER) for left in one.pools]
        (outer,) = found + one.parts
        self.parts.append(outer._replace(start=outer.start + start, stop=min(outer.stop, outer.start + stop)))

    def within(self, share: BatchShare) -> Tracer:
        """A tracer for that part of a batch, which collects into the same rows."""
        inner = copy.copy(self)
        inner.shares = (share, *self.shares)
        return inner

    def of_batch(self, members: range) -> range:
        """Those of a batch's members that are being followed."""
        for part, parts in self.shares:
            members = members[dealt_below(len(members), part, parts) : dealt_below(len(members), part + 1, parts)]
        return members

    def note_untouched(self, sources: Sequence[int], number: int) -> None:
        for source in sources:
            self.untouched[source] = min(number, self.untouched.get(source, number))

    def planned(self, node: Traced, name: Hashable, make: Callable[[], T]) -> T:
        """The node's latest plan is kept: parts of rows are followed one by one, and those of a lane share theirs."""
        if node not in self._plans or self._plans[node][0] != name:
            self._plans[node] = name, make()
        return self._plans[node][1]


class _CountedRowsLeft(Tracer):
    """What some stops leave of the highest counted nodes. It follows them no further."""

    def __init__(self, node: Traced, stops: Sequence[Stop]) -> None:
        super().__init__()
        self.found: list[tuple[Traced, LaneRows]] = []
        #: Each part that is left: its node, its lane, its row and its items.
        self.cut: list[tuple[Traced, Lane, int, RowSet]] = []
        self.follow_stops(node, stops, whole=True)

    def follow(self, node: Traced, parts: Sequence[LaneRows], whole: bool) -> None:
        self.found += [(node, part) for part in parts]

    def follow_part(self, node: Traced, lane: Lane, row: int, start: int, stop: int) -> None:
        self.cut.append((node, lane, row, RowSet.span(start, stop)))

    def rows_of(self, node: Traced, lane: Lane) -> RowSet:
        return RowSet.union(part.rows for other, part in self.found if other is node and part.lane == lane)

    def items_of(self, node: Traced, lane: Lane) -> dict[int, RowSet]:
        """By row, what is left of those that were cut."""
        found: defaultdict[int, RowSet] = defaultdict(lambda: NO_ROWS)
        for other, other_lane, row, items in self.cut:
            if other is node and other_lane == lane:
                found[row] = RowSet.union([found[row], items])
        return found
