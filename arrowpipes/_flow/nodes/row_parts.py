"""What is left of the rows that a step had cut when its lanes stopped, such as a packer's documents."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..._arrow.rows import Rows
from ..._plan.row_sets import RowSet
from ..lane import Lane, LaneRows, Stop
from ..positions import Position
from ..steps.base import Step
from ..tracer import Tracer
from .base import Unary


@dataclass(frozen=True, eq=False)
class RowParts(Unary):
    """Parts of a counted child's rows, as `step` cuts them."""

    #: [parts, 3]: the child's row, which ascends, the first item and the end.
    parts: np.ndarray
    step: Step

    @property
    def length(self) -> int:
        return len(self.parts)

    @property
    def schema(self) -> pa.Schema:
        return self.step.cut_schema(self.child.schema)

    @property
    def known_schema(self) -> pa.Schema | None:
        known = self.child.known_schema
        return None if known is None else self.step.cut_schema(known)

    def rows(self, lane: Lane, skip: int) -> Iterator[Rows]:
        start, stop = lane.span_of(self.length)
        parts = self.parts[start + skip : stop]
        if not len(parts):
            return
        first = int(parts[0, 0])
        for rows in self.child.rows(Lane(lane.run, span=(first, int(parts[-1, 0]) + 1)), 0):
            own = parts[slice(*parts[:, 0].searchsorted([first, first + len(rows)]))]
            yield self.step.cut(rows.take(own[:, 0] - first), own[:, 1:])
            first += len(rows)

    def origins(self, parts: Sequence[LaneRows], whole: bool, tracer: Tracer) -> None:
        for part in parts:
            for row, start, stop in self.parts[part.in_node(self.length).numbers()].tolist():
                tracer.follow_part(self.child, Lane(part.lane.run), row, start, stop)


class LatestRow(NamedTuple):
    """The last row that a lane took before it stopped."""

    stop: Stop
    #: An earlier position of that lane, and how many rows lie between the two.
    earlier: Position
    rows: int


@dataclass(frozen=True, eq=False)
class LatestRows(Unary):
    """A row of each of some lanes of an uncounted child."""

    latest: Sequence[LatestRow]

    @property
    def length(self) -> int:
        return len(self.latest)

    def rows(self, lane: Lane, skip: int) -> Iterator[Rows]:
        start, stop = lane.span_of(self.length)
        for old, earlier, count in self.latest[start + skip : stop]:
            piece = self.child.reader(old.lane, earlier).take(count)
            assert piece
            yield piece.rows.slice(count - 1).compact()

    def origins(self, parts: Sequence[LaneRows], whole: bool, tracer: Tracer) -> None:
        for part in parts:
            for number in part.in_node(self.length).numbers().tolist():
                node, lane, row = self.child.latest_row(self.latest[number].stop)
                tracer.follow(node, [LaneRows(lane, RowSet.span(row, row + 1))], whole=False)
