"""Counted nodes as sources, which is what random access and views work on."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np
import pyarrow as pa

from .._arrow.digests import digest
from .._arrow.rows import Rows
from .._formats.cursor import Cursor, FunctionCursor
from .._plan import constants
from .._plan.seeds import Key
from .._sources.base import AlignedCursor, Derived, Source
from .._sources.taking import rows_of
from .._sources.views.finer import even_counts, finer
from .fitting import fitted
from .lane import Lane, PassContext
from .nodes.base import Node
from .nodes.keyed import keyed_if_needed
from .nodes.leaf import Leaf
from .nodes.mixed import Mixed
from .nodes.repeat import Repeated
from .nodes.scan import Scan
from .nodes.stream import Stream
from .nodes.view_scan import ViewScan, is_shuffler, keys_for
from .nodes.windowed import Windowed
from .positions import Position, RowReader


def require_counted(node: Node, stage: str) -> None:
    if node.endless:
        raise ValueError(f"{stage} needs a pipe that ends. Call it before arrow_repeat.")
    if node.uncounted:
        raise ValueError(
            f"{stage} needs rows that can be counted, but {node.uncounted}. Call it before that stage, filter with the "
            "reader's filter=, or write(folder) the rows and read them back."
        )


def as_source(node: Node) -> Source:
    """The rows of a counted node, numbered as one lane alone would get them."""
    if isinstance(node, (Scan, ViewScan)):
        return finer(node.source)
    if isinstance(node, Windowed) and node.ordered:
        return Stepped(as_source(node.child), node)
    return Sequenced(node)


class Stepped(Derived):
    """A source after a step that keeps its rows."""

    mapped = owned = False

    def __init__(self, inner: Source, node: Windowed) -> None:
        super().__init__(inner)
        self._node = node.with_shared_estimates()
        self._step = node.step
        self._key: Key = (0,)
        self.varies = inner.varies or node.step.opaque or node.step.needs_keys
        self.tells_changes = inner.tells_changes and node.step.tells_changes
        if node.step.opaque:  # the user's code does not expect threads
            self.holds_gil = True
            self.tells_changes = False
            self.in_place = False  # its draws depend on which rows it gets together

    @property
    def schema(self) -> pa.Schema:
        return self._node.schema

    @property
    def row_bytes(self) -> int:  # type: ignore[override]
        return self._node.measured_row_bytes

    gathered_bytes = row_bytes

    @property
    def revision(self) -> str:
        return digest(self.inner.revision, self._step.revision)

    def drawn(self, key: Key) -> Source:
        drawn = self.over(self.inner.drawn(key))
        drawn._key = key
        return drawn

    def with_draws(self, number: int) -> Source:
        twin = self.over(self.inner.with_draws(number))
        twin._key = (number,)
        return twin

    def _apply(self, rows: Rows, numbers: np.ndarray) -> Rows:
        if self._step.needs_keys:
            rows = rows.with_keys(keys_for(numbers, self._key))
        key = self._key
        if self._step.opaque:
            key = (*key, self._step.label, digest(numbers))
        return self._step.apply(rows, key, PassContext(epoch=int(self._key[0])))

    def open(self, block: int) -> Cursor:
        """A function may draw at random, so it always gets the same runs of rows, wherever reading begins."""
        cursor = self.inner.open(block)
        count = int(self.counts[block])
        step = self._node.size or constants.VIEW_STEP.rows(self.inner.row_bytes)

        def run_at(start: int) -> pa.Table:
            stop = min(count, start + step)
            rows = rows_of(self.inner, cursor.read(start, stop), partial(self.inner.locate, block), start)
            return fitted(self._apply(rows, np.arange(start, stop) + self.starts[block]), self.schema).table()

        return AlignedCursor(run_at, step, cursor.close)

    def take(self, numbers: np.ndarray) -> Rows:
        if not len(numbers):
            return Rows.of(self.schema.empty_table())
        rows = self.inner.take(numbers)
        if not self._step.opaque:
            return self._apply(rows, numbers)
        step = self._node.size
        starts = range(0, len(numbers), step)
        return Rows.concat([self._apply(rows.slice(at, at + step), numbers[at : at + step]) for at in starts])


class Sequenced(Source):
    """Any counted node, such as a mix. A block is a run of its rows, which the node computes from their position."""

    varies = holds_gil = True
    owned = tells_changes = False

    def __init__(self, node: Node) -> None:
        self._node = node
        self._key: Key = (0,)
        self._draws: int | None = None
        self.schema = node.schema
        self.row_bytes = node.measured_row_bytes
        self.counts = even_counts(node.length or 0, constants.TABLE.rows(self.row_bytes))
        self.fingerprint = digest(node.fingerprints)
        self.redraws = changes_each_epoch(node)
        self.may_repeat_rows = any(isinstance(each, (Repeated, Mixed)) for each in node.walk())
        self.open_bytes = constants.TABLE.size

    def drawn(self, key: Key) -> Source:
        drawn = Sequenced(self._node)
        drawn._key = key
        return drawn

    def with_draws(self, number: int) -> Source:
        twin = Sequenced(self._node)
        twin._key = self._key
        twin._draws = number
        return twin

    def over_sources(self, change: Callable[[Source], Source]) -> Source:
        node = _over_sources(self._node, change)
        return self if node is self._node else Sequenced(node)

    def open(self, block: int) -> Cursor:
        epoch, *path = self._key
        lane = Lane(PassContext(epoch=int(epoch), draws=self._draws), path=tuple(path))
        reader = keyed_if_needed(self._node).reader(lane, Position(None, int(self.starts[block])))
        return cursor_over(reader, self.schema)

    def locate(self, block: int, row: int) -> str:
        return f"the pipe, row {int(self.starts[block]) + row}"


def cursor_over(reader: RowReader, schema: pa.Schema) -> Cursor:
    """A block whose rows the reader gives."""
    done = 0

    def read(start: int, stop: int) -> list[pa.RecordBatch]:
        nonlocal done
        reader.take(start - done)
        piece = reader.take(stop - start)
        done = stop
        if piece is None:
            return []
        return fitted(piece.rows, schema).table().to_batches()

    return FunctionCursor(read)


def _over_sources(node: Node, change: Callable[[Source], Source]) -> Node:
    """The node itself, if no source changes."""
    if isinstance(node, Leaf):
        source = change(node.source)
        return node if source is node.source else type(node)(source)
    return node.over_changed(partial(_over_sources, change=change))


def changes_each_epoch(node: Node) -> bool:
    """Whether a position has another row in each epoch."""
    return any(map(_is_random, node.walk()))


def _is_random(node: Node) -> bool:
    """Whether the node's own work puts other rows at a position in each epoch."""
    if isinstance(node, ViewScan):
        return node.source.redraws
    if isinstance(node, Stream):
        return node.reseeded
    return is_shuffler(node) or (isinstance(node, Mixed) and not node.in_turn)
