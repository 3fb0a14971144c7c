"""The user's `format_options=`."""

from __future__ import annotations

import codecs
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from ..._arrow.expressions import mentioned_columns
from ..._util.failing import MAX_FAILED, is_share

ORIENTS = ("records", "columns", "index", "split", "table")


@dataclass(frozen=True)
class UsedColumns:
    """The columns that a reader uses."""

    names: tuple[str, ...]
    #: As text, since the columns of an expression can't be listed without a schema.
    filter: str = ""

    @classmethod
    def of(cls, columns: Sequence[str] | None, schema: pa.Schema | None, filter: Any) -> UsedColumns | None:
        """From a reader's arguments. None stands for all columns."""
        if columns is None and schema is not None:
            columns = schema.names
        return None if columns is None else cls(tuple(columns), "" if filter is None else str(filter))

    def __contains__(self, name: Any) -> bool:
        return name in self.names or bool(mentioned_columns(self.filter, [name]))


@dataclass(frozen=True)
class Options:
    """None leaves a choice to the reader."""

    encoding: str | None = None
    delimiter: str | None = None
    quote: str | bool | None = None
    escape: str | None = None
    header: bool | None = None
    skip_rows: int | None = None
    skip_spaces: bool | None = None
    keep_blank_rows: bool = False
    column_names: Sequence[str] | None = None
    column_types: Mapping[str, pa.DataType] = field(default_factory=dict)
    decimal_point: str | None = None
    thousands: str | None = None
    date_formats: Sequence[str] = ()
    null_values: Sequence[str] | None = None
    true_values: Sequence[str] = ("true", "True", "TRUE")
    false_values: Sequence[str] = ("false", "False", "FALSE")
    max_row_bytes: int = 64 << 20
    max_fields: int = 10_000
    max_decompressed_bytes: int | None = None
    row_names: bool = False
    orient: str | None = None
    #: The keys of version 2 copies are made from the repr.
    day_first: bool | None = field(default=None, repr=False)
    keep_totals: bool | None = field(default=None, repr=False)
    on_error: str = field(default="raise", repr=False)
    max_failed: float = field(default=MAX_FAILED, repr=False)

    @property
    def skips(self) -> bool:
        return self.on_error == "skip"

    @classmethod
    def checked(cls, given: Mapping[str, Any]) -> Options:
        if not isinstance(given, Mapping):
            raise TypeError(f"format_options must be a dict, not {type(given).__name__}.")
        for key, value in given.items():
            if key not in _RULES:
                raise ValueError(f"format_options has no key {key!r}. The keys are: {', '.join(_RULES)}.")
            expected, holds = _RULES[key]
            if value is not None and not holds(value):
                raise ValueError(f"format_options[{key!r}] must be {expected}, not {value!r}.")
        values = {key: value for key, value in given.items() if value is not None}
        if given.get("quote", True) is None:  # Reads as "no quotes", not as "guess".
            values["quote"] = False
        types = values.get("column_types", {})
        values["column_types"] = {name: pa.field(name, type_).type for name, type_ in types.items()}
        if "thousands" in values:
            values.setdefault("decimal_point", "," if values["thousands"] == "." else ".")
            if values["thousands"] == values["decimal_point"]:
                raise ValueError("format_options['thousands'] and ['decimal_point'] must differ.")
        return cls(**values)


def _is_character(value: Any) -> bool:
    return isinstance(value, str) and len(value) == 1 and value.isascii() and value not in "\r\n\0"


def _is_encoding(value: Any) -> bool:
    try:
        return isinstance("".encode(codecs.lookup(value).name), bytes)
    except (LookupError, TypeError):
        return False


def _are_types(value: Any) -> bool:
    try:
        return all(pa.field(name, type_) is not None for name, type_ in value.items())
    except (AttributeError, TypeError, ValueError):
        return False


_Rule = tuple[str, Callable[[Any], bool]]
_CHARACTER: _Rule = ("one ASCII character", _is_character)
_FLAG: _Rule = ("True or False", lambda value: isinstance(value, bool))
_COUNT: _Rule = ("a whole number, 0 or more", lambda value: type(value) is int and value >= 0)
_STRINGS: _Rule = (
    "a list of strings",
    lambda value: isinstance(value, list | tuple) and all(isinstance(item, str) for item in value),
)
_RULES: dict[str, _Rule] = {
    "encoding": ("the name of a text encoding, such as 'cp1252'", _is_encoding),
    "delimiter": _CHARACTER,
    "quote": ("one ASCII character, or False", lambda value: value is False or _is_character(value)),
    "escape": _CHARACTER,
    "header": _FLAG,
    "skip_rows": _COUNT,
    "skip_spaces": _FLAG,
    "keep_blank_rows": _FLAG,
    "keep_totals": _FLAG,
    "column_names": _STRINGS,
    "column_types": ("a dict from column name to an Arrow type or its name, such as 'string'", _are_types),
    "decimal_point": ("'.' or ','", lambda value: value in (".", ",")),
    "thousands": ("one character", lambda value: isinstance(value, str) and len(value) == 1 and not value.isalnum()),
    "date_formats": _STRINGS,
    "day_first": _FLAG,
    "null_values": _STRINGS,
    "true_values": _STRINGS,
    "false_values": _STRINGS,
    "max_row_bytes": ("a number of bytes up to 2**30", lambda value: type(value) is int and 0 < value <= 1 << 30),
    "max_fields": _COUNT,
    "max_decompressed_bytes": ("a number of bytes", lambda value: type(value) is int and value > 0),
    "row_names": _FLAG,
    "orient": (f"one of {ORIENTS}", lambda value: value in ORIENTS),
    "on_error": ("'raise' or 'skip'", lambda value: value in ("raise", "skip")),
    "max_failed": ("a share of the rows, from 0 to 1", is_share),
}
