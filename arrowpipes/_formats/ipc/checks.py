"""Checks on IPC data, whose sizes, offsets and indices Arrow would trust."""

from __future__ import annotations

import struct

import numpy as np
import pyarrow as pa
from pyarrow import types

from ..._arrow.kinds import is_text, offsets
from ..._storage.store import File
from ..._util import budgets
from ..entry import MAX_EXPANSION, BadFile
from .messages import DICTIONARY, RECORD_BATCH, Message

_MANY_STRINGS = 2048
_SHORT_BYTES = 64


def check_expansion(file: File, stored: int, decoded: int) -> None:
    """A compressed batch is decoded whole, so a small file could take all memory."""
    if decoded > max(budgets.FREE_EXPANSION, MAX_EXPANSION * stored):
        raise BadFile(
            f"{file.name} has a record batch of {stored:,} bytes that decompresses to {decoded:,}. Above "
            f"{budgets.FREE_EXPANSION:,} bytes, the limit is {MAX_EXPANSION:,} times the stored size. Unless the "
            "file is damaged, write it again in smaller batches."
        )


def check_message(file: File, data: pa.Buffer) -> None:
    """The same for a message in memory, from the decoded length that each compressed buffer starts with."""
    try:
        message = Message(pa.BufferReader(data), 0, data.size)
        batch = message.header.table(1) if message.kind == DICTIONARY else message.header
        if message.kind not in (DICTIONARY, RECORD_BATCH) or not batch.has(3):
            return
        buffers = batch.vector(2, 2)
        starts = buffers[buffers[:, 1] >= 8, :1] + message.body
        lengths = np.frombuffer(data, np.uint8)[starts + np.arange(8)].view("<i8")
    except (EOFError, struct.error, ValueError, IndexError, AttributeError):
        raise pa.ArrowInvalid("a message's header does not fit its data") from None
    check_expansion(file, data.size, sum(lengths.clip(0).ravel().tolist()))


def has_unchecked_offsets(kind: pa.DataType) -> bool:
    """False for fixed-width values, and for structs and fixed-size lists of them."""
    kind = getattr(kind, "storage_type", kind)
    if types.is_fixed_size_list(kind) or types.is_struct(kind):
        return any(has_unchecked_offsets(kind.field(i).type) for i in range(kind.num_fields))
    return not (types.is_primitive(kind) or types.is_fixed_size_binary(kind) or types.is_decimal(kind))


def has_unchecked_values(kind: pa.DataType) -> bool:
    """Parquet's decoder builds sound offsets, but passes on bad UTF-8 and dictionary indices out of range."""
    kind = getattr(kind, "storage_type", kind)
    children = (kind.field(i).type for i in range(kind.num_fields))
    return is_text(kind) or types.is_dictionary(kind) or any(map(has_unchecked_values, children))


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
        ends = offsets(array)
        if ends[0] < 0 or ends[-1] > len(array.values) or (ends[1:] < ends[:-1]).any():
            raise pa.ArrowInvalid("a list's offsets are out of order or out of bounds")
        if has_unchecked_offsets(kind.field(0).type):
            check_offsets(array.values.slice(ends[0], ends[-1] - ends[0]))
    elif has_unchecked_offsets(kind) and not _is_sound_ascii(array):
        array.validate(full=True)


def _is_sound_ascii(array: pa.Array) -> bool:
    """Arrow checks each string by itself, which is slow for many short ones."""
    if array.type not in (pa.string(), pa.large_string()) or len(array) < _MANY_STRINGS:
        return False
    array.validate()  # the sizes of its buffers, and the first and last offsets
    ends = offsets(array)
    if not 0 < ends[-1] - ends[0] <= _SHORT_BYTES * len(array) or (ends[1:] < ends[:-1]).any():
        return False
    return bool(np.frombuffer(array.buffers()[2], np.uint8)[ends[0] : ends[-1]].max() < 0x80)
