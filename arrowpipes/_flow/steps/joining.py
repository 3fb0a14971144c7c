"""Adding the columns of other rows, which are found by key."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ..._arrow.class_names import class_names
from ..._arrow.features import declared_features, with_features
from ..._arrow.per_schema import PerSchema
from ..._arrow.rows import Rows
from ..._columns.sequences.runs import find_column
from ..._plan import constants
from ..._plan.seeds import Key
from ..._sources.base import Source
from ..._sources.views.values import check_groups, code_space, comparable, plain_type
from ..lane import PassContext
from ..lookup import NO_ROW, Lookup, key_as_text
from .base import Step

STAGE = "arrow_join"


class _JoinPlan(NamedTuple):
    """What a join makes of one schema."""

    schema: pa.Schema
    #: For a key whose class labels are numbered otherwise on the other side: each label's number there, or null.
    numbers: dict[str, pa.Array]
    #: For a key that the other side counts in another unit: its type there.
    types: dict[str, pa.DataType]


class Join(Step):
    """`keys` maps the pipe's columns to the other side's, and `added` the other side's to their new names."""

    resizes = True

    def __init__(
        self, other: Lookup, keys: dict[str, str], added: dict[str, str], may_miss: bool, nulls: list[Any], label: str
    ) -> None:
        self._keys = keys
        self._added = added
        self._may_miss = may_miss
        self.label = label
        self._lookup = other
        #: Those that the added columns are known to have, as `_flow/nulls.py` lists them.
        self.nulls = nulls
        self.tells_changes = other.source.tells_changes
        self._other_revision = other.source.revision
        self._other_bytes = other.source.gathered_bytes
        self._plan = PerSchema(self._make_plan)

    @property
    def revision(self) -> str:
        return self.label + self._other_revision

    @property
    def other(self) -> Source:
        return self._lookup.source

    def _make_plan(self, schema: pa.Schema) -> _JoinPlan:
        other = self._lookup.schema
        numbers = {}
        types = {}
        for name, theirs in self._keys.items():
            field = schema.field(find_column(schema, name, STAGE))
            check_groups(field, STAGE, "on")
            kind = plain_type(field.type)
            their_kind = plain_type(other.field(theirs).type)
            if code_space(kind) != code_space(their_kind):
                if _quantity(kind) != _quantity(their_kind):
                    raise TypeError(
                        f"{STAGE} can't compare {name!r}, which is {kind}, with the other side's {theirs!r}, which "
                        f"is {their_kind}. Give one of them the other's type, with its reader's schema=."
                    )
                types[name] = their_kind
            classes = class_names(schema).get((name,))
            their_classes = class_names(other).get((theirs,))
            if classes and their_classes and classes != their_classes:
                known = {each: number for number, each in enumerate(their_classes)}
                numbers[name] = pa.array(map(known.get, classes), pa.int64())
        features = declared_features(schema)
        their_features = declared_features(other)
        for theirs, name in self._added.items():
            if name in schema.names:
                raise ValueError(
                    f"{STAGE} would give two columns named {name!r}. List the columns to add with columns=, or rename "
                    f"it, as in columns={{{theirs!r}: 'other_{theirs}'}}."
                )
            field = other.field(theirs)
            schema = schema.append(field.with_name(name).with_nullable(field.nullable or self._may_miss))
            if theirs in their_features:
                features[name] = their_features[theirs]
        return _JoinPlan(with_features(schema, features), numbers, types)

    def schema(self, schema: pa.Schema) -> pa.Schema:
        return self._plan(schema).schema

    def window(self, row_bytes: int) -> int:
        return constants.PAD_WINDOW.rows(row_bytes + self._other_bytes)

    def apply(self, rows: Rows, key: Key, run: PassContext) -> Rows:
        schema, numbers, types = self._plan(rows.schema)
        if not len(rows):
            return Rows.of(schema.empty_table())
        rows = rows.compact()
        keys = {name: rows.named(name) for name in self._keys}
        found = self._lookup.find(
            [_converted(_renumbered(column, numbers.get(name)), types.get(name)) for name, column in keys.items()]
        )
        is_found = found != NO_ROW
        if not (self._may_miss or is_found.all()):
            row = int(is_found.argmin())
            missing = key_as_text({name: column[row].as_py() for name, column in keys.items()})
            raise ValueError(
                f"{STAGE} has no row for {missing}, the key at {rows.origin()(row)}. To give such rows nulls, pass "
                'missing="null".'
            )
        parts = [self._lookup.take(found[is_found])] if is_found.any() else []
        if not is_found.all():
            nulls = [pa.nulls(1, field.type) for field in self._lookup.schema]
            parts.append(Rows.of(pa.Table.from_arrays(nulls, schema=self._lookup.schema)))
        # Taken by number, the rows are always copied, so no consumer can write to the other side.
        matches = Rows.concat(parts).take(np.where(is_found, is_found.cumsum() - 1, is_found.sum()))
        added = {name: matches.named(theirs, run.allocate) for theirs, name in self._added.items()}
        return rows.with_columns(schema, added)


def _quantity(kind: pa.DataType) -> str:
    """Types with the same answer differ only in their unit and range."""
    if pa.types.is_timestamp(kind):
        return "instant" if kind.tz else "local time"
    if pa.types.is_integer(kind) or pa.types.is_decimal(kind):
        return "exact number"
    return next((name for name in ("date", "time", "duration") if str(kind).startswith(name)), str(kind))


def _converted(keys: pa.ChunkedArray, kind: pa.DataType | None) -> pa.ChunkedArray:
    """A key that the type can't hold exactly becomes null."""
    if kind is None:
        return keys
    import pyarrow.compute as pc

    values = comparable(keys)
    if not pa.types.is_temporal(kind):  # Arrow casts integers only to decimals that hold them all
        values = values.cast(pa.decimal256(76, max(0, getattr(values.type, "scale", 0))))
    converted = values.cast(kind, safe=False)
    is_exact = pc.equal(converted.cast(values.type, safe=False), values)
    return pa.chunked_array([pc.if_else(is_exact, converted, None)])


def _renumbered(labels: pa.ChunkedArray, numbers: pa.Array | None) -> pa.ChunkedArray:
    """A label that names no class becomes null."""
    if numbers is None:
        return labels
    import pyarrow.compute as pc

    return pc.take(numbers, pc.index_in(labels.cast(pa.int64()), pa.array(range(len(numbers)), pa.int64())))
