"""Interleaving pipes."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any, TypeGuard

import pyarrow as pa
from torch.utils.data import IterDataPipe

from .._arrow.class_names import class_names
from .._arrow.classes import renumbering
from .._arrow.features import ColumnPath
from .._flow.batch_mix import as_branches, of_batches
from .._flow.counted_filters import uncounted_filters, with_counted_filters
from .._flow.nodes.base import Node
from .._flow.nodes.live_mix import mixed
from .._flow.nodes.mixed import Mixed
from .._flow.nodes.stream import Stream
from .._flow.probes import classes_in, has_classes_under_a_function
from .._flow.program import Placement, Program
from .._flow.steps.mapping import Map
from .._flow.steps.skipping import unwrapped
from .._plan import mix
from .._plan.order import Order
from .arguments import call, one_of, seed_of, whole
from .base import ArrowPipe
from .encoder import as_pipe


class ArrowMultiplexer(ArrowPipe[pa.Table]):
    """Interleaves the rows of several pipes. A column that one of them lacks is null in its rows.

    Pipes that are all batched mix by whole batches. Each then has the size and the columns of its own pipe, and shares
    count batches.

    Args:
        pipes: The pipes. One may be given twice.
        probabilities: Each pipe's share, in any unit. A dict such as `{0: [9, 1], 80_000: [1, 1]}` changes the shares
            at those rows of the mix, counted over all ranks. Without them every row comes once, and each pipe is spread
            evenly over the epoch. Beside an iterable of unknown length, the pipes take turns.
        seed: For the order of the draws.
        stopping_strategy: "first_exhausted" ends when a pipe does. "all_exhausted" starts pipes again until each has
            been read whole. "all_exhausted_without_replacement" gives every row once. With any of these and no shares,
            the pipes take turns. By default a mix with shares ends when a pipe does, and the others start further on
            in each epoch and pass. It counts the rows that an `arrow_filter`'s expression keeps when it is built.

    >>> import pyarrow as pa
    >>> from arrowpipes import ArrowReader
    >>> a, b = ArrowReader(pa.table({"x": [1, 2, 3]})), ArrowReader(pa.table({"x": [10, 20]}))
    >>> a.arrow_mux(b).peek()["x"].to_pylist()
    [1, 10, 2, 20, 3]
    """

    def __init__(
        self,
        *pipes: Iterable[Any],
        probabilities: Sequence[float] | Mapping[int, Sequence[float]] | None = None,
        seed: int = 0,
        stopping_strategy: str | None = None,
    ) -> None:
        pipes = tuple(pipe for given in pipes for pipe in (given if _holds_pipes(given) else [given]))
        if not pipes:
            raise ValueError("ArrowMultiplexer needs at least one pipe.")
        if any(isinstance(pipe, (list, tuple)) and pipe and isinstance(pipe[0], Real) for pipe in pipes):
            raise TypeError("A mix takes pipes, and a list of numbers is not one. Pass their shares as probabilities=.")
        sources = [as_pipe(pipe) for pipe in pipes]
        programs = [source._program for source in sources]
        is_batched = any(program.batching for program in programs)
        if is_batched and (rows := next((program for program in programs if not program.batching), None)):
            raise ValueError(f"A mix takes all batches or all rows. Add arrow_batch to {'.'.join(rows.shown)} too.")
        if not is_batched and (late := next((program for program in programs if program.tensors), None)):
            raise ValueError(f"A mix interleaves Arrow rows. Convert after it, not in {'.'.join(late.shown)}.")
        seed = seed_of(seed)
        weights, changes = _schedule(probabilities, len(pipes))
        nodes = as_branches(programs) if is_batched else [program.folded("arrow_mux") for program in programs]
        strategy: str | None
        if stopping_strategy is not None:
            strategy = one_of("stopping_strategy", stopping_strategy, mix.STRATEGIES)
            node = mixed(nodes, weights, seed, strategy, changes)
        elif weights or any(each.endless for each in nodes):
            _refuse_starved_streams(nodes)
            counted = list(map(with_counted_filters, nodes)) if weights else nodes
            if weights and (_placement(programs).world_size or 1) > 1:
                _refuse_uncounted_filters(counted)
            strategy = mix.FIRST if counted == nodes else None
            node = replace(mixed(counted, weights, seed, mix.FIRST, changes), order=Order(turns=True))
        else:
            strategy = None
            node = mixed(nodes, None, seed, mix.ONCE)
            node = replace(node, evenly=not any(isinstance(each, Stream) for each in node.walk()))
        _check_classes(programs, node, is_batched)
        shares = dict([(0, weights), *changes]) if changes else weights
        options = call("", probabilities=shares, seed=seed, stopping_strategy=strategy)[1:-1]
        inputs = [".".join(program.shown) for program in programs]
        shown = f"ArrowMultiplexer({', '.join(filter(None, [*inputs, options]))})"
        chain = [label for program in programs for label in program.chain] + [f"arrow_mux({len(pipes)}, {options})"]
        tokenizes = any(program.tokenizes for program in programs)
        program = Program(node, (shown,), tuple(chain), _placement(programs), tokenizes=tokenizes)
        super().__init__(of_batches(program, programs) if is_batched else program, *sources)


def _check_classes(programs: list[Program], node: Mixed, is_batched: bool) -> None:
    """A mix of rows numbers its labels by their classes' names, which it can't do for batches or after a function."""
    if is_batched:
        known = [branch.unbatched.known_schema for program in programs for branch in program.branches or [program]]
        named = [class_names(schema) for schema in known if schema is not None]
        differing = [
            path for one in named for path in one for other in named if other.get(path, one[path]) != one[path]
        ]
    else:
        mapped = [program for program in programs if any(isinstance(unwrapped(step), Map) for step in program.steps)]
        differing = [path for program in mapped for path in renumbering(program.schema, node.schema)]
    if differing := differing or _differing_under_functions(programs, None if is_batched else node.schema):
        raise ValueError(
            f"The pipes of the mix number the classes of {'.'.join(differing[0])!r} differently. Mix them before "
            "arrow_map and arrow_batch, which joins the classes by name. Or give their readers the same classes=, or "
            "classes=False to keep the numbers as they are."
        )


def _differing_under_functions(programs: list[Program], joined: pa.Schema | None) -> list[ColumnPath]:
    """A function that returns a dict drops the classes' names, and may still hand their numbers on."""
    nodes = [branch.unbatched for program in programs for branch in program.branches or [program]]
    if len(nodes) < 2 or not any(map(has_classes_under_a_function, nodes)):
        return []
    found: dict[ColumnPath, list[list[str]]] = {}
    renumbered = {} if joined is None else class_names(joined)
    for node in nodes:
        declared = class_names(node.schema)
        for path, names in classes_in(node).items():
            found.setdefault(path, []).append(renumbered.get(path, names) if path in declared else names)
    return [path for path, lists in found.items() if any(max(lists, key=len)[: len(each)] != each for each in lists)]


