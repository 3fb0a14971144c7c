"""Telling whether a folder's data are images or clips, and listing those of one split."""

from __future__ import annotations

import posixpath
from collections.abc import Sequence
from dataclasses import dataclass, field

from ..._formats.detect import suffix
from ..._storage.store import File
from ..._util.warn import warn
from ..files.data_files import is_side_file, tables_in
from ..files.listed import Listed, base_name, below, path_of, some_names
from ..files.splits import ALL, words_in
from ..request import Request
from .formats import FOLDERS, IMAGES, OTHER_IMAGES, SHARDS, VIDEOS, format_of_name
from .labels import labelled
from .splits import FolderNames, choose, divided, has_splits_within_classes

METADATA_FORMATS = {"metadata.csv": "csv", "metadata.jsonl": "jsonl", "metadata.parquet": "parquet"}
#: Column names lie within so much of a text file's start, or a Parquet file's end.
_NAMES_BYTES = 1 << 20


@dataclass(eq=False)
class Folder(Listed):
    """All the images or clips that one folder or pattern gives. `file` is the first."""

    #: By their paths from `root`, in sorted order.
    files: dict[str, File] = field(default_factory=dict)
    #: The class of each, or None if it lies beside the classes' folders.
    labels: list[str | None] = field(default_factory=list)
    #: In the order of their numbers.
    classes: list[str] = field(default_factory=list)
    #: Whether other splits were seen, so that `classes` are numbered as in those.
    has_splits: bool = False
    metadata: list[Listed] = field(default_factory=list)
    #: What the metadata may name: the images and clips of all splits.
    all_media: list[File] = field(default_factory=list)


def _refuse_other_images(ignored: list[File], images: list[str], where: str) -> None:
    if others := [file for file in ignored if suffix(path_of(file)) in OTHER_IMAGES]:
        endings = sorted({path.rpartition(".")[2] for path in images})
        ending = endings[0] if len(endings) == 1 else "{" + ",".join(endings) + "}"
        raise ValueError(
            f"{where} has {len(others):,} images of a kind that can't be decoded: {some_names(others)}. Convert them "
            f"to PNG or JPEG. To leave them out, pass the glob FOLDER/**/*.{ending}."
        )


def way_to(path: str) -> FolderNames:
    return tuple(path.split("/")[:-1])


def find_folder(files: Sequence[File], root: str, request: Request, where: str) -> Folder | None:
    """None if the files are to be read in another way. Unless `format` is given, a table beside them means that."""
    format = request.format or _only_format(files, root, request.split, where)
    if format not in FOLDERS:
        return None
    visible = {path: file for file in files if not _is_hidden(path := below(root, file))}
    media = sorted(path for path in visible if format_of_name(path) == format)
    if not media:
        raise FileNotFoundError(f"{where} has no {format.removesuffix('folder')} files of a kind that can be decoded.")
    metadata = sorted(path for path in visible if posixpath.basename(path) in METADATA_FORMATS)
    nameable = [file for path, file in visible.items() if format_of_name(path) in FOLDERS] if metadata else []
    others = [visible[path] for path in sorted(visible.keys() - {*media, *metadata})]
    ignored = [file for file in others if file.size and not is_side_file(file, root)]
    if metadata:
        ignored = [file for file in ignored if format_of_name(path_of(file)) not in FOLDERS]
    if format == IMAGES and not metadata:
        _refuse_other_images(ignored, media, where)
    if ignored:
        warn(f"Ignored {len(ignored):,} files in {where} that do not look like its data: {some_names(ignored)}")

    splits = divided(set(map(way_to, media)), request.split, request.classes or ())
    chosen = choose(splits, request.split, root, where)
    ways = {way for name in chosen for way in splits[name]}
    paths = [path for path in media if way_to(path) in ways]
    if "" in splits and "" not in chosen and has_splits_within_classes(splits[chosen[0]]):
        strays = [visible[path] for path in media if way_to(path) in splits[""]]
        warn(f"Ignored {len(strays):,} files in {where} that lie in no split's folder: {some_names(strays)}")
    labels, classes = ({}, []) if request.classes is False else labelled(splits, chosen, request.classes, where)
    if metadata:
        metadata = _metadata_of(ways, media, metadata)
    return Folder(
        visible[paths[0]],
        format,
        root,
        files={path: visible[path] for path in paths},
        labels=[labels.get(way_to(path)) for path in paths],
        classes=classes,
        has_splits=len(splits) > 1,
        metadata=[
            Listed(visible[path], METADATA_FORMATS[posixpath.basename(path)], root, on_purpose=True)
            for path in metadata
        ],
        all_media=nameable,
    )


def _metadata_of(ways: set[FolderNames], media: list[str], metadata: list[str]) -> list[str]:
    """Leaves out the files in folders that hold only other splits."""
    leading_here = {start for way in ways for start in _starts(way)}
    elsewhere = {start for way in set(map(way_to, media)) for start in _starts(way)} - leading_here
    return [path for path in metadata if elsewhere.isdisjoint(_starts(way_to(path)))]


def _starts(way: FolderNames) -> list[FolderNames]:
    return [way[:depth] for depth in range(len(way) + 1)]


def _only_format(files: Sequence[File], root: str, split: str | None, where: str) -> str | None:
    examples: dict[str, File] = {}
    unknown = []
    for file in files:
        if (format := format_of_name(path_of(file))) is None:
            unknown.append(file)
        elif format not in examples and not _is_hidden(below(root, file)):
            examples[format] = file
    if len(examples) > 1:  # a stray video is common among photos
        examples.pop(VIDEOS, None)
    if examples.keys() <= {SHARDS}:
        return None
    tables = tables_in([file for file in unknown if not is_side_file(file, root)])
    if not all(map(_is_metadata, tables)):
        if split and _only_media_have(split, files, tables, root):
            raise ValueError(
                f"{where} holds {some_names(tables)}, which would be read, but only the files beside that have the "
                f'split {split!r}. For those, pass format="{min(examples)}". For the table, leave split= out.'
            )
        # Tables of labels or paths often lie beside images, but a lone JSON file may only describe them.
        if len(tables) == 1 < len(files) - len(unknown) and path_of(tables[0]).endswith(".json"):
            format = min(examples)
            warn(f'Only {tables[0].name} is read. For the files like {examples[format].name}, pass format="{format}".')
        return None
    if len(examples) > 1:
        choices = " or ".join(f'format="{format}"' for format in sorted(examples))
        raise ValueError(f"{where} holds {some_names(list(examples.values()))}. Choose what to read with {choices}.")
    return next(iter(examples))


def _only_media_have(split: str, files: Sequence[File], tables: list[File], root: str) -> bool:
    """As with labels.csv beside the folders train and test."""
    paths = [below(root, table) for table in tables]
    if split == ALL or any(split in path or words_in(path.replace("/", "_")) for path in paths):
        return False
    return any(split in way_to(below(root, file)) for file in files if format_of_name(path_of(file)) in FOLDERS)


def _is_metadata(file: File) -> bool:
    """A metadata.csv that names no files is a table like any other."""
    format = METADATA_FORMATS.get(base_name(file))
    start = file.size - _NAMES_BYTES if format == "parquet" else 0
    return format is not None and b"file_name" in file.read(start, start + _NAMES_BYTES)


def _is_hidden(path: str) -> bool:
    """Unlike for data files, an underscore hides nothing: cameras write _DSC0001.JPG."""
    return path.startswith(".") or "/." in path
