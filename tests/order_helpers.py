"""Running chains in the order that a state of version 1 brings along."""

from dataclasses import replace

from arrowpipes import ArrowPipe
from arrowpipes._migrate.states import ORDERS


def in_order_1(shuffled):
    """For a pipe that ends with arrow_shuffle."""
    program = shuffled._program
    return ArrowPipe(replace(program, node=replace(program.node, order=ORDERS[1])), shuffled)


def shuffle_in_order_1(monkeypatch):
    shuffle = ArrowPipe.arrow_shuffle
    monkeypatch.setattr(ArrowPipe, "arrow_shuffle", lambda *given, **options: in_order_1(shuffle(*given, **options)))
