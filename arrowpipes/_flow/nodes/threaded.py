"""The node for a costly step that treats each row by itself. It runs in threads, a little ahead of its consumer."""

from __future__ import annotations

import time
from collections.abc import Iterator
from functools import partial

from ..._util import budgets
from ..._util.work_ahead import Job, Limits, RowCost, work_ahead
from ..lane import Lane, PassContext
from ..positions import Position, PositionedRows, RowReader
from .windowed import Windowed

_PARTS_PER_THREAD = 3
_AHEAD_SECONDS = 1.0
_PART_SECONDS = 0.5
_LEAST_ROWS = 32


class ThreadedStep(Windowed):
    """No result depends on how the rows are cut into parts, so positions are the child's own."""

    def is_idle(self, lane: Lane) -> bool:
        return True

    def pieces(self, lane: Lane, position: Position) -> Iterator[PositionedRows]:
        pool = lane.run.pool
        jobs = self._jobs(self.child.reader(lane, position), lane.run)
        return work_ahead(jobs, pool, Limits(budgets.AHEAD_WHOLE, _PARTS_PER_THREAD * pool.size, _AHEAD_SECONDS))

    def _jobs(self, reader: RowReader, run: PassContext) -> Iterator[Job[PositionedRows]]:
        cost = RowCost()
        window = self.window() or _LEAST_ROWS
        taken = 0
        while True:
            # Parts start small, so that the first rows come soon and a consumer that stops wastes little.
            size = min(window, max(_LEAST_ROWS, taken // 4), cost.rows_within(budgets.GROUP, _PART_SECONDS))
            piece = reader.take(size)
            if piece is None:
                return
            taken += size
            job = Job(partial(self._part, piece, run, cost), size * cost.size, alone=self.step.holds_gil)
            del piece  # a suspended generator must not keep the rows alive
            yield job

    def _part(self, piece: PositionedRows, run: PassContext, cost: RowCost) -> PositionedRows:
        began = time.perf_counter()
        rows = run.timed(self.step.label, partial(self.step.apply, piece.rows, (), run), piece.rows.first_place)
        cost.note(len(piece.rows), len(rows) * rows.row_bytes, time.perf_counter() - began)
        return PositionedRows(rows, piece.after)
