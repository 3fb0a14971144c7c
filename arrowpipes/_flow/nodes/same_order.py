"""Checking that all lanes see a foreign iterable in one order, since each keeps the rows at certain places of it.

Each lane notes a number for each column of some items in shared memory, and compares its notes with the others'. Rows
may also differ because they are augmented or made up at random, which loses nothing.
"""

from __future__ import annotations

import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch.utils.data import get_worker_info

from ..._plan.seeds import entropy
from ..._util.shared import SharedWords
from ..._util.warn import warn
from ..lane import Lane

_LANES = 8
_COLUMNS = 8
#: All of the first items are noted, and then ever fewer, up to about item 10 billion.
_HEAD = 32
_SAMPLES = 128
_GROWTH = 1.25
#: A slot holds the pass's token, how many items are noted, and the notes.
_TOKEN, _COUNT, _NOTES = range(3)
_SLOT = _NOTES + _SAMPLES * _COLUMNS
_VALUE_BYTES = 256
#: Fewer items than this say little about whether a column is a key.
_KEY_ITEMS = 8

_CAUSE = (
    "Each process reads the whole iterable and picks its share by position, so rows {} be lost and repeated. Turn "
    "off the iterable's own shuffling and sharding, or seed it alike everywhere, and shuffle with arrow_shuffle."
)


class OrderCheck:
    """The shared memory in which the lanes of one iterable keep their notes."""

    def __init__(self) -> None:
        self._shared = SharedWords(_LANES * _SLOT)

    def _slots(self, in_worker: bool = False) -> np.ndarray:
        return self._shared.words(in_worker).reshape(_LANES, _SLOT)

    def forget(self) -> None:
        """Called before a pass, whose order may differ from that of the last."""
        self._slots()[:, _TOKEN] = 0

    def noted(self) -> np.ndarray:
        """The longest notes of this process and its workers."""
        return max((_notes_in(slot).copy() for slot in self._slots() if slot[_TOKEN]), key=len, default=np.zeros(0))

    @staticmethod
    def compare_ranks(notes: Sequence[np.ndarray]) -> None:
        for other in notes[1:]:
            _compare(notes[0], other, "ranks")

    def watcher(self, lane: Lane) -> LaneNotes | None:
        """Call it outside `unsharded`."""
        if lane.count == 1 or lane.repeating or lane.run.peeking:
            return None
        info = get_worker_info()
        if info:  # within a rank, workers have the lanes that lie `ranks` apart
            slot = info.id
            loader_seed = info.seed - info.id
        else:
            slot = lane.index
            loader_seed = 0
        token = entropy(lane.key(lane.count, loader_seed)) >> 66
        return LaneNotes(self._slots(in_worker=bool(info)), slot % _LANES, token + 1)


class LaneNotes:
    """Notes a lane's items as they pass, and compares the notes with those of the other lanes."""

    def __init__(self, slots: np.ndarray, own: int, token: int) -> None:
        self._slots = slots
        self._own = slots[own]
        self._token = token
        self._notes = np.zeros((_SAMPLES, _COLUMNS), np.int64)

    def watched(self, items: Iterator[Any]) -> Iterator[Any]:
        passed = count = 0
        for item in items:
            self._notes[count] = _note(item)
            count += 1
            if count >= _HEAD:
                self._publish(count)
            yield item
            if count == _SAMPLES:
                yield from items
            if count >= _HEAD:
                gap = int(passed * (_GROWTH - 1))
                yield from islice(items, gap)
                passed += gap
            passed += 1
        self._publish(count)

    def _publish(self, count: int) -> None:
        own = self._own
        notes = self._notes[:count]
        own[_TOKEN] = 0
        own[_NOTES : _NOTES + notes.size] = notes.reshape(-1)
        own[_COUNT] = count
        own[_TOKEN] = self._token
        for slot in self._slots:
            if slot[_TOKEN] == self._token:
                _compare(notes, _notes_in(slot), "workers")


def _notes_in(slot: np.ndarray) -> np.ndarray:
    return slot[_NOTES:].reshape(_SAMPLES, _COLUMNS)[: slot[_COUNT]]


def _compare(ours: np.ndarray, theirs: np.ndarray, who: str) -> None:
    count = min(len(ours), len(theirs))
    if not count or np.array_equal(ours[:count], theirs[:count]):
        return
    columns = list(zip(ours[:count].T, theirs[:count].T))
    # A column that varies and is alike in both shows that only values differ.
    aligned = any(np.array_equal(one, other) and len(set(one)) > count // 2 for one, other in columns)
    for one, other in columns:
        if len(set(one)) == count and not np.array_equal(one, other):
            moved = np.isin(one[one != other], other).any()
            is_key = count >= _KEY_ITEMS and (one & 1).all()
            if moved or (is_key and not aligned):
                raise RuntimeError(f"The upstream iterable's order differs between {who}. {_CAUSE.format('would')}")
    if not any(np.array_equal(one, other) and len(set(one)) > 1 for one, other in columns):
        warn(
            f"The upstream iterable gives the {who} different rows. That is harmless if it draws them at random, but "
            f"not if its order differs. {_CAUSE.format('would then')}"
        )


def _note(item: Any) -> list[int]:
    """A number for each of the first columns. It is odd for an integer or a string, which may be the row's key."""
    values: list[Any] = []
    if isinstance(item, Mapping):
        values = list(islice(item.values(), _COLUMNS))
    elif isinstance(item, (pa.Table, pa.RecordBatch)) and item.num_rows:
        with suppress(ValueError, OverflowError):  # Python can't hold every date
            values = [column[0].as_py() for column in item.columns[:_COLUMNS]]
    notes = [2 * zlib.crc32(_start_of(value)) + isinstance(value, (int, np.integer, str, bytes)) for value in values]
    return notes + [0] * (_COLUMNS - len(notes))


def _start_of(value: Any) -> bytes:
    """Some bytes of a value that are the same in every process."""
    if isinstance(value, (str, bytes)):
        return repr((len(value), value[:_VALUE_BYTES], value[-_VALUE_BYTES:])).encode()
    if isinstance(value, (int, float, np.generic)):
        return repr(value).encode()
    if isinstance(value, (np.ndarray, torch.Tensor)) and not getattr(value, "is_nested", False):
        return _start_of(value.reshape(-1)[:_COLUMNS].tolist())
    if isinstance(value, Mapping):
        return _start_of(list(value.values()))
    if isinstance(value, (list, tuple)):
        return b",".join(map(_start_of, value[:_COLUMNS]))
    return b""
