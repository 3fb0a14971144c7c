"""Runs of consecutive rows as items.

Windows overlap, so their columns are list views: each window is only an offset into the rows that it shares with its
neighbours. They are shuffled in that form, and copied once, when a batch is made.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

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
from .series import Series, shortest_form

#: What a window holds beside its rows: an offset and a size.
VIEW_BYTES = 16


class Windows(Derived):
    """Block `b` has the windows that begin in the inner source's block `b`."""

    mapped = owned = by_row = False

    def __init__(self, inner: Source, series: Series, length: int, stride: int, by: list[str]) -> None:
        super().__init__(inner)
        self._length, self._stride, self._by = length, stride, by
        self._lay_out(series)

    def _lay_out(self, series: Series) -> None:
        self.series = series
        long_enough = series.sizes >= self._length
        self._series_starts = series.starts[long_enough]
        #: The number of each series' first window, and then the number of windows.
        self._series_firsts = offsets_of((series.sizes[long_enough] - self._length) // self._stride + 1)
        self.counts = np.diff(self._windows_before(self.inner.starts))

    def replanned(self, change: Callable[[Source], Source]) -> Windows:
        """The same view of other rows, which `change` makes of each source that it reads."""
        twin = self.over(change(self.inner))
        if self.series.columns is None:
            twin._lay_out(Series.whole(int(twin.inner.starts[-1])))
        else:
            twin._lay_out(Series.by(change(self.series.columns)))
        return twin

    @property
    def overlap(self) -> bool:
        return self._stride < self._length

    @cached_property
    def schema(self) -> pa.Schema:
        stored = self.inner.schema
        return with_views(stored, {name: self._length for name in stored.names if name not in self._by})

    @property
    def row_bytes(self) -> int:  # type: ignore[override]
        return self.inner.row_bytes * min(self._stride, self._length) + VIEW_BYTES

    @property
    def gathered_bytes(self) -> int:
        return self.inner.row_bytes * self._length

    @property
    def fingerprint(self) -> str:  # type: ignore[override]
        by = shortest_form(self._by)
        return digest(self.inner.fingerprint, self._length, self._stride, by, self.counts, *self.series.marks)

    @property
    def revision(self) -> str:
        return digest(self.inner.revision, self._length, self._stride, self._by, *self.series.marks)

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
        columns = [
            one_array(rows.take(offsets[:-1]).column(position))
            if field.name in self._by
            else as_views(field.type, one_array(rows.column(position)), offsets[:-1], self._length)
            for position, field in enumerate(self.schema)
        ]
        return pa.RecordBatch.from_arrays(columns, schema=self.schema)

    def open(self, block: int) -> Cursor:
        return WindowCursor(self, block, ForwardReader(self.inner, overlap=max(0, self._length - self._stride)))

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


def with_views(stored: pa.Schema, lengths: Mapping[str, int]) -> pa.Schema:
    """The schema in which these columns are lists of so many of their values."""
    fields = [
        pa.field(field.name, pa.large_list_view(field.with_name("item"))) if field.name in lengths else field
        for field in stored
    ]
    features = declared_features(stored)
    for name in features.keys() & lengths.keys():
        features[name] = {"feature": features[name], "length": lengths[name], "_type": "List"}
    return with_features(pa.schema(fields, stored.metadata), features)


def as_views(kind: pa.DataType, values: pa.Array, starts: np.ndarray, length: int) -> pa.Array:
    buffers = [None, pa.py_buffer(starts), pa.py_buffer(np.full(len(starts), length))]
    return pa.Array.from_buffers(kind, len(starts), buffers, children=[values])


def one_array(column: pa.ChunkedArray) -> pa.Array:
    return column.chunk(0) if column.num_chunks == 1 else pa.concat_arrays(column.chunks)


class WindowCursor(Cursor):
    def __init__(self, windows: Windows, block: int, reader: ForwardReader | Source) -> None:
        self._windows, self._first, self._reader = windows, int(windows.starts[block]), reader
        self.held_bytes = windows.open_bytes

    def read(self, start: int, stop: int) -> list[pa.RecordBatch]:
        step = max(1, budgets.LARGE_STEP // self._windows.row_bytes)
        return [
            self._windows.read(np.arange(first, min(stop, first + step)) + self._first, self._reader)
            for first in range(start, stop, step)
        ]

    def close(self) -> None:
        if isinstance(self._reader, ForwardReader):
            self._reader.close()
