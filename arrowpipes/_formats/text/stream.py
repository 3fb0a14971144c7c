"""A file's text as UTF-8, a bounded piece at a time."""

from __future__ import annotations

import codecs
import contextlib
import re
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from ..._util import budgets
from ..._util.extras import require
from ..._util.failing import listed
from ..._util.threads import Pool, cpu_budget
from ..._util.work_ahead import Job, Limits, work_ahead
from ..detect import impostor
from .archives import unpacked
from .notes import Kind, Note

if TYPE_CHECKING:
    from ..._storage.store import File
    from .options import Options

T = TypeVar("T")
BLOCK = 1 << 20
#: One thread cuts the text and writes the copy, and can't feed more than these.
_MOST_THREADS = 8
#: A file's copy tells of so many skipped rows, and only counts the others.
_MOST_PLACES = 10_000
_ENCODINGS = ["cp1252", "utf_16", "utf_16_le", "utf_16_be", "utf_32"]


def piece_bytes(columns: int) -> int:
    """Work is per column and piece, so a wide table needs larger pieces."""
    return min(max(BLOCK, 8192 * columns), 32 * BLOCK)


def parsed_ahead(
    pieces: Iterator[Any], parse: Callable[[Any], T], may_go_ahead: Callable[[], bool] = lambda: True
) -> Generator[T, None, None]:
    """The first piece goes alone, since it teaches the types that the work on the others uses."""
    threads = min(_MOST_THREADS, cpu_budget())
    pool = Pool(threads if threads > 1 else 0)
    jobs = (
        Job(partial(parse, piece), piece.size, alone=number == 0 or not may_go_ahead())
        for number, piece in enumerate(pieces)
    )
    try:
        yield from work_ahead(jobs, pool, Limits(budgets.AHEAD_WHOLE, 3 * pool.size))
    finally:
        pool.close()
        pool.join()


def occurrences(character: bytes, data: bytes, stop: int | None = None) -> int:
    """Ten times as fast as `bytes.count`."""
    return int(np.count_nonzero(np.frombuffer(data, np.uint8)[:stop] == ord(character)))


class BadRow(ValueError):
    #: The text around it.
    text: Excerpt
    line: int


@dataclass
class Excerpt:
    """Some of a file's text, which starts on line `line`."""

    file: File
    data: bytes = b""
    line: int = 1
    #: Whether it reaches the end of a file that lacks its last line break.
    cut_short: bool = False

    def line_at(self, offset: int) -> int:
        return self.line + occurrences(b"\n" if b"\n" in self.data else b"\r", self.data, offset)

    def error(self, problem: str, offset: int = 0) -> BadRow:
        line = self.line_at(offset)
        error = BadRow(f"{self.file.name}, line {line}: {problem}")
        error.text = self
        error.line = line
        return error


