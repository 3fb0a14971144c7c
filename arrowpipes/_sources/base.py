"""What the layers above need from data of known extent: blocks with row counts, and any row by its number."""

from __future__ import annotations

import copy
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from .._arrow.digests import digest
from .._arrow.rows import Rows
from .._formats.cursor import Cursor
from .._formats.parquet.matrix import MatrixReader
from .._plan.ranges import offsets_of
from .._plan.seeds import Key
from .._util.cached import cached_property
from .row_copy import DiskCopy
from .taking import Kept, OnMap, take

D = TypeVar("D", bound="Derived")


class Place(NamedTuple):
    """Where a row is stored. Data in memory has no path."""

    path: str | None
    row: int


class Ids(NamedTuple):
    """Numbers the values of some columns."""

    #: Tells it from any other numbering.
    label: str
    #: For each column: from some strings to their ids, which fit an int32. A null's means nothing.
    of: Mapping[str, Callable[[pa.Array], np.ndarray]]


class Source(ABC):
    """An immutable, picklable index of blocks. It holds nothing open, so it survives a fork.

    A row's *number* is its position when the blocks are laid end to end.
    """

    schema: pa.Schema
    #: Rows in each block, as int64. A block may be empty.
    counts: np.ndarray
    #: Mean decoded bytes a row, at least 1. Order depends on it, so it is a function of the data alone.
    row_bytes: int
    #: Bytes that a half-read cursor holds, for a typical block. Order depends on it too.
    open_bytes: int = 0
    #: How many times larger than `row_bytes` rows are found to be on a closer look. Order depends on it.
    underestimate: int = 1
    #: Whether a cursor starts at any row at little cost, and holds nothing between reads. Order depends on it too.
    seeks: bool = False
    #: A column by which the blocks are seen to be sorted, and about how many values it has. For a warning.
    sorted_by: tuple[str, int] | None = None
    #: Whether a whole block can be had without decoding or copying.
    mapped: bool = False
    #: Whether each row is fetched by itself, so that `take` is the cheapest way to read some of a run.
    by_row: bool = False
    #: Whether `take` reads scattered rows where they lie. It may depend on the machine, so no order does on it.
    in_place: bool = False
    #: Whether each cursor returns memory of its own, which a consumer may write to.
    owned: bool = True
    #: Whether reads wait on a network, so that many should be in flight.
    remote: bool = False
    #: Whether reading is Python's work, which gains nothing from threads.
    holds_gil: bool = False
    #: Whether items may differ from pass to pass, as `drawn` gives them; and whether they are then other rows.
    varies: bool = False
    redraws: bool = False
    #: What a row takes in the batches of `open_loose`, where that is known exactly; else 0.
    loose_row_bytes: int = 0
    #: About what share of a row a lending cursor decodes. The rest it gives as views of a file.
    decoded_share: float = 1.0
    #: Whether `revision` changes whenever the rows do, which can't be said of Python's objects and functions.
    tells_changes: bool = True
    #: The folder of the `arrow_cache` that it reads, if any.
    cache_folder: str = ""
    #: Identifies the data in a saved state. It survives a move or a copy of the files.
    fingerprint: str
    #: For a Delta Lake or Iceberg table, the `TableVersion` that is read.
    table_version: Any = None

    @property
    def revision(self) -> str:
        """Identifies the data for a cache: unlike the fingerprint, it changes with any write to a file."""
        return self.fingerprint

    @property
    def gathered_bytes(self) -> int:
        """A row's bytes once it is in a batch. That is more than `row_bytes` where rows share their values."""
        return self.row_bytes

    @cached_property
    def starts(self) -> np.ndarray:
        """The number of each block's first row, and then the number of rows."""
        return offsets_of(self.counts)

    @cached_property
    def kept(self) -> Kept:
        """What this process remembers from one `take` to the next."""
        return Kept()

    @property
    def shared_copy(self) -> DiskCopy:
        """Its decoded rows on disk, if it `tells_changes`. They last while any process that asked for them does."""
        if "copy" not in self.kept.notes:
            locate = weakref.WeakMethod(self.locate_number)  # the copy goes with the source, so it must not hold that
            made = DiskCopy(
                self.schema, self.narrow_schema, self.revision, partial(_locate_by, locate), self.cache_folder
            )
            self.kept.notes.setdefault("copy", made)  # another thread may have been first
        return self.kept.notes["copy"]

    @abstractmethod
    def open(self, block: int) -> Cursor:
        """Safe to call from several threads at once."""

    def open_loose(self, block: int) -> Cursor:
        """For rows that will be gathered anyway. Its cursor may give a `LooseBatch` in place of a record batch."""
        return self.open(block)

    def open_matrix(self, block: int, names: Sequence[str], dtype: np.dtype) -> MatrixReader | None:
        """A reader of these columns as one matrix, where they lie in a Parquet file. It may raise Unusual."""
        return None

    @property
    def narrow_schema(self) -> pa.Schema:
        """The schema, with int32 for the matrices of int64 whose values all fit that."""
        return self.schema

    @property
    def families(self) -> np.ndarray | None:
        """For each block, a number that it shares with those that `stream_together` reads cheaply with it, or -1."""
        return None

    def stream_together(self, blocks: Sequence[int]) -> Iterator[pa.RecordBatch]:
        """Whole blocks, end to end. A batch may hold rows of several."""
        for block in blocks:
            with closing(self.open(block)) as cursor:
                yield from cursor.stream(0, int(self.counts[block]))

    def take(self, numbers: np.ndarray) -> Rows:
        """The rows with these int64 numbers, which are in range. They may repeat, and come in any order."""
        return take(self, numbers)

    def pick(self, block: int, rows: np.ndarray) -> list[pa.RecordBatch] | None:
        """For `take`: just these ascending, distinct rows of a block. None has it ask for the whole block."""
        return None

    def on_map(self, block: int) -> OnMap | None:
        """For `take`: the whole block on a map, of its own file or of a decoded copy. None has it read into memory."""
        return None

    def list_lengths(self, block: int, name: str, without: Sequence[int] = ()) -> np.ndarray | None:
        """The length of each of a column's lists in the block, where that is cheaper than reading them.

        None also if a list may hold one of the items in `without`.
        """
        return None

    def select(self, names: Sequence[str]) -> Source:
        """The same blocks with only these columns."""
        return Projected(self, names)

    def as_dictionaries(self, names: Sequence[str], ids: Ids | None = None) -> Source:
        """The same rows in the same order, with these columns of strings dictionary-encoded wherever that spares work.

        With `ids`, such a column has its values' ids instead. Its nulls stay null.
        """
        return self

    def drawn(self, key: Key) -> Source:
        """The source as it is in the pass that `key` names. Its total is the same in every pass."""
        return self

    def with_draws(self, number: int) -> Source:
        """The same rows at the same positions, with their random steps drawing from `number`."""
        return self

    def over_sources(self, change: Callable[[Source], Source]) -> Source:
        """For one that is made of several sources, such as a mix: the same of what `change` makes of each."""
        return self

    def stays_mapped(self, block: int) -> bool:
        """Whether the block is a map that may be kept, and read again in a later pass. It may raise as `open` does."""
        return False

    def block_of(self, number: int) -> tuple[int, int]:
        """The block that holds a row, and the row's position in it."""
        block = int(np.searchsorted(self.starts, number, "right")) - 1
        return block, int(number - self.starts[block])

    def place(self, block: int, row: int) -> Place:
        return Place(None, int(self.starts[block]) + row)

    @abstractmethod
    def locate(self, block: int, row: int) -> str:
        """Where a row of a block is, for an error message: "data/a.parquet, row 1042"."""

    def locate_number(self, number: int) -> str:
        return self.locate(*self.block_of(number))

    def locate_among(self, blocks: Sequence[int], row: int) -> str:
        """The same, for a row of these blocks when they are laid end to end."""
        starts = offsets_of(self.counts[list(blocks)])
        at = int(starts[:-1].searchsorted(row, "right")) - 1
        return self.locate(blocks[at], row - int(starts[at]))


