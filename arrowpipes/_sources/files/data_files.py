"""Telling data files from what lies beside them, by name and first bytes."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import islice
from operator import attrgetter
from typing import Any

from ..._formats.detect import BINARY, LFS_POINTER, format_by_name, is_plain_text, is_text_format, sniff, suffix
from ..._storage.store import File
from ..._util.warn import warn
from ..media.formats import SHARDS, format_of_name
from .listed import Listed, base_name, below, path_of, some_names

_SIDE_NAMES = re.compile(
    r"(readme|license|licence|notice|citation)(\.\w+)?|dataset_(infos?|dict)\.json|state\.json", re.I
)
_SIDE_SUFFIXES = {
    *("crc", "md", "rst", "py", "ipynb", "sh", "yml", "yaml", "toml", "cfg", "log", "lock", "html", "pdf", "md5"),
    *("sha256", "png", "jpg", "jpeg", "gif", "webp", "wav", "mp3", "flac"),
}
# What MosaicML Streaming, LitData, WebDataset, img2dataset, TFDS and Zarr keep beside their shards.
_DESCRIPTION = re.compile(r"((.+\.)?index|shardindex|manifest|info|([0-9]+_)?stats|sizes|features|zarr)\.json")
_META_FOLDERS = {"meta", "metadata"}
_DIGITS = re.compile("([0-9]+)")
LEFTOVER_SUFFIXES = ("tmp", "temp", "part", "partial", "incomplete", "crdownload", "bak")


def natural_key(path: str) -> tuple[Any, ...]:
    """Sorts part-2 before part-10."""
    folder, slash, name = path.rpartition("/")
    above = _folder_key(folder) if slash else ()
    runs: list[Any] = _DIGITS.split(name)
    runs[1::2] = map(int, runs[1::2])
    return *above, (runs, name)


_folder_key = lru_cache(256)(natural_key)


def is_side_file(file: File, root: str) -> bool:
    folders, _, name = below(root, file).rpartition("/")
    if folders and any(folder.startswith((".", "_")) and "=" not in folder for folder in folders.split("/")):
        return True
    return name.startswith((".", "_")) or suffix(name) in _SIDE_SUFFIXES or bool(_SIDE_NAMES.fullmatch(name))


def data_files(files: Iterable[File], root: str, format: str | None, where: str) -> list[Listed]:
    """Those that hold data, in natural order."""
    files = sorted(files, key=attrgetter("path"))  # which is quick, and leaves little to the slow comparisons
    files.sort(key=lambda file: natural_key(file.path))
    guesses = [(file, format_by_name(path_of(file)) or sniffed(file)) for file in files]
    if format is None and not all(map(is_description, files)):
        guesses = [(file, None if is_description(file) else kind) for file, kind in guesses]
    if format == "text" or (format is None and all(is_plain_text(base_name(file)) for file in files if file.size)):
        guesses = [(file, kind or ("text" if is_plain_text(base_name(file)) else None)) for file, kind in guesses]
    kinds = {kind for _, kind in guesses if kind}
    may_be_shards = format == SHARDS or not (format or kinds)
    if may_be_shards and (shards := [file for file in files if format_of_name(path_of(file)) == SHARDS]):
        kept = [Listed(file, SHARDS, root) for file in shards]
        unknown = [file for file, kind in guesses if not kind and file.size and not format_of_name(path_of(file))]
    elif format is not None:
        # The format picks among files where some are known to have it, and otherwise overrides their names.
        kept = [
            Listed(file, format, root)
            for file, kind in guesses
            if suffix(file.path) not in LEFTOVER_SUFFIXES and (kind == format or format not in kinds)
        ]
        unknown = [file for file, kind in guesses if kind is None and file.size and format in kinds]
    else:
        if "json" in kinds and not kinds <= {"json", "jsonl"}:  # Beside other data, JSON describes it.
            guesses = [(file, None if kind == "json" else kind) for file, kind in guesses]
        # So does text in meta/ beside Parquet or Arrow.
        if set(map(is_text_format, kinds)) == {True, False}:
            guesses = [
                (file, None if kind and is_text_format(kind) and is_in_meta(file, root) else kind)
                for file, kind in guesses
            ]
        kept = [Listed(file, kind, root) for file, kind in guesses if kind]
        unknown = [file for file, kind in guesses if kind is None and file.size]
        examples = {is_text_format(kind): file.name for kind, file in {item.format: item.file for item in kept}.items()}
        if len(examples) > 1:
            raise ValueError(
                f"{where} holds both {examples[False]} and {examples[True]}, which may be the same rows twice. "
                "Choose with format= or a glob, or list the files to read both."
            )
    if not kept:
        _refuse_described(unknown)
        hint = f" It holds {unknown[0].name}; if that is text, pass format=." if unknown else ""
        raise FileNotFoundError(f"{where} has no Parquet, Arrow, CSV, JSON, image, audio or tar files.{hint}")
    if unknown:
        media = next(filter(None, (format_of_name(path_of(file)) for file in unknown)), None)
        remedy = f'. To read those instead, pass format="{media}".' if media and format is None else ""
        warn(f"Ignored {len(unknown)} files in {where} that do not look like its data: {some_names(unknown)}{remedy}")
    return kept


def _refuse_described(unknown: list[File]) -> None:
    descriptions = list(filter(is_description, unknown))
    others = [file for file in unknown if not is_description(file)]
    if descriptions and others:
        raise ValueError(
            f"{descriptions[0].name} only describes files such as {others[0].name}. Formats such as MDS and LitData's "
            'are not read, so convert them to Parquet. To read the description itself, pass format="json".'
        )


def is_description(file: File) -> bool:
    return file.path.endswith(".json") and bool(_DESCRIPTION.fullmatch(base_name(file)))


def is_in_meta(file: File, root: str) -> bool:
    return "meta" in file.path and not _META_FOLDERS.isdisjoint(below(root, file).split("/")[:-1])


def tables_in(files: Sequence[File]) -> list[File]:
    """Those that are data files. First bytes are looked at only if no name tells, and only until one does."""
    named = [file for file in files if format_by_name(base_name(file)) and not is_description(file)]
    return named or list(islice(filter(sniffed, files), 1))


def format_of(file: File) -> str:
    """For a file that was named. Where nothing tells, indexing it as Parquet will say what it is."""
    name = base_name(file)
    if is_plain_text(name):
        return sniffed(file) or "text"
    return format_by_name(name) or format_of_name(name) or "parquet"


def sniffed(file: File) -> str | None:
    if not file.size or suffix(file.path) in LEFTOVER_SUFFIXES or format_of_name(path_of(file)):
        return None
    head = file.read(0, 64)
    if found := sniff(head):
        return BINARY.get(found, "arrow")
    return "parquet" if head.startswith(LFS_POINTER) else None  # Indexing will say what it is.
