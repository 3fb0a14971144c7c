"""Single rows of a row group's large columns: from just the pages that hold them, or from where they lie."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..._arrow.memory import arrow_integers
from ..._storage.store import File
from ..entry import Entry
from . import blobs, excerpts, structs
from .footer import Footer, footer_of
from .group import in_place
from .mapped import map_range
from .page_index import PageIndex, page_index
from .pages import INDEXED, Chunk, Unusual, parse_header
from .thrift import Malformed
from .weights import check_expansion

#: A smaller column is read whole.
LEAST_PAGED_BYTES = 256 << 10


class _Leaf(NamedTuple):
    chunk: Chunk
    #: From the top-level field down to the first that has no other leaf.
    fields: list[pa.Field]


class PagedGroup:
    """Some columns of a row group. Its methods raise what `is_unusual` knows where pyarrow should read them instead."""

    def __init__(self, file: File, entry: Entry, group: int, schema: pa.Schema) -> None:
        self._file, self._footer = file, (footer := footer_of(file, entry))
        self._index_of = partial(page_index, file, entry, footer)
        stored = {name: footer.chunks(group, footer.leaves[name]) for name in schema.names if name in footer.leaves}
        sizes = {name: sum(chunk.stop - chunk.start for chunk in chunks) for name, chunks in stored.items()}
        #: The bytes of all the columns, as stored.
        self.size = sum(sizes.values())
        #: The large columns that need no cast, and whose leaves can be read apart.
        self.columns: dict[str, list[_Leaf]] = {}
        for name, chunks in stored.items():
            is_large = sizes[name] >= max(LEAST_PAGED_BYTES, self.size // 16)
            if is_large and footer.schema.field(name).type == schema.field(name).type:
                self.columns[name] = _leaves_apart(footer, chunks)
        self.columns = {name: leaves for name, leaves in self.columns.items() if leaves}
        self.other_bytes = self.size - sum(sizes[name] for name in self.columns)

    def page_bytes(self, rows: np.ndarray) -> int:
        """The stored bytes of the pages that hold these rows."""
        leaves = [leaf for own in self.columns.values() for leaf in own]
        indexes = [self._index_of(leaf.chunk) for leaf in leaves]
        return sum(index.starts[page + 1] - index.starts[page] for index in indexes for page, _ in _pages(index, rows))

    def pick(self, rows: np.ndarray) -> dict[str, pa.Array]:
        """The rows are ascending."""
        return {
            name: self._merged(name, [self._pick(leaf, rows) for leaf in own]) for name, own in self.columns.items()
        }

    def spanning(self) -> dict[str, pa.Array]:
        """Read-only arrays of twice as many rows, of which the odd ones are the group's."""
        return {name: self._merged(name, list(map(self._spanning, own))) for name, own in self.columns.items()}

    def _merged(self, name: str, parts: list[pa.Array]) -> pa.Array:
        return structs.merged(self._footer.schema.field(name).type, parts)

    def _spanning(self, leaf: _Leaf) -> pa.Array:
        file, chunk = self._file, leaf.chunk
        if not in_place(self._footer, chunk):
            if chunk.size >= LEAST_PAGED_BYTES * 16:
                raise Unusual
            return self._pick(leaf, np.arange(2 * chunk.rows) // 2)
        if (mapped := map_range(file, chunk.start, chunk.stop)) is None:
            raise Unusual
        index = self._index_of(chunk)
        return structs.wrapped(blobs.spanning_array(file, mapped, chunk, index, leaf.fields[-1].type), leaf.fields)

    def _pick(self, leaf: _Leaf, rows: np.ndarray) -> pa.Array:
        chunk, index = leaf.chunk, self._index_of(leaf.chunk)
        wanted = _pages(index, rows)
        ranges = [(index.starts[page], index.starts[page + 1]) for page, _ in wanted]
        elements, schema = excerpts.elements_of(self._footer, chunk.number), pa.schema([structs.pruned(leaf.fields)])
        dictionary, parts = b"", []
        with self._file.open(ranges) as handle:
            for (number, own), (start, stop) in zip(wanted, ranges):
                data = handle.read_at(stop - start, start)
                try:
                    page = parse_header(data, start)
                except Malformed:
                    raise Unusual from None
                check_expansion(self._file, chunk, [page])
                if page.encoding in INDEXED and not dictionary:
                    dictionary = self._file.read(chunk.start, index.starts[0])
                pages = [dictionary, data] if page.encoding in INDEXED else [data]
                column = excerpts.Column(elements, chunk.leaf.physical, chunk.codec, page.values, pages)
                count = index.first_rows[number + 1] - index.first_rows[number]
                values = excerpts.open_excerpt([column], count, schema).read_column(0)
                if len(values) != count or values.type != schema.field(0).type:
                    raise Unusual
                parts += values.take(arrow_integers(own)).chunks
        array = pa.concat_arrays(parts)
        array.validate(full=True)
        return array


def _leaves_apart(footer: Footer, chunks: Sequence[Chunk]) -> list[_Leaf]:
    """None of them, unless only structs lie between the column and each."""
    if any(chunk.leaf.physical == "INT96" or chunk.codec < 0 for chunk in chunks):
        return []
    if any(chunk.leaf.max_repetition for chunk in chunks):  # A list may go on in the next page, whatever an index says.
        return []
    field = footer.schema.field(chunks[0].leaf.path[0])
    leaves = [_Leaf(chunk, structs.fields_down(field, chunk.leaf.path)) for chunk in chunks]
    paths = {leaf.chunk.leaf.path[: len(leaf.fields)] for leaf in leaves}
    return leaves if len(paths) == len(leaves) else []


def _pages(index: PageIndex, rows: np.ndarray) -> list[tuple[int, np.ndarray]]:
    """Each page that holds some of the ascending rows, and their positions in it."""
    cuts = np.searchsorted(rows, index.first_rows).tolist()
    return [(page, rows[a:b] - index.first_rows[page]) for page, (a, b) in enumerate(pairwise(cuts)) if a < b]
