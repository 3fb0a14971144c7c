"""Making a lane's items. Many batches are gathered and converted at once, as a group, and then cut apart."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice, pairwise
from typing import Any, NamedTuple

import numpy as np
import torch

from .._arrow.memory import Allocate, Copies
from .._arrow.rows import Rows
from .._columns.tensors.converter import Converter
from .._flow.lane import PassContext
from .._flow.nodes.windowed import Windowed
from .._flow.positions import Position, RowReader, in_large_window
from .._flow.program import Program
from .._plan.seeds import Key
from .._util.work_ahead import Job, Limits, RowCost, work_ahead

_COLUMN_BYTES = 8 << 20
#: A group of narrow columns touches most cache lines of its window, so the fewer groups the better.
_GROUP_BYTES = 32 << 20
#: Each column of a group has a cost, so windows that are smaller than this share their groups.
_SPANNING_BYTES = 16 << 20
_SPANNED_WINDOWS = 32
#: Tiny blocks are slow to read, and the consumer waits for all that a group spans.
_SPANNED_CHUNKS = 128
_AHEAD_BYTES = 16 << 20
_GROUP_ITEMS = 2048
_GROUP_ROWS = 1 << 17
_SLOW_ROWS = 512
#: The consumer waits for a whole group, and one that stops has it made for nothing.
_GROUP_SECONDS = 0.25
#: Below this, handing a group to a thread costs more than it saves.
_THREAD_BYTES = 256 << 10
_SHORT_STEP_SECONDS = 250e-6
_MOST_AHEAD = 4


class Sizes(NamedTuple):
    """`full` batches of `size` rows, then the `short` ones. With `full` None, the rows decide when it ends."""

    size: int
    full: int | None = None
    short: Sequence[int] = ()
    drop_last: bool = False


class BatchGroup(NamedTuple):
    #: One for each batch that still has rows.
    items: Iterable[Any]
    #: Where the batches lay before and after the steps on them.
    bounds: Sequence[int]
    kept: Sequence[int]
    after: Callable[[int], Position]


class BatchBuilder:
    def __init__(
        self, program: Program, run: PassContext, allocate: Allocate, in_worker: bool, row_lists: bool
    ) -> None:
        self._program, self._run, self._allocate = program, run, allocate
        self._in_worker, self._row_lists = in_worker, row_lists
        self._converter = program.tensors and Converter(program.tensors)
        self._slow = any(step.slow for step in program.tail)
        self._opaque = any(step.opaque for step in program.tail)
        self._may_span = not any(isinstance(node, Windowed) and node.step.slow for node in program.node.walk())
        # A worker gains too: its loader asks for only a few batches ahead, and would wait while a group is made.
        self._threaded = run.pool.size > 0 and not self._opaque
        #: Of the steps after the batcher, if their results may be large or slow to come.
        self._cost = RowCost()
        self._is_costly = any(step.slow or step.resizes for step in program.tail)
        #: What the consumer took for each batch of the latest group.
        self._step_seconds = 0.0

    def groups(self, reader: RowReader, sizes: Sizes, key_at: Callable[[Position], Key]) -> Iterator[BatchGroup]:
        """`key_at` names the batch that ends at a position."""
        pool = self._run.pool
        limits = Limits(_AHEAD_BYTES, min(pool.size, _MOST_AHEAD))
        groups = work_ahead(self._jobs(reader, sizes, key_at), pool, limits, urgent=True)
        while held := list(islice(groups, 1)):  # a suspended generator must not keep a group alive
            batches = len(held[0].bounds) - 1
            began = time.perf_counter()
            yield held.pop()
            self._step_seconds = (time.perf_counter() - began) / batches

    def _jobs(self, reader: RowReader, sizes: Sizes, key_at: Callable[[Position], Key]) -> Iterator[Job[BatchGroup]]:
        tail = self._program.tail
        for number, (bounds, weight) in enumerate(self._cuts(reader, sizes)):
            if tail and tail[0].opaque and not self._program.branches:
                self._run.timed(tail[0].label, partial(reader.gather_ahead, bounds[-1]))
            piece = reader.take(bounds[-1])
            if piece is None:
                return
            if len(piece.rows) < bounds[-1]:
                if sizes.full is not None:
                    raise RuntimeError("The data has fewer rows than it had when it was counted. Build the pipe again.")
                if sizes.drop_last:
                    return
                bounds = range(0, len(piece.rows) + 1, len(piece.rows))
            work = partial(self._make, piece.rows, bounds, piece.after, key_at)
            if number and self._gains_from_thread(piece.rows, weight):
                job = Job(self._for_thread(work, piece.rows), weight)
            else:
                job = Job(work, alone=True)
            del piece, work
            yield job

    def _gains_from_thread(self, rows: Rows, weight: int) -> bool:
        """Only speed depends on the answer."""
        if any(step.holds_gil for step in self._program.tail):
            self._run.pool.shrink(1)  # one goes on reading ahead; more would only queue for the GIL
            return False
        only_copies = rows.frame.lasting and not self._program.tail
        if only_copies and self._step_seconds < _SHORT_STEP_SECONDS and torch.get_num_threads() > 1:
            return False  # there is little to overlap with, and with nothing to decode, torch's own threads can copy
        return self._threaded and (self._slow or weight >= _THREAD_BYTES)

    def _for_thread(self, work: Callable[..., BatchGroup], rows: Rows) -> Callable[[], BatchGroup]:
        if self._converter and not self._program.tail and self._converter.only_moves(rows):
            # Each call that frees the GIL costs a thread a wait to get it back, so it is left only the copies.
            copies: Copies = []
            return partial(_once_copied, work(copies), copies)
        return work

    def _cuts(self, reader: RowReader, sizes: Sizes) -> Iterator[tuple[range, int]]:
        """The batch bounds and the bytes of each group."""
        size, left = sizes.size, sizes.full
        done = window = 0
        while left != 0 and (rows := reader.upcoming()) is not None:
            row_bytes, most = rows.row_bytes, len(rows)
            window = max(window, len(rows))
            # A group stays within a piece, so that it may need no copy. Shuffled rows are copied anyway.
            if self._may_span and rows.runs is None and left and window * row_bytes < _SPANNING_BYTES:
                # Prepare at most as many rows as were delivered, so a consumer that stops early wastes at most half.
                most = max(most, min(_spanned_rows(rows, window), done))
            most = min(most, min(_GROUP_BYTES, _COLUMN_BYTES * len(rows.schema)) // row_bytes, _GROUP_ROWS)
            if self._slow:
                cheap = min(step.cheap_rows for step in self._program.tail if step.slow)
                most = min(most, max(_SLOW_ROWS * (2 if self._opaque else 1), min(cheap, done)))
            if self._is_costly:
                # The first rows may be smaller than the others, so groups grow by doubling.
                most = min(most, done, self._cost.rows_within(_GROUP_BYTES, _GROUP_SECONDS))
                row_bytes = max(row_bytes, self._cost.size)
            # A lane's first batch comes alone, so that training can start.
            alone = not done or self._run.peeking
            batches = 1 if alone else max(1, min(most // size, _GROUP_ITEMS, left or _GROUP_ITEMS))
            left = None if left is None else left - batches
            done += batches * size
            del rows
            yield range(0, batches * size + 1, size), batches * size * row_bytes
        for size in sizes.short:
            yield range(0, size + 1, size), 0

    def _make(
        self,
        rows: Rows,
        bounds: range,
        after: Callable[[int], Position],
        key_at: Callable[..., Key],
        later: Copies | None = None,
    ) -> BatchGroup:
        run = replace(self._run, allocate=self._allocate) if self._converter else self._run
        kept: Sequence[int] = bounds
        began = time.perf_counter()
        largest = 0
        for number, step in enumerate(self._program.tail):
            if len(rows):

                def key_of(batch: int, number: int = number) -> Key:
                    return run.epoch, "batch", number, *key_at(after(bounds[batch + 1]))

                rows, kept = run.timed(step.label, partial(step.apply_to_batches, rows, kept, key_of, run))
                if step.resizes or step.slow:
                    largest = max(largest, len(rows) * rows.row_bytes)
        self._cost.note(bounds[-1], largest, time.perf_counter() - began)
        cuts = kept if isinstance(kept, range) else list(dict.fromkeys(kept))
        if not len(rows):
            return BatchGroup((), bounds, kept, after)
        if self._converter:
            return BatchGroup(
                run.timed("arrow_to_tensor()", partial(self._tensors, rows, cuts, later)), bounds, kept, after
            )
        return BatchGroup(run.timed("gather", partial(self._tables, rows, cuts)), bounds, kept, after)

    def _tensors(self, rows: Rows, cuts: Sequence[int], later: Copies | None) -> Iterable[Any]:
        assert self._converter
        fields = self._converter.convert(rows, self._allocate, later)
        if self._row_lists:
            return (list(fields.rows(start, stop)) for start, stop in pairwise(cuts))
        return fields.batches(cuts) if self._program.batching else fields.rows(0, len(rows))

    def _tables(self, rows: Rows, cuts: Sequence[int]) -> Iterable[Any]:
        if self._in_worker:  # a slice would be pickled with all of its parent's memory
            return [rows.take(np.arange(start, stop)).table() for start, stop in pairwise(cuts)]
        table = rows.table()
        return (table.slice(start, stop - start) for start, stop in pairwise(cuts))


def _spanned_rows(rows: Rows, window: int) -> int:
    if in_large_window(rows):
        return 0  # the reader would copy the rows, to free their window before it reads on
    frame, most = rows.frame, min(_SPANNING_BYTES // rows.row_bytes, _SPANNED_WINDOWS * window)
    return most if frame.lasting else min(most, _SPANNED_CHUNKS * frame.starts[-1] // len(frame.chunks))


def _once_copied(group: BatchGroup, copies: Copies) -> BatchGroup:
    while copies:
        copies.pop()()
    return group
