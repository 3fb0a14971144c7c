"""A source's rows, decoded once and then taken by their numbers.

A copy is made of pieces, each of some ranges of rows. On disk a piece is an Arrow IPC stream whose metadata lists its
ranges, so any process of the machine can use what another has decoded, whichever rows it wants.
"""

from __future__ import annotations

import os
import pickle
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from .._arrow.digests import digest
from .._arrow.gather.places import find_parts
from .._arrow.loose import Batch, LooseBatch, in_schema
from .._arrow.rows import Chunk, Frame, Rows
from .._plan.ranges import offsets_of
from .._plan.row_sets import NO_ROWS, RowSet
from .._storage.cache.blocks import parsed_batches
from .._storage.cache.borrowed import CopyFolder
from .._storage.cache.disk import NoRoom
from .._storage.cache.spill import give_up, is_resting, spilled
from .._storage.locks import locked_if_possible
from .._util import budgets
from .._util.ledger import HeldBytes

VERSION = 1
_RANGES = b"arrowpipes.ranges"
#: Says where the row with a number is stored, for an error message.
Locate = Callable[[int], str]

_private = HeldBytes()


class _Piece(NamedTuple):
    numbers: RowSet
    rows: Rows


class _Index:
    """Where each row lies in some pieces that are laid end to end. They may overlap."""

    def __init__(self, pieces: list[_Piece]) -> None:
        self._pieces = pieces
        self._piece_starts = offsets_of([len(piece.rows) for piece in pieces])
        self.numbers = RowSet.union(piece.numbers for piece in pieces)
        starts, stops = map(np.concatenate, zip(NO_ROWS, *(piece.numbers for piece in pieces)))
        shifts = offsets_of(stops - starts)[:-1] - starts
        order = np.argsort(starts, kind="stable")
        reach = np.maximum.accumulate(stops[order])
        order = order[np.diff(reach, prepend=-1) > 0]  # a range that lies within an earlier one adds nothing
        self._starts = starts[order]
        self._shifts = shifts[order]
        self._all: Rows | None = None

    def take(self, numbers: np.ndarray) -> Rows:
        places = numbers + self._shifts.take(find_parts(self._starts, numbers)[0])
        first, last = self._piece_starts.searchsorted([places.min(), places.max()], "right") - 1
        if first == last:  # what is worked out about a frame then costs no more than that piece
            return self._pieces[first].rows.take(places - self._piece_starts[first])
        if self._all is None:
            self._all = Rows.concat([piece.rows for piece in self._pieces])
        return self._all.take(places)

    def run(self, start: int, stop: int) -> Rows:
        first, last = self._starts.searchsorted([start, stop - 1], "right") - 1
        if first != last:
            return self.take(np.arange(start, stop))
        place = start + int(self._shifts[first])
        piece = int(self._piece_starts.searchsorted(place, "right")) - 1
        place -= int(self._piece_starts[piece])
        return self._pieces[piece].rows.slice(place, place + stop - start)


class RowCopy:
    """A copy in private memory. What exceeds the budget for all of them lies on maps of files that have no name."""

    def __init__(self) -> None:
        self._pieces: dict[Any, _Piece] = {}
        self._index = _Index([])
        self._changing = threading.Lock()
        self._private_bytes = 0

    def missing(self, wanted: RowSet) -> RowSet:
        return wanted.minus(self._index.numbers)

    def fill(self, wanted: RowSet, read: Callable[[], Iterable[Rows]]) -> bool:
        """Makes sure that it has these rows, which `read` gives in ascending order. False if there is no room."""
        if self.missing(wanted):
            self._add({object(): _Piece(wanted, Rows.concat(list(self._within_budget(read()))))})
        return True

    def _within_budget(self, parts: Iterable[Rows]) -> Iterator[Rows]:
        waiting: list[Rows] = []  # to be moved together, since each map has a cost
        size = 0
        for rows in parts:
            waiting.append(rows)
            size += len(rows) * rows.row_bytes
            if _private.total + size <= budgets.PRIVATE_COPIES:
                self._private_bytes += size
                _private.charge(self, self._private_bytes)
                yield from waiting
            elif size >= budgets.STEP:
                yield _on_map(waiting)
            else:
                continue
            waiting, size = [], 0
        if waiting:
            yield _on_map(waiting)

    def take(self, numbers: np.ndarray) -> Rows:
        """It must have them, and there is at least one."""
        return self._index.take(numbers)

    def run(self, start: int, stop: int) -> Rows:
        """As `take`, but with no number for each row where they lie in one piece."""
        return self._index.run(start, stop)

    def forget(self) -> None:
        """For rows that this process is done with."""
        with self._changing:
            self._pieces = {}
            self._index = _Index([])
        self._private_bytes = 0
        _private.charge(self, 0)

    def _add(self, pieces: dict[Any, _Piece]) -> None:
        with self._changing:
            pieces = {**self._pieces, **pieces}
            self._index = _Index(list(pieces.values()))
            self._pieces = pieces  # last, since other threads take a known piece to be in the index


