"""A table of a few scattered rows, at little cost a call."""

from __future__ import annotations

from functools import partial

import pyarrow as pa

from ..memory import heap
from ..rows import Frame, Rows
from .dense import MOST_ITEMS, Dense, as_arrow


def table_of(rows: Rows) -> pa.Table:
    """Like `rows.table()`, but a column whose rows have one shape is copied whole, and its offsets are made up."""
    if rows.runs is not None or not len(rows.schema):
        return rows.table()
    chunk, row = rows.located
    columns = []
    for position, (kind, dense) in enumerate(rows.frame.remember("dense columns", partial(_columns, rows.frame))):
        values = None if dense is None else dense.gather(chunk, row, heap)
        if values is None or values.size > MOST_ITEMS:
            columns.append(rows.column(position))
        else:
            columns.append(as_arrow(kind, values.shape, pa.py_buffer(values)))
    return pa.Table.from_arrays(columns, schema=rows.schema)


def _columns(frame: Frame) -> list[tuple[pa.DataType, Dense | None]]:
    return [(field.type, frame.dense(position)) for position, field in enumerate(frame.schema)]
