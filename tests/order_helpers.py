"""Measuring an order, and running chains in the one that a state of version 1 brings along."""

from dataclasses import replace

import numpy as np

from arrowpipes import ArrowPipe
from arrowpipes._migrate.states import ORDERS

#: A global shuffle has 0.05.
WELL_SPREAD = 0.12


def longest_absence(*ranks):
    """For each run of 100 neighbours, the longest share of the epoch without a row of it; the mean of those."""
    rows = np.concatenate([np.concatenate(batches) for batches in ranks])
    times = np.concatenate([np.linspace(0, 1, sum(map(len, batches))) for batches in ranks])
    runs = np.sort(times[np.argsort(rows)][: len(rows) // 100 * 100].reshape(-1, 100))
    return np.diff(runs, prepend=0, append=1).max(axis=1).mean()


def in_order_1(shuffled):
    """For a pipe that ends with arrow_shuffle."""
    program = shuffled._program
    return ArrowPipe(replace(program, node=replace(program.node, order=ORDERS[1])), shuffled)


def shuffle_in_order_1(monkeypatch):
    shuffle = ArrowPipe.arrow_shuffle
    monkeypatch.setattr(ArrowPipe, "arrow_shuffle", lambda *given, **options: in_order_1(shuffle(*given, **options)))