def _locate_by(method: weakref.WeakMethod[Any], number: int) -> str:
    locate = method()
    return locate(number) if locate else f"row {number}"


def _forwarded(name: str) -> Any:
    """An attribute that is the inner source's, until a subclass sets its own. It may be costly, so it is lazy."""

    class Forwarded:
        def __get__(self, instance: Derived | None, owner: Any = None) -> Any:
            return self if instance is None else getattr(instance.inner, name)

    return Forwarded()


class Derived(Source):
    """A source that reads another, and is like it in all that it does not override."""

    schema = _forwarded("schema")
    counts = _forwarded("counts")
    row_bytes = _forwarded("row_bytes")
    open_bytes = _forwarded("open_bytes")
    underestimate = _forwarded("underestimate")
    seeks = _forwarded("seeks")
    sorted_by = _forwarded("sorted_by")
    mapped = _forwarded("mapped")
    by_row = _forwarded("by_row")
    in_place = _forwarded("in_place")
    owned = _forwarded("owned")
    remote = _forwarded("remote")
    holds_gil = _forwarded("holds_gil")
    varies = _forwarded("varies")
    redraws = _forwarded("redraws")
    tells_changes = _forwarded("tells_changes")
    cache_folder = _forwarded("cache_folder")
    #: What tells its data from the inner source's, in a saved state and in a cache.
    identity: tuple[Any, ...] = ()

    def __init__(self, inner: Source) -> None:
        self.inner = inner

    @property
    def fingerprint(self) -> str:  # type: ignore[override]
        return self._identified(self.inner.fingerprint)

    @property
    def revision(self) -> str:
        return self._identified(self.inner.revision)

    def _identified(self, name: str) -> str:
        return digest(name, *self.identity) if self.identity else name

    @property
    def gathered_bytes(self) -> int:
        return self.inner.gathered_bytes

    def over(self: D, inner: Source) -> D:
        """The same, over a source that has as many rows as the inner one."""
        twin = copy.copy(self)
        twin.inner = inner
        for name in list(vars(twin)):
            if isinstance(getattr(type(twin), name, None), cached_property):
                delattr(twin, name)
        return twin

    def drawn(self, key: Key) -> Source:
        return self.over(self.inner.drawn(key)) if self.inner.varies else self

    def with_draws(self, number: int) -> Source:
        inner = self.inner.with_draws(number)
        return self if inner is self.inner else self.over(inner)

    def locate(self, block: int, row: int) -> str:
        return self.inner.locate(block, row)


