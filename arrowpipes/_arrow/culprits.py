"""Finding the row for which Arrow refused a whole batch."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable
from typing import Any


def first_failure(count: int, attempt: Callable[[int], object]) -> tuple[int, ValueError | None]:
    """The first of `count` rows that fails, and how, where `attempt(n)` tries the first n. None if all pass."""
    row = bisect_left(range(count), True, key=lambda last: _refusal(attempt, last + 1) is not None)
    return row, _refusal(attempt, row + 1) if row < count else None


def culprit(rows: Any, attempt: Callable[[Any], object], error: ValueError) -> tuple[int | None, ValueError]:
    """The first row of an array or a batch that `attempt` refuses, with its own error.

    Where no single row is to blame, it is None, with the `error` that all the rows gave.
    """
    row, _ = first_failure(len(rows), lambda count: attempt(rows.slice(0, count)))
    own = _refusal(attempt, rows.slice(row, 1)) if row < len(rows) else None
    # What fails for the first row and the last alike may be the type, or a dictionary that they share.
    if own is None or (row == 0 and len(rows) > 1 and _refusal(attempt, rows.slice(len(rows) - 1))):
        return None, error
    return row, own


def _refusal(attempt: Callable[[Any], object], given: Any) -> ValueError | None:
    try:
        attempt(given)
    except ValueError as error:
        return error
    return None
