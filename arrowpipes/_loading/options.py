"""A loader's options: those that concern the pipe, and those that go to the DataLoader that runs the workers."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torch.utils.data import DataLoader

from .._flow.program import Program
from .._flow.versions import repeatable
from .._pipes import ArrowBatcher
from .._pipes.hooks import with_shuffle
from .._runtime.epochs.counter import EpochCounter
from .._runtime.run import device_of
from .downstream import Downstream
from .ranks import place_in
from .worker import LoaderDataset, WorkerDataset

_ALWAYS = ("num_workers", "worker_init_fn", "timeout", "pin_memory")
_WITH_WORKERS = ("prefetch_factor", "multiprocessing_context", "persistent_workers")


def worker_dataset(
    downstream: Downstream, options: dict[str, Any], equal_steps: bool, ordered: bool, group: Any
) -> WorkerDataset:
    """Takes the options that concern the pipe out of `options`."""
    batch_size = options.pop("batch_size", None)
    drop_last = options.pop("drop_last", False)
    shuffle = options.pop("shuffle", None)
    collate = options.pop("collate_fn", None)
    for name in ("sampler", "batch_sampler"):
        if options.pop(name, None) is not None:
            raise ValueError(f"The pipe orders and shards its own rows. Leave {name}= out.")
    if isinstance(options.get("dataset"), LoaderDataset):  # a host is rebuilding a loader from its attributes
        return replace(options.pop("dataset").work, epochs=EpochCounter())
    program = downstream.pipe._program
    if batch_size is not None:
        if program.batching:
            raise ValueError(f"The pipe has arrow_batch({program.batching.size}) already. Leave batch_size= out.")
        if downstream.regrouping:
            raise ValueError(f"batch_size= can't follow {downstream.regrouping}. Use torch's .batch stage after it.")
        program = ArrowBatcher(downstream.pipe, batch_size, drop_last=drop_last)._program
    elif drop_last:
        raise ValueError("drop_last=True needs batch_size=. With arrow_batch, pass drop_last to that.")
    if shuffle is not None:
        program = with_shuffle(program, bool(shuffle))
    if not options.get("in_order", True):
        raise ValueError("in_order=False would make the order depend on timing, and a state wrong. Leave it out.")
    if ordered:
        if downstream.regrouping:
            raise ValueError(
                f"ordered=True can't keep the order through {downstream.regrouping}. Use an arrow_ stage in its place."
            )
        program = replace(program, ordered=True, chain=(*program.chain, "ordered=True"))
    if group is not None:
        program = _placed(program, *place_in(group))
    if device_of(program):
        options.pop("pin_memory", None)
    return WorkerDataset(program, downstream, collate, batch_size is not None and bool(program.tensors), equal_steps)


@repeatable
def _placed(program: Program, rank: int, ranks: int) -> Program:
    given = program.placement
    if given.world_size is not None and (given.rank, given.world_size) != (rank, ranks):
        raise ValueError(
            f"The reader has rank={given.rank} and world_size={given.world_size}, but in group= this is rank {rank} of "
            f"{ranks}. Leave the reader's out."
        )
    return replace(program, placement=replace(given, rank=rank, world_size=ranks))


def current_options(loader: DataLoader[Any], given: dict[str, Any], work: WorkerDataset) -> dict[str, Any]:
    """As they are now, since hosts such as Lightning set them after the loader is built."""
    options = {name: getattr(loader, name) for name in (*given, *_ALWAYS, *_WITH_WORKERS)}
    if not loader.num_workers:
        options = {name: value for name, value in options.items() if name not in _WITH_WORKERS}
    if device_of(work.program):
        del options["pin_memory"]  # the pipe pins for itself, and torch can't pin what is on the device
    options.pop("generator", None)
    return options


def start(loader: DataLoader[Any]) -> Iterator[Any]:
    """torch draws the workers' seed on the default device, which must be the generator's."""
    device = loader.generator.device
    if torch.empty(()).device.type == device.type:
        return iter(loader)
    with device:
        return iter(loader)
