"""Interleaving nodes of unknown length. Each lane finds out for itself when a source has run out."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from ..._arrow.rows import Rows
from ..._plan import constants, mix
from ..._plan.ranges import ceil_div
from ..._plan.row_sets import FOREVER
from ..lane import Lane, Stop, are_all_lanes
from ..positions import START, Position, PositionedRows, RowReader, anchored
from ..tracer import UNTOLD, Refusal, Tracer
from .base import Node
from .leftovers import shared_out
from .mixed import Mixed, common_schema, drawn_on
from .repeat import PassAnchor, lane_in_pass, passes
from .share_done import share_done


def mixed(
    pipes: Sequence[Node], weights: Sequence[int] | None, seed: int, strategy: str, changes: mix.Changes = ()
) -> Mixed:
    fields = drawn_on(pipes, weights or [1] * len(pipes), changes, strategy)
    kind = LiveMix if any(pipe.uncounted for pipe in fields["pipes"]) else Mixed
    return kind(**fields, in_turn=weights is None, seed=seed, strategy=strategy, columns=common_schema(pipes))


class LiveMix(Mixed):
    """A mix of which some pipe can't be counted."""

    @property
    def divisible(self) -> bool:
        return self.strategy != mix.ALL and super().divisible

    def pieces(self, lane: Lane, position: Position) -> Iterator[PositionedRows]:
        return _LaneMixer(self, lane, position).pieces()

    def left(self, stops: Sequence[Stop]) -> Node:
        live = [stop for stop in stops if not self.has_ended(stop)]
        if not live:
            return shared_out(self, [])
        if not self.endless and not are_all_lanes(live) and any(pipe.endless for pipe in self.pipes):
            return shared_out(self, live)  # the lanes that have ended took their places in the endless pipes along
        return Mixed.left(self._at_its_pace(live), live)

    def _at_its_pace(self, stops: Sequence[Stop]) -> Mixed:
        """What a resize leaves can't tell how far it has come, so an even mix keeps the shares that it has found."""
        anchors = [(lane, MixAnchor(*position.anchor)) for lane, position in stops if position.anchor]
        found = [_rows_left(self, lane, anchor) for lane, anchor in anchors if anchor.taken]
        return replace(self, first_weights=list(map(sum, zip(*found))), in_turn=False) if found else self

    def origins_after(self, stops: Sequence[Stop], whole: bool, tracer: Tracer) -> None:
        live = [stop for stop in stops if not self.has_ended(stop)]
        whole = whole and len(live) == len(stops)
        if any(position.offset and MixAnchor(*position.anchor).reached is None for _, position in live):
            raise Refusal(UNTOLD)
        if whole:
            tracer.accounted.update(self.source_numbers)
            if not stops[0].lane.in_mix:
                tracer.mix_end = self.drawn + sum(map(self.drawn_at, stops))
        for pipe, own in zip(self.pipes, zip(*map(self.source_stops, live))):
            tracer.follow_stops(pipe, own, whole)

    def has_ended(self, stop: Stop) -> bool:
        return stop.position.anchor == _ENDED

    def drawn_at(self, stop: Stop) -> int:
        anchor, offset = stop.position
        if not anchor:
            return offset
        return MixAnchor(*anchor).drawn + offset

    def source_stops(self, stop: Stop) -> list[Stop]:
        return [_source_stop(self, stop.lane, *each) for each in enumerate(self._reached(stop))]

    def _reached(self, stop: Stop) -> list[Position]:
        if stop.position.anchor is None:
            return [START] * len(self.pipes)
        anchor = MixAnchor(*stop.position.anchor)
        if not stop.position.offset:
            return anchor.positions
        # Where the position doesn't say, the window is drawn again.
        return anchor.reached or next(self.pieces(*stop)).after(0).anchor.reached


class MixAnchor(NamedTuple):
    """The start of a window of draws."""

    #: How many draws lie before the window.
    drawn: int
    #: Where each source stood at the window's start.
    positions: list[Position]
    #: For each source, 1 if it has run out.
    spent: list[int]
    #: Where each source stands within the window, which a resize or an edit needs.
    reached: list[Position] | None = None
    #: For an even mix: the rows that each source had given before the window.
    taken: list[int] | None = None


class _MixedWindow(NamedTuple):
    """The rows of a window of draws."""

    rows: Rows | None
    #: Whether the mix ends with these rows.
    ended: bool
    #: The source of each row, and each source's position after so many of its rows.
    sources: np.ndarray
    afters: dict[int, Callable[[int], Position]]


_ENDED = "ended"


def _source_stop(node: Mixed, lane: Lane, source: int, position: Position) -> Stop:
    """`position` is one in the source's passes."""
    anchor, offset = position
    number, inner = anchor or PassAnchor()
    return Stop(lane_in_pass(node.branch(lane, source), number), Position(inner, offset))


def _rows_left(node: Mixed, lane: Lane, anchor: MixAnchor) -> list[int]:
    """An estimate for each source, at least 1: its rest is taken to give rows as its start has."""
    assert anchor.taken
    left = []
    for source, (pipe, position, taken) in enumerate(zip(node.pipes, anchor.positions, anchor.taken)):
        done = share_done(pipe, _source_stop(node, lane, source, position))
        total = round(taken / done) if done else (pipe.extent or 0) // lane.count
        left.append(max(1, total - taken))
    return left


