"""The program of a mix of whole batches."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

from .batching import Batching
from .joiners.items import OpenBatches
from .nodes.base import Node
from .nodes.branches import Branch, FixedBatches
from .nodes.shuffle import Bucket, Bucketed
from .program import Program


def as_branches(programs: Sequence[Program]) -> list[Node]:
    """For each batched program, a node with an item for each batch."""
    firsts = accumulate((len(program.branches) or 1 for program in programs), initial=0)
    return [Branch(_as_items(program), first) for program, first in zip(programs, firsts)]


def of_batches(mix: Program, programs: Sequence[Program]) -> Program:
    """`mix` interleaves the nodes that `as_branches` made of the programs."""
    # A column that nulls make a list in one pipe is one in all.
    lists = frozenset(path for program in programs if program.tensors for path in program.tensors.lists)
    tensors, *others = (program.tensors and replace(program.tensors, lists=lists) for program in programs)
    if any(other != tensors for other in others):
        raise ValueError("The pipes of a mix must be made tensors alike. Call arrow_to_tensor once, after the mix.")
    batchings = [program.batching for program in programs if program.batching]
    # Where a batch ends is now a matter of order, which a state depends on.
    chain = (*mix.chain, f"batches({[(each.size, each.drop_last) for each in batchings]})")
    batching = Batching(1, all(each.drop_last for each in batchings))
    branches = [each for program in programs for each in program.branches or [replace(program, tensors=None)]]
    return replace(mix, chain=chain, batching=batching, tensors=tensors).with_branches(branches)


def _as_items(program: Program) -> Node:
    node = program.node
    batching = program.batching
    assert batching
    if program.has_whole_batches:
        return node
    if batching.bucket_by:
        node = Bucketed(node, Bucket(batching.bucket_by, batching.size))
    return FixedBatches(node, batching.size, batching.drop_last)


def run_alone(branch: Program) -> Program:
    """The branch with the steps that turn its items into batches."""
    if branch.has_whole_batches:
        return branch
    return replace(branch, tail=(OpenBatches("arrow_mux"), *branch.tail))
