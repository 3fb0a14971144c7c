"""Repeating."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from .._flow.nodes.repeat import Repeated
from .arguments import call, optional_whole
from .base import ArrowPipe
from .encoder import as_pipe


class ArrowRepeater(ArrowPipe[Any]):
    """Makes one epoch of several passes. A shuffler before it gives each pass a new order.

    Args:
        source: The pipe to repeat.
        times: The number of passes; None for no end.

    >>> import pyarrow as pa
    >>> from arrowpipes import ArrowReader
    >>> ArrowReader(pa.table({"x": [1, 2]})).arrow_repeat().arrow_batch(5).peek().to_pydict()
    {'x': [1, 2, 1, 2, 1]}
    """

    def __init__(self, source: Iterable[Any], times: int | None = None) -> None:
        pipe, passes = as_pipe(source), optional_whole("times", times, 0)
        if pipe._program.node.endless:
            raise ValueError(f"{pipe} is endless already, so it can't be repeated.")
        label = call("arrow_repeat", times=passes)
        super().__init__(pipe._program.reordered(label, lambda node: Repeated(node, passes), takes_batches=True), pipe)
