"""Shards that hold no value in a column. Their writer had to guess its type, so the type doesn't count."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import closing

import pyarrow as pa

from ..._util.parallel import in_parallel
from .part import Part, by_schema
from .source import FileSource

_STEP_ROWS = 1 << 16


def guessed_types(parts: Sequence[Part], used: Collection[str], given: pa.Schema | None) -> set[tuple[str, str]]:
    """The (column, type) pairs that no file has a value of, where the column has another type too.

    Nothing is read unless types differ, and then only up to each type's first value.
    """
    groups = by_schema(parts).values()
    if len(groups) < 2:
        return set()
    holders: dict[str, dict[str, list[Part]]] = defaultdict(lambda: defaultdict(list))
    for members in groups:
        schema = members[0].entry.schema
        for field in schema:
            if field.name in used and not pa.types.is_null(field.type) and schema.get_field_index(field.name) >= 0:
                holders[field.name][str(field.type)] += members
    disputed = [(name, kind) for name, by_type in holders.items() if len(by_type) > 1 for kind in by_type]

    def has_values(pair: tuple[str, str]) -> bool:
        name, kind = pair
        return any(_has_value(part, name) for part in holders[name][kind])

    remote = any(not part.file.store.local for part in parts)
    valued = {pair for pair, has in zip(disputed, in_parallel(has_values, disputed, "Comparing types", remote)) if has}
    settled = {name for name, _ in valued} | set(() if given is None else given.names)
    # Where no file has a value, any of the types will do.
    return {
        (name, kind) for name, kind in set(disputed) - valued if name in settled or kind != next(iter(holders[name]))
    }


def without_guesses(schema: pa.Schema, guessed: set[tuple[str, str]]) -> pa.Schema:
    """The guessed types as the null type, which goes with any other."""
    if not guessed:
        return schema
    fields = [pa.field(f.name, pa.null()) if (f.name, str(f.type)) in guessed else f for f in schema]
    return pa.schema(fields, schema.metadata)


def _has_value(part: Part, name: str) -> bool:
    source = FileSource([part], pa.schema([part.entry.schema.field(name)]), {})
    for block, count in enumerate(source.counts.tolist()):
        with closing(source.open(block)) as cursor:
            for start in range(0, count, _STEP_ROWS):
                batches = cursor.stream(start, min(count, start + _STEP_ROWS))
                if any(batch.column(0).null_count < batch.num_rows for batch in batches):
                    return True
    return False
