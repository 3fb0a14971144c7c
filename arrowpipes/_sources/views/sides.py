"""One side of a split of a source's rows."""

from __future__ import annotations

from ..._plan.split import Part
from ..base import Source
from .finer import finer
from .groups import GroupSide, Members
from .subset import PartRows, Subset

Side = Part | GroupSide


def side_of(source: Source, side: Side) -> Source:
    if isinstance(side, Part):
        return Subset(source, PartRows(source.counts, side))
    return Subset(finer(source), Members(source, side))
