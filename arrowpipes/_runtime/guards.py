"""Keeping a part of an epoch from passing for the whole."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TypeVar

T = TypeVar("T")

#: The folders of the open writers that expect a whole epoch.
whole_epoch_writers: list[str] = []


def check_no_writer_expects_all(epoch: int) -> None:
    """For a pass that resumes in mid-epoch."""
    if whole_epoch_writers:
        raise RuntimeError(
            f"The loaded state resumes in the middle of epoch {epoch}, so {whole_epoch_writers[-1]} would get only the "
            "rest of the rows, and look complete. Leave the state out to write them all, or pass partial=True to "
            "ArrowWriter if the rest is what you want."
        )


class PassIterator(Iterator[T]):
    """The iterator that users get. After an error it raises again, where a generator would end as if it were done."""

    def __init__(self, items: Iterator[T]) -> None:
        self._items = items
        #: Only its text, since the error itself would keep the pass's memory and workers.
        self._error: str | None = None

    def __next__(self) -> T:
        if self._error is not None:
            raise RuntimeError(
                f"This pass broke off with {self._error}, and its other rows have not come. A new loop begins the next "
                "epoch. To go on with this one in an ArrowLoader, first call "
                "loader.load_state_dict(loader.state_dict())."
            )
        try:
            return next(self._items)
        except StopIteration:
            raise
        except BaseException as error:
            self._error = repr(error)
            raise

    def close(self) -> None:
        """Ends the pass, and its threads and workers."""
        if close := getattr(self._items, "close", None):
            close()
