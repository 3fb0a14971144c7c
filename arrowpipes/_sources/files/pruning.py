"""Ruling out files and row groups for a filter, from partition values and statistics."""

from __future__ import annotations

import functools
import itertools
import math
import operator
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from ..._arrow import kinds
from ..._arrow.expressions import filtered_type
from ..._formats.parquet.footer import footer_of
from ..._formats.parquet.statistics import Statistics, statistics_of
from .part import Part

_MAX_CASES = 32


def may_match(expression: Any, schema: pa.Schema, facts: Sequence[list[list[Any]]]) -> np.ndarray:
    """For each item, False if no row of it can match.

    An item's facts hold a list of cases for each column, such as "in this range" or "null". Every row falls under
    one case of each list. Arrow's simplifier then decides, with no file opened.
    """
    import pyarrow.compute as pc
    import pyarrow.dataset as ds
    from pyarrow.fs import LocalFileSystem

    owners, guarantees = [], []
    for item, columns in enumerate(facts):
        while math.prod(map(len, columns)) > _MAX_CASES:
            columns = columns[:-1]
        for cases in itertools.product(*columns):
            owners.append(f"/{item}")
            guarantees.append(functools.reduce(operator.and_, cases) if cases else pc.scalar(True))
    plain = pa.schema([(field.name, filtered_type(field.type)) for field in schema])
    result = np.zeros(len(facts), bool)
    try:
        dataset = ds.FileSystemDataset.from_paths(owners, plain, ds.IpcFileFormat(), LocalFileSystem(), guarantees)
        result[[int(fragment.path[1:]) for fragment in dataset.get_fragments(expression)]] = True
    except pa.ArrowException:  # Then the rows themselves decide.
        result[:] = True
    return result


def partition_facts(partition: Mapping[str, pa.Scalar], schema: pa.Schema) -> list[list[Any]]:
    import pyarrow.compute as pc

    return [
        [
            pc.field(name) == value.cast(filtered_type(schema.field(name).type))
            if value.is_valid
            else pc.field(name).is_null()
        ]
        for name, value in partition.items()
        if schema.get_field_index(name) >= 0
    ]


def range_facts(bounds: Mapping[str, pa.Array], expression: Any, schema: pa.Schema) -> list[list[Any]]:
    """From the least and the greatest value of columns that can't hold NaN."""
    import pyarrow.compute as pc

    return [
        [(pc.field(name) >= ends[0]) & (pc.field(name) <= ends[1]), pc.field(name).is_null()]
        for name, ends in bounds.items()
        if name in schema.names
        and schema.field(name).type == ends.type
        and _bounds_decide(str(expression), name, ends.type)
    ]


def candidate_blocks(part: Part, expression: Any, schema: pa.Schema) -> np.ndarray:
    """Which blocks of a file may hold a match. `schema` has the filter's columns."""
    entry = part.entry
    known = partition_facts(part.partition, schema)
    if known and not may_match(expression, schema, [known])[0]:
        return np.zeros(len(entry.counts), bool)
    if not part.is_plain_parquet:
        return np.ones(len(entry.counts), bool)
    footer = footer_of(part.file, entry)
    facts = [list(known) for _ in entry.counts]
    for field in schema:
        if field.name not in footer.leaves:
            continue
        stored, wanted = filtered_type(entry.schema.field(field.name).type), filtered_type(field.type)
        if not (_keeps_order(stored, wanted) and _bounds_decide(str(expression), field.name, wanted)):
            continue
        for group, columns in enumerate(facts):
            try:
                [chunk] = footer.chunks(group, footer.leaves[field.name])
            except pa.ArrowInvalid:  # Reading the row group will report it.
                continue
            if cases := _cases(field.name, statistics_of(footer, chunk), wanted):
                columns.append(cases)
    return may_match(expression, schema, facts)


def _bounds_decide(expression: str, name: str, kind: pa.DataType) -> bool:
    """Whether Arrow's simplifier, given a column's bounds, agrees with its kernels on the expression.

    It takes every cast to keep order and value, and NaN to be ordered. It compares the values of `isin` as they are,
    where the kernel first rounds them to the column's type.
    """
    if f"cast({name}," in expression or re.search(r"[ (]-?nan[ ,)]", expression):
        return False
    same = re.escape(str(kind))
    if types.is_integer(kind):
        same = r"u?int\d+"
    elif kinds.is_text(kind):
        same = "(?:large_)?string"
    exact = re.findall(rf"is_in\({re.escape(name)}, \{{value_set={same}:", expression)
    return len(exact) == expression.count(f"is_in({name},")


def _keeps_order(stored: pa.DataType, wanted: pa.DataType) -> bool:
    families = [
        types.is_integer,
        types.is_floating,
        types.is_boolean,
        types.is_date32,
        types.is_decimal,
        lambda kind: types.is_timestamp(kind) and kind.tz == getattr(stored, "tz", None),
        lambda kind: types.is_string(kind) or types.is_large_string(kind),
    ]
    return any(family(stored) and family(wanted) for family in families)


def _cases(name: str, statistics: Statistics, wanted: pa.DataType) -> list[Any]:
    import pyarrow.compute as pc

    column = pc.field(name)
    if statistics.bounds is None:
        return [column.is_null()] if statistics.has_only_nulls else []
    try:
        low, high = statistics.bounds.cast(wanted)
    except (ValueError, TypeError, OverflowError):
        return []
    cases = [(column >= low) & (column <= high)]
    if types.is_floating(wanted):
        if not low.as_py() <= high.as_py():
            return []
        cases.append(column == pa.scalar(math.nan, wanted))  # Statistics leave NaN out.
    if statistics.may_have_nulls:
        cases.append(column.is_null())
    return cases
