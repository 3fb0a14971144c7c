"""A pipe with what a trainer of TRL has asked for: rows prepared, left out, shuffled and packed."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from .._columns.sequences.labels import too_long_to_cut
from .._columns.sequences.spans import SEQ_LENGTHS, Layout
from .._columns.sequences.targets import IDS, LABELS, targets_in
from .._flow.masks import with_known_masks
from .._flow.nodes.base import Node
from .._flow.program import Program
from .._flow.sources import require_counted
from .._flow.views import Chain, require_fixed
from .._pipes import ArrowPipe
from .._pipes.labeler import SEARCHED_ROWS, with_spans
from .._sources.views.plugin import Block, View
from .._util.cached import cached_property
from .._util.warn import warn
from ._batches import labeling_of, program_of
from ._preparation import PREPARED, Dropping, Preparation, left_out
from ._rows import STAGE, Row, has_ids

#: For each of TRL's `packing_strategy`, the packer's `strategy` and `overflow`.
_PACKING = {"bfd": ("best_fit", "truncate"), "bfd_split": ("best_fit", "split"), "wrapped": ("concat", "split")}


class Way(NamedTuple):
    """A way to do what the trainer asks. A state fits only the way that it was saved with."""

    #: Whether all rows are prepared once beforehand, so that they stay counted.
    counts: bool
    drops: bool = True
    packs: bool = True


#: The cheapest first. In the second no row had to be left out, and the third is the pipe as it was written.
WAYS = (Way(False), Way(True, drops=False), Way(False, drops=False, packs=False), Way(True))


@dataclass(frozen=True)
class Prepared:
    #: A pipe or a loader.
    data: Any
    preparation: Preparation
    #: Whether the trainer's collator gets the rows. Else `data` is taken as any trainer takes it.
    gives_rows: bool
    packs: bool = False
    shuffle_seed: int | None = None

    def changed(self, **changes: Any) -> Prepared:
        return replace(self, **changes)

    def pipe(self, way: Way, args: Any) -> tuple[ArrowPipe[Any], Preparation]:
        """The pipe of tables, and what is still to be done to the rows of each."""
        pipe, preparation = self.data, self.preparation
        if self.shuffle_seed is not None and not pipe._program.shuffles:
            pipe = pipe.arrow_shuffle(seed=self.shuffle_seed)
        if self.is_packed:
            return pipe, preparation
        if self.packs and way.packs:
            strategy, overflow = _PACKING[args.packing_strategy]
            counted = way.counts and _is_fixed(pipe._program)
            pipe = pipe.arrow_map(preparation.to_pack, schema=PREPARED).arrow_pack(
                [IDS, LABELS], args.max_length, strategy=strategy, overflow=overflow, counted=counted
            )
            return ArrowPipe(with_spans(pipe._program)[0], pipe), replace(preparation, calls=())
        if not (way.drops and self._may_drop):
            return pipe, preparation
        if way.counts and not len(self._dropped):
            return pipe, preparation
        if way.counts and _is_fixed(pipe._program):
            return pipe.arrow_view(WithoutDropped(self._dropped)), preparation
        if not any(keep.any() for keep, _ in self._judged(pipe._program.unbatched, SEARCHED_ROWS)):
            self._refuse_all("of the first rows")
        return ArrowPipe(pipe._program.then(Dropping(preparation)), pipe), preparation

    @cached_property
    def is_packed(self) -> bool:
        """Whether the pipe has packed the rows itself."""
        schema = self.data.schema
        if not (self.preparation.for_sft and has_ids(schema)):
            return False
        first = next(self.data._program.unbatched.first_rows(), None)
        has_several = first is not None and SEQ_LENGTHS in self.preparation.given(first)[0]
        return has_several or Layout(schema).was_packed

    @property
    def _may_drop(self) -> bool:
        schema = self.data.schema
        trains_on_all = self.preparation.for_sft and has_ids(schema) and not targets_in(schema)
        return self.preparation.drops and not trains_on_all

    def _judged(self, node: Node, most: int) -> Iterator[tuple[np.ndarray, str]]:
        """For a few rows at a time, which are kept, and where the first lies that is not."""
        for rows in node.first_rows(most):
            keep = self.preparation.keeps(rows)
            yield keep, rows.origin()(int(keep.argmin()))

    @cached_property
    def _dropped(self) -> np.ndarray:
        """The numbers of the rows that the trainer leaves out."""
        from transformers.utils.logging import tqdm

        node = Chain.of(self.data._program.unbatched).unshuffled
        dropped: list[int] = []
        seen, first = 0, ""
        with tqdm(total=node.length, desc="Counting the rows to train on", delay=2) as progress:
            for keep, where in self._judged(node, sys.maxsize):
                first = first if dropped else where
                dropped += (np.flatnonzero(~keep) + seen).tolist()
                seen += len(keep)
                progress.update(len(keep))
        if dropped and len(dropped) == seen:
            self._refuse_all("row")
        if dropped:
            warn(f"{left_out(first, self.preparation.max_length)} In all it leaves out {len(dropped):,} of {seen:,}.")
        return np.array(dropped, np.int64)

    def _refuse_all(self, which: str) -> None:
        raise ValueError(
            f"The trainer leaves out each {which}, since none has anything to learn within "
            f"max_length={self.preparation.max_length}. Raise that, or check that the assistant's turns are marked."
        )


class WithoutDropped(View):
    def __init__(self, dropped: np.ndarray) -> None:
        self._dropped = dropped

    def count(self, block: Block) -> int:
        return len(self.items(block, None))

    def items(self, block: Block, rng: Any) -> np.ndarray:
        start, stop = np.searchsorted(self._dropped, [block.rows.start, block.rows.stop])
        return np.setdiff1d(block.rows, self._dropped[start:stop])


def _is_fixed(program: Program) -> bool:
    """Whether every epoch has the same rows, of a known number."""
    try:
        program.refuse_branches(STAGE)
        require_counted(program.unbatched, STAGE)
        require_fixed(program.unbatched, STAGE)
    except ValueError:
        return False
    return True


def for_trl(data: Any, for_sft: bool, max_length: int | None, has_collator: bool) -> tuple[Prepared, Row, bool]:
    """The arguments of a `StandIn`."""
    program, preparation = program_of(data), Preparation((), for_sft, max_length)
    is_pipe, is_tokenized = isinstance(data, ArrowPipe), has_ids(program.schema)
    makes_inputs = labeling_of(program) or (program.tensors and (is_tokenized or has_collator))
    gives_rows = is_pipe and not makes_inputs
    if not gives_rows and is_tokenized:
        return Prepared(data, preparation, False), {IDS: [0, 0]}, True
    if gives_rows:
        program = replace(program, tensors=None)
        if for_sft and is_tokenized:
            program = _with_layout(program, max_length)
        data = data if program == data._program else ArrowPipe(program, data)
    first = next(program.unbatched.first_rows(), None)
    if first is None:
        raise ValueError(f"The trainer needs at least one row, and {data!r} has none.")
    first_row = preparation.given(first.slice(0, 1))[0]
    # DPOTrainer would tokenize again, and RewardTrainer only filters.
    is_ready = not gives_rows or ("prompt_ids" in first_row and "chosen" not in first_row)
    return Prepared(data, preparation, gives_rows), first_row, is_ready


def _with_layout(program: Program, max_length: int | None) -> Program:
    program, packed, padded = with_spans(with_known_masks(program))
    layout = Layout(program.schema)
    layout.check(STAGE, packed, padded)
    length = getattr(program.schema.field(IDS).type, "list_size", 0)
    if layout.was_packed and max_length and length > max_length:
        raise ValueError(too_long_to_cut(length, max_length))
    return program
