"""TIFF files whose values are measurements or labels, of which Pillow would drop bits or bands."""

from __future__ import annotations

import io
from typing import Any, NamedTuple

import numpy as np

from .geometry import TURNS
from .pillow import ORIENTATION, image_format, library

_WHITE_IS_ZERO, _GREY, _RGB, _PALETTE = range(4)
_PREMULTIPLIED, _ALPHA = (1,), (2,)


class Tiff(NamedTuple):
    """A file's first image, not yet decoded."""

    #: tifffile's page, or its series of pages where each holds a band.
    source: Any
    size: tuple[int, int]
    dtype: np.dtype
    orientation: int
    has_alpha: bool

    @classmethod
    def open(cls, data: bytes, labels: bool) -> Tiff | None:
        """None also where the stored values stand for colours that Pillow must work out."""
        if image_format(data) != "Tiff":
            return None
        file = library("tifffile").TiffFile(io.BytesIO(data))
        if not len(file.pages):
            raise ValueError("the TIFF file is damaged: it has no image")
        series, page = file.series[0], file.pages.first
        kind, bits, extra = page.photometric, page.bitspersample, tuple(page.extrasamples)
        if labels:
            is_plain = kind in (_GREY, _RGB, _PALETTE) or (kind == _WHITE_IS_ZERO and bits != 1)
        else:
            is_plain = kind in (_GREY, _RGB) and bits not in (1, 2, 4) and (bits, extra) != (8, _PREMULTIPLIED)
        if not is_plain:
            return None
        has_pages_as_bands = series.ndim == 3 and series.axes[0] not in "IY"  # "I" is a plain run, as of a scan
        orientation = page.tags.valueof(ORIENTATION)
        return cls(
            source=series if has_pages_as_bands else page,
            size=(page.imagelength, page.imagewidth),
            dtype=np.dtype(np.uint8 if bits == 1 else page.dtype),
            orientation=int(orientation) if orientation in TURNS else 1,
            has_alpha=extra in (_PREMULTIPLIED, _ALPHA),
        )

    def pixels(self, max_pixels: int) -> np.ndarray:
        """As (height, width, bands)."""
        if self.source.size > 4 * max_pixels:
            raise ValueError(f"its bands hold more than 4 x {max_pixels:,} values; raise max_pixels= to allow it")
        pixels = self.source.asarray(maxworkers=1).astype(self.dtype, copy=False)
        if self.source.axes[0] == "Q" and pixels.shape[2] < min(pixels.shape[:2]):
            return pixels  # an array with its bands last, which tifffile stored as a page for each row
        if pixels.ndim == 3 and self.source.axes[0] != "Y":
            return pixels.transpose(1, 2, 0)
        return pixels.reshape(*self.size, -1)
