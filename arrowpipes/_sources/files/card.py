"""A Hub repository's README, whose front matter says which files make each config and split."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from ..._storage.store import File
from ..._util import budgets
from .listed import Unclear

_MAX_PATTERNS = 1_000_000
_FRONT_MATTER = re.compile(r"\A\s*---[ \t]*\r?\n(.*?)^---[ \t]*\r?$", re.S | re.M)
_CONFIGS = re.compile(r"""^["']?configs["']?\s*:""", re.M)


class Config(NamedTuple):
    name: str
    #: The subfolder that the patterns start from; empty for the repository itself.
    folder: str
    #: The glob patterns of each split. With none, the names of the folder's files tell the splits.
    splits: dict[str, list[str]]
    #: Whether the repository has no other config.
    alone: bool


def read_config(readme: File, asked: str | None) -> Config | None:
    """The config that was asked for, or the default one; None if the README describes none."""
    entries = _entries(readme)
    if not entries:
        return None
    if asked is None:
        defaults = [name for name, entry in entries.items() if entry.get("default") or name == "default"]
        if len(entries) > 1 and len(defaults) != 1:
            raise Unclear(f"{readme.name} has the configs {list(entries)}. Choose one with config=.")
        asked = (defaults or list(entries))[0]
    if asked not in entries:
        raise ValueError(f"There is no config {asked!r} in {readme.name}. Its configs are {list(entries)}.")
    try:
        entry = entries[asked]
        folder = _inside(entry.get("data_dir") or "").rstrip("/")
        return Config(asked, folder, _splits(entry.get("data_files")), alone=len(entries) == 1)
    except (TypeError, KeyError, ValueError) as error:
        cause = f"an entry lacks {error}" if isinstance(error, KeyError) else error
        raise Unclear(f"Cannot follow the config {asked!r} of {readme.name}: {cause}. Mend it.") from None


def _entries(readme: File) -> dict[str, dict[str, Any]]:
    front = _FRONT_MATTER.match(readme.read(0, budgets.LARGEST_DESCRIPTION).decode("utf-8-sig", "replace"))
    if not front or not _CONFIGS.search(front[1]):
        return {}
    import yaml  # type: ignore[import-untyped, unused-ignore]

    try:
        configs = yaml.safe_load(front[1])["configs"]
    except (yaml.YAMLError, RecursionError, ValueError, TypeError, KeyError) as error:
        cause = " ".join(str(error).split())
        raise Unclear(f"Cannot read the configs in {readme.name}: {cause}. Mend it.") from None
    # Older cards list only names, which say nothing of files.
    described = [entry for entry in configs if isinstance(entry, dict)] if isinstance(configs, list) else []
    return {_name(entry.get("config_name", "default")): entry for entry in described}


def _name(value: Any) -> str:
    """YAML reads a bare name such as 2024 as a number. Nothing nested is spelled out: aliases can make it huge."""
    return type(value).__name__ if isinstance(value, (list, dict)) else str(value)


def _splits(data_files: Any) -> dict[str, list[str]]:
    if not data_files:
        return {}
    if isinstance(data_files, dict):
        pairs = list(data_files.items())
    elif isinstance(data_files, list) and isinstance(data_files[0], dict):
        pairs = [(entry["split"], entry["path"]) for entry in data_files]
    else:
        pairs = [("train", data_files)]
    lists = [(_name(split), paths if isinstance(paths, list) else [paths]) for split, paths in pairs]
    if sum(len(paths) for _, paths in lists) > _MAX_PATTERNS:
        raise ValueError(f"it has more than {_MAX_PATTERNS:,} paths")
    splits: dict[str, list[str]] = {}
    for split, paths in lists:
        splits.setdefault(split, []).extend(map(_inside, paths))
    return splits


def _inside(path: Any) -> str:
    """A README comes from someone else, so it may name nothing outside its folder."""
    if not isinstance(path, str):
        raise TypeError(f"a path is a {type(path).__name__}")
    names = re.split(r"[/\\]", path)
    if ".." in names or "://" in path or path.startswith(("/", "\\")):
        raise ValueError(f"{path!r} lies outside the repository")
    return "/".join(name for name in names if name != ".")
