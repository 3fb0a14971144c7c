"""Joining rows into batches: under a budget of tokens, so that no value comes twice, or so that all share one."""

from __future__ import annotations

import math
from abc import abstractmethod
from dataclasses import KW_ONLY, dataclass, field, replace

import numpy as np
import pyarrow as pa

from ..._arrow.rows import Origin, Rows
from ..._columns.sequences.runs import find_column
from ..._plan import budget, constants, distinct, grouping
from ..._plan.batches import Batches
from ..._plan.packing import Fragments
from ..._plan.ranges import offsets_of
from ..._plan.seeds import Key, order_of
from ..._plan.used import Trace, Used
from ..._sources.views.values import NULL, check_groups, codes, has_codes, joint_codes
from ..lane import PassContext
from ..nodes.shuffle import Bucket
from ..steps.base import TracedStep
from . import placing
from .base import Joiner, Maker
from .items import ITEMS, as_items


@dataclass(eq=False)
class BatchJoiner(Joiner):
    """Makes batches whose sizes depend on their rows. Each is one item."""

    columns: list[str]
    label: str
    _: KW_ONLY
    #: Whether its pools stand in for a shuffler.
    is_shuffled: bool = False
    #: The sizes of the batches of each pool that was counted.
    sizes: list[np.ndarray] = field(default_factory=list, init=False)

    keeps_rows = True

    @abstractmethod
    def check(self, schema: pa.Schema) -> None:
        """Raises if the columns don't suit it."""

    @abstractmethod
    def window(self, row_bytes: int) -> int:
        """The rows that are joined at a time, where they can't be counted."""

    @abstractmethod
    def typical_rows(self, sample: np.ndarray) -> int:
        """About how many rows a batch has."""

    @abstractmethod
    def arrange(self, measures: np.ndarray, origin: Origin, key: Key | None) -> Batches:
        """A key changes which rows share a batch, but not the sizes."""

    def sizes_for(self, measures: np.ndarray, origin: Origin) -> np.ndarray:
        return self.arrange(measures, origin, None).sizes

    def schema(self, schema: pa.Schema) -> pa.Schema:
        return ITEMS

    def least_rows(self, sample: np.ndarray, row_bytes: int) -> int:
        rows = self.typical_rows(sample)
        return rows * constants.BATCH_POOL.rows(rows * row_bytes)

    def count(self, measures: np.ndarray, origin: Origin) -> int:
        self.sizes.append(self.sizes_for(measures, origin).astype(np.int32))
        return len(self.sizes[-1])

    def afresh(self) -> Joiner:
        return replace(self)

    def turns(self, count: int, key: Key, shuffle: bool) -> np.ndarray:
        """The order of a pool's batches."""
        return order_of(count, (*key, "batches"), shuffle)

    def in_turn(self, measures: np.ndarray, origin: Origin, key: Key, shuffle: bool) -> Batches:
        """The batches in the order in which they are delivered."""
        batches = self.arrange(measures, origin, key if shuffle else None)
        return batches.take(self.turns(len(batches.sizes), key, shuffle))

    def placed(self, measures: np.ndarray, key: Key, shuffle: bool) -> Fragments:
        order, sizes = self.in_turn(measures, str, key, shuffle)
        return Fragments(order, np.zeros_like(order), np.ones_like(order), np.repeat(np.arange(len(sizes)), sizes))

    def plan(self, rows: Rows, key: Key, shuffle: bool) -> tuple[int, Maker]:
        return self.plan_by(self.measure(rows, self.columns), rows, key, shuffle)

    def plan_by(self, measures: np.ndarray, rows: Rows, key: Key, shuffle: bool) -> tuple[int, Maker]:
        order, sizes = self.in_turn(measures, rows.origin(), key, shuffle)
        members = rows.take(order)
        bounds = offsets_of(sizes)
        return len(sizes), lambda start, stop: as_items(members, bounds[start : stop + 1])


