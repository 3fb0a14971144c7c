"""Reading a row group: each column by the first reader that claims it, and all the others by pyarrow's.

pyarrow is the reference. When any other reader meets what it does not expect, damage included, pyarrow takes over from
the same row, and gives the rows or the error.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from ..._arrow.memory import arrow_integers
from ..._storage.store import File
from ..._util import budgets
from ..cursor import Cursor
from ..entry import Entry, check_unchanged
from . import blobs, dictionaries, flat, int96, lists, structs
from .blobs import BlobCursor, Whole
from .footer import ColumnChunk, footer_of
from .pages import Unusual, is_unusual
from .reader import BUFFER_BYTES, ParquetCursor
from .wanted import RowGroup, Wanted, stored_columns
from .weights import weigh

#: Gives a cursor for each of the chunks that it reads, by leaf. One cursor may read several.
Reader = Callable[[RowGroup, list[ColumnChunk]], dict[int, Cursor]]
READERS: list[Reader] = [blobs.claim, lists.claim, flat.claim, dictionaries.claim]


class GroupCursor(Cursor):
    """`row_bytes` and `held_bytes` are the index's estimates, which the pages may correct."""

    def __init__(self, file: File, entry: Entry, group: int, wanted: Wanted, row_bytes: int, held_bytes: int) -> None:
        self._file, self._number, self._wanted = file, group, wanted
        self._footer = footer_of(file, entry)
        self._group = RowGroup(file, entry, self._footer, wanted)
        self._columns = stored_columns(self._footer, wanted.names)
        self._rows = int(entry.counts[group])
        self._row_bytes, self._estimate = row_bytes, held_bytes
        self._parts: list[Cursor] = []
        try:
            self._open(READERS)
        except Exception as error:
            self._leave_to_pyarrow(error)

    def _open(self, readers: Sequence[Reader]) -> None:
        chunks = self._footer.chunks(self._number, self._columns.leaves)
        #: By leaf, the cursors that read pages themselves.
        self._own: dict[int, Cursor] = {}
        unclaimed = [chunk for chunk in chunks if chunk.leaf.field.name not in self._columns.int96]
        for claim in readers:
            self._own |= claim(self._group, unclaimed)
            unclaimed = [chunk for chunk in unclaimed if chunk.number not in self._own]

        # The size of a flat column's rows is known, and so is that of the strings that it reads.
        varying = [leaf for leaf in self._columns.varying if not isinstance(self._own.get(leaf), flat.FlatCursor)]
        self._weights = {chunk.number: weigh(self._file, chunk) for chunk in self._footer.chunks(self._number, varying)}
        self._row_bytes = max(self._row_bytes, sum(weight.total for weight in self._weights.values()) // self._rows)
        self.held_bytes = self._held(chunks)

        self._parts = list(dict.fromkeys(self._own.values()))
        self._parts += map(self._int96_cursor, sorted(self._columns.int96))
        if unclaimed:
            self._parts.append(self._by_pyarrow([each.number for each in unclaimed]))

    def _leave_to_pyarrow(self, error: Exception) -> None:
        if self._file.store.local:
            check_unchanged(self._file)
        if not is_unusual(error):
            raise error
        self.close()
        self._open([])

    def _by_pyarrow(self, leaves: list[int], int96_unit: str = "ns") -> Cursor:
        mapped = any(weight.held > budgets.LARGE_STEP for leaf, weight in self._weights.items() if leaf in leaves)
        return ParquetCursor(self._file, self._footer, self._number, leaves, self._row_bytes, mapped, int96_unit)

    def _int96_cursor(self, name: str) -> Cursor:
        units = set(int96.time_units(self._wanted.schema.field(name).type))
        units = units or set(int96.time_units(self._group.entry.schema.field(name).type))
        open_in = partial(self._by_pyarrow, self._footer.leaves[name])
        return int96.Int96Cursor(self._file, name, open_in, "ns" if "ns" in units else "us")

    def _in_place(self) -> dict[int, BlobCursor]:
        return {leaf: cursor for leaf, cursor in self._own.items() if isinstance(cursor, BlobCursor)}

    def _held(self, chunks: list[ColumnChunk]) -> int:
        in_place = self._in_place()
        weighed = sum(weight.held for leaf, weight in self._weights.items() if leaf not in in_place)
        weighed += sum(cursor.held_bytes for cursor in set(self._own.values()))
        if in_place:
            return weighed
        if not self._file.store.local:  # What is fetched stays until the cursor is closed.
            return self._estimate + min(sum(chunk.stop - chunk.start for chunk in chunks), budgets.AHEAD_IN_FILE)
        held = max(self._estimate, weighed)
        # pyarrow has a small chunk three times: as stored, decompressed, and in its dictionary. That is counted where
        # it makes the decoder of many columns far larger than its rows, which are then better held instead.
        whole = held + 2 * min(self._estimate, BUFFER_BYTES * (len(chunks) - len(self._own)))
        return whole if whole >= max(2 * self._rows * self._row_bytes, budgets.LARGE_STEP) else held

    def stream(self, start: int, stop: int) -> Iterator[pa.RecordBatch]:
        while start < stop:
            heavy = [weight for weight in self._weights.values() if weight.total > budgets.LARGE_STEP]
            end = min([stop, *filter(None, (weight.reach(start, budgets.LARGE_STEP) for weight in heavy))])
            try:
                parts = [part.read(start, end) for part in self._parts]
            except Exception as error:
                if not self._own:
                    raise
                self._leave_to_pyarrow(error)
                continue
            if self._own and self._file.store.local:  # They open the file by its name for each read, or map it.
                check_unchanged(self._file)
            yield from self._joined(parts)
            del parts
            start = end
        if stop == self._rows:
            self.close()

    def page_bytes(self, rows: np.ndarray) -> int:
        """What `take` reads for these rows."""
        return sum(stop - start for cursor in self._in_place().values() for start, stop in cursor.page_ranges(rows))

    def take(self, rows: np.ndarray) -> list[pa.RecordBatch]:
        """Ascending rows, for columns that lie in place but for small leaves. It raises Unusual for any others."""
        return self._beside([cursor.take(rows) for cursor in self._in_place().values()], rows)

    def spanning(self) -> list[pa.RecordBatch]:
        """For the same columns: read-only batches of twice as many rows, of which the odd ones are the group's."""
        return self._beside([cursor.spanning() for cursor in self._in_place().values()], np.arange(2 * self._rows) // 2)

    def _beside(self, large: list[list[pa.RecordBatch]], rows: np.ndarray) -> list[pa.RecordBatch]:
        small = [[part.batch.take(arrow_integers(rows))] for part in self._parts if isinstance(part, Whole)]
        if not large or len(large) + len(small) < len(self._parts):
            raise Unusual
        return self._joined(large + small)

    def _joined(self, parts: list[list[pa.RecordBatch]]) -> list[pa.RecordBatch]:
        """The parts side by side, cut wherever one of them is."""
        if len(parts) == 1 and (self._own or not self._wanted.dictionaries) and not self._in_place():
            return parts[0]
        tables = [pa.Table.from_batches(batches) for batches in parts]
        names = [name for table in tables for name in table.column_names]
        table = pa.Table.from_arrays([column for table in tables for column in table.columns], names)
        if len(names) == len(self._wanted.names) and not self._wanted.dictionaries:
            return table.select(self._wanted.names).to_batches()
        joined = []
        for batch in table.to_batches():
            pieces: dict[str, list[pa.Array]] = {name: [] for name in self._wanted.names}
            for name, array in zip(names, batch.columns):
                pieces[name].append(array)
            arrays = [self._column(name, own) for name, own in pieces.items()]
            joined.append(pa.RecordBatch.from_arrays(arrays, self._wanted.names))
        return joined

    def _column(self, name: str, pieces: list[pa.Array]) -> pa.Array:
        if len(pieces) > 1:
            return structs.merged(self._footer.schema.field(name).type, pieces)
        if name in self._wanted.dictionaries and pieces[0].type.id in dictionaries.STRINGS:
            return dictionaries.coded(pieces[0], self._wanted.dictionaries[name])
        return pieces[0]

    def close(self) -> None:
        for part in self._parts:
            part.close()
        self._parts, self._own = [], {}
