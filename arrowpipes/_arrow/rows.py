"""A selection of rows from record batches. Slicing, reordering and joining selections moves no values."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Hashable, Sequence
from itertools import accumulate, pairwise
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from .._plan.seeds import entropy
from .._util.cached import cached_property
from . import kinds
from .gather.dense import MOST_ITEMS, Dense, DenseLayout, Pieces, dense_layout, view_of
from .gather.gatherers import Gatherer, Lists, TooLarge, gatherer
from .gather.places import find_parts
from .loose import Batch, LooseBatch, as_record_batch, parts_of
from .memory import Allocate, empty, heap
from .unify import conform, unify

T = TypeVar("T")
#: Says where a row came from, for an error message.
Origin = Callable[[int], str]
#: The chunk of each row, and its number there.
Located = tuple[np.ndarray, np.ndarray]

_FEW_CHUNKS = 64


class Chunk:
    """A record batch. `owned` says, for each column, whether a consumer may write to its memory."""

    def __init__(self, batch: Batch, owned: Sequence[bool], origin: Origin, first: int = 0) -> None:
        self.batch, self.owned, self.origin, self.first = batch, owned, origin, first
        self.rows: int = batch.num_rows
        self._layouts: dict[int, DenseLayout | None] = {}

    def layout(self, column: int) -> DenseLayout | None:
        if column not in self._layouts:
            self._layouts[column] = dense_layout(self.batch.column(column))
        return self._layouts[column]

    def loose(self, column: int) -> Pieces | None:
        """The column, if it is not an Arrow array."""
        part = self.batch.parts[column] if isinstance(self.batch, LooseBatch) else None
        return part if isinstance(part, Pieces) else None

    def in_arrays(self, column: int, schema: pa.Schema) -> list[Chunk]:
        """Only that column, in a chunk for each of its pieces."""
        pieces = self.loose(column)
        arrays = pieces.as_arrays(schema.types[0]) if pieces else [self.batch.column(column)]
        batches = [pa.RecordBatch.from_arrays([array], schema=schema) for array in arrays]
        firsts = accumulate(map(len, arrays), initial=self.first)
        return [Chunk(batch, [False], self.origin, first) for batch, first in zip(batches, firsts)]

    def pieces(self, column: int, as_decoded: bool) -> Pieces | None:
        """Where a dense column's rows lie: `as_decoded`, or once they are an Arrow array."""
        if as_decoded and (pieces := self.loose(column)):
            return pieces
        layout = self.layout(column)
        return layout and Pieces.of(layout, self.rows, self)

    @cached_property
    def bytes(self) -> int:
        """About what its rows take once they are gathered."""
        return sum(map(_gathered_bytes, parts_of(self.batch)))


def _gathered_bytes(array: pa.Array | Pieces) -> int:
    if isinstance(array, Pieces):
        return sum(array.counts) * array.row_bytes
    if (dtype := kinds.stored_as(array.type)) is not None:
        return len(array) * dtype.itemsize
    if not (kinds.is_list_view(array.type) and len(array) and len(array.values)):
        return kinds.array_bytes(array)
    items = max(0, int(kinds.extents(array)[1].sum()))  # views may overlap
    return len(array) * 8 + kinds.array_bytes(array.values) * items // len(array.values)


class Frame:
    """Chunks laid end to end. It remembers what was worked out about them, for all selections from it."""

    def __init__(self, schema: pa.Schema, chunks: Sequence[Chunk], lasting: bool = False) -> None:
        #: Whether its chunks stay in use after the selections from it have gone.
        self.lasting = lasting
        self.schema, self.chunks = schema, [chunk for chunk in chunks if chunk.rows]
        self.starts = [0, *accumulate(chunk.rows for chunk in self.chunks)]
        self._known: dict[Hashable, Any] = {}
        self._dense_columns: dict[int, Dense | None] = {}

    @cached_property
    def types(self) -> list[pa.DataType]:
        return self.schema.types

    def remember(self, key: Hashable, work_out: Callable[[], T]) -> T:
        if key not in self._known:
            self._known[key] = work_out()
        return self._known[key]

    def loose(self, column: int) -> Pieces | None:
        """The first chunk's that has this column loose, if any has."""
        found = (chunk.loose(column) for chunk in self.chunks)
        return self.remember(("loose", column), lambda: next(filter(None, found), None))

    def arrays(self, column: int) -> list[pa.Array]:
        """A loose column is copied whole for this, which `Rows.in_arrays` avoids."""
        return [chunk.batch.column(column) for chunk in self.chunks]

    def gatherer(self, column: int) -> Gatherer:
        return self.remember(("gatherer", column), lambda: gatherer(self.arrays(column)))

    def dense(self, column: int) -> Dense | None:
        if column not in self._dense_columns:  # without `remember`, since a small take asks for each column
            self._dense_columns[column] = self._dense(column, as_decoded=True)
        return self._dense_columns[column]

    def _dense(self, column: int, as_decoded: bool) -> Dense | None:
        found: list[Pieces] = []
        for chunk in self.chunks:
            pieces = chunk.pieces(column, as_decoded)
            if pieces is None or (found and (pieces.shape, pieces.dtype) != (found[0].shape, found[0].dtype)):
                return None
            if found and pieces.narrow != found[0].narrow:
                return self._dense(column, as_decoded=False)
            found.append(pieces)
        return Dense(found)

    def find(self, ids: np.ndarray) -> Located:
        return find_parts(self.remember("starts", lambda: np.array(self.starts, np.int64)), ids)


