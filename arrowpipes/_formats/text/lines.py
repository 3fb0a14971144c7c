"""Plain text, with a row for each line."""

from __future__ import annotations

from collections.abc import Generator
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

from ..._arrow.memory import string_array

if TYPE_CHECKING:
    from .stream import Text


class Lines:
    schema = pa.schema({"text": pa.string()})
    revision = 0

    def __init__(self, text: Text) -> None:
        self._text = text

    def batches(self) -> Generator[pa.RecordBatch, None, None]:
        text = self._text
        while True:
            text.fill_piece(1)
            if not text.data:
                return
            size = self._whole_lines()
            if not size:
                text.grow()
                continue
            piece = text.data[:size].decode().replace("\r\n", "\n").replace("\r", "\n").removesuffix("\n")
            yield pa.record_batch([pc.split_pattern(string_array([piece]), "\n").values], schema=self.schema)
            text.consume(size)

    def _whole_lines(self) -> int:
        """The size of the lines that the text starts with, none of which is over the limit."""
        text = self._text
        window = text.data[: text.options.max_row_bytes + 1]
        if text.ended and len(text.data) <= text.options.max_row_bytes:
            return len(window)
        window = window.removesuffix(b"\r")  # Its line feed may follow.
        return max(window.rfind(b"\n"), window.rfind(b"\r")) + 1
