"""The stages behind `arrow_select`, `arrow_drop` and `arrow_rename`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import pyarrow as pa

from .._flow.steps.columns import Project
from .arguments import column_names
from .base import ArrowPipe, Columns
from .encoder import as_pipe


class ArrowSelector(ArrowPipe[pa.Table]):
    def __init__(self, source: Iterable[Any], *columns: Columns) -> None:
        pipe = as_pipe(source)
        super().__init__(pipe._program.then(Project("arrow_select", column_names(*columns))), pipe)


class ArrowDropper(ArrowPipe[pa.Table]):
    def __init__(self, source: Iterable[Any], *columns: Columns) -> None:
        pipe = as_pipe(source)
        super().__init__(pipe._program.then(Project("arrow_drop", column_names(*columns))), pipe)


class ArrowRenamer(ArrowPipe[pa.Table]):
    def __init__(self, source: Iterable[Any], names: Mapping[str, str] | None = None, /, **more: str) -> None:
        if names is not None and not isinstance(names, Mapping):
            raise TypeError(f"arrow_rename takes a dict from old name to new, not {names!r}.")
        pipe, renames = as_pipe(source), {**(names or {}), **more}
        column_names(list(renames))
        column_names(list(renames.values()))
        super().__init__(pipe._program.then(Project("arrow_rename", renames)), pipe)
