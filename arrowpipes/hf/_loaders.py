"""The loaders of one trainer: which kind it is, and what it asks of a pipe."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import torch

from .._columns.sequences.targets import IDS, targets_in
from .._loading.downstream import Downstream
from .._loading.loader import ArrowLoader
from .._pipes import ArrowPipe
from .._util.warn import warn
from ._batches import (
    Collate,
    Collation,
    Inputs,
    check_keeps_apart,
    collated,
    dropping_last,
    is_arrow,
    labeling_of,
    loader_for,
    program_of,
    with_limit,
)
from ._endings import with_eos
from ._groups import Copies, Repeating, on_every_rank
from ._preparation import Preparation
from ._prepared import WAYS, Prepared, Way, for_trl
from ._resuming import Loader, first_that_fits
from ._rows import has_ids

#: Trainers' arguments that arrange rows, and so don't reach a pipe, with what does the same there.
_ARRANGING = {
    "batch_sampler": "arrow_batch(unique=...)",
    "train_sampling_strategy": "arrow_shuffle or arrow_batch(bucket_by=...)",
}
#: The same for those that don't reach a pipe which makes the model's inputs itself.
_COLLATING = {"packing": "arrow_pack", "padding_free": "arrow_labels(flatten=True)"}
#: The trainers that sample several copies of each prompt.
_GROUPING = ("GRPOTrainer", "RLOOTrainer")
#: So many rows are counted beforehand, however few steps are taken.
_FEW_ROWS = 10_000


def _package(kind: type) -> str:
    return kind.__module__.partition(".")[0]


def is_from(trainer: Any, package: str, name: str | None = None) -> bool:
    return any(_package(base) == package and name in (None, base.__name__) for base in type(trainer).__mro__)


def _prepared_of(data: Any) -> Prepared | None:
    """That of a `StandIn`, whose module needs `datasets`."""
    found = getattr(data, "__dict__", {}).get("prepared")
    return found if isinstance(found, Prepared) else None


def is_ours(data: Any) -> bool:
    return is_arrow(data) or _prepared_of(data) is not None


class Loaders:
    def __init__(self, trainer: Any, has_collator: bool) -> None:
        self._trainer, self._has_collator = trainer, has_collator
        self._is_sft = is_from(trainer, "trl", "SFTTrainer")
        self._grouping = next((name for name in _GROUPING if is_from(trainer, "trl", name)), None)
        #: Whether there are batches that neither the trainer nor we can cut to `max_length`.
        self._checks_length = False
        #: Each pipe with its loader, where workers persist.
        self._kept: dict[int, tuple[Any, ArrowLoader[Any]]] = {}

    # While the trainer is built.

    def check_sampling(self) -> None:
        """Raises if a class of the trainer chooses its rows in a way that we don't."""
        is_overridden = False
        for base in type(self._trainer).__mro__:
            samples = "_get_train_sampler" in vars(base) or (is_overridden and "get_train_dataloader" in vars(base))
            is_known = _package(base) in ("transformers", "sentence_transformers") or base.__name__ == self._grouping
            if samples and not is_known:
                raise TypeError(
                    f"{base.__name__} samples its rows in a way of its own, which TrainerMixin can't do with a pipe. "
                    "Give it a Dataset."
                )
            is_overridden = is_overridden or base.__name__ == "TrainerMixin"

    def stand_in_maker(self, args: Any) -> Callable[[Any], Any]:
        """For a trainer of TRL. `args` may be None, or those of transformers."""
        from ._stand_in import StandIn

        if getattr(args, "precompute_ref_log_probs", False):
            raise ValueError("precompute_ref_log_probs=True adds columns to a Dataset. With a pipe, leave it out.")
        max_length = getattr(args, "max_length", None)
        if self._is_sft and not hasattr(args, "max_length"):
            from trl import SFTConfig

            max_length = SFTConfig.max_length
        return lambda data: StandIn(*for_trl(data, self._is_sft, max_length, self._has_collator))

    def paused_arguments(self, args: Any, given: dict[str, Any]) -> dict[str, Any]:
        """TRL takes `assistant_only_loss` only with messages, but tokenized rows have a mask that does the same."""
        if not getattr(args, "assistant_only_loss", False):
            return {}
        held_out = given.get("eval_dataset")
        for data in (given["train_dataset"], *(held_out.values() if isinstance(held_out, Mapping) else [held_out])):
            prepared = _prepared_of(data)
            schema = program_of(prepared.data).schema if prepared else pa.schema([])
            if data is not None and not (has_ids(schema) and targets_in(schema)):
                return {}
        return {"assistant_only_loss": False}

    # Loaders.

    def for_training(self, data: Any, checkpoint: Path | None) -> Loader:
        args, prepared = self._trainer.args, self._prepared(data)
        self.check_sampling()
        self._warn_of_arguments(_ARRANGING if prepared.gives_rows else _ARRANGING | _COLLATING)
        if self._grouping:
            prompts = args.generation_batch_size // args.num_generations
            loader = self._of_copies(prepared, prompts, args.num_generations, drop_last=True)
            return Repeating(loader, args.num_iterations * args.steps_per_generation)

        def make(way: Way, drop_last: bool) -> Loader:
            loader = self._loader(prepared, way, self._trainer._train_batch_size, drop_last)
            if drop_last or not isinstance(prepared.data, ArrowPipe) or _has_equal_steps(loader):
                return loader
            shorter = make(way, True)
            if not len(shorter):
                return loader
            warn("The rows don't divide among the ranks in batches of 1, so each epoch leaves its last few out.")
            return shorter

        way, drop_last = Way(self._is_worth_counting(prepared)), args.dataloader_drop_last
        if checkpoint:
            ways = WAYS if prepared.gives_rows else [way]
            makers = [partial(make, each, drops) for drops in dict.fromkeys([drop_last, False]) for each in ways]
            if len(makers) > 1 and (found := first_that_fits(makers, checkpoint)) is not None:
                return found
        return make(way, drop_last)

    def for_evaluation(self, data: Any) -> ArrowLoader[Any]:
        if id(data) in self._kept:
            return self._kept[id(data)][1]
        trainer, prepared = self._trainer, self._prepared(data)
        program, size = program_of(prepared.data), trainer.args.eval_batch_size
        if program.node.endless:
            raise ValueError("An endless pipe can't be evaluated. Leave arrow_repeat out, or add arrow_head.")
        if self._grouping:
            generations = trainer.num_generations_eval
            loader = self._of_copies(prepared, size * trainer.args.world_size // generations, generations, False)
        else:
            drop_last = trainer.args.dataloader_drop_last and not program.batching
            loader = self._loader(prepared, Way(not program.uncounted), size, drop_last, evaluates=True)
        if loader.persistent_workers:
            self._kept[id(data)] = data, loader
        return loader

    def _prepared(self, data: Any) -> Prepared:
        trainer = self._trainer
        if trainer.get_tp_size() * trainer.get_cp_size() * trainer.get_sp_size() > 1:
            raise ValueError(
                "TrainerMixin gives each rank rows of its own, but under tensor, context or sequence parallelism "
                "ranks must share theirs. Use a loop of your own, with ArrowLoader(pipe, group=...)."
            )
        if is_arrow(data) and is_from(trainer, "trl"):  # it came by a way on which TRL prepares nothing
            data = self.stand_in_maker(trainer.args)(data)
        prepared = _prepared_of(data) or Prepared(data, Preparation(), gives_rows=False)
        prepares = self._is_sft and not getattr(trainer, "_skip_prepare_dataset", False)
        if prepares and isinstance(prepared.data, ArrowPipe):
            ended = with_eos(prepared.data, trainer._tokenizer.eos_token_id)
            prepared = prepared if ended is prepared.data else prepared.changed(data=ended)
        labeling = labeling_of(program_of(prepared.data))
        if labeling and labeling.shift and trainer._loss_shifts_labels:
            raise ValueError("This model shifts labels by itself. Leave shift=True out of arrow_labels.")
        return prepared

    @property
    def _max_length(self) -> int | None:
        """`SFTTrainer`'s, unless it was told to take the rows as they are."""
        applies = self._is_sft and not getattr(self._trainer, "_skip_prepare_dataset", False)
        return self._trainer.args.max_length if applies else None

    def _is_worth_counting(self, prepared: Prepared) -> bool:
        args, program = self._trainer.args, program_of(prepared.data)
        if program.uncounted or program.node.length is None:
            return False
        needed = args.max_steps * self._trainer.get_total_train_batch_size(args)
        return args.max_steps < 0 or program.node.length <= max(needed, _FEW_ROWS)

    def _loader(
        self, prepared: Prepared, way: Way, batch_size: int, drop_last: bool, evaluates: bool = False
    ) -> ArrowLoader[Any]:
        args, data = self._trainer.args, prepared.data
        if drop_last:
            data = dropping_last(data)
        if not prepared.gives_rows and self._max_length:
            if isinstance(data, ArrowPipe) and labeling_of(data._program):
                data = with_limit(data, self._max_length, args.truncation_mode == "keep_end")
            else:
                self._checks_length = True
        if isinstance(data, ArrowLoader):
            return data
        collate: Collate | None
        options: dict[str, Any] = {}
        if prepared.gives_rows:
            if self._has_collator and prepared.is_packed:
                raise ValueError("data_collator would let packed documents attend to each other. Leave it out.")
            data, preparation = (prepared if data is prepared.data else prepared.changed(data=data)).pipe(way, args)
            collate = partial(_collate_prepared, preparation, self._collator())
            # Rows that are not shuffled come as a sequential sampler gives them, on any number of ranks and workers.
            options["ordered"] = way.counts and not (data._program.shuffles or data._program.uncounted)
        else:
            data, collate = collated(data, batch_size, self._collation(), drop_last)
        if evaluates:
            if isinstance(data, ArrowPipe):  # one of our own, whose epoch can be set without touching a training pipe's
                data = ArrowPipe(data._program, data)
            options |= {"uneven": "ignore", "ordered": not Downstream(data).regrouping}
        return loader_for(data, collate, batch_size, drop_last, args, **options)

    def _of_copies(self, prepared: Prepared, prompts: int, generations: int, drop_last: bool) -> ArrowLoader[Any]:
        args = self._trainer.args
        pipe = on_every_rank(prepared.data, str(self._grouping))
        copies = Copies(generations, args.process_index, args.world_size, self._collator())
        return loader_for(pipe, copies, prompts, drop_last, args, ordered=not pipe._program.shuffles)

    def _collator(self) -> Collate:
        trainer = self._trainer
        if is_from(trainer, "sentence_transformers"):  # whose collator takes every column
            return trainer.data_collator
        return trainer._get_collator_with_removed_columns(trainer.data_collator)

    def _collation(self) -> Collation:
        trainer = self._trainer
        removes = trainer.args.remove_unused_columns
        is_stock = _package(type(trainer.data_collator)) in ("transformers", "trl")
        inputs = Inputs.of(trainer.model, trainer.label_names, removes)
        is_causal = trainer._loss_shifts_labels
        is_plain = getattr(trainer.data_collator, "__module__", None) == "transformers.data.data_collator"
        masks_tokens = is_plain and getattr(trainer.data_collator, "mlm", False)
        return Collation(
            inputs,
            self._collator(),
            self._has_collator,
            gets_every_column=not (removes or is_stock),
            is_causal=is_causal,
            is_replaceable=is_causal and is_plain and not masks_tokens,
            masks_tokens=masks_tokens,
        )

    def _warn_of_arguments(self, stages: dict[str, str]) -> None:
        args = self._trainer.args
        for field in dataclasses.fields(args):
            if field.name in stages and getattr(args, field.name) not in (field.default, "sequential"):
                warn(f"{field.name}= has no effect on this pipe. Use {stages[field.name]}.")

    def check_batch(self, batch: Any) -> None:
        """Only the batch shows what a loader or the user's functions have made."""
        ids = batch.get(IDS) if isinstance(batch, Mapping) else None
        if not isinstance(ids, torch.Tensor):
            return
        if "cu_seq_lens_q" in batch:
            check_keeps_apart(self._trainer.model)
        if self._checks_length and self._max_length:
            _check_length(batch, self._max_length)


def _check_length(batch: Mapping[str, Any], limit: int) -> None:
    ids = batch[IDS]
    positions = batch.get("position_ids")
    if "attention_mask" in batch:
        longest = int(batch["attention_mask"].sum(-1).max())
    else:
        longest = ids.shape[-1] if positions is None else int(positions.max()) + 1
    if longest > limit:
        raise ValueError(
            f"A batch has a row of {longest:,} tokens, more than max_length={limit}. Pass max_length=None, or give "
            "the trainer a pipe that ends before it pads, or in arrow_labels."
        )


def _has_equal_steps(loader: ArrowLoader[Any]) -> bool:
    try:
        len(loader)
    except TypeError:  # the loader sees to it as it goes
        return True
    except ValueError:
        return False
    return True


def _collate_prepared(preparation: Preparation, collator: Collate, table: pa.Table) -> Any:
    return collator(preparation.rows(table))
