"""Going on with another chain. What the legs have left is followed down to the files, and the chain runs over that."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from .._flow.lane import PassContext
from .._flow.nodes.base import Node
from .._flow.nodes.leaf import leaves
from .._flow.pins import Pins, sized
from .._flow.program import Program
from .._flow.tracer import Refusal, Tracer
from .cursors import LegCursor, left_by
from .files import Files, names_of
from .history import History, Leg
from .layout import ChainLayout, Json, layout_of, stand_in, with_source_numbers
from .ledger import Ledger
from .listing import as_listing, from_listing
from .rebuilding import remainder_in


def after_edits(legs: Sequence[Leg], program: Program, pins: Pins, epoch: int) -> History:
    """The history of these legs, with what they leave of `program`, the chain since the last edit."""
    history = History(tuple(legs))
    ledger = Ledger()
    _replay(ledger, history.edited, epoch)
    _enrol(ledger, layout_of(program, pins))
    node = remainder_in(with_source_numbers(sized(program.node, pins)), ledger)
    return replace(history, program=replace(program, node=node), ledger=ledger)


def layout_so_far(history: History, program: Program, pins: Pins, epoch: int) -> tuple[ChainLayout, Json | None]:
    """What an edit will need to know of the chain that runs now: its layout, and perhaps a listing of its rest."""
    program = history.substitute or program
    layout = layout_of(program, pins)
    if not (history.cursors and layout.needs_listing):
        return layout, None
    if history.program:
        node = history.program.node
    else:
        node = with_source_numbers(sized(program.node, pins))
    try:
        tracer = _traced(node, history.cursors, PassContext(epoch, program.shuffle), program.has_whole_batches)
    except Refusal as refusal:
        return ChainLayout({"refused": str(refusal)}), None
    return layout, as_listing(tracer)


def _replay(ledger: Ledger, legs: Sequence[Leg], epoch: int) -> None:
    """Notes in the ledger what the legs have left. The last ends with an edit."""
    cursors: list[LegCursor] = []
    for cursor, layout, listing in legs:
        if cursor:
            cursors.append(cursor)
        if not layout:
            continue
        follows_an_edit = bool(ledger.members)
        files = _enrol(ledger, layout)
        if listing:
            ledger.update(from_listing(listing, ledger))
        elif cursors:
            node = stand_in(layout, files)
            if follows_an_edit:
                node = remainder_in(node, ledger)
            ledger.update(_traced(node, cursors, PassContext(epoch, layout.plan["shuffle"]), whole_batches=False))
        cursors = []


def _enrol(ledger: Ledger, layout: ChainLayout) -> list[Files]:
    layout.check()
    files = list(map(Files.from_text, layout.files))
    ledger.enrol(layout.plan["sources"], files)
    return files


def _traced(node: Node, cursors: Sequence[LegCursor], run: PassContext, whole_batches: bool) -> Tracer:
    *earlier, last = cursors
    return last.trace(left_by(earlier, node, run, whole_batches), run, whole_batches)


class Consumed(NamedTuple):
    """What an epoch has delivered of one source, on all ranks."""

    #: The source's file, or the folder that its files share.
    source: str
    rows: int
    #: The rows as a multiple of all that it has.
    passes: float


def consumed(history: History, program: Program, pins: Pins, epoch: int) -> list[Consumed]:
    ledger = (history.ledger or Ledger()).copy()
    legs = history.ended(*layout_so_far(history, program, pins, epoch))
    _replay(ledger, legs[len(history.edited) :], epoch)
    if not ledger.counts_rows:
        raise Refusal("a mix has ended with its first exhausted pipe, and it is not known what it left of the others")
    found = []
    for number, leaf in enumerate(leaves((history.substitute or program).node)):
        rows = ledger.delivered(number)
        found.append(Consumed(shared_path(names_of(leaf.source)), rows, rows / (leaf.length or 1)))
    return found


def shared_path(paths: list[str]) -> str:
    """The one file, or the folder of all."""
    if len(paths) == 1:
        return paths[0]
    return os.path.dirname(os.path.commonprefix(paths))  # noqa: RUF071 (commonpath would spoil a URL)
