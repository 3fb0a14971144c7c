"""Interleaving nodes. Where all are counted, the plan says in advance what each lane takes from each."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from itertools import accumulate, count, pairwise, takewhile
from typing import Any

import numpy as np
import pyarrow as pa

from ..._arrow.classes import renumbered_rows
from ..._arrow.rows import Rows
from ..._arrow.unify import unify
from ..._plan import constants, mix
from ..._plan.order import Order
from ..._plan.ranges import dealt_below, offsets_of
from ..._plan.row_sets import FOREVER, RowSet
from ..._sources.views.sides import Side
from ..._util.cached import cached_property
from ..fitting import fitted
from ..lane import Lane, LaneRows, Stop
from ..positions import Position, RowReader, numbered
from ..tracer import Tracer
from .base import Node
from .in_sequence import Ended, after_leftovers
from .leftovers import RowsLeft, is_spread, remainder

#: Under a schedule, a source's largest share is counted in these.
_SHARE_UNITS = 1 << 20
_FIRST_DRAWS = 32
#: Its multiples fill the range from 0 to 1 evenly.
_GOLDEN = Fraction(constants.SHARE_STRIDE, constants.SHARE_POINTS)


@dataclass(frozen=True, eq=False)
class Mixed(Node):
    """The rows of several pipes, interleaved. `mixed` builds it."""

    pipes: Sequence[Node]
    #: A weight for each pipe, and the rows of the mix at which those change.
    first_weights: Sequence[int]
    changes: mix.Changes
    #: Whether the pipes take turns, and else are drawn in random order.
    in_turn: bool
    seed: int
    strategy: str
    columns: pa.Schema
    #: Whether all rows come, with each pipe's spread evenly over the epoch. `in_turn` then says that it has no shares.
    evenly: bool = False
    order: Order = field(default_factory=Order)
    #: The rows that all lanes had drawn before the resize or the edit that led to this copy.
    drawn: int = 0

    def __post_init__(self) -> None:
        endless = [pipe.endless for pipe in self.pipes]
        if self.strategy == mix.ONCE and any(endless) and not all(endless):
            raise ValueError(f"An endless pipe is never exhausted, so it can't be mixed under {mix.ONCE!r}.")
        if self.changes and not self.endless:
            self._check_finite_schedule(self.changes[-1][1])

    @property
    def children(self) -> Sequence[Node]:
        return self.pipes

    def _child_fields(self, children: Sequence[Node]) -> dict[str, Any]:
        return drawn_on(children, self.first_weights, self.changes, self.strategy)

    @cached_property
    def weights(self) -> Sequence[int]:
        """What each source gets of a shuffler's window."""
        if self.evenly:
            return [(pipe.extent if pipe.uncounted else pipe.length) or 1 for pipe in self.pipes]
        if not self.changes:
            return self.first_weights
        return _largest_shares([self.first_weights, *(weights for _, weights in self.changes)])

    @cached_property
    def endless(self) -> bool:
        return all(pipe.endless for pipe in self.pipes)

    @cached_property
    def uncounted(self) -> str | None:
        return next(filter(None, (pipe.uncounted for pipe in self.pipes)), None)

    @cached_property
    def repeats(self) -> bool:
        if self.endless:
            return all(pipe.repeats for pipe in self.pipes)
        return bool(self.changes)

    @cached_property
    def _taken(self) -> list[list[int]]:
        """For a finite, counted mix: the rows that each stretch takes from each source."""
        lengths = [pipe.length for pipe in self.pipes]
        if self.changes:
            return mix.until_exhausted(lengths, self._stretches)
        return [mix.totals(lengths, self.weights, self.strategy)]

    @cached_property
    def length(self) -> int | None:
        return None if self.uncounted or self.endless else sum(map(sum, self._taken))

    def _check_finite_schedule(self, last: Sequence[int]) -> None:
        if self.uncounted or self.strategy != mix.FIRST:
            reason = self.uncounted or f"stopping_strategy is {self.strategy!r}"
            raise ValueError(f"Shares that change need endless pipes here, since {reason}. Add arrow_repeat() to each.")
        if all(child.endless for child, weight in zip(self.pipes, last) if weight):
            raise ValueError("The last shares draw only on endless pipes. Add arrow_repeat() to the others too.")

    @property
    def _stretches(self) -> list[mix.Stretch]:
        return mix.stretches(self.first_weights, self.changes, self.drawn)

    @property
    def schema(self) -> pa.Schema:
        return self.columns

    known_schema = schema

    def estimate_size(self) -> int:
        """The draws that are made at a time: a whole number of turns."""
        budget = constants.MIX_WINDOW
        if not self.uncounted:
            budget = budget._replace(most=min(budget.most, self.extent or 0))  # small sources go round slowly
        return budget.rows(self.row_bytes * len(self.pipes)) * len(self.pipes)

    def with_spans(self) -> Node | None:
        pipes = list(filter(None, (pipe.with_spans() for pipe in self.pipes)))
        if len(pipes) < len(self.pipes):
            return None
        return replace(self, pipes=pipes, columns=common_schema(pipes))

    def side(self, side: Side) -> Node:
        """Validation gets the same rows in every epoch."""
        pipes = [pipe.side(side) for pipe in self.pipes]
        order = self.order._replace(turns=self.order.turns and not side.held_out)
        return replace(self, order=order).over(*pipes)

    def branch(self, lane: Lane, number: int) -> Lane:
        scatter = lane.scatter
        if scatter:
            own = Fraction(self.weights[number], sum(self.weights))
            scatter = scatter._replace(
                window=max(1, int(scatter.window * own)), share=scatter.share and scatter.share * own
            )
        turn = (lane.turn + (lane.run.epoch + lane.pass_number) * self._strides[number]) % 1
        return lane.into(
            "branch", number, span=None, scatter=scatter, sharing=lane.sharing * len(self.pipes), turn=turn
        )

    @cached_property
    def _strides(self) -> list[Fraction]:
        """How much further on each source starts in the next pass: as far as it came, if that is known."""
        if not self.order.turns or self.endless:
            return [Fraction(0)] * len(self.pipes)
        if self.uncounted:
            # Sources that moved in step would always meet the same rows of each other, such as a run that a filter
            # drops. These roots and the golden ratio have no common period.
            roots = (2 ** (number / len(self.pipes)) for number in range(1, len(self.pipes)))
            return [_GOLDEN, *(Fraction(round(root * _SHARE_UNITS), _SHARE_UNITS) for root in roots)]
        taken = map(sum, zip(*self._taken))
        return [Fraction(rows, pipe.length) if pipe.length else _GOLDEN for rows, pipe in zip(taken, self.pipes)]

    def draws(self, lane: Lane, start: int, stop: int, weights: Sequence[int], phase: int = 0) -> np.ndarray:
        if self.evenly:
            return mix.even_draws(start, stop, weights)
        if self.in_turn:
            return mix.draws(start, stop, weights, None)
        return mix.draws(start, stop, weights, lane.key("mix", self.seed, *self.lane_key(lane), phase, start))

    def interleave(self, lane: Lane, parts: Sequence[Rows], sources: np.ndarray) -> Rows:
        if not lane.in_mix:
            for pipe, drawn in enumerate(np.bincount(sources, minlength=len(self.pipes)).tolist()):
                lane.run.meter.drawn[pipe] += drawn
        rows = Rows.concat([fitted(renumbered_rows(part, self.columns), self.columns) for part in parts])
        return rows if len(parts) == 1 else rows.take(mix.interleaving(sources))

    def course(self, lane: Lane) -> tuple[list[tuple[int, int]], list[mix.Stretch]]:
        """A lane's span of each source, and the stretches in which it draws on them."""
        if self.endless:
            *early, last = self._stretches
            index = lane.index % lane.count
            ends = accumulate((stretch.draws for stretch in early), initial=0)
            own = [dealt_below(end, index + 1, lane.count) - dealt_below(end, index, lane.count) for end in ends]
            stretches = [each._replace(draws=stop - start) for each, (start, stop) in zip(early, pairwise(own))]
            return [(0, FOREVER)] * len(self.pipes), [*stretches, last]
        table = self._taken
        cells = [count for counts in table for count in counts]
        starts, stops = (np.reshape(mix.apportion(edge, cells), (len(table), -1)) for edge in lane.span_of(sum(cells)))
        phases = (stops - starts).tolist()
        if not self.evenly and (self.in_turn or self.strategy == mix.ONCE):
            phases = list(mix.phases(phases[0], self.weights))
        spans = list(zip(starts.sum(axis=0).tolist(), stops.sum(axis=0).tolist()))
        return spans, [mix.Stretch(sum(counts), counts) for counts in phases]

    def taken_at(self, lane: Lane, offsets: np.ndarray) -> np.ndarray:
        """For each source, how many of its rows lie before each of these ascending rows of the lane."""
        taken = np.zeros((len(self.pipes), len(offsets)), np.int64)
        before = 0
        for phase, (size, shares) in enumerate(self.course(lane)[1]):
            first, last = offsets.searchsorted([before, before + size]).tolist()
            while first < last:
                start = (int(offsets[first]) - before) // self.size * self.size
                own = slice(first, min(last, int(offsets.searchsorted(before + start + self.size))))
                sources = self.draws(lane, start, min(size, start + self.size), shares, phase)
                for number, earlier in enumerate(mix.apportion(start, shares)):
                    taken[number, own] += earlier + offsets_of(sources == number)[offsets[own] - before - start]
                first = own.stop
            taken[:, last:] += np.array(mix.apportion(size, shares))[:, None]
            before += size
        return taken

    def rows(self, lane: Lane, skip: int) -> Iterator[Rows]:
        spans, stretches = self.course(lane)
        readers: list[RowReader] = []
        taken = np.zeros(len(spans), np.int64)
        for phase, (size, shares) in enumerate(stretches):
            if skip >= size:
                skip -= size
                taken += mix.apportion(size, shares)
                continue
            first = skip - skip % self.size
            for start in range(first, size, self.size):
                sources = self.draws(lane, start, min(size, start + self.size), shares, phase)
                cuts = []
                if not readers:
                    passed = sources[: skip - start]
                    sources = sources[skip - start :]
                    taken += np.bincount(passed, minlength=len(spans)) + mix.apportion(start, shares)
                    readers = [
                        self._reader(lane, number, span, int(taken[number])) for number, span in enumerate(spans)
                    ]
                    cuts = _first_cuts(len(sources), len(spans))
                for some in np.split(sources, cuts):
                    wanted = np.bincount(some, minlength=len(spans)).tolist()
                    taking = map(RowReader.take, readers, wanted)
                    yield self.interleave(lane, [each.rows for each in taking if each], some)
            skip = 0

    def left(self, stops: Sequence[Stop]) -> Node:
        """Each source goes on where it stood, and the draws begin afresh."""
        if self.length is not None:
            return self._stretch_by_stretch(stops)
        by_source = zip(*map(self.source_stops, stops))
        pipes = [remainder(pipe, own) for pipe, own in zip(self.pipes, by_source)]
        drawn = self.drawn + sum(map(self.drawn_at, stops))
        return self.with_children(pipes, pinned_size=self.size, resizes=self.resizes + 1, drawn=drawn)

    def _stretch_by_stretch(self, stops: Sequence[Stop]) -> Node:
        """All lanes finish what is left of each stretch, so that the shares still change at their row."""
        left: list[list[LaneRows]] = [[] for _ in self._taken]
        for lane, position in stops:
            edges = accumulate((stretch.draws for stretch in self.course(lane)[1]), initial=0)
            for parts, (start, stop) in zip(left, pairwise(edges)):
                parts.append(LaneRows(lane, RowSet.span(max(start, position.offset), stop)))
        interleaves = is_spread(self, stops)
        return after_leftovers([RowsLeft(self, parts, interleaves=interleaves) for parts in left], Ended(self))

    def origins(self, parts: Sequence[LaneRows], whole: bool, tracer: Tracer) -> None:
        if not parts[0].lane.in_mix:
            self._note_progress(parts, whole, tracer)
        by_source = zip(*(self._source_rows(part, whole) for part in parts))
        for number, (pipe, own) in enumerate(zip(self.pipes, map(list, by_source))):
            if whole and pipe.length is not None:
                drawn = sum(counts[number] for counts in self._taken)
                own.append(pipe.rows_from(replace(own[0].lane, span=(drawn, pipe.length)), 0))
            tracer.follow(pipe, own, whole)
        if whole:
            tracer.accounted.update(self.source_numbers)

    def _note_progress(self, parts: Sequence[LaneRows], whole: bool, tracer: Tracer) -> None:
        goes_on = 0
        for _, rows in parts:
            if rows.is_endless:
                goes_on += int(rows.starts[-1])
                rows = rows.between(0, int(rows.starts[-1]))
            tracer.mix_left += rows.size
        if whole:
            end = goes_on if self.length is None else self.length
            tracer.mix_end = self.drawn + end

    def _source_rows(self, part: LaneRows, whole: bool) -> Iterator[LaneRows]:
        """For each source, the rows of it that these rows of the mix are."""
        lane, rows = part
        edges = rows.edges()
        if rows.is_endless:
            edges = edges[:-1]
        spans = self.course(lane)[0]
        for number, (pipe, taken) in enumerate(zip(self.pipes, self.taken_at(lane, edges))):
            branch = self.branch(lane, number)
            start, stop = spans[number]
            if not pipe.endless:
                branch = branch.into("pass", 0, span=(start, stop))
            elif rows.is_endless:
                taken = np.append(taken, FOREVER)
            elif whole and not self.endless:  # it has rows that the mix would never have drawn
                taken = np.append(taken, [stop - start, FOREVER])
            yield LaneRows(branch, RowSet.of(taken[::2], taken[1::2]))

    def has_ended(self, stop: Stop) -> bool:
        """Whether the lane has found a mix of uncounted rows to be over."""
        return False

    def drawn_at(self, stop: Stop) -> int:
        return stop.position.offset

    def source_stops(self, stop: Stop) -> list[Stop]:
        taken = self.taken_at(stop.lane, np.array([stop.position.offset]))[:, 0].tolist()
        return [Stop(self.branch(stop.lane, number), Position(None, rows)) for number, rows in enumerate(taken)]

    def _reader(self, lane: Lane, number: int, span: tuple[int, int], skip: int) -> RowReader:
        child = self.pipes[number]
        branch = self.branch(lane, number)
        if child.endless:
            return child.reader(branch, Position(None, skip))
        return RowReader(numbered(_span(child, branch, span, skip), 0))


