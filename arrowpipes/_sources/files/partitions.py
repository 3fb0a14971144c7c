"""Hive partitions: folders named key=value, whose values become columns."""

from __future__ import annotations

import datetime
from collections.abc import Callable, Sequence
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from ..._arrow import kinds
from .listed import Listed

_NULL = "__HIVE_DEFAULT_PARTITION__"
# A type is chosen only if writing each value back gives the folder's own spelling, so "007" stays text.
_TYPES: list[tuple[pa.DataType, Callable[[str], Any], Callable[[Any], str]]] = [
    (pa.int64(), int, str),
    (pa.float64(), float, lambda number: repr(number) if "." in repr(number) else ""),
    (pa.bool_(), lambda text: text == "true", lambda flag: str(flag).lower()),
    (pa.date32(), datetime.date.fromisoformat, str),
]


def parse_folders(folders: Sequence[str]) -> dict[str, str | None]:
    pairs = (folder.partition("=") for folder in folders)
    return {unquote(key): None if value == _NULL else unquote(value) for key, equals, value in pairs if key and equals}


def typed_partitions(listed: Sequence[Listed], schema: pa.Schema | None) -> dict[Listed, dict[str, pa.Scalar]]:
    """Each file's value for every key that any file has. Files of one partition share the object."""
    distinct = {tuple(item.partition.items()): item.partition for item in listed}
    spellings: dict[str, set[str | None]] = {}
    for partition in distinct.values():
        for key, text in partition.items():
            spellings.setdefault(key, {None}).add(text)
    given = {field.name: field.type for field in schema or ()}
    values = {key: _convert(key, list(texts), given.get(key)) for key, texts in spellings.items()}
    typed = {name: {key: values[key][texts.get(key)] for key in values} for name, texts in distinct.items()}
    return {item: typed[tuple(item.partition.items())] for item in listed}


def _convert(key: str, texts: list[str | None], kind: pa.DataType | None) -> dict[Any, Any]:
    # Among typed values, "NULL" is how DuckDB spelled a missing one. Among text it may be a word.
    typed = [None if text == "NULL" else text for text in texts]
    if kind is not None:
        kind = kind.value_type if pa.types.is_dictionary(kind) else kind
        if kinds.is_text(kind):
            return dict(zip(texts, pa.array(texts, pa.string())))
        try:
            return dict(zip(texts, pa.array(typed, pa.string()).cast(kind)))
        except pa.ArrowException as error:
            raise ValueError(f"The folders {key}=... do not fit the type {kind} in schema=: {error}") from None
    for kind, parse, spell in _TYPES if any(typed) else ():
        try:
            values = [None if text is None else parse(text) for text in typed]
            if all(text is None or spell(value) == text for text, value in zip(typed, values)):
                return dict(zip(texts, pa.array(values, kind)))
        except (ValueError, OverflowError):
            continue
    return dict(zip(texts, pa.array(texts, pa.string())))
