"""Joining rows into batches: under a budget of tokens, so that no value comes twice, or so that all share one."""

from __future__ import annotations

import copy
import math
from abc import abstractmethod

import numpy as np
import pyarrow as pa

from ..._arrow.rows import Origin, Rows
from ..._plan import budget, constants, distinct, grouping
from ..._plan.batches import Batches
from ..._plan.packing import Placement
from ..._plan.ranges import offsets_of
from ..._plan.seeds import Key, permutation
from ..._plan.used import Trace, Used
from ..._sources.views.values import NULL, codes, joint_codes
from ..lane import PassContext
from ..steps.base import Step
from . import placing
from .base import Joiner, Maker
from .items import ITEMS, as_items


class BatchJoiner(Joiner):
    keeps_rows = True

    def __init__(self, columns: list[str], label: str) -> None:
        self.columns, self.label = columns, label
        #: The sizes of the batches of each pool that was counted.
        self.sizes: list[np.ndarray] = []

    @abstractmethod
    def typical_rows(self, sample: np.ndarray) -> int:
        """About how many rows a batch has."""

    @abstractmethod
    def arrange(self, measures: np.ndarray, origin: Origin, key: Key | None) -> Batches:
        """A key changes which rows share a batch, but not the sizes."""

    def sizes_for(self, measures: np.ndarray, origin: Origin) -> np.ndarray:
        return self.arrange(measures, origin, None).sizes

    def schema(self, schema: pa.Schema | None) -> pa.Schema:
        return ITEMS

    def least_rows(self, sample: np.ndarray, row_bytes: int) -> int:
        rows = self.typical_rows(sample)
        return rows * constants.BATCH_POOL.rows(rows * row_bytes)

    def count(self, measures: np.ndarray, origin: Origin) -> int:
        self.sizes.append(self.sizes_for(measures, origin).astype(np.int32))
        return len(self.sizes[-1])

    def afresh(self) -> Joiner:
        twin = copy.copy(self)
        twin.sizes = []
        return twin

    def turns(self, count: int, key: Key, shuffle: bool) -> np.ndarray:
        """The order of a pool's batches."""
        return permutation(count, (*key, "batches")) if shuffle else np.arange(count)

    def in_turn(self, measures: np.ndarray, origin: Origin, key: Key, shuffle: bool) -> Batches:
        """The batches in the order in which they are delivered."""
        batches = self.arrange(measures, origin, key if shuffle else None)
        return batches.take(self.turns(len(batches.sizes), key, shuffle))

    def placed(self, measures: np.ndarray, key: Key, shuffle: bool) -> Placement:
        order, sizes = self.in_turn(measures, str, key, shuffle)
        return Placement(order, np.zeros_like(order), np.ones_like(order), np.repeat(np.arange(len(sizes)), sizes))

    def plan(self, rows: Rows, key: Key, shuffle: bool) -> tuple[int, Maker]:
        return self.plan_by(self.measure(rows, self.columns), rows, key, shuffle)

    def plan_by(self, measures: np.ndarray, rows: Rows, key: Key, shuffle: bool) -> tuple[int, Maker]:
        order, sizes = self.in_turn(measures, rows.origin(), key, shuffle)
        members, bounds = rows.take(order), offsets_of(sizes)
        return len(sizes), lambda start, stop: as_items(members, bounds[start : stop + 1])


class BudgetJoiner(BatchJoiner):
    def __init__(self, column: str, max_total: float, most_rows: int | None, label: str) -> None:
        super().__init__([column], label)
        self._max_total, self._most_rows = max_total, most_rows or constants.BUDGET_BATCH_ROWS

    def typical_rows(self, sample: np.ndarray) -> int:
        mean = float(sample.mean())
        fitting = self._max_total / mean if 0 < mean < math.inf else self._most_rows
        return max(1, int(min(fitting, self._most_rows)))

    def _capacities(self, lengths: np.ndarray, origin: Origin) -> np.ndarray:
        lengths = lengths.astype(np.float64)
        if not (fits := (lengths >= 0) & (lengths <= self._max_total)).all():
            row = int(fits.argmin())
            raise ValueError(
                f"arrow_batch: {self.columns[0]!r} has the length {lengths[row]:g} at {origin(row)}, which does not "
                f"lie between 0 and max_total={self._max_total}. Raise max_total, or leave such rows out with filter=."
            )
        return budget.capacities(lengths, self._max_total, self._most_rows)

    def sizes_for(self, measures: np.ndarray, origin: Origin) -> np.ndarray:
        return budget.batch_sizes(self._capacities(measures, origin))

    def arrange(self, measures: np.ndarray, origin: Origin, key: Key | None) -> Batches:
        return budget.batches(self._capacities(measures, origin), key)


