"""Strings that are wanted as ids or as dictionaries, and their reader where the native core is missing.

pyarrow can keep a dictionary too, but it hashes all of it again for each batch. Here it decodes the dictionary once,
and the data pages as those of an integer column whose dictionary is the values' ids, or 0, 1, 2 and so on.
"""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from ..._arrow.memory import arrow_integers
from ..._util import budgets, native
from ..cursor import Cursor
from ..ipc.checks import check_offsets
from . import excerpts
from .footer import UNCOMPRESSED, ColumnChunk, decoding_pool
from .pages import CHECKED_CODECS, DATA, DICTIONARY, INDEXED, PLAIN, Page, Unusual, header_of, pages_of, read_exactly
from .wanted import IdsOf, RowGroup, Wanted

STRINGS = {kind.id for kind in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())}
_SKIP_ROWS = 1 << 16


def is_wanted_coded(wanted: Wanted, chunk: ColumnChunk) -> bool:
    """Also whether it is small enough to be held whole."""
    is_flat = chunk.leaf.physical == "BYTE_ARRAY" and chunk.leaf.field.name in wanted.dictionaries
    return is_flat and chunk.codec in CHECKED_CODECS and chunk.size <= budgets.LARGE_STEP


def numbers_for(values: pa.Array, ids_of: IdsOf | None) -> np.ndarray:
    return ids_of(values).astype(np.int32) if ids_of else np.arange(len(values), dtype=np.int32)


def coded(array: pa.Array, ids_of: IdsOf | None) -> pa.Array:
    """Values that were stored in any other way are their own dictionary."""
    check_offsets(array)  # that text is UTF-8
    numbers = arrow_integers(numbers_for(array, ids_of))
    if array.null_count:
        valid = array.is_valid().buffers()[1]
        numbers = pa.Array.from_buffers(pa.int32(), len(array), [valid, numbers.buffers()[1]])
    return numbers if ids_of else pa.DictionaryArray.from_arrays(numbers, array, safe=False)


def claim(group: RowGroup, chunks: list[ColumnChunk]) -> dict[int, Cursor]:
    chunks = [chunk for chunk in chunks if is_wanted_coded(group.wanted, chunk)]
    if native.core or not chunks or not group.file.store.local:
        return {}
    with group.file.open() as handle:
        chunks = [chunk for chunk in chunks if _has_only_indices(pages_of(group.file, chunk, handle))]
        cursors = [DictionaryCursor(group, handle, chunks)] if chunks else []
    return {chunk.number: cursors[0] for chunk in chunks}


def _has_only_indices(pages: list[Page]) -> bool:
    """False too where the writer gave up on a dictionary that grew too large."""
    first, *others = pages
    is_dictionary = first.kind == DICTIONARY and 0 < 4 * first.values <= first.size <= budgets.LARGE_STEP
    return is_dictionary and all(page.encoding in INDEXED for page in others)


class DictionaryCursor(Cursor):
    def __init__(self, group: RowGroup, handle: pa.NativeFile, chunks: list[ColumnChunk]) -> None:
        self._names = [chunk.leaf.field.name for chunk in chunks]
        #: By position, for the columns that are not given as ids. All batches share them.
        self._dictionaries: dict[int, pa.Array] = {}
        columns = []
        for position, chunk in enumerate(chunks):
            first, *_, last = pages_of(group.file, chunk)
            strings = _strings(chunk, first, read_exactly(handle, first.body, first.stop))
            ids_of = group.wanted.dictionaries[chunk.leaf.field.name]
            if ids_of is None:
                self._dictionaries[position] = strings
            pages = _dictionary_page(numbers_for(strings, ids_of), chunk.codec)
            pages.append(read_exactly(handle, first.stop, last.stop))
            elements = excerpts.flat("INT32", optional=bool(chunk.leaf.max_definition))
            columns.append(excerpts.ExcerptColumn(elements, "INT32", chunk.codec, chunk.values, pages))
        self._batches = excerpts.GroupBatches(excerpts.open_excerpt(columns, chunks[0].rows))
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


def _strings(chunk: ColumnChunk, page: Page, body: pa.Buffer) -> pa.Array:
    """A dictionary page's body is that of a PLAIN data page without levels."""
    pages = [header_of(page._replace(kind=DATA, encoding=PLAIN)), body]
    column = excerpts.ExcerptColumn(excerpts.flat("BYTE_ARRAY"), "BYTE_ARRAY", chunk.codec, page.values, pages)
    strings = excerpts.open_excerpt([column], page.values).read_column(0).combine_chunks()
    if len(strings) != page.values:
        raise Unusual
    return strings.cast(chunk.leaf.field.type)  # which checks that text is UTF-8


def _dictionary_page(numbers: np.ndarray, codec: int) -> list[bytes]:
    body = numbers.astype("<i4", copy=False).tobytes()
    if codec != UNCOMPRESSED:
        body = pa.Codec(CHECKED_CODECS[codec]).compress(body, True, decoding_pool())
    return [header_of(Page(0, 0, len(body), DICTIONARY, numbers.nbytes, len(numbers), PLAIN, None)), body]
