"""Options of decoding that each row brings in a column."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import pyarrow as pa

from ..._arrow.expressions import unknown_column
from ..._arrow.rows import Rows
from .geometry import Size
from .leaves import depth_of, innermost_type

_WANTED = {"size": "[height, width]", "times": "seconds, or a list of them"}


def check_numbers(
    schema: pa.Schema, option: str, name: str, is_number: Callable[[pa.DataType], bool], depths: Sequence[int]
) -> None:
    """Raises unless the column holds numbers in so many levels of lists."""
    if name not in schema.names:
        raise ValueError(f"{option}= names a column. {unknown_column(name, schema.names)}")
    type = schema.field(name).type
    if not is_number(innermost_type(type)) or depth_of(type) not in depths:
        raise TypeError(f"{option}= takes each row's {_WANTED[option]}, but column {name!r} is {type}.")


def sizes_in(rows: Rows, name: str, max_pixels: int) -> list[Size]:
    sizes = rows.named(name).to_pylist()
    for row, size in enumerate(sizes):
        is_pair = size is not None and len(size) == 2 and None not in size
        if not is_pair or min(size) < 1 or size[0] * size[1] > max_pixels:
            raise ValueError(
                f"Column {name!r} holds {size} at {rows.origin()(row)}, but size= takes [height, width], both above 0 "
                f"and within max_pixels={max_pixels:,}."
            )
    return list(map(tuple, sizes))
