"""The files and labels that the writers of states 1 and 2 read, as arguments that read them again."""

from __future__ import annotations

import os
import posixpath
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from .._arrow.class_names import class_names
from .._formats.detect import format_by_name, suffix
from .._sources.base import Source
from .._sources.contents import layers_of
from .._sources.files.data_files import (
    LEFTOVER_SUFFIXES,
    is_description,
    is_in_meta,
    is_side_file,
    natural_key,
    sniffed,
)
from .._sources.files.listed import Listed, base_name, below, path_of
from .._sources.files.listing import Listing, list_place
from .._sources.files.source import FileSource
from .._sources.files.splits import ALL, by_first_word
from .._sources.lerobot.frames import RobotFrames
from .._sources.media.finding import Folder, way_to
from .._sources.media.folder import FolderSource
from .._sources.media.formats import CLIPS, MEDIA_FORMATS, format_of_name
from .._sources.media.labels import class_depth, names_at
from .._sources.media.opening import media_in
from .._sources.media.splits import shared_depth
from .._sources.table import DatasetSource
from .._storage.store import WILDCARD, File, Store

_MEDIA_SPLIT = re.compile(r"train(ing)?|val(id|idation)?|dev|test(ing)?|eval(uation)?", re.I)
_CLIP_SUFFIXES = {"wav", "flac", "ogg", "oga", "opus", "mp3"}


def advice(source: Source, version: int) -> list[str]:
    """Sentences for the error that refuses a state of this version, since it is for other data."""
    *views, stored = layers_of(source)
    if any(isinstance(view, RobotFrames) for view in views):
        return ["It was saved over the stored tables alone. To go on, pass the glob FOLDER/data/**/*.parquet."]
    if isinstance(stored, DatasetSource) and class_names(stored.schema):
        return ["A DatasetDict's labels are now numbered as in its training split. To keep theirs, pass classes=False."]
    opened = stored if isinstance(stored, FileSource) else media_in(stored)
    if opened is None or opened.listing is None:
        return []
    with warnings.catch_warnings(), suppress(OSError, ValueError):  # The files may have changed since they were listed.
        warnings.simplefilter("ignore")
        places = [_GivenPath(store, path, opened.listing) for store, path in opened.listing.places()]
        if isinstance(opened, FileSource):
            return [*_of_files(places, opened, version), *_of_values(opened, version)]
        if tables := [file for place in places for file in place.by_names() if not format_of_name(path_of(file))]:
            return [f"It was saved over the tables beside these files. To go on, {_read_as(tables, places)}."]
        if isinstance(opened, FolderSource):
            return list(_of_folders(places, opened))
    return []


class _GivenPath:
    """One of a reader's paths."""

    def __init__(self, store: Store, path: str, listing: Listing) -> None:
        self.request = listing.request
        self.file = store.stat(path)
        found = list_place(store, path, self.file, self.request)
        self.listed: list[Listed] = found if isinstance(found, list) else []
        if self.file:
            self.root = self.listed[0].root
            self.everything = [self.file]
        elif store.is_folder(path):
            self.root = path.rstrip("/")
            self.everything = store.walk(path)
        else:
            self.root = posixpath.dirname(WILDCARD.split(path)[0])
            self.everything = store.glob(path)

    def by_names(self) -> list[File]:
        """The data files as state 1's writer chose them, and state 2's with `file_rules=1`."""
        if self.request.format in MEDIA_FORMATS:
            return []
        saved = {"state.json", "dataset_dict.json"}.intersection(below(self.root, file) for file in self.everything)
        if self.file or saved:
            return [item.file for item in self.listed]
        files = self._data_files()
        split = self.request.split
        if split in (None, ALL):
            return files
        return [file for file in files if by_first_word(below(self.root, file).split("/"), split) == split]

    def _data_files(self) -> list[File]:
        files = [file for file in self.everything if not is_side_file(file, self.root)]
        files = sorted((file for file in files if file.path != self.request.index), key=lambda f: natural_key(f.path))
        kinds = {file: format_by_name(base_name(file)) or sniffed(file) for file in files}
        format = self.request.format
        found = set(filter(None, kinds.values()))
        if format is not None:
            files = [file for file in files if suffix(file.path) not in LEFTOVER_SUFFIXES]
            return [file for file in files if kinds[file] == format or format not in found]
        if found - {"json"} and found != {"json", "jsonl"}:
            found.discard("json")
        return [file for file in files if kinds[file] in found]

    def classes(self) -> set[str]:
        """Those of all splits together."""
        paths = [below(self.root, file) for file in self.everything]
        paths = [path for path in paths if format_of_name(path) == self.listed[0].format and "/." not in f"/{path}"]
        ways = set(map(way_to, paths))
        split = self.request.split
        depth = shared_depth(ways)
        above = next(iter(ways))[:depth]
        splits = {way[depth] for way in ways if len(way) > depth}
        splits = {name for name in splits if name == split or _MEDIA_SPLIT.fullmatch(name)}
        if split in above:
            ways = {way[above.index(split) + 1 :] for way in ways}
        elif split in splits:
            ways = {way[depth + 1 :] for way in ways if len(way) > depth and way[depth] in splits}
        elif above and _MEDIA_SPLIT.fullmatch(above[-1]):
            ways = {way[depth:] for way in ways}
        return names_at(ways, class_depth(ways))


