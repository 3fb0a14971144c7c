"""Moving boxes and keypoints as their image was cropped, resized and flipped.

Coordinates are in pixels, from 0 at the image's left edge to its width at the right. A format that ends in "n" has
fractions of the width and the height instead.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from .geometry import TURNS, Cut
from .leaves import Leaves
from .work import Refused

#: Each format's count of numbers.
BOX_FORMATS = {"xyxy": 4, "xywh": 4, "cxcywh": 4, "xyxyn": 4, "xywhn": 4, "cxcywhn": 4}
KEYPOINT_FORMATS = {"xy": 2, "xyv": 3, "xyn": 2, "xyvn": 3}
#: A fraction may lie a little outside the image. Beyond this, it is a number of pixels.
_MOST_FRACTION = 2
#: In a smaller image, an object may well lie within the first pixel.
_LEAST_PIXELS = 8


class BadAnnotation(Refused):
    heading = "Cannot move"


class _Motion(NamedTuple):
    """What was done to the image of each item, as arrays of (items, 2) for x and y. NaN where there is no image."""

    #: The size of the upright image, and of the result.
    extent: np.ndarray
    size: np.ndarray
    origin: np.ndarray
    zoom: np.ndarray
    #: The axes that were reversed to bring the image upright, after those of the `swapped` ones were swapped.
    reversed: np.ndarray
    swapped: np.ndarray
    flipped: np.ndarray

    @classmethod
    def of(cls, cuts: Sequence[Cut | None], rows: np.ndarray) -> _Motion:
        table = np.full((len(cuts), 12), np.nan)
        for row, cut in enumerate(cuts):
            if cut:
                x, y, turn = cut.columns, cut.rows, TURNS[cut.orientation]
                table[row, :8] = cut.width, cut.height, x.length, y.length, x.start, y.start, x.zoom, y.zoom
                table[row, 8:] = turn.reverses_columns, turn.reverses_rows, turn.swaps, cut.flipped
        extent, size, origin, zoom, reversed, flags = np.split(table[rows], 6, axis=1)
        return cls(extent, size, origin, zoom, reversed == 1, flags[:, 0] == 1, flags[:, 1] == 1)

    def across(self, pairs: np.ndarray) -> np.ndarray:
        """With x and y swapped where the image's axes were."""
        return np.where(self.swapped[:, None], pairs[:, ::-1], pairs)


