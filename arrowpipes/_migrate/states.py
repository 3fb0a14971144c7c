"""States of versions 1 and 2, rewritten as version 3 has them.

In version 1, "position" is the JSON of a schedule: a list of counted legs, or a dict of the lanes. Version 2 has that
under "at", in a record like version 3's, and under "eras" a layout and such a position for each chain of the epoch.
"""

from __future__ import annotations

import base64
import json
import zlib
from collections.abc import Iterator, Mapping
from itertools import zip_longest
from typing import Any

from .._flow.nodes.permuted import Permuted
from .._flow.nodes.shuffle import Shuffled
from .._flow.pins import ORDERED, Pins
from .._flow.program import Program
from .._plan.order import Order
from .._progress.cursors import CountedCursor, LaneCursor
from .._progress.differences import chain_of, labels_of, shortened, sources_of, stage_difference, stages_of
from .._progress.layout import Json
from .._progress.record import StateRecord
from . import old_files
from .laps import CursorBeforeLaps
from .old_graphs import OTHER_SIDES, OWN_GROUPS, as_first_built, has_moved_groups

#: Those that only migrated states have.
CURSORS = (CursorBeforeLaps,)

ORDERS = {
    1: Order(wide_blocks=0, shared_bytes=1 << 62, surveys=False, horizon_rows=0),
    2: Order(wide_blocks=1024, shared_bytes=192 << 20, surveys=True, horizon_rows=0),
}
#: How a label of version 2 asked for order 1.
_ORDER_1 = ", order=1"
_LABEL_CHARS_1 = 80


def upgraded(saved: Mapping[str, Any], program: Program) -> tuple[str, StateRecord]:
    """The state's chain and its record."""
    stages = stages_of(saved["chain"])
    if saved["version"] == 1:
        stages = _in_full(stages, program)
        old = {"at": _json(saved["position"]), "pins": {"released_order": True}, "sampled": None}
        record = StateRecord(b"", [], old)
    else:
        record = StateRecord.from_text(saved["position"], _json)
    content = dict(record.content)
    content["pins"] = _pins(content["pins"], stages, program, saved["epoch"])
    content["legs"] = []
    eras = content.pop("eras", [])
    for plan, at in eras[:-1]:
        content["legs"] += _ended_legs(_plan(plan), at)
    content["legs"] += [[cursor, None, None] for cursor in _cursors(content.pop("at"))]
    if eras:
        plan, listing = eras[-1]
        content["layout"] = [_plan(plan), _listing(listing)]
    return chain_of(stage.replace(_ORDER_1, "") for stage in stages), record._replace(content=content)


def _json(text: str) -> Any:
    if text.startswith("zlib:"):
        return json.loads(zlib.decompress(base64.b85decode(text.removeprefix("zlib:"))))
    return json.loads(text)


def _listing(old: Json | None) -> Json | None:
    return old and {**old, "pools": []}


def _in_full(stages: list[str], program: Program) -> list[str]:
    """The labels at today's length. Version 1 cut them shorter."""
    whole = {shortened(label, _LABEL_CHARS_1): shortened(label) for label in labels_of(program)}
    return [whole.get(stage, stage) for stage in stages]


def _pins(old: Json, stages: list[str], program: Program, epoch: int) -> Pins:
    in_order_1 = {stage.replace(_ORDER_1, "") for stage in stages if _ORDER_1 in stage}
    orders = []
    for node in program.node.walk():
        if isinstance(node, ORDERED):
            is_first = isinstance(node, Shuffled) and (old["released_order"] or node.step.label in in_order_1)
            orders.append(ORDERS[1] if is_first else ORDERS[2])
    return Pins(orders, _sizes(old.get("sizes"), program), old.get("bucket_window", 0), epoch)


