"""Flat columns that are decoded straight into the rows of a matrix.

Whatever is done to each value, such as hashing or a cast, is done once for each entry of a column's dictionary.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from ..._arrow import kinds, native
from ..._arrow.memory import heap
from ..._plan.constants import PARQUET_PAGE_BYTES
from ..._storage.store import File
from ..._util import budgets
from .decoder import accepted, can_decode, decoder_of, opened, strings_of
from .footer import Chunk
from .pages import INDEXED, Unusual
from .wanted import IdsOf

_STORED_AS: dict[str, np.dtype] = {
    "INT32": np.dtype("<i4"),
    "INT64": np.dtype("<i8"),
    "FLOAT": np.dtype("<f4"),
    "DOUBLE": np.dtype("<f8"),
}
_WIDTH = 4
#: The core may write so many bytes past the matrix.
_SLACK = 64


class MatrixReader:
    """For a dtype of four bytes. It raises Unusual for a column that has neither that dtype nor only indices."""

    def __init__(self, file: File, chunks: Sequence[Chunk], ids: Mapping[str, IdsOf | None], dtype: np.dtype) -> None:
        self.file = file
        self._dtype = dtype
        self._decoders: list[Any] = []
        #: For each column, the values of its dictionary, or their ids. None if its values are used as they are.
        self.dictionaries: list[np.ndarray | None] = []
        self.held_bytes = sum(min(chunk.size, 2 * PARQUET_PAGE_BYTES) for chunk in chunks)
        self._fills = np.zeros(len(chunks), dtype)
        self._position = 0
        if not all(_is_flat(file, chunk) for chunk in chunks):
            raise Unusual
        with opened(file) as handle:
            for chunk in chunks:
                self._add(chunk, ids.get(chunk.leaf.field.name), handle.fileno())

    def _add(self, chunk: Chunk, ids_of: IdsOf | None, descriptor: int) -> None:
        kind = chunk.leaf.field.type
        decoder = decoder_of(chunk, _WIDTH, coded=True)
        dictionary = None
        if ids_of and chunk.size <= budgets.LARGE_STEP:
            dictionary = ids_of(accepted(strings_of(decoder, descriptor, kind)))
        elif not (pa.types.is_integer(kind) or pa.types.is_floating(kind)) or chunk.leaf.physical not in _STORED_AS:
            raise Unusual
        elif chunk.encodings & INDEXED and (found := decoder.numbers(descriptor)):
            dictionary = _numbers(chunk, *found)
        elif kinds.stored_as(kind) == self._dtype == _STORED_AS[chunk.leaf.physical]:
            decoder = decoder_of(chunk, _WIDTH)
        else:
            raise Unusual
        self._decoders.append(decoder)
        self.dictionaries.append(dictionary)

    def use(self, tables: Sequence[np.ndarray | None], fills: np.ndarray) -> None:
        """Sets the finished values of each dictionary, and what each column's nulls become."""
        self._fills = fills
        self.dictionaries = []
        for decoder, table in zip(self._decoders, tables):
            if table is not None:
                decoder.use(table)

    def read(self, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
        """The matrix, and each column's number of nulls in it. Calls only move forward."""
        rows, columns = stop - start, len(self._decoders)
        out = heap(rows * columns * _WIDTH + _SLACK)  # on huge pages, where Arrow's pool has them
        nulls = np.zeros(columns, np.int64)
        with opened(self.file) as handle:
            where = handle.fileno(), start - self._position, rows
            if not native.core.read_matrix(tuple(self._decoders), *where, self._fills, out, nulls):
                raise Unusual
        self._position = stop
        return out[:-_SLACK].view(self._dtype).reshape(rows, columns), nulls


def _is_flat(file: File, chunk: Chunk) -> bool:
    is_top_level = len(chunk.leaf.path) == 1 and not chunk.leaf.max_repetition
    return is_top_level and chunk.values == chunk.rows and can_decode(file, chunk)


def _numbers(chunk: Chunk, body: bytes, count: int) -> np.ndarray:
    stored = _STORED_AS[chunk.leaf.physical]
    if len(body) != count * stored.itemsize:
        raise Unusual
    return np.frombuffer(body, stored).astype(kinds.stored_as(chunk.leaf.field.type))
