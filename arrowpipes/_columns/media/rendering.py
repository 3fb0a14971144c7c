"""One image file to its final pixels, as (height, width, channels): decoded, cropped, resized and flipped."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from . import image_codecs, pillow
from .geometry import TURNS, Cut, Span
from .image_codecs import CHANNELS, Picture, check_size
from .jpeg import Jpeg
from .options import DecodeOptions
from .resampling import Window, exact_window, nearest, part_of, resample, uncopied_part, whole_window
from .work import Refused, TransformFailed, Work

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
class Renderer:
    options: DecodeOptions
    #: The column's own.
    mode: str | None
    dtype: np.dtype
    dtype_is_stated: bool = True
    #: Whether masks, boxes or keypoints follow these images.
    leads: bool = False
    is_mask: bool = False

    def render(self, data: bytes, index: int, work: Work, padded: bool = False) -> np.ndarray:
        """If `padded`, an RGB image may have a fourth channel that means nothing."""
        draws = work.draws.uniforms(index)
        part = self._labels(data, draws) if self.mode == "P" else self._jpeg_part(data, draws)
        pixels, cut = part or self._whole(data, draws, index, work)
        self._check_dtype(pixels.dtype, index)
        work.cuts[index] = cut
        if cut.flipped:
            pixels = pixels[:, ::-1]
        if self.mode == "RGB" and not padded:
            pixels = pixels[:, :, :3]
        return self._transformed(pixels, index, work) if self.options.transform else pixels

    def render_mask(self, data: bytes, index: int, work: Work) -> np.ndarray | None:
        """The part of a mask that its image's cut shows. The two may differ in size."""
        if (cut := work.cuts[index]) is None:
            return None
        labels, orientation = self._stored_labels(data)
        if orientation == 1 and cut.orientation != 1 and self._lies_as_stored(labels, cut, index):
            labels = TURNS[cut.orientation].upright(labels)
        if cut.height != cut.width and labels.shape[:2] == (cut.width, cut.height):
            raise Refused(
                index,
                f"the mask has {cut.width} x {cut.height} pixels and its upright image {cut.height} x {cut.width}, so "
                "one of them lies on its side. Store both the same way up",
            )
        rows = cut.rows.times(labels.shape[0] / cut.height)
        columns = cut.columns.times(labels.shape[1] / cut.width)
        labels = nearest(labels, rows, columns)
        return labels[:, ::-1] if cut.flipped else labels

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

    def _whole(self, data: bytes, draws: Sequence[float], index: int, work: Work) -> tuple[np.ndarray, Cut]:
        picture = image_codecs.read(data, self.options.max_pixels, self.mode)
        if picture.pixels.dtype == np.uint16 and self.dtype == np.uint8 and (self.dtype_is_stated or self.mode):
            picture = picture._replace(pixels=(picture.pixels >> 8).astype(np.uint8))
            if not self.dtype_is_stated:
                work.losses.setdefault(_LOST_LOW_BYTE, index)
        if self.mode:
            picture = picture.in_mode(self.mode)
        elif picture.had_palette:
            work.losses.setdefault(_LOST_PALETTE_NUMBERS, index)
        cut = self._cut(picture.pixels.shape[0], picture.pixels.shape[1], draws, picture.orientation)
        return self._resized(picture, cut), cut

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

    def _cut(self, height: int, width: int, draws: Sequence[float], orientation: int) -> Cut:
        cut = self.options.geometry.cut(height, width, draws, orientation)
        if self.options.resize and not self.options.geometry.crop:  # a thin strip may grow without bound
            check_size(cut.rows.length, cut.columns.length, self.options.max_pixels)
        return cut

    def _window(self, span: Span, extent: int) -> Window:
        return (whole_window if self.options.geometry.crop == "random" else exact_window)(span, extent)

    def _jpeg_part(self, data: bytes, draws: Sequence[float]) -> tuple[np.ndarray, Cut] | None:
        """Only as many rows are decoded as the cut needs, and at the smallest scale that serves it."""
        if not (self.options.geometry.crop or self.options.resize) or self.mode == "RGBA":
            return None
        if not (jpeg := Jpeg.open(data)):
            return None
        check_size(jpeg.height, jpeg.width, self.options.max_pixels)
        turn = TURNS[jpeg.orientation]
        height, width = (jpeg.width, jpeg.height) if turn.swaps else (jpeg.height, jpeg.width)
        cut = self._cut(height, width, draws, jpeg.orientation)
        stored_rows, stored_columns = turn.stored(cut)

        is_random = self.options.geometry.crop == "random"
        zoom = max(cut.rows.zoom, cut.columns.zoom) * (1 if is_random else _EXACT_HEADROOM)
        reduction = next((each for each in _REDUCTIONS if each * zoom <= 1), 1)
        rows = self._window(stored_rows.times(1 / reduction), -(-jpeg.height // reduction))
        columns = self._window(stored_columns.times(1 / reduction), -(-jpeg.width // reduction))
        # Shrinking smooths the colours anyway, but only a random crop need not match Pillow's pixels so closely.
        coarse = is_random and max(rows.zoom, columns.zoom) <= 1
        # Four bytes are quicker to resize and to move than three.
        channels = 4 if self.mode == "RGB" else CHANNELS.get(self.mode or "", jpeg.channels)
        if (pixels := jpeg.top(rows.stop, channels, reduction, coarse)) is None:
            return None
        part = uncopied_part(pixels, rows, columns) if is_random else part_of(pixels, rows, columns)
        return turn.upright(resample(part, rows, columns, has_alpha=False)), cut

    def _resized(self, picture: Picture, cut: Cut) -> np.ndarray:
        pixels, geometry = picture.pixels, self.options.geometry
        if not geometry.crop and (cut.rows.length, cut.columns.length) == pixels.shape[:2]:
            return pixels
        has_alpha = pixels.shape[2] in (2, 4) and not picture.is_bands
        suits_pillow = pixels.dtype == np.uint8 and (has_alpha or pixels.shape[2] in (1, 3))
        if suits_pillow and not geometry.crop and not geometry.resize:
            # `size=` alone gives Pillow's pixels exactly. torch's kernel rounds some of them the other way.
            bilinear = pillow.library("PIL.Image").Resampling.BILINEAR
            return pillow.pixels_of(pillow.from_pixels(pixels).resize((cut.columns.length, cut.rows.length), bilinear))
        rows, columns = self._window(cut.rows, cut.height), self._window(cut.columns, cut.width)
        return resample(part_of(pixels, rows, columns), rows, columns, has_alpha)

    def _labels(self, data: bytes, draws: Sequence[float]) -> tuple[np.ndarray, Cut]:
        labels, orientation = self._stored_labels(data)
        if labels.shape[2] != 1:
            raise ValueError(f'it has {labels.shape[2]} channels and no palette, so mode="P" has no numbers to give')
        cut = self._cut(labels.shape[0], labels.shape[1], draws, orientation)
        return nearest(labels, cut.rows, cut.columns), cut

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

    def _transformed(self, pixels: np.ndarray, index: int, work: Work) -> np.ndarray:
        assert self.options.transform
        # The function may write to the array, and OpenCV and torch take no negative strides.
        given = np.require(pixels, self.dtype if self.dtype == np.uint16 else pixels.dtype, ["C", "W"])
        try:
            result = self.options.transform(given, work.draws.generator(index))
        except Exception as error:
            raise TransformFailed(index, f"it raised {type(error).__name__}: {error}") from error
        is_tensor = isinstance(result, torch.Tensor)
        if is_tensor:
            result = result.detach().cpu().numpy()
        elif isinstance(result, pillow.library("PIL.Image").Image):
            result = np.asarray(result)
        if not isinstance(result, np.ndarray) or result.ndim not in (2, 3) or not result.size:
            shape = f" of shape {tuple(result.shape)}" if hasattr(result, "shape") else ""
            raise TransformFailed(
                index,
                f"it returned a {type(result).__name__}{shape}, and must return one image, as an array, a "
                "tensor or a Pillow image",
            )
        if not np.can_cast(result.dtype, self.dtype, "same_kind" if self.dtype.kind == "f" else "safe"):
            raise TransformFailed(
                index,
                f'it returned {result.dtype} values, which {self.dtype} can\'t hold; pass dtype="float32"',
            )
        if result.ndim == 3 and _has_channels_first(result.shape, given.shape, is_tensor):
            result = result.transpose(1, 2, 0)
        if self.leads and result.shape[:2] != given.shape[:2]:
            raise TransformFailed(
                index,
                f"it changed the size from {given.shape[:2]} to {result.shape[:2]}, which masks, boxes and "
                "keypoints can't follow. Use size=, resize= and crop= for that",
            )
        return np.atleast_3d(result).copy("K")  # the function may fill its array again


def _has_channels_first(shape: tuple[int, ...], given: tuple[int, ...], is_tensor: bool) -> bool:
    """For what a transform made of (height, width, channels). Where both orders fit, a tensor has them first."""
    first, last = shape[1:] == given[:2], shape[:2] == given[:2]
    if not first and not last:  # it has changed the size
        first, last = (count in (1, 3, 4, given[2]) for count in (shape[0], shape[2]))
    return is_tensor if first == last else first
