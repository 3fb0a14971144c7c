"""Batching."""

from __future__ import annotations

import math
from collections.abc import Iterable
from numbers import Real
from typing import Any

from .._flow.batching import Batching
from .._flow.joiners.batches import BudgetJoiner, DistinctJoiner, KeyJoiner
from .._plan.constants import BUDGET_BATCH_ROWS
from .arguments import call, column_names, optional_name, optional_whole
from .base import ArrowPipe, Columns
from .encoder import as_pipe

STAGE = "arrow_batch"


class ArrowBatcher(ArrowPipe[Any]):
    """Cuts the rows into batches. Where they can be counted, every rank gets the same number, and the last are short.

    Args:
        source: The pipe to batch.
        batch_size: The rows in a batch, on each rank. With `max_total` it is optional, and the most that a batch has.
        drop_last: Leave out the rows that would make short batches.
        bucket_by: A column of lists, strings or lengths. Rows of like length then share a batch, which cuts padding.
        max_total: A budget: in every batch, the rows times the longest `bucket_by` is at most this. Where that column
            is stored, it is read once to count the batches, and the last are split until all ranks have as many.
        unique: Columns none of whose values may come in two rows of a batch, for in-batch negatives. A row that clashes
            waits for a later batch, so some batches are short. They are counted as under `max_total`.
        by: Columns whose value the rows of a batch share, such as a query or an image's size. Each value has at most
            one short batch. They are counted as under `max_total`, also where a function makes the column.

    >>> import pyarrow as pa
    >>> from arrowpipes import ArrowReader
    >>> [len(batch) for batch in ArrowReader(pa.table({"x": range(10)})).arrow_batch(4)]
    [4, 4, 2]
    >>> clips = ArrowReader(pa.table({"seconds": [9.5, 2.0, 3.0, 1.5]}))
    >>> [batch["seconds"].to_pylist() for batch in clips.arrow_batch(max_total=10, bucket_by="seconds")]
    [[9.5], [3.0, 2.0, 1.5]]
    >>> pairs = ArrowReader(pa.table({"query": list("aabc")}))
    >>> [batch["query"].to_pylist() for batch in pairs.arrow_batch(2, unique="query")]
    [['a', 'b'], ['a', 'c']]
    >>> [batch["query"].to_pylist() for batch in pairs.arrow_batch(2, by="query")]
    [['a', 'a'], ['b'], ['c']]
    """

    def __init__(
        self,
        source: Iterable[Any],
        batch_size: int | None = None,
        *,
        drop_last: bool = False,
        bucket_by: str | None = None,
        max_total: float | None = None,
        unique: Columns | None = None,
        by: Columns | None = None,
    ) -> None:
        rows, bucket_by = optional_whole("batch_size", batch_size), optional_name("bucket_by", bucket_by)
        distinct, drop_last = None if unique is None else column_names(unique), bool(drop_last)
        shared = None if by is None else column_names(by)
        sizes = [] if rows is None else [rows]
        total = None if max_total is None else _total(max_total)
        label = call(
            STAGE, *sizes, drop_last=drop_last, bucket_by=bucket_by, max_total=total, unique=distinct, by=shared
        )
        if shared and (distinct or bucket_by or total):
            raise ValueError("by= chooses a batch's rows, so it can't go with unique=, bucket_by= or max_total=.")
        if distinct and (bucket_by or total):
            raise ValueError("unique= and bucket_by= or max_total= each choose a batch's rows. Give only one of them.")
        if total:
            if bucket_by is None:
                raise ValueError("max_total needs bucket_by=, the column of lists, strings or lengths that it limits.")
            in_state = call(STAGE, *sizes, bucket_by=bucket_by, max_total=total)
            batching = Batching(
                1, drop_last, budget=BudgetJoiner([bucket_by], in_state, total, rows or BUDGET_BATCH_ROWS)
            )
        elif rows is None:
            raise TypeError("arrow_batch needs a batch_size, which must be an integer, or max_total= and bucket_by=.")
        elif distinct:
            batching = Batching(1, drop_last, budget=DistinctJoiner(distinct, label, rows, drop_last))
        elif shared:
            batching = Batching(1, drop_last, budget=KeyJoiner(shared, label, rows, drop_last))
        else:
            batching = Batching(rows, drop_last, bucket_by)
        pipe = as_pipe(source)
        super().__init__(pipe._program.batched(batching, label), pipe)


def _total(given: Any) -> float:
    if isinstance(given, bool) or not isinstance(given, Real) or not 0 < float(given) < math.inf:
        raise ValueError(f"max_total must be a number above 0, not {given!r}.")
    total = float(given)
    return int(total) if total.is_integer() else total
