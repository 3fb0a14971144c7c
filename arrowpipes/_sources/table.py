"""Tables in memory as sources, and `datasets.Dataset` objects, which wrap one."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from .._arrow.digests import digest, sample_values
from .._arrow.kinds import byte_size
from .._arrow.rows import Rows
from .._arrow.streams import as_stream
from .._arrow.unify import conform
from .._formats.cursor import Cursor, FunctionCursor, no_columns
from .._util.cached import cached_property
from .base import Source, narrowed

_GATHERED_BLOCK_BYTES = 32 << 20

#: What a data set's source makes for `take`, and a copy must make afresh.
_FOR_TAKING = ("kept", "_stored")


class TableSource(Source):
    """One block a record batch. `schema` picks columns and casts them as they are read."""

    mapped = True
    owned = False

    def __init__(self, table: pa.Table | pa.RecordBatch, schema: pa.Schema | None = None) -> None:
        self._adopt(pa.Table.from_batches([table]) if isinstance(table, pa.RecordBatch) else table, schema)
        self.counts = np.array([batch.num_rows for batch in self._batches], np.int64)

    def _adopt(self, table: pa.Table, schema: pa.Schema | None) -> None:
        found = table.schema
        self.schema = found if schema is None else schema
        self._exact = schema is None or schema.equals(found, check_metadata=True)
        if not self._exact:
            present = set(found.names)
            table = table.select([name for name in self.schema.names if name in present])
            self.mapped = table.schema.equals(self.schema)
        self._table = table
        self._batches = table.to_batches() if table.num_columns else [no_columns(table.num_rows)]

    @cached_property
    def row_bytes(self) -> int:  # type: ignore[override]
        return max(1, byte_size(self._table) // max(1, self._table.num_rows))

    @cached_property
    def fingerprint(self) -> str:  # type: ignore[override]
        return digest(self.schema.names, self.counts, sample_values(self._table))

    @cached_property
    def revision(self) -> str:
        whole = hashlib.sha256(self.fingerprint.encode() + self.schema.serialize().to_pybytes())
        for batch in self._batches:
            whole.update(as_stream(batch))
        return whole.hexdigest()[:32]

    def open(self, block: int) -> Cursor:
        batch = self._batches[block]
        return FunctionCursor(lambda start, stop: [self._conform(batch.slice(start, stop - start))])

    def select(self, names: Sequence[str]) -> Source:
        return TableSource(self._table, narrowed(self.schema, names))

    def stays_mapped(self, block: int) -> bool:
        return self.mapped

    def _conform(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        return batch if self._exact else conform(batch, self.schema)

    def locate(self, block: int, row: int) -> str:
        return f"the table, row {int(self.counts[:block].sum()) + row}"

    def __getstate__(self) -> dict[str, Any]:
        # Lazy values are fixed here, as they could come out otherwise for the compacted copy.
        state = {**self.__dict__, "row_bytes": self.row_bytes, "fingerprint": self.fingerprint}
        return {**state, "_table": None, "_batches": self._pack()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._adopt(self._unpack(state["_batches"]), self.schema)

    def _pack(self) -> Any:
        return [as_stream(batch) for batch in self._batches], self._table.schema

    def _unpack(self, packed: Any) -> pa.Table:
        streams, schema = packed
        return pa.Table.from_batches(
            [conform(pa.ipc.open_stream(s).read_next_batch(), schema) for s in streams], schema
        )


class DatasetSource(TableSource):
    """A `datasets.Dataset`. After `select` or `shuffle`, rows are gathered through its indices when read."""

    def __init__(self, dataset: Any, schema: pa.Schema) -> None:
        self._data = dataset.data
        super().__init__(self._data.table, schema)
        self._indices = None
        if dataset._indices is not None:
            self._indices = dataset._indices.column(0).to_numpy().astype(np.int64)
            step = max(1, _GATHERED_BLOCK_BYTES // self.row_bytes)
            self.counts = np.diff([*range(0, len(self._indices), step), len(self._indices)]).astype(np.int64)
            self.fingerprint = digest(self.schema.names, self._indices, sample_values(self._table))
            self.mapped = False
        self.revision = digest(self.fingerprint, str(self.schema), dataset._fingerprint)

    def open(self, block: int) -> Cursor:
        if self._indices is None:
            return super().open(block)
        first = self.starts[block]
        return FunctionCursor(lambda start, stop: self.take(first + np.arange(start, stop)).table().to_batches())

    def take(self, numbers: np.ndarray) -> Rows:
        if self._indices is None:
            return super().take(numbers)
        return self._stored.take(self._indices[numbers]).conform(self.schema)

    @cached_property
    def _stored(self) -> TableSource:
        return TableSource(self._table)

    def select(self, names: Sequence[str]) -> Source:
        narrow = object.__new__(DatasetSource)
        vars(narrow).update({name: value for name, value in vars(self).items() if name not in _FOR_TAKING})
        narrow._adopt(self._table, narrowed(self.schema, names))
        narrow.mapped &= self._indices is None
        return narrow

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name not in _FOR_TAKING}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.mapped = state.get("mapped", self.mapped)

    def _pack(self) -> None:
        """Nothing: `_data` pickles by itself, as file names where it is memory-mapped."""

    def _unpack(self, packed: Any) -> pa.Table:
        return self._data.table
