"""CSV and TSV: Arrow splits whole rows into strings, which are then typed."""

from __future__ import annotations

from codecs import BOM_UTF8, utf_8_decode
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from functools import partial, reduce
from itertools import compress
from typing import TYPE_CHECKING, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ..._util.failing import sifted
from . import values
from .csv_layout import read_layout
from .csv_types import Attempt, CsvColumn, readings
from .json_types import fit, from_cells
from .notes import ORDERS, TOTAL_NOTE, Note
from .stream import BadRow, Excerpt, occurrences, parsed_ahead

if TYPE_CHECKING:
    from .stream import Text

_TOTALS = ["total", "totals", "grand total"]
_QUOTING = "If quotes are ordinary characters here, pass format_options={'quote': False}"


class StrayQuote(Exception):
    """A TSV file's rows are broken by its quotes, and whole without them."""

    def __init__(self, line: int) -> None:
        self.line = line


class _WholeRows(NamedTuple):
    """The first `size` bytes of `text` are whole rows."""

    text: Excerpt
    size: int


class _Cells(NamedTuple):
    strings: list[pa.Array]
    #: Which of the piece's rows these are, if some may have been blank, or totals.
    kept: pa.Array | None
    attempts: list[Attempt | None]
    #: For the rows that were left out, as they have too few values or too many.
    misfits: list[BadRow]
    had_blank_rows: bool


