"""Checks of the stages' arguments, and how a call is shown."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from .._util.checks import whole
from .._util.failing import is_share


def optional_whole(name: str, value: Any, least: int = 1) -> int | None:
    return None if value is None else whole(name, value, least)


def seed_of(value: Any) -> int:
    return whole("seed", value, -(1 << 64))


def one_of(name: str, value: Any, choices: Iterable[str]) -> str:
    if value not in tuple(choices):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
    return value


def failed_share(max_failed: Any) -> float:
    if not is_share(max_failed):
        raise ValueError(f"max_failed must be a share of the rows, from 0 to 1, not {max_failed!r}.")
    return max_failed


def skips_rows(on_error: Any, max_failed: Any) -> bool:
    failed_share(max_failed)
    return one_of("on_error", on_error, ("raise", "skip")) == "skip"


def column_names(*columns: Any) -> list[str]:
    """Names, given one by one or in a list."""
    names = []
    for each in columns:
        listed = isinstance(each, Iterable) and not isinstance(each, (str, bytes))
        names += (sorted(each) if isinstance(each, (set, frozenset)) else list(each)) if listed else [each]
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f"Columns are given by name, as a string or a list of strings, not as {names!r}.")
    if not names or len(set(names)) < len(names):
        raise ValueError(f"Name at least one column, and each once, not {names!r}.")
    return names


def optional_name(name: str, value: Any) -> str | None:
    if value is not None and not (isinstance(value, str) and value):
        raise TypeError(f"{name} must be the name of a column, not {value!r}.")
    return value


def call(stage: str, *arguments: Any, **options: Any) -> str:
    """The call as text. Options that are None or False are left out, so adding one changes no saved state."""
    given = (f"{name}={_text(value)}" for name, value in options.items() if value is not None and value is not False)
    return f"{stage}({', '.join([*map(_text, arguments), *given])})"


def _text(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{name!r}: {_text(each)}" for name, each in value.items()) + "}"
    return repr(value.item() if hasattr(value, "item") else value)  # NumPy's repr differs between versions
