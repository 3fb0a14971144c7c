"""What all remote stores share: a connection per process, retries, and patterns."""

from __future__ import annotations

import os
import posixpath
import random
import re
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, TypeVar

import pyarrow as pa
import tenacity

from ..._util.meters import network, on_file
from ..._util.warn import warn
from ..store import WILDCARD, File, Range, Store
from .errors import asked_wait, explained, limit_wait, may_pass, redact, secrets_in
from .file import RangedFile, fetch_whole
from .threads import requests

T = TypeVar("T")

RETRIES = 6
FIRST_PAUSE = 0.1
LONGEST_PAUSE = 30.0
_jitter = random.SystemRandom()  # tenacity's own would draw from the program's seeded generator


class Entries(NamedTuple):
    files: list[File]
    #: The paths of the folders, with no slash at the end.
    folders: list[str]


class RemoteStore(Store):
    """Subclasses make single attempts in `_connect`, `_look`, `_list` and `_fetch`."""

    local = False
    #: Whether a listing of one level leaves out folders, so that only a recursive one finds what is in them.
    _hides_folders = False

    def __init__(self, prefix: str, options: dict[str, Any]) -> None:
        self._prefix = prefix
        self._options = dict(options)
        self._retries = self._options.pop("retries", RETRIES)
        if not isinstance(self._retries, int) or self._retries < 0:
            raise ValueError("storage_options['retries'] must be a whole number, 0 or more.")
        self._secrets = set(secrets_in(self._options))
        # By process id. A child keeps its parent's entries, since closing them would end the parent's sessions.
        self._connections: dict[int, Any] = {}
        self._locks: dict[tuple[int, str], threading.Lock] = {}
        self._announced_until = 0.0

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_connections": {}, "_locks": {}}

    def name(self, path: str) -> str:
        return redact(path if "://" in path else self._prefix + path)

    def stat(self, path: str) -> File | None:
        return next(iter(self._at(path).files), None)

    def is_folder(self, path: str) -> bool:
        return bool(self._at(path).folders)

    def _at(self, path: str) -> Entries:
        try:
            return self._attempt(path, lambda: self._look(path)).result()
        except FileNotFoundError:
            return Entries([], [])

    def subfolders(self, folder: str) -> list[str]:
        if self._hides_folders:
            below = (file.path.removeprefix(folder).lstrip("/") for file in self.walk(folder))
            return list({path.partition("/")[0] for path in below if "/" in path})
        return [posixpath.basename(path) for path in self._listing(folder, recursive=False).result().folders]

    def walk(self, folder: str) -> list[File]:
        return self._listing(folder, recursive=True).result().files

    def glob(self, pattern: str) -> list[File]:
        """It goes down level by level, so it lists only folders that can match."""
        *levels, name = pattern.split("/")
        folders, recursive = [""], "**" in name
        for depth, level in enumerate(levels):
            if "**" in level or (self._hides_folders and WILDCARD.search(level)):
                recursive = True
                break
            if WILDCARD.search(level):
                matches = _matcher("/".join(levels[: depth + 1]))
                folders = [f"{path}/" for path in self._in_all(folders, recursive=False).folders if matches(path)]
            else:
                folders = [f"{folder}{level}/" for folder in folders]
        matches = _matcher(pattern)
        return [file for file in self._in_all(folders, recursive).files if matches(file.path)]

    def _in_all(self, folders: list[str], recursive: bool) -> Entries:
        """Some of the folders may not exist."""
        found = Entries([], [])
        for future in [self._listing(folder.rstrip("/") or folder, recursive) for folder in folders]:
            with suppress(FileNotFoundError):
                found.files.extend(future.result().files)
                found.folders.extend(future.result().folders)
        return found

    def _listing(self, folder: str, recursive: bool) -> Future[Entries]:
        return self._attempt(folder, lambda: self._list(folder, recursive))

    def open(self, file: File, ranges: Sequence[Range]) -> pa.NativeFile:
        return pa.PythonFile(RangedFile(partial(self._request, file), file.size, ranges), "r")

    def read(self, file: File, start: int, stop: int) -> bytes:
        return fetch_whole(partial(self._request, file), start, stop)

    def put(self, path: str, data: bytes) -> None:
        self._retry(path, lambda: self._put(path, data), "write")

    def remove(self, path: str) -> None:
        with suppress(FileNotFoundError):  # an attempt that seemed to fail may have removed it
            self._retry(path, lambda: self._remove(path), "remove")

    def _request(self, file: File, start: int, stop: int) -> Future[bytes]:
        def fetch() -> bytes:
            data = self._fetch(file, start, stop)
            if len(data) != stop - start:
                raise OSError(f"got {len(data):,} of the {stop - start:,} bytes at offset {start:,}")
            network["bytes_downloaded"] += len(data)
            return data

        return self._attempt(file.path, fetch)

    def _attempt(self, path: str, action: Callable[[], T]) -> Future[T]:
        return requests.submit(lambda: on_file(partial(self.name, path), partial(self._retry, path, action)))

    def _retry(self, path: str, action: Callable[[], T], verb: str = "read") -> T:
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(may_pass),
            stop=tenacity.stop_after_attempt(self._retries + 1) | tenacity.stop_when_event_set(requests.leaving),
            wait=_pause,
            before_sleep=partial(self._announce, path),
            sleep=requests.leaving.wait,  # type: ignore[arg-type]
            reraise=True,
        )
        try:
            return retrying(action)
        except Exception as error:
            failure = explained(error, self.name(path), retrying.statistics["attempt_number"], self._secrets, verb)
        raise failure  # outside the handler, so that the original, which may hold credentials, isn't chained to it

    def _announce(self, path: str, state: Any) -> None:
        """A rate limit is announced once for all the requests that wait together."""
        network["retries"] += 1
        if not (pause := limit_wait(state.outcome.exception())):
            return
        with self._lock("announcing"):
            if time.time() < self._announced_until:
                return
            self._announced_until = time.time() + pause
        warn(f"The rate limit of {self.name(path)} is used up. Waiting {pause:,.0f} s, as its server asks.")

    def _lock(self, purpose: str) -> threading.Lock:
        """This process's own, since a fork may have copied one that was held."""
        return self._locks.setdefault((os.getpid(), purpose), threading.Lock())

    @property
    def _connection(self) -> Any:
        process = os.getpid()
        with self._lock("connecting"):
            if process not in self._connections:
                self._connections[process] = self._connect()
            return self._connections[process]

    def _connect(self) -> Any:
        raise NotImplementedError

    def _look(self, path: str) -> Entries:
        """The file or the folder at `path` itself."""
        raise NotImplementedError

    def _list(self, folder: str, recursive: bool) -> Entries:
        raise NotImplementedError

    def _fetch(self, file: File, start: int, stop: int) -> bytes:
        raise NotImplementedError

    def _put(self, path: str, data: bytes) -> None:
        raise NotImplementedError("this store can only be read")

    def _remove(self, path: str) -> None:
        raise NotImplementedError("this store can only be read")


def _pause(state: Any) -> float:
    error = state.outcome.exception()
    growing = FIRST_PAUSE * 2 ** min(state.attempt_number - 1, 16) * _jitter.uniform(0.5, 1)
    return limit_wait(error) or min(max(growing, asked_wait(error)), LONGEST_PAUSE)


def _matcher(pattern: str) -> Callable[[str], object]:
    """fsspec's translation refuses `**` within a name, which the READMEs of data sets use."""
    wildcards = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}

    def translate(match: re.Match[str]) -> str:
        if match["set"]:
            return f"(?!/)[{'^' if match['not'] else ''}{re.escape(match['set']).replace(chr(92) + '-', '-')}]"
        return wildcards.get(match[0]) or re.escape(match[0])

    expression = re.sub(r"\*\*/?|\[(?P<not>!)?(?P<set>[^/][^\]/]*)\]|.", translate, pattern.lstrip("/"))
    return re.compile(f"/*(?!/){expression}", re.DOTALL).fullmatch
