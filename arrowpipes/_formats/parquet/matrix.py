"""Flat columns that are decoded straight into the rows of a matrix.

Whatever is done to each value, such as hashing or a cast, is done once for each entry of a column's dictionary.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from ..._arrow import kinds
from ..._arrow.memory import heap
from ..._plan.constants import PARQUET_PAGE_BYTES
from ..._storage.store import File
from ..._util import budgets, native
from .decoder import STORED_AS, accepted, can_decode_flat, decoder_of, opened, strings_of, use_tables
from .footer import ColumnChunk
from .pages import Unusual
from .wanted import IdsOf

_WIDTH = 4
_STORED_AS = {physical: dtype for physical, dtype in STORED_AS.items() if dtype.itemsize >= _WIDTH}
#: The core may write so many bytes past the matrix.
_SLACK = 64


class MatrixReader:
    """For a dtype of four bytes. It raises Unusual for a column that has neither that dtype nor only indices."""

    def __init__(
        self, file: File, chunks: Sequence[ColumnChunk], ids: Mapping[str, IdsOf | None], dtype: np.dtype
    ) -> None:
        self.file = file
        self._dtype = dtype
        self.held_bytes = sum(min(chunk.size, 2 * PARQUET_PAGE_BYTES) for chunk in chunks)
        self._fills = np.zeros(len(chunks), dtype)
        self._position = 0
        if not all(can_decode_flat(file, chunk) for chunk in chunks):
            raise Unusual
        self._decoders = [decoder_of(chunk, _WIDTH, coded=True) for chunk in chunks]
        #: The values of the dictionaries, or their ids. Those of columns that are alike lie end to end in one array.
        self.dictionaries: list[np.ndarray] = []
        #: For each of those arrays, its columns' decoders.
        self._alike: list[tuple[Any, ...]] = []
        #: Whether the values of some column are used as they are stored.
        self.has_plain = False
        by_kind = defaultdict(list)
        for at, chunk in enumerate(chunks):
            field = chunk.leaf.field
            by_kind[field.type, chunk.leaf.physical, ids.get(field.name)].append(at)
        with opened(file) as handle:
            for (*_, ids_of), places in by_kind.items():
                self._read_dictionaries({at: chunks[at] for at in places}, ids_of, handle.fileno())

    def _read_dictionaries(self, chunks: dict[int, ColumnChunk], ids_of: IdsOf | None, descriptor: int) -> None:
        """For some columns that are alike, by their places."""
        leaf = next(iter(chunks.values())).leaf
        kind, stored = leaf.field.type, _STORED_AS.get(leaf.physical)
        decoders = tuple(self._decoders[at] for at in chunks)
        if ids_of and all(chunk.size <= budgets.LARGE_STEP for chunk in chunks.values()):
            are_coded, strings = strings_of(decoders, descriptor, kind)
            values = ids_of(strings)
        elif stored is not None and (pa.types.is_integer(kind) or pa.types.is_floating(kind)):
            are_coded, _, data = accepted(native.core.read_dictionaries(decoders, descriptor, stored.itemsize))
            values = np.frombuffer(data, stored).astype(kinds.stored_as(kind), copy=False)
        else:
            raise Unusual
        for (at, chunk), is_coded in zip(chunks.items(), are_coded):
            if not is_coded:
                self._decoders[at] = self._plain_decoder(chunk)
                self.has_plain = True
        self.dictionaries.append(values)
        self._alike.append(decoders)

    def _plain_decoder(self, chunk: ColumnChunk) -> Any:
        stored = _STORED_AS.get(chunk.leaf.physical)
        if stored is None or not stored == kinds.stored_as(chunk.leaf.field.type) == self._dtype:
            raise Unusual
        return decoder_of(chunk, _WIDTH)

    def use(self, tables: Sequence[np.ndarray], fills: np.ndarray) -> None:
        """Sets the finished values of `dictionaries`, and what each column's nulls become."""
        self._fills = fills
        self.dictionaries = []
        for decoders, table in zip(self._alike, tables):
            use_tables(decoders, table)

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
