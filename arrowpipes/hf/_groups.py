"""The sampling of `GRPOTrainer` and `RLOOTrainer`, which compare several completions of each prompt.

A prompt's copies may lie on several ranks. So every rank reads all prompts, and takes its part of their copies.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import numpy as np
import pyarrow as pa

from .._arrow.rows import Rows
from .._loading.loader import ArrowLoader
from .._pipes import ArrowPipe
from .._runtime.guards import PassIterator
from ._rows import python_rows

#: The key by which a state says how often the batch after its position has been given already.
REPEATS = "repeats"


def on_every_rank(data: Any, trainer: str) -> ArrowPipe[Any]:
    if not isinstance(data, ArrowPipe) or data._program.batching:
        raise TypeError(
            f"{trainer} makes its own batches, with several copies of each prompt. Give it a pipe of rows, without "
            "arrow_batch, torch's stages or a loader."
        )
    program = data._program
    return ArrowPipe(replace(program, placement=replace(program.placement, rank=0, world_size=1)), data)


@dataclass(frozen=True)
class Copies:
    """Makes a rank's rows of a table of prompts."""

    generations: int
    rank: int
    ranks: int
    collator: Callable[[Any], Any]

    def __call__(self, table: pa.Table) -> Any:
        # Ranks must have equal parts, so the last batch of an evaluation may begin again with its first prompts.
        prompts = next(each for each in count(len(table)) if each * self.generations % self.ranks == 0)
        copies = np.repeat(np.arange(prompts) % len(table), self.generations)
        own = copies.reshape(self.ranks, -1)[self.rank]
        return self.collator(python_rows(Rows.of(table, False, str).take(own)))


class Repeating:
    """Gives each batch of a loader several times: the trainer generates from the first, and trains once on each."""

    def __init__(self, loader: ArrowLoader[Any], repeats: int) -> None:
        self.loader, self.repeats = loader, repeats
        #: How often the batch that is under way, or else the next, has been given.
        self.given = 0
        self._resumes = False
        self._state_before: dict[str, Any] = {}

    def __len__(self) -> int:
        return len(self.loader) * self.repeats

    def set_epoch(self, epoch: int) -> None:
        self.loader.set_epoch(epoch)

    def __iter__(self) -> Iterator[Any]:
        return PassIterator(self._batches())

    def _batches(self) -> Iterator[Any]:
        if not self._resumes:
            self.given = 0
        self._resumes = False
        batches = iter(self.loader)
        while True:
            self._state_before = self.loader.state_dict()
            batch = next(batches, None)
            if batch is None:
                return
            for given in range(self.given + 1, self.repeats + 1):
                self.given = given % self.repeats
                yield batch

    def state_dict(self, all_ranks: bool = False) -> dict[str, Any]:
        """It is the same on all ranks."""
        return self._state_before | {REPEATS: self.given} if self.given else self.loader.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._state_before = {key: value for key, value in state.items() if key != REPEATS}
        self.loader.load_state_dict(self._state_before)
        self.given, self._resumes = min(state.get(REPEATS, 0), self.repeats - 1), True
