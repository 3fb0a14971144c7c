"""The node that runs a step, a window at a time. A window's output depends only on where it starts."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from operator import attrgetter
from typing import ClassVar, NamedTuple

import numpy as np
import pyarrow as pa

from ..._arrow.kinds import byte_size
from ..._arrow.rows import Rows
from ..._plan import constants
from ..._plan.ranges import even_size
from ..._plan.row_sets import RowSet
from ..._plan.seeds import Key
from ..._plan.shares import LaneShare
from ..._plan.used import Trace, Used
from ..._util.cached import cached_property
from ..._util.warn import warn
from ..lane import Lane, LaneRows, PassContext, Stop
from ..positions import START, Position, PositionedRows, anchored, numbered
from ..steps.base import Step
from ..tracer import UNTOLD, Refusal, Tracer
from .base import Node, RowForRow
from .in_sequence import after_leftovers
from .leftovers import OldLane, RowsLeft, is_spread, remainder
from .row_parts import LatestRow, LatestRows, RowParts
from .windows_left import BegunWindows, WholeWindowsLeft, WindowsLeft

#: An endless pipe is given up after so many passes, and at least so many windows, that all came out empty.
_EMPTY_PASSES = 8
_EMPTY_WINDOWS = 1000
#: How often rows that differ from call to call must come out at one size, for that size to be trusted.
_MEASURINGS = 4


def check_progress(node: Node, step: Step, empty: int, window: int) -> None:
    """Raises if `step`, whose last `empty` windows came out empty, would run on an endless node for ever."""
    if node.endless and empty > _EMPTY_WINDOWS and 0 < _EMPTY_PASSES * (node.extent or 0) < empty * window:
        raise ValueError(f"{step.label} has kept none of the last {empty * window:,} rows of an endless pipe.")


class WindowAnchor(NamedTuple):
    number: int = 0
    #: The child's position at the window's start.
    upstream: Position = START
    #: An uncounted child's position at the window's end, where a resize may need it.
    reached: Position | None = None
    #: What the rows that have gone were made of, so that the window need not be made again.
    used: Used | None = None
    #: The child's position after the last row that they used, which may lie in the window before.
    last_used: Position | None = None
    #: How many rows the window gave, by which a mix tells how far the lane has come.
    made: int = 0

    @classmethod
    def of(cls, position: Position) -> WindowAnchor:
        """The position may have been loaded from JSON."""
        number, upstream, reached, used, last_used, made = cls(*position.anchor or ())
        return cls(
            number,
            Position(*upstream),
            reached and Position(*reached),
            Used(*used) if used and position.offset else None,
            last_used and Position(*last_used),
            made,
        )


class _Input(NamedTuple):
    """What a stopped lane has left of a step's child."""

    #: All rows from here on.
    stop: Stop
    #: For a counted child: the rows before that which have not been begun.
    waiting: RowSet
    #: (row of the window, first item, end) for the rows that were cut.
    parts: Sequence[Sequence[int]]
    window: WindowAnchor


