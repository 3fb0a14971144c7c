"""The node for dicts or tables from elsewhere. Every lane goes through all of them, and keeps its own rows."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import compress, count, islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ..._arrow.kinds import byte_size, copied
from ..._arrow.rows import Rows
from ..._columns.encoding.rows import RowEncoder
from ..._columns.encoding.snapshot import snapshot
from ..._plan import constants
from ..._plan.split import RowSide
from ..._sources.views.sides import Side
from ..._util import budgets
from ..._util.cached import cached_property
from ..lane import Lane, PassContext
from ..positions import Position, PositionedRows, numbered
from .base import Node
from .foreign import Foreign, unsharded
from .same_order import OrderCheck

#: So many rows are given to lanes at a time, and at most so many are encoded.
_DEALT_ROWS = 1024
_ENCODED_ROWS = 1024
_TABLES = (pa.Table, pa.RecordBatch)


class _FirstItems(NamedTuple):
    """What the first items tell."""

    #: None if they are tables.
    encoder: RowEncoder | None
    schema: pa.Schema
    row_bytes: int


@dataclass(frozen=True, eq=False)
class Stream(Node):
    """The rows of an iterable. `_splits` are the sides that were taken of them, the first first."""

    _items: Foreign
    #: The encoder for a schema that the user gave.
    _given: RowEncoder | None
    order_check: OrderCheck
    _splits: tuple[RowSide, ...] = ()

    uncounted = "its rows come from an iterable of unknown length"
    divisible = False
    _LEARNT = ("sampled", "_first", "extent")

    @classmethod
    def of(cls, items: Any, schema: Any) -> Stream:
        encoder = None if schema is None else RowEncoder(schema)
        return cls(Foreign(items), encoder, OrderCheck())

    @cached_property
    def _first(self) -> _FirstItems:
        lane = Lane(PassContext(peeking=True))
        with unsharded(lane):
            items = self._items.iterate(lane)
            head = list(map(_checked, islice(items, 1)))
            if not head and self._given is None:
                raise ValueError("There are no rows to infer a schema from. Pass schema= to arrow_encode.")
            if head and isinstance(head[0], _TABLES):
                table = head[0]
                return _FirstItems(None, self.known_schema or table.schema, _row_bytes(table))
            head += map(_checked, islice(items, constants.MEASURED_PYTHON_ROWS - 1))
            encoder = self._given or RowEncoder.infer(head)
            row_bytes = _row_bytes(encoder.encode(head, range(len(head))))
            if self._given is None:
                more = constants.STREAM_HEAD._replace(least=0, most=constants.INFERRED_ROWS - len(head)).rows(row_bytes)
                head += map(_checked, islice(items, more))
                encoder = RowEncoder.infer(head)
        return _FirstItems(encoder, encoder.schema, row_bytes)

    @property
    def known_schema(self) -> pa.Schema | None:
        return self._given and self._given.schema

    @property
    def schema(self) -> pa.Schema:
        return self._given.schema if self._given else self._first.schema

    @property
    def row_bytes(self) -> int:
        return self._first.row_bytes

    measured_row_bytes = row_bytes

    @cached_property
    def extent(self) -> int | None:
        """Known if the first few rows are all there are."""
        rows = 0
        most = constants.STREAM_HEAD.rows(self.row_bytes)
        lane = Lane(PassContext(peeking=True))
        with unsharded(lane):
            for item in self._items.iterate(lane):
                rows += max(1, len(item)) if isinstance(item, _TABLES) else 1
                if rows > most:
                    return None
        return rows

    @property
    def fingerprints(self) -> list[str]:
        return ["stream"]

    @property
    def reseeded(self) -> bool:
        return self._items.reseeded

    def reshuffles(self) -> bool:
        """Whether no column that tells its first rows apart has the same values when they are read again."""
        first = self._first_rows()
        again = self._first_rows()
        if first.num_rows != again.num_rows or first == again:
            return False
        alike = [column for column, other in zip(first.columns, again.columns) if column == other]
        return all(column[1:] == column[:-1] for column in alike)

    def _first_rows(self) -> pa.Table:
        rows = next(self._replay(Lane(PassContext(peeking=True)), 0), None)
        return rows.table() if rows else self.schema.empty_table()

    def side(self, side: Side) -> Node:
        if self.reseeded:
            raise ValueError(
                "The upstream pipe may change its order each epoch, which would mix the parts of a split. Call "
                "arrow_split before any shuffle, and on an Arrow pipe before torch's stages."
            )
        assert isinstance(side, RowSide)
        return self.with_children((), _splits=(*self._splits, side))

    def pieces(self, lane: Lane, position: Position) -> Iterator[PositionedRows]:
        return numbered(self._replay(lane, position.offset), position.offset)

    def _own(self, lane: Lane, first: int, size: int) -> np.ndarray:
        """Which of `size` rows from number `first` on are the lane's."""
        index = np.arange(size)
        numbers = np.arange(first, first + size)
        for split in self._splits:
            held = split.holds(numbers)
            index = index[held]
            numbers = split.count_before(numbers[held])
        return index[numbers % lane.count == lane.index]

    def _own_flags(self, lane: Lane) -> Iterator[bool]:
        """For each row in turn, whether it is the lane's."""
        for first in count(0, _DEALT_ROWS):
            is_own = np.zeros(_DEALT_ROWS, bool)
            is_own[self._own(lane, first, _DEALT_ROWS)] = True
            yield from is_own.tolist()

    def _replay(self, lane: Lane, skip: int) -> Iterator[Rows]:
        encoder = self._first.encoder
        with unsharded(lane):
            items = self._items.iterate(lane)
        if watcher := self.order_check.watcher(lane):
            items = watcher.watched(items)
        if encoder is None:
            yield from self._tables(lane, items, skip)
            return
        own = islice(compress(enumerate(items), self._own_flags(lane)), skip, None)
        most = constants.MEASURED_PYTHON_ROWS if lane.run.peeking else _ENCODED_ROWS
        size = constants.Budget(budgets.STEP, 1, most).rows(self.row_bytes)
        while True:
            with unsharded(lane):
                chunk = lane.run.timed("upstream", lambda: [(n, _checked(row)) for n, row in islice(own, size)])
            if not chunk:
                return
            numbers, rows = zip(*chunk)
            table = lane.run.timed("arrow_encode()", partial(encoder.encode, rows, numbers))
            yield Rows.of(table, True, partial(_place, numbers))

    def _tables(self, lane: Lane, items: Iterator[Any], skip: int) -> Iterator[Rows]:
        """The lane's rows are copied before the next table is asked for, which may lie in the same memory."""
        first = 0
        for table in _in_slices(lane, items):
            origin = partial(_place, range(first, first + table.num_rows))
            own = self._own(lane, first, table.num_rows)
            first += table.num_rows
            skipped = min(skip, len(own))
            skip -= skipped
            own = own[skipped:]
            if not len(own):
                continue
            # Arrow's own copy is quicker, but crashes on empty children whose buffers a writer has left out.
            if len(own) < table.num_rows or any(kind.num_fields for kind in table.schema.types):
                rows = Rows.of(table, False, origin).take(own).compact()
            else:
                rows = Rows.of(copied(table), True, origin)
            if self._given:
                rows = rows.conform(self._given.schema)
            yield rows


