"""Works out from the top of a CSV file how it is delimited, and where its table starts."""

from __future__ import annotations

import re
import sys
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import islice, pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from .values import MISSING

if TYPE_CHECKING:
    from .stream import Text

_SAMPLE_ROWS = 200
_MOST_STEPS_BACK = 100
# A possessive repeat matches the same here, but keeps no state for each turn. It is sound from this version on.
_ALL = "*+" if sys.version_info >= (3, 11, 5) else "*"
_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|\.\d+)([eE][+-]?\d+)?")
_SAY = "Pass format_options={'header': False} if it is data, or {'header': True} if these are the names."
_ROW_NAMES = (
    "the header has one name fewer than the rows have values. If they start with row names, as R writes them, pass "
    "format_options={'row_names': True}; otherwise set ['header'] and name every column in ['column_names']."
)


class CsvRow(NamedTuple):
    start: int
    stop: int
    cells: list[str]

    @property
    def used(self) -> int:
        """How far across the row has text."""
        return next((index for index in range(len(self.cells), 0, -1) if self.cells[index - 1].strip()), 0)


class Dialect:
    """Finds where rows end. It is stricter than Arrow's parser, which accepts a quote that is never closed."""

    def __init__(self, delimiter: str, quote: str | None, escape: str | None, skip_spaces: bool) -> None:
        self.delimiter, self.quote, self.escape, self.skip_spaces = delimiter, quote, escape, skip_spaces
        self._borders = np.zeros(256, np.bool_)
        self._borders[list(f"{delimiter}{quote or ''}\r\n".encode())] = True
        d, q, e = (re.escape(character or "") for character in (delimiter, quote, escape))
        pair = f"|{e}." if escape else ""
        plain = rf"[^{d}\r\n{e}]*" + (rf"(?:{e}.[^{d}\r\n{e}]*)*" if escape else "")
        inside = f"[^{q}{e}]*(?:(?:{q}{q}{pair})[^{q}{e}]*){_ALL}"
        # A lookahead never backtracks, which in a long, unclosed value would be slow.
        quoted = f"{q}(?=(?P<inside>{inside}))(?P=inside){q}" if quote else "(?!)"
        cell = f"{quoted}|(?!{q}){plain}" if quote else plain
        self._cell = _compile(rf"{' *(?! )' if skip_spaces else ''}({cell})(?P<end>{d}|\r\n|\n|\r)")
        self._padding = _compile(rf"((?:{cell})(?:{d}|\r\n|\n|\r)) *")
        # Text that ends in a quote or an escape may yet go on well.
        self._unclosed = _compile(rf" *{q}(?=({inside}))\1[{q}{e}]?\Z" if quote else "(?!)")
        # Leaps from quote to quote: one opens a cell only at the cell's start.
        run, before = rf"[^{q}{e}\r\n]*", rf"[^{d}\r\n{' ' if skip_spaces else ''}]"
        special = rf"(?<!{before}){quoted}(?=[{d}\r\n])|(?<={before}){q}" if quote else "(?!)"
        self._rows = _compile(rf"(?:{run}(?:(?:{special}{pair}){run}){_ALL}[\r\n]){_ALL}")

    def whole_rows(self, data: bytes) -> int:
        """The size of the complete, well-quoted rows that `data` starts with."""
        end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        if not any(character and character.encode() in data for character in (self.quote, self.escape)):
            return end
        if not (self.escape or self.skip_spaces) and (size := self._well_quoted_rows(data, end)):
            return size
        match = self._rows.match(data, 0, end)
        return match.end() if match else 0

    def _well_quoted_rows(self, data: bytes, end: int) -> int:
        """`whole_rows` without the slow pattern, where quotes open and close cells in turn. Otherwise 0."""
        text = np.frombuffer(data, np.uint8, end)
        quotes = np.flatnonzero(text == ord(self.quote or ""))
        # A doubled quote closes a cell and opens it again. What seems to precede the first byte is the last line end.
        before_opening, after_closing = text.take(quotes[0::2] - 1), text.take(quotes[1::2] + 1)
        if not (self._borders.take(before_opening).all() and self._borders.take(after_closing).all()):
            return 0
        for _ in range(_MOST_STEPS_BACK):
            count = int(np.searchsorted(quotes, end))
            if count % 2 == 0:
                return end
            opening = int(quotes[count - 1])  # The line ends inside this quote, so try the one before.
            line_feed = data.rfind(b"\n", 0, opening)
            end = max(line_feed, data.rfind(b"\r", line_feed + 1, opening)) + 1
        return 0

    def rows(self, data: bytes) -> Iterator[CsvRow]:
        """Slow: for the top of the file, and to locate an error."""
        start = position = 0
        cells = []
        while match := self._cell.match(data, position):
            cell, position = match[1].decode(errors="replace"), match.end()
            if self.quote and cell.startswith(self.quote):
                cell = cell[1:-1].replace(self.quote * 2, self.quote)
            cells.append(cell)
            if match["end"] != self.delimiter.encode():
                yield CsvRow(start, position, cells)
                start, cells = position, []

    def misquoted(self, data: bytes, position: int = 0) -> bool:
        """Whether the row at `position` has text after a closing quote, rather than being incomplete."""
        while match := self._cell.match(data, position):
            position = match.end()
        opens = bool(self.quote) and data[position:].lstrip(b" ").startswith((self.quote or "").encode())
        return opens and not self._unclosed.match(data, position)

    def unpadded(self, data: bytes) -> bytes:
        return self._padding.sub(rb"\1", data.lstrip(b" ")) if self.skip_spaces else data


