"""What Parquet's footers and pages add to a source of files."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Collection, Sequence
from contextlib import closing, suppress
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from ..._arrow.gather.dense import Pieces
from ..._arrow.loose import Batch, parts_of
from ..._formats.cursor import Cursor
from ..._formats.entry import check_unchanged
from ..._formats.ipc.watch import lending
from ..._formats.parquet import lists
from ..._formats.parquet.blobs import lies_in_place
from ..._formats.parquet.footer import ColumnChunk, footer_of
from ..._formats.parquet.group import GroupCursor
from ..._formats.parquet.mapped import on_demand
from ..._formats.parquet.page_index import page_index
from ..._formats.parquet.pages import Unusual, unless_unusual
from ..._formats.parquet.statistics import may_hold
from ..._formats.parquet.survey import Sorting, Survey
from ..._formats.parquet.vectors import VectorReader, holds_vectors, may_hold_vectors
from ..._formats.parquet.wanted import Wanted
from ..._plan import constants
from ..._plan.order import spaced
from ..._plan.row_sets import RowSet
from ..._util import budgets
from ..._util.cached import cached_property
from ..._util.memory_cache import MOST_ENTRIES
from ..base import Source
from ..beside import BesideCursor
from ..taking import OnMap, read_blocks, rows_of

#: Lists are taken from where they lie if no more of their block has to be decoded.
_DECODED_SHARE = 0.125
_SAMPLED_BLOCKS = 3


class PagedSource(Source):
    """`take` reads a block's values where they lie. Failing that, it reads a decoded copy of the block, which is in
    memory if the source fits there, and else on local disk.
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

    @cached_property
    def in_place(self) -> bool:  # type: ignore[override]
        """By a few blocks. What is decoded of all blocks must fit the cache, or each `take` would do it again."""
        blocks = np.flatnonzero(self.counts).tolist()
        if self.remote:
            return self.seeks and all(map(self._has_a_page_a_value, spaced(blocks, _SAMPLED_BLOCKS)))
        if len(blocks) > MOST_ENTRIES // 2:
            return False
        if not self.is_parquet:
            return self.mapped
        kept = self.decoded_share * int(self.starts[-1]) * self.row_bytes
        if self.seeks:
            kept *= 3  # see `_blobs_in_place`
        return self.decoded_share <= _DECODED_SHARE and kept <= budgets.MEMORY_CACHE // 2

    @cached_property
    def decoded_share(self) -> float:  # type: ignore[override]
        """By a few blocks."""
        has_lists = any(map(may_hold_vectors, self.schema.types))
        if self.is_parquet and not self.remote and (has_lists or self.seeks):
            blocks = spaced(np.flatnonzero(self.counts).tolist(), _SAMPLED_BLOCKS)
            with suppress(OSError), unless_unusual():  # A file that is damaged or gone raises if its rows are read.
                return min(1.0, max(map(self._decoded_share, blocks)))
        return 1.0

    def open_loose(self, block: int) -> Cursor:
        file = self._part(block).file
        names = [field.name for field in self.schema if may_hold_vectors(field.type)]
        readers = {}
        if names and file.store.local and not self.seeks:
            with unless_unusual():
                chunks = [chunk for chunk in self._chunks(block, names) if holds_vectors(file, chunk)]
                readers = {chunk.leaf.field.name: VectorReader(file, chunk) for chunk in chunks}
        if not readers:
            return self.open(block)
        others = self._without(readers).open(block)
        return BesideCursor(self.schema, readers, others, partial(self.open, block))

    def _without(self, names: Collection[str]) -> Source:
        others = tuple(name for name in self.schema.names if name not in names)
        if others not in self.kept.notes:
            self.kept.notes[others] = self.select(others)
        return self.kept.notes[others]

    def list_lengths(self, block: int, name: str, without: Sequence[int] = ()) -> np.ndarray | None:
        with unless_unusual():
            part, chunks = self._part(block), self._chunks(block, [name])
            if chunks and not may_hold(footer_of(part.file, part.entry), chunks[0], without):
                return lists.list_lengths(part.file, chunks[0])
        return None

    def pick(self, block: int, rows: np.ndarray) -> list[pa.RecordBatch] | None:
        """Remote values, by the byte ranges of their pages. Shared pages, only until they are half of the block."""
        if self._part(block).file.store.local or not self.seeks:
            return None
        notes = self.kept.notes
        with unless_unusual(), closing(self._large_values(block)) as cursor:
            notes["fetched", block] = notes.get(("fetched", block), 0) + cursor.page_bytes(rows)
            if self.in_place or 2 * notes["fetched", block] < int(self.counts[block]) * self.row_bytes:
                return self._completed(cursor.take(rows), self.starts[block] + rows)
        return None

    def on_map(self, block: int) -> OnMap | None:
        with unless_unusual():
            if self._part(block).file.store.local:
                return self._blobs_in_place(block) if self.seeks else self._lists_in_place(block)
        if int(self.starts[-1]) * self.row_bytes <= budgets.MEMORY_CACHE:
            return None
        # Small blocks are decoded together, so that the copy has few files.
        pieces = self.starts[:-1] * self.row_bytes // budgets.LEAST_WORK
        first, stop = pieces.searchsorted([pieces[block], pieces[block] + 1]).tolist()
        wanted = RowSet.span(int(self.starts[first]), int(self.starts[stop]))
        if not self.shared_copy.fill(wanted, partial(read_blocks, self, range(first, stop))):
            return None
        rows = self.shared_copy.run(int(self.starts[block]), int(self.starts[block + 1]))
        return OnMap(rows, 0 if isinstance(rows.ids, range) else rows.ids.nbytes)

    def _part(self, block: int) -> Any:
        return self.parts[self.find(block)[0]]

    def _chunks(self, block: int, names: Sequence[str]) -> list[ColumnChunk]:
        """Those of these columns that the file stores in the source's types."""
        part = self._part(block)
        if not part.is_plain_parquet:
            raise Unusual
        if part.file.store.local:
            check_unchanged(part.file)
        footer = footer_of(part.file, part.entry)
        leaves = [leaf for name in names for leaf in footer.leaves.get(name, ())]
        chunks = footer.chunks(self.find(block)[1], leaves)
        return [chunk for chunk in chunks if chunk.leaf.field.type == self.schema.field(chunk.leaf.field.name).type]

    def _has_a_page_a_value(self, block: int) -> bool:
        """Whether a remote block's large values can be fetched without their neighbours, which would come again."""
        part = self._part(block)
        with suppress(OSError), unless_unusual():
            chunks = list(filter(lies_in_place, self._chunks(block, self.schema.names)))
            if chunks and all(chunk.offset_index for chunk in chunks):
                footer = footer_of(part.file, part.entry)
                indexes = [page_index(part.file, part.entry, footer, chunk) for chunk in chunks]
                return all(len(index.starts) > self.counts[block] for index in indexes)
        return False

    def _decoded_share(self, block: int) -> float:
        """How much of a local block does not lie in place."""
        part, chunks = self._part(block), self._chunks(block, self.schema.names)
        converted = set(self.schema.names) - {chunk.leaf.field.name for chunk in chunks}
        positions = [at for at, name in enumerate(part.entry.schema.names) if name in converted]
        decoded = int(part.entry.column_bytes[positions].sum()) * int(self.counts[block]) // part.rows
        for chunk in chunks:
            if not (self.seeks and lies_in_place(chunk)):
                decoded += lists.decoded_bytes(part.file, chunk)
        return decoded / (int(self.counts[block]) * self.row_bytes)

    def _lists_in_place(self, block: int) -> OnMap:
        if not self.in_place and self._decoded_share(block) > _DECODED_SHARE:
            raise Unusual
        with lending(), on_demand():
            batches = [chunk.batch for rows in read_blocks(self, [block], loose=True) for chunk in rows.frame.chunks]
        return OnMap(rows_of(self, batches, partial(self.locate, block)), _private_bytes(batches))

    def _blobs_in_place(self, block: int) -> OnMap:
        """The other columns have each row twice, as the large ones do, beside the copy that they are taken from."""
        count = int(self.counts[block])
        with closing(self._large_values(block)) as cursor:
            batches = self._completed(cursor.spanning(), self.starts[block] + np.arange(2 * count) // 2)
        rows = rows_of(self, batches, lambda row: self.locate(block, row // 2))
        return OnMap(rows.take(np.arange(1, 2 * count, 2)), _private_bytes(batches), lent=True)

    def _large_values(self, block: int) -> GroupCursor:
        """A cursor on the columns that have large values in place."""
        chunks = self._chunks(block, self.schema.names)
        if not (names := tuple(dict.fromkeys(chunk.leaf.field.name for chunk in chunks if lies_in_place(chunk)))):
            raise Unusual
        part = self._part(block)
        return GroupCursor(
            part.file, part.entry, self.find(block)[1], Wanted(names, self.schema, {}), self.row_bytes, 0
        )

    def _completed(self, large: list[pa.RecordBatch], numbers: np.ndarray) -> list[pa.RecordBatch]:
        """The large columns of the rows with these numbers, and the others, which are read by the block."""
        columns = dict(zip(large[0].schema.names, pa.Table.from_batches(large).columns))
        if len(columns) < len(self.schema):
            others = self._without(columns)
            columns |= zip(others.schema.names, others.take(numbers).table().columns)
        return pa.Table.from_arrays([columns[name] for name in self.schema.names], schema=self.schema).to_batches()


def _private_bytes(batches: list[Batch]) -> int:
    """Views of a file are read-only."""
    parts = [part for batch in batches for part in parts_of(batch)]
    buffers = [buffer for part in parts for buffer in (part.pages if isinstance(part, Pieces) else part.buffers())]
    return sum(buffer.size for buffer in buffers if buffer is not None and buffer.is_mutable)
