"""What an epoch has left of each file that it has met, whichever source had the file, and whether it still does."""

from __future__ import annotations

import copy
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from .._flow.tracer import LOST_PLACE, Refusal, Tracer
from .._plan.ranges import are_among, offsets_of
from .._plan.row_sets import NO_ROWS, Moves, RowSet
from .._plan.seeds import scramble
from .files import Files
from .layout import EACH_PASS, Json


class Member(NamedTuple):
    """A source of the chain at hand."""

    about: Json
    #: Its files' entries in the ledger, and how its own row numbers become the ledger's.
    entries: np.ndarray
    moves: Moves


class Ledger:
    """The rows that are left. Files are laid end to end as they are met, so a row has one number for the epoch."""

    def __init__(self) -> None:
        self.members: list[Member] = []
        #: The rows that the outermost mix has drawn.
        self.mixed = 0
        #: Whether rows that a mix never drew can be told from those that it delivered.
        self.counts_rows = True
        #: For each entry, a digest of the file's content, its view, its size, and which of several such it is.
        self._keys = np.zeros(0, np.int64)
        #: Files' contents, each with a view under which it was last read; once for each time.
        self._views = np.zeros((0, 2), np.int64)
        #: For each entry: its rows, its first pass that no lane has begun, and the passes that went by without it.
        self._sizes = np.zeros(0, np.int64)
        self._untouched = np.zeros(0, np.int64)
        self._missed = np.zeros(0, np.int64)
        #: By pass. Nothing is left of a pass before a file's untouched one, unless it stands here.
        self._left: dict[int, RowSet] = {}
        #: (row, first token, end) for what is left of documents that were cut.
        self._parts = np.zeros((0, 3), np.int64)

    def copy(self) -> Ledger:
        """A shallow copy: what the two share is never changed in place."""
        return copy.copy(self)

    def enrol(self, sources: list[Json], files: list[Files]) -> None:
        """Makes these the members. A new file joins the pass that is under way."""
        sizes = [own.sizes for own in files]
        keys = []
        views = []
        for about, own, size in zip(sources, files, sizes):
            # [files, 2]: each file's content, and the source's view.
            own_views = np.stack([own.marks, np.full_like(own.marks, int(about["view"], 16))], axis=1)
            keys.append(_digests(*own_views[: len(size)].T, size))
            if about["by_file"]:
                own_views = own_views[size > 0]
            views.append(own_views)
        self._compare_views(np.concatenate(views))
        entries = self._entries_for(_told_apart(np.concatenate(keys)), np.concatenate(sizes))
        by_source = np.split(entries, offsets_of(list(map(len, sizes)))[1:-1])
        starts = offsets_of(self._sizes)
        self.members = [
            Member(about, own, Moves(offsets_of(size)[:-1], size, starts[own]))
            for about, own, size in zip(sources, by_source, sizes)
        ]
        self._catch_up(starts)

    def _entries_for(self, keys: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """The entry of each file. One that is new gets the next."""
        is_new = ~are_among(keys, self._keys)
        self._keys = np.append(self._keys, keys[is_new])
        self._sizes = np.append(self._sizes, sizes[is_new])
        self._untouched = np.pad(self._untouched, (0, is_new.sum()))
        self._missed = np.pad(self._missed, (0, is_new.sum()))
        order = np.argsort(self._keys)
        return order[self._keys.searchsorted(keys, sorter=order)]

    def _compare_views(self, now: np.ndarray) -> None:
        is_met = are_among(self._views[:, 0], now[:, 0])
        before = self._views[is_met]
        old = _digests(*before.T)
        new = _digests(*now.T)
        stays = are_among(old, new)
        if are_among(before[~stays, 0], now[~are_among(new, old), 0]).any():
            raise Refusal(
                "the same files now give other rows or tokens. A filter may have changed, or a stage before a filter "
                "or packer, or its eos or bos, or the files under an arrow_split, arrow_head, arrow_skip, arrow_take "
                "or arrow_window. A split keeps its sides between epochs, with by= or with files added at the end"
            )
        if not are_among(_told_apart(old[stays]), _told_apart(new)).all():
            raise Refusal("one of several equal files or pipes is gone, and it can't be told which")
        self._views = np.concatenate([self._views[~is_met], now])

    def _catch_up(self, starts: np.ndarray) -> None:
        """Brings the files that share their passes to the same one."""
        groups: defaultdict[int | None, list[Member]] = defaultdict(list)
        for member in self.members:
            groups[member.about["repeat"]].append(member)
        for repeat, members in groups.items():
            entries = np.sort(np.concatenate([each.entries for each in members]))
            passes = members[0].about["passes"]
            untouched = int(self._untouched[entries].max())
            if repeat is None:  # its one pass is under way
                untouched = max(untouched, 1)
            if passes is not None and untouched > passes:
                raise Refusal(f"a source is in pass {untouched}, and now has only {passes}. Keep its arrow_repeat")
            late = entries[self._untouched[entries] < untouched]
            if len(late):
                self._missed[late] += untouched - 1 - self._untouched[late]
                self._untouched[late] = untouched
                joining = RowSet.of(starts[late], starts[late + 1])
                self._left = {**self._left, untouched - 1: RowSet.union([self._left_in(untouched - 1), joining])}

    def _left_in(self, number: int) -> RowSet:
        return self._left.get(number, NO_ROWS)

    def update(self, tracer: Tracer) -> None:
        """Notes what the members have left. Other files stay as they stood."""
        self._untouched = self._untouched.copy()
        is_absent = np.ones(len(self._sizes), bool)
        for number, member in enumerate(self.members):
            about = member.about
            untouched = tracer.untouched.get(number, about["passes"])
            if untouched is None and member.moves.size.any():
                raise Refusal(LOST_PLACE)
            self._untouched[member.entries] = untouched or 0
            is_absent[member.entries] = False
            if about["cut_short"] == EACH_PASS or (about["cut_short"] and number not in tracer.accounted):
                self.counts_rows = False
        starts = offsets_of(self._sizes)
        absent = np.flatnonzero(is_absent)
        staying = Moves(starts[absent], self._sizes[absent], starts[absent])
        left = defaultdict(list, {number: [rows.moved(staying)] for number, rows in self._left.items()})
        for (source, number), found in tracer.rows.items():
            if number < tracer.untouched.get(source, number + 1):
                left[number].append(RowSet.union(found).moved(self.members[source].moves))
        self._left = {number: rows for number in sorted(left) if (rows := RowSet.union(left[number]))}
        parts = self._parts[is_absent[starts.searchsorted(self._parts[:, 0], "right") - 1]].tolist()
        for source, row, start, stop in tracer.parts:
            old, _, new = self.members[source].moves
            file = old.searchsorted(row, "right") - 1
            parts.append([row - old[file] + new[file], start, stop])
        self._parts = np.array(parts, np.int64).reshape(-1, 3)
        self.mixed = 0
        if tracer.mix_end:
            self.mixed = tracer.mix_end - tracer.mix_left

    def untouched(self, source: int) -> int:
        return int(self._untouched[self.members[source].entries[0]])

    def left(self, source: int) -> dict[int, RowSet]:
        """The source's rows that are left, by pass, in its own numbers."""
        back = self.members[source].moves.back()
        return {number: own for number, rows in self._left.items() if (own := rows.moved(back))}

    def parts(self, source: int) -> np.ndarray:
        """What is left of the source's rows that were cut, ascending, in its own numbers."""
        old, size, new = self.members[source].moves
        own = []
        for row, start, stop in self._parts.tolist():
            for file in np.flatnonzero((new <= row) & (row < new + size)).tolist():
                own.append((row - int(new[file]) + int(old[file]), start, stop))
        return np.array(sorted(own), np.int64).reshape(-1, 3)

    def delivered(self, source: int) -> int:
        """The rows that have gone of the files that the source has now, over all passes."""
        entries = self.members[source].entries
        begun = int((self._sizes * (self._untouched - self._missed))[entries].sum())
        left = sum(rows.size for rows in self.left(source).values())
        left_in_parts = np.count_nonzero(self.parts(source)[:, 1] == 0)  # a row that was cut goes with its first item
        return begun - left - int(left_in_parts)


def _digests(*columns: np.ndarray) -> np.ndarray:
    """A 64-bit digest of each row."""
    digests = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        digests = scramble(digests ^ column, ()).view(np.int64)
    return digests


def _told_apart(keys: np.ndarray) -> np.ndarray:
    """Mixes into each key how often it has come before."""
    order = np.argsort(keys, kind="stable")
    ordered = keys[order]
    earlier = np.empty_like(keys)
    earlier[order] = np.arange(len(keys)) - ordered.searchsorted(ordered)
    return _digests(keys, earlier)
