"""What decoding a column chunk takes, from its own pages. Only memory depends on it, never order."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from ..._storage.store import File
from ..._util import budgets
from ..entry import MAX_EXPANSION, BadFile
from . import excerpts
from .footer import UNCOMPRESSED, ColumnChunk
from .pages import (
    DATA,
    DELTA_BINARY_PACKED,
    DELTA_BYTE_ARRAY,
    DICTIONARY,
    INDEXED,
    PLAIN,
    Page,
    header_of,
    pages_of,
    read_exactly,
    unless_unusual,
)
from .sizes import WIDTHS

_SMALL_BYTES = 1 << 20


def weigh(file: File, chunk: ColumnChunk) -> Weight:
    if "weight" not in chunk.known and _needs_walk(file, chunk):
        with unless_unusual(), file.open() as handle:
            chunk.known["weight"] = Weight(file, chunk, handle)
    return chunk.known.get("weight") or chunk.known.setdefault("weight", Weight(file, chunk, None))


def _needs_walk(file: File, chunk: ColumnChunk) -> bool:
    """Small chunks can be large once decoded only if their strings share bytes. Remotely, a header is a request."""
    if chunk.size <= _SMALL_BYTES and DELTA_BYTE_ARRAY in chunk.encodings:
        return True
    if not file.store.local:
        return False
    indexed = chunk.leaf.physical == "BYTE_ARRAY" and bool(chunk.encodings & INDEXED)
    return chunk.size > _SMALL_BYTES or (indexed and chunk.size * chunk.values > budgets.LARGEST_ROW)


class Weight:
    """Without a handle to read headers by, it takes the chunk for one page."""

    def __init__(self, file: File, chunk: ColumnChunk, handle: pa.NativeFile | None) -> None:
        name = ".".join(chunk.leaf.path)
        if handle is None:
            pages = [Page(chunk.start, chunk.start, chunk.stop, DATA, chunk.size, chunk.values, PLAIN, None)]
        else:
            pages = pages_of(file, chunk, handle)
            check_expansion(file, chunk, pages)
        dictionary = pages[0] if pages[0].kind == DICTIONARY else None
        data_pages = pages[1:] if dictionary else pages
        sizes = np.array([_decoded_bytes(handle, chunk, page, dictionary) for page in data_pages], float)
        # A V1 page of lists doesn't say how many rows it has.
        rows = np.array([page.rows or page.values * chunk.rows / max(chunk.values, 1) for page in data_pages], float)
        if (largest := (sizes / np.maximum(rows, 1)).max(initial=0)) > budgets.LARGEST_ROW:
            raise BadFile(
                f"{file.name} has rows of about {int(largest):,} bytes in column {name!r} of row group {chunk.group}. "
                f"The limit for a row is {budgets.LARGEST_ROW:,} bytes. Leave the column out with columns=."
            )
        self._rows, self._bytes = np.append(0, rows.cumsum()), np.append(0, sizes.cumsum())
        self.total = int(self._bytes[-1])
        self.dictionary = dictionary.size if dictionary else 0
        #: pyarrow keeps room for the largest page as stored and as decompressed, and the dictionary's values.
        self.held = 0
        if handle is not None:
            self.held = max(page.stop - page.body for page in pages) + self.dictionary
            self.held += 0 if chunk.codec == UNCOMPRESSED else max(page.size for page in pages)

    def reach(self, start: int, size: int) -> int | None:
        """The row up to which those from `start` take about `size` bytes; None if all the rest take less."""
        end = np.interp(start, self._rows, self._bytes) + size
        return None if end >= self.total else max(start + 1, int(np.interp(end, self._bytes, self._rows)))


def check_expansion(file: File, chunk: ColumnChunk, pages: Sequence[Page]) -> None:
    name = ".".join(chunk.leaf.path)
    for page in pages:
        if page.size > max(budgets.FREE_EXPANSION, MAX_EXPANSION * (page.stop - page.body)):
            raise BadFile(
                f"{file.name} has a page of {page.stop - page.body:,} bytes in column {name!r} that decompresses to "
                f"{page.size:,}. Above {budgets.FREE_EXPANSION:,} bytes, the limit is {MAX_EXPANSION:,} times the "
                "stored size. Unless the file is damaged, write it again with smaller pages."
            )


def _decoded_bytes(handle: pa.NativeFile | None, chunk: ColumnChunk, page: Page, dictionary: Page | None) -> int:
    if chunk.leaf.physical != "BYTE_ARRAY":
        return page.values * WIDTHS.get(chunk.leaf.physical, chunk.leaf.length)
    size = page.size + 4 * page.values
    if page.encoding in INDEXED and dictionary:
        return size + page.values * dictionary.size // max(dictionary.values, 1)
    if page.encoding == DELTA_BYTE_ARRAY and page.values and handle is not None and chunk.codec >= 0:
        return size + _shared_bytes(handle, chunk, page)
    return size


def _shared_bytes(handle: pa.NativeFile, chunk: ColumnChunk, page: Page) -> int:
    """What a delta-encoded page's values take from those before them. Those lengths come first, as integers do."""
    pages = [header_of(page._replace(encoding=DELTA_BINARY_PACKED)), read_exactly(handle, page.body, page.stop)]
    column = excerpts.ExcerptColumn(excerpts.with_levels(chunk.leaf, "INT32"), "INT32", chunk.codec, page.values, pages)
    batches, total = excerpts.GroupBatches(excerpts.open_excerpt([column], page.values)), 0
    while (batch := batches.next(1 << 16)) is not None:
        lengths = batch.column(0)
        while lengths.type.num_fields:
            lengths = lengths.flatten()[0] if pa.types.is_struct(lengths.type) else lengths.flatten()
        total += lengths.sum().as_py() or 0
    return max(total, 0)
