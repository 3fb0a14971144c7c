"""The columns that say which tokens are trained on, and how they are filled where ids are padded or marked."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from ..._arrow import kinds
from ..._arrow.memory import arrow_integers, unpack_bits
from ..._arrow.rows import Rows
from ..._plan.ranges import offsets_of
from .pairs import TOKEN_TYPES
from .runs import Sequences, by_column, constant, lists_of

IGNORED = -100
IDS, LABELS, LOSS_MASK = "input_ids", "labels", "loss_mask"
POSITIONS, ATTENTION, SEGMENTS = "position_ids", "attention_mask", "segment_ids"
#: Ours, and the two of TRL.
MASKS = (LOSS_MASK, "completion_mask", "assistant_masks")
TARGETS = (LABELS, *MASKS)
#: Field metadata of a mask that has another name than these: the name of its ids.
MASK_OF = b"arrowpipes:mask-of"
_NOT_TOKENS = (*MASKS, ATTENTION, SEGMENTS, POSITIONS, TOKEN_TYPES)

#: Is told how many rows were left with nothing to learn, and about the first of them.
Report = Callable[[int, str], None]


def list_items(schema: pa.Schema, name: str) -> pa.DataType | None:
    """The type of a column's items; None if there is no such column of lists."""
    if name not in schema.names:
        return None
    kind = kinds.storage_type(schema.field(name).type)
    return kind.value_type if kinds.is_any_list(kind) else None


def targets_in(schema: pa.Schema) -> list[str]:
    """A `labels` that is not a list of integers is something else, such as a row's class."""
    masks = [name for name in MASKS if list_items(schema, name) is not None]
    labels = list_items(schema, LABELS)
    return [LABELS, *masks] if labels is not None and pa.types.is_integer(labels) else masks


def mask_marks(field: pa.Field) -> dict[bytes, bytes]:
    """What a stage that remakes the field must keep of its metadata."""
    return {key: value for key, value in (field.metadata or {}).items() if key == MASK_OF}


def other_masks(schema: pa.Schema) -> list[str]:
    """The masks of `input_ids` that `arrow_tokenize` gave another name. The ids may have been renamed since."""
    marked = [field for field in schema if mask_marks(field) and field.name not in MASKS]
    ids_of = {field.name: field.metadata[MASK_OF].decode() for field in marked}
    if own := [name for name, ids in ids_of.items() if ids == IDS]:
        return own
    return [] if targets_in(schema) else [name for name, ids in ids_of.items() if ids not in schema.names]


def pad_values(given: Any, names: Sequence[str], option: str) -> dict[str, Any]:
    """What each column is padded with. None leaves it to `padding_for`, which knows the column's type."""
    defaults: dict[str, Any] = {name: None if name == LABELS else 0 for name in names}
    if given is None:
        return defaults
    values = by_column(given, names, defaults, option)
    has_tokens = any(name != LABELS and name not in _NOT_TOKENS for name in names)
    if isinstance(given, Mapping) or not has_tokens:
        return values
    # One value is that of the tokens. As a label it would be learnt, and as a mask it would be true.
    could_be_token = isinstance(given, (int, np.integer)) and given >= 0
    spared = TARGETS if could_be_token else MASKS
    return values | {name: defaults[name] for name in names if name in (*spared, ATTENTION, SEGMENTS, TOKEN_TYPES)}


def padding_for(field: pa.Field, value: Any, option: str) -> pa.Array:
    if value is None:
        value = IGNORED if pa.types.is_integer(kinds.storage_type(field.type).value_type) else 0
    return constant(field, value, option)


def with_signed_labels(schema: pa.Schema, values: Mapping[str, Any]) -> pa.Schema:
    """Unsigned labels can't hold their padding. `values` are those of `pad_values`."""
    item = list_items(schema, LABELS)
    if item is None or not pa.types.is_unsigned_integer(item) or values.get(LABELS, 0) is not None:
        return schema
    return schema.set(schema.get_field_index(LABELS), pa.field(LABELS, pa.large_list(pa.int64())))


