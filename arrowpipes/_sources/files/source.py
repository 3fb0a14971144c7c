"""Indexed files as one source."""

from __future__ import annotations

import copy
import time
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import product
from typing import Any

import numpy as np
import pyarrow as pa

from ..._arrow.digests import digest
from ..._formats.cursor import Cursor
from ..._formats.entry import check_unchanged
from ..._formats.ipc.checks import check_offsets
from ..._formats.parquet import together
from ..._formats.parquet.footer import footer_of
from ..._formats.parquet.matrix import MatrixReader
from ..._formats.parquet.pages import unless_unusual
from ..._plan.ranges import offsets_of
from ..._util.cached import cached_property
from ..base import Ids, Place, Source, narrowed
from .cursor import FileCursor, Projection, completed
from .paged import PagedSource
from .part import Part as Part
from .part import by_schema

#: Remotely each check is a request, so one serves for the blocks that are opened soon after it.
_TRUSTED_SECONDS = 10
_KNOWN_FROM_OPENING = ("filtered", "unfiltered_files", "unfiltered", "listing")


class FileSource(PagedSource):
    #: The columns that the reader's filter looks at.
    filtered: Sequence[str] = ()
    #: If the filter ruled out whole files: gives the name and the rows of each file that is read without it.
    unfiltered_files: Callable[[], list[tuple[str, int]]] | None = None
    #: It then also opens them all, and gives the rows among them that were not deleted, if any were.
    unfiltered: Callable[[], tuple[Source, Any]] | None = None
    #: The `Listing` that its files came from, if any.
    listing: Any = None
    #: For a source that `as_dictionaries` made: the one that it was called on, and the arguments.
    _made_by: tuple[FileSource, Sequence[str], Ids | None] | None = None

    def __init__(self, parts: Sequence[Part], schema: pa.Schema, skipped: dict[str, str]) -> None:
        self.parts, self.schema = parts, schema
        #: Why each bad file was left out, by name.
        self.skipped = skipped
        #: For each file: its name and its number of blocks.
        self.files = [part.file.name for part in parts]
        counts = [part.entry.counts for part in parts]
        self.blocks_per_file = np.array(list(map(len, counts)), np.int64)
        self.counts = np.concatenate([np.zeros(0, np.int64), *counts])
        self._firsts = [0, *self.blocks_per_file.cumsum().tolist()]
        self.remote = any(not (part.copy or part.file).store.local for part in parts)
        groups = by_schema(parts)
        projections = {key: Projection(members[0], schema) for key, members in groups.items()}
        self._projections = [projections[id(part.entry.schema)] for part in parts]
        self.mapped = not self.remote and all(
            (part.entry.mapped and not projection.changes) or not part.rows
            for part, projection in zip(parts, self._projections)
        )
        decoded = held = 0
        for key, members in groups.items():
            entries, positions = [part.entry for part in members], projections[key].positions
            rows = int(np.concatenate([entry.counts for entry in entries]).sum())
            column_bytes = np.array([entry.column_bytes for entry in entries], np.int64)[:, positions]
            open_bytes = np.array([entry.open_bytes for entry in entries], np.int64)[:, positions]
            decoded += int(column_bytes.sum()) + 8 * rows * (len(schema) - len(positions))
            held += int(open_bytes.sum(axis=1) @ [len(entry.counts) for entry in entries])
        self.row_bytes = max(1, decoded // max(1, int(self.counts.sum())))
        self.open_bytes = 0 if self.mapped else held // max(1, len(self.counts))
        #: By a file's number, the time until which it is taken to be unchanged.
        self._trusted: dict[int, float] = {}

    @cached_property
    def fingerprint(self) -> str:  # type: ignore[override]
        content = [(part.entry.digest, [(k, v.as_py()) for k, v in part.partition.items()]) for part in self.parts]
        renumbered = [
            (path, numbers.to_pylist())
            for members in by_schema(self.parts).values()
            for path, numbers in members[0].renumbering.items()
            if path[0] in self.schema.names
        ]
        return digest(self.schema.names, self.counts, content + renumbered)

    @property
    def revision(self) -> str:
        if self._made_by:
            source, names, ids = self._made_by
            return digest(source.revision, names, ids and ids.label)
        stamps = [(part.file.identity, part.file.stamp, part.text and part.text[1]) for part in self.parts]
        return digest(self.fingerprint, [str(kind) for kind in self.schema.types], stamps)

    def unfiltered_starts(self) -> np.ndarray | None:
        """The number that each block's first row has without the filter. This indexes the files that it ruled out."""
        if self.unfiltered_files is None:
            return None
        files, rows = zip(*self.unfiltered_files())
        firsts = defaultdict(list)
        for name, first in zip(files, offsets_of(np.array(rows, np.int64)).tolist()):
            firsts[name].append(first)  # A list may name a file twice.
        if unknown := set(self.files).difference(firsts):
            raise ValueError(f"{min(unknown)} is read only under this filter=. Pass a glob that matches just the data.")
        starts = [firsts[part.file.name].pop(0) + offsets_of(part.entry.counts)[:-1] for part in self.parts]
        return np.concatenate(starts)

    def find(self, block: int) -> tuple[int, int]:
        """The file that holds a block, and the block's number in it."""
        number = bisect_right(self._firsts, block) - 1
        return number, int(block - self._firsts[number])

    def open(self, block: int) -> Cursor:
        number, within = self.find(block)
        part, projection = self.parts[number], self._projections[number]
        store = part.file.store
        if store.local or not (store.checks_reads or time.time() < self._trusted.get(number, 0)):
            check_unchanged(part.file)
            self._trusted[number] = time.time() + _TRUSTED_SECONDS
        return FileCursor(part, within, projection, self.schema)

    def open_matrix(self, block: int, names: Sequence[str], dtype: np.dtype) -> MatrixReader | None:
        number = self.find(block)[0]
        file = self.parts[number].file
        if not (file.store.local and self.counts[block]):
            return None
        ids = self._projections[number].wanted.dictionaries
        chunks = self._uncoded._chunks(block, names)
        return MatrixReader(file, chunks, ids, dtype) if len(chunks) == len(names) else None

    @property
    def _uncoded(self) -> FileSource:
        """The source whose columns have their stored types."""
        return self._made_by[0]._uncoded if self._made_by else self

    @cached_property
    def families(self) -> np.ndarray | None:
        """The small row groups of a local Parquet file, if most rows lie in such."""
        numbers = np.full(len(self.parts), -1)
        for number, (part, projection) in enumerate(zip(self.parts, self._projections)):
            is_plain = part.is_plain_parquet and part.file.store.local and projection.names and not part.ranges
            if is_plain and len(part.entry.counts) > 1:
                numbers[number] = number
        most_rows = together.GROUP_BYTES // self.row_bytes
        if self._made_by:
            most_rows = min(most_rows, together.MOST_CODED_ROWS)
        families = np.where(self.counts <= most_rows, np.repeat(numbers, self.blocks_per_file), -1)
        return families if 2 * self.counts[families >= 0].sum() > self.starts[-1] else None

    def stream_together(self, blocks: Sequence[int]) -> Iterator[pa.RecordBatch]:
        number = self.find(blocks[0])[0]
        part, projection, first = self.parts[number], self._projections[number], self._firsts[number]
        check_unchanged(part.file)
        runs = [[block - first] for block in blocks]
        with unless_unusual():
            footer = footer_of(part.file, part.entry)
            runs = list(together.runs(footer, [block - first for block in blocks], projection.wanted))
        for run in runs:
            batches = self._read_run(part, projection, run) if len(run) > 1 else None
            yield from batches or super().stream_together([first + group for group in run])

    def _read_run(self, part: Part, projection: Projection, groups: list[int]) -> list[pa.RecordBatch] | None:
        """None if anything is amiss. Read one by one, the row groups then give an error that names the place."""
        with unless_unusual(), suppress(ValueError):
            batches = together.read_run(part.file, footer_of(part.file, part.entry), groups, projection.wanted)
            for batch, name in product(batches, projection.unchecked_in_parquet):
                check_offsets(batch.column(name))
            return [completed(batch, part, self.schema) for batch in batches]
        return None

    def as_dictionaries(self, names: Sequence[str], ids: Ids | None = None) -> Source:
        projections = {id(each): each for each in self._projections}
        names = [name for name in names if all(each.has_plain_strings(name) for each in projections.values())]
        if not names or any(part.format != "parquet" for part in self.parts):
            return self
        twin = copy.copy(self)
        vars(twin).pop("kept", None)
        vars(twin).pop("families", None)
        twin._made_by = self, names, ids
        for name in names:
            position = self.schema.get_field_index(name)
            field = self.schema.field(position)
            kind = pa.int32() if ids else pa.dictionary(pa.int32(), field.type)
            twin.schema = twin.schema.set(position, field.with_type(kind))
        projections = {key: each.as_dictionaries(names, ids) for key, each in projections.items()}
        twin._projections = [projections[id(each)] for each in self._projections]
        return twin

    def stays_mapped(self, block: int) -> bool:
        file = self.parts[self.find(block)[0]].file
        if mapped := self.mapped and file.store.local:
            check_unchanged(file)
        return mapped

    def select(self, names: Sequence[str]) -> Source:
        if self._made_by:
            source, coded, ids = self._made_by
            return source.select(names).as_dictionaries(coded, ids)
        narrow = FileSource(self.parts, narrowed(self.schema, names), self.skipped)
        for name in _KNOWN_FROM_OPENING:
            setattr(narrow, name, getattr(self, name))
        return narrow

    def place(self, block: int, row: int) -> Place:
        number, within = self.find(block)
        part = self.parts[number]
        return Place(part.file.name, int(part.entry.counts[:within].sum()) + row)

    def locate(self, block: int, row: int) -> str:
        return "{}, row {}".format(*self.place(block, row))
