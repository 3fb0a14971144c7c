"""Keeping what a user's function returns. It is copied at once, since a later call may write to the same memory."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import accumulate

import pyarrow as pa

from ..._arrow import kinds
from ..._arrow.rows import Origin, Rows
from ..._columns.features.base import later


def kept(given: pa.Table, result: pa.Table, fresh: Sequence[bool], origin: Origin) -> Rows:
    """A single call's result. Columns that are `fresh`, or lie in the memory that it was given, need no copy."""
    owned = list(fresh)
    if result is given or all(fresh):
        return Rows.of(result, owned, origin)
    known = set().union(*map(_addresses, given.columns))
    for at, column in enumerate(result.columns):
        if not fresh[at] and not _addresses(column) <= known:
            result = result.set_column(at, result.field(at), kinds.copied(result.select([at])).column(0))
            owned[at] = True
    return Rows.of(result, owned, origin)


def _addresses(column: pa.ChunkedArray) -> set[int]:
    return {buffer.address for chunk in column.chunks for buffer in chunk.buffers() if buffer is not None}


class Results:
    """Of many calls, on consecutive slices of `whole`. Columns that all hand on unchanged are taken from that."""

    def __init__(self, whole: pa.Table) -> None:
        self._whole = whole
        #: The first result's.
        self._schema = whole.schema
        #: For the columns that every call has handed on: from their positions in a result to those in `whole`.
        self._handed_on: dict[int, int] = {}
        #: The positions of a result's other columns.
        self._made: list[int] = []
        #: For each call: what it was given, and its other columns.
        self._calls: list[tuple[pa.Table, pa.Table]] = []

    def add(self, given: pa.Table, result: pa.Table) -> None:
        if not self._calls:
            self._schema = result.schema
            self._handed_on = _unchanged(given, result)
            self._made = [at for at in range(result.num_columns) if at not in self._handed_on]
        elif self._handed_on and not self._is_like_the_first(given, result):
            self._calls = [(each, self._completed(each, made)) for each, made in self._calls]
            self._handed_on = {}
        made = result.select(self._made) if self._handed_on else result
        if result is not given and made.num_columns:
            made = kinds.copied(made)
        self._calls.append((given, made))

    def _is_like_the_first(self, given: pa.Table, result: pa.Table) -> bool:
        if not result.schema.equals(self._schema, check_metadata=True):
            return False
        # Arrow finds a column equal to itself without a look at its values.
        return result is given or result.select(self._handed_on).equals(given.select(self._handed_on.values()))

    def _completed(self, given: pa.Table, made: pa.Table) -> pa.Table:
        columns = dict(zip(self._made, made.columns))
        columns |= {at: given.column(before) for at, before in self._handed_on.items()}
        return pa.Table.from_arrays([columns[at] for at in sorted(columns)], schema=self._schema)

    def joined(self, origin: Origin) -> Rows:
        """That is the copy which a tensor would need anyway, made in a single call."""
        tables = [made for _, made in self._calls]
        try:
            table = pa.concat_tables(tables)
            combined = table.combine_chunks()
        except pa.ArrowException:  # the schemas differ, or offsets or dictionary indices would overflow
            if self._handed_on:
                tables = [self._completed(*call) for call in self._calls]
            firsts = accumulate(map(len, tables), initial=0)
            return Rows.concat([Rows.of(each, False, partial(later, origin, at)) for each, at in zip(tables, firsts)])
        owned = [old.num_chunks > 1 and new.num_chunks == 1 for old, new in zip(table.columns, combined.columns)]
        if not self._handed_on:
            return Rows.of(combined, owned, origin)
        is_owned = dict(zip(self._made, owned))
        owned = [is_owned.get(at, False) for at in range(len(self._schema))]
        return Rows.of(self._completed(self._whole, combined), owned, origin)


def _unchanged(given: pa.Table, result: pa.Table) -> dict[int, int]:
    """Only columns for which equal means the same, as it does not for 0.0 and -0.0, or for dictionaries."""
    positions = {}
    for at, field in enumerate(result.schema):
        before = given.schema.get_field_index(field.name)
        if before >= 0 and _is_exact(field.type) and result.column(at).equals(given.column(before)):
            positions[at] = before
    return positions


def _is_exact(kind: pa.DataType) -> bool:
    if kinds.is_any_list(kind):
        return _is_exact(kind.value_type)
    return pa.types.is_integer(kind) or pa.types.is_boolean(kind) or kinds.is_time(kind) or kinds.is_text(kind)
