"""What Lightning does with a loader and doesn't tell it, though an exact resume depends on it.

The answers come from the calls that led to ours. Under any other host, they change nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sized
from typing import Any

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
    """Lightning's count of epochs. From a checkpoint at an epoch's end it restores that, but no loader's state."""
    loop = _fit_loop()
    if loop is None:
        return 0
    return _restored(loop).epoch_progress.current.processed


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


def resumes_in_mid_epoch() -> bool:
    """Whether this pass is the training's first after such a checkpoint."""
    loop = _fit_loop()
    if loop is None or not any(callers(_FETCHERS)) or any(callers("loops.evaluation_loop")):
        return False
    restored = _restored(loop)
    progress = restored.epoch_loop.batch_progress
    return bool(restored.restarting and progress.current.ready and not progress.is_last_batch)


def check_position_was_kept() -> None:
    if not resumes_in_mid_epoch():
        return
    if not any(hasattr(each, "load_state_dict") for each in _fit_loop()._combined_loader.flattened):
        raise RuntimeError(
            "Lightning resumes in mid-epoch, but the checkpoint has no position for this pipe, so some rows would come "
            "twice and others not at all. Pass ArrowLoader(pipe) to the trainer. From this checkpoint it starts the "
            "epoch over, and from later ones it resumes exactly."
        )


def make_room(loader: Sized, count_left: Callable[[], int | None]) -> bool:
    """Sets Lightning's count of batches so that its epoch ends with the loader's, and says whether it did.

    The count that it has restored is that of the ranks and the batch size which saved the checkpoint.
    """
    loop = _fit_loop()
    if loop is None or reads_ahead() or loop._combined_loader.flattened != [loader]:
        return False
    steps_left = count_left()
    if not steps_left or loop.max_batches != len(loader):  # or limit_train_batches ends the epoch
        return False
    done = len(loader) - steps_left
    loop._data_fetcher.fetched = done
    progress = loop.epoch_loop.batch_progress.current
    progress.ready = progress.started = progress.processed = progress.completed = done
    return True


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
    """Whether Lightning holds one batch back. Without a len(), it learns so which is the last."""
    return any(method == "__iter__" for _, method in callers(_FETCHERS))


def begins_an_epoch() -> bool:
    """Whether Lightning has yet to fetch in this epoch. With a len(), it ends epochs by its own count."""
    return not reads_ahead() and any(getattr(fetcher, "fetched", None) == 0 for fetcher, _ in callers(_FETCHERS))


def is_saving() -> bool:
    """Whether Lightning is making a checkpoint. It asks every rank for its state, and keeps that of rank 0."""
    return any(method == "dump_checkpoint" for _, method in callers("connectors.checkpoint_connector"))
