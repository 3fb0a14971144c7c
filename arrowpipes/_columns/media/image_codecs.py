"""Reading one image file: plain PNGs and JPEGs with the fastest codec, and everything else with Pillow.

Pixels are (height, width, channels), the order in which codecs write.
"""

from __future__ import annotations

import functools
import io
from typing import Any, NamedTuple

import numpy as np

from ..._util.extras import require
from . import headers, jpeg
from .geometry import TURNS
from .headers import Jpeg
from .tiff import Tiff

CHANNELS = {"L": 1, "P": 1, "RGB": 3, "RGBA": 4}
# kornia-rs takes half of libspng's time but holds the GIL, so it gets only the images that take very little.
_SMALL_PIXELS = 128 * 128
_SMALL_PNG_MODES = {1: "mono", 3: "rgb", 4: "rgba"}
_LUMA = np.array([0.299, 0.587, 0.114])

LOST_LOW_BYTE = (
    'is a 16-bit image, of which only the high byte was kept. Pass dtype="uint16" for the values as stored, or '
    'dtype="uint8" to go on without this warning.'
)
LOST_PALETTE_NUMBERS = (
    'is a palette image, which was turned into colours. If it is a mask, pass mode="P" for the palette\'s numbers, '
    'or name it in masks=. Pass mode="RGB" or "RGBA" to go on without this warning.'
)


class Picture(NamedTuple):
    """Upright pixels, and what reading them has lost."""

    pixels: np.ndarray
    #: The EXIF orientation that has been applied.
    orientation: int = 1
    loss: str | None = None
    #: Whether the last of two or four channels is a measurement, such as infrared, and no opacity.
    is_bands: bool = False


@functools.cache
def library(module: str) -> Any:
    return require(module, "images", "Decoding images")


def check_libraries() -> None:
    """A missing one is reported now, and not as a failure of every image. Pillow's slow parts wait until needed."""
    for module in ("PIL", "imagecodecs", "kornia_rs", "simplejpeg", "tifffile"):
        library(module)


def is_small_png(data: bytes | str | None) -> bool:
    png = headers.png_header(data) if isinstance(data, bytes) else None
    return bool(png and png.plain_channels and png.height * png.width <= _SMALL_PIXELS)


def check_size(height: int, width: int, max_pixels: int) -> None:
    if height * width > max_pixels:
        raise ValueError(
            f"its {height} x {width} pixels exceed the limit of {max_pixels:,}; raise max_pixels= to allow it"
        )


def stored_dtype(data: bytes) -> np.dtype:
    """That of the values as they are stored, told from the header."""
    if headers.format_of(data) == "TIFF" and (tiff := Tiff.open(data)).is_plain(labels=False):
        return tiff.dtype
    png = headers.png_header(data)
    return np.dtype(np.uint16 if png and png.depth == 16 else np.uint8)


def read(data: bytes, max_pixels: int, mode: str | None, wide: bool) -> Picture:
    """The whole image, as uint8; or as it is stored, if `wide` allows that."""
    if picture := read_plain(data, max_pixels):
        if mode is None or CHANNELS[mode] == picture.pixels.shape[2]:
            return picture
        return picture._replace(pixels=pixels_of(as_pillow(picture.pixels).convert(mode)))
    picture = _read_tiff(data, max_pixels, labels=False) or _read_deep_png(data, max_pixels)
    if picture is None:
        image, orientation = _load(data, max_pixels)
        loss = LOST_PALETTE_NUMBERS if image.mode in ("P", "PA") and not mode else None
        return Picture(_upright(pixels_of(_to_eight_bits(image, mode)), data, orientation), orientation, loss)
    if picture.pixels.dtype == np.uint16 and not wide:
        picture = picture._replace(pixels=(picture.pixels >> 8).astype(np.uint8), loss=LOST_LOW_BYTE)
    return picture if mode is None else picture._replace(pixels=_in_mode(picture, mode), is_bands=False)


def read_labels(data: bytes, max_pixels: int) -> Picture:
    """The whole image with its values as stored: a palette's numbers, 0 and 1 for black and white, or 16 bits."""
    picture = read_plain(data, max_pixels) or _read_tiff(data, max_pixels, True) or _read_deep_png(data, max_pixels)
    if picture:
        return picture
    image, orientation = _load(data, max_pixels)
    png = headers.png_header(data)
    depth = png.depth if png else 8
    if image.mode == "1":
        pixels = pixels_of(image.convert("L")) // 255
    elif image.mode == "L":
        pixels = pixels_of(image) // (255 // (2**depth - 1))  # Pillow stretches 2 and 4 bits to 8
    elif image.mode in ("P", "PA"):
        pixels = pixels_of(image)[:, :, :1]
    else:
        pixels = pixels_of(_to_eight_bits(image, None))
    return Picture(_upright(pixels, data, orientation), orientation)


def _upright(pixels: np.ndarray, data: bytes, orientation: int) -> np.ndarray:
    return pixels if headers.format_of(data) == "TIFF" else TURNS[orientation].upright(pixels)  # Pillow turns those


def _read_tiff(data: bytes, max_pixels: int, labels: bool) -> Picture | None:
    if headers.format_of(data) != "TIFF" or not (tiff := Tiff.open(data)).is_plain(labels):
        return None
    check_size(*tiff.size, max_pixels)
    if tiff.source.size > 4 * max_pixels:
        raise ValueError(f"its {tiff.bands} bands hold more than 4 x {max_pixels:,} values; raise max_pixels=")
    orientation = tiff.orientation if tiff.orientation in TURNS else 1
    return Picture(TURNS[orientation].upright(tiff.pixels()), orientation, is_bands=not tiff.has_alpha)


