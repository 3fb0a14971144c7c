"""A uniform shuffle of more rows than fit in memory, in two passes that read and write the disk in long stretches.

The first pass shuffles one run of rows at a time, and spills it. The second makes as many piles as there are runs. Each
takes a random number of rows from the front of every run, which is as if each row had drawn its pile, and is shuffled.
"""

from __future__ import annotations

import mmap
import tempfile
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from ..._arrow.rows import Rows
from .groups import decoded_bytes

RUN_BYTES = 128 << 20
#: The row numbers of narrow rows weigh more than the rows.
_MOST_RUN_ROWS = 4_000_000
_TAKES_A_RUN = 8


def shuffled_tables(
    tables: Iterable[pa.Table], schema: pa.Schema, folder: str, seed: int, run_rows: int | None
) -> Iterator[pa.Table]:
    """The spill is a file without a name in `folder`, so not even a kill leaves it behind."""
    random = np.random.default_rng(seed)
    sizes = []
    with tempfile.TemporaryFile(dir=folder) as spill:
        with pa.ipc.new_stream(spill, schema) as writer:
            for run in _runs(tables, schema, run_rows):
                sizes.append(run.num_rows)
                for part in _in_parts(_rows(run), random.permutation(run.num_rows)):
                    writer.write_table(part)
        spill.flush()
        mapped = mmap.mmap(spill.fileno(), 0, access=mmap.ACCESS_READ)
    spilled = _rows(pa.ipc.open_stream(pa.py_buffer(mapped)).read_all())
    left = np.array(sizes, np.int64)
    ends = np.cumsum(left)
    for piles_left in range(len(sizes), 0, -1):
        counts = random.binomial(left, 1 / piles_left)
        pile = np.concatenate([np.arange(front, front + count) for front, count in zip(ends - left, counts)])
        left -= counts
        yield from _in_parts(spilled, random.permutation(pile))


def _runs(tables: Iterable[pa.Table], schema: pa.Schema, run_rows: int | None) -> Iterator[pa.Table]:
    """Runs of `run_rows`, or if that is None, of about `RUN_BYTES`."""
    most_rows = run_rows or _MOST_RUN_ROWS
    held: list[pa.RecordBatch] = []
    rows = size = 0
    for table in tables:
        for batch in table.to_batches():
            while batch.num_rows:
                fitting = batch.num_rows if run_rows else batch.num_rows * RUN_BYTES // max(1, decoded_bytes(batch))
                held.append(batch.slice(0, max(1, min(most_rows - rows, fitting))))
                batch = batch.slice(held[-1].num_rows)
                rows += held[-1].num_rows
                size += 0 if run_rows else decoded_bytes(held[-1])
                if rows == most_rows or size >= RUN_BYTES:
                    yield pa.Table.from_batches(held, schema)
                    held, rows, size = [], 0, 0
    if held:
        yield pa.Table.from_batches(held, schema)


def _rows(table: pa.Table) -> Rows:
    """Arrow's own `take` would first join the table's chunks."""
    return Rows.of(table, False, "row {} of a run".format)


def _in_parts(rows: Rows, numbers: np.ndarray) -> Iterator[pa.Table]:
    """So that a run and its shuffled copy are not both in memory."""
    return (rows.take(part).table() for part in np.array_split(numbers, _TAKES_A_RUN) if len(part))
