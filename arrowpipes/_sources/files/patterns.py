"""Globs and braces, in paths whose real names may hold the same characters."""

from __future__ import annotations

import glob
import math
import os
import posixpath
import re
from collections.abc import Callable
from contextlib import suppress
from itertools import islice

from braceexpand import braceexpand

from ..._storage.store import WILDCARD, File, Store
from ..._util.warn import warn
from .listed import some_names

_RANGE = re.compile(r"\{(-?\d+)\.\.(-?\d+)")
_MOST_NAMES = 1_000_000


def places_of(location: str | os.PathLike[str], resolve: Callable[[str], tuple[Store, str]]) -> list[tuple[Store, str]]:
    """One place; or one for each name that braces spell, as in `shard-{000..123}.tar`, unless they are a real name's.

    Each of those must exist. Braces after a wildcard are left for `match`, where one choice is enough.
    """
    location = os.fsdecode(location)
    start = WILDCARD.split(location)[0]
    if start.count("{") > start.count("}"):  # The wildcard is within braces.
        start = location
    names = _spelled(start)
    if names == [start]:
        return [resolve(location)]
    end_of_name = location.find("/", start.rindex("}"))
    if _exists(*resolve(location if end_of_name < 0 else location[:end_of_name])):
        return [resolve(location)]
    return [resolve(name + location[len(start) :]) for name in names]


def _spelled(text: str) -> list[str]:
    if "{" not in text:
        return [text]
    # The library makes each range whole before it gives a name.
    if math.prod(abs(int(last) - int(first)) + 1 for first, last in _RANGE.findall(text)) <= _MOST_NAMES:
        try:
            names = list(islice(braceexpand(text, escape=False), _MOST_NAMES + 1))
        except ValueError:  # The braces are not balanced.
            return [text]
        if len(names) <= _MOST_NAMES:
            return names
    raise ValueError(f"The braces in the path spell more than {_MOST_NAMES:,} names. Check the range, or pass a glob.")


def _exists(store: Store, path: str) -> bool:
    with suppress(OSError):  # A server may refuse a name that it doesn't have.
        return bool(store.stat(path)) or store.is_folder(path)
    return False


def match(store: Store, pattern: str) -> tuple[list[File], str]:
    """The files that a glob matches as written, or else with any choice in its braces; and its first folder."""
    pattern = pattern.replace(os.sep, "/") if store.local else pattern
    written, root = _match(store, pattern)
    start = WILDCARD.split(pattern)[0]
    endings = _spelled(pattern[len(start) :])
    if written or [start + ending for ending in endings] == [pattern]:
        return written, root
    choices, roots = zip(*(_match(store, start + ending) for ending in endings))
    return list({file.path: file for files in choices for file in files}.values()), roots[0]


def _match(store: Store, pattern: str) -> tuple[list[File], str]:
    """Brackets that spell a real folder's name stand for that folder."""
    plain = store.glob(pattern)
    fixed_folder = posixpath.dirname(WILDCARD.split(pattern)[0])
    if "[" not in pattern:
        return plain, fixed_folder
    folder, name = posixpath.split(pattern)
    real = _real_folder(store, folder)
    rest = folder[len(real) :]
    # Where only some brackets are real, the pattern's own reading of them decides.
    readings = [(_literal(rest), name), (rest, name), (_literal(rest), _literal(name))]
    for spelled in dict.fromkeys(posixpath.join(glob.escape(real) + folders, last) for folders, last in readings):
        if files := plain if spelled == pattern else store.glob(spelled):
            break
    if spelled == pattern or (not files and not WILDCARD.search(real)):
        return plain, fixed_folder
    if plain:
        warn(
            f"The brackets in {store.name(pattern)} spell a real name, so they are not taken as a pattern, "
            f"which would match {some_names(plain)}."
        )
    return files, real


def _real_folder(store: Store, folder: str) -> str:
    """The longest start of `folder` that exists as it is written."""
    while WILDCARD.search(folder) and not store.is_folder(folder):
        folder = posixpath.dirname(folder)
    return folder


def _literal(pattern: str) -> str:
    return pattern.replace("[", "[[]")