def order_checks(node: Node) -> list[OrderCheck]:
    return [each.order_check for each in node.walk() if isinstance(each, Stream)]


def _in_slices(lane: Lane, items: Iterator[Any]) -> Iterator[pa.Table]:
    """The upstream tables, cut so that no copy is large."""
    end = object()
    while True:
        with unsharded(lane):
            item = lane.run.timed("upstream", partial(next, items, end))
        if item is end:
            return
        if not isinstance(item, _TABLES):
            raise TypeError(f"The upstream pipe yielded tables, and then a {type(item).__name__}.")
        table = item if isinstance(item, pa.Table) else pa.Table.from_batches([item])
        size = max(1, budgets.STEP // _row_bytes(table))
        for start in range(0, table.num_rows, size):
            yield table.slice(start, min(size, table.num_rows - start))  # without columns, Arrow would not stop


def _row_bytes(table: pa.Table) -> int:
    return max(1, byte_size(table) // max(1, table.num_rows))


def _checked(item: Any) -> Any:
    if isinstance(item, Mapping):
        return snapshot(item)  # a generator may reuse its dict or its arrays
    if not isinstance(item, _TABLES):
        remedy = " For paths, use read_arrow()." if isinstance(item, str) else ""
        raise TypeError(f"The upstream pipe must yield dicts or Arrow tables, not {type(item).__name__}.{remedy}")
    return item


def _place(numbers: Any, row: int) -> str:
    return f"the upstream pipe, row {numbers[row]}"
