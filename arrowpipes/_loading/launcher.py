"""The stock DataLoader that runs an ArrowLoader's workers."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch.utils.data import DataLoader, default_convert

from .._flow.nodes.stream import order_checks
from .._plan.seeds import entropy
from .._progress.history import History
from .._runtime.run import device_of
from .board import Board
from .bundles import unbundled
from .errors import until_error
from .progress import Pass
from .worker import WorkerDataset

_ALWAYS = ("num_workers", "worker_init_fn", "timeout", "pin_memory")
_WITH_WORKERS = ("prefetch_factor", "multiprocessing_context", "persistent_workers")


class Launcher:
    """Starts each pass. Workers that persist hear of nothing but the epoch, so any other change starts new ones."""

    def __init__(self, work: WorkerDataset, given_options: Iterable[str]) -> None:
        self._work = work
        self._names = {*given_options, *_ALWAYS, *_WITH_WORKERS} - {"generator"}
        self._inner: DataLoader[Any] | None = None
        self._settings: Any = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_inner": None}

    def start(self, outer: DataLoader[Any], running: Pass, position: History | None) -> Iterator[Any]:
        """The rank's messages from that position on. Hosts such as Lightning may have changed `outer`'s options."""
        work = self._work
        epoch = running.epoch
        topology = running.schedule.topology
        work.meter = running.monitor.meter
        work.epochs.pin(epoch)
        work.topology = topology
        work.position = position
        if outer.collate_fn is not default_convert:
            work.collate = outer.collate_fn
        for check in order_checks(work.program.node):
            check.forget()
        options = self._options_of(outer)
        if not (outer.num_workers or options.get("pin_memory")):
            # A DataLoader would only add its notes for the profiler, which cost more than a small batch does.
            self._inner = None
            work.board = None
            running.monitor.follow(None)
            return iter(work)
        settings = options, topology, work.collate, work.pins
        if self._inner is None or settings != self._settings or position is not None or not outer.persistent_workers:
            # A generator of its own, so that resuming draws nothing from the one that dropout uses.
            seed = entropy((torch.initial_seed(), epoch, topology.rank)) >> 65
            generator = outer.generator or torch.Generator().manual_seed(seed)
            self._inner = DataLoader(work, batch_size=None, collate_fn=_unchanged, generator=generator, **options)
            self._settings = settings
            work.board = Board(work.program, outer.num_workers) if outer.num_workers else None
        running.monitor.follow(work.board)
        received = until_error(_started(self._inner))
        if outer.num_workers and work.bundle > 1:
            return unbundled(received, outer.num_workers)
        return received

    def end_workers(self) -> None:
        self._inner = None

    def _options_of(self, outer: DataLoader[Any]) -> dict[str, Any]:
        names = set(self._names)
        if not outer.num_workers:
            names -= set(_WITH_WORKERS)
        if device_of(self._work.program):
            names.remove("pin_memory")  # the pipe pins for itself, and torch can't pin what is on the device
        return {name: getattr(outer, name) for name in names}


def _started(loader: DataLoader[Any]) -> Iterator[Any]:
    """The loader's iterator. torch draws the workers' seed on the default device, which must be the generator's."""
    device = loader.generator.device
    if torch.empty(()).device.type == device.type:
        return iter(loader)
    with device:
        return iter(loader)


def _unchanged(item: Any) -> Any:
    return item
