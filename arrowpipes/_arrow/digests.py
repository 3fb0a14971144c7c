"""Short digests of content, the same on every machine and in every version of pyarrow."""

from __future__ import annotations

import hashlib
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

DIGEST_LENGTH = 32
_COLUMNS = 32
_RUNS = 5
_RUN_LENGTH = 4
_SAMPLE_BYTES = 4096


def digest(*parts: Any) -> str:
    result = hashlib.sha256()
    for part in parts:
        if isinstance(part, bytes):
            data = part
        elif isinstance(part, np.ndarray):
            data = part.astype("<i8").tobytes()
        else:
            data = repr(part).encode()
        result.update(len(data).to_bytes(8, "little") + data)
    return result.hexdigest()[:DIGEST_LENGTH]


def sample_ranges(size: int) -> list[tuple[int, int]]:
    """The start, middle and end of a file."""
    last = max(0, size - _SAMPLE_BYTES)
    return [(start, min(size, start + _SAMPLE_BYTES)) for start in sorted({0, last // 2, last})]


def sample_values(table: pa.Table) -> list[Any]:
    """A bounded number of values from evenly spaced rows and columns, however large a row is."""
    starts = sorted({max(0, table.num_rows - _RUN_LENGTH) * i // (_RUNS - 1) for i in range(_RUNS)})
    return [
        _leaves(chunk)
        for column in range(0, table.num_columns, table.num_columns // _COLUMNS + 1)
        for start in starts
        for chunk in table.column(column).slice(start, _RUN_LENGTH).chunks
    ]


def _leaves(array: pa.Array) -> Any:
    array = getattr(array, "storage", array)
    kind = array.type
    if types.is_struct(kind):
        return [_leaves(child) for child in array.flatten()[:_COLUMNS]]
    if kind.num_fields == 1 and not (types.is_map(kind) or types.is_union(kind)):
        lists = [row.values for row in array]
        return [(len(v), _leaves(v.slice(len(v) // 2, 2))) if v is not None else None for v in lists[:2]]
    if types.is_temporal(kind) and not types.is_interval(kind):  # Python's dates have a narrower range.
        array = array.view(pa.int32() if kind.bit_width == 32 else pa.int64())
    elif types.is_float16(kind):
        array = array.view(pa.uint16())
    try:
        return [(len(v), v[:64], v[-64:]) if isinstance(v, (str, bytes)) else v for v in array.to_pylist()]
    except (ValueError, OverflowError, KeyError):
        return None
