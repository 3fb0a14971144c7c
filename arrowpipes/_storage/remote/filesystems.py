"""Stores on top of pyarrow's and fsspec's filesystems."""

from __future__ import annotations

import copy
import functools
import multiprocessing
import os
import posixpath
from datetime import timedelta
from typing import Any

import fsspec
from pyarrow import fs

from ..store import File
from .base import Entries, RemoteStore
from .errors import changed, secrets_in

# Opening an object asks the store for its size, so handles are kept. Only those of GCS hold a connection.
_OPEN_FILES = {"s3": 4096, "abfs": 4096, "gcs": 16}
_STAMP_KEYS = ("ETag", "etag", "generation", "blob_id", "xet_hash", "mtime", "LastModified", "last_modified", "created")


class _FilesystemStore(RemoteStore):
    """Made from a user's filesystem, or else from a scheme and its options."""

    def __init__(self, scheme: str, options: dict[str, Any], filesystem: Any = None) -> None:
        super().__init__(f"{scheme}://" if scheme else "", options)
        self._scheme = scheme
        self._given = filesystem
        self._process = os.getpid()
        # pyarrow's GCS client shows a folder only if an empty object stands for it.
        self._hides_folders = scheme == "gs" if filesystem is None else _type_name(filesystem) == "gcs"
        self._secrets.update(secrets_in(_settings(filesystem)))

    def _from_fsspec(self) -> Any:
        # A cached instance would come with the listings of an earlier reader.
        return fsspec.filesystem(self._scheme, **{"skip_instance_cache": True, **self._options})

    def _given_here(self) -> Any:
        """The user's filesystem; in a child process a copy, which has connections of its own."""
        if os.getpid() == self._process and multiprocessing.parent_process() is None:
            return self._given
        try:
            return copy.deepcopy(self._given)
        except Exception:  # nothing says how to build another
            return self._given


def _settings(filesystem: Any) -> Any:
    """The arguments that a filesystem, or the one it wraps, was made with."""
    if hasattr(filesystem, "storage_options"):
        return filesystem.storage_options
    if getattr(filesystem, "type_name", "") in ("s3", "gcs", "abfs"):
        return filesystem.__reduce__()[1]
    inner = _inner(filesystem)
    return _settings(inner) if inner else None


def _inner(filesystem: Any) -> Any:
    """The filesystem that this one wraps, if it does."""
    return getattr(filesystem, "base_fs", None) or getattr(getattr(filesystem, "handler", filesystem), "fs", None)


def _type_name(filesystem: Any) -> str:
    """pyarrow's name for the filesystem under all wrappers, or "" if that isn't pyarrow's."""
    inner = _inner(filesystem)
    return _type_name(inner) if inner else getattr(filesystem, "type_name", "")


class ArrowStore(_FilesystemStore):
    def __init__(self, scheme: str, options: dict[str, Any], filesystem: Any = None, bucket: str = "") -> None:
        super().__init__(scheme, options, filesystem)
        self._bucket = bucket

    def _connect(self) -> tuple[Any, Any]:
        filesystem = self._create() if self._given is None else self._given_here()
        keep = _OPEN_FILES.get(_type_name(filesystem), 0)
        return filesystem, functools.lru_cache(keep)(lambda path, size, stamp: filesystem.open_input_file(path))

    def _create(self) -> Any:
        if self._scheme not in ("s3", "gs"):  # fsspec knows its options, and its wrapper adds only faults
            return self._from_fsspec().fs
        # Their own retries are cut short: they would multiply ours, and hold up an exit.
        if self._scheme == "gs":
            return fs.GcsFileSystem(**{"retry_time_limit": timedelta(seconds=1), **self._options})
        options = {"retry_strategy": fs.AwsStandardS3RetryStrategy(max_attempts=1), **self._options}
        if not options.get("region") and not options.get("endpoint_override"):
            options["region"] = self._options["region"] = fs.resolve_s3_region(self._bucket)
        return fs.S3FileSystem(**options)

    def _look(self, path: str) -> Entries:
        return self._entries([self._connection[0].get_file_info(path)])

    def _list(self, folder: str, recursive: bool) -> Entries:
        return self._entries(self._connection[0].get_file_info(fs.FileSelector(folder, recursive=recursive)))

    def _entries(self, infos: list[Any]) -> Entries:
        folders = [info.path.rstrip("/") for info in infos if info.type == fs.FileType.Directory]
        return Entries([self._describe(info) for info in infos if info.is_file], folders)

    def _describe(self, info: Any) -> File:
        stamp = info.mtime_ns
        if stamp and _type_name(self._connection[0]) == "s3":
            stamp -= stamp % 10**9  # a listing may be more precise than a HEAD, and the two must agree
        return File(self, info.path, info.size, str(stamp or ""))

    def _fetch(self, file: File, start: int, stop: int) -> bytes:
        handle = self._connection[1](file.path, file.size, file.stamp)
        if handle.size() != file.size:
            raise changed(f"from {file.size:,} to {handle.size():,} bytes")
        # Given an answer that is complete but too short, Arrow's S3 client reports a full read and leaves the rest of
        # the memory as it was. So the last byte is marked; the data itself can end in one mark, but not in both.
        data = bytearray(stop - start)
        for mark in (0xA5, 0x5A):
            data[-1] = mark
            count = handle.get_stream(start, len(data)).readinto(data)
            if count < len(data) or data[-1] != mark:
                return bytes(memoryview(data)[:count])
        raise OSError(f"got fewer than the {len(data):,} bytes at offset {start:,}")

    def _put(self, path: str, data: bytes) -> None:
        filesystem, handles = self._connection
        if _type_name(filesystem) not in ("s3", "gcs"):  # these need no folders, and might make a bucket
            filesystem.create_dir(posixpath.dirname(path))
        with filesystem.open_output_stream(path, compression=None) as stream:
            stream.write(data)
        handles.cache_clear()

    def _remove(self, path: str) -> None:
        self._connection[0].delete_file(path)


