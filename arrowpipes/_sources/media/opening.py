"""From listed images, clips or shards to a source."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from ..._arrow.digests import digest
from ..._arrow.features import declared_features
from ..._arrow.memory import arrow_integers
from ..._storage.store import File
from ..._util.warn import warn
from .. import base
from ..files.indexing import index_each
from ..files.listed import Listed, base_name, path_of, some_names
from ..plugin import PluginSource
from ..request import Classes, Request
from .columns import printable
from .finding import Folder, way_to
from .folder import FolderSource, files_among
from .formats import SHARDS
from .labels import UNLABELLED, beside_training, labelled
from .metadata import join_metadata
from .shards import Shard, ShardSource
from .splits import divided


def media_in(source: base.Source) -> FolderSource | ShardSource | None:
    plugin = source._plugin if isinstance(source, PluginSource) else None
    return plugin if isinstance(plugin, (FolderSource, ShardSource)) else None


def open_media(listed: Sequence[Listed], request: Request) -> FolderSource | ShardSource:
    if len(examples := {item.format: item.file for item in listed}) > 1:
        raise ValueError(
            f"{some_names(list(examples.values()))} are of the formats {list(examples)}, which one reader can't mix. "
            "Make a reader for each, and join them with arrow_mux."
        )
    if request.index is not None:
        raise ValueError(
            f"index= does not apply to the format {listed[0].format!r}: folders are only listed, and shards keep their "
            "index in the folder ARROWPIPES_CACHE. Leave it out."
        )
    if request.format_options and not any(isinstance(item, Folder) and item.metadata for item in listed):
        raise ValueError(f"format_options= applies to text files, and {listed[0].file.name} is none. Leave it out.")
    if listed[0].format == SHARDS:
        return _open_shards(listed, request.skip_bad_files)
    return _open_folders([item if isinstance(item, Folder) else _alone(item) for item in listed], request)


def _open_shards(listed: Sequence[Listed], skip: bool) -> ShardSource:
    found, skipped = index_each(lambda item: Shard.of(item.file), listed, skip)
    shards = list(found.values())
    if strayed := next((shard for shard in shards if shard.stray), None):
        warn(f"Ignored members with no suffix to name a column, such as {strayed.stray} in {strayed.file.name}.")
    return ShardSource(shards, skipped)


def _alone(item: Listed) -> Folder:
    return Folder(item.file, item.format, item.root, files={base_name(item.file): item.file}, labels=[None])


def _open_folders(folders: list[Folder], request: Request) -> FolderSource:
    name = folders[0].format.removesuffix("folder")
    files = [file for folder in folders for file in folder.files.values()]
    labels, classes = _labels(folders, request.classes)
    content = digest([path for folder in folders for path in folder.files], classes)
    if any(folder.metadata for folder in folders):
        source = _with_metadata(name, folders, dict(zip(files, labels)), classes, content, request)
    else:
        source = _with_labels(name, files, labels, classes, content)
    source.classes = classes
    return source


def _with_labels(name: str, files: list[File], labels: list[Any], classes: list[str], content: str) -> FolderSource:
    if any(labels) and None in labels:
        strays = some_names([file for file, label in zip(files, labels) if label is None])
        warn(f"Ignored what lies beside the folders of the classes: {strays}")
        files = [file for file, label in zip(files, labels) if label is not None]
        labels = [label for label in labels if label is not None]
    return FolderSource({name: files}, *_label_column(labels, classes), content)


def _with_metadata(
    name: str, folders: list[Folder], label_of: dict[File, Any], classes: list[str], content: str, request: Request
) -> FolderSource:
    metadata = [item for folder in folders for item in folder.metadata]
    joined = join_metadata(list(label_of), metadata, request, [file for each in folders for file in each.all_media])
    columns = dict(zip(joined.columns.schema.names, joined.columns.columns))
    own = {} if joined.files is None else {name: joined.files}
    if repeated := [each for each, count in Counter([*own, *joined.file_columns, *columns]).items() if count > 1]:
        raise ValueError(f"{metadata[0].file.name} has a column {repeated[0]!r}, as the files have. Rename it.")
    labels = [label_of[file] for file in joined.files or ()]
    # A folder of masks is no class, and a single folder only keeps the files together.
    companions = {label_of.get(file) for values in joined.file_columns.values() for file in files_among(values)}
    classes = [each for each in classes if each not in companions.difference(labels)]
    features = declared_features(joined.columns.schema)
    if "label" not in columns and len(classes) > 1:
        label_column, label_feature = _label_column(labels, classes)
        columns, features = label_column | columns, features | label_feature
    source = FolderSource(own | joined.file_columns, columns, features, digest(content, joined.fingerprint))
    source.revision = digest(source.revision, joined.revision)
    source.skipped = joined.skipped
    return source


def _label_column(labels: list[Any], classes: list[str]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The column and its feature, by name; neither if no file has a class."""
    if not any(labels):
        return {}, {}
    number_of = {label: number for number, label in enumerate(classes)}
    feature = {"_type": "ClassLabel", "names": list(map(printable, classes))}
    numbers = list(map(number_of.get, labels))
    column = pa.array(numbers, pa.int64()) if None in numbers else arrow_integers(np.array(numbers, np.int64))
    return {"label": column}, {"label": feature}


def _labels(folders: list[Folder], given: Classes) -> tuple[list[Any], list[str]]:
    """Each file's class or None, and all classes. A list of files, or of classes' folders, has them further up."""
    if len(folders) > 1 and given is not False and not any(each.has_splits or any(each.labels) for each in folders):
        folders = _as_one(folders, given) or folders
    labels: list[Any] = []
    versions = []
    for folder in folders:
        own, classes = folder.labels, folder.classes
        if given is None and any(own) and not folder.has_splits:
            file, label = next((file, label) for file, label in zip(folder.files.values(), own) if label)
            classes = beside_training(file, label, classes)
            own = own if classes else [UNLABELLED] * len(own)
        labels += own
        versions.append(classes)
    longest, every_class = max(versions, key=len), set().union(*versions)
    return labels, longest if len(longest) == len(every_class) else sorted(every_class)


def _as_one(folders: list[Folder], given: list[str] | None) -> list[Folder]:
    """One folder above them all, if every file then has a class."""
    files = [file for folder in folders for file in folder.files.values()]
    ways = [way_to(path_of(file)) for file in files]
    distinct = set(ways)
    if len(distinct) == 1 and given is None:
        return []
    splits = divided(distinct, None, given or ())
    class_of, classes = labelled(splits, list(splits), given, "the files")
    labels = [class_of.get(way) for way in ways]
    if None in labels or not any(labels):
        return []
    by_number = {str(number): file for number, file in enumerate(files)}
    return [replace(folders[0], files=by_number, labels=labels, classes=classes, has_splits=len(splits) > 1)]
