"""A worker's error that keeps its type. torch builds one anew from a message, and makes any other a RuntimeError."""

from __future__ import annotations

import pickle
import traceback
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any


@dataclass
class _Failed:
    """A worker's last message."""

    pickled: bytes
    trace: str


class _ErrorByFields:
    """Pickles an error whose `__init__` doesn't take its own `args`."""

    def __init__(self, error: Exception) -> None:
        self._error = error

    def __reduce__(self) -> tuple[Any, ...]:
        return _without_init, (type(self._error), self._error.args), vars(self._error)


def _without_init(kind: type[Exception], arguments: tuple[Any, ...]) -> Exception:
    error = kind.__new__(kind)
    error.args = arguments
    return error


class WorkerTraceback(Exception):
    """Shown as the cause of a worker's error."""


def with_error(messages: Iterator[Any]) -> Iterator[Any]:
    """A worker's messages, and last its error, if torch would change the type of that."""
    try:
        yield from messages
    except Exception as error:
        if _takes_a_message(type(error)) or not (pickled := _pickled(error)):
            raise
        yield _Failed(pickled, traceback.format_exc())


def until_error(messages: Iterator[Any]) -> Iterator[Any]:
    """The messages, in the main process. One that holds an error is raised."""
    try:
        yield from map(_unless_error, messages)
    except Exception as error:
        # One of torch's frames holds the error. That would leave the workers running until a garbage collection.
        traceback.clear_frames(error.__traceback__)
        raise


def _unless_error(message: Any) -> Any:
    if isinstance(message, _Failed):
        raise pickle.loads(message.pickled) from WorkerTraceback(f"In a loader's worker:\n{message.trace}")
    return message


def _takes_a_message(kind: type[Exception]) -> bool:
    try:
        kind("")
    except Exception:
        return False
    return True


def _pickled(error: Exception) -> bytes | None:
    for form in (error, _ErrorByFields(error)):
        with suppress(Exception):
            pickled = pickle.dumps(form)
            pickle.loads(pickled)
            return pickled
    return None
