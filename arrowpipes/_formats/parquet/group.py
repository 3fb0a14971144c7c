"""Reading a row group: each column by the quickest reader that suits its pages, and all the others by pyarrow's.

pyarrow stays the reference. When any other reader meets what it does not expect, damage included, pyarrow takes over
from the same row, and gives the rows or the error.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa

from ..._plan import constants
from ..._storage.remote.file import AHEAD_BYTES
from ..._storage.store import File
from ..cursor import Cursor
from ..entry import Entry, check_unchanged
from . import blobs, dictionaries, int96, lists, structs
from .dictionaries import IdsOf
from .footer import Footer, footer_of
from .page_index import page_index
from .pages import DELTA_BYTE_ARRAY, Chunk, is_unusual, unless_unusual
from .reader import BUFFER_BYTES, ParquetCursor
from .weights import Weight, weigh

#: About the most that a column of one batch holds.
BATCH_BYTES = 16 << 20
#: Smaller lists and dictionaries don't repay the Python that each page and chunk costs.
LEAST_LIST_VALUES = 1 << 18
LEAST_DICTIONARY_ROWS = 1 << 12
#: Levels cost us time for each row and pyarrow for each number, so it is quicker on shorter rows of varying length.
LEAST_RAGGED_ROW = 1 << 9
#: Strings are not looked at in a row group whose columns are on average smaller than this.
LIGHT_CHUNK_BYTES = 32 << 10
_MAPPED_PAGE_BYTES = 16 << 20


class Wanted(NamedTuple):
    """What is read of a file's row groups."""

    #: Columns that the file has, in the order to give them.
    names: tuple[str, ...]
    #: The types that they are to have in the end.
    schema: pa.Schema
    #: Top-level columns of strings or bytes to give as dictionaries, or as ids if there is a function for those.
    dictionaries: Mapping[str, IdsOf | None]


class Columns:
    """What a file's schema tells of some of its columns."""

    def __init__(self, footer: Footer, names: Sequence[str]) -> None:
        stored = footer.columns
        self.leaves = [leaf for name in names for leaf in footer.leaves[name]]
        self.schema = pa.schema([footer.schema.field(name) for name in names])
        self.repeated = [leaf for leaf in self.leaves if stored[leaf].max_repetition]
        self.strings = [leaf for leaf in self.leaves if stored[leaf].physical == "BYTE_ARRAY"]
        #: The leaves whose rows may be of any size.
        self.varying = sorted({*self.repeated, *self.strings})
        self.int96 = list(
            dict.fromkeys(stored[leaf].path[0] for leaf in self.leaves if stored[leaf].physical == "INT96")
        )


def columns_of(footer: Footer, names: tuple[str, ...]) -> Columns:
    known, key = footer.structure.known, (Columns, names)
    return known.get(key) or known.setdefault(key, Columns(footer, names))


def _share_bytes(footer: Footer, strings: list[int]) -> bool:
    """Whether a small row group of these strings may be large once decoded."""
    with suppress(pa.ArrowInvalid):  # Reading the first row group will report it.
        return any(DELTA_BYTE_ARRAY in chunk.encodings for chunk in footer.chunks(0, strings))
    return False


def in_place(footer: Footer, chunk: Chunk) -> list[pa.Field] | None:
    """If the chunk's values lie in place, the fields from the top-level one down to theirs."""
    if chunk.leaf.physical != "BYTE_ARRAY" or chunk.leaf.max_repetition:
        return None
    fields = structs.fields_down(footer.schema.field(chunk.leaf.path[0]), chunk.leaf.path)
    return fields if blobs.lies_in_place(fields[-1].type, chunk) else None


def _repays_list_reader(chunk: Chunk) -> bool:
    may_be_even = chunk.values % chunk.rows == 0
    return chunk.values >= LEAST_LIST_VALUES and (may_be_even or chunk.values >= LEAST_RAGGED_ROW * chunk.rows)


def rough_bytes(chunks: Sequence[Chunk]) -> int:
    """About what small chunks take once decoded."""
    return sum(chunk.size + 8 * chunk.values for chunk in chunks)


