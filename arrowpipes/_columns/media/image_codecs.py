"""Reading one image file: plain PNGs and JPEGs with the fastest codec, bands with tifffile, and the rest with Pillow.

Pixels are (height, width, channels), the order in which codecs write.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from . import pillow
from .geometry import TURNS
from .jpeg import Jpeg
from .pillow import library, pixels_of
from .png import Png
from .tiff import Tiff

CHANNELS = {"L": 1, "P": 1, "RGB": 3, "RGBA": 4}
_LUMA = np.array([0.299, 0.587, 0.114])


class Picture(NamedTuple):
    """Upright pixels, in the type in which they are stored."""

    pixels: np.ndarray
    #: The EXIF orientation that has been applied.
    orientation: int = 1
    #: Whether the channels are measurements, so that a second or a fourth is no opacity.
    is_bands: bool = False
    #: Whether the colours were looked up in a palette.
    had_palette: bool = False

    def in_mode(self, mode: str) -> Picture:
        """Pillow's conversions, for values of any type. Bands after the third, or after a single one, are left out."""
        pixels = self.pixels
        if self.is_bands:
            pixels = pixels[:, :, : 3 if pixels.shape[2] >= 3 else 1]
        if CHANNELS[mode] == pixels.shape[2]:
            return Picture(pixels, self.orientation)
        if pixels.dtype == np.uint8:
            return Picture(pixels_of(pillow.from_pixels(pixels).convert(mode)), self.orientation)
        colours = pixels[:, :, :3] if pixels.shape[2] >= 3 else pixels[:, :, [0, 0, 0]]
        is_float = pixels.dtype.kind == "f"
        if mode == "L":
            colours = (colours @ _LUMA)[:, :, None].round(12 if is_float else 0)
        if mode == "RGBA":
            opaque = np.full(pixels.shape[:2], 1 if is_float else np.iinfo(pixels.dtype).max)
            colours = np.dstack([colours, pixels[:, :, 1] if pixels.shape[2] == 2 else opaque])
        return Picture(colours.astype(pixels.dtype), self.orientation)


def check_size(height: int, width: int, max_pixels: int) -> None:
    if height * width > max_pixels:
        raise ValueError(
            f"its {height} x {width} pixels exceed the limit of {max_pixels:,}; raise max_pixels= to allow it"
        )


def stored_dtype(data: bytes) -> np.dtype:
    """That of the pixels that `read` gives, told from the header."""
    if tiff := Tiff.open(data, labels=False):
        return tiff.dtype
    png = Png.open(data)
    return np.dtype(np.uint16 if png and png.depth == 16 else np.uint8)


def read(data: bytes, max_pixels: int, mode: str | None) -> Picture:
    """Not yet in `mode`. For "P", values stay as stored, such as a palette's numbers."""
    if png := Png.open(data):
        check_size(png.height, png.width, max_pixels)
        if (pixels := png.whole()) is not None:
            return Picture(pixels)
    elif jpeg := Jpeg.open(data):
        check_size(jpeg.height, jpeg.width, max_pixels)
        if (pixels := jpeg.top(jpeg.height, jpeg.channels)) is not None:
            return Picture(TURNS[jpeg.orientation].upright(pixels), jpeg.orientation)
    elif tiff := Tiff.open(data, labels=mode == "P"):
        check_size(*tiff.size, max_pixels)
        return Picture(TURNS[tiff.orientation].upright(tiff.pixels(max_pixels)), tiff.orientation, not tiff.has_alpha)
    return _by_pillow(data, max_pixels, mode, png.depth if png else 8)


def _by_pillow(data: bytes, max_pixels: int, mode: str | None, depth: int) -> Picture:
    image = pillow.opened_image(data)
    check_size(image.height, image.width, max_pixels)
    if image.format == "PNG":
        image.load()  # its metadata may follow the pixels
    if image.format == "BMP" and image.mode == "L" and data[28] == 4 and image.tile[0].codec_name == "raw":
        # Pillow reads 4 bits as 8 where each number's colour is the grey of that value, as in a mask.
        image.tile = [image.tile[0]._replace(args=("L;4", *image.tile[0].args[1:]))]
        return Picture(pixels_of(image) // 17)
    orientation = pillow.orientation_of(image)
    if depth == 16:  # Pillow reads only the high bytes of colours
        channels = {"RGB": 3, "RGBA": 4}.get(image.mode, 1)
        pixels = np.atleast_3d(library("imagecodecs").png_decode(data))[:, :, :channels]
    elif mode == "P":
        pixels = _labels(image, depth)
    elif mode == "RGBA" and image.has_transparency_data:  # which may be one colour that is marked
        pixels = pixels_of(image.convert(mode))
    else:
        pixels = _colours(image)
    if image.format != "TIFF":  # Pillow turns those itself
        pixels = TURNS[orientation].upright(pixels)
    return Picture(pixels, orientation, had_palette=image.mode in ("P", "PA"))


def _labels(image: Any, depth: int) -> np.ndarray:
    if image.mode == "1":
        return _colours(image) // 255
    if image.mode == "L":
        return pixels_of(image) // (255 // (2**depth - 1))  # Pillow stretches 2 and 4 bits to 8
    if image.mode in ("P", "PA"):
        return pixels_of(image)[:, :, :1]
    return _colours(image)


def _colours(image: Any) -> np.ndarray:
    """In the nearest of L, LA, RGB and RGBA, or in the more than 8 bits that a grey image has."""
    if image.mode in ("P", "PA"):
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    elif image.mode not in ("L", "LA", "RGB", "RGBA", "I;16", "F"):
        image = image.convert("L" if image.mode == "1" else "RGB")
    return pixels_of(image)
