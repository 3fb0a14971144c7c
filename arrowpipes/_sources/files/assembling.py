"""From listed files to a source: their index, their partition columns, and one schema for all."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import product
from typing import Any

import pyarrow as pa

from ..._arrow.class_names import class_names
from ..._arrow.classes import renumbering
from ..._arrow.expressions import mentioned_columns
from ..._formats.detect import TEXT, is_text
from ..._formats.entry import BadFile
from ..base import narrowed
from ..request import Request
from ..schemas import choose
from ..views.matches import Matches
from .indexing import Indexer
from .listed import Listed
from .partitions import typed_values
from .pruning import may_match, partition_facts
from .range_index import fitting, named_ranges, without_ranges
from .rules import FileRules
from .saved_index import SavedIndex
from .source import FileSource, Part, by_schema
from .unrelated import related_parts
from .valueless import guessed_types, without_guesses

_PROBES = 3
#: What a saved state, or the order of rows that it names, depends on.
_IN_STATES = ("fingerprint", "row_bytes", "open_bytes", "mapped")


def open_files(listed: list[Listed], request: Request, rules: FileRules) -> tuple[FileSource, Matches | None]:
    if request.format_options and not any(is_text(item.format) for item in listed):
        raise ValueError(f"format_options= applies to {TEXT} files, and {listed[0].file.name} is none. Leave it out.")
    if request.classes:
        raise ValueError(
            f"classes= names the folders of images or clips, and {listed[0].file.name} is none. To number a column's "
            "classes, give schema= a ClassLabel."
        )
    indexer = indexer_for(request)
    values = typed_values([item.partition for item in listed], request.schema)
    every_file = listed
    if request.filter is not None and not request.every_file and mentioned_columns(request.filter, list(values)):
        listed = _prune_partitions(listed, values, indexer, request)
    parts = indexer.index_all(listed)
    if all(part.text and not len(part.entry.schema) for part in parts):  # Among others, an empty shard is usual.
        raise BadFile(f"{parts[0].file.name} is empty: it has neither rows nor column names. Write it again.")
    by_file = {id(item.file): item for item in listed}
    parts = related_parts(parts, by_file, request.named_columns, rules)
    for part in parts if values else ():
        texts = by_file[id(part.file)].partition
        part.partition = _partition(texts, values, part)
        part.lies_in = {key: known[texts.get(key)].as_py() for key, known in values.items()}
    source, matches = assemble(parts, request, indexer.skipped)
    source.files_lacking = _files_lacking(source)
    if len(listed) < len(every_file):
        source.unfiltered_files = partial(_count_rows, every_file, request, rules)
    source.corrections = (*rules.corrections, *indexer.corrections, *_filter_corrections(source, request.filter))
    return source, matches


def _count_rows(listed: list[Listed], request: Request, rules: FileRules) -> list[tuple[str, int]]:
    parts = indexer_for(request).index_all(listed)
    return rows_by_file(related_parts(parts, {id(item.file): item for item in listed}, request.named_columns, rules))


def rows_by_file(parts: list[Part]) -> list[tuple[str, int]]:
    return [(part.file.name, int(part.entry.counts.sum())) for part in parts]


def _files_lacking(source: FileSource) -> dict[str, str]:
    names = set(source.schema.names).difference(source.filtered)
    lacking: dict[str, str] = {}
    for part in _one_of_each_kind(part for part in source.parts if part.entry.counts.any()):
        for name in names.difference(part.entry.schema.names, part.partition, part.ranges):
            lacking.setdefault(name, part.file.name)
    return lacking


def _one_of_each_kind(parts: Iterable[Part]) -> list[Part]:
    """The first of the files that have the same columns."""
    kinds: dict[Any, Part] = {}
    for part in parts:
        kinds.setdefault((id(part.entry.schema), tuple(part.partition), tuple(part.ranges)), part)
    return list(kinds.values())


def _filter_corrections(source: FileSource, filter: Any) -> list[str]:
    """No argument brings back a wrong result, but a state's refusal can say why the rows differ."""
    if filter is None:
        return []
    widened = {part.entry.schema.names[at] for part in source.parts for at in part.entry.layout.get("widened", ())}
    causes = {"isin": "is_in(" in str(filter), "far INT96 times": not widened.isdisjoint(source.filtered)}
    return [
        f"Release 0.1.0 could give the wrong rows for a filter with {cause}, and such a state can't go on."
        for cause, applies in causes.items()
        if applies
    ]


def indexer_for(request: Request) -> Indexer:
    saved = SavedIndex(request.index) if request.index else None
    return Indexer(
        request.format_options, request.schema, saved, request.skip_bad_files, request.columns, request.filter
    )


def assemble(
    parts: list[Part], request: Request, skipped: dict[str, str], declared: Sequence[tuple[str, pa.Schema]] = ()
) -> tuple[FileSource, Matches | None]:
    """`declared` is the schema of a table that the files belong to, whose columns exist even if no file has them."""
    schemas = {id(part.entry.schema): part.entry.schema for part in parts}
    ranges = {key: named_ranges(schema) for key, schema in schemas.items()}
    for part in parts if any(ranges.values()) else ():
        found = fitting(ranges[id(part.entry.schema)], part.entry)
        part.ranges = {name: values for name, values in found.items() if name not in part.partition}
    names = list(dict.fromkeys(name for schema in schemas.values() for name in schema.names))
    guessed = guessed_types(parts, set(request.used(names)), request.schema)

    kinds = _one_of_each_kind(parts)
    named = [(part.file.name, _with_ranges(without_guesses(_stored(part), guessed), part)) for part in kinds]
    delivered, needed = choose([*named, *declared], request.columns, request.filter, request.schema)
    if request.classes is not False:
        _join_classes(parts, [delivered] if needed is None else [delivered, needed])
    source = FileSource(parts, without_ranges(delivered), skipped)
    source.filtered = () if needed is None else needed.names
    if request.schema is None and (guessed or any(part.ranges for part in kinds)):
        _keep_states_valid(source, kinds, request)
    return source, None if needed is None else Matches(FileSource(parts, needed, {}), request.filter)


def _join_classes(parts: list[Part], targets: list[pa.Schema]) -> None:
    """Where files number their classes differently, each gets the numbers of the joined names."""
    groups = list(by_schema(parts).values())
    if len(groups) < 2:
        return
    versions = defaultdict(set)
    for members in groups:
        for path, names in class_names(members[0].entry.schema).items():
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


def _partition(texts: dict[str, str | None], values: dict[str, dict[Any, Any]], part: Part) -> dict[str, pa.Scalar]:
    """A column that the file itself holds wins over its folder's name."""
    stored = part.entry.schema
    return {key: known[texts.get(key)] for key, known in values.items() if not stored.get_all_field_indices(key)}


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


def _prune_partitions(
    listed: list[Listed], values: dict[str, dict[Any, Any]], indexer: Indexer, request: Request
) -> list[Listed]:
    """Drop the files that their folders rule out. One file is indexed first, for the types of the other columns."""
    for probe in listed[:: max(1, len(listed) // _PROBES)]:
        try:
            part = indexer.index(probe)
        except (BadFile, ValueError):
            continue
        part.partition = _partition(probe.partition, values, part)
        schema = _stored(part) if request.schema is None else request.schema
        groups = {tuple(item.partition.items()): item for item in listed}
        facts = [partition_facts(_partition(item.partition, values, part), schema) for item in groups.values()]
        possible = dict(zip(groups, may_match(request.filter, schema, facts)))
        return [item for item in listed if possible[tuple(item.partition.items())]] or [probe]
    return listed
