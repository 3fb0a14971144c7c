"""Decoding as much of an image file as its views need, in its column's mode and type."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from . import image_codecs
from .geometry import TURNS, Cut
from .image_codecs import CHANNELS, check_size
from .jpeg import Jpeg
from .options import DecodeOptions
from .rendering import Renderer, Stored
from .work import Refused, Work

#: libjpeg decodes at these fractions of the size for less than the whole costs.
_REDUCTIONS = (8, 4, 2)
#: Decoding at a fraction is a box filter. The bilinear one needs this much left to do, to give Pillow's result.
_EXACT_HEADROOM = 2.5

_LOST_LOW_BYTE = (
    'is a 16-bit image, of which only the high byte was kept. Pass dtype="uint16" for the values as stored, or '
    'dtype="uint8" to go on without this warning.'
)
_LOST_PALETTE_NUMBERS = (
    'is a palette image, which was turned into colours. If it is a mask, pass mode="P" for the palette\'s numbers, '
    'or name it in masks=. Pass mode="RGB" or "RGBA" to go on without this warning.'
)


@dataclass(frozen=True)
class ImageReader:
    options: DecodeOptions
    views: list[Renderer]
    #: The column's own.
    mode: str | None
    dtype: np.dtype
    dtype_is_stated: bool = True
    is_mask: bool = False

    def read(self, data: bytes, index: int, work: Work) -> tuple[Stored, list[Cut]]:
        """The pixels, and each view's cut."""
        found = self._labels(data, index, work) if self.mode == "P" else self._jpeg_part(data, index, work)
        stored, cuts = found or self._whole(data, index, work)
        self._check_dtype(stored.pixels.dtype, index)
        return stored, cuts

    def read_mask(self, data: bytes, index: int, work: Work) -> tuple[Stored, list[Cut]] | None:
        """The labels, and their image's cuts. The two may differ in size."""
        if (cuts := work.cuts[index]) is None:
            return None
        cut = cuts[0]
        labels, orientation = self._stored_labels(data)
        if orientation == 1 and cut.orientation != 1 and self._lies_as_stored(labels, cut, index):
            labels = TURNS[cut.orientation].upright(labels)
        if cut.height != cut.width and labels.shape[:2] == (cut.width, cut.height):
            raise Refused(
                index,
                f"the mask has {cut.width} x {cut.height} pixels and its upright image {cut.height} x {cut.width}, so "
                "one of them lies on its side. Store both the same way up",
            )
        return Stored(labels), cuts

    def _lies_as_stored(self, mask: np.ndarray, cut: Cut, index: int) -> bool:
        """Whether a mask was drawn on the pixels as they are stored, and not on the upright image."""
        if self.options.annotated:
            return self.options.annotated == "stored"
        height, width = mask.shape[:2]
        if not TURNS[cut.orientation].swaps or height == width or cut.height == cut.width:
            raise Refused(
                index,
                f"its image is turned by EXIF orientation {cut.orientation}, and the mask's shape doesn't tell which "
                "way up it was drawn. Pass annotated='upright' if on the turned image, or annotated='stored'",
            )
        return (height > width) != (cut.height > cut.width)

    def _whole(self, data: bytes, index: int, work: Work) -> tuple[Stored, list[Cut]]:
        picture = image_codecs.read(data, self.options.max_pixels, self.mode)
        if picture.pixels.dtype == np.uint16 and self.dtype == np.uint8 and (self.dtype_is_stated or self.mode):
            picture = picture._replace(pixels=(picture.pixels >> 8).astype(np.uint8))
            if not self.dtype_is_stated:
                work.losses.setdefault(_LOST_LOW_BYTE, index)
        if self.mode:
            picture = picture.in_mode(self.mode)
        elif picture.had_palette:
            work.losses.setdefault(_LOST_PALETTE_NUMBERS, index)
        height, width, channels = picture.pixels.shape
        stored = Stored(np.ascontiguousarray(picture.pixels), has_alpha=channels in (2, 4) and not picture.is_bands)
        return stored, [view.cut(height, width, picture.orientation, index, work) for view in self.views]

    def _check_dtype(self, stored: np.dtype, index: int) -> None:
        if stored == self.dtype:
            return
        if not self.dtype_is_stated and self.mode is None:
            raise Refused(
                index,
                f"its values are {stored}, and the column is {self.dtype}, as its first image is. Pass dtype='float32' "
                "or 'uint16' for all values as stored, or dtype='uint8' for the high byte of 16 bits",
            )
        if self.dtype.kind != "f" and not np.can_cast(stored, self.dtype):
            raise Refused(index, f"its values are {stored}, which {self.dtype} can't hold. Pass dtype='float32'")

    def _jpeg_part(self, data: bytes, index: int, work: Work) -> tuple[Stored, list[Cut]] | None:
        """Only as many rows are decoded as the cuts need, and at the smallest scale that serves them."""
        if self.mode == "RGBA" or not self.options.takes_parts or not (jpeg := Jpeg.open(data)):
            return None
        check_size(jpeg.height, jpeg.width, self.options.max_pixels)
        turn = TURNS[jpeg.orientation]
        height, width = (jpeg.width, jpeg.height) if turn.swaps else (jpeg.height, jpeg.width)
        cuts = []
        zoom = bottom = 0.0
        all_random = True
        for view in self.views:
            cuts.append(cut := view.cut(height, width, jpeg.orientation, index, work))
            rows, columns = turn.stored(cut)
            if view.is_random:
                zoom = max(zoom, rows.zoom, columns.zoom)
                bottom = max(bottom, rows.stop)
            else:  # the filter reaches up to two pixels beyond the cut, old or new
                zoom = max(zoom, rows.zoom * _EXACT_HEADROOM, columns.zoom * _EXACT_HEADROOM)
                bottom = max(bottom, rows.stop + 2 * max(1, 1 / rows.zoom))
                all_random = False
        reduction = next((each for each in _REDUCTIONS if each * zoom <= 1), 1)
        # Shrinking smooths the colours anyway, but only a random crop need not match Pillow's pixels so closely.
        coarse = all_random and zoom * reduction <= 1
        pixels = jpeg.top(
            math.ceil(bottom / reduction), CHANNELS.get(self.mode or "", jpeg.channels), reduction, coarse
        )
        return None if pixels is None else (Stored(pixels, turn, reduction), cuts)

    def _labels(self, data: bytes, index: int, work: Work) -> tuple[Stored, list[Cut]]:
        labels, orientation = self._stored_labels(data)
        if labels.shape[2] != 1:
            raise ValueError(f'it has {labels.shape[2]} channels and no palette, so mode="P" has no numbers to give')
        height, width, _ = labels.shape
        return Stored(labels), [view.cut(height, width, orientation, index, work) for view in self.views]

    def _stored_labels(self, data: bytes) -> tuple[np.ndarray, int]:
        """In the column's dtype, and with the orientation that has been applied."""
        stored, orientation, *_ = image_codecs.read(data, self.options.max_pixels, "P")
        with np.errstate(invalid="ignore"):
            labels = stored.astype(self.dtype, copy=False)
        if not np.can_cast(stored.dtype, self.dtype) and not np.array_equal(labels, stored, equal_nan=True):
            wider = "uint16" if stored.dtype == np.uint16 else "float32"
            raise ValueError(
                f"it is a mask of {stored.dtype}, from {stored.min()} with values up to {stored.max()}; "
                f'pass dtype="{wider}" for its column'
            )
        return labels, orientation
