"""Taking a random run from lists."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from ..._arrow import kinds
from ..._arrow.features import declared_features, declared_shape, with_features, without_features
from ..._arrow.per_schema import PerSchema
from ..._arrow.rows import Rows
from ..._columns.sequences.runs import NO_CONSTANTS, Sequences, item_type
from ..._plan import constants
from ..._plan.seeds import Key, scramble
from ..lane import PassContext
from .base import Step

STAGE = "arrow_crop"


class Crop(Step):
    """Cuts the lists of `columns` to `length` items, from one random start in each row."""

    resizes = needs_keys = is_random = True

    def __init__(self, columns: list[str], length: int, label: str) -> None:
        self._columns = columns
        self._length = length
        self.label = label
        self.changed = columns
        self._schemas = PerSchema(self._make_schema)

    def _make_schema(self, schema: pa.Schema) -> pa.Schema:
        for name in self._columns:
            item_type(schema, name, STAGE)
            field = schema.field(name)
            kind = kinds.storage_type(field.type)
            if pa.types.is_fixed_size_list(kind):
                length = min(kind.list_size, self._length)
                cropped = field.with_type(pa.list_(kind.value_field, length))
                shape = {"_type": "List", "length": length}
            else:
                cropped = field.with_type(pa.large_list(kind.value_field))
                shape = {"_type": "LargeList"}
            if declared_shape(field):
                cropped = cropped.remove_metadata()
            # A feature of a list may state its length, and must go on naming the classes of its items.
            feature = declared_features(schema).get(name)
            schema = without_features(schema.set(schema.get_field_index(name), cropped), [name])
            if isinstance(feature, dict) and "feature" in feature:
                features = declared_features(schema) | {name: {"feature": feature["feature"], **shape}}
                schema = with_features(schema, features)
        return schema

    def schema(self, schema: pa.Schema) -> pa.Schema:
        return self._schemas(schema)

    def window(self, row_bytes: int) -> int:
        return constants.PAD_WINDOW.rows(row_bytes)

    def apply(self, rows: Rows, key: Key, run: PassContext) -> Rows:
        schema = self._schemas(rows.schema)
        if not len(rows):
            return Rows.of(schema.empty_table())
        columns = {name: Sequences(rows, name) for name in self._columns}
        lengths = np.max([lists.length for lists in columns.values()], axis=0)
        kept = np.minimum(lengths, self._length)
        draws = scramble(rows.item_keys(), (self.label, run.epoch))
        starts = (draws % (lengths - kept + 1).astype(np.uint64)).astype(np.int64)
        cropped = {}
        for name, lists in columns.items():
            is_shorter = lists.valid & (lists.length < lengths)
            if is_shorter.any():
                raise _unequal(columns, int(is_shorter.argmax()), rows)
            cropped[name] = _runs(lists, starts, kept, schema.field(name).type)
        return rows.with_columns(schema, cropped)


def _runs(lists: Sequences, starts: np.ndarray, sizes: np.ndarray, kind: pa.DataType) -> pa.Array:
    """A null row stays null."""
    if pa.types.is_fixed_size_list(kind):
        sizes = np.full(len(sizes), kind.list_size)
    else:
        sizes = sizes * lists.valid
    items = lists.splice(NO_CONSTANTS, np.arange(len(sizes)), starts * lists.valid, sizes)
    return kinds.list_array(kind, items, sizes, lists.valid)


def _unequal(columns: dict[str, Sequences], row: int, rows: Rows) -> ValueError:
    lengths = {name: int(lists.length[row]) for name, lists in columns.items() if lists.valid[row]}
    return ValueError(
        f"{STAGE} cuts its columns at the same place, but at {rows.origin()(row)} their lengths are {lengths}. Name "
        "only columns that have an item for each step, and crop any other in a call of its own."
    )