class FsspecStore(_FilesystemStore):
    def _connect(self) -> Any:
        return self._from_fsspec() if self._given is None else self._given_here()

    def _look(self, path: str) -> Entries:
        info = self._connection.info(path)  # isdir() would take a failure for a no
        files = [self._describe(path, info)] if info["type"] == "file" else []
        return Entries(files, [path] if info["type"] == "directory" else [])

    def _list(self, folder: str, recursive: bool) -> Entries:
        found = Entries([], [])
        # By name, since a cache of listings that threads have filled may hold a file twice.
        entries = {info["name"].rstrip("/"): info for info in self._connection.ls(folder, detail=True)}
        for path, info in entries.items():
            if info["type"] != "directory":
                found.files.append(self._describe(path, info))
            elif path.strip("/") != folder.strip("/"):
                found.folders.append(path)
        for path in found.folders if recursive else ():  # Not find(): it passes over folders that it fails to list.
            found.files.extend(FsspecStore._list(self, path, recursive).files)
        return found

    def _describe(self, path: str, info: dict[str, Any]) -> File:
        if info.get("size") is None:
            raise NotImplementedError("the filesystem doesn't give the file's size")
        return File(self, path, info["size"], _stamp(info))

    def _fetch(self, file: File, start: int, stop: int) -> bytes:
        filesystem = self._connection
        if _type_name(filesystem):  # ArrowFSWrapper is under it, whose cat_file can't read a range from 0.
            with filesystem.open(file.path, "rb") as handle:
                handle.seek(start)
                return handle.read(stop - start)
        # The inherited cat_file opens the file, and by default that reads megabytes past the range.
        exact = {"cache_type": "none"} if type(filesystem).cat_file is fsspec.AbstractFileSystem.cat_file else {}
        return filesystem.cat_file(file.path, start=start, end=stop, **exact)

    def _put(self, path: str, data: bytes) -> None:
        filesystem = self._connection
        if not filesystem.exists(posixpath.dirname(path)):
            filesystem.makedirs(posixpath.dirname(path), exist_ok=True)
        filesystem.pipe_file(path, data)
        filesystem.invalidate_cache()  # other ranks write there too

    def _remove(self, path: str) -> None:
        self._connection.rm_file(path)
        self._connection.invalidate_cache()


def _stamp(info: dict[str, Any]) -> str:
    """The same from a listing as from a HEAD, though only one may quote the ETag or give parts of a second."""
    key = next((key for key in _STAMP_KEYS if info.get(key)), "")
    stamp = info.get(key, "")
    if key.lower() == "etag" and "generation" not in info:  # GCS quotes none, and stored caches know its stamps so.
        return '"{}"'.format(str(stamp).removeprefix("W/").strip('"'))
    if hasattr(stamp, "timestamp"):
        return str(stamp.timestamp() // 1 if key in ("LastModified", "last_modified") else stamp.timestamp())
    return str(stamp)
