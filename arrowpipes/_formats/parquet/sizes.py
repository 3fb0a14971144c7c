"""How large a row group is once decoded. Order depends on it, so only numbers stored in the file are used."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from ..._plan import constants
from ..._storage.store import File
from .footer import ColumnChunk
from .pages import DICTIONARY, INDEXED, parse_header, unless_unusual

_HEADER_BYTES = 32
WIDTHS = {"BOOLEAN": 1, "INT32": 4, "INT64": 8, "INT96": 8, "FLOAT": 4, "DOUBLE": 8}
_NARROW_WIDTHS = {"INT_8": 1, "UINT_8": 1, "INT_16": 2, "UINT_16": 2}


class LeafSize(NamedTuple):
    """What a leaf's type tells of its decoded size."""

    #: The bytes of a value; None for strings.
    width: int | None
    #: The bytes of a row's list offsets.
    offsets: int


def leaf_sizes(schema: Any) -> list[LeafSize]:
    def width(column: Any) -> int | None:
        if column.physical_type == "BYTE_ARRAY":
            return None
        return _NARROW_WIDTHS.get(column.converted_type) or WIDTHS.get(column.physical_type, column.length)

    return [LeafSize(width(column), 4 * column.max_repetition_level) for column in schema]


def estimate_sizes(
    file: File, rows: int, leaves: list[LeafSize], chunks: dict[int, ColumnChunk]
) -> tuple[list[int], list[int]]:
    """For each leaf column of a row group: its decoded bytes, and the bytes that its decoder holds."""
    decoded, held = [0] * len(leaves), [0] * len(leaves)
    dictionaries = {}
    for leaf, chunk in chunks.items():
        width, offsets = leaves[leaf]
        has_dictionary = bool(chunk.encodings & INDEXED)
        if width is None:
            decoded[leaf] = rows * offsets + max(chunk.size, 4 * chunk.values)
        else:
            decoded[leaf] = rows * offsets + chunk.values * width
        held[leaf] = min(chunk.size, constants.PARQUET_PAGE_BYTES * (1 + has_dictionary))
        if width is None and has_dictionary and 0 < chunk.start < file.size - _HEADER_BYTES:
            dictionaries[leaf] = chunk.start
    if dictionaries:
        # The footer hides how long dictionary-encoded strings are. The dictionary page's header tells.
        with file.open(sorted((start, start + _HEADER_BYTES) for start in dictionaries.values())) as handle:
            for leaf, start in dictionaries.items():
                size, entries = _dictionary_header(handle.read_at(_HEADER_BYTES, start))
                stored, values = chunks[leaf].size, chunks[leaf].values
                # A writer gives up on a dictionary that grows too large; plain pages then dwarf 4-byte indices.
                if entries > 0 and stored - size < 4 * values + 1024:
                    decoded[leaf] = max(decoded[leaf], values * size // entries)
    return _not_negative(decoded), _not_negative(held)


def dictionary_entries(file: File, chunk: ColumnChunk) -> int:
    """How many values the chunk's dictionary has; 0 without one."""
    return _dictionary_header(file.read(chunk.start, chunk.start + _HEADER_BYTES))[1]


def rows_are_alike(counts: Sequence[int], sizes: Sequence[int]) -> bool:
    """Whether no row group stores far larger rows than the one that is measured, which is the first of the largest."""
    measured = counts.index(max(counts))
    most = constants.MISJUDGED_FACTOR * (sizes[measured] // counts[measured])
    return all(size // count < most for size, count in zip(sizes, counts) if count)


def _not_negative(sizes: list[int]) -> list[int]:
    return sizes if min(sizes, default=0) >= 0 else [max(0, size) for size in sizes]


def _dictionary_header(data: bytes) -> tuple[int, int]:
    """A dictionary page's decoded size and entry count. Zeros for any other page."""
    with unless_unusual():
        if (page := parse_header(data, 0)).kind == DICTIONARY:
            return page.size, page.values
    return 0, 0
