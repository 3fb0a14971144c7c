"""Cuts JSON Lines, or any other run or array of objects, into pieces of whole objects."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from .stream import BLOCK, BadRow, Excerpt

if TYPE_CHECKING:
    from .stream import Text

#: Arrow's IPC format stops at 64.
MAX_DEPTH = 60
TOO_DEEP = f"this row is nested more than {MAX_DEPTH} levels deep, which Arrow cannot store."
#: Rows that each bring their own keys cost rows times keys, so only this many are parsed before fields are counted.
PIECE_ROWS = 2048
#: Older versions of Arrow crash on very deep nesting, so `json` looks at a line with more brackets than this.
_MOST_BRACKETS = 2000
_SPACE = " \t\r\n\xef\xbb\xbf"  # Files joined with `cat` have byte-order marks between their rows.
_LINE = re.compile(f"[^{_SPACE}](?:.*[^ \t\r\n])?".encode("latin-1"))
_NOT_AN_OBJECT = "each row must be a JSON object, {...}, on its own or in one array; found "
#: Only where an object ends is wanted, so numbers are not made.
_SKIMMER = json.JSONDecoder(parse_int=len, parse_float=len, strict=False)


class Objects(NamedTuple):
    """Where consecutive top-level objects lie in a text."""

    text: Excerpt
    starts: list[int]
    stops: list[int]
    #: Whether there are only line ends between them.
    are_lines: bool

    @property
    def size(self) -> int:
        return self.stops[-1] - self.starts[0]

    def as_lines(self) -> bytes:
        data = self.text.data
        if self.are_lines:
            return data[self.starts[0] : self.stops[-1]]
        return b"\n".join(map(data.__getitem__, map(slice, self.starts, self.stops)))


def split(text: Text, columns: Callable[[], int]) -> Iterator[Objects]:
    """Saved states count a copy's batches, which end where these pieces do."""
    _skip(text, _SPACE)
    if text.options.skips and _has_a_row_a_line(text.data):
        yield from _split_lines(text, columns)
        return
    in_array = text.data.startswith(b"[")
    text.consume(int(in_array))
    between = _SPACE + "," * in_array
    while _skip(text, between):
        if in_array and text.data.startswith(b"]"):
            text.consume(1)
            if _skip(text, _SPACE):
                raise text.error("there is more after the end of the JSON array.")
            return
        if not text.data.startswith(b"{"):
            raise text.error(f"{_NOT_AN_OBJECT}{text.data[:40].decode(errors='ignore')!r}.")
        text.fill_piece(columns())
        starts, stops = ([], []) if in_array else _lines(text.data)
        lines = len(starts)
        more_starts, more_stops = skimmed(text.data, stops[-1] if stops else 0, between)
        starts += more_starts
        stops += more_stops
        if not stops:
            _check_incomplete(text)
            text.grow()
            continue
        if len(text.data) > text.options.max_row_bytes:
            for start, stop in zip(starts, stops):
                text.check_row(stop - start, start)
        for first in range(0, len(starts), PIECE_ROWS):
            last = min(first + PIECE_ROWS, len(starts))
            yield Objects(text.excerpt(), starts[first:last], stops[first:last], last <= lines)
        text.consume(stops[-1] + text.data.startswith(b"\n", stops[-1]))  # Later, it would cost a copy of the text.
    if in_array:
        raise text.error("the JSON array is never closed, so the file is truncated.")


def _has_a_row_a_line(data: bytes) -> bool:
    """Only then can it be told where the row after a broken one begins."""
    starts, stops = skimmed(data)
    return not (re.match(rb"\[\s*[{\]]|{\s*\n", data) or (starts and b"\n" in data[: stops[0]]))


