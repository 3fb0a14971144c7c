"""Telling when a shuffle's window is too narrow for its source, and what would help."""

from __future__ import annotations

import numpy as np

from ..._plan.order import Order
from ..._plan.ranges import even_size
from .scan import Scan

_REWRITE = "rewrite the files with smaller row groups or as Arrow: arrowpipes convert SOURCE DEST."
#: A window that draws on so many places gives well-mixed batches.
_ENOUGH_PLACES = 128
#: A column with more values is taken for an id, which no model needs to see all the time.
_MOST_CLASSES = 30_000
_CURED_SHARE = 0.9


def poor_mix(scan: Scan, window: int, lanes: int) -> str | None:
    if not scan.length or 4 * window * lanes > scan.length:
        return None
    plan, blocks = scan.plan_for(window, Order()), int(np.count_nonzero(scan.source.counts))
    if plan.cuts_blocks:
        return None if plan.keep_whole else _of_sorted(scan, window, lanes)
    typical = scan.length // blocks
    if blocks > 2 and blocks * plan.parts(blocks, lanes) <= 2 * lanes:
        return (
            f"Each of {lanes} workers reads only one or two of {blocks:,} row groups, so data that "
            f"is sorted will be poorly mixed. Use fewer workers, pass full=True, or {_REWRITE}"
        )
    if min(plan.open_blocks, blocks) <= 2 and window <= 2 * typical:
        return (
            f"A shuffle window of {window:,} rows draws on only one or two row groups, which have about "
            f"{typical:,} rows each, so data that is sorted will be poorly mixed. Raise the buffer, pass full=True, or "
            f"{_REWRITE}"
        )
    return _of_sorted(scan, window, lanes)


def _of_sorted(scan: Scan, window: int, lanes: int) -> str | None:
    if not (sorting := scan.source.sorted_by):
        return None
    column, classes = sorting
    if not (fault := _fault(scan, window, lanes, classes)):
        return None
    remedies = ["full=True"]
    for larger in (min(window << doublings, scan.length or 1) for doublings in range(1, 8)):
        # A buffer that merely ends the warning would still cost much accuracy.
        if not _fault(scan, larger, lanes, classes, share=_CURED_SHARE):
            remedies.append(f"buffer_size={larger:_} (about {larger * scan.true_row_bytes / 2**20:,.0f} MiB)")
            break
    return (
        f"The rows are grouped or sorted by {column!r}, which has about {classes:,} values, and a shuffle window of "
        f"{window:,} rows {fault}. Pass {' or '.join(remedies)}."
    )


def _fault(scan: Scan, window: int, lanes: int, classes: int, share: float = 0.5) -> str | None:
    """`share` is how many of the classes a window must hold."""
    places, blocks = _places(scan, window, lanes), int(np.count_nonzero(scan.source.counts))
    in_a_window = places + window * classes // (scan.length or 1)
    if in_a_window < share * min(classes, 2 * _ENOUGH_PLACES) and places < _ENOUGH_PLACES:
        return f"draws on only {places} places, so each batch will hold few of them"
    # The lanes' open blocks are used up before the next are opened.
    in_a_turn = places * lanes * max(blocks, classes) // blocks
    if classes <= _MOST_CLASSES and 4 * in_a_turn < 3 * classes:
        return f"draws on {places} of {blocks:,} row groups at a time, so many will be absent for long stretches"
    return None


def _places(scan: Scan, window: int, lanes: int) -> int:
    """From how many places of the source a window takes its rows."""
    plan, blocks = scan.plan_for(window, Order()), int(np.count_nonzero(scan.source.counts))
    if plan.cuts_blocks:
        return plan.open_blocks
    own = max(1, min(blocks, blocks * plan.parts(blocks, lanes) // lanes))
    return max(even_size(own, plan.open_blocks), window * blocks // (scan.length or 1))
