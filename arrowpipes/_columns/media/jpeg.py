"""Decoding a grey or colour JPEG file with libjpeg-turbo, whole or in part.

Where simplejpeg refuses a file, as it does one with unusual sampling, the result is None, and Pillow has the last word.
"""

from __future__ import annotations

import struct
from typing import NamedTuple

import numpy as np

from .pillow import library, opened_image, orientation_of

_SPACES = {1: "GRAY", 3: "RGB"}
_CHANNELS = {"Gray": 1, "YCbCr": 3, "RGB": 3}
_START, _METADATA, _SCAN, _END = b"\xff\xd8\xff", b"\xff\xe1", b"\xff\xda", b"\xff\xd9"
#: A JPEG file is coded in bands of up to this many rows, and a row's colour depends on the next band's.
_BAND = 16
_UNWRITTEN = b"\x01\xfe\x02\x00\xfd\x03\xfc\x00"


class Jpeg(NamedTuple):
    """The size is that of the stored pixels, before they are turned."""

    data: bytes
    height: int
    width: int
    channels: int
    orientation: int
    #: Where the height is written in the file.
    height_at: int

    @classmethod
    def open(cls, data: bytes) -> Jpeg | None:
        if not (data.startswith(_START) and data.endswith(_END)):
            return None  # libjpeg would fill a truncated image with grey, where Pillow raises
        try:
            height, width, space, _ = library("simplejpeg").decode_jpeg_header(data)
            channels = _CHANNELS[space]
            height_at = 1 + data.index(struct.pack(">BHHB", 8, height, width, channels))
        except (ValueError, KeyError):
            return None
        has_metadata = _METADATA in data[: data.find(_SCAN, height_at)]
        return cls(data, height, width, channels, orientation_of(opened_image(data)) if has_metadata else 1, height_at)

    def top(self, rows: int, channels: int, reduction: int = 1, coarse: bool = False) -> np.ndarray | None:
        """At least so many rows of the image at 1/`reduction` of its size.

        With `coarse`, colours that are stored at a lower resolution are repeated rather than interpolated.
        """
        # The file is made to claim fewer rows. libjpeg stops after them, and passes over the rest of each scan.
        height = min(self.height, (rows * reduction + 1) // _BAND * _BAND + _BAND)
        view = memoryview(self.data)
        data = b"".join([view[: self.height_at], height.to_bytes(2, "big"), view[self.height_at + 2 :]])
        shape = -(-height // reduction), -(-self.width // reduction), channels
        memory = np.empty(shape, np.uint8)
        # That makes libjpeg warn, and after a warning simplejpeg hides even an error that ends the decoding.
        end = memory.reshape(-1).data[-len(_UNWRITTEN) :]
        end[:] = mark = _UNWRITTEN[: len(end)]
        least = shape[:2] if reduction > 1 else (0, 0)
        decode = library("simplejpeg").decode_jpeg
        try:
            pixels = decode(data, _SPACES[channels], False, coarse, *least, buffer=memory.reshape(-1), strict=False)
        except ValueError:
            return None
        return None if end == mark or pixels.shape != shape else memory
