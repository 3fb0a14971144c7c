"""Putting batches on a device, from this process or from a worker."""

from __future__ import annotations

import functools
import gc
import os
from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch.utils.data import get_worker_info

from .transport import tensors as transport

T = TypeVar("T")

_HOLD_TENSORS = (torch.Tensor, dict, list, tuple)
_destinations: dict[int, torch.device] = {}  # By process, since a fork inherits this.


def allocator(device: torch.device | None, in_worker: bool) -> Callable[[int], np.ndarray]:
    """Like `transport.allocator`, but of pinned memory where this process will copy it to a GPU."""
    if device is None or device.type != "cuda" or in_worker or get_worker_info():
        return transport.allocator(in_worker)
    return functools.partial(_allocate_pinned, _with_index(device))


def deliver(
    items: Iterator[T], device: torch.device | None, in_worker: bool, marks: list[Any] | None = None
) -> Iterator[T]:
    """The items, one for one, with their tensors on `device`.

    Outside a worker, this reads one item ahead, and holds back what reading it adds to `marks`. In a worker the items
    stay as they are, and every tensor that the worker sends is moved as the main process unpickles it.
    """
    if device is None or device.type == "cpu":
        return items
    if in_worker or get_worker_info():
        _send_to(device)
        return items
    return _one_ahead(items, _with_index(device), [] if marks is None else marks)


def _with_index(device: torch.device) -> torch.device:
    """The device with the number of its GPU, since each thread has a current one of its own."""
    if device.type != "cuda":
        return device
    if not torch.cuda.is_available():
        raise RuntimeError(
            f"device={str(device)!r} needs a GPU, but torch {torch.__version__} finds none. "
            "Install a CUDA build of torch and a driver, or leave `device` out."
        )
    if device.index is None:
        return torch.device("cuda", torch.cuda.current_device())
    return device


def _allocate_pinned(device: torch.device, nbytes: int) -> np.ndarray:
    # torch recycles pinned memory itself.
    with torch.cuda.device(device):
        return torch.empty(nbytes, dtype=torch.uint8, device="cpu", pin_memory=True).numpy()


@functools.cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


@functools.cache
def _guard_forks() -> None:
    """Freeing a delivered batch calls CUDA, which aborts a forked child. So a child collects nothing it inherits."""
    was_enabled: list[bool] = []

    def pause() -> None:
        was_enabled.append(gc.isenabled())
        gc.disable()

    def resume() -> None:
        if was_enabled and was_enabled.pop():
            gc.enable()

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=gc.freeze)
        os.register_at_fork(before=pause, after_in_parent=resume, after_in_child=resume)


def _start_copy(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    _guard_forks()
    if device.type != "cuda" or not tensor.is_cpu or tensor.layout is not torch.strided or tensor.requires_grad:
        return tensor.to(device)
    if not tensor.is_pinned():
        # torch does not reuse a pinned tensor of its own until the copies from it are done.
        tensor = torch.empty_like(tensor, pin_memory=True).copy_(tensor)
    return tensor.to(device, non_blocking=True)


def _claim(tensor: torch.Tensor, stream: torch.cuda.Stream) -> None:
    """Keep the side stream from reusing a freed tensor's memory while `stream` still has work queued on it."""
    if tensor.layout is torch.strided:
        tensor.record_stream(stream)


class _Transfer(Generic[T]):
    """One item on its way to the device. It holds the source, so that its memory is not recycled meanwhile."""

    def __init__(self, source: T, device: torch.device, marks: list[Any]) -> None:
        self.marks = marks
        self._source = source
        self._device = device
        self._copies: dict[int, torch.Tensor] = {}
        self._done: torch.cuda.Event | None = None
        if device.type != "cuda":
            self._result: T = self._move(source)
            return
        stream = _side_stream(device)
        try:
            with torch.cuda.stream(stream):
                self._result = self._move(source)
        except BaseException:
            stream.synchronize()
            raise
        self._done = stream.record_event()

    def finish(self) -> T:
        if self._done is not None:
            # Waits for the copy alone, which began a step ago, and not for the step's kernels.
            self._done.synchronize()
            consumer = torch.cuda.current_stream(self._device)
            for copy in self._copies.values():
                _claim(copy, consumer)
        return self._result

    def _move(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            if value.layout is torch.jagged:
                return self._move_jagged(value)
            # Once each, so that jagged tensors that share their offsets can still be combined.
            if id(value) not in self._copies:
                self._copies[id(value)] = _start_copy(value, self._device)
            return self._copies[id(value)]
        if isinstance(value, dict):
            return {key: self._move(part) for key, part in value.items()}
        if type(value) in (list, tuple) and any(issubclass(kind, _HOLD_TENSORS) for kind in set(map(type, value))):
            return type(value)(map(self._move, value))
        return value

    def _move_jagged(self, tensor: Any) -> torch.Tensor:
        names, context = tensor.__tensor_flatten__()
        parts = {name: self._move(getattr(tensor, name)) for name in names}
        return tensor.__tensor_unflatten__(parts, context, tensor.shape, tensor.stride())


def _one_ahead(items: Iterator[T], device: torch.device, marks: list[Any]) -> Iterator[T]:
    under_way: list[_Transfer[T]] = []

    def start(item: T) -> _Transfer[T]:
        own = marks[known:]
        del marks[known:]
        return _Transfer(item, device, own)

    def finish_first() -> T:
        item = under_way[0].finish()
        marks.extend(under_way.pop(0).marks)
        return item

    try:
        while True:
            known = len(marks)
            try:
                under_way.append(start(next(items)))
            except StopIteration:
                del marks[known:]  # missed turns, which belong to no item
                break
            except Exception:
                del marks[known:]
                if under_way:
                    yield finish_first()  # the error belongs after the item that was read before it
                raise
            if len(under_way) > 1:
                yield finish_first()
        if under_way:
            yield finish_first()
    finally:
        for transfer in under_way:
            transfer.finish()
        if close := getattr(items, "close", None):
            close()


def _send_to(device: torch.device) -> None:
    chosen = _destinations.setdefault(os.getpid(), device)
    if chosen != device:
        raise ValueError(
            f"A worker sends all its tensors to one device, but its pipes ask for both {chosen} and {device}. "
            "Give them the same `device`, or move the tensors in the training loop."
        )
    transport.send_with(functools.partial(_reduce_for, device))


def _reduce_for(device: torch.device, tensor: torch.Tensor) -> transport.Reduction:
    return _land, (device, *transport.reduce(tensor))


def _land(device: torch.device, rebuild: Callable[..., torch.Tensor], arguments: tuple[Any, ...]) -> torch.Tensor:
    tensor = rebuild(*arguments)
    if device.type != "cuda":
        return _start_copy(tensor, device)
    device = _with_index(device)
    stream = _side_stream(device)
    consumer = torch.cuda.current_stream(device)
    with torch.cuda.stream(stream):
        copy = _start_copy(tensor, device)
    consumer.wait_stream(stream)
    _claim(copy, consumer)
    return copy
