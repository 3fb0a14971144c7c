"""Keeping a chain's output on disk, block by block of its source."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from ..._arrow.digests import digest
from ..._arrow.rows import Rows
from ..._formats.cursor import Cursor, FunctionCursor
from ..._plan import constants
from ..._plan.ranges import offsets_of
from ..._plan.seeds import Key
from ..._sources.base import Source
from ..._sources.cached import CachedSource
from ..._storage.cache.blocks import BlockCache
from ..._util.cached import cached_property
from ..._util.meters import Where, timed
from ..draws import refuse_random
from ..fitting import fitted
from ..lane import Lane, PassContext, Stop
from ..named_files import revisions_of_named_files
from ..positions import START, Position, PositionedRows, RowReader
from ..sources import cursor_over
from ..steps.base import Step
from .base import Node
from .cached_slots import Slots, cached_row, in_slots
from .one_ahead import OneWindowAhead
from .scan import Scan
from .threaded import ThreadedStep
from .view_scan import ViewScan
from .windowed import Windowed

_STEP_NODES = (Windowed, OneWindowAhead, ThreadedStep)
#: A lock for each process, since a fork may copy one that is held.
_turns: dict[int, threading.RLock] = {}


def cached(
    node: Node, folder: str | os.PathLike[str], max_bytes: int | None, key: str | None, keep_draws: bool
) -> Node:
    *stages, scan = node.walk()
    if stages and isinstance(stages[-1], ViewScan) and not stages[-1].source.varies:  # such as windows
        stages.pop()
    steps = [stage.step for stage in stages if type(stage) in _STEP_NODES]  # type: ignore[attr-defined]
    if not isinstance(scan, Scan) or len(steps) < len(stages):
        raise ValueError(
            "arrow_cache keeps the blocks of one reader, so it must come before any shuffle, repeat, mix or "
            "sample, and can't follow a pipe of unknown length. To store such rows, use write(folder)."
        )
    runs_users_code = not scan.source.tells_changes or any(step.opaque or not step.tells_changes for step in steps)
    if key is None and runs_users_code:
        raise ValueError(
            "arrow_cache needs key= after a function or Python rows, whose changes it can't see. Pass a name such as "
            "key='tokenizer-v1', and change it whenever they change."
        )
    if not keep_draws:
        refuse_random(node, steps, runs_users_code)
    revisions = [*(step.revision for step in steps), *revisions_of_named_files(scan.source, stages, steps)]
    identity = repr((revisions, key))
    if not steps:
        return Scan(_KeptBlocks(scan.source, folder, max_bytes, identity))
    blocks = _Processed(node, scan.source, {step.label for step in steps if step.opaque})
    if not node.uncounted:
        return Scan(_KeptBlocks(blocks, folder, max_bytes, identity))
    identity = digest(blocks.revision, blocks.counts, str(blocks.schema), identity)
    cache = BlockCache(folder, max_bytes, identity, blocks.schema)
    return _Fetched(Scan(_BlockNumbers(scan.source)), Fetch(blocks, cache, node, identity, keep_draws))


class _KeptBlocks(CachedSource):
    """Its revision covers the stages and the key, so that another cache after it notices when they change."""

    def __init__(self, source: Source, folder: str | os.PathLike[str], max_bytes: int | None, key: str) -> None:
        super().__init__(source, folder, max_bytes, key)
        self._revision = digest(source.revision, key)

    @property
    def revision(self) -> str:
        return self._revision


class _Processed(Source):
    """A source's blocks after some steps. Each block is a lane of its own, in no epoch."""

    owned = False

    def __init__(self, node: Node, source: Source, functions: set[str]) -> None:
        self._node = node
        self.inner = source
        self._starts = offsets_of(source.counts)
        self._functions = functions
        self.schema = node.schema
        self.counts = source.counts
        self.row_bytes = node.with_shared_estimates().measured_row_bytes
        self.fingerprint = source.fingerprint
        self.open_bytes = source.open_bytes

    @property
    def revision(self) -> str:
        return self.inner.revision

    def _one_function_at_a_time(self, label: str, work: Callable[[], Any], where: Where | None = None) -> Any:
        """Blocks are read in threads, which the user's code does not expect."""
        if label not in self._functions:
            return timed(label, work, where)
        with _turns.setdefault(os.getpid(), threading.RLock()):
            return timed(label, work, where)

    def in_thread(self) -> PassContext:
        return PassContext(timed=self._one_function_at_a_time)

    def reader(self, block: int, run: PassContext) -> RowReader:
        span = int(self._starts[block]), int(self._starts[block + 1])
        return self._node.reader(Lane(run, block, len(self.counts), span))

    def open(self, block: int) -> Cursor:
        return cursor_over(self.reader(block, self.in_thread()), self.schema)

    def locate(self, block: int, row: int) -> str:
        return self.inner.locate(block, row)


