"""What a reader is asked to deliver, whatever holds the data."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import pyarrow as pa

from .._arrow.expressions import mentioned_columns

#: The classes of a folder's files, in order; or False to go by no class's name.
Classes = list[str] | Literal[False] | None


@dataclass(frozen=True)
class Request:
    """ArrowReader's arguments of the same names, checked."""

    columns: list[str] | None = None
    filter: Any = None
    schema: pa.Schema | None = None
    format_options: Mapping[str, Any] | None = None
    index: str | None = None
    skip_bad_files: bool = False
    #: Whether to index even the files that the filter rules out by their partitions.
    every_file: bool = False
    classes: Classes = None
    format: str | None = None
    split: str | None = None
    config: str | None = None

    @property
    def named_columns(self) -> list[str] | None:
        """The columns to deliver; None for all that the data has."""
        return self.columns or (None if self.schema is None else self.schema.names)

    def used(self, names: Sequence[str]) -> list[str]:
        """Those of `names` that are delivered, or that the filter may need."""
        wanted = set(self.named_columns or names)
        if self.filter is not None:
            wanted.update(mentioned_columns(self.filter, names))
        return [name for name in names if name in wanted]
