"""Masks that `arrow_tokenize` was told to name otherwise, for the stages that go by a mask's name."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from .._columns.sequences.targets import IDS, MASKS, other_masks
from .program import Program
from .steps.columns import Project


def with_known_masks(program: Program, spared: Collection[str] = ()) -> Program:
    """Renames those of `input_ids`. That changes no order, so it is no part of a state."""
    if program.branches:
        return program.with_branches([with_known_masks(branch, spared) for branch in program.branches])
    schema = program.schema
    masks = [name for name in other_masks(schema) if name not in spared]
    if IDS not in schema.names or not masks:
        return program
    free = [name for name in MASKS if name not in schema.names]
    renamed = replace(program, tensors=None).then(Project("arrow_rename", dict(zip(masks, free))))
    return replace(renamed, shown=program.shown, chain=program.chain, tensors=program.tensors)
