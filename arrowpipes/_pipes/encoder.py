"""Python rows, and pipes from elsewhere, as Arrow."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import pyarrow as pa

from .._flow.nodes.base import Node
from .._flow.nodes.scan import Scan
from .._flow.nodes.stream import Stream
from .._flow.program import Program
from .._sources.python_rows import RowSource
from .base import ArrowPipe

_TABLES = (pa.Table, pa.RecordBatch)


class NestedEncoder(ArrowPipe[pa.Table]):
    """Turns dicts of nested Python values, arrays, tensors and images into Arrow tables.

    Args:
        rows: A list of dicts, whose length is known; or a DataPipe, any other iterable, or a generator function.
        schema: A `pyarrow.Schema` or a `datasets.Features`. Without one, it is inferred from the first rows.

    >>> rows = [{"ids": [1, 2], "meta": {"lang": "en"}}, {"ids": [], "meta": None}]
    >>> NestedEncoder(rows).peek().to_pylist() == rows
    True
    """

    def __init__(self, rows: Iterable[Any] | Callable[[], Iterable[Any]], schema: Any = None) -> None:
        if isinstance(rows, (str, bytes, os.PathLike, *_TABLES)):
            raise TypeError(f"Expected a pipe or rows, not a {type(rows).__name__}. Wrap it in ArrowReader.")
        if isinstance(rows, Mapping):
            raise TypeError("Expected rows, not one dict. For a dict of columns, use ArrowReader(pyarrow.table(...)).")
        if not isinstance(rows, Iterable) and not callable(rows):
            raise TypeError(f"Expected a pipe, or dicts in a list or other iterable, not a {type(rows).__name__}.")
        node: Node
        if isinstance(rows, (list, tuple)) and not (rows and isinstance(rows[0], _TABLES)):
            node, what = Scan(RowSource(rows, schema)), f"{len(rows):,} rows"
        else:
            node, what = Stream.of(rows, schema), type(rows).__name__
        super().__init__(Program(node, (f"NestedEncoder(<{what}>)",), ("encode",)))


def as_pipe(source: Iterable[Any]) -> ArrowPipe[Any]:
    """Every stage takes dicts or tables from elsewhere too."""
    return source if isinstance(source, ArrowPipe) else NestedEncoder(source)