@dataclass(frozen=True, eq=False)
class Windowed(RowForRow):
    """Runs a step on its child's rows."""

    step: Step
    #: The rows in a window, where the step is not to choose.
    given_window: int | None = None
    _: KW_ONLY
    #: How many nodes lay under it when the chain was built, which makes the seeds of stages differ.
    depth: int = 0
    #: Whether other processes measure its rows too, and must find the same size.
    must_agree: bool = False

    #: Whether a counted lane is cut into equal windows, so that no small one is left at its end.
    even: ClassVar[bool] = True
    #: Whether rows leave in the order they came.
    ordered: ClassVar[bool] = True
    #: Whether its windows must begin where batches do.
    aligned: ClassVar[bool] = False
    _LEARNT = ("sampled", "_measures_alike")

    def __post_init__(self) -> None:
        if not self.depth:
            object.__setattr__(self, "depth", sum(node.stages for node in self.child.walk()))
        _ = self.known_schema  # the step raises if it doesn't suit the columns

    @cached_property
    def uncounted(self) -> str | None:
        if self.child.uncounted or self.step.keeps_rows:
            return self.child.uncounted
        return f"{self.step.label} changes the number of rows"

    @property
    def steps(self) -> list[Step]:
        return [self.step]

    @cached_property
    def known_schema(self) -> pa.Schema | None:
        given = self.child.known_schema
        if given is None:
            return self.step.fixed_schema
        return self.step.schema(given)

    @cached_property
    def schema(self) -> pa.Schema:
        if self.known_schema is not None:
            return self.known_schema
        if not self.step.opaque:
            told = self.step.schema(self.child.schema)
            if told is not None:
                return told
        if self.sampled:
            return self.sampled[0]
        return self.step.apply(Rows.of(self.child.schema.empty_table()), (), PassContext()).schema

    # Estimates.

    @property
    def _runs_users_code(self) -> bool:
        return any(isinstance(node, Windowed) and node.step.opaque for node in self.walk())

    @property
    def row_bytes(self) -> int:
        if self.step.resizes and self.step.slow and not self._runs_users_code:
            return self.measured_row_bytes
        return self.child.row_bytes

    @property
    def measured_row_bytes(self) -> int:
        if self.step.resizes and self.sampled and (not self.must_agree or self._measures_alike):
            return self.sampled[1]
        return self.child.measured_row_bytes

    def with_shared_estimates(self) -> Node:
        if not self._runs_users_code:
            return self
        return self.with_children([self.child.with_shared_estimates()], pinned_size=None, must_agree=True)

    @cached_property
    def _measures_alike(self) -> bool:
        """Whether the same rows always come out at the same size. An unseeded function's may not."""
        first = self.sample()
        for _ in range(_MEASURINGS):
            again = self.sample()
            if first is None or again is None or again.equals(first):
                return True
            if byte_size(again) != byte_size(first):
                warn(
                    f"The rows of {self.step.label} vary in size from call to call, so processes would not agree on "
                    "windows in bytes, and these are sized by the rows that go into it. Draw random numbers from the "
                    "function's rng argument, or give arrow_shuffle a number of rows."
                )
                return False
        return True

    def window(self) -> int | None:
        return self.given_window or self.step.window(self.child.row_bytes)

    def estimate_size(self) -> int:
        window = self.window() or 0
        if window and self.endless:  # more would only hold the same rows again
            window = min(window, max(self.child.extent or window, constants.MEASURED_ROWS))
        return window

    # Other nodes that are made from it.

    def over(self, *children: Node) -> Node:
        return replace(self, child=children[0], depth=0)

    def head(self, rows: int) -> Node | None:
        child = self.child.head(rows) if self.ordered and self.step.keeps_rows else None
        return child and self.over(child)

    def with_spans(self) -> Node | None:
        step = self.step.with_spans() if self.ordered else self.step  # one that reorders rows keeps every column
        if step is None:
            return None
        child = self.child if step.makes_spans else self.child.with_spans()
        return child and replace(self, child=child, step=step, depth=0)

    # Giving rows.

    def is_idle(self, lane: Lane) -> bool:
        """Whether rows pass through with their positions."""
        return not self.size

    def upstream(self, lane: Lane, window: int) -> Lane:
        return lane

    def windows_of(self, lane: Lane) -> tuple[Lane, int]:
        """The lane that the child is asked for, and how many of its rows make a window."""
        window = min(self.size, constants.MEASURED_WINDOW) if lane.run.sampling else self.size
        source = self.upstream(lane, window)
        if self.child.length is not None and self.even:
            window = even_size(lane.size_of(self.child.length), window)
        return source, window

    def window_key(self, lane: Lane, number: int) -> Key:
        key_of = lane.draw_key if self.ordered else lane.key
        return key_of(self.depth, *self.lane_key(lane), number)

    def pieces(self, lane: Lane, position: Position) -> Iterator[PositionedRows]:
        if not self.size:
            return map(partial(self._at_once, lane), self.child.pieces(lane, position))
        if self.length is not None and position.offset >= lane.size_of(self.length):
            return iter(())
        make = self._kept_windows if lane.interleaved else self._windows
        windows = make(lane, *self._place(Stop(lane, position)))
        if self.uncounted:
            return windows
        return numbered(map(attrgetter("rows"), windows), position.offset)

    def _place(self, stop: Stop) -> tuple[WindowAnchor, int]:
        """The window that a lane stands in, and how many of its rows have gone."""
        if self.uncounted:
            return WindowAnchor.of(stop.position), stop.position.offset
        window = self.windows_of(stop.lane)[1]
        number, gone = divmod(stop.position.offset, window)
        return WindowAnchor(number, Position(None, number * window)), gone

    def _at_once(self, lane: Lane, piece: PositionedRows) -> PositionedRows:
        return PositionedRows(self._apply(piece.rows, lane, 0), piece.after)

    def _windows(self, lane: Lane, anchor: WindowAnchor, skip: int) -> Iterator[PositionedRows]:
        source, window = self.windows_of(lane)
        reader = self.child.reader(source, anchor.upstream)
        first = anchor.number
        empty_in_a_row = 0
        while True:
            count = self._windows_together(reader.available, window, anchor.number - first)
            if self.step.opaque and reader.available():
                lane.run.timed(self.step.label, partial(reader.gather_ahead, count * window))
            piece = reader.take(count * self.step.window_at(anchor.number, window))
            if piece is None:
                return
            following = WindowAnchor(anchor.number + count, reader.position)
            # Held in a list, since a suspended generator must not keep a window alive.
            held = [self._window(piece, lane, anchor, skip, following)]
            del piece
            empty_in_a_row = 0 if len(held[0].rows) else empty_in_a_row + 1
            check_progress(self, self.step, empty_in_a_row, window)
            yield held.pop()
            anchor = following
            skip = 0

    def _kept_windows(self, lane: Lane, anchor: WindowAnchor, skip: int) -> Iterator[PositionedRows]:
        """A lane that is asked for in parts would otherwise make a window again for each."""
        unmade: Iterator[PositionedRows] | None = None
        while True:
            key = self, lane.path, lane.index, lane.count, lane.span, anchor.number
            if window := lane.run.windows.entries.get(key):
                unmade = None
            else:
                unmade = unmade or self._windows(lane, anchor, 0)
                window = next(unmade, None)
            if window is None:
                return
            _keep(lane.run, key, window)
            yield window.without_first(skip)
            anchor = WindowAnchor.of(window.end)
            skip = 0

    def _windows_together(self, available: Callable[[], int], window: int, delivered: int) -> int:
        """A cheap function's windows go together, but no more than were delivered, since the consumer may stop."""
        if self.uncounted or not self.step.cheap_rows:
            return 1
        return max(1, min(min(self.step.cheap_rows, available()) // window, delivered))

    def _window(
        self, piece: PositionedRows, lane: Lane, anchor: WindowAnchor, skip: int, following: WindowAnchor
    ) -> PositionedRows:
        if self.uncounted and self.ordered:
            work = partial(self.step.traced, piece.rows, self.window_key(lane, anchor.number), lane.run)
            rows, trace = lane.run.timed(self.step.label, work, piece.rows.first_place)
        else:
            rows = self._apply(piece.rows, lane, anchor.number, following.number - anchor.number)
            trace = None
        is_always_told = self.step.traces and self.step.in_order and not self.repeats
        if self.child.uncounted and not is_always_told:
            anchor = anchor._replace(reached=following.upstream)
        if lane.in_mix:  # for any other, it would only make the state larger
            anchor = anchor._replace(made=len(rows))
        made = anchored(rows, anchor, skip, following)
        if trace is None:
            return made
        return made._replace(after=partial(_with_used, made.after, trace, piece.after, skip))

    def _apply(self, rows: Rows, lane: Lane, number: int, count: int = 1) -> Rows:
        """`rows` are `count` equal windows, from window `number` on."""

        def key_of(window: int) -> Key:
            return self.window_key(lane, number + window)

        if count == 1:
            work = partial(self.step.apply, rows, key_of(0), lane.run)
            return lane.run.timed(self.step.label, work, rows.first_place)
        bounds = range(0, len(rows) + 1, len(rows) // count)
        several = partial(self.step.apply_to_batches, rows, bounds, key_of, lane.run)
        return lane.run.timed(self.step.label, several, rows.first_place)[0]

    # What is left.

    def left(self, stops: Sequence[Stop]) -> Node:
        # A user's function may move rows within its window, so only our own steps can be cut at any row.
        row_by_row = self.ordered and not self.uncounted and not self.step.opaque
        if row_by_row or self.is_idle(stops[0].lane):
            return self._resized(remainder(self.child, self.inner_stops(stops)))
        if not (self.uncounted and all(map(self._tells_its_input, stops))):
            return self._after_open_windows(stops)
        if not any(map(_may_be_reordered, stops)):
            return self._over_unused_rows(list(map(self._input_left, stops)))
        if self.step.keeps_rows:
            return self._after_whole_windows(stops)
        return self._after_open_windows(stops)

    def _resized(self, child: Node, step: Step | None = None) -> Node:
        return self.with_children([child], step=step or self.step, pinned_size=self.size, resizes=self.resizes + 1)

    def _tells_its_input(self, stop: Stop) -> bool:
        if not stop.lane.traced or self.aligned:
            return False
        if not stop.position.offset:
            return True
        used = WindowAnchor.of(stop.position).used
        return used is not None and (self.step.in_order or not self.child.uncounted)

    def _input_left(self, stop: Stop) -> _Input:
        lane = self.windows_of(stop.lane)[0]
        anchor = WindowAnchor.of(stop.position)
        used = anchor.used or Used(0)
        if stop.position.offset and anchor.used is None:
            raise Refusal(UNTOLD)
        if self.child.uncounted:
            position = anchor.last_used if anchor.used and anchor.last_used else anchor.upstream
        else:
            position = Position(None, anchor.upstream.offset + used.rows)
        waiting = RowSet.listed(anchor.upstream.offset + used.waiting_rows())
        return _Input(Stop(lane, position), waiting, used.parts, anchor)

    def _over_unused_rows(self, inputs: list[_Input]) -> Node:
        """The step runs afresh: on the rest of the rows that it had cut, and then on those that it had not begun."""
        stops = [each.stop for each in inputs]
        rows = remainder(self.child, stops)
        if waiting := [LaneRows(each.stop.lane, each.waiting) for each in inputs if each.waiting]:
            passed_over = RowsLeft(self.child, waiting, is_partial=True, interleaves=is_spread(self.child, stops))
            rows = after_leftovers([passed_over], rows)
        following = self._resized(rows)
        if cut := [each for each in inputs if each.parts]:
            return after_leftovers([self._resized(self._row_parts(cut), self.step.for_parts())], following)
        return following

    def _row_parts(self, inputs: list[_Input]) -> Node:
        parts = []
        rows = []
        latest = []
        before = 0
        for each in inputs:
            own = np.array(sorted(map(list, each.parts)), np.int64)
            in_window, places = np.unique(own[:, 0], return_inverse=True)
            parts.append(np.column_stack([before + places, own[:, 1:]]))
            before += len(in_window)
            rows.append(LaneRows(each.stop.lane, RowSet.listed(each.window.upstream.offset + in_window)))
            latest.append(LatestRow(each.stop, each.window.upstream, int(in_window[-1]) + 1))
        if self.child.uncounted:
            whole_rows: Node = LatestRows(self.child, latest)
        else:
            whole_rows = RowsLeft(self.child, rows, is_partial=True)
        return RowParts(whole_rows, np.concatenate(parts), self.step)

    def _after_whole_windows(self, stops: Sequence[Stop]) -> Node:
        """The windows that were begun are made again, each by one lane."""
        child_stops = [self._finish_windows(stop, 0)[1] for stop in stops]
        lanes = []
        shares: list[LaneShare] = []
        ends = []
        for (lane, position), child_stop in zip(stops, child_stops):
            if position.offset:
                lanes.append(OldLane(lane, end=self.windows_of(lane)[1] - position.offset))
                shares.append(LaneShare(len(shares), len(stops), position))
                ends.append(Position(WindowAnchor(upstream=child_stop.position)))
        following = self._resized(remainder(self.child, child_stops))
        return after_leftovers([WholeWindowsLeft(self, lanes, shares, ends)], following)

    def _after_open_windows(self, stops: Sequence[Stop]) -> Node:
        """The windows that were begun are made again, and shared."""
        furthest = max(map(self._windows_begun, stops))
        begun, ends = zip(*(self._finish_windows(stop, furthest) for stop in stops))
        unfinished = [each for each in begun if each.windows]
        leftovers = [WindowsLeft(self, unfinished, self.interleaves_rests(stops))] if unfinished else []
        rows = remainder(self.child, ends)
        if self.aligned:
            return self._resized(after_leftovers(leftovers, rows))
        return after_leftovers(leftovers, self._resized(rows))

    def interleaves_rests(self, stops: Sequence[Stop]) -> bool:
        """Whether a new lane mixes what old ones left of their windows. It must then hold them all."""
        return self.ordered or is_spread(self, stops)

    def _windows_begun(self, stop: Stop) -> int:
        anchor, gone = self._place(stop)
        return anchor.number + (gone > 0)

    def _finish_windows(self, stop: Stop, furthest: int) -> tuple[BegunWindows, Stop]:
        """What is left of a lane's open window, and where the child stands after it."""
        anchor, gone = self._place(stop)
        source, window = self.windows_of(stop.lane)
        if self.child.uncounted:
            end = self._reached(stop, anchor) if gone else anchor.upstream
            return BegunWindows(stop, int(gone > 0), None), Stop(source, end)
        begun = self._windows_begun(stop)
        if self.repeats and self.ordered and begun < furthest:
            begun += 1  # its next window may hold the same passes as the others' open ones
        offset = anchor.upstream.offset + sum(self.step.window_at(each, window) for each in range(anchor.number, begun))
        if self.child.length is not None:
            offset = min(offset, source.size_of(self.child.length))
        rows = None if self.uncounted else max(0, offset - stop.position.offset)
        return BegunWindows(stop, begun - anchor.number, rows), Stop(source, Position(None, offset))

    def _reached(self, stop: Stop, anchor: WindowAnchor) -> Position:
        if anchor.reached is None:  # the position doesn't say, so the window is made again
            anchor = next(self.pieces(*stop)).after(0).anchor
        assert anchor.reached
        return anchor.reached

    def origins_after(self, stops: Sequence[Stop], whole: bool, tracer: Tracer) -> None:
        if self.is_idle(stops[0].lane):
            super().origins_after(stops, whole, tracer)
            return
        inputs = list(map(self._input_left, stops))
        if self.child.uncounted:
            for each in inputs:
                for _, start, end in each.parts:
                    tracer.follow_part(*self.child.latest_row(each.stop), start, end)
            tracer.follow_stops(self.child, [each.stop for each in inputs], whole)
            return
        unused = []
        for (lane, position), waiting, parts, window in inputs:
            for row, start, end in parts:
                tracer.follow_part(self.child, lane, window.upstream.offset + row, start, end)
            unused.append(LaneRows(lane, RowSet.union([waiting, self.child.rows_from(lane, position.offset).rows])))
        tracer.follow(self.child, unused, whole)

    def latest_input(self, stop: Stop) -> tuple[Node, Stop]:
        if self.is_idle(stop.lane):
            return super().latest_input(stop)
        last_used = WindowAnchor.of(stop.position).last_used or START
        return self.child, Stop(self.windows_of(stop.lane)[0], last_used)


def _keep(run: PassContext, key: Hashable, window: PositionedRows) -> None:
    run.windows.get(key, lambda: window, lambda _: len(window.rows) * window.rows.row_bytes)


def _may_be_reordered(stop: Stop) -> bool:
    used = WindowAnchor.of(stop.position).used
    return used is not None and not used.certain


def _with_used(
    after: Callable[[int], Position], trace: Trace, child_after: Callable[[int], Position], skip: int, taken: int
) -> Position:
    anchor, offset = after(taken)
    used = trace(skip + taken)
    return Position(anchor._replace(used=used if offset else None, last_used=child_after(used.rows)), offset)