def numbers_of(rows: Rows, name: str, items: pa.Array, lengths: np.ndarray, stage: str) -> np.ndarray:
    """`items` are the column's, with so many for each row. The result may be their own memory."""
    if (valid := kinds.validity(items)) is not None:
        row = int(np.searchsorted(offsets_of(lengths), valid.argmin(), "right")) - 1
        raise ValueError(f"{stage}: column {name!r} has a null item at {rows.origin()(row)}. Fill it, or drop the row.")
    if not len(items):
        return np.zeros(0, np.int64)
    dtype = kinds.stored_as(items.type)
    return unpack_bits(items.buffers()[1], items.offset, len(items)) if dtype is None else kinds.numbers(items, dtype)


class TokenRows:
    """Some rows' ids, and the columns that have an item for each id."""

    def __init__(self, rows: Rows, ids: str, stage: str) -> None:
        self.rows, self.name, self.stage = rows, ids, stage
        self.sequences = Sequences(rows, ids)
        self.lengths = self.sequences.length

    def ids(self) -> np.ndarray:
        return numbers_of(self.rows, self.name, self.sequences.whole(), self.lengths, self.stage)

    def aligned(self, name: str) -> Sequences:
        """A column in which each row is as long as its ids, or null."""
        if name == self.name:
            return self.sequences
        sequences = Sequences(self.rows, name)
        if (differs := (sequences.length != self.lengths) & sequences.valid).any():
            row = int(differs.argmax())
            raise ValueError(
                f"{self.stage}: at {self.rows.origin()(row)}, {self.name!r} has {self.lengths[row]} items and {name!r} "
                f"has {sequences.length[row]}. It must have one for each token, so change them together, or drop it."
            )
        return sequences

    def values(self, name: str, default: Callable[[], np.ndarray] | None = None) -> np.ndarray:
        """A column's items, end to end. A null row gets its part of `default()`, or else ones."""
        sequences = self.aligned(name)
        stored = numbers_of(self.rows, name, sequences.whole(), sequences.length, self.stage)
        if sequences.valid.all():
            return stored
        values = default().astype(np.int64) if default else np.ones(self.lengths.sum(), np.int64)
        values[np.repeat(sequences.valid, self.lengths)] = stored
        return values

    def target(self, name: str) -> np.ndarray:
        """Where a row has no mask or no labels, as plain text among chats, all its tokens count."""
        return self.values(name, self.ids if name == LABELS else None)

    def trained(self, targets: Sequence[str]) -> np.ndarray:
        """Whether each token counts in the loss."""
        counts = np.ones(self.lengths.sum(), bool)
        for name in targets:
            counts &= self.target(name) != (IGNORED if name == LABELS else 0)
        return counts

    def without_nulls(self, targets: Sequence[str]) -> Rows:
        columns, schema = {}, self.rows.schema
        for name in targets:
            if not self.aligned(name).valid.all():
                items = arrow_integers(self.target(name).astype(np.int64)).cast(list_items(schema, name))
                columns[name] = lists_of(items, self.lengths)
        return with_columns(self.rows, columns)

    def report_emptied(self, targets: Sequence[str], start: np.ndarray, size: np.ndarray, report: Report) -> None:
        """Of each row, only `size` tokens from `start` on are kept."""
        if not targets or (size == self.lengths).all():
            return
        before, offsets = offsets_of(self.trained(targets).astype(np.int64)), offsets_of(self.lengths)
        first = offsets[:-1] + start
        emptied = np.flatnonzero((np.diff(before[offsets]) > 0) & (before[first + size] == before[first]))
        if len(emptied):
            row = int(emptied[0])
            report(
                len(emptied),
                f"{self.stage}: cut to {size[row]} tokens, {self.rows.origin()(row)} has none left that is trained on.",
            )


def with_columns(rows: Rows, columns: dict[str, pa.Array]) -> Rows:
    """The rows with other values, perhaps of another type, in some columns."""
    if not columns:
        return rows
    fields = [field.with_type(columns[field.name].type) if field.name in columns else field for field in rows.schema]
    return rows.with_columns(pa.schema(fields), columns)
