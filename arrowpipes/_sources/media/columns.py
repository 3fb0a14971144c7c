"""What folders and shards share: columns of encoded files, in small blocks."""

from __future__ import annotations

import numpy as np

from ..._plan import constants
from .formats import CLIPS, IMAGES

FEATURES = {IMAGES: {"_type": "Image"}, CLIPS: {"_type": "Audio"}}
#: The offsets of `pa.binary()` have 32 bits.
MOST_BYTES = 2**31 - 2


def printable(name: str) -> str:
    """A file's name need not be UTF-8, but an Arrow string must."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")


def block_rows(rows: int, row_bytes: int) -> int:
    """Blocks are small, since folders are sorted by class and a shuffle window draws on a limited number of them."""
    return max(constants.MEDIA_BLOCK.rows(row_bytes), rows // constants.MOST_MEDIA_BLOCKS)


def block_counts(rows: int, size: int) -> np.ndarray:
    return np.diff(np.arange(0, rows, size), append=rows)
