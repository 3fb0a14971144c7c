"""What indexing learns about one file, and the errors that a bad file gives."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from .._storage.store import File

#: Compressed data that grows by more than this factor is refused, once it is large.
MAX_EXPANSION = 1000


@dataclass(slots=True)
class Entry:
    """It does not depend on the columns chosen, so a saved one serves every reader."""

    #: "parquet", "arrow", "arrow-stream" or "feather-v1".
    format: str
    schema: pa.Schema
    #: Rows in each block.
    counts: np.ndarray
    #: For each column, its decoded bytes in the whole file.
    column_bytes: np.ndarray
    #: For each column, the bytes that a half-read cursor holds.
    open_bytes: np.ndarray
    #: Identifies the content.
    digest: str
    mapped: bool
    #: Byte positions, in a form that the format's own module defines.
    layout: dict[str, np.ndarray]
    #: If the entry is in a saved index: the local folder that keeps the page indexes of Parquet files.
    page_logs: str | None = None


class BadFile(OSError):
    """A file's content cannot be read, so trying again will not help."""


def truncated(file: File, evidence: str) -> BadFile:
    return BadFile(f"{file.name} is truncated: {evidence}. Download or write it again.")


def damaged(where: str, cause: object) -> BadFile:
    problem = "failed a page checksum" if "checksum" in str(cause).lower() else "is damaged"
    # Arrow's message may have several lines, and quote the damaged bytes.
    words = "".join(each if each.isprintable() else " " for each in str(cause)).split()
    return BadFile(f"{where} {problem}: {' '.join(words).rstrip('.')}. Download or write it again.")


def changed(file: File, how: str = "has changed") -> BadFile:
    return BadFile(
        f"{file.name} {how} since it was indexed. Build a new ArrowReader to read the files as they are now."
    )


def check_unchanged(file: File) -> None:
    if file.store.local:  # Every cursor checks, and this is several times quicker than the store's stat.
        try:
            status = os.stat(file.path)
        except (FileNotFoundError, NotADirectoryError):
            raise changed(file, "has been removed") from None
        if not file.is_still(status):
            raise changed(file)
        return
    now = file.store.stat(file.path)
    if now is None:
        raise changed(file, "has been removed")
    if now.size != file.size or (now.stamp and file.stamp and now.stamp != file.stamp):
        raise changed(file)


def is_decoding_error(error: BaseException) -> bool:
    """Whether Arrow refused the bytes, as opposed to failing to get them. It raises a bare OSError for both."""
    if isinstance(error, OSError):
        frame = error.__traceback__
        while frame and frame.tb_next:
            frame = frame.tb_next
        in_arrow = frame is not None and frame.tb_frame.f_code.co_filename.endswith((".pxi", ".pyx"))
        return type(error) is OSError and error.errno is None and in_arrow
    if isinstance(error, MemoryError):  # Only a damaged length asks for a terabyte.
        return bool(re.search(r"alloc of size \d{13}", str(error)))
    return isinstance(error, (pa.ArrowException, UnicodeDecodeError))
