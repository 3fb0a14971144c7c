"""What every node of the graph offers."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, TypeVar

import pyarrow as pa

from ..._arrow.kinds import byte_size
from ..._arrow.rows import Rows
from ..._plan import constants
from ..._plan.row_sets import FOREVER, RowSet
from ..._plan.seeds import Key
from ..._sources.base import Source
from ..._sources.views.sides import Side
from ..._util.cached import cached_property
from ..lane import Lane, LaneRows, PassContext, Stop
from ..positions import START, Position, PositionedRows, RowReader, numbered
from ..steps.base import Step
from ..tracer import SHARED_LANES, Refusal, Tracer

NodeT = TypeVar("NodeT", bound="Node")


@dataclass(frozen=True, eq=False)
class Node:
    """An immutable, picklable description of rows.

    A node is *counted* when each lane's rows can be numbered without reading any. Lanes can then be cut anywhere.
    A subclass defines `rows` for when it is counted and `uncounted_pieces` for when it is not, or `pieces` for both.
    """

    _: KW_ONLY
    #: What a run has settled for `size`.
    pinned_size: int | None = None
    #: How many resizes led to this copy. Lanes and windows are numbered afresh after each, so it goes into seeds.
    resizes: int = 0

    #: What was found out by running some rows. It holds for the copies that `with_children` makes, too.
    _LEARNT: ClassVar[tuple[str, ...]] = ("sampled",)

    # What the rows are.

    @property
    def children(self) -> Sequence[Node]:
        return ()

    @property
    def uncounted(self) -> str | None:
        """Why the rows can't be counted; None if they can."""
        return None

    @property
    def endless(self) -> bool:
        return False

    @property
    def length(self) -> int | None:
        """The number of rows; None if they are uncounted or endless."""
        return None

    @property
    def known_schema(self) -> pa.Schema | None:
        """The schema, unless it takes a call to the user's code to learn it."""
        return self.children[0].known_schema

    @property
    def schema(self) -> pa.Schema:
        return self.children[0].schema

    @property
    def steps(self) -> list[Step]:
        """Those that this node runs itself."""
        return []

    @property
    def keeps_rows_whole(self) -> bool:
        """Whether no stage up to this one cuts rows or joins them."""
        return all(step.keeps_rows or step.only_filters for each in self.walk() for step in each.steps)

    @property
    def fingerprints(self) -> list[str]:
        return [each for child in self.children for each in child.fingerprints]

    @property
    def source_numbers(self) -> list[int]:
        """Those of the sources under the node, once an edit has numbered them."""
        return [each for child in self.children for each in child.source_numbers]

    def walk(self) -> Iterator[Node]:
        yield self
        for child in self.children:
            yield from child.walk()

    # Giving them.

    def rows(self, lane: Lane, skip: int) -> Iterator[Rows]:
        return map(operator.attrgetter("rows"), self.pieces(lane, Position(None, skip)))

    def pieces(self, lane: Lane, position: Position) -> Iterator[PositionedRows]:
        if self.uncounted:
            return self.uncounted_pieces(lane, position)
        return numbered(self.rows(lane, position.offset), position.offset)

    def uncounted_pieces(self, lane: Lane, position: Position) -> Iterator[PositionedRows]:
        raise NotImplementedError

    def reader(self, lane: Lane, position: Position = START) -> RowReader:
        return RowReader(self.pieces(lane, position), position)

    def lane_key(self, lane: Lane) -> Key:
        """Tells a lane from the others, and from those before a resize."""
        if self.resizes:
            return "resized", self.resizes, lane.index
        return (lane.index,)

    # Estimates. The order of rows depends on them.

    @property
    def row_bytes(self) -> int:
        """A cheap estimate, which is a function of the data alone."""
        return max(child.row_bytes for child in self.children)

    @property
    def measured_row_bytes(self) -> int:
        """A better estimate, which may run stages on a few rows."""
        return max(child.measured_row_bytes for child in self.children)

    @property
    def extent(self) -> int | None:
        """About how many rows of the sources one pass draws on, counting an endless repeat once; None if unknown."""
        extents = [child.extent for child in self.children]
        return None if None in extents else sum(filter(None, extents))

    def estimate_size(self) -> int:
        return 0

    @cached_property
    def size(self) -> int:
        """The node's window, or what else its order takes from an estimate of a row's bytes; 0 if there is nothing."""
        return self.estimate_size() if self.pinned_size is None else self.pinned_size

    def sample_reader(self, epoch: int = 0) -> RowReader:
        """For a look at the first rows. They are unshuffled, and the same on every rank."""
        return self.reader(Lane(PassContext(epoch, shuffle=False, peeking=True, sampling=True)))

    def first_rows(self, most: int = constants.MEASURED_ROWS) -> Iterator[Rows]:
        """A few at a time."""
        reader = self.sample_reader()
        for _ in range(0, most, constants.MEASURED_ROWS):
            piece = reader.take(constants.MEASURED_ROWS)
            if piece is None:
                return
            yield piece.rows

    def sample(self) -> pa.Table | None:
        """The first few rows, unshuffled; None if there are none."""
        return next(map(Rows.table, self.first_rows()), None)

    @cached_property
    def sampled(self) -> tuple[pa.Schema, int] | None:
        """The schema and the mean row size of the sample."""
        sample = self.sample()
        return None if sample is None else (sample.schema, max(1, byte_size(sample) // sample.num_rows))

    # Other nodes that are made from it.

    def _child_fields(self, children: Sequence[Node]) -> dict[str, Any]:
        """The fields that hold these children."""
        return {}

    def with_children(self: NodeT, children: Sequence[Node], **changes: Any) -> NodeT:
        """The stage as it was planned, with its size and its seeds, over other children."""
        twin = replace(self, **self._child_fields(children), **changes)
        vars(twin).update((name, vars(self)[name]) for name in self._LEARNT if name in vars(self))
        return twin

    def over(self, *children: Node) -> Node:
        """The stage planned anew for other rows."""
        return replace(self, **self._child_fields(children))

    def over_changed(self, change: Callable[[Node], Node]) -> Node:
        """The same over what `change` makes of each child. The node itself, if that leaves them as they are."""
        children = list(map(change, self.children))
        if children == list(self.children):
            return self
        return self.over(*children)

    def with_shared_estimates(self) -> Node:
        """The same rows, with estimates that come out alike in every process."""
        children = [child.with_shared_estimates() for child in self.children]
        if all(map(operator.is_, children, self.children)):
            return self
        return self.with_children(children, pinned_size=None)

    def head(self, rows: int) -> Node | None:
        """The first rows as a node that reads no others, where that is possible."""
        return None

    def side(self, side: Side) -> Node:
        """The same stages over one side of a split of the sources' rows."""
        return self.over(*(child.side(side) for child in self.children))

    def with_spans(self) -> Node | None:
        """The same rows with the column that tells `arrow_labels` where documents lie; None if that can't be had."""
        return None

    # What is left after some lanes have stopped.

    @property
    def repeats(self) -> bool:
        """Whether the rows come in passes that a resize must keep."""
        return False

    @property
    def spreads(self) -> bool:
        """Whether it spreads neighbouring rows over the whole of each lane, which a resize must keep up."""
        return False

    @property
    def as_spread(self) -> Node:
        """What runs in its place under a default shuffle, if it can't hand that on to its children."""
        return self

    @property
    def stages(self) -> int:
        """How many stages it counts as, in the random keys of the nodes above it."""
        return 1

    @property
    def copied(self) -> list[Source]:
        """The sources that it reads from a decoded copy, unless their rows lie in place."""
        return []

    @property
    def divisible(self) -> bool:
        """Whether a stop can be followed down to counted rows, which new lanes share without computing any twice."""
        return not self.uncounted or all(child.divisible for child in self.children)

    def left(self, stops: Sequence[Stop]) -> Node:
        """The rows that the lanes did not deliver. `remainder` asks it of a node that repeats or can't be counted."""
        raise NotImplementedError

    def origins(self, parts: Sequence[LaneRows], whole: bool, tracer: Tracer) -> None:
        """Leads the tracer on from these rows of a counted node to those of its children that they are made of."""
        raise NotImplementedError

    def origins_after(self, stops: Sequence[Stop], whole: bool, tracer: Tracer) -> None:
        """The same for an uncounted node, and all the rows that follow the stops."""
        raise Refusal(SHARED_LANES)

    def latest_input(self, stop: Stop) -> tuple[Node, Stop]:
        """For an uncounted node: the child that the lane's latest row was made of, and the stop just after that."""
        raise Refusal(SHARED_LANES)

    def latest_row(self, stop: Stop) -> tuple[Node, Lane, int]:
        """The row of a counted node that the lane's latest row was made of."""
        if not self.uncounted:
            return self, stop.lane, stop.position.offset - 1
        child, inner = self.latest_input(stop)
        return child.latest_row(inner)

    def rows_from(self, lane: Lane, first: int) -> LaneRows:
        """For a counted node."""
        return LaneRows(lane, RowSet.span(first, self.rows_in(lane)))

    def rows_in(self, lane: Lane) -> int:
        """How many rows of a counted node the lane has; FOREVER if they don't end."""
        if self.length is None:
            return FOREVER
        return lane.size_of(self.length)


@dataclass(frozen=True, eq=False)
class Unary(Node):
    """A node with one child."""

    child: Node

    @property
    def children(self) -> Sequence[Node]:
        return (self.child,)

    def _child_fields(self, children: Sequence[Node]) -> dict[str, Any]:
        return {"child": children[0]}


@dataclass(frozen=True, eq=False)
class Following(Unary):
    """A node that can be counted if its child can, and ends if that does."""

    @property
    def uncounted(self) -> str | None:
        return self.child.uncounted

    @property
    def endless(self) -> bool:
        return self.child.endless

    def inner(self, lane: Lane) -> Lane:
        """The lane that the child is asked for."""
        return lane


@dataclass(frozen=True, eq=False)
class RowForRow(Following):
    """A node that has a row for each of its child's, at the same position."""

    @property
    def length(self) -> int | None:
        return None if self.uncounted else self.child.length

    @property
    def repeats(self) -> bool:
        return self.child.repeats

    def inner_stops(self, stops: Sequence[Stop]) -> list[Stop]:
        return [Stop(self.inner(lane), position) for lane, position in stops]

    def origins(self, parts: Sequence[LaneRows], whole: bool, tracer: Tracer) -> None:
        tracer.follow(self.child, [LaneRows(self.inner(lane), rows) for lane, rows in parts], whole)

    def origins_after(self, stops: Sequence[Stop], whole: bool, tracer: Tracer) -> None:
        tracer.follow_stops(self.child, self.inner_stops(stops), whole)

    def latest_input(self, stop: Stop) -> tuple[Node, Stop]:
        return self.child, Stop(self.inner(stop.lane), stop.position)
