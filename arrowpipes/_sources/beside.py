"""A block of which some dense columns have a quicker reader of their own."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Protocol

import pyarrow as pa

from .._arrow.gather.dense import Pieces
from .._arrow.loose import Batch, LooseBatch, parts_of
from .._formats.cursor import Cursor
from .._formats.entry import check_unchanged
from .._formats.parquet.pages import unless_unusual
from .._storage.store import File


class ColumnReader(Protocol):
    file: File
    held_bytes: int

    def read(self, start: int, stop: int) -> Pieces: ...


class BesideCursor(Cursor):
    """Gives loose batches: the columns of `readers`, beside those of `others`.

    When a reader meets what it does not expect, damage included, the usual cursor takes over from the same row, and
    gives the rows or the error.
    """

    def __init__(
        self, schema: pa.Schema, readers: Mapping[str, ColumnReader], others: Cursor, open_usual: Callable[[], Cursor]
    ) -> None:
        self._schema = schema
        self._readers = readers
        self._cursor = others
        self._open_usual = open_usual

    @property
    def held_bytes(self) -> int:  # type: ignore[override]
        return self._cursor.held_bytes + sum(reader.held_bytes for reader in self._readers.values())

    def stream(self, start: int, stop: int) -> Iterator[Batch]:
        for others in self._cursor.stream(start, stop) if self._readers else ():
            if (batch := self._beside(others, start)) is None:
                self.close()
                self._cursor = self._open_usual()
                break
            start += batch.num_rows
            yield batch
        if start < stop:
            yield from self._cursor.stream(start, stop)

    def _beside(self, others: Batch, start: int) -> LooseBatch | None:
        parts = dict(zip(others.schema.names, parts_of(others)))
        for name, reader in self._readers.items():
            try:
                with unless_unusual():
                    parts[name] = reader.read(start, start + others.num_rows)
            finally:
                check_unchanged(reader.file)  # it opens the file by its name for each read, or maps it
            if name not in parts:
                return None
        return LooseBatch(self._schema, [parts[name] for name in self._schema.names], others.num_rows)

    def close(self) -> None:
        self._cursor.close()
        self._readers = {}