class _BlockNumbers(Source):
    """One row a block, which holds its number."""

    schema = pa.schema([("block", pa.int64())])
    row_bytes = 8
    mapped = True

    def __init__(self, source: Source) -> None:
        self.inner = source
        self._blocks = np.flatnonzero(source.counts)
        self.counts = np.array([len(self._blocks)])
        self.fingerprint = source.fingerprint

    def open(self, block: int) -> Cursor:
        return FunctionCursor(lambda start, stop: [pa.record_batch([self._blocks[start:stop]], schema=self.schema)])

    def locate(self, block: int, row: int) -> str:
        return self.inner.locate(int(self._blocks[row]), 0)


class Fetch(Step):
    """Turns a block's number into its rows, of which there may be any number."""

    label = "arrow_cache()"
    keeps_rows = False

    def __init__(self, blocks: _Processed, cache: BlockCache, node: Node, revision: str, keeps_draws: bool) -> None:
        self.blocks = blocks
        self._cache = cache
        self.node = node
        self.fixed_schema = blocks.schema
        self._revision = revision
        self._keeps_draws = keeps_draws

    @cached_property
    def in_slots(self) -> Node:
        whole = next(node for node in self.node.walk() if node.keeps_rows_whole)
        # Processes must agree on the slots, which they might not after random draws.
        per_row = 1 if whole is self.node or self._keeps_draws else _rows_made_of_one(self.node)
        # A slot holds about one cached row, or else what a row had become before any stage cut or joined rows.
        row_bytes = self.blocks.row_bytes if per_row > 1 else whole.with_shared_estimates().measured_row_bytes
        fetch = partial(_fetch_in_thread, self.blocks, self._cache)
        slots = Slots(self.blocks, per_row, fetch, row_bytes, self.blocks.inner.underestimate, self._revision)
        slots.cache_folder = self._cache.folder
        return in_slots(self.node, slots)

    def window(self, row_bytes: int) -> int:
        return 1

    def apply(self, rows: Rows, key: Key, run: PassContext) -> Rows:
        block = rows.column(0)[0].as_py()
        table = _fetch(self.blocks, self._cache, block, PassContext(pool=run.pool))
        return Rows.of(table, False, partial(cached_row, self.blocks, block))


def _rows_made_of_one(node: Node) -> int:
    """By the first few."""
    given = max(1, min(constants.MEASURED_ROWS, node.extent or 0))
    lane = Lane(PassContext(shuffle=False, peeking=True, sampling=True), span=(0, given))
    made = sum(len(piece.rows) for piece in node.pieces(lane, START))
    return max(1, min(made // given, constants.MOST_SLOTS))


def _fetch(blocks: _Processed, cache: BlockCache, block: int, run: PassContext) -> pa.Table:
    def produce() -> Iterator[pa.RecordBatch]:
        reader = blocks.reader(block, run)
        while piece := reader.take(reader.available()):
            yield from fitted(piece.rows, blocks.schema).table().to_batches()

    return pa.Table.from_batches(cache.fetch(block, produce), blocks.schema)


def _fetch_in_thread(blocks: _Processed, cache: BlockCache, block: int) -> pa.Table:
    return _fetch(blocks, cache, block, blocks.in_thread())


class _Fetched(Windowed):
    """A cache of rows that can't be counted. Its child gives the blocks' numbers."""

    step: Fetch

    @cached_property
    def uncounted(self) -> str | None:
        return self.step.node.uncounted

    @property
    def row_bytes(self) -> int:
        return self.step.blocks.row_bytes

    measured_row_bytes = row_bytes

    @property
    def extent(self) -> int | None:
        return self.step.node.extent

    @property
    def as_spread(self) -> Node:
        return self.step.in_slots

    def pieces(self, lane: Lane, position: Position) -> Iterator[PositionedRows]:
        if lane.is_spread:
            return self.as_spread.pieces(lane, position)
        return super().pieces(lane, position)

    def left(self, stops: Sequence[Stop]) -> Node:
        if stops[0].lane.is_spread:
            return self.as_spread.left(stops)
        return super().left(stops)

    def side(self, side: object) -> Node:
        raise ValueError("A cache of rows that can't be counted can't be split. Call arrow_split before arrow_cache.")
