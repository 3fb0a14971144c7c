"""What Parquet's footers and pages add to a source of files."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from ..._arrow import kinds
from ..._formats.entry import check_unchanged
from ..._formats.parquet import lengths, picking
from ..._formats.parquet.footer import footer_of
from ..._formats.parquet.pages import Unusual, unless_unusual
from ..._formats.parquet.picking import PagedGroup
from ..._formats.parquet.survey import Sorting, Survey
from ..._plan import constants
from ..._storage.cache.spill import Spills
from ..._util.cached import cached_property
from .. import taking
from ..base import Source
from ..holding import decoding
from ..taking import OnMap, rows_of

#: Finding where so many values lie costs about as much as reading one page.
_LENGTHS_A_PAGE = 128


class PagedSource(Source):
    """For `take`, a block's large values are used where they lie. Failing that, single pages are read until they add up
    to half of the block. It is then decoded whole: into memory if the source fits there, and else onto local disk.
    """

    #: Each has a `file`, an `entry`, a `format` and a `partition`.
    parts: Sequence[Any]

    @abstractmethod
    def find(self, block: int) -> tuple[int, int]:
        """The file that holds a block, and the block's number in it."""

    @cached_property
    def is_parquet(self) -> bool:
        return bool(self.counts.any()) and all(part.is_plain_parquet for part in self.parts)

    @property
    def _survey(self) -> Survey:
        return Survey([(part.file, part.entry) for part in self.parts], self.schema.names)

    @cached_property
    def seeks(self) -> bool:  # type: ignore[override]
        large = self.row_bytes >= constants.SEEKING_ROW_BYTES
        return large and self.is_parquet and self._survey.seeks(int(np.count_nonzero(self.counts)))

    @cached_property
    def underestimate(self) -> int:  # type: ignore[override]
        if not self.is_parquet or all(map(pa.types.is_primitive, self.schema.types)):
            return 1
        return self._survey.underestimate()

    @cached_property
    def sorted_by(self) -> Sorting | None:  # type: ignore[override]
        for name in self.parts[0].partition if self.parts else ():
            classes = len({part.partition.get(name) for part in self.parts})
            if classes > 1 and name in self.schema.names:
                return Sorting(name, classes)
        return self._survey.sorted_by(int(np.count_nonzero(self.counts))) if self.is_parquet else None

    def list_lengths(self, block: int, name: str) -> np.ndarray | None:
        number, within = self.find(block)
        part, kind = self.parts[number], kinds.storage_type(self.schema.field(name).type)
        is_local_parquet = part.is_plain_parquet and part.file.store.local  # remotely, each page is a request
        if is_local_parquet and kinds.is_any_list(kind) and name in part.entry.schema.names:
            check_unchanged(part.file)
            with unless_unusual():
                return lengths.list_lengths(part.file, footer_of(part.file, part.entry), within, name)
        return None

    def on_map(self, block: int, rows: np.ndarray) -> OnMap | None:
        part = self.parts[self.find(block)[0]]
        if self.seeks and part.file.store.local:
            asked = self.kept.notes["asked", block] = self.kept.notes.get(("asked", block), 0) + len(rows)
            if asked * _LENGTHS_A_PAGE < self.counts[block] and self._pages_pay(block, rows):
                return None
            with unless_unusual():
                return self._in_place(block)
        if int(self.starts[-1]) * self.row_bytes <= taking.CACHE_BYTES:
            return None
        batches = self._spills.get(block)
        if batches is None and not self._pages_pay(block, rows):
            batches = self._spills.make(block, int(self.counts[block]) * self.row_bytes, partial(self._decode, block))
        return OnMap(rows_of(self, batches, partial(self.locate, block))) if batches else None

    def pick(self, block: int, rows: np.ndarray) -> list[pa.RecordBatch] | None:
        too_large_to_keep = int(self.starts[-1]) * self.row_bytes > taking.CACHE_BYTES
        if not (too_large_to_keep or self._pages_pay(block, rows)):
            return None
        with unless_unusual():
            if (group := self._paged(block)) and 2 * (cost := group.page_bytes(rows)) < group.size:
                picked = group.pick(rows)
                self.kept.notes["spent", block] = self.kept.notes.get(("spent", block), 0) + cost
                return self._completed(picked, self.starts[block] + rows).to_batches()
        return None

    def _paged(self, block: int) -> PagedGroup | None:
        """None unless most of the block lies in large Parquet columns."""
        number, within = self.find(block)
        part = self.parts[number]
        if not part.is_plain_parquet or int(self.counts[block]) * self.row_bytes < picking.LEAST_PAGED_BYTES:
            return None
        if part.file.store.local:
            check_unchanged(part.file)
        group = PagedGroup(part.file, part.entry, within, self.schema)
        return group if group.columns and 4 * group.other_bytes <= group.size else None

    def _pages_pay(self, block: int, rows: np.ndarray) -> bool:
        """Whether the pages read from the block, these rows' included, still come to less than half of it."""
        with unless_unusual():
            if group := self._paged(block):
                spent = self.kept.notes.get(("spent", block), 0) + picking.LEAST_PAGED_BYTES  # for each call's own cost
                return 2 * (spent + group.page_bytes(rows)) < group.size
        return False

    def _in_place(self, block: int) -> OnMap:
        if (group := self._paged(block)) is None:
            raise Unusual
        count = int(self.counts[block])
        table = self._completed(group.spanning(), self.starts[block] + np.arange(2 * count) // 2)
        rows = rows_of(self, table.to_batches(), lambda row: self.locate(block, row // 2))
        private_bytes = 2 * group.other_bytes + 64 * count * len(self.schema)
        return OnMap(rows.take(np.arange(1, 2 * count, 2)), private_bytes, lent=True)

    def _completed(self, large: dict[str, pa.Array], numbers: np.ndarray) -> pa.Table:
        """The large columns of the rows with these numbers, and the others, which are read by the block."""
        columns: dict[str, Any] = dict(large)
        if others := tuple(name for name in self.schema.names if name not in large):
            if others not in self.kept.notes:
                self.kept.notes[others] = self.select(others)
            columns |= zip(others, self.kept.notes[others].take(numbers).table().columns)
        return pa.Table.from_arrays([columns[name] for name in self.schema.names], schema=self.schema)

    @property
    def _spills(self) -> Spills:
        if "spills" not in self.kept.notes:
            self.kept.notes["spills"] = Spills(self.revision, self.schema)
        return self.kept.notes["spills"]

    def _decode(self, block: int) -> Iterator[pa.RecordBatch]:
        rows, step = int(self.counts[block]), max(1, taking.STEP_BYTES // self.row_bytes)
        with closing(self.open(block)) as cursor, decoding(cursor):
            for start in range(0, rows, step):
                yield from cursor.stream(start, min(start + step, rows))
