"""A loader's view of one pass: what it has delivered, how long the loop has waited, and what for."""

from __future__ import annotations

import math
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain, islice, repeat
from operator import length_hint
from time import perf_counter
from typing import Any, TypeVar

from .._runtime.stats import Stats
from .._util.meters import Meter
from .._util.warn import warn
from .board import Board, tick_until_stopped
from .ranks import Peers

T = TypeVar("T")
#: A worker that has posted nothing for so long is stopped, or in a call that holds the GIL.
_SILENT_SECONDS = 5.0
_RANKS_SHOWN = 8


class Monitor:
    """Counts a pass, and warns of a stall. The pass runs in its `with` block, and items come through `counted`."""

    #: Python may have cleared the modules' names by the time it closes a pass.
    _is_exiting = staticmethod(sys.is_finalizing)

    def __init__(self, stall_seconds: float | None, waited_before: float) -> None:
        self.meter = Meter()
        self.peers: Peers | None = None
        #: Of the items that were fetched.
        self._batches = 0
        self._rows = 0
        #: Those of the latest run that the loop has yet to get, and the rows of each of that run's.
        self._ready: Iterator[Any] = iter(())
        self._run_rows: list[int] = []
        self._waited = 0.0
        #: In the loader's earlier passes.
        self.waited_before = waited_before
        #: When the loop asked for the batch that it waits for; 0 while it waits for none.
        self._asked = self.meter.began
        self._warned = 0.0
        self._stall_seconds = stall_seconds or math.inf
        self._board: Board | None = None
        #: By worker and by when it began, since `skip` starts the workers anew within a pass.
        self._posts: dict[tuple[int, float], dict[str, Any]] = {}
        #: The time and the meter's report at the end of the pass.
        self._end: tuple[float, dict[str, Any]] | None = None

    def __getstate__(self) -> dict[str, Any]:
        batches, rows = self._delivered()
        return {**vars(self), "peers": None, "_stopped": None, "_ready": iter(()), "_batches": batches, "_rows": rows}

    def __enter__(self) -> None:
        self._stopped = tick_until_stopped(min(1.0, self._stall_seconds / 4), self._check)

    def __exit__(self, *error: Any) -> None:
        self._stopped.put(None)
        self.peers = None
        if not self._is_exiting():
            self._drop_ready()
            self._end = perf_counter(), self.meter.report()

    def counted(self, items: Iterator[T], most: int, rows: Callable[[list[T]], Iterable[int]]) -> Iterator[T]:
        """The same items. They are fetched in runs of up to `most`, since timing each would slow small ones.

        `rows` gives the rows of each item of a run.
        """
        return chain.from_iterable(self._runs(items, most, rows))

    def _runs(self, items: Iterator[T], most: int, rows: Callable[[list[T]], Iterable[int]]) -> Iterator[Iterator[T]]:
        for length in chain([1, most - 1], repeat(most)):  # The first item waits for no other.
            run: list[T] = []
            self._asked = self._asked or perf_counter()
            try:
                run.extend(islice(items, length))
            except Exception:  # The items before it are sound.
                yield self._fetched(run, rows)
                raise
            yield self._fetched(run, rows)
            if len(run) < length:
                return

    def _fetched(self, run: list[T], rows: Callable[[list[T]], Iterable[int]]) -> Iterator[T]:
        self._waited += perf_counter() - self._asked
        self._asked = 0.0
        self._run_rows = list(rows(run))
        self._batches += len(run)
        self._rows += sum(self._run_rows)
        self._ready = iter(run)
        return self._ready

    def _delivered(self) -> tuple[int, int]:
        """The batches and the rows that the loop has had."""
        ready = length_hint(self._ready)
        return self._batches - ready, self._rows - sum(self._run_rows[len(self._run_rows) - ready :])

    def _drop_ready(self) -> None:
        self._batches, self._rows = self._delivered()
        self._ready = iter(())

    def start_over(self) -> None:
        """The loop will get no more of the items so far, and waits for others."""
        self._drop_ready()
        self._asked = perf_counter()

    def follow(self, board: Board | None) -> None:
        """For workers that are about to begin."""
        self._read_posts()
        self._board = board

    def _read_posts(self) -> list[dict[str, Any]]:
        """Those that are on the board now. Workers that persist may have left some of an earlier pass."""
        if not self._board:
            return []
        posts = [post for post in self._board.posts() if post["began"] >= self.meter.began]
        self._posts.update({(post["worker"], post["began"]): post for post in posts})
        return posts

    def stats(self) -> Stats:
        self._read_posts()
        asked = self._asked
        now, own = self._end or (perf_counter(), self.meter.report())
        sums: dict[str, Counter[Any]] = {name: Counter() for name in own}
        for report in [own, *self._posts.values()]:
            for name, total in sums.items():
                total.update(report[name])
        drawn = sums["drawn"]
        all_drawn = drawn.total()
        shares = [drawn[pipe] / all_drawn for pipe in sorted(drawn) if all_drawn]
        waited = self._waited
        if asked:
            waited += now - asked
        seconds = now - self.meter.began
        return Stats(*self._delivered(), seconds, waited, dict(sums["stages"]), shares=shares, **sums["counts"])

    def _check(self) -> None:
        asked = self._asked
        if asked in (0.0, self._warned):
            return
        seconds = perf_counter() - asked
        peers = self.peers
        if peers and seconds > self._stall_seconds / 4:
            peers.announce_wait()
        if seconds >= self._stall_seconds:
            self._warned = asked
            warn(
                f"No batch has come for {self._stall_seconds:g} s, after {self._batches:,} in this pass. The loader "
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


def rows_of_each(planned: Iterator[int] | None, items: list[Any]) -> Iterable[int]:
    if planned:
        return islice(planned, len(items))
    return map(_rows_of, items)


def _rows_of(item: Any) -> int:
    """The length of a batch's first column. A user's function may have made it anything."""
    if isinstance(item, (list, tuple)) and item and hasattr(item[0], "shape"):  # such as (inputs, targets)
        item = item[0]
    return _length(item)


def _length(column: Any) -> int:
    if isinstance(column, Mapping):
        return next(filter(None, map(_length, column.values())), 0)
    if shape := getattr(column, "shape", None):
        return shape[0]
    if isinstance(column, (list, tuple)):
        return len(column)
    return 0
