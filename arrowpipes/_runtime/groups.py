"""Making a batch group: the steps after the batcher, one gather and conversion, and the cuts between its batches."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from .._arrow.memory import Allocate
from .._arrow.rows import Rows
from .._columns.tensors.converter import Converter
from .._flow.batch_mix import run_alone
from .._flow.joiners.items import branches_of
from .._flow.lane import PassContext
from .._flow.positions import Position, PositionedRows
from .._flow.program import Program
from .._plan.ranges import offsets_of
from .._plan.seeds import Key
from .._util.work_ahead import RowCost

#: Names the batch that ends at a position, for its random draws.
KeyAt = Callable[[Position], Key]


class BatchGroup(NamedTuple):
    """Several batches that were gathered and converted together."""

    #: One for each batch that still has rows.
    items: Iterable[Any]
    #: Where the batches lay before and after the steps on them.
    bounds: Sequence[int]
    kept: Sequence[int]
    after: Callable[[int], Position]


class GroupMaker:
    """Makes a group of the rows that it is given. With `row_lists`, an item is a list of rows, for a collator."""

    def __init__(
        self, program: Program, run: PassContext, allocate: Allocate, in_worker: bool, row_lists: bool
    ) -> None:
        self._program = program
        self._in_worker = in_worker
        self._row_lists = row_lists
        self._converter = program.tensors and Converter(program.tensors)
        self._run = replace(run, allocate=allocate) if self._converter else run
        branches = (replace(run_alone(branch), tensors=program.tensors) for branch in program.branches)
        self._branches = [GroupMaker(branch, run, allocate, in_worker, row_lists) for branch in branches]
        #: Of the steps after the batcher.
        self.cost = RowCost()

    def make(self, piece: PositionedRows, bounds: range, key_at: KeyAt) -> BatchGroup:
        if self._branches:
            return self._make_mixed(piece, bounds, key_at)
        rows, kept = self._run_steps(piece, bounds, key_at)
        cuts = kept if isinstance(kept, range) else list(dict.fromkeys(kept))
        if not len(rows):
            items = ()
        elif self._converter:
            items = self._run.timed("arrow_to_tensor()", partial(self._tensors, rows, cuts))
        else:
            items = self._run.timed("gather", partial(self._tables, rows, cuts))
        return BatchGroup(items, bounds, kept, piece.after)

    def _run_steps(self, piece: PositionedRows, bounds: range, key_at: KeyAt) -> tuple[Rows, Sequence[int]]:
        def key_of(step_number: int, batch: int) -> Key:
            return self._run.epoch, "batch", step_number, *key_at(piece.after(bounds[batch + 1]))

        rows = piece.rows
        kept: Sequence[int] = bounds
        began = time.perf_counter()
        largest = 0
        for number, step in enumerate(self._program.tail):
            if not len(rows):
                break
            work = partial(step.apply_to_batches, rows, kept, partial(key_of, number), self._run)
            rows, kept = self._run.timed(step.label, work, rows.first_place)
            if step.resizes or step.slow:
                largest = max(largest, len(rows) * rows.row_bytes)
        self.cost.note(bounds[-1], largest, time.perf_counter() - began)
        return rows, kept

    def _tensors(self, rows: Rows, cuts: Sequence[int]) -> Iterable[Any]:
        assert self._converter
        fields = self._converter.convert(rows, self._run.allocate)
        if self._row_lists:
            return (list(fields.rows(start, stop)) for start, stop in pairwise(cuts))
        if self._program.batching:
            return fields.batches(cuts)
        return fields.rows(0, len(rows))

    def _tables(self, rows: Rows, cuts: Sequence[int]) -> Iterable[Any]:
        if self._in_worker:  # a slice would be pickled with all of its parent's memory
            return [rows.take(np.arange(start, stop)).table() for start, stop in pairwise(cuts)]
        table = rows.table()
        return (table.slice(start, stop - start) for start, stop in pairwise(cuts))

    def _make_mixed(self, piece: PositionedRows, bounds: range, key_at: KeyAt) -> BatchGroup:
        """Each row is a batch. Each branch makes its own together, and they are then put back in turn."""
        branches = branches_of(piece.rows)
        sizes = np.zeros(len(branches), np.int64)
        made = {}
        for branch in np.unique(branches).tolist():
            places = np.flatnonzero(branches == branch)
            own = PositionedRows(piece.rows.take(places), partial(_after_place, piece.after, places))
            group = self._branches[branch].make(own, range(len(places) + 1), key_at)
            made[branch] = iter(group.items)
            sizes[places] = np.diff(group.kept)
        # The next group may be all of the dearest branch.
        self.cost.size = max(maker.cost.size for maker in self._branches)
        self.cost.seconds = max(maker.cost.seconds for maker in self._branches)
        items = (next(made[branch]) for branch in branches[sizes > 0].tolist())
        return BatchGroup(items, bounds, offsets_of(sizes).tolist(), piece.after)


def _after_place(after: Callable[[int], Position], places: np.ndarray, taken: int) -> Position:
    return after(int(places[taken - 1]) + 1)
