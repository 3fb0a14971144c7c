"""The receiver's side of shared memory: views of a worker's blocks that report their own death."""

from __future__ import annotations

import os
import select
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._util.deaths import Deaths
from .segment import Segment


class _BorrowedSegment(Segment):
    worker_gone = False
    inherited = False

    def free_returned(self) -> None:
        """Stand in for a worker that is gone, so that a kept tensor holds on to its own block only."""
        if self.worker_gone:
            edges = np.diff(self.returned(), prepend=False, append=False).nonzero()[0].tolist()
            for first, stop in zip(edges[::2], edges[1::2]):
                self.free_pages(first, stop - first)


def release_dead() -> None:
    """Counts the tensors that have died as released."""
    with _lock:
        for segment, slot in _leases.taken():
            if not segment.inherited:
                segment.released[slot] += 1
                if segment.worker_gone and segment.is_returned(slot):
                    segment.free_pages(slot)


#: A lease is the array under one tensor's storage, which dies with the last view of that tensor.
_leases: Deaths[tuple[_BorrowedSegment, int]] = Deaths(release_dead)
# Segments stay mapped between batches for as long as their worker lives, and then for as long as a tensor does.
_of_living_workers: dict[str, _BorrowedSegment] = {}
_mapped: weakref.WeakValueDictionary[str, _BorrowedSegment] = weakref.WeakValueDictionary()
_lock = threading.RLock()
_forking: list[tuple[int, int, list[tuple[_BorrowedSegment, np.ndarray]]]] = []


def borrow(name: str, slot: int, offset: int, shape: Any, dtype: np.dtype, strides: Any) -> np.ndarray:
    """The array that a loan stands for. Each loan is borrowed at most once."""
    segment = _of_living_workers.get(name) or _attach(name)
    release_dead()
    lease: np.ndarray = np.ndarray(shape, dtype, segment.memory, offset, strides)
    _leases.watch(lease, (segment, slot))
    return lease


def _attach(name: str) -> _BorrowedSegment:
    with _lock:
        if (known := _mapped.get(name)) is not None:
            return known
        segment, lifeline = _open(name)
        _mapped[name] = _of_living_workers[name] = segment

    def outlive_worker() -> None:
        del _of_living_workers[name]
        segment.worker_gone = True
        segment.free_returned()

    _when_closed(lifeline, outlive_worker)
    return segment


def _open(name: str) -> tuple[_BorrowedSegment, int]:
    assert sys.platform != "win32"
    pid, memory_file, lifeline, inode = map(int, name.split())
    path = f"/proc/{pid}/fd/{memory_file}"
    try:
        status = os.stat(path)
        if status.st_ino != inode:
            raise FileNotFoundError("its process id now belongs to another process")
        with open(path, "r+b", buffering=0) as file:
            segment = _BorrowedSegment(file.fileno(), status.st_size)
        return segment, os.open(f"/proc/{pid}/fd/{lifeline}", os.O_RDONLY | os.O_NONBLOCK)
    except FileNotFoundError as error:
        raise RuntimeError(
            f"Worker {pid} ended before its batch was received. If it was killed for lack of memory, "
            "use fewer workers or a smaller shuffle buffer."
        ) from error
    except PermissionError as error:
        raise PermissionError(
            f"Cannot open {path}, the shared memory of worker {pid}. Unless that worker was killed, this system "
            "forbids it: set ARROWPIPES_TRANSPORT=torch to send batches in torch's slower way."
        ) from error


def _when_closed(pipe: int, action: Callable[[], None]) -> None:
    """Run `action` once no process holds the writing end of `pipe`, which even SIGKILL brings about."""

    def wait() -> None:
        assert sys.platform != "win32"
        poller = select.poll()
        poller.register(pipe, select.POLLIN)
        [(_, event)] = poller.poll()
        if event != select.POLLNVAL:
            os.close(pipe)
            action()

    threading.Thread(target=wait, name="arrowpipes-transport", daemon=True).start()


def _before_fork() -> None:
    """A child sees the batches that it inherits in shared memory, so their blocks are held until it ends."""
    _lock.acquire()
    release_dead()
    held = [(segment, slots) for segment in _mapped.values() if len(slots := segment.lent().nonzero()[0])]
    if held:
        for segment, slots in held:
            segment.forks[slots] += 1
        _forking.append((*os.pipe(), held))


def _after_fork_in_parent() -> None:
    if not _forking:
        _lock.release()
        return
    reading, writing, held = _forking.pop()
    os.close(writing)
    _lock.release()

    def let_go() -> None:
        for segment, slots in held:
            with _lock:
                segment.forks[slots] -= 1
            segment.free_returned()

    _when_closed(reading, let_go)


def _after_fork_in_child() -> None:
    global _lock
    _lock = threading.RLock()
    if _forking:
        os.close(_forking.pop()[0])
    for segment in _mapped.values():
        segment.inherited = True
    _mapped.clear()
    _of_living_workers.clear()


if sys.platform == "linux":
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child)
