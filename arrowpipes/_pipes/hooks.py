"""The side of a pipe that loaders see: iteration, length, sharding and epochs."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from torch.utils.data.datapipes.iter.sharding import SHARDING_PRIORITIES

from .._flow.nodes.fetching import claim_copy
from .._flow.nodes.foreign import enclosing_epoch
from .._flow.nodes.pooled import spread
from .._flow.nodes.shuffle import Permute
from .._flow.program import Program
from .._flow.versions import repeatable
from .._plan.ranges import ceil_div
from .._runtime import lightning
from .._runtime.agreement import check_same_data
from .._runtime.epochs.counter import EpochCounter
from .._runtime.forks import wait_for_gloo_before_forks
from .._runtime.guards import PassIterator
from .._runtime.host import ShardInfo, Topology, callers, lacks_process_group
from .._runtime.run import Failures, begin_pass, schedule_for
from .._util.warn import warn
from .remaking import Call, noted

if TYPE_CHECKING:
    from typing_extensions import Self

T_co = TypeVar("T_co", covariant=True)

wait_for_gloo_before_forks()  # on import, since a rank may get its pipe pickled, and build none


class LoaderHooks(Generic[T_co]):
    """Not a DataPipe itself: torch would wrap its `__iter__`, at a cost for each item, and allow only one iterator."""

    #: The program under a stock loader's `shuffle=`. Stages and loaders that are built on the pipe don't inherit it.
    _as_set: Program | None = None

    def __new__(cls, /, *arguments: Any, **options: Any) -> Self:
        pipe = super().__new__(cls)
        if arguments or options:
            vars(pipe)["_call"] = Call(cls, arguments, options)
        return pipe

    def __init__(self, program: Program, *sources: LoaderHooks[Any]) -> None:
        program = noted(program, sources, vars(self).pop("_call", None))
        self._program = self._as_built = program
        self._epochs: EpochCounter = EpochCounter([source._epochs for source in sources])
        self._shards = ShardInfo()
        self._failures = Failures(program)
        for node in program.node.walk():
            for source in node.copied:
                claim_copy(source)

    def __iter__(self) -> Iterator[T_co]:
        program = self._as_set or self._program
        if (epoch := enclosing_epoch()) is not None:
            pinned = self._epochs.pinned(in_worker=True)
            topology, epoch = Topology(), epoch if pinned is None else pinned
        else:
            topology = self._shards.topology(program.placement)
            check_host(program, topology)
            warn_of_unequal_steps(program, topology)
            epoch = self._number_pass(topology)
        return PassIterator(begin_pass(schedule_for(program, topology), epoch, self._failures))

    def _number_pass(self, topology: Topology, restored: tuple[int, bool] | None = None) -> int:
        """The epoch of the pass that begins now."""
        if topology.in_worker:
            return self._epochs.join(topology.worker, self._shards.token(), restored)
        return self._epochs.begin()

    def __len__(self) -> int:
        """This rank's batches after `arrow_batch`, and else its rows."""
        program = self._as_set or self._program
        require_length(program)
        topology = replace(self._shards.topology(program.placement), worker=0, workers=1)
        if program.batching:
            return schedule_for(program, topology).steps or 0
        return ceil_div((program.node.length or 0) - topology.rank, topology.ranks)

    def __bool__(self) -> bool:
        return True

    def set_epoch(self, epoch: int) -> None:
        """Makes every following pass this epoch, also in the pipes built on this one and in running workers."""
        self._epochs.pin(epoch)

    def apply_sharding(
        self, num_of_instances: int, instance_id: int, sharding_group: Any = SHARDING_PRIORITIES.DEFAULT
    ) -> None:
        """Called by loaders."""
        self._shards.shard(num_of_instances, instance_id, SHARDING_PRIORITIES(sharding_group).name)

    def set_seed(self, seed: int) -> Any:
        """Called by loaders as a pass begins. The value is not used, since each stage has a seed of its own."""
        self._shards.seeded()
        return self

    def set_shuffle(self, shuffle: bool = True) -> Any:
        """Called by a loader with `shuffle=`. One that holds the pipe itself gets a copy, to spare other loaders."""
        pipe = self
        loader, _ = next(callers("dataloader"), (None, ""))
        holder: Any = getattr(loader, "dataset", None)
        if getattr(holder, "_datapipe", None) is self:
            pipe = holder._datapipe = copy.copy(self)  # it shares the epochs
        pipe._as_set = with_shuffle(self._as_built, shuffle)
        return pipe


@repeatable
def with_shuffle(program: Program, shuffle: bool) -> Program:
    if shuffle and not program.shuffles:
        warn("shuffle=True, but the pipe has no arrow_shuffle, so a default one is added.")
        program = program.reordered("arrow_shuffle(seed=0)", lambda node: spread(node, Permute(None, None, 0)))
    return replace(program, shuffle=shuffle)


def require_length(program: Program) -> None:
    if program.node.endless:
        raise TypeError(
            "The pipe has no len(), because arrow_repeat() makes it endless. Give it times=, or count steps."
        )
    if program.uncounted:
        raise TypeError(f"The pipe has no len(), because {program.uncounted}.")


def check_host(program: Program, topology: Topology) -> None:
    """Refuses a pass that would repeat rows on other ranks, or lose them."""
    lightning.check_position_was_kept()
    check_same_data(program, topology)
    if topology.ranks == 1 and program.placement.world_size is None and lacks_process_group():
        raise RuntimeError(
            "WORLD_SIZE says that this is one of several ranks, but there is no process group, so each would read all "
            "rows. Call torch.distributed.init_process_group() first, or give the reader rank= and world_size=. To "
            "read all rows in this process, give the reader world_size=1, or unset WORLD_SIZE."
        )
    hosts = {type(host).__name__ for host, _ in callers("accelerate.data_loader")}
    if topology.ranks > 1 and hosts & {"DataLoaderDispatcher", "IterableDatasetShard"}:
        raise RuntimeError(
            "accelerate is sharing out this rank's rows among the ranks again, which would lose most of them. Leave "
            "the loader out of accelerator.prepare(), or, with Trainer, use arrowpipes.hf.TrainerMixin."
        )


def warn_of_unequal_steps(program: Program, topology: Topology) -> None:
    if topology.ranks == 1 or topology.process or program.node.endless:
        return
    if program.uncounted:
        warn(
            f"Ranks may take different numbers of steps, because {program.uncounted}, and then DDP hangs. Use "
            "ArrowLoader, which gives all ranks as many."
        )
    elif program.tensors and not program.batching:
        warn(
            "The pipe yields single rows, so ranks may take different numbers of steps, and then DDP hangs. Batch with "
            "arrow_batch, or with ArrowLoader(pipe, batch_size=n)."
        )
