"""Second copies of rows: leftovers, caches, the shards of an earlier upload, and files that are named twice."""

from __future__ import annotations

import os
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from ..._formats.detect import format_by_name, suffix
from ..._storage.store import File
from ..._util.warn import warn
from .data_files import LEFTOVER_SUFFIXES
from .listed import Listed, Unclear, base_name, below, folder_of, path_of, some_names

# What editors, Hadoop, Flink, rsync, cloud clients, browsers and people add to a name.
_LEFTOVER = re.compile(
    r"(~|\.(old|orig|bak|bkp|backup|copy|prev|save|swp|te?mp)[-_.]?[0-9-]*"
    r"|\._COPYING_|\.(inprogress|download|filepart|gstmp))$",
    re.I,
)
_CACHE = re.compile(r"cache-[0-9a-f]{16}(_[0-9]+_of_[0-9]+)?\.arrow")
_COPY_WORDS = ("copy", "old", "orig", "backup", "bak")
_COPY_MARK = re.compile(rf"( ?\([0-9]+\)|( - |[ _.-])({'|'.join(_COPY_WORDS)})( ?[0-9]+)?)(?=\.)", re.I)
_SHARD = re.compile(
    r"(?P<stem>.+[-.])(?P<number>[0-9]{5,})-of-(?P<total>[0-9]{5,})(-[0-9a-f]{8,}(?=\.|$))?(?P<rest>.*)"
)


def leftovers(listed: Sequence[Listed]) -> list[File]:
    """The files whose names mark them as copies of others. If that is all of them, they are what was meant."""
    paths = {path_of(item.file) for item in listed}
    found = [item.file for item in listed if _is_leftover(item, paths)]
    return found if len(found) < len(listed) else []


def _is_leftover(item: Listed, paths: set[str]) -> bool:
    folders, _, name = below(item.root, item.file).rpartition("/")
    if _LEFTOVER.search(name) or _CACHE.fullmatch(name):
        return True
    if folders and any("=" not in folder and _is_leftover_folder(folder) for folder in folders.split("/")):
        return True
    # Any other ending, such as wget's .1, marks a copy only beside its original: a.parquet.gzip may be data.
    original = path_of(item.file).rpartition(".")[0]
    return original in paths and format_by_name(original) is not None


def _is_leftover_folder(name: str) -> bool:
    return bool(_LEFTOVER.search(name)) or suffix(name) in LEFTOVER_SUFFIXES


def check_shards(listed: Sequence[Listed], whole: bool) -> None:
    """Nothing tells which of two uploads is meant, so a folder with both is refused. `whole` expects every shard."""
    uploads: dict[tuple[str, str, str], list[tuple[Listed, int, int]]] = defaultdict(list)
    for item in listed:
        if "-of-" in item.file.path and (shard := _SHARD.fullmatch(base_name(item.file))):
            key = folder_of(item.file), shard["stem"], shard["rest"].partition(".")[0]
            uploads[key].append((item, int(shard["number"]), int(shard["total"])))
    for (folder, stem, _), shards in uploads.items():
        first, _, total = shards[0]
        by_number: dict[int, Listed] = {}
        for item, number, own_total in shards:
            rival = by_number.setdefault(number, item) if own_total == total else first
            if rival is not item:
                _report_uploads(rival, item)
                break
        else:
            if whole and len(by_number) < total:
                name = first.file.store.name(posixpath.join(folder, stem))
                problem = f"Only {len(by_number)} of the {total} shards {name}* are there."
                if not first.on_purpose:
                    raise Unclear(f"{problem} Fetch the others, or pass a glob that matches those you mean.")
                warn(problem)


def _report_uploads(one: Listed, other: Listed) -> None:
    problem = f"{one.file.name} and {other.file.name} look like shards of two uploads, so rows may come twice."
    remedy = "Remove the earlier upload, or pass a glob that matches only one."
    if not one.on_purpose:
        raise Unclear(f"{problem} {remedy}")
    warn(f"{problem} Both are read. {remedy}")


def warn_of_repeats(listed: Sequence[Listed]) -> None:
    """A program may repeat a file to give it more weight. But a copy that only a folder names is refused."""
    files = [item.file for item in listed]
    marks = [(file.size, file.stamp, file.inode) for file in files]
    counts = Counter(marks)
    places: dict[tuple[object, object], list[File]] = defaultdict(list)
    for file in (file for file, mark in zip(files, marks) if counts[mark] > 1):
        places[file.store, _local_identity(file) if file.store.local else file.identity].append(file)
    if repeated := [same[0] for same in places.values() if len(same) > 1]:
        warn(
            f"The source names {some_names(repeated)} more than once, or again through a link, so those rows come "
            "more than once in an epoch. If that is not meant, pass a list that names each file once."
        )
    if copies := _named_as_copies(files):
        problem = f"By name, {some_names(copies)} may be a copy of a file beside it."
        if not {item.file.path for item in listed if not item.on_purpose}.isdisjoint(copy.path for copy in copies):
            raise Unclear(f"{problem} Remove it, or pass a glob or a list of the files that you mean.")
        warn(f"{problem} Both are read. To leave one out, pass a glob or a list.")


def _named_as_copies(files: list[File]) -> list[File]:
    names = "/".join(map(base_name, files)).lower()
    if not any(sign in names for sign in ("(", *_COPY_WORDS)):  # far quicker than the pattern
        return []
    paths = set(map(path_of, files))
    return [file for file in files if _original_of(file) in paths]


def _local_identity(file: File) -> object:
    try:
        status = os.stat(file.path)
    except OSError:  # A broken link.
        return file.path
    return (status.st_dev, status.st_ino) if status.st_ino else os.path.realpath(file.path)


def _original_of(file: File) -> str | None:
    name, marks = _COPY_MARK.subn("", base_name(file))
    return posixpath.join(folder_of(file), name) if marks else None