def _split_lines(text: Text, columns: Callable[[], int]) -> Iterator[Objects]:
    """Leaves out the lines that don't look like an object."""
    while _skip(text, _SPACE):
        text.fill_piece(columns())
        end = len(text.data) if text.ended else text.data.rfind(b"\n") + 1
        if not end:
            text.grow()
            continue
        starts, stops = [], []
        for found in _LINE.finditer(text.data, 0, end):
            line = found[0]
            text.check_row(len(line), found.start())
            may_be_deep = len(line) > _MOST_BRACKETS and line.count(b"{") + line.count(b"[") > _MOST_BRACKETS
            if line.startswith(b"{") and line.endswith(b"}") and (not may_be_deep or skimmed(line)[0]):
                starts.append(found.start())
                stops.append(found.end())
            else:
                shown = line[:40].decode(errors="replace")
                text.refuse(text.error(f"this is not a whole JSON object: {shown!r}.", found.start()))
        for first in range(0, len(starts), PIECE_ROWS):
            yield Objects(text.excerpt(), starts[first : first + PIECE_ROWS], stops[first : first + PIECE_ROWS], False)
        text.consume(end)


def _skip(text: Text, characters: str) -> bool:
    """Whether there is anything after them."""
    while True:
        text.fill(BLOCK)
        rest = re.search(f"[^{characters}]".encode("latin-1"), text.data)
        text.consume(rest.start() if rest else len(text.data))
        if rest or text.ended:
            return bool(rest)


def _lines(data: bytes) -> tuple[list[int], list[int]]:
    """The starts and stops of the first lines, as far as each is blank or looks like an object."""
    text = np.frombuffer(data, np.uint8)
    ends = np.flatnonzero(text == ord("\n"))
    starts = np.append(0, ends + 1)[:-1]
    stops = ends - (text[ends - 1] == ord("\r"))
    filled = starts < stops
    starts, stops = starts[filled], stops[filled]
    plain = (text[starts] == ord("{")) & (text[stops - 1] == ord("}"))
    if (stops - starts > _MOST_BRACKETS).any():
        brackets = np.flatnonzero((text == ord("{")) | (text == ord("[")))
        plain &= brackets.searchsorted(stops) - brackets.searchsorted(starts) <= _MOST_BRACKETS
    count = int(np.append(plain, False).argmin())
    return starts[:count].tolist(), stops[:count].tolist()


def skimmed(data: bytes, offset: int = 0, between: str = _SPACE) -> tuple[list[int], list[int]]:
    """The starts and stops of the objects from `offset` on, up to anything that is not a whole, valid one."""
    source = data.decode("latin-1")  # one character for each byte
    next_object = re.compile(f"[{between}]*(?={{)").match
    scan = _SKIMMER.scan_once  # type: ignore[attr-defined]
    starts, stops = [], []
    with suppress(ValueError, StopIteration, RecursionError):
        while found := next_object(source, offset):
            offset = scan(source, found.end())[1]
            starts.append(found.end())
            stops.append(offset)
    return starts, stops


def _check_incomplete(text: Text) -> None:
    """The first object has no end yet. Raise unless more text could give it one."""
    source = text.data.decode(errors="ignore")
    try:
        _SKIMMER.raw_decode(source)
    except RecursionError:
        raise text.error(TOO_DEEP) from None
    except json.JSONDecodeError as error:
        cut_short = error.msg.startswith("Unterminated") or error.pos >= len(source.rstrip()) - 12
        if text.ended or not cut_short:
            raise invalid(error, text, 0, " The file may be truncated." * cut_short) from None


def invalid(error: json.JSONDecodeError, text: Excerpt, offset: int, remark: str = "") -> BadRow:
    """The error for the object at `offset`."""
    near = error.doc[max(0, error.pos - 20) : error.pos + 20]
    problem = error.msg.removesuffix(" at").removesuffix(" starting")
    line = text.line_at(offset + len(error.doc[: error.pos].encode()))
    return text.error(f"invalid JSON: {problem}, near {near!r}, seen on line {line}.{remark}", offset)
