"""Batches whose dense columns are left as their decoder made them, for rows that will be gathered anyway."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from .gather.dense import Dense, Pieces, dense_layout
from .memory import heap


class LooseBatch:
    """Stands for a record batch. A column of `Pieces` becomes an Arrow array only if somebody asks for one."""

    def __init__(self, schema: pa.Schema, parts: Sequence[pa.Array | Pieces], num_rows: int) -> None:
        self.schema = schema
        self.parts = parts
        self.num_rows = num_rows
        self._arrays: dict[int, pa.Array] = {}

    @classmethod
    def from_narrow(cls, batch: pa.RecordBatch, schema: pa.Schema) -> Batch:
        """The reverse of `in_schema`."""
        parts = batch.columns
        narrow = [at for at, kind in enumerate(schema.types) if parts[at].type != kind]
        for at in narrow:
            if (layout := dense_layout(parts[at])) is None:
                return batch.cast(schema)
            parts[at] = Pieces.of(layout, batch.num_rows, parts[at]).widened()
        return cls(schema, parts, batch.num_rows) if narrow else batch

    def column(self, at: int) -> pa.Array:
        part = self.parts[at]
        if not isinstance(part, Pieces):
            return part
        if at not in self._arrays:  # Of two threads, the first wins: its array's address may be in use.
            self._arrays.setdefault(at, _array_of(part, self.schema.field(at).type))
        return self._arrays[at]

    def select(self, positions: Sequence[int]) -> LooseBatch:
        schema = pa.schema([self.schema.field(at) for at in positions], self.schema.metadata)
        return LooseBatch(schema, [self.parts[at] for at in positions], self.num_rows)


Batch: TypeAlias = pa.RecordBatch | LooseBatch


def parts_of(batch: Batch) -> Sequence[pa.Array | Pieces]:
    return batch.parts if isinstance(batch, LooseBatch) else batch.columns


def as_record_batch(batch: Batch) -> pa.RecordBatch:
    if not isinstance(batch, LooseBatch):
        return batch
    return pa.RecordBatch.from_arrays([batch.column(at) for at in range(len(batch.parts))], schema=batch.schema)


def in_schema(batch: Batch, schema: pa.Schema) -> pa.RecordBatch:
    """The batch under a schema that may have int32 for some columns of int64, whose values are known to fit."""
    if not isinstance(batch, LooseBatch) and batch.schema.types == schema.types:
        return batch
    arrays = []
    for part, kind, narrow_kind in zip(parts_of(batch), batch.schema.types, schema.types):
        if not isinstance(part, Pieces):
            arrays.append(part if kind == narrow_kind else part.cast(narrow_kind))
        elif part.narrow and kind != narrow_kind:
            arrays.append(_array_of(part._replace(dtype=np.dtype(np.int32), narrow=False), narrow_kind))
        else:
            arrays.append(_array_of(part, kind).cast(narrow_kind))
    return pa.RecordBatch.from_arrays(arrays, schema=schema)


def _array_of(pieces: Pieces, kind: pa.DataType) -> pa.Array:
    """Pages are copied, since they may be several, or views of a file."""
    if not pieces.pages:
        return pieces.as_arrays(kind)[0]
    rows = sum(pieces.counts)
    return Dense([pieces]).gather_array(kind, np.zeros(rows, np.int64), np.arange(rows), heap)
