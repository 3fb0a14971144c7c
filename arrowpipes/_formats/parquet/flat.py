"""Flat columns of numbers, and strings that are stored as dictionaries, through the native core."""

from __future__ import annotations

from typing import Any

import pyarrow as pa

from ..._arrow import kinds
from ..._util import budgets, native
from ..cursor import Cursor
from .decoder import accepted, can_decode_flat, decoder_of, opened, strings_of, use_tables
from .dictionaries import STRINGS, is_wanted_coded, numbers_for
from .footer import Chunk, decoding_pool
from .pages import INDEXED
from .wanted import RowGroup

#: The types whose values Parquet stores as Arrow does.
_AS_STORED = {
    "INT32": (pa.int32(), pa.uint32()),
    "INT64": (pa.int64(), pa.uint64()),
    "FLOAT": (pa.float32(),),
    "DOUBLE": (pa.float64(),),
}
_ID = pa.int32()
#: Strings are looked up here only if none is longer, since their pages are then not weighed.
_SHORT_BYTES = 32
#: Fewer don't repay a reading of their dictionary by itself.
_MANY_STRINGS = 4096


def claim(group: RowGroup, chunks: list[Chunk]) -> dict[int, Cursor]:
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

    def add(self, chunk: Chunk) -> bool:
        """False if the column is not for this cursor."""
        field = chunk.leaf.field
        if field.type in _AS_STORED.get(chunk.leaf.physical, ()):
            kind, decoder = field.type, decoder_of(chunk, field.type.byte_width)
        elif (is_wanted_coded(self._group.wanted, chunk) or _may_be_short(chunk)) and (decoder := self._coded(chunk)):
            kind = _ID
        else:
            return False
        self._names.append(field.name)
        self._types.append(kind)
        self._decoders.append(decoder)
        return True

    def _coded(self, chunk: Chunk) -> Any:
        """A decoder that looks indices up among the strings' ids. None if the writer gave up on its dictionary."""
        field, decoder = chunk.leaf.field, decoder_of(chunk, _ID.byte_width, coded=True)
        with opened(self._group.file) as handle:
            [is_coded], strings = strings_of((decoder,), handle.fileno(), field.type)
        if not is_coded:
            return None
        wanted = self._group.wanted.dictionaries
        if field.name not in wanted and kinds.extents(strings)[1].max(initial=0) > _SHORT_BYTES:
            return None
        ids_of = wanted.get(field.name)
        use_tables((decoder,), numbers_for(strings, ids_of))
        if ids_of is None:
            self._dictionaries[len(self._decoders)] = strings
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


def _may_be_short(chunk: Chunk) -> bool:
    is_indexed = chunk.leaf.field.type.id in STRINGS and bool(chunk.encodings & INDEXED)
    is_small = chunk.size <= min(_SHORT_BYTES * chunk.values, budgets.LARGE_STEP)
    return is_indexed and is_small and chunk.values >= _MANY_STRINGS


def _looked_up(strings: pa.Array, indices: pa.Array, pool: pa.MemoryPool) -> pa.Array:
    import pyarrow.compute as pc

    return pc.take(strings, indices, boundscheck=False, memory_pool=pool)  # the decoder has checked them
