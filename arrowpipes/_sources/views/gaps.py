"""The places within series at which a reader's filter has left rows out."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from ..base import Source
from ..contents import layers_of
from .matches import Matches
from .scanning import each_block, for_each_row
from .series import Series
from .sides import numbering_of
from .taken import is_taken
from .undeleted import Undeleted
from .values import comparable

#: A step in time is a gap if it is so many times its series' shortest. That allows for months, and for some jitter.
_LONG_STEP = 1.5


def gaps_in(series: Series, rows: Source, joined: np.ndarray | None, times: Source | None) -> np.ndarray:
    """The rows that follow a gap. `series` and `times` are of the `joined` ones of `rows`, if those are given."""
    gaps = _after_unmatched(rows)
    if joined is not None and len(gaps):
        gaps = 1 + np.flatnonzero(np.diff(gaps.searchsorted(joined, "right")))
    gaps = gaps[series.goes_on_at(gaps)]
    if not len(gaps) or times is None or not _are_numbers(times.schema.field(0).type):
        return gaps
    # Where time goes on as usual, what was left out belongs to other series.
    blocks = each_block(times, lambda block: for_each_row(times, block, _as_numbers), "Checking times")
    steps = np.ediff1d(np.concatenate([each for _, each in blocks]), to_begin=0).astype(np.float64)
    steps[series.starts] = 0
    shortest = np.minimum.reduceat(np.where(steps > 0, steps, np.inf), series.starts)
    return gaps[steps[gaps] > _LONG_STEP * shortest[series.starts.searchsorted(gaps, "right") - 1]]


def _after_unmatched(rows: Source) -> np.ndarray:
    """The rows that were not stored straight after the one before. A take chooses its own neighbours."""
    layers = layers_of(rows)
    found = [np.zeros(0, np.int64)]
    if any(map(is_taken, layers)) or not any(map(_is_filtered, layers)) or not (numbering := numbering_of(rows)):
        return found[0]

    def in_block(block: int) -> tuple[np.ndarray, int, int]:
        own = np.arange(*rows.starts[block : block + 2])
        numbers = numbering(own)
        return own[1:][np.diff(numbers) != 1], numbers[0], numbers[-1]

    latest = None
    for block, (within, first, last) in each_block(rows, in_block, "Finding gaps"):
        if latest is not None and first != latest + 1:
            found.append(rows.starts[block : block + 1])
        found.append(within)
        latest = last
    return np.concatenate(found)


def _is_filtered(layer: Source) -> bool:
    selection = getattr(layer, "selection", None)
    return isinstance(selection, Matches) or (isinstance(selection, Undeleted) and selection.unfiltered() != selection)


def _are_numbers(kind: pa.DataType) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_temporal(kind)


def _as_numbers(table: pa.Table) -> np.ndarray:
    times = comparable(table.column(0))
    if pa.types.is_floating(times.type):
        return times.to_numpy()
    return times.view(pa.type_for_alias(f"int{times.type.bit_width}")).to_numpy()
