"""An item as bytes, for another rank."""

from __future__ import annotations

import io
import pickle
from typing import Any

import pyarrow as pa
import torch

from .._arrow.streams import as_stream, from_stream


def packed(item: Any) -> bytes:
    file = io.BytesIO()
    try:
        _ItemPickler(file, pickle.HIGHEST_PROTOCOL).dump(item)
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise TypeError(
            f"A batch can't be handed to a rank that has run out of rows, since it can't be pickled: {error}. Make it "
            'of tensors and plain values, or pass uneven="stop" to ArrowLoader.'
        ) from error
    return file.getvalue()


def unpacked(data: bytes | bytearray, device: torch.device | None) -> Any:
    """The item, with the tensors of the sender's device on this process's. `device` is the pipe's, if it has one."""
    return _ItemUnpickler(io.BytesIO(data), device).load()


class _ItemPickler(pickle.Pickler):
    """Pickles a batch alone. It is a view of its group's memory, all of which plain pickling would take along."""

    def persistent_id(self, value: Any) -> str | None:
        return value.type if isinstance(value, torch.device) else None

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, pa.Table):
            return from_stream, (as_stream(value),)
        if not isinstance(value, torch.Tensor) or value.is_meta:
            return NotImplemented
        if value.layout is torch.jagged:
            names, context = value.__tensor_flatten__()  # type: ignore[attr-defined]
            parts = {name: getattr(value, name) for name in names}
            return type(value).__tensor_unflatten__, (parts, context, None, None)  # type: ignore[attr-defined]
        return _tensor_from, (pickle.dumps(value.detach().to("cpu", copy=True)), value.device)


class _ItemUnpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, device: torch.device | None) -> None:
        super().__init__(file)
        self._device = device

    def persistent_load(self, device_type: str) -> torch.device:
        """Each rank has a GPU of its own: the pipe's, or else the current one."""
        if self._device is not None and self._device.type == device_type:
            return self._device
        return torch.device(device_type)


def _tensor_from(data: bytes, device: torch.device) -> torch.Tensor:
    return pickle.loads(data).to(device)
