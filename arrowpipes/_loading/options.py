"""The options of a loader that concern the pipe."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from .._flow.program import Program
from .._flow.versions import repeatable
from .._pipes import ArrowBatcher
from .._pipes.hooks import with_shuffle
from .._runtime.epochs.counter import EpochCounter
from .._runtime.run import device_of
from .downstream import Downstream
from .ranks import place_in
from .worker import LoaderDataset, WorkerDataset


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
