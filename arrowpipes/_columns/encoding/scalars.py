"""Encoders of single values. Left alone, `pa.array` would truncate 1.5, round times and take bytes for text."""

from __future__ import annotations

import datetime
import json
import struct
from collections.abc import Mapping, Sequence
from contextlib import suppress
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa

from ..._util.failing import listed
from .base import NONE, FieldValues, dtype_of, kinds_of, plain, python_values


def _require_kinds(kinds: set[type], allowed: tuple[type, ...], expected: pa.DataType) -> None:
    for kind in kinds - {NONE}:
        if not issubclass(kind, allowed):
            raise TypeError(f"expected {expected}, found {kind.__name__}")


def _pack(integers: Sequence, dtype: np.dtype) -> np.ndarray:
    """As fast as `pa.array`, but raises struct.error for anything except an integer in range."""
    return np.frombuffer(bytearray(struct.Struct(f"{len(integers)}{dtype.char}").pack(*integers)), dtype)


def numerics(type: pa.DataType, strict: bool, values: FieldValues) -> pa.Array:
    """Integers, floats and bools. With `strict`, bools and numbers don't mix and floats aren't rounded."""
    if isinstance(values, np.ndarray):
        if values.ndim == 1 and values.dtype.kind in "biuf" and values.dtype.isnative:
            return _cast(pa.array(values), type, strict)
    elif pa.types.is_integer(type):
        with suppress(struct.error, TypeError, OverflowError):
            packed = _pack(values, dtype_of(type))
            if not strict or _all_integers(values, np.flatnonzero(packed <= 1)):
                return pa.array(packed)
    values = python_values(values)
    kinds = kinds_of(values) - {NONE}
    _require_kinds(kinds, (int, float), type)
    for kind in kinds if strict else ():
        _check_bools(kind is bool, type)
    if pa.types.is_floating(type):
        return _cast(pa.array(values, pa.float64()), type, strict)
    if pa.types.is_boolean(type) and kinds <= {bool}:
        return pa.array(values, type)
    if not kinds <= {int}:
        values = [value if value is None else _whole(value, type) for value in values]
    try:
        array = pa.array(values, pa.int8() if pa.types.is_boolean(type) else type)
    except (OverflowError, pa.ArrowInvalid):
        raise ValueError(f"it is outside the range of {type}") from None
    return _cast(array, type, strict)


def _whole(value: float, type: pa.DataType) -> int:
    if isinstance(value, float) and not value.is_integer():
        raise ValueError(f"expected {type}, and it is not a whole number")
    return int(value)


def _check_bools(found_bool: bool, type: pa.DataType) -> None:
    if found_bool != pa.types.is_boolean(type):
        raise TypeError(f"expected {type}, found a {'bool' if found_bool else 'number'}")


def _cast(array: pa.Array, type: pa.DataType, strict: bool) -> pa.Array:
    if array.type == type:
        return array
    if strict:
        _check_bools(pa.types.is_boolean(array.type), type)
    if pa.types.is_floating(type):
        return _round(array.cast(pa.float64()), dtype_of(type), strict)
    if pa.types.is_float16(array.type):
        array = array.cast(pa.float32())
    result = array.cast(type)
    if pa.types.is_boolean(type) and not result.cast(array.type).equals(array):
        raise ValueError("expected bool, and it is neither 0 nor 1")
    return result


def _round(array: pa.Array, dtype: np.dtype, strict: bool) -> pa.Array:
    wide = array.to_numpy(zero_copy_only=False)
    with np.errstate(over="ignore"):
        narrow = wide.astype(dtype)
    if (np.isinf(narrow) & np.isfinite(wide)).any():
        raise ValueError(f"it is outside the range of {dtype}")
    if strict and not np.array_equal(narrow, wide, equal_nan=True):
        raise ValueError(f"{dtype} would round it")
    return pa.array(narrow, mask=array.is_null().to_numpy(zero_copy_only=False) if array.null_count else None)


def _all_integers(values: list, positions: np.ndarray) -> bool:
    suspects = values if 4 * len(positions) > len(values) else [values[i] for i in positions.tolist()]
    return all(kind is int or issubclass(kind, np.integer) for kind in kinds_of(suspects))


def instances(type: pa.DataType, classes: tuple[Any, ...], values: FieldValues) -> pa.Array:
    """Values that Arrow converts exactly once their Python class is known to be right."""
    values = python_values(values)
    _require_kinds(kinds_of(values), classes, type)
    return pa.array(values, type)


