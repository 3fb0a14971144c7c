"""Evaluating on ranks whose batches differ in size and in number, so that each row counts once."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import torch

from .._columns.sequences.targets import IGNORED
from .._loading.loader import ArrowLoader
from .._runtime.guards import PassIterator


class Evaluation:
    """One pass, as `Trainer.evaluation_loop` iterates it.

    Its steps hold collectives, so a rank that has run out goes on with a batch whose results are left out.
    """

    #: What accelerate asks of the loader that is running. No rows are added to a last batch, so none are to be cut.
    end_of_dataloader = False
    remainder = 0

    def __init__(self, loader: ArrowLoader[Any], accelerator: Any) -> None:
        self._loader, self._accelerator = loader, accelerator
        #: The rows of this rank in the current step, and of all ranks in all steps so far.
        self.own_rows = self.total_rows = 0
        #: Whether the next thing to be gathered is the step's loss.
        self.loss_is_next = False

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[Any]:
        return PassIterator(self._pass())

    def _pass(self) -> Iterator[Any]:
        self._loader.set_epoch(0)  # every evaluation gets the same rows
        self.end_of_dataloader, self.total_rows = False, 0
        self._accelerator.gradient_state._add_dataloader(self)
        try:
            yield from self._steps(iter(self._loader))
        finally:
            self._accelerator.gradient_state._remove_dataloader(self)

    def _steps(self, batches: Iterator[Any]) -> Iterator[Any]:
        from accelerate.utils import gather_object

        rank = self._accelerator.process_index
        batch = latest = next(batches, None)
        rows = gather_object([_rows_of(batch)])
        if any(rows) and not all(rows):  # a rank with no rows at all borrows a batch
            lender = rows.index(max(rows))
            latest = gather_object([batch if rank == lender else None])[lender]
        while any(rows):
            following = next(batches, None)
            following_rows = gather_object([_rows_of(following)])
            self.own_rows, self.end_of_dataloader = rows[rank], not any(following_rows)
            self.total_rows += sum(rows)
            latest = latest if batch is None else batch
            yield _without_targets(latest) if batch is None else batch
            batch, rows = following, following_rows

    def gather(self, values: Any) -> Any:
        """Takes the place of `gather_for_metrics`."""
        from accelerate.utils import recursively_apply

        if self.loss_is_next:  # the trainer has repeated it for a full batch
            self.loss_is_next, values = False, values[:1].repeat(self.own_rows)
        return recursively_apply(self._gather_tensor, values, error_on_other_type=True)

    def _gather_tensor(self, tensor: torch.Tensor) -> torch.Tensor:
        accelerator = self._accelerator
        own = torch.atleast_1d(tensor)[: None if self.own_rows else 0]
        if accelerator.num_processes == 1:
            return own
        sizes = accelerator.gather(torch.tensor([len(own)], device=own.device)).tolist()
        padded = own.new_zeros((max(sizes), *own.shape[1:]))
        padded[: len(own)] = own
        parts = accelerator.gather(padded).split(max(sizes))
        return torch.cat([part[:size] for part, size in zip(parts, sizes)])


def _rows_of(batch: Any) -> int:
    from transformers.trainer_pt_utils import find_batch_size

    if isinstance(batch, list) and isinstance(batch[0], Mapping):  # rows that the trainer collates itself
        return len(batch)
    return 0 if batch is None else find_batch_size(batch) or 1


def _without_targets(batch: Any) -> Any:
    """For trainers that count tokens by themselves, as TRL's does for its accuracy."""
    if not isinstance(batch, Mapping):
        return batch
    labels = batch.get("labels")
    if isinstance(labels, torch.Tensor) and labels.dtype == torch.int64 and labels.ndim > 1:
        return {**batch, "labels": torch.full_like(labels, IGNORED)}
    return dict(batch)
