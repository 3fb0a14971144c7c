"""Files behind http:// and https://, read with Range requests."""

from __future__ import annotations

import base64
import functools
import hashlib
import os
import re
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote, urljoin, urlsplit
from urllib.request import getproxies, proxy_bypass

from ..._util import budgets
from ..._util.extras import require
from ..store import File
from .base import Entries, RemoteStore
from .errors import LastingFailure, StatusError, changed, secrets_in
from .threads import MAX_REQUESTS

_MAX_REDIRECTS = 10
_SIGNING = re.compile(r"x-amz-.*|x-goog-.*|awsaccesskeyid|signature|expires|policy|key-pair-id|token|sig|s[et]")


class _Answer(NamedTuple):
    #: Of the whole file; None if the server doesn't say.
    size: int | None
    stamp: str
    data: bytes


class HttpStore(RemoteStore):
    """Its paths are URLs less their credentials and query, which the store keeps to itself."""

    checks_reads = True

    def __init__(self, user_info: str, query: str, options: dict[str, Any]) -> None:
        super().__init__("", options)
        require("urllib3", "remote", "Reading over HTTP")
        if unknown := sorted(set(self._options) - {"headers", "timeout", "ca_file"}):
            raise ValueError(f"storage_options for HTTP takes headers, timeout, ca_file and retries, not {unknown}.")
        self._query = query
        self._headers = dict(self._options.get("headers", {}))
        if user_info:
            user, _, password = map(unquote, user_info.partition(":"))
            self._headers["Authorization"] = "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()
            self._secrets.update(secrets_in([password or user, self._headers]))
        pairs = parse_qsl(query, keep_blank_values=True)
        self._secrets.update(secrets_in([query, *(value for _, value in pairs)]))
        # "?id=1" and "?id=2" share a path, so this tells them apart. A new signature doesn't change it.
        selectors = [pair for pair in pairs if not _SIGNING.fullmatch(pair[0].lower())]
        self._variant = "?" + hashlib.sha256(repr(selectors).encode()).hexdigest()[:16] if selectors else ""

    def identity(self, path: str) -> str:
        return self.name(path) + self._variant

    def is_folder(self, path: str) -> bool:
        return False

    def _list(self, folder: str, recursive: bool) -> Entries:
        raise LastingFailure("HTTP can't list folders or match patterns. Pass a list of the files' URLs")

    def _look(self, path: str) -> Entries:
        answer = self._get(path, 0, 1)  # Not HEAD: a signed URL is good for one method only.
        size = answer.size
        if size is None:
            size = len(self._get(path, 0, budgets.LARGEST_UNRANGED + 1).data)
            _check_unranged(size)
        return Entries([File(self, path, size, answer.stamp)], [])

    def _fetch(self, file: File, start: int, stop: int) -> bytes:
        answer = self._get(file.path, start, stop)
        if answer.size not in (None, file.size):
            raise changed(f"its size is no longer {file.size:,} bytes")
        if answer.stamp != file.stamp:
            raise changed("its ETag or date differs")
        return answer.data

    def _get(self, path: str, start: int, stop: int) -> _Answer:
        """Follows redirects itself, since another host may need another proxy."""
        url = f"{path}?{self._query}" if self._query else path
        for _ in range(_MAX_REDIRECTS):
            target = urlsplit(url)
            own = self._headers if target[:2] == urlsplit(path)[:2] else {}  # not for another host
            response = _pool(os.getpid(), target.scheme, target.netloc, self._options.get("ca_file")).request(
                "GET",
                url,
                headers={**own, "Range": f"bytes={start}-{stop - 1}", "Accept-Encoding": "identity"},
                timeout=self._options.get("timeout", 30),
                retries=False,
                redirect=False,
                preload_content=False,
                decode_content=False,
            )
            try:
                if not (location := response.get_redirect_location()):
                    return _read(response, start, stop)
                url = urljoin(url, location)
                response.read(64 << 10)
            finally:
                if not response.isclosed():  # the rest of the body is still on the connection
                    response.close()
                response.release_conn()
        raise LastingFailure(f"more than {_MAX_REDIRECTS} redirects")


@functools.cache
def _pool(process: int, scheme: str, host: str, ca_file: str | None) -> Any:
    """Shared by all the URLs of a host. Keyed by process, so a child neither uses nor closes its parent's sockets."""
    import urllib3

    from .pace import POOL_CLASSES

    settings: dict[str, Any] = {"maxsize": MAX_REQUESTS, "ca_certs": ca_file}
    proxy = getproxies().get(scheme)
    if proxy and not proxy_bypass(host):
        proxy = proxy if "://" in proxy else f"http://{proxy}"  # as curl and requests take host:port
        login = urllib3.util.parse_url(proxy).auth
        headers = urllib3.make_headers(proxy_basic_auth=login and unquote(login))
        manager: Any = urllib3.ProxyManager(proxy, proxy_headers=headers, **settings)
    else:
        manager = urllib3.PoolManager(**settings)
    manager.pool_classes_by_scheme = POOL_CLASSES
    return manager


def _read(response: Any, start: int, stop: int) -> _Answer:
    stamp = (response.headers.get("ETag") or response.headers.get("Last-Modified", "")).removeprefix("W/")
    if response.status == 416:  # The file ends before `start`, which for a first look means that it is empty.
        return _Answer(0, stamp, b"")
    if response.status == 206:
        offset, size = _content_range(response)
    elif response.status == 200:
        offset, size = 0, response.length_remaining
        _check_unranged(size or 0)
    else:
        raise StatusError(response)
    if offset > start:
        raise OSError(f"asked for the bytes from {start:,}, got those from {offset:,}")
    return _Answer(size, stamp, response.read(stop - offset)[start - offset :])


def _content_range(response: Any) -> tuple[int, int]:
    """Where the answer starts, and the size of the whole file."""
    match = re.fullmatch(r"bytes (\d+)-\d+/(\d+)", response.headers.get("Content-Range", ""))
    if not match:
        raise LastingFailure("the server doesn't give the file's size. Download it and read the copy")
    return int(match[1]), int(match[2])


def _check_unranged(size: int) -> None:
    if size > budgets.LARGEST_UNRANGED:
        raise LastingFailure(
            f"the server ignores Range requests, and the file is over {budgets.LARGEST_UNRANGED >> 20} MiB. "
            "Download it and read the copy"
        )
