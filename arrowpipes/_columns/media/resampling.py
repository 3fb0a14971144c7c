"""Resizing a box of an image, from (height, width, channels) into planes of (channels, height, width).

The filters are Pillow's antialiased ones. The native core gives the same bytes in a tenth of the time.
"""

from __future__ import annotations

import numpy as np

from ..._util import native
from .geometry import Span
from .pillow import from_pixels, library, pixels_of

FILTERS = ("bilinear", "bicubic")
#: Left, top, right and bottom, in pixels that need not be whole.
Box = tuple[float, float, float, float]


def resample(pixels: np.ndarray, box: Box, cubic: bool, mirrored: bool, has_alpha: bool, planes: np.ndarray) -> None:
    height, width, channels = pixels.shape
    is_bytes = pixels.dtype == np.uint8
    suits_core = native.core and is_bytes and not has_alpha and planes.dtype == np.uint8
    if suits_core and native.core.resize_image(pixels, box, cubic, mirrored, planes):
        return
    size = planes.shape[1:]
    if size == (height, width) and box == (0, 0, width, height):
        resized = pixels
    elif is_bytes and (has_alpha or channels in (1, 3)):
        resized = _by_pillow(pixels, box, size, cubic)
    else:
        resized = _by_channel(pixels, box, size, cubic, has_alpha)
    planes[:] = resized[:, :: -1 if mirrored else 1].transpose(2, 0, 1)


def _by_pillow(pixels: np.ndarray, box: Box, size: tuple[int, ...], cubic: bool) -> np.ndarray:
    image = from_pixels(pixels)
    filters = library("PIL.Image").Resampling
    filter = filters.BICUBIC if cubic else filters.BILINEAR
    if image.mode in ("L", "RGB"):  # across first, as the core does. Pillow's own order depends on its version
        left, top, right, bottom = box
        image = image.resize((size[1], image.height), filter, (left, 0, right, image.height))
        box = (0, top, size[1], bottom)
    return pixels_of(image.resize(size[::-1], filter, box))


def _by_channel(pixels: np.ndarray, box: Box, size: tuple[int, ...], cubic: bool, has_alpha: bool) -> np.ndarray:
    """For values of any type, and any number of channels."""
    values = pixels.astype(np.float32)
    if has_alpha:  # colours count by their opacity, so that hidden ones don't bleed
        values[:, :, :-1] *= values[:, :, -1:]
    values = np.dstack([_by_pillow(channel, box, size, cubic) for channel in np.dsplit(values, values.shape[2])])
    if has_alpha:
        values[:, :, :-1] /= np.maximum(values[:, :, -1:], 1e-6)
    if pixels.dtype.kind == "f":
        return values
    return values.round().clip(np.iinfo(pixels.dtype).min, np.iinfo(pixels.dtype).max)


def nearest(pixels: np.ndarray, rows: Span, columns: Span) -> np.ndarray:
    """For labels, which must not be blended: the pixel under the middle of each new one."""
    for axis, span in enumerate((rows, columns)):
        middles = span.start + (np.arange(span.length) + 0.5) / span.zoom
        pixels = pixels.take(middles.astype(np.intp), axis, mode="clip")
    return pixels
