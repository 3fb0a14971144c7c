"""The saved state. Its keys are always the same and its values are plain, so that any checkpoint format can hold it."""

from __future__ import annotations

import zlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from .._flow.pins import Pins
from .._flow.program import Program
from .._flow.tracer import Refusal
from .._flow.versions import Version, at_versions, version_difference
from .._migrate import states as earlier
from .._migrate.old_graphs import as_first_built
from .._progress.cursors import CountedCursor, LaneCursor, LegCursor
from .._progress.differences import (
    DataMarks,
    chain_of,
    data_difference,
    data_of,
    sources_of,
    stage_difference,
    stages_in,
    stages_of,
)
from .._progress.edits import after_edits, layout_so_far
from .._progress.held_out import groups_of, moved_sides
from .._progress.history import History, Leg
from .._progress.layout import ChainLayout, Json
from .._progress.record import StateRecord
from .._progress.summary import summary
from .schedule.base import Schedule

#: The order of rows is part of the format. Its numbers are stored, and any other change to it needs a new version.
VERSION = 3
_DAMAGE = (KeyError, IndexError, TypeError, ValueError, AttributeError, StopIteration, zlib.error)
_NO_STATE = "This is not a state from arrowpipes' state_dict()"
_COUNTS = ("progress", "skipping", "fixed")
_CURSORS = {each.kind: each for each in (CountedCursor, LaneCursor, *earlier.CURSORS)}


class StepCount(NamedTuple):
    """A loader's count of its steps, which the position doesn't tell once the topology has changed."""

    #: Delivered or skipped in this pass.
    steps: int = 0
    #: The ranks, lanes and batch size, and the step from which they have been so.
    shape: Any = None
    since: int = 0

    def after(self, steps: int) -> StepCount:
        return self._replace(steps=self.steps + steps)

    def reshaped(self, shape: list[int]) -> StepCount:
        if shape == self.shape:
            return self
        return StepCount(self.steps, shape, since=self.steps)


class State(NamedTuple):
    """Where a run stands."""

    epoch: int
    #: Whether `set_epoch` chose the epoch.
    pinned: bool
    #: None at the beginning of the epoch.
    position: History | None = None
    #: "worker 1 of 4 on rank 0 of 2", if the position is that of one worker.
    worker: str = ""
    #: Whether a pass over `epoch` has ended, which only `set_epoch` makes the next epoch too.
    ended: bool = False
    pins: Pins = Pins()
    progress: StepCount | None = None
    #: The steps that `skip` has yet to leave out.
    skipping: int = 0
    #: With `ArrowLoader(steps=)`: its epoch, and the steps of it that are behind.
    fixed: Any = None


class SavedState(NamedTuple):
    """A state as it is written, before it is compared with any pipe."""

    state: State
    data: DataMarks
    version: int
    chain: str
    #: None where the files were left out.
    layout: ChainLayout | None
    #: What is left, if the layout can't tell that from the position.
    listing: Json | None
    #: The pipe's program as the release that wrote the state would have built it.
    compared: Program


def write(state: State, program: Program, names_files: bool = True) -> dict[str, Any]:
    """The state as a dict of plain values. Without `names_files`, its size doesn't grow with their number."""
    data = data_of(program)
    history = state.position or History()
    legs = [[cursor and cursor.as_json(), layout and layout.plan, listing] for cursor, layout, listing in history.legs]
    files = [leg.layout.files for leg in history.legs if leg.layout]
    content: Json = {"legs": legs, "pins": state.pins, "sampled": data.sampled}
    content |= {name: value for name in _COUNTS if (value := getattr(state, name))}
    if program.versions:
        content["versions"] = program.versions
    if groups := groups_of(program):
        content["groups"] = groups
    if history.substitute:
        content["first_built"] = {"with_sides": sources_of(history.substitute) != sources_of(program)}
    if names_files or files:
        layout, listing = layout_so_far(history, program, state.pins, state.epoch)
        content["layout"] = [layout.plan, listing]
        files.append(layout.files)
    marks = data.marks if names_files else b""
    return {
        "version": VERSION,
        "data": data.fingerprint,
        "chain": chain_of(stages_in(program)),
        "epoch": state.epoch,
        "pinned": state.pinned,
        "position": StateRecord(marks, files, content).as_text(),
        "worker": state.worker,
        "ended": state.ended,
    }


