"""The classes and the types of the training split, which those of the other splits must match."""

from __future__ import annotations

import glob
import posixpath
import warnings
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any

import pyarrow as pa

from ..._arrow.class_names import class_names, numbered_as
from ..._arrow.classes import renumbered, renumbering
from ..._arrow.digests import digest
from ..._arrow.unify import merged_metadata
from ..._formats.detect import BINARY
from ..._formats.entry import BadFile
from ..._storage.store import File
from .data_files import format_of, natural_key
from .indexing import Indexer
from .listed import Listed, folder_of, path_of
from .listing import Listing, list_files
from .part import Part
from .source import FileSource
from .splits import ALL, is_training, words_in

#: So many of a path's last names may tell its split.
_NEAR_NAMES = 3
_UNTYPED = ("csv", "tsv")


def training_schema(listing: Listing, files: list[File]) -> pa.Schema | None:
    """For the files of a held-out split: the columns of the training split beside it. Only their features count."""
    request = listing.request
    if request.classes is False or (request.schema is not None and class_names(request.schema)):
        return None
    parts = _training_parts(listing, files, BINARY.values())
    if not parts:
        return None
    schemas = {id(part.entry.schema): part.entry.schema for part in parts}.values()
    names = dict.fromkeys(name for schema in schemas for name in schema.names)
    return pa.schema([(name, pa.null()) for name in names], merged_metadata(schemas))


def check_typed_as_in_training(source: FileSource, names: Iterable[str]) -> None:
    """For columns that are hashed. A CSV file is typed by itself, and 12345 has another hash than "12345"."""
    if source.listing is None or not all(part.format in _UNTYPED for part in source.parts):
        return
    for part in _training_parts(source.listing, [part.file for part in source.parts], _UNTYPED):
        for name in set(names).intersection(part.entry.schema.names):
            own, trained = source.schema.field(name).type, part.entry.schema.field(name).type
            if pa.string() in (own, trained) and any(map(pa.types.is_integer, (own, trained))):
                raise ValueError(
                    f"Column {name!r} is {own} in {source.files[0]} but {trained} in {part.file.name}, so one value "
                    f"would get two ids. Give both readers format_options={{'column_types': {{{name!r}: 'string'}}}}."
                )


def _training_parts(listing: Listing, files: list[File], formats: Collection[str]) -> list[Part]:
    """Empty unless `files` are held out, and the training files beside them are all of these formats."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # They would be about files that are not read.
        try:
            found = _training_files(listing, files)
            if not found or any(item.format not in formats for item in found):
                return []
            return list(Indexer(replace(listing.request, index=None, skip_bad_files=True)).index_all(found).values())
        except (ValueError, FileNotFoundError, PermissionError, BadFile):  # There is no such split to be had.
            return []


def _training_files(listing: Listing, files: list[File]) -> list[Listed]:
    split = listing.request.split
    if split is None:
        places = dict.fromkeys((file.store, _training_pattern(path_of(file))) for file in files)
        if not all(pattern for _, pattern in places):
            return []
        found = [file for store, pattern in places for file in store.glob(pattern)]
        found.sort(key=lambda file: natural_key(file.path))
        return [Listed(file, format_of(file), folder_of(file)) for file in found]
    if split == ALL or is_training(split):
        return []
    listed = list_files(listing._replace(request=replace(listing.request, split="train")))
    return listed if isinstance(listed, list) else []


def _training_pattern(path: str) -> str:
    """For a file that its name or a folder near it holds out, a glob of the training files. Else it is empty."""
    names = path.split("/")
    ending = glob.escape(posixpath.splitext(path)[1])
    for below, name in enumerate(reversed(names[-_NEAR_NAMES:])):
        words = words_in(name.rpartition("=")[2])
        if below and words and not name.endswith(words[-1]):  # such as test_results
            continue
        if any(map(is_training, words[-1:])):
            break
        if words:
            before = glob.escape("/".join([*names[: -below - 1], name.rpartition(words[-1])[0]]))
            return f"{before}[Tt]rain*{'/*' * below}{ending}"
    return ""


def in_training_classes(dataset: Any, splits: Mapping[str, Any]) -> Any:
    """A `Dataset` that is one of `splits`, with its labels numbered as in the training split."""
    trained = next((each for name, each in splits.items() if is_training(name)), dataset)
    table = dataset.data.table
    schema = numbered_as(table.schema, trained.data.table.schema)
    if not (changes := renumbering(table.schema, schema)):
        return dataset
    table = renumbered(table, changes).replace_schema_metadata(schema.metadata)
    fingerprint = digest(dataset._fingerprint, trained._fingerprint)
    return type(dataset)(table, indices_table=dataset._indices, fingerprint=fingerprint)
