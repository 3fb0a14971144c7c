"""Files that something else has listed and given a schema: a table's log, or a `pyarrow.dataset.Dataset`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ..._storage.store import Store
from ..._util.parallel import in_parallel
from ..base import Source
from ..request import Request
from ..schemas import choose
from ..table import TableSource
from ..views.subset import Selection
from ..views.undeleted import Undeleted
from .assembling import assemble
from .field_ids import FieldIds, under_table_names
from .indexing import Indexer
from .listed import Listed
from .part import Part
from .pruning import may_match, partition_facts, range_facts


class DescribedFile(NamedTuple):
    store: Store
    path: str
    #: The columns that have one value in the whole file, which need not store them.
    partition: Mapping[str, pa.Scalar]
    #: The least and the greatest value of some columns.
    bounds: Mapping[str, pa.Array] = {}
    #: The ascending numbers of the rows that were deleted.
    deleted: np.ndarray | None = None
    #: The values of its partition, where transforms such as day(time) make them.
    lies_in: Mapping[str, Any] = {}


class Description(NamedTuple):
    #: For messages: "version 3 of the Delta Lake table data/events".
    name: str
    schema: pa.Schema
    files: Sequence[DescribedFile]
    version: int | None = None
    #: None if the files are matched to the schema by name.
    field_ids: FieldIds | None = None
    schema_id: int | None = None


def open_described(description: Description, request: Request) -> tuple[Source, Selection | None]:
    declared = [(description.name, description.schema)]
    if request.schema is None:
        request = replace(request, schema=description.schema)
    # This also checks the arguments, before any file is read.
    delivered, needed = choose(declared, request.columns, request.filter, request.schema)
    described = description.files
    if not described:
        return TableSource(delivered.empty_table()), None
    if needed is not None and not request.every_file:
        possible = may_match(request.filter, needed, [_facts(each, request.filter, needed) for each in described])
        described = [each for each, may in zip(described, possible) if may] or described[:1]

    listed = _find_all([(each.store, each.path) for each in described], description.name)
    file_of = dict(zip(listed, described))
    indexer = Indexer(request)
    files = {part: file_of[item] for item, part in indexer.index_all(listed).items()}
    if description.field_ids:
        _rename(files, description.field_ids, request.used(description.schema.names))
    for part, file in files.items():
        part.put_in(file.partition)
        part.lies_in = dict(file.lies_in or part.lies_in)
    source, matches = assemble(list(files), request, indexer.skipped, declared)
    if len(described) < len(description.files):
        places = [(each.store, each.path) for each in description.files]
        source.unfiltered_files = partial(_count_rows, places, description.name, request)
        source.unfiltered = partial(open_described, description, replace(request, filter=None))
    if all(file.deleted is None for file in files.values()):
        return source, matches
    return source, Undeleted(source.counts, _deleted_rows(files), matches)


def _rename(files: dict[Part, DescribedFile], ids: FieldIds, used: list[str]) -> None:
    """Gives each file's columns the names that the table has for them now."""
    renamed: dict[Any, pa.Schema | None] = {}
    for part, file in files.items():
        stored = part.entry.schema
        key = id(stored), *file.partition
        if key not in renamed:
            try:
                schema = under_table_names(stored, ids, used, file.partition)
            except ValueError as error:
                raise ValueError(
                    f"Cannot read {part.file.name}: {error}. Leave it out with columns=, or rewrite the data files."
                ) from None
            renamed[key] = None if schema.equals(stored) else schema
        if renamed[key] is not None:
            part.renamed_from = part.entry
            part.entry = replace(part.entry, schema=renamed[key])


def _facts(file: DescribedFile, expression: Any, schema: pa.Schema) -> list[list[Any]]:
    return partition_facts(file.partition, schema) + range_facts(file.bounds, expression, schema)


def _count_rows(places: list[tuple[Store, str]], owner: str, request: Request) -> list[tuple[str, int]]:
    return [(part.file.name, part.rows) for part in Indexer(request).index_all(_find_all(places, owner)).values()]


def _find_all(places: list[tuple[Store, str]], owner: str) -> list[Listed]:
    remote = any(not store.local for store, _ in places)
    return list(in_parallel(lambda place: _find(*place, owner), places, "Finding files", remote))


def _find(store: Store, path: str, owner: str) -> Listed:
    if file := store.stat(path):
        return Listed(file, "parquet", "")
    raise ValueError(
        f"{store.name(path)} is missing, but {owner} lists it. "
        "It may have been vacuumed or expired: read a later version, or restore the file."
    )


def _deleted_rows(files: dict[Part, DescribedFile]) -> np.ndarray:
    """Their numbers in all the files."""
    numbers, first = [], 0
    for part, file in files.items():
        if (rows := file.deleted) is not None:
            numbers.append(first + rows[(rows >= 0) & (rows < part.rows)])
        first += part.rows
    return np.concatenate(numbers)
