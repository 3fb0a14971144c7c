"""Tables as the rows that TRL gets from a `Dataset`."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from .._arrow import kinds
from .._arrow.memory import heap
from .._arrow.rows import Rows
from .._arrow.written import as_written
from .._columns.sequences.labels import too_long_to_cut
from .._columns.sequences.spans import SEQ_LENGTHS, Layout
from .._columns.sequences.targets import IDS, IGNORED, LABELS, LOSS_MASK, TokenRows, targets_in
from .._columns.tensors.converter import Converter
from .._columns.tensors.leaves import holds_numbers
from .._columns.tensors.options import TensorOptions
from .._plan.ranges import expand, offsets_of

STAGE = "TrainerMixin"
#: The columns in which TRL looks for pictures.
_IMAGES = ("image", "images")
Row = dict[str, Any]


def python_rows(rows: Rows) -> list[Row]:
    table = rows.table()
    columns = [
        _images(table.select([name])) if name in _IMAGES else as_written(table[name]) for name in table.schema.names
    ]
    return [dict(zip(table.schema.names, values)) for values in zip(*columns)]


def _images(table: pa.Table) -> list[Any]:
    """Files become Pillow's images, and what `arrow_decode` made becomes tensors."""
    (field,) = table.schema
    if not holds_numbers(field.type):
        return list(map(_opened, as_written(table[0])))
    converted = Converter(TensorOptions(ragged="list")).convert(Rows.of(table, False, str), heap)
    return [row[field.name] for row in converted.rows(0, len(table))]


def _opened(value: Any) -> Any:
    import datasets

    if isinstance(value, list):
        return list(map(_opened, value))
    if isinstance(value, bytes):
        value = {"bytes": value}
    if isinstance(value, dict):
        return datasets.Image().decode_example({"bytes": None, "path": None} | value)
    return value


def token_rows(rows: Rows, max_length: int | None) -> list[Row]:
    """In the terms of `SFTTrainer`: no padding, `labels` for a `loss_mask`, and `seq_lengths` for packed rows."""
    layout, targets, tokens = Layout(rows.schema), targets_in(rows.schema), TokenRows(rows, IDS, STAGE)
    runs = layout.runs(tokens).documents()
    columns = {IDS: tokens.ids()}
    if LOSS_MASK in targets:
        labels = tokens.target(LABELS) if LABELS in targets else columns[IDS]
        columns[LABELS] = np.where(tokens.trained(targets), labels.astype(np.int64), IGNORED)
    else:
        columns |= {name: tokens.target(name) for name in targets}
    real, lengths = expand(offsets_of(tokens.lengths)[runs.row] + runs.start, runs.size), runs.lengths(len(rows))
    lists = {name: _cut(values[real], lengths) for name, values in columns.items()}

    documents = np.bincount(runs.row, minlength=len(rows))
    if documents.max(initial=0) > 1 or SEQ_LENGTHS in layout.columns:
        if max_length and (lengths[documents > 1] > max_length).any():
            raise ValueError(too_long_to_cut(int(lengths.max()), max_length))
        lists[SEQ_LENGTHS] = _cut(runs.size, documents)
    others = [at for at, name in enumerate(rows.schema.names) if name not in (IDS, *targets, *layout.columns)]
    made = [dict(zip(lists, values)) for values in zip(*lists.values())]
    if not others:
        return made
    rest = python_rows(rows.select(others, pa.schema(map(rows.schema.field, others))))
    return [row | more for row, more in zip(made, rest)]


def has_ids(schema: pa.Schema) -> bool:
    return IDS in schema.names and kinds.is_any_list(kinds.storage_type(schema.field(IDS).type))


def _cut(values: np.ndarray, lengths: np.ndarray) -> list[list[int]]:
    items = values.astype(np.int64).tolist()
    return [items[start:stop] for start, stop in pairwise(offsets_of(lengths).tolist())]
