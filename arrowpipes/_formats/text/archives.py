"""A file's bytes, decompressed if they are an archive.

pyarrow and fsspec choose a codec by a file's name, which is wrong after `format=` or a download that unpacked it. They
also set no limit to the expansion. So the codec is chosen here, by the first bytes.
"""

from __future__ import annotations

import lzma
import re
from collections.abc import Iterator

import pyarrow as pa

from ..._util import budgets
from ..entry import MAX_EXPANSION, BadFile

_MAGIC = {
    "gzip": rb"\x1f\x8b",
    "bz2": rb"BZh\d(1AY&SY|\x17rE8P)",
    "zstd": rb"\x28\xb5\x2f\xfd|\x50\x2a\x4d\x18",
    "lz4": rb"\x04\x22\x4d\x18",
    "xz": rb"\xfd7zXZ\0",
}


def unpacked(stream: pa.NativeFile, name: str, block_bytes: int, most_bytes: int | None) -> Iterator[bytes]:
    magic = stream.read(16)
    stream.seek(0)
    codec = next((codec for codec, pattern in _MAGIC.items() if re.match(pattern, magic)), None)
    if codec is None:
        yield from iter(lambda: stream.read(block_bytes), b"")
        return
    total = 0
    try:
        # Arrow has no xz.
        with lzma.LZMAFile(stream) if codec == "xz" else pa.input_stream(stream, compression=codec) as archive:
            while block := archive.read(block_bytes):
                total += len(block)
                # Against the bytes read so far, so that the refusal need not wait for the end.
                limit = most_bytes or max(budgets.FREE_TEXT_EXPANSION, MAX_EXPANSION * stream.tell())
                if total > limit:
                    raise ValueError(
                        f"{name} decompresses to more than {limit:,} bytes from its first {stream.tell():,}. "
                        "If that is right, set format_options['max_decompressed_bytes']."
                    )
                yield block
    except (OSError, EOFError, lzma.LZMAError, pa.ArrowInvalid) as error:
        if name in str(error):  # The store's own failure says nothing of the archive.
            raise
        raise BadFile(f"{name} is a truncated or damaged {codec} archive: {error}.") from error
