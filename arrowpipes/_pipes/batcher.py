"""Batching."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from .._flow.program import Batching
from .arguments import call, optional_name, whole
from .base import ArrowPipe
from .encoder import as_pipe


class ArrowBatcher(ArrowPipe[Any]):
    """Cuts the rows into batches. Where they can be counted, every rank gets the same number, and the last are short.

    Args:
        source: The pipe to batch.
        batch_size: The rows in a batch, on each rank.
        drop_last: Leave out the rows that would make short batches.
        bucket_by: A column of lists, strings or lengths. Rows of like length then share a batch, which cuts padding.

    >>> import pyarrow as pa
    >>> from arrowpipes import ArrowReader
    >>> [len(batch) for batch in ArrowReader(pa.table({"x": range(10)})).arrow_batch(4)]
    [4, 4, 2]
    """

    def __init__(
        self, source: Iterable[Any], batch_size: int, *, drop_last: bool = False, bucket_by: str | None = None
    ) -> None:
        batching = Batching(whole("batch_size", batch_size), bool(drop_last), optional_name("bucket_by", bucket_by))
        pipe, label = as_pipe(source), call("arrow_batch", batching.size, drop_last=drop_last, bucket_by=bucket_by)
        super().__init__(pipe._program.batched(batching, label), pipe)
