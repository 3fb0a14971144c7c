"""Padding list columns, straight from where the rows lie."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from ..._arrow.features import without_features
from ..._arrow.kinds import list_array
from ..._arrow.memory import arrow_integers
from ..._arrow.rows import Rows
from ..tensors.leaves import PADDED
from .runs import Constants, Sequences, item_type
from .spans import PACKED_PAD, SPANS, Layout
from .targets import IDS, MASKS, Report, TokenRows, mask_marks, pad_values, padding_for, targets_in, with_signed_labels

STAGE = "arrow_pad"


@dataclass(frozen=True)
class Padding:
    values: Mapping[str, Any]
    length: int | None
    multiple_of: int
    left: bool
    #: The side on which a longer row is cut.
    truncate: str | None
    mask: str | None
    #: Whether `arrow_labels` follows. It must be told where the padding lies, and needs masks that fit the ids.
    spans: bool = False

    def rounded(self, length: Any) -> Any:
        return -(-length // self.multiple_of) * self.multiple_of


class Padder:
    def __init__(self, schema: pa.Schema, options: Padding) -> None:
        self._options = options
        values = dict(options.values)
        if options.spans:
            values |= pad_values(None, [name for name in targets_in(schema) if name not in values], "value")
        self._given = schema = with_signed_labels(schema, values)
        items = {name: item_type(schema, name, STAGE) for name in values}
        self._fill = {
            name: Constants([padding_for(schema.field(name), value, "value")]) for name, value in values.items()
        }
        self._targets = [name for name in targets_in(schema) if name in values and IDS in values]
        self._layout = Layout(schema, values[IDS]) if options.spans else None
        if self._layout:
            self._layout.check(STAGE)
        if options.mask in schema.names:
            raise ValueError(f"{STAGE}: mask={options.mask!r} is a column already. Choose another name, or drop it.")
        fields = [self._field(field.name, items[field.name]) if field.name in items else field for field in schema]
        if options.mask:
            fields.append(self._field(options.mask, pa.bool_()))
        for at, field in enumerate(schema):
            if field.name in items and (marks := mask_marks(field)):
                fields[at] = fields[at].with_metadata({PADDED: b"", **marks})
        if self._layout:
            fields.append(SPANS)
        if IDS in values and PACKED_PAD in (marks := schema.field(IDS).metadata or {}):
            at = schema.get_field_index(IDS)
            fields[at] = fields[at].with_metadata({PADDED: b"", PACKED_PAD: marks[PACKED_PAD]})
        self.schema = without_features(pa.schema(fields, schema.metadata), list(items))

    def _field(self, name: str, item: pa.DataType) -> pa.Field:
        length = self._options.length
        kind = pa.large_list(item) if length is None else pa.list_(item, self._options.rounded(length))
        return pa.field(name, kind, metadata={PADDED: b""})

    def pad(self, rows: Rows, bounds: Sequence[int], report: Report) -> Rows:
        """Without a fixed length, the rows between each pair of `bounds` get the length of their longest."""
        options, columns, first = self._options, {}, None
        rows = rows.conform(self._given)
        targets = self._per_token(rows)
        if targets:
            rows = TokenRows(rows, IDS, STAGE).without_nulls(targets)
        for name, fill in self._fill.items():
            sequences = Sequences(rows, name)
            kept, width = self._measure(rows, name, sequences.length, bounds)
            source = self._pairs(np.arange(len(rows)), np.full(len(rows), -1))
            start = sequences.length - kept if options.truncate == "left" else np.zeros_like(kept)
            items = sequences.splice(fill, source, np.repeat(start, 2), self._pairs(kept, width - kept))
            columns[name] = list_array(self.schema.field(name).type, items, width)
            if name == IDS and (targets or self._layout):
                tokens = TokenRows(rows, IDS, STAGE)
                tokens.report_emptied(targets, start, kept, report)
                if self._layout:
                    runs = self._layout.runs(tokens).clipped(start, kept).padded(width - kept, options.left)
                    columns[SPANS.name] = runs.as_column(len(rows))
            first = first or (name, kept, width)
            if options.mask and not np.array_equal(kept, first[1]):
                row = int((kept != first[1]).argmax())
                raise ValueError(
                    f"{STAGE}: one mask can't describe both {first[0]!r} and {name!r}, which have {first[1][row]} and "
                    f"{kept[row]} items at {rows.origin()(row)}. Pad them in two calls, each with its own mask."
                )
        if options.mask and first:
            _, kept, width = first
            real = self._pairs(np.ones(len(rows), bool), np.zeros(len(rows), bool))
            flags = np.repeat(real, self._pairs(kept, width - kept))
            columns[options.mask] = list_array(self.schema.field(options.mask).type, arrow_integers(flags), width)
        return rows.with_columns(self.schema, columns)

    def _per_token(self, rows: Rows) -> list[str]:
        """The padded masks and labels that have an item for each id. A decoder's labels have not."""
        if self._layout or not self._targets:
            return self._targets
        lengths, found = Sequences(rows, IDS).length, []
        for name in self._targets:
            column = Sequences(rows, name)
            fits = column.length == lengths
            if (fits | ~column.valid).all() if name in MASKS else fits.all():
                found.append(name)
        return found

    def _measure(
        self, rows: Rows, name: str, lengths: np.ndarray, bounds: Sequence[int]
    ) -> tuple[np.ndarray, np.ndarray]:
        """How many items each row keeps, and how many it has once padded."""
        options = self._options
        if options.length is None:
            longest = np.maximum.reduceat(lengths, np.asarray(bounds)[:-1])
            return lengths, np.repeat(options.rounded(longest), np.diff(bounds))
        if not options.truncate and lengths.max() > options.length:
            row = int((lengths > options.length).argmax())
            raise ValueError(
                f"{STAGE}: column {name!r} has {lengths[row]} items at {rows.origin()(row)}, more than "
                f"length={options.length}. Raise length, or pass truncate=True."
            )
        return np.minimum(lengths, options.length), np.full(len(rows), options.rounded(options.length))

    def _pairs(self, content: np.ndarray, padding: np.ndarray) -> np.ndarray:
        return np.stack((padding, content) if self._options.left else (content, padding), axis=1).reshape(-1)
