"""A data file that was found, before it is indexed."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, field

from ..._storage.store import File, Store
from ..._util.failing import listed


@dataclass(eq=False)
class Listed:
    file: File
    #: A text format, or "parquet" or "arrow", between which the content decides.
    format: str
    #: The folder that the user's path or pattern starts from.
    root: str
    partition: dict[str, str | None] = field(default_factory=dict)
    #: Whether a path or a pattern named it. Such a file is read even if it looks out of place.
    on_purpose: bool = False


class Unclear(ValueError):
    """A folder's files are not read, since their names alone may give the wrong rows."""

    def with_glob(self, store: Store, folder: str) -> ValueError:
        return ValueError(f"{self} To go by the files' names alone, pass the glob {store.name(folder) + '/**'!r}.")


def path_of(file: File) -> str:
    """The path with forward slashes, and no query."""
    return file.path.replace(os.sep, "/") if file.store.local else file.path.partition("?")[0]


def base_name(file: File) -> str:
    return path_of(file).rpartition("/")[2]


def folder_of(file: File) -> str:
    folder, slash, _ = path_of(file).rpartition("/")
    return folder.rstrip("/") or folder + slash


def below(root: str, file: File) -> str:
    """The path from `root` on."""
    return path_of(file)[len(root) :].lstrip("/")


def some_names(files: Sequence[File]) -> str:
    return listed([file.name for file in files])
