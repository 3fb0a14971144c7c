"""Equal steps on all ranks, from items that can't be counted.

A step takes the first item of each rank, then the second of each, and so on, until it has one for every rank. All that
it takes is delivered in that step, here or elsewhere. So a rank's position is still a place in its own items, and a
state needs to know nothing of the sharing.
"""

from __future__ import annotations

import json
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import cycle, islice
from typing import Any, NamedTuple

from .._flow.nodes.stream import order_checks
from .._runtime.run import device_of
from .._util.warn import warn
from .parcels import packed, unpacked
from .progress import Pass
from .ranks import Peers

#: In a longer epoch, the batches that are left out are less than one in a hundred.
_FEW_STEPS = 100

#: A number of items for each rank.
CountsByRank = dict[int, int]


class MarkedItem(NamedTuple):
    """An item, and what the schedule must hear to move past it."""

    item: Any
    marks: list[Any]


def marked_items(received: Iterator[tuple[list[Any], Any]]) -> Iterator[MarkedItem]:
    """Each item's marks include those of the turns that were missed before it."""
    marks: list[Any] = []
    for found, own in received:
        if isinstance(own, str):  # from a worker
            own = json.loads(own)
        marks += own
        if found:
            yield MarkedItem(found[0], marks)
            marks = []


def in_equal_steps(items: Iterator[MarkedItem], running: Pass, peers: Peers, shares: bool) -> Iterator[MarkedItem]:
    """This rank's item of each step. Unless it `shares`, all ranks end with the first that runs dry."""
    exchange = _Exchange(items, running, peers)
    for takes in _steps(exchange.ranks, exchange.first_step, exchange.read):
        running.has_shared = not all(takes.values())
        if running.has_shared and not shares:
            break
        if not running.steps:
            for check in order_checks(running.schedule.program.node):
                check.compare_ranks(peers.gather(check.noted()))
        yield exchange.hand_over(takes)
    if exchange.held and not shares:
        warn(
            f"Another rank ran out of rows, so this one stops after {running.next_step:,} batches, and leaves its "
            'others unread. With uneven="share", it would hand them over.'
        )
    elif exchange.held and running.next_step < _FEW_STEPS:
        warn(
            f"The epoch ends after {running.next_step} steps, and leaves out its last batches, which are too few "
            f'for {len(exchange.ranks)} ranks. To get every row, as in an evaluation, pass uneven="ignore".'
        )


def replay_sharing(ranks: Sequence[Iterator[Any]], rank: int, first_step: int) -> Iterator[Any]:
    """What one rank gets, worked out from the items of all."""
    held: list[deque[Any]] = [deque() for _ in ranks]

    def read(takes: CountsByRank) -> CountsByRank:
        for giver, wanted in takes.items():
            held[giver].extend(islice(ranks[giver], wanted - len(held[giver])))
        return dict(enumerate(map(len, held)))

    for takes in _steps(range(len(ranks)), first_step, read):
        given = {taker: held[giver].popleft() for giver, taker in _handovers(takes)}
        yield given[rank]


def _steps(ranks: Sequence[int], step: int, read: Callable[[CountsByRank], CountsByRank]) -> Iterator[CountsByRank]:
    """What each step takes from each rank. `read` has the ranks hold so many items, and tells how many they do."""
    left: CountsByRank = {}
    while (takes := _takes(ranks, left, step)) is not None:
        held = read(takes)
        short = {rank: held[rank] for rank in ranks if held[rank] < takes[rank]}
        if short:
            left |= short
            continue
        yield takes
        left = {rank: items - takes[rank] for rank, items in left.items()}
        step += 1


def _takes(ranks: Sequence[int], left: CountsByRank, step: int) -> CountsByRank | None:
    """What one step takes from each rank; None if the items are too few. `left` has those whose end is known."""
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


def _handovers(takes: CountsByRank) -> Iterator[tuple[int, int]]:
    """The giver and the taker of each item. A rank keeps its first."""
    dry = (rank for rank in takes if not takes[rank])
    for giver, items in takes.items():
        if items:
            yield giver, giver
            yield from ((giver, taker) for taker in islice(dry, items - 1))


class _Exchange:
    """One process's side of a pass. Several processes may be the same rank, as under tensor parallelism."""

    def __init__(self, items: Iterator[MarkedItem], running: Pass, peers: Peers) -> None:
        self._items = items
        self._peers = peers
        self._rank = running.schedule.topology.rank
        self._device = device_of(running.schedule.program)
        places = peers.gather_numbers(self._rank, running.next_step)
        #: A rank that had no item of its own has not counted the steps in its state.
        self.first_step = max(step for _, step in places)
        self.ranks = sorted({rank for rank, _ in places})
        self._processes: dict[int, list[int]] = {rank: [] for rank in self.ranks}
        for process, (rank, _) in enumerate(places):
            self._processes[rank].append(process)
        self.held: deque[MarkedItem] = deque()

    def read(self, takes: CountsByRank) -> CountsByRank:
        self.held.extend(islice(self._items, max(0, takes[self._rank] - len(self.held))))
        counts = self._peers.gather_numbers(len(self.held))
        return {rank: min(counts[each][0] for each in processes) for rank, processes in self._processes.items()}

    def hand_over(self, takes: CountsByRank) -> MarkedItem:
        """This rank's item, with the marks of all its own items that the step delivers."""
        item = None
        marks: list[Any] = []
        for giver, taker in _handovers(takes):
            if giver == self._rank:
                own = self.held.popleft()
                marks += own.marks
            if giver == taker == self._rank:
                item = own.item
            elif self._rank in (giver, taker):
                # Each process of the taker is served by one of the giver.
                for sender, receiver in zip(cycle(self._processes[giver]), self._processes[taker]):
                    if sender == self._peers.index:
                        self._peers.send(packed(own.item), receiver)
                    elif receiver == self._peers.index:
                        item = unpacked(self._peers.receive(sender), self._device)
        return MarkedItem(item, marks)
