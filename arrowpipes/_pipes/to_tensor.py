"""From Arrow to tensors."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import torch

from .._columns.tensors.options import TensorOptions
from .._flow.nulls import settle_nulls
from .arguments import call
from .base import ArrowPipe
from .encoder import as_pipe


class ArrowToTensor(ArrowPipe[dict[str, Any]]):
    """Yields a dict for each batch, or for each row if there are no batches. What can't be a tensor is a Python list.

    Args:
        source: The pipe to convert.
        dtype: A float dtype for the float columns, an integer dtype for the integer ones, or a dict by column.
            It also converts decimals, which count as integers where their scale is 0.
        device: Where the tensors go.
        copy: None shares memory that the pipeline owns and copies the caller's. True always copies. False shares the
            caller's too, so that writing to a tensor changes their table, and raises where it can't share.
        fill_null: What nulls become: one value, or a dict by column. Without it, floats get NaN, and integers and
            booleans with nulls come as a list.
        valid_mask: Add `<column>_mask`, which is true where the value is not null.
        ragged: "auto" stacks lists where their shapes are equal. "list" and "jagged" always give a list of tensors, or
            a jagged nested tensor.

    >>> import pyarrow as pa
    >>> from arrowpipes import ArrowReader
    >>> table = pa.table({"x": [[1, 2], [3, 4]], "name": ["a", "b"]})
    >>> batch = ArrowReader(table).arrow_batch(2).arrow_to_tensor().peek()
    >>> batch["x"].shape, batch["name"]
    (torch.Size([2, 2]), ['a', 'b'])
    """

    def __init__(
        self,
        source: Iterable[Any],
        *,
        dtype: torch.dtype | Mapping[str, torch.dtype] | None = None,
        device: torch.device | str | int | None = None,
        copy: bool | None = None,
        fill_null: Any = None,
        valid_mask: bool = False,
        ragged: str = "auto",
    ) -> None:
        options = TensorOptions(dtype, _device(device), copy, fill_null, bool(valid_mask), ragged)
        shown = {"copy": copy, "fill_null": fill_null, "valid_mask": valid_mask, "ragged": ragged != "auto" and ragged}
        pipe, label = as_pipe(source), call("arrow_to_tensor", dtype=dtype, device=device and str(device), **shown)
        program = pipe._program.converted(options, label)
        super().__init__(replace(program, tensors=settle_nulls(program, options)), pipe)


def _device(given: torch.device | str | int | None) -> torch.device | None:
    if given is None:
        return None
    try:
        device = torch.device("cuda", given) if isinstance(given, int) else torch.device(given)
    except (RuntimeError, TypeError):
        raise ValueError(f'device must be a torch device such as "cuda" or "cuda:1", not {given!r}.') from None
    if device.type == "cuda" and not torch.cuda.device_count():  # unlike is_available, it leaves forking safe
        raise ValueError(f"device={given!r} needs a GPU, but torch {torch.__version__} finds none. Leave device= out.")
    return None if device.type == "cpu" else device
