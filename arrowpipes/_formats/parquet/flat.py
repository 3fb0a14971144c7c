"""Flat columns of numbers, and strings that are stored as dictionaries, through the native core."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa

from ..._arrow import kinds
from ..._storage.store import File
from ..._util import budgets, native
from ..cursor import Cursor
from .decoder import accepted, can_decode_flat, decoder_of, opened, strings_of, use_tables
from .dictionaries import STRINGS, is_wanted_coded, numbers_for
from .footer import SNAPPY, ColumnChunk, decoding_pool
from .pages import DICTIONARY, INDEXED, pages_of
from .wanted import RowGroup

#: The types whose values Parquet stores as Arrow does.
_AS_STORED = {
    "INT32": (pa.int32(), pa.uint32()),
    "INT64": (pa.int64(), pa.uint64()),
    "FLOAT": (pa.float32(),),
    "DOUBLE": (pa.float64(),),
}
_ID = pa.int32()
#: Strings that repeat are looked up here only if none is longer, since their pages are then not weighed.
_SHORT_BYTES = 32
#: Fewer don't repay a reading of their dictionary by itself.
_MANY_STRINGS = 4096
#: From so many bytes a row, decompressing and copying strings is nearly all the work.
_DOCUMENT_BYTES = 256


def claim(group: RowGroup, chunks: list[ColumnChunk]) -> dict[int, Cursor]:
    cursor = FlatCursor(group)
    claimed = [chunk.number for chunk in chunks if can_decode_flat(group.file, chunk) and cursor.add(chunk)]
    return dict.fromkeys(claimed, cursor)


class FlatCursor(Cursor):
    """Decodes all its columns in one call."""

    def __init__(self, group: RowGroup) -> None:
        self._group = group
        self._names: list[str] = []
        self._types: list[pa.DataType] = []
        self._decoders: list[Any] = []
        #: By position, for the strings that are not given as ids. All batches share them.
        self._dictionaries: dict[int, pa.Array] = {}
        self._position = 0

    def add(self, chunk: ColumnChunk) -> bool:
        """False if the column is not for this cursor."""
        field = chunk.leaf.field
        if field.type in _AS_STORED.get(chunk.leaf.physical, ()):
            kind, decoder = field.type, decoder_of(chunk, field.type.byte_width)
        elif decoder := self._coded(chunk):
            kind = _ID
        else:
            return False
        self._names.append(field.name)
        self._types.append(kind)
        self._decoders.append(decoder)
        return True

    def _coded(self, chunk: ColumnChunk) -> Any:
        """A decoder that looks indices up among the strings' ids. None for a column that is left to pyarrow."""
        at_any_length = is_wanted_coded(self._group.wanted, chunk) or _holds_documents(self._group.file, chunk)
        if not (at_any_length or _may_be_short(chunk)):
            return None
        field, decoder = chunk.leaf.field, decoder_of(chunk, _ID.byte_width, coded=True)
        with opened(self._group.file) as handle:
            [is_coded], strings = strings_of((decoder,), handle.fileno(), field.type)
        if not is_coded:  # The writer gave up on its dictionary.
            return None
        if not at_any_length and kinds.extents(strings)[1].max(initial=0) > _SHORT_BYTES:
            return None
        ids_of = self._group.wanted.dictionaries.get(field.name)
        use_tables((decoder,), numbers_for(strings, ids_of))
        if ids_of is None:
            # Moved to Arrow's pool, since the system would map each large one afresh.
            self._dictionaries[len(self._decoders)] = pa.concat_arrays([strings])
            self.held_bytes += strings.get_total_buffer_size()
        return decoder

    def read(self, start: int, stop: int) -> list[pa.RecordBatch]:
        rows, pool = stop - start, decoding_pool()
        # A column's buffer has its values and then, from a multiple of 8, its bitmap.
        bitmap_bytes = 8 * (rows // 64 + 2)
        bitmap_starts = [(rows * kind.byte_width + 7) // 8 * 8 for kind in self._types]
        buffers = tuple([pa.allocate_buffer(at + bitmap_bytes, pool) for at in bitmap_starts])
        with opened(self._group.file) as handle:
            skip = start - self._position
            nulls = accepted(native.core.read_columns(tuple(self._decoders), handle.fileno(), skip, rows, buffers))
        self._position = stop
        arrays = [
            pa.Array.from_buffers(kind, rows, [buffer.slice(at) if count else None, buffer], count)
            for kind, buffer, at, count in zip(self._types, buffers, bitmap_starts, nulls)
        ]
        for position, dictionary in self._dictionaries.items():
            if self._names[position] in self._group.wanted.dictionaries:
                arrays[position] = pa.DictionaryArray.from_arrays(arrays[position], dictionary, safe=False)
            else:
                arrays[position] = _looked_up(dictionary, arrays[position], pool)
        return [pa.RecordBatch.from_arrays(arrays, self._names)]


def _may_be_short(chunk: ColumnChunk) -> bool:
    is_indexed = chunk.leaf.field.type.id in STRINGS and bool(chunk.encodings & INDEXED)
    is_small = chunk.size <= min(_SHORT_BYTES * chunk.values, budgets.LARGE_STEP)
    return is_indexed and is_small and chunk.values >= _MANY_STRINGS


def _holds_documents(file: File, chunk: ColumnChunk) -> bool:
    """Long strings that hardly repeat, so that the rows take about as much as their dictionary.

    pyarrow writes a small row group of texts like that. The core's Snappy is quicker than its own.
    """
    if chunk.leaf.field.type.id not in STRINGS or chunk.codec != SNAPPY or not chunk.encodings & INDEXED:
        return False
    if not _DOCUMENT_BYTES * chunk.values <= chunk.size <= budgets.STEP:  # The core copies it once under the GIL.
        return False
    first = pages_of(file, chunk)[0]
    return first.kind == DICTIONARY and first.size <= chunk.size and 2 * first.values > chunk.values


def _looked_up(strings: pa.Array, indices: pa.Array, pool: pa.MemoryPool) -> pa.Array:
    """A copy, so that a few rows don't keep the dictionary alive."""
    numbers = kinds.numbers(indices, np.dtype(np.int32))
    if not indices.null_count and (np.diff(numbers) == 1).all():
        return pa.concat_arrays([strings.slice(numbers[0], len(numbers))])
    import pyarrow.compute as pc

    return pc.take(strings, indices, boundscheck=False, memory_pool=pool)  # the decoder has checked them
