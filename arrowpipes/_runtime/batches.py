"""Cutting a lane's rows into batch groups, and making those ahead. Only speed and memory depend on the cuts."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from .._arrow.rows import Rows
from .._flow.lane import PassContext
from .._flow.nodes.windowed import Windowed
from .._flow.positions import RowReader, in_large_window
from .._flow.program import Program
from .._util import budgets
from .._util.work_ahead import Job, Limits, work_ahead
from .groups import BatchGroup, GroupMaker, KeyAt

_GROUP_BATCHES = 2048
_GROUP_ROWS = 1 << 17
_CACHE_LINE = 64
#: The consumer waits for a whole group, and one that stops has it made for nothing.
_GROUP_SECONDS = 0.25
_GROUPS_AHEAD = 4
_SLOW_STEP_ROWS = 512
_FUNCTION_ROWS = 1024
_SPANNED_WINDOWS = 32
#: Tiny blocks are slow to read, and the consumer waits for all that a group spans.
_SPANNED_CHUNKS = 128


class Sizes(NamedTuple):
    """`full` batches of `size` rows, then the `short` ones. With `full` None, the rows decide when it ends."""

    size: int
    full: int | None = None
    short: Sequence[int] = ()
    drop_last: bool = False


class BatchBuilder:
    """Turns a lane's rows into batch groups."""

    def __init__(self, program: Program, run: PassContext, maker: GroupMaker) -> None:
        self._program = program
        self._run = run
        self._maker = maker
        self._slow_steps = [step for step in program.tail if step.slow]
        self._calls_user = any(step.opaque for step in program.tail)
        self._may_span = not any(isinstance(node, Windowed) and node.step.slow for node in program.node.walk())

    def groups(self, reader: RowReader, sizes: Sizes, key_at: KeyAt) -> Iterator[BatchGroup]:
        """The lane's groups, made ahead. So are a worker's, whose loader asks for few batches at a time."""
        limits = Limits(budgets.AHEAD, min(self._run.pool.size, _GROUPS_AHEAD))
        return work_ahead(self._jobs(reader, sizes, key_at), self._run.pool, limits, urgent=True)

    def _jobs(self, reader: RowReader, sizes: Sizes, key_at: KeyAt) -> Iterator[Job[BatchGroup]]:
        tail = self._program.tail
        threaded = False
        for number, (bounds, size) in enumerate(self._cuts(reader, sizes)):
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
            # A small group after a large one, such as a batch between two windows, must not hold the next ones up.
            follows_threaded = threaded
            threaded = number > 0 and self._gains_from_thread(size)
            work = partial(self._maker.make, piece, bounds, key_at)
            job = Job(work, size, threaded=threaded, alone=not (threaded or follows_threaded))
            del piece, work  # a suspended generator must not keep the rows alive
            yield job

    def _gains_from_thread(self, size: int) -> bool:
        if self._calls_user or any(step.holds_gil for step in self._program.tail):
            return False
        return bool(self._slow_steps) or size >= budgets.LEAST_WORK

    def _cuts(self, reader: RowReader, sizes: Sizes) -> Iterator[tuple[range, int]]:
        """The batch bounds and the bytes of each group."""
        left = sizes.full
        done = 0
        window = 0
        while left != 0 and (rows := reader.upcoming()) is not None:
            window = max(window, len(rows))
            row_bytes = rows.row_bytes
            most = len(rows)  # within a piece, a group may need no copy
            if left and self._may_span:
                most = max(most, min(_spanned_rows(rows, row_bytes, window), done))
            most = min(most, self._affordable_rows(rows, row_bytes, done))
            batches = max(1, min(most // sizes.size, _GROUP_BATCHES, left or _GROUP_BATCHES))
            if not done or self._run.peeking:
                batches = 1  # so that training can start
            if left:
                left -= batches
            count = batches * sizes.size
            done += count
            del rows
            yield range(0, count + 1, sizes.size), count * max(row_bytes, self._maker.cost.size)
        for size in sizes.short:
            yield range(0, size + 1, size), 0

    def _affordable_rows(self, rows: Rows, row_bytes: int, done: int) -> int:
        """The most rows that a group may have."""
        columns = len(rows.schema)
        most_bytes = budgets.STEP
        if row_bytes < _CACHE_LINE * columns:
            # A group of narrow columns touches most cache lines of its window, so the fewer groups the better.
            most_bytes *= columns
        most = min(_GROUP_ROWS, min(budgets.GROUP, most_bytes) // row_bytes)
        if self._slow_steps:
            usual = _FUNCTION_ROWS if self._calls_user else _SLOW_STEP_ROWS
            most = min(most, max(usual, min(step.cheap_rows for step in self._slow_steps)))
        if any(step.slow or step.resizes for step in self._program.tail):
            # The first rows may be smaller than the others, so groups grow by doubling.
            most = min(most, done, self._maker.cost.rows_within(budgets.GROUP, _GROUP_SECONDS))
        return most


def _spanned_rows(rows: Rows, row_bytes: int, window: int) -> int:
    """The most rows for a group over several small windows. Each column of a group has a cost in Python."""
    if rows.runs is not None or window * row_bytes >= budgets.LARGE_STEP:
        return 0
    if in_large_window(rows):
        return 0  # the reader would copy the rows, to free their window before it reads on
    most = min(budgets.LARGE_STEP // row_bytes, _SPANNED_WINDOWS * window)
    if rows.frame.lasting:
        return most
    return min(most, _SPANNED_CHUNKS * rows.frame.starts[-1] // len(rows.frame.chunks))
