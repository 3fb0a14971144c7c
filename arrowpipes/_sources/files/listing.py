"""From paths, folders and globs to an ordered list of data files."""

from __future__ import annotations

import glob
import os
import posixpath
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from ..._formats.detect import format_by_name, suffix
from ..._formats.write.folder import MARKER, markers_in
from ..._formats.write.swap import undo_killed_swaps
from ..._storage.locations import resolve
from ..._storage.store import File, Store
from ..._util.parallel import in_parallel
from ..._util.warn import warn
from ..lakehouse.finding import HUDI, TableFolder, table_around, table_of_metadata, tables_among
from ..media.finding import find_folder
from ..media.formats import CLIPS, IMAGES, format_of_name
from . import patterns
from .card import Config, read_config
from .copies import check_shards, leftovers, warn_of_repeats
from .data_files import data_files, is_side_file
from .listed import Listed, Wanted, base_name, folder_of, path_of, some_names
from .partitions import parse_folders
from .rules import FileRules
from .saved_datasets import dataset_dicts, json_key, saved_shards, unlisted
from .splits import ALL, pick_files, pick_split

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def list_files(locations: Sequence[Any], wanted: Wanted, filesystem: Any, options: Any) -> list[Listed] | TableFolder:
    """The files; or, if the one location is a table's folder, that table, since only its log can tell."""
    in_store = partial(resolve, filesystem=filesystem, storage_options=options)
    places = [place for location in locations for place in patterns.places_of(location, in_store)]
    undo_killed_swaps(path for store, path in places if store.local)
    remote = any(not store.local for store, _ in places)
    files_named = list(in_parallel(lambda place: place[0].stat(place[1]), places, "Finding files", remote))
    if len(places) == 1 and files_named[0] and not wanted.format and (table := table_of_metadata(files_named[0])):
        return table
    listed: list[Listed] = []
    named = []
    for (store, path), file in zip(places, files_named):
        if not file and store.is_folder(path):
            folder = path.replace(os.sep, "/") if store.local else path
            found = _list_folder(store, folder.rstrip("/") or "/", wanted)
            if not isinstance(found, TableFolder):
                listed += found
            elif len(places) == 1 and found.format != HUDI:
                return found
            else:
                raise _in_table(found, "The source names", wanted.rules)
        elif wanted.config is not None:
            raise ValueError(f"config= applies to a repository's folder, and {store.name(path)} is none.")
        elif file:
            format = wanted.format or format_by_name(base_name(file)) or format_of_name(base_name(file)) or "parquet"
            named.append(Listed(file, format, folder_of(file), on_purpose=True))
            listed.append(named[-1])
        else:
            listed += _list_pattern(store, path, wanted)
    if named and wanted.split is not None:
        above = "/".join(_common_folders(named)[:-1])  # The folder that they share may itself name the split.
        picked = pick_files(named, wanted, above, "the files given")
        dropped = set(map(id, named)) - set(map(id, picked))
        listed = [item for item in listed if id(item) not in dropped]
    folders = {folder_of(item.file) for item in listed if item.file.store.local}
    if undo_killed_swaps(set(map(os.path.normpath, folders))):
        return list_files(locations, wanted, filesystem, options)
    _refuse_unfinished(listed, folders)
    warn_of_repeats(listed)
    _warn_of_tables([item.file for item in listed if item.on_purpose])
    depth = len(_common_folders(listed))
    for item in listed:
        if "=" in item.file.path:
            item.partition = parse_folders(path_of(item.file).split("/")[depth:-1])
    return listed


def _refuse_unfinished(listed: list[Listed], folders: set[str]) -> None:
    """No option may skip the writer's marker, and a pattern or a list may have left it out."""
    markers = [item.file.name for item in listed if base_name(item.file).startswith(MARKER)]
    if markers := markers or [marker for folder in sorted(folders) for marker in markers_in(folder)]:
        raise OSError(f"{markers[0]} marks a write that has not finished. Write again with overwrite=True.")


def _common_folders(listed: list[Listed]) -> Sequence[str]:
    return os.path.commonprefix([root.split("/") for root in {item.root for item in listed}])  # noqa: RUF071 (lists of names)


