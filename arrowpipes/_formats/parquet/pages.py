"""A column chunk's pages: their headers, and the levels and values in them."""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any, NamedTuple

import pyarrow as pa

from ..._storage.store import File
from ..entry import is_decoding_error
from . import thrift
from .footer import SNAPPY, UNCOMPRESSED, ZSTD, Chunk, decoding_pool
from .mapped import Mapped

# Parquet's numbers for kinds of pages, and for encodings.
DATA, DICTIONARY, DATA_V2 = 0, 2, 3
PLAIN, PLAIN_DICTIONARY, RLE, BIT_PACKED, DELTA_BINARY_PACKED, DELTA_BYTE_ARRAY, RLE_DICTIONARY = 0, 2, 3, 4, 5, 7, 8
INDEXED = frozenset([PLAIN_DICTIONARY, RLE_DICTIONARY])
#: For the other codecs, `pa.Codec` can't tell that a page came out short.
CHECKED_CODECS = {UNCOMPRESSED: "uncompressed", SNAPPY: "snappy", ZSTD: "zstd"}

_HEADER_BYTES = (256, 16 << 10, 16 << 20)  # statistics may hold whole values
_I32_MAX = 2**31 - 1
#: PageHeader, by the numbers of parquet.thrift.
_HEADER = {
    **dict.fromkeys([1, 2, 3, 4], int),
    5: dict.fromkeys([1, 2, 3, 4], int),
    7: dict.fromkeys([1, 2], int),
    8: {**dict.fromkeys([1, 2, 3, 4, 5, 6], int), 7: bool},
}


class Unusual(Exception):
    """The pages are not of the plain kind that is read here, or are damaged. pyarrow decides which."""


def is_unusual(error: BaseException) -> bool:
    """Whether pyarrow should read the pages instead, as opposed to their bytes not arriving."""
    return isinstance(error, Unusual) or is_decoding_error(error)


@contextmanager
def unless_unusual() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not is_unusual(error):
            raise


class Page(NamedTuple):
    #: Where its header starts, and where its body starts and stops.
    start: int
    body: int
    stop: int
    kind: int
    #: The body's bytes once decompressed.
    size: int
    #: How many values it has, nulls and empty lists included.
    values: int
    encoding: int
    checksum: int | None
    #: Only a V2 page tells these.
    rows: int | None = None
    repetition_bytes: int = 0
    definition_bytes: int = 0
    compressed: bool = True
    #: How a V1 page's definition and repetition levels are encoded.
    level_encodings: tuple[int, int] = (RLE, RLE)


def parse_header(data: bytes, start: int) -> Page:
    """The header that `data`, which lies at `start` of its file, begins with."""
    header, length = thrift.read(data, 0, _HEADER)
    try:
        kind, size, stored = _counts(header, 1, 2, 3)
        checksum = header[4] & 0xFFFFFFFF if 4 in header else None
        place = start, start + length, start + length + stored, kind, size
        if kind == DICTIONARY:
            values, encoding = _counts(header[7], 1, 2)
            return Page(*place, values, encoding, checksum)
        if kind == DATA:
            values, encoding, definitions, repetitions = _counts(header[5], 1, 2, 3, 4)
            return Page(*place, values, encoding, checksum, level_encodings=(definitions, repetitions))
        if kind == DATA_V2:
            values, _, rows, encoding, definitions, repetitions = _counts(header[8], 1, 2, 3, 4, 5, 6)
            if definitions + repetitions <= min(size, stored):
                return Page(*place, values, encoding, checksum, rows, repetitions, definitions, header[8].get(7, True))
    except KeyError:
        pass
    raise Unusual


def _counts(fields: dict[int, int], *numbers: int) -> list[int]:
    found = [fields[number] for number in numbers]
    if min(found) < 0 or max(found) > _I32_MAX:
        raise Unusual
    return found


def header_of(page: Page) -> bytes:
    """The reverse of `parse_header`, without the checksum."""
    i32 = thrift.i32
    fields = {1: i32(page.kind), 2: i32(page.size), 3: i32(page.stop - page.body)}
    if page.kind == DICTIONARY:
        fields[7] = thrift.struct({1: i32(page.values), 2: i32(page.encoding)})
    elif page.kind == DATA:
        numbers = page.values, page.encoding, *page.level_encodings
        fields[5] = thrift.struct(dict(enumerate(map(i32, numbers), 1)))
    else:
        counts = page.values, 0, page.rows or 0, page.encoding, page.definition_bytes, page.repetition_bytes
        fields[8] = thrift.struct({**dict(enumerate(map(i32, counts), 1)), 7: thrift.boolean(page.compressed)})
    return thrift.struct(fields).data


def bare_header(kind: int, values: int, encoding: int, size: int) -> bytes:
    """The header of an uncompressed page that has no levels."""
    return header_of(Page(0, 0, size, kind, size, values, encoding, None))


