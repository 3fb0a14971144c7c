"""Shuffling."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from .._flow.nodes.pooled import spread
from .._flow.nodes.shuffle import Permute, Shuffled
from .._flow.views import fully_shuffled
from .._util.warn import warn
from .arguments import optional_whole, seed_of
from .base import ArrowPipe
from .encoder import as_pipe


class ArrowShuffler(ArrowPipe[Any]):
    """Spreads neighbouring rows over the whole epoch, in a new order each time.

    Rows that can't be read where they lie are decoded once onto a local disk, until the run ends.

    Args:
        source: The pipe to shuffle.
        buffer_size: Shuffle only within windows of so many rows. That makes no copy, but mixes sorted files poorly.
            Each lane (a worker, unless the reader has `lanes`) has its own window.
        buffer_bytes: The same in decoded bytes.
        seed: The same seed gives the same order, whatever `torch.manual_seed` says.
        full: Put all rows in one random order, which is the same on every topology. The first batch waits
            for the whole decoded copy. It takes no buffer.

    >>> import pyarrow as pa
    >>> from arrowpipes import ArrowReader
    >>> rows = ArrowReader(pa.table({"x": range(100)})).arrow_shuffle(seed=1).peek()["x"].to_pylist()
    >>> rows == list(range(100)), sorted(rows) == list(range(100))
    (False, True)
    """

    def __init__(
        self,
        source: Iterable[Any],
        buffer_size: int | None = None,
        *,
        buffer_bytes: int | None = None,
        seed: int = 0,
        full: bool = False,
    ) -> None:
        if buffer_size is not None and buffer_bytes is not None:
            raise ValueError("Give buffer_size (rows) or buffer_bytes, not both.")
        rows, size = optional_whole("buffer_size", buffer_size), optional_whole("buffer_bytes", buffer_bytes)
        step, pipe = Permute(rows, size, seed_of(seed)), as_pipe(source)
        if full and (rows or size):
            raise ValueError("full=True shuffles all rows at once, so it takes no buffer_size or buffer_bytes.")
        if full:
            label = f"arrow_shuffle(seed={step.seed}, full=True)"
            program = pipe._program.reordered(label, lambda node: fully_shuffled(node, step.seed))
        elif rows or size:
            program = pipe._program.reordered(step.label, lambda node: Shuffled(node, step))
        else:
            program = pipe._program.reordered(step.label, lambda node: spread(node, step))
        node = program.node
        if isinstance(node, Shuffled) and (advice := node.advice()):
            warn(advice)
        super().__init__(program, pipe)
