"""One column's files on their way through a codec, with what goes along and what is found."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from ..._arrow.memory import Allocate
from ..._util.failing import note_rows
from .draws import Draws
from .files import EncodedFiles
from .geometry import Cut, Size

T = TypeVar("T")
#: `spread(work, count)` calls `work(start, stop)` over parts of `range(count)`, on any threads.
Spread = Callable[[Callable[[int, int], Any], int], object]


class Refused(Exception):
    """A fault of the call and not of the value at `index`, so `on_error` doesn't apply to it."""

    heading = "Cannot decode"

    def __init__(self, index: int, reason: str) -> None:
        super().__init__(reason)
        self.index = index

    def at(self, column: str, where: str) -> Exception:
        return ValueError(f"{self.heading} column {column!r} at {where}: {str(self).rstrip('.')}.")


class TransformFailed(Refused):
    heading = "transform= failed on"


class TransformRaised(Refused):
    """Carries the user's own error to where the row's place is known."""

    def __init__(self, index: int, error: Exception) -> None:
        super().__init__(index, "")
        self.error = error

    def at(self, column: str, where: str) -> Exception:
        note_rows(self.error, f"transform= on column {column!r}", [where])
        return self.error


class Work:
    def __init__(
        self, files: EncodedFiles, spread: Spread, allocate: Allocate, draws: Draws, views: Iterable[str]
    ) -> None:
        self.files, self.spread, self.allocate, self.draws = files, spread, allocate, draws
        self._draws: dict[str | None, Draws] = {None: draws, **{name: draws.for_view(name) for name in views}}
        #: By the column that `size=` names, each file's size.
        self.sizes: dict[str, list[Size]] = {}
        #: For videos, each one's times in seconds, where columns give them.
        self.times: list[Any] = []
        #: For frames of depth, what each one's codes stand for.
        self.scales: list[Any] = []
        #: What each view took from each image; for a mask, what it is to take.
        self.cuts: list[list[Cut] | None] = [None] * len(files)
        #: The index of each file that failed, and why.
        self.failures: list[tuple[int, str]] = []
        #: What the user should be warned of, with the index of a file that it concerns.
        self.losses: dict[str, int] = {}
        #: Whether the files were of a kind that gains nothing from threads.
        self.holds_gil = False

    def draws_of(self, view: str | None) -> Draws:
        return self._draws[view]

    def map(self, decode: Callable[[bytes, int], T]) -> Sequence[T | None]:
        """`decode(data, index)` for each file; None where there is none, or it failed."""
        results: list[T | None] = [None] * len(self.files)

        def decode_part(start: int, stop: int) -> None:
            for index in range(start, stop):
                if (file := self.files[index]) is None:
                    continue
                try:
                    results[index] = decode(read_file(file) if isinstance(file, str) else file, index)
                except (Refused, ImportError):
                    raise
                except Exception as error:  # codecs report damage with all sorts of exceptions
                    reason = str(error) or type(error).__name__
                    self.failures.append((index, f"{file!r}: {reason}" if isinstance(file, str) else reason))

        self.spread(decode_part, len(results))
        self.failures.sort()
        return results


def read_file(path: str, most: int = -1) -> bytes:
    if not os.path.isfile(path):
        raise FileNotFoundError("the value has no bytes, and its path is not a local file")
    with open(path, "rb") as file:
        return file.read(most)
