"""Whether a column's values lie together, class by class, by what the footers say of a few of its chunks."""

from __future__ import annotations

from itertools import pairwise
from typing import Any, NamedTuple

import pyarrow as pa

from ..._storage.store import File
from .footer import ColumnChunk, Footer
from .sizes import dictionary_entries
from .statistics import statistics_of

#: A column tells classes only if its values recur about this often.
LEAST_RECURRENCE = 4
_LEAST_GROUPED_CHUNKS = 4


class ValueRange(NamedTuple):
    low: Any
    high: Any
    #: Whether it is so small that its values must lie in long runs.
    in_runs: bool
    file: File
    chunk: ColumnChunk


def may_be_classes(kind: pa.DataType) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return pa.types.is_integer(kind) or kind in (pa.string(), pa.large_string())


def narrow_range(file: File, footer: Footer, chunk: ColumnChunk) -> ValueRange | None:
    """None unless the chunk seems to have few distinct values."""
    statistics, values = statistics_of(footer, chunk), chunk.values
    if statistics.bounds is None:
        return None
    low, high = statistics.bounds.to_pylist()
    is_number = isinstance(low, int)
    # Few distinct values take almost no room, beside the page headers and their statistics.
    size = chunk.size - (8 * len(low) if not is_number else 0) - 128
    may_be_grouped = values >= 8 * LEAST_RECURRENCE and not statistics.may_have_nulls and not (is_number and low < 0)
    in_runs = may_be_grouped and 4 * size < values
    few = (high - low + 1) * LEAST_RECURRENCE <= values if is_number else low == high or size < values
    return ValueRange(low, high, in_runs, file, chunk) if few or in_runs else None


def count_classes(ranges: list[ValueRange], blocks: int) -> int:
    """About how many values the column has; 0 unless each row group has values of its own."""
    if len({type(each.low) for each in ranges}) > 1:
        return 0
    ordered = sorted((each.low, each.high) for each in ranges)
    apart = ordered[0][1] < ordered[-1][0] and all(a[1] <= b[0] for a, b in pairwise(ordered))
    if not (apart or _are_grouped(ranges)):
        return 0
    lowest, highest = ordered[0][0], max(high for _, high in ordered)
    if all(low == high for low, high in ordered):
        # If neighbours in the sample agree, there are about as many as it shows.
        classes = blocks if len(set(ordered)) == len(ordered) else len(set(ordered))
    else:
        first = next(each for each in ranges if each.low != each.high)
        entries = dictionary_entries(first.file, first.chunk)
        if entries * LEAST_RECURRENCE > first.chunk.values or not (entries or apart):
            return 0
        if not entries and isinstance(lowest, int):
            entries = first.high - first.low + 1
        classes = blocks * (entries or LEAST_RECURRENCE)
    return min(classes, highest - lowest + 1) if isinstance(lowest, int) else classes


def _are_grouped(ranges: list[ValueRange]) -> bool:
    """Classes in no order. A column that mostly has one value has runs too, but the same bound in most chunks."""
    bounds = min(len({each.low for each in ranges}), len({each.high for each in ranges}))
    in_runs = all(each.in_runs for each in ranges)
    return in_runs and bounds >= _LEAST_GROUPED_CHUNKS and 4 * bounds >= 3 * len(ranges)
