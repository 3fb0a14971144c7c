"""One pass over the few columns that a view is planned from."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from typing import TypeVar

import numpy as np
import pyarrow as pa

from ..._util import budgets
from ..._util.parallel import in_parallel
from ..base import Source

T = TypeVar("T")


def each_block(
    source: Source, work: Callable[[int], T], label: str, blocks: Sequence[int] | None = None
) -> Iterator[tuple[int, T]]:
    """The result of `work` for each of `blocks`, or for all that have rows, in order."""
    blocks = np.flatnonzero(source.counts).tolist() if blocks is None else blocks
    results = map(work, blocks) if source.holds_gil else in_parallel(work, blocks, label, source.remote)
    return ((block, result) for result, block in zip(results, blocks))


def tables_of(source: Source, block: int) -> Iterator[tuple[int, pa.Table]]:
    """A block in parts of bounded size, each with the row at which it starts."""
    rows, step = int(source.counts[block]), max(1, budgets.LARGE_STEP // source.row_bytes)
    with closing(source.open(block)) as cursor:
        for start in range(0, rows, step):
            yield start, pa.Table.from_batches(cursor.read(start, min(rows, start + step)))


def for_each_row(source: Source, block: int, work: Callable[[pa.Table], np.ndarray]) -> np.ndarray:
    """What `work` gives for each row of a block that has some."""
    parts = [work(table) for _, table in tables_of(source, block)]
    return parts[0] if len(parts) == 1 else np.concatenate(parts)
