"""Which page of a column chunk holds which rows."""

from __future__ import annotations

import os
from bisect import bisect_right
from itertools import accumulate, pairwise
from typing import NamedTuple

from ..._arrow.digests import digest
from ..._storage.store import File
from ..entry import Entry
from . import thrift
from .footer import ColumnChunk, Footer
from .page_log import PageLog
from .pages import DICTIONARY, Unusual, pages_of

#: OffsetIndex, by the numbers of parquet.thrift: each page's start and first row.
_OFFSET_INDEX = {1: [{1: int, 3: int}]}


class PageIndex(NamedTuple):
    """Both lists have an entry for each data page, and one for the end. A dictionary page lies before the first."""

    starts: list[int]
    first_rows: list[int]

    def page_of(self, row: int) -> int:
        return bisect_right(self.first_rows, row) - 1

    def about(self, row: int) -> int:
        """About where a row starts in the file."""
        page = min(self.page_of(row), len(self.starts) - 2)
        share = (row - self.first_rows[page]) / (self.first_rows[page + 1] - self.first_rows[page])
        return self.starts[page] + int(share * (self.starts[page + 1] - self.starts[page]))


def page_index(file: File, entry: Entry, footer: Footer, chunk: ColumnChunk) -> PageIndex:
    """For a flat column. It is made on first use, and kept in the saved index if there is one."""
    log = None
    if folder := entry.page_logs:
        log = footer.remember(
            (folder, file.stamp), lambda: PageLog(os.path.join(folder, digest(entry.digest, file.stamp)))
        )
    logged = log.known.get((chunk.group, chunk.number)) if log else None
    if "index" not in chunk.known:
        index = PageIndex(*logged) if logged else _made(file, chunk)
        rising = all(a < b for numbers in index for a, b in pairwise(numbers))
        if not rising or index.starts[0] < chunk.start or index.first_rows[0] or index.first_rows[-1] != chunk.rows:
            raise Unusual
        chunk.known["index"] = index
    if log and not logged:
        log.add(chunk.group, chunk.number, chunk.known["index"])
    return chunk.known["index"]


def _made(file: File, chunk: ColumnChunk) -> PageIndex:
    if chunk.offset_index and not file.store.local:  # Remotely, each header is a request.
        try:
            locations = thrift.read(file.read(*chunk.offset_index), 0, _OFFSET_INDEX)[0][1]
            return PageIndex([*(at[1] for at in locations), chunk.stop], [*(at[3] for at in locations), chunk.rows])
        except KeyError:
            raise Unusual from None
    pages = [page for page in pages_of(file, chunk) if page.kind != DICTIONARY and page.values]
    return PageIndex([*(page.start for page in pages), chunk.stop], [0, *accumulate(page.values for page in pages)])
