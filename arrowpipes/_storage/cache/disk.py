"""The one cache on disk: a folder of files under a limit, which processes share and anyone may delete at any time."""

from __future__ import annotations

import errno
import functools
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple, ParamSpec, TypeVar

from ..locks import locked, locked_if_possible

P = ParamSpec("P")
T = TypeVar("T")

#: An entry that `fetch` gave this recently may be about to be opened, so it is not evicted.
GRACE_SECONDS = 60
_ENTRY = re.compile(r"[0-9a-f]{32}(\.arrow|-\d+\.block)")
_DRAFT = re.compile(r"[0-9a-f]{32}\.draft")
_CREATE = os.O_RDWR | os.O_CREAT
_ATTEMPTS = 5


class NoRoom(Exception):
    """The limit is used up, by entries that are worth as much as the new one."""


class _CachedFile(NamedTuple):
    """They sort in the order of eviction."""

    in_use: bool
    last_used: float
    size: int
    path: Path


def despite_deletion(use: Callable[P, T]) -> Callable[P, T]:
    """For a function that fetches an entry and opens it. If the entry is deleted in between, it runs again."""

    @functools.wraps(use)
    def repeated(*arguments: P.args, **options: P.kwargs) -> T:
        for _ in range(_ATTEMPTS - 1):
            with suppress(FileNotFoundError):
                return use(*arguments, **options)
        return use(*arguments, **options)

    return repeated


def make_folder(path: Path) -> None:
    """If it is being deleted just now, that is no failure: the error comes when it is used."""
    try:
        path.mkdir(parents=True, exist_ok=True)
    except FileNotFoundError:
        pass
    except FileExistsError as error:
        if os.path.isfile(error.filename) or os.path.islink(error.filename):
            raise