class CsvRows:
    """Each call of `batches` is a pass over the file. `revision` changes whenever earlier batches became wrong."""

    def __init__(self, text: Text, format: str, declared: dict[str, pa.DataType]) -> None:
        self._text, self._options, self._declared = text, text.options, declared
        self._delimiter = "\t" if format == "tsv" else ","
        self._columns: dict[str, CsvColumn] = {}
        self._point = self._options.decimal_point
        self.schema = pa.schema([])
        self.revision = 0

    def batches(self) -> Generator[pa.RecordBatch, None, None]:
        text = self._text
        self._dialect, header = read_layout(text, self._delimiter, self._declared)
        self._names = self._distinct(header)
        self._unnamed = {name for name, given in zip(self._names, header) if not given}
        if header and (unknown := [name for name in self._options.column_types if name not in self._names]):
            raise ValueError(f"{text.file.name} lacks {unknown} of format_options['column_types']: {self._names}.")
        candidates = readings(self._options, self._dialect.delimiter)
        self._columns = {
            name: self._columns.get(name) or CsvColumn(candidates, self._options)
            for name in self._names
            if name not in self._declared
        }
        self._update_schema()
        last = None
        with closing(self._cells()) as pieces:
            for piece, cells in pieces:
                first_column = cells.strings[0]
                last = first_column[-1].as_py() if len(first_column) else last
                yield self._typed(piece, cells)
        if last and last.strip(" :").lower() in _TOTALS:
            if self._options.keep_totals is None and len(self._names) > 1:
                raise ValueError(
                    f"The last row of {text.file.name} starts with {last!r}, so it may be a sum of the others. To "
                    "leave out all rows that start so, pass format_options={'keep_totals': False}. To read them as "
                    "data, or to go on from a state that did, pass {'keep_totals': True}."
                )
            text.note(f"{TOTAL_NOTE} {last!r}, and is read as data like the others.")
        self._settle()

    def _cells(self) -> Generator[tuple[_WholeRows, _Cells], None, None]:
        quotes_in_doubt = self._dialect.delimiter == "\t" and self._dialect.quote and self._options.quote is None
        may_merge = quotes_in_doubt
        try:
            with closing(parsed_ahead(self._pieces(), self._parse)) as parsed:
                for piece, cells in parsed:
                    for misfit in cells.misfits:
                        self._text.refuse(misfit)
                    if cells.had_blank_rows:
                        self._text.note(
                            "left out rows of delimiters only. format_options['keep_blank_rows'] keeps them as nulls."
                        )
                    if may_merge and occurrences(b"\n", piece.text.data, piece.size) > len(cells.strings[0]):
                        may_merge = not self._shows_quoting(piece, cells.strings)
                    yield piece, cells
        except BadRow as error:
            text = error.text
            if quotes_in_doubt and not text.cut_short and b'"' in text.data and self._lines_are_rows(text.data):
                raise StrayQuote(text.line_at(text.data.index(b'"'))) from None
            raise

    def _lines_are_rows(self, data: bytes) -> bool:
        """Whether each whole line has a value for each column."""
        lines = data[: data.rfind(b"\n") + 1].splitlines()
        return bool(lines) and all(line.count(b"\t") == len(self._names) - 1 for line in lines if line.strip())

    def _shows_quoting(self, piece: _WholeRows, strings: list[pa.Array]) -> bool:
        """Whether a row of several lines is whole only with its quotes. If none is, such rows are refused.

        Many TSV files quote nothing, and then a quote that opens a sentence joins lines which are rows.
        """
        if not any(pc.match_substring(column, "\n").true_count for column in strings):
            return False
        data = piece.text.data[: piece.size]
        merged = []
        for row in self._dialect.rows(data):
            source = data[row.start : row.stop]
            if len(source.splitlines()) == 1:
                continue
            if self._lines_are_rows(source):
                merged.append(row.start)
            elif len(row.cells) == len(self._names):
                return True
        if merged:
            raise ValueError(
                f"{self._text.file.name}: a quote joins line {piece.text.line_at(merged[0])} and the next into one "
                f"row, though each looks like a row. {_QUOTING}; otherwise {{'quote': '\"'}}."
            )
        return False

    def _settle(self) -> None:
        """Decide what needs the whole file."""
        text = self._text
        points = {column.reading.point for column in self._columns.values() if column.proven}
        if points == {","} and self._point is None and self._declared:
            self._point = ","
            self.revision += 1
        for name, column in self._columns.items():
            if column.obstacle:
                text.note(
                    f"column {name!r} looks numeric but stays text, because of {column.obstacle!r}. Declare its type "
                    "in schema=, or set format_options['null_values'], ['decimal_point'] or ['thousands'].",
                    column=name,
                )
            numeric = column.reading.point is not None
            if column.settle(points):
                self.revision += 1
                if numeric:
                    text.note(
                        f"column {name!r} stays text: its numbers may have decimals or thousands, as in 1.234 and "
                        "1,234. Set format_options['decimal_point'] or ['thousands'].",
                        column=name,
                    )
            elif numeric and column.either_way and not points:
                text.note(
                    f"column {name!r} is read with decimal points, but its numbers may have thousands, as in 1.234 "
                    "for 1234. Set format_options['decimal_point'] to confirm, or ['thousands'] to correct.",
                    "doubt",
                    name,
                )
            if spelling := column.reading.spelling:
                remedy = f"format_options={{'column_types': {{{name!r}: 'string'}}}}"
                text.note(f"column {name!r} is now read as dates. To keep its text, pass {remedy}.", "correction")
                text.notes[Note(ORDERS[spelling.day_first], "dates", name)] = None
        self._update_schema()

    def _distinct(self, header: list[str]) -> list[str]:
        names: dict[str, None] = {}
        given = set(header)
        for index, cell in enumerate(header):
            name = cell
            while not name or name in names or (name != cell and name in given):
                name = f"{name or 'column'}_{index}"
            if cell and name != cell:
                self._text.note(f"the repeated column {cell!r} is named {name!r}. See format_options['column_names'].")
            names[name] = None
        return list(names)

    def _update_schema(self) -> None:
        types = self._declared | {name: column.reading.type for name, column in self._columns.items()}
        # A delimiter at the end of each line makes a column with neither name nor values.
        self.schema = pa.schema(
            (name, types[name]) for name in self._names if name not in self._unnamed or types[name] != pa.null()
        )

    def _pieces(self) -> Iterator[_WholeRows]:
        text, dialect = self._text, self._dialect
        while True:
            text.fill_piece(len(self._names))
            if text.ended and text.data[-1:] not in b"\r\n":
                text.data += b"\n"
                text.cut_short = True
            if not text.data:
                return
            window = text.data[: self._options.max_row_bytes + 1]  # No row within it can be over the limit.
            if len(window) < len(text.data) or not text.ended:
                window = window.removesuffix(b"\r")  # Its line feed may follow.
            sound = _sound_start(window) if self._options.skips else window
            if size := dialect.whole_rows(sound):
                if self._names:
                    yield _WholeRows(text.excerpt(), size)
                text.consume(size)
            elif dialect.misquoted(text.data):
                self._refuse_line(
                    f"a quoted value has text after its closing quote, or lacks one. {_QUOTING}; "
                    "if they are escaped with a backslash, {'escape': '\\\\'}."
                )
            elif len(sound) < len(window):
                self._refuse_line("it has bytes that are not text. See format_options['encoding'].")
            elif self._options.skips and len(text.data) > self._options.max_row_bytes and b"\n" in window:
                self._refuse_line(f"a quote is not closed within format_options['max_row_bytes']. {_QUOTING}.")
            elif text.ended:
                text.check_row(len(text.data))
                self._refuse_line(f"a quote is never closed, so the file may be truncated. {_QUOTING}.")
            else:
                text.grow()

    def _refuse_line(self, problem: str) -> None:
        """Where the row ends can't be told, so the next line is taken to begin one."""
        self._text.refuse(self._text.error(problem))
        self._text.skip_line()

    def _parse(self, piece: _WholeRows) -> tuple[_WholeRows, _Cells]:
        """Runs on any thread, before earlier pieces have been typed, so it changes nothing."""
        strings, misfits = self._split(piece)
        kept = None
        if not self._options.keep_blank_rows and all(column.null_count for column in strings):
            kept = reduce(pc.or_, (column.is_valid() for column in strings))
        had_blank_rows = kept is not None and kept.false_count > 0
        if self._options.keep_totals is False:
            is_data = pc.invert(pc.is_in(pc.utf8_lower(pc.utf8_trim(strings[0], " :")), pa.array(_TOTALS)))
            kept = is_data if kept is None else pc.and_(kept, is_data)
        if kept is not None:
            strings = [column.filter(kept) for column in strings]
        if self._options.null_values:
            strings = [values.without(column, list(self._options.null_values)) for column in strings]
        attempts = [self._attempt(name, column) for name, column in zip(self._names, strings)]
        return piece, _Cells(strings, kept, attempts, misfits, had_blank_rows)

    def _attempt(self, name: str, strings: pa.Array) -> Attempt | None:
        if column := self._columns.get(name):
            return column.attempt(strings)
        point = self._point
        if not _is_nested(self._declared[name]):  # Fitting a struct may leave a note.
            with suppress(ValueError):
                return Attempt(point, self._fitted(name, strings, point))
        return None

    def _split(self, piece: _WholeRows) -> tuple[list[pa.Array], list[BadRow]]:
        dialect, keep_blank = self._dialect, self._options.keep_blank_rows
        data = pa.py_buffer(piece.text.data)[: piece.size]
        if dialect.skip_spaces or piece.text.data.startswith(BOM_UTF8):
            # Arrow drops a byte-order mark at the start of what it is given, so give it one to drop.
            data = pa.py_buffer(BOM_UTF8 + dialect.unpadded(data.to_pybytes()))
        filler = f' \t"{dialect.delimiter}\x1a'
        skipped = []

        def on_misfit(row: pyarrow.csv.InvalidRow) -> str:
            if not row.text.strip(filler):
                return "skip"
            skipped.append(row)
            return "skip" if self._options.skips else "error"

        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(data),
                pyarrow.csv.ReadOptions(column_names=self._names, use_threads=False, block_size=len(data) + 4),
                pyarrow.csv.ParseOptions(
                    delimiter=dialect.delimiter,
                    quote_char=dialect.quote or False,
                    escape_char=dialect.escape or False,
                    newlines_in_values=True,
                    ignore_empty_lines=not keep_blank,
                    invalid_row_handler=on_misfit,
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(self._names, pa.string()),
                    check_utf8=False,
                    null_values=[""],
                    strings_can_be_null=True,
                    quoted_strings_can_be_null=False,
                ),
            )
        except pa.ArrowInvalid as error:
            raise next(self._misfits(piece), piece.text.error(f"in the rows from here on, {error}")) from None
        return values.single_arrays(table), list(self._misfits(piece)) if skipped else []

    def _misfits(self, piece: _WholeRows) -> Iterator[BadRow]:
        source = piece.text.data[: piece.size]
        for row in self._dialect.rows(source):
            if row.used and len(row.cells) != len(self._names):
                yield piece.text.error(
                    f"{len(row.cells)} value(s) in a table of {len(self._names)} columns, split at "
                    f"{self._dialect.delimiter!r}: {source[row.start : row.stop].decode().strip()[:80]!r}. Mend the "
                    "row, or check format_options['delimiter'], ['quote'] and ['skip_rows'].",
                    row.start,
                )

    def _typed(self, piece: _WholeRows, cells: _Cells) -> pa.RecordBatch:
        arrays, revision = {}, self.revision
        cells = self._as_declared(piece, cells)
        for name, strings, attempt in zip(self._names, cells.strings, cells.attempts):
            if column := self._columns.get(name):
                before = column.reading
                arrays[name] = column.read(strings, attempt)
                self.revision += column.reading is not before
            elif attempt and attempt.assumed == self._point:
                arrays[name] = attempt.values
            else:
                arrays[name] = self._fitted(name, strings, self._point)
        if self.revision != revision:
            self._update_schema()
        return pa.record_batch([arrays[name] for name in self.schema.names], schema=self.schema)

    def _learn_point(self, name: str, strings: pa.Array) -> None:
        open_question = _has_point(self._declared[name]) and self._point is None and self._dialect.delimiter == ";"
        if open_question and values.any_match(strings, r",(\d{1,2}|\d{4,})$|^-?0,"):
            self._point = ","
            self.revision += 1

    def _fitted(self, name: str, strings: pa.Array, point: str | None) -> pa.Array:
        type_ = self._declared[name]
        if _is_nested(type_):
            strings = from_cells(values.cleaned(strings, self._options), type_, name)
        return fit(
            strings, type_, name, self._text, (point or ".") if _has_point(type_) else self._options.decimal_point
        )

    def _as_declared(self, piece: _WholeRows, cells: _Cells) -> _Cells:
        """With an attempt for each declared column. Where one doesn't fit, without the rows that are to blame."""
        problems: dict[int, str] = {}
        attempts = list(cells.attempts)
        for at, (name, strings, attempt) in enumerate(zip(self._names, cells.strings, cells.attempts)):
            if name in self._declared:
                self._learn_point(name, strings)
            if name in self._declared and not (attempt and attempt.assumed == self._point):
                for span, result in sifted(partial(self._fitted_part, name, strings), 0, len(strings), ValueError):
                    if not isinstance(result, Exception):
                        attempts[at] = Attempt(self._point, result)
                        continue
                    problems.setdefault(span.start, str(result))
                    if not self._options.skips:
                        break
        if not problems:
            return cells._replace(attempts=attempts)
        starts = self._row_starts(piece, cells.kept)
        for row, problem in sorted(problems.items()):
            self._text.refuse(piece.text.error(problem, starts[row] if row < len(starts) else 0))
        sound = pa.array([row not in problems for row in range(len(cells.strings[0]))])
        return cells._replace(strings=[each.filter(sound) for each in cells.strings], attempts=[None] * len(attempts))

    def _fitted_part(self, name: str, strings: pa.Array, start: int, stop: int) -> pa.Array:
        return self._fitted(name, strings[start:stop], self._point)

    def _row_starts(self, piece: _WholeRows, kept: pa.Array | None) -> list[int]:
        data, keep_blank = piece.text.data[: piece.size], self._options.keep_blank_rows
        starts = [
            row.start
            for row in self._dialect.rows(data)
            if (len(row.cells) == len(self._names) if data[row.start] not in b"\r\n" else keep_blank)
        ]
        return starts if kept is None else list(compress(starts, kept.to_pylist()))


def _sound_start(data: bytes) -> bytes:
    """Up to its first byte that is not UTF-8."""
    try:
        utf_8_decode(data)
    except UnicodeDecodeError as error:
        return data[: error.start]
    return data


def _is_nested(type_: pa.DataType) -> bool:
    return pa.types.is_nested(getattr(type_, "storage_type", type_))


def _has_point(type_: pa.DataType) -> bool:
    return pa.types.is_floating(type_) or pa.types.is_decimal(type_)
