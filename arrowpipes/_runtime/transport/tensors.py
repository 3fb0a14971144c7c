"""Memory for batches, and how a worker's tensors reach the main process."""

from __future__ import annotations

import ctypes
import os
import threading
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np
import torch
from torch.multiprocessing.reductions import reduce_tensor

from .arena import Arena
from .borrower import borrow
from .lender import SharedArena, can_lend

# Up to this size, a tensor from outside the arena travels inside the message.
INLINE_BYTES = 1024

Reduction = tuple[Callable[..., Any], tuple[Any, ...]]

_IN_NUMPY = "bool uint8 uint16 uint32 uint64 int8 int16 int32 int64 float16 float32 float64 complex64 complex128"
_AS_INTEGERS = (torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2)
# By code: the NumPy type that carries the values, and the torch type to view them as where that differs.
_CARRIERS: list[tuple[np.dtype, torch.dtype | None]] = [
    *((np.dtype(name), None) for name in _IN_NUMPY.split()),
    *((np.dtype(f"i{dtype.itemsize}"), dtype) for dtype in _AS_INTEGERS),
]
_CODES = {dtype or getattr(torch, carrier.name): code for code, (carrier, dtype) in enumerate(_CARRIERS)}
_HAS_NAMES = getattr(torch.Tensor, "has_names", None)  # Gone from recent versions of torch.

_private = Arena()
_shared: SharedArena | None = None
_sending = False
_starting = threading.Lock()


def allocator(in_worker: bool) -> Callable[[int], np.ndarray]:
    """A thread-safe function from a size to a writable, 64-byte aligned uint8 array of recycled memory.

    In a worker, tensors over that memory cross to the main process without a copy.
    """
    if not in_worker:
        return _allocate_private
    _start_sending()
    return _allocate_shared


def _allocate_private(nbytes: int) -> np.ndarray:
    return _private.allocate(nbytes)


def _allocate_shared(nbytes: int) -> np.ndarray:
    return (_shared or _private).allocate(nbytes)


def send_with(reducer: Callable[[torch.Tensor], Reduction]) -> None:
    """Pickle this process's tensors with `reducer`, a wrapper of `reduce`."""
    _start_sending()
    ForkingPickler.register(torch.Tensor, reducer)


def _start_sending() -> None:
    """Take over the pickling of tensors for queues, in this process alone."""
    global _shared, _sending
    with _starting:
        if _sending:
            return
        choice = os.environ.get("ARROWPIPES_TRANSPORT") or "auto"
        if choice not in ("auto", "torch"):
            raise ValueError(f"ARROWPIPES_TRANSPORT must be 'auto' or 'torch', not {choice!r}")
        if choice == "auto" and can_lend():
            _shared = SharedArena()
        ForkingPickler.register(torch.Tensor, reduce)
        _sending = True


def reduce(tensor: torch.Tensor) -> Reduction:
    """What to pickle in a tensor's place."""
    code = _CODES.get(tensor.dtype)
    if (
        code is None
        or not tensor.is_cpu
        or tensor.requires_grad
        or tensor.layout is not torch.strided
        or tensor.is_nested
        or tensor.is_conj()
        or tensor.is_neg()
        or (_HAS_NAMES and _HAS_NAMES(tensor))
    ):
        return reduce_tensor(tensor)
    shape = tuple(tensor.shape)
    if 0 in shape:
        return _from_bytes, (b"", code, shape, None)
    strides = None
    if not tensor.is_contiguous():
        strides = tuple(step * tensor.itemsize for step in tensor.stride())
    address = tensor.data_ptr()
    if _shared and (loan := _shared.lend(address)):
        return _from_loan, (*loan, code, shape, strides)
    if not address or tensor.untyped_storage().is_shared():
        return reduce_tensor(tensor)
    return _reduce_to_copy(tensor, code, shape, strides)


def _reduce_to_copy(
    tensor: torch.Tensor, code: int, shape: tuple[int, ...], strides: tuple[int, ...] | None
) -> Reduction:
    nbytes = tensor.nbytes
    if strides is not None:
        span = tensor.itemsize + sum((length - 1) * step for length, step in zip(shape, strides))
        if span <= nbytes:  # Permuted or expanded, with no gaps to leave out.
            nbytes = span
        else:
            tensor = tensor.contiguous()
            strides = None
    if nbytes <= INLINE_BYTES:
        return _from_bytes, (ctypes.string_at(tensor.data_ptr(), nbytes), code, shape, strides)
    if _shared is None:
        # Given the view itself, torch would move its whole storage.
        own = tensor.as_strided((nbytes // tensor.itemsize,), (1,)).clone()
        return reduce_tensor(own.as_strided(shape, tensor.stride()))
    copy = _shared.allocate(nbytes)
    address = ctypes.addressof(ctypes.c_char.from_buffer(copy.data))
    ctypes.memmove(address, tensor.data_ptr(), nbytes)
    loan = _shared.lend(address)
    assert loan is not None
    return _from_loan, (*loan, code, shape, strides)


def _from_loan(name: str, slot: int, offset: int, code: int, shape: Any, strides: Any) -> torch.Tensor:
    carrier, dtype = _CARRIERS[code]
    # A storage of its own, so that torch.save and share_memory_ see this tensor's bytes alone.
    return _as_tensor(borrow(name, slot, offset, shape, carrier, strides), dtype)


def _from_bytes(data: bytes, code: int, shape: Any, strides: Any) -> torch.Tensor:
    carrier, dtype = _CARRIERS[code]
    if not data:
        return _as_tensor(np.empty(shape, carrier), dtype)
    return _as_tensor(np.ndarray(shape, carrier, bytearray(data), 0, strides), dtype)


def _as_tensor(array: np.ndarray, dtype: torch.dtype | None) -> torch.Tensor:
    tensor = torch.from_numpy(array)
    return tensor if dtype is None else tensor.view(dtype)


def _start_afresh() -> None:
    global _private, _shared, _sending, _starting
    _private.abandon()
    if _shared:
        _shared.abandon()
    if _sending:
        ForkingPickler.register(torch.Tensor, reduce_tensor)
    _private = Arena()
    _shared = None
    _sending = False
    _starting = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)