def _compile(pattern: str) -> re.Pattern[bytes]:
    return re.compile(pattern.encode(), re.DOTALL)


def read_layout(text: Text, default: str, declared: Collection[str]) -> tuple[Dialect, list[str]]:
    """Consumes all that is above the first row of data. An unnamed column's name is empty."""
    options = text.options
    for _ in range(options.skip_rows or 0):
        text.skip_line()
        if text.ended and not text.data:
            break
    text.fill(1 << 16)
    delimiters = options.delimiter or default + ",;\t|".replace(default, "")
    if hint := re.match(rb'"?sep=([\t -~])"?[,;\t]*[\r\n]', text.data):  # Excel's way to name the delimiter.
        delimiters = options.delimiter or hint[1].decode()
        text.consume(hint.end())
    size = 1 << 16
    while True:
        complete = text.ended and size >= len(text.data)
        sample = text.data[:size] + (b"\n" if complete else b"")
        trials = [_trial(text, sample, delimiter) for delimiter in delimiters]
        dialect, rows = max(trials, key=lambda trial: _regularity(trial[1]))
        if complete or len(rows) > 8 or (rows and size >= 1 << 20) or _misquoted(dialect, sample):
            break
        if not sample.strip():
            text.consume(len(sample))
            text.fill(size)
            continue
        if size >= len(text.data):
            text.grow()
        size *= 4
    if not rows:
        return dialect, list(options.column_names or ())
    if dialect.delimiter != delimiters[0] and _is_one_column(trials[0][1], rows):
        _note_one_column(text, dialect.delimiter, rows)
        dialect, rows = trials[0]
    short_header = _lacks_a_name(rows)
    if options.skip_rows is None and not options.row_names and (titles := _title_rows(rows)):
        _note_title(text, rows, titles)
        rows = rows[titles:]
    names = [cell.strip() for cell in rows[0].cells]
    if options.row_names:
        names, header = ["", *names], True
    elif _lacks_a_name(rows) and options.header is not False:
        given = list(options.column_names or ())
        if len(given) != len(names) + 1 or not (options.header or given[1:] == names):
            raise text.error(_ROW_NAMES, rows[0].start)
        names, header = ["", *names], True
    else:
        header = _is_header(text, rows, short_header, declared) if options.header is None else options.header
    if options.column_names is not None and len(options.column_names) != len(names):
        problem = f"{len(names)} columns, but format_options['column_names'] has {len(options.column_names)}."
        raise text.error(problem, rows[0].start)
    text.consume(rows[0].stop if header else rows[0].start)
    return dialect, list(options.column_names or (names if header else (f"column_{i}" for i in range(len(names)))))


def _trial(text: Text, sample: bytes, delimiter: str) -> tuple[Dialect, list[CsvRow]]:
    options, spaces = text.options, text.options.skip_spaces
    if spaces is None:
        lines = [line for line in sample.splitlines()[:_SAMPLE_ROWS] if delimiter.encode() in line]
        unquoted = re.sub(b'"[^"]*"', b'"', b"\n".join(lines))
        mark = re.escape(delimiter.encode())
        spaces = bool(
            delimiter != " " and re.search(mark + b" ", unquoted) and not re.search(mark + b'[^ "\n]', unquoted)
        )
    quote = '"' if options.quote is None else options.quote
    dialect = Dialect(delimiter, quote if isinstance(quote, str) else None, options.escape, spaces)
    if options.quote is None and delimiter == "\t" and b"\t" in sample and _misquoted(dialect, sample):
        dialect = Dialect(delimiter, None, options.escape, spaces)  # Many TSV files quote nothing.
    return dialect, list(islice((row for row in dialect.rows(sample) if row.used), _SAMPLE_ROWS))


def _misquoted(dialect: Dialect, sample: bytes) -> bool:
    return dialect.misquoted(sample, dialect.whole_rows(sample))


def _regularity(rows: list[CsvRow]) -> tuple[float, int]:
    """The share of rows that have the commonest width above one, and that width."""
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    count, width = max(((count, width) for width, count in widths.items()), default=(0, 0))
    return (count / len(rows), width) if count and 3 * count >= len(rows) else (0, 0)


