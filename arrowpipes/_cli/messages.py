"""The library's errors and warnings, reworded for someone at a shell."""

from __future__ import annotations

import re

_FLAGS = {
    "overwrite=True": "--overwrite",
    'on_bad_file="skip"': "--skip-bad-files",
    "columns=": "--columns",
    "format=": "--format",
    "format_options=": "--format-option",
    "storage_options=": "--storage-option",
    "split=": "--split",
}
# Only as words of their own, since a path may hold a folder such as split=train.
_ARGUMENT = re.compile(rf"(?<!\S)({'|'.join(map(re.escape, _FLAGS))})(?=[.,;:]?(\s|$))")
_FROM_WORKER = re.compile(r"Caught (\w+) in DataLoader worker.*^(?:[\w.]+\.)?\1: (.*)", re.DOTALL | re.MULTILINE)


def with_flags(message: str) -> str:
    return _ARGUMENT.sub(lambda match: _FLAGS[match[1]], message.strip())


def explain(error: Exception) -> str:
    message = str(error)
    if wrapped := _FROM_WORKER.match(message):  # torch puts the worker's traceback into the message
        message = wrapped[2]
    if not message or not isinstance(error, (OSError, ValueError, TypeError, ImportError)):
        message = f"{type(error).__name__}: {message or 'no details'} (--traceback shows where)"
    return with_flags(message)
