"""Casts and fill values that never change a number silently."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch

from ..._arrow.memory import Allocate, empty, heap

#: NumPy has no bfloat16, so its bits travel as int16.
STORAGE = {
    **{
        getattr(torch, name): np.dtype(name)
        for name in ["bool", "int8", "int16", "int32", "int64", "float16", "float32", "float64"]
    },
    **{getattr(torch, name): np.dtype(name) for name in ["uint8", "uint16", "uint32", "uint64"]},
    torch.bfloat16: np.dtype(np.int16),
}
TORCH = {stored: dtype for dtype, stored in STORAGE.items() if dtype is not torch.bfloat16}


class Unfit(Exception):
    """The value at flat position `index` can't be held by the dtype."""

    def __init__(self, index: int, value: Any) -> None:
        self.index, self.value = index, value


def checked_cast(values: np.ndarray, dtype: torch.dtype, allocate: Allocate) -> np.ndarray:
    """A copy in `dtype`. Floats may be rounded, but nothing wraps, overflows or loses a fraction."""
    out = empty(values.shape, STORAGE[dtype], allocate)
    if dtype is torch.bfloat16:
        torch.from_numpy(out).view(dtype).copy_(torch.from_numpy(values))
    else:
        with np.errstate(all="ignore"):
            np.copyto(out, values, casting="unsafe")
    if not values.size or (dtype is not torch.bfloat16 and np.can_cast(values.dtype, out.dtype)):
        return out
    if dtype.is_floating_point:
        unfit = (out & 0x7FFF) == 0x7F80 if dtype is torch.bfloat16 else np.isinf(out)
        if unfit.any():
            unfit &= np.isfinite(values)
    else:
        low, high = (0, 1) if dtype is torch.bool else (np.iinfo(out.dtype).min, np.iinfo(out.dtype).max)
        if values.dtype.kind != "f" and low <= int(values.min()) and int(values.max()) <= high:
            return out
        unfit = (out != values) | ((out < 0) != (values < 0))
        if values.dtype.kind == "f":
            unfit |= values.astype(np.float64) >= float(high + 1)
    if unfit.any():
        index = int(unfit.argmax())
        raise Unfit(index, values.reshape(-1)[index].item())
    return out


def fill_value(value: Any, dtype: torch.dtype, column: str) -> np.ndarray:
    """`value` as `dtype` stores it."""
    try:
        given = np.array([value])
        if given.dtype in TORCH and given.shape == (1,):
            return checked_cast(given, dtype, heap)[0]
    except Unfit:
        pass
    raise ValueError(
        f"fill_null={value!r} does not fit column {column!r}, which comes as {dtype}. Give it a value of its own, "
        f"as in fill_null={{{column!r}: 0}}, or a wider dtype=."
    )


NAN = {dtype: fill_value(math.nan, dtype, "") for dtype in STORAGE if dtype.is_floating_point}
