"""The options of decoding, checked as far as they can be without a schema."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from ..._util.checks import whole
from .annotations import BOX_FORMATS, KEYPOINT_FORMATS
from .geometry import RATIO, SCALE, Geometry
from .image_codecs import CHANNELS
from .rendering import Transform

MAX_PIXELS = 8192 * 8192
_DTYPES = ("uint8", "uint16", "float32")


class Options:
    def __init__(
        self,
        *,
        size: tuple[int, int] | None = None,
        mode: str | None = None,
        sample_rate: int | None = None,
        max_pixels: int | None = None,
        crop: str | None = None,
        resize: int | None = None,
        flip: float | None = None,
        scale: tuple[float, float] | None = None,
        ratio: tuple[float, float] | None = None,
        transform: Transform | None = None,
        dtype: Any = None,
        masks: str | Iterable[str] | None = None,
        boxes: str | Iterable[str] | Mapping[str, str] | None = None,
        keypoints: str | Iterable[str] | Mapping[str, str] | None = None,
        flip_pairs: Iterable[tuple[int, int]] | None = None,
        annotated: str | None = None,
        mono: bool = False,
        duration: float | None = None,
    ) -> None:
        if mode is not None and mode not in tuple(CHANNELS):
            raise ValueError(
                f"mode must be 'RGB', 'L', 'RGBA', 'P' or None, not {mode!r}. For 16 bits, pass dtype='uint16'."
            )
        if crop not in (None, "random", "center"):
            raise ValueError(f"crop must be 'random', 'center' or None, not {crop!r}.")
        if annotated not in (None, "upright", "stored"):
            raise ValueError(f"annotated must be 'upright', 'stored' or None, not {annotated!r}.")
        self.annotated = annotated
        if transform is not None and not callable(transform):
            raise TypeError(f"transform must be a function of an array and a random generator, not {transform!r}.")
        self.mode, self.crop, self.transform, self.mono = mode, crop, transform, bool(mono)
        self.size = None if size is None else _size(size)
        self.resize = None if resize is None else whole("resize", resize)
        self.flip = None if flip is None else _probability(flip)
        self.scale = None if scale is None else _bounds("scale", scale)
        self.ratio = None if ratio is None else _bounds("ratio", ratio)
        self.max_pixels = MAX_PIXELS if max_pixels is None else whole("max_pixels", max_pixels)
        self.sample_rate = None if sample_rate is None else whole("sample_rate", sample_rate)
        self.duration = None if duration is None else _positive("duration", duration)
        #: One name, or one for each of some columns.
        self.dtype: str | dict[str, str] | None = None
        if isinstance(dtype, Mapping):
            self.dtype = {name: _dtype(each) for name, each in dtype.items()}
        elif dtype is not None:
            self.dtype = _dtype(dtype)
        self.masks = _names("masks", masks)
        self.boxes = _formats("boxes", boxes, BOX_FORMATS)
        self.keypoints = _formats("keypoints", keypoints, KEYPOINT_FORMATS)
        self.flip_pairs = [] if flip_pairs is None else _pairs(flip_pairs)
        self._check_together()

    @property
    def geometry(self) -> Geometry:
        crop = self.crop if self.size else None  # without a size, it is for the audio
        return Geometry(self.size, crop, self.resize, self.flip or 0.0, self.scale or SCALE, self.ratio or RATIO)

    def given(self, kind: str) -> list[str]:
        """The options that were passed, among those for "image" or for "audio"."""
        names = ["sample_rate", "mono", "duration"]
        if kind == "image":
            names = ["size", "mode", "resize", "flip", "transform", "dtype", "masks", "boxes", "keypoints"]
        return [name for name in names if getattr(self, name)]

    def _check_together(self) -> None:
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
        if self.annotated and not (self.masks or self.boxes or self.keypoints):
            raise ValueError("annotated= needs masks=, boxes= or keypoints=.")
        if self.flip_pairs and not self.keypoints:
            raise ValueError("flip_pairs= needs keypoints=.")


def _size(size: Any) -> tuple[int, int]:
    if not isinstance(size, Sequence) or len(size) != 2:
        raise TypeError(f"size must be (height, width), not {size!r}.")
    return whole("size's height", size[0]), whole("size's width", size[1])


def _number(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, not {value!r}.")
    return float(value)


def _positive(name: str, value: Any) -> float:
    if not 0 < _number(name, value) < math.inf:
        raise ValueError(f"{name} must be above 0, not {value!r}.")
    return float(value)


def _probability(flip: Any) -> float:
    if isinstance(flip, bool) or not 0 <= _number("flip", flip) <= 1:
        raise ValueError(f"flip must be a probability from 0 to 1, such as 0.5, not {flip!r}.")
    return float(flip)


def _bounds(name: str, bounds: Any) -> tuple[float, float]:
    if not isinstance(bounds, Sequence) or len(bounds) != 2:
        raise TypeError(f"{name} must be (least, most), not {bounds!r}.")
    least, most = (_positive(name, each) for each in bounds)
    if least > most:
        raise ValueError(f"{name} must be (least, most), not {bounds!r}.")
    return least, most


def _dtype(dtype: Any) -> str:
    """The name of a NumPy or torch dtype."""
    name = np.dtype(dtype).name if isinstance(dtype, type) else str(dtype).removeprefix("torch.")
    if name not in _DTYPES:
        raise ValueError(f"dtype must be 'uint8', 'uint16' or 'float32', not {dtype!r}.")
    return name


def _names(option: str, columns: Any) -> list[str]:
    if columns is None:
        return []
    names = list(columns) if isinstance(columns, Iterable) and not isinstance(columns, str) else [columns]
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f"{option} must be a column's name or a list of names, not {columns!r}.")
    return sorted(set(names))


def _formats(option: str, columns: Any, formats: Mapping[str, int]) -> dict[str, str]:
    """Each column's format. The first of `formats` is the default."""
    default, names = next(iter(formats)), _names(option, columns)
    stated = {name: columns[name] if isinstance(columns, Mapping) else default for name in names}
    for name, format in stated.items():
        if format not in tuple(formats):
            raise ValueError(f"The format of {option} in {name!r} must be one of {list(formats)}, not {format!r}.")
    return stated


def _pairs(given: Any) -> list[tuple[int, int]]:
    try:
        pairs = [(whole("flip_pairs", left, 0), whole("flip_pairs", right, 0)) for left, right in given]
    except (TypeError, ValueError):
        raise TypeError(f"flip_pairs must be pairs of keypoints' numbers, as in [(1, 2)], not {given!r}.") from None
    if len({point for pair in pairs for point in pair}) < 2 * len(pairs):
        raise ValueError(f"flip_pairs must name each keypoint at most once, not {given!r}.")
    return pairs
