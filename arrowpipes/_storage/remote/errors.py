"""Which failures are worth another try, and how to report them without credentials."""

from __future__ import annotations

import re
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import quote

#: A rate limit is waited for up to so many seconds. The Hub's last five minutes.
LONGEST_LIMIT = 900.0
# A password may hold a bare "/", as AWS secrets do; digits after the colon are a port.
USER_INFO = re.compile(r"(?<=://)(?:[^/?#\s]*|[^/?#:@\[\s]*:(?!\d*[/?#])[^@\s]*)@")
_QUERY = re.compile(r"\?[^\s=?/]+=[^\s'\"]*")
_PUBLIC_OPTION = re.compile(r"region|scheme|endpoint|^host$|^protocol$|^fo$", re.IGNORECASE)

# Arrow reports these as a plain OSError, with the store's own code in the text.
_DENIED = re.compile(
    r"ACCESS_DENIED|INVALID_ACCESS_KEY_ID|SIGNATURE_DOES_NOT_MATCH|PERMISSION_DENIED|UNAUTHENTICATED|HTTP status 40[13]"
)
_MISSING = re.compile(r"NO_SUCH_BUCKET|NO_SUCH_KEY|RESOURCE_NOT_FOUND|^No such file or directory|^Cannot use file ")


class LastingFailure(Exception):
    """A failure that another try would only repeat."""


class StatusError(OSError):
    """An HTTP answer that isn't the data."""

    def __init__(self, response: Any) -> None:
        super().__init__(f"HTTP {response.status} {response.reason}")
        self.status = response.status
        self.headers = response.headers


def changed(what: str) -> LastingFailure:
    return LastingFailure(f"the file changed since it was indexed ({what}). Create the reader again")


def _status_of(error: BaseException) -> Any:
    return getattr(error, "status", None) or getattr(getattr(error, "response", None), "status_code", None)


def asked_wait(error: BaseException) -> float:
    """The seconds that the answer asks us to wait, in Retry-After or, for a limit that is used up, in RateLimit."""
    headers = getattr(getattr(error, "response", error), "headers", None) or {}
    waits = [0.0]
    for limit in headers.get("RateLimit", "").split(","):  # as in "api";r=0;t=55
        numbers = dict(re.findall(r";\s*(\w+)\s*=\s*([0-9]+)", limit))
        if numbers.get("r") == "0" and "t" in numbers:
            waits.append(float(numbers["t"]) + 1)  # It may be rounded down.
    after = headers.get("Retry-After", "")
    with suppress(ValueError):
        waits.append(float(after) if after.isdecimal() else parsedate_to_datetime(after).timestamp() - time.time())
    return max(waits)


def limit_wait(error: BaseException) -> float:
    """The seconds until a rate limit that is used up ends; 0 for any other failure, or if the server doesn't say."""
    return asked_wait(error) if _status_of(error) == 429 else 0


def may_pass(error: BaseException) -> bool:
    return isinstance(error, Exception) and not _lasting_kind(error) and limit_wait(error) <= LONGEST_LIMIT


def explained(error: Exception, name: str, attempts: int, secrets: Iterable[str], verb: str = "read") -> Exception:
    kind = _lasting_kind(error) or OSError
    cause = str(error) if isinstance(error, (LastingFailure, StatusError)) else f"{type(error).__name__}: {error}"
    if (wait := limit_wait(error)) > LONGEST_LIMIT:
        cause = f"the rate limit is used up for another {wait:,.0f} s ({cause})"
    tries = f" after {attempts} attempts" if attempts > 1 else ""
    remedy = " Check the credentials in storage_options." if kind is PermissionError else ""
    return kind(f"Cannot {verb} {name}{tries}: {redact(cause, secrets).rstrip('. ')}.{remedy}")


def _lasting_kind(error: BaseException) -> type[Exception] | None:
    """The type to raise at once, or None if the failure may pass."""
    status = _status_of(error)
    if isinstance(error, PermissionError) or status in (401, 403) or _DENIED.search(str(error)):
        return PermissionError
    if (
        isinstance(error, (FileNotFoundError, NotADirectoryError))
        or status in (404, 410)
        or _MISSING.search(str(error))
    ):
        return FileNotFoundError
    if isinstance(status, int) and 400 <= status < 500 and status not in (408, 425, 429):
        return OSError
    if isinstance(error, (LastingFailure, IsADirectoryError, NotImplementedError)):
        return OSError
    if isinstance(error, OSError):
        return None
    return next((kind for kind in (ImportError, TypeError, ValueError) if isinstance(error, kind)), None)


def secrets_in(options: Any) -> Iterator[str]:
    """Every string among nested options that isn't known to be harmless."""
    if isinstance(options, Mapping):
        yield from secrets_in([value for key, value in options.items() if not _PUBLIC_OPTION.search(str(key))])
    elif isinstance(options, (list, tuple)):
        for value in options:
            yield from secrets_in(value)
    elif isinstance(options, str):
        # Also as repr() and a URL would spell it, and the token of "Bearer token".
        yield from (options, repr(options)[1:-1], quote(options, safe=""), *options.split()[-1:])


def redact(text: str, secrets: Iterable[str] = ()) -> str:
    text = _QUERY.sub("", USER_INFO.sub("", text))
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= 4:  # shorter ones would match ordinary words
            text = text.replace(secret, "***")
    return text
