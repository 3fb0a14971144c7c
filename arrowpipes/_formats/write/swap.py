"""Replacing a folder's shards so that a kill at any step can be undone.

Files can't be swapped in one step. Meanwhile a marker, which is named as a shard but isn't one, stops every reader. It
names the hidden folder to which the old shards have moved. Removing the last marker is what makes the write count.
"""

from __future__ import annotations

import glob
import json
import os
import re
import shutil
import time
from collections.abc import Iterable
from contextlib import ExitStack
from typing import NamedTuple

from ..._storage.locks import locked, locked_if_possible
from ..._storage.store import sync
from ..._util.warn import warn

MARKER = "part-unfinished."
DATA_SUFFIXES = (".parquet", ".parq", ".pq", ".arrow", ".arrows", ".feather", ".ipc")
STAGE = re.compile(r"\.arrowpipes-writing-[0-9a-f]{16}")
VERSION = 1
#: On a disk without locks, a swap that began this long ago is taken for dead. It only renames files.
DEAD_AFTER_SECONDS = 60

_SHARD = re.compile(r"part-\d+\.(parquet|arrow)")
_OLD = ".old"
# A file, since NFS shares no lock on a folder between machines.
_LOCK = ".lock"
_LOCK_FLAGS = os.O_RDWR | os.O_CREAT
_EXPLANATION = "A write to this folder has not finished. If it was killed, ArrowReader puts the earlier data back."


class Swap(NamedTuple):
    """What a marker records."""

    #: The name of the hidden folder.
    stage: str
    new: list[str]
    #: There is a marker for each, since some readers look at one suffix only.
    suffixes: list[str]


def markers_in(folder: str) -> list[str]:
    """The signs that a write to a local folder is under way, or was killed."""
    paths = (_marker(folder, suffix) for suffix in DATA_SUFFIXES)
    return [path for path in paths if os.path.exists(path)]


def swap_in(stage: str, old: list[str]) -> None:
    """Moves the shards of `stage` to the folder above it, in place of the files `old`."""
    folder = os.path.dirname(stage)
    new = sorted(filter(_SHARD.fullmatch, os.listdir(stage)))
    suffixes = sorted({os.path.splitext(name)[1].lower() for name in old + new})
    swap = Swap(os.path.basename(stage), new, suffixes)
    os.mkdir(os.path.join(stage, _OLD))
    with locked_if_possible(os.path.join(stage, _LOCK), _LOCK_FLAGS):
        try:
            _mark(folder, swap)
            shards = [name for name in map(os.path.basename, old) if not name.startswith(MARKER)]
            _move(shards, folder, os.path.join(stage, _OLD))
            _move(new, stage, folder)
            _unmark(folder)
        except BaseException:
            if _recorded(folder) == swap:
                _undo(folder, swap)
            raise


def is_needed(stage: str) -> bool:
    """Whether it holds the old shards of a swap that is neither finished nor undone."""
    swap = _recorded(os.path.dirname(stage))
    return swap is not None and swap.stage == os.path.basename(stage)


def undo_killed_swaps(paths: Iterable[str]) -> bool:
    """Puts the old shards back in these local folders, or in those of these files and patterns. Whether it found any.

    A swap that is still running is waited for.
    """
    folders = set()
    for place in {path if os.path.isdir(path) else os.path.dirname(path) for path in paths}:
        folders.update([place] if os.path.isdir(place) else glob.glob(place, recursive=True))
    found = [_undo_if_killed(folder) for folder in sorted(folders)]
    return any(found)


def _undo_if_killed(folder: str) -> bool:
    swap = _recorded(folder)
    if swap is None:
        return False
    stage = os.path.join(folder, swap.stage)
    try:
        with ExitStack() as stack:
            try:
                stack.enter_context(locked(os.path.join(stage, _LOCK), _LOCK_FLAGS))
            except OSError:
                _check_dead(folder)
            if _recorded(folder) != swap:  # It ended, or was undone, while we waited.
                return True
            _undo(folder, swap)
    except OSError as error:
        raise OSError(
            f"A write to {folder} has not finished, and can't be undone: {error}. No data is lost while {stage} "
            "is kept. Open the folder again from a process that may write to it."
        ) from None
    shutil.rmtree(stage, ignore_errors=True)
    warn(f"A write to {folder} was killed before it finished, so the folder's earlier data has been put back.")
    return True


def _check_dead(folder: str) -> None:
    if any(time.time() - os.path.getmtime(marker) < DEAD_AFTER_SECONDS for marker in markers_in(folder)):
        raise OSError(f"it may still be running, so wait {DEAD_AFTER_SECONDS} seconds")


def _undo(folder: str, swap: Swap) -> None:
    """May itself be killed and run again: a new shard that is back in the stage is never confused with an old one."""
    stage = os.path.join(folder, swap.stage)
    _mark(folder, swap)
    _move([name for name in swap.new if not os.path.exists(os.path.join(stage, name))], folder, stage)
    _move(os.listdir(os.path.join(stage, _OLD)), os.path.join(stage, _OLD), folder)
    _unmark(folder)


def _marker(folder: str, suffix: str) -> str:
    return os.path.join(folder, MARKER + suffix[1:])


def _mark(folder: str, swap: Swap) -> None:
    draft = os.path.join(folder, swap.stage, ".marker")
    for suffix in swap.suffixes:
        with open(draft, "w", encoding="ascii") as file:
            json.dump({"note": _EXPLANATION, "version": VERSION, **swap._asdict()}, file)
        sync(draft)
        os.replace(draft, _marker(folder, suffix))
    sync(folder)


def _unmark(folder: str) -> None:
    for marker in markers_in(folder):
        os.unlink(marker)
    sync(folder)  # or a crash might bring a marker back after the old shards are gone


def _recorded(folder: str) -> Swap | None:
    """The swap that the folder's markers describe, if its hidden folder is there. No name may lead elsewhere."""
    for marker in markers_in(folder):
        try:
            with open(marker, encoding="ascii") as file:
                record = json.load(file)
            swap = Swap(*(record[name] for name in Swap._fields))
            plain = STAGE.fullmatch(swap.stage) and all(map(_SHARD.fullmatch, swap.new))
            known = record["version"] == VERSION and set(swap.suffixes) <= set(DATA_SUFFIXES)
        except (OSError, ValueError, KeyError, TypeError):
            continue
        old = os.path.join(os.path.realpath(folder), swap.stage, _OLD) if plain and known else None
        if old and os.path.isdir(old) and os.path.realpath(old) == old:
            return swap
    return None


def _move(names: list[str], source: str, target: str) -> None:
    for name in names:
        os.rename(os.path.join(source, name), os.path.join(target, name))
    sync(target)
