"""One state for all ranks, where each has a position of its own."""

from __future__ import annotations

import re
from typing import NamedTuple

from .._progress.cursors import LegCursor
from .._progress.history import History
from .._runtime.host import calling_frames
from .._runtime.schedule.base import Schedule
from .._runtime.schedule.uncounted import of_all_ranks
from .._runtime.state import State
from .._util.warn import warn

_SAVER = "checkpoint.state_dict_saver"


class RankState(NamedTuple):
    """What a rank tells the others."""

    #: Without its position, which may be large after an edit.
    state: State
    has_begun: bool
    cursors: list[LegCursor]

    @classmethod
    def of(cls, state: State, schedule: Schedule) -> RankState:
        has_begun = bool(state.position and state.position.cursors)
        return cls(state._replace(position=None), has_begun, schedule.cursors())


def merged(gathered: list[RankState], own: State, history: History) -> State:
    """The state of the whole job. `history` has the edits of the epoch that the slowest rank is in."""
    begun = [rank.state for rank in gathered if rank.has_begun]
    if not begun:
        return own
    if any(state.pins != begun[0].pins for state in begun):
        raise RuntimeError(
            "One state can't serve all ranks, because their first rows differ in size and so they chose different "
            "buffer sizes. Save each rank's own state, or give arrow_shuffle and arrow_pack a buffer_size."
        )
    done = [rank.state.epoch + rank.state.ended != begun[0].epoch for rank in gathered]
    cursors = of_all_ranks([rank.cursors for rank in gathered], done)
    return begun[0]._replace(position=history.with_cursors(cursors))


def check_saving_one_rank(loader: object, rank: int, why_uncounted: str) -> None:
    """Raises or warns under torch.distributed.checkpoint, which keeps one value for a key that all ranks have."""
    frames = list(calling_frames(_SAVER))
    if not frames:
        return
    key = next((str(frame.f_locals["key"]) for frame in frames if "key" in frame.f_locals), "")
    if rank in map(int, re.findall("[0-9]+", key)):
        return  # each rank has a key of its own
    problem = (
        f"Each rank has a position of its own, because {why_uncounted}, and dcp.save keeps only one rank's {key!r}, so "
        "the checkpoint could not be loaded. Build the loader with ArrowLoader(pipe, all_ranks=True)."
    )
    if frames[0].f_locals.get("elem") is loader:
        raise ValueError(problem)
    warn(f"{problem} Ignore this if that object saves the loader under a key for each rank.")
