"""A number for each value of a column, by which rows are grouped. It is the same in every file and process."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from ..._arrow import kinds
from ..._arrow.gather.gatherers import decode
from ..._arrow.memory import arrow_integers, unpack_bits
from ..._columns.features.hashing import hash_bytes, hash_integers
from ..._columns.sequences.runs import counting
from ..._plan.ranges import offsets_of

NULL = np.uint64(0x9E3779B97F4A7C15)


def check_groups(field: pa.Field, stage: str, option: str = "by") -> None:
    kind = plain_type(field.type)
    if kind.num_fields or types.is_interval(kind):
        raise TypeError(f"{stage}: {option}= needs numbers, times or strings, but {field.name!r} is {field.type}.")


def has_codes(kind: pa.DataType) -> bool:
    """Whether it is one that `check_groups` allows, or lists of such."""
    kind = plain_type(kind)
    if kinds.is_any_list(kind):
        return has_codes(kind.value_type)
    return not (kind.num_fields or types.is_interval(kind))


def plain_type(kind: pa.DataType) -> pa.DataType:
    kind = kinds.storage_type(kind)
    return plain_type(kind.value_type) if kinds.is_encoded(kind) else kind


def code_space(kind: pa.DataType) -> str:
    """Equal values of two types have equal codes if the types have the same answer here."""
    kind = plain_type(kind)
    if types.is_integer(kind) or types.is_floating(kind):
        return "number"
    return "bytes" if kinds.is_text(kind) or kinds.is_bytes(kind) else str(kind)


def has_exact_codes(one: pa.DataType, other: pa.DataType) -> bool:
    """Whether values of these types, which share a code space, are equal whenever their codes are."""
    dtypes = [kinds.stored_as(plain_type(kind)) for kind in (one, other)]
    return all(dtype is not None and np.can_cast(dtype, np.int64) for dtype in dtypes)


def comparable(column: pa.ChunkedArray) -> pa.Array:
    """In a type that Arrow can compare."""
    if types.is_run_end_encoded(column.type):
        column = pc.run_end_decode(column)
    kind = plain_type(column.type)
    if types.is_dictionary(column.type):
        column = pa.chunked_array(list(map(decode, column.chunks)), column.type.value_type)
    if kinds.is_bytes(kind):
        kind = pa.large_binary()
    return column.cast(pa.large_string() if kinds.is_text(kind) else kind).combine_chunks()


def are_equal(column: pa.ChunkedArray, other: pa.ChunkedArray, places: np.ndarray) -> np.ndarray:
    """Compares a column with the values at these places of another, where their codes are equal and none is null."""
    values, others = comparable(column), comparable(other).take(arrow_integers(places))
    if code_space(values.type) == "number" and (values.type != others.type or types.is_float16(values.type)):
        # No type holds all numbers. What rounding hides, the codes have shown.
        values, others = values.cast(pa.float64(), safe=False), others.cast(pa.float64(), safe=False)
    equal = pc.equal(values, others)
    return unpack_bits(equal.buffers()[1], equal.offset, len(equal))


def are_present(columns: Sequence[pa.ChunkedArray]) -> np.ndarray:
    """Whether none of a row's values is null or NaN."""
    present = np.ones(len(columns[0]), bool)
    for column in columns:
        if column.null_count or kinds.is_encoded(column.type) or types.is_floating(plain_type(column.type)):
            absent = pc.is_null(comparable(column), nan_is_null=True)
            present &= ~unpack_bits(absent.buffers()[1], absent.offset, len(absent))
    return present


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
    if kinds.is_any_list(kind):
        found = _of_lists(array)
    elif (dtype := kinds.stored_as(kind)) is None:
        if types.is_decimal(kind):
            array = array.cast(pa.large_string())
        found = hash_bytes(array if types.is_string(kind) else array.cast(pa.large_binary()))
    elif dtype.kind == "f":
        found = _of_floats(kinds.numbers(array, dtype))
    else:
        found = kinds.numbers(array, dtype).astype(np.int64, copy=False).view(np.uint64)
    valid = kinds.validity(array)
    return found if valid is None else np.where(valid, found, NULL)


def _of_lists(array: pa.Array) -> np.ndarray:
    sizes = kinds.numbers(pc.list_value_length(array).cast(pa.int64()), np.dtype(np.int64))
    if (valid := kinds.validity(array)) is not None:
        sizes = sizes * valid
    items = hash_integers(_codes(array.flatten()) + hash_integers(counting(sizes)))
    return np.diff(np.append(np.uint64(0), items.cumsum())[offsets_of(sizes)])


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