def times(type: pa.DataType, strict: bool, values: FieldValues) -> pa.Array:
    """Timestamps, dates, times and durations; unless `strict`, an integer counts the type's unit."""
    if isinstance(values, np.ndarray) and values.dtype.kind in "mM":
        return _numpy_times(values, type)
    values = python_values(values)
    kinds = kinds_of(values) - {NONE}
    if kinds <= {int} and not strict:
        return pa.array(values, type)
    if kinds and kinds <= {np.datetime64, np.timedelta64}:
        return _numpy_times(np.array([next(iter(kinds))("NaT") if v is None else v for v in values]), type)
    python_class, exact = _python_time(type)
    _require_kinds(kinds, (python_class,), type)
    for value in filter(lambda value: value is not None, values):
        _check_time(value, type, strict)
    return pa.array(values, exact, from_pandas=True).cast(type)


def _python_time(type: pa.DataType) -> tuple[Any, pa.DataType]:
    """Python's class, and a type that holds its full precision, so that the cast to `type` can refuse to round."""
    unit = "ns" if getattr(type, "unit", None) == "ns" else "us"
    if pa.types.is_timestamp(type):
        return datetime.datetime, pa.timestamp(unit, type.tz)
    if pa.types.is_duration(type):
        return datetime.timedelta, pa.duration(unit)
    if pa.types.is_time(type):
        return datetime.time, pa.time64(unit)
    return datetime.date, type


def _check_time(value: Any, type: pa.DataType, strict: bool) -> None:
    if pa.types.is_date(type) and isinstance(value, datetime.datetime):
        raise TypeError(f"expected {type}, which would lose the time of day")
    if getattr(value, "nanosecond", getattr(value, "nanoseconds", 0)) and type.unit != "ns":
        raise ValueError(f"{type} would round it")
    zoned = getattr(value, "tzinfo", None) is not None
    if zoned != bool(getattr(type, "tz", None)) and (strict or pa.types.is_time(type)):
        raise ValueError(f"expected {type}, and it has {'a' if zoned else 'no'} time zone")


def _numpy_times(values: np.ndarray, type: pa.DataType) -> pa.Array:
    array = pa.array(values.astype(arrow_time_dtype(values.dtype)), from_pandas=True)
    result = array.cast(type)
    if not result.cast(array.type).equals(array):
        raise ValueError(f"{type} would round it")
    return result


def arrow_time_dtype(dtype: np.dtype) -> np.dtype:
    """The datetime64 or timedelta64 in one of Arrow's units that holds values of `dtype`."""
    unit, _ = np.datetime_data(dtype)
    if unit in ("s", "ms", "us", "ns") or (unit, dtype.kind) == ("D", "M"):
        return np.dtype(f"{dtype.kind}8[{unit}]")
    return np.result_type(dtype, f"{dtype.kind}8[s]")


def label_numbers(names: Sequence[str]) -> dict[Any, int]:
    """A ClassLabel takes names or numbers in any mix, with -1 for no label."""
    known: dict[Any, int] = {number: number for number in range(-1, len(names))}
    known |= {str(number): number for number in known}
    return known | {str(name): number for number, name in enumerate(names)}


def labels(type: pa.DataType, names: Sequence[str], known: dict[Any, int], values: FieldValues) -> pa.Array:
    if isinstance(values, list) and len(values) > 1:
        with suppress(KeyError, TypeError):
            return pa.array(_pack(itemgetter(*values)(known), np.dtype(np.int64))).cast(type)

    def number(label: Any) -> int:
        if isinstance(label, str) and label not in known:
            label = label.strip()
        if not isinstance(label, (str, int, float)) or label not in known:
            shown = listed(list(map(repr, names)))
            raise ValueError(f"expected one of the labels {shown}, or a number from -1 to {len(names) - 1}")
        return known[label]

    return pa.array([value if value is None else number(value) for value in python_values(values)], type)


def json_texts(type: pa.DataType, values: FieldValues) -> pa.Array:
    texts = [value if value is None else _json_text(value) for value in python_values(values)]
    return type.wrap_array(pa.array(texts, type.storage_type))


def _json_text(value: Any) -> str:
    """A string that is JSON already is kept."""
    if isinstance(value, str):
        with suppress(ValueError):
            json.loads(value)
            return value
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False, default=_json_default)


def _json_default(value: Any) -> Any:
    value = plain(value)
    if isinstance(value, (np.ndarray, np.generic)):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"JSON can't hold a {type(value).__name__}")
