"""From listed files to a source: their index, their partition columns, and one schema for all."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import pyarrow as pa

from ..._arrow.class_names import class_names, numbered_as
from ..._arrow.classes import renumbering
from ..._arrow.expressions import mentioned_columns
from ..._formats.detect import TEXT, is_text_format
from ..._formats.entry import BadFile
from ..._storage.store import File
from ..._util.garbage import collector_paused
from ..base import narrowed
from ..request import Request
from ..schemas import choose
from ..views.matches import Matches
from .indexing import Indexer
from .listed import Listed
from .part import Part, by_schema
from .partitions import typed_partitions
from .pruning import may_match, partition_facts
from .range_index import named_ranges, without_ranges
from .source import FileSource
from .unrelated import related_parts
from .valueless import guessed_types, without_guesses

#: Gives the schema of the training split, if these files are of another.
Training = Callable[[list[File]], pa.Schema | None]
_PROBES = 3
#: What a saved state, or the order of rows that it names, depends on.
_IN_STATES = ("fingerprint", "row_bytes", "open_bytes", "mapped")


def open_files(
    listed: list[Listed], request: Request, training: Training | None = None
) -> tuple[FileSource, Matches | None]:
    if request.format_options and not any(is_text_format(item.format) for item in listed):
        raise ValueError(f"format_options= applies to {TEXT} files, and {listed[0].file.name} is none. Leave it out.")
    indexer = Indexer(request)
    partitions = typed_partitions(listed, request.schema)
    possible = listed
    if request.filter is not None and not request.every_file:
        possible = _possible(partitions, indexer, request)
    found = indexer.index_all(possible)
    if all(part.text and not len(part.entry.schema) for part in found.values()):  # Among others, that is usual.
        raise BadFile(f"{next(iter(found)).file.name} is empty: it has neither rows nor column names. Write it again.")
    found = related_parts(found, request.named_columns)
    for item, part in found.items():
        part.put_in(partitions[item])
    source, matches = assemble(list(found.values()), request, indexer.skipped, training=training)
    if len(possible) < len(listed):
        source.unfiltered_files = partial(_count_rows, listed, request)
        source.unfiltered = partial(open_files, listed, replace(request, filter=None), training)
    return source, matches


def _possible(partitions: dict[Listed, dict[str, pa.Scalar]], indexer: Indexer, request: Request) -> list[Listed]:
    """The files that their folders don't rule out. One file is indexed first, for the types of the other columns."""
    listed = list(partitions)
    if not mentioned_columns(request.filter, list(partitions[listed[0]])):
        return listed
    for probe in listed[:: max(1, len(listed) // _PROBES)]:
        try:
            part = indexer.index(probe)
        except (BadFile, ValueError):
            continue
        part.put_in(partitions[probe])
        schema = _stored(part) if request.schema is None else request.schema
        distinct = {id(values): values for values in partitions.values()}
        facts = [partition_facts({key: each[key] for key in part.partition}, schema) for each in distinct.values()]
        may = dict(zip(distinct, may_match(request.filter, schema, facts)))
        return [item for item in listed if may[id(partitions[item])]] or [probe]
    return listed


def _count_rows(listed: list[Listed], request: Request) -> list[tuple[str, int]]:
    found = related_parts(Indexer(request).index_all(listed), request.named_columns)
    return [(part.file.name, part.rows) for part in found.values()]


@collector_paused()
def assemble(
    parts: list[Part],
    request: Request,
    skipped: dict[str, str],
    declared: Sequence[tuple[str, pa.Schema]] = (),
    training: Training | None = None,
) -> tuple[FileSource, Matches | None]:
    """`declared` is the schema of a table that the files belong to, whose columns exist even if no file has them."""
    schemas = {id(part.entry.schema): part.entry.schema for part in parts}
    ranges = {key: named_ranges(schema) for key, schema in schemas.items()}
    for part in parts:
        # Each piece of a table that was split or filtered keeps the whole table's range, which then says nothing.
        if found := ranges[id(part.entry.schema)].items():
            part.ranges = {name: each for name, each in found if len(each) == part.rows and name not in part.partition}
    names = list(dict.fromkeys(name for schema in schemas.values() for name in schema.names))
    guessed = guessed_types(parts, set(request.used(names)), request.schema)

    firsts: dict[Any, Part] = {}  # of the files that have the same columns
    for part in parts:
        firsts.setdefault((id(part.entry.schema), tuple(part.partition), tuple(part.ranges)), part)
    kinds = list(firsts.values())
    named = [(part.file.name, _with_ranges(without_guesses(_stored(part), guessed), part)) for part in kinds]
    delivered, needed = choose([*named, *declared], request.columns, request.filter, request.schema)
    has_classes = class_names(delivered) or (needed is not None and class_names(needed))
    trained = training([part.file for part in parts]) if training and has_classes else None
    if trained is not None:
        delivered = numbered_as(delivered, trained)
        needed = None if needed is None else numbered_as(needed, trained)
    if request.classes is not False:
        _join_classes(parts, [delivered] if needed is None else [delivered, needed], trained)
    source = FileSource(parts, without_ranges(delivered), skipped)
    source.filtered = () if needed is None else needed.names
    if request.schema is None and (guessed or any(part.ranges for part in kinds)):
        _keep_states_valid(source, kinds, request)
    return source, None if needed is None else Matches(FileSource(parts, needed, {}), request.filter)


def _join_classes(parts: list[Part], targets: list[pa.Schema], trained: pa.Schema | None) -> None:
    """Where files number their classes differently, each gets the numbers of the joined names."""
    groups = list(by_schema(parts).values())
    schemas = [members[0].entry.schema for members in groups]
    if trained is not None:
        schemas.append(trained)
    if len(schemas) < 2:
        return
    versions = defaultdict(set)
    for schema in schemas:
        for path, names in class_names(schema).items():
            versions[path].add(tuple(names))
    disputed = {path[0] for path, names in versions.items() if len(names) > 1}
    for members, target in product(groups, targets):
        target = narrowed(target, sorted(disputed.intersection(target.names)))
        try:
            changes = renumbering(members[0].entry.schema, target)
        except ValueError as error:
            raise ValueError(f"The files differ in their classes, so schema= must name them all. {error}") from None
        for part in members if changes else ():
            part.renumbering = {**part.renumbering, **changes}


def _keep_states_valid(source: FileSource, kinds: list[Part], request: Request) -> None:
    """A restored index or a better type changes no row's place, so states go by the columns as they are stored."""
    with contextlib.suppress(ValueError):  # Then no state was saved without the correction.
        schema, _ = choose([(part.file.name, _stored(part)) for part in kinds], request.columns, None, None)
        as_stored = FileSource(source.parts, schema, {})
        for name in _IN_STATES:
            setattr(source, name, getattr(as_stored, name))


def _stored(part: Part) -> pa.Schema:
    """The file's own columns, and those of its folders."""
    schema = part.entry.schema
    for name, value in part.partition.items():
        schema = schema.append(pa.field(name, value.type))
    return schema


def _with_ranges(schema: pa.Schema, part: Part) -> pa.Schema:
    for name in part.ranges:
        schema = schema.append(pa.field(name, pa.int64()))
    return schema