def drawn_on(pipes: Sequence[Node], weights: Sequence[int], changes: mix.Changes, strategy: str) -> dict[str, Any]:
    """A mix's fields for those of the pipes that it ever takes a row from."""
    by_pipe = zip(weights, *(later for _, later in changes))
    own = [number for number, shares in enumerate(by_pipe) if any(shares)]
    if strategy != mix.FIRST:
        own = [number for number in own if pipes[number].length != 0] or own
    return {
        "pipes": [pipes[number] for number in own],
        "first_weights": [weights[number] for number in own],
        "changes": [(row, [later[number] for number in own]) for row, later in changes],
    }


def _span(node: Node, lane: Lane, span: tuple[int, int], skip: int) -> Iterator[Rows]:
    """A span of a node's passes laid end to end."""
    start, stop = span
    length = node.length or 1
    for number in count((start + skip) // length):
        first = max(start, number * length)
        last = min(stop, (number + 1) * length)
        if first >= last:
            return
        part = first - number * length, last - number * length
        yield from node.rows(lane.into("pass", number, span=part), max(0, start + skip - first))


def _first_cuts(draws: int, sources: int) -> list[int]:
    """Among many sources, a lane's first draws go in pieces that double: a batch waits only for those that it uses."""
    if sources <= _FIRST_DRAWS:
        return []
    doublings = (_FIRST_DRAWS << times for times in count())
    return list(takewhile(lambda cut: cut < min(draws, 8 * sources), doublings))


def _largest_shares(schedule: Sequence[Sequence[int]]) -> list[int]:
    shares = [[_SHARE_UNITS * weight // sum(weights) for weight in weights] for weights in schedule]
    return [max(1, *each) for each in zip(*shares)]


def common_schema(pipes: Sequence[Node]) -> pa.Schema:
    named = [(f"pipe {number + 1} of the mix", pipe.schema) for number, pipe in enumerate(pipes)]
    return unify(named, "Cast it with the reader's schema=, or rename it with arrow_rename.")
