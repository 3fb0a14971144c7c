"""The stages that choose rows by position or by group: head, skip, take, split and folds."""

from __future__ import annotations

from collections.abc import Iterable
from fractions import Fraction
from numbers import Real
from typing import Any

from .._arrow.digests import digest
from .._flow.nodes.head import head
from .._flow.views import columns_by_source, skipped, under_stages
from .._plan.split import Fold, Split
from .._sources.views.groups import Grouping, GroupSide
from .._sources.views.sides import unfiltered
from .._sources.views.taken import taken
from .access import Indices, positions, require_positions
from .arguments import call, optional_name, seed_of, whole
from .base import ArrowPipe
from .encoder import as_pipe
from .leaks import refuse_groups_within_series, refuse_leaky_skip, refuse_leaky_split
from .remaking import makes_pipes

_FINEST = 10**9
Pair = tuple[ArrowPipe[Any], ArrowPipe[Any]]


class ArrowHead(ArrowPipe[Any]):
    def __init__(self, source: Iterable[Any], n: int) -> None:
        pipe, rows = as_pipe(source), whole("n", n, 0)
        super().__init__(pipe._program.reordered(call("arrow_head", rows), lambda node: head(node, rows)), pipe)


class ArrowSkipper(ArrowPipe[Any]):
    def __init__(self, source: Iterable[Any], n: int, *, allow_overlap: bool = False) -> None:
        pipe, rows = as_pipe(source), whole("n", n, 0)
        if pipe._program.node.endless:
            raise ValueError("arrow_skip needs a pipe that ends. Call it before arrow_repeat.")
        if rows and not allow_overlap:
            refuse_leaky_skip(pipe._program.node)
        super().__init__(pipe._program.reordered(call("arrow_skip", rows), lambda node: skipped(node, rows)), pipe)


class ArrowTaker(ArrowPipe[Any]):
    def __init__(self, source: Iterable[Any], indices: Indices) -> None:
        pipe = as_pipe(source)
        numbers = positions(indices, require_positions(pipe._program, "arrow_take")).copy()
        label = f"arrow_take(<{len(numbers):,} rows #{digest(numbers)[:8]}>)"
        program = pipe._program.reordered(label, lambda node: under_stages(node, lambda rows: taken(rows, numbers)))
        super().__init__(program, pipe)


@makes_pipes
def split(
    source: Iterable[Any], fraction: float = 0.1, *, seed: int = 0, by: str | None = None, allow_overlap: bool = False
) -> Pair:
    if not isinstance(fraction, Real) or not 1 / _FINEST <= float(fraction) <= 1 - 1 / _FINEST:
        raise ValueError(f"fraction is the validation share, and must lie between 0 and 1, not {fraction!r}.")
    pipe, share, seed = as_pipe(source), Fraction(float(fraction)).limit_denominator(_FINEST), seed_of(seed)
    label = call("arrow_split", float(share), seed=seed, by=optional_name("by", by))
    if by is None:
        if not allow_overlap:
            refuse_leaky_split(pipe._program.node, "arrow_split")
        return _pair(pipe, label, Split(share, seed, False, allow_overlap), Split(share, seed, True, allow_overlap))
    grouping = _grouping(pipe, by, [share], seed, label, allow_overlap)
    return _pair(pipe, label, GroupSide(grouping, 0, False), GroupSide(grouping, 0, True))


@makes_pipes
def folds(
    source: Iterable[Any], k: int, *, by: str | None = None, seed: int = 0, allow_overlap: bool = False
) -> list[Pair]:
    pipe, count, seed = as_pipe(source), whole("k", k, 2), seed_of(seed)
    label = call("arrow_folds", count, by=optional_name("by", by), seed=seed)
    sides: list[list[Any]]
    if by is None:
        if not allow_overlap:
            refuse_leaky_split(pipe._program.node, "arrow_folds")
        if (rows := pipe._program.node.length) is not None and 0 < rows < count:
            raise ValueError(f"{label} needs at least {count} rows, one for each fold, but there are {rows}.")
        sides = [
            [Fold(number, count, seed, held_out, allow_overlap) for held_out in (False, True)]
            for number in range(count)
        ]
    else:
        cuts = [Fraction(number, count) for number in range(1, count)]
        grouping = _grouping(pipe, by, cuts, seed, label, allow_overlap)
        sides = [[GroupSide(grouping, number, held_out) for held_out in (False, True)] for number in range(count)]
    return [_pair(pipe, f"{label}[{number}]", *both) for number, both in enumerate(sides)]


def _grouping(
    pipe: ArrowPipe[Any], by: str, cuts: list[Fraction], seed: int, label: str, allow_overlap: bool
) -> Grouping:
    columns = columns_by_source(pipe._program.unbatched, by, label.partition("(")[0])
    if allow_overlap:
        return Grouping(columns, cuts, seed, label)
    refuse_groups_within_series(columns, by)
    return Grouping(columns, cuts, seed, label, unfiltered)


def _pair(pipe: ArrowPipe[Any], label: str, training: Any, validation: Any) -> Pair:
    def part(number: int, side: Any) -> ArrowPipe[Any]:
        return ArrowPipe(pipe._program.reordered(f"{label}[{number}]", lambda node: node.side(side)), pipe)

    return part(0, training), part(1, validation)
