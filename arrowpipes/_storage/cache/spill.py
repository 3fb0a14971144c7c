"""Moving decoded rows out of private memory, into maps of files in the user's cache folder."""

from __future__ import annotations

import mmap
import os
import shutil
import tempfile
import time
from pathlib import Path

import pyarrow as pa

from ..._util import budgets
from ..._util.ledger import HeldBytes
from ..._util.memory_map import map_descriptor
from ..._util.warn import warn
from . import home
from .blocks import REST_SECONDS, parsed_batches
from .disk import despite_deletion

_on_disk = HeldBytes()
_rest_until = 0.0


def is_resting() -> bool:
    """Whether the disk was found to have no room a short while ago."""
    return time.monotonic() < _rest_until


def _room_for(size: int) -> Path | None:
    """The folder for `size` more bytes; None, with a warning, if there is none."""
    if is_resting():
        return None
    try:
        return _folder_with_room(size)
    except OSError as error:
        give_up(error)
        return None


@despite_deletion
def _folder_with_room(size: int) -> Path:
    folder = home.folder("spill")
    if _on_disk.total + size > home.capacity():
        raise OSError(f"ARROWPIPES_CACHE_BYTES allows only {home.capacity():,} bytes.")
    if shutil.disk_usage(folder).free < size + budgets.DISK_RESERVE:
        raise OSError(f"The disk of {folder} is full. Set ARROWPIPES_CACHE to a folder on a larger one.")
    return folder


def give_up(cause: object) -> None:
    global _rest_until
    if not _rest_until:
        warn(
            "Decoded rows cannot be moved to disk, so reading will take more memory or more time. The rows stay the "
            f"same. {cause}",
            RuntimeWarning,
        )
    _rest_until = time.monotonic() + REST_SECONDS


def spilled(batch: pa.RecordBatch) -> pa.RecordBatch | None:
    """The batch on a private map of a file that has no name, and so goes with it. None if there is no room."""
    if batch.get_total_buffer_size() < budgets.LEAST_WORK // 4:
        return batch
    try:
        return _on_map(batch) if os.name == "posix" else None
    except (OSError, pa.ArrowException) as error:
        give_up(error)
        return None


@despite_deletion
def _on_map(batch: pa.RecordBatch) -> pa.RecordBatch | None:
    if (folder := _room_for(batch.get_total_buffer_size())) is None:
        return None
    with tempfile.TemporaryFile(dir=folder) as file:
        with pa.ipc.new_stream(file, batch.schema) as writer:
            writer.write_batch(batch)
        file.flush()
        memory = map_descriptor(file.fileno(), 0, file.tell(), mmap.MAP_PRIVATE)
    _on_disk.charge(memory, len(memory))
    return parsed_batches(pa.py_buffer(memory), batch.schema)[0]
