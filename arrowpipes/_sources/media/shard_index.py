"""A shard's samples and where their parts lie, found once and kept in the cache folder.

The index is an Arrow IPC file of one batch, with a row for each sample: its key, and for each suffix the start and the
size of that member. A size of -1 means that the sample has none.
"""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..._arrow import kinds
from ..._arrow.digests import digest, sample_ranges
from ..._formats.entry import BadFile, check_unchanged
from ..._storage.cache import home
from ..._storage.cache.disk import despite_deletion
from ..._storage.store import File
from ..._util.memory_cache import MemoryCache
from ..._util.memory_map import map_private
from .columns import MOST_BYTES
from .tar import members

#: Raise it whenever the same shard would give another index.
VERSION = 1
KEY = "__key__"
MOST_SUFFIXES = 256
_INT64 = np.dtype(np.int64)
_indexes = MemoryCache(1024)


class ShardIndex(NamedTuple):
    keys: pa.Array
    #: For each suffix, an array of (samples, 2).
    places: dict[str, np.ndarray]
    #: Identifies the content.
    digest: str
    #: The first member that belongs to no sample, or "".
    stray: str


def index_of(file: File) -> ShardIndex:
    """Indexes are mapped, so the workers of a machine share them, however many samples there are."""
    return _indexes.get(file, partial(_stored_index, file))


@despite_deletion
def _stored_index(file: File) -> ShardIndex:
    name = digest("webdataset", VERSION, file.identity, file.size, file.stamp or _samples(file))
    return read_index(home.cache("text").fetch(f"{name}.arrow", partial(write_index, file)))


def read_index(path: str) -> ShardIndex:
    batch = pa.ipc.open_file(map_private(path)).get_batch(0)
    places = {name: kinds.numbers(batch[name].values, _INT64).reshape(-1, 2) for name in batch.schema.names[1:]}
    notes = batch.schema.metadata
    return ShardIndex(batch[KEY], places, notes[b"digest"].decode(), notes[b"stray"].decode())


def write_index(file: File, path: str) -> None:
    if file.store.local:
        check_unchanged(file)
    keys, parts, stray = _samples_in(file)
    columns = {KEY: pa.array(keys, pa.string())}
    content: list[object] = [keys, _samples(file)]
    for suffix, found in parts.items():
        places = np.full((len(keys), 2), -1, np.int64)
        places[list(found)] = list(found.values())
        columns[suffix] = pa.FixedSizeListArray.from_arrays(places.reshape(-1), 2)
        content += [suffix, places]
    batch = pa.record_batch(columns, metadata={"digest": digest(*content), "stray": stray})
    with pa.ipc.new_file(path, batch.schema) as writer:
        writer.write_batch(batch)


def _samples(file: File) -> str:
    return digest(*(file.read(*part) for part in sample_ranges(file.size)))


def _samples_in(file: File) -> tuple[list[str], dict[str, dict[int, tuple[int, int]]], str]:
    """The keys, each suffix's place in each sample that has it, and the first member without a suffix.

    Members of one key need not be adjacent, since `tar` does not sort them. A suffix that recurs begins a new sample.
    """
    keys: list[str] = []
    latest: dict[str, int] = {}
    parts: dict[str, dict[int, tuple[int, int]]] = {}
    stray = ""
    for name, start, size in members(file):
        base = name.rpartition("/")[2]
        first = name.partition("/")[0]
        if base.startswith(".") or (first.startswith("__") and first.endswith("__")):
            continue  # macOS's ._ files, and WebDataset's notes on the shard
        suffix = base.partition(".")[2]
        if not suffix or suffix.lower() == KEY:
            stray = stray or name
            continue
        if size > MOST_BYTES:
            raise BadFile(f"{file.name} holds {name}, which is larger than the limit of 2 GiB a member. Split it.")
        key, found = name[: -len(suffix) - 1], parts.setdefault(suffix.lower(), {})
        if len(parts) > MOST_SUFFIXES:
            raise too_many_suffixes(file, list(parts))
        if key not in latest or latest[key] in found:
            latest[key] = len(keys)
            keys.append(key)
        found[latest[key]] = start, size
    return keys, parts, stray


def too_many_suffixes(file: File, suffixes: list[str]) -> BadFile:
    return BadFile(
        f"{file.name} brings the number of suffixes above the limit of {MOST_SUFFIXES}, with {suffixes[-1]!r}. All of "
        "a name after its first dot is a column's name, so rename the members to have no dot in their keys."
    )
