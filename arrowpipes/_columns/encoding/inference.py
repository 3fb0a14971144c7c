"""A schema from all the values of some rows. Where they disagree one type wins, and encoding names the misfit."""

from __future__ import annotations

import json
import reprlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from ..._arrow.features import FILE, with_features
from .base import NONE, REFUSALS, is_image, items_of, kinds_of, plain
from .media import StoredImage
from .scalars import arrow_time_dtype

_PYTHON_DTYPES = {bool: np.dtype(bool), int: np.dtype(np.int64), float: np.dtype(np.float64)}
_SEQUENCES = (list, tuple, range, np.ndarray)
_VALUE_NAMES = {"halffloat": "float16", "float": "float32", "double": "float64", "date32[day]": "date32"}


def infer_schema(rows: Sequence[Mapping]) -> pa.Schema:
    for row in rows:
        if not isinstance(row, Mapping):
            raise TypeError(f"Each row must be a dict, but one is {reprlib.repr(row)}.")
    fields, features = _infer_fields(list(rows), "")
    if not fields:
        raise ValueError("No schema can be inferred, because no row has a key. Pass schema=.")
    # Arrow's types say everything except which structs are images.
    features = {name: feature for name, feature in features.items() if '"_type": "Image"' in json.dumps(feature)}
    return with_features(pa.schema(fields), features)


def _infer_fields(dicts: list, prefix: str) -> tuple[dict[str, pa.DataType], dict[str, Any]]:
    types, features = {}, {}
    for name in dict.fromkeys(key for value in dicts for key in value):
        if not isinstance(name, str):
            raise TypeError(f"Field names must be strings, but one is {prefix}{name!r}. Pass schema= with a map type.")
        types[name], features[name] = _infer([value.get(name) for value in dicts], prefix + name)
    return types, features


def _infer(values: list, path: str) -> tuple[pa.DataType, Any]:
    """The values' type, and the feature JSON that goes with it."""
    kinds = kinds_of(values)
    if not kinds <= {bool, int, float, str, bytes, list, dict}:
        values = [value for value in map(plain, values) if value is not None]
        kinds = kinds_of(values) - {NONE}
    if any(isinstance(value, StoredImage) or is_image(value) for value in _one_of_each(values, kinds)):
        return FILE, {"_type": "Image"}
    if values and isinstance(values[0], Mapping):
        types, features = _infer_fields([value for value in values if isinstance(value, Mapping)], f"{path}.")
        return pa.struct(types), features
    if values and isinstance(values[0], _SEQUENCES):
        item, feature = _infer(
            _telling_items([value for value in values if isinstance(value, _SEQUENCES)]), f"{path}[]"
        )
        return pa.list_(item), {"feature": feature, "_type": "List"}
    type = _scalar_type(values, kinds, path)
    return type, {"dtype": _VALUE_NAMES.get(str(type), str(type)), "_type": "Value"}


def _one_of_each(values: list, kinds: set[type]) -> list:
    return values[:1] if len(kinds) == 1 else list({type(value): value for value in values}.values())


def _telling_items(sequences: list) -> list:
    """The items that decide a type: all of a list, but one for an array, since its dtype speaks for the rest."""
    items: list = []
    empty: list = []
    for sequence in sequences:
        if not isinstance(sequence, np.ndarray):
            items += sequence
        elif sequence.dtype.kind not in "biufmM":
            items += items_of(sequence)
        else:
            (items if sequence.size else empty).append(np.zeros((1,) * (sequence.ndim - 1), sequence.dtype)[()])
    return items if kinds_of(items) - {NONE} else empty


def _scalar_type(values: list, kinds: set[type], path: str) -> pa.DataType:
    if not values:
        return pa.null()
    if kinds <= {np.datetime64} or kinds <= {np.timedelta64}:
        return pa.from_numpy_dtype(arrow_time_dtype(np.result_type(*{value.dtype for value in values})))
    if all(kind in _PYTHON_DTYPES or issubclass(kind, (np.integer, np.floating, np.bool_)) for kind in kinds):
        values = _one_of_each(values, kinds)
        return pa.from_numpy_dtype(np.result_type(*(_PYTHON_DTYPES.get(type(value), type(value)) for value in values)))
    try:
        return pa.infer_type([value for value in values if type(value) is type(values[0])])
    except REFUSALS:
        raise TypeError(
            f"Field {path!r} holds {reprlib.repr(values[0])}, and Arrow has no type for {type(values[0]).__name__}. "
            "Convert it to numbers, text, bytes, lists or dicts, or pass schema=."
        ) from None
