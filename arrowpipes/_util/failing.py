"""Leaving out the rows that fail: finding them, telling where they lie, and the share at which that is an error."""

from __future__ import annotations

import logging
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from .warn import warn

T = TypeVar("T")
#: Hears of every row that is left out, where warnings tell only of the first.
log = logging.getLogger("arrowpipes.skipped")
MAX_FAILED = 0.1
#: Among fewer rows, the share that failed means little.
_LEAST_ROWS = 1000
_LISTED = 8


def sifted(
    attempt: Callable[[int, int], T], start: int, stop: int, caught: type[Exception]
) -> Iterator[tuple[range, T | Exception]]:
    """Halves what fails. Gives runs of rows with their results, and single rows with their errors, in order."""
    result: T | Exception
    try:
        result = attempt(start, stop)
    except MemoryError:  # no fault of a row's
        raise
    except caught as error:
        result = error.with_traceback(None)
    if isinstance(result, Exception) and stop - start > 1:
        middle = (start + stop) // 2
        yield from sifted(attempt, start, middle, caught)
        yield from sifted(attempt, middle, stop, caught)
    else:
        yield range(start, stop), result


def is_share(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value <= 1


def check_share(failed: int, tried: int, most: float, example: str, option: str) -> None:
    if tried >= _LEAST_ROWS and failed > most * tried:
        raise ValueError(
            f"{failed:,} of {tried:,} rows have failed, which is over {most * 100:g}%. For example, "
            f"{example.rstrip('.')}. If that many are expected, raise {option}, which may be up to 1."
        )


def listed(items: list[str]) -> str:
    more = f" and {len(items) - _LISTED:,} more" if len(items) > _LISTED else ""
    return ", ".join(items[:_LISTED]) + more


def places(origins: Iterable[str]) -> str:
    """Many rows' places, each like "a.parquet, row 3", in a few words."""
    rows_in: dict[str, set[int]] = defaultdict(set)
    others = []
    for origin in origins:
        file, _, row = origin.rpartition(", row ")
        if row.isdecimal():
            rows_in[file].add(int(row))
        else:
            others.append(origin)
    return listed([*(f"{file}, {_runs(rows)}" for file, rows in rows_in.items()), *others])


def _runs(rows: set[int]) -> str:
    firsts = sorted(row for row in rows if row - 1 not in rows)
    lasts = sorted(row for row in rows if row + 1 not in rows)
    runs = [str(first) if first == last else f"{first} to {last}" for first, last in zip(firsts, lasts)]
    return f"row {runs[0]}" if len(rows) == 1 else f"rows {listed(runs)}"


def note_rows(error: Exception, label: str, origins: Iterable[str]) -> None:
    """For an error in a user's function, which keeps its type and its message."""
    note = f"{label} had been given {places(origins) or 'a table without rows, to learn its columns'}."
    if sys.version_info >= (3, 11):
        error.add_note(note)
    else:  # no traceback shows notes
        error.__notes__ = [note]  # type: ignore[attr-defined]
        warn(note)
