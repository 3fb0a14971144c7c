"""Writing what a model makes of its batches, from one process or from all ranks."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import count
from typing import Any, Literal, NamedTuple

import pyarrow as pa
import torch.distributed as dist

from .._arrow.features import arrow_schema_of
from .._arrow.kinds import copied
from .._arrow.unify import conform
from .._columns.encoding.batches import as_struct_or_column
from .._formats.write.folder import staged
from .._formats.write.journal import Journal
from .._formats.write.shards import SHARD_BYTES, ShardLayout, Shards
from .._formats.write.spool import Spool, Spooled, in_turn, shares_of
from .._runtime.guards import whole_epoch_writers
from .._runtime.host import lacks_process_group, process_group
from .._storage.locations import resolve
from .loader import ArrowLoader
from .ranks import Peers, peers_of, place_in
from .rounds import Rounds
from .team import Team

_SETTLE = "Pass schema= to ArrowWriter, with a type that holds both."
#: The connections of the open writers. Each has its own, since their threads use them at any time.
_busy: list[Peers] = []


class _Written(NamedTuple):
    """What a rank tells the others at the end."""

    schema: pa.Schema | None
    #: That of a batch without rows.
    empty: pa.Schema | None
    spooled: Spooled | None


class ArrowWriter:
    """Writes batches as shards, which appear in `folder` only when the `with` block has ended well on every rank.

    Read back, the rows are in the order of the calls to `write`: each rank's first, then each rank's second. With one
    call for each batch of an `ArrowLoader(ordered=True)`, that is the input's order.

    Args:
        folder: A folder that all ranks share: on a disk, or in a store such as `s3://bucket/name`.
        loader: The loader whose batches are written. Its position is kept with each finished shard, so after a kill
            the same script goes on from there. Loop over it once, inside the block, and call `write` for each batch.
        schema: The columns and their types. By default they are those of the first batch.
        format: "parquet" or "arrow".
        rows_per_group: The rows in a row group or record batch. By default that follows from their size.
        shard_bytes: About how large a file may grow.
        shard_seconds: With `loader`, or in a store, a shard is finished after about this long even if it isn't full.
        compression: The name of a codec that the format has.
        overwrite: Whether to replace the data that the folder holds.
        all_ranks: Whether every rank of the process group takes part. With False, this process writes alone.
        group: The process group of the ranks that write, if that is not the whole job.
        partial: Whether the folder is meant to get only a part of an epoch. Without it, a pass that resumes in
            mid-epoch while the writer is open is an error, and so is a loop over `loader` that is left early.
        filesystem: A filesystem of pyarrow or fsspec, as for `ArrowReader`.
        storage_options: Credentials and settings for the store, as for `ArrowReader`.

    >>> import torch
    >>> from arrowpipes import ArrowReader
    >>> with ArrowWriter("embeddings") as writer:
    ...     writer.write({"id": ["a", "b"], "embedding": torch.ones(2, 3)})
    >>> ArrowReader("embeddings").schema.field("embedding").type.list_size
    3
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        *,
        loader: ArrowLoader[Any] | None = None,
        schema: Any = None,
        format: Literal["parquet", "arrow"] = "parquet",
        rows_per_group: int | None = None,
        shard_bytes: int = SHARD_BYTES,
        shard_seconds: float = 600,
        compression: str | None = None,
        overwrite: bool = False,
        all_ranks: bool = True,
        group: dist.ProcessGroup | None = None,
        partial: bool = False,
        filesystem: Any = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        self._layout = ShardLayout.checked(format, rows_per_group, shard_bytes, compression)
        self._files, self._path = resolve(folder, filesystem, storage_options)
        self._folder = self._files.name(self._path)
        if loader is not None and not isinstance(loader, ArrowLoader):
            raise TypeError(f"loader= must be an ArrowLoader, not a {type(loader).__name__}.")
        self._loader = loader
        if not shard_seconds > 0:
            raise ValueError(f"shard_seconds must be above 0, not {shard_seconds!r}.")
        self._shard_seconds = shard_seconds
        self._overwrite = overwrite
        self._all_ranks = all_ranks
        if group is not None and not all_ranks:
            raise ValueError("With all_ranks=False this process writes alone. Leave group= out.")
        if group is None and loader is not None:
            group = loader.group
        self._group = group
        self._partial = partial
        self._declared = arrow_schema_of(schema)
        self._block: ExitStack | None = None
        #: The shards, once the block has ended.
        self.paths: list[str] = []

    def __enter__(self) -> ArrowWriter:
        if self._block is not None:
            raise RuntimeError("This ArrowWriter is open already.")
        peers = _idle_peers(self._group) if self._all_ranks else None
        self._team = Team(peers, self._folder)
        self._schema = self._declared
        self._empty_schema = self._declared
        self._sink: Shards | Spool | None = None
        self._rounds: Rounds | None = None
        self._writes = 0
        self._broken = False
        path = os.path.realpath(self._path) if self._files.local else self._path
        folders = self._team.on_all(lambda: self._files.name(path))
        if len(set(folders)) > 1:
            raise ValueError(
                f"The ranks name different folders, {sorted(set(folders))[:2]}. Give all one folder, or pass "
                "all_ranks=False for a folder each."
            )
        with ExitStack() as block:
            if self._loader is None and not self._partial:
                whole_epoch_writers.append(self._folder)
                block.callback(whole_epoch_writers.remove, self._folder)
            if peers:
                _busy.append(peers)
                block.callback(_busy.remove, peers)
            if self._loader is None and self._files.local:
                block.enter_context(self._staged(path))
            else:
                block.enter_context(self._in_rounds(path))
            self._block = block.pop_all()
        return self

    @contextmanager
    def _staged(self, path: str) -> Iterator[None]:
        """On a disk, and with nothing to resume, the folder stays as it was until the end."""
        team = self._team
        with ExitStack() as staging:
            self._stage = team.on_first(lambda: staging.enter_context(staged(path, self._overwrite)))
            team.on_all(lambda: team.check_shared(os.path.isdir(self._stage)))
            self._open_sink = staging.enter_context(ExitStack())
            with team.working():
                yield
            written = team.on_all(self._close_sink)
            if isinstance(self._sink, Shards):
                names = self._sink.names
            else:
                names = self._merge(written, self._stage)
            team.on_first(staging.close)
        self.paths = [os.path.join(self._folder, name) for name in names]

    @contextmanager
    def _in_rounds(self, path: str) -> Iterator[None]:
        journal = Journal(self._files, path, self._layout.format)
        fit = functools.partial(self._fitted, label=f"A batch for {self._folder}")
        rounds = Rounds(journal, self._team, self._layout, self._shard_seconds, fit)
        self._rounds = rounds
        with rounds.writing(self._loader, self._declared, self._overwrite, self._partial):
            self._schema = rounds.schema
            yield
        self.paths = rounds.paths

    def write(self, batch: pa.Table | pa.RecordBatch | Mapping[str, Any]) -> None:
        """Takes a table, or a dict of tensors, arrays or lists with a value for each row. It is copied at once."""
        if self._block is None:
            raise RuntimeError("Write inside `with ArrowWriter(folder) as writer:`, whose end makes the shards appear.")
        self._team.check()
        label = f"Batch {self._writes} for {self._folder}"
        table = _as_table(batch, label)
        if table.num_rows:
            self._schema = self._schema or table.schema
            table = self._fitted(table, self._schema, label)
        if self._rounds:
            self._rounds.write(table)
        elif table.num_rows:
            try:
                self._store(table, self._stage)
            except BaseException:
                self._broken = True  # The caller may catch it, but a part of the batch may be missing.
                raise
        else:  # An empty list has no type, so an empty batch settles none.
            self._empty_schema = table.schema
        self._writes += 1

    def __exit__(self, *error: Any) -> None:
        block = self._block
        self._block = None
        assert block is not None
        block.__exit__(*error)

    def _fitted(self, table: pa.Table, schema: pa.Schema, label: str) -> pa.Table:
        """The table in that schema. Only one that the user gave is a reason to cast."""
        if table.schema.equals(schema):
            return table
        if sorted(table.schema.names) != sorted(schema.names):
            raise ValueError(f"{label} has the columns {table.schema.names}, but {schema.names} are being written.")
        for found in table.schema:
            wanted = schema.field(found.name).type
            if self._declared is None and found.type not in (wanted, pa.null()):
                raise ValueError(f"{label} has {found.name!r} as {found.type}, but another has {wanted}. {_SETTLE}")
        try:
            return pa.Table.from_batches([conform(batch, schema) for batch in table.to_batches()], schema)
        except ValueError as error:
            raise ValueError(f"{label} does not fit schema=. {error}") from None

    def _store(self, table: pa.Table, stage: str) -> None:
        if self._sink is None and self._team.peers is None:
            self._sink = self._open_sink.enter_context(Shards(stage, table.schema, self._layout))
        elif self._sink is None:
            self._sink = self._open_sink.enter_context(Spool(os.path.join(stage, f".{self._team.rank}"), table.schema))
        if isinstance(self._sink, Spool):
            self._sink.write(table, turn=self._writes)
        else:
            for batch in table.to_batches():
                self._sink.write(copied(batch))  # Shards holds on to the rows

    def _close_sink(self) -> _Written:
        if self._broken:
            raise RuntimeError(f"A batch could not be written, so {self._folder} is left as it was.")
        self._open_sink.close()
        spooled = self._sink.spooled if isinstance(self._sink, Spool) else None
        return _Written(self._schema, self._empty_schema, spooled)

    def _merge(self, written: list[_Written], stage: str) -> list[str]:
        """Ranks share the work: each makes shards of a range of turns, from all ranks' spools."""
        schemas = [each.schema for each in written if each.schema] or [each.empty for each in written if each.empty]
        if not schemas:
            raise ValueError(f"Nothing was written to {self._folder}. For a shard without rows, pass schema=.")
        schema = schemas[0]
        spools = [each.spooled for each in written if each.spooled]
        turns = shares_of(spools, len(written), self._layout.shard_bytes)

        def write_share() -> list[str]:
            if self._team.rank >= len(turns):
                return []
            with Shards(stage, schema, self._layout, prefix=f".{self._team.rank}-") as shards:
                for batch in in_turn(spools, turns[self._team.rank]):
                    shards.write(self._fitted(pa.Table.from_batches([batch]), schema, f"A batch for {self._folder}"))
            return shards.names

        drafts = [name for share in self._team.on_all(write_share) for name in share]
        names = [self._layout.name(number) for number in range(len(drafts))]

        def tidy() -> None:
            for spool in spools:
                os.unlink(spool.path)
            for draft, name in zip(drafts, names):
                os.rename(os.path.join(stage, draft), os.path.join(stage, name))

        self._team.on_first(tidy)
        return names


