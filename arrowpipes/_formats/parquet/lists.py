"""Lists of numbers, such as tokens and embeddings.

pyarrow spends most of its time on such a column making two levels for each number. Here the levels give only the rows'
offsets. PLAIN numbers are then read from where they lie. pyarrow decodes any others as a flat column, unless they are
indices and the compiled loop is ready.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeAlias

import numpy as np
import pyarrow as pa
from pyarrow import types

from ..._arrow import kinds
from ..._arrow.memory import heap
from ..._storage.store import File
from ..._util.cached import cached_property
from ..ipc.watch import may_lend
from . import excerpts, levels
from .footer import UNCOMPRESSED, decoding_pool
from .kernels import LookUp, loader
from .mapped import Mapped, map_range
from .pages import (
    CHECKED_CODECS,
    DATA,
    DICTIONARY,
    INDEXED,
    PLAIN,
    Body,
    Chunk,
    Page,
    Unusual,
    bare_header,
    pages_of,
    read_exactly,
)

Handle: TypeAlias = pa.NativeFile | Mapped
_STORED_AS = {"INT32": "<i4", "INT64": "<i8", "FLOAT": "<f4", "DOUBLE": "<f8", "FIXED_LEN_BYTE_ARRAY": "<f2"}


def is_list_of_numbers(kind: pa.DataType, chunk: Chunk) -> bool:
    kind = kinds.storage_type(kind)
    if chunk.codec not in CHECKED_CODECS or chunk.leaf.max_repetition != 1:
        return False
    if not (kinds.has_offsets(kind) or types.is_fixed_size_list(kind)):
        return False
    return types.is_integer(kind.value_type) or types.is_floating(kind.value_type)


class _Dictionary:
    """A chunk's dictionary page."""

    def __init__(self, chunk: Chunk, page: Page, handle: Handle) -> None:
        self.page, self.values = page, Body(handle, chunk, page).values(handle)
        self._itemsize = np.dtype(_STORED_AS[chunk.leaf.physical]).itemsize

    @property
    def pages(self) -> list:
        return [bare_header(DICTIONARY, self.page.values, PLAIN, self.page.size), self.values]

    @cached_property
    def words(self) -> np.ndarray | None:
        """The values' bits, aligned, if the compiled loop takes them."""
        if self._itemsize < 4 or self.page.values * self._itemsize != self.values.size:
            return None
        return np.require(np.frombuffer(self.values, f"<u{self._itemsize}"), requirements="A")


class _Numbers:
    """The numbers of one page, from its start towards its end."""

    def __init__(self, chunk: Chunk, body: Body) -> None:
        self.count = body.page.values
        levels.check_all_defined(body.definitions, self.count, chunk.leaf.max_definition)
        #: Where each row that begins in this page does, and then the page's end.
        self.edges = levels.row_edges(body.repetitions, self.count, chunk.rows)
        self.rows = len(self.edges) - 1
        #: How many numbers at its start belong to a row of an earlier page.
        self.lead = int(self.edges[0])
        self._chunk, self._body, self._encoding = chunk, body, body.page.encoding
        self._dtype = np.dtype(_STORED_AS[chunk.leaf.physical])
        if self._encoding == PLAIN and body.size != self.count * self._dtype.itemsize:
            raise Unusual
        self._plain: pa.Buffer | None = None
        #: Gives so many more numbers.
        self._decode: Callable[[int], np.ndarray] | None = None
        self._decoded = 0

    def read(self, handle: Handle, start: int, stop: int, dictionary: _Dictionary | None) -> np.ndarray:
        if self._encoding == PLAIN:
            return np.frombuffer(self._read_plain(handle, start, stop), self._dtype)
        if self._decode is None:
            self._decode = self._decoder(self._body.values(handle), dictionary)
            del self._body  # the decoder has what it needs of it
        if self._decoded < start:
            self._decode(start - self._decoded)
        self._decoded = stop
        return self._decode(stop - start)

    def _read_plain(self, handle: Handle, start: int, stop: int) -> pa.Buffer | np.ndarray:
        start, stop = start * self._dtype.itemsize, stop * self._dtype.itemsize
        if (place := self._body.place) is not None:
            return read_exactly(handle, place + start, place + stop)
        if self._plain is None:
            self._plain = self._body.values(handle)
        data = np.frombuffer(self._plain, np.uint8)[start:stop]
        if isinstance(handle, Mapped) or not self._plain.address % self._dtype.itemsize:
            return data
        aligned = heap(stop - start, decoding_pool())
        aligned[:] = data
        return aligned

    def _decoder(self, values: pa.Buffer, dictionary: _Dictionary | None) -> Callable[[int], np.ndarray]:
        pages = []
        if self._encoding in INDEXED and dictionary:
            if (kernel := loader.kernel) and dictionary.words is not None:
                page, state = np.frombuffer(values, np.uint8), np.zeros(4, np.int64)
                return partial(_looked_up, kernel, page, dictionary.words, state, self._dtype)
            loader.missed(self.count)
            pages = dictionary.pages
        pages = [*pages, bare_header(DATA, self.count, self._encoding, values.size), values]
        leaf = self._chunk.leaf
        elements = excerpts.flat(leaf.physical, leaf.length)
        column = excerpts.Column(elements, leaf.physical, UNCOMPRESSED, self.count, pages)
        return partial(_decoded, excerpts.Batches(excerpts.open_excerpt([column], self.count)), self._dtype)


