"""Putting finished shards into a folder, all or none."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from ..._storage.locks import locked, locked_if_possible
from ..._storage.store import sync
from .swap import DATA_SUFFIXES, MARKER, STAGE, is_needed, markers_in, swap_in, undo_killed_swaps

__all__ = ["MARKER", "markers_in", "staged"]


@contextmanager
def staged(folder: str, overwrite: bool) -> Iterator[str]:
    """A hidden folder to write in. Its files become the shards of `folder` if the block ends without an error."""
    if os.path.exists(folder) and not os.path.isdir(folder):
        raise NotADirectoryError(f"Cannot write shards to {folder}: it is a file. Name a folder.")
    # An existing folder may be a mount point, or the only place that we may write to.
    home = folder if os.path.isdir(folder) else os.path.dirname(folder)
    if home == folder:
        undo_killed_swaps([folder])
    _old_shards(folder, overwrite)
    os.makedirs(home, exist_ok=True)
    name = f".arrowpipes-writing-{os.urandom(8).hex()}"
    stage = os.path.join(home, name)
    with ExitStack() as stack:
        with locked_if_possible(home):
            _remove_abandoned(home)
            os.mkdir(stage)
            stack.enter_context(locked_if_possible(stage))
        try:
            yield stage
            for shard in os.listdir(stage):
                sync(os.path.join(stage, shard))
            if home != folder and _renamed(stage, folder):
                return
            with locked_if_possible(folder):
                undo_killed_swaps([folder])
                old = _old_shards(folder, overwrite)
                if home != folder:
                    stage = shutil.move(stage, os.path.join(folder, name))
                swap_in(stage, old)
                _remove_abandoned(folder)
        finally:
            if not is_needed(stage):
                shutil.rmtree(stage, ignore_errors=True)


def _old_shards(folder: str, overwrite: bool) -> list[str]:
    """The files that the new shards replace. Raises if there are any that they may not."""
    shards: list[str] = []
    for root, folders, names in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith((".", "_"))]
        found = [name for name in names if not name.startswith((".", "_")) and name.lower().endswith(DATA_SUFFIXES)]
        shards += [os.path.join(root, name) for name in sorted(found)]
        check_replaceable(folder, [os.path.relpath(path, folder).replace(os.sep, "/") for path in shards], overwrite)
    return shards


def check_replaceable(folder: str, names: list[str], overwrite: bool) -> None:
    """`names` are the paths of a folder's data files within it."""
    if names and not overwrite and "/" not in names[0]:
        raise FileExistsError(
            f"{folder} already holds data ({names[0]}). Pass overwrite=True to replace it, or write elsewhere."
        )
    if below := [name for name in names if "/" in name]:
        raise FileExistsError(
            f"{folder} holds data in a subfolder ({folder}/{below[0]}), which would be read along with the new shards. "
            "overwrite=True leaves subfolders alone: remove it, or write to another folder."
        )


def _renamed(stage: str, folder: str) -> bool:
    try:
        os.rename(stage, folder)
    except OSError:
        if os.path.isdir(folder):  # made while we wrote
            return False
        raise
    return True


def _remove_abandoned(home: str) -> None:
    if markers_in(home):  # One of them may hold the only copy of the folder's data.
        return
    for name in filter(STAGE.fullmatch, os.listdir(home)):
        with suppress(OSError), locked(os.path.join(home, name), wait=False):
            shutil.rmtree(os.path.join(home, name))
