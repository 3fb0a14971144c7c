"""The methods that every pipe has."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Concatenate, Generic, Literal, ParamSpec, TypeVar

import pyarrow as pa
from torch.utils.data import IterDataPipe

from .. import _pipes as pipes  # looked into only when a method is called, since the stages derive from this class
from .._arrow.rows import Rows
from .._flow.fitting import fitted
from .._flow.program import Placement, Program
from .._formats.write.shards import SHARD_BYTES, write_shards
from .._runtime.host import Topology
from .._runtime.run import begin_pass, schedule_for
from .._runtime.schedule.base import Schedule
from .._runtime.stats import Profile, profile
from .._sources.views.plugin import View
from .._util.warn import warn
from . import display
from .access import Indices, MapDataset, RandomAccess
from .arguments import optional_whole, whole
from .hooks import LoaderHooks

T_co = TypeVar("T_co", covariant=True)
T = TypeVar("T")
StageOptions = ParamSpec("StageOptions")
StageT = TypeVar("StageT")
Columns = str | Sequence[str]


class _Chained(Generic[StageOptions, StageT]):
    """A stage's class as a method, with the pipe as its first argument. `find` gives the class, once that exists."""

    def __init__(self, find: Callable[[], Callable[Concatenate[Any, StageOptions], StageT]]) -> None:
        self._find = find

    def __get__(self, pipe: object, owner: type | None = None) -> Callable[StageOptions, StageT]:
        stage: Any = self._find()
        if pipe is None:
            return stage
        method = partial(stage, pipe)
        method.__doc__ = stage.__doc__
        return method


class _Rearranging(_Chained[StageOptions, Any]):
    """The same for a stage whose items are of the pipe's own type."""

    if TYPE_CHECKING:

        def __get__(self, pipe: ArrowPipe[T], owner: type | None = None) -> Callable[StageOptions, ArrowPipe[T]]: ...  # type: ignore[override]