class _LaneMixer:
    """One lane's way through a mix. Its anchor is a `MixAnchor`, or _ENDED."""

    def __init__(self, node: Mixed, lane: Lane, position: Position) -> None:
        self._node = node
        self._lane = lane
        self._position = position

    def pieces(self) -> Iterator[PositionedRows]:
        if self._position.anchor == _ENDED:
            return
        node = self._node
        sources = len(self._node.pipes)
        start, saved, spent, _, taken = MixAnchor(*self._position.anchor or (0, [START] * sources, [0] * sources))
        positions = [Position(*each) for each in saved]
        times = None if node.strategy == mix.ALL else 1
        readers = [
            RowReader(passes(child, node.branch(self._lane, number), position, times), position)
            for number, (child, position) in enumerate(zip(node.pipes, positions))
        ]
        self._spent = list(spent)
        anchor = MixAnchor(start, positions, list(spent), taken=taken)
        skip = self._position.offset
        stretches = [mix.Stretch(FOREVER, node.first_weights if node.evenly else node.weights)]
        if node.endless:
            _, stretches = node.course(self._lane)
        ends = list(accumulate(stretch.draws for stretch in stretches))
        least = 1 if node.evenly else constants.MIX_WINDOW.least
        while True:
            stretch = bisect_right(ends, anchor.drawn)
            # Windows grow, since what is drawn past the end is wasted, and may take many passes over a small source.
            stop = anchor.drawn + min(node.size, max(anchor.drawn, least * sources))
            stop = min(stop, ends[stretch])
            shares = stretches[stretch].weights
            if taken:
                shares = _rows_left(node, self._lane, anchor)
            elif node.evenly and node.in_turn:  # a row of each tells how many more it has
                taken = [0] * sources
            window = self._window(readers, anchor.drawn, stop, shares)
            taken = taken and (taken + np.bincount(window.sources, minlength=sources)).tolist()
            following = MixAnchor(stop, [reader.position for reader in readers], list(self._spent), taken=taken)
            if window.rows is not None:
                rows, after = anchored(window.rows, anchor, skip, _ENDED if window.ended else following)
                yield PositionedRows(rows, partial(_with_sources_positions, window._replace(rows=None), after))
            if window.ended:
                return
            anchor = following
            skip = 0

    def _window(self, readers: list[RowReader], start: int, stop: int, weights: Sequence[int]) -> _MixedWindow:
        node = self._node
        spent = self._spent
        if node.strategy == mix.ONCE and (node.evenly or not node.in_turn):
            weights = [0 if is_spent else weight for weight, is_spent in zip(weights, spent)]
        sources = node.draws(self._lane, start, stop, weights)
        served = np.ones(len(sources), bool)
        pieces: dict[int, PositionedRows] = {}
        short = []  # the first draw that each source could not serve
        finished = [0]  # the draws after which sources ended their first pass
        for source, reader in enumerate(readers):
            turns = np.flatnonzero(sources == source)
            size = 0
            if piece := reader.take(len(turns)):
                pieces[source] = piece
                size = len(piece.rows)
            served[turns[size:]] = False
            short += turns[size:][:1].tolist()
            if spent[source]:
                continue
            in_first_pass = _rows_in_first_pass(piece)
            if in_first_pass < len(turns):
                spent[source] = 1
                if in_first_pass:
                    finished.append(int(turns[in_first_pass - 1]) + 1)
        turn = len(readers) if node.in_turn else 1
        if node.strategy == mix.FIRST:
            ended = bool(short)
            cut = min(short, default=len(sources)) // turn * turn
        else:
            # An endless source is spent only if it has turned out to have no rows.
            ended = all(out or (child.endless and not node.endless) for out, child in zip(spent, node.pipes))
            cut = len(sources)
            if ended and node.strategy == mix.ALL:
                cut = ceil_div(max(finished), turn) * turn
        sources = sources[:cut][served[:cut]]
        sizes = np.bincount(sources, minlength=len(readers))
        kept = [piece.rows.slice(0, sizes[source]) for source, piece in pieces.items() if sizes[source]]
        rows = node.interleave(self._lane, kept, sources) if kept else None
        return _MixedWindow(rows, ended, sources, {source: piece.after for source, piece in pieces.items()})


def _with_sources_positions(window: _MixedWindow, after: Callable[[int], Position], taken: int) -> Position:
    anchor, offset = position = after(taken)
    if not offset:
        return position
    reached = list(anchor.positions)
    for source, count in enumerate(np.bincount(window.sources[:offset]).tolist()):
        if count:
            reached[source] = window.afters[source](count)
    return Position(anchor._replace(reached=reached), offset)


def _rows_in_first_pass(piece: PositionedRows | None) -> int:
    if piece is None:
        return 0
    if piece.end.anchor.pass_number == 0:
        return len(piece.rows)
    return bisect_left(range(1, len(piece.rows) + 1), 1, key=lambda taken: piece.after(taken).anchor.pass_number)
