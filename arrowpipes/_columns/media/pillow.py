"""Opening an image with Pillow, which reads every format and its metadata, but is the slowest."""

from __future__ import annotations

import functools
import io
from typing import Any

import numpy as np

from ..._util.extras import require
from .geometry import TURNS

#: How each format begins, by the name of Pillow's plugin.
_SIGNATURES = {
    "Jpeg": (b"\xff\xd8\xff",),
    "Png": (b"\x89PNG\r\n\x1a\n",),
    "Gif": (b"GIF87a", b"GIF89a"),
    "Bmp": (b"BM",),
    "Tiff": (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"),
}
ORIENTATION = 0x0112


@functools.cache
def library(module: str) -> Any:
    return require(module, "images", "Decoding images")


def image_format(data: bytes) -> str | None:
    if data.startswith(b"RIFF") and data[8:12] == b"WEBP":
        return "WebP"
    return next((format for format, starts in _SIGNATURES.items() if data.startswith(starts)), None)


def opened_image(data: bytes) -> Any:
    """The image, of which only the header has been read."""
    if not (format := image_format(data)):
        raise ValueError(f"it is not a JPEG, PNG, WebP, GIF, BMP or TIFF file; it starts with {data[:12]!r}")
    return _opener(format)(io.BytesIO(data))


@functools.cache
def _opener(format: str) -> Any:
    """Pillow's class for a format. `Image.open` would add a pixel limit of its own."""
    opener = getattr(library(f"PIL.{format}ImagePlugin"), f"{format}ImageFile")
    if format != "Jpeg":
        return opener

    class LazyJpeg(opener):  # type: ignore[misc, valid-type]
        def getexif(self) -> Any:
            return library("PIL.Image").Exif()  # Pillow would parse it on opening, where a flaw can spoil the image

    return LazyJpeg


def orientation_of(image: Any) -> int:
    """From 1 to 8, by EXIF or else by XMP."""
    try:
        orientation = library("PIL.Image").Image.getexif(image).get(ORIENTATION)
    except Exception:  # damaged metadata spoils no image
        return 1
    return int(orientation) if orientation in TURNS else 1


def from_pixels(pixels: np.ndarray) -> Any:
    return library("PIL.Image").fromarray(pixels[:, :, 0] if pixels.shape[2] == 1 else pixels)


def pixels_of(image: Any) -> np.ndarray:
    return np.asarray(image).reshape(image.height, image.width, -1)
