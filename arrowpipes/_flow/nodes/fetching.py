"""Getting scattered rows of a source: where they lie, or from a decoded copy."""

from __future__ import annotations

from functools import partial

import numpy as np

from ..._plan import constants
from ..._plan.order import Slices
from ..._plan.ranges import even_size
from ..._plan.row_sets import RowSet
from ..._sources.base import Source
from ..._sources.contents import layers_of
from ..._sources.files.paged import PagedSource
from ..._sources.row_copy import DiskCopy, RowCopy
from ..._sources.taking import read_blocks
from ..._util import budgets
from ..._util.parallel import in_parallel
from ..lane import Lane


def is_in_place(source: Source) -> bool:
    """Whether `take` is the way to read it."""
    return source.mapped or source.by_row or source.in_place


def fits_in_memory(source: Source) -> bool:
    size = int(source.starts[-1]) * source.row_bytes
    if size > constants.SHUFFLE_WINDOW.size:  # and so no footer has to be read for a closer look
        return False
    return size * source.underestimate <= constants.SHUFFLE_WINDOW.size


def _is_shared(source: Source) -> bool:
    return source.tells_changes and not source.varies and not fits_in_memory(source)


def claim_copy(source: Source) -> None:
    """Makes the copy that workers may fill last as long as this process has the source, and not only as they do."""
    if not (source.mapped or source.by_row) and _is_shared(source):
        source.shared_copy  # noqa: B018


def files_under(source: Source) -> list[Source]:
    """Those that keep a decoded copy for its `take`."""
    return [layer for layer in layers_of(source) if isinstance(layer, PagedSource)]


def copy_of(source: Source, lane: Lane) -> RowCopy:
    """One that all processes and epochs share, unless the rows are few, or are made anew in each pass."""
    if _is_shared(source):
        return source.shared_copy
    # The pass before has the same branches in its path, and its copy makes way.
    place = (source.fingerprint, *(step for step in zip(lane.path[::2], lane.path[1::2]) if step[0] != "pass"))
    key, copy = lane.run.copies.get(place, (None, None))
    if copy is None or key != lane.key():
        if fits_in_memory(source):
            copy = RowCopy()
        else:
            copy = DiskCopy(source.schema, source.narrow_schema, None, source.locate_number)
        lane.run.copies[place] = lane.key(), copy
    return copy


def numbers_in(source: Source, slices: Slices) -> RowSet:
    """The slices ascend."""
    firsts = source.starts[slices.block]
    return RowSet.of(firsts + slices.start, firsts + slices.stop)


def fill_blocks(source: Source, copy: RowCopy, blocks: np.ndarray) -> bool:
    """Decodes those of these ascending blocks that the copy lacks. False if there is no room."""
    whole = Slices(blocks, np.zeros_like(blocks), source.counts[blocks])
    if not copy.missing(numbers_in(source, whole)):
        return True
    # Pieces are cut alike in every process, which then share the work on them.
    piece_of = source.starts[blocks] // even_size(int(source.starts[-1]), max(1, budgets.GROUP // source.row_bytes))
    pieces = [whole.pick(each) for each in np.split(np.arange(len(blocks)), np.flatnonzero(np.diff(piece_of)) + 1)]

    def fill(piece: Slices) -> bool:
        return copy.fill(numbers_in(source, piece), partial(read_blocks, source, piece.block.tolist(), loose=True))

    if source.holds_gil:
        return all(map(fill, pieces))
    return all(in_parallel(fill, pieces, "Decoding", source.remote))
