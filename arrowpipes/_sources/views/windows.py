"""Runs of consecutive rows as items.

Windows overlap, so their columns are list views: each window is only an offset into the rows that it shares with its
neighbours. They are shuffled in that form, and copied once, when a batch is made.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from ..._arrow.digests import digest
from ..._arrow.features import declared_features, with_features
from ..._arrow.rows import Rows
from ..._formats.cursor import Cursor
from ..._plan.ranges import expand, offsets_of
from ..._util import budgets
from ..._util.cached import cached_property
from ..base import Derived, Source
from ..taking import ForwardReader
from .series import Series

#: What a window holds beside its rows: an offset and a size.
_VIEW_BYTES = 16


class Windows(Derived):
    """Block `b` has the windows that begin in the inner source's block `b`."""

    mapped = owned = by_row = False

    def __init__(self, inner: Source, series: Series, length: int, stride: int, by: str | None) -> None:
        super().__init__(inner)
        self._length, self._stride, self._by = length, stride, by
        long_enough = series.sizes >= length
        self._series_starts = series.starts[long_enough]
        #: The number of each series' first window, and then the number of windows.
        self._series_firsts = offsets_of((series.sizes[long_enough] - length) // stride + 1)
        self.counts = np.diff(self._windows_before(inner.starts))

    @property
    def overlap(self) -> bool:
        return self._stride < self._length

    @cached_property
    def schema(self) -> pa.Schema:
        stored = self.inner.schema
        fields = [
            field if field.name == self._by else pa.field(field.name, pa.large_list_view(field.with_name("item")))
            for field in stored
        ]
        features = declared_features(stored)
        for name in features.keys() - {self._by}:
            features[name] = {"feature": features[name], "length": self._length, "_type": "List"}
        return with_features(pa.schema(fields, stored.metadata), features)

    @property
    def row_bytes(self) -> int:  # type: ignore[override]
        return self.inner.row_bytes * min(self._stride, self._length) + _VIEW_BYTES

    @property
    def gathered_bytes(self) -> int:
        return self.inner.row_bytes * self._length

    @property
    def fingerprint(self) -> str:  # type: ignore[override]
        return digest(self.inner.fingerprint, self._length, self._stride, self._by, self.counts)

    @property
    def revision(self) -> str:
        return digest(self.inner.revision, self._length, self._stride, self._by)

    def _windows_before(self, rows: np.ndarray) -> np.ndarray:
        if not len(self._series_starts):
            return np.zeros_like(rows)
        series = np.maximum(np.searchsorted(self._series_starts, rows, "right") - 1, 0)
        begun = -(-np.maximum(rows - self._series_starts[series], 0) // self._stride)
        return np.minimum(self._series_firsts[series] + begun, self._series_firsts[series + 1])

    def first_rows(self, windows: np.ndarray) -> np.ndarray:
        series = np.searchsorted(self._series_firsts, windows, "right") - 1 if len(self._series_starts) > 1 else 0
        return self._series_starts[series] + (windows - self._series_firsts[series]) * self._stride

    def read(self, windows: np.ndarray, reader: ForwardReader | Source) -> pa.RecordBatch:
        """Ascending, distinct windows. Each row that they cover is read once."""
        firsts = self.first_rows(windows)
        own = np.minimum(np.diff(firsts, append=firsts[-1] + self._length), self._length)  # until the next begins
        offsets = offsets_of(own)
        is_one_run = offsets[-1] == firsts[-1] + self._length - firsts[0]
        rows = reader.take(np.arange(firsts[0], firsts[0] + offsets[-1]) if is_one_run else expand(firsts, own))
        buffers = [None, pa.py_buffer(offsets[:-1]), pa.py_buffer(np.full(len(windows), self._length))]
        columns = [
            _one_array(rows.take(offsets[:-1]).column(position))
            if field.name == self._by
            else pa.Array.from_buffers(field.type, len(windows), buffers, children=[_one_array(rows.column(position))])
            for position, field in enumerate(self.schema)
        ]
        return pa.RecordBatch.from_arrays(columns, schema=self.schema)

    def open(self, block: int) -> Cursor:
        return _WindowCursor(self, block, ForwardReader(self.inner, overlap=max(0, self._length - self._stride)))

    def take(self, numbers: np.ndarray) -> Rows:
        windows, places = np.unique(numbers, return_inverse=True)
        step = max(1, budgets.LARGE_STEP // self.gathered_bytes)
        batches = [self.read(windows[start : start + step], self.inner) for start in range(0, len(windows), step)]
        table = pa.Table.from_batches(batches, self.schema)
        return Rows.of(table, False, lambda row: self.locate(*self.block_of(windows[row]))).take(places)

    def select(self, names: Sequence[str]) -> Source:
        return self.over(self.inner.select(names))

    def locate(self, block: int, row: int) -> str:
        first = self.first_rows(self.starts[block : block + 1] + row)
        return f"the window that begins with {self.inner.locate(*self.inner.block_of(int(first[0])))}"


def _one_array(column: pa.ChunkedArray) -> pa.Array:
    return column.chunk(0) if column.num_chunks == 1 else pa.concat_arrays(column.chunks)


class _WindowCursor(Cursor):
    def __init__(self, windows: Windows, block: int, reader: ForwardReader) -> None:
        self._windows, self._first, self._reader = windows, int(windows.starts[block]), reader
        self.held_bytes = windows.open_bytes

    def read(self, start: int, stop: int) -> list[pa.RecordBatch]:
        step = max(1, budgets.LARGE_STEP // self._windows.row_bytes)
        return [
            self._windows.read(np.arange(first, min(stop, first + step)) + self._first, self._reader)
            for first in range(start, stop, step)
        ]

    def close(self) -> None:
        self._reader.close()