@dataclass(eq=False)
class BudgetJoiner(BatchJoiner):
    """Batches whose rows times their longest row stay within `max_total`."""

    max_total: float
    most_rows: int

    def check(self, schema: pa.Schema) -> None:
        Bucket(self.columns[0], 1).schema(schema)

    def window(self, row_bytes: int) -> int:
        return constants.BATCH_WINDOW.rows(row_bytes)

    def typical_rows(self, sample: np.ndarray) -> int:
        mean = float(sample.mean())
        if not 0 < mean < math.inf:
            return self.most_rows
        return max(1, int(min(self.max_total / mean, self.most_rows)))

    def _capacities(self, lengths: np.ndarray, origin: Origin) -> np.ndarray:
        lengths = lengths.astype(np.float64)
        fits = (lengths >= 0) & (lengths <= self.max_total)
        if not fits.all():
            row = int(fits.argmin())
            raise ValueError(
                f"arrow_batch: {self.columns[0]!r} has the length {lengths[row]:g} at {origin(row)}, which does not "
                f"lie between 0 and max_total={self.max_total}. Raise max_total, or leave such rows out with filter=."
            )
        return budget.capacities(lengths, self.max_total, self.most_rows)

    def sizes_for(self, measures: np.ndarray, origin: Origin) -> np.ndarray:
        return budget.batch_sizes(self._capacities(measures, origin))

    def arrange(self, measures: np.ndarray, origin: Origin, key: Key | None) -> Batches:
        return budget.batches(self._capacities(measures, origin), key)


@dataclass(eq=False)
class ValueJoiner(BatchJoiner):
    """Batches of up to `rows`, which are chosen by their values."""

    rows: int
    drop_last: bool

    measures_lengths = False

    def window(self, row_bytes: int) -> int:
        return self.rows * constants.BATCH_POOL.rows(self.rows * row_bytes)

    def typical_rows(self, sample: np.ndarray) -> int:
        return self.rows

    def _are_delivered(self, sizes: np.ndarray) -> np.ndarray:
        return sizes == self.rows if self.drop_last else sizes > 0

    def _delivered(self, batches: Batches) -> Batches:
        if not self.drop_last:
            return batches
        return batches.take(np.flatnonzero(self._are_delivered(batches.sizes)))


@dataclass(eq=False)
class DistinctJoiner(ValueJoiner):
    """Batches in which no value comes twice."""

    place: distinct.Placer = placing.placed

    def check(self, schema: pa.Schema) -> None:
        for name in self.columns:
            check_groups(schema.field(find_column(schema, name, "arrow_batch")), "arrow_batch", "unique")

    def measure(self, rows: Rows, names: list[str]) -> np.ndarray:
        return np.stack([codes(rows.named(name)) for name in names], axis=1)

    def _first_order(self, rows: int) -> np.ndarray:
        """Like rows may be stored together, so a shuffled pool's are first put in a fixed random order."""
        return placing.mixing_order(rows) if self.is_shuffled else np.arange(rows)

    def sizes_for(self, measures: np.ndarray, origin: Origin) -> np.ndarray:
        values = measures.take(self._first_order(len(measures)), axis=0)
        sizes = np.bincount(self.place(values, NULL, self.rows))
        return sizes[self._are_delivered(sizes)]

    def arrange(self, measures: np.ndarray, origin: Origin, key: Key | None) -> Batches:
        first_order = self._first_order(len(measures))
        values = measures.take(first_order, axis=0)
        order, sizes = distinct.batches(values, NULL, self.rows, key, self.place, placing.clashing)
        return self._delivered(Batches(first_order[order], sizes))


class KeyJoiner(ValueJoiner):
    """Batches whose rows share one value."""

    def check(self, schema: pa.Schema) -> None:
        for name in self.columns:
            kind = schema.field(find_column(schema, name, "arrow_batch")).type
            if not has_codes(kind):
                raise TypeError(
                    f"arrow_batch: by= needs numbers, times, strings or lists of them, but {name!r} is {kind}."
                )

    def measure(self, rows: Rows, names: list[str]) -> np.ndarray:
        return joint_codes([rows.named(name) for name in names])

    def arrange(self, measures: np.ndarray, origin: Origin, key: Key | None) -> Batches:
        return self._delivered(grouping.batches(measures, self.rows, key))


class JoinBatches(TracedStep):
    """Makes batches a window of `rows` at a time, where they can't be counted."""

    in_order = False
    choice = None
    fixed_schema = ITEMS

    def __init__(self, joiner: BatchJoiner, rows: int, shuffle: bool) -> None:
        self.joiner = joiner
        self._rows = rows
        self._shuffle = shuffle
        self.label = joiner.label

    def window(self, row_bytes: int) -> int:
        return self._rows

    def traced(self, rows: Rows, key: Key, run: PassContext) -> tuple[Rows, Trace]:
        measures = self.joiner.measure(rows, self.joiner.columns)
        order, sizes = self.joiner.in_turn(measures, rows.origin(), ("batches", *key), self._shuffle and run.shuffle)
        bounds = offsets_of(sizes)
        return as_items(rows.take(order), bounds), lambda made: Used.of(order[: bounds[made]])
