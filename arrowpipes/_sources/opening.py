"""From ArrowReader's arguments to a source."""

from __future__ import annotations

import operator
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa

from .._arrow.expressions import check_expression
from .._arrow.features import arrow_schema_of
from .._formats.detect import BINARY, TEXT
from . import objects, plugin
from .base import Source
from .files.assembling import open_files
from .files.described import open_described
from .files.listed import Listed
from .files.listing import Listing, list_files
from .files.splits import pick_split
from .files.trained_classes import in_training_classes, training_schema
from .lakehouse.finding import TableFolder
from .lakehouse.tables import TableVersion, describe, table_object
from .lerobot.finding import RobotFolder
from .lerobot.frames import open_robot
from .media.formats import FOLDERS, MEDIA_FORMATS
from .media.opening import open_media
from .request import Classes, Request
from .schemas import choose
from .table import DatasetSource, TableSource
from .views.matches import Matches
from .views.subset import Selection

_ACCEPTED = "a path, folder, glob, list of paths, table, DataFrame, Dataset or Arrow stream"


def open_source(
    source: Any,
    *,
    columns: Iterable[str] | None = None,
    filter: Any = None,
    format: str | None = None,
    format_options: Mapping[str, Any] | None = None,
    schema: Any = None,
    split: str | None = None,
    filesystem: Any = None,
    storage_options: Mapping[str, Any] | None = None,
    index: str | os.PathLike[str] | None = None,
    on_bad_file: str = "raise",
    config: str | None = None,
    version: int | None = None,
    classes: Any = None,
    every_file: bool = False,
) -> tuple[Source, Selection | None]:
    """Find and index the data. With a filter, or where rows were deleted, also count the rows that remain.

    With `every_file`, those that the filter rules out by their folders are indexed too, so that it moves no row number.
    """
    if filter is not None:
        check_expression(filter)
    if on_bad_file not in ("raise", "skip"):
        raise ValueError(f'on_bad_file must be "raise" or "skip", not {on_bad_file!r}.')
    if format_options is not None and not isinstance(format_options, Mapping):
        raise TypeError(f"format_options must be a dict, not {type(format_options).__name__}.")
    split, config = (None if name is None else str(name) for name in (split, config))
    if isinstance(source, Mapping) and source and all(map(_is_dataset, source.values())):
        by_name = {str(name): dataset for name, dataset in source.items()}
        source, split = by_name[pick_split(list(by_name), split, "The DatasetDict")], None
        if classes is False:
            classes = None
        elif schema is None:
            source = in_training_classes(source, by_name)
    request = Request(
        columns=_column_names(columns),
        filter=filter,
        schema=arrow_schema_of(schema),
        format_options=format_options,
        index=_index_path(index),
        skip_bad_files=on_bad_file == "skip",
        every_file=every_file,
        classes=_classes(classes),
        format=_format_name(format),
        split=split,
        config=config,
    )
    version = _version(version)
    for_folders = {"format_options": format_options, "split": split, "config": config, "classes": classes}

    if _is_in_memory(source) or objects.is_object(source):
        description = objects.describe_dataset(source)
        for_files = {"format": format, "filesystem": filesystem, "storage_options": storage_options}
        _leave_out({**for_folders, **for_files}, "files", f"a {type(source).__name__}")
        _leave_out({"version": version}, "Delta Lake and Iceberg tables", f"a {type(source).__name__}")
        if description:
            return open_described(description, request)
        _leave_out({"index": index}, "files", f"a {type(source).__name__}")
        data = source if _is_in_memory(source) else objects.as_table(source, request)
        return _open_in_memory(data, request)

    if held := table_object(source, filesystem, storage_options):
        table, loaded = held
        version = loaded if version is None else version
    else:
        listing = Listing("\0".join(map(os.fsdecode, _locations(source))), request, filesystem, storage_options)
        found = list_files(listing)
        if not isinstance(found, TableFolder):
            _leave_out({"version": version}, "Delta Lake and Iceberg tables", found[0].file.name)
            return _open_listed(found, listing)
        table = replace(found, filesystem=filesystem, options=storage_options)
    _leave_out({**for_folders, "format": None if format == "parquet" else format}, "plain files", str(table))
    description = describe(table, version, filter)
    opened, selection = open_described(description, request)
    opened.table_version = TableVersion(table, description.version, description.schema_id)
    return opened, selection


