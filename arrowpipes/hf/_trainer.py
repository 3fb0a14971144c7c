"""The mixin that lets transformers' `Trainer`, and the trainers built on it, take pipes."""

from __future__ import annotations

import inspect
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torch.nn.parallel import DistributedDataParallel

from .._loading.loader import ArrowLoader
from .._plan.ranges import ceil_div
from . import _resuming
from ._batches import is_arrow
from ._evaluation import Evaluation
from ._groups import Repeating
from ._loaders import Loaders, is_from, is_ours

if TYPE_CHECKING:
    _Trainer = Any
else:
    _Trainer = object


class TrainerMixin(_Trainer):
    """Lets a trainer take pipes, or `ArrowLoader`s, as `train_dataset` and `eval_dataset`.

    It serves the trainers of transformers, TRL and sentence-transformers. Those of TRL prepare a pipe's rows as they do
    a `Dataset`'s. Each checkpoint holds the loader's state, so a resume skips no batches, also on another number of
    ranks. An evaluation counts each row once. Beside the loss it logs `loader_waited_share`.

    >>> import pyarrow as pa, torch, transformers
    >>> from arrowpipes import ArrowReader
    >>> class Model(torch.nn.Linear):
    ...     def forward(self, x, labels):
    ...         return {"loss": (super().forward(x) - labels).abs().mean()}
    >>> class Trainer(TrainerMixin, transformers.Trainer):
    ...     pass
    >>> pipe = ArrowReader(pa.table({"x": [[1.0]] * 20, "labels": [[2.0]] * 20})).arrow_to_tensor(dtype=torch.float32)
    >>> args = transformers.TrainingArguments("run", per_device_train_batch_size=4, use_cpu=True, report_to=[])
    >>> len(Trainer(Model(1, 1), args, train_dataset=pipe).get_train_dataloader())
    5
    """

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if any(base.__module__ == "transformers.trainer" for base in cls.__mro__[: cls.__mro__.index(TrainerMixin)]):
            raise TypeError(f"TrainerMixin must come before the trainer: class {cls.__name__}(TrainerMixin, Trainer).")

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if not hasattr(super(), "get_resumed_dataloader"):
            raise TypeError("TrainerMixin needs a Trainer of transformers 5.27 or later as another base of the class.")
        #: The training loader, if it is ours, and the checkpoint that it is to start from.
        self._arrow_loader: _resuming.Loader | None = None
        self._arrow_checkpoint: Path | None = None
        self._arrow_resumption: _resuming.Resumption | None = None
        self._arrow_evaluation: Evaluation | None = None
        #: The time of the latest log, and how long the training loader had been waited for by then.
        self._arrow_logged = 0.0, 0.0

        args, given = _by_name(super().__init__, args, kwargs)
        self._arrow_loaders = loaders = Loaders(self, given.get("data_collator") is not None)
        pipes = {name: given[name] for name in ("train_dataset", "eval_dataset") if _holds_arrow(given.get(name))}
        if not pipes:
            super().__init__(*args, **given)
            return
        if isinstance(pipes.get("train_dataset"), Mapping):
            raise TypeError("train_dataset must be one pipe. Batch each of these, and mix them with arrow_mux.")
        if "train_dataset" in pipes:
            loaders.check_sampling()
        settings, paused = given.get("args"), {}
        if is_from(self, "trl"):
            given |= {name: _each(loaders.stand_in_maker(settings), data) for name, data in pipes.items()}
            pipes, paused = {}, loaders.paused_arguments(settings, given)
        else:
            # These trainers look into their data sets as they are built, in ways that suit only those of `datasets`.
            given |= dict.fromkeys(pipes)
            if "eval_dataset" in pipes and settings is not None:
                paused = {"eval_strategy": type(settings.eval_strategy)("no")}
        with _changed(settings, **paused):
            super().__init__(*args, **given)
        for name in paused:
            setattr(self.args, name, getattr(settings, name))  # they may be a copy
        self.__dict__.update(pipes)

    # Training.

    def train(self, resume_from_checkpoint: Any = None, *args: Any, **kwargs: Any) -> Any:
        from transformers.trainer_utils import get_last_checkpoint

        checkpoint = resume_from_checkpoint
        if checkpoint is True:
            checkpoint = get_last_checkpoint(self.args.output_dir)
        resumes = checkpoint and not self.args.ignore_data_skip
        self._arrow_allow_ddp()
        with _changed(self, _arrow_checkpoint=Path(checkpoint) if resumes else None):
            return super().train(resume_from_checkpoint, *args, **kwargs)

    def _arrow_allow_ddp(self) -> None:
        """After `evaluate()`, accelerate takes the model for prepared, and each rank would train a copy of its own."""
        is_wrapped = any(isinstance(each, DistributedDataParallel) for each in self.model_wrapped.modules())
        if self.accelerator.distributed_type.startswith("MULTI_") and not is_wrapped:
            self.model._is_accelerate_prepared = False
            self.model_wrapped: Any = self.model

    def get_train_dataloader(self) -> Any:
        if not is_ours(self.train_dataset):
            return super().get_train_dataloader()
        return self._arrow_loaders.for_training(self.train_dataset, self._arrow_checkpoint)

    def _prepare_inputs(self, inputs: Any) -> Any:
        if self._arrow_evaluation is not None or (self._arrow_loader is not None and self.model.training):
            self._arrow_loaders.check_batch(inputs)
        return super()._prepare_inputs(inputs)

    def num_examples(self, dataloader: Any) -> int:
        if not isinstance(dataloader, (ArrowLoader, Repeating)):
            return super().num_examples(dataloader)
        loader = dataloader.loader if isinstance(dataloader, Repeating) else dataloader
        return loader._work.program.node.length or len(dataloader) * self._train_batch_size * self.args.world_size

    def set_initial_training_values(self, args: Any, dataloader: Any) -> tuple[Any, ...]:
        self._arrow_loader = dataloader if isinstance(dataloader, (ArrowLoader, Repeating)) else None
        self._arrow_resumption = None
        self._arrow_logged = self._arrow_clocks()
        if self._arrow_loader is not None and args.max_steps < 0:
            try:
                len(dataloader)
            except TypeError as error:
                raise ValueError(f"{error} So the trainer needs max_steps.") from None
        epochs, epoch_steps, *others, max_steps = super().set_initial_training_values(args, dataloader)
        if self._arrow_loader is not None and self._arrow_checkpoint:
            resumption = _resuming.resume(dataloader, self._arrow_checkpoint, args.gradient_accumulation_steps)
            self._arrow_resumption = resumption
            # After a resize, whichever of the two the user gave still holds.
            if args.max_steps < 0:
                max_steps -= resumption.shift
            elif resumption.shift:
                epochs = ceil_div(max_steps + resumption.shift, epoch_steps)
        return epochs, epoch_steps, *others, max_steps

    def _init_training_state(self, max_steps: int, epoch_steps: int, epochs: int, *args: Any) -> tuple[int, int]:
        """The epoch to start in, and how many of its batches are done."""
        counted = super()._init_training_state(max_steps, epoch_steps, epochs, *args)
        if self._arrow_resumption is None:
            return counted
        if self.state.global_step >= max_steps:
            return epochs, 0
        return self._arrow_resumption.epoch, self._arrow_resumption.batches_done

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        return dataloader if self._arrow_resumption else super().get_resumed_dataloader(dataloader, num_batches)

    def log(self, logs: dict[str, float], *args: Any, **kwargs: Any) -> None:
        if self._arrow_loader is not None and "loss" in logs:
            before, waited_before = self._arrow_logged
            now, waited = self._arrow_logged = self._arrow_clocks()
            logs["loader_waited_share"] = (waited - waited_before) / (now - before)
        super().log(logs, *args, **kwargs)

    def _arrow_clocks(self) -> tuple[float, float]:
        loader = self._arrow_loader.loader if isinstance(self._arrow_loader, Repeating) else self._arrow_loader
        return time.perf_counter(), loader._total_waited if loader else 0.0

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        if self._arrow_loader is not None:
            state = self._arrow_loader.state_dict(all_ranks=True)
            if self.args.should_save:  # first, so that a checkpoint which has the trainer's state has ours
                _resuming.save(state, Path(self._get_output_dir(trial), f"checkpoint-{self.state.global_step}"))
        super()._save_checkpoint(model, trial)

    # Evaluation.

    def evaluate(self, eval_dataset: Any = None, *args: Any, **kwargs: Any) -> Any:
        if not _holds_arrow(eval_dataset):
            return super().evaluate(eval_dataset, *args, **kwargs)
        if is_from(self, "trl"):
            return super().evaluate(_each(self._arrow_loaders.stand_in_maker(self.args), eval_dataset), *args, **kwargs)
        with _changed(self, eval_dataset=eval_dataset):  # trainers prepare an argument as if it were of `datasets`
            return super().evaluate(None, *args, **kwargs)

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        data = self.eval_dataset if eval_dataset is None else eval_dataset
        data = self.eval_dataset[data] if isinstance(data, str) else data
        if not is_ours(data):
            return super().get_eval_dataloader(eval_dataset)
        return Evaluation(self._arrow_loaders.for_evaluation(data), self.accelerator)

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        if not is_ours(test_dataset):
            return super().get_test_dataloader(test_dataset)
        return Evaluation(self._arrow_loaders.for_evaluation(test_dataset), self.accelerator)

    def evaluation_loop(self, dataloader: Any, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(dataloader, Evaluation):
            return super().evaluation_loop(dataloader, *args, **kwargs)
        # Each rank's loss must be the mean of its own batch, to be weighted by its rows.
        with (
            _changed(self.args, average_tokens_across_devices=False),
            _changed(self, _arrow_evaluation=dataloader, gather_function=dataloader.gather),
        ):
            output = super().evaluation_loop(dataloader, *args, **kwargs)
        return output._replace(num_samples=dataloader.total_rows)

    def prediction_step(self, *args: Any, **kwargs: Any) -> Any:
        loss, logits, labels = super().prediction_step(*args, **kwargs)
        if self._arrow_evaluation is not None:
            self._arrow_evaluation.loss_is_next = loss is not None
        return loss, logits, labels


def _by_name(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The same call with keywords alone, if the function names its parameters."""
    parameters = inspect.signature(function).parameters.values()
    names = [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]
    return (args, kwargs) if len(args) > len(names) else ((), dict(**dict(zip(names, args)), **kwargs))


def _holds_arrow(data: Any) -> bool:
    return any(map(is_arrow, data.values())) if isinstance(data, Mapping) else is_arrow(data)


def _each(change: Callable[[Any], Any], data: Any) -> Any:
    """With each pipe or loader changed."""
    if isinstance(data, Mapping):
        return {name: _each(change, each) for name, each in data.items()}
    return change(data) if is_arrow(data) else data


@contextmanager
def _changed(owner: Any, **values: Any) -> Iterator[None]:
    before = {name: getattr(owner, name) for name in values}
    for name, value in values.items():
        setattr(owner, name, value)
    try:
        yield
    finally:
        for name, value in before.items():
            setattr(owner, name, value)
