"""One view of an image or a frame, as (channels, height, width): cropped, resized, padded, flipped and transformed."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

from . import pillow
from .arrays import ArrayType
from .geometry import TURNS, Cut, Span, Uprighting
from .image_codecs import CHANNELS, check_size
from .options import DecodeOptions
from .resampling import nearest, resample
from .work import TransformFailed, TransformRaised, Work

#: Gives the array of a shape into which a result goes.
Room = Callable[[tuple[int, ...]], np.ndarray]


class Stored(NamedTuple):
    """Pixels of (height, width, channels), at 1/`reduction` of the size. Rows below the cuts may be missing."""

    pixels: np.ndarray
    turn: Uprighting = TURNS[1]
    reduction: int = 1
    has_alpha: bool = False


class Renderer:
    """`name` is the view's, if there are several. `leads` says that masks, boxes or keypoints follow its images."""

    def __init__(
        self, options: DecodeOptions, name: str | None, mode: str | None, dtype: np.dtype, leads: bool, is_mask: bool
    ) -> None:
        self.options, self.name, self.mode, self.dtype = options, name, mode, dtype
        self.leads, self.is_mask = leads, is_mask
        self.is_random = options.geometry.crop == "random"
        self._has_labels = is_mask or mode == "P"
        self._cubic = options.interpolation == "bicubic"
        if options.pad and not is_mask and dtype.kind != "f" and options.pad not in range(np.iinfo(dtype).max + 1):
            raise ValueError(f"pad={options.pad} is no value that images of {dtype} can hold.")

    def array_type(self, *frames: int) -> ArrayType:
        channels = 1 if self.is_mask else CHANNELS.get(self.mode or "", 0)
        shape = (*frames, channels, *(self.options.size or (0, 0)))
        return ArrayType(shape, self.dtype, all(shape) and bool(self.mode) and not self.options.transform)

    def cut(self, height: int, width: int, orientation: int, index: int, work: Work) -> Cut:
        """For an upright image of this size."""
        geometry = self.options.geometry
        size = work.sizes[self.options.size_column][index] if self.options.size_column else geometry.size
        cut = geometry.cut(height, width, size, work.draws_of(self.name).uniforms(index), orientation)
        if geometry.resize and not geometry.crop:  # a thin strip may grow without bound
            check_size(cut.rows.length, cut.columns.length, self.options.max_pixels)
        return cut

    def draw(self, stored: Stored, cut: Cut, index: int, work: Work, room: Room) -> None:
        shape = stored.pixels.shape[2], cut.rows.length, cut.columns.length
        if self.is_mask or not self.options.transform:
            self._fill(room(shape), stored, cut)
            return
        planes = np.empty(shape, stored.pixels.dtype)
        self._fill(planes, stored, cut)
        result = self._transformed(planes, index, work)
        room(result.shape)[:] = result

    def _fill(self, planes: np.ndarray, stored: Stored, cut: Cut) -> None:
        if self.options.pad is not None:
            planes[:] = 0 if self.is_mask else self.options.pad
            cut, place = cut.without_padding()
            planes = planes[place]
        if self._has_labels:
            height, width, _ = stored.pixels.shape
            labels = nearest(stored.pixels, cut.rows.times(height / cut.height), cut.columns.times(width / cut.width))
            planes[:] = labels[:, :: -1 if cut.flipped else 1].transpose(2, 0, 1)
        elif stored.turn == TURNS[1]:
            self._resize(stored, cut.rows, cut.columns, cut.flipped, planes)
        else:
            rows, columns = stored.turn.stored(cut)
            lying = np.empty((len(planes), rows.length, columns.length), planes.dtype)
            self._resize(stored, rows, columns, False, lying)
            planes[:] = stored.turn.upright(lying.transpose(1, 2, 0))[:, :: -1 if cut.flipped else 1].transpose(2, 0, 1)

    def _resize(self, stored: Stored, rows: Span, columns: Span, mirrored: bool, planes: np.ndarray) -> None:
        pixels, _, reduction, has_alpha = stored
        height, width, _ = pixels.shape
        if self.is_random:  # as in torchvision, no pixel outside the crop counts
            pixels = pixels[rows.whole_pixels(reduction, height), columns.whole_pixels(reduction, width)]
            box = 0.0, 0.0, float(pixels.shape[1]), float(pixels.shape[0])
        else:
            top, bottom = rows.within(reduction, height)
            left, right = columns.within(reduction, width)
            box = left, top, right, bottom
        resample(pixels, box, self._cubic, mirrored, has_alpha, planes)

    def _transformed(self, planes: np.ndarray, index: int, work: Work) -> np.ndarray:
        assert self.options.transform
        given = planes.transpose(1, 2, 0).astype(self.dtype if self.dtype == np.uint16 else planes.dtype, "C")
        try:
            result = self.options.transform(given, work.draws_of(self.name).generator(index))
        except Exception as error:
            raise TransformRaised(index, error) from None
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
        return np.atleast_3d(result).transpose(2, 0, 1)


def _has_channels_first(shape: tuple[int, ...], given: tuple[int, ...], is_tensor: bool) -> bool:
    """For what a transform made of (height, width, channels). Where both orders fit, a tensor has them first."""
    first, last = shape[1:] == given[:2], shape[:2] == given[:2]
    if not first and not last:  # it has changed the size
        first, last = (count in (1, 3, 4, given[2]) for count in (shape[0], shape[2]))
    return is_tensor if first == last else first
