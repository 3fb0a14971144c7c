"""Users' functions, and users' stages."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import pyarrow as pa
from torch.utils.data import IterDataPipe

from .._arrow.features import arrow_schema_of
from .._flow.steps.mapping import Map, name_of
from .._flow.steps.skipping import Skipping
from .._util.failing import MAX_FAILED
from .arguments import optional_whole, seed_of, skips_rows
from .base import ArrowPipe
from .encoder import as_pipe


class ArrowMapper(ArrowPipe[pa.Table]):
    """Runs a function on tables of up to 1,024 rows, or after `arrow_batch` on each batch.

    Args:
        source: The pipe whose rows the function gets.
        fn: From a table to a table, or to a dict of columns. If it has a parameter `rng`, that gets a NumPy generator,
            which is new for each table and epoch, and the same after a resume.
        schema: What the function returns. Without it, a stage that needs to know tries the function on the first rows.
        keeps_rows: Whether it returns a row for each row. False gives up `len()`.
        seed: For `rng`.
        rows: The most rows that the function gets at a time: few for a slow one, and many for a cheap one.
        on_error: "raise", or "skip" the rows that fail. That warns, counts in `failures`, and gives up `len()`.
        max_failed: With "skip", it is an error if more than this share of 1,000 or more rows has failed.

    >>> import pyarrow as pa, pyarrow.compute as pc
    >>> from arrowpipes import ArrowReader
    >>> pipe = ArrowReader(pa.table({"x": [1, 2]})).arrow_map(lambda table: {"y": pc.multiply(table["x"], 10)})
    >>> pipe.peek().to_pydict()
    {'y': [10, 20]}
    """

    def __init__(
        self,
        source: Iterable[Any],
        fn: Callable[..., Any],
        *,
        schema: pa.Schema | None = None,
        keeps_rows: bool = True,
        seed: int = 0,
        rows: int | None = None,
        on_error: str = "raise",
        max_failed: float = MAX_FAILED,
    ) -> None:
        if not callable(fn):
            raise TypeError(f"arrow_map needs a function from table to table, not {type(fn).__name__}.")
        pipe = as_pipe(source)
        rows = optional_whole("rows", rows)
        options = []
        if rows and (pipe._program.batching or pipe._program.tail):
            raise ValueError("After arrow_batch a function gets each batch. Leave rows= out, or map before batching.")
        if not keeps_rows:
            options.append("keeps_rows=False")
        if seed_of(seed):
            options.append(f"seed={seed}")
        if rows:
            options.append(f"rows={rows}")
        if skips := skips_rows(on_error, max_failed):
            options.append("on_error='skip'")
        step = Map(fn, arrow_schema_of(schema), bool(keeps_rows), seed, rows, self._label(fn, options))
        super().__init__(pipe._program.then(Skipping(step, max_failed) if skips else step), pipe)

    def _label(self, fn: Callable[..., Any], options: list[str]) -> str:
        return f"arrow_map({', '.join([name_of(fn), *options])})"


class ArrowStage(ArrowMapper):
    """The base for a stage of your own. Define `transform`; sharding, threads and resuming need no code.

    `__init__` takes the source, and the options of `ArrowMapper`.

    >>> import pyarrow as pa, pyarrow.compute as pc
    >>> from arrowpipes import ArrowReader
    >>> class Negate(ArrowStage):
    ...     def transform(self, table):
    ...         return {"x": pc.negate(table["x"])}
    >>> Negate(ArrowReader(pa.table({"x": [1, 2]}))).peek().to_pydict()
    {'x': [-1, -2]}
    """

    def __init__(
        self,
        source: Iterable[Any],
        *,
        schema: pa.Schema | None = None,
        keeps_rows: bool = True,
        seed: int = 0,
        rows: int | None = None,
        on_error: str = "raise",
        max_failed: float = MAX_FAILED,
    ) -> None:
        if type(self).transform is ArrowStage.transform:
            raise TypeError(f"{type(self).__name__} must define transform(self, table).")
        super().__init__(
            source,
            self.transform,
            schema=schema,
            keeps_rows=keeps_rows,
            seed=seed,
            rows=rows,
            on_error=on_error,
            max_failed=max_failed,
        )

    def transform(self, table: pa.Table, *args: Any, **kwargs: Any) -> Any:
        """A table or a dict of columns that depends only on `table`, and on `rng` if there is such a parameter."""
        raise NotImplementedError

    def __getstate__(self) -> dict[str, Any]:
        # The hook is set while a loader looks for pipes to shard. It must not find a source that the subclass has kept.
        return {} if IterDataPipe.getstate_hook else vars(self)

    def _label(self, fn: Callable[..., Any], options: list[str]) -> str:
        return f"{type(self).__name__}({', '.join(options)})"
