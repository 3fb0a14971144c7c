"""Labels for a causal language model."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from ..._arrow.per_schema import PerSchema
from ..._arrow.rows import Rows
from ..._columns.sequences.labels import Labeler, Labeling
from ..._columns.sequences.targets import ATTENTION, IDS, LABELS, POSITIONS
from ..._plan.seeds import Key
from ..lane import PassContext
from .base import BatchStep
from .sequences import reporter


class Labels(BatchStep):
    """With `flatten` it makes one row of each batch. It still counts as keeping rows, since no batch ends empty."""

    resizes = needs_batches = True
    changed = (IDS, LABELS, POSITIONS, ATTENTION)

    def __init__(self, options: Labeling, label: str) -> None:
        self._labeler = PerSchema(partial(Labeler, options=options))
        self.options = options
        self.label = label
        self.reports_failures = options.max_length is not None

    def schema(self, schema: pa.Schema) -> pa.Schema:
        return self._labeler(schema).schema

    def apply_to_batches(
        self, rows: Rows, bounds: Sequence[int], key_of: Callable[[int], Key], run: PassContext
    ) -> tuple[Rows, Sequence[int]]:
        edges, numbers = np.unique(bounds, return_inverse=True)  # a filter may have emptied some batches
        labeled = self._labeler(rows.schema).label(rows, edges.tolist(), run.allocate, reporter(run))
        if self.options.flatten:
            bounds = numbers.tolist()
        return labeled, bounds
