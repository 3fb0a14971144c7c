"""Indexed files as one source."""

from __future__ import annotations

import copy
import os
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pyarrow as pa

from ..._arrow.classes import Renumbering, renumbered
from ..._arrow.culprits import culprit
from ..._arrow.digests import digest
from ..._arrow.memory import arrow_integers
from ..._arrow.unify import conform
from ..._formats.cursor import Cursor, FunctionCursor, no_columns
from ..._formats.entry import BadFile, Entry, changed, check_unchanged, damaged, is_decoding_error
from ..._formats.ipc.checks import check_offsets, has_unchecked_offsets, has_unchecked_values
from ..._formats.ipc.reader import IpcCursor
from ..._formats.parquet import together
from ..._formats.parquet.footer import footer_of
from ..._formats.parquet.group import LEAST_DICTIONARY_ROWS, GroupCursor, Wanted
from ..._formats.parquet.pages import unless_unusual
from ..._plan.ranges import offsets_of
from ..._storage.cache.disk import despite_deletion
from ..._storage.locations import resolve
from ..._storage.store import File
from ..._util.cached import cached_property
from ..base import Ids, Place, Source, narrowed
from .paged import PagedSource

_KNOWN_FROM_OPENING = ("filtered", "files_lacking", "unfiltered_files")


@dataclass
class Part:
    """One file of a source."""

    file: File
    entry: Entry
    #: For a text file, the arguments that parse it, and the Arrow copy that `entry` describes.
    text: tuple[str, Any, pa.Schema | None, Any] | None = None
    copy: File | None = None
    #: What the copy says of how it was read.
    notes: Sequence[Any] = ()
    #: Values from Hive folder names.
    partition: dict[str, pa.Scalar] = field(default_factory=dict)
    #: Columns that count the file's rows, from a pandas index that is stored only as a range.
    ranges: dict[str, range] = field(default_factory=dict)
    #: All values of the partition that the file lies in, also those that it stores itself or that a transform made.
    lies_in: dict[str, Any] = field(default_factory=dict)
    #: If the file stores columns under other names than `entry` gives them: its entry with those names.
    renamed_from: Entry | None = None
    #: For labels whose classes have other numbers in the source than in the file.
    renumbering: Renumbering = field(default_factory=dict)

    @property
    def is_plain_parquet(self) -> bool:
        """Whether its pages and its footer hold the source's values, under the source's names."""
        return self.format == "parquet" and not self.renamed_from and not self.renumbering

    @property
    def format(self) -> str:
        return self.text[0] if self.text else self.entry.format


def by_schema(parts: Iterable[Part]) -> dict[int, list[Part]]:
    """By `id(schema)`: indexing makes files with equal schemas share one object."""
    groups = defaultdict(list)
    for part in parts:
        groups[id(part.entry.schema)].append(part)
    return groups


def parse_text(file: File, text: tuple[str, Any, pa.Schema | None, Any]) -> File:
    """The Arrow copy of a text file."""
    from ..._formats.text import as_arrow

    store, path = resolve(as_arrow(file, *text))
    copy = store.stat(path)
    if copy is None:
        raise FileNotFoundError(f"The parsed copy of {file.name} was removed at once. Check its cache folder: {path}")
    return replace(copy, stamp="")  # It may be made again at any time, so its time says nothing.


@despite_deletion
def _open_copy(part: Part, block: int, positions: list[int] | None) -> Cursor:
    assert part.text and part.copy
    if not os.path.exists(part.copy.path):
        copy = parse_text(part.file, part.text)
        if copy.size != part.copy.size:
            raise changed(part.file, "parses differently")
        part.copy = copy
    return IpcCursor(part.copy, part.entry, block, positions)


