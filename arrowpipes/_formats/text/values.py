"""Reads strings as numbers, booleans and dates. Every reading raises ValueError rather than change a value."""

from __future__ import annotations

import re
from contextlib import suppress
from datetime import datetime
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..._arrow.kinds import in_one_array
from ..._arrow.memory import arrow_integers, string_array

if TYPE_CHECKING:
    from .options import Options

#: Missing values among numbers, booleans and dates. Among text they are text: NA is also Namibia.
MISSING = ("", "NA", "N/A", "n/a", "#N/A", "<NA>", "null", "NULL", "None", "NaT", "\\N")
_DATE = r"\d{4}-\d\d-\d\d"
_DAY = r"(?:0?[1-9]|[12]\d|3[01])"
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_YEAR = r"(?:1[6-9]|2[01]|99)\d\d"
_SPELLINGS = (
    rf"{_DAY}[-/.]{_DAY}[-/.]{_YEAR}",
    rf"{_DAY}/{_DAY}/\d\d",
    r"[0-3]\d[-.][0-3]\d[-.]\d\d",  # Two digits each, since 1.2.10 is a version.
    rf"{_YEAR}[/.]{_DAY}[/.]{_DAY}",
    rf"{_DAY}\.?[-/ ]?{_MONTH},?[-/ ]?(?:{_YEAR}|\d\d)",
    rf"{_MONTH}[- ]{_DAY}(?:st|nd|rd|th)?,?[- ]{_YEAR}",
)
_OTHER_DATE = rf"^(?:[A-Za-z]{{3,9}}, )?(?:{'|'.join(_SPELLINGS)})(?:[ T,:]+\d\d?:\d\d.{{0,24}})?$"
_DATE_SAMPLE = 200


def is_text_or_bytes(type_: pa.DataType) -> bool:
    return type_ in (pa.string(), pa.large_string(), pa.string_view(), pa.binary(), pa.large_binary())


def single_arrays(table: pa.Table) -> list[pa.Array]:
    """The columns. `combine_chunks` would copy even one chunk."""
    return list(map(in_one_array, table.columns))


def any_match(strings: pa.Array, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(strings, pattern)).as_py())


def expect(strings: pa.Array, pattern: str, otherwise: str) -> pa.Array:
    if not pc.all(pc.match_substring_regex(strings, f"^(?:{pattern})$"), min_count=0).as_py():
        raise ValueError(otherwise)
    return strings


def without(strings: pa.Array, markers: tuple[str, ...] | list[str]) -> pa.Array:
    missing = pc.is_in(strings, string_array(markers))
    return pc.if_else(missing, pa.nulls(1, pa.string())[0], strings) if missing.true_count else strings


def cleaned(strings: pa.Array, options: Options) -> pa.Array:
    """Strings as every reading but text takes them."""
    return without(pc.utf8_trim_whitespace(strings), MISSING if options.null_values is None else ("",))


def number(strings: pa.Array, type_: pa.DataType, point: str, thousands: str | None, *, guess: bool) -> pa.Array:
    """A guess leaves alone what may be a code: 007, +4930123456, or an integer that a float would round."""
    if point == "." and not thousands and not pa.types.is_decimal(type_):
        with suppress(ValueError):
            return plain_number(strings, type_, guess=guess)
    whole = r"0|[1-9]\d*" if guess else r"\d+"
    if thousands:
        whole += rf"|[1-9]\d{{0,2}}(?:\x{{{ord(thousands):x}}}\d{{3}})+"
    mark, integer = re.escape(point), pa.types.is_integer(type_)
    if integer:
        pattern = f"(?:{whole})" if guess else f"(?:{whole})(?:{mark}0*)?"
    else:
        pattern = rf"(?:(?:{whole})(?:{mark}\d*)?|{mark}\d+)(?:[eE][+-]?\d+)?|(?i:nan|inf|infinity)"
    expect(strings, f"[+-]?(?:{pattern})", "see format_options['decimal_point'], ['thousands'] and ['null_values']")
    if thousands:
        strings = pc.replace_substring(strings, thousands, "")
    if point != ".":
        strings = pc.replace_substring(strings, point, ".")
    if pc.starts_with(strings, "+").true_count:
        if guess and any_match(strings, r"^\+\d{7,}$"):
            raise ValueError("it may be a telephone number")
        strings = pc.ascii_ltrim(strings, "+")
    if integer and not guess:
        strings = pc.replace_substring_regex(strings, r"\.0*$", "")
    return _cast_number(strings, type_, guess)


