"""An epoch's history: the legs that it has run, each on one chain and one topology."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from .._flow.program import Program
from .cursors import LegCursor
from .layout import ChainLayout, Json
from .ledger import Ledger


class Leg(NamedTuple):
    """A stretch of the epoch on one chain and one topology."""

    #: Where it stopped; None if it took no step, or if `listing` tells.
    cursor: LegCursor | None
    #: Where an edit ended it: the chain of this leg, and of those since the edit before.
    layout: ChainLayout | None = None
    #: What that chain has left, where it can't be built again without its data.
    listing: Json | None = None


@dataclass(frozen=True)
class History:
    """The legs of an epoch, which a state stores, and what is worked out from them."""

    legs: tuple[Leg, ...] = ()
    #: The chain as an earlier release built it, where this epoch began on that and it has other rows than the pipe's.
    substitute: Program | None = None
    #: The program that the rest of the epoch runs, with its sizes, after an edit.
    program: Program | None = None
    #: What the legs up to the last edit have left.
    ledger: Ledger | None = None

    @property
    def edited(self) -> tuple[Leg, ...]:
        """The legs up to the last edit."""
        ends = [number + 1 for number, leg in enumerate(self.legs) if leg.layout]
        return self.legs[: max(ends, default=0)]

    @property
    def cursors(self) -> list[LegCursor]:
        """Those of the legs since the last edit."""
        return [leg.cursor for leg in self.legs[len(self.edited) :] if leg.cursor]

    def with_cursors(self, cursors: Sequence[LegCursor]) -> History | None:
        """The history with these cursors since the last edit; None if that is the beginning of the epoch."""
        if not (cursors or self.edited):
            return None
        return replace(self, legs=(*self.edited, *map(Leg, cursors)))

    def ended(self, layout: ChainLayout, listing: Json | None) -> tuple[Leg, ...]:
        """The legs, once an edit has ended the last, which ran on the chain of `layout`."""
        if listing or not self.cursors:
            return *self.edited, Leg(None, layout, listing)
        return *self.legs[:-1], self.legs[-1]._replace(layout=layout)
