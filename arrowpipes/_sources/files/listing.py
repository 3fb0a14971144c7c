"""From paths, folders and globs to an ordered list of data files."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from ..._formats.write.folder import MARKER, markers_in
from ..._formats.write.swap import undo_killed_swaps
from ..._storage.locations import resolve
from ..._storage.store import WILDCARD, File, Store, scheme_of
from ..._util.garbage import collector_paused
from ..._util.parallel import in_parallel
from ..._util.warn import warn
from ..lakehouse.finding import HUDI, TableFolder, table_holding, table_of_metadata
from ..media.finding import find_folder
from ..request import Request
from . import patterns
from .copies import check_shards, warn_of_repeats
from .data_files import format_of, is_side_file
from .folders import data_among, list_folder
from .listed import Listed, Unclear, base_name, folder_of, path_of
from .partitions import parse_folders
from .splits import pick_files

_HUB_NAME = re.compile(r"\w[\w-]*/[\w-]+(\.\d[\w-]*)*")


class Listing(NamedTuple):
    """What a reader's files are listed from."""

    #: With NUL between them, since a million objects would be copied into each worker.
    locations: str
    request: Request
    filesystem: Any
    options: Any

    def places(self) -> list[tuple[Store, str]]:
        in_store = partial(resolve, filesystem=self.filesystem, storage_options=self.options)
        return [place for location in self.locations.split("\0") for place in patterns.places_of(location, in_store)]


@collector_paused()
def list_files(listing: Listing) -> list[Listed] | TableFolder:
    """The files; or, if the one location is a table's folder, that table, since only its log can tell."""
    places, request = listing.places(), listing.request
    undo_killed_swaps(path for store, path in places if store.local)
    remote = any(not store.local for store, _ in places)
    files = in_parallel(lambda place: place[0].stat(place[1]), places, "Finding files", remote, often_quick=True)
    listed: list[Listed] = []
    named: list[Listed] = []
    for (store, path), file in zip(places, list(files)):
        if file and len(places) == 1 and not request.format and (table := table_of_metadata(file)):
            return table
        found = list_place(store, path, file, request)
        if isinstance(found, TableFolder):
            if len(places) == 1 and found.format != HUDI:
                return found
            raise found.refusal("The source names").with_glob(store, found.path)
        listed += found
        if file:
            named += found
    if named and request.split is not None:
        above = "/".join(_common_folders(named)[:-1])  # The folder that they share may itself name the split.
        dropped = set(named).difference(pick_files(named, request, above, "the files given"))
        listed = [item for item in listed if item not in dropped]
    folders = {folder_of(item.file) for item in listed if item.file.store.local}
    if undo_killed_swaps(set(map(os.path.normpath, folders))):
        return list_files(listing)
    _refuse_unfinished(listed, folders)
    warn_of_repeats(listed)
    if table := table_holding([item.file for item in listed if item.on_purpose]):
        if request.format is None and {item for item in listed if item.on_purpose}.difference(named):
            refusal = table.refusal("The glob matches files of")
            raise ValueError(f'{refusal} To read the files as they are, also for an old state, pass format="parquet".')
        warn(
            f"The source names files of {table}. They are read as they are, with any rows that were deleted or "
            f"replaced. {table.remedy}"
        )
    depth = len(_common_folders(listed))
    for item in listed:
        if "=" in item.file.path:
            item.partition = parse_folders(path_of(item.file).split("/")[depth:-1])
    return listed


def list_place(store: Store, path: str, file: File | None, request: Request) -> list[Listed] | TableFolder:
    """`file` is the one at `path`, if any."""
    if not file and store.is_folder(path):
        folder = (path.replace(os.sep, "/") if store.local else path).rstrip("/") or "/"
        try:
            return list_folder(store, folder, request)
        except Unclear as error:
            raise error.with_glob(store, folder) from None
    if request.config is not None:
        raise ValueError(f"config= applies to a repository's folder, and {store.name(path)} is none.")
    if not file:
        return _list_pattern(store, path, request)
    return [Listed(file, request.format or format_of(file), folder_of(file), on_purpose=True)]


def _list_pattern(store: Store, pattern: str, request: Request) -> list[Listed]:
    where = store.name(pattern)
    if not WILDCARD.search(pattern):
        remedy = "Check the spelling and the working directory."
        if store.local and _HUB_NAME.fullmatch(name := os.path.relpath(pattern)):
            remedy += f' For a data set on the Hugging Face Hub, pass "hf://datasets/{name}".'
        if scheme_of(where) in ("http", "https"):
            remedy = "HTTP can't list a folder, so pass its files' URLs, or download it."
        raise FileNotFoundError(f"There is no file or folder {where}. {remedy}")
    files, root = patterns.match(store, pattern)
    if not files:
        raise FileNotFoundError(f"No file matches {where}. Check the spelling and the working directory.")
    if media := find_folder(files, root, request, where):
        return [media]
    listed = data_among([file for file in files if not is_side_file(file, root)], root, request, where)
    for item in listed:
        item.on_purpose = True
    if request.split is not None:
        listed = pick_files(listed, request, root, where)
    check_shards(listed, whole=request.split is not None)
    return listed


def _refuse_unfinished(listed: list[Listed], folders: set[str]) -> None:
    """No option may skip the writer's marker, and a pattern or a list may have left it out."""
    files = [item.file for item in listed if MARKER in item.file.path]
    markers = [file.name for file in files if base_name(file).startswith(MARKER)]
    markers += [marker for folder in sorted(folders) for marker in markers_in(folder)]
    if markers:
        raise OSError(
            f"{markers[0]} marks a write that has not finished. Run the job that writes it again: with loader= it goes "
            "on, and otherwise it may need overwrite=True."
        )


def _common_folders(listed: list[Listed]) -> Sequence[str]:
    return os.path.commonprefix([root.split("/") for root in {item.root for item in listed}])  # noqa: RUF071 (lists of names)
