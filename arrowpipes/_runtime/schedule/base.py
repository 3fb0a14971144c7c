"""What the two kinds of schedule share. A schedule says which rows this process yields, and how far it has come."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

from ..._flow.lane import PassContext
from ..._flow.nodes.base import Node
from ..._flow.pins import Pins, graph_of, settled
from ..._flow.program import Program
from ..._plan import constants
from ..._progress.cursors import LegCursor
from ..._progress.history import History
from ..._util.cached import cached_property
from ..batches import BatchBuilder
from ..host import Topology


def item_rows(program: Program) -> int:
    """How many rows an item has at most: a batch, a row, or a table of a convenient size."""
    if program.batching:
        return program.batching.size
    if program.tensors:
        return 1
    return constants.TABLE.rows(program.node.row_bytes)


class Schedule(ABC):
    """A process's part of an epoch. It comes out alike in a worker and in the process that receives its items."""

    def __init__(self, program: Program, topology: Topology, history: History | None, pins: Pins) -> None:
        self.program = program
        self.topology = topology
        self.history = history or History()
        self.lanes = topology.lanes(program.placement)
        #: The program for the whole epoch, and that for its rest.
        self._whole = self.history.substitute or program
        self._running = self.history.program or self._whole
        cursors = self.history.cursors
        if cursors:
            self._given_pins = pins
            #: The batch size with which the epoch began, which `bucket_by` keeps.
            self._first_size = cursors[0].batch_size
        else:
            self._given_pins = pins._replace(bucket_window=0)
            self._first_size = item_rows(self._running)

    @cached_property
    def pins(self) -> Pins:
        """What was estimated for the program. The first use may call the user's functions."""
        topology = self.topology
        # Outside a worker, a rank estimates for all of its workers.
        estimating = topology.processes if topology.in_worker else topology.ranks
        return settled(self._whole, self._given_pins, self._first_size, alone=estimating == 1)

    def _graph(self) -> Node:
        """The rows that the first of the history's cursors dealt."""
        if self.history.program:
            return graph_of(self.history.program, Pins(bucket_window=self.pins.bucket_window), self._first_size)
        return graph_of(self._whole, self.pins, self._first_size)

    @property
    def steps(self) -> int | None:
        """How many items this rank has yet to get; None if that can't be told."""
        return None

    def sizes(self) -> Iterator[int] | None:
        """The rows of each item that this rank has yet to get; None if that can't be told."""
        return None

    @abstractmethod
    def items(self, builder: BatchBuilder, run: PassContext, marks: list[Any] | None) -> Iterator[Any]:
        """This process's items. What `advance` needs to hear is appended to `marks` as they are made."""

    @abstractmethod
    def advance(self, marks: list[Any], per_worker: bool) -> None:
        """Notes that an item was delivered: by this worker, or by the whole rank."""

    @abstractmethod
    def cursors(self) -> list[LegCursor]:
        """Those of the history, and last that of this topology, even if it has taken no step."""

    @abstractmethod
    def position(self) -> History | None:
        """The history from which a new schedule goes on; None at the beginning."""

    def move(self, steps: int) -> int:
        """Moves the position by so many steps, reading nothing, as far as it can. Returns how far that was."""
        return 0