class DistinctJoiner(BatchJoiner):
    """With `mixes`, a pool's rows are first put in a fixed random order, since like rows may be stored together."""

    measures_lengths = False

    def __init__(self, columns: list[str], rows: int, drop_last: bool, mixes: bool, label: str) -> None:
        super().__init__(columns, label)
        self._rows = rows
        self._drop_last = drop_last
        self._mixes = mixes
        self.place: distinct.Placer = placing.placed

    def measure(self, rows: Rows, names: list[str]) -> np.ndarray:
        return np.stack([codes(rows.column(rows.schema.get_field_index(name))) for name in names], axis=1)

    def typical_rows(self, sample: np.ndarray) -> int:
        return self._rows

    def _given(self, rows: int) -> np.ndarray:
        return placing.mixing_order(rows) if self._mixes else np.arange(rows)

    def sizes_for(self, measures: np.ndarray, origin: Origin) -> np.ndarray:
        sizes = np.bincount(self.place(measures.take(self._given(len(measures)), axis=0), NULL, self._rows))
        return sizes[sizes == self._rows] if self._drop_last else sizes[sizes > 0]

    def arrange(self, measures: np.ndarray, origin: Origin, key: Key | None) -> Batches:
        given = self._given(len(measures))
        order, sizes = distinct.batches(
            measures.take(given, axis=0), NULL, self._rows, key, self.place, placing.clashing
        )
        batches = Batches(given[order], sizes)
        return batches.take(np.flatnonzero(sizes == self._rows)) if self._drop_last else batches


class KeyJoiner(BatchJoiner):
    measures_lengths = False

    def __init__(self, columns: list[str], rows: int, drop_last: bool, label: str) -> None:
        super().__init__(columns, label)
        self.rows = rows
        self._drop_last = drop_last

    def measure(self, rows: Rows, names: list[str]) -> np.ndarray:
        return joint_codes([rows.column(rows.schema.get_field_index(name)) for name in names])

    def typical_rows(self, sample: np.ndarray) -> int:
        return self.rows

    def arrange(self, measures: np.ndarray, origin: Origin, key: Key | None) -> Batches:
        batches = grouping.batches(measures, self.rows, key)
        return batches.take(np.flatnonzero(batches.sizes == self.rows)) if self._drop_last else batches


class JoinBatches(Step):
    """Makes batches a window of `rows` at a time, where they can't be counted."""

    keeps_rows = False
    traces = True
    in_order = False
    choice = None

    def __init__(self, joiner: BatchJoiner, rows: int, shuffle: bool) -> None:
        self.joiner = joiner
        self._rows = rows
        self._shuffle = shuffle
        self.label = joiner.label

    def schema(self, schema: pa.Schema | None) -> pa.Schema:
        return ITEMS

    def window(self, row_bytes: int) -> int:
        return self._rows

    def apply(self, rows: Rows, key: Key, run: PassContext) -> Rows:
        return self.traced(rows, key, run)[0]

    def traced(self, rows: Rows, key: Key, run: PassContext) -> tuple[Rows, Trace]:
        measures = self.joiner.measure(rows, self.joiner.columns)
        order, sizes = self.joiner.in_turn(measures, rows.origin(), ("batches", *key), self._shuffle and run.shuffle)
        bounds = offsets_of(sizes)
        return as_items(rows.take(order), bounds), lambda made: Used.of(order[: bounds[made]])