class GroupCursor(Cursor):
    """`row_bytes` and `held_bytes` are the index's estimates, which the pages may correct."""

    def __init__(self, file: File, entry: Entry, group: int, wanted: Wanted, row_bytes: int, held_bytes: int) -> None:
        self._file, self._entry, self._group, self._wanted = file, entry, group, wanted
        self._footer = footer = footer_of(file, entry)
        self._columns = columns = columns_of(footer, wanted.names)
        self._rows = int(entry.counts[group])
        self._chunks: list[Chunk] = []
        if columns.varying:
            stored = footer.metadata.row_group(group).total_byte_size
            delta = footer.remember(("delta", wanted.names), partial(_share_bytes, footer, columns.strings))
            light = stored < LIGHT_CHUNK_BYTES * len(footer.columns) and not delta
            self._chunks = footer.chunks(group, columns.repeated if light else columns.varying)
        #: By leaf: the cursors that read pages themselves.
        self._own: dict[int, Cursor] = {}
        with unless_unusual():
            self._own = self._own_cursors()
        self._weights: dict[int, Weight] = {
            chunk.number: footer.remember(("weight", group, chunk.number), partial(weigh, file, chunk))
            for chunk in self._chunks
        }
        self._row_bytes = max(row_bytes, sum(weight.total for weight in self._weights.values()) // self._rows)
        self._parts = self._all_cursors()
        self._estimate = held_bytes
        self.held_bytes = self._held(held_bytes)

    def _own_cursors(self) -> dict[int, Cursor]:
        file, footer = self._file, self._footer
        own: dict[int, Cursor] = {}
        for chunk in self._chunks:
            field = footer.schema.field(chunk.leaf.path[0])
            if field.name in self._columns.int96:
                continue
            if fields := in_place(footer, chunk):
                reader = blobs.BlobReader(file, chunk, page_index(file, self._entry, footer, chunk), fields[-1].type)
                own[chunk.number] = _LeafCursor(fields, reader.read, in_place=True)
            elif file.store.local and _repays_list_reader(chunk) and lists.is_list_of_numbers(field.type, chunk):
                own[chunk.number] = _LeafCursor([field], lists.ListReader(file, chunk, field.type).read, in_place=False)
        if (coded := self._wanted.dictionaries) and file.store.local and self._rows >= LEAST_DICTIONARY_ROWS:
            chunks = footer.chunks(self._group, sorted(footer.leaves[name][0] for name in coded))
            with file.open() as handle:
                if chunks := [each for each in chunks if dictionaries.has_only_indices(file, handle, each)]:
                    fields = [footer.schema.field(chunk.leaf.path[0]) for chunk in chunks]
                    cursor = dictionaries.DictionaryCursor(file, handle, chunks, fields, coded)
                    own |= {chunk.number: cursor for chunk in chunks}
        return own

    def _all_cursors(self) -> list[Cursor]:
        cursors = dict(self._own)
        for name in self._columns.int96:
            leaves = self._footer.leaves[name]
            kinds = self._wanted.schema.field(name).type, self._entry.schema.field(name).type
            units = set(int96.time_units(kinds[0])) or set(int96.time_units(kinds[1]))
            cursor = int96.Int96Cursor(
                self._file, name, partial(self._by_pyarrow, leaves), "ns" if "ns" in units else "us"
            )
            cursors |= dict.fromkeys(leaves, cursor)
        parts = list(dict.fromkeys(cursors.values()))
        if rest := [leaf for leaf in self._columns.leaves if leaf not in cursors] if cursors else self._columns.leaves:
            parts.append(self._whole_if_small(rest) or self._by_pyarrow(rest))
        return parts

    def _by_pyarrow(self, leaves: list[int], int96_unit: str = "ns") -> Cursor:
        mapped = any(weight.held > _MAPPED_PAGE_BYTES for leaf, weight in self._weights.items() if leaf in leaves)
        return ParquetCursor(self._file, self._footer, self._group, leaves, self._row_bytes, mapped, int96_unit)

    def _in_place(self) -> set[int]:
        return {leaf for leaf, cursor in self._own.items() if isinstance(cursor, _LeafCursor) and cursor.in_place}

    def _whole_if_small(self, leaves: list[int]) -> Cursor | None:
        """Values that lie in place are read a few rows at a time, for which a decoder would be slow."""
        if not self._in_place():
            return None
        size = rough_bytes(self._footer.chunks(self._group, leaves))
        if size > constants.SEEKING_REST_BYTES:
            return None
        # Many cursors may be open on one row group.
        shared: weakref.WeakValueDictionary[Any, Any] = self._footer.remember("whole", weakref.WeakValueDictionary)
        key = self._group, *leaves
        if (whole := shared.get(key)) is None:
            cursor = ParquetCursor(self._file, self._footer, self._group, leaves, max(1, size // self._rows))
            whole = shared[key] = _Whole(pa.concat_batches(cursor.read(0, self._rows)))
        return whole

    def _held(self, estimate: int) -> int:
        placed = self._in_place()
        weighed = sum(weight.held for leaf, weight in self._weights.items() if leaf not in placed)
        # The reader of lists keeps a dictionary page, and gives pyarrow a copy.
        weighed += sum(2 * self._weights[leaf].dictionary for leaf in self._own.keys() & self._columns.repeated)
        if placed:
            return weighed
        if self._file.store.local:
            held = max(estimate, weighed)
            # A decoder has a small chunk three times: as stored, decompressed, and in its dictionary. That is counted
            # where it makes the decoder of many columns far larger than its rows, which are then better held instead.
            whole = held + 2 * min(estimate, BUFFER_BYTES * len(self._columns.leaves))
            return whole if whole >= max(2 * self._rows * self._row_bytes, BATCH_BYTES) else held
        # What is fetched stays until the cursor is closed, and nobody has looked at the pages.
        stored = sum(chunk.stop - chunk.start for chunk in self._footer.chunks(self._group, self._columns.leaves))
        return estimate + min(stored, AHEAD_BYTES)

    def read(self, start: int, stop: int) -> list[pa.RecordBatch]:
        return list(self.stream(start, stop))

    def stream(self, start: int, stop: int) -> Iterator[pa.RecordBatch]:
        heavy = [weight for weight in self._weights.values() if weight.total > BATCH_BYTES]
        while start < stop:
            end = min([stop, *filter(None, (weight.reach(start, BATCH_BYTES) for weight in heavy))])
            yield from self._decode(start, end)
            start = end
        if stop == self._rows:
            self.close()

    def _decode(self, start: int, stop: int) -> list[pa.RecordBatch]:
        try:
            parts = [part.read(start, stop) for part in self._parts]
        except Exception as error:
            if not (self._own and is_unusual(error)):
                raise
            self.close()
            self._own = {}
            self._parts = self._all_cursors()
            self.held_bytes = self._held(self._estimate)
            return self._decode(start, stop)
        if self._own and self._file.store.local:  # They open the file by its name for each read, or map it.
            check_unchanged(self._file)
        if len(parts) == 1 and not self._wanted.dictionaries:
            return parts[0]
        return self._joined(parts)

    def _joined(self, parts: list[list[pa.RecordBatch]]) -> list[pa.RecordBatch]:
        """The parts side by side, cut wherever one of them is."""
        names = [name for batches in parts for name in batches[0].schema.names]
        if all(len(batches) == 1 for batches in parts):
            cuts = [[column for batches in parts for column in batches[0].columns]]
        else:
            columns = [column for batches in parts for column in pa.Table.from_batches(batches).columns]
            cuts = [batch.columns for batch in pa.Table.from_arrays(columns, names).to_batches()]
        joined = []
        for cut in cuts:
            pieces: dict[str, list[pa.Array]] = {name: [] for name in self._wanted.names}
            for name, array in zip(names, cut):
                pieces[name].append(array)
            arrays = [self._column(name, own) for name, own in pieces.items()]
            joined.append(pa.RecordBatch.from_arrays(arrays, self._wanted.names))
        return joined

    def _column(self, name: str, pieces: list[pa.Array]) -> pa.Array:
        if len(pieces) > 1:
            return structs.merged(self._columns.schema.field(name).type, pieces)
        if name in self._wanted.dictionaries and pieces[0].type.id in dictionaries.STRINGS:
            return dictionaries.coded(pieces[0], self._wanted.dictionaries[name])
        return pieces[0]

    def close(self) -> None:
        for part in self._parts:
            part.close()
        self._parts, self._own = [], {}


class _Whole(Cursor):
    def __init__(self, batch: pa.RecordBatch) -> None:
        self._batch = batch

    def read(self, start: int, stop: int) -> list[pa.RecordBatch]:
        """A copy, since its consumer may write to it."""
        return [pa.concat_batches([self._batch.slice(start, stop - start)])]


class _LeafCursor(Cursor):
    """One leaf, inside the structs that `fields` lead through."""

    def __init__(self, fields: list[pa.Field], read: Callable[[int, int], list[pa.Array]], in_place: bool) -> None:
        self._fields, self._read, self.in_place = fields, read, in_place

    def read(self, start: int, stop: int) -> list[pa.RecordBatch]:
        arrays = [structs.wrapped(array, self._fields) for array in self._read(start, stop)]
        return [pa.RecordBatch.from_arrays([array], [self._fields[0].name]) for array in arrays]