class Rearranged(Derived):
    """Rows of the inner source as they are, but only some of them, in another order or in other blocks."""

    @abstractmethod
    def numbers_of(self, rows: np.ndarray) -> np.ndarray:
        """The numbers that these of its rows have in the inner source."""

    def take(self, numbers: np.ndarray) -> Rows:
        return self.inner.take(self.numbers_of(numbers))

    def select(self, names: Sequence[str]) -> Source:
        return self.over(self.inner.select(names))

    def locate(self, block: int, row: int) -> str:
        (number,) = self.numbers_of(self.starts[block : block + 1] + row)
        return self.inner.locate_number(int(number))


class ChangingCursor(Cursor):
    """Changes each batch of another cursor. `change` is also told the row of the block at which the batch starts."""

    def __init__(self, cursor: Cursor, change: Callable[[pa.RecordBatch, int], pa.RecordBatch]) -> None:
        self._cursor, self._change = cursor, change

    @property
    def held_bytes(self) -> int:  # type: ignore[override]
        return self._cursor.held_bytes

    def stream(self, start: int, stop: int) -> Iterator[pa.RecordBatch]:
        for batch in self._cursor.stream(start, stop):
            yield self._change(batch, start)
            start += batch.num_rows

    def close(self) -> None:
        self._cursor.close()


class AlignedCursor(Cursor):
    """Makes a block in runs of `step` rows that begin at multiples of it, so that no row depends on where reads do."""

    def __init__(self, run_at: Callable[[int], pa.Table], step: int, close: Callable[[], None] | None = None) -> None:
        self._run_at, self._step, self._close = run_at, step, close
        self._latest: dict[int, pa.Table] = {}

    def read(self, start: int, stop: int) -> list[pa.RecordBatch]:
        batches = []
        for first in range(start - start % self._step, stop, self._step):
            if first not in self._latest:
                self._latest = {first: self._run_at(first)}
            begin = max(start, first)
            batches += self._latest[first].slice(begin - first, stop - begin).to_batches()
        return batches

    def close(self) -> None:
        self._latest = {}
        if self._close:
            self._close()


class Projected(Derived):
    """Some columns of a source that can only read them all."""

    in_place = False

    def __init__(self, inner: Source, names: Sequence[str]) -> None:
        super().__init__(inner)
        self._names = list(names)

    @cached_property
    def schema(self) -> pa.Schema:
        return narrowed(self.inner.schema, self._names)

    def open(self, block: int) -> Cursor:
        return ChangingCursor(self.inner.open(block), lambda batch, first: batch.select(self._names))


def narrowed(schema: pa.Schema, names: Sequence[str]) -> pa.Schema:
    return pa.schema([schema.field(name) for name in names], schema.metadata)
