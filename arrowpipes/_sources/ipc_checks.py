"""Checks on IPC data, whose offsets and indices nothing has decoded, and which Arrow's kernels would trust."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
from pyarrow import types


def has_unchecked_offsets(kind: pa.DataType) -> bool:
    """False for fixed-width values and for lists of them, whose offsets are checked as they are gathered."""
    kind = getattr(kind, "storage_type", kind)
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind) or types.is_struct(kind):
        return any(has_unchecked_offsets(kind.field(i).type) for i in range(kind.num_fields))
    return not (types.is_primitive(kind) or types.is_fixed_size_binary(kind) or types.is_decimal(kind))


def check_offsets(array: pa.Array) -> None:
    """Raises ArrowInvalid. Full validation would visit all of a slice's parent; this visits what its rows reach."""
    array = getattr(array, "storage", array)
    kind = array.type
    if not len(array):
        return
    if types.is_struct(kind):
        for position in range(kind.num_fields):
            check_offsets(array.field(position))
    elif types.is_fixed_size_list(kind):
        check_offsets(array.values.slice(array.offset * kind.list_size, len(array) * kind.list_size))
    elif isinstance(array, (pa.ListArray, pa.LargeListArray)):
        width = "i8" if types.is_large_list(kind) else "i4"
        offsets = np.frombuffer(array.buffers()[1], width, array.offset + len(array) + 1)[array.offset :]
        if offsets[0] < 0 or offsets[-1] > len(array.values) or (offsets[1:] < offsets[:-1]).any():
            raise pa.ArrowInvalid("a list's offsets are out of order or out of bounds")
        check_offsets(array.values.slice(offsets[0], offsets[-1] - offsets[0]))
    elif has_unchecked_offsets(kind):
        array.validate(full=True)
