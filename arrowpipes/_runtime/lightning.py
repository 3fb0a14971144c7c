"""What Lightning does with a loader and doesn't tell it, though an exact resume depends on it.

The answers come from the calls that led to ours. Under any other host, they change nothing.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .._util.warn import warn
from .host import callers

_FETCHERS = "loops.fetchers"


def _fit_loop() -> Any:
    """The training loop that has called us, if one has."""
    return next((loop for loop, _ in callers("loops.fit_loop") if hasattr(loop, "epoch_progress")), None)


def _restored(loop: Any) -> Any:
    """The loop as the checkpoint leaves it. `estimated_stepping_batches` sets the data up before that is restored."""
    saved = loop.trainer._checkpoint_connector._loaded_checkpoint.get("loops")
    if saved is None:
        return loop
    stand_in = type(loop)(loop.trainer)
    stand_in.load_state_dict(saved["fit_loop"])
    return stand_in


def epochs_done() -> int:
    """From a checkpoint at an epoch's end, Lightning restores this count, but not the loader's state."""
    loop = _fit_loop()
    return 0 if loop is None else _restored(loop).epoch_progress.current.processed


def missed_state(loader: object) -> Mapping[str, Any] | None:
    """The loader's state in the checkpoint, if Lightning has set the data up too early to load it."""
    loop = _fit_loop()
    if loop is None or loop._combined_loader is None:
        return None
    restored = _restored(loop)
    if not restored.restarting:
        return None
    stateful = [each for each in loop._combined_loader.flattened if hasattr(each, "load_state_dict")]
    states = getattr(restored, "_combined_loader_states_to_load", [])
    return next((state for each, state in zip(stateful, states) if each is loader), None)


def warn_of_lost_position() -> None:
    """For a pass that Lightning begins without a loader that has a state."""
    loop = _fit_loop()
    if loop is None or loop._combined_loader is None or any(callers("loops.evaluation_loop")):
        return
    if any(hasattr(each, "load_state_dict") for each in loop._combined_loader.flattened):
        return
    restored = _restored(loop)
    progress = restored.epoch_loop.batch_progress
    if restored.restarting and progress.current.ready and not progress.is_last_batch:
        warn(
            "Lightning resumes in mid-epoch, but the checkpoint has no position for this pipe, so some rows come twice "
            "and others not at all. Pass ArrowLoader(pipe) to the trainer, which resumes exactly."
        )


def reads_before_restoring() -> bool:
    """Whether this item is taken before a checkpoint, if there is one, has even been read, as under FSDP."""
    loop = _fit_loop()
    is_early = any(method == "estimated_stepping_batches" for _, method in callers("trainer.trainer"))
    return is_early and loop is not None and _restored(loop) is loop


def check_nothing_was_restored() -> None:
    loop = _fit_loop()
    if loop is not None and loop.trainer.ckpt_path is not None:
        raise RuntimeError(
            "estimated_stepping_batches made Lightning take a batch before it had read the checkpoint, so the resume "
            "would repeat rows. The loader has no len(), so use trainer.max_steps in its place."
        )


def reads_ahead() -> bool:
    """Without a len(), Lightning holds one batch back to learn which is the last."""
    return any(method == "__iter__" for _, method in callers(_FETCHERS))


def begins_an_epoch() -> bool:
    """With a len(), Lightning ends an epoch by its own count, and never exhausts the loader."""
    return not reads_ahead() and any(getattr(fetcher, "fetched", None) == 0 for fetcher, _ in callers(_FETCHERS))


def is_saving() -> bool:
    """Lightning asks every rank for its state, and keeps that of rank 0."""
    return any(method == "dump_checkpoint" for _, method in callers("connectors.checkpoint_connector"))
