"""Telling when a buffer that the user gave is too small for rows that are sorted."""

from __future__ import annotations

from .scan import Scan

#: A window that holds this part of the rows mixes them well, however they are sorted.
_ENOUGH_SHARE = 0.25


def poor_mix(scan: Scan, window: int) -> str | None:
    """It reads at most some footers."""
    if window >= _ENOUGH_SHARE * scan.length or not (sorting := scan.source.sorted_by):
        return None
    column, classes = sorting
    return (
        f"The rows are grouped or sorted by {column!r}, which has about {classes:,} values. With a shuffle buffer of "
        f"{window:,} rows, many of those will be absent for long stretches. Leave the buffer out: arrow_shuffle() then "
        "spreads them over the whole epoch."
    )
