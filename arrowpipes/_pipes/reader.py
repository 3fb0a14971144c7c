"""Reading files and tables."""

from __future__ import annotations

import operator
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, SupportsIndex

import pyarrow as pa

from .._flow.nodes.scan import Scan
from .._flow.program import Placement, Program
from .._flow.versions import Version, note_table
from .._sources.contents import layers_of
from .._sources.files.source import FileSource
from .._sources.lakehouse.finding import TableFolder
from .._sources.media.opening import media_in
from .._sources.opening import open_source
from .._sources.views.numbered import Numbered
from .._sources.views.subset import Subset
from .arguments import optional_name, optional_whole
from .base import ArrowPipe

if TYPE_CHECKING:
    import pyarrow.compute as pc


class ArrowReader(ArrowPipe[pa.Table]):
    """Reads Parquet, Arrow, CSV and JSON files, tables and data frames, and shares them among all workers.

    Args:
        source: A path, URL, folder or glob; a list or pipe of these; a Delta Lake or Iceberg table; an Arrow
            table or stream; a pandas or polars DataFrame; a `Dataset` of pyarrow or `datasets`; or a `Source`.
        columns: The only columns to read.
        filter: The rows to keep. They are counted at once, so `len()` stays known.
        format: The files' format, where their suffix and first bytes don't tell it. "imagefolder", "audiofolder" and
            "webdataset" read the images, clips or tar shards of a folder that holds data files too.
        format_options: Overrides what is guessed about CSV and JSON files.
        schema: The columns and types to deliver, which settles conflicts between files.
        split: The split of a `DatasetDict`, or of a folder that has several. "all" reads a folder's together.
        filesystem: A pyarrow or fsspec filesystem that the paths lie in.
        storage_options: Endpoint, credentials and the like, for URLs.
        rank: With `world_size`, overrides what `torch.distributed` says.
        world_size: The number of ranks that share the rows.
        lanes: Fixes the sequence of batches for every topology whose ranks times workers divides it.
        index: A local file that keeps the files' row counts, so that their footers are read only once.
        on_bad_file: "skip" leaves out files that can't be indexed, with a warning, and lists them in `skipped`.
        row_index: The name of a new int64 column: the row's number in all the files, before `filter`. See `locate`.
        config: The config of a Hub repository, as its README.md defines it.
        version: A Delta Lake table's version, or an Iceberg snapshot's id. The attribute `version` has the one read.
        classes: The folders of images or clips that are classes, in the order of their labels. With False, folders
            give no label, and the stored labels of files are not joined by their classes' names.

    >>> import pyarrow as pa, pyarrow.parquet as pq
    >>> pq.write_table(pa.table({"x": [1, 2, 3], "y": ["a", "b", "c"]}), "data.parquet")
    >>> [table.to_pydict() for table in ArrowReader("data.parquet", columns=["x"])]
    [{'x': [1, 2, 3]}]
    """

    def __init__(
        self,
        source: Any,
        *,
        columns: Iterable[str] | None = None,
        filter: pc.Expression | None = None,
        format: str | None = None,
        format_options: Mapping[str, Any] | None = None,
        schema: Any = None,
        split: str | None = None,
        filesystem: Any = None,
        storage_options: Mapping[str, Any] | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        lanes: int | None = None,
        index: str | os.PathLike[str] | None = None,
        on_bad_file: str = "raise",
        row_index: str | None = None,
        config: str | None = None,
        version: int | None = None,
        classes: Sequence[str] | Literal[False] | None = None,
    ) -> None:
        placement = _placement(rank, world_size, lanes)
        opened, matches = open_source(
            source,
            columns=columns,
            filter=filter,
            format=format,
            format_options=format_options,
            schema=schema,
            split=split,
            filesystem=filesystem,
            storage_options=storage_options,
            index=index,
            on_bad_file=on_bad_file,
            config=config,
            version=version,
            classes=classes,
            every_file=row_index is not None,
        )
        self._stored = rows = opened
        if row_index is not None:
            rows = Numbered(rows, _new_column(row_index, opened.schema))
        if matches is not None:
            rows = Subset(rows, matches)
        #: The version of a Delta Lake table, or the id of an Iceberg snapshot; None for other data.
        self.version = opened.table_version and opened.table_version.version
        scan, what = Scan(rows), "a table"
        #: Why each bad file was left out, by its name.
        self.skipped: dict[str, str] = {}
        files = layers_of(opened)[-1]
        if stored := files if isinstance(files, FileSource) else media_in(files):
            self.skipped, what = stored.skipped, f"{len(stored.files):,} file{'s' * (len(stored.files) != 1)}"
        program = Program(scan, (f"ArrowReader(<{what}, {scan.length:,} rows>)",), ("read",), placement)
        if table := opened.table_version:
            names = None if columns is None else opened.schema.names
            read_at = partial(
                _program_at,
                table.folder,
                version,
                columns=names,
                filter=filter,
                schema=schema,
                index=index,
                on_bad_file=on_bad_file,
                row_index=row_index,
                **vars(placement),
            )
            note_table(program, Version(table.version, table.schema_id), read_at)
        super().__init__(program)

    def locate(self, n: SupportsIndex) -> tuple[str | None, int]:
        """The file that holds the row whose `row_index` is `n`, and the row's number there. A table has no path."""
        number, rows = operator.index(n), int(self._stored.starts[-1])
        if not 0 <= number < rows:
            raise IndexError(f"There is no row {number}: the data has {rows:,} rows.")
        return self._stored.place(*self._stored.block_of(number))


def _new_column(row_index: Any, schema: pa.Schema) -> str:
    if optional_name("row_index", row_index) in schema.names:
        raise ValueError(f"row_index={row_index!r} names a column that the data has already. Choose another name.")
    return row_index


def _program_at(folder: TableFolder, chosen: int | None, saved: Version, **arguments: Any) -> Program:
    """A version that the user chose wins over a state's."""
    if chosen in (None, saved.number):
        folder, chosen = replace(folder, schema_id=saved.schema), saved.number
    return ArrowReader(folder, version=chosen, **arguments)._program


def _placement(rank: int | None, world_size: int | None, lanes: int | None) -> Placement:
    rank, world_size = optional_whole("rank", rank, 0), optional_whole("world_size", world_size)
    if world_size == 1 and rank is None:
        rank = 0
    if (rank is None) != (world_size is None):
        raise ValueError("Give rank and world_size together, or neither, to take both from torch.distributed.")
    if rank is not None and world_size is not None and rank >= world_size:
        raise ValueError(f"rank must be less than world_size={world_size}, not {rank}.")
    lanes = optional_whole("lanes", lanes)
    if lanes and world_size and lanes % world_size:
        raise ValueError(f"lanes must be a multiple of world_size={world_size}, not {lanes}.")
    return Placement(rank, world_size, lanes)