def _decoded(batches: excerpts.Batches, dtype: np.dtype, count: int) -> np.ndarray:
    batch = batches.next(count)
    if batch is None or batch.num_rows != count:
        raise Unusual
    return kinds.numbers(batch.column(0), dtype)


def _looked_up(
    kernel: LookUp, page: np.ndarray, words: np.ndarray, state: np.ndarray, dtype: np.dtype, count: int
) -> np.ndarray:
    out = heap(count * dtype.itemsize, decoding_pool()).view(words.dtype)
    if not kernel(page, words, state, out):
        raise Unusual
    return out.view(dtype)


class ListReader:
    """Reads forward, and holds no descriptor between reads. It raises Unusual at a null or an empty list."""

    def __init__(self, file: File, chunk: Chunk, kind: pa.DataType) -> None:
        self._file, self._pages = file, pages_of(file, chunk)
        self._chunk, self._kind, self._storage = chunk, kind, kinds.storage_type(kind)
        self._dtype = kinds.stored_as(self._storage.value_type)
        #: The dictionary page's header and body, until the last page that needs it.
        self._dictionary: _Dictionary | None = None
        #: The page in which the next row begins, the number of its first row, and the page after it.
        self._page: _Numbers | None = None
        self._first_row = 0
        self._following: _Numbers | None = None
        self._pages_read = 0
        self._mapped = map_range(file, chunk.start, chunk.stop) if may_lend() else None

    def read(self, start: int, stop: int) -> list[pa.Array]:
        with self._mapped or self._file.open() as handle:
            if not self._pages_read:
                self._page, self._following = self._next_page(handle), self._next_page(handle)
                if self._page is None or self._page.lead:
                    raise Unusual
            return list(self._arrays(handle, start, stop))

    def _arrays(self, handle: Handle, start: int, stop: int) -> Iterator[pa.Array]:
        while start < stop:
            if (page := self._page) is None:
                raise Unusual
            first, rows = start - self._first_row, page.rows
            whole_rows = rows - bool(self._following and self._following.lead)
            if first >= rows:
                self._turn_page(handle)
            elif first < whole_rows:
                last = min(stop - self._first_row, whole_rows)
                offsets = page.edges[first : last + 1]
                numbers = page.read(handle, int(offsets[0]), int(offsets[-1]), self._dictionary)
                yield self._array(offsets, numbers)
                start += last - first
            else:
                numbers = self._spanning_row(handle, page)
                yield self._array(np.array([0, len(numbers)]), numbers)
                start += 1

    def _spanning_row(self, handle: Handle, page: _Numbers) -> np.ndarray:
        """The page's last row, which goes on in later pages."""
        parts = [page.read(handle, int(page.edges[-2]), page.count, self._dictionary)]
        while (following := self._following) and following.lead:
            parts.append(following.read(handle, 0, following.lead, self._dictionary))
            self._turn_page(handle)
            if following.rows:
                break
        return np.concatenate(parts)

    def _turn_page(self, handle: Handle) -> None:
        assert self._page
        self._first_row += self._page.rows
        self._page = self._following
        self._following = self._next_page(handle)

    def _next_page(self, handle: Handle) -> _Numbers | None:
        pages = self._pages
        if self._dictionary and pages[-1].encoding == PLAIN:
            in_use = pages[max(1, self._pages_read - 1) :]
            if not any(page.encoding in INDEXED for page in in_use):
                self._dictionary = None
        while self._pages_read < len(pages):
            page = pages[self._pages_read]
            self._pages_read += 1
            if page.kind == DICTIONARY:
                self._dictionary = _Dictionary(self._chunk, page, handle)
            elif page.values:
                return _Numbers(self._chunk, Body(handle, self._chunk, page))
        return None

    def _array(self, offsets: np.ndarray, numbers: np.ndarray) -> pa.Array:
        kind, rows = self._storage, len(offsets) - 1
        assert self._dtype
        if numbers.itemsize != self._dtype.itemsize:  # Parquet has no integers under 32 bits.
            numbers = numbers.astype(self._dtype)
        values = pa.Array.from_buffers(kind.value_type, len(numbers), [None, pa.py_buffer(numbers)], 0)
        if types.is_fixed_size_list(kind):
            if (offsets[1:] - offsets[:-1] != kind.list_size).any():
                raise Unusual
            buffers = [None]
        else:
            if len(numbers) >> 31:
                raise Unusual
            buffers = [None, pa.py_buffer((offsets - offsets[0]).astype(kinds.offset_dtype(kind)))]
        array = pa.Array.from_buffers(kind, rows, buffers, 0, children=[values])
        return array if kind is self._kind else pa.ExtensionArray.from_storage(self._kind, array)