def _list_pattern(store: Store, pattern: str, wanted: Wanted) -> list[Listed]:
    where = store.name(pattern)
    if not patterns.WILDCARD.search(pattern):
        raise FileNotFoundError(f"There is no file or folder {where}. Check the spelling and the working directory.")
    files, root = patterns.match(store, pattern, wanted.rules)
    if not files:
        raise FileNotFoundError(f"No file matches {where}. Check the spelling and the working directory.")
    if media := find_folder(files, root, wanted, where):
        return [media]
    listed = _data_among([file for file in files if not is_side_file(file, root)], root, wanted, where)
    for item in listed:
        item.on_purpose = True
    if wanted.split is not None:
        listed = pick_files(listed, wanted, root, where)
    check_shards(listed, wanted.rules, whole=wanted.split is not None)
    return listed


def _list_folder(store: Store, folder: str, wanted: Wanted) -> list[Listed] | TableFolder:
    """A README is looked for first, as it spares the walk through a repository's other configs."""
    if (wanted.rules.by_name_only or wanted.format in (IMAGES, CLIPS)) and wanted.config is None:
        return _list_by_names(store, folder, wanted)
    readme = store.stat(posixpath.join(folder, "README.md"))
    config = read_config(readme, wanted.config, wanted.rules) if readme else None
    if readme and config:
        if listed := _list_config(store, folder, config, wanted):
            return listed
        problem = f"{readme.name} gives the config {config.name!r} files that are not there."
        if wanted.config is not None or not config.alone:
            raise wanted.rules.refusal(f"{problem} Fetch them, or choose another with config=.")
        warn(f"{problem} The folder's files are chosen by their names instead.")
    elif wanted.config is not None:  # The Hub's Parquet conversions have a folder for each config, and no README.
        if wanted.config in ("", ".", "..") or "/" in wanted.config:
            raise ValueError(f"config= must be a config's name, not {wanted.config!r}.")
        if not store.is_folder(posixpath.join(folder, wanted.config)):
            raise ValueError(
                f"There is no config {wanted.config!r} in {store.name(folder)}: it has no README.md with configs, "
                "and no folder of that name. Leave config= out."
            )
        folder = posixpath.join(folder, wanted.config)
    return _list_by_names(store, folder, wanted)


def _list_config(store: Store, root: str, config: Config, wanted: Wanted) -> list[Listed] | TableFolder:
    """Nothing, if none of the config's files are there."""
    folder = posixpath.join(root, config.folder) if config.folder else root
    where = f"the config {config.name!r} of {store.name(root)}"
    correction = f"The files are now those that the README.md gives to {where}."
    if not config.splits:
        if folder != root:
            wanted.rules.corrected(correction)
        return _list_by_names(store, folder, wanted) if store.is_folder(folder) else []
    if wanted.format in (IMAGES, CLIPS):
        raise ValueError(f"format={wanted.format!r} can't follow the patterns of {where}. Pass its folder or a glob.")
    # Only some splits may have been fetched.
    splits = [wanted.split] if wanted.split in config.splits else list(config.splits)
    found = {split: _matching(store, folder, config.splits[split]) for split in splits if split is not None}
    present = [split for split, files in found.items() if files]
    if not present:
        if splits != list(config.splits) and any(_matching(store, folder, each) for each in config.splits.values()):
            raise FileNotFoundError(f"No file matches {config.splits[str(wanted.split)]} in {where}. Fetch that split.")
        return []
    try:
        if wanted.split != ALL or ALL in config.splits:
            present = [pick_split(list(config.splits) if wanted.split else present, wanted.split, where)]
    except ValueError as error:
        raise wanted.rules.refusal(f"{str(error)[0].upper()}{str(error)[1:]}") from None
    wanted.rules.corrected(correction)
    files = list({file.path: file for split in present for file in found[split]}.values())
    if table := table_around(store, _folders_to_check(files)):
        if table.path == root:
            return table
        raise _in_table(table, f"The files of {where} lie in", wanted.rules)
    listed = _data_among(files, root, wanted, where)
    check_shards(listed, wanted.rules, whole=True)
    return listed


def _matching(store: Store, folder: str, card_patterns: list[str]) -> list[File]:
    """Each file once, though several patterns may match it."""

    def match(pattern: str) -> list[File]:
        path = posixpath.join(folder, pattern)
        if not patterns.WILDCARD.search(pattern):
            return [file] if (file := store.stat(path)) else []
        start = posixpath.dirname(posixpath.join(folder, patterns.WILDCARD.split(pattern)[0]))
        files = store.glob(posixpath.join(glob.escape(folder), pattern))
        return [file for file in files if not is_side_file(file, start)]

    matches = in_parallel(match, card_patterns, "Finding files", not store.local)
    return list({file.path: file for files in matches for file in files}.values())


