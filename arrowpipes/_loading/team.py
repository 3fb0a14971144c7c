"""The ranks that write one folder, or the one process that does."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

from .heartbeat import Heartbeat
from .ranks import Peers

T = TypeVar("T")


class Team:
    """The ranks of a writer, which do each piece of work together and fail together."""

    def __init__(self, peers: Peers | None, folder: str) -> None:
        self.peers = peers
        self.folder = folder
        self.rank = 0
        self.count = 1
        if peers:
            self.rank = peers.index
            self.count = peers.count
        self._heartbeat: Heartbeat | None = None

    def working(self) -> AbstractContextManager[Any]:
        """A block that no rank leaves before all have ended it. Within it, they can tell each other nothing else."""
        if self.peers is None:
            return nullcontext()
        self._heartbeat = Heartbeat(self.peers, f"Writing to {self.folder}")
        return self._heartbeat

    def check(self) -> None:
        """Raises if another rank has failed or died."""
        if self._heartbeat:
            self._heartbeat.check()

    def gather(self, value: T) -> list[T]:
        if self.peers is None:
            return [value]
        return self.peers.gather(value)

    def on_first(self, work: Callable[[], T]) -> T:
        """Rank 0 does it, and all get the result."""
        return self.on_all(work if self.rank == 0 else lambda: None)[0]  # type: ignore[return-value]

    def on_all(self, work: Callable[[], T]) -> list[T]:
        """Every rank's result. If it fails on one, all raise, so that none is left waiting."""
        with self.working():
            result = work()
        return self.gather(result)

    def check_shared(self, is_seen: bool) -> None:
        if not is_seen:
            raise FileNotFoundError(
                f"Rank {self.rank} doesn't see what rank 0 writes to {self.folder}. Name a folder on a disk that all "
                "ranks share, or pass all_ranks=False for a folder each."
            )
