"""Padding decoded images, below and on the right, to the largest of their batch. Boxes and keypoints stay true."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from ..._arrow import kinds
from ..._arrow.features import ROW_IS_ARRAY
from ..._arrow.rows import Rows
from ..sequences.pad import STAGE, Padding
from .leaves import item_type, leaves_of
from .nesting import nest


def is_image(field: pa.Field) -> bool:
    """Whether it is a column of decoded images or masks that may differ in size."""
    return (field.metadata or {}).get(ROW_IS_ARRAY, b"").count(b",") == 2


class ImagePadder:
    def __init__(self, schema: pa.Schema, options: Padding) -> None:
        if others := [name for name in options.values if name not in schema.names or not is_image(schema.field(name))]:
            raise TypeError(f"{STAGE}: images need a call of their own, without {others[0]!r}.")
        if options.length or options.left:
            raise ValueError(f"{STAGE}: images take no length= or side=. For one size, give arrow_decode size=.")
        for name, value in options.values.items():
            try:
                pa.scalar(value).cast(item_type(schema.field(name).type))
            except pa.ArrowException:
                raise ValueError(f"{STAGE}: value={value!r} does not fit the pixels of column {name!r}.") from None
        if options.mask in schema.names:
            raise ValueError(f"{STAGE}: mask={options.mask!r} is a column already. Choose another name, or drop it.")
        self._options, self.schema = options, schema
        if options.mask:
            flags = pa.large_list(pa.large_list(pa.bool_()))
            self.schema = schema.append(pa.field(options.mask, flags, metadata={ROW_IS_ARRAY: b""}))

    def pad(self, rows: Rows, bounds: Sequence[int]) -> Rows:
        """The rows between each pair of `bounds` are a batch. A null image becomes all padding."""
        columns = {}
        for name, value in self._options.values.items():
            images = _images(rows.column(rows.schema.get_field_index(name)).combine_chunks())
            shapes = np.array([image.shape for image in images])
            padded = np.repeat(np.maximum.reduceat(shapes, bounds[:-1]), np.diff(bounds), axis=0)
            padded[:, 1:] = self._options.rounded(padded[:, 1:])
            if (odd := np.flatnonzero((shapes[:, 0] > 0) & (shapes[:, 0] != padded[:, 0]))).size:
                raise ValueError(
                    f"{STAGE}: the image in column {name!r} at {rows.origin()(int(odd[0]))} has fewer channels than "
                    "another of its batch. Give arrow_decode a mode, such as mode='RGB'."
                )
            columns[name] = _padded(images, padded, value)
            if self._options.mask and self._options.mask not in columns:
                real = [np.ones(image.shape[1:], bool) for image in images]
                columns[self._options.mask] = _padded(real, padded[:, 1:], False)
        return rows.with_columns(self.schema, columns)


def _images(column: pa.Array) -> list[np.ndarray]:
    leaves = leaves_of(column, ())
    values = kinds.numbers(leaves.values, np.dtype(leaves.values.type.to_pandas_dtype()))
    images = []
    plane = line = start = 0
    for channels in leaves.lengths[0].tolist():
        height = leaves.lengths[1][plane] if channels else 0
        width = leaves.lengths[2][line] if channels else 0
        images.append(values[start : start + channels * height * width].reshape(channels, height, width))
        plane += channels
        line += channels * height
        start += images[-1].size
    return images


def _padded(arrays: list[np.ndarray], shapes: np.ndarray, value: object) -> pa.Array:
    sizes = shapes.prod(axis=1)
    values = np.full(sizes.sum(), value, arrays[0].dtype)
    for array, shape, target in zip(arrays, shapes, np.split(values, sizes.cumsum()[:-1])):
        target.reshape(shape)[tuple(map(slice, array.shape))] = array
    return nest(pa.array(values), shapes)
