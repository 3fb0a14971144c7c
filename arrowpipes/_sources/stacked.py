"""A source whose columns are stacked into a matrix, by Parquet's decoder itself where it can."""

from __future__ import annotations

from contextlib import suppress
from functools import partial

import numpy as np
import pyarrow as pa

from .._arrow import kinds
from .._arrow.gather.dense import Pieces
from .._arrow.loose import as_record_batch
from .._arrow.rows import Origin
from .._columns.features.base import later
from .._columns.features.stack import Stacker
from .._columns.tensors.casts import Unfit
from .._formats.cursor import Cursor
from .._formats.parquet.matrix import MatrixReader
from .._formats.parquet.pages import Unusual, unless_unusual
from .._util.cached import cached_property
from .base import ChangingCursor, Source
from .beside import BesideCursor
from .transformed import Transformed


class Stacked(Transformed):
    operation: Stacker

    @cached_property
    def _others(self) -> Source:
        return self.inner.select([name for name in self.schema.names if name not in self.operation.outputs])

    @cached_property
    def narrow_schema(self) -> pa.Schema:
        inner = self.inner.narrow_schema
        fields = [
            self.operation.narrow_field if name in self.operation.outputs else inner.field(name)
            for name in self.schema.names
        ]
        return pa.schema(fields, self.schema.metadata)

    @cached_property
    def loose_row_bytes(self) -> int:  # type: ignore[override]
        widths = list(map(_width_of, self.narrow_schema.types))
        return sum(widths) if all(widths) else 0

    def open(self, block: int) -> Cursor:
        return ChangingCursor(self.open_loose(block), lambda batch, first: as_record_batch(batch))

    def open_loose(self, block: int) -> Cursor:
        stacker = self.operation
        matrix = None
        if stacker.decoded_dtype is not None:
            with unless_unusual(), suppress(Unfit):
                if reader := self.inner.open_matrix(block, stacker.names, stacker.decoded_dtype):
                    matrix = _Matrix(reader, stacker, partial(self.inner.locate, block))
        open_usual = partial(super().open, block)
        if matrix is None:
            return open_usual()
        # Only a shuffler can use views of a file, so the others are loose only if they are matrices too.
        others = self._others.open_loose(block) if isinstance(self._others, Stacked) else self._others.open(block)
        return BesideCursor(self.schema, {stacker.outputs[0]: matrix}, others, open_usual)


def _width_of(kind: pa.DataType) -> int:
    """The bytes of a number, or of a fixed number of them. 0 for any other type."""
    if pa.types.is_fixed_size_list(kind):
        return kind.list_size * _width_of(kind.value_type)
    dtype = kinds.stored_as(kind)
    return 0 if dtype is None else dtype.itemsize


class _Matrix:
    def __init__(self, reader: MatrixReader, stacker: Stacker, origin: Origin) -> None:
        self.file = reader.file
        self.held_bytes = reader.held_bytes
        self._reader = reader
        self._stacker = stacker
        self._origin = origin
        tables, fills, self._is_transformed = stacker.tables(reader.dictionaries, reader.has_plain)
        reader.use(tables, fills)

    def read(self, start: int, stop: int) -> Pieces:
        matrix, nulls = self._reader.read(start, stop)
        if any(nulls[at] for at in self._stacker.unfilled):
            raise Unusual
        if not self._is_transformed:
            matrix = np.ascontiguousarray(self._stacker.transformed(matrix, partial(later, self._origin, start)))
        pieces = Pieces.of((matrix.ctypes.data, matrix.dtype, matrix.shape[1:]), len(matrix), matrix)
        return pieces.widened() if self._stacker.is_narrow else pieces
