"""The public `View`, and the source that it makes of another."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..._arrow.digests import digest
from ..._arrow.features import without_features
from ..._formats.cursor import Cursor, no_columns
from ..._plan import constants
from ..._plan.seeds import Key, generator
from ..._util.cached import cached_property
from ..._util.checks import whole
from ..base import AlignedCursor, Derived, Source
from .scanning import each_block, tables_of


class Block(NamedTuple):
    #: The numbers of its rows.
    rows: range
    #: The view's `columns`, for those rows.
    table: pa.Table
    #: The rows of all blocks.
    total: int


class View(ABC):
    """Says which rows make each item of a pipe. `pipe.arrow_view(view)` counts, shards, shuffles and resumes them.

    A view works a block at a time, and only with row numbers. A block has `rows`, the range of its rows' numbers;
    `table`, with the view's `columns` for them; and `total`, the number of rows in all blocks. An item may have rows
    of any block. With `length = None` it is one row, and else each column becomes a list of `length` rows.

    >>> import pyarrow as pa
    >>> from arrowpipes import ArrowReader
    >>> class WithNext(View):
    ...     length = 2
    ...     def count(self, block):
    ...         return len(block.rows)
    ...     def items(self, block, rng):
    ...         return [[row, (row + 1) % block.total] for row in block.rows]
    >>> ArrowReader(pa.table({"x": [5, 6, 7]})).arrow_view(WithNext()).peek().to_pydict()
    {'x': [[5, 6], [6, 7], [7, 5]]}
    """

    #: The columns that `count` and `items` need.
    columns: Sequence[str] = ()
    #: The rows in an item, if it is a list of them.
    length: int | None = None

    @abstractmethod
    def count(self, block: Block) -> int:
        """How many items the block gives, in every epoch. It is called once, when the pipe is built."""

    @abstractmethod
    def items(self, block: Block, rng: np.random.Generator) -> np.ndarray | Sequence[int] | Sequence[Sequence[int]]:
        """The items' row numbers, of shape `[count]` or `[count, length]`. Draw only from `rng`, and keep no state."""


class Viewed(Derived):
    """`seen` has the inner source's blocks, with the view's columns, which it knows as `names`."""

    varies = redraws = owned = True
    mapped = by_row = in_place = False

    def __init__(self, inner: Source, seen: Source, names: list[str], view: View, seed: int) -> None:
        super().__init__(inner)
        self._seen, self._view, self._seed, self._name = seen, view, seed, type(view).__name__
        self._names = names
        self._length = None if view.length is None else whole(f"{self._name}.length", view.length)
        self._key: Key = (0,)
        self.counts = np.zeros_like(inner.counts)
        for block, count in each_block(seen, lambda block: view.count(self._block(block)), "Counting"):
            self.counts[block] = whole(f"What {self._name}.count returns", count, 0)
        if not (inner.mapped or inner.seeks):  # an open block is kept decoded
            self.open_bytes = int(inner.counts.max(initial=0)) * inner.row_bytes

    @cached_property
    def schema(self) -> pa.Schema:
        stored = self.inner.schema
        if self._length is None:
            return stored
        fields = [pa.field(field.name, pa.list_(field.with_name("item"), self._length)) for field in stored]
        return pa.schema(fields, without_features(stored, stored.names).metadata)

    @property
    def row_bytes(self) -> int:  # type: ignore[override]
        return self.inner.row_bytes * (self._length or 1)

    @property
    def gathered_bytes(self) -> int:
        return self.inner.gathered_bytes * (self._length or 1)

    @property
    def fingerprint(self) -> str:  # type: ignore[override]
        return digest(self.inner.fingerprint, self._length, self.counts)

    def drawn(self, key: Key) -> Source:
        drawn = self.over(self.inner.drawn(key))
        drawn._key = key
        return drawn

    def select(self, names: Sequence[str]) -> Source:
        return self.over(self.inner.select(names))

    def _block(self, block: int) -> Block:
        starts = self._seen.starts
        rows = range(starts[block], starts[block + 1])
        if self._names:
            table = pa.concat_tables(table for _, table in tables_of(self._seen, block)).rename_columns(self._names)
        else:
            table = pa.Table.from_batches([no_columns(len(rows))])
        return Block(rows, table, int(starts[-1]))

    def _numbers(self, block: int) -> np.ndarray:
        """Of shape [items, rows in an item]."""
        seen = self._block(block)
        numbers = np.asarray(self._view.items(seen, generator(("view", self._seed, *self._key, block))))
        shape = (int(self.counts[block]), *([self._length] if self._length else []))
        problem = f"{self._name}.items, for the block at {self._seen.locate(block, 0)}, returned"
        if numbers.shape != shape or numbers.dtype.kind not in "iu":
            raise ValueError(
                f"{problem} {numbers.dtype} of shape {numbers.shape}. Its count and length call for integers of shape "
                f"{shape}."
            )
        if len(outside := numbers[(numbers < 0) | (numbers >= seen.total)]):
            raise IndexError(f"{problem} the row {outside[0]}, but there are only {seen.total:,} rows.")
        return numbers.astype(np.int64).reshape(len(numbers), -1)

    def _kept_numbers(self, block: int) -> np.ndarray:
        return self.kept.get(("numbers", block), lambda: self._numbers(block), lambda numbers: numbers.nbytes)

    def _items(self, numbers: np.ndarray) -> pa.Table:
        rows = self.inner.take(numbers.reshape(-1))
        table = rows.take(np.arange(len(rows))).table()  # always a copy, which is ours
        if self._length is None:
            return table
        columns = [
            pa.Array.from_buffers(field.type, len(numbers), [None], children=[pa.concat_arrays(column.chunks)])
            for field, column in zip(self.schema, table.columns)
        ]
        return pa.Table.from_arrays(columns, schema=self.schema)

    def open(self, block: int) -> Cursor:
        numbers = self._numbers(block)
        step = constants.VIEW_STEP.rows(self.row_bytes)
        return AlignedCursor(lambda start: self._items(numbers[start : start + step]), step)

    def pick(self, block: int, rows: np.ndarray) -> list[pa.RecordBatch]:
        return self._items(self._kept_numbers(block)[rows]).to_batches()

    def locate(self, block: int, row: int) -> str:
        first = self.inner.locate_number(int(self._kept_numbers(block)[row, 0]))
        return first if self._length is None else f"the item that begins with {first}"