def _idle_peers(group: Any) -> Peers | None:
    """Connections that no open writer uses; None if this process is the only rank."""
    if lacks_process_group():
        raise RuntimeError(
            "This is one of several ranks, but they can't write together before torch.distributed.init_process_group()."
            " Call it first, or pass all_ranks=False and give each rank that writes a folder of its own."
        )
    place = process_group() if group is None else place_in(group)
    if place in (None, (0, 1)):
        return None
    candidates = (peers_of(group, f"writer {number}") for number in count())
    return next(peers for peers in candidates if peers not in _busy)


def _as_table(batch: Any, label: str) -> pa.Table:
    if isinstance(batch, pa.Table):
        return batch
    if isinstance(batch, pa.RecordBatch):
        return pa.Table.from_batches([batch])
    if not isinstance(batch, Mapping):
        raise TypeError(f"{label} must be a pyarrow.Table or a dict of columns, not {type(batch).__name__}.")
    columns = {}
    for name, values in batch.items():
        try:
            columns[name] = as_struct_or_column(name, values)
        except (TypeError, ValueError, OverflowError, pa.ArrowException) as error:
            raise ValueError(f"{label} has a column {name!r} that Arrow can't hold. {error}") from None
    lengths = {name: len(column) for name, column in columns.items()}
    if len(set(lengths.values())) != 1:
        raise ValueError(f"{label} must have columns of one length, not {lengths}.")
    return pa.table(columns)
