"""Small Parquet files made in memory of chosen pages, so that pyarrow decodes just those, whatever their encoding."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from . import thrift
from .footer import LeafColumn, decoding_pool, open_reader
from .thrift import STRUCT, Encoded, binary, i32, i64, list_of, struct

_PHYSICAL = ["BOOLEAN", "INT32", "INT64", "INT96", "FLOAT", "DOUBLE", "BYTE_ARRAY", "FIXED_LEN_BYTE_ARRAY"]
_REQUIRED, _OPTIONAL = 0, 1
_NOTHING = list_of(thrift.I32, [])
_NAME = binary(b"")
#: Fields of a schema element.
_NAME_FIELD, _CHILDREN_FIELD = 4, 5


class ExcerptColumn(NamedTuple):
    #: The schema's elements from the top-level field down to the leaf.
    elements: list[Encoded]
    physical: str
    codec: int
    values: int
    #: Headers and bodies, as bytes or buffers.
    pages: list[Any]


@functools.cache
def flat(physical: str, *, optional: bool = False) -> list[Encoded]:
    """The elements of a top-level column of bare values."""
    repetition = i32(_OPTIONAL if optional else _REQUIRED)
    return [struct({1: i32(_PHYSICAL.index(physical)), 3: repetition, _NAME_FIELD: _NAME})]


def with_levels(leaf: LeafColumn, physical: str) -> list[Encoded]:
    """The elements of a column of bare values whose levels are those of `leaf`."""
    repetitions = [2] * leaf.max_repetition + [_OPTIONAL] * (leaf.max_definition - leaf.max_repetition)
    groups = [struct({3: i32(each), _NAME_FIELD: _NAME, _CHILDREN_FIELD: i32(1)}) for each in repetitions]
    return groups + flat(physical)


def open_excerpt(columns: Sequence[ExcerptColumn], rows: int) -> Any:
    return open_reader(pa.BufferReader(file_of(columns, rows)))


def file_of(columns: Sequence[ExcerptColumn], rows: int) -> pa.Buffer:
    """It has one row group."""
    parts, chunks, at = [b"PAR1"], [], 4
    for column in columns:
        size = sum(map(len, column.pages))
        kind, codec = i32(_PHYSICAL.index(column.physical)), i32(column.codec)
        sizes = {5: i64(column.values), 6: i64(size), 7: i64(size), 9: i64(at)}
        chunks.append(struct({2: i64(at), 3: struct({1: kind, 2: _NOTHING, 3: _NOTHING, 4: codec, **sizes})}))
        parts += column.pages
        at += size
    elements = [struct({_NAME_FIELD: _NAME, _CHILDREN_FIELD: i32(len(columns))})]
    elements += [element for column in columns for element in column.elements]
    group = struct({1: list_of(STRUCT, chunks), 2: i64(at), 3: i64(rows)})
    footer = struct({1: i32(2), 2: list_of(STRUCT, elements), 3: i64(rows), 4: list_of(STRUCT, [group])}).data
    return _joined([*parts, footer, len(footer).to_bytes(4, "little"), b"PAR1"])


def _joined(parts: list[Any]) -> pa.Buffer:
    """In the decoders' pool. The system's allocator would keep as much again, for each thread."""
    buffer = pa.allocate_buffer(sum(map(len, parts)), decoding_pool())
    target, at = memoryview(buffer).cast("B"), 0
    for part in parts:
        target[at : at + len(part)] = memoryview(part).cast("B")
        at += len(part)
    return buffer


class GroupBatches:
    """The rows of one row group from its start on, in batches of any sizes."""

    def __init__(self, reader: Any, group: int = 0, leaves: list[int] | None = None) -> None:
        self._reader, self._group, self._leaves = reader, group, leaves
        self._batches: Any = None

    def next(self, rows: int) -> pa.RecordBatch | None:
        if self._batches is None:  # The iterator sets its own batch size on its first step.
            self._batches = self._reader.iter_batches(rows, [self._group], self._leaves, use_threads=False)
        else:
            self._reader.set_batch_size(rows)
        return next(self._batches, None)
