"""Taking a random run from lists."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from ..._arrow import kinds
from ..._arrow.features import declared_features, declared_shape, with_features, without_features
from ..._arrow.memory import pack_bits
from ..._arrow.per_schema import PerSchema
from ..._arrow.rows import Rows
from ..._columns.sequences.runs import NO_CONSTANTS, Sequences, item_type
from ..._plan import constants
from ..._plan.ranges import offsets_of
from ..._plan.seeds import Key, scramble
from ..lane import PassContext
from .base import Step

STAGE = "arrow_crop"


class Crop(Step):
    resizes = needs_keys = is_random = True

    def __init__(self, columns: list[str], length: int, label: str) -> None:
        self._columns, self._length, self.label = columns, length, label
        self.changed = columns
        self._schemas = PerSchema(self._make_schema)

    def _make_schema(self, schema: pa.Schema) -> pa.Schema:
        for name in self._columns:
            item_type(schema, name, STAGE)
            field = schema.field(name)
            kind, item = kinds.storage_type(field.type), kinds.storage_type(field.type).value_field
            is_fixed = pa.types.is_fixed_size_list(kind)
            cropped = field.with_type(
                pa.list_(item, min(kind.list_size, self._length)) if is_fixed else pa.large_list(item)
            )
            if declared_shape(field):
                cropped = cropped.remove_metadata()
            # A feature of a list may state its length, and must go on naming the classes of its items.
            feature = declared_features(schema).get(name)
            schema = without_features(schema.set(schema.get_field_index(name), cropped), [name])
            if isinstance(feature, dict) and "feature" in feature:
                shape = {"_type": "List", "length": cropped.type.list_size} if is_fixed else {"_type": "LargeList"}
                schema = with_features(
                    schema, declared_features(schema) | {name: {"feature": feature["feature"], **shape}}
                )
        return schema

    def schema(self, schema: pa.Schema | None) -> pa.Schema | None:
        return None if schema is None else self._schemas(schema)

    def window(self, row_bytes: int) -> int:
        return constants.PAD_WINDOW.rows(row_bytes)

    def apply(self, rows: Rows, key: Key, run: PassContext) -> Rows:
        schema = self._schemas(rows.schema)
        if not len(rows):
            return Rows.of(schema.empty_table(), False, str)
        columns = {name: Sequences(rows, name) for name in self._columns}
        lengths = np.max([lists.length for lists in columns.values()], axis=0)
        kept = np.minimum(lengths, self._length)
        draws = scramble(rows.item_keys(), (self.label, run.epoch))
        starts = (draws % (lengths - kept + 1).astype(np.uint64)).astype(np.int64)
        cropped = {}
        for name, lists in columns.items():
            if len(shorter := np.flatnonzero(lists.valid & (lists.length < lengths))):
                raise _unequal(columns, int(shorter[0]), rows)
            cropped[name] = _runs(lists, starts, kept, schema.field(name).type)
        return rows.with_columns(schema, cropped)


def _runs(lists: Sequences, starts: np.ndarray, sizes: np.ndarray, kind: pa.DataType) -> pa.Array:
    """A null row stays null."""
    is_fixed = pa.types.is_fixed_size_list(kind)
    starts = starts * lists.valid
    sizes = np.full(len(sizes), kind.list_size) if is_fixed else sizes * lists.valid
    buffers = [None if lists.valid.all() else pack_bits(lists.valid)]
    if not is_fixed:
        buffers.append(pa.py_buffer(offsets_of(sizes)))
    items = lists.splice(NO_CONSTANTS, np.arange(len(sizes)), starts, sizes)
    return pa.Array.from_buffers(kind, len(sizes), buffers, children=[items])


def _unequal(columns: dict[str, Sequences], row: int, rows: Rows) -> ValueError:
    lengths = {name: int(lists.length[row]) for name, lists in columns.items() if lists.valid[row]}
    return ValueError(
        f"{STAGE} cuts its columns at the same place, but at {rows.origin()(row)} their lengths are {lengths}. Name "
        "only columns that have an item for each step, and crop any other in a call of its own."
    )
