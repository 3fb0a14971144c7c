"""Joining documents into packed rows."""

from __future__ import annotations

from functools import partial

import numpy as np
import pyarrow as pa

from ..._arrow.rows import Origin, Rows
from ..._columns.sequences.documents import documents_of
from ..._columns.sequences.pack import Overflow, Packer
from ..._plan.packing import Fragments
from ..._plan.seeds import Key, order_of
from ..steps.sequences import Pack
from .base import Joiner, Maker


class PackJoiner(Joiner):
    """Packs a pool's documents as `step` would. `schema` is theirs."""

    def __init__(self, step: Pack, schema: pa.Schema) -> None:
        self.step = step
        self._documents = schema
        self._packer = Packer(schema, step.options)
        layout = self._packer.layout
        self.label = step.label
        self.columns = [step.options.ids]
        if layout:
            self.columns += layout.columns
        self.measures_lengths = not layout
        if step.options.checks_marks:
            self.marks = [marks[step.options.ids] for marks in (step.options.bos, step.options.eos) if marks]
        #: What the pools that were counted will lose.
        self.lost = Overflow(0, 0)

    def measure(self, rows: Rows, names: list[str]) -> np.ndarray:
        if self.measures_lengths and not self.marks:
            return super().measure(rows, names)
        positions = [rows.schema.get_field_index(name) for name in names]
        rows = rows.select(positions, pa.schema(map(self._documents.field, self.columns)))
        return self._packer.measures(documents_of(rows, self.columns[:1], self._packer.layout, self.step.options))

    def schema(self, schema: pa.Schema) -> pa.Schema:
        return self._packer.schema

    def afresh(self) -> Joiner:
        return PackJoiner(self.step, self._documents)

    def with_spans(self) -> Joiner:
        return PackJoiner(self.step.with_spans(), self._documents)

    def least_rows(self, sample: np.ndarray, row_bytes: int) -> int:
        return self.step.window(row_bytes)

    def count(self, measures: np.ndarray, origin: Origin) -> int:
        lost = self._packer.overflow(measures, origin)
        self.lost = Overflow(self.lost.documents + lost.documents, self.lost.tokens + lost.tokens)
        return self._packer.count(measures)

    def placed(self, measures: np.ndarray, key: Key, shuffle: bool) -> Fragments:
        order = order_of(len(measures), (*key, "documents"), shuffle)
        placed = self._packer.place(measures[order], key)
        return placed._replace(document=order[placed.document])

    def plan(self, rows: Rows, key: Key, shuffle: bool) -> tuple[int, Maker]:
        placed = self.placed(self._packer.measures(self._packer.documents(rows)), key, shuffle)
        count = int(placed.row.max(initial=-1)) + 1
        return count, partial(self._assemble, rows, placed)

    def _assemble(self, rows: Rows, placed: Fragments, start: int, stop: int) -> Rows:
        own = slice(*np.searchsorted(placed.row, [start, stop]))
        documents = placed.document[own]
        piece = Fragments(np.arange(len(documents)), placed.start[own], placed.size[own], placed.row[own] - start)
        return self._packer.assemble(self._packer.documents(rows.take(documents)), piece)
