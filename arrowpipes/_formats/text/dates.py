"""Dates as people spell them, such as 14/03/2024 and 14 Mar 2024."""

from __future__ import annotations

import re
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from ..._arrow.memory import string_array

_MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_MONTH_NUMBERS = {name[:size]: f"{number:02}" for number, name in enumerate(_MONTHS, 1) for size in (3, 9)}
_MONTH_NUMBERS["sept"] = "09"
_DAY = r"(?P<day>\d\d?)"
_MONTH = r"(?P<month>\d\d?)"
_NAME = r"(?P<month>[A-Za-z]{3,9})\.?"
#: Two digits don't tell the century.
_YEAR = r"(?P<year>(?:1[6-9]|2[01]|99)\d\d)"
_WEEKDAY = r"(?:(?i:mon|tue|wed|thu|fri|sat|sun)[a-z]{0,6},? )?"
_TIME = r"(?:,? +|T)(?P<hour>\d\d?)(?P<rest>:\d\d(?::\d\d(?:\.\d{1,6})?)?) ?(?P<half>(?i:[ap]m)?)"


class Spelling(NamedTuple):
    pattern: str
    #: For the two that can be taken for each other, whether this is the one that begins with the day.
    day_first: bool | None = None


SPELLINGS = (
    Spelling(rf"{_DAY}[-/.]{_MONTH}[-/.]{_YEAR}", day_first=True),
    Spelling(rf"{_MONTH}[-/.]{_DAY}[-/.]{_YEAR}", day_first=False),
    Spelling(rf"{_YEAR}/{_MONTH}/{_DAY}"),
    Spelling(rf"{_YEAR}\.(?P<month>\d\d)\.(?P<day>\d\d)"),  # 2024.1.15 is a version.
    Spelling(rf"{_WEEKDAY}{_DAY}(?:\.|st|nd|rd|th)?[-/ ]?{_NAME},?[-/ ]?{_YEAR}"),
    Spelling(rf"{_WEEKDAY}{_NAME}[- ]{_DAY}(?:st|nd|rd|th)?,?[- ]{_YEAR}"),
)


def read(strings: pa.Array, spelling: Spelling, type_: pa.DataType) -> pa.Array:
    """Dates, or timestamps. Raises ValueError unless every value is one, in this spelling."""
    timed = pa.types.is_timestamp(type_)
    pattern = f"^{spelling.pattern}(?:{_TIME})?$" if timed else f"^{spelling.pattern}$"
    # Every column of text comes here, and Arrow would compile the pattern for each.
    if strings[:1].null_count == 0 and not all(re.match(pattern, value) for value in strings[:1].to_pylist()):
        raise ValueError("it is spelled otherwise")
    found = pc.extract_regex(strings, pattern)
    parts = {field.name: part for field, part in zip(found.type, found.flatten())}
    if _NAME in spelling.pattern:
        numbers = pc.index_in(pc.ascii_lower(parts["month"]), string_array(list(_MONTH_NUMBERS)))
        parts["month"] = string_array(list(_MONTH_NUMBERS.values())).take(numbers)
    iso = _joined("-", parts["year"], _two_digits(parts["month"]), _two_digits(parts["day"]))
    if timed:
        iso = _joined(" ", iso, _joined("", _hours(parts["hour"], parts["half"]), parts["rest"]))
    if iso.null_count > strings.null_count:
        raise ValueError("it is spelled otherwise")
    return iso.cast(type_)  # which refuses 31 February


def shows_order(strings: pa.Array, spelling: Spelling) -> bool:
    """Whether any of these dates has a day that can't be a month."""
    day = r"(?:1[3-9]|[23]\d)[-/.]"
    pattern = f"^{day}" if spelling.day_first else rf"^\d+[-/.]{day}"
    return pc.match_substring_regex(strings, pattern).true_count > 0


def _hours(hours: pa.Array, halves: pa.Array) -> pa.Array:
    """By the 24-hour clock. A date without a time is at midnight."""
    clock = {f"{hour:02}": hour for hour in range(24)}
    clock |= {f"{hour % 12 or 12:02}{'am' if hour < 12 else 'pm'}": hour for hour in range(24)}
    numbers = pc.index_in(_joined("", _two_digits(hours), pc.ascii_lower(halves)), string_array(list(clock)))
    return string_array([f"{hour:02}" for hour in clock.values()]).take(numbers)


def _two_digits(numbers: pa.Array) -> pa.Array:
    return pc.ascii_lpad(numbers, 2, "0")


def _joined(separator: str, *parts: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(*parts, string_array([separator])[0])