def _parse(saved: Mapping[str, Any], program: Program) -> SavedState:
    if saved["version"] == VERSION:
        chain = str(saved["chain"])
        record = StateRecord.from_text(saved["position"])
        first_built = record.content.get("first_built")
    else:
        chain, record = earlier.upgraded(saved, program)
        first_built = {"with_sides": False}
    content = record.content
    files = iter(record.files)
    legs = [Leg(_cursor(cursor), _layout(plan, files), listing) for cursor, plan, listing in content["legs"]]
    plan, listing = content.get("layout", (None, None))
    substitute = as_first_built(program, **first_built) if first_built else None
    state = State(
        epoch=int(saved["epoch"]),
        pinned=bool(saved["pinned"]),
        position=History(tuple(legs), substitute) if legs else None,
        worker=str(saved["worker"]),
        ended=bool(saved["ended"]),
        pins=Pins.from_json(*content["pins"]),
        progress=StepCount(*content["progress"]) if "progress" in content else None,
        skipping=content.get("skipping", 0),
        fixed=content.get("fixed"),
    )
    if state.epoch < 0:
        raise ValueError("the epoch is negative")
    versions = tuple(Version(*each) for each in content.get("versions", ()))
    data = DataMarks(saved["data"], content["sampled"], record.marks, versions, content.get("groups", ()))
    compared = program
    if substitute and saved["version"] < VERSION:
        compared = substitute
    return SavedState(state, data, saved["version"], chain, _layout(plan, files), listing, compared)


def _cursor(values: list[Any] | None) -> LegCursor | None:
    if not values:
        return None
    kind, *fields = values
    return _CURSORS[kind].from_json(*fields)


def _layout(plan: Json | None, files: Iterator[tuple[str, ...]]) -> ChainLayout | None:
    """The plan's layout, which takes the next of the state's lists of files."""
    if not plan:
        return None
    return ChainLayout(plan, next(files))


def _remedy(saved: SavedState, program: Program) -> str:
    """How to go on after a refusal. No advice may deliver rows again without saying so."""
    state = saved.state
    if program.node.endless:
        return (
            "To go on, build the pipe as it was. Without the state, an endless pipe starts over and repeats its rows."
        )
    if state.position is None:
        epoch = state.epoch + state.ended
        return f"No epoch is under way, so to go on with this pipe, leave the state out and call set_epoch({epoch})."
    return (
        f"To go on, build the pipe as it was. To give up the rest of epoch {state.epoch} instead, leave the state out "
        f"and call set_epoch({state.epoch + 1})."
    )


def as_saved(saved: Any, program: Program) -> Program:
    """The program over the versions of its tables that the state was saved with."""
    if not program.versions:
        return program
    try:
        versions = _parse(saved, program).data.versions
    except _DAMAGE:
        return program  # `read` says what is wrong
    return at_versions(program, versions)


def _checked(saved: Any, program: Program) -> SavedState:
    if not isinstance(saved, Mapping):
        raise ValueError(f"{_NO_STATE}: it is {type(saved).__name__}.")
    version = saved.get("version")
    if not isinstance(version, int):
        raise ValueError(f"{_NO_STATE}: it is a dict with the keys {list(saved)[:8]}.")
    if not 1 <= version <= VERSION:
        raise ValueError(
            f"The state has format version {version}, and this release reads versions 1 to {VERSION}. "
            "Upgrade arrowpipes."
        )
    try:
        return _parse(saved, program)
    except _DAMAGE as error:
        raise ValueError(f"The state is damaged ({error!r}). Load an earlier checkpoint.") from None


