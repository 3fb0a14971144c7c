"""Padding decoded images to the largest of their batch, and their boxes to the most.

Images grow below and on the right, so boxes and keypoints stay true.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from ..._arrow.features import ROW_IS_ARRAY
from ..._arrow.rows import Rows
from ..sequences.pad import STAGE, Padding
from .leaves import innermost_type, leaves_of
from .nesting import nest

#: By the number of axes, those that are padded: a list of boxes, or an image's height and width.
_PADDED_AXES = {2: [0], 3: [1, 2]}


def _axes(field: pa.Field) -> int:
    return (field.metadata or {}).get(ROW_IS_ARRAY, b"").count(b",") + 1


def holds_images(field: pa.Field) -> bool:
    """Whether it is a column of decoded images or masks that may differ in size, or of their boxes."""
    return _axes(field) in _PADDED_AXES


class ImagePadder:
    def __init__(self, schema: pa.Schema, options: Padding) -> None:
        if others := [
            name for name in options.values if name not in schema.names or not holds_images(schema.field(name))
        ]:
            raise TypeError(f"{STAGE}: images and boxes need a call of their own, without {others[0]!r}.")
        if options.length or options.left:
            raise ValueError(
                f"{STAGE}: images and boxes take no length= or side=. For images of one size, give arrow_decode size=."
            )
        for name, value in options.values.items():
            try:
                pa.scalar(value).cast(innermost_type(schema.field(name).type))
            except pa.ArrowException:
                raise ValueError(f"{STAGE}: value={value!r} does not fit the numbers of column {name!r}.") from None
        if options.mask in schema.names:
            raise ValueError(f"{STAGE}: mask={options.mask!r} is a column already. Choose another name, or drop it.")
        self._options, self.schema = options, schema
        if options.mask:
            flags = pa.bool_()
            for _ in _PADDED_AXES[_axes(schema.field(next(iter(options.values))))]:
                flags = pa.large_list(flags)
            self.schema = schema.append(pa.field(options.mask, flags, metadata={ROW_IS_ARRAY: b""}))

    def pad(self, rows: Rows, bounds: Sequence[int]) -> Rows:
        """The rows between each pair of `bounds` are a batch. A null is all padding. The mask is the first column's."""
        columns = {}
        for name, value in self._options.values.items():
            arrays = _arrays(rows.named(name).combine_chunks())
            shapes = np.array([array.shape for array in arrays])
            axes = _PADDED_AXES[shapes.shape[1]]
            padded = np.repeat(np.maximum.reduceat(shapes, bounds[:-1]), np.diff(bounds), axis=0)
            padded[:, axes] = self._options.rounded(padded[:, axes])
            differs = np.delete(shapes != padded, axes, axis=1)[:, 0] & (shapes[:, 0] > 0)
            if differs.any():
                raise ValueError(
                    f"{STAGE}: the value in column {name!r} at {rows.origin()(int(differs.argmax()))} has fewer "
                    "channels than another of its batch. Give arrow_decode a mode, such as mode='RGB'."
                )
            columns[name] = _padded(arrays, padded, value)
            if self._options.mask and self._options.mask not in columns:
                real = [np.ones(shape, bool) for shape in shapes[:, axes]]
                columns[self._options.mask] = _padded(real, padded[:, axes], False)
        return rows.with_columns(self.schema, columns)


def _arrays(column: pa.Array) -> list[np.ndarray]:
    """Each row's nested lists as one array."""
    arrays = []
    for row in range(len(column)):
        leaves = leaves_of(column.slice(row, 1), ())
        shape = [int(lengths.max(initial=0)) for lengths in leaves.lengths]
        arrays.append(leaves.values.to_numpy(zero_copy_only=False).reshape(shape))
    return arrays


def _padded(arrays: list[np.ndarray], shapes: np.ndarray, value: object) -> pa.Array:
    sizes = shapes.prod(axis=1)
    values = np.full(sizes.sum(), value, arrays[0].dtype)
    for array, shape, target in zip(arrays, shapes, np.split(values, sizes.cumsum()[:-1])):
        target.reshape(shape)[tuple(map(slice, array.shape))] = array
    return nest(pa.array(values), shapes)
