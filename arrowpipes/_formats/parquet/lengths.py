"""The lengths of a column's lists, from its levels. No item is decoded."""

from __future__ import annotations

import numpy as np

from ..._arrow import kinds
from ..._storage.store import File
from . import levels
from .footer import Footer
from .pages import CHECKED_CODECS, DICTIONARY, Body, Unusual, pages_of
from .weights import check_expansion

#: pyarrow decodes fewer items than this in the time that their levels take here.
LEAST_ITEMS = 1 << 15


def list_lengths(file: File, footer: Footer, group: int, name: str) -> np.ndarray:
    """Raises Unusual unless the column is a large one of lists, none of them nested, null or empty."""
    chunk, *others = footer.chunks(group, footer.leaves[name])
    is_list = kinds.is_any_list(kinds.storage_type(footer.schema.field(name).type))
    if others or not is_list or chunk.leaf.max_repetition != 1:
        raise Unusual
    if chunk.codec not in CHECKED_CODECS or chunk.values < LEAST_ITEMS:
        raise Unusual
    starts, before = [], 0
    with file.open() as handle:
        pages = pages_of(file, chunk, handle)
        check_expansion(file, chunk, pages)
        for page in pages:
            if page.kind != DICTIONARY and page.values:
                body = Body(handle, chunk, page)
                levels.check_all_defined(body.definitions, page.values, chunk.leaf.max_definition)
                starts.append(before + levels.row_edges(body.repetitions, page.values, chunk.rows)[:-1])
                before += page.values
    edges = np.concatenate([*starts, [before]])
    if len(edges) != chunk.rows + 1 or edges[0]:
        raise Unusual
    return np.diff(edges)
