"""Features of tables: stacking numbers, and numbering categories."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from .._columns.features.categories import Buckets, Given, Vocabulary, check_categories
from .._columns.features.counting import Counts
from .._columns.features.ids import Numberer, Numbering
from .._columns.features.stack import Stacker, Stacking
from .._columns.sequences.runs import by_column, find_column
from .._columns.tensors.casts import STORAGE, TORCH
from .._flow.nodes.base import Node
from .._flow.nodes.leaf import leaves
from .._flow.nodes.repeat import Repeated
from .._flow.nodes.scan import Scan
from .._flow.nodes.threaded import ThreadedStep
from .._flow.nulls import places_lacking
from .._flow.program import Program
from .._flow.pushdown import over_source, source_under
from .._flow.steps.features import Operate
from .._flow.steps.mapping import name_of
from .._runtime.run import begin_pass
from .._sources.base import Ids, Source
from .._sources.contents import layers_of
from .._sources.files.source import FileSource
from .._sources.files.trained_classes import check_typed_as_in_training
from .._sources.stacked import Stacked
from .._sources.transformed import Transformed
from .._util.checks import whole
from .arguments import call, column_names, optional_whole
from .base import ArrowPipe, Columns, on_one_rank
from .encoder import as_pipe


class ArrowStacker(ArrowPipe[pa.Table]):
    """Replaces columns of numbers with one, which becomes a contiguous tensor of shape `[rows, len(columns)]`.

    Args:
        source: The pipe of rows.
        name: The name of the new column.
        columns: The columns, in the matrix's order.
        dtype: A torch or NumPy dtype; by default the one that NumPy would choose. Floats may be rounded, but a cast
            that would change an integer, lose a fraction or overflow is an error.
        fill_null: What nulls become: one value, or a dict by column. Without it, floats get NaN and integers raise.
        transform: From the filled NumPy matrix to one of the same shape, such as `numpy.log1p`. It must treat each row
            by itself, since it gets any number of them, in any thread.

    >>> import pyarrow as pa
    >>> from arrowpipes import ArrowReader
    >>> pipe = ArrowReader(pa.table({"a": [1, 2], "b": [0.5, None]})).arrow_stack("x", ["a", "b"], fill_null=0)
    >>> pipe.peek().to_pydict()
    {'x': [[1.0, 0.5], [2.0, 0.0]]}
    """

    def __init__(
        self,
        source: Iterable[Any],
        name: str,
        columns: Columns,
        *,
        dtype: Any = None,
        fill_null: Any = None,
        transform: Callable[[np.ndarray], Any] | None = None,
    ) -> None:
        if not (isinstance(name, str) and name):
            raise TypeError(f"arrow_stack takes the new column's name first, and then the columns, not {name!r}.")
        if transform is not None and not callable(transform):
            raise TypeError(f"transform must be a function of a NumPy matrix, not {transform!r}.")
        names, dtype = column_names(columns), _numpy_dtype(dtype)
        options = Stacking(name, by_column(fill_null, names, dict.fromkeys(names), "fill_null"), dtype, transform)
        shown = {"dtype": dtype and dtype.name, "fill_null": fill_null, "transform": transform and name_of(transform)}
        step = Operate(partial(Stacker, options=options), call("arrow_stack", name, names, **shown), [name])
        step.opaque = transform is not None
        step.is_named = transform is None or _is_numpys(transform)
        pipe = as_pipe(source)
        lacking = {} if pipe._program.tail else places_lacking(pipe._program.node)
        for column in names:
            if column in lacking and options.fills[column] is None:
                raise ValueError(
                    f"arrow_stack: column {column!r} is not in {lacking[column]}. If it has another name there, make "
                    f"them agree. Otherwise pass fill_null={{{column!r}: 0}}, or float('nan'), or leave it out."
                )
        super().__init__(_with_operation(pipe._program, step, _stacked), pipe)


class ArrowIds(ArrowPipe[pa.Table]):
    """Replaces categories, also inside lists, with int64 ids. 0 stands for a null, and for a value that is unknown.

    An id depends only on the value: not on its column's width or encoding, the file, the process or the release. The
    number 7 and the text "7" are two values.

    Args:
        source: The pipe of rows.
        columns: Columns of strings, bytes or whole numbers.
        vocabulary: A list of values for each column, as `pipe.vocabulary` makes them, or one list for all. A value's id
            is 1 plus its place, so an embedding table needs `len(values) + 1` rows.
        buckets: For the columns that have no vocabulary: one number, or a dict by column. A value's id is a hash of it,
            from 1 to `buckets - 1`.

    >>> import pyarrow as pa
    >>> from arrowpipes import ArrowReader
    >>> reader = ArrowReader(pa.table({"city": ["Oslo", "Rome", None, "Rome", "Bern"]}))
    >>> vocabulary = reader.vocabulary("city", max_size=2)
    >>> vocabulary, reader.arrow_ids("city", vocabulary=vocabulary).peek().to_pydict()
    ({'city': ['Rome', 'Bern']}, {'city': [0, 1, 0, 1, 2]})
    """

    def __init__(
        self,
        source: Iterable[Any],
        columns: Columns,
        *,
        vocabulary: Mapping[str, Sequence[Any]] | Sequence[Any] | None = None,
        buckets: int | Mapping[str, int] | None = None,
    ) -> None:
        names = column_names(columns)
        vocabularies = _vocabularies(vocabulary, names)
        counts = _bucket_counts(buckets, [name for name in names if name not in vocabularies])
        hashed = {count: Buckets(count) for count in counts.values()}  # columns that share one are numbered together
        numberings: dict[str, Numbering] = {name: vocabularies.get(name) or hashed[counts[name]] for name in names}
        digests = {name: each.digest for name, each in vocabularies.items()}
        shown = counts if isinstance(buckets, Mapping) else buckets
        label = call("arrow_ids", names, vocabulary=digests or None, buckets=shown)
        pipe, step = as_pipe(source), Operate(partial(Numberer, numberings=numberings), label, names)
        _check_hashed(pipe._program.unbatched, list(counts))
        super().__init__(_with_operation(pipe._program, step, partial(_numbered, numberings)), pipe)


def _check_hashed(node: Node, names: list[str]) -> None:
    given = node.known_schema or ()
    for leaf in leaves(node):
        stored = layers_of(leaf.source)[-1]
        as_stored = [field.name for field in given if field.name in names and field in stored.schema]
        if as_stored and isinstance(stored, FileSource):
            check_typed_as_in_training(stored, as_stored)


def _with_operation(program: Program, step: Operate, at_source: Callable[[Source, Operate], Source]) -> Program:
    """Where rows are decoded, the work is done as they are, and a shuffler then moves a few wide columns."""
    if program.tail:
        return program.then(step)
    # Every worker would run a user's function on all rows for a full shuffle, and not only on its own.
    source = source_under(program.node, through_full=step.is_named)
    if source is None or source.mapped:  # a map's blocks are kept whole, and would all be copied
        return program.rebuilt(step.label, lambda node: ThreadedStep(node, step))
    step.schema(source.schema)  # so that an error shows the types that the user knows
    return program.rebuilt(step.label, partial(over_source, source=at_source(source, step)))


def _numbered(numberings: Mapping[str, Numbering], source: Source, step: Operate) -> Source:
    """Parquet's decoder can put the ids in the place of a dictionary's strings, which spares a look-up for each row."""
    narrow = [name for name, numbering in numberings.items() if numbering.highest < 1 << 31]
    coded = source.as_dictionaries(narrow, Ids(step.label, {name: numberings[name].ids for name in narrow}))
    given = {name: Given() for name in narrow if coded.schema.field(name).type != source.schema.field(name).type}
    coded = coded.as_dictionaries([name for name in numberings if name not in narrow])
    return Transformed(coded, partial(Numberer, numberings={**numberings, **given}), step.label, opaque=False)


def _stacked(source: Source, step: Operate) -> Source:
    """Ids that the source has made go straight into the matrix."""
    stacker = step.operation_for(source.schema)
    assert isinstance(stacker, Stacker)
    before = source.operation if isinstance(source, Transformed) else None
    if not (isinstance(before, Numberer) and before.only_fills and sorted(before.inputs) == sorted(stacker.inputs)):
        return Stacked(source, step.operation_for, step.label, opaque=not step.is_named)
    assert isinstance(source, Transformed)
    both = partial(Stacker, options=stacker.with_zeros_for_nulls())
    return Stacked(source.inner, both, f"{source.label}.{step.label}", opaque=not step.is_named)


def _is_numpys(function: Any) -> bool:
    return isinstance(function, np.ufunc) and getattr(np, function.__name__, None) is function


def _numpy_dtype(given: Any) -> np.dtype | None:
    if given is None:
        return None
    if given is torch.bfloat16:
        raise TypeError("Arrow has no bfloat16. Stack as torch.float32, and pass dtype= to arrow_to_tensor.")
    dtype = STORAGE.get(given) if isinstance(given, torch.dtype) else np.dtype(given)
    if dtype not in TORCH:
        raise TypeError(f"dtype must be a float, integer or bool dtype such as torch.float32, not {given!r}.")
    return dtype


def _vocabularies(given: Any, names: list[str]) -> dict[str, Vocabulary]:
    """A dict may have more columns than the stage, so that one serves several calls."""
    if isinstance(given, Mapping):
        return {name: Vocabulary(given[name], name) for name in names if name in given}
    return {} if given is None else dict.fromkeys(names, Vocabulary(given, names[0]))


def _bucket_counts(given: Any, names: list[str]) -> dict[str, int]:
    """`names` are the columns that have no vocabulary."""
    counts = given if isinstance(given, Mapping) else {} if given is None else dict.fromkeys(names, given)
    if given is not None and (not names or set(counts) - set(names)):
        raise ValueError(f"buckets= is for the columns that have no vocabulary, which are {names}, not {given!r}.")
    if missing := [name for name in names if name not in counts]:
        raise ValueError(
            f"arrow_ids has no ids for column {missing[0]!r}. Pass buckets=, or vocabulary=pipe.vocabulary(columns)."
        )
    if any(whole("buckets", count, 2) > 1 << 63 for count in counts.values()):
        raise ValueError(f"buckets must be at most 2**63, so that ids fit an int64, not {given!r}.")
    return {name: int(counts[name]) for name in names}


def vocabulary(pipe: ArrowPipe[Any], columns: Columns, min_count: int, max_size: int | None) -> dict[str, list[Any]]:
    names, program = column_names(columns), pipe._program
    min_count, max_size = whole("min_count", min_count), optional_whole("max_size", max_size)
    if program.node.endless:
        raise ValueError("An endless pipe has no vocabulary. Ask the pipe before arrow_repeat.")
    for name in names:
        check_categories(pipe.schema.field(find_column(pipe.schema, name, "vocabulary")), "vocabulary")
    repeats = any(isinstance(node, Repeated) for node in program.node.walk())
    source = None if program.tail or repeats else source_under(program.node)
    if source is not None:  # only these columns are read, and in file order
        program = Program(Scan(source.select(names).as_dictionaries(names)), program.shown, program.chain)
    counts = {name: Counts(name) for name in names}
    for table in begin_pass(on_one_rank(program), pipe._epochs.upcoming()):
        for name in names:
            for array in table[name].chunks:
                counts[name].add(array)
    return {name: counts[name].most_common(min_count, max_size) for name in names}