class FileSource(PagedSource):
    #: The columns that the reader's filter looks at.
    filtered: Sequence[str] = ()
    #: By column, a file that has rows but not that column. A table's added columns and the filter's don't count.
    files_lacking: Mapping[str, str] = {}
    #: If the filter ruled out whole files: gives the name and the rows of each file that is read without it.
    unfiltered_files: Callable[[], list[tuple[str, int]]] | None = None
    #: For a source that `as_dictionaries` made: the one that it was called on, and the arguments.
    _made_by: tuple[FileSource, Sequence[str], Ids | None] | None = None

    def __init__(self, parts: Sequence[Part], schema: pa.Schema, skipped: dict[str, str]) -> None:
        self.parts, self.schema = parts, schema
        #: Why each bad file was left out, by name.
        self.skipped = skipped
        #: For each file: its name, format and number of blocks.
        self.files = [part.file.name for part in parts]
        self.formats = [part.format for part in parts]
        counts = [part.entry.counts for part in parts]
        self.blocks_per_file = np.array(list(map(len, counts)), np.int64)
        self.counts = np.concatenate([np.zeros(0, np.int64), *counts])
        self._firsts = [0, *self.blocks_per_file.cumsum().tolist()]
        self.remote = any(not (part.copy or part.file).store.local for part in parts)
        wanted = set(schema.names)
        projections = {}
        decoded = held = 0
        self.mapped = not self.remote
        for key, members in by_schema(parts).items():
            entries = [part.entry for part in members]
            projection = projections[key] = _Projection(members[0], schema, wanted)
            rows = int(np.concatenate([entry.counts for entry in entries]).sum())
            column_bytes = np.array([entry.column_bytes for entry in entries], np.int64)[:, projection.positions]
            open_bytes = np.array([entry.open_bytes for entry in entries], np.int64)[:, projection.positions]
            decoded += int(column_bytes.sum()) + 8 * rows * projection.added
            held += int(open_bytes.sum(axis=1) @ [len(entry.counts) for entry in entries])
            self.mapped = self.mapped and all(
                (entry.mapped and not projection.changes) or not entry.counts.any() for entry in entries
            )
        self._projections = [projections[id(part.entry.schema)] for part in parts]
        self.row_bytes = max(1, decoded // max(1, int(self.counts.sum())))
        self.open_bytes = 0 if self.mapped else held // max(1, len(self.counts))
        self._checked: set[int] = set()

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

    @cached_property
    def files_with_nulls(self) -> dict[str, str]:
        """By column, a file whose footer shows that it has nulls, unless the filter may drop those."""
        found: dict[str, str] = {}
        seen = set()
        for part in self.parts:
            counted = tuple(part.entry.layout.get("nulls", ()))
            present = (*part.ranges, *(name for name, value in part.partition.items() if value.is_valid))
            kind = id(part.entry.schema), counted, present
            if kind not in seen and part.entry.counts.any():
                seen.add(kind)
                stored = part.entry.schema
                whole = {f.name for at, f in enumerate(stored) if at not in counted and not pa.types.is_null(f.type)}
                for name in set(self.schema.names).difference(whole, present, self.filtered):
                    found.setdefault(name, part.file.name)
        return found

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
        if store.local or not (store.checks_reads or number in self._checked):  # Remotely, each check is a request.
            check_unchanged(part.file)
            self._checked.add(number)
        return _FileCursor(self, block, part, within, projection)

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
            most_rows = min(most_rows, LEAST_DICTIONARY_ROWS - 1)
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

    def _read_run(self, part: Part, projection: _Projection, groups: list[int]) -> list[pa.RecordBatch] | None:
        """None if anything is amiss. Read one by one, the row groups then give an error that names the place."""
        with unless_unusual(), suppress(ValueError):
            batches = together.read_run(part.file, footer_of(part.file, part.entry), groups, projection.wanted)
            for batch, name in product(batches, projection.unchecked_in_parquet):
                check_offsets(batch.column(name))
            return [conform(_with_partition(batch, part, self.schema), self.schema) for batch in batches]
        return None

    def as_dictionaries(self, names: Sequence[str], ids: Ids | None = None) -> Source:
        projections = {id(each): each for each in self._projections}
        names = [name for name in names if all(each.has_plain_strings(name) for each in projections.values())]
        if not names or set(self.formats) != {"parquet"}:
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


class _Projection:
    """Which of a file's columns are read, and what must happen to them."""

    def __init__(self, part: Part, schema: pa.Schema, wanted: set[str]) -> None:
        found = part.entry.schema
        names = found.names
        self.positions = [position for position, name in enumerate(names) if name in wanted]
        present = set(names)
        self.names = [name for name in schema.names if name in present]
        kinds = {name: found.field(name).type for name in self.names}
        self.unchecked_in_ipc = [name for name, kind in kinds.items() if has_unchecked_offsets(kind)]
        self.unchecked_in_parquet = [
            name for name, kind in kinds.items() if all(map(has_unchecked_values, (kind, schema.field(name).type)))
        ]
        self.subset = self.positions if len(self.positions) < len(names) else None
        self.added = len(wanted) - len(self.positions)
        self._cast = {name for name, kind in kinds.items() if kind != schema.field(name).type}
        self.changes = bool(self._cast or part.renumbering)
        self.wanted = Wanted(tuple(self.names), schema, {})
        #: If the file has other names for them: the columns, under the source's names.
        self.renamed: pa.Schema | None = None
        if part.renamed_from:
            stored = part.renamed_from.schema
            self.wanted = Wanted(
                tuple(stored.field(found.get_field_index(name)).name for name in self.names), stored, {}
            )
            self.renamed = narrowed(found, self.names)

    def has_plain_strings(self, name: str) -> bool:
        plain = pa.string(), pa.large_string(), pa.binary(), pa.large_binary()
        is_as_stored = name in self.names and name not in self._cast and name not in self.wanted.dictionaries
        return is_as_stored and self.renamed is None and self.wanted.schema.field(name).type in plain

    def as_dictionaries(self, names: Sequence[str], ids: Ids | None) -> _Projection:
        twin = copy.copy(self)
        added = {name: partial(ids.of, name) if ids else None for name in names}
        twin.wanted = self.wanted._replace(dictionaries={**self.wanted.dictionaries, **added})
        twin.unchecked_in_parquet = [name for name in self.unchecked_in_parquet if name not in names]
        return twin


def _with_partition(batch: pa.RecordBatch, part: Part, schema: pa.Schema) -> pa.RecordBatch:
    for name, value in part.partition.items():
        if schema.get_field_index(name) >= 0:
            batch = batch.append_column(name, pa.repeat(value, batch.num_rows))
    return batch


def _under_names(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    columns = [column if column.type == kind else column.view(kind) for column, kind in zip(batch, schema.types)]
    return pa.RecordBatch.from_arrays(columns, schema.names)


class _FileCursor(Cursor):
    """Brings a file's batches to the source's schema, and names the file in errors."""

    def __init__(self, source: FileSource, block: int, part: Part, within: int, projection: _Projection) -> None:
        self._source, self._block, self._part = source, block, part
        entry = part.renamed_from or part.entry
        self._renamed = projection.renamed
        self._inner: Cursor
        self._unchecked: list[str] = []
        try:
            if not projection.names or not entry.counts[within]:
                self._inner = FunctionCursor(lambda start, stop: [no_columns(stop - start)])
            elif entry.format == "parquet":
                row_bytes = max(1, int(entry.column_bytes[projection.positions].sum() // entry.counts.sum()))
                held = int(entry.open_bytes[projection.positions].sum())
                self._inner = GroupCursor(part.file, entry, within, projection.wanted, row_bytes, held)
                self._unchecked = projection.unchecked_in_parquet
            elif part.text:
                self._inner = _open_copy(part, within, projection.subset)
            else:
                self._inner = IpcCursor(part.file, entry, within, projection.subset)
                self._unchecked = projection.unchecked_in_ipc
        except Exception as error:
            self._explain(error, 0)
            raise

    @property
    def held_bytes(self) -> int:  # type: ignore[override]
        return self._inner.held_bytes

    def read(self, start: int, stop: int) -> list[pa.RecordBatch]:
        return list(self.stream(start, stop))

    def stream(self, start: int, stop: int) -> Iterator[pa.RecordBatch]:
        try:
            for batch in self._inner.stream(start, stop):
                if self._renamed:
                    batch = _under_names(batch, self._renamed)
                for name in self._unchecked:
                    self._check(batch.column(name), name, start)
                yield self._conformed(batch, start)
                start += batch.num_rows
        except Exception as error:
            self.close()
            self._explain(error, start)
            raise

    def _check(self, column: pa.Array, name: str, start: int) -> None:
        try:
            check_offsets(column)
        except pa.ArrowInvalid as error:
            check_unchanged(self._part.file)
            row, cause = culprit(column, check_offsets, error)
            raise damaged(f"Column {name!r} of {self._where(start, row)}", cause) from None

    def _conformed(self, batch: pa.RecordBatch, start: int) -> pa.RecordBatch:
        try:
            return self._finish(batch, start)
        except ValueError as error:
            # A copy, since a cast may look at all of a slice's parent.
            row, cause = culprit(batch, lambda part: self._finish(pa.concat_batches([part]), start), error)
            problem = f"{self._where(start, row)}: {str(cause).rstrip('.')}"
            raise ValueError(f"{problem}. Pass schema= with a type that holds every value.") from None

    def _where(self, start: int, row: int | None) -> str:
        return self._source.locate(self._block, start + (row or 0)) + (" or later" if row is None else "")

    def _finish(self, batch: pa.RecordBatch, start: int) -> pa.RecordBatch:
        schema = self._source.schema
        batch = _with_partition(batch, self._part, schema)
        for name, values in self._part.ranges.items():
            if schema.get_field_index(name) >= 0:
                own = values[self._source.place(self._block, start).row :][: batch.num_rows]
                batch = batch.append_column(name, arrow_integers(own.start + own.step * np.arange(len(own))))
        return renumbered(conform(batch, schema), self._part.renumbering)

    def _explain(self, error: Exception, row: int) -> None:
        if is_decoding_error(error):
            file, entry = self._part.file, self._part.entry
            check_unchanged(file)
            if entry.format == "parquet" and "crypt" in str(error).lower():
                names = footer_of(file, entry).encrypted(self._source.find(self._block)[1])
                raise BadFile(
                    f"{file.name} has encrypted columns: {names}. Leave them out with columns=, or decrypt the file."
                ) from None
            raise damaged(self._where(row, None), error) from None

    def close(self) -> None:
        self._inner.close()
