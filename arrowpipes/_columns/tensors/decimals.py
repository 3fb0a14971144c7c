"""Decimals as numbers, for a column that `dtype=` asks to convert."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import torch

from ..._arrow import kinds
from ..._arrow.culprits import culprit
from ..._arrow.memory import Allocate
from .casts import Unfit, checked_cast

#: Decimals of every width go through the widest, which has all the kernels.
_WIDEST_DIGITS = 76


def from_decimals(array: pa.Array, valid: np.ndarray | None, dtype: torch.dtype, allocate: Allocate) -> np.ndarray:
    """A float is rounded. An integer is exact, or `Unfit` is raised. What lies under a null becomes 0."""
    import pyarrow.compute as pc

    wide = array.cast(pa.decimal256(_WIDEST_DIGITS, array.type.scale))
    if valid is not None:
        wide = pc.if_else(pa.array(valid), wide, pa.scalar(None, wide.type))
    if dtype.is_floating_point:
        # Arrow multiplies by the scale's inverse, which turns 0.70 into 0.7000000000000001.
        digits = wide.view(pa.decimal256(_WIDEST_DIGITS, 0)).cast(pa.float64()).fill_null(0)
        return checked_cast(digits.to_numpy() / float(10**array.type.scale), dtype, allocate)
    through = pa.uint64() if dtype is torch.uint64 else pa.int64()
    try:
        numbers = wide.cast(through).fill_null(0)
    except pa.ArrowInvalid as error:
        index = culprit(wide, lambda part: part.cast(through), error)[0] or 0
        raise Unfit(index, array[index].as_py()) from None
    stored = kinds.stored_as(through)
    assert stored is not None
    return checked_cast(kinds.numbers(numbers, stored), dtype, allocate)
