"""Which files of a folder are its data: those that its README or its saved state gives, or else those named so."""

from __future__ import annotations

import glob
import posixpath
from dataclasses import replace

from ..._formats.detect import suffix
from ..._storage.store import WILDCARD, File, Store
from ..._util.parallel import in_parallel
from ..._util.warn import warn
from ..lakehouse.finding import TableFolder, table_around, table_holding, tables_among
from ..lerobot.finding import INFO, find_robot
from ..media.finding import find_folder
from ..media.formats import FOLDERS, format_of_name
from ..request import Request
from .card import Config, read_config
from .copies import check_shards, leftovers
from .data_files import data_files, is_side_file
from .listed import Listed, Unclear, path_of, some_names
from .saved_datasets import dataset_dicts, json_key, saved_shards, unlisted
from .splits import ALL, pick_files, pick_split


def list_folder(store: Store, folder: str, request: Request) -> list[Listed] | TableFolder:
    """A README is looked for first, as it spares the walk through a repository's other configs."""
    if request.format in FOLDERS and request.config is None:
        return _list_by_names(store, folder, request)
    if request.format is None and (robot := find_robot(store, folder)):
        return [robot]
    readme = store.stat(posixpath.join(folder, "README.md"))
    if readme and (config := read_config(readme, request.config)):
        if listed := _list_config(store, folder, config, request):
            return listed
        problem = f"{readme.name} gives the config {config.name!r} files that are not there."
        if request.config is not None or not config.alone:
            raise Unclear(f"{problem} Fetch them, or choose another with config=.")
        warn(f"{problem} The folder's files are chosen by their names instead.")
    elif request.config is not None:  # The Hub's Parquet conversions have a folder for each config, and no README.
        is_name = request.config not in ("", ".", "..") and "/" not in request.config
        if not is_name or not store.is_folder(posixpath.join(folder, request.config)):
            raise ValueError(
                f"There is no config {request.config!r} in {store.name(folder)}: it has no README.md with configs, "
                "and no folder of that name. Leave config= out."
            )
        folder = posixpath.join(folder, request.config)
    return _list_by_names(store, folder, request)


def _list_config(store: Store, root: str, config: Config, request: Request) -> list[Listed] | TableFolder:
    """Nothing, if none of the config's files are there."""
    folder = posixpath.join(root, config.folder) if config.folder else root
    where = f"the config {config.name!r} of {store.name(root)}"
    if not config.splits:
        return _list_by_names(store, folder, request) if store.is_folder(folder) else []
    files = _files_of_split(store, folder, config.splits, request.split, where)
    if files and (media := find_folder(files, root, replace(request, split=ALL), where)):
        return [media]
    files = [file for file in files if not _is_media(file)]
    if not files:
        return []
    if table := table_holding(files):
        if table.path == root:
            return table
        raise table.refusal(f"The files of {where} lie in")
    listed = data_among(files, root, request, where)
    check_shards(listed, whole=True)
    return listed


def _files_of_split(
    store: Store, folder: str, splits: dict[str, list[str]], split: str | None, where: str
) -> list[File]:
    """Only some splits may have been fetched, and the others don't count."""
    if split in splits and (files := _matching(store, folder, splits[split])):
        return files
    found = {name: files for name, patterns in splits.items() if (files := _matching(store, folder, patterns))}
    if found and split in splits:
        raise FileNotFoundError(f"No file matches {splits[split]} in {where}. Fetch that split.")
    if not found or split == ALL:
        return list({file.path: file for files in found.values() for file in files}.values())
    try:
        return found[pick_split(list(splits if split else found), split, where)]
    except ValueError as error:
        raise Unclear(f"{str(error)[0].upper()}{str(error)[1:]}") from None


def _matching(store: Store, folder: str, patterns: list[str]) -> list[File]:
    """Each file once, though several patterns may match it."""

    def match(pattern: str) -> list[File]:
        if not WILDCARD.search(pattern):
            return list(filter(None, [store.stat(posixpath.join(folder, pattern))]))
        start = posixpath.dirname(posixpath.join(folder, WILDCARD.split(pattern)[0]))
        files = store.glob(posixpath.join(glob.escape(folder), pattern))
        return [file for file in files if _is_media(file) or not is_side_file(file, start)]

    matches = in_parallel(match, patterns, "Finding files", not store.local)
    return list({file.path: file for files in matches for file in files}.values())


def _is_media(file: File) -> bool:
    return format_of_name(path_of(file)) in FOLDERS


def _list_by_names(store: Store, folder: str, request: Request) -> list[Listed] | TableFolder:
    where, split = store.name(folder), request.split
    everything = store.walk(folder)
    if request.format is None:
        _refuse_robots(store, everything)
    if media := find_folder(everything, folder, request, where):
        return [media]
    by_path = {path_of(file): file for file in everything}
    splits = json_key(by_path.get(posixpath.join(folder, "dataset_dict.json")), "splits")
    if splits and (split != ALL or ALL in splits):
        folder = posixpath.join(folder, pick_split(splits, split, where))
        return _list_by_names(store, folder, replace(request, split=None))
    if shards := saved_shards(by_path, folder):
        if split not in (None, ALL):
            own = json_key(by_path[posixpath.join(folder, "state.json")], "_split") or posixpath.basename(folder)
            pick_split([own], split, where)
        return [Listed(file, "arrow", folder) for file in shards]

    tables = tables_among(everything)
    if folder in tables:
        return tables[folder]
    if table := table_around(store, [posixpath.dirname(folder)]):
        raise table.refusal(f"{where} lies in")
    files = [file for file in everything if not is_side_file(file, folder)]
    cached = set(unlisted(files, everything))
    # A table's Parquet files stay for now: they matter only if they are in the split.
    logs = {file for file in files if suffix(file.path) != "parquet" and _table_of(file, tables)} if tables else set()
    if ignored := cached | logs:
        files = [file for file in files if file not in ignored]
    if tables and (split is None or not files):
        _refuse_tables(files or everything, tables, where)
    listed = pick_files(data_among(files, folder, request, where), request, folder, where, dataset_dicts(everything))
    _refuse_tables([item.file for item in listed], tables, where)
    check_shards(listed, whole=True)
    return listed


def data_among(files: list[File], root: str, request: Request, where: str) -> list[Listed]:
    """The data files, less the saved index and the second copies."""
    listed = data_files((file for file in files if file.path != request.index), root, request.format, where)
    if copies := leftovers(listed):
        warn(f"Ignored what looks like a leftover or a cache in {where}: {some_names(copies)}.")
    paths = {file.path for file in copies}
    return [item for item in listed if item.file.path not in paths]


def _refuse_robots(store: Store, files: list[File]) -> None:
    """Read as plain tables, they would have no cameras, and their episodes would share numbers."""
    for path in sorted(file.path for file in files if path_of(file).endswith(f"/{INFO}")):
        if robot := find_robot(store, path[: -len(f"/{INFO}")]):
            raise robot.among_others()


def _table_of(file: File, tables: dict[str, TableFolder]) -> TableFolder | None:
    return next((table for folder, table in tables.items() if path_of(file).startswith(f"{folder}/")), None)


def _refuse_tables(files: list[File], tables: dict[str, TableFolder], where: str) -> None:
    for file in files if tables else ():
        if table := _table_of(file, tables):
            raise table.refusal(f"{where} holds")
