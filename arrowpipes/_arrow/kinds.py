"""Questions about Arrow types and arrays that several modules ask."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
from pyarrow import types

from .._plan.ranges import offsets_of
from .memory import Damaged as Damaged
from .memory import address_of, pack_bits, unpack_bits, view
from .memory import check_extents as check_extents

_NUMBERS = {
    pa.from_numpy_dtype(dtype).id: dtype
    for dtype in map(np.dtype, ["i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"])
}
_TEMPORAL = {
    kind.id: np.dtype(f"i{kind.byte_width}")
    for kind in (pa.date32(), pa.date64(), pa.time32("s"), pa.time64("us"), pa.timestamp("s"), pa.duration("s"))
}
_STORED_AS = _NUMBERS | _TEMPORAL


def stored_as(kind: pa.DataType) -> np.dtype | None:
    """The dtype that a number or a time is stored in; None for other types, bool among them."""
    return _STORED_AS.get(kind.id)


def is_time(kind: pa.DataType) -> bool:
    return kind.id in _TEMPORAL


def has_offsets(kind: pa.DataType) -> bool:
    return types.is_list(kind) or types.is_large_list(kind)


def is_list_view(kind: pa.DataType) -> bool:
    return types.is_list_view(kind) or types.is_large_list_view(kind)


def is_any_list(kind: pa.DataType) -> bool:
    return has_offsets(kind) or types.is_fixed_size_list(kind) or is_list_view(kind)


def is_text(kind: pa.DataType) -> bool:
    return types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind)


def is_bytes(kind: pa.DataType) -> bool:
    return types.is_binary(kind) or types.is_large_binary(kind) or types.is_binary_view(kind)


def is_encoded(kind: pa.DataType) -> bool:
    return types.is_dictionary(kind) or types.is_run_end_encoded(kind)


def storage_type(kind: pa.DataType) -> pa.DataType:
    while isinstance(kind, pa.BaseExtensionType):
        kind = kind.storage_type
    return kind


def storage(array: pa.Array) -> pa.Array:
    while isinstance(array, pa.ExtensionArray):
        array = array.storage
    return array


def in_one_array(column: pa.ChunkedArray) -> pa.Array:
    """A single chunk is not copied."""
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def copied(table: pa.Table | pa.RecordBatch) -> pa.Table:
    """The same rows in memory of their own. Arrow wraps NumPy's without a copy, and its owner may fill it again."""
    batches = table.to_batches() if isinstance(table, pa.Table) else [table]
    return pa.Table.from_batches([pa.concat_batches([batch]) for batch in batches], table.schema)


def offset_dtype(kind: pa.DataType) -> np.dtype:
    large = types.is_large_list(kind) or types.is_large_string(kind) or types.is_large_binary(kind)
    return np.dtype(np.int64 if large or types.is_large_list_view(kind) else np.int32)


def offsets(array: pa.Array) -> np.ndarray:
    """The offsets of a list or binary array's own rows."""
    dtype = offset_dtype(array.type)
    if not len(array):
        return np.zeros(1, dtype)
    return np.frombuffer(array.buffers()[1], dtype, len(array) + 1, array.offset * dtype.itemsize)


def numbers(array: pa.Array, dtype: np.dtype) -> np.ndarray:
    """A writable view of a primitive array. What lies under its nulls is arbitrary."""
    return view(address_of(array.buffers()[1]) + array.offset * dtype.itemsize, (len(array),), dtype, array)


def validity(array: pa.Array) -> np.ndarray | None:
    """Which values are valid, for a type with a validity bitmap; None if all are."""
    return unpack_bits(array.buffers()[0], array.offset, len(array)) if array.null_count else None


def byte_size(data: pa.RecordBatch | pa.Table) -> int:
    """About the bytes that the rows reach. Arrow's `nbytes` follows bad offsets, and crashes on absent ones."""
    batches = data.to_batches() if isinstance(data, pa.Table) else [data]
    return sum(array_bytes(column) for batch in batches for column in batch.columns)


def array_bytes(array: pa.Array) -> int:
    array = storage(array)
    kind, count = array.type, len(array)
    if not count or types.is_null(kind):
        return 0
    if types.is_primitive(kind) or types.is_decimal(kind) or types.is_fixed_size_binary(kind):
        return -(-count * kind.bit_width // 8)
    if types.is_struct(kind):
        return sum(array_bytes(array.field(at)) for at in range(kind.num_fields))
    if types.is_fixed_size_list(kind):
        return array_bytes(array.values.slice(array.offset * kind.list_size, count * kind.list_size))
    if types.is_dictionary(kind):
        return array_bytes(array.indices) + array_bytes(array.dictionary)
    is_list = has_offsets(kind) or types.is_map(kind)
    if is_list or ((is_text(kind) or is_bytes(kind)) and kind not in (pa.string_view(), pa.binary_view())):
        ends = offsets(array)
        start, length = max(0, int(ends[0])), max(0, int(ends[-1]) - int(ends[0]))
        return count * ends.itemsize + (array_bytes(array.values.slice(start, length)) if is_list else length)
    # Views, unions and runs: the slice's share of all buffers.
    if types.is_run_end_encoded(kind):
        whole = int(array.run_ends[-1].as_py())
    else:
        row = 1 if types.is_union(kind) else offset_dtype(kind).itemsize if is_list_view(kind) else 16
        whole = array.buffers()[1].size // row
    return array.get_total_buffer_size() * count // max(count, whole)


def extents(array: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Where each list or string starts, and its length."""
    if is_list_view(array.type) and len(array):
        dtype = offset_dtype(array.type)
        return numbers(array.offsets, dtype).astype(np.int64), numbers(array.sizes, dtype).astype(np.int64)
    ends = offsets(array).astype(np.int64)
    return ends[:-1], np.diff(ends)


def list_array(kind: pa.DataType, items: pa.Array, lengths: np.ndarray, valid: np.ndarray | None = None) -> pa.Array:
    """Lists of any kind, from their items laid end to end."""
    buffers = [None if valid is None or valid.all() else pack_bits(valid)]
    if not types.is_fixed_size_list(kind):
        buffers.append(pa.py_buffer(offsets_of(lengths).astype(offset_dtype(kind), copy=False)))
    if is_list_view(kind):
        buffers.append(pa.py_buffer(lengths.astype(offset_dtype(kind))))
    return pa.Array.from_buffers(kind, len(lengths), buffers, children=[items])
