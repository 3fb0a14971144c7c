"""Rows by their keys. The index and the decoded rows are mapped files, which the processes of a machine share."""

from __future__ import annotations

import os
from collections.abc import Sequence
from multiprocessing.context import get_spawning_popen
from typing import Any

import numpy as np
import pyarrow as pa
from torch.utils.data import get_worker_info

from .._arrow.digests import digest
from .._arrow.memory import arrow_integers, heap
from .._arrow.rows import Rows
from .._columns.features.hashing import hash_integers
from .._plan.ranges import distinct, offsets_of
from .._plan.row_sets import RowSet
from .._sources.base import Source
from .._sources.contents import layers_of
from .._sources.row_copy import DiskCopy, RowCopy
from .._sources.table import TableSource
from .._sources.views.scanning import each_block, for_each_row
from .._sources.views.values import are_equal, are_present, has_exact_codes, joint_codes
from .._util import budgets
from .._util.cached import cached_property
from .nodes.fetching import fill_blocks

#: The keys' hashes, ascending, and the row of each. Entry `n` of "first" is where the `n`th bucket of hashes begins.
#: Entries after those of the keys have the largest hash and no row. There is at least one.
_INDEX = pa.schema([("hash", pa.uint64()), ("row", pa.int64()), ("first", pa.int64())])
_INDEX_VERSION = 1
NO_ROW = -1
#: So many entries of a bucket are tried in turn. A binary search finds the few keys that lie further on.
_TRIES = 4


