"""What a node is told when it is asked for rows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from itertools import pairwise
from typing import Any, NamedTuple

from .._arrow.memory import Allocate, heap
from .._formats.ipc.watch import MapWatch
from .._plan.order import Order
from .._plan.ranges import dealt_below
from .._plan.row_sets import RowSet
from .._plan.seeds import Key
from .._util import meters
from .._util.cached import cached_property
from .._util.memory_cache import MemoryCache
from .._util.threads import NETWORK_THREADS, Pool
from .._util.warn import warn
from .positions import Position


def warn_of_failures(count: int, first: str) -> None:
    warn(first + (f" {count:,} failed here in all." if count > 1 else ""))


@dataclass
class PassContext:
    """One pass in one process."""

    epoch: int = 0
    shuffle: bool = True
    pool: Pool = field(default_factory=lambda: Pool(0))
    #: Memory for a step's results. After the batcher it is the batches' own, which spares them a copy.
    allocate: Allocate = heap
    #: For random access: what steps draw from beside the epoch, which still chooses the rows.
    draws: int | None = None
    #: Only the first rows are wanted, and a one-shot iterator must not lose them.
    peeking: bool = False
    #: Any few rows will do, so windows may be smaller than in a real pass.
    sampling: bool = False
    #: Told how many values failed to decode, and where the first was.
    on_failure: Callable[[int, str], None] = warn_of_failures
    #: Runs the work of a stage. It takes the stage's label, the work, and perhaps a function that names its rows.
    timed: Callable[..., Any] = meters.timed
    meter: meters.Meter = field(default_factory=meters.Meter)
    #: For each step that skips rows: how many have failed, and how many it has tried.
    tallies: dict[object, list[int]] = field(default_factory=dict)
    #: The files that the pass has mapped.
    maps: MapWatch = field(default_factory=MapWatch)
    #: The decoded copies that last for one pass of a source, each with that pass's key.
    copies: dict[Any, tuple[Key, Any]] = field(default_factory=dict)
    #: The windows that steps have made for interleaved lanes.
    windows: MemoryCache = field(default_factory=MemoryCache)

    @cached_property
    def network(self) -> Pool:
        return Pool(0 if self.peeking else NETWORK_THREADS)

    def close(self) -> None:
        self.pool.close()
        self.network.close()
        self.copies.clear()
        for key in list(self.windows.entries):
            self.windows.forget(key)


class Scatter(NamedTuple):
    """What a shuffler asks of the sources under it."""

    #: The rows that each of its windows takes.
    window: int
    seed: int
    order: Order
    #: For the default shuffle, which sources carry out themselves: the part of the job's rows that this one gives.
    share: Fraction | None = None


@dataclass(frozen=True)
class Lane:
    """Lane `index` of `count`."""

    run: PassContext
    index: int = 0
    count: int = 1
    #: The lane's range of a counted node's rows; None for an even share.
    span: tuple[int, int] | None = None
    #: The branches and passes that led here, which make seeds differ.
    path: Key = ()
    scatter: Scatter | None = None
    #: How many branches of mixes share the process's memory, this one included.
    sharing: int = 1
    #: How far through their rows the sources start, in a mix that would otherwise never reach their last ones.
    turn: Fraction = Fraction(0)
    #: Whether its rows are asked for in parts, in turn with those of other lanes.
    interleaved: bool = False
    #: Whether only a run of its rows is wanted, so that a network should not be read far ahead.
    brief: bool = False
    #: For a lane that has stopped: whether its position is followed down to counted rows, wherever that can be done.
    traced: bool = True

    @property
    def repeating(self) -> bool:
        """Whether this is a second or later pass of a repeat or a mix."""
        return self.pass_number > 0

    @property
    def pass_number(self) -> int:
        """The sum over the repeats on its way."""
        return sum(int(number) for part, number in pairwise(self.path) if part == "pass")

    @property
    def is_spread(self) -> bool:
        """Whether a default shuffle asks for its rows."""
        return bool(self.scatter and self.scatter.share)

    @property
    def in_mix(self) -> bool:
        return "branch" in self.path

    def span_of(self, rows: int) -> tuple[int, int]:
        return self.span or (dealt_below(rows, self.index, self.count), dealt_below(rows, self.index + 1, self.count))

    def runs_of(self, rows: int, skip: int) -> list[tuple[int, int]]:
        """The lane's span from its row `skip` on, moved by `turn`. It is in two runs if it goes round the end."""
        start, stop = (edge + int(self.turn * rows) for edge in self.span_of(rows))
        start += skip
        runs = [(start, min(stop, rows)), (max(start, rows) - rows, stop - rows)]
        return [(first, end) for first, end in runs if first < end]

    def size_of(self, rows: int) -> int:
        start, stop = self.span_of(rows)
        return stop - start

    def key(self, *parts: int | str) -> Key:
        """A key that all lanes share."""
        return (self.run.epoch, *self.path, *parts)

    def draw_key(self, *parts: int | str) -> Key:
        """The same for what a step draws."""
        return self.key(*parts) if self.run.draws is None else self.key(*parts, self.run.draws)

    def into(self, *parts: int | str, **changes: Any) -> Lane:
        return replace(self, path=(*self.path, *parts), **changes)


class Stop(NamedTuple):
    """Where a lane stood when the run was resized or edited."""

    lane: Lane
    position: Position


def are_all_lanes(stops: Sequence[Stop]) -> bool:
    """Lanes that have ended may be left out of a list of stops."""
    return bool(stops) and len(stops) >= stops[0].lane.count


class LaneRows(NamedTuple):
    """Some of a lane's rows of a counted node, by their numbers in the lane."""

    lane: Lane
    rows: RowSet

    def in_node(self, length: int) -> RowSet:
        """The same by their numbers in a node of that length."""
        return self.rows.shifted(self.lane.span_of(length)[0])

    def turned(self, length: int) -> RowSet:
        """The same for a node that gives its rows by `runs_of`."""
        rows = self.in_node(length).shifted(int(self.lane.turn * length))
        return RowSet.union([rows.between(length, 2 * length), rows.between(0, length)])
