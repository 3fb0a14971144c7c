"""Reading a block of a file in the source's schema, with errors that name the file and the row."""

from __future__ import annotations

import copy
import os
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from ..._arrow.classes import renumbered
from ..._arrow.culprits import culprit
from ..._arrow.memory import arrow_integers
from ..._arrow.unify import conform
from ..._formats.cursor import Cursor, FunctionCursor, no_columns
from ..._formats.entry import BadFile, changed, check_unchanged, damaged, is_decoding_error
from ..._formats.ipc.checks import check_offsets, has_unchecked_offsets, has_unchecked_values
from ..._formats.ipc.reader import IpcCursor
from ..._formats.parquet.footer import footer_of
from ..._formats.parquet.group import GroupCursor, Wanted
from ..._storage.cache.disk import despite_deletion
from ..base import Ids, narrowed
from .part import Part, parse_text


class Projection:
    """Which columns are read of the files with one schema, and what must happen to them."""

    def __init__(self, part: Part, schema: pa.Schema) -> None:
        found = part.entry.schema
        wanted, present = set(schema.names), set(found.names)
        self.positions = [position for position, name in enumerate(found.names) if name in wanted]
        self.names = [name for name in schema.names if name in present]
        kinds = {name: found.field(name).type for name in self.names}
        self.unchecked_in_ipc = [name for name, kind in kinds.items() if has_unchecked_offsets(kind)]
        self.unchecked_in_parquet = [
            name for name, kind in kinds.items() if all(map(has_unchecked_values, (kind, schema.field(name).type)))
        ]
        self._cast = {name for name, kind in kinds.items() if kind != schema.field(name).type}
        self.changes = bool(self._cast or part.renumbering)
        self.wanted = Wanted(tuple(self.names), schema, {})
        #: If the file has other names for them: the columns, under the source's names.
        self.renamed: pa.Schema | None = None
        if part.renamed_from:
            stored = part.renamed_from.schema
            stored_names = tuple(stored.field(found.get_field_index(name)).name for name in self.names)
            self.wanted = Wanted(stored_names, stored, {})
            self.renamed = narrowed(found, self.names)

    def has_plain_strings(self, name: str) -> bool:
        plain = pa.string(), pa.large_string(), pa.binary(), pa.large_binary()
        is_as_stored = name in self.names and name not in self._cast and name not in self.wanted.dictionaries
        return is_as_stored and self.renamed is None and self.wanted.schema.field(name).type in plain

    def as_dictionaries(self, names: Sequence[str], ids: Ids | None) -> Projection:
        twin = copy.copy(self)
        added = {name: ids.of[name] if ids else None for name in names}
        twin.wanted = self.wanted._replace(dictionaries={**self.wanted.dictionaries, **added})
        twin.unchecked_in_parquet = [name for name in self.unchecked_in_parquet if name not in names]
        return twin


def completed(batch: pa.RecordBatch, part: Part, schema: pa.Schema) -> pa.RecordBatch:
    """A batch of the file with its partition's columns, in the source's types and with the source's labels."""
    for name, value in part.partition.items():
        if schema.get_field_index(name) >= 0:
            batch = batch.append_column(name, pa.repeat(value, batch.num_rows))
    return renumbered(conform(batch, schema), part.renumbering)


class FileCursor(Cursor):
    """`block` is its number within the file."""

    def __init__(self, part: Part, block: int, projection: Projection, schema: pa.Schema) -> None:
        self._part, self._block, self._schema = part, block, schema
        self._renamed = projection.renamed
        self._unchecked: list[str] = []
        try:
            self._inner = self._open(projection)
        except Exception as error:
            self._explain(error, 0)
            raise

    def _open(self, projection: Projection) -> Cursor:
        part, positions = self._part, projection.positions
        entry = part.renamed_from or part.entry
        if not positions or not entry.counts[self._block]:
            return FunctionCursor(lambda start, stop: [no_columns(stop - start)])
        if entry.format == "parquet":
            self._unchecked = projection.unchecked_in_parquet
            row_bytes = max(1, int(entry.column_bytes[positions].sum()) // part.rows)
            held = int(entry.open_bytes[positions].sum())
            return GroupCursor(part.file, entry, self._block, projection.wanted, row_bytes, held)
        subset = positions if len(positions) < len(entry.schema) else None
        if part.text:
            return _open_copy(part, self._block, subset)
        self._unchecked = projection.unchecked_in_ipc
        return IpcCursor(part.file, entry, self._block, subset)

    @property
    def held_bytes(self) -> int:  # type: ignore[override]
        return self._inner.held_bytes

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

    def close(self) -> None:
        self._inner.close()

    def _check(self, column: pa.Array, name: str, start: int) -> None:
        try:
            check_offsets(column)
        except pa.ArrowInvalid as error:
            check_unchanged(self._part.file)
            row, cause = culprit(column, check_offsets, error)
            raise damaged(f"Column {name!r} of {self._where(start, row)}", cause) from None

    def _conformed(self, batch: pa.RecordBatch, start: int) -> pa.RecordBatch:
        for name, values in self._part.ranges.items():
            if self._schema.get_field_index(name) >= 0:
                first = values.start + values.step * self._row_in_file(start)
                batch = batch.append_column(name, arrow_integers(first + values.step * np.arange(batch.num_rows)))
        complete = partial(completed, part=self._part, schema=self._schema)
        try:
            return complete(batch)
        except ValueError as error:
            # A copy, since a cast may look at all of a slice's parent.
            row, cause = culprit(batch, lambda some: complete(pa.concat_batches([some])), error)
            problem = f"{self._where(start, row)}: {str(cause).rstrip('.')}"
            raise ValueError(f"{problem}. Pass schema= with a type that holds every value.") from None

    def _row_in_file(self, row: int) -> int:
        return int(self._part.entry.counts[: self._block].sum()) + row

    def _where(self, start: int, row: int | None) -> str:
        if row is None:
            return f"{self._where(start, 0)} or later"
        return f"{self._part.file.name}, row {self._row_in_file(start + row)}"

    def _explain(self, error: Exception, row: int) -> None:
        if not is_decoding_error(error):
            return
        file, entry = self._part.file, self._part.entry
        check_unchanged(file)
        if entry.format == "parquet" and "crypt" in str(error).lower():
            names = footer_of(file, entry).encrypted(self._block)
            raise BadFile(
                f"{file.name} has encrypted columns: {names}. Leave them out with columns=, or decrypt the file."
            ) from None
        raise damaged(self._where(row, None), error) from None


@despite_deletion
def _open_copy(part: Part, block: int, positions: list[int] | None) -> Cursor:
    assert part.text and part.copy
    if not os.path.exists(part.copy.path):
        copy = parse_text(part.file, part.text)
        if copy.size != part.copy.size:
            raise changed(part.file, "parses differently")
        part.copy = copy
    return IpcCursor(part.copy, part.entry, block, positions)


def _under_names(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    columns = [column if column.type == kind else column.view(kind) for column, kind in zip(batch, schema.types)]
    return pa.RecordBatch.from_arrays(columns, schema.names)
