"""Iterating something that isn't ours, so that every lane sees the same items in the same order."""

from __future__ import annotations

import copy
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import chain, count, islice
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch.utils.data import IterDataPipe
from torch.utils.data._utils import worker
from torch.utils.data.datapipes.iter import IterableWrapper
from torch.utils.data.graph import traverse_dps
from torch.utils.data.graph_settings import apply_random_seed, get_all_graph_pipes

from ..._arrow.rows import Rows
from ..._columns.encoding.snapshot import snapshot
from ..._plan.seeds import entropy
from ..lane import Lane

_enclosing = threading.local()


def enclosing_epoch() -> int | None:
    """The epoch of the pipe that is pulling on this thread. Our pipes upstream of it must then yield every row."""
    return getattr(_enclosing, "epoch", None)


@contextmanager
def unsharded(lane: Lane) -> Iterator[None]:
    """Hides the worker from data sets that would shard themselves. Each branch and pass counts as an epoch."""
    epoch = _seed(lane) if lane.path else lane.run.epoch
    outer = enclosing_epoch()
    info = worker._worker_info
    _enclosing.epoch = epoch
    worker._worker_info = None
    try:
        yield
    finally:
        _enclosing.epoch = outer
        worker._worker_info = info


class Foreign:
    """Loaders don't look inside this holder, so they neither shard nor seed what it holds."""

    def __init__(self, items: Any) -> None:
        if type(items) is IterableWrapper:
            items = items.iterable  # the wrapper would deep-copy it for each pass
        self._one_shot = isinstance(items, Iterator)
        self._items = items
        #: What peeks have taken from an iterator.
        self._peeked: list[Any] = []

    @property
    def reseeded(self) -> bool:
        """Whether a pipe in it takes a new seed each epoch."""
        if not isinstance(self._items, IterDataPipe):
            return False
        return any(hasattr(pipe, "set_seed") for pipe in get_all_graph_pipes(traverse_dps(self._items)))

    def iterate(self, lane: Lane) -> Iterator[Any]:
        """Call it, and pull from it, under `unsharded`."""
        items = self._items
        if self._one_shot:
            if items is None:
                raise RuntimeError(
                    "The rows came from an iterator, which is used up. To read them again, pass a list, a DataPipe or "
                    "the generator function itself."
                )
            if lane.run.peeking:
                return _peeking(self._peeked, items)
            items = chain(iter(self._peeked), items)  # which lets go of the list at its end
            self._items = None
            self._peeked = []
            return items
        if isinstance(items, IterDataPipe):
            items = _twin(items, {})  # torch allows one iterator a pipe, but a mix or a peek may need another
            apply_random_seed(items, torch.Generator().manual_seed(_seed(lane)))
        if callable(items) and not hasattr(items, "__iter__"):
            items = items()
        return iter(items)


def _seed(lane: Lane) -> int:
    return entropy(lane.key("upstream")) >> 65


def _peeking(peeked: list[Any], items: Iterator[Any]) -> Iterator[Any]:
    for number in count():
        if number == len(peeked):
            if peeked:  # only now may the iterator reuse its memory, so a large first table needs no copy
                peeked[-1] = _frozen(peeked[-1])
            peeked.extend(islice(items, 1))
        if number == len(peeked):
            return
        yield peeked[number]


def _frozen(item: Any) -> Any:
    if isinstance(item, pa.RecordBatch):
        item = pa.Table.from_batches([item])
    if isinstance(item, pa.Table) and len(item):
        return Rows.of(item, origin=lambda row: "the upstream pipe").take(np.arange(len(item))).table()
    return snapshot(item) if isinstance(item, Mapping) else item


def _twin(value: Any, twins: dict[int, Any]) -> Any:
    """Copies of a graph's pipes, which share their data."""
    if type(value) in (list, tuple) and value and isinstance(value[0], IterDataPipe):
        return type(value)(_twin(each, twins) for each in value)
    if not isinstance(value, IterDataPipe):
        return value
    if id(value) not in twins:
        twin = twins[id(value)] = copy.copy(value)
        vars(twin).update({name: _twin(each, twins) for name, each in vars(twin).items()})
    return twins[id(value)]
