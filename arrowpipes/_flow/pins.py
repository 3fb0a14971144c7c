"""What order depends on and a chain doesn't say. A run settles it once, and its workers and its states carry it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from .._plan.order import Order
from .lane import Lane, PassContext
from .nodes.base import Node
from .nodes.mixed import Mixed
from .nodes.shuffle import Shuffled
from .nodes.windowed import Windowed
from .program import Program

#: The nodes that have an `order`.
ORDERED = (Shuffled, Mixed)


class Pins(NamedTuple):
    """The orders and the sizes that a run has settled."""

    #: Those of the nodes that have one, parents first; None for the nodes' own.
    orders: list[Order] | None = None
    #: Each node's `size`, parents first; None until they have been estimated.
    sizes: list[int] | None = None
    #: The window of `bucket_by`. It depends on the batch size, so it lasts for an epoch.
    bucket_window: int = 0
    #: The one epoch for which they hold, where a loaded state has brought orders of its own.
    epoch: int | None = None

    @classmethod
    def from_json(cls, orders: Any, *others: Any) -> Pins:
        return cls(orders and [Order(*each) for each in orders], *others)

    def in_epoch(self, epoch: int) -> Pins:
        return self if self.epoch in (None, epoch) else Pins()


def settled(program: Program, pins: Pins, batch_size: int, alone: bool) -> Pins:
    """Estimates what `pins` lacks. Unless `alone`, other processes do so too, and must come to the same sizes."""
    if pins.sizes is None:
        node = sized(program.node, pins)
        if not alone:
            node = node.with_shared_estimates()
        lane = Lane(PassContext(shuffle=program.shuffle))
        orders = [each.order for each in node.walk() if isinstance(each, ORDERED)]
        pins = pins._replace(orders=orders, sizes=[size_in_use(each, lane) for each in node.walk()])
    if program.batching and program.batching.bucket_by and not pins.bucket_window:
        pins = pins._replace(bucket_window=graph_of(program, pins, batch_size).size)
    return pins


def size_in_use(node: Node, lane: Lane) -> int:
    """0 for a node whose rows only pass through, which spares it the estimate."""
    if isinstance(node, Windowed) and node.is_idle(lane):
        return 0
    return node.size


def graph_of(program: Program, pins: Pins, batch_size: int) -> Node:
    """The graph to run."""
    node = replace(program, node=sized(program.node, pins)).bucketed(batch_size)
    if pins.bucket_window:
        node = replace(node, pinned_size=pins.bucket_window)
    return node


def sized(node: Node, pins: Pins) -> Node:
    """The graph with the orders and the sizes that are pinned."""
    if pins.orders is None and pins.sizes is None:
        return node
    return _pinned(node, iter(pins.orders or ()), iter(pins.sizes or ()))


def _pinned(node: Node, orders: Iterator[Order], sizes: Iterator[int]) -> Node:
    changes: dict[str, Any] = {"pinned_size": next(sizes, None)}
    if isinstance(node, ORDERED):
        changes["order"] = next(orders, node.order)
    return node.with_children([_pinned(child, orders, sizes) for child in node.children], **changes)