def _difference(saved: SavedState, program: Program) -> str | None:
    if stages := stage_difference(saved.chain, program):
        found = f"The state is for another chain: it has {stages[0]} where this pipe has {stages[1]}."
    elif data := data_difference(saved.data, saved.compared):
        found = f"The state is for other data: {version_difference(saved.data.versions, program.versions) or data}"
    else:
        return None
    if saved.version == VERSION:
        return found
    return " ".join([found, *earlier.advice(saved.version, saved.chain, saved.data.fingerprint, program)])


def _resumed(state: State, program: Program) -> State:
    """The state with its edits replayed, for the chain and the data that it was saved with."""
    history = state.position
    if not (history and history.edited):
        return state
    edited = after_edits(history.legs, history.substitute or program, state.pins, state.epoch)
    return state._replace(position=replace(edited, substitute=history.substitute))


def read(state: Any, program: Program) -> State:
    saved = _checked(state, program)
    if found := _difference(saved, program):
        if saved.layout:
            found += (
                " If the change is meant, ArrowLoader's load_state_dict(state, changed=True) goes on with the rest."
            )
        raise ValueError(f"{found} {_remedy(saved, program)}")
    return _resumed(saved.state, program)


def read_changed(state: Any, fresh: Schedule) -> tuple[State, str]:
    """The state after an edit, and what has changed. `fresh` is the schedule of a whole epoch of the new pipe."""
    program = fresh.program
    saved = _checked(state, program)
    # The fingerprint comes first, since naming a difference takes a look at every file.
    if saved.data.fingerprint == saved.compared.fingerprint and not _difference(saved, program):
        return _resumed(_traceable(saved), program), "Nothing has changed."
    if loaded := _on_old_sides(saved, program):
        return loaded, "The sides of a split have changed. This epoch ends on the old ones."
    if saved.state.position is None and (moved := moved_sides(saved.data, program)):
        raise ValueError(f"{_difference(saved, program)} {moved} {_remedy(saved, program)}")
    try:
        loaded = _edited(saved, fresh)
    except Refusal as refusal:
        raise ValueError(
            f"{_difference(saved, program)} changed=True can't tell exactly which rows are left, because "
            f"{refusal}. {_remedy(saved, program)}"
        ) from None
    return loaded, summary(saved.layout, stages_of(saved.chain), program, stages_in(program))


def _on_old_sides(saved: SavedState, program: Program) -> State | None:
    state = saved.state
    if saved.version == VERSION or state.position is None or stage_difference(saved.chain, program):
        return None
    substitute = as_first_built(program, with_sides=True)
    if substitute is None or data_difference(saved.data, substitute):
        return None
    history = replace(state.position, substitute=substitute)
    return _resumed(state._replace(position=history, pins=state.pins._replace(epoch=state.epoch)), program)


def _traceable(saved: SavedState) -> State:
    """The state, marked so that a resize leaves rows that can be traced: a run with `changed` may be edited later."""
    history = saved.state.position
    if not (history and history.cursors and saved.layout):
        return saved.state
    *before, last = history.cursors
    return saved.state._replace(position=history.with_cursors([*before, replace(last, traced=True)]))


def _edited(saved: SavedState, fresh: Schedule) -> State:
    state = saved.state
    program = fresh.program
    if state.position is None:
        return state._replace(pins=Pins())
    if saved.layout is None or state.worker:
        raise Refusal("the state lists no files. Load it into an ArrowLoader on the old data, and save it again")
    if saved.data.fingerprint == saved.compared.fingerprint and data_difference(saved.data, saved.compared):
        raise Refusal("a file has other values but the same size, start and end, so it passes for the old one")
    history = after_edits(state.position.ended(saved.layout, saved.listing), program, fresh.pins, state.epoch)
    progress = state.progress and state.progress._replace(shape=None)  # earlier steps can't be looked at any more
    return state._replace(position=history, pins=fresh.pins, progress=progress)
