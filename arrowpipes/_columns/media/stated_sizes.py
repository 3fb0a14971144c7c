"""The least size that a media file's headers give it. The decoders read a file that was cut off as a shorter one."""

from __future__ import annotations

import math
import re
import struct
from collections.abc import Callable

#: Gives a file's bytes from a start to a stop.
ReadBytes = Callable[[int, int], bytes]

FIRST_BOXES = (b"ftyp", b"moov", b"mdat", b"free", b"wide", b"skip")
MATROSKA = b"\x1aE\xdf\xa3"
_FRAGMENT_BOXES = (b"moof", b"mdat", b"styp", b"sidx", b"prft", b"emsg", b"free")
_SEGMENT = b"\x18\x53\x80\x67"
_AAC_FRAME = re.compile(rb"\xff(?:[\xf0\xf1\xf8\xf9]|\Z)")
#: Where a header has the whole file's size, in eight bytes: in RF64, less those before "WAVE"; in W64; and in WMA.
_SIZE_FIELD = re.compile(
    rb"(?:RF64.{4}WAVEds64.{4}|riff\x2e\x91\xcf\x11.{8}|0&\xb2u.*?\xa1\xdc\xab\x8c.{36})(.{8})", re.S
)
#: A program that writes to a pipe can't go back to fill in a size, and leaves 0 or a huge one.
_UNKNOWN_SIZE = 1 << 62
_HEAD_BYTES = 1024
_PIECE_BYTES = 1 << 20


def stated_size(read: ReadBytes, size: int) -> int:
    """0 where the format doesn't tell."""
    head = read(0, _HEAD_BYTES)
    if head[4:8] in FIRST_BOXES:
        return _of_boxes(read, size)
    if head.startswith(MATROSKA):
        return _of_elements(read, size)
    if head.startswith(b"OggS"):
        return _of_pages(read, size)
    if head.startswith(b"caff"):
        return _of_chunks(read, size)
    if _AAC_FRAME.match(head):
        return _of_frames(read, size)
    if head[8:12] == b"AVI ":
        return 8 + int.from_bytes(head[4:8], "little")
    if head.startswith(b"NIST_1A") and b"embedded" not in head:  # that is, compressed
        numbers = re.findall(rb"\n(?:sample_count|channel_count|sample_n_bytes) -\w+ (\d+)", head)
        return _HEAD_BYTES + math.prod(map(int, numbers)) if len(numbers) == 3 else 0
    if (field := _SIZE_FIELD.match(head)) and (stated := int.from_bytes(field[1], "little")) < _UNKNOWN_SIZE:
        return stated
    return 0


def _of_boxes(read: ReadBytes, size: int) -> int:
    """MP4 and its kin."""
    at, missing, has_fragments = 0, {b"moov", b"mdat"}, False
    while at < size:
        length, name, long_length = struct.unpack(">I4sQ", read(at, at + 16).ljust(16, b"\0"))
        length = long_length if length == 1 else length
        if length < 8:  # it runs to the file's end
            return at
        if name == b"moof" and not has_fragments and read(size - 12, size - 8) == b"mfro":
            return size  # it ends with the index of its fragments, which spares a read for each
        if not (missing or name in _FRAGMENT_BOXES):
            return at
        at += length
        missing.discard(name)
        has_fragments |= name == b"moof"
    return at + 8 * len(missing)


def _of_elements(read: ReadBytes, size: int) -> int:
    """Matroska and WebM. A live recording states no size for its segment, so the walk goes on inside that."""
    at = start = 0
    piece = read(0, _HEAD_BYTES)
    while at < size:
        if at + 12 > start + len(piece):
            start, piece = at, read(at, at + _PIECE_BYTES)
        head = piece[at - start : at - start + 12].ljust(12, b"\x80")
        # A name and a size each have a first 1 bit that tells their own length.
        name_bytes = 9 - head[0].bit_length()
        if name_bytes > 4 or not head[name_bytes]:  # padding
            return at
        size_bytes = 9 - head[name_bytes].bit_length()
        unknown = (1 << 7 * size_bytes) - 1
        stated = int.from_bytes(head[name_bytes : name_bytes + size_bytes], "big") & unknown
        at += name_bytes + size_bytes
        if stated != unknown:
            at += stated
            if head.startswith(_SEGMENT):
                break
    return at


def _of_pages(read: ReadBytes, size: int) -> int:
    """Ogg. A page's header has 27 bytes, of which the last counts the sizes that follow."""
    at = 0
    while at < size and b"OggS".startswith(read(at, at + 4)):
        count = sum(read(at + 26, at + 27))
        at += 27 + count + sum(read(at + 27, at + 27 + count))
    return at


def _of_frames(read: ReadBytes, size: int) -> int:
    """AAC without a container. A frame's header has 7 bytes, and in 13 of their bits the frame's size."""
    at = 0
    while at < size and _AAC_FRAME.match(head := read(at, at + 6)):
        at += max(7, int.from_bytes(head[3:], "big") >> 5 & 0x1FFF)
    return at


def _of_chunks(read: ReadBytes, size: int) -> int:
    """CAF, up to its samples."""
    at, name = 8, b""
    while at < size and name != b"data":
        name, length = struct.unpack(">4sq", read(at, at + 12).ljust(12, b"\0"))
        at += 12 + max(0, length)
    return at
