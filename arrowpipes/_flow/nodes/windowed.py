"""The node that runs a step, a window at a time. A window's output depends only on where it starts."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from operator import attrgetter
from typing import NamedTuple

import pyarrow as pa

from ..._arrow.kinds import byte_size
from ..._arrow.rows import Rows
from ..._plan import constants
from ..._plan.ranges import even_size
from ..._plan.seeds import Key
from ..._plan.split import Split
from ..._plan.used import Trace, Used
from ..._util.cached import cached_property
from ..._util.warn import warn
from ..lane import Lane, PassContext
from ..positions import START, Position, PositionedRows, anchored, numbered
from ..steps.base import Step
from .base import Node, Stop
from .open_windows import OpenWindows, Rest
from .resumed import Resumed

#: An endless pipe is given up after so many passes, and at least so many windows, that all came out empty.
_EMPTY_PASSES, _EMPTY_WINDOWS = 8, 1000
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
    #: The child's position at the window's end, where a resize needs it and can't work it out.
    reached: Position | None = None
    #: What the rows that have gone were made of, so that an edit need not make the window again.
    used: Used | None = None
    #: The child's position after the last row that they used, which may lie in the window before.
    last_used: Position | None = None


class Windowed(Node):
    #: Whether a counted lane is cut into equal windows, so that no small one is left at its end.
    even = True
    #: Whether rows leave in the order they came.
    ordered = True
    #: Whether its windows must begin where batches do.
    aligned = False
    #: Whether other processes measure its rows too, and must find the same size.
    _must_agree = False

    def __init__(self, child: Node, step: Step, size: int | None = None) -> None:
        self.children, self.step, self._given_window = (child,), step, size
        self.endless, self.repeats = child.endless, child.repeats
        self.uncounted = child.uncounted or (None if step.keeps_rows else f"{step.label} changes the number of rows")
        self.length = None if self.uncounted else child.length
        self._known_schema = step.schema(child.known_schema)
        self._depth = sum(1 for _ in child.walk())

    @property
    def known_schema(self) -> pa.Schema | None:
        return self._known_schema

    @cached_property
    def schema(self) -> pa.Schema:
        if self._known_schema is not None:
            return self._known_schema
        if not self.step.opaque and (told := self.step.schema(self.children[0].schema)) is not None:
            return told
        if self.sampled:
            return self.sampled[0]
        return self.step.apply(Rows.of(self.children[0].schema.empty_table(), False, str), (), PassContext()).schema

    @property
    def measured_row_bytes(self) -> int:
        if self.step.resizes and self.sampled and (not self._must_agree or self._measures_alike):
            return self.sampled[1]
        return self.children[0].measured_row_bytes

    def agreeing(self) -> Node:
        if not any(isinstance(node, Windowed) and node.step.opaque for node in self.walk()):
            return self
        twin = self.afresh([child.agreeing() for child in self.children])
        twin._must_agree = True
        return twin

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

    @property
    def row_bytes(self) -> int:
        foreseeable = self.step.resizes and not any(isinstance(n, Windowed) and n.step.opaque for n in self.walk())
        return self.measured_row_bytes if foreseeable and self.step.slow else self.children[0].row_bytes

    @property
    def steps(self) -> list[Step]:
        return [self.step]

    def over(self, child: Node) -> Node:
        return type(self)(child, self.step, self._given_window)

    def head(self, rows: int) -> Node | None:
        child = self.children[0].head(rows) if self.ordered and self.step.keeps_rows else None
        return child and self.over(child)

    def side(self, split: Split) -> Node:
        return self.over(self.children[0].side(split))

    def with_spans(self) -> Node | None:
        step = self.step.with_spans() if self.ordered else self.step  # one that reorders rows keeps every column
        if step is None:
            return None
        child = self.children[0] if step.makes_spans else self.children[0].with_spans()
        return child and type(self)(child, step, self._given_window)

    def window(self) -> int | None:
        return self._given_window or self.step.window(self.children[0].row_bytes)

    def estimate_size(self) -> int:
        window = self.window() or 0
        if window and self.endless:  # more would only hold the same rows again
            window = min(window, max(self.children[0].extent or window, constants.MEASURED_ROWS))
        return window

    def upstream(self, lane: Lane, window: int) -> Lane:
        return lane

    def pieces(self, lane: Lane, position: Position) -> Iterator[PositionedRows]:
        child = self.children[0]
        if not self.size:
            return map(partial(self._at_once, lane), child.pieces(lane, position))
        source, window = self._cut(lane)
        if self.uncounted:
            return self._windows(lane, source, window, _anchor_of(position), position.offset)
        if child.length is not None and position.offset >= lane.size_of(child.length):
            return iter(())
        number, skip = divmod(position.offset, window)
        windows = self._windows(lane, source, window, WindowAnchor(number, Position(None, number * window)), skip)
        return numbered(map(attrgetter("rows"), windows), position.offset)

    def _cut(self, lane: Lane) -> tuple[Lane, int]:
        """The lane that the child is asked for, and how many of its rows make a window."""
        window = min(self.size, constants.MEASURED_WINDOW) if lane.run.sampling else self.size
        source, length = self.upstream(lane, window), self.children[0].length
        if length is not None and self.even:
            window = even_size(lane.size_of(length), window)
        return source, window

    def _at_once(self, lane: Lane, piece: PositionedRows) -> PositionedRows:
        return PositionedRows(self._apply(piece.rows, lane, 0), piece.after)

    def _windows(
        self, lane: Lane, source: Lane, window: int, anchor: WindowAnchor, skip: int
    ) -> Iterator[PositionedRows]:
        reader = self.children[0].reader(source, anchor.upstream)
        first, empty_in_a_row = anchor.number, 0
        while True:
            # A cheap function's windows go together, but no more than were delivered, since the consumer may stop.
            cheap = 0 if self.uncounted else self.step.cheap_rows
            count = max(1, min(cheap and min(cheap, reader.available()) // window, anchor.number - first))
            if self.step.opaque and reader.available():
                lane.run.timed(self.step.label, partial(reader.gather_ahead, count * window))
            if (piece := reader.take(count * self.step.window_at(anchor.number, window))) is None:
                return
            following = WindowAnchor(anchor.number + count, reader.position)
            if self.repeats and self.children[0].uncounted:
                anchor = anchor._replace(reached=reader.position)
            # Held in a list, since a suspended generator must not keep a window alive.
            held = [self._window(piece, lane, anchor, count, skip, following)]
            del piece
            empty_in_a_row = 0 if len(held[0].rows) else empty_in_a_row + 1
            check_progress(self, self.step, empty_in_a_row, window)
            yield held.pop()
            anchor, skip = following, 0

    def _window(
        self, piece: PositionedRows, lane: Lane, anchor: WindowAnchor, count: int, skip: int, following: WindowAnchor
    ) -> PositionedRows:
        trace: Trace | None
        if self.step.keeps_rows:
            rows = self._apply(piece.rows, lane, anchor.number, count)
            trace = Used if self.uncounted and self.ordered else None
        else:
            work = partial(self.step.traced, piece.rows, self.window_key(lane, anchor.number), lane.run)
            rows, trace = lane.run.timed(self.step.label, work)
        made = anchored(rows, anchor, skip, following)
        return made._replace(after=partial(_with_used, made.after, trace, piece.after, skip)) if trace else made

    def window_key(self, lane: Lane, number: int) -> Key:
        return lane.key(self._depth, *self.lane_key(lane), number)

    def _apply(self, rows: Rows, lane: Lane, number: int, count: int = 1) -> Rows:
        """`rows` are `count` equal windows, from window `number` on."""

        def key_of(window: int) -> Key:
            return self.window_key(lane, number + window)

        if count == 1:
            return lane.run.timed(self.step.label, partial(self.step.apply, rows, key_of(0), lane.run))
        bounds = range(0, len(rows) + 1, len(rows) // count)
        return lane.run.timed(self.step.label, partial(self.step.apply_to_batches, rows, bounds, key_of, lane.run))[0]

    def is_idle(self, lane: Lane) -> bool:
        """Whether rows pass through with their positions."""
        return not self.size

    def continued(self, stops: Sequence[Stop]) -> Node:
        child = self.children[0]
        # A user's function may move rows within its window, so only our own steps can be cut at any row.
        row_by_row = self.ordered and not self.uncounted and not self.step.opaque
        if row_by_row or self.is_idle(stops[0].lane):
            return self._over_what_is_left(child.continued(stops))
        furthest = max(map(self._windows_begun, stops))
        rests, ends = zip(*(self._finish_windows(stop, furthest) for stop in stops))
        left = [rest for rest in rests if rest.windows]
        leftovers = [OpenWindows(self, left, self.ordered)] if left else []
        if self.aligned:
            return self._over_what_is_left(Resumed(leftovers, child.continued(ends)))
        return Resumed(leftovers, self._over_what_is_left(child.continued(ends)))

    def _over_what_is_left(self, child: Node) -> Node:
        resized = self.resized([child])
        resized.length = None if self.uncounted else child.length
        return resized

    def _place(self, stop: Stop) -> tuple[WindowAnchor, int]:
        """The window that a lane stopped in, and how many of its rows had gone."""
        if self.uncounted:
            return _anchor_of(stop.position), stop.position.offset
        window = self._cut(stop.lane)[1]
        number, gone = divmod(stop.position.offset, window)
        return WindowAnchor(number, Position(None, number * window)), gone

    def _windows_begun(self, stop: Stop) -> int:
        anchor, gone = self._place(stop)
        return anchor.number + (gone > 0)

    def _finish_windows(self, stop: Stop, furthest: int) -> tuple[Rest, Stop]:
        """What is left of a lane's open window, and where the child stands after it."""
        anchor, gone = self._place(stop)
        source, window = self._cut(stop.lane)
        if self.children[0].uncounted:
            end = self._reached(stop, anchor) if gone else anchor.upstream
            return Rest(stop, int(gone > 0), None), Stop(source, end)
        begun = self._windows_begun(stop)
        if self.ordered and begun < furthest:
            begun += 1  # its next window may hold the same passes as the others' open ones
        offset = anchor.upstream.offset + sum(self.step.window_at(each, window) for each in range(anchor.number, begun))
        if (length := self.children[0].length) is not None:
            offset = min(offset, source.size_of(length))
        rows = None if self.uncounted else max(0, offset - stop.position.offset)
        return Rest(stop, begun - anchor.number, rows), Stop(source, Position(None, offset))

    def _reached(self, stop: Stop, anchor: WindowAnchor) -> Position:
        if anchor.reached is None:  # a state of version 1 doesn't say, so the window is made again
            anchor = next(self.pieces(*stop)).after(0).anchor
        assert anchor.reached
        return Position(*anchor.reached)


def _with_used(
    after: Callable[[int], Position], trace: Trace, child_after: Callable[[int], Position], skip: int, taken: int
) -> Position:
    (anchor, offset), used = after(taken), trace(skip + taken)
    return Position(anchor._replace(used=used if offset else None, last_used=child_after(used.rows)), offset)


def _anchor_of(position: Position) -> WindowAnchor:
    anchor = WindowAnchor(*position.anchor or ())
    return anchor._replace(upstream=Position(*anchor.upstream))
