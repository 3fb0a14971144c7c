"""Whether a column is sorted, and how many of its values a shuffled batch holds."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from .. import ArrowPipe, ArrowReader
from .._arrow.kinds import is_text
from .._arrow.memory import arrow_integers
from .._arrow.rows import Rows
from .._flow.nodes.scan import Scan
from .._flow.nodes.shuffle import shuffled
from .._formats.cursor import Cursor, FunctionCursor
from .._sources.base import Derived, Source

BATCH_ROWS, _BATCHES = 256, 4
_LABEL = re.compile(r"(?i)(?<![a-z])(labels?|class|cls|target|y|category|source|lang|language|domain)(?![a-z])")
_MOST_COLUMNS, _LONGEST_LABEL = 4, 64
#: No more values than this are decoded unless the user names the columns.
_MOST_VALUES = 200_000_000
#: A batch with fewer values than this share of a full shuffle's is poorly mixed.
_WELL_MIXED = 0.75


class _RowNumbers(Derived):
    """A source's row numbers. They are shuffled just as its rows would be, and nothing is read."""

    schema = pa.schema({"row": pa.int64()})
    in_place = True

    def take(self, numbers: np.ndarray) -> Rows:
        return Rows.of(pa.table([arrow_integers(numbers)], schema=self.schema), False, str)

    def open(self, block: int) -> Cursor:
        def read(start: int, stop: int) -> list[pa.RecordBatch]:
            numbers = self.starts[block] + np.arange(start, stop)
            return [pa.record_batch([arrow_integers(numbers)], schema=self.schema)]

        return FunctionCursor(read)


def likely_labels(sample: pa.Table) -> list[str]:
    """The columns that are named like labels; if none is, the first that could be one."""
    possible = [name for name, column in zip(sample.schema.names, sample.columns) if _could_be_label(column)]
    return ([name for name in possible if _LABEL.search(name)] or possible)[:_MOST_COLUMNS]


def _could_be_label(column: pa.ChunkedArray) -> bool:
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    if is_text(kind):
        return all(len(value or "") <= _LONGEST_LABEL for value in column.to_pylist())
    return pa.types.is_integer(kind) or pa.types.is_boolean(kind)


def is_costly(source: Source, names: Sequence[str]) -> bool:
    """A row of a Parquet file may cost its whole row group."""
    if source.mapped or source.by_row:
        return False
    largest_blocks = np.sort(source.counts)[-2 * _BATCHES * BATCH_ROWS :]
    return int(largest_blocks.sum()) * len(names) > _MOST_VALUES


def describe_mixing(reader: ArrowReader, scan: Scan, names: list[str], buffer_size: int | None) -> list[dict[str, Any]]:
    """Compares the shuffle's first batches with rows drawn from all over the data."""
    schema, rows = scan.source.schema, scan.length or 0
    for name in names:
        if name not in schema.names:
            raise ValueError(f"--label names {name!r}, but the columns are {schema.names}.")
        if schema.field(name).type.num_fields:
            raise ValueError(f"--label needs one value a row, but {name!r} is {schema.field(name).type}.")
    if not (names and rows):
        return []
    batch_rows = min(BATCH_ROWS, rows)
    count = min(_BATCHES, rows // batch_rows) * batch_rows
    node = shuffled(Scan(_RowNumbers(scan.source)), buffer_size, None, 0)
    numbers: ArrowPipe[pa.Table] = ArrowPipe(replace(reader._program, node=node))
    first = next(iter(numbers.arrow_batch(count)))["row"].to_numpy()
    drawn = np.random.default_rng(0).choice(rows, count, replace=False)
    table = scan.source.select(names).take(np.concatenate([first, drawn])).table()

    described = []
    for name in names:
        values = [None if value != value else value for value in table[name].to_pylist()]  # NaN is missing too
        in_batch, at_best = _distinct(values[:count], batch_rows), _distinct(values[count:], batch_rows)
        described.append(
            {
                "name": name,
                "order": _order([values[count + index] for index in np.argsort(drawn)]),
                "batch_rows": batch_rows,
                "values_in_a_batch": in_batch,
                "values_after_full_shuffle": at_best,
                "well_mixed": in_batch >= _WELL_MIXED * at_best,
            }
        )
    return described


def _distinct(values: list[Any], batch_rows: int) -> int:
    """The mean over batches."""
    counts = [len(set(values[start : start + batch_rows])) for start in range(0, len(values), batch_rows)]
    return round(sum(counts) / len(counts))


def _order(values: list[Any]) -> str:
    """Of values in the order of their rows."""
    present = [value for value in values if value is not None]
    counts = Counter(present)
    if len(counts) < 2:
        return "one value" if counts else "no values"
    if present in (sorted(present), sorted(present, reverse=True)):
        return "sorted"
    changes = sum(one != following for one, following in pairwise(present))
    changes_by_chance = len(present) - sum(count * count for count in counts.values()) / len(present)
    return "in runs" if changes < 0.75 * changes_by_chance - 2 else "not sorted"