def _sizes(old: list[int] | None, program: Program) -> list[int] | None:
    """The sizes of today's nodes. Steps after a full shuffle were nodes above it, each with a size."""
    if old is None:
        return None
    sizes = list(old)
    for number, node in enumerate(program.node.walk()):
        if isinstance(node, Permuted):
            del sizes[number : number + node.pushed_steps]
    return sizes


def _ended_legs(plan: Json, at: Any) -> list[Any]:
    if plan.get("graph") is None:
        return [[None, plan, _listing(at)]]
    *earlier, last = _cursors(at) or [None]
    return [*([cursor, None, None] for cursor in earlier), [last, plan, None]]


def _cursors(at: Any) -> list[Any]:
    if at is None:
        return []
    if isinstance(at, dict):
        return list(_lane_cursors(at))
    return list(_counted_cursors(at))


def _counted_cursors(legs: list[Any]) -> Iterator[list[Any]]:
    for leg, following in zip_longest(legs, legs[1:]):
        lanes, group, batch_size, drop_last, delivered, *_ = leg
        values = [lanes, batch_size, False, group, drop_last, delivered]
        if following is None or any(following[5:]):  # its sixth value says that the resize kept the passes
            yield [CountedCursor.kind, *values]
        else:
            yield [CursorBeforeLaps.kind, *values, following[0]]


def _lane_cursors(at: Json) -> Iterator[list[Any]]:
    for shares in at.get("resizes", ()):
        yield [LaneCursor.kind, shares[0][1], at["batch_size"], False, 1, {0: 0}, {0: shares}, 1]
    lanes = at["turns"], at["strands"], at.get("split", 1)
    yield [LaneCursor.kind, at["lanes"], at["batch_size"], False, at["ranks"], *lanes]


def _plan(old: Json) -> Json:
    if not old.get("graph"):
        return old
    return {**old, "graph": _node(old["graph"])}


def _node(old: Json) -> Json:
    kind = old["is"]
    node = {**old, "of": list(map(_node, old.get("of", ())))}
    if kind == "shuffle":
        node["order"] = ORDERS[old["order"]]
    elif kind == "mix":
        node |= {"order": ORDERS[2], "evenly": False}
    elif kind in ("step", "filter", "pack"):
        traits = [kind == "step", old.get("opaque", False), old.get("starts_small", False), True, kind == "pack"]
        node = {"is": "step", "depth": old["depth"], "traits": traits, "size": old["size"], "of": node["of"]}
    return node


def advice(version: int, chain: str, fingerprint: str, program: Program) -> list[str]:
    """For a state that is refused: the arguments with which the program reads what it read then."""
    stages = stage_difference(chain, program)
    if stages is None:
        sources = sources_of(program)
        kept = [OWN_GROUPS] if any(map(has_moved_groups, sources)) else []
        if (old := as_first_built(program, with_sides=True)) and old.fingerprint == fingerprint:
            return [OTHER_SIDES, *kept]
        return [*dict.fromkeys(each for source in sources for each in old_files.advice(source, version)), *kept]
    theirs, ours = stages
    found = []
    for stage, option, had_it, argument in _CHANGED_DEFAULTS:
        # An old state has only the text of its labels.
        is_stage = theirs.startswith(f"{stage}(") and ours.startswith(f"{stage}(")
        if is_stage and (option in theirs, option in ours) == (had_it, not had_it):
            found.append(f"A default has changed since it was saved. To go on, pass {argument} to {stage}.")
    return found


#: A stage, an option, whether the old label had it and the new one lacks it or the reverse, and what brings it back.
_CHANGED_DEFAULTS = [
    ("arrow_mux", "stopping_strategy='first_exhausted'", True, 'stopping_strategy="first_exhausted"'),
    ("arrow_tokenize", "json=True", False, "as_stored=True"),
    ("arrow_tokenize", "adapted=True", False, "as_stored=True"),
    ("arrow_pack", "strategy='concat'", True, 'strategy="concat"'),
    ("arrow_pack", "trimmed=True", False, "as_stored=True"),
]