def _of_files(places: list[_GivenPath], source: FileSource, version: int) -> Iterator[str]:
    indexed = {*source.files, *source.skipped}
    now = []
    by_names = []
    with_descriptions = []
    for place in places:
        if place.file and place.file.name not in indexed and place.request.split:  # It is of another split.
            continue
        # Of the files that were listed but not indexed, those in partitions may only have been ruled out.
        files = [item.file for item in place.listed]
        files = [file for file in files if file.name in indexed or (source.unfiltered_files and "=" in file.path)]
        old = place.by_names()
        descriptions = [file for file in old if is_description(file) or is_in_meta(file, place.root)]
        now += files
        by_names += old
        if set(descriptions).difference(files):
            files = sorted({*files, *descriptions}, key=lambda file: natural_key(file.path))
        with_descriptions += files
    if version == 2 and with_descriptions != now:
        yield f"It was saved with the files that describe the data. To go on, {_read_as(with_descriptions, places)}."
    elif by_names and by_names != now:
        cause = "It was saved" if version == 1 else "If the reader had file_rules=1, it was saved"
        yield f"{cause} over files that were chosen by their names alone. To go on, {_read_as(by_names, places)}."


def _read_as(files: list[File], places: list[_GivenPath]) -> str:
    paths = [file.name for file in files]
    first = files[0]
    root = places[0].root
    shared = os.path.commonpath([posixpath.dirname(path_of(file)) for file in files])
    if "=" in shared[len(root) :]:  # A list has no column for a partition that all its files share, but a pattern has.
        rest = below(root, first)
        paths[0] = f"{first.store.name(root)}/[{rest[0]}]{rest[1:]}"
    return f"pass source={paths}, and no split= or config="


def _of_values(source: FileSource, version: int) -> Iterator[str]:
    if any(part.renumbering for part in source.parts):
        yield "It was saved before the files' labels were joined by their classes' names. To go on, pass classes=False."
    for part in source.parts:
        yield from (note.message for note in part.notes if note.kind == "correction")
    if version > 1:
        return
    widened = {part.entry.schema.names[at] for part in source.parts for at in part.entry.layout.get("widened", ())}
    causes = {"isin": "is_in(" in str(source.listing.request.filter), "far INT96 times": widened & {*source.filtered}}
    for cause in filter(causes.get, causes):
        yield f"Release 0.1.0 could give the wrong rows for a filter with {cause}, and such a state can't go on."


def _of_folders(places: list[_GivenPath], source: FolderSource) -> Iterator[str]:
    files = source.files.at(np.arange(len(source.files)))
    if added := [
        file for file in files if format_of_name(file.path) == CLIPS and suffix(file.path) not in _CLIP_SUFFIXES
    ]:
        yield f"It was saved without clips such as {added[0].name}. To go on, pass a glob that matches only the others."
    if len(source.file_columns) > 1:
        yield 'It was saved with the names of files as text. To go on, pass format_options={"file_columns": []}.'
    classes = set().union(*(place.classes() for place in places if isinstance(place.listed[0], Folder)))
    ways = {way_to(path_of(file)) for file in files}
    depth = shared_depth(ways)
    if not classes and len(places) > 1 and all(len(way) > depth for way in ways):
        classes = names_at(ways, depth)
    if sorted(classes) != source.classes:
        yield f"It was saved with other labels. To go on, pass classes={sorted(classes) or False}."
