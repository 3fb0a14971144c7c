"""What a pooled node needs to know of the items that it makes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from ..._arrow.rows import Origin, Rows
from ..._columns.sequences.runs import lengths
from ..._plan.packing import Fragments
from ..._plan.seeds import Key
from ..._sources.base import Source
from ..._sources.views.scanning import for_each_row

#: Makes a pool's items from one number up to another.
Maker = Callable[[int, int], Rows]


class Joiner(ABC):
    """Makes items of a pool's rows. How many follows from a measure of each row, and is the same in every epoch."""

    label: str
    #: The columns that are measured.
    columns: list[str]
    #: Whether an item's rows go on as rows, so that the steps written before may as well run later.
    keeps_rows = False
    #: Whether the measure of a list is its length.
    measures_lengths = True
    #: The items that may make it another.
    marks: Sequence[int] = ()

    def measure(self, rows: Rows, names: list[str]) -> np.ndarray:
        """An entry for each row; by default its length. `names` are what the rows call `columns`."""
        return lengths(rows, names[0])

    def measure_block(self, columns: Source, block: int) -> np.ndarray:
        """`columns` has only those that are measured."""
        names = columns.schema.names
        if self.measures_lengths:
            stored = columns.list_lengths(block, names[0], without=self.marks)
            if stored is not None:
                return stored
        return for_each_row(columns, block, lambda table: self.measure(Rows.of(table), names))

    @abstractmethod
    def schema(self, schema: pa.Schema) -> pa.Schema:
        """That of the items."""

    @abstractmethod
    def least_rows(self, sample: np.ndarray, row_bytes: int) -> int:
        """How many rows a pool needs for its items to be well filled, given the measures of some."""

    @abstractmethod
    def count(self, measures: np.ndarray, origin: Origin) -> int:
        """The number of items. It is called for each pool in turn, and raises for a row that can't be joined."""

    @abstractmethod
    def placed(self, measures: np.ndarray, key: Key, shuffle: bool) -> Fragments:
        """Which item each row, or each fragment of one, goes into. It is sorted by item."""

    @abstractmethod
    def plan(self, rows: Rows, key: Key, shuffle: bool) -> tuple[int, Maker]:
        """The number of items, and how to make them."""

    @abstractmethod
    def afresh(self) -> Joiner:
        """A copy that has counted nothing."""

    def with_spans(self) -> Joiner | None:
        """As `Step.with_spans`."""
        return None
