"""What all encoders share: the contract, misfits, and the plain forms of foreign values."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from ..._arrow.gather.gatherers import TooLarge

# One field's values over many rows. An array runs along its first axis, and is never the caller's own.
FieldValues = list | np.ndarray

NONE = type(None)
REFUSALS = (TypeError, ValueError, OverflowError, pa.ArrowNotImplementedError)
IMMUTABLE = frozenset({NONE, bool, int, float, str, bytes})


class Misfit(Exception):
    """The value at `index` doesn't fit. On the way up, each container restates `index` and extends `path`."""

    def __init__(self, index: int, value: Any, reason: str) -> None:
        self.index, self.value, self.reason, self.path = index, value, reason, ""

    def within(self, index: int, step: str) -> Misfit:
        self.index, self.path = index, step + self.path
        return self


#: Turns all the values of one field into an array, or raises Misfit.
Encode = Callable[[FieldValues], pa.Array]


def encoder(convert: Callable[..., pa.Array], *arguments: Any) -> Encode:
    """`convert(*arguments, values)` raises one of REFUSALS if any value doesn't fit, without having to know which."""
    return partial(_encode, partial(convert, *arguments))


def _encode(convert: Encode, values: FieldValues) -> pa.Array:
    """The first misfit is found by halves, so that valid input never pays for tracking positions."""
    try:
        array = convert(values)
    except REFUSALS as error:
        if len(values) <= 1:
            raise Misfit(0, values[0] if len(values) else values, str(error)) from None
        middle = len(values) // 2
        first = _encode(convert, values[:middle])
        try:
            array = pa.concat_arrays([first, _encode(convert, values[middle:])])
        except Misfit as misfit:
            raise misfit.within(middle + misfit.index, "") from None
    if isinstance(array, pa.ChunkedArray):
        raise TooLarge
    return array


def dtype_of(type: pa.DataType) -> np.dtype:
    """A numeric type's NumPy dtype. `to_pandas_dtype` needs pandas in older versions of pyarrow."""
    return pa.nulls(0, type).to_numpy(zero_copy_only=False).dtype


def kinds_of(values: FieldValues) -> set[type]:
    return set(map(type, values))


def is_image(value: Any) -> bool:
    pillow = sys.modules.get("PIL.Image")
    return pillow is not None and isinstance(value, pillow.Image)


def plain(value: Any) -> Any:
    """Tensors, series and Arrow values as NumPy arrays or Python objects; no dimensions make a scalar."""
    if isinstance(value, torch.Tensor):
        if value.is_floating_point() and value.dtype not in (torch.float16, torch.float32, torch.float64):
            value = value.float()  # NumPy has no bfloat16 or float8, and float32 holds them exactly
        value = value.numpy(force=True)
    elif isinstance(value, pa.Scalar):
        return value.as_py()
    elif isinstance(value, (pa.Array, pa.ChunkedArray)):
        return value.to_pylist()
    elif isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        return value.tolist()
    elif isinstance(value, np.generic) or not hasattr(value, "__array__"):
        return value
    value = np.asarray(value)
    return value if value.ndim else value[()]


def items_of(array: np.ndarray) -> list:
    """An array's items along its first axis. `tolist` would turn nanosecond times into bare integers."""
    return list(array) if array.ndim > 1 or array.dtype.kind in "mM" else array.tolist()


def python_values(values: FieldValues) -> list:
    """The values with NumPy's and torch's scalars replaced by Python's, except for times."""
    values = items_of(values) if isinstance(values, np.ndarray) else values
    if kinds_of(values) <= IMMUTABLE:
        return values
    return [
        value.item() if isinstance(value, np.generic) and value.dtype.kind not in "mM" else value
        for value in map(plain, values)
    ]
