"""The encoded files of a media column, as `bytes` or as paths."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from ..._arrow import kinds
from ..._arrow.gather.gatherers import Bytes
from ..._arrow.rows import Rows

EncodedFiles = Sequence[bytes | str | None]


def is_frame(type: pa.DataType) -> bool:
    """Whether this is the struct that points to one frame of a video."""
    return pa.types.is_struct(type) and set(type.names) - {"depth"} == {"video", "timestamp"}


def files_of(array: pa.Array | pa.ChunkedArray) -> list[bytes | str | None]:
    """Each value's bytes, or else its path."""
    if not pa.types.is_struct(array.type):
        return array.to_pylist()
    parts = dict(zip(array.type.names, array.flatten(), strict=True))  # flatten applies the struct's own nulls
    if "video" in parts:
        return files_of(parts["video"])
    contents = parts["bytes"].to_pylist()
    if not parts["bytes"].null_count:
        return contents
    return [
        path if content is None else content for content, path in zip(contents, parts["path"].to_pylist(), strict=True)
    ]


def files_in(rows: Rows, column: int) -> EncodedFiles:
    """The same for a selection. Where no value is null, each is copied from where it lies, once it is asked for."""
    contents = rows.frame.remember(("files", column), lambda: _contents(rows.frame.arrays(column)))
    if contents is None:
        return files_of(rows.column(column))
    try:
        return _InPlace(contents, *(each.tolist() for each in contents.ranges(*rows.located)))
    except kinds.Damaged as damage:
        raise damage.at(rows.schema.field(column).name, rows.origin()(0)) from None


def _contents(arrays: list[pa.Array]) -> Bytes | None:
    if not arrays or any(array.null_count for array in arrays):
        return None
    if pa.types.is_struct(arrays[0].type):
        return None if is_frame(arrays[0].type) else _contents([array.field("bytes") for array in arrays])
    return Bytes(arrays) if arrays[0].type in (pa.binary(), pa.large_binary()) else None


class _InPlace(Sequence[bytes]):
    def __init__(self, owner: Bytes, addresses: list[int], sizes: list[int]) -> None:
        self._owner, self._addresses, self._sizes = owner, addresses, sizes

    def __len__(self) -> int:
        return len(self._sizes)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return list(map(ctypes.string_at, self._addresses[index], self._sizes[index]))
        return ctypes.string_at(self._addresses[index], self._sizes[index])
