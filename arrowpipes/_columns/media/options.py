"""The options of decoding."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._util.cached import cached_property
from .geometry import RATIO, SCALE, Geometry

_NAMES = {
    "image": "size size_column mode resize flip transform dtype masks boxes keypoints interpolation views",
    "audio": "sample_rate mono duration",
    "video": "frames fps times",
}


@dataclass(frozen=True)
class DecodeOptions:
    """See `ArrowDecoder`, which has checked each by itself."""

    size: tuple[int, int] | None
    mode: str | None
    sample_rate: int | None
    max_pixels: int
    crop: str | None
    resize: int | None
    flip: float | None
    scale: tuple[float, float] | None
    ratio: tuple[float, float] | None
    transform: Callable[[np.ndarray, np.random.Generator], Any] | None
    dtype: str | dict[str, str] | None
    masks: list[str]
    boxes: dict[str, str]
    keypoints: dict[str, str]
    flip_pairs: list[tuple[int, int]]
    annotated: str | None
    mono: bool
    duration: float | None
    #: Where `size=` names a column, `size` is None.
    size_column: str | None
    interpolation: str | None
    pad: float | None
    frames: int | None
    fps: float | None
    times: list[float] | str | None
    #: Each view's whole options, by its column's name. The outer options then have none of an image's geometry.
    views: dict[str, DecodeOptions]

    @property
    def looks(self) -> list[tuple[str | None, DecodeOptions]]:
        """The name and the options of each result of one decode."""
        return list(self.views.items()) or [(None, self)]

    @property
    def is_random(self) -> bool:
        """Whether it crops or flips at random. A transform may draw too."""
        return any(look.crop == "random" or 0 < (look.flip or 0) < 1 for _, look in self.looks)

    @property
    def calls_user(self) -> bool:
        return any(look.transform for _, look in self.looks)

    @property
    def has_size(self) -> bool:
        return bool(self.size or self.size_column)

    @cached_property
    def takes_parts(self) -> bool:
        """Whether an image need not be decoded whole. `size=` alone gives Pillow's pixels of the whole."""
        return all(look.geometry.crop or look.resize or look.geometry.pads for _, look in self.looks)

    @property
    def has_followers(self) -> bool:
        return bool(self.masks or self.boxes or self.keypoints)

    @cached_property
    def geometry(self) -> Geometry:
        crop = self.crop if self.has_size else None  # without a size, it is for the clips
        scale, ratio = self.scale or SCALE, self.ratio or RATIO
        return Geometry(self.size, crop, self.resize, self.flip or 0.0, scale, ratio, self.pad is not None)

    def given(self, kind: str) -> list[str]:
        """The options that were passed, among those for "image", "audio" or "video". Frames are images too."""
        return [name.removesuffix("_column") for name in _NAMES[kind].split() if getattr(self, name)]

    def __post_init__(self) -> None:
        if self.crop and not (self.has_size or self.duration or self.frames):
            raise ValueError(
                f"crop={self.crop!r} needs size=(height, width) for images, duration= for audio, or frames= for video."
            )
        if self.pad is not None and (not self.has_size or self.crop or self.resize):
            raise ValueError("pad= fits the whole image into size=, so it needs that, and takes no crop= or resize=.")
        if self.times is not None and (self.frames or self.fps):
            raise ValueError("times= says which frames to take, so it goes without frames= and fps=.")
        if self.duration and not self.crop:
            raise ValueError("duration= needs crop='random' or crop='center', to say which part of a clip to keep.")
        if (self.scale or self.ratio) and not (self.crop == "random" and self.has_size):
            raise ValueError("scale= and ratio= apply only to images with crop='random' and size=.")
        if self.scale and self.scale[0] > 1:
            raise ValueError(f"scale bounds the crop's share of the image's area, from 0 to 1, but is {self.scale}.")
        if self.resize and self.has_size and self.crop != "center":
            raise ValueError("resize= goes with size= only for crop='center'. Otherwise size= alone sets the size.")
        if self.resize and self.size and self.resize < min(self.size):
            raise ValueError(f"resize={self.resize} would leave images smaller than the crop, size={self.size}.")
        if self.annotated and not self.has_followers:
            raise ValueError("annotated= needs masks=, boxes= or keypoints=.")
        if self.flip_pairs and not self.keypoints:
            raise ValueError("flip_pairs= needs keypoints=.")
