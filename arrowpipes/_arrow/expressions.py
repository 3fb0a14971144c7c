"""Checking and evaluating `pyarrow.compute` expressions, without a dataset scan."""

from __future__ import annotations

import difflib
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from .unify import cast


def unknown_column(name: str, names: Sequence[str]) -> str:
    """The message for a column that is not among `names`."""
    lowered = {known.lower(): known for known in names}
    near = [repr(lowered[match]) for match in difflib.get_close_matches(name.lower(), lowered)]
    hint = f" Did you mean {' or '.join(near)}?" if near else ""
    more = f" and {len(names) - 20} more" if len(names) > 20 else ""
    return f"There is no column {name!r}.{hint} The columns are {list(names[:20])}{more}."


def check_expression(expression: Any) -> None:
    import pyarrow.compute as pc

    if not isinstance(expression, pc.Expression):
        raise TypeError(
            f"The filter must be a pyarrow.compute.Expression such as pc.field('label') > 0, not "
            f"{type(expression).__name__}. To filter with a function, use arrow_filter(function)."
        )
    if "FieldPath(" in str(expression):
        raise ValueError(f"The filter {expression} refers to a column by position. Use its name: pc.field('label').")


def mentioned_columns(expression: Any, names: Sequence[str]) -> list[str]:
    """A superset of the columns that `expression` uses, found without knowing their types."""
    text = str(expression)
    return [name for name in names if name in text and re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text)]


def referenced_columns(expression: Any, schema: pa.Schema) -> list[str]:
    """The top-level columns that a filter needs, in the schema's order. Raises unless it is a valid filter."""
    check_expression(expression)
    # pyarrow does not expose an expression's parts. A column is needed if binding fails without it.
    needed = [schema.field(name) for name in mentioned_columns(expression, schema.names)]
    try:
        result = _result_type(expression, needed)
    except pa.ArrowException as error:
        missing = re.search(r"No match for FieldRef\.(?:Nested\(FieldRef\.)?Name\((.*?)\)(?: in | Field)", str(error))
        if missing and missing[1] not in schema.names:
            raise ValueError(f"Cannot filter by {expression}. {unknown_column(missing[1], schema.names)}") from None
        found = ", ".join(f"{field.name}: {field.type}" for field in needed)
        raise ValueError(f"Cannot filter by {expression} on ({found}): {str(error).splitlines()[0]}") from None
    if result != pa.bool_():
        raise TypeError(f"A filter must be true or false, but {expression} is {result}. Compare it with a value.")
    for field in list(needed):
        rest = [other for other in needed if other is not field]
        try:
            _result_type(expression, rest)
        except pa.ArrowException:
            continue
        needed = rest
    return [field.name for field in needed]


def evaluate(expression: Any, table: pa.Table | pa.RecordBatch) -> np.ndarray:
    """Whether each row matches; null counts as false. Runs on the calling thread."""
    if not table.num_rows:
        return np.zeros(0, bool)
    if isinstance(table, pa.RecordBatch):
        table = pa.Table.from_batches([table])
    names = mentioned_columns(expression, table.schema.names)
    columns = []
    for column in table.select(names).columns:
        plain = filtered_type(column.type)
        columns.append(column if plain == column.type else pa.chunked_array([cast(c, plain) for c in column.chunks]))
    narrow = pa.table(columns, names=names) if names else pa.table({"": pa.nulls(table.num_rows)})
    return _project(expression, narrow).fill_null(False).to_numpy()


def filtered_type(kind: pa.DataType) -> pa.DataType:
    """The type that a column is filtered as, since views and dictionaries lack many kernels."""
    if pa.types.is_dictionary(kind):
        return filtered_type(kind.value_type)
    if pa.types.is_string_view(kind):
        return pa.large_string()
    if pa.types.is_binary_view(kind):
        return pa.large_binary()
    return pa.float32() if pa.types.is_float16(kind) else kind


def _result_type(expression: Any, fields: list[pa.Field]) -> pa.DataType:
    schema = pa.schema([(field.name, filtered_type(field.type)) for field in fields])
    return _project(expression, pa.Table.from_batches([], schema)).type


def _project(expression: Any, table: pa.Table) -> pa.ChunkedArray:
    from pyarrow import acero

    source = acero.Declaration("table_source", acero.TableSourceNodeOptions(table))
    plan = acero.Declaration("project", acero.ProjectNodeOptions([expression], ["match"]), [source])
    return plan.to_table(use_threads=False).column(0)
