"""Random access to a pipe's rows."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import Any, SupportsIndex, TypeAlias

import numpy as np
import pyarrow as pa
import torch
from torch.utils.data import Dataset

from .._arrow.rows import Rows
from .._columns.tensors.converter import Converter
from .._columns.tensors.options import TensorOptions
from .._columns.tensors.values import Fields
from .._flow.nodes.fetching import claim_copy, files_under
from .._flow.nodes.leaf import leaves
from .._flow.nodes.view_scan import is_shuffler
from .._flow.nulls import check_nothing_lacks
from .._flow.probes import nodes_in
from .._flow.program import Program
from .._flow.sources import as_source, require_counted
from .._plan.seeds import entropy
from .._runtime import devices
from .._runtime.epochs.counter import EpochCounter
from .._sources.base import Source

Indices: TypeAlias = Iterable[SupportsIndex] | np.ndarray | torch.Tensor | pa.Array | pa.ChunkedArray


def require_positions(program: Program, stage: str) -> int:
    """The number of rows, if each has a position."""
    program.refuse_branches(stage)
    node = program.unbatched
    require_counted(node, stage)
    if any(map(is_shuffler, node.walk())):
        raise ValueError(
            f"{stage} goes by the rows' positions, which a shuffle changes each epoch. Call it before arrow_shuffle."
        )
    return node.length or 0


def positions(indices: Any, rows: int) -> np.ndarray:
    """`indices` as int64, checked against the number of rows."""
    if isinstance(indices, torch.Tensor):
        indices = indices.numpy(force=True)
    elif isinstance(indices, range):
        indices = np.arange(indices.start, indices.stop, indices.step)
    elif not isinstance(indices, (np.ndarray, list, str, pa.Array, pa.ChunkedArray)) and isinstance(indices, Iterable):
        indices = np.asarray(indices) if hasattr(indices, "__array__") else list(indices)
    numbers = np.asarray(indices)
    if numbers.ndim == 1 and not len(numbers):
        return np.zeros(0, np.int64)
    if numbers.ndim != 1 or not (numbers.dtype.kind in "iu" or all(type(each) is int for each in indices)):
        remedy = " For a mask, pass numpy.flatnonzero(mask)." if numbers.dtype == bool else ""
        raise TypeError(f"indices must be a list of integers, not {numbers.dtype} of shape {numbers.shape}.{remedy}")
    if numbers.min() < 0 or numbers.max() >= rows:
        outside = indices[int(np.argmax((numbers < 0) | (numbers >= rows)))]
        raise IndexError(f"The index {outside} is out of range for a pipe of {rows:,} rows.")
    return numbers.astype(np.int64, copy=False)


class RandomAccess:
    """A program's rows by position. What is drawn at random, such as a crop, follows the pipe's epoch.

    With `draws_anew` it differs from call to call instead, until `set_epoch` has chosen an epoch.
    """

    def __init__(self, program: Program, epochs: EpochCounter, stage: str, draws_anew: bool = False) -> None:
        self.length, self.epochs = require_positions(program, stage), epochs
        self._source, self._tensors = as_source(program.unbatched), program.tensors
        self._converter = Converter(program.tensors or TensorOptions())
        self._device = program.tensors.device if program.tensors else None
        self._drawn: tuple[int, Source] | None = None
        steps = [step for node in nodes_in(program.unbatched) for step in node.steps]
        self._draws_anew = draws_anew and any(step.is_random or step.needs_keys for step in steps)
        self._calls = 0

    def _rows(self, indices: Any) -> Rows:
        numbers, source = positions(indices, self.length), self._source
        if source.varies:
            epoch = self.epochs.upcoming()
            if self._drawn is None or self._drawn[0] != epoch:
                self._drawn = epoch, source.drawn((epoch,))
            source = self._drawn[1]
            if self._draws_anew and self.epochs.pinned() is None:
                # A sampler doesn't say when an epoch begins. New workers get new seeds, and the others count on.
                self._calls += 1
                source = source.with_draws(entropy(("access", torch.initial_seed(), self._calls)) % (1 << 62))
        return source.take(numbers)

    def _fields(self, rows: Rows) -> Fields:
        if not len(rows):
            raise ValueError("A batch of tensors needs at least one index.")
        return self._converter.convert(rows, devices.allocator(self._device, in_worker=False))

    def _delivered(self, item: Any) -> Any:
        if self._device is None:
            return item
        return next(devices.deliver(iter([item]), self._device, in_worker=False))

    def take(self, indices: Any) -> Any:
        return self.batch(indices) if self._tensors else self._rows(indices).table()

    def batch(self, indices: Any) -> dict[str, Any]:
        rows = self._rows(indices)
        return self._delivered(next(iter(self._fields(rows).batches(range(0, len(rows) + 1, len(rows))))))

    def one_by_one(self, indices: Any) -> list[dict[str, Any]]:
        rows = self._rows(indices)
        return self._delivered(list(self._fields(rows).rows(0, len(rows)))) if len(rows) else []


class MapDataset(Dataset[dict[str, Any]]):
    """A pipe as a map-style data set. An index gives a row as a dict of tensors, and a list of indices a batch."""

    def __init__(self, program: Program, epochs: EpochCounter) -> None:
        self._access = RandomAccess(program, epochs, "as_map_dataset", draws_anew=True)
        if not program.tensors:
            check_nothing_lacks(program.unbatched)
        for leaf in leaves(program.unbatched):
            for source in files_under(leaf.source):
                claim_copy(source)

    def __len__(self) -> int:
        return self._access.length

    def __getitem__(self, index: Any) -> dict[str, Any]:
        if isinstance(index, slice):
            return self._access.batch(range(len(self))[index])
        if isinstance(index, Iterable) and getattr(index, "ndim", 1) > 0:
            return self._access.batch(index)
        number = operator.index(index)
        return self._access.one_by_one([number + len(self) if -len(self) <= number < 0 else number])[0]

    def __getitems__(self, indices: Indices) -> list[dict[str, Any]]:
        return self._access.one_by_one(indices)

    def set_epoch(self, epoch: int) -> None:
        """Has random steps draw as in this epoch, also in running workers. It sets the pipe's epoch too.

        Until then they draw anew at each access, from torch's seed.
        """
        self._access.epochs.pin(epoch)