def pages_of(file: File, chunk: Chunk, handle: pa.NativeFile | None = None) -> list[Page]:
    """A chunk's pages, from one walk over their headers. Only the first can be a dictionary."""
    if "pages" not in chunk.known:
        if not 0 < chunk.start < chunk.stop <= file.size:
            raise Unusual
        with nullcontext(handle) if handle else file.open() as opened:
            chunk.known["pages"] = _walk(opened, chunk)
    return chunk.known["pages"]


def _walk(handle: pa.NativeFile, chunk: Chunk) -> list[Page]:
    pages: list[Page] = []
    at, values = chunk.start, 0
    while values < chunk.values:
        page = page_at(handle, chunk, at)
        if page.kind != DICTIONARY:
            values += page.values
        elif pages or page.encoding not in (PLAIN, PLAIN_DICTIONARY):
            raise Unusual
        pages.append(page)
        at = page.stop
    if values != chunk.values or not pages:
        raise Unusual
    return pages


def page_at(handle: Any, chunk: Chunk, at: int) -> Page:
    for size in _HEADER_BYTES:
        with suppress(thrift.Malformed):
            page = parse_header(handle.read_at(min(size, chunk.stop - at), at), at)
            if page.stop <= chunk.stop:
                return page
    raise Unusual


def read_exactly(handle: pa.NativeFile | Mapped, start: int, stop: int) -> pa.Buffer:
    """Of a file, aligned memory of the caller's own; of a map, a view."""
    if isinstance(handle, Mapped):
        handle.load(start, stop)
        return handle.slice(start, stop)
    buffer = pa.allocate_buffer(stop - start, decoding_pool())
    handle.seek(start)
    if handle.readinto(buffer) != stop - start:
        raise Unusual
    return buffer


class Body:
    """A page's levels, and its values when they are asked for. The chunk's codec is among CHECKED_CODECS."""

    def __init__(self, handle: pa.NativeFile, chunk: Chunk, page: Page) -> None:
        self.page, self._codec = page, chunk.codec
        self._compressed = page.compressed and chunk.codec != UNCOMPRESSED
        if not self._compressed and page.size != page.stop - page.body:
            raise Unusual
        #: The body, where it could not be left in the file.
        self._data: pa.Buffer | None = None
        if page.checksum is not None or (self._compressed and page.kind != DATA_V2):
            self._data = read_exactly(handle, page.body, page.stop)
            if page.checksum is not None and page.checksum != zlib.crc32(self._data):
                raise Unusual
            if self._compressed and page.kind != DATA_V2:
                self._data, self._compressed = self._decompressed(self._data, page.size), False
        #: The bytes that the levels take.
        self._levels = 0
        self.repetitions = self.definitions = b""
        if page.kind == DATA_V2:
            levels = self._next(handle, page.repetition_bytes + page.definition_bytes)
            self.repetitions, self.definitions = levels[: page.repetition_bytes], levels[page.repetition_bytes :]
        elif page.kind == DATA:
            if chunk.leaf.max_repetition:
                self.repetitions = self._next_with_length(handle, page.level_encodings[1])
            if chunk.leaf.max_definition:
                self.definitions = self._next_with_length(handle, page.level_encodings[0])

    @property
    def size(self) -> int:
        """The bytes of the values, once decompressed."""
        return self.page.size - self._levels

    @property
    def place(self) -> int | None:
        """Where the values lie in the file, if they can be read from there as they are."""
        return None if self._compressed or self._data is not None else self.page.body + self._levels

    def values(self, handle: pa.NativeFile) -> pa.Buffer:
        if self._data is None:
            stored = read_exactly(handle, self.page.body + self._levels, self.page.stop)
        else:
            stored = self._data.slice(self._levels)
        return self._decompressed(stored, self.size) if self._compressed else stored

    def _next(self, handle: pa.NativeFile, size: int) -> bytes:
        at, self._levels = self._levels, self._levels + size
        if self._levels > self.page.size:
            raise Unusual
        if self._data is not None:
            return self._data.slice(at, size).to_pybytes()
        return handle.read_at(size, self.page.body + at) if size else b""

    def _next_with_length(self, handle: pa.NativeFile, encoding: int) -> bytes:
        if encoding != RLE:
            raise Unusual
        return self._next(handle, int.from_bytes(self._next(handle, 4), "little"))

    def _decompressed(self, stored: pa.Buffer, size: int) -> pa.Buffer:
        if self._codec == SNAPPY:  # Its data starts with its length. Arrow checks that of zstd.
            try:
                length, _ = thrift.read_varint(stored.slice(0, min(5, stored.size)).to_pybytes(), 0)
            except IndexError:
                raise Unusual from None
            if length != size:
                raise Unusual
        return pa.Codec(CHECKED_CODECS[self._codec]).decompress(stored, size, memory_pool=decoding_pool())
