"""A source with a row for each sample of WebDataset tar shards."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ..._arrow.digests import digest
from ..._arrow.features import FILE, with_features
from ..._formats.entry import changed, check_unchanged
from ..._plan.ranges import offsets_of
from ..._storage.store import File
from ..plugin import Source
from .columns import FEATURES, block_counts, block_rows
from .formats import format_of_name
from .shard_index import KEY, MOST_SUFFIXES, index_of, too_many_suffixes

_TYPES = {
    **dict.fromkeys(["cls", "cls2"], pa.int64()),
    **dict.fromkeys(["txt", "text", "transcript", "json"], pa.string()),
}


class Shard(NamedTuple):
    """What is kept of a shard's index."""

    file: File
    rows: int
    #: The bytes of all members with each suffix.
    sizes: dict[str, int]
    digest: str
    stray: str

    @classmethod
    def of(cls, file: File) -> Shard:
        index = index_of(file)
        sizes = {suffix: int(places[:, 1].clip(0).sum()) for suffix, places in index.places.items()}
        return cls(file, len(index.keys), sizes, index.digest, index.stray)


class ShardSource(Source):
    #: The `Listing` that its files came from.
    listing: Any = None

    def __init__(self, shards: Sequence[Shard], skipped: dict[str, str]) -> None:
        #: Why each bad file was left out, by its name.
        self.skipped = skipped
        self.files = [shard.file for shard in shards]
        suffixes: dict[str, None] = {}
        for shard in shards:
            suffixes |= dict.fromkeys(shard.sizes)
            if len(suffixes) > MOST_SUFFIXES:
                raise too_many_suffixes(shard.file, list(suffixes))
        # A suffix's last part decides, as in "mask.png".
        formats = {suffix: format_of_name(f".{suffix}") or "" for suffix in sorted(suffixes)}
        features = {suffix: FEATURES[format] for suffix, format in formats.items() if format in FEATURES}
        types = {suffix: FILE if suffix in features else _plain_type(suffix) for suffix in formats}
        rows = sum(shard.rows for shard in shards)
        row_bytes = max(1, sum(sum(shard.sizes.values()) for shard in shards) // max(1, rows))
        self._block_rows = block_rows(rows, row_bytes)
        counts = [block_counts(shard.rows, self._block_rows) for shard in shards]
        self._first_blocks = offsets_of(np.array([len(each) for each in counts]))
        super().__init__(
            with_features(pa.schema({KEY: pa.string(), **types}), features),
            np.concatenate(counts),
            fingerprint=digest([shard.digest for shard in shards]),
            row_bytes=row_bytes,
        )
        self.remote = any(not file.store.local for file in self.files)
        self.revision = digest([(file.identity, file.size, file.stamp) for file in self.files])

    def read(self, block: int, rows: np.ndarray, columns: list[str]) -> dict[str, Any]:
        file, first = self._shard_of(block)
        index, samples = index_of(file), first + rows
        keys = index.keys.take(samples)
        absent = np.full((len(rows), 2), -1)
        places = {name: index.places[name][samples] if name in index.places else absent for name in columns}
        places.pop(KEY, None)
        if not places:
            return {KEY: keys}
        if file.store.local:
            check_unchanged(file)
        ranges = [(start, start + size) for each in places.values() for start, size in each.tolist() if size > 0]
        with file.open(ranges) as handle:
            return {KEY: keys} | {name: self._column(file, handle, name, keys, places[name]) for name in places}

    def locate(self, block: int, row: int) -> tuple[str, int]:
        file, first = self._shard_of(block)
        return file.name, first + row

    def _shard_of(self, block: int) -> tuple[File, int]:
        """The block's shard, and the number of its first sample there."""
        shard = int(np.searchsorted(self._first_blocks, block, "right")) - 1
        return self.files[shard], (block - int(self._first_blocks[shard])) * self._block_rows

    def _column(self, file: File, handle: pa.NativeFile, suffix: str, keys: pa.Array, places: np.ndarray) -> Any:
        type = self.schema.field(suffix).type
        values: list[Any] = [None] * len(keys)
        for row, (key, (start, size)) in enumerate(zip(keys.to_pylist(), places.tolist())):
            if size >= 0:
                content = handle.read_at(size, start)
                if len(content) < size:
                    raise changed(file)
                values[row] = _parsed(content, type, file, f"{key}.{suffix}")
        return pa.array(values, type)


def _plain_type(suffix: str) -> pa.DataType:
    return _TYPES.get(suffix.rpartition(".")[2], pa.binary())


def _parsed(content: bytes, type: pa.DataType, file: File, name: str) -> Any:
    if type == FILE:
        return {"bytes": content, "path": name}
    if type == pa.binary():
        return content
    try:
        text = content.decode("utf-8-sig")
        return text if type == pa.string() else np.int64(text)
    except (ValueError, OverflowError):
        wanted = "UTF-8 text" if type == pa.string() else "a whole number"
        raise ValueError(
            f"{name} in {file.name} must be {wanted}, but starts with {content[:32]!r}. Write the shard again, or "
            "leave that suffix out with columns=."
        ) from None
