"""From a pipe to a loader of the model's inputs, by a trainer's arguments."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pyarrow as pa
from torch.utils.data import IterDataPipe

from .._arrow.rows import Rows
from .._columns.sequences.labels import Labeling
from .._columns.sequences.spans import SEQ_LENGTHS, Layout
from .._columns.sequences.targets import MASKS, SEGMENTS, other_masks
from .._columns.tensors.documents import ADDED_KEYS
from .._flow.batch_mix import as_branches
from .._flow.joiners.batches import ValueJoiner
from .._flow.nodes.base import Node
from .._flow.nodes.branches import Branch
from .._flow.program import Program
from .._flow.steps.labels import Labels
from .._loading.downstream import Downstream
from .._loading.loader import ArrowLoader
from .._pipes import ArrowPipe
from .._pipes.labeler import check_something_is_learnt, with_spans
from ._rows import has_ids, token_rows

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


def program_of(data: IterDataPipe | ArrowLoader) -> Program:
    return Downstream(data.pipe if isinstance(data, ArrowLoader) else data).pipe._program


def labeling_of(program: Program) -> Labeling | None:
    return next((step.options for step in program.tail if isinstance(step, Labels)), None)


def with_limit(pipe: ArrowPipe[Any], max_length: int, keeps_end: bool) -> ArrowPipe[Any]:
    """The pipe whose `arrow_labels` cuts longer rows, as `SFTTrainer` cuts those of a `Dataset`."""

    def limited(program: Program) -> Program:
        if program.branches:
            return program.with_branches(list(map(limited, program.branches)))
        tail = list(program.tail)
        for number, step in enumerate(tail):
            if isinstance(step, Labels):
                options = replace(step.options, max_length=max_length, keeps_end=keeps_end)
                check_something_is_learnt(replace(program, tail=program.tail[:number]), options)
                tail[number] = Labels(options, step.label)
        return replace(program, tail=tuple(tail))

    return ArrowPipe(limited(pipe._program), pipe)


def dropping_last(data: Any) -> Any:
    """The pipe as if its `arrow_batch` had `drop_last=True`."""
    program = data._work.program if isinstance(data, ArrowLoader) else program_of(data)
    if not program.batching or program.batching.drop_last:
        return data
    if not isinstance(data, ArrowPipe):
        raise ValueError(
            "dataloader_drop_last=True can't reach through a loader or torch's stages. Pass drop_last=True where the "
            "batches are made."
        )
    return ArrowPipe(_dropping_last(program), data)


def _dropping_last(program: Program) -> Program:
    assert program.batching
    batching = replace(program.batching, drop_last=True)
    if program.branches:
        branches = list(map(_dropping_last, program.branches))
        node = _with_branches(program.node, iter(as_branches(branches)))
        return replace(program, node=node, batching=batching).with_branches(branches)
    if not isinstance(batching.budget, ValueJoiner):
        return replace(program, batching=batching)
    rows = program._without_budget()
    batching = replace(batching, budget=replace(batching.budget, drop_last=True))
    return replace(rows, batching=batching)._with_rows(rows.node, rows.tail)


def _with_branches(node: Node, branches: Iterator[Node]) -> Node:
    """The graph of a mix of batches, with these in place of its innermost branches."""
    if isinstance(node, Branch) and not any(isinstance(each, Branch) for each in node.child.walk()):
        return node.over(*next(branches).children)
    return node.over(*(_with_branches(child, branches) for child in node.children))


def parameters_of(model: Any) -> Mapping[str, inspect.Parameter]:
    model = model.get_base_model() if hasattr(model, "get_base_model") else model  # under a PEFT adapter
    return inspect.signature(model.forward).parameters


def check_keeps_apart(model: Any) -> None:
    """Raises for a model of transformers in which packed documents would see each other."""
    if hasattr(model, "can_generate") and "position_ids" not in parameters_of(model):
        raise ValueError(
            f"{type(model).__name__} takes no position_ids, so it can't keep packed documents apart. Leave packing out."
        )


@dataclass(frozen=True)
class Inputs:
    """Fits a batch of tensors to a model, as `Trainer` and its default collator fit rows."""

    #: The keys that the model takes; None for any.
    wanted: frozenset[str] | None
    #: Those of a packed batch's own keys that it can't take.
    unwanted: frozenset[str]
    renames_label: bool

    @classmethod
    def of(cls, model: Any, label_names: list[str], remove_unused: bool) -> Inputs:
        parameters = parameters_of(model)
        takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
        wanted = frozenset([*parameters, *label_names]) if remove_unused and not takes_any else None
        unwanted = frozenset(() if takes_any else ADDED_KEYS).difference(parameters)
        return cls(wanted, unwanted, "labels" in parameters and "label" not in parameters)

    def __call__(self, batch: Any) -> Any:
        if not isinstance(batch, Mapping):
            return batch
        if self.renames_label and "labels" not in batch:
            batch = {"labels" if key == "label" else key: value for key, value in batch.items()}
        wanted = batch.keys() - self.unwanted if self.wanted is None else self.wanted
        return {key: value for key, value in batch.items() if key in wanted}


@dataclass(frozen=True)
class Collation:
    inputs: Inputs
    #: The trainer's collator of rows, and whether the user chose it.
    collator: Collate
    chosen: bool
    #: Whether it is the user's own code, and no column is removed before it.
    gets_every_column: bool
    #: Whether the model is a causal language model.
    is_causal: bool
    #: Whether the collator is one of transformers that `arrow_labels` can stand in for.
    is_replaceable: bool
    #: Whether it is the one of transformers that masks tokens at random.
    masks_tokens: bool


def collated(pipe: IterDataPipe, batch_size: int, collation: Collation, drop_last: bool) -> tuple[Any, Collate | None]:
    """The pipe to load, and what makes the model's inputs of its items."""
    program = program_of(pipe)
    if isinstance(pipe, ArrowPipe) and collation.chosen and not labeling_of(program) and has_ids(program.schema):
        # The collators of transformers take padding for text, and ignore masks and the ends of documents.
        layout = Layout(program.schema)
        if collation.is_replaceable and (layout.joins or _marks_in(program.schema)):
            program = replace(program, tensors=None)
            pipe = ArrowPipe(program, pipe)
            collation = replace(collation, chosen=False)
        elif collation.masks_tokens and layout.was_packed:
            program = with_spans(replace(program, tensors=None))[0]
            return ArrowPipe(program, pipe), partial(_collate_unpadded, collation.collator)
    yields_tables = isinstance(pipe, ArrowPipe) and not program.tensors
    if isinstance(pipe, ArrowPipe) and yields_tables and not labeling_of(program):
        if not _needs_labels(program.schema, collation):
            return pipe, partial(_collate_table, collation.collator)
        # It changes no order, so it is no part of a state.
        pipe = ArrowPipe(replace(pipe.arrow_labels()._program, chain=program.chain), pipe)
    if yields_tables:
        pipe = pipe.arrow_to_tensor()
    if collation.chosen and (program.batching or yields_tables):
        raise ValueError(
            "The pipe makes whole batches of the model's inputs, so data_collator has no rows to collate. Leave "
            "data_collator out, or leave arrow_batch and arrow_labels out."
        )
    if collation.chosen:
        return pipe, collation.collator
    if program.batching:
        return pipe, collation.inputs
    if isinstance(pipe, ArrowPipe):
        return pipe.arrow_batch(batch_size, drop_last=drop_last), collation.inputs
    return pipe, None  # torch's stages work on rows, which its default collates


