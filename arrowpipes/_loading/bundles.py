"""Several small items in one message, since a trip through a loader's queues costs more than making a small batch."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, zip_longest
from typing import Any

from .._flow.program import Program
from .._plan.constants import Budget
from .._runtime.run import device_of
from .._runtime.schedule.base import item_rows
from .._util import budgets

_MOST_ITEMS = 32
_ABSENT = object()


def bundle_size(program: Program) -> int:
    """The items in a message: 1 if they may be slow to make or of unforeseen size, or go to a device on arrival."""
    slow = any(step.slow for step in program.steps)
    if slow or device_of(program):
        return 1
    return Budget(budgets.MESSAGE, 1, _MOST_ITEMS).rows(item_rows(program) * program.node.row_bytes)


def bundled(items: Iterator[Any], size: int) -> Iterator[list[Any]]:
    while bundle := list(islice(items, size)):
        yield bundle


def unbundled(bundles: Iterator[list[Any]], workers: int) -> Iterator[Any]:
    """The items in the order that they would have had one by one. No worker may have more than one before it."""
    for turn in bundled(bundles, workers):
        yield from in_turn(turn)


def in_turn(workers: Sequence[Iterable[Any]]) -> Iterator[Any]:
    """Each worker's first item, then each one's second, as a DataLoader gives them."""
    for items in zip_longest(*workers, fillvalue=_ABSENT):
        yield from (item for item in items if item is not _ABSENT)
