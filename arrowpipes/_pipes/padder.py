"""Padding."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from .._columns.sequences.pad import Padding
from .._columns.sequences.targets import IDS, pad_values
from .._flow.masks import with_known_masks
from .._flow.steps.sequences import Pad
from .arguments import call, column_names, one_of, optional_name, optional_whole
from .base import ArrowPipe, Columns
from .encoder import as_pipe


class ArrowPadder(ArrowPipe[pa.Table]):
    """Pads list columns to the longest row of each batch, or to a fixed length. A null row counts as empty.

    Decoded images are padded below and on the right to the largest of their batch, and `mask` is then [height, width].

    Args:
        source: The pipe to pad.
        columns: The columns to pad.
        value: What to pad with: one value, or a dict by column. The default is 0, and -100 for `labels`. One value
            is for the tokens, and leaves the labels and masks beside them their defaults.
        length: A fixed length. A longer row raises, unless `truncate` is set.
        multiple_of: Round the padded length up to a multiple of this.
        side: Where the padding goes: "right" or "left".
        truncate: Where to cut a longer row. True or "right" keeps its first `length` items, and "left" its last.
        mask: The name of a new boolean column that is true for real items.

    >>> import pyarrow as pa
    >>> from arrowpipes import ArrowReader
    >>> pipe = ArrowReader(pa.table({"ids": [[1], [2, 3]]})).arrow_batch(2).arrow_pad("ids", mask="mask")
    >>> pipe.peek().to_pydict()
    {'ids': [[1, 0], [2, 3]], 'mask': [[True, False], [True, True]]}
    """

    def __init__(
        self,
        source: Iterable[Any],
        columns: Columns,
        *,
        value: Any = None,
        length: int | None = None,
        multiple_of: int | None = None,
        side: str = "right",
        truncate: bool | str = False,
        mask: str | None = None,
    ) -> None:
        names, left = column_names(columns), one_of("side", side, ("left", "right")) == "left"
        length, multiple_of = optional_whole("length", length), optional_whole("multiple_of", multiple_of)
        if truncate and length is None:
            raise ValueError(f"truncate={truncate!r} needs length=, to know where to cut.")
        cut = one_of("truncate", truncate, ("left", "right")) if isinstance(truncate, str) else truncate and "right"
        values = pad_values(value, names, "value")
        options = Padding(values, length, multiple_of or 1, left, cut or None, optional_name("mask", mask))
        shown = {
            "value": 0 if value is None else value,
            "length": length,
            "multiple_of": multiple_of,
            "side": left and side,
            "truncate": truncate,
            "mask": mask,
        }
        pipe = as_pipe(source)
        program = pipe._program
        if IDS in names and program.tokenizes:
            program = with_known_masks(program, spared=names)
        super().__init__(program.then(Pad(options, call("arrow_pad", names, **shown))), pipe)