def loader_for(
    pipe: IterDataPipe, collate: Collate | None, batch_size: int, drop_last: bool, args: Any, **options: Any
) -> ArrowLoader:
    """A batcher in the pipe takes the place of `batch_size`."""
    if not program_of(pipe).batching:
        options |= {"batch_size": batch_size, "drop_last": drop_last}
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


def _collate_unpadded(collator: Collate, table: pa.Table) -> Any:
    rows = token_rows(Rows.of(table, False, str), None)
    return collator([{name: value for name, value in row.items() if name != SEQ_LENGTHS} for row in rows])


def _marks_in(schema: pa.Schema) -> list[str]:
    return [name for name in (*MASKS, SEGMENTS, SEQ_LENGTHS) if name in schema.names] + other_masks(schema)


def _needs_labels(schema: pa.Schema, collation: Collation) -> bool:
    """Whether the rows have masks or documents that transformers' collators would ignore."""
    if not has_ids(schema):
        return False
    marks = _marks_in(schema)
    if not collation.chosen:
        return bool(marks) or (collation.is_causal and Layout(schema).joins)
    if marks and not collation.gets_every_column:
        raise ValueError(
            f"data_collator would ignore {marks[0]!r}, and train on every token. Leave data_collator out, or drop that "
            "column. For a collator of your own that reads it, pass remove_unused_columns=False."
        )
    return False