class _KeyedOrigin:
    """An origin that also hands the rows' keys on to the rows that are made of them, one for one."""

    def __init__(self, locate: Origin, keys: np.ndarray) -> None:
        self._locate, self.keys = locate, keys

    def __call__(self, row: int) -> str:
        return self._locate(row)


class Rows:
    def __init__(self, frame: Frame, ids: range | np.ndarray | None = None, keys: np.ndarray | None = None) -> None:
        self.frame, self.schema = frame, frame.schema
        #: A uint64 for each row, where a step has asked for them. See `item_keys`.
        self.keys = keys
        self.ids = range(frame.starts[-1]) if ids is None else ids

    @classmethod
    def of(cls, table: pa.Table, owned: bool | Sequence[bool] = False, origin: Origin = str) -> Rows:
        owned = [owned] * table.num_columns if isinstance(owned, bool) else owned
        batches = table.to_batches()
        firsts = accumulate((batch.num_rows for batch in batches), initial=0)
        frame = Frame(table.schema, [Chunk(batch, owned, origin, first) for batch, first in zip(batches, firsts)])
        if isinstance(origin, _KeyedOrigin) and len(origin.keys) == table.num_rows:
            return cls(frame, keys=origin.keys)
        return cls(frame)

    @classmethod
    def concat(cls, parts: Sequence[Rows]) -> Rows:
        parts = [part for part in parts if len(part)] or parts[:1]
        if len(parts) == 1:
            return parts[0]
        schema = parts[0].schema
        if any(part.schema is not schema and part.schema != schema for part in parts):
            named = [(f"the rows from {part.origin()(0)}", part.schema) for part in parts]
            schema = unify(named, "Pass schema= to arrow_map, or cast the column.")
            parts = [part.conform(schema) for part in parts]
        frames = list({id(part.frame): part.frame for part in parts}.values())
        shifts = dict(zip(map(id, frames), accumulate((frame.starts[-1] for frame in frames), initial=0)))
        frame, lasting = frames[0], all(each.lasting for each in frames)
        ids = [_shifted(part.ids, shifts[id(part.frame)]) for part in parts]
        if len(frames) > 1:
            frame = Frame(schema, [chunk for each in frames for chunk in each.chunks], lasting)
            # Frames that are joined again and again with parts of themselves would double each time.
            if len(frame.chunks) > _FEW_CHUNKS and 2 * len(set(frame.chunks)) <= len(frame.chunks):
                frame, ids = _without_repeats(frame, ids)
        keyed = any(part.keys is not None for part in parts)
        keys = np.concatenate([part.item_keys() for part in parts]) if keyed else None
        runs = [each for each in ids if isinstance(each, range)]
        if len(runs) == len(ids) and all(a.stop == b.start for a, b in pairwise(runs)):
            return cls(frame, range(runs[0].start, runs[-1].stop), keys)
        return cls(frame, np.concatenate([_array(each) for each in ids]), keys)

    def __len__(self) -> int:
        return len(self.ids)

    def slice(self, start: int, stop: int | None = None) -> Rows:
        return Rows(self.frame, self.ids[start:stop], None if self.keys is None else self.keys[start:stop])

    def take(self, index: np.ndarray) -> Rows:
        ids = _shifted(index, self.ids.start) if isinstance(self.ids, range) else self.ids.take(index)
        return Rows(self.frame, ids, None if self.keys is None else self.keys.take(index))

    def with_keys(self, keys: np.ndarray) -> Rows:
        return Rows(self.frame, self.ids, keys)

    def item_keys(self) -> np.ndarray:
        """A uint64 for each row, from which a step that `needs_keys` draws at random.

        It follows from the epoch, the source, the pass and the item's number, so it is the same on every topology.
        Rows that have no number, such as a stream's, are known by their origin.
        """
        if self.keys is not None:
            return self.keys
        return np.array([entropy((self._origin(row),)) >> 64 for row in range(len(self))], np.uint64)

    def select(self, positions: Sequence[int], schema: pa.Schema | None = None) -> Rows:
        """The columns at `positions`, under the names of `schema` if that is given."""
        if schema is None:
            schema = pa.schema(map(self.schema.field, positions))
        chunks = self.frame.remember(
            ("select", *positions),
            lambda: [
                Chunk(chunk.batch.select(positions), [chunk.owned[at] for at in positions], chunk.origin, chunk.first)
                for chunk in self.frame.chunks
            ],
        )
        frame = self.frame.remember(("frame", *positions, *schema.names), lambda: Frame(schema, chunks))
        return Rows(frame, self.ids, self.keys)

    def conform(self, schema: pa.Schema) -> Rows:
        """The rows in a schema that is at least as wide."""
        if self.schema is schema or self.schema.equals(schema, check_metadata=True):
            return self
        positions = [self.schema.get_field_index(name) for name in schema.names]
        if all(at >= 0 and self.schema.field(at).type == field.type for at, field in zip(positions, schema)):
            return self.select(positions, schema)
        table = pa.Table.from_batches([conform(batch, schema) for batch in self.table().to_batches()], schema)
        # Arrow's all-null arrays share one buffer among their children.
        return Rows.of(table, [at >= 0 and self.owns(at) for at in positions], self.origin())

    def with_columns(self, schema: pa.Schema, new: dict[str, pa.Array | pa.ChunkedArray]) -> Rows:
        """The rows under `schema`, whose columns are either in `new`, freshly made, or as they were."""
        positions = [self.schema.get_field_index(name) for name in schema.names]
        columns = [new[name] if name in new else self.column(at) for name, at in zip(schema.names, positions)]
        owned = [name in new or self.owns(at) for name, at in zip(schema.names, positions)]
        return Rows.of(pa.Table.from_arrays(columns, schema=schema), owned, self.origin())

    def compact(self) -> Rows:
        """The rows gathered, so that they no longer keep the rest of their frame alive."""
        return Rows.of(self.table(), self._owned, self.origin())

    @cached_property
    def located(self) -> Located:
        return self.frame.find(_array(self.ids))

    @cached_property
    def runs(self) -> list[tuple[Chunk, int, int]] | None:
        """(chunk, start, count) for rows that are consecutive; None for any others."""
        ids, starts = self.ids, self.frame.starts
        if not len(ids):
            return []
        if not isinstance(ids, range):
            return None
        runs = []
        for number in range(bisect_right(starts, ids.start) - 1, bisect_right(starts, ids.stop - 1)):
            start, stop = max(ids.start, starts[number]), min(ids.stop, starts[number + 1])
            runs.append((self.frame.chunks[number], start - starts[number], stop - start))
        return runs

    @cached_property
    def _owned(self) -> list[bool]:
        return list(map(all, zip([True] * len(self.schema), *(chunk.owned for chunk, _, _ in self.runs or ()))))

    def owns(self, column: int) -> bool:
        """Whether a consumer may write to what `column` returns."""
        return self._owned[column]

    def column(self, column: int, allocate: Allocate = heap) -> pa.ChunkedArray:
        """Consecutive rows as they lie, and others gathered: into one array, unless that would overflow."""
        if self.runs is None:
            return pa.chunked_array(self.gather(column, allocate), self.frame.types[column])
        parts = [chunk.batch.column(column).slice(start, count) for chunk, start, count in self.runs]
        return pa.chunked_array(parts, self.frame.types[column])

    def named(self, name: str, allocate: Allocate = heap) -> pa.ChunkedArray:
        """The column with this name."""
        return self.column(self.schema.get_field_index(name), allocate)

    def gather(self, column: int, allocate: Allocate = heap) -> list[pa.Array]:
        """A fresh copy, in as many arrays as its type needs. Numbers of one shape go into memory from `allocate`."""
        try:
            dense = self.frame.dense(column)
            if dense and len(self.ids) * dense.row_items <= MOST_ITEMS:
                return [dense.gather_array(self.frame.types[column], *self.located, allocate)]
            if dense and self.frame.loose(column):
                return self.slice(0, len(self) // 2).gather(column) + self.slice(len(self) // 2).gather(column)
            rows, position = self._by_piece(column)
            return _gather(rows.frame.gatherer(position), *rows.located)
        except kinds.Damaged as damage:
            raise damage.at(self.schema.field(column).name, self.origin()(0)) from None

    def items(self, column: int) -> pa.Array:
        """A fresh copy of the items of a column of lists that are not null, end to end."""
        rows, position = self.in_arrays(column)
        lists = rows.frame.gatherer(position)
        assert isinstance(lists, Lists)
        chunk, row = rows.located
        return lists.items.take_runs(chunk, *lists.extents(chunk, row))

    def in_arrays(self, column: int) -> tuple[Rows, int]:
        """The same rows in a frame that has the column in Arrow arrays, and its position there."""
        pieces = self.frame.loose(column)
        if not (pieces and pieces.narrow and len(self)):
            return self._by_piece(column)
        table = pa.Table.from_arrays([self.column(column)], schema=pa.schema([self.schema.field(column)]))
        return Rows.of(table, True, self.origin()), 0

    def _by_piece(self, column: int) -> tuple[Rows, int]:
        if not self.frame.loose(column):
            return self, column

        def work_out() -> Frame:
            schema = pa.schema([self.schema.field(column)])
            return Frame(schema, [piece for chunk in self.frame.chunks for piece in chunk.in_arrays(column, schema)])

        return Rows(self.frame.remember(("by piece", column), work_out), self.ids), 0

    def numpy(self, column: int, allocate: Allocate) -> tuple[np.ndarray, bool] | None:
        """A dense column as one array, and whether that is a fresh copy; None for any other column."""
        if self.runs is None:
            if (dense := self.frame.dense(column)) is None:
                return None
            return dense.gather(*self.located, allocate), True
        views = []
        for chunk, start, count in self.runs:
            if (layout := chunk.layout(column)) is None:
                return None
            views.append(view_of(layout, start, count, chunk.batch.column(column)))
        if len(views) == 1:
            return views[0], False
        if len({view.shape[1:] for view in views}) != 1:
            return None
        return np.concatenate(views, out=empty((len(self), *views[0].shape[1:]), views[0].dtype, allocate)), True

    def table(self) -> pa.Table:
        if not len(self.schema):
            return pa.table([pa.nulls(len(self))], [""]).select([])
        if self.runs and all(chunk.batch.schema.equals(self.schema) for chunk, _, _ in self.runs):
            slices = [as_record_batch(chunk.batch).slice(start, count) for chunk, start, count in self.runs]
            return pa.Table.from_batches(slices, self.schema)  # no Python for each column
        positions = range(len(self.schema))
        if self.runs is not None:
            return pa.Table.from_arrays(list(map(self.column, positions)), schema=self.schema)
        columns = [parts[0] if len(parts) == 1 else pa.chunked_array(parts) for parts in map(self.gather, positions)]
        return pa.Table.from_arrays(columns, schema=self.schema)

    def first_place(self) -> str:
        return self._origin(0) if len(self) else "no rows"

    def origin(self) -> Origin:
        """It keeps no values alive."""
        return self._origin if self.keys is None else _KeyedOrigin(self._origin, self.keys)

    @cached_property
    def _origin(self) -> Origin:
        frame, ids = self.frame, self.ids
        starts, origins = frame.starts, frame.remember("origins", lambda: [(c.origin, c.first) for c in frame.chunks])

        def locate(row: int) -> str:
            number = bisect_right(starts, ids[row]) - 1
            origin, first = origins[number]
            return origin(first + int(ids[row]) - starts[number])

        return locate

    @property
    def row_bytes(self) -> int:
        """An estimate, from a few chunks."""
        chunks, most = self.frame.chunks, 24 if len(self.schema) <= 8 else 3  # each column of a chunk has a cost
        sample = chunks[:: len(chunks) // most + 1] + chunks[-1:]
        return max(1, sum(chunk.bytes for chunk in sample) // max(1, sum(chunk.rows for chunk in sample)))


def _without_repeats(frame: Frame, ids: list[range | np.ndarray]) -> tuple[Frame, list[range | np.ndarray]]:
    """A frame that has each chunk once, and the same rows' numbers in it."""
    distinct = Frame(frame.schema, list(dict.fromkeys(frame.chunks)), frame.lasting)
    start_of = dict(zip(distinct.chunks, distinct.starts))
    chunk, row = frame.find(np.concatenate([_array(each) for each in ids]))
    return distinct, [np.array([start_of[each] for each in frame.chunks])[chunk] + row]


def _array(ids: range | np.ndarray) -> np.ndarray:
    return np.arange(ids.start, ids.stop) if isinstance(ids, range) else ids


def _shifted(ids: range | np.ndarray, shift: int) -> range | np.ndarray:
    if not shift:
        return ids
    return range(ids.start + shift, ids.stop + shift) if isinstance(ids, range) else ids + shift


def _gather(source: Gatherer, chunk: np.ndarray, row: np.ndarray) -> list[pa.Array]:
    try:
        return [source.take(chunk, row)]
    except TooLarge:
        if len(row) == 1:
            return [pa.concat_arrays([source.arrays[chunk[0]].slice(row[0], 1)])]
    half = len(row) // 2
    return _gather(source, chunk[:half], row[:half]) + _gather(source, chunk[half:], row[half:])
