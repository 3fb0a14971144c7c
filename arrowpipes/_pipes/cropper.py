"""Random runs of lists."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from .._flow.steps.cropping import STAGE, Crop
from .arguments import call, column_names, seed_of, whole
from .base import ArrowPipe, Columns
from .encoder import as_pipe


class ArrowCropper(ArrowPipe[pa.Table]):
    """Keeps a random run of each row's lists, for tables that hold a whole series in a row.

    The run is new in each epoch, and the same after a resume. A shorter list stays whole, and a null stays null.

    Args:
        source: The pipe to crop.
        columns: Lists that are equally long in each row. All are cut at the same place.
        length: The most items that are kept. `arrow_pad` fills shorter lists up.
        seed: Chooses other runs.

    >>> import pyarrow as pa
    >>> from arrowpipes import ArrowReader
    >>> reader = ArrowReader(pa.table({"day": [[1, 2, 3, 4], [1]], "sales": [[10, 20, 30, 40], [10]]}))
    >>> reader.arrow_crop(["day", "sales"], 2, seed=5).peek().to_pydict()
    {'day': [[3, 4], [1]], 'sales': [[30, 40], [10]]}
    """

    def __init__(self, source: Iterable[Any], columns: Columns, length: int, *, seed: int = 0) -> None:
        names, length = column_names(columns), whole("length", length)
        pipe = as_pipe(source)
        step = Crop(names, length, call(STAGE, names, length, seed=seed_of(seed)))
        super().__init__(pipe._program.then(step), pipe)