class Text(Excerpt):
    """`data` holds the unconsumed text."""

    def __init__(self, file: File, options: Options) -> None:
        super().__init__(file)
        self.options = options
        self.notes: dict[Note, None] = {}

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        self.data, self.line = b"", 1
        self.ended = self.cut_short = False
        self._skipped_count = 0
        self._skipped: list[tuple[int, str]] = []
        with self.file.open([(0, self.file.size)]) as stream:
            self._blocks = self._decoded(unpacked(stream, self.file.name, BLOCK, self.options.max_decompressed_bytes))
            yield

    def excerpt(self) -> Excerpt:
        """The unconsumed text, as it stays when more is read."""
        return Excerpt(self.file, self.data, self.line, self.cut_short)

    def fill(self, size: int) -> None:
        """Read on until `data` has `size` bytes, or the file ends."""
        blocks, held = [self.data], len(self.data)
        try:
            while held < size and not self.ended:
                block = next(self._blocks, None)
                self.ended = block is None
                blocks.append(block or b"")
                held += len(blocks[-1])
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):
                blocks.append(error.object[: error.start])
            line = self.line + sum(block.count(b"\n") for block in blocks)
            raise ValueError(
                f"{self.file.name}, line {line}: this is not {self._encoding} text. The file is damaged, or needs "
                "format_options={'encoding': ...}, such as 'cp1252', 'cp1251' or 'shift_jis'."
            ) from error
        self.data = b"".join(blocks)

    def fill_piece(self, columns: int) -> None:
        self.fill(piece_bytes(columns))

    def grow(self) -> None:
        """Read on, as `data` holds no whole row. Doubling keeps the time for a long row linear."""
        self.check_row(len(self.data))
        self.fill(min(2 * len(self.data), self.options.max_row_bytes) + 1)

    def check_row(self, size: int, offset: int = 0) -> None:
        if size > self.options.max_row_bytes:
            raise self.error(
                f"this row is longer than {self.options.max_row_bytes:,} bytes, or a quote or bracket in it is never "
                "closed. If it is that long, raise format_options['max_row_bytes'].",
                offset,
            )

    def consume(self, size: int) -> None:
        self.line = self.line_at(size)
        self.data = self.data[size:]

    def skip_line(self) -> None:
        while not (end := re.search(rb"\r?\n|\r(?=[^\n])", self.data)) and not self.ended:
            self.grow()
        self.consume(end.end() if end else len(self.data))

    def note(self, message: str, kind: Kind = "guess", column: str | None = None) -> None:
        self.notes[Note(f"{self.file.name}: {message}", kind, column)] = None

    def refuse(self, error: BadRow) -> None:
        """For a row that can be left out. Raises, unless such rows are to be skipped."""
        if not self.options.skips:
            raise error from None
        self._skipped_count += 1
        if len(self._skipped) < _MOST_PLACES:
            self._skipped.append((error.line, str(error)))

    def skipped_notes(self) -> list[Note]:
        if not self._skipped:
            return []
        lines, problems = zip(*sorted(self._skipped))
        summary = f"{self.file.name}: skipped {self._skipped_count:,} bad row(s), at line {listed([*map(str, lines)])}."
        notes = [Note(f"{summary} The first is {problems[0]}", "doubt", None)]
        notes.append(Note(str(self._skipped_count), "skipped count", None))
        return notes + [Note(problem, "skipped", None) for problem in problems]

    def _decoded(self, blocks: Iterator[bytes]) -> Iterator[bytes]:
        start = next(blocks, b"")
        if wrong := impostor(self.file, start):
            raise wrong
        self._encoding = self.options.encoding or self._detected(start)
        errors = "surrogateescape" if self.options.skips else "strict"  # a bad byte then fails its row only
        decode = codecs.getincrementaldecoder(self._encoding)(errors).decode
        yield decode(start).lstrip("\ufeff").encode(errors=errors)
        is_undecided = not self.options.encoding and self._encoding == "utf-8" and start.isascii()
        for block in blocks:
            if is_undecided and not block.isascii():  # Windows-1252 reads what came before as UTF-8 did
                is_undecided = False
                self._encoding = self._guessed(block, ["cp1252"]) if _may_be_other(block) else "utf-8"
                decode = codecs.getincrementaldecoder(self._encoding)(errors).decode
            yield decode(block).encode(errors=errors)
        yield decode(b"", True).encode(errors=errors)

    def _detected(self, start: bytes) -> str:
        """Valid UTF-8 is not put to the library, which takes it for Windows-1252 if it ends inside a character."""
        if b"\0" not in start[:4] and not _may_be_other(start):
            return "utf-8"
        return self._guessed(start, _ENCODINGS)

    def _guessed(self, text: bytes, encodings: list[str]) -> str:
        library = require("charset_normalizer", "text", f"Without format_options['encoding'], {self.file.name}")
        match = library.from_bytes(text, cp_isolation=encodings, preemptive_behaviour=False).best()
        if match is None:
            return "utf-8"
        if not match.bom:
            self.note(f"not UTF-8, so read as {match.encoding}. Set format_options['encoding'] to confirm or correct.")
        return match.encoding


def _may_be_other(start: bytes) -> bool:
    """After good UTF-8, a bad byte is damage rather than another encoding."""
    try:
        codecs.utf_8_decode(start)
    except UnicodeDecodeError as error:
        return start[: error.start].isascii()
    return False