class DiskCache:
    """An entry is written as a draft and appears whole. Its name is a digest, and then `.arrow` or `-NUMBER.block`.

    Entries whose names start with `owner` never make way for each other. An epoch reads every block once, so in a
    fixed order it would evict each block just before its turn.

    A ledger of the bytes in use spares each write a scan of the folder. Nothing is subtracted from it, so it may run
    high, and a scan corrects it before anything is evicted.
    """

    def __init__(self, root: Path, max_bytes: int | None, owner: str | None = None) -> None:
        self.root = root
        self.max_bytes = max_bytes
        self._owner = owner
        self._drafts = root / "drafts"

    @despite_deletion
    def fetch(self, name: str, write: Callable[[str], None]) -> str:
        """The path of an entry that can't be done without, so it is kept even beyond the limit.

        If it is missing, one process calls `write` with a path while the others wait.
        """
        path = self.root / name
        if _note_use(path):
            return str(path)
        try:
            self.tidy()
            # Names share 256 lock files, because deleting a lock file is never safe.
            with locked_if_possible(self.root / f"{name[:2]}.lock", _CREATE):
                if not _note_use(path):
                    self._write(name, write)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise OSError(f"No room in {self.root}. Set ARROWPIPES_CACHE to a folder on a larger disk.") from error
            raise
        return str(path)

    def _write(self, name: str, write: Callable[[str], None]) -> None:
        with self.draft() as draft:
            write(str(draft))
            size = draft.stat().st_size
            self.publish(draft, name)
        _note_use(self.root / name)
        with self._ledger() as ledger:
            total = self._total(ledger) + size
            _set_total(ledger, total if self._fits(total) else self._evict(0))

    def tidy(self) -> None:
        """Remove what killed writers left, and come under a limit that was lowered."""
        with self._ledger() as ledger:
            self._remove_abandoned()
            if not self._fits(self._total(ledger)):
                _set_total(ledger, self._evict(0))

    @contextmanager
    def draft(self) -> Iterator[Path]:
        """A new file, which is removed afterwards unless it was published."""
        path = self._drafts / f"{os.urandom(16).hex()}.draft"
        with ExitStack() as stack:
            with self._ledger():  # so that nobody finds it before it is locked
                path.touch()
                stack.callback(_remove, path)
                stack.enter_context(locked_if_possible(path, os.O_RDWR))
            yield path

    def grow(self, draft: BinaryIO, size: int) -> None:
        """Lengthen a draft by `size` bytes that are about to be written, or raise NoRoom."""
        with self._ledger() as ledger:
            total = self._total(ledger)
            if not self._fits(total + size):
                total = self._evict(size)
            if not self._fits(total + size):
                _set_total(ledger, total)
                raise NoRoom(f"{self.root} has reached its limit of {self.max_bytes:,} bytes.")
            _set_total(ledger, total + size)
            draft.truncate(os.fstat(draft.fileno()).st_size + size)

    def publish(self, draft: Path, name: str, durable: bool = True) -> None:
        """Unless it is `durable`, nobody may use it after a crash of the machine."""
        if durable:
            with draft.open("rb+") as written:
                os.fsync(written.fileno())
        with self._ledger():  # so that no scan misses it in both places
            draft.replace(self.root / name)

    @contextmanager
    def _ledger(self) -> Iterator[BinaryIO]:
        make_folder(self._drafts)
        path = self.root / "ledger"
        with locked_if_possible(path, _CREATE), open(os.open(path, _CREATE, 0o666), "rb+", buffering=0) as ledger:
            yield ledger

    def _total(self, ledger: BinaryIO) -> int:
        return int.from_bytes(ledger.read(8), "little") or self._scan()[0]

    def _fits(self, total: int) -> bool:
        return self.max_bytes is None or total <= self.max_bytes

    def _remove_abandoned(self) -> None:
        for path, _ in _listed(self._drafts, _DRAFT):
            with suppress(OSError), locked(path, os.O_RDWR, wait=False):  # a live writer holds it
                path.unlink()

    def _scan(self) -> tuple[int, list[_CachedFile]]:
        """The bytes in use, and the entries."""
        entries = [
            _CachedFile(self._in_use(path, status), status.st_atime, status.st_size, path)
            for path, status in _listed(self.root, _ENTRY)
        ]
        drafts = sum(status.st_size for _, status in _listed(self._drafts, _DRAFT))
        ledger = 8
        return ledger + drafts + sum(entry.size for entry in entries), entries

    def _in_use(self, path: Path, status: os.stat_result) -> bool:
        if self._owner:
            return path.name.startswith(self._owner)
        return status.st_atime > time.time() - GRACE_SECONDS

    def _evict(self, wanted: int) -> int:
        """Make room for `wanted` bytes if entries that are not in use can give it. Returns the bytes in use."""
        assert self.max_bytes is not None
        self._remove_abandoned()
        total, entries = self._scan()
        if self._fits(total + wanted):
            return total
        goal = self.max_bytes
        if self._fits(total + wanted - sum(entry.size for entry in entries if not entry.in_use)):
            goal -= wanted + self.max_bytes // 20  # a little more, or every write to a full cache would scan it
        for entry in sorted(entries):
            # An owner's own entries go only where the limit was lowered.
            if total <= goal or (entry.in_use and (self._fits(total) or not self._owner)):
                break
            _remove(entry.path)
            total -= entry.size
        return total


def _set_total(ledger: BinaryIO, total: int) -> None:
    ledger.seek(0)
    ledger.write(total.to_bytes(8, "little"))


def _listed(folder: Path, names: re.Pattern[str]) -> Iterator[tuple[Path, os.stat_result]]:
    for name in filter(names.fullmatch, os.listdir(folder)):
        with suppress(FileNotFoundError):
            yield folder / name, os.stat(folder / name)


def _remove(path: Path) -> None:
    with suppress(OSError):  # It is gone, or another user's.
        path.unlink()


def _note_use(path: Path) -> bool:
    """Whether the entry exists. Its access time records the use, whatever the mount options."""
    try:
        modified = path.stat().st_mtime_ns
    except FileNotFoundError:
        return False
    with suppress(OSError):  # Another user's entry is still good to read.
        os.utime(path, ns=(time.time_ns(), modified))
    return True
