"""Which part of an image is kept, at what size, and which way up. It is arithmetic on sizes, and reads no pixel."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .draws import AREAS, ATTEMPTS, FLIP, LEFT, RATIOS, TOP

#: torchvision's defaults for `RandomResizedCrop`.
SCALE, RATIO = (0.08, 1.0), (3 / 4, 4 / 3)
#: Height and width.
Size = tuple[int, int]


class Span(NamedTuple):
    """The stretch of one axis from `start` to `stop`, in pixels that need not be whole, becomes `length` pixels."""

    start: float
    stop: float
    length: int

    @property
    def zoom(self) -> float:
        return self.length / (self.stop - self.start)

    def mirrored(self, extent: int) -> Span:
        return Span(extent - self.stop, extent - self.start, self.length)

    def times(self, factor: float) -> Span:
        return Span(self.start * factor, self.stop * factor, self.length)

    def within(self, reduction: int, extent: int) -> tuple[float, float]:
        """Its ends among `extent` pixels that are `reduction` times as large."""
        return max(0, self.start / reduction), min(extent, self.stop / reduction)

    def whole_pixels(self, reduction: int, extent: int) -> slice:
        """The same, rounded to at least one whole pixel."""
        start = min(round(self.start / reduction), extent - 1)
        return slice(start, max(round(self.stop / reduction), start + 1))


class Cut(NamedTuple):
    """What is taken from an upright image of `height` by `width`. What lies beyond the image is padding."""

    height: int
    width: int
    rows: Span
    columns: Span
    flipped: bool
    #: The EXIF orientation by which the image was brought upright.
    orientation: int = 1

    def without_padding(self) -> tuple[Cut, tuple[slice, slice, slice]]:
        """For a cut that holds the whole image: that of the image alone, and its place in the result's planes."""
        rows = Span(0, self.height, round(self.height * self.rows.zoom))
        columns = Span(0, self.width, round(self.width * self.columns.zoom))
        top = round(-self.rows.start * self.rows.zoom)
        left = round(-self.columns.start * self.columns.zoom)
        if self.flipped:
            left = self.columns.length - columns.length - left
        place = np.s_[:, top : top + rows.length, left : left + columns.length]
        return self._replace(rows=rows, columns=columns), place


class Uprighting(NamedTuple):
    """How stored pixels are brought upright: the axes are swapped first, and then reversed."""

    swaps: bool
    reverses_rows: bool
    reverses_columns: bool

    def upright(self, pixels: np.ndarray) -> np.ndarray:
        pixels = pixels.swapaxes(0, 1) if self.swaps else pixels
        return pixels[:: -1 if self.reverses_rows else 1, :: -1 if self.reverses_columns else 1]

    def stored(self, cut: Cut) -> tuple[Span, Span]:
        """The cut's rows and columns among the stored pixels."""
        rows = cut.rows.mirrored(cut.height) if self.reverses_rows else cut.rows
        columns = cut.columns.mirrored(cut.width) if self.reverses_columns else cut.columns
        return (columns, rows) if self.swaps else (rows, columns)


#: By EXIF orientation.
TURNS = {
    1: Uprighting(False, False, False),
    2: Uprighting(False, False, True),
    3: Uprighting(False, True, True),
    4: Uprighting(False, True, False),
    5: Uprighting(True, False, False),
    6: Uprighting(True, False, True),
    7: Uprighting(True, True, True),
    8: Uprighting(True, True, False),
}


@dataclass(frozen=True)
class Geometry:
    size: tuple[int, int] | None = None
    crop: str | None = None
    resize: int | None = None
    flip: float = 0.0
    scale: tuple[float, float] = SCALE
    ratio: tuple[float, float] = RATIO
    pads: bool = False

    def cut(self, height: int, width: int, size: Size | None, draws: Sequence[float], orientation: int) -> Cut:
        """`size` and `draws` are the row's own. The uniform draws may be empty if nothing is random."""
        if size and self.crop == "random":
            top, left, rows, columns = self._random_box(height, width, draws)
            spans = Span(top, top + rows, size[0]), Span(left, left + columns, size[1])
        else:
            resized = self._resized(height, width, size)
            kept = size or resized
            spans = _middle(height, resized[0], kept[0]), _middle(width, resized[1], kept[1])
        flipped = self.flip == 1 or (self.flip > 0 and draws[FLIP] < self.flip)
        return Cut(height, width, *spans, flipped, orientation)

    def _resized(self, height: int, width: int, size: Size | None) -> tuple[int, int]:
        """The size of the whole image after resizing, rounded as torchvision's `Resize` does."""
        if size and self.pads:
            zoom = min(size[0] / height, size[1] / width)
            return max(1, round(height * zoom)), max(1, round(width * zoom))
        if not self.crop and not self.resize:
            return size or (height, width)
        least_height, least_width = size or (1, 1)
        resize, shorter = self.resize or 0, min(height, width)
        resized = resize * height // shorter, resize * width // shorter
        if resized[0] >= least_height and resized[1] >= least_width:
            return resized
        # Just large enough to cover the crop.
        return max(least_height, least_width * height // width), max(least_width, least_height * width // height)

    def _random_box(self, height: int, width: int, draws: Sequence[float]) -> tuple[int, int, int, int]:
        """Top, left, height and width, distributed as in torchvision's `RandomResizedCrop`."""
        (least_area, most_area), (narrowest, widest) = self.scale, self.ratio
        for attempt in range(ATTEMPTS):
            area = height * width * (least_area + draws[AREAS + attempt] * (most_area - least_area))
            ratio = narrowest * (widest / narrowest) ** draws[RATIOS + attempt]
            rows, columns = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
            if 0 < rows <= height and 0 < columns <= width:
                return int(draws[TOP] * (height - rows + 1)), int(draws[LEFT] * (width - columns + 1)), rows, columns
        # The largest box in the middle whose ratio is allowed.
        rows = max(1, min(height, round(width / narrowest)))
        columns = max(1, min(width, round(height * widest)))
        return (height - rows) // 2, (width - columns) // 2, rows, columns


def _middle(extent: int, resized: int, kept: int) -> Span:
    first = round((resized - kept) / 2)
    return Span(first * extent / resized, (first + kept) * extent / resized, kept)
