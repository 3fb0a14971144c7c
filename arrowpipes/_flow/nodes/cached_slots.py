"""A cache of rows that can't be counted, as a source that the default shuffle can spread.

Each row that went into a block leaves a *slot*, or several if rows multiply, and the block's cached rows are dealt to
its slots in their order. So the slots can be counted, and each holds any number of neighbours.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import pairwise

import numpy as np
import pyarrow as pa

from ..._arrow import kinds
from ..._arrow.digests import digest
from ..._arrow.memory import arrow_integers
from ..._arrow.rows import Rows
from ..._formats.cursor import Cursor, FunctionCursor
from ..._plan import constants
from ..._plan.order import Order, ReadPlan
from ..._plan.ranges import distinct, offsets_of
from ..._plan.seeds import Key
from ..._sources.base import Source
from ..lane import PassContext
from ..steps.base import Step
from .base import Node
from .scan import Scan
from .windowed import Windowed

#: Where a row lies in the cache: its block times _BLOCK_PLACES, plus its number there.
_PLACE = pa.field("\0place", pa.int64())
_BLOCK_PLACES = 1 << 36


def in_slots(node: Node, slots: Slots) -> Node:
    """The rows of `node`, which is the chain that was cached."""
    steps = [step for each in node.walk() for step in each.steps if not step.keeps_rows]
    budget = constants.FUNCTION_WINDOW if any(step.opaque for step in steps) else constants.EXPRESSION_WINDOW
    unpack = _Unpack(slots.inner, only_filters=all(step.only_filters for step in steps))
    return Windowed(_BlockByBlock(slots), unpack, budget.rows(slots.row_bytes))


def cached_row(blocks: Source, block: int, row: int) -> str:
    """The row's random draws follow from this too."""
    return f"cached row {row} of the block at {blocks.locate(block, 0)}"


class Slots(Source):
    """`blocks` has the schema of the cached rows, and the counts of those that went in."""

    owned = False

    def __init__(
        self,
        blocks: Source,
        per_row: int,
        fetch: Callable[[int], pa.Table],
        row_bytes: int,
        underestimate: int,
        revision: str,
    ) -> None:
        self.inner = blocks
        self._per_row = per_row
        self._fetch = fetch
        self._revision = digest(revision, per_row)
        self.schema = pa.schema({"rows": pa.large_list(pa.struct([*blocks.schema, _PLACE]))})
        self.counts = blocks.counts * per_row
        self.fingerprint = blocks.fingerprint
        self.row_bytes = row_bytes
        self.underestimate = underestimate

    @property
    def revision(self) -> str:
        return self._revision

    def open(self, block: int) -> Cursor:
        return FunctionCursor(partial(self._read, block, self._fetch(block)))

    def _read(self, block: int, table: pa.Table, start: int, stop: int) -> list[pa.RecordBatch]:
        bounds = np.arange(start, stop + 1) * len(table) // self.counts[block]
        # A slot that reaches into two batches is a batch of its own, so that only it has to be copied.
        ends = offsets_of([len(batch) for batch in table.to_batches()])
        around = bounds.searchsorted(ends, "right") - 1, bounds.searchsorted(ends)
        edges = distinct(np.array([0, stop - start]), *around).clip(0, stop - start)
        return [self._batch(block, table, bounds[a : b + 1]) for a, b in pairwise(edges.tolist()) if a < b]

    def _batch(self, block: int, table: pa.Table, bounds: np.ndarray) -> pa.RecordBatch:
        first, end = bounds[[0, -1]].tolist()
        columns = [kinds.in_one_array(column) for column in table.slice(first, end - first).columns]
        places = arrow_integers(block * _BLOCK_PLACES + np.arange(first, end))
        rows = pa.StructArray.from_arrays([*columns, places], fields=[*table.schema, _PLACE])
        return pa.record_batch([pa.LargeListArray.from_arrays(arrow_integers(bounds - first), rows)], self.schema)

    def locate(self, block: int, row: int) -> str:
        return self.inner.locate(block, row // self._per_row)


class _BlockByBlock(Scan):
    """A block is made whole, so a window draws on no more of them than it needs, and lanes share few."""

    def plan_for(self, window: int, order: Order, sharing: int = 1) -> ReadPlan:
        return ReadPlan(window, 1, keep_whole=False)


class _Unpack(Step):
    """Puts the rows of each slot in its place."""

    label = "arrow_cache()"
    keeps_rows = False

    def __init__(self, blocks: Source, only_filters: bool) -> None:
        self._blocks = blocks
        self.only_filters = only_filters
        self.fixed_schema = blocks.schema

    def apply(self, rows: Rows, key: Key, run: PassContext) -> Rows:
        return Rows.concat([self._unpacked(slots) for slots in rows.column(0).chunks])

    def _unpacked(self, slots: pa.LargeListArray) -> Rows:
        *columns, places = slots.flatten().flatten()
        table = pa.Table.from_arrays([*columns, places], schema=self._blocks.schema.append(_PLACE))
        origin = partial(_origin, self._blocks, kinds.numbers(places, np.dtype(np.int64)).copy())
        return Rows.of(table.remove_column(len(columns)), False, origin)


def _origin(blocks: Source, places: np.ndarray, row: int) -> str:
    return cached_row(blocks, *divmod(int(places[row]), _BLOCK_PLACES))
