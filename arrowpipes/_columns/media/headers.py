"""What an image file says of itself before any pixel is decoded: format, size, depth and orientation."""

from __future__ import annotations

import re
import struct
from typing import Any, NamedTuple

from . import tiff

_JPEG = b"\xff\xd8\xff"
_JPEG_END = b"\xff\xd9"
#: Baseline, extended and progressive.
_JPEG_FRAMES = (0xC0, 0xC1, 0xC2)
_JPEG_SCAN, _JPEG_METADATA = 0xDA, 0xE1
_JPEG_SEGMENT = struct.Struct(">BBH").unpack_from
_JPEG_FRAME = struct.Struct(">BHHB").unpack_from
_JPEG_EXIF, _JPEG_XMP = b"Exif\0\0", b"http://ns.adobe.com/xap/1.0/\0"

_PNG = b"\x89PNG\r\n\x1a\n"
_PNG_START = _PNG + b"\0\0\0\x0dIHDR"
_PNG_HEADER = struct.Struct(">IIBB").unpack_from
_PNG_CHUNK = struct.Struct(">I4s").unpack_from
_PNG_CHANNELS = {0: 1, 2: 3, 6: 4}
_PNG_SPECIAL_CHUNKS = frozenset({b"eXIf", b"tRNS", b"acTL"})
_PNG_TEXT_CHUNKS = frozenset({b"iTXt", b"tEXt", b"zTXt"})
_PNG_XMP, _PNG_HEX_EXIF = "XML:com.adobe.xmp", "Raw profile type exif"
_PNG_TURNING_TEXTS = (_PNG_XMP.encode(), _PNG_HEX_EXIF.encode())

_EXIF_ORIENTATION = 0x0112
_XMP_ORIENTATION = re.compile(rb"""tiff:Orientation\s*(?:=\s*["']|>)\s*([0-9])""")


class Jpeg(NamedTuple):
    """The size is that of the stored pixels, before they are turned."""

    height: int
    width: int
    channels: int
    orientation: int
    #: Where the height is written in the file.
    height_at: int


class Png(NamedTuple):
    height: int
    width: int
    #: The bits of each value.
    depth: int
    #: 1, 3 or 4 for an 8-bit file with nothing to apply to its pixels; else None.
    plain_channels: int | None


def format_of(data: bytes) -> str | None:
    if data.startswith(_JPEG):
        return "JPEG"
    if data.startswith(_PNG):
        return "PNG"
    if data.startswith(b"RIFF") and data[8:12] == b"WEBP":
        return "WebP"
    if data.startswith((b"GIF87a", b"GIF89a")):
        return "GIF"
    if data.startswith(b"BM"):
        return "BMP"
    return "TIFF" if data.startswith(tiff.SIGNATURES) else None


def jpeg_header(data: bytes) -> Jpeg | None:
    """None for any file but an 8-bit JPEG that is laid out as usual and ends where it should."""
    if not (data.startswith(_JPEG) and data.endswith(_JPEG_END)):
        return None  # libjpeg would fill a truncated image with grey, where Pillow raises
    position, marker, frames_at = 2, 0, []
    exif = xmp = b""
    try:
        while marker != _JPEG_SCAN:
            lead, marker, length = _JPEG_SEGMENT(data, position)
            if lead != 0xFF or not 0xC0 <= marker < 0xFF or 0xD0 <= marker <= 0xD9:
                return None
            if marker in _JPEG_FRAMES:
                frames_at.append(position + 4)
            elif marker == _JPEG_METADATA:
                segment = data[position + 4 : position + 2 + length]
                if segment.startswith(_JPEG_EXIF):
                    exif = exif or segment
                elif segment.startswith(_JPEG_XMP):
                    xmp = segment
            position += 2 + length
        if len(frames_at) != 1:
            return None
        depth, height, width, channels = _JPEG_FRAME(data, frames_at[0])
    except struct.error:
        return None
    if depth != 8 or not height or not width:
        return None
    return Jpeg(height, width, channels, _orientation(exif, xmp) if exif or xmp else 1, frames_at[0] + 1)


def with_height(data: bytes, header: Jpeg, height: int) -> bytes:
    """The JPEG file, claiming fewer rows. libjpeg stops after them, and passes over the rest of each scan."""
    view = memoryview(data)
    return b"".join([view[: header.height_at], height.to_bytes(2, "big"), view[header.height_at + 2 :]])


def png_header(data: bytes) -> Png | None:
    """From the first chunk alone; see `has_special_chunks`. None for any other file."""
    if len(data) < 26 or not data.startswith(_PNG_START):
        return None
    width, height, depth, colour = _PNG_HEADER(data, 16)
    return Png(height, width, depth, _PNG_CHANNELS.get(colour) if depth == 8 else None)


def has_special_chunks(data: bytes) -> bool:
    """Whether a PNG file is animated, has a transparent colour or may be turned. Raises if it is truncated."""
    found, position, chunk = False, 33, b""
    try:
        while chunk != b"IEND":
            length, chunk = _PNG_CHUNK(data, position)
            if chunk in _PNG_SPECIAL_CHUNKS or (
                chunk in _PNG_TEXT_CHUNKS and data.startswith(_PNG_TURNING_TEXTS, position + 8)
            ):
                found = True
            position += length + 12
    except struct.error:
        raise ValueError("the PNG file is truncated") from None
    return found


def webp_size(data: bytes) -> tuple[int, int]:
    if data[12:16] == b"VP8X":
        return int.from_bytes(data[27:30], "little") + 1, int.from_bytes(data[24:27], "little") + 1
    if data[12:16] == b"VP8L":
        bits = int.from_bytes(data[21:25], "little")
        return (bits >> 14 & 0x3FFF) + 1, (bits & 0x3FFF) + 1
    width, height = struct.unpack_from("<HH", data, 26)
    return height & 0x3FFF, width & 0x3FFF


def orientation_of(image: Any) -> int:
    """That of a loaded Pillow image. Pillow's own parser would warn of every flaw in the EXIF data."""
    exif = image.info.get("exif") or b""
    if not exif and _PNG_HEX_EXIF in image.info:  # ImageMagick writes three lines of heading, then hexadecimal
        digits = re.findall("[0-9a-fA-F]{2}", "".join(image.info[_PNG_HEX_EXIF].split("\n")[3:]))
        exif = bytes.fromhex("".join(digits))
    xmp = image.info.get(_PNG_XMP) or image.info.get("xmp") or b""
    return _orientation(exif, xmp.encode() if isinstance(xmp, str) else xmp)


def _orientation(exif: bytes, xmp: bytes) -> int:
    """From 1 to 8. XMP counts only where EXIF has no such tag, as in Pillow."""
    value = _exif_orientation(exif)
    if value is None and (match := _XMP_ORIENTATION.search(xmp)):
        value = int(match[1])
    return value if value and value <= 8 else 1


def _exif_orientation(exif: bytes) -> int | None:
    """Damaged EXIF data has none, and spoils neither the image nor the log."""
    exif = exif.removeprefix(_JPEG_EXIF).removeprefix(_JPEG_EXIF)
    order = "<" if exif.startswith(b"II") else ">"
    try:
        (directory,) = struct.unpack_from(f"{order}I", exif, 4)
        (entries,) = struct.unpack_from(f"{order}H", exif, directory)
        for entry in range(entries):
            position = directory + 2 + 12 * entry
            tag, type = struct.unpack_from(f"{order}HH", exif, position)
            if tag == _EXIF_ORIENTATION:
                return struct.unpack_from(order + ("H" if type == 3 else "I"), exif, position + 8)[0]
    except struct.error:
        pass
    return None
