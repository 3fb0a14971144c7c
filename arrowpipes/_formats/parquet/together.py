"""Small row groups of one local file, read whole by one reader. Opening a cursor on one costs more than decoding it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import pyarrow as pa

from ..._storage.store import File
from ..._util import budgets
from . import dictionaries
from .footer import ColumnChunk, Footer, open_reader
from .pages import PLAIN, RLE
from .wanted import Wanted, stored_columns

#: A larger row group repays a cursor of its own, and may have a quicker reader.
GROUP_BYTES = 1 << 20
#: So does one with more rows, if its strings are wanted as ids.
MOST_CODED_ROWS = 4095
#: A larger chunk has its pages weighed, by the row group's own cursor.
_CHUNK_BYTES = 1 << 20


def runs(footer: Footer, groups: Sequence[int], wanted: Wanted) -> Iterator[list[int]]:
    """The groups, in runs that are safe to decode without a look at their pages. Any other group is alone."""
    columns = stored_columns(footer, wanted.names)
    if columns.int96:  # It has a cursor of its own.
        yield from ([group] for group in groups)
        return
    run: list[int] = []
    total = 0
    for group in groups:
        size = sum(map(_worst_bytes, footer.chunks(group, columns.varying)))
        if run and total + size > budgets.STAGE:
            yield run
            run, total = [], 0
        run.append(group)
        total += size
    yield run


def _worst_bytes(chunk: ColumnChunk) -> int:
    if not (0 <= chunk.size <= _CHUNK_BYTES and chunk.values >= 0):
        return budgets.STAGE + 1
    if chunk.leaf.physical == "BYTE_ARRAY" and not chunk.encodings <= {PLAIN, RLE}:
        return chunk.size * (1 + chunk.values)  # Strings that share bytes may each be as long as the chunk.
    return chunk.size + chunk.values * max(chunk.leaf.length, 12)


def read_run(file: File, footer: Footer, groups: list[int], wanted: Wanted) -> list[pa.RecordBatch]:
    """Given several row groups, pyarrow runs their pages together, and damage in one shifts the next one's rows."""
    leaves = stored_columns(footer, wanted.names).leaves
    with file.open() as handle:
        reader = open_reader(handle, metadata=footer.metadata)
        tables = [reader.read_row_group(group, leaves, use_threads=False) for group in groups]
    if list(map(len, tables)) != [footer.metadata.row_group(group).num_rows for group in groups]:
        raise pa.ArrowInvalid("a row group does not have the rows that the footer says")
    return [_coded(batch, wanted) for batch in pa.concat_tables(tables).combine_chunks().to_batches()]


def _coded(batch: pa.RecordBatch, wanted: Wanted) -> pa.RecordBatch:
    if not wanted.dictionaries:
        return batch
    columns = dict(zip(batch.schema.names, batch.columns))
    columns |= {name: dictionaries.coded(columns[name], ids) for name, ids in wanted.dictionaries.items()}
    return pa.record_batch(columns)
