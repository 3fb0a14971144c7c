"""What a chain has left, written out as ranges of rows. A state holds that where its order depends on stored values."""

from __future__ import annotations

import numpy as np

from .._flow.tracer import RowPart, Tracer
from .._plan.row_sets import RowSet
from .files import numbers_as_text, numbers_from_text
from .layout import Json


def listed(tracer: Tracer) -> Json:
    rows = [[*place, _as_text(RowSet.union(parts))] for place, parts in sorted(tracer.rows.items())]
    return {
        "rows": rows,
        "rests": list(map(list, tracer.parts)),
        "untouched": sorted(tracer.untouched.items()),
        "accounted": sorted(tracer.accounted),
        "mix": [tracer.mix_end, tracer.mix_left],
    }


def from_listing(listing: Json) -> Tracer:
    tracer = Tracer()
    tracer.rows.update({(source, number): [_from_text(text)] for source, number, text in listing["rows"]})
    tracer.parts = [RowPart(*part) for part in listing["rests"]]
    tracer.untouched, tracer.accounted = dict(listing["untouched"]), set(listing["accounted"])
    tracer.mix_end, tracer.mix_left = listing["mix"]
    return tracer


def _as_text(rows: RowSet) -> str:
    return numbers_as_text(np.diff(rows.edges(), prepend=0))


def _from_text(text: str) -> RowSet:
    edges = numbers_from_text(text).cumsum()
    return RowSet(edges[::2], edges[1::2])
