"""Resizing a part of an image, as (height, width, channels).

The filter is Pillow's antialiased bilinear one, in torch's kernel, which is four times as fast and frees the GIL.
"""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import numpy as np
import torch

from .geometry import Span

#: A shift by less than this much of a pixel doesn't show.
_NEGLIGIBLE_SHIFT = 0.02


class Window(NamedTuple):
    """On one axis, the pixels from `start` to `stop` are resized by `zoom`. After `skip` of them, `length` are kept."""

    start: int
    stop: int
    zoom: float
    skip: int
    length: int


def whole_window(span: Span, extent: int) -> Window:
    """The span rounded to whole pixels. None outside it counts, as if the image had been cropped first."""
    start = min(round(span.start), extent - 1)
    stop = min(max(round(span.stop), start + 1), extent)
    return Window(start, stop, span.length / (stop - start), 0, span.length)


@functools.lru_cache(4096)
def exact_window(span: Span, extent: int) -> Window:
    """The span to a fraction of a pixel, as if the image had been resized first.

    The kernel can only begin at the edge of a pixel. So it begins at the nearest edge before the span that is a
    whole number of resized pixels away, and those pixels are dropped.
    """
    zoom = span.zoom
    reach = max(1.0, 1 / zoom)
    latest = max(0, math.floor(span.start - reach))
    earliest = max(0, latest - math.ceil(2 * span.length / zoom))
    starts = np.arange(latest, earliest - 1, -1)
    skips = (span.start - starts) * zoom
    best = np.maximum(np.abs(skips - skips.round()), _NEGLIGIBLE_SHIFT).argmin()
    start, skip = int(starts[best]), round(skips[best])
    stop = min(extent, math.ceil(span.stop + reach))
    if stop - start == skip + span.length and zoom != 1 and stop - start > 1:
        stop -= 1  # the kernel would take equal lengths to mean that there is nothing to do
    return Window(start, stop, zoom, skip, span.length)


def part_of(pixels: np.ndarray, rows: Window, columns: Window) -> np.ndarray:
    return pixels[rows.start : rows.stop, columns.start : columns.stop]


def uncopied_part(pixels: np.ndarray, rows: Window, columns: Window) -> np.ndarray:
    """The same for `resample`, but contiguous if that takes no copy. It may spoil the pixels outside the part.

    Its rows then run on, past the part and into the image's next row. The kernel reads only a few of those pixels, and
    they are made to repeat the part's edge.
    """
    height, width, channels = pixels.shape
    kept, reach = columns.stop - columns.start, math.ceil(1 / columns.zoom)
    has_room = rows.stop < height and kept + reach <= width
    if not (has_room and pixels.flags.carray) or width == columns.length:  # the kernel would see nothing to do
        return part_of(pixels, rows, columns)
    first, count = rows.start * width + columns.start, (rows.stop - rows.start) * width
    part = pixels.reshape(-1, channels)[first : first + count].reshape(-1, width, channels)
    whole_pixels = part.view(np.uint32) if channels == 4 else part
    whole_pixels[:, kept : kept + reach] = whole_pixels[:, kept - 1 : kept].copy()
    return part


def resample(part: np.ndarray, rows: Window, columns: Window, has_alpha: bool) -> np.ndarray:
    """`part` holds the windows' pixels."""
    if part.dtype == np.uint8 and not has_alpha:
        return _bilinear(part, rows, columns)
    values = part.astype(np.promote_types(part.dtype, np.float32))
    if has_alpha:  # colours count by their opacity, so that hidden ones don't bleed
        values[:, :, :-1] *= values[:, :, -1:]
    values = _bilinear(values, rows, columns)
    if has_alpha:
        values[:, :, :-1] /= np.maximum(values[:, :, -1:], 1e-6)
    if part.dtype.kind != "f":
        values = values.round().clip(np.iinfo(part.dtype).min, np.iinfo(part.dtype).max)
    return values.astype(part.dtype)


def _bilinear(part: np.ndarray, rows: Window, columns: Window) -> np.ndarray:
    # NumPy makes the copy, since torch would wake its own threads for it.
    pixels = part if part.flags.carray else part.copy()
    # `pixels[None]` would have a stride of 0. torch would then write separate planes, which takes twice as long.
    planes = torch.from_numpy(pixels.reshape(1, *pixels.shape).transpose(0, 3, 1, 2))
    size = rows.skip + rows.length, columns.skip + columns.length
    # The operator behind `interpolate`, which takes a size or a zoom, but not both.
    operators: Any = torch._C._nn
    resized = operators._upsample_bilinear2d_aa(planes, size, False, rows.zoom, columns.zoom)
    return resized.numpy()[0, :, rows.skip :, columns.skip :].transpose(1, 2, 0)


def nearest(pixels: np.ndarray, rows: Span, columns: Span) -> np.ndarray:
    """For labels, which must not be blended: the pixel under the middle of each new one."""
    for axis, span in enumerate((rows, columns)):
        middles = span.start + (np.arange(span.length) + 0.5) / span.zoom
        pixels = pixels.take(middles.astype(np.intp), axis, mode="clip")
    return pixels
