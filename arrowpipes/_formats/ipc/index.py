"""Indexing Arrow IPC files and streams, and Feather.

An entry's layout holds `schema` (start, stop), `batches` (start, stop, rows), `dictionaries` (start, stop, id, is a
delta), `blocks` (each block's first batch, then the batch count) and `plain` (whether a batch can be read by itself).
It may hold `nulls`, as `_formats/nulls.py` describes.
"""

from __future__ import annotations

import struct
import sys
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from ..._arrow.digests import digest, sample_ranges
from ..._storage.store import File
from ..._util.memory_map import map_private
from ..entry import Entry, damaged, truncated
from ..nulls import null_numbers
from .checks import check_expansion
from .messages import DICTIONARY, RECORD_BATCH, SCHEMA, Flatbuffer, Message, readable_schema, schema_message

# Smaller batches share a block, and so a memory map: a process may hold only about 65,000 maps.
# The order of rows depends on it.
_MIN_BLOCK_BYTES = 256 << 10


def index_ipc(file: File, format: str) -> Entry:
    try:
        return _index_file(file) if format == "arrow" else _index_stream(file)
    except EOFError:
        raise truncated(file, "it ends inside an Arrow message") from None
    except (struct.error, ValueError, OverflowError) as error:
        raise damaged(file.name, error) from None


def _index_file(file: File) -> Entry:
    tail = file.read(max(0, file.size - 10), file.size)
    if file.size < 18 or not tail.endswith(b"ARROW1"):
        raise truncated(file, "it starts as an Arrow file but has no footer")
    span = file.size - 10 - int.from_bytes(tail[:4], "little"), file.size - 10
    if span[0] < 8:
        raise ValueError("its footer claims to be longer than the file")
    footer = Flatbuffer(file.read(*span))
    schema = pa.ipc.open_stream(schema_message(footer.data)).schema
    places = np.concatenate([footer.vector(2, 3), footer.vector(3, 3)]).tolist()
    with file.open(sorted((start, start + (length & 0x7FFFFFFF)) for start, length, _ in places)) as handle:
        messages = (Message(handle, start, file.size) for start, _, _ in places)
        return _entry(file, "arrow", schema, footer.table(1), span, messages)


def _index_stream(file: File) -> Entry:
    with file.open() as handle:
        first = Message(handle, 0, file.size)
        if first.kind != SCHEMA:
            raise ValueError("it does not start with a schema")

        def messages() -> Iterator[Message]:
            message = first
            while message.stop < file.size:
                message = Message(handle, message.stop, file.size)
                if not message.kind:
                    break
                yield message
            if handle.read_at(min(8, file.size - message.stop), message.stop).strip(b"\0"):
                raise ValueError("more data follows the end of its stream, as if two files had been joined")

        schema = pa.ipc.open_stream(readable_schema(handle.read_at(first.stop, 0))).schema
        return _entry(file, "arrow-stream", schema, first.header, (0, first.stop), messages())


def _entry(
    file: File, format: str, schema: pa.Schema, raw: Flatbuffer, span: tuple[int, int], messages: Iterator[Message]
) -> Entry:
    batches: list[tuple[int, int, int]] = []
    blocks: list[int] = []
    dictionaries, compressed, body_bytes, largest = [], False, 0, None
    has_nulls = np.zeros(1, bool)
    for message in messages:
        if message.kind == DICTIONARY:
            dictionaries.append(
                (message.start, message.stop, message.header.number(0, "<q"), message.header.number(2, "B"))
            )
        elif message.kind != RECORD_BATCH or message.rows < 0:
            raise ValueError(f"the message at byte {message.start} is not a record batch")
        else:
            if (
                not batches
                or batches[-1][1] != message.start
                or (message.stop - batches[blocks[-1]][0] > _MIN_BLOCK_BYTES)
            ):
                blocks.append(len(batches))
            batches.append((message.start, message.stop, message.rows))
            compressed |= message.compressed
            has_nulls = has_nulls | (message.null_counts > 0)
            body_bytes += message.stop - message.body
            if largest is None or message.stop - message.body > largest.stop - largest.body:
                largest = message
    layout = {
        "schema": np.array(span, np.int64),
        "batches": np.array(batches, np.int64).reshape(-1, 3),
        "dictionaries": np.array(dictionaries, np.int64).reshape(-1, 4),
        "blocks": np.array([*blocks, len(batches)], np.int64),
    }
    if has_nulls.any():
        layout["nulls"] = null_numbers(schema, has_nulls)
    in_place = not compressed and raw.number(0, "<h") == (sys.byteorder == "big")
    layout["plain"] = np.array([in_place and not dictionaries], np.int64)
    counts = np.diff(np.concatenate([[0], layout["batches"][:, 2].cumsum()])[layout["blocks"]])
    sizes = np.zeros(len(schema), np.int64)
    if largest is not None and body_bytes:
        stored, decoded = largest.stop - largest.body, _decoded(file, largest, schema)
        check_expansion(file, stored, sum(decoded))
        sizes = np.array([size * body_bytes // stored for size in decoded], np.int64)
    content = digest(file.size, layout["batches"], *sample_bytes(file))
    return Entry(format, schema, counts, sizes, sizes // max(1, len(counts)), content, in_place, layout)


def _decoded(file: File, message: Message, schema: pa.Schema) -> list[int]:
    """The decoded size of each column of one record batch."""
    columns = [buffers[buffers[:, 1] > 0].tolist() for buffers in message.column_buffers(schema)]
    if any(not message.body <= at <= message.stop - length for column in columns for at, length in column):
        raise ValueError(f"a buffer of the record batch at byte {message.start} lies outside it")
    if not message.compressed:
        return [sum(length for _, length in column) for column in columns]
    # A compressed buffer starts with its decoded length, or with -1 if it was left as it is.
    with file.open(sorted((at, at + 8) for column in columns for at, _ in column)) as handle:
        return [
            sum(max(length - 8, struct.unpack("<q", handle.read_at(8, at))[0]) for at, length in column)
            for column in columns
        ]


def sample_bytes(file: File) -> list[bytes]:
    ranges = sample_ranges(file.size)
    with file.open(ranges) as handle:
        return [handle.read_at(stop - start, start) for start, stop in ranges]


def read_feather_v1(file: File) -> pa.Table:
    from pyarrow import feather

    data: Any = map_private(file.path) if file.store.local else bytearray(file.read(0, file.size))
    # The format is deprecated; the files remain. `catch_warnings` on one of our threads could undo the user's filters.
    warnings.filterwarnings("ignore", message=".*[Ff]eather", module=__name__)
    return feather.read_table(pa.BufferReader(data), use_threads=False)


def index_feather_v1(file: File) -> Entry:
    if file.size < 12 or file.read(file.size - 4, file.size) != b"FEA1":
        raise truncated(file, "it starts as Feather but has no footer")
    table = read_feather_v1(file)
    sizes = np.array([column.nbytes for column in table.columns], np.int64)
    counts = np.array([table.num_rows], np.int64)
    return Entry("feather-v1", table.schema, counts, sizes, sizes, digest(file.size, *sample_bytes(file)), True, {})
