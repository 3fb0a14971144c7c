"""What ranks tell each other. It goes over gloo connections of our own, so it never interleaves with the model's."""

from __future__ import annotations

import atexit
import pickle
from datetime import timedelta
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

import torch
import torch.distributed as dist


class Peers:
    """The processes of a group. All must make the same calls in the same order, but for `send` and `receive`.

    `new_group` would need every process of the job, so the connections are made through the group's store.
    """

    def __init__(self, group: Any, purpose: str) -> None:
        self.index: int = group.rank()
        self.count: int = group.size()
        self.timeout = _timeout_of(group)
        store = dist.PrefixStore(f"arrowpipes {purpose}", dist.distributed_c10d._get_process_group_store(group))
        self._store = store
        self._ranks = dist.get_process_group_ranks(group)
        #: How many gathers this process has begun, ended, and told the store of.
        self._begun = 0
        self._ended = 0
        self._announced = 0
        self._gloo: Any = dist.ProcessGroupGloo(store, self.index, self.count, self.timeout)
        _connected.add(self)

    def gather_numbers(self, *numbers: int) -> list[list[int]]:
        """Each process's numbers."""
        return self._gather_tensors(torch.tensor(numbers, device="cpu")).tolist()

    def gather(self, value: Any) -> list[Any]:
        """Each process's value."""
        data = pickle.dumps(value)
        longest = max(size for (size,) in self.gather_numbers(len(data)))
        padded = self._gather_tensors(_as_tensor(data.ljust(longest)))
        return [pickle.loads(each) for each in padded.numpy()]

    def send(self, data: bytes, to: int) -> None:
        self._gloo.send([torch.tensor([len(data)], device="cpu")], to, 0).wait()
        self._gloo.send([_as_tensor(data)], to, 0).wait()

    def receive(self, sender: int) -> bytearray:
        size = torch.tensor([0], device="cpu")
        self._gloo.recv([size], sender, 0).wait()
        data = bytearray(int(size))
        self._gloo.recv([torch.frombuffer(data, dtype=torch.uint8)], sender, 0).wait()
        return data

    def announce_wait(self) -> None:
        """Tells the store that this process waits. Another thread calls it, while a gather takes long."""
        begun = self._begun
        self._announced = self._store.add(f"gathers of {self.index}", begun - self._announced)

    def awaited(self) -> list[int]:
        """The ranks that have not announced that they wait in the gather under way."""
        if self._ended == self._begun:
            return []
        return [rank for at, rank in enumerate(self._ranks) if self._store.add(f"gathers of {at}", 0) < self._begun]

    def close(self) -> None:
        self._gloo = None

    def _gather_tensors(self, own: torch.Tensor) -> torch.Tensor:
        with torch.inference_mode(False):  # gloo's thread may not write to a tensor that was made in that mode
            gathered = torch.empty((self.count, len(own)), dtype=own.dtype, device="cpu")
            self._begun += 1
            self._gloo.allgather([list(gathered)], [own]).wait()
            self._ended = self._begun
        return gathered


#: By process group and purpose. It is weak, so that `destroy_process_group` ends them too.
_peers: WeakKeyDictionary[Any, dict[str, Peers]] = WeakKeyDictionary()
_connected: WeakSet[Peers] = WeakSet()


def peers_of(group: Any, purpose: str) -> Peers:
    """The group's connections, which the first call makes. None stands for the whole job."""
    if group is None:
        group = dist.group.WORLD
    by_purpose = _peers.setdefault(group, {})
    if purpose not in by_purpose:
        by_purpose[purpose] = Peers(group, purpose)
    return by_purpose[purpose]


def place_in(group: Any) -> tuple[int, int]:
    """This process's rank in a group that the user gave, and the group's size."""
    if isinstance(group, dist.ProcessGroup):
        return group.rank(), group.size()
    if group == dist.GroupMember.NON_GROUP_MEMBER:
        raise ValueError("This process is not in the process group that was given as group=. Only its members read.")
    raise TypeError(
        f"group= must be a process group, not a {type(group).__name__}. For a DeviceMesh, pass mesh.get_group(name)."
    )


def _as_tensor(data: bytes) -> torch.Tensor:
    return torch.frombuffer(bytearray(data), dtype=torch.uint8)


def _timeout_of(group: Any) -> timedelta:
    """The one that the job chose, which torch tells in no public way."""
    options = getattr(group._get_backend(group._device_types[0]), "options", None)
    return getattr(options, "_timeout", dist.constants.default_pg_timeout)


@atexit.register
def _close_all() -> None:
    """gloo's threads drop a call's tensors after it returns. One that does so as Python ends aborts the process."""
    for peers in list(_connected):
        peers.close()
