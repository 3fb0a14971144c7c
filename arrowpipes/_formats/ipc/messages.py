"""The few fields of Arrow's IPC metadata that random access needs and pyarrow does not expose."""

from __future__ import annotations

import struct
from contextlib import suppress

import numpy as np
import pyarrow as pa

SCHEMA, DICTIONARY, RECORD_BATCH = 1, 2, 3
_INT, _FIXED_SIZE_BINARY = 2, 15
CONTINUATION = b"\xff\xff\xff\xff"


class Flatbuffer:
    """One table of a flatbuffer. Bad offsets raise struct.error or ValueError."""

    def __init__(self, data: bytes, pointer: int = 0) -> None:
        self.data = data
        self.position = pointer + struct.unpack_from("<I", data, pointer)[0]
        slots = self.position - struct.unpack_from("<i", data, self.position)[0]
        self._slots = struct.unpack_from(f"<{struct.unpack_from('<H', data, slots)[0] // 2}H", data, slots)[2:]

    def _find(self, field: int) -> int:
        return self.position + self._slots[field] if field < len(self._slots) and self._slots[field] else 0

    def number(self, field: int, code: str) -> int:
        at = self._find(field)
        return struct.unpack_from(code, self.data, at)[0] if at else 0

    def has(self, field: int) -> bool:
        return bool(self._find(field))

    def table(self, field: int) -> Flatbuffer:
        if not self.has(field):
            raise ValueError("its metadata is incomplete")
        return Flatbuffer(self.data, self._find(field))

    def tables(self, field: int) -> list[Flatbuffer]:
        if not (at := self._find(field)):
            return []
        at += struct.unpack_from("<I", self.data, at)[0]
        length = struct.unpack_from("<I", self.data, at)[0]
        return [Flatbuffer(self.data, at + 4 + 4 * index) for index in range(length)]

    def vector(self, field: int, width: int) -> np.ndarray:
        """A vector of structs, each seen as `width` 64-bit integers."""
        at = self._find(field)
        if not at:
            return np.zeros((0, width), np.int64)
        at += struct.unpack_from("<I", self.data, at)[0]
        length = struct.unpack_from("<I", self.data, at)[0]
        return np.frombuffer(self.data, "<i8", length * width, at + 4).reshape(length, width)


class Message:
    """The message at `start`. Raises EOFError where the file ends inside it; `kind` is 0 at an end marker."""

    def __init__(self, handle: pa.NativeFile, start: int, file_size: int) -> None:
        if not 0 <= start <= file_size - 4:
            raise EOFError
        prefix = handle.read_at(min(8, file_size - start), start)
        skip = 8 if prefix[:4] == CONTINUATION else 4  # Before Arrow 0.15 there was no marker.
        length = int.from_bytes(prefix[skip - 4 : skip], "little")
        self.start = start
        self.body = self.stop = start + skip + length
        self.kind = 0
        if self.body > file_size:
            raise EOFError
        if length:
            root = Flatbuffer(handle.read_at(length, start + skip))
            self.version, self.kind, self.header = root.number(0, "<h"), root.number(1, "B"), root.table(2)
            self.stop += root.number(3, "<Q")
            if self.stop > file_size:
                raise EOFError

    @property
    def rows(self) -> int:
        return self.header.number(0, "<q")

    @property
    def null_counts(self) -> np.ndarray:
        """For each array of a record batch, depth first."""
        return self.header.vector(1, 2)[:, 1]

    @property
    def compressed(self) -> bool:
        return self.header.has(3)

    def column_buffers(self, schema: pa.Schema) -> list[np.ndarray]:
        """For each column of a record batch, the (file position, length) of its buffers."""
        buffers = self.header.vector(2, 2) + np.array([self.body, 0])
        variadic = iter(self.header.vector(4, 1)[:, 0].tolist())

        def count(kind: pa.DataType) -> int:
            kind = getattr(kind, "storage_type", kind)
            own = kind.num_buffers
            if pa.types.is_null(kind) or pa.types.is_run_end_encoded(kind):
                own = 0
            elif pa.types.is_union(kind):
                own -= self.version >= 4  # Unions lost their validity buffer in metadata V5.
            elif kind.has_variadic_buffers:
                own += next(variadic, 0)
            return own + sum(count(kind.field(i).type) for i in range(kind.num_fields))

        return np.split(buffers, np.cumsum([count(kind) for kind in schema.types], dtype=np.int64))[:-1]


def wide_integers_as_bytes(schema: Flatbuffer) -> bytes:
    """The flatbuffer that holds `schema`, with Polars's 128-bit integers, which pyarrow refuses, as 16 bytes each."""
    data, fields, seen = bytearray(schema.data), schema.tables(1), set()
    while fields:
        field = fields.pop()
        if field.position not in seen:
            seen.add(field.position)
            fields += field.tables(5)
            if field.number(2, "B") == _INT and field.table(3).number(0, "<i") == 128:
                data[field._find(2)] = _FIXED_SIZE_BINARY
                struct.pack_into("<i", data, field.table(3)._find(0), 16)
    return bytes(data)


def readable_schema(message: bytes) -> bytes:
    """A stream's first message, as pyarrow can read it. What is wrong with a bad one is left for pyarrow to say."""
    skip = 8 if message[:4] == CONTINUATION else 4
    if b"\x80\0\0\0" in message:  # 128, without which the fields need no walk
        with suppress(struct.error, ValueError, IndexError):
            return message[:skip] + wide_integers_as_bytes(Flatbuffer(message[skip:]).table(2))
    return message


def schema_message(footer: bytes) -> bytes:
    """A stream's first message, pointing at the schema inside a file's footer.

    Not every writer repeats a valid one at the start of the file, and only the original has the dictionary ids.
    """
    root = Flatbuffer(footer)
    # A root pointer, a padded table of slots, then the table: header pointer, version and header type.
    head = struct.pack(
        "<I5H2xiIhB5x", 16, 10, 12, 8, 10, 4, 12, 12 + root.table(1).position, root.number(0, "<h"), SCHEMA
    )
    padded = head + footer + bytes(-len(footer) % 8)
    return readable_schema(CONTINUATION + struct.pack("<I", len(padded)) + padded)