def _read_deep_png(data: bytes, max_pixels: int) -> Picture | None:
    """Pillow reads only the high bytes of colours."""
    if not (png := headers.png_header(data)) or png.depth != 16:
        return None
    image, orientation = _load(data, max_pixels)
    if image.mode.startswith("I"):
        pixels = pixels_of(image).astype(np.uint16)
    else:
        pixels = library("imagecodecs").png_decode(data)[:, :, : 3 if image.mode == "RGB" else None]
    return Picture(TURNS[orientation].upright(pixels), orientation)


def read_jpeg_rows(data: bytes, header: Jpeg, reduction: int, rows: int, mode: str | None, coarse: bool) -> np.ndarray:
    """At least so many stored rows of the image at 1/`reduction` of its size. Few of those below are decoded.

    They last until this thread's next call. For the mode "RGB" they may be padded to four bytes, which are quicker to
    resize and to move than three.
    """
    data, height = jpeg.shortened(data, header, rows * reduction)
    if header.channels in (1, 3) and mode != "RGBA":
        channels = 4 if mode == "RGB" else CHANNELS[mode] if mode else header.channels
        if (pixels := jpeg.reduced(data, height, header.width, reduction, channels, coarse)) is not None:
            return pixels
    image = _opener("JPEG")(io.BytesIO(data))
    image.draft(mode, (image.width // reduction, image.height // reduction))
    return pixels_of(_to_eight_bits(image, mode))


def as_pillow(pixels: np.ndarray) -> Any:
    return library("PIL.Image").fromarray(pixels[:, :, 0] if pixels.shape[2] == 1 else pixels)


def pixels_of(image: Any) -> np.ndarray:
    return np.asarray(image).reshape(image.height, image.width, -1)


def read_plain(data: bytes, max_pixels: int) -> Picture | None:
    """An 8-bit grey, RGB or RGBA PNG or JPEG; None for any other file."""
    if png := headers.png_header(data):
        height, width, _, channels = png
        check_size(height, width, max_pixels)
        if headers.has_special_chunks(data) or not channels:
            return None
        if height * width <= _SMALL_PIXELS:
            decode = library("kornia_rs").io.decode_image_png_u8
            return Picture(decode(data, (height, width), _SMALL_PNG_MODES[channels]))
        return Picture(library("imagecodecs").spng_decode(data).reshape(height, width, -1))
    if (header := headers.jpeg_header(data)) and header.channels in (1, 3):
        check_size(header.height, header.width, max_pixels)
        pixels = jpeg.whole(data, header.channels)
        return None if pixels is None else Picture(TURNS[header.orientation].upright(pixels), header.orientation)
    return None


@functools.cache
def _opener(format: str) -> Any:
    """Pillow's class for a format. `Image.open` would add a pixel limit of its own, with a warning on stderr."""
    name = format if format == "WebP" else format.title()
    opener = getattr(library(f"PIL.{name}ImagePlugin"), f"{name}ImageFile")
    if format != "JPEG":
        return opener

    class QuietJpeg(opener):  # type: ignore[misc, valid-type]
        def getexif(self) -> Any:
            return library("PIL.Image").Exif()  # Pillow would parse it on opening, and warn of every flaw

    return QuietJpeg


def _load(data: bytes, max_pixels: int) -> tuple[Any, int]:
    """A Pillow image, and its orientation."""
    format = headers.format_of(data)
    if format is None:
        raise ValueError(f"it is not a JPEG, PNG, WebP, GIF, BMP or TIFF file; it starts with {data[:12]!r}")
    if format == "WebP" and len(data) >= 30:
        check_size(*headers.webp_size(data), max_pixels)  # Pillow's decoder allocates the canvas on opening
    image = _opener(format)(io.BytesIO(data))
    check_size(image.height, image.width, max_pixels)
    if format == "TIFF":
        orientation = image.getexif().get(0x0112)
        image.load()
        return image, orientation if orientation in TURNS else 1
    image.load()
    return image, headers.orientation_of(image)


def _in_mode(picture: Picture, mode: str) -> np.ndarray:
    """Pillow's conversions, for values of any type. Bands after the third, or after a single one, are left out."""
    pixels = picture.pixels
    if picture.is_bands:
        pixels = pixels[:, :, : 3 if pixels.shape[2] >= 3 else 1]
    if pixels.dtype == np.uint8:
        return pixels_of(as_pillow(np.ascontiguousarray(pixels)).convert(mode))
    channels = pixels.shape[2]
    if CHANNELS[mode] == channels:
        return pixels
    colours = pixels[:, :, :3] if channels >= 3 else pixels[:, :, [0, 0, 0]]
    is_float = pixels.dtype.kind == "f"
    if mode == "L":
        grey = colours @ _LUMA
        return (grey if is_float else grey.round()).astype(pixels.dtype)[:, :, None]
    if mode == "RGB":
        return colours
    opaque = np.full(pixels.shape[:2], 1 if is_float else np.iinfo(pixels.dtype).max, pixels.dtype)
    return np.dstack([colours, pixels[:, :, 1] if channels == 2 else opaque])


def _to_eight_bits(image: Any, mode: str | None) -> Any:
    """In `mode`, or else in the nearest of L, LA, RGB and RGBA."""
    if image.mode.startswith(("I", "F")):
        raise ValueError("it stores colours in more than 8 bits in a way that is not supported")
    if image.mode in ("P", "PA"):
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    elif image.mode not in ("L", "LA", "RGB", "RGBA"):
        image = image.convert(mode or ("L" if image.mode == "1" else "RGB"))
    return image.convert(mode) if mode and image.mode != mode else image
