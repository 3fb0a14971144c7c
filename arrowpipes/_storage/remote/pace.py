"""HTTP connections that give up on a slow answer. A socket's timeout starts again with every byte.

Reading the answer in pieces, each with a deadline, would cost four times the CPU.
"""

from __future__ import annotations

import http.client
import io
import socket
import time
from typing import Any

from urllib3 import HTTPConnectionPool, HTTPSConnectionPool
from urllib3.connection import HTTPConnection, HTTPSConnection

#: An answer has the timeout once for each so many bytes, its headers included.
BYTES_PER_TIMEOUT = 16 << 10


class _PacedReader(io.RawIOBase):
    def __init__(self, raw: Any, timeout: float) -> None:
        self._raw, self._timeout = raw, timeout
        self._deadline = float("inf")  # Up to the first byte, the socket's timeout is enough.
        self._owed = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if time.monotonic() > self._deadline:
            raise TimeoutError(f"timed out: under {BYTES_PER_TIMEOUT >> 10} KiB came in {self._timeout} s")
        count = self._raw.readinto(buffer)
        self._owed -= count
        if self._owed <= 0:
            self._owed = BYTES_PER_TIMEOUT
            self._deadline = time.monotonic() + self._timeout
        return count

    def close(self) -> None:
        self._raw.close()
        super().close()


class _PacedResponse(http.client.HTTPResponse):
    def __init__(self, sock: socket.socket, *arguments: Any, **options: Any) -> None:
        super().__init__(sock, *arguments, **options)
        if timeout := sock.gettimeout():
            self.fp = io.BufferedReader(_PacedReader(self.fp.detach(), timeout))


class _Plain(HTTPConnection):
    response_class = _PacedResponse


class _Secure(HTTPSConnection):
    response_class = _PacedResponse


class _PlainPool(HTTPConnectionPool):
    ConnectionCls = _Plain


class _SecurePool(HTTPSConnectionPool):
    ConnectionCls = _Secure


#: For a pool manager's `pool_classes_by_scheme`.
POOL_CLASSES = {"http": _PlainPool, "https": _SecurePool}
