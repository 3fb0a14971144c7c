"""What Lightning does with a loader and doesn't tell it, though an exact resume depends on it.

All but `is_saving` are asked at a pass's first item. Under any other host, the answers change nothing.
"""

from __future__ import annotations

from operator import attrgetter

from .._runtime.host import callers

_FETCHERS = "loops.fetchers"


def epochs_done() -> int:
    """From a checkpoint at an epoch's end, Lightning restores this count, but not the loader's state."""
    loops = (loop for loop, _ in callers("loops.fit_loop") if hasattr(loop, "epoch_progress"))
    return max(map(attrgetter("epoch_progress.current.processed"), loops), default=0)


def reads_ahead() -> bool:
    """Without a len(), Lightning holds one batch back to learn which is the last."""
    return any(method == "__iter__" for _, method in callers(_FETCHERS))


def begins_an_epoch() -> bool:
    """With a len(), Lightning ends an epoch by its own count, and never exhausts the loader."""
    return not reads_ahead() and any(getattr(fetcher, "fetched", None) == 0 for fetcher, _ in callers(_FETCHERS))


def is_saving() -> bool:
    """Lightning asks every rank for its state, and keeps that of rank 0."""
    return any(method == "dump_checkpoint" for _, method in callers("connectors.checkpoint_connector"))
