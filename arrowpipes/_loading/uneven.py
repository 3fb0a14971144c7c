"""Equal steps on all ranks, from items that can't be counted.

A step takes the first item of each rank, then the second of each, and so on, until it has one for every rank. All that
it takes is delivered in that step, here or elsewhere. So a rank's position is still a place in its own items, and a
state needs to know nothing of the sharing.
"""

from __future__ import annotations

import json
import time
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import count, islice
from typing import Any, NamedTuple

from .._flow.nodes.stream import order_checks
from .._util.warn import warn
from .parcels import packed, unpacked
from .progress import Pass
from .ranks import Peers

#: How long a rank that is stopped early goes on reading, to tell how much it leaves.
_COUNTING_SECONDS = 2.0
#: The share of an epoch's batches whose loss is worth a warning.
_NOTABLE_SHARE = 0.01


class Marked(NamedTuple):
    """An item, and what the schedule must hear to move past it."""

    item: Any
    marks: list[Any]


def marked_items(received: Iterator[tuple[list[Any], str]]) -> Iterator[Marked]:
    """Each item's marks include those of the turns that were missed before it."""
    marks: list[Any] = []
    for found, text in received:
        marks += json.loads(text)
        if found:
            yield Marked(found[0], marks)
            marks = []


def in_equal_steps(items: Iterator[Marked], running: Pass, peers: Peers, shares: bool) -> Iterator[Marked]:
    """Unless it `shares`, all ranks end with the first that runs dry."""
    program = running.schedule.program
    device = program.tensors.device if program.tensors else None
    exchange = _Exchange(items, running, peers)
    while not exchange.is_over(shares):
        if not running.steps:
            for check in order_checks(program.node):
                check.compare_ranks(peers.gather(check.noted()))
        running.has_shared = exchange.someone_is_dry
        yield exchange.step(device)
    exchange.warn_of_unread(shares)


def replay_sharing(ranks: Sequence[Iterator[Any]], rank: int, first_step: int) -> Iterator[Any]:
    """What one rank gets, worked out from the items of all."""
    held: list[deque[Any]] = [deque() for _ in ranks]
    left: dict[int, int] = {}
    for step in count(first_step):
        while (takes := _takes(range(len(ranks)), left, step)) is not None:
            for giver, wanted in takes.items():
                held[giver].extend(islice(ranks[giver], wanted - len(held[giver])))
            short = {giver: len(held[giver]) for giver in takes if len(held[giver]) < takes[giver]}
            if not short:
                break
            left |= short
        if takes is None:
            return
        given = {taker: held[giver].popleft() for giver, taker in _handovers(takes)}
        left = {giver: items - takes[giver] for giver, items in left.items()}
        yield given[rank]


def _takes(ranks: Sequence[int], left: dict[int, int], step: int) -> dict[int, int] | None:
    """How many items of each rank a step takes; None if they are too few. `left` has the ranks whose end is known."""
    takes = dict.fromkeys(ranks, 0)
    givers = deque(ranks)
    givers.rotate(-step)  # so that the extra work goes round
    missing = len(ranks)
    while missing:
        if not givers:
            return None
        giver = givers.popleft()
        if takes[giver] != left.get(giver):
            takes[giver] += 1
            missing -= 1
            givers.append(giver)
    return takes


def _handovers(takes: dict[int, int]) -> Iterator[tuple[int, int]]:
    """The giver and the taker of each item. A rank keeps its first."""
    dry = (rank for rank in takes if not takes[rank])
    for giver, items in takes.items():
        for number in range(items):
            yield giver, next(dry) if number else giver


class _Exchange:
    """One process's side of a pass. Several processes may be the same rank, as under tensor parallelism."""

    def __init__(self, items: Iterator[Marked], running: Pass, peers: Peers) -> None:
        self._items = items
        self._peers = peers
        self._rank = running.schedule.topology.rank
        places = peers.gather_numbers(self._rank, running.step)
        #: A rank that had no item of its own has not counted the steps in its state.
        self._step = max(step for _, step in places)
        self._processes: dict[int, list[int]] = {rank: [] for rank, _ in sorted(places)}
        for process, (rank, _) in enumerate(places):
            self._processes[rank].append(process)
        self._held: deque[Marked] = deque()
        #: How many items are left, for the ranks that have read their last.
        self._left: dict[int, int] = {}
        self._takes: dict[int, int] = {}

    @property
    def someone_is_dry(self) -> bool:
        return not all(self._takes.values())

    def is_over(self, shares: bool) -> bool:
        """Reads the items for the next step. It takes another round whenever a rank turns out to have too few."""
        while (takes := _takes(list(self._processes), self._left, self._step)) is not None:
            self._takes = takes
            if self.someone_is_dry and not shares:
                break
            self._held.extend(islice(self._items, max(0, takes[self._rank] - len(self._held))))
            counts = self._peers.gather_numbers(len(self._held))
            held = {rank: min(counts[each][0] for each in processes) for rank, processes in self._processes.items()}
            short = {rank: held[rank] for rank in takes if held[rank] < takes[rank]}
            if not short:
                return False
            self._left |= short
        return True

    def step(self, device: Any) -> Marked:
        """This rank's item, with the marks of all its own items that the step delivers."""
        item = None
        marks: list[Any] = []
        for giver, taker in _handovers(self._takes):
            if giver == self._rank:
                own = self._held.popleft()
                marks += own.marks
                if taker == giver:
                    item = own.item
                else:
                    self._send(own.item, taker)
            elif taker == self._rank:
                item = unpacked(self._peers.receive(self._sender(giver, taker, self._peers.index)), device)
        self._left = {rank: left - self._takes[rank] for rank, left in self._left.items()}
        self._step += 1
        return Marked(item, marks)

    def _send(self, item: Any, taker: int) -> None:
        for process in self._processes[taker]:
            if self._sender(self._rank, taker, process) == self._peers.index:
                self._peers.send(packed(item), process)

    def _sender(self, giver: int, taker: int, receiver: int) -> int:
        """The process of `giver` that serves a process of `taker`."""
        senders = self._processes[giver]
        return senders[self._processes[taker].index(receiver) % len(senders)]

    def warn_of_unread(self, shares: bool) -> None:
        if shares:
            self._warn_of_last_batches()
        elif self._held:
            self._warn_of_own_rest()

    def _warn_of_last_batches(self) -> None:
        ranks = len(self._processes)
        left = sum(self._left.values())
        whole = left + self._step * ranks
        if self._held and left > _NOTABLE_SHARE * whole:
            warn(
                f"The last {left} of this epoch's {whole:,} batches are left out, since they are too few for {ranks} "
                'ranks. To get every row, as in an evaluation, pass uneven="ignore" to ArrowLoader.'
            )

    def _warn_of_own_rest(self) -> None:
        left = len(self._held)
        bound = ""
        deadline = time.monotonic() + _COUNTING_SECONDS
        for _ in self._items:
            left += 1
            if time.monotonic() > deadline:
                bound = "at least "
                break
        whole = left + self._step
        warn(
            f"{len(self._left)} of the ranks ran out of rows, so rank {self._rank} stops too, and leaves "
            f"{bound}{left:,} of its {whole:,} batches ({left / whole:.0%}) unread in this epoch. With "
            'uneven="share", it would hand them to the others.'
        )
