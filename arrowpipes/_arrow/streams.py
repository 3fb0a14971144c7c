"""Tables as the bytes of an Arrow IPC stream. Unlike a pickle, those hold only a slice's own rows."""

from __future__ import annotations

import pyarrow as pa


def as_stream(rows: pa.Table | pa.RecordBatch) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, rows.schema) as writer:
        writer.write(rows)
    return sink.getvalue()


def from_stream(stream: pa.Buffer) -> pa.Table:
    return pa.ipc.open_stream(stream).read_all()
