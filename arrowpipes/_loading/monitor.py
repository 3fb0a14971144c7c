"""A loader's view of one pass: what it has delivered, how long the loop has waited, and what for."""

from __future__ import annotations

import math
import sys
from collections import Counter
from collections.abc import Mapping
from time import perf_counter
from typing import Any

from .._runtime.stats import Stats
from .._util.meters import Meter
from .._util.warn import warn
from .board import Board, tick_until_stopped
from .ranks import Peers

#: A worker that has posted nothing for so long is stopped, or in a call that holds the GIL.
_SILENT_SECONDS = 5.0
_RANKS_SHOWN = 8


class Monitor:
    """The pass runs within its `with` block, and keeps the public counts."""

    #: Python may have cleared the modules' names by the time it closes a pass.
    _is_exiting = staticmethod(sys.is_finalizing)

    def __init__(self, stall_seconds: float | None, waited_before: float) -> None:
        self.meter = Meter()
        self.peers: Peers | None = None
        self.batches = 0
        self.rows = 0
        self.waited = 0.0
        #: In the loader's earlier passes.
        self.waited_before = waited_before
        #: When the loop asked for the batch that it waits for; 0 while it waits for none.
        self.asked = self.meter.began
        self._warned = 0.0
        self._stall_seconds = stall_seconds or math.inf
        self._board: Board | None = None
        #: By worker and by when it began, since `skip` starts the workers anew within a pass.
        self._posts: dict[tuple[int, float], dict[str, Any]] = {}
        #: The time and the meter's report at the end of the pass.
        self._end: tuple[float, dict[str, Any]] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "peers": None, "_stopped": None}

    def __enter__(self) -> None:
        self._stopped = tick_until_stopped(min(1.0, self._stall_seconds / 4), self._check)

    def __exit__(self, *error: Any) -> None:
        self._stopped.put(None)
        self.peers = None
        if not self._is_exiting():
            self._end = perf_counter(), self.meter.report()

    def follow(self, board: Board | None) -> None:
        """For workers that are about to begin."""
        self._read_posts()
        self._board = board

    def _read_posts(self) -> list[dict[str, Any]]:
        """Those that are on the board now. Workers that persist may have left some of an earlier pass."""
        posts = [post for post in self._board.posts() if post["began"] >= self.meter.began] if self._board else []
        self._posts.update({(post["worker"], post["began"]): post for post in posts})
        return posts

    def stats(self) -> Stats:
        self._read_posts()
        asked = self.asked
        now, own = self._end or (perf_counter(), self.meter.report())
        sums: dict[str, Counter[Any]] = {name: Counter() for name in own}
        for report in [own, *self._posts.values()]:
            for name, total in sums.items():
                total.update(report[name])
        drawn = sums["drawn"]
        all_drawn = drawn.total()
        shares = [drawn[pipe] / all_drawn for pipe in sorted(drawn)] if all_drawn else []
        waited = self.waited + (now - asked if asked else 0.0)
        seconds = now - self.meter.began
        return Stats(self.batches, self.rows, seconds, waited, dict(sums["stages"]), shares=shares, **sums["counts"])

    def _check(self) -> None:
        asked = self.asked
        if asked in (0.0, self._warned):
            return
        seconds = perf_counter() - asked
        peers = self.peers
        if peers and seconds > self._stall_seconds / 4:
            peers.announce_wait()
        if seconds >= self._stall_seconds:
            self._warned = asked
            warn(
                f"No batch has come for {self._stall_seconds:g} s, after {self.batches:,} in this pass. The loader "
                f"waits for {self._awaited(peers)}."
            )

    def _awaited(self, peers: Peers | None) -> str:
        if peers and (ranks := peers.awaited()):
            return ", ".join(f"rank {rank}" for rank in ranks[:_RANKS_SHOWN])
        posts = self._read_posts()
        for post in posts:
            if not post["ended"] and perf_counter() - post["posted"] > _SILENT_SECONDS:
                return f"worker {post['worker']}, which is stopped or in a call that holds the GIL"
        if works := list(filter(None, [self.meter.oldest_work(), *(post["work"] for post in posts)])):
            return min(works)[1]
        if self._board and len(posts) < self._board.workers:
            return "its workers to start"
        return "the planning of its rows, or for other ranks to begin"


def rows_of(item: Any) -> int:
    """The length of a batch's first column. A user's function may have made it anything."""
    if isinstance(item, (list, tuple)) and item and hasattr(item[0], "shape"):  # such as (inputs, targets)
        item = item[0]
    return _length(item)


def _length(column: Any) -> int:
    if isinstance(column, Mapping):
        return next(filter(None, map(_length, column.values())), 0)
    if shape := getattr(column, "shape", None):
        return shape[0]
    return len(column) if isinstance(column, (list, tuple)) else 0
