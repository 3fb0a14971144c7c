"""From a pipe to a loader of the model's inputs, by a trainer's arguments."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa
from torch.utils.data import IterDataPipe

from .._columns.sequences.targets import LOSS_MASK, SEGMENTS
from .._flow.steps.labels import Labels
from .._loading.downstream import Downstream
from .._loading.loader import ArrowLoader
from .._pipes import ArrowPipe

Collate = Callable[[Any], Any]


def is_arrow(data: Any) -> bool:
    """Whether it is an `ArrowLoader`, or something that one takes."""
    if not isinstance(data, IterDataPipe):
        return isinstance(data, ArrowLoader)
    try:
        Downstream(data)
    except TypeError:
        return False
    return True


def shifts_labels(data: IterDataPipe | ArrowLoader) -> bool:
    program = Downstream(data.pipe if isinstance(data, ArrowLoader) else data).pipe._program
    return any(isinstance(step, Labels) and step.options.shift for step in program.tail)


@dataclass(frozen=True)
class Inputs:
    """Fits a batch of tensors to a model, as `Trainer` and its default collator fit rows."""

    #: The keys that the model takes; None for any.
    wanted: frozenset[str] | None
    renames_label: bool

    @classmethod
    def of(cls, model: Any, label_names: list[str], remove_unused: bool) -> Inputs:
        model = model.get_base_model() if hasattr(model, "get_base_model") else model  # under a PEFT adapter
        parameters = inspect.signature(model.forward).parameters
        takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
        wanted = frozenset([*parameters, *label_names]) if remove_unused and not takes_any else None
        return cls(wanted, "labels" in parameters and "label" not in parameters)

    def __call__(self, batch: Any) -> Any:
        if not isinstance(batch, Mapping):
            return batch
        if self.renames_label and "labels" not in batch:
            batch = {"labels" if key == "label" else key: value for key, value in batch.items()}
        return {key: value for key, value in batch.items() if self.wanted is None or key in self.wanted}


@dataclass(frozen=True)
class Collation:
    inputs: Inputs
    #: The trainer's collator of rows, and whether the user chose it.
    collator: Collate
    chosen: bool


def loader_for(pipe: IterDataPipe, batch_size: int, collation: Collation, args: Any, **options: Any) -> ArrowLoader:
    """A batcher in the pipe takes the place of `batch_size`."""
    program = Downstream(pipe).pipe._program
    collate: Collate | None = collation.inputs
    yields_tables = isinstance(pipe, ArrowPipe) and not program.tensors
    if yields_tables and not any(isinstance(step, Labels) for step in program.tail):
        _check_nothing_is_masked(program.schema)
        collate = partial(_collate_table, collation.collator)
    else:
        pipe = pipe.arrow_to_tensor() if yields_tables else pipe
        if collation.chosen and (program.batching or yields_tables):
            raise ValueError(
                "The pipe makes whole batches of the model's inputs, so data_collator has no rows to collate. Leave "
                "data_collator out, or leave arrow_batch and arrow_labels out."
            )
        if collation.chosen:
            collate = collation.collator
        elif not program.batching and isinstance(pipe, ArrowPipe):
            pipe = pipe.arrow_batch(batch_size, drop_last=args.dataloader_drop_last)
        elif not program.batching:
            collate = None  # torch's stages work on rows, which its default collates

    if not Downstream(pipe).pipe._program.batching:
        options |= {"batch_size": batch_size, "drop_last": args.dataloader_drop_last}
    if args.dataloader_num_workers:
        options |= {
            "num_workers": args.dataloader_num_workers,
            "persistent_workers": args.dataloader_persistent_workers,
            "prefetch_factor": args.dataloader_prefetch_factor,
            "multiprocessing_context": args.dataloader_multiprocessing_context,
        }
    pin_memory = args.dataloader_pin_memory and args.device.type != "cpu"
    return ArrowLoader(pipe, collate_fn=collate, pin_memory=pin_memory, **options)


def _collate_table(collator: Collate, table: pa.Table) -> Any:
    return collator(table.to_pylist())


def _check_nothing_is_masked(schema: pa.Schema) -> None:
    if marks := [name for name in (LOSS_MASK, SEGMENTS) if name in schema.names]:
        raise ValueError(
            f"The trainer's collator would ignore {marks[0]!r}, and train on every token. End the pipe with "
            "arrow_labels(), or drop that column."
        )
