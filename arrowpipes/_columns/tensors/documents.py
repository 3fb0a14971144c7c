"""What a batch of packed rows must carry, so that a model of transformers keeps their documents apart."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch.utils.data import default_collate

from ..._util import native
from .values import Fields, Values

#: Field metadata of the positions from which a model is to tell the documents.
SEPARATES = b"arrowpipes:separates"
#: The keys that such a batch gains.
ADDED_KEYS = ("cu_seq_lens_q", "cu_seq_lens_k", "max_length_q", "max_length_k", "seq_idx", "use_cache")


def _positions_in(schema: pa.Schema) -> str | None:
    return next((field.name for field in schema if SEPARATES in (field.metadata or {})), None)


def fields_of(schema: pa.Schema, columns: dict[str, Values]) -> Fields:
    name = _positions_in(schema)
    return Fields(columns) if name is None else _PackedRows(columns, name)


def collate_rows(schema: pa.Schema, rows: list[Any]) -> Any:
    """torch's default, for rows of this schema that have passed through torch's stages one by one."""
    batch, name = default_collate(rows), _positions_in(schema)
    return _completed(name, batch) if name and isinstance(batch, dict) else batch


class _PackedRows(Fields):
    def __init__(self, columns: dict[str, Values], positions: str) -> None:
        super().__init__(columns)
        self._complete = partial(_completed, positions)

    def batch(self, start: int, stop: int) -> dict[str, Any]:
        return self._complete(super().batch(start, stop))

    def batches(self, bounds: Sequence[int]) -> Iterable[dict[str, Any]]:
        return map(self._complete, super().batches(bounds))


def _completed(name: str, batch: dict[str, Any]) -> dict[str, Any]:
    positions = batch.get(name)
    if not isinstance(positions, torch.Tensor) or positions.is_nested:
        return batch
    # FlashAttention reads the positions only in a batch of one row. Else it needs the boundaries.
    boundaries, numbers = _documents(positions.numpy())
    longest = int(np.diff(boundaries).max(initial=0))
    for side in "qk":
        batch[f"cu_seq_lens_{side}"] = torch.from_numpy(boundaries)
        batch[f"max_length_{side}"] = longest
    # Convolutions and recurrent layers read each token's document from this.
    batch["seq_idx"] = torch.from_numpy(numbers.reshape(positions.shape))
    batch["use_cache"] = False  # with a cache, sdpa and eager attention don't look for documents
    return batch


def _documents(positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each document begins in the rows laid end to end, and where the last ends; and each token's document."""
    if native.core:
        boundaries, numbers = np.empty(positions.size + 1, np.int32), np.empty(positions.size, np.int32)
        given = np.ascontiguousarray(positions, np.int64)
        if (count := native.core.find_documents(given, positions.shape[1], numbers, boundaries)) is not None:
            return boundaries[: count + 1].copy(), numbers
    begins = np.ones(positions.shape, bool)
    np.not_equal(positions[:, 1:], positions[:, :-1] + 1, out=begins[:, 1:])
    boundaries = np.append(np.flatnonzero(begins), positions.size).astype(np.int32)
    return boundaries, np.repeat(np.arange(len(boundaries) - 1, dtype=np.int32), np.diff(boundaries))
