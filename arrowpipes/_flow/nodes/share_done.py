"""How far a lane has come through rows that can't be counted, as told by the counted rows that they are made of."""

from __future__ import annotations

import operator
from dataclasses import replace

from ..._plan import mix
from ..lane import Lane, Stop
from ..positions import Position
from .base import Following, Node
from .head import Head
from .in_sequence import InSequence
from .mixed import Mixed
from .repeat import Repeated
from .set_aside import SetAside
from .windowed import WindowAnchor, Windowed


def share_done(node: Node, stop: Stop) -> float:
    """From 0 to 1. It is 0 where it can't be told."""
    lane, position = stop
    node = node.as_spread if lane.is_spread else node
    if node.length is not None:
        return min(1, position.offset / max(1, lane.size_of(node.length)))
    if node.endless:
        return 0
    if isinstance(node, SetAside):
        return _within_window(node.child, replace(lane, scatter=None), position, WindowAnchor.of(position).reached)
    if isinstance(node, Windowed) and not node.is_idle(lane):
        inner, window = node.windows_of(lane)
        anchor = WindowAnchor.of(position)
        end = Position(None, anchor.upstream.offset + node.step.window_at(anchor.number, window))
        return _within_window(node.child, inner, position, anchor.reached if node.child.uncounted else end)
    if isinstance(node, Following):
        return share_done(node.child, Stop(node.inner(lane), position))
    if isinstance(node, Repeated) and node.times:
        passes = max(0, node.first_untouched(stop) - 1 - node.first)
        return (passes + share_done(*node.latest_input(stop))) / node.times
    if isinstance(node, InSequence):
        part, in_part = node.latest_input(stop)
        return share_done(part, in_part) if part is node.parts[-1] else 0
    if isinstance(node, Mixed):
        return 1 if node.has_ended(stop) else _of_mix(node, stop)
    if isinstance(node, Head) and node.wanted is None and position.anchor:
        return share_done(node.child, Stop(Lane(lane.run), Position(*position.anchor[1])))
    return 0


def _of_mix(node: Mixed, stop: Stop) -> float:
    shares = list(map(share_done, node.pipes, node.source_stops(stop)))
    if node.strategy == mix.FIRST:
        return max(shares)
    return sum(map(operator.mul, shares, node.weights)) / sum(node.weights)


def _within_window(child: Node, lane: Lane, position: Position, end: Position | None) -> float:
    """A window's rows are taken to come evenly from those of the child, which reach to `end`."""
    anchor = WindowAnchor.of(position)
    start = share_done(child, Stop(lane, anchor.upstream))
    if not (position.offset and anchor.made):
        return start
    if end is None:
        return share_done(child, Stop(lane, anchor.last_used or anchor.upstream))
    return start + (share_done(child, Stop(lane, end)) - start) * position.offset / anchor.made
