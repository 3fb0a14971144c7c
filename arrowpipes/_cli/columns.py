"""What a column becomes, found by converting a sample of it."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import torch

from .. import ArrowReader
from .._arrow.kinds import is_any_list, storage_type
from .._columns.media.finding import marked_media
from .._columns.tensors.leaves import is_rectangular


def describe_columns(sample: pa.Table) -> list[dict[str, Any]]:
    media = {path[0] for path in marked_media(sample.schema)}
    described = []
    for position, field in enumerate(sample.schema):
        column: dict[str, Any] = {"name": field.name, "type": str(field.type), "becomes": None, "zero_copy": None}
        notes = ["Decode it with arrow_decode()."] * (field.name in media)
        if sample.num_rows:
            try:
                column["becomes"], column["zero_copy"] = _try_out(sample.select([position]).combine_chunks(), notes)
            except (ValueError, TypeError, OverflowError, pa.ArrowException) as error:
                notes.append(f"arrow_to_tensor fails on it: {error}")
        described.append({**column, "notes": notes})
    return described


def _try_out(column: pa.Table, notes: list[str]) -> tuple[str, bool | None]:
    field, batches = column.schema.field(0), ArrowReader(column).arrow_batch(column.num_rows)
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always", UserWarning)
        try:
            value = batches.arrow_to_tensor(copy=False).peek()[field.name]
        except ValueError as refusal:
            value = batches.arrow_to_tensor().peek()[field.name]
            notes += [f"Copied, since {why}." for why in re.findall(r"can't be shared: ([^.]*)\. Leave", str(refusal))]
    notes += dict.fromkeys(str(warning.message) for warning in heard)
    if isinstance(value, torch.Tensor) and is_any_list(storage_type(field.type)) and not is_rectangular(field):
        notes.append("A batch whose lists differ in length comes as a list of tensors.")
    buffers = [buffer for chunk in column[0].chunks for buffer in chunk.buffers() if buffer]
    shared = [
        isinstance(leaf, torch.Tensor) and any(0 <= leaf.data_ptr() - each.address < each.size for each in buffers)
        for leaf in _leaves(value)
    ]
    return _described([value], batched=True), all(shared) if shared else None


def _leaves(value: Any) -> Iterator[Any]:
    """All that holds data."""
    if isinstance(value, (dict, list)):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _leaves(each)
    elif value is not None and not (isinstance(value, torch.Tensor) and not value.numel()):
        yield value


def _described(values: list[Any], batched: bool = False) -> str:
    """One description for all the values. A size that differs among them is "*"."""
    by_type: dict[type, list[Any]] = {}
    for value in sorted(values, key=lambda value: value is None):
        by_type.setdefault(type(value), []).append(value)
    return " or ".join(_described_alike(alike, batched) for alike in by_type.values()) or "nothing"


def _described_alike(values: list[Any], batched: bool) -> str:
    first = values[0]
    if isinstance(first, torch.Tensor):
        sizes = [str(axis[0]) if len(set(axis)) == 1 else "*" for axis in zip(*(each.shape for each in values))]
        return f"{str(first.dtype).removeprefix('torch.')}[{', '.join(['batch', *sizes[1:]] if batched else sizes)}]"
    if isinstance(first, dict):
        fields = (f"{key}: {_described([each[key] for each in values if key in each], batched)}" for key in first)
        return f"{{{', '.join(fields)}}}"
    if isinstance(first, list):
        items = [item for each in values for item in each]
        return f"list of ({_described(items)})" if len(set(map(type, items))) > 1 else f"list of {_described(items)}"
    return "None" if first is None else type(first).__name__
