"""Reading one block of an Arrow IPC file or stream."""

from __future__ import annotations

from bisect import bisect_right
from collections import deque
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa

from ..._storage.store import File
from ..._util.memory_map import map_private
from ..cursor import Cursor
from ..entry import Entry
from .checks import check_message
from .index import read_feather_v1
from .messages import Message, readable_schema, schema_message
from .watch import note_map

ByteSpan = tuple[int, int]


class IpcCursor(Cursor):
    """Each cursor maps or fetches the block afresh, so no consumer sees another's writes."""

    def __init__(self, file: File, entry: Entry, block: int, positions: list[int] | None) -> None:
        self._file, self._entry, self._positions = file, entry, positions
        self._decoded: dict[int, pa.RecordBatch] = {}
        self._data: Any = None
        if entry.format == "feather-v1":
            table = read_feather_v1(file)
            self._decoded = dict(enumerate((table if positions is None else table.select(positions)).to_batches()))
            self._ends = [table.num_rows]
            return
        layout = entry.layout
        self._batches = layout["batches"][layout["blocks"][block] : layout["blocks"][block + 1]].tolist()
        self._ends = list(accumulate(rows for _, _, rows in self._batches))
        self._origin, stop = self._batches[0][0], self._batches[-1][1]
        plain = layout["plain"][0]
        spans = [] if plain else [tuple(layout["schema"].tolist()), *_dictionaries(entry, self._origin)]
        if file.store.local:
            *preamble, self._data = _map(file.path, spans, (self._origin, stop))
            note_map(file)
        else:
            *preamble, self._data = self._fetch(file, spans, (self._origin, stop))
        self._stream: Any = None
        if not plain:
            as_message = schema_message if entry.format == "arrow" else readable_schema
            preamble[0] = as_message(preamble[0].to_pybytes())
            for dictionary in preamble[1:]:
                check_message(file, dictionary)
            self._feed = _Feed(preamble)
            options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=positions)
            self._stream = pa.ipc.open_stream(pa.PythonFile(self._feed, "r"), options=options)

    def _fetch(self, file: File, spans: list[ByteSpan], block: ByteSpan) -> list[pa.Buffer]:
        wanted = [block]
        if self._positions is not None and len(self._batches) == 1:
            with file.open() as handle:
                message = Message(handle, block[0], file.size)
            columns = message.column_buffers(self._entry.schema)
            wanted = [(block[0], message.body)]
            for buffers in (columns[position] for position in self._positions):
                if len(buffers := buffers[buffers[:, 1] > 0]):
                    wanted.append((int(buffers[:, 0].min()), int(buffers.sum(axis=1).max())))
        data = np.zeros(block[1] - block[0], np.uint8)  # The pages of columns left out are never touched.
        with file.open(sorted(spans + wanted)) as handle:
            preamble = [pa.py_buffer(bytearray(handle.read_at(stop - start, start))) for start, stop in spans]
            for start, stop in sorted(wanted):
                data[start - block[0] : stop - block[0]] = np.frombuffer(handle.read_at(stop - start, start), np.uint8)
        return [*preamble, pa.py_buffer(data)]

    def read(self, start: int, stop: int) -> list[pa.RecordBatch]:
        parts = []
        while start < stop:
            index = bisect_right(self._ends, start)
            batch = self._decoded.get(index)
            if batch is None:
                batch = self._decode(index)
                self._decoded = {index: batch}
            end = self._ends[index]
            rows, whole = min(stop, end) - start, batch.num_rows
            parts.append(batch if rows == whole else batch.slice(start - end + whole, rows))
            start += rows
        return parts

    def _decode(self, index: int) -> pa.RecordBatch:
        start, stop, rows = self._batches[index]
        data = self._data.slice(start - self._origin, stop - start)
        if self._stream is None:
            batch = pa.ipc.read_record_batch(pa.ipc.read_message(data), self._entry.schema)
            if self._positions is not None:
                batch = batch.select(self._positions)
        else:
            if not self._entry.mapped:
                check_message(self._file, data)
            self._feed.add(data)
            batch = self._stream.read_next_batch()
        batch.validate()
        if batch.num_rows != rows:
            raise pa.ArrowInvalid(f"a record batch has {batch.num_rows} rows where the index has {rows}")
        return batch

    def close(self) -> None:
        self._decoded, self._data, self._stream = {}, None, None


class _Feed:
    """Hands chosen messages to a stream reader, without copying them."""

    closed = False

    def __init__(self, messages: list[Any]) -> None:
        self._pending = deque(memoryview(message) for message in messages)

    def add(self, message: pa.Buffer) -> None:
        self._pending.append(memoryview(message))

    def read(self, size: int) -> Any:
        if not self._pending or not size:
            return b""
        head = self._pending.popleft()
        if size < len(head):
            self._pending.appendleft(head[size:])
        return head[:size]

    def close(self) -> None:
        self._pending.clear()


def _dictionaries(entry: Entry, before: int) -> list[ByteSpan]:
    """The dictionary messages in force at a byte position: each id's latest version and the deltas after it."""
    found = entry.layout["dictionaries"]
    if entry.format == "arrow-stream":
        found = found[: np.searchsorted(found[:, 0], before)]
    keep = np.ones(len(found), bool)
    for identifier in np.unique(found[:, 2]):
        own = found[:, 2] == identifier
        latest = np.flatnonzero(own & (found[:, 3] == 0)).max(initial=0)
        keep[:latest] &= ~own[:latest]
    return [(start, stop) for start, stop in found[keep, :2].tolist()]


def _map(path: str, spans: list[ByteSpan], block: ByteSpan) -> list[pa.Buffer]:
    """Private views of a file, all through one map."""
    spans = [*spans, block]
    origin = min(start for start, _ in spans)
    data = map_private(path, origin, max(stop for _, stop in spans))
    return [data.slice(start - origin, stop - start) for start, stop in spans]
