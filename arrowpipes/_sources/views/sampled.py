"""Rows drawn by weight, anew in each pass."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from ..._arrow.digests import digest
from ..._plan.sampling import Draw
from ..._plan.seeds import Key
from ..._util.warn import warn
from ..base import Source
from .scanning import each_block, for_each_row
from .subset import Chooser, Selection, Subset
from .values import check_groups, codes, plain_type, tally

STAGE = "arrow_sample"


class Weights(ABC):
    """Each row's weight, from a source of one column. Only the sum for each block is kept."""

    def __init__(self, column: Source) -> None:
        self.column, self._field = column, column.schema.field(0)
        self.sums = np.zeros(len(column.counts))

    @abstractmethod
    def of(self, block: int) -> np.ndarray:
        """The weights of a block's rows, as float64."""

    def _check_total(self) -> None:
        total, rows = self.sums.sum(), int(self.column.starts[-1])
        if not rows:
            raise ValueError(f"{STAGE} has no rows to draw from.")
        if not 0 < total < np.inf:
            first, last = (self.column.locate_number(number) for number in (0, rows - 1))
            problem = "add up to more than a float can hold" if total else "are all zero"
            raise ValueError(
                f"{STAGE}: the weights from column {self._field.name!r} {problem}, from {first} to {last}. At least "
                "one must be above zero, and their sum finite."
            )


class StoredWeights(Weights):
    def __init__(self, column: Source) -> None:
        super().__init__(column)
        kind = plain_type(self._field.type)
        if not (types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind) or types.is_decimal(kind)):
            raise TypeError(
                f"{STAGE}: weights must be numbers, but {self._field.name!r} is {self._field.type}. To give each of "
                f'its values the same share, pass "balanced" and by={self._field.name!r}.'
            )
        for block, total in each_block(column, lambda block: self.of(block).sum(), "Weighing"):
            self.sums[block] = total
        self._check_total()

    def of(self, block: int) -> np.ndarray:
        weights = for_each_row(self.column, block, lambda table: table.column(0).cast(pa.float64(), False).to_numpy())
        if not (weights.min() >= 0 and weights.max() < np.inf):  # a null has become NaN, which fails both
            row = int(np.argmin((weights >= 0) & (weights < np.inf)))
            value = self.column.take(self.column.starts[block : block + 1] + row).column(0)[0].as_py()
            raise ValueError(
                f"{STAGE}: column {self._field.name!r} holds {'null' if value is None else value} at "
                f"{self.column.locate(block, row)}. A weight must be a finite number, and not negative."
            )
        return weights


class ValueWeights(Weights):
    """Rows weigh what `given` says of their value, or else 1. Without it, all values have the same share."""

    def __init__(self, column: Source, given: Mapping[Any, float] | None) -> None:
        super().__init__(column)
        check_groups(self._field, STAGE)
        tallies = dict(each_block(column, lambda block: tally(self._codes_of(block)), "Counting"))
        if tallies:
            self._codes, rows = tally(*map(np.concatenate, zip(*tallies.values())))
            self._weights = 1 / rows if given is None else self._as_given(given)
        for block, (found, rows) in tallies.items():
            self.sums[block] = (self._weigh(found) * rows).sum()
        self._check_total()

    def _as_given(self, given: Mapping[Any, float]) -> np.ndarray:
        weights, absent = np.ones(len(self._codes)), []
        for (value, weight), code in zip(given.items(), self._encode(list(given))):
            place = min(int(np.searchsorted(self._codes, code)), len(weights) - 1)
            if self._codes[place] == code:
                weights[place] = weight
            else:
                absent.append(value)
        if absent:
            warn(f"{STAGE} has weights for values that column {self._field.name!r} never holds: {absent[:10]}.")
        return weights

    def _encode(self, values: list[Any]) -> np.ndarray:
        kind = plain_type(self._field.type)
        try:
            array = pa.array(values, kind)
            if types.is_integer(kind) and array.to_pylist() != values:  # Arrow cuts off fractions
                raise ValueError
        except (pa.ArrowException, ValueError, TypeError, OverflowError):
            raise ValueError(
                f"{STAGE}: the keys of weights must be values of column {self._field.name!r}, which is "
                f"{self._field.type}, not {values[:10]}."
            ) from None
        return codes(pa.chunked_array([array]))

    def _codes_of(self, block: int) -> np.ndarray:
        return for_each_row(self.column, block, lambda table: codes(table.column(0)))

    def _weigh(self, found: np.ndarray) -> np.ndarray:
        return self._weights.take(np.searchsorted(self._codes, found), mode="clip")

    def of(self, block: int) -> np.ndarray:
        return self._weigh(self._codes_of(block))


class _Drawn(Selection):
    repeats = True

    def __init__(self, weights: Weights, total: int, key: Key) -> None:
        super().__init__(weights.column.counts)
        self._weights, self._draw = weights, Draw(weights.sums, total, key)
        self.counts, self.fingerprint = self._draw.counts, digest(STAGE, total)

    def chooser(self, block: int) -> Chooser:
        offsets = self._draw.offsets(block, self._weights.of(block))
        return lambda items: np.searchsorted(offsets, items, "right") - 1


class Sampled(Subset):
    varies = redraws = True

    def __init__(self, inner: Source, weights: Weights, total: int, seed: int) -> None:
        self._weights, self._total, self._seed = weights, total, seed
        super().__init__(inner, self._selection_for((0,)))

    def _selection_for(self, key: Key) -> Selection:
        return _Drawn(self._weights, self._total, ("sample", self._seed, *key))

    def drawn(self, key: Key) -> Source:
        return Subset(self.inner.drawn(key), self._selection_for(key))
