"""A number for each value of a column, by which rows are grouped. It is the same in every file and process."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from pyarrow import types

from ..._arrow import kinds
from ..._arrow.gather.gatherers import decode
from ..._columns.features.hashing import hash_bytes, hash_integers

NULL = np.uint64(0x9E3779B97F4A7C15)


def check_groups(field: pa.Field, stage: str, option: str = "by") -> None:
    kind = plain_type(field.type)
    if kind.num_fields or types.is_interval(kind):
        raise TypeError(f"{stage}: {option}= needs numbers, times or strings, but {field.name!r} is {field.type}.")


def plain_type(kind: pa.DataType) -> pa.DataType:
    kind = kinds.storage_type(kind)
    return plain_type(kind.value_type) if kinds.is_encoded(kind) else kind


def code_space(kind: pa.DataType) -> str:
    """Equal values of two types have equal codes if the types have the same answer here."""
    kind = plain_type(kind)
    if types.is_integer(kind) or types.is_floating(kind):
        return "number"
    return "bytes" if kinds.is_text(kind) or kinds.is_bytes(kind) else str(kind)


def codes(column: pa.ChunkedArray) -> np.ndarray:
    """A uint64 for each row: an integer's value, or else a hash. Null is a value like any other."""
    parts = [_codes(chunk) for chunk in column.chunks if len(chunk)]
    return parts[0] if len(parts) == 1 else np.concatenate([np.zeros(0, np.uint64), *parts])


def joint_codes(columns: Sequence[pa.ChunkedArray]) -> np.ndarray:
    """The same for the values of one or more columns together."""
    found = codes(columns[0])
    for column in columns[1:]:
        found = hash_integers(found) + codes(column)
    return found


def tally(found: np.ndarray, sizes: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The distinct codes, ascending, and how many rows have each. `sizes` says how many each entry stands for."""
    if sizes is None:
        firsts = np.flatnonzero(np.append(True, found[1:] != found[:-1]))
        if 8 * len(firsts) < len(found):  # groups often lie in runs
            return tally(found[firsts], np.diff(firsts, append=len(found)))
        low = found.min()
        if found.max() - low < len(found):
            counts = np.bincount((found - low).view(np.int64))
            return np.flatnonzero(counts).astype(np.uint64) + low, counts[counts > 0]
        return np.unique(found, return_counts=True)
    distinct, places = np.unique(found, return_inverse=True)
    totals = np.zeros(len(distinct), np.int64)
    np.add.at(totals, places, sizes)
    return distinct, totals


def _codes(array: pa.Array) -> np.ndarray:
    array = kinds.storage(array)
    kind = array.type
    if types.is_null(kind) or array.null_count == len(array):
        return np.full(len(array), NULL)
    if types.is_run_end_encoded(kind):
        return _codes(decode(array))
    if types.is_dictionary(kind):
        return _looked_up(_codes(array.dictionary), array.indices)
    if types.is_boolean(kind):
        return _codes(array.cast(pa.int8()))
    if (dtype := kinds.stored_as(kind)) is None:
        if types.is_decimal(kind):
            array = array.cast(pa.large_string())
        found = hash_bytes(array if types.is_string(kind) else array.cast(pa.large_binary()))
    elif dtype.kind == "f":
        found = _of_floats(kinds.numbers(array, dtype))
    else:
        found = kinds.numbers(array, dtype).astype(np.int64, copy=False).view(np.uint64)
    valid = kinds.validity(array)
    return found if valid is None else np.where(valid, found, NULL)


def _of_floats(values: np.ndarray) -> np.ndarray:
    """A whole number has the integer's code, since ids often become floats in a file where one is missing."""
    values = values.astype(np.float64)
    is_whole = (values == np.trunc(values)) & (np.abs(values) < 2.0**63)
    bits = np.where(np.isnan(values), np.nan, values).view(np.uint64)
    return np.where(is_whole, np.where(is_whole, values, 0).astype(np.int64).view(np.uint64), bits)


def _looked_up(of_values: np.ndarray, indices: pa.Array) -> np.ndarray:
    places = kinds.numbers(indices, np.dtype(indices.type.to_pandas_dtype()))
    valid = kinds.validity(indices)
    return of_values[places] if valid is None else np.where(valid, of_values[np.where(valid, places, 0)], NULL)
