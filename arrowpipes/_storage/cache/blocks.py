"""Blocks kept in a disk cache.

An entry is an Arrow IPC stream, which unlike an IPC file lets each batch bring its own dictionaries, and a trailer.
The trailer holds the stream's checksum and the modification time that the entry was given. Any later write moves
that time, so a hit need only compute the checksum when the two differ.
"""

from __future__ import annotations

import hashlib
import io
import os
import struct
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa

from ..._util.memory_map import map_open
from ..._util.warn import warn
from ..locations import resolve
from ..store import scheme_of
from .disk import DiskCache, NoRoom

VERSION = 1
_MAGIC = b"APBLOCK" + bytes([VERSION])
_TRAILER = struct.Struct("<qqI8s")  # stream length, modification time in seconds, CRC-32, magic
_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"
#: How long a cache that was full is left alone.
REST_SECONDS = 30.0


class BlockCache:
    """Lists of record batches of one schema by block number, for the data that `identity` stands for. It pickles."""

    def __init__(self, folder: str | os.PathLike[str], max_bytes: int | None, identity: str, schema: pa.Schema) -> None:
        if scheme := scheme_of(os.fspath(folder)).removeprefix("file"):
            raise ValueError(f"A cache needs a folder on a local or mounted disk, not on {scheme}://.")
        self.folder = resolve(folder)[1]
        if os.path.isfile(self.folder):
            raise ValueError(f"A cache needs a folder, but {self.folder} is a file.")
        self._schema = schema
        self._owner = hashlib.sha256(f"{VERSION} {identity}".encode(errors="surrogatepass")).hexdigest()[:32]
        # The underscore hides it from readers, should it be inside a data set.
        self._disk = DiskCache(Path(self.folder, "_arrowpipes"), max_bytes, self._owner)
        self._tidied_in = 0
        self._rest_until = 0.0
        self._warnings: dict[str, object] = {}

    @property
    def full(self) -> bool:
        """Whether a block that is missing would stay so."""
        return time.time() < self._rest_until

    def keeps(self, block: int) -> bool:
        """Whether the block is there for good. A map of one that is evicted would go on taking its space."""
        return self._disk.max_bytes is None and os.path.exists(self._path(block))

    def get(self, block: int) -> list[pa.RecordBatch] | None:
        """The block on a private map of its own, or None if it is missing or damaged."""
        if self._tidied_in != os.getpid():
            self._tidied_in = os.getpid()
            with suppress(OSError):  # a cache that can't be written to still gives hits
                self._disk.tidy()
        with suppress(OSError):
            if (stream := _sound_stream(self._path(block))) is not None:
                with suppress(OSError, pa.ArrowException):
                    return parsed_batches(stream, self._schema)
            os.unlink(self._path(block))
        return None

    def fetch(self, block: int, produce: Callable[[], Iterable[pa.RecordBatch]]) -> list[pa.RecordBatch]:
        """The block, from one call of `produce` if it is missing. What can't be kept is returned as produced."""
        batches = self.get(block)
        if batches is not None:
            return batches
        return list(produce()) if self.full else self._keep(block, iter(produce()))

    def _path(self, block: int) -> str:
        return f"{self._disk.root}/{self._owner}-{block}.block"

    def _keep(self, block: int, batches: Iterator[pa.RecordBatch]) -> list[pa.RecordBatch]:
        with ExitStack() as stack:
            try:
                path = stack.enter_context(self._disk.draft())
                draft = _Draft(self._disk, stack.enter_context(path.open("rb+", buffering=0)))
            except OSError as error:
                self._rest(error)
                return list(batches)
            for batch in batches:  # outside the try: the producer's errors are not ours to swallow
                try:
                    draft.append(batch)
                except (OSError, NoRoom, pa.ArrowException) as error:
                    self._rest(error)
                    return [*parsed_batches(draft.stream(), self._schema), batch, *batches]
            kept = parsed_batches(draft.stream(), self._schema)
            try:
                draft.seal(path)
                self._disk.publish(path, os.path.basename(self._path(block)))
            except (OSError, NoRoom) as error:
                self._rest(error)
            return kept

    def _rest(self, error: Exception) -> None:
        if isinstance(error, FileNotFoundError):  # The folder was deleted. The next block makes it again.
            return
        self._rest_until = time.time() + REST_SECONDS
        token = object()  # setdefault picks one of several threads
        if not isinstance(error, NoRoom) and self._warnings.setdefault("unwritable", token) is token:
            warn(
                f"Cannot write to the cache in {self.folder}: {error}. Blocks that aren't in it are read uncached.",
                RuntimeWarning,
            )


class _Draft:
    """An entry being written. What was appended can still be read after a failure, or after the file is deleted."""

    def __init__(self, disk: DiskCache, file: BinaryIO) -> None:
        self._disk = disk
        self._file = file
        self._sink = io.BytesIO()
        self._writer: pa.ipc.RecordBatchStreamWriter | None = None
        self._length = 0
        self._checksum = 0

    def append(self, batch: pa.RecordBatch) -> None:
        if self._writer is None:
            self._writer = pa.ipc.new_stream(self._sink, batch.schema)
        self._writer.write_batch(batch)
        data = self._sink.getvalue()
        self._sink.seek(0)
        self._sink.truncate()
        self._write(data)

    def stream(self) -> pa.Buffer:
        return _load(self._file, self._length)

    def seal(self, path: Path) -> None:
        if self._length:
            self._write(_END_OF_STREAM)
        # In the past, so that even a write in this very second moves it; even, for disks that keep no finer time.
        moment = int(time.time()) // 2 * 2 - 2
        self._write(_TRAILER.pack(self._length, moment, self._checksum, _MAGIC))
        os.fsync(self._file.fileno())  # A network disk sets the time when the bytes arrive.
        os.utime(path, (moment, moment))

    def _write(self, data: bytes) -> None:
        self._disk.grow(self._file, len(data))
        done = 0
        while done < len(data):
            done += os.pwrite(self._file.fileno(), memoryview(data)[done:], self._length + done)
        self._length += done
        self._checksum = zlib.crc32(data, self._checksum)


def parsed_batches(stream: pa.Buffer, schema: pa.Schema) -> list[pa.RecordBatch]:
    """The batches of an IPC stream, which has dropped the extension types of `schema` that aren't registered."""
    batches = pa.ipc.open_stream(stream) if stream.size else ()
    return [batch if batch.schema.equals(schema) else batch.cast(schema) for batch in batches]


def _sound_stream(path: str) -> pa.Buffer | None:
    """An entry's stream; None if it is damaged."""
    with open(path, "rb", buffering=0) as file:
        status = os.fstat(file.fileno())
        data = _load(file, status.st_size)
    if data.size < _TRAILER.size:
        return None
    length, moment, checksum, magic = _TRAILER.unpack_from(data, data.size - _TRAILER.size)
    if magic != _MAGIC or length != data.size - _TRAILER.size:
        return None
    stream = data.slice(0, length)
    if status.st_mtime_ns != moment * 10**9:
        if zlib.crc32(stream) != checksum:
            return None
        with suppress(OSError, OverflowError):  # it was only copied or touched
            os.utime(path, (moment, moment))
    return stream


def _load(file: BinaryIO, size: int) -> pa.Buffer:
    try:
        return map_open(file.fileno(), 0, size)
    except OSError:  # out of maps, or a disk that has none
        return pa.py_buffer(bytearray(file.read())).slice(0, size)
