"""Noticing that other files would move rows from one side of a split to the other."""

from __future__ import annotations

from .._flow.program import Program
from .._sources.contents import contents_of
from .._sources.views.groups import Members
from .._sources.views.sides import splits_in
from .differences import DataMarks, file_marks, sources_of


def moved_sides(saved: DataMarks, program: Program) -> str | None:
    """Why rows that were trained on may now be validated; None if the sides hold."""
    before = set(saved.groups)
    now = set(groups_of(program))
    if before - now and now - before:
        return (
            "A split by= now cuts its groups elsewhere, so some that were trained on would be validated. Up to 4,096 "
            "groups are cut by their numbers of rows. To keep the sides, choose them with the reader's filter=."
        )
    old = [content for content, _ in file_marks(saved.marks)]
    sources = sources_of(program)
    files = [[content for content, _ in file_marks(contents_of(source).marks)] for source in sources]
    for number, source in enumerate(sources):
        by_number = any(not isinstance(split, Members) for split in splits_in(source))
        others = {file for other, own in enumerate(files) if other != number for file in own}
        if by_number and not _keeps_numbers(files[number], old, others):
            return (
                "A split goes by the rows' numbers, and other files now come before some that were read, so rows that "
                "were trained on would now be validated. Add files only at the end, or split with by=, a column of ids."
            )
    return None


def groups_of(program: Program) -> list[str]:
    """For each split by groups, a digest of where it cuts them."""
    splits = (split for source in sources_of(program) for split in splits_in(source))
    return sorted({split.side.grouping.fingerprint[:16] for split in splits if isinstance(split, Members)})


def _keeps_numbers(files: list[bytes], old: list[bytes], others: set[bytes]) -> bool:
    """Whether the known files still begin a source, in their order. `old` has the files of all sources, end to end."""
    known = set(old)
    kept = [file for file in files if file in known]
    if not kept:
        return True
    if files[: len(kept)] != kept:
        return False
    # Where an old source may have begun: at the start, or after a file of another.
    starts = [at for at, file in enumerate(old) if file == kept[0] and (at == 0 or old[at - 1] in others)]
    return any(old[at : at + len(kept)] == kept for at in starts)
