"""The ids of many texts in one array, and what a tokenizer does at the ends of each."""

from __future__ import annotations

import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

#: Where some characters start and stop in a text.
TextSpan = tuple[int, int]


class Tokens(NamedTuple):
    #: The ids of all texts end to end, as int32, and how many each text has.
    ids: np.ndarray
    lengths: np.ndarray
    #: For each id, whether it is trained on.
    mask: np.ndarray | None = None
    #: For each id of a pair of texts, its token type.
    types: np.ndarray | None = None

    @classmethod
    def of_lists(cls, lists: Iterable[list[int]]) -> Tokens:
        ids = array.array("i")  # it reads Python's integers four times faster than NumPy or Arrow does
        lengths = []
        for each in lists:
            ids.fromlist(each)
            lengths.append(len(each))
        return cls(np.frombuffer(ids, np.int32), np.array(lengths, np.int64))

    @classmethod
    def of_arrays(cls, arrays: Sequence[np.ndarray]) -> Tokens:
        ids = np.concatenate([np.zeros(0, np.int32), *arrays], dtype=np.int32, casting="unsafe")
        return cls(ids, np.array(list(map(len, arrays)), np.int64))

    def rows(self) -> list[np.ndarray]:
        stops = self.lengths.cumsum().tolist()
        return [self.ids[start:stop] for start, stop in zip([0, *stops], stops)]

    def learnt(self) -> np.ndarray:
        """For each text, whether any of its ids is trained on."""
        assert self.mask is not None
        stops = self.lengths.cumsum()
        marked = np.flatnonzero(self.mask)
        return marked.searchsorted(stops) > marked.searchsorted(stops - self.lengths)


def middles(before: np.ndarray | int, lengths: np.ndarray, after: np.ndarray | int) -> np.ndarray:
    """A flag for each id of rows that have three parts of these sizes, true in the middle part."""
    sizes = np.stack(np.broadcast_arrays(before, lengths, after), axis=1)
    return np.repeat(np.tile([False, True, False], len(lengths)), sizes.ravel())


def overlapping(starts: np.ndarray, stops: np.ndarray, spans: Iterable[TextSpan]) -> np.ndarray:
    """Which of one text's tokens, which start and stop there, have a part in a span."""
    mask = np.zeros(len(starts), bool)
    for start, stop in spans:
        if start < stop:
            mask[stops.searchsorted(start, "right") : starts.searchsorted(stop)] = True
    return mask


@dataclass(frozen=True)
class Ends:
    """The special tokens around each text, and its truncation."""

    prefix: tuple[int, ...] = ()
    suffix: tuple[int, ...] = ()
    #: Special tokens included.
    max_length: int | None = None
    keeps_end: bool = False

    def apply(self, tokens: Tokens) -> Tokens:
        """A text that has those special tokens already doesn't get them twice."""
        ids, lengths, mask, _ = tokens
        added = len(self.prefix) + len(self.suffix)
        if not added and not (self.max_length and lengths.max(initial=0) > self.max_length):
            return tokens
        stops = lengths.cumsum()
        before = _present(self.prefix, ids, stops - lengths, lengths)
        after = _present(self.suffix, ids, stops - len(self.suffix), lengths - before)
        kept = lengths - before - after
        last = stops - 1
        if self.max_length:
            excess = np.maximum(kept - max(self.max_length - added, 0), 0)
            kept -= excess
            if self.keeps_end:
                before += excess
            else:
                after += excess
                last = np.where(excess, stops - after - 1, last)
        inside = middles(before, kept, after) if (kept < lengths).any() else slice(None)
        body = middles(len(self.prefix), kept, len(self.suffix))
        framed = np.empty(len(body), np.int32)
        framed[body] = ids[inside]
        framed[~body] = np.tile(self.prefix + self.suffix, len(kept))
        if mask is None:
            return Tokens(framed, kept + added)
        flags = np.zeros(len(body), bool)
        flags[body] = mask[inside]
        # The suffix is learnt if the last token before the cut is.
        learnt = np.flatnonzero(last >= stops - lengths)
        ends = (kept + added).cumsum()[learnt[mask[last[learnt]]]]
        for back in range(1, len(self.suffix) + 1):
            flags[ends - back] = True
        return Tokens(framed, kept + added, flags)


def _present(special: tuple[int, ...], ids: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """For each text, the length of `special` if that stands at its place in `starts`, and otherwise 0."""
    found = lengths >= len(special)
    for offset, token in enumerate(special):
        found[found] = ids[starts[found] + offset] == token
    return found * len(special)
