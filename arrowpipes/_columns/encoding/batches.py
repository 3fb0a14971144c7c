"""A batch of columns, as a model or a user's function gives it, to Arrow arrays."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from .base import plain
from .rows import RowEncoder


def as_column(name: str, values: Any) -> pa.Array | pa.ChunkedArray:
    """Tensors and NumPy arrays are copied, since their owner may fill them again. Axes become fixed-size lists."""
    if isinstance(values, (pa.Array, pa.ChunkedArray)):
        return values
    if isinstance(values, (str, bytes, Mapping)) or not isinstance(values, Iterable):
        raise TypeError(f"It must have a value for each row, but is one {type(values).__name__}.")
    if isinstance(values, torch.Tensor):
        values = list(values.unbind()) if values.is_nested else np.asarray(plain(values))
    if isinstance(values, np.ndarray):
        if not values.ndim:
            raise TypeError("It must have a value for each row, but is one number.")
        values = values.copy(order="C")
        if values.ndim > 1 and all(values.shape[1:]):
            column = pa.array(values.reshape(-1))
            for size in values.shape[:0:-1]:
                column = pa.FixedSizeListArray.from_arrays(column, size)
            return column
    values = list(values) if isinstance(values, Iterator) else values
    try:
        return pa.array(values)
    except (pa.ArrowInvalid, pa.ArrowTypeError):  # such as a tensor or an image for each row
        rows = [{name: value} for value in values]
        return RowEncoder.infer(rows).encode(rows, range(len(rows))).column(0)


def as_struct_or_column(name: str, values: Any) -> pa.Array | pa.ChunkedArray:
    """A dict of columns is a struct, as `arrow_to_tensor` gives one."""
    if not isinstance(values, Mapping):
        return as_column(name, values)
    fields = pa.table({key: as_struct_or_column(key, each) for key, each in values.items()})
    return fields.to_struct_array()
