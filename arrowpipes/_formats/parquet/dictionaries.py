"""Strings that are stored as a dictionary and indices, kept so.

pyarrow can do that too, but it hashes the whole dictionary again for each batch. Here it decodes the dictionary once,
and the data pages as those of an integer column whose dictionary is the values' ids, or 0, 1, 2 and so on.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np
import pyarrow as pa

from ..._arrow import kinds
from ..._arrow.memory import arrow_integers
from ..._storage.store import File
from ..cursor import Cursor
from . import excerpts
from .footer import UNCOMPRESSED, decoding_pool
from .pages import (
    CHECKED_CODECS,
    DATA,
    DICTIONARY,
    INDEXED,
    PLAIN,
    Body,
    Chunk,
    Page,
    Unusual,
    bare_header,
    header_of,
    pages_of,
    read_exactly,
)

#: A chunk's data pages are held whole.
_MOST_BYTES = 16 << 20
_SKIP_ROWS = 1 << 16
#: Each value starts with its length.
_PREFIX_BYTES = 4
STRINGS = {kind.id for kind in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())}
#: Gives the id of each string. They fit an int32.
IdsOf = Callable[[pa.Array], np.ndarray]


def has_only_indices(file: File, handle: pa.NativeFile, chunk: Chunk) -> bool:
    """False too where the writer gave up on a dictionary that grew too large."""
    if chunk.codec not in CHECKED_CODECS or chunk.size > _MOST_BYTES or chunk.leaf.physical != "BYTE_ARRAY":
        return False
    first, *others = pages_of(file, chunk, handle)
    return first.kind == DICTIONARY and 4 * first.values <= first.size and all(p.encoding in INDEXED for p in others)


def coded(array: pa.Array, ids_of: IdsOf | None) -> pa.Array:
    """Values that were stored in any other way are their own dictionary."""
    numbers = arrow_integers(_numbers_for(array, ids_of))
    if array.null_count:
        valid = array.is_valid().buffers()[1]
        numbers = pa.Array.from_buffers(pa.int32(), len(array), [valid, numbers.buffers()[1]])
    return numbers if ids_of else pa.DictionaryArray.from_arrays(numbers, array, safe=False)


def _numbers_for(values: pa.Array, ids_of: IdsOf | None) -> np.ndarray:
    return ids_of(values).astype(np.int32) if ids_of else np.arange(len(values), dtype=np.int32)


class DictionaryCursor(Cursor):
    """Top-level columns whose chunks have only indices. All its batches share their dictionaries."""

    def __init__(
        self,
        file: File,
        handle: pa.NativeFile,
        chunks: list[Chunk],
        fields: list[pa.Field],
        ids_of: Mapping[str, IdsOf | None],
    ) -> None:
        self._names, columns = [field.name for field in fields], []
        #: By position, for the columns that are not given as ids.
        self._dictionaries: dict[int, pa.Array] = {}
        self.held_bytes = 0
        for position, (chunk, field) in enumerate(zip(chunks, fields)):
            first, *_, last = pages_of(file, chunk)
            values = _decoded(Body(handle, chunk, first).values(handle), first.values, field.type)
            if not ids_of[field.name]:
                self._dictionaries[position] = values
            numbers = _dictionary_page(_numbers_for(values, ids_of[field.name]), chunk.codec)
            pages = [*numbers, read_exactly(handle, first.stop, last.stop)]
            elements = excerpts.flat("INT32", optional=bool(chunk.leaf.max_definition))
            columns.append(excerpts.Column(elements, "INT32", chunk.codec, chunk.values, pages))
            self.held_bytes += chunk.size + 4 * len(values)
        self._batches = excerpts.Batches(excerpts.open_excerpt(columns, chunks[0].rows))
        self._position = 0

    def read(self, start: int, stop: int) -> list[pa.RecordBatch]:
        while self._position < start:
            self._next(min(_SKIP_ROWS, start - self._position))
        arrays = self._next(stop - start).columns
        for position, dictionary in self._dictionaries.items():
            arrays[position] = pa.DictionaryArray.from_arrays(arrays[position], dictionary, safe=False)
        return [pa.RecordBatch.from_arrays(arrays, self._names)]

    def _next(self, rows: int) -> pa.RecordBatch:
        batch = self._batches.next(rows)
        if batch is None or batch.num_rows != rows:
            raise Unusual
        self._position += rows
        return batch


def _decoded(data: pa.Buffer, count: int, kind: pa.DataType) -> pa.Array:
    """A dictionary page's body is that of a PLAIN data page without levels."""
    if not count:
        return pa.nulls(0, kind)
    offsets, values = _of_one_length(data, count) or _of_any_lengths(data, count)
    offsets = offsets.astype(kinds.offset_dtype(kind), copy=False)
    array = pa.Array.from_buffers(kind, count, [None, pa.py_buffer(offsets), values], 0)
    array.validate(full=True)  # that text is UTF-8
    return array


def _of_one_length(data: pa.Buffer, count: int) -> tuple[np.ndarray, pa.Buffer] | None:
    """Codes and hashes are mostly of one length, and then need no decoder."""
    size = data.size // count - _PREFIX_BYTES
    if size <= 0 or data.size % count:
        return None
    records = np.frombuffer(data, [("size", "<u4"), ("value", f"V{size}")])
    if (records["size"] != size).any():
        return None
    return np.arange(count + 1) * size, pa.py_buffer(records["value"].copy().view(np.uint8))


def _of_any_lengths(data: pa.Buffer, count: int) -> tuple[np.ndarray, pa.Buffer]:
    pages = [bare_header(DATA, count, PLAIN, data.size), data]
    column = excerpts.Column(excerpts.flat("BYTE_ARRAY"), "BYTE_ARRAY", UNCOMPRESSED, count, pages)
    values = excerpts.open_excerpt([column], count).read_column(0)
    if len(values) != count or values.num_chunks != 1:
        raise Unusual
    return kinds.offsets(values.chunk(0)), values.chunk(0).buffers()[2]


def _dictionary_page(numbers: np.ndarray, codec: int) -> list[bytes]:
    data = numbers.astype("<i4", copy=False).tobytes()
    body = data if codec == UNCOMPRESSED else pa.Codec(CHECKED_CODECS[codec]).compress(data, True, decoding_pool())
    return [header_of(Page(0, 0, len(body), DICTIONARY, len(data), len(numbers), PLAIN, None)), body]
