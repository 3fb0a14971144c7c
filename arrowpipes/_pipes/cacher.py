"""Caching on disk."""

from __future__ import annotations

import os
from collections.abc import Iterable
from functools import partial
from typing import Any

import pyarrow as pa

from .._flow.nodes.cached import cached
from .arguments import optional_whole
from .base import ArrowPipe
from .encoder import as_pipe


class ArrowCacher(ArrowPipe[pa.Table]):
    """Keeps a reader's blocks on local disk as the stages so far leave them, so that later epochs only map them.

    Args:
        source: A reader, with any stages but a shuffle, a repeat or a mix.
        folder: Where the blocks go. Several processes may share it.
        max_bytes: Evict blocks to stay under this size.
        key: Stands for your functions in the chain, whose changes can't be seen. Change it when they change.
        keep_draws: Allow a stage before the cache that draws at random. Every epoch then gets the same draws.

    >>> import pyarrow as pa
    >>> from arrowpipes import ArrowReader
    >>> calls = []
    >>> pipe = ArrowReader(pa.table({"x": [1, 2]})).arrow_map(lambda table: calls.append(1) or table)
    >>> pipe = pipe.arrow_cache("cache", key="v1")
    >>> first, before, second = list(pipe), len(calls), list(pipe)
    >>> first == second, len(calls) == before
    (True, True)
    """

    def __init__(
        self,
        source: Iterable[Any],
        folder: str | os.PathLike[str],
        *,
        max_bytes: int | None = None,
        key: str | None = None,
        keep_draws: bool = False,
    ) -> None:
        if key is not None and not isinstance(key, (str, int)):
            raise TypeError(f"key must be a string, not {type(key).__name__}.")
        pipe, limit = as_pipe(source), optional_whole("max_bytes", max_bytes)
        keep = partial(cached, folder=folder, max_bytes=limit, key=key, keep_draws=keep_draws)
        super().__init__(pipe._program.rebuilt("arrow_cache()", keep), pipe)