def _refuse_starved_streams(nodes: Sequence[Node]) -> None:
    """An iterable can't start further on in the next epoch, as files do."""
    for number, node in enumerate(nodes):
        others = [*nodes[:number], *nodes[number + 1 :]]
        if any(isinstance(each, Stream) for each in node.walk()) and not all(other.endless for other in others):
            raise ValueError(
                f"Pipe {number + 1} of the mix is an iterable, which starts anew in each epoch. If another pipe ends "
                'first, its later rows never come. Pass stopping_strategy="all_exhausted" to read it whole, or '
                '"first_exhausted" to accept that.'
            )


def _refuse_uncounted_filters(nodes: Sequence[Node]) -> None:
    """Ranks that were given by number may have no process group, over which others could hand them batches."""
    for number, node in enumerate(nodes):
        if step := next(uncounted_filters(node), None):
            raise ValueError(
                f"Pipe {number + 1} of the mix has {step.label}, whose rows can't be counted. Each rank would end with "
                "its own share of them, and might get no row at all. Filter by an expression over stored columns, or "
                'add arrow_repeat() to that pipe. To accept it, pass stopping_strategy="first_exhausted".'
            )


def _holds_pipes(given: Any) -> TypeGuard[Sequence[Any]]:
    return isinstance(given, (list, tuple)) and bool(given) and isinstance(given[0], IterDataPipe)


def _schedule(probabilities: Any, count: int) -> tuple[list[int] | None, mix.Changes]:
    """The first weights, and the later ones with their rows."""
    if not isinstance(probabilities, Mapping):
        return None if probabilities is None else _weights(probabilities, count), ()
    by_row = {whole("A key of probabilities", row, 0): _weights(each, count) for row, each in probabilities.items()}
    if 0 not in by_row:
        raise ValueError(f"probabilities has shares for the rows {sorted(by_row)}. Add those for row 0.")
    return by_row.pop(0), sorted(by_row.items())


def _weights(probabilities: Sequence[float], count: int) -> list[int]:
    if not isinstance(probabilities, Iterable):
        raise TypeError(f"probabilities must have one number for each pipe, not be {probabilities!r}.")
    shares = [float(each) for each in probabilities]
    if len(shares) != count:
        raise ValueError(f"There are {count} pipes but {len(shares)} probabilities. Give one for each.")
    if not all(math.isfinite(each) and each >= 0 for each in shares) or not any(shares):
        raise ValueError(f"probabilities must be finite, not negative and not all zero, not {shares}.")
    return mix.integer_weights(shares)


def _placement(programs: list[Program]) -> Placement:
    """What any of the readers was told holds for the whole mix."""
    agreed = {}
    for name in ("rank", "world_size", "lanes"):
        values = {getattr(program.placement, name) for program in programs} - {None}
        if len(values) > 1:
            raise ValueError(f"The readers of a mix must agree on {name}=, but they have {sorted(values)}.")
        agreed[name] = values.pop() if values else None
    return Placement(**agreed)