def _list_by_names(store: Store, folder: str, wanted: Wanted) -> list[Listed] | TableFolder:
    where, rules = store.name(folder), wanted.rules
    everything = store.walk(folder)
    if media := find_folder(everything, folder, wanted, where):
        return [media]
    by_path = {path_of(file): file for file in everything}
    splits = json_key(by_path.get(posixpath.join(folder, "dataset_dict.json")), "splits")
    if splits and (wanted.split != ALL or ALL in splits):
        split = pick_split(splits, wanted.split, where)
        return _list_by_names(store, posixpath.join(folder, split), replace(wanted, split=None))
    if shards := saved_shards(by_path, folder):
        if wanted.split not in (None, ALL):
            own = json_key(by_path[posixpath.join(folder, "state.json")], "_split") or posixpath.basename(folder)
            pick_split([own], wanted.split, where)
        return [Listed(file, "arrow", folder) for file in shards]

    tables = tables_among(everything)
    if folder in tables and not (rules.by_name_only and tables[folder].format == HUDI):
        return tables[folder]
    files = [file for file in everything if not is_side_file(file, folder)]
    if rules.by_name_only:
        listed = pick_files(_data_among(files, folder, wanted, where), wanted, folder, where)
    else:
        if table := table_around(store, [posixpath.dirname(folder)]):
            raise _in_table(table, f"{where} lies in", rules)
        if tables:
            files = [file for file in files if suffix(file.path) == "parquet" or not _table_of(file, tables)]
        if tables and not files:
            raise _in_table(next(iter(tables.values())), f"{where} holds", rules)
        listed = _data_among(files, folder, wanted, where, everything)
        _refuse_tables(listed if wanted.split is None else [], tables, where, rules)
        listed = pick_files(listed, wanted, folder, where, dataset_dicts(everything))
        _refuse_tables(listed, tables, where, rules)
    check_shards(listed, rules, whole=True)
    return listed


def _data_among(
    files: list[File], root: str, wanted: Wanted, where: str, everything: Sequence[File] = ()
) -> list[Listed]:
    """The data files, less the second copies. `everything` has the files that describe saved data sets."""
    rules = wanted.rules
    listed = data_files((file for file in files if file.path != wanted.index), root, wanted.format, where)
    if rules.by_name_only:
        return listed
    if cached := unlisted([item.file for item in listed], everything):
        rules.corrected(f"Files that their state.json does not list are left out: {some_names(cached)}.")
        listed = _without(listed, cached)
    if copies := leftovers(listed):
        rules.corrected(f"Ignored what looks like a leftover or a cache in {where}: {some_names(copies)}.", aloud=True)
    return _without(listed, copies)


def _without(listed: list[Listed], files: list[File]) -> list[Listed]:
    paths = {file.path for file in files}
    return [item for item in listed if item.file.path not in paths]


def _table_of(file: File, tables: dict[str, TableFolder]) -> TableFolder | None:
    return next((table for folder, table in tables.items() if path_of(file).startswith(f"{folder}/")), None)


def _refuse_tables(listed: list[Listed], tables: dict[str, TableFolder], where: str, rules: FileRules) -> None:
    for item in listed if tables else ():
        if table := _table_of(item.file, tables):
            raise _in_table(table, f"{where} holds", rules)


def _in_table(table: TableFolder, subject: str, rules: FileRules) -> ValueError:
    return rules.refusal(f"{subject} {table}, whose files also hold deleted and replaced rows. {table.remedy}")


def _folders_to_check(files: list[File]) -> list[str]:
    """In a remote store each look for a table is a request, so one file with a name as tables give stands for all."""
    if files[0].store.local:
        return sorted(set(map(folder_of, files)))
    return [folder_of(file) for file in files if _UUID.search(base_name(file))][:1]


def _warn_of_tables(files: list[File]) -> None:
    local = [file for file in files if file.store.local]
    remote = [file for file in files if not file.store.local and file.store is files[-1].store]
    for group in filter(None, (local, remote)):
        if table := table_around(group[0].store, _folders_to_check(group)):
            warn(
                f"The source names files of {table}. They are read as they are, with any rows that were deleted or "
                f"replaced. {table.remedy}"
            )
