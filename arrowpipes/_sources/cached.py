"""A source that reads each block of another once, and from local disk after that."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import closing

import pyarrow as pa

from .._formats.cursor import BatchCursor, Cursor
from .._storage.cache.blocks import BlockCache
from .._util import budgets
from .base import Derived, Projected, Source


class CachedSource(Derived):
    """All that order depends on is as the inner source has it, whatever is cached."""

    by_row = in_place = holds_gil = False
    tells_changes = True

    def __init__(self, source: Source, folder: str | os.PathLike[str], max_bytes: int | None, key: str) -> None:
        super().__init__(source)
        layout = hashlib.sha256(source.schema.serialize().to_pybytes() + source.counts.tobytes()).hexdigest()
        self._cache = BlockCache(folder, max_bytes, repr((source.revision, layout, key)), source.schema)
        self.cache_folder = self._cache.folder

    def open(self, block: int) -> Cursor:
        batches = self._cache.get(block) if self._cache.full else self._cache.fetch(block, lambda: self._read(block))
        return self.inner.open(block) if batches is None else BatchCursor(batches)

    def stays_mapped(self, block: int) -> bool:
        return self._cache.keeps(block)

    def select(self, names: Sequence[str]) -> Source:
        """A few columns are not worth fetching whole blocks for, where the inner source can read them alone."""
        narrow = self.inner.select(names)
        return super().select(names) if isinstance(narrow, Projected) else narrow

    def _read(self, block: int) -> Iterator[pa.RecordBatch]:
        rows, step = int(self.counts[block]), max(budgets.LARGE_STEP // self.row_bytes, 1)
        with closing(self.inner.open(block)) as cursor:
            for start in range(0, rows, step):
                yield from cursor.read(start, min(start + step, rows))
