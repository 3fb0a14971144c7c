"""Chooses the type of a CSV column: the first of a list of readings that fits every value."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from ..._arrow.memory import string_array
from . import dates, values

if TYPE_CHECKING:
    from .options import Options

_EITHER_WAY = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"  # 1.234 is about one, or about a thousand.
_LOOKS_NUMERIC = r"^[^\pL\pN]{0,3}\pN+([.,'\pZ]\pN{3})*([.,]\pN+)?[^\pL\pN]{0,3}$"


class CellType(NamedTuple):
    type: pa.DataType
    #: None keeps the text.
    read: Callable[[pa.Array], pa.Array] | None
    #: The decimal point that it assumes, if that is a guess.
    point: str | None = None
    #: Gives what `read` would for cells that need no cleaning, and refuses any others.
    read_raw: Callable[[pa.Array], pa.Array] | None = None
    #: For dates that are not in ISO 8601.
    spelling: dates.Spelling | None = None


class Attempt(NamedTuple):
    """Cells that were typed before those above them, and what must still hold for the values to be right."""

    assumed: CellType | str | None
    values: pa.Array


TEXT = CellType(pa.string(), None)
EMPTY = CellType(pa.null(), lambda strings: pa.nulls(len(strings)))


def readings(options: Options, delimiter: str) -> list[CellType]:
    def numbers(type_: pa.DataType, point: str, thousands: str | None, assumed: str | None = None) -> CellType:
        read = partial(values.number, type_=type_, point=point, thousands=thousands, guess=True)
        read_raw = partial(values.plain_number, type_=type_, guess=True) if point == "." and not thousands else None
        return CellType(type_, read, assumed, read_raw)

    point = options.decimal_point or "."
    # Beside other delimiters, 3,14 is as likely a list of two labels.
    open_question = options.decimal_point is None and delimiter == ";"
    booleans = partial(values.boolean, true=[*options.true_values], false=[*options.false_values])
    words = string_array([*options.true_values, *options.false_values])
    found = [
        EMPTY,
        CellType(pa.bool_(), booleans, read_raw=booleans if values.cleaned(words, options).equals(words) else None),
        numbers(pa.int64(), point, options.thousands),
        numbers(pa.uint64(), point, options.thousands),
        numbers(pa.float64(), point, options.thousands, "." if open_question else None),
    ]
    if open_question:
        found.append(numbers(pa.float64(), ",", ".", ","))
    for type_ in [pa.date32(), *(pa.timestamp(unit, zone) for zone in (None, "UTC") for unit in ("us", "ns"))]:
        moments = partial(values.moment, type_=type_, options=options)
        found.append(CellType(type_, moments, read_raw=None if options.date_formats else moments))
    for spelling in () if options.date_formats else dates.SPELLINGS:
        if None in (options.day_first, spelling.day_first) or options.day_first == spelling.day_first:
            for type_ in pa.date32(), pa.timestamp("us"):
                found.append(CellType(type_, partial(dates.read, spelling=spelling, type_=type_), spelling=spelling))
    return [*found, TEXT]


class CsvColumn:
    """It only ever moves down the list, so the passes over a file come to an end."""

    def __init__(self, candidates: list[CellType], options: Options) -> None:
        self._remaining, self._options = iter(candidates), options
        self.reading = next(self._remaining)
        #: Whether some value shows that the reading's decimal point is one.
        self.proven = False
        #: Whether some value has a mark that may as well stand for thousands.
        self.either_way = False
        #: Whether the reading's dates could all be read with day and month the other way round.
        self.either_order = False
        #: The value that made text of what looks like numbers.
        self.obstacle: str | None = None
        self._marked = False  # No values so far, but words such as NA.

    def attempt(self, strings: pa.Array) -> Attempt | None:
        """The cells in the reading so far, if they fit it. It changes nothing, so any thread may call it."""
        reading = self.reading
        if reading.read is None or reading is EMPTY:
            return None
        if reading.read_raw:
            with suppress(ValueError):
                return Attempt(reading, reading.read_raw(strings))
        with suppress(ValueError):
            return Attempt(reading, reading.read(values.cleaned(strings, self._options)))
        return None

    def read(self, strings: pa.Array, attempt: Attempt | None) -> pa.Array:
        if self.reading is TEXT:
            return strings
        in_doubt = self.either_order or (self.reading.point and not self.proven)
        if attempt and attempt.assumed is self.reading and not in_doubt:
            return attempt.values
        clean, before = values.cleaned(strings, self._options), self.reading.type
        while self.reading.read is not None:
            if self.reading is not EMPTY or clean.null_count == len(clean):
                try:
                    self.reading.read(clean[:16])  # Most wrong readings fail here, cheaply.
                    result = self.reading.read(clean)
                except ValueError:
                    pass
                else:
                    if self.reading.point and not self.proven:
                        unclear = pc.match_substring_regex(clean, _EITHER_WAY)
                        self.either_way |= unclear.true_count > 0
                        self.proven = values.any_match(clean.filter(pc.invert(unclear)), f"[{self.reading.point}]")
                    if self.either_order and self.reading.spelling:
                        self.either_order = not dates.shows_order(clean, self.reading.spelling)
                    self._marked |= self.reading is EMPTY and values.any_match(strings, r"\S")
                    return result
            self.reading, self.proven = next(self._remaining), False
            has_rival = self.reading.spelling is not None and self.reading.spelling.day_first is not None
            self.either_order = has_rival and self._options.day_first is None
        self.obstacle = self._odd_number(clean, pa.types.is_integer(before) or pa.types.is_floating(before))
        return strings

    def _odd_number(self, clean: pa.Array, numeric_so_far: bool) -> str | None:
        """If the column is mostly numbers to the eye, a value that keeps it from being read so."""
        sample = clean.drop_null()
        head = sample[:1000]
        if not numeric_so_far and 2 * pc.match_substring_regex(head, _LOOKS_NUMERIC).true_count < len(head):
            return None
        odd = sample.filter(pc.invert(pc.match_substring_regex(sample, r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$")))
        return odd[0].as_py()[:40] if len(odd) else None

    def settle(self, points: set[str | None]) -> bool:
        """At the end of the file, given its proven decimal points, fall back to text if in doubt. Whether it did."""
        point = self.reading.point
        agreed = points == {point} or (point == "." and not points)
        doubtful = self._marked if self.reading is EMPTY else bool(point) and not (self.proven or agreed)
        if doubtful or self.either_order:
            self.reading, self.either_order = TEXT, False
            return True
        return False