class DiskCopy(RowCopy):
    """A copy on maps of local files. It is shared under `revision`, or without one is this object's alone."""

    def __init__(
        self, schema: pa.Schema, narrow: pa.Schema, revision: str | None, locate: Locate, cache_folder: str = ""
    ) -> None:
        """The rows are written in the `narrow` schema.

        Those from a `cache_folder` are not kept, since another folder, or that one once it has been emptied, may have
        other rows under the same revision.
        """
        super().__init__()
        self._schema = schema
        self._narrow = narrow
        self._locate = locate
        self._written: list[Path] = []
        as_in_worker = pickle.loads(pickle.dumps(narrow))  # which renames the item of a list of fixed size
        identity = digest(VERSION, revision or os.urandom(16), as_in_worker.serialize().to_pybytes())[:32]
        if cache_folder:
            identity = digest(identity, cache_folder)[:32]
        self._folder: CopyFolder | OSError
        try:
            self._folder = CopyFolder(identity, may_be_kept=revision is not None and not cache_folder)
        except OSError as error:
            self._folder = error

    def missing(self, wanted: RowSet) -> RowSet:
        missing = super().missing(wanted)
        if not missing or isinstance(self._folder, OSError):
            return missing
        found = {path: self._opened(path) for path in self._folder.entries() if path not in self._pieces}
        if found := {path: piece for path, piece in found.items() if piece}:
            self._add(found)
        return super().missing(wanted)

    def fill(self, wanted: RowSet, read: Callable[[], Iterable[Rows]]) -> bool:
        if not self.missing(wanted):
            return True
        if isinstance(self._folder, OSError):
            give_up(self._folder)
        if isinstance(self._folder, OSError) or is_resting():
            return False
        name = f"{self._folder.prefix}-{int(digest(wanted.edges())[:15], 16)}"
        lock = self._folder.disk.root / f"{name}.lock"
        with locked_if_possible(lock, os.O_RDWR | os.O_CREAT):  # another process may be decoding the same rows
            if missing := self.missing(wanted):
                self._write(self._folder, f"{name}.block", missing, _batches(read(), wanted, missing, self._narrow))
            lock.unlink(missing_ok=True)
        return not self.missing(wanted)

    def forget(self) -> None:
        super().forget()
        while self._written:
            self._written.pop().unlink(missing_ok=True)

    def _write(self, folder: CopyFolder, name: str, numbers: RowSet, batches: Iterator[pa.RecordBatch]) -> None:
        schema = self._narrow.with_metadata({**(self._schema.metadata or {}), _RANGES: _as_text(numbers)})
        failure: list[Exception] = []
        try:
            with (
                folder.disk.draft() as draft,
                draft.open("rb+") as sized,
                pa.OSFile(str(draft), "wb") as sink,
                pa.ipc.new_stream(sink, schema) as writer,
            ):
                for batch in _noting_failure(batches, failure):
                    size = pa.ipc.get_record_batch_size(batch)
                    folder.check_room(size)
                    folder.disk.grow(sized, size)
                    writer.write_batch(batch)
                writer.close()
                if not failure:
                    folder.disk.publish(draft, name, durable=folder.is_kept)
                    self._written.append(folder.disk.root / name)
        except FileNotFoundError:  # The folder was deleted. The next piece makes it again.
            pass
        except NoRoom as error:
            give_up(f"{error} ARROWPIPES_CACHE sets the folder, and ARROWPIPES_CACHE_BYTES the limit.")
        except (OSError, pa.ArrowException) as error:
            give_up(error)
        if failure:
            raise failure[0]

    def _opened(self, path: Path) -> _Piece | None:
        """None for a piece that has gone or is damaged."""
        with suppress(OSError, ValueError, KeyError, TypeError, pa.ArrowException):
            with pa.memory_map(str(path)) as file:  # A writable map would count against a limit on private memory.
                stream = file.read_buffer()
            numbers = _from_text(pa.ipc.open_stream(stream).schema.metadata[_RANGES])
            stored = (
                batch.replace_schema_metadata(self._schema.metadata) for batch in parsed_batches(stream, self._narrow)
            )
            batches = [LooseBatch.from_narrow(batch, self._schema) for batch in stored]
            firsts = offsets_of([batch.num_rows for batch in batches]).tolist()
            origin, owned = partial(_origin, self._locate, numbers), [False] * len(self._schema)
            chunks = [Chunk(batch, owned, origin, first) for batch, first in zip(batches, firsts)]
            if firsts[-1] == numbers.size:
                return _Piece(numbers, Rows(Frame(self._schema, chunks, lasting=True)))
        return None