def _is_one_column(whole: list[CsvRow], split: list[CsvRow]) -> bool:
    """Given the rows by the suffix's delimiter and by another: whether the other one is only a character in values."""
    if not whole or any(len(row.cells) > 1 for row in whole) or len(split[0].cells) > 1:
        return False
    above = next(index for index, row in enumerate(split) if len(row.cells) > 1)
    table = split[above:]
    if table[0].start > split[above - 1].stop or split[0].cells[0].startswith("#"):  # set apart, as a title is
        return False
    return len(table) < max(2, above) or len({len(row.cells) for row in table}) > 1


def _note_one_column(text: Text, delimiter: str, split: list[CsvRow]) -> None:
    remedy = f"To split its rows at {delimiter!r}, pass format_options={{'delimiter': {delimiter!r}}}."
    text.note(f"it is now read as one column. {remedy}", "correction")
    if _regularity(split)[0] > 0.5:
        text.note(f"read as one column, since not all rows split alike. {remedy}", "doubt")


def _lacks_a_name(rows: list[CsvRow]) -> bool:
    """Whether every row has a value more than the first."""
    return {len(row.cells) for row in rows[1:]} == {len(rows[0].cells) + 1}


def _note_title(text: Text, rows: list[CsvRow], titles: int) -> None:
    """A single word above the table may also be the name of one column, in which case the table is misread."""
    others = ""
    if len(rows[0].cells) == 1 and rows[1].start == rows[0].stop:
        others = " If the first line names the only column, set ['delimiter'] to a character that the file lacks."
        if _lacks_a_name(rows):
            others += " If the rows start with row names, set ['row_names']."
    text.note(
        f"skipped what is above line {text.line_at(rows[titles].start)} as a title. "
        f"Set format_options['skip_rows'] to confirm or correct.{others}"
    )


def _title_rows(rows: list[CsvRow]) -> int:
    width = _regularity([row._replace(cells=row.cells[: row.used]) for row in rows])[1]
    for index, (row, following) in enumerate(pairwise([*rows, rows[-1]])):
        if row.used >= width:
            return index
        apart = following.start > row.stop or row.cells[0].startswith("#")
        # Headings over groups of columns leave gaps, and the names under them are all words.
        spans = 2 * sum(map(bool, row.cells)) <= width and all(c and not _NUMBER.fullmatch(c) for c in following.cells)
        if not (2 * row.used <= width or apart or spans):
            break
    return 0


def _is_header(text: Text, rows: list[CsvRow], under_short_header: bool, declared: Collection[str]) -> bool:
    first = [cell.strip() for cell in rows[0].cells]
    if (names := text.options.column_names) is not None and first == list(names):
        return True
    columns = zip(*(row.cells for row in rows[1:20]))
    tops = [top for top, cells in zip(first, columns) if top and all(_NUMBER.fullmatch(c.strip()) for c in cells)]
    tops = [top for top in tops if top not in MISSING]
    numeric = bool(tops) and all(_NUMBER.fullmatch(top) for top in tops)
    if names is not None:
        if tops and not numeric:
            raise text.error("this looks like a header. Set format_options['header'] to say.", rows[0].start)
        return False
    if not numeric:
        are_names = any(cell in declared for cell in first) or _counts_up(list(filter(_NUMBER.fullmatch, first)))
        if not are_names and (top := _like_the_values(rows)):
            raise text.error(f"the first row has {top!r}, which is like the values below it. {_SAY}", rows[0].start)
        return True
    if _counts_up(tops):
        text.note("took its first row, of numbers, as the header. Set format_options['header'] to confirm or correct.")
        return True
    if under_short_header:
        raise text.error(f"{_ROW_NAMES} If the line above is a title, set ['header'].", rows[0].start)
    raise text.error(
        f"the first row has numbers, such as {tops[0]}, where column names are expected. {_SAY}", rows[0].start
    )


def _counts_up(numbers: list[str]) -> bool:
    """As years do, or the 0, 1, 2 of an unnamed data frame."""
    if len(numbers) < 2 or not all(number.isdecimal() for number in numbers):
        return False
    in_steps = all(int(b) - int(a) == 1 for a, b in pairwise(numbers))
    return in_steps and (numbers[0] == "0" or 1800 < int(numbers[0]) < 2200)


def _like_the_values(rows: list[CsvRow]) -> str | None:
    """A cell of the first row that comes again below, but for its numbers: a label, a date or a file's name.

    None also if any cell is unlike a column whose values are all alike in that way.
    """
    first, found = rows[0].cells, None
    below = (row.cells for row in rows if row.cells != first)  # files that were joined repeat their header
    for top, cells in zip(map(str.strip, first), zip(*below)):
        if top in MISSING:
            continue
        shapes = Counter(_NUMBER.sub("0", cell) for cell in map(str.strip, cells) if cell not in MISSING)
        if shapes[_NUMBER.sub("0", top)] > 1:
            found = found or top
        elif len(shapes) == 1 and "0" in next(iter(shapes)):
            return None
    return found