def _open_listed(listed: list[Listed], listing: Listing) -> tuple[Source, Selection | None]:
    request = listing.request
    if robot := next((item for item in listed if isinstance(item, RobotFolder)), None):
        if len(listed) > 1:
            raise robot.among_others()
        return open_robot(robot, request)
    if request.classes and listed[0].format not in FOLDERS:
        raise ValueError(
            f"classes= names the folders of images or clips, and {listed[0].file.name} is none. To number a column's "
            "classes, give schema= a ClassLabel."
        )
    if any(item.format in MEDIA_FORMATS for item in listed):
        media = open_media(listed, request)
        media.listing = listing
        return _open_in_memory(media, request)
    source, matches = open_files(listed, request, partial(training_schema, listing))
    source.listing = listing
    return source, matches


def _leave_out(arguments: dict[str, Any], applies_to: str, given: str) -> None:
    for name, value in arguments.items():
        if value is not None:
            raise ValueError(f"{name}= applies to {applies_to}, not to {given}. Leave it out.")


def _is_in_memory(source: Any) -> bool:
    return isinstance(source, (pa.Table, pa.RecordBatch, plugin.Source)) or _is_dataset(source)


def _open_in_memory(data: Any, request: Request) -> tuple[Source, Matches | None]:
    kind: Any = TableSource
    if _is_dataset(data):
        kind, found = DatasetSource, data.data.table.schema
        if getattr(data, "_format_type", None) == "custom":
            raise ValueError(
                "The Dataset has a transform, which a reader would not apply. Pass dataset.with_format(None), and do "
                "that work in arrow_map or arrow_decode."
            )
    elif isinstance(data, plugin.Source):
        if not hasattr(data, "counts"):
            raise TypeError(f"{type(data).__name__}.__init__ must call super().__init__(schema, counts).")
        kind, found = plugin.PluginSource, data.schema
    else:
        found = data.schema
    delivered, needed = choose([(f"the {type(data).__name__}", found)], request.columns, request.filter, request.schema)
    return kind(data, delivered), None if needed is None else Matches(kind(data, needed), request.filter)


def _is_dataset(source: Any) -> bool:
    return hasattr(source, "_indices") and isinstance(getattr(getattr(source, "data", None), "table", None), pa.Table)


def _locations(source: Any) -> list[Any]:
    if isinstance(source, (str, os.PathLike)):
        source = [source]
    elif isinstance(source, (Mapping, bytes)) or hasattr(source, "columns") or not isinstance(source, Iterable):
        raise TypeError(f"The source must be {_ACCEPTED}, not {type(source).__name__}. Try pyarrow.table(source).")
    locations = []
    for item in source:
        if not isinstance(item, (str, os.PathLike)):
            remedy = "For rows, use NestedEncoder; for several tables, pyarrow.concat_tables."
            raise TypeError(f"The source must be {_ACCEPTED}, but it holds a {type(item).__name__}. {remedy}")
        if not os.fspath(item):
            raise ValueError('The path is empty. For the working directory, pass ".".')
        locations.append(item)
    if not locations:
        raise FileNotFoundError("The list of paths is empty. Check the pattern or folder that it was made from.")
    # A set's order differs from one process to the next.
    return sorted(locations, key=os.fspath) if isinstance(source, (set, frozenset)) else locations


def _column_names(columns: Any) -> list[str] | None:
    if columns is None:
        return None
    names = list(columns) if isinstance(columns, Iterable) and not isinstance(columns, str) else [columns]
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f"columns must be a list of names, not {columns!r}.")
    if not names or len(set(names)) < len(names):
        raise ValueError(f"columns must name at least one column, each once, not {names}. For all, leave it out.")
    return sorted(names) if isinstance(columns, (set, frozenset)) else names


def _classes(classes: Any) -> Classes:
    if classes is None or classes is False:
        return classes
    if isinstance(classes, (str, set, frozenset)) or not isinstance(classes, Iterable):
        raise TypeError(f"classes must be a list of folders' names, or False, not {classes!r}.")
    names = [str(name) for name in classes]
    if not names or len(set(names)) < len(names):
        raise ValueError(f"classes must name at least one class, each once, not {names}. For no labels, pass False.")
    return names


def _format_name(format: Any) -> str | None:
    if format is None:
        return None
    name = str(format).lower().replace("txt", "text")
    if name not in (known := [*BINARY, *TEXT, *MEDIA_FORMATS]):
        raise ValueError(f"format must be one of {known}, not {format!r}.")
    return BINARY.get(name, name)


def _index_path(index: Any) -> str | None:
    if index is None:
        return None
    if not isinstance(index, (str, os.PathLike)) or "://" in os.fspath(index):
        raise TypeError("index must be the path of a local file, such as 'data.index'. It is written if absent.")
    return os.path.abspath(os.path.expanduser(index))


def _version(version: Any) -> int | None:
    if version is None:
        return None
    if isinstance(version, bool) or not hasattr(version, "__index__") or version < 0:
        raise ValueError(f"version must be a Delta Lake version or an Iceberg snapshot id, not {version!r}.")
    return operator.index(version)
