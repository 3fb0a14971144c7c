"""What the loader around a pipe has told it, and the place among ranks and workers that follows."""

from __future__ import annotations

import inspect
import os
from collections.abc import Iterator
from dataclasses import dataclass
from types import FrameType
from typing import Any

import torch.distributed as dist
from torch.utils.data import get_worker_info

from .._flow.program import Placement
from .._plan.seeds import Key
from .._util.threads import cpu_budget


@dataclass(frozen=True)
class Topology:
    """A process's place among ranks and workers."""

    rank: int = 0
    ranks: int = 1
    worker: int = 0
    #: 1 also when there are none.
    workers: int = 1
    in_worker: bool = False

    @property
    def processes(self) -> int:
        return self.ranks * self.workers

    @property
    def process(self) -> int:
        return self.worker * self.ranks + self.rank

    def lanes(self, placement: Placement) -> int:
        lanes = placement.lanes or self.processes
        if lanes % self.processes:
            raise ValueError(
                f"lanes={lanes} can't be shared equally by {self.ranks} ranks of {self.workers} workers. Make ranks "
                f"times workers a divisor of {lanes}, or raise lanes to a multiple of {self.processes}."
            )
        return lanes

    @property
    def threads(self) -> int:
        return cpu_budget(self.ranks, self.workers)


def process_group() -> tuple[int, int] | None:
    """This process's rank, and the number of ranks."""
    if not (dist.is_available() and dist.is_initialized()):
        return None
    return dist.get_rank(), dist.get_world_size()


def lacks_process_group() -> bool:
    """Whether a launcher has started several ranks, and this one has not joined them."""
    return os.environ.get("WORLD_SIZE", "1") not in ("", "1") and process_group() is None


def calling_frames(module: str) -> Iterator[FrameType]:
    """The calls that led to this one, from other packages' modules whose names end so. Some hosts give no other sign.

    Our own are left out. A function that held its own frame would leave the whole stack to the garbage collector, with
    the user's loaders and their workers.
    """
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        name = str(frame.f_globals.get("__name__"))
        if name.endswith(module) and name.partition(".")[0] != "arrowpipes":
            yield frame


def callers(module: str) -> Iterator[tuple[Any, str]]:
    """The objects and methods of those calls."""
    return ((frame.f_locals.get("self"), frame.f_code.co_name) for frame in calling_frames(module))


class ShardInfo:
    """What a host's loader has told a pipe of its shard and its seeds."""

    def __init__(self) -> None:
        #: (count, index) by the name of the sharding group.
        self._shards: dict[str, tuple[int, int]] = {}
        #: A spawned worker has no process group, so the one that started it is noted.
        self._inherited_group: tuple[int, int] | None = None
        self._seedings = 0
        self._passes = 0

    def shard(self, count: int, index: int, group: str) -> None:
        if not 0 <= index < count:
            raise ValueError(f"Shard {index} is not one of {count}.")
        if group == "DEFAULT":  # it counts workers and ranks together
            info = get_worker_info()
            group = "DISTRIBUTED"
            if info:
                count = max(1, count // info.num_workers)
        self._shards[group] = count, index % count

    def seeded(self) -> None:
        self._seedings += 1
        self._passes = 0

    def token(self) -> Key:
        """Tells a pass from the ones before it, and is the same in all its workers."""
        info = get_worker_info()
        self._passes += 1
        if info:
            return info.seed - info.id, info.num_workers, self._seedings, self._passes
        return self._seedings, self._passes

    def topology(self, placement: Placement) -> Topology:
        if info := get_worker_info():
            return Topology(*self._rank(placement, True), info.id, info.num_workers, in_worker=True)
        if "MULTIPROCESSING" in self._shards:  # DataLoader2 tells only the pipe
            workers, worker = self._shards["MULTIPROCESSING"]
            return Topology(*self._rank(placement, True), worker, workers, in_worker=True)
        return Topology(*self._rank(placement, False))

    def _rank(self, placement: Placement, in_worker: bool) -> tuple[int, int]:
        """The rank, and the number of ranks."""
        if placement.rank is not None and placement.world_size is not None:
            return placement.rank, placement.world_size
        ranks, rank = self._shards.get("DISTRIBUTED", (1, 0))
        if ranks > 1:
            return rank, ranks
        group = process_group()
        if group is None and in_worker:
            group = self._inherited_group
        return group or (0, 1)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_inherited_group": process_group() or self._inherited_group}
