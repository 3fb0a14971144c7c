"""Some columns of a row group, as pyarrow decodes them: a page at a time, from the first row on."""

from __future__ import annotations

import re
import weakref
from typing import Any

import pyarrow as pa

from ..._storage.store import File
from ..._util import budgets
from ..._util.memory_map import map_private
from ..cursor import Cursor
from ..entry import damaged
from .excerpts import GroupBatches
from .footer import Footer, open_reader

BUFFER_BYTES = 64 << 10
_MAX_DESCRIPTORS = 96
_OVERFLOW = re.compile("chunked array|offset overflow|List index overflow")
_holding_descriptors: weakref.WeakSet[ParquetCursor] = weakref.WeakSet()


class ParquetCursor(Cursor):
    """`mapped` spares it a copy of each page as stored, which counts where pages are huge."""

    def __init__(
        self,
        file: File,
        footer: Footer,
        group: int,
        leaves: list[int],
        row_bytes: int,
        mapped: bool = False,
        int96_unit: str = "ns",
    ) -> None:
        self._file, self._footer, self._group, self._leaves = file, footer, group, leaves
        self._mapped, self._int96_unit = mapped, int96_unit
        self._rows = footer.metadata.row_group(group).num_rows
        # For lists, pyarrow makes two levels beside each number. Large buffers are mapped afresh for each step.
        has_lists = any(footer.columns[leaf].max_repetition for leaf in leaves)
        self._step = max(1, (budgets.SMALL_STEP if has_lists else budgets.FLAT_STEP) // row_bytes)
        self._skip = max(1, budgets.SMALL_STEP // row_bytes)
        self._handle: Any = None
        self._batches: GroupBatches | None = None
        self._start()

    def _start(self) -> None:
        file, buffer_size = self._file, BUFFER_BYTES
        if not file.store.local:
            self._handle = file.open(self._footer.ranges(self._group, self._leaves))
        elif len(_holding_descriptors) < _MAX_DESCRIPTORS and not self._mapped:
            _holding_descriptors.add(self)
            self._handle = file.open()
            if self._footer.metadata.row_group(self._group).total_byte_size <= buffer_size * len(self._leaves):
                buffer_size = 0  # The chunks take no more room whole, and are then read in one call each.
        else:
            self._handle, buffer_size = pa.BufferReader(map_private(file.path)), 0
        reader = open_reader(
            self._handle,
            metadata=self._footer.metadata,
            buffer_size=buffer_size,
            coerce_int96_timestamp_unit=self._int96_unit,
        )
        self._batches = GroupBatches(reader, self._group, self._leaves)
        self._position = 0

    def read(self, start: int, stop: int) -> list[pa.RecordBatch]:
        batches = []
        while start < stop:
            skipping = self._position < start
            rows = min(self._step, min(self._skip, start - self._position) if skipping else stop - start)
            try:
                batch = self._next(rows)
            except (pa.ArrowException, OSError) as error:
                if rows == 1 or not (isinstance(error, pa.ArrowCapacityError) or _OVERFLOW.search(str(error))):
                    raise
                # These rows are far larger than estimated and overflow 32-bit offsets.
                self._step = max(1, rows // 8)
                self.close()
                self._start()
                continue
            if not skipping:
                batches.append(batch)
                start = self._position
        if self._position == self._rows:
            self.close()
        return batches

    def _next(self, rows: int) -> pa.RecordBatch:
        batch = self._batches.next(rows) if self._batches else None
        if batch is None or not batch.num_rows:
            raise damaged(self._file.name, f"row group {self._group} ends after {self._position} of {self._rows} rows")
        self._position += batch.num_rows
        return batch

    def close(self) -> None:
        handle, self._handle, self._batches = self._handle, None, None
        if handle is not None:
            handle.close()
        _holding_descriptors.discard(self)
