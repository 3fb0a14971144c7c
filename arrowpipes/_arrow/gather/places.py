"""Finding rows in parts that are laid end to end."""

from __future__ import annotations

import numpy as np

from ..._util import native


def find_parts(starts: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The part of each row, and its number there. `starts` has each part's first row, as int64."""
    found = np.empty((2, len(rows)), np.int64)
    if native.core and native.core.find_parts(starts, np.ascontiguousarray(rows, np.int64), found):
        return found[0], found[1]
    part = starts.searchsorted(rows, "right") - 1
    return part, rows - starts.take(part)
