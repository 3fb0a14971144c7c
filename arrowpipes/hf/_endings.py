"""`SFTTrainer` ends each raw text with an EOS. Here those that the pipe tokenizes get one too."""

from __future__ import annotations

import operator
from dataclasses import replace
from typing import Any

import pyarrow as pa

from .._flow.nodes.base import Node
from .._flow.nodes.pooled import Pooled
from .._flow.nodes.windowed import Windowed
from .._flow.probes import nodes_in
from .._flow.program import Program
from .._flow.steps.base import Step
from .._flow.steps.columns import Project
from .._flow.steps.labels import Labels
from .._flow.steps.sequences import Pack
from .._flow.steps.skipping import Skipping, unwrapped
from .._flow.steps.tokenizing import Tokenize
from .._pipes import ArrowPipe


def with_eos(pipe: ArrowPipe[Any], eos: int | None) -> ArrowPipe[Any]:
    """Where a later stage goes by the tokens, as a packer does, one more would change its rows. That is refused."""
    program = pipe._program
    if eos is None or not _lacks(program, eos):
        return pipe
    ended = _ended(program, eos)
    others_may_end = any(step.opaque or (isinstance(step, Pack) and step.options.eos) for step in program.steps)
    if _lacks(ended, eos) and not others_may_end:
        raise ValueError(
            f"The pipe's texts end in no EOS, so the model wouldn't learn to stop. Pass eos={eos} to arrow_tokenize. "
            "To train on them as they are, or to go on from a checkpoint that did, give SFTConfig "
            "dataset_kwargs={'skip_prepare_dataset': True}."
        )
    return ArrowPipe(ended, pipe)


def _lacks(program: Program, eos: int) -> bool:
    nodes = [node for node in nodes_in(program.unbatched) if isinstance(node, Windowed)]
    return any(
        isinstance(step := unwrapped(node.step), Tokenize) and step.lacks(eos, node.child.schema) for node in nodes
    )


def _is_blind(step: Step) -> bool:
    """Whether it takes the same rows in the same order, however many tokens they have."""
    return isinstance(unwrapped(step), (Tokenize, Project, Labels)) or (step.only_filters and not step.opaque)


def _ended(program: Program, eos: int) -> Program:
    by_length = program.batching and (program.batching.budget or program.batching.bucket_by)
    if program.branches or by_length:
        return program
    tail = list(program.tail)
    for number in reversed(range(len(tail))):
        if not _is_blind(tail[number]):
            return replace(program, tail=tuple(tail))
        tail[number] = _ended_step(tail[number], replace(program, tail=program.tail[:number]).schema, eos)
    return replace(program, node=_ended_node(program.node, eos), tail=tuple(tail))


def _ended_node(node: Node, eos: int) -> Node:
    if isinstance(node, Pooled):  # its plan has counted the tokens
        return node
    changes = {}
    if isinstance(node, Windowed) and node.ordered:
        if not _is_blind(node.step):
            return node
        if (step := _ended_step(node.step, node.child.schema, eos)) is not node.step:
            changes["step"] = step
    children = [_ended_node(child, eos) for child in node.children]
    if not changes and all(map(operator.is_, children, node.children)):
        return node
    _ = node.measured_row_bytes  # measured now, since the order of rows depends on it
    return node.with_children(children, **changes)


def _ended_step(step: Step, schema: pa.Schema, eos: int) -> Step:
    if isinstance(step, Skipping):
        return step.around(_ended_step(step.step, schema, eos))
    return step.ending_in(eos) if isinstance(step, Tokenize) and step.lacks(eos, schema) else step