@dataclass(frozen=True)
class Follower:
    format: str
    dtype: np.dtype
    #: "stored" if the numbers are those of the pixels before an EXIF turn, "upright" if after, None if not stated.
    annotated: str | None
    #: The keypoints of an object that trade places in a flip, such as the left and the right eye.
    pairs: Sequence[tuple[int, int]] = ()

    @property
    def in_fractions(self) -> bool:
        return self.format.endswith("n")

    def follow(self, leaves: Leaves, cuts: Sequence[Cut | None]) -> pa.Array:
        """The leaves' numbers, moved by the cut of their row. They become null where the row has no image."""
        format = self.format.removesuffix("n")
        width = (BOX_FORMATS | KEYPOINT_FORMATS)[format]
        innermost = leaves.lengths[-1]
        if (odd := np.flatnonzero(innermost % width)).size:
            row = leaves.rows[innermost[: odd[0]].sum()]
            raise BadAnnotation(row, f"it has a list of {innermost[odd[0]]} numbers, but {self.format!r} takes {width}")
        items = np.array(leaves.values.cast(pa.float64(), safe=False)).reshape(-1, width)  # nulls become NaN
        rows = leaves.rows[::width]
        motion = _Motion.of(cuts, rows)
        self._check(items, rows, motion)
        unit = motion.size if self.in_fractions else 1
        if format in BOX_FORMATS:
            first, second = (self._moved(each, motion).clip(0, motion.size) / unit for each in _corners(items, format))
            items = _boxes(np.minimum(first, second), np.maximum(first, second), format)
        else:
            points = self._moved(items[:, :2], motion)
            if format == "xyv":  # COCO writes a point that isn't there as 0, 0, 0
                absent = (items[:, 2] == 0) | ((points < 0) | (points > motion.size)).any(axis=1)
                points[absent] = items[absent, 2] = 0
            items[:, :2] = points / unit
            if self.pairs:
                items = items[self._mirrored_order(leaves, width, motion.flipped)]
        items[np.isnan(motion.size[:, 0])] = np.nan
        return pa.array(items.reshape(-1).astype(self.dtype), from_pandas=True)  # and NaN null

    def _moved(self, points: np.ndarray, motion: _Motion) -> np.ndarray:
        """In pixels of the result."""
        if self.annotated == "stored":
            points = motion.across(points)
        if self.in_fractions:
            points = points * motion.extent
        if self.annotated == "stored":
            points = np.where(motion.reversed, motion.extent - points, points)
        points = (points - motion.origin) * motion.zoom
        points[motion.flipped, 0] = (motion.size - points)[motion.flipped, 0]
        return points

    def _check(self, items: np.ndarray, rows: np.ndarray, motion: _Motion) -> None:
        """Raises where the numbers can't be of the stated format."""

        def refuse(wrong: Any, reason: str) -> None:
            if wrong.any():
                raise BadAnnotation(rows[wrong.argmax()], f"{items[wrong.argmax()].round(4).tolist()} {reason}")

        def in_any_of_its_row(found: Any) -> np.ndarray:
            return np.isin(rows, rows[found])

        is_box = self.format in BOX_FORMATS
        numbers = items if is_box else items[:, :2]
        is_large = (numbers > _MOST_FRACTION).any(axis=1)
        if self.in_fractions:
            refuse(is_large, f"are pixels, but {self.format!r} takes fractions. State the format {self.format[:-1]!r}")
        else:
            is_fraction = ((numbers > 0) & (numbers < 1)).all(axis=1) & (motion.extent.max(axis=1) >= _LEAST_PIXELS)
            refuse(
                is_fraction & ~in_any_of_its_row(is_large),
                f"are fractions of the image's size, but {self.format!r} takes pixels. State a format that ends in "
                f"'n', such as {'cxcywhn' if is_box else self.format + 'n'!r} for YOLO's",
            )
        if self.format.startswith("xyxy"):
            refuse(
                (items[:, 2:] < items[:, :2]).any(axis=1),
                f"ends before it begins, as a box of the format {self.format!r}. State the column's format, as in "
                "boxes={'name': 'xywh'} for COCO's",
            )
        if self.annotated is None and not self.in_fractions:
            far = _corners(items, self.format)[1] if is_box else numbers
            fits_upright = (far <= motion.extent + 1).all(axis=1)
            fits_stored = (far <= motion.across(motion.extent)).all(axis=1)
            refuse(
                fits_stored & ~fits_upright,
                "lies outside the image once that is turned by its EXIF orientation. Pass annotated='stored' if it was "
                "drawn before the turn, or annotated='upright'",
            )

    def _mirrored_order(self, leaves: Leaves, width: int, flipped: np.ndarray) -> np.ndarray:
        """An object's points are one flat list, or a list of points."""
        counts = leaves.lengths[-1] // width
        if len(leaves.lengths) > 1 and (counts <= 1).all():
            before = np.concatenate([[0], np.cumsum(counts)])
            counts = np.diff(before[np.cumsum(leaves.lengths[-2])], prepend=0)
        counts = counts[counts > 0]
        firsts = np.cumsum(counts) - counts
        highest = max(map(max, self.pairs))
        if (short := np.flatnonzero(counts <= highest)).size:
            row = leaves.rows[firsts[short[0]] * width]
            raise BadAnnotation(row, f"it has an object of {counts[short[0]]} points, but flip_pairs names {highest}")
        order, firsts = np.arange(len(flipped)), firsts[flipped[firsts]]
        for left, right in self.pairs:
            order[firsts + left], order[firsts + right] = firsts + right, firsts + left
        return order


def _corners(boxes: np.ndarray, format: str) -> tuple[np.ndarray, np.ndarray]:
    first, second = boxes[:, :2], boxes[:, 2:]
    if format == "cxcywh":
        return first - second / 2, first + second / 2
    return first, first + second if format == "xywh" else second


def _boxes(low: np.ndarray, high: np.ndarray, format: str) -> np.ndarray:
    if format == "cxcywh":
        return np.hstack([(low + high) / 2, high - low])
    return np.hstack([low, high - low if format == "xywh" else high])
