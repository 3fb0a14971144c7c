"""Nested lists over one flat buffer of rectangular values."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from ..._arrow.features import ROW_IS_ARRAY
from ..._arrow.memory import arrow_integers
from ..._plan.ranges import offsets_of


def nest(values: pa.Array, shapes: np.ndarray, mask: pa.Array | None = None) -> pa.Array:
    """`values` as large lists, one level for each column of `shapes`, whose rows are the rows' shapes."""
    for axis in reversed(range(shapes.shape[1])):
        offsets = offsets_of(np.repeat(shapes[:, axis], shapes[:, :axis].prod(axis=1)))
        values = pa.LargeListArray.from_arrays(arrow_integers(offsets), values, mask=None if axis else mask)
    return values


def array_field(type: pa.DataType, usual_shape: tuple[int, ...]) -> pa.Field:
    """A field whose nested lists are one array. A row without any values has the usual shape."""
    return pa.field("", type, metadata={ROW_IS_ARRAY: ",".join(map(str, usual_shape)).encode()})


def null_mask(nulls: np.ndarray) -> pa.Array | None:
    """The `mask` that Arrow's constructors take."""
    return pa.array(nulls) if nulls.any() else None
