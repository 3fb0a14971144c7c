"""Each row as an item, in which some columns have the values of the rows around it.

Those columns are list views, as in other windows. Where the offsets are consecutive, neighbours share their values.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..._arrow.digests import digest
from ..._arrow.memory import arrow_integers
from ..._arrow.rows import Rows
from ..._columns.sequences.runs import counting
from ..._formats.cursor import Cursor
from ..._plan.ranges import offsets_of
from ..._util import budgets
from ..._util.cached import cached_property
from ..base import Projected, Source
from ..contents import layers_of
from ..taking import ForwardReader
from .series import Series
from .windows import VIEW_BYTES, WindowCursor, Windows, as_views, one_array, with_views

PAD_SUFFIX = "_is_pad"


class _OffsetColumns(NamedTuple):
    """Some columns that have the same offsets, and a source of them. Those that keep the row's own value have none."""

    offsets: np.ndarray
    names: list[str]
    source: Source

    @property
    def are_consecutive(self) -> bool:
        return bool((np.diff(self.offsets) == 1).all())


class Offsets(Windows):
    """It has the inner source's blocks and row numbers. Its flags of padding are uint8, which copies faster."""

    def __init__(self, inner: Source, series: Series, offsets: Mapping[str, Sequence[int]], by: list[str]) -> None:
        super().__init__(inner, series, 1, 1, by)
        self._offsets = offsets
        #: How far before and after its own row an item reaches.
        self._before = max(0, -min(map(min, offsets.values())))
        self._after = max(0, *map(max, offsets.values()))

    @property
    def span(self) -> int:
        return self._before + 1 + self._after

    @property
    def overlap(self) -> bool:
        return self.span > 1

    @cached_property
    def schema(self) -> pa.Schema:
        schema = with_views(self.inner.schema, {name: len(own) for name, own in self._offsets.items()})
        for name in self._offsets:
            flags = pa.field(name + PAD_SUFFIX, pa.large_list_view(pa.uint8()))
            schema = schema.insert(schema.get_field_index(name) + 1, flags)
        return schema

    @cached_property
    def _groups(self) -> list[_OffsetColumns]:
        """Each is read apart, so that a row's image is not fetched along with each of its neighbours' numbers."""
        by_offsets = defaultdict(list)
        for name in self.inner.schema.names:
            by_offsets[tuple(self._offsets.get(name, ()))].append(name)
        groups = []
        for offsets, names in by_offsets.items():
            source = self.inner.select(names)
            if any(isinstance(layer, Projected) for layer in layers_of(source)):  # it would read them all anyway
                source = self.inner
            groups.append(_OffsetColumns(np.array(offsets, np.int64), names, source))
        return groups

    @property
    def row_bytes(self) -> int:  # type: ignore[override]
        stored = sum(
            each.source.row_bytes * (1 if each.are_consecutive else len(each.offsets)) for each in self._groups
        )
        return stored + 2 * VIEW_BYTES * len(self._offsets)

    @property
    def gathered_bytes(self) -> int:
        return max(self.row_bytes, sum(each.source.row_bytes * max(1, len(each.offsets)) for each in self._groups))

    @property
    def fingerprint(self) -> str:  # type: ignore[override]
        return digest(self.inner.fingerprint, "offsets", self.series.starts)

    @property
    def revision(self) -> str:
        return digest(self.inner.revision, self._offsets, self._by, *self.series.marks)

    def first_change(self, column: Source) -> str | None:
        """Where a column of these rows changes within a series, so that items with either value share rows."""
        changes = Series.by(column).starts
        within = changes[self.series.goes_on_at(changes)]
        return self.locate_number(int(within[0])) if self.overlap and len(within) else None

    def _ends(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The first and the last row of each row's series."""
        series = self.series.starts.searchsorted(rows, "right") - 1
        first = self.series.starts[series]
        return first, first + self.series.sizes[series] - 1

    def read(self, windows: np.ndarray, reader: ForwardReader | Source) -> pa.RecordBatch:
        """A forward reader is given consecutive items."""
        if not isinstance(reader, ForwardReader):
            return self._items(windows, lambda source, numbers: source.take(numbers))
        first, last = self._ends(windows[[0, -1]])
        start = max(first[0], windows[0] - self._before)
        around = reader.take(np.arange(start, min(last[1], windows[-1] + self._after) + 1))
        return self._items(windows, lambda source, numbers: around.take(numbers - start))

    def _items(self, rows: np.ndarray, take: Callable[[Source, np.ndarray], Rows]) -> pa.RecordBatch:
        first, last = self._ends(rows)
        columns: dict[str, pa.Array] = {}
        for group in self._groups:
            length = len(group.offsets)
            if not length:
                found = take(group.source, rows)
                columns |= {name: _column(found, name) for name in group.names}
                continue
            # How many values each item adds. It finds its others among those of the items that follow.
            added = np.full(len(rows), length)
            if group.are_consecutive:
                added[:-1] = np.where(rows[1:] <= last[:-1], np.minimum(np.diff(rows), length), length)
            wanted = rows.repeat(added) + group.offsets[counting(added)]
            clamped = wanted.clip(first.repeat(added), last.repeat(added))
            found = take(group.source, clamped)
            flags = arrow_integers((wanted != clamped).view(np.uint8))
            starts = offsets_of(added)[:-1]
            for name in group.names:
                for own, values in (name, _column(found, name)), (name + PAD_SUFFIX, flags):
                    columns[own] = as_views(self.schema.field(own).type, values, starts, length)
        return pa.RecordBatch.from_arrays([columns[name] for name in self.schema.names], schema=self.schema)

    def open(self, block: int) -> Cursor:
        if min(self.span, self.series.sizes.max(initial=0)) * self.inner.row_bytes > budgets.GROUP:
            return WindowCursor(self, block, self.inner)  # the rows between the offsets are too many to hold
        return WindowCursor(self, block, ForwardReader(self.inner, overlap=self.span - 1))

    def select(self, names: Sequence[str]) -> Source:
        if set(names) <= set(self.inner.schema.names).difference(self._offsets):
            return self.inner.select(names)
        return Projected(self, names)

    def locate(self, block: int, row: int) -> str:
        return self.inner.locate(block, row)


def _column(rows: Rows, name: str) -> pa.Array:
    return one_array(rows.column(rows.schema.get_field_index(name)))
