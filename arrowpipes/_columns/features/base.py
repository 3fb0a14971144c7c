"""Work that makes new columns of some columns, each row by itself, so that it may run on any batch at any stage."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Any

import pyarrow as pa

from ..._arrow import kinds
from ..._arrow.rows import Origin, Rows


class Operation(ABC):
    """Made for one input schema."""

    #: The positions of the columns that it reads. It replaces all of them.
    inputs: Sequence[int]
    schema: pa.Schema
    #: The columns that it makes.
    outputs: Sequence[str]

    @abstractmethod
    def compute(self, columns: list[pa.Array], origin: Origin, memory: dict[Any, Any]) -> list[pa.Array]:
        """The outputs, in memory of their own. What is put in `memory` is there again for the next, related batch."""

    def on_batch(self, batch: pa.RecordBatch, origin: Origin, memory: dict[Any, Any]) -> pa.RecordBatch:
        made = dict(zip(self.outputs, self._computed([batch.column(at) for at in self.inputs], origin, memory)))
        columns = [made[name] if name in made else batch.column(name) for name in self.schema.names]
        return pa.RecordBatch.from_arrays(columns, schema=self.schema)

    def on_rows(self, rows: Rows, memory: dict[Any, Any]) -> Rows:
        parts, first = [], 0
        for batch in rows.select(self.inputs).table().to_batches():
            if batch.num_rows:
                parts.append(self._computed(batch.columns, partial(later, rows.origin(), first), memory))
                first += batch.num_rows
        made = {
            name: pa.chunked_array([part[number] for part in parts], self.schema.field(name).type)
            for number, name in enumerate(self.outputs)
        }
        return rows.with_columns(self.schema, made)

    def _computed(self, columns: list[pa.Array], origin: Origin, memory: dict[Any, Any]) -> list[pa.Array]:
        try:
            return self.compute(columns, origin, memory)
        except kinds.Damaged as damage:
            raise damage.at(", ".join(self.outputs), origin(0)) from None


def later(origin: Origin, first: int, row: int) -> str:
    return origin(first + row)
