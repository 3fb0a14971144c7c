"""Counting a loader's steps: within a pass, and in epochs of a fixed length."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from .._progress.history import History
from .._runtime.schedule.base import Schedule
from .._runtime.state import StepCount
from .monitor import Monitor


@dataclass
class Pass:
    """One loop over a loader, and how far it has come."""

    epoch: int
    schedule: Schedule
    #: None if the state that the pass resumed from didn't say.
    began_at: StepCount | None
    monitor: Monitor
    #: Whether the consumer has yet to use the latest item, and the position before that item.
    reads_ahead: bool = False
    behind: History | None = None
    ended: bool = False
    #: Delivered or skipped since the pass began.
    steps: int = 0
    #: Whether a rank has run dry, and has been handed another's item.
    has_shared: bool = False

    @property
    def next_step(self) -> int:
        """The number in the epoch of the next step, as far as it is known."""
        return self.steps + (self.began_at or StepCount()).steps

    def advance(self, marks: list[Any]) -> None:
        if self.reads_ahead:
            self.behind = self.schedule.position()
        self.schedule.advance(marks, per_worker=False)
        self.steps += 1

    @property
    def is_unused(self) -> bool:
        return self.reads_ahead and self.steps <= 1 and self.behind is None and not self.ended

    def position(self) -> History | None:
        if self.reads_ahead:
            return self.behind
        return self.schedule.position()

    def progress(self) -> StepCount | None:
        return self.began_at and self.began_at.after(max(0, self.steps - self.reads_ahead))


@dataclass
class FixedEpochs:
    """Cuts one endless pass into epochs of `steps` steps."""

    steps: int
    epoch: int = 0
    #: The steps of `epoch` that are behind.
    done: int = 0
    #: Whether a loop has begun `epoch`.
    begun: bool = False

    def advance(self, steps: int) -> None:
        epochs, self.done = divmod(self.done + steps, self.steps)
        if epochs:
            self.epoch += epochs
            self.begun = False

    def end_abandoned(self) -> None:
        """A loop that was left early has ended its epoch, though the rows go on where they stood."""
        if self.begun:
            self.advance(self.steps - self.done)

    def steps_before(self, epoch: int) -> int:
        """How many steps lie between here and the start of that epoch; 0 if it has begun."""
        if epoch > self.epoch:
            self.end_abandoned()
        return max(0, (epoch - self.epoch) * self.steps - self.done)
