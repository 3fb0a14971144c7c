"""Thrift's compact protocol, for the parts of Parquet's metadata that pyarrow neither shows nor writes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from ..._util import native

STOP, TRUE, FALSE, BYTE, I16, I32, I64, DOUBLE, BINARY, LIST, SET, MAP, STRUCT, UUID = range(14)
_MOST_DEPTH = 32
_FIXED_BYTES = {BYTE: 1, DOUBLE: 8, UUID: 16}

#: What to keep of a value: `int`, `bool`, `bytes`, `[shape]` for a list, `{field number: shape}` for a struct, or
#: `slice` for only the place of a value of any kind. A field that is not named, or is of another kind, is passed over.
Shape = Any
_KINDS = {int: (I16, I32, I64), bool: (TRUE, FALSE), bytes: (BINARY,), list: (LIST, SET), dict: (STRUCT,)}


class Malformed(pa.ArrowInvalid):
    """The bytes are not Thrift, they end too soon, or they lack a field."""

    def __init__(self, problem: str = "its metadata can't be parsed") -> None:
        super().__init__(problem)


def read(data: bytes, at: int, shape: dict[int, Shape]) -> tuple[dict[int, Any], int]:
    """The struct at `at`, and where it ends."""
    if native.core:
        if found := native.core.read_thrift(data, at, shape):
            return found
        raise Malformed
    try:
        return _struct(data, at, shape, 0)
    except IndexError:
        raise Malformed from None


def read_varint(data: bytes, at: int) -> tuple[int, int]:
    """Raises IndexError where the data ends."""
    if data[at] < 0x80:
        return data[at], at + 1
    value = 0
    for shift in range(0, 70, 7):
        byte = data[at]
        at += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value & (2**64 - 1), at
    raise Malformed


def _fits(kind: int, shape: Shape) -> bool:
    return shape is slice or kind in _KINDS[shape if isinstance(shape, type) else type(shape)]


def _struct(data: bytes, at: int, shape: dict[int, Shape], depth: int) -> tuple[dict[int, Any], int]:
    fields = {}
    number = 0
    while kind := data[at] & 0xF:
        if step := data[at] >> 4:
            number += step
            at += 1
        else:
            number, at = _value(data, at + 1, I16, int, depth)
            number &= 0xFFFF
        if number in shape and _fits(kind, shape[number]):
            fields[number], at = _value(data, at, kind, shape[number], depth + 1)
        else:
            at = _end(data, at, kind, depth + 1)
    return fields, at + 1


def _value(data: bytes, at: int, kind: int, shape: Shape, depth: int) -> tuple[Any, int]:
    if shape is int:
        zigzag, at = read_varint(data, at)
        return (zigzag >> 1) ^ -(zigzag & 1), at
    if shape is bool:
        return kind == TRUE, at
    if shape is slice:
        stop = _end(data, at, kind, depth)
        return slice(at, stop), stop
    if shape is bytes:
        stop = _end(data, at, kind, depth)
        return data[read_varint(data, at)[1] : stop], stop
    if kind == STRUCT:
        return _struct(data, at, shape, depth)
    length, kind, at = _list_header(data, at)
    if length and not _fits(kind, shape[0]):
        raise Malformed
    items = []
    for _ in range(length):
        item, at = _value(data, at, kind, shape[0], depth + 1)
        items.append(item)
    return items, at


def _end(data: bytes, at: int, kind: int, depth: int) -> int:
    """Where the value at `at` ends."""
    if I16 <= kind <= I64:
        return read_varint(data, at)[1]
    if depth > _MOST_DEPTH:
        raise Malformed
    if kind == STRUCT:
        return _struct(data, at, {}, depth)[1]
    if kind == BINARY:
        size, at = read_varint(data, at)
        at += size
    elif kind in (LIST, SET):
        length, kind, at = _list_header(data, at)
        for _ in range(length):
            at = _end(data, at, kind, depth + 1)
    elif kind in _FIXED_BYTES:
        at += _FIXED_BYTES[kind]
    elif kind not in (TRUE, FALSE):
        raise Malformed  # Parquet has no maps.
    if at > len(data):
        raise Malformed
    return at


def _list_header(data: bytes, at: int) -> tuple[int, int, int]:
    """A list's length, the kind of its items, and where they start."""
    length, kind = divmod(data[at], 16)
    at += 1
    if length == 15:
        length, at = read_varint(data, at)
    if length > len(data) - at:
        raise Malformed
    if kind in (TRUE, FALSE):  # In a list, a bool takes a byte.
        kind = BYTE
    return length, kind, at


class Encoded(NamedTuple):
    kind: int
    data: bytes


def i32(number: int) -> Encoded:
    """The number is not negative. From 2**31 on, it stands for the signed one with the same bits."""
    return Encoded(I32, _varint(2 * number if number < 2**31 else 2 * (2**32 - number) - 1))


def i64(number: int) -> Encoded:
    return Encoded(I64, _varint(2 * number))


def boolean(value: bool) -> Encoded:
    return Encoded(TRUE if value else FALSE, b"")


def binary(data: bytes) -> Encoded:
    return Encoded(BINARY, _varint(len(data)) + data)


def list_of(kind: int, items: Sequence[Encoded]) -> Encoded:
    header = bytes([len(items) << 4 | kind]) if len(items) < 15 else bytes([0xF0 | kind]) + _varint(len(items))
    return Encoded(LIST, header + b"".join([item.data for item in items]))


def struct(fields: dict[int, Encoded]) -> Encoded:
    """The numbers must rise, by less than 16 at a time."""
    data = bytearray()
    previous = 0
    for number, (kind, value) in fields.items():
        data.append((number - previous) << 4 | kind)
        data += value
        previous = number
    data.append(0)
    return Encoded(STRUCT, bytes(data))


def _varint(number: int) -> bytes:
    data = bytearray()
    while number > 0x7F:
        data.append(number & 0x7F | 0x80)
        number >>= 7
    data.append(number)
    return bytes(data)