class ArrowPipe(LoaderHooks[T_co], IterDataPipe[T_co]):
    """The base of all pipes. A pipe describes a chain; each pass over it is an epoch.

    >>> import pyarrow as pa
    >>> from arrowpipes import ArrowPipe, ArrowReader
    >>> pipe = ArrowReader(pa.table({"x": [1, 2, 3]})).arrow_batch(2).arrow_to_tensor()
    >>> isinstance(pipe, ArrowPipe), len(pipe), pipe.peek()
    (True, 2, {'x': tensor([1, 2])})
    """

    _random_access: RandomAccess | None = None

    @property
    def schema(self) -> pa.Schema:
        """The Arrow schema of the rows. After `arrow_map` without `schema=`, the function is tried on the first."""
        return self._program.schema

    @property
    def failures(self) -> int:
        """How many rows or values `on_error=` has skipped or nulled in the ended passes over this pipe, on this rank.

        Those met while `arrow_cache` fills are only warned of.
        """
        return self._failures.total

    if not TYPE_CHECKING:  # a checker would take these for leave to use any name or index

        def __getattr__(self, name: str) -> Any:
            if name in ("state_dict", "load_state_dict"):
                raise AttributeError(f"A pipe holds no position, so it has no {name}. ArrowLoader(pipe) has.")
            if name in ("shuffle", "filter", "batch") and not (self._program.batching or self._program.tensors):
                warn(f"torch's .{name} works on whole tables here, not on rows. For rows, use .arrow_{name}.")
            return super().__getattr__(name)

        def __getitem__(self, index: Any) -> Any:
            raise TypeError("A pipe streams, so it can't be indexed. Use take(indices), as_map_dataset() or peek().")

    def __str__(self) -> str:
        return ".".join(self._program.shown)

    def __repr__(self) -> str:
        return display.as_text(self._program)

    def _repr_html_(self) -> str:
        return display.as_html(self._program)

    arrow_to_tensor = _Chained(lambda: pipes.ArrowToTensor)
    arrow_map = _Chained(lambda: pipes.ArrowMapper)
    arrow_filter = _Chained(lambda: pipes.ArrowFilter)
    arrow_pad = _Chained(lambda: pipes.ArrowPadder)
    arrow_pack = _Chained(lambda: pipes.ArrowPacker)
    arrow_tokenize = _Chained(lambda: pipes.ArrowTokenizer)
    arrow_labels = _Chained(lambda: pipes.ArrowLabeler)
    arrow_stack = _Chained(lambda: pipes.ArrowStacker)
    arrow_ids = _Chained(lambda: pipes.ArrowIds)
    arrow_decode = _Chained(lambda: pipes.ArrowDecoder)
    arrow_cache = _Chained(lambda: pipes.ArrowCacher)
    arrow_window = _Chained(lambda: pipes.ArrowWindower)
    arrow_crop = _Chained(lambda: pipes.ArrowCropper)
    arrow_mux = _Chained(lambda: pipes.ArrowMultiplexer)
    arrow_join = _Chained(lambda: pipes.ArrowJoiner)

    arrow_shuffle = _Rearranging(lambda: pipes.ArrowShuffler)
    arrow_batch = _Rearranging(lambda: pipes.ArrowBatcher)
    arrow_repeat = _Rearranging(lambda: pipes.ArrowRepeater)
    arrow_sample = _Rearranging(lambda: pipes.ArrowSampler)

    def vocabulary(self, columns: Columns, *, min_count: int = 1, max_size: int | None = None) -> dict[str, list[Any]]:
        """Each column's values for `arrow_ids`, the most common first. It reads all rows, whatever the rank.

        Values that come fewer than `min_count` times are left out, and so are those after the first `max_size`.
        """
        return pipes.vocabulary(self, columns, min_count, max_size)

    def arrow_select(self, *columns: Columns) -> ArrowPipe[pa.Table]:
        """Keeps these columns, in this order. The reader's `columns=` also spares reading the others."""
        return pipes.ArrowSelector(self, *columns)

    def arrow_drop(self, *columns: Columns) -> ArrowPipe[pa.Table]:
        """Leaves these columns out."""
        return pipes.ArrowDropper(self, *columns)

    def arrow_rename(self, names: Mapping[str, str] | None = None, /, **more: str) -> ArrowPipe[pa.Table]:
        """Renames columns, given as `{"old": "new"}` or as `old="new"`."""
        return pipes.ArrowRenamer(self, names, **more)

    def arrow_head(self, n: int) -> ArrowPipe[T_co]:
        """The first `n` rows, counted over all ranks and workers together."""
        return pipes.ArrowHead(self, n)

    def arrow_skip(self, n: int, *, allow_overlap: bool = False) -> ArrowPipe[T_co]:
        """All but the first `n` rows, counted over all ranks and workers together.

        After a shuffle those are others in each epoch, so they are not held out, and that needs `allow_overlap`.
        """
        return pipes.ArrowSkipper(self, n, allow_overlap=allow_overlap)

    def arrow_take(self, indices: Indices) -> ArrowPipe[T_co]:
        """A pipe of the rows at these positions, in this order. They may repeat."""
        return pipes.ArrowTaker(self, indices)

    def arrow_view(self, view: View, *, seed: int = 0) -> ArrowPipe[T_co]:
        """The items that a `View` makes of the rows. `seed` is for its `rng`."""
        return pipes.ArrowViewer(self, view, seed=seed)

    def arrow_split(
        self, fraction: float = 0.1, *, seed: int = 0, by: str | None = None, allow_overlap: bool = False
    ) -> tuple[ArrowPipe[T_co], ArrowPipe[T_co]]:
        """The pipes for training and for validation, which gets `fraction` of the sources' rows.

        The parts are disjoint, and the same in every epoch and on every topology. Rows with one value of `by` stay
        together. Windows that share rows are split only with `by` or `allow_overlap`.
        """
        return pipes.split(self, fraction, seed=seed, by=by, allow_overlap=allow_overlap)

    def arrow_folds(
        self, k: int, *, by: str | None = None, seed: int = 0, allow_overlap: bool = False
    ) -> list[tuple[ArrowPipe[T_co], ArrowPipe[T_co]]]:
        """`k` pairs like those of `arrow_split`. Each row is validated in exactly one."""
        return pipes.folds(self, k, by=by, seed=seed, allow_overlap=allow_overlap)

    def take(self, indices: Indices) -> T_co:
        """The rows at these positions, in this order: a table, or after `arrow_to_tensor` one batch.

        The pipe must be counted and not shuffled. Positions count all rows from 0, whatever the rank or the batches.
        """
        return self._access().take(indices)

    def as_map_dataset(self) -> MapDataset:
        """The rows as a map-style `Dataset` of dicts of tensors, for any `Sampler`. A list of indices gives a batch."""
        return MapDataset(self._as_built, self._epochs)

    def _access(self) -> RandomAccess:
        if self._random_access is None:
            self._random_access = RandomAccess(self._as_built, self._epochs, "take")
        return self._random_access

    def sharding_filter(self, sharding_group_filter: Any = None) -> ArrowPipe[T_co]:
        """The pipe itself, which shards with no such call."""
        return self

    def peek(self) -> T_co:
        """The first item that the next pass would yield without workers. It advances nothing."""
        program = self._as_set or self._program
        topology = replace(self._shards.topology(program.placement), worker=0, workers=1, in_worker=False)
        schedule = schedule_for(program, topology, equal_steps=False)
        for item in begin_pass(schedule, self._epochs.upcoming(), peeking=True):
            return item
        raise ValueError(f"There is nothing to peek at: {self} yields no rows here.")

    def head(self, n: int = 5) -> pa.Table:
        """The first rows that the next pass would give on one rank, as a table. It advances nothing."""
        n = whole("n", n, 0)
        tables: list[pa.Table] = []
        rows = 0
        for table in begin_pass(on_one_rank(self._program), self._epochs.upcoming(), peeking=True):
            tables.append(table)
            rows += len(table)
            if rows >= n:
                break
        return pa.concat_tables(tables or [self.schema.empty_table()], promote_options="permissive").slice(0, n)

    def as_dataset(self) -> pipes.ArrowDataset[T_co]:
        """The pipe as a plain `IterableDataset` that has `state_dict`."""
        return pipes.ArrowDataset(self)

    def profile(self, items: int | None = 1000) -> Profile:
        """Makes so many items (None for a whole epoch), and reports the time that each stage took."""
        if items is None and self._program.node.endless:
            raise ValueError("The pipe is endless. Give profile() a number of items.")
        return profile(self._program, self._epochs.upcoming(), optional_whole("items", items))

    def write(
        self,
        folder: str | os.PathLike[str],
        *,
        format: Literal["parquet", "arrow"] = "parquet",
        rows_per_group: int | None = None,
        shard_bytes: int = SHARD_BYTES,
        compression: str | None = None,
        overwrite: bool = False,
        on_progress: Callable[[int], Any] | None = None,
    ) -> list[str]:
        """Writes all rows of the next epoch as shards, whatever the rank, and returns their paths.

        The folder changes only once all is written. `on_progress` is told each number of rows that has been read.
        """
        if self._program.node.endless:
            raise ValueError("An endless pipe can't be written. Give arrow_repeat times=, or add arrow_head.")
        schedule = on_one_rank(self._program)

        def tables() -> Iterable[pa.Table]:
            done = 0
            for table in begin_pass(schedule, self._epochs.upcoming(), self._failures):
                yield fitted(Rows.of(table, False, partial(_written, done)), self.schema).table()
                done += table.num_rows
                if on_progress:
                    on_progress(table.num_rows)

        return write_shards(
            tables(),
            self.schema,
            folder,
            format=format,
            rows_per_group=rows_per_group,
            shard_bytes=shard_bytes,
            compression=compression,
            overwrite=overwrite,
        )


def on_one_rank(program: Program) -> Schedule:
    """A pass that gives all rows as tables, whatever the rank."""
    return schedule_for(replace(program, tensors=None, placement=Placement()), Topology())


def _written(first: int, row: int) -> str:
    return f"row {first + row} of the output"
