"""Arrays that can't be tensors, as Python lists."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from ..._arrow import kinds
from ..._arrow.gather.gatherers import TooLarge, decode, gatherer


def to_python(array: pa.Array, checked: bool) -> list[Any]:
    array = kinds.storage(array)
    kind = array.type
    if kinds.is_encoded(kind):
        try:
            return to_python(decode(array), True)
        except TooLarge:
            return to_python(array[: len(array) // 2], False) + to_python(array[len(array) // 2 :], False)
    if not checked:  # Arrow would follow bad offsets
        if types.is_string_view(kind) or types.is_binary_view(kind):
            try:
                array.view(pa.binary_view()).validate(full=True)
            except (pa.ArrowInvalid, pa.ArrowIndexError):
                raise kinds.Damaged from None
        elif types.is_nested(kind):
            array = gatherer([array]).take(np.zeros(len(array), np.int64), np.arange(len(array)))
        elif (kinds.is_text(kind) or kinds.is_bytes(kind)) and len(array):
            data = array.buffers()[2]
            kinds.check_extents(*kinds.extents(array), 0 if data is None else data.size)
    return array.to_pylist()
