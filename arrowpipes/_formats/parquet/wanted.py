"""What is read of a file's row groups."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ..._storage.store import File
from ..entry import Entry
from .footer import ColumnChunk, Footer

#: Gives the id of each string. They fit an int32.
IdsOf = Callable[[pa.Array], np.ndarray]


class Wanted(NamedTuple):
    #: Columns that the file has, in the order to give them.
    names: tuple[str, ...]
    #: The types that they are to have in the end.
    schema: pa.Schema
    #: Top-level columns of strings or bytes to give as dictionaries, or as ids if there is a function for those.
    dictionaries: Mapping[str, IdsOf | None]


class StoredColumns:
    """What a file's schema tells of some of its columns."""

    def __init__(self, footer: Footer, names: Sequence[str]) -> None:
        self.leaves = [leaf for name in names for leaf in footer.leaves[name]]
        stored = {leaf: footer.columns[leaf] for leaf in self.leaves}
        #: The leaves whose rows may be of any size.
        self.varying = [leaf for leaf, each in stored.items() if each.max_repetition or each.physical == "BYTE_ARRAY"]
        self.int96 = {each.field.name for each in stored.values() if each.physical == "INT96"}


def stored_columns(footer: Footer, names: tuple[str, ...]) -> StoredColumns:
    known, key = footer.structure.known, (StoredColumns, names)
    return known.get(key) or known.setdefault(key, StoredColumns(footer, names))


class RowGroup(NamedTuple):
    """What a column reader is opened on."""

    file: File
    entry: Entry
    footer: Footer
    wanted: Wanted


def rough_bytes(chunks: Sequence[ColumnChunk]) -> int:
    """About what small chunks take once decoded."""
    return sum(chunk.size + 8 * chunk.values for chunk in chunks)