class Lookup:
    """`keys` has the first columns of `source` alone. A row whose key is null or NaN is never found."""

    def __init__(self, source: Source, keys: Source) -> None:
        self.schema = source.schema
        self._key_names = source.schema.names[: len(keys.schema)]
        self._sources: tuple[Source, Source] | None = source, keys
        self._narrow_schema = source.narrow_schema
        self._rows = int(source.starts[-1])
        self._is_small = self._rows * source.row_bytes <= budgets.SMALL_STEP
        # A spawned worker would be sent all of a table in memory.
        self._holds_table = type(layers_of(source)[-1]) is TableSource
        self._is_in_place = source.by_row or (source.mapped and (self._is_small or not self._holds_table))
        self._revision = source.revision if source.tells_changes else os.urandom(16).hex()
        self._cache_folder = source.cache_folder
        self._index, self._copy  # noqa: B018  They are made once, and last as long as this process needs them.

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in vars(self).items() if name not in ("_index", "_index_copy", "_copy")}
        is_for_a_worker = get_spawning_popen() is not None or get_worker_info() is not None
        is_on_disk = isinstance(self._copy, DiskCopy) and isinstance(self._index_copy, DiskCopy)
        if self._holds_table and is_for_a_worker and is_on_disk:
            state["_sources"] = None
        return state

    def _source(self, only_keys: bool = False) -> Source:
        if self._sources is None:
            raise RuntimeError("The files in which arrow_join keeps its table were deleted. Build the pipe again.")
        return self._sources[only_keys]

    @property
    def source(self) -> Source:
        return self._source()

    def _new_copy(self, schema: pa.Schema, narrow: pa.Schema, revision: str) -> RowCopy:
        if self._is_small:
            return RowCopy()
        return DiskCopy(schema, narrow, revision, "row {} of the joined table".format, self._cache_folder)

    @cached_property
    def _copy(self) -> RowCopy | None:
        """None if the rows are read where they lie, which they also are if the disk has no room."""
        if self._is_in_place:
            return None
        copy = self._new_copy(self.schema, self._narrow_schema, self._revision)
        is_filled = not copy.missing(RowSet.span(0, self._rows))
        if is_filled or fill_blocks(self.source, copy, np.flatnonzero(self.source.counts)):
            return copy
        return None

    def take(self, numbers: np.ndarray) -> Rows:
        """The rows with these numbers, of which there is at least one."""
        return (self._copy or self.source).take(numbers)

    @cached_property
    def _index_copy(self) -> RowCopy:
        entries = RowSet.span(0, self._rows + 1)
        copy = self._new_copy(_INDEX, _INDEX, digest("index", _INDEX_VERSION, self._revision, self._key_names))
        if not copy.fill(entries, self._make_index):
            copy = RowCopy()
            copy.fill(entries, self._make_index)
        return copy

    @cached_property
    def _index(self) -> list[np.ndarray]:
        entries = self._index_copy.run(0, self._rows + 1)
        return [found[0] for column in range(len(_INDEX)) if (found := entries.numpy(column, heap))]

    def _make_index(self) -> list[Rows]:
        keys = self._source(only_keys=True)

        def hashed(table: pa.Table) -> np.ndarray:
            return np.column_stack([_hashes(table.columns), are_present(table.columns)])

        by_block = each_block(keys, lambda block: for_each_row(keys, block, hashed), "Indexing keys")
        hashes, present = np.concatenate([np.zeros((0, 2), np.uint64), *(found for _, found in by_block)]).T
        rows = np.flatnonzero(present)
        rows = rows[np.argsort(hashes[rows])]
        hashes = hashes[rows]
        self._refuse_repeats(keys, hashes, rows)
        first = offsets_of(np.bincount(self._buckets(hashes), minlength=self._rows + 1))[:-1]
        rest = (0, self._rows + 1 - len(rows))
        hashes = np.pad(hashes, rest, constant_values=~np.uint64(0))
        rows = np.pad(rows, rest, constant_values=NO_ROW)
        return [Rows.of(pa.table([arrow_integers(column) for column in (hashes, rows, first)], schema=_INDEX))]

    def _refuse_repeats(self, keys: Source, hashes: np.ndarray, rows: np.ndarray) -> None:
        """Different keys may have one hash, so the keys themselves are compared."""
        same = np.flatnonzero(hashes[1:] == hashes[:-1])
        suspects = rows[distinct(same, same + 1)]
        seen: dict[tuple[Any, ...], int] = {}
        for start in range(0, len(suspects), 1024):
            numbers = suspects[start : start + 1024]
            table = keys.take(numbers).table().rename_columns(self._key_names)
            for number, key in zip(numbers.tolist(), table.to_pylist()):
                other = seen.setdefault(tuple(key.values()), number)
                if other != number:
                    places = " and at ".join(map(keys.locate_number, sorted([other, number])))
                    raise ValueError(
                        f"arrow_join needs one row for each key, but {key_as_text(key)} comes twice: at {places}. "
                        "Keep one of them, or add the column that tells them apart to on=."
                    )

    def _buckets(self, hashes: np.ndarray) -> np.ndarray:
        """There are about as many as rows, and they ascend with the hashes."""
        width = (1 << 62) // (self._rows + 1) + 1
        return (hashes >> np.uint64(2)).view(np.int64) // width

    def find(self, keys: Sequence[pa.ChunkedArray]) -> np.ndarray:
        """The row of each key, or NO_ROW."""
        hashes, rows, first = self._index
        wanted = _hashes(keys)
        entry = first.take(self._buckets(wanted))
        behind = np.flatnonzero(hashes.take(entry) < wanted)
        for _ in range(_TRIES):
            entry[behind] += 1
            behind = behind[hashes.take(entry[behind]) < wanted[behind]]
        entry[behind] = hashes.searchsorted(wanted[behind])
        found = np.where((hashes.take(entry) == wanted) & are_present(keys), rows.take(entry), NO_ROW)
        if len(keys) == 1 and has_exact_codes(keys[0].type, self.schema.field(0).type):
            return found
        doubtful = np.flatnonzero(found != NO_ROW)
        while len(doubtful):
            doubtful = doubtful[~self._have(found[doubtful], keys, doubtful)]
            entry[doubtful] += 1  # the next entry may have the same hash
            found[doubtful] = np.where(hashes[entry[doubtful]] == wanted[doubtful], rows[entry[doubtful]], NO_ROW)
            doubtful = doubtful[found[doubtful] != NO_ROW]
        return found

    def _have(self, numbers: np.ndarray, keys: Sequence[pa.ChunkedArray], places: np.ndarray) -> np.ndarray:
        """Whether the rows with these numbers have the keys at these places."""
        stored = self.take(numbers)
        return np.all([are_equal(stored.column(at), column, places) for at, column in enumerate(keys)], axis=0)


def _hashes(keys: Sequence[pa.ChunkedArray]) -> np.ndarray:
    return hash_integers(joint_codes(keys))


def key_as_text(key: dict[str, Any]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in key.items())
