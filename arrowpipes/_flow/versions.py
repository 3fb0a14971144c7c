"""Building a program again at the versions of its Delta Lake and Iceberg tables that a state was saved with.

A stage may work things out from its rows as it is built, so no source can be swapped under it. Instead a program that
reads such a table remembers the calls that made it.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar, cast

from .._util.warn import warn

ProgramT = TypeVar("ProgramT")
Function = TypeVar("Function", bound=Callable[..., Any])


class Version(NamedTuple):
    """What a state holds of a table."""

    #: A Delta Lake version or an Iceberg snapshot's id; None before the first snapshot.
    number: int | None
    #: The id of an Iceberg table's schema, which changes without a snapshot.
    schema: int | None


class Recipe:
    """Makes a program anew, drawing one version for each of its tables."""

    def __init__(self, make: Callable[[Iterator[Version]], Any]) -> None:
        self.make = make

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # It holds lambdas, and no worker has a use for it.


def note_table(program: ProgramT, version: Version, read_at: Callable[[Version], ProgramT]) -> ProgramT:
    """For a reader's new program."""

    def make(versions: Iterator[Version]) -> ProgramT:
        wanted = next(versions)
        return program if wanted == version else read_at(wanted)

    vars(program).update(versions=(version,), recipe=Recipe(make))
    return program


def note_making(program: ProgramT, inputs: Sequence[Any], build: Callable[..., ProgramT] | None) -> ProgramT:
    """For a new program that is the result of `build(*inputs)`. Without `build`, it can't be made again."""

    def make(versions: Iterator[Version]) -> ProgramT:
        assert build
        programs = [each.recipe.make(versions) if each.versions else each for each in inputs]
        return build(*programs)

    versioned = [each for each in inputs if each.versions]
    if versioned:
        vars(program).update(versions=tuple(version for each in versioned for version in each.versions), recipe=None)
        if build and all(each.recipe for each in versioned):
            vars(program).update(recipe=Recipe(make))
    return program


def repeatable(function: Function) -> Function:
    """For a function from a program to a new one, whose other arguments don't depend on the data."""

    @functools.wraps(function)
    def noting(program: Any, *arguments: Any, **options: Any) -> Any:
        made = function(program, *arguments, **options)
        return note_making(made, [program], lambda other: noting(other, *arguments, **options))

    return cast(Function, noting)


def at_versions(program: Any, saved: Sequence[Version]) -> Any:
    """The program itself where it can't be made again; `version_difference` then says what to do."""
    if not program.recipe or len(saved) != len(program.versions) or tuple(saved) == program.versions:
        return program
    try:
        return program.recipe.make(iter(saved))
    except ValueError as error:
        raise ValueError(f"The state is for another version of a table, which can't be read. {error}") from None


def warn_of_going_back(earlier: Any, latest: Any) -> None:
    if earlier.versions != latest.versions:
        warn(
            f"The state was saved with version {_numbers(earlier.versions)} of the data, which has had commits since. "
            "That version is read, also in later epochs. For the new rows, leave the state out and call set_epoch."
        )


def version_difference(saved: Sequence[Version], own: Sequence[Version]) -> str | None:
    if len(saved) != len(own) or _numbers(saved) == _numbers(own):
        return None
    if len(own) == 1:
        return f"it needs version={_numbers(saved)} of the table, and the reader has version {_numbers(own)}."
    return f"its tables need version= of {_numbers(saved)} in turn, and the readers have {_numbers(own)}."


def _numbers(versions: Sequence[Version]) -> str:
    return ", ".join(str(version.number) for version in versions)
