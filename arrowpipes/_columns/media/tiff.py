"""TIFF files whose values are measurements or labels, of which Pillow would drop bits or bands."""

from __future__ import annotations

import io
from typing import Any, NamedTuple

import numpy as np

from ..._util.extras import require

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_WHITE_IS_ZERO, _GREY, _RGB, _PALETTE = range(4)
_ALPHAS = ((1,), (2,))
_ORIENTATION = 0x0112


class Tiff(NamedTuple):
    """A file's first image, not yet decoded."""

    #: tifffile's page, or its series of pages where each holds a band.
    source: Any
    page: Any

    @classmethod
    def open(cls, data: bytes) -> Tiff:
        file = require("tifffile", "images", "Decoding images").TiffFile(io.BytesIO(data))
        if not len(file.pages):
            raise ValueError("the TIFF file is damaged: it has no image")
        series = file.series[0]
        # "I" is a plain run of pages, such as those of a scan.
        has_pages_as_bands = series.ndim == 3 and series.axes[0] not in "IY"
        return cls(series if has_pages_as_bands else file.pages.first, file.pages.first)

    @property
    def size(self) -> tuple[int, int]:
        return self.page.imagelength, self.page.imagewidth

    @property
    def bands(self) -> int:
        return self.source.size // (self.size[0] * self.size[1])

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.uint8) if self.page.dtype == bool else self.page.dtype

    @property
    def has_alpha(self) -> bool:
        return self.bands in (2, 4) and tuple(self.page.extrasamples) in _ALPHAS

    @property
    def orientation(self) -> int:
        return int(self.page.tags.valueof(_ORIENTATION, 1))

    def is_plain(self, labels: bool) -> bool:
        """Whether the stored values are what is wanted. Otherwise they stand for colours, which Pillow works out."""
        kind, bits = self.page.photometric, self.page.bitspersample
        if labels:
            return kind in (_GREY, _RGB, _PALETTE) or (kind == _WHITE_IS_ZERO and bits != 1)
        is_premultiplied = tuple(self.page.extrasamples) == (1,) and kind == _RGB and bits == 8
        return kind in (_GREY, _RGB) and not is_premultiplied and self.page.dtype != bool and bits not in (2, 4)

    def pixels(self) -> np.ndarray:
        """As (height, width, bands)."""
        pixels = self.source.asarray(maxworkers=1).astype(self.dtype, copy=False)
        if pixels.ndim == 3 and self.source.axes[0] != "Y":
            return pixels.transpose(1, 2, 0)
        return pixels.reshape(*self.size, -1)
