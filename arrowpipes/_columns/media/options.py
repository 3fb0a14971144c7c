"""The options of decoding."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._util.cached import cached_property
from .geometry import RATIO, SCALE, Geometry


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

    @property
    def is_random(self) -> bool:
        """Whether it crops or flips at random. A transform may draw too."""
        return self.crop == "random" or 0 < (self.flip or 0) < 1

    @property
    def has_followers(self) -> bool:
        return bool(self.masks or self.boxes or self.keypoints)

    @cached_property
    def geometry(self) -> Geometry:
        crop = self.crop if self.size else None  # without a size, it is for the audio
        return Geometry(self.size, crop, self.resize, self.flip or 0.0, self.scale or SCALE, self.ratio or RATIO)

    def given(self, kind: str) -> list[str]:
        """The options that were passed, among those for "image" or for "audio"."""
        names = ["sample_rate", "mono", "duration"]
        if kind == "image":
            names = ["size", "mode", "resize", "flip", "transform", "dtype", "masks", "boxes", "keypoints"]
        return [name for name in names if getattr(self, name)]

    def __post_init__(self) -> None:
        if self.crop and not (self.size or self.duration):
            raise ValueError(f"crop={self.crop!r} needs size=(height, width) for images, or duration= for audio.")
        if self.duration and not self.crop:
            raise ValueError("duration= needs crop='random' or crop='center', to say which part of a clip to keep.")
        if (self.scale or self.ratio) and not (self.crop == "random" and self.size):
            raise ValueError("scale= and ratio= apply only to images with crop='random' and size=.")
        if self.scale and self.scale[0] > 1:
            raise ValueError(f"scale bounds the crop's share of the image's area, from 0 to 1, but is {self.scale}.")
        if self.resize and self.size and self.crop != "center":
            raise ValueError("resize= goes with size= only for crop='center'. Otherwise size= alone sets the size.")
        if self.resize and self.size and self.resize < min(self.size):
            raise ValueError(f"resize={self.resize} would leave images smaller than the crop, size={self.size}.")
        if self.annotated and not self.has_followers:
            raise ValueError("annotated= needs masks=, boxes= or keypoints=.")
        if self.flip_pairs and not self.keypoints:
            raise ValueError("flip_pairs= needs keypoints=.")
