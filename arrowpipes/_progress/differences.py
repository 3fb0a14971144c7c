"""What a state knows of its chain and its data, and saying how a pipe differs from that."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import NamedTuple

from .._arrow.digests import digest
from .._flow.nodes.scan import Scan
from .._flow.program import Program
from .._flow.versions import Version
from .._sources.base import Source
from .._sources.contents import HALF_MARK, NOT_SAMPLED, contents_of
from .._util.failing import listed

#: Where a label is cut.
_LABEL_CHARS = 4000
_SEPARATOR = " | "


class DataMarks(NamedTuple):
    """What a state knows of its data."""

    fingerprint: str
    #: See `Contents`. A state may lack either.
    sampled: str | None = None
    marks: bytes = b""
    versions: tuple[Version, ...] = ()
    #: Where its splits by groups cut them.
    groups: Sequence[str] = ()


def sources_of(program: Program) -> list[Source]:
    return [node.source for node in program.node.walk() if isinstance(node, Scan)]


def data_of(program: Program) -> DataMarks:
    contents = list(map(contents_of, sources_of(program)))
    sampled = [each.sampled for each in contents]
    marks = b"".join(each.marks for each in contents)
    return DataMarks(program.fingerprint, None if None in sampled else digest(sampled)[:16], marks)


def labels_of(program: Program) -> list[str]:
    labels = list(program.chain)
    if program.shuffles and not program.shuffle:
        labels.append("shuffle=False")
    return labels


def shortened(label: str, most: int = _LABEL_CHARS) -> str:
    return label if len(label) <= most else f"{label[:most]}#{digest(label)[:8]}"


def chain_of(labels: Iterable[str]) -> str:
    return _SEPARATOR.join(labels)


def stages_in(program: Program) -> list[str]:
    """As a state has them."""
    return stages_of(chain_of(map(shortened, labels_of(program))))


def stages_of(chain: str) -> list[str]:
    return chain.split(_SEPARATOR)


def stage_difference(saved: str, program: Program) -> tuple[str, str] | None:
    """The first stage that differs, as the state has it and as the program does."""
    pairs = zip_longest(stages_of(saved), stages_in(program), fillvalue="nothing")
    return next(((theirs, ours) for theirs, ours in pairs if theirs != ours), None)


def data_difference(saved: DataMarks, program: Program) -> str | None:
    if saved.fingerprint == program.fingerprint:
        if saved.sampled is None or data_of(program).sampled in (None, saved.sampled):
            return None
        return _file_difference(saved.marks, program) or "its values differ from those it was saved with."
    if found := _file_difference(saved.marks, program):
        return found
    if saved.marks:
        return (
            "the files are the same, so the reader's columns=, filter= or row_index= differs, or a table in memory, or "
            "what a LeRobot folder has in meta/, or arrow_window's time= or gaps=."
        )
    return "the files, their order or content, the columns or the filter differ from those it was saved with."


def file_marks(marks: bytes) -> list[tuple[bytes, bytes]]:
    """For each file, its fingerprint and its samples."""
    halves = [marks[start : start + HALF_MARK] for start in range(0, len(marks), HALF_MARK)]
    return list(zip(halves[::2], halves[1::2]))


def _file_difference(saved: bytes, program: Program) -> str | None:
    if not saved:
        return None
    names = [name for source in sources_of(program) for name in contents_of(source).files]
    theirs = file_marks(saved)
    ours = file_marks(data_of(program).marks)
    known = {each for each, _ in theirs}
    present = {each for each, _ in ours}
    if new := [name for name, (fingerprint, _) in zip(names, ours) if fingerprint not in known]:
        return f"{listed(new)} {'is' if len(new) == 1 else 'are'} new, or rewritten."
    if gone := [number for number, (fingerprint, _) in enumerate(theirs) if fingerprint not in present]:
        place = f"before {names[gone[0]]}" if gone[0] < len(names) else "last"
        return f"{len(gone):,} of its {len(theirs):,} files are missing. The first of them came {place}."
    if len(theirs) != len(ours):
        return f"it has {len(theirs):,} files where this pipe has {len(ours):,}, since some are listed twice or copied."
    if moved := [name for name, was, now in zip(names, theirs, ours) if was[0] != now[0]]:
        return f"the files are in another order, from {moved[0]} on."
    changed = [
        name for name, (_, was), (_, now) in zip(names, theirs, ours) if was != now and NOT_SAMPLED not in (was, now)
    ]
    if not changed:
        return None
    return f"{listed(changed)} {'has' if len(changed) == 1 else 'have'} changed."
