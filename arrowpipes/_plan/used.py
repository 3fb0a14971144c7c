"""What the first rows that a step made have used of the rows that it was given. A state holds it for open windows."""

from __future__ import annotations

import base64
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from .packing import Fragments


class Used(NamedTuple):
    """How far a step has got in the rows of a window."""

    #: No row from this one on has been begun.
    rows: int
    #: A bit for each row before that, in base 64, which is set if it has not been begun either. Empty if all have.
    waiting: str = ""
    #: What is left of the rows that were cut, such as documents: (row, first item, end).
    parts: Sequence[Sequence[int]] = ()
    #: False where a function of the user's may have put its rows in another order.
    certain: bool = True

    @classmethod
    def of(cls, begun: np.ndarray, parts: Sequence[Sequence[int]] = ()) -> Used:
        """`begun` has the numbers of the rows, in any order."""
        waiting = np.ones(int(begun.max()) + 1, bool)
        waiting[begun] = False
        return cls(len(waiting), base64.b64encode(np.packbits(waiting).tobytes()).decode(), parts)

    def waiting_rows(self) -> np.ndarray:
        return np.flatnonzero(np.unpackbits(np.frombuffer(base64.b64decode(self.waiting), np.uint8)))


#: Tells it for the first k rows that were made, for k from 1 on. It keeps no values alive.
Trace = Callable[[int], Used]


def used_by_kept(kept: np.ndarray | None, made: int) -> Used:
    """`kept` has, for each row that a step made, the ascending number of the row that it came from; None for all.

    Where a number repeats, the rows made of it count as that row's items, and the step must be able to `cut` it.
    """
    if kept is None:
        return Used(made)
    row = int(kept[made - 1])
    first, end = kept.searchsorted([row, row + 1]).tolist()
    if made == end:
        return Used(row + 1)
    return Used(row + 1, parts=[(row, made - first, end - first)])


def used_in_order(placed: Fragments, made: int) -> Used:
    """For documents that are laid end to end."""
    following = int(placed.row.searchsorted(made))
    if following == len(placed.row):
        return Used(int(placed.document[-1]) + 1)
    document = int(placed.document[following])
    start = int(placed.start[following])
    if not start:
        return Used(document)
    last = int(placed.document.searchsorted(document, "right")) - 1
    return Used(document + 1, parts=[(document, start, int(placed.start[last] + placed.size[last]))])


def used_in_any_order(placed: Fragments, made: int) -> Used:
    following = int(placed.row.searchsorted(made))
    begun = placed.document[:following]
    cut = following + np.flatnonzero(np.isin(placed.document[following:], begun, kind="table"))
    parts = np.stack([placed.document[cut], placed.start[cut], placed.start[cut] + placed.size[cut]], axis=1)
    return Used.of(begun, parts.tolist())
