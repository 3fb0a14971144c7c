"""A column of decoded arrays while it is being filled."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from ..._arrow.memory import arrow_integers, empty
from ..._plan.ranges import offsets_of
from .nesting import array_field, nest, null_mask
from .work import Work


class ArrayType:
    """Arrays of `shape`, in which 0 is a size that may vary. Unless `is_fixed`, any may."""

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype, is_fixed: bool) -> None:
        self.shape, self.dtype, self.is_fixed = shape, dtype, is_fixed
        type = pa.from_numpy_dtype(dtype)
        if is_fixed:
            self.field = pa.field("", pa.fixed_shape_tensor(type, shape))
            return
        for _ in shape:
            type = pa.large_list(type)
        self.field = array_field(type, shape)

    def column(self, values: np.ndarray, shapes: np.ndarray, nulls: np.ndarray) -> pa.Array:
        items = arrow_integers(values.reshape(-1))
        if not self.is_fixed:
            return nest(items, shapes, null_mask(nulls))
        storage = pa.FixedSizeListArray.from_arrays(items, type=self.field.type.storage_type, mask=null_mask(nulls))
        return self.field.type.wrap_array(storage)


class Arrays:
    """An array for each of the work's files. Those of a fixed shape are written straight to their place."""

    def __init__(self, type: ArrayType, work: Work) -> None:
        self._type, self._work = type, work
        self._whole = empty((len(work.files), *type.shape), type.dtype, work.allocate) if type.is_fixed else None
        self._apart: dict[int, np.ndarray] = {}

    def room(self, index: int, shape: tuple[int, ...]) -> np.ndarray:
        """The array to fill. It is the same one each time."""
        if self._whole is not None:
            return self._whole[index]
        if index not in self._apart:
            self._apart[index] = np.empty(shape, self._type.dtype)
        if self._apart[index].shape != shape:
            raise ValueError("its frames differ in size; pass size=")
        return self._apart[index]

    def column(self, filled: Sequence[object]) -> pa.Array:
        """Values that were not `filled` are null."""
        nulls = np.logical_not(np.array(filled, bool))
        if self._whole is not None:
            self._whole[nulls] = 0
            return self._type.column(self._whole, np.empty(0), nulls)
        indices = np.flatnonzero(~nulls).tolist()
        shapes = np.zeros((len(nulls), len(self._type.shape)), np.int64)
        for index in indices:
            shapes[index] = self._apart[index].shape
        starts = offsets_of(shapes.prod(axis=1))
        values = empty((int(starts[-1]),), self._type.dtype, self._work.allocate)
        for index in indices:
            values[starts[index] : starts[index + 1]] = self._apart.pop(index).reshape(-1)
        return self._type.column(values, shapes, nulls)
