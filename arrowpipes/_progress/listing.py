"""What a chain has left, written out as ranges of rows. A state holds that where its order depends on stored values."""

from __future__ import annotations

import base64
from functools import lru_cache
from typing import Any

import numpy as np

from .._flow.tracer import RowPart, Tracer
from .._plan.open_pools import PoolRows
from .._plan.pools import PoolGroup
from .._plan.row_sets import RowSet
from .files import numbers_as_text, numbers_from_text
from .layout import Json
from .ledger import Ledger


def as_listing(tracer: Tracer) -> Json:
    rows = [[*place, _as_text(RowSet.union(parts))] for place, parts in sorted(tracer.rows.items())]
    return {
        "rows": rows,
        "pools": [[*place, _pools_as_json(rows)] for *place, rows in tracer.pools],
        "rests": list(map(list, tracer.parts)),
        "untouched": sorted(tracer.untouched.items()),
        "accounted": sorted(tracer.accounted),
        "mix": [tracer.mix_end, tracer.mix_left],
    }


def from_listing(listing: Json, ledger: Ledger) -> Tracer:
    """The tracer that was written out. The ledger has what was left before the chain ran."""
    tracer = Tracer()
    tracer.rows.update({(source, number): [_from_text(text)] for source, number, text in listing["rows"]})
    for source, number, among_left, pools in listing["pools"]:
        rows = _pools_from_json(*pools).rows()
        if among_left:
            rows = ledger.left(source)[number].picked(rows)
        tracer.rows[source, number].append(rows)
    tracer.parts = [RowPart(*part) for part in listing["rests"]]
    tracer.untouched = dict(listing["untouched"])
    tracer.accounted = set(listing["accounted"])
    tracer.mix_end, tracer.mix_left = listing["mix"]
    return tracer


def _pools_as_json(rows: PoolRows) -> list[Any]:
    partly = {pool: _mask_as_text(mask) for pool, mask in rows.partly.items()}
    return [_groups_as_text(tuple(rows.groups)), _mask_as_text(rows.whole), partly]


def _pools_from_json(groups: list[str], whole: str, partly: dict[str, str]) -> PoolRows:
    runs, pools, folded, steps, sizes = map(numbers_from_text, groups)
    cuts = runs.cumsum()[:-1]
    by_group = zip(np.split(steps.cumsum(), cuts), np.split(sizes, cuts), pools.tolist(), folded.astype(bool).tolist())
    found = [PoolGroup(np.zeros(0, np.int64), *each) for each in by_group]
    return PoolRows(found, _mask_from_text(whole), {int(pool): _mask_from_text(mask) for pool, mask in partly.items()})


@lru_cache(maxsize=64)  # they are the same at every step
def _groups_as_text(groups: tuple[PoolGroup, ...]) -> list[str]:
    counts = np.array([(len(group.starts), group.pools, group.folded) for group in groups]).T
    starts, sizes = (np.concatenate([getattr(group, name) for group in groups]) for name in ("starts", "sizes"))
    return list(map(numbers_as_text, [*counts, np.diff(starts, prepend=0), sizes]))


def _mask_as_text(mask: np.ndarray) -> str:
    return base64.b64encode(np.packbits(mask).tobytes()).decode()


def _mask_from_text(text: str) -> np.ndarray:
    """The mask, padded to whole bytes."""
    return np.unpackbits(np.frombuffer(base64.b64decode(text), np.uint8)).view(bool)


def _as_text(rows: RowSet) -> str:
    return numbers_as_text(np.diff(rows.edges(), prepend=0))


def _from_text(text: str) -> RowSet:
    edges = numbers_from_text(text).cumsum()
    return RowSet(edges[::2], edges[1::2])
