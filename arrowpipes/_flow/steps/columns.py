"""Choosing and naming columns."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

import pyarrow as pa

from ..._arrow.features import declared_features, with_features
from ..._arrow.per_schema import PerSchema
from ..._arrow.rows import Rows
from ..._columns.sequences.runs import find_column
from ..._columns.sequences.spans import SPANS
from ..._plan.seeds import Key
from ..lane import PassContext
from .base import Step


class Project(Step):
    """`stage` is "arrow_select", "arrow_drop" or "arrow_rename"; the last takes a dict from old name to new."""

    def __init__(self, stage: str, names: Sequence[str] | Mapping[str, str]) -> None:
        self._stage = stage
        self._names = names
        self._renames = names if isinstance(names, Mapping) else {}
        self._plan = PerSchema(self._make_plan)
        self.label = f"{stage}({names!r})"

    def with_spans(self) -> Step:
        if self._stage != "arrow_select":
            return self
        step = Project(self._stage, [*self._names, SPANS.name])
        step.label = self.label
        return step

    def name_before(self, name: str) -> str:
        return next((old for old, new in self._renames.items() if new == name), name)

    def _make_plan(self, schema: pa.Schema) -> tuple[list[int], pa.Schema]:
        named = [find_column(schema, name, self._stage) for name in self._names]
        renames = self._renames
        if self._stage == "arrow_select":
            positions = named
        elif self._stage == "arrow_drop":
            positions = [at for at in range(len(schema)) if at not in named]
        else:
            positions = list(range(len(schema)))
        fields = [schema.field(at).with_name(renames.get(schema.names[at], schema.names[at])) for at in positions]
        if not fields:
            raise ValueError(f"{self.label} leaves no columns.")
        counts = Counter(field.name for field in fields)
        if twice := [name for name in renames.values() or self._names if counts[name] > 1]:
            raise ValueError(f"{self.label} gives two columns named {twice[0]!r}.")
        projected = pa.schema(fields, schema.metadata)
        if renames:
            features = declared_features(schema)
            projected = with_features(projected, {renames.get(name, name): each for name, each in features.items()})
        return positions, projected

    def schema(self, schema: pa.Schema) -> pa.Schema:
        return self._plan(schema)[1]

    def apply(self, rows: Rows, key: Key, run: PassContext) -> Rows:
        return rows.select(*self._plan(rows.schema))
