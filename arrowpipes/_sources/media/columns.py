"""What folders and shards share: columns of encoded files, in small blocks."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from ..._arrow.features import FILE
from ..._arrow.memory import string_array
from ..._plan import constants
from .formats import CLIPS, IMAGES, VIDEOS

FEATURES = {IMAGES: {"_type": "Image"}, CLIPS: {"_type": "Audio"}, VIDEOS: {"_type": "Video"}}
#: The offsets of `pa.binary()` have 32 bits.
MOST_BYTES = 2**31 - 2


def printable(name: str) -> str:
    """A file's name need not be UTF-8, but an Arrow string must."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")


def file_array(contents: Sequence[bytes] | None, paths: Sequence[str]) -> pa.Array:
    """Without `pa.array`, which would import pandas. The contents must not exceed `MOST_BYTES` together."""
    stored = pa.nulls(len(paths), pa.binary())
    if contents is not None:
        offsets = np.cumsum([0, *map(len, contents)], dtype=np.int32)
        stored = pa.Array.from_buffers(
            pa.binary(), len(paths), [None, *map(pa.py_buffer, [offsets, b"".join(contents)])]
        )
    return pa.StructArray.from_arrays([stored, string_array(paths)], fields=list(FILE))


def block_rows(rows: int, row_bytes: int) -> int:
    """Blocks are small, since folders are sorted by class and a shuffle window draws on a limited number of them."""
    return max(constants.MEDIA_BLOCK.rows(row_bytes), rows // constants.MOST_MEDIA_BLOCKS)


def block_counts(rows: int, size: int) -> np.ndarray:
    return np.diff(np.arange(0, rows, size), append=rows)
