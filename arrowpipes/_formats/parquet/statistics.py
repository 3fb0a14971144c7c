"""What a footer's statistics say of a column, as far as they can be trusted."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import types

from ..._arrow import kinds
from ..._arrow.memory import arrow_integers
from .footer import ColumnChunk, Footer

# Fields of Statistics. The old bounds were found by signed comparison, whatever the column's type.
_OLD_MAX, _OLD_MIN, _NULLS, _MAX, _MIN = 1, 2, 3, 5, 6
_NUMBERS = {"BOOLEAN": "?", "INT32": "<i4", "INT64": "<i8", "FLOAT": "<f4", "DOUBLE": "<f8"}
_UNITS = {"milliseconds": "ms", "microseconds": "us", "nanoseconds": "ns"}
#: Others, such as Arrow up to 3.0, have compared the bytes of decimals wrongly.
_SOUND_ON_DECIMALS = (b"parquet-mr ", b"parquet-cpp-arrow ")


class Statistics(NamedTuple):
    #: The least and the greatest value, NaN left out, in the column's type or a wider one. None if they are unknown.
    bounds: pa.Array | None
    may_have_nulls: bool
    has_only_nulls: bool


def statistics_of(footer: Footer, chunk: ColumnChunk) -> Statistics:
    """For the chunk of a flat column. Of a list of integers, only the bounds hold."""
    nulls = chunk.statistics.get(_NULLS)
    try:
        bounds = _bounds(footer, chunk)
    except (ValueError, LookupError):  # They are absent, or no values of the column's type.
        bounds = None
    return Statistics(bounds, nulls != 0, bounds is None and nulls == chunk.values)


def may_hold(footer: Footer, chunk: ColumnChunk, items: Sequence[int]) -> bool:
    """Whether one of these may be in a list of integers."""
    if not items:
        return False
    bounds = statistics_of(footer, chunk).bounds
    return bounds is None or any(bounds[0].as_py() <= item <= bounds[1].as_py() for item in items)


def _bounds(footer: Footer, chunk: ColumnChunk) -> pa.Array | None:
    physical, stored = chunk.leaf.physical, chunk.statistics
    kind = chunk.leaf.field.type
    if types.is_dictionary(kind) or kinds.is_any_list(kind):
        kind = kind.value_type
    if physical in _NUMBERS and not types.is_unsigned_integer(kind):
        fields = (_MIN, _MAX) if _MIN in stored else (_OLD_MIN, _OLD_MAX)
    elif footer.stored[7][chunk.number]:  # The file says that it follows the order of the column's type.
        fields = _MIN, _MAX
    else:
        return None
    ends = [stored[field] for field in fields]

    if physical in _NUMBERS:
        return _from_numbers(footer, chunk, kind, np.array([np.frombuffer(end, _NUMBERS[physical]) for end in ends]))
    if kinds.is_text(kind):
        return _texts(ends)
    if types.is_decimal(kind) and footer.stored[6].startswith(_SOUND_ON_DECIMALS):
        return _decimals([int.from_bytes(end, "big", signed=True) for end in ends], kind)
    return None


def _from_numbers(footer: Footer, chunk: ColumnChunk, kind: pa.DataType, ends: np.ndarray) -> pa.Array | None:
    ends = ends.reshape(2)
    if types.is_decimal(kind):
        return _decimals(ends.tolist(), kind)
    if types.is_boolean(kind):
        return pa.array(ends)
    if types.is_timestamp(kind):
        logical = json.loads(footer.structure.stored.column(chunk.number).logical_type.to_json())
        return arrow_integers(ends).view(pa.timestamp(_UNITS[logical["timeUnit"]], kind.tz))
    if types.is_date32(kind):
        return arrow_integers(ends).view(kind)
    if types.is_unsigned_integer(kind):
        return arrow_integers(ends.view(f"<u{ends.itemsize}"))
    return arrow_integers(ends) if types.is_integer(kind) or types.is_floating(kind) else None


def _texts(ends: list[bytes]) -> pa.Array:
    """Without `pa.array`, which would import pandas for every shuffle."""
    offsets = np.cumsum([0, *map(len, ends)], dtype=np.int32)
    texts = pa.Array.from_buffers(pa.string(), 2, [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(ends))])
    texts.validate(full=True)  # A writer may have cut a character in two.
    return texts


def _decimals(unscaled: list[int], kind: pa.DataType) -> pa.Array:
    return pa.array([f"{number}E{-kind.scale}" for number in unscaled]).cast(kind)