def plain_number(strings: pa.Array, type_: pa.DataType, *, guess: bool) -> pa.Array:
    """`number` for values such as -12 and 0.5, with no pattern to match. It refuses all others.

    Arrow's cast takes more than these, such as 007, +1, 0x1F and nan, but each of those shows in how it starts.
    """
    _, offsets, data = strings.buffers()
    if not data:
        raise ValueError("there are no digits")
    edges = np.frombuffer(offsets, np.int32, len(strings) + 1, 4 * strings.offset).astype(np.intp)
    starts, stops, text = edges[:-1], edges[1:], np.frombuffer(data, np.uint8)
    first = text.take(starts, mode="clip")
    if (negative := first == ord("-")).any():
        starts = starts + negative
        first = text.take(starts, mode="clip")
    others = np.flatnonzero(first - ord("1") > 8)  # All but 1 to 9. Those must be null, 0, or start with "0."
    starts, lengths = starts.take(others), stops.take(others) - starts.take(others)
    no_zero, no_point = first.take(others) != ord("0"), text.take(starts + 1, mode="clip") != ord(".")
    if ((no_zero & (lengths > 0)) | (no_point & (lengths > 1))).any():
        raise ValueError("it does not start as a plain number")
    return _cast_number(strings, type_, guess)


def _cast_number(strings: pa.Array, type_: pa.DataType, guess: bool) -> pa.Array:
    if not pa.types.is_floating(type_):
        return strings.cast(type_)
    values = strings.cast(pa.float64())
    if has_large(values):
        large = pc.greater_equal(pc.abs(values), 2.0**53)
        if guess and any_match(strings.filter(large), r"^-?\d+$"):
            raise ValueError("a float would round it")
        if any_match(strings.filter(pc.is_inf(values)), r"\d"):
            raise ValueError("it is too large")
    return narrowed(values, type_)


def has_large(floats: pa.Array) -> bool:
    """Whether a float64 is so large that it may be a rounded integer."""
    if not len(floats):
        return False
    stored = np.frombuffer(floats.buffers()[1], np.float64, len(floats), 8 * floats.offset)
    # What is stored under a null may be anything, so only NumPy's "no" is certain.
    return bool((np.abs(stored) >= 2.0**53).any()) and pc.greater_equal(pc.abs(floats), 2.0**53).true_count > 0


def narrowed(values: pa.Array, type_: pa.DataType) -> pa.Array:
    """Casts numbers. Arrow's own check lets a float overflow to infinity."""
    if values.type == type_:
        return values
    result = values.cast(type_)
    shrinks = pa.types.is_floating(type_) and type_ != pa.float64()
    if shrinks and pc.is_inf(result.cast(pa.float64())).true_count > pc.is_inf(values).true_count:
        raise ValueError("it is too large")
    return result


def boolean(strings: pa.Array, true: list[str], false: list[str]) -> pa.Array:
    position = pc.index_in(strings, string_array(true + false))
    if position.null_count != strings.null_count:
        raise ValueError("it is in neither format_options['true_values'] nor ['false_values']")
    return pc.less(position, arrow_integers(np.array([len(true)], np.int32))[0])


def moment(strings: pa.Array, type_: pa.DataType, options: Options) -> pa.Array:
    """Dates and timestamps, in ISO 8601 or one of the user's formats."""
    if options.date_formats:
        # Arrow's strptime turns 31 February into March, so Python's reads each distinct value.
        encoded = strings.dictionary_encode()
        spelled = [_iso(value, options) for value in encoded.dictionary.to_pylist()]
        strings = pa.array(spelled, pa.string()).take(encoded.indices)
    try:
        return strings.cast(type_)
    except ValueError as error:
        raise ValueError("give its format in format_options['date_formats'], and check its time zone") from error


def unread_date(strings: pa.Array, options: Options) -> str | None:
    """If most of the first values are dates to the eye, one that isn't in ISO 8601."""
    start = pc.indices_nonzero(strings.is_valid())[0].as_py()
    sample = cleaned(strings[start : start + _DATE_SAMPLE], options).drop_null().to_pylist()
    others = [value for value in sample if re.match(_OTHER_DATE, value)]
    if others and 2 * (len(others) + sum(bool(re.match(_DATE, value)) for value in sample)) > len(sample):
        return others[0]
    return None


def _iso(value: str, options: Options) -> str:
    for spelling in options.date_formats:
        try:
            parsed = datetime.strptime(value, spelling)
        except ValueError:
            continue
        return parsed.isoformat() if re.search("%[HIXcz]", spelling) else parsed.date().isoformat()
    if not re.match(_DATE, value):
        raise ValueError("it matches none of format_options['date_formats']")
    return value


def as_declared(strings: pa.Array, type_: pa.DataType, options: Options, point: str = ".") -> pa.Array:
    """Strings in the type that the user asked for."""
    if is_text_or_bytes(type_):
        return strings.cast(type_)
    strings = cleaned(strings, options)
    if strings.null_count == len(strings):
        return pa.nulls(len(strings), type_)
    if pa.types.is_integer(type_) or pa.types.is_floating(type_) or pa.types.is_decimal(type_):
        return number(strings, type_, point, options.thousands, guess=False)
    if pa.types.is_boolean(type_):
        return boolean(strings, [*options.true_values, "1"], [*options.false_values, "0"])
    if pa.types.is_date(type_) or pa.types.is_timestamp(type_):
        return moment(strings, type_, options)
    if pa.types.is_time(type_):
        return pc.binary_join_element_wise("1970-01-01", strings, " ").cast(pa.timestamp(type_.unit)).cast(type_)
    raise ValueError(f"text does not convert to {type_}")
