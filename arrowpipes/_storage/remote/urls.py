"""From a URL or a filesystem to the store that reads it."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from typing import Any
from urllib.parse import unquote
from weakref import WeakValueDictionary

import fsspec
from fsspec.implementations.arrow import ArrowFSWrapper
from pyarrow import fs

from ..._util.extras import require
from ..store import Store, scheme_of
from .errors import USER_INFO, redact
from .filesystems import ArrowStore, FsspecStore
from .http import HttpStore
from .hub import HubStore

_ALIASES = {"s3a": "s3", "gcs": "gs"}
# What s3fs, pandas and Polars call the options of pyarrow's filesystems.
_S3_NAMES = {
    "anon": "anonymous",
    "key": "access_key",
    "aws_access_key_id": "access_key",
    "secret": "secret_key",
    "aws_secret_access_key": "secret_key",
    "token": "session_token",
    "aws_session_token": "session_token",
    "endpoint_url": "endpoint_override",
    "aws_endpoint_url": "endpoint_override",
    "region_name": "region",
    "aws_region": "region",
}

# A list of a thousand URLs shares one store, and so one set of connections.
_stores: WeakValueDictionary[str, Store] = WeakValueDictionary()


def resolve_remote(location: str, filesystem: Any, options: dict[str, Any]) -> tuple[Store, str]:
    scheme = scheme_of(location)
    scheme = _ALIASES.get(scheme, scheme)
    if filesystem is not None:
        return _resolve_given(location, scheme, filesystem, options)
    login = USER_INFO.match(location, location.index("://") + 3)
    user_info = login[0][:-1] if login else ""
    rest = location[login.end() :] if login else location.partition("://")[2]
    if scheme in ("http", "https"):
        address, _, query = rest.partition("#")[0].partition("?")
        return HttpStore(user_info, query, options), f"{scheme}://{address}"
    if scheme not in ("s3", "gs"):
        return _resolve_fsspec(location, scheme, options)
    if re.search(r"\?\w+=", rest):
        raise ValueError(f"{redact(location)} is followed by options. Pass them as storage_options instead.")
    bucket = rest.partition("/")[0]
    if scheme == "s3":
        options = _s3_options(options, user_info)
    return _shared(ArrowStore, scheme, options, None, bucket), rest.rstrip("/")


def _s3_options(options: dict[str, Any], user_info: str) -> dict[str, Any]:
    options.update(options.pop("client_kwargs", {}))
    options = {_S3_NAMES.get(key, key): value for key, value in options.items()}
    if user_info:
        options["access_key"], _, options["secret_key"] = map(unquote, user_info.partition(":"))
    if endpoint := os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL"):
        options.setdefault("endpoint_override", endpoint)
    return options


def _resolve_fsspec(location: str, scheme: str, options: dict[str, Any]) -> tuple[Store, str]:
    if scheme == "hf":
        require("huggingface_hub", "remote", "Reading hf://")
    if scheme not in fsspec.available_protocols() and scheme not in fsspec.registry:
        raise ValueError(f"Cannot read {redact(location)}: {scheme}:// is not a known scheme. Pass filesystem=.")
    if re.search(r"::\w+://", location):
        raise ValueError(f"Cannot read the chained URL {redact(location)}. Build its filesystem and pass filesystem=.")
    kind = fsspec.get_filesystem_class(scheme)
    options = {**kind._get_kwargs_from_urls(location), **options}
    if issubclass(kind, ArrowFSWrapper):  # as HDFS is
        return _shared(ArrowStore, scheme, options), kind._strip_protocol(location)
    return _shared(HubStore if scheme == "hf" else FsspecStore, scheme, options), kind._strip_protocol(location)


def _resolve_given(location: str, scheme: str, filesystem: Any, options: dict[str, Any]) -> tuple[Store, str]:
    if set(options) - {"retries"}:
        raise ValueError("With filesystem=, storage_options takes only 'retries'. Give the rest to the filesystem.")
    if isinstance(getattr(filesystem, "handler", None), fs.FSSpecHandler):
        filesystem = filesystem.handler.fs  # the wrapper loses ETags, and asks twice more for each read
    if isinstance(filesystem, ArrowFSWrapper):
        filesystem = filesystem.fs
    if isinstance(filesystem, fs.FileSystem):
        path = _arrow_path(location, filesystem) if scheme else location
        if isinstance(filesystem, fs.LocalFileSystem):
            path = os.path.abspath(path)
        return _shared(ArrowStore, scheme, options, filesystem), path.rstrip("/") or path
    if isinstance(filesystem, fsspec.AbstractFileSystem):
        store = HubStore if getattr(filesystem, "protocol", "") == "hf" else FsspecStore
        return _shared(store, scheme, options, filesystem), filesystem._strip_protocol(location)
    raise TypeError(f"filesystem must be a pyarrow or fsspec filesystem, not a {type(filesystem).__name__}.")


def _arrow_path(url: str, filesystem: Any) -> str:
    """A URL's path in a pyarrow filesystem. What follows "://" is a bucket, except in these stores."""
    rest = USER_INFO.sub("", url).partition("://")[2]
    host, slash, path = rest.partition("/")
    if filesystem.type_name == "hdfs":
        return slash + path
    if filesystem.type_name != "abfs" or not re.search("[.:]", host):  # No container's name has either.
        return rest
    azure = re.match(r"\w+://(?:(?P<container>[^/:@]+)(?::[^@]*)?@)?(?P<account>\w+)\.(?:dfs|blob)\.", url)
    if not azure:  # account@host:port/container, as for an emulator
        return path
    return f"{azure['container']}{slash}{path}" if azure["container"] else path


def _shared(kind: Callable[..., Store], scheme: str, options: dict[str, Any], given: Any = None, *more: str) -> Store:
    key = repr((kind, scheme, options, id(given), more))
    return _stores.get(key) or _stores.setdefault(key, kind(scheme, options, given, *more))
