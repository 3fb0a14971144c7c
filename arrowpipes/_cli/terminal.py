"""All printing. Text from files passes through here, so that none of it acts on the terminal."""

from __future__ import annotations

import os
import textwrap
from collections.abc import Iterable, Sequence
from typing import TextIO

from tabulate import tabulate

ERASE_LINE = "\r\x1b[K"
_WIDEST = 60


class OutputClosed(BaseException):
    """Whoever read the output has left, as `head` does. Like Ctrl-C, it is no error."""


def printable(text: str) -> str:
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def show(lines: Iterable[str], stream: TextIO | None) -> None:
    if stream is not None:
        over_progress = ERASE_LINE * stream.isatty()
        write(over_progress + "".join(f"{printable(line)}\n" for line in lines), stream)


def write(text: str, stream: TextIO) -> None:
    encoding = stream.encoding or "utf-8"
    try:
        stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
        stream.flush()
    except OSError as error:
        with open(os.devnull, "wb") as nowhere:  # or Python would flush again at exit, and complain
            os.dup2(nowhere.fileno(), stream.fileno())
        if isinstance(error, BrokenPipeError):
            raise OutputClosed from None
        raise


def table(rows: Sequence[Sequence[str]], align: str = "left") -> list[str]:
    """Aligned lines. A very long cell goes on below."""
    cells = [[textwrap.fill(printable(cell), _WIDEST) for cell in row] for row in rows]
    return tabulate(cells, tablefmt="plain", stralign=align, disable_numparse=True).splitlines()


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def in_units(size: float) -> str:
    power = min(4, max(0, int(size).bit_length() - 1) // 10)
    return f"{size / 1024**power:,.1f} {'KMGT'[power - 1]}iB" if power else counted(int(size), "byte")