def _on_map(parts: list[Rows]) -> Rows:
    """If the disk has no room, they stay in memory."""
    rows = Rows.concat(parts)
    batches = [spilled(batch) or batch for batch in _joined(rows.table().to_batches())]
    return Rows.of(pa.Table.from_batches(batches, rows.schema), False, rows.origin())


def _noting_failure(batches: Iterator[pa.RecordBatch], failure: list[Exception]) -> Iterator[pa.RecordBatch]:
    """An error in reading the source must not be taken for one of the disk."""
    try:
        yield from batches
    except Exception as error:
        failure.append(error)


def _batches(parts: Iterable[Rows], numbers: RowSet, wanted: RowSet, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    """Those of the rows with `numbers` that are `wanted`. Small batches are joined, since each costs Python's time."""
    small: list[pa.RecordBatch] = []
    size = done = 0
    for rows in parts:
        own = RowSet.span(done, done + len(rows))
        done += len(rows)
        if wanted.size < numbers.size:
            rows = rows.take(np.flatnonzero(wanted.holds(numbers.picked(own).numbers())))
        for batch in (in_schema(each, schema) for each in _batches_of(rows)):
            small.append(batch)
            size += pa.ipc.get_record_batch_size(batch)
            if size >= budgets.SMALL_STEP // 4:
                yield from _joined(small)
                small, size = [], 0
    yield from _joined(small)


def _batches_of(rows: Rows) -> list[Batch]:
    if rows.runs is not None and all(count == chunk.rows for chunk, _, count in rows.runs):
        return [chunk.batch for chunk, _, _ in rows.runs]
    return rows.table().to_batches()


def _joined(batches: list[pa.RecordBatch]) -> list[pa.RecordBatch]:
    if len(batches) > 1:
        with suppress(pa.ArrowException):  # their dictionaries may not fit into one
            return [pa.concat_batches(batches)]
    return batches


def _origin(locate: Locate, numbers: RowSet, row: int) -> str:
    return locate(int(numbers.picked(RowSet.span(row, row + 1)).starts[0]))


def _as_text(numbers: RowSet) -> bytes:
    return numbers.edges().astype("<i8").tobytes().hex().encode()


def _from_text(text: bytes) -> RowSet:
    edges = np.frombuffer(bytes.fromhex(text.decode()), "<i8").astype(np.int64)
    return RowSet(edges[::2], edges[1::2])
