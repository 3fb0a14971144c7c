"""Writing what a model makes of its batches, from one process or from all ranks."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from itertools import count
from typing import Any, Literal, NamedTuple, TypeVar

import pyarrow as pa
import torch.distributed as dist

from .._arrow.features import arrow_schema_of
from .._arrow.unify import conform
from .._columns.encoding.batches import as_struct_or_column
from .._formats.write.folder import staged
from .._formats.write.shards import SHARD_BYTES, Layout, Shards, local_folder
from .._formats.write.spool import Spool, Spooled, in_turn, shares_of
from .._runtime.guards import whole_epoch_writers
from .._runtime.host import lacks_process_group, process_group
from .heartbeat import Heartbeat
from .ranks import Peers, peers_of, place_in

T = TypeVar("T")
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
        folder: A folder on a local or mounted disk, which all ranks share.
        schema: The columns and their types. By default they are those of the first batch.
        format: "parquet" or "arrow".
        rows_per_group: The rows in a row group or record batch. By default that follows from their size.
        shard_bytes: About how large a file may grow.
        compression: The name of a codec that the format has.
        overwrite: Whether to replace the data that the folder holds.
        all_ranks: Whether every rank of the process group takes part. With False, this process writes alone.
        group: The process group of the ranks that write, if that is not the whole job.
        partial: Whether the folder is meant to get only the rest of an epoch. Without it, a pass that resumes in
            mid-epoch while the writer is open is an error.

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
        schema: Any = None,
        format: Literal["parquet", "arrow"] = "parquet",
        rows_per_group: int | None = None,
        shard_bytes: int = SHARD_BYTES,
        compression: str | None = None,
        overwrite: bool = False,
        all_ranks: bool = True,
        group: dist.ProcessGroup | None = None,
        partial: bool = False,
    ) -> None:
        self._layout = Layout.checked(format, rows_per_group, shard_bytes, compression)
        self._folder = local_folder(folder)
        self._overwrite = overwrite
        self._all_ranks = all_ranks
        if group is not None and not all_ranks:
            raise ValueError("With all_ranks=False this process writes alone. Leave group= out.")
        self._group = group
        self._partial = partial
        self._declared = arrow_schema_of(schema)
        self._stage: str | None = None
        #: The shards, once the block has ended.
        self.paths: list[str] = []

    def __enter__(self) -> ArrowWriter:
        if self._stage is not None:
            raise RuntimeError("This ArrowWriter is open already.")
        self._peers = _idle_peers(self._group) if self._all_ranks else None
        self._rank = self._peers.index if self._peers else 0
        self._schema = self._empty_schema = self._declared
        self._sink: Shards | Spool | None = None
        self._writes = 0
        self._broken = False
        self._open_sink = ExitStack()
        folders = self._on_all(lambda: os.path.realpath(self._folder))
        if len(set(folders)) > 1:
            raise ValueError(
                f"The ranks name different folders, {sorted(set(folders))[:2]}. Give all one folder, or pass "
                "all_ranks=False for a folder each."
            )
        with ExitStack() as staging:
            stage = self._on_first(lambda: staging.enter_context(staged(folders[0], self._overwrite)))
            self._on_all(lambda: self._check_shared(stage))
            staging.push(self._open_sink)
            self._staging = staging.pop_all()
        self._stage = stage
        self._begin_block()
        return self

    def _begin_block(self) -> None:
        """What lasts for as long as the user's code runs."""
        self._block = ExitStack()
        self._heartbeat = None
        if not self._partial:
            whole_epoch_writers.append(self._folder)
            self._block.callback(whole_epoch_writers.remove, self._folder)
        if self._peers:
            _busy.append(self._peers)
            self._block.callback(_busy.remove, self._peers)
            self._heartbeat = self._block.enter_context(Heartbeat(self._peers, f"Writing to {self._folder}"))

    def write(self, batch: pa.Table | pa.RecordBatch | Mapping[str, Any]) -> None:
        """Takes a table, or a dict of tensors, arrays or lists with a value for each row. It is copied at once."""
        if self._stage is None:
            raise RuntimeError("Write inside `with ArrowWriter(folder) as writer:`, whose end makes the shards appear.")
        if self._heartbeat:
            self._heartbeat.check()
        label = f"Batch {self._writes} for {self._folder}"
        table = _as_table(batch, label)
        if table.num_rows:
            schema = self._schema = self._schema or table.schema
            table = self._fitted(table, schema, label)
            try:
                self._store(table, self._stage)
            except BaseException:
                self._broken = True  # The caller may catch it, but a part of the batch may be missing.
                raise
        else:  # An empty list has no type, so an empty batch settles none.
            self._empty_schema = table.schema
        self._writes += 1

    def __exit__(self, *error: Any) -> None:
        stage = self._stage
        self._stage = None
        assert stage is not None
        if error[0] is not None:
            self._block.__exit__(*error)
            self._staging.__exit__(*error)
            return
        with self._staging:
            self._block.close()
            written = self._on_all(self._close_sink)
            names = self._sink.names if isinstance(self._sink, Shards) else self._merge(written, stage)
            self._on_first(self._staging.close)
        self.paths = [os.path.join(self._folder, name) for name in names]

    def _check_shared(self, stage: str) -> None:
        if not os.path.isdir(stage):
            raise FileNotFoundError(
                f"Rank {self._rank} doesn't see what rank 0 writes to {self._folder}. Name a folder on a disk that all "
                "ranks share, or pass all_ranks=False for a folder each."
            )

    def _fitted(self, table: pa.Table, schema: pa.Schema, label: str) -> pa.Table:
        """Only a schema that the user gave is a reason to cast."""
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
        if self._sink is None and self._peers is None:
            self._sink = self._open_sink.enter_context(Shards(stage, table.schema, self._layout))
        elif self._sink is None:
            self._sink = self._open_sink.enter_context(Spool(os.path.join(stage, f".{self._rank}"), table.schema))
        if isinstance(self._sink, Spool):
            self._sink.write(table, turn=self._writes)
        else:
            for batch in table.to_batches():  # Shards holds on to the rows, whose memory the caller may reuse.
                self._sink.write(pa.Table.from_batches([pa.concat_batches([batch])]))

    def _close_sink(self) -> _Written:
        if self._broken:
            raise RuntimeError(f"A batch could not be written, so {self._folder} is left as it was.")
        self._open_sink.close()
        return _Written(self._schema, self._empty_schema, self._sink.spooled if isinstance(self._sink, Spool) else None)

    def _merge(self, written: list[_Written], stage: str) -> list[str]:
        """Ranks share the work: each makes shards of a range of turns, from all ranks' spools."""
        schemas = [each.schema for each in written if each.schema] or [each.empty for each in written if each.empty]
        if not schemas:
            raise ValueError(f"Nothing was written to {self._folder}. For a shard without rows, pass schema=.")
        schema = schemas[0]
        spools = [each.spooled for each in written if each.spooled]
        turns = shares_of(spools, len(written), self._layout.shard_bytes)

        def write_share() -> list[str]:
            if self._rank >= len(turns):
                return []
            with Shards(stage, schema, self._layout, prefix=f".{self._rank}-") as shards:
                for batch in in_turn(spools, turns[self._rank]):
                    shards.write(self._fitted(pa.Table.from_batches([batch]), schema, f"A batch for {self._folder}"))
            return shards.names

        drafts = [name for share in self._on_all(write_share) for name in share]
        names = [self._layout.name(number) for number in range(len(drafts))]

        def tidy() -> None:
            for spool in spools:
                os.unlink(spool.path)
            for draft, name in zip(drafts, names):
                os.rename(os.path.join(stage, draft), os.path.join(stage, name))

        self._on_first(tidy)
        return names

    def _on_first(self, work: Callable[[], T]) -> T:
        """Rank 0 does it, and all get the result."""
        return self._on_all(work if self._rank == 0 else lambda: None)[0]  # type: ignore[return-value]

    def _on_all(self, work: Callable[[], T]) -> list[T]:
        """Every rank's result. If it fails on one, all raise, so that none is left waiting."""
        if self._peers is None:
            return [work()]
        with Heartbeat(self._peers, f"Writing to {self._folder}"):
            result = work()
        return self._peers.gather(result)


def _idle_peers(group: Any) -> Peers | None:
    """None if this process is the only rank."""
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
