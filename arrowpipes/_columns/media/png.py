"""Decoding a PNG file that has nothing to apply to its pixels.

Pillow takes about as long to read a small file's header as kornia-rs takes to decode it, so the header is read here.
"""

from __future__ import annotations

import struct
from typing import Any, NamedTuple

import numpy as np

from .pillow import library

_START = b"\x89PNG\r\n\x1a\n\0\0\0\x0dIHDR"
_CHUNK = struct.Struct(">I4s").unpack_from
_PLAIN_COLOURS = {0: "mono", 2: "rgb", 6: "rgba"}
#: How the chunks begin that animate an image, make a colour transparent, or may turn it.
_SPECIAL_CHUNKS = (b"acTL", b"tRNS", b"eXIf", b"iTXt", b"zTXt", b"tEXtXML", b"tEXtRaw")
#: kornia-rs takes half of libspng's time but holds the GIL, so it gets only the images that take very little.
_SMALL_PIXELS = 128 * 128


class Png(NamedTuple):
    data: bytes
    width: int
    height: int
    #: The bits of each value.
    depth: int
    colour: int

    @classmethod
    def open(cls, data: Any) -> Png | None:
        if isinstance(data, bytes) and len(data) >= 26 and data.startswith(_START):
            return cls(data, *struct.unpack_from(">IIBB", data, len(_START)))
        return None

    @property
    def is_small(self) -> bool:
        return self.height * self.width <= _SMALL_PIXELS

    def whole(self) -> np.ndarray | None:
        """None unless it is a plain 8-bit grey, RGB or RGBA image."""
        data, position, chunk = self.data, 8, b""
        is_plain = self.depth == 8 and self.colour in _PLAIN_COLOURS
        while chunk != b"IEND":
            if position + 8 > len(data):
                raise ValueError("the PNG file is truncated")
            is_plain = is_plain and not data.startswith(_SPECIAL_CHUNKS, position + 4)
            length, chunk = _CHUNK(data, position)
            position += length + 12
        if not is_plain:
            return None
        size = self.height, self.width
        if self.is_small:
            return library("kornia_rs").io.decode_image_png_u8(data, size, _PLAIN_COLOURS[self.colour])
        return library("imagecodecs").spng_decode(data).reshape(*size, -1)
