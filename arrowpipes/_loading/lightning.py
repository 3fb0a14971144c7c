"""What Lightning does with a loader and doesn't tell it, though an exact checkpoint depends on it."""

from __future__ import annotations

from .._runtime.host import callers

_FETCHERS = "loops.fetchers"


def reads_ahead() -> bool:
    """Asked at a pass's first item. Without a len(), Lightning holds one batch back to learn which is the last."""
    return any(method == "__iter__" for _, method in callers(_FETCHERS))


def begins_an_epoch() -> bool:
    """Asked at a pass's first item. Lightning ends an epoch by its own count, without exhausting the loader."""
    return not reads_ahead() and any(getattr(fetcher, "fetched", None) == 0 for fetcher, _ in callers(_FETCHERS))


def is_saving() -> bool:
    """Lightning asks every rank for its state, and keeps that of rank 0."""
    return any(method == "dump_checkpoint" for _, method in callers("connectors.checkpoint_connector"))
