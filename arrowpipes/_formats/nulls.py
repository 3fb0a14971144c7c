"""Where in a schema an index found nulls.

An entry's layout may hold `nulls`, the numbers of the fields that have one. Columns come first, and then the fields
within them, level by level.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from .._arrow import kinds
from .._columns.tensors.nulls import FieldPath


def field_paths(fields: Iterable[pa.Field], above: FieldPath = ()) -> Iterator[FieldPath]:
    """Depth first, as a record batch lists its arrays."""
    for field in fields:
        path = (*above, field.name)
        yield path
        kind = kinds.storage_type(field.type)
        children = [kind.field(at) for at in range(kind.num_fields)]
        if kinds.is_any_list(kind):
            children = [child.with_name("") for child in children]
        yield from field_paths(children, path)


def null_numbers(schema: pa.Schema, has_nulls: np.ndarray) -> np.ndarray:
    """The layout's `nulls`, from a flag for each of `field_paths`."""
    depths = [len(path) for path in field_paths(schema)]
    if len(depths) != len(has_nulls):
        raise ValueError("a record batch does not have the arrays that the schema names")
    return np.flatnonzero(has_nulls[np.argsort(depths, kind="stable")])


def paths_of(schema: pa.Schema, numbers: Iterable[int]) -> list[FieldPath]:
    paths = sorted(field_paths(schema), key=len)
    return [paths[number] for number in numbers]
