"""The local files that a reader's column names for `arrow_decode`, so that a cache notices when they change."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence

import numpy as np

from .._arrow.digests import digest
from .._arrow.features import ColumnPath
from .._columns.media.files import files_of
from .._columns.media.finding import first_files
from .._columns.media.leaves import leaves_of
from .._sources.base import Source
from .._sources.views.scanning import tables_of
from .nodes.base import Node
from .nodes.scan import Scan
from .steps.base import Step
from .steps.decoding import Decode


def revisions_of_named_files(source: Source, stages: Sequence[Node], steps: Sequence[Step]) -> Iterator[str]:
    """One for each column of paths. `stages` run `steps` on the source, the last first."""
    for at, (stage, step) in enumerate(zip(stages, steps)):
        if not isinstance(step, Decode) or (schema := stage.children[0].known_schema) is None:
            continue
        for column, *fields in step.decoder(schema).with_masks:
            name: str | None = column
            for earlier in steps[at + 1 :]:
                name = name and earlier.name_before(name)
            if name is None or name not in source.schema.names:
                continue
            named = source.select([name])
            path = (name, *fields)
            if any(isinstance(file, str) for file in first_files(Scan(named).sample(), path)):
                yield digest(*_stamps(named, path))


def _stamps(source: Source, path: ColumnPath) -> Iterator[str]:
    for block in np.flatnonzero(source.counts).tolist():
        for _, table in tables_of(source, block):
            for chunk in table.column(0).chunks:
                files = dict.fromkeys(files_of(leaves_of(chunk, path[1:]).values))
                yield digest([_stamp(file) for file in files if isinstance(file, str)])


def _stamp(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except (OSError, ValueError):  # a URL, or a path that the decoder will report
        return None
    return status.st_size, status.st_mtime_ns
