"""A column chunk's pages: where they lie, and what their headers say."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any, NamedTuple

import pyarrow as pa

from ..._storage.store import File
from ..entry import is_decoding_error
from . import thrift
from .footer import SNAPPY, UNCOMPRESSED, ZSTD, ColumnChunk, decoding_pool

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
    """The reverse of `parse_header`."""
    i32 = thrift.i32
    fields = {1: i32(page.kind), 2: i32(page.size), 3: i32(page.stop - page.body)}
    if page.checksum is not None:
        fields[4] = i32(page.checksum)
    if page.kind == DICTIONARY:
        fields[7] = thrift.struct({1: i32(page.values), 2: i32(page.encoding)})
    elif page.kind == DATA:
        numbers = page.values, page.encoding, *page.level_encodings
        fields[5] = thrift.struct(dict(enumerate(map(i32, numbers), 1)))
    else:
        counts = page.values, 0, page.rows or 0, page.encoding, page.definition_bytes, page.repetition_bytes
        fields[8] = thrift.struct({**dict(enumerate(map(i32, counts), 1)), 7: thrift.boolean(page.compressed)})
    return thrift.struct(fields).data


def pages_of(file: File, chunk: ColumnChunk, handle: pa.NativeFile | None = None) -> list[Page]:
    """A chunk's pages, from one walk over their headers. Only the first can be a dictionary."""
    if "pages" not in chunk.known:
        if not 0 < chunk.start < chunk.stop <= file.size:
            raise Unusual
        with nullcontext(handle) if handle else file.open() as opened:
            chunk.known["pages"] = _walk(opened, chunk)
    return chunk.known["pages"]


def _walk(handle: pa.NativeFile, chunk: ColumnChunk) -> list[Page]:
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


def page_at(handle: Any, chunk: ColumnChunk, at: int) -> Page:
    for size in _HEADER_BYTES:
        with suppress(thrift.Malformed):
            page = parse_header(handle.read_at(min(size, chunk.stop - at), at), at)
            if page.stop <= chunk.stop:
                return page
    raise Unusual


def read_exactly(handle: pa.NativeFile, start: int, stop: int) -> pa.Buffer:
    buffer = pa.allocate_buffer(stop - start, decoding_pool())
    handle.seek(start)
    if handle.readinto(buffer) != stop - start:
        raise Unusual
    return buffer
