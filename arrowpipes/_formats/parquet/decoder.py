"""The native core's decoder of one column chunk, which reads local files."""

from __future__ import annotations

import io
import zlib
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from ..._arrow import kinds
from ..._storage.store import File
from ..._util import native
from .footer import ColumnChunk, decoding_pool
from .pages import BIT_PACKED, CHECKED_CODECS, INDEXED, PLAIN, RLE, Unusual

T = TypeVar("T")
#: The dtype of each of Parquet's types of numbers. Of byte arrays with a fixed length, only float16 is a number.
STORED_AS: dict[str, np.dtype] = {
    "INT32": np.dtype("<i4"),
    "INT64": np.dtype("<i8"),
    "FLOAT": np.dtype("<f4"),
    "DOUBLE": np.dtype("<f8"),
    "FIXED_LEN_BYTE_ARRAY": np.dtype("<f2"),
}
_ENCODINGS = {PLAIN, RLE, BIT_PACKED, *INDEXED}


def can_decode(file: File, chunk: ColumnChunk) -> bool:
    if native.core is None or not file.store.local or chunk.codec not in CHECKED_CODECS:
        return False
    return chunk.encodings <= _ENCODINGS and 0 < chunk.start < chunk.stop <= file.size and chunk.values > 0


def can_decode_flat(file: File, chunk: ColumnChunk) -> bool:
    is_top_level = len(chunk.leaf.path) == 1 and not chunk.leaf.max_repetition
    return is_top_level and chunk.values == chunk.rows and can_decode(file, chunk)


def decoder_of(chunk: ColumnChunk, width: int, coded: bool = False) -> Any:
    """`width` is the bytes of a finished value. A `coded` decoder is given those for its dictionary."""
    kind = width, chunk.leaf.max_definition, chunk.leaf.max_repetition, coded
    decompress = partial(_decompressed, CHECKED_CODECS[chunk.codec])
    return native.core.Column(chunk.start, chunk.stop, chunk.values, chunk.codec, *kind, decompress, zlib.crc32)


def strings_of(decoders: tuple[Any, ...], descriptor: int, kind: pa.DataType) -> tuple[list[bool], pa.Array]:
    """Which of some coded decoders have only indices, and the strings of their dictionaries end to end."""
    are_coded, ends, data = accepted(native.core.read_dictionaries(decoders, descriptor, 0))
    offsets = np.frombuffer(ends, np.int32).astype(kinds.offset_dtype(kind), copy=False)
    strings = pa.Array.from_buffers(kind, len(offsets) - 1, [None, pa.py_buffer(offsets), pa.py_buffer(data)], 0)
    if not data.isascii():
        strings.validate(full=True)  # that text is UTF-8
    return are_coded, strings


def use_tables(decoders: tuple[Any, ...], finished: np.ndarray) -> None:
    if not native.core.use_tables(decoders, finished):
        raise Unusual


def _decompressed(codec: str, stored: bytes, size: int) -> pa.Buffer:
    """For the codecs that the core lacks."""
    return pa.decompress(stored, size, codec, memory_pool=decoding_pool())


def opened(file: File) -> io.FileIO:
    """For one read. A shuffle may have a thousand chunks open, so no decoder keeps a descriptor."""
    return io.FileIO(file.path)


def accepted(result: T | None) -> T:
    """The decoder answers None to whatever it does not expect."""
    if result is None:
        raise Unusual
    return result
