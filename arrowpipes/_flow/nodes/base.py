"""What every node of the graph offers."""

from __future__ import annotations

import copy
import operator
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeVar

import pyarrow as pa

from ..._arrow.kinds import byte_size
from ..._arrow.rows import Rows
from ..._plan import constants
from ..._plan.seeds import Key
from ..._plan.split import Split
from ..._util.cached import cached_property
from ..lane import Lane, PassContext
from ..positions import START, Position, PositionedRows, RowReader, numbered
from ..steps.base import Step

NodeT = TypeVar("NodeT", bound="Node")


class Stop(NamedTuple):
    """Where a lane stood when the run was resized."""

    lane: Lane
    position: Position


class Node:
    """An immutable, picklable description. A subclass defines `rows` if it is counted, and else `pieces`.

    A node is *counted* when each lane's rows can be numbered without reading any. Lanes can then be cut anywhere.
    """

    children: Sequence[Node] = ()
    #: Why the rows can't be counted; None if they can.
    uncounted: str | None = None
    endless = False
    #: The number of rows; None if they are uncounted or endless.
    length: int | None = None
    #: Whether the rows come in passes that a resize must keep. Such a node defines `continued`.
    repeats = False
    #: How many resizes led to this copy. Lanes and windows are numbered afresh after each, so it goes into seeds.
    resizes = 0
    #: For a node that reads a source: which of the chain's that is, once an edit has numbered them.
    source_number = 0

    def rows(self, lane: Lane, skip: int) -> Iterator[Rows]:
        return map(operator.attrgetter("rows"), self.pieces(lane, Position(None, skip)))

    def pieces(self, lane: Lane, position: Position) -> Iterator[PositionedRows]:
        return numbered(self.rows(lane, position.offset), position.offset)

    def reader(self, lane: Lane, position: Position = START) -> RowReader:
        return RowReader(self.pieces(lane, position), position)

    @property
    def known_schema(self) -> pa.Schema | None:
        """The schema, unless it takes a call to the user's code to learn it."""
        return self.children[0].known_schema

    @property
    def schema(self) -> pa.Schema:
        return self.children[0].schema

    @property
    def row_bytes(self) -> int:
        """A cheap estimate. Order depends on it, so it is a function of the data alone."""
        return max(child.row_bytes for child in self.children)

    @property
    def measured_row_bytes(self) -> int:
        """A better estimate, which may run stages on a few rows."""
        return max(child.measured_row_bytes for child in self.children)

    def estimate_size(self) -> int:
        """The node's window, or what else its order takes from an estimate of a row's bytes; 0 if there is nothing."""
        return 0

    @cached_property
    def size(self) -> int:
        """The estimate, made once."""
        return self.estimate_size()

    @property
    def extent(self) -> int | None:
        """About how many rows of the sources one pass draws on, counting an endless repeat once; None if unknown."""
        extents = [child.extent for child in self.children]
        return None if None in extents else sum(filter(None, extents))

    @property
    def steps(self) -> list[Step]:
        """Those that this node runs itself."""
        return []

    @property
    def fingerprints(self) -> list[str]:
        return [each for child in self.children for each in child.fingerprints]

    def head(self, rows: int) -> Node | None:
        """The first rows as a node that reads no others, where that is possible."""
        return None

    def side(self, split: Split) -> Node:
        """The same stages over one side of a split of the sources' rows."""
        raise NotImplementedError

    def with_spans(self) -> Node | None:
        """The same rows with the column that tells `arrow_labels` where documents lie; None if that can't be had."""
        return None

    def continued(self, stops: Sequence[Stop]) -> Node:
        """The rows that the stopped lanes did not deliver, for any number of new lanes, a pass at a time."""
        raise NotImplementedError

    def resized(self: NodeT, children: Sequence[Node]) -> NodeT:
        """A copy over what is left of the children, with the sizes and seeds of the original."""
        resized = copy.copy(self)
        resized.children, resized.size, resized.resizes = children, self.size, self.resizes + 1
        return resized

    def afresh(self: NodeT, children: Sequence[Node]) -> NodeT:
        """A copy over other children, which estimates its size again."""
        twin = copy.copy(self)
        twin.children = children
        vars(twin).pop("size", None)
        return twin

    def agreeing(self) -> Node:
        """The same rows, with estimates that come out alike in every process."""
        children = [child.agreeing() for child in self.children]
        return self if all(map(operator.is_, children, self.children)) else self.afresh(children)

    def lane_key(self, lane: Lane) -> Key:
        """Tells a lane from the others, and from those before a resize."""
        return ("resized", self.resizes, lane.index) if self.resizes else (lane.index,)

    def walk(self) -> Iterator[Node]:
        yield self
        for child in self.children:
            yield from child.walk()

    def sample(self) -> pa.Table | None:
        """The first few rows, unshuffled; None if there are none."""
        piece = self.reader(Lane(PassContext(shuffle=False, peeking=True, sampling=True))).take(constants.MEASURED_ROWS)
        return None if piece is None else piece.rows.table()

    @cached_property
    def sampled(self) -> tuple[pa.Schema, int] | None:
        """The schema and the mean row size of the sample."""
        sample = self.sample()
        return None if sample is None else (sample.schema, max(1, byte_size(sample) // sample.num_rows))
