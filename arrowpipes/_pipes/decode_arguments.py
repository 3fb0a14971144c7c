"""Checks of the arguments of `arrow_decode`. Each lets None pass."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from .._columns.media.resampling import FILTERS
from .._columns.media.videos import LATEST, MOST_FRAMES
from .arguments import column_names, one_of, optional_whole, whole

#: The arguments that a view may have of its own.
_OF_A_VIEW = ("size", "crop", "resize", "flip", "scale", "ratio", "interpolation", "pad", "transform")


def look(given: Mapping[str, Any]) -> dict[str, Any]:
    """The options that say what one result looks like."""
    named_size, transform, pad = given.get("size"), given.get("transform"), given.get("pad")
    if transform is not None and not callable(transform):
        raise TypeError(f"transform must be a function of an array and a random generator, not {transform!r}.")
    if pad is not None and not _is_number(pad):
        raise TypeError(f"pad must be the value to fill with, such as 0, not {pad!r}.")
    interpolation = one_of("interpolation", given.get("interpolation", FILTERS[0]), FILTERS)
    return {
        "size": size(named_size),
        "size_column": named_size if isinstance(named_size, str) else None,
        "crop": choice("crop", given.get("crop"), ("random", "center")),
        "resize": optional_whole("resize", given.get("resize")),
        "flip": probability(given.get("flip")),
        "scale": bounds("scale", given.get("scale")),
        "ratio": bounds("ratio", given.get("ratio")),
        "interpolation": None if interpolation == FILTERS[0] else interpolation,
        "pad": pad,
        "transform": transform,
    }


def views(given: Any) -> dict[str, Mapping[str, Any]]:
    if given is None:
        return {}
    is_sound = isinstance(given, Mapping) and all(
        isinstance(name, str) and isinstance(given[name], Mapping) for name in given
    )
    if not is_sound or not given:
        raise TypeError(f"views must be a dict from each new column's name to a dict of its options, not {given!r}.")
    for name, own in given.items():
        if unknown := [option for option in own if option not in _OF_A_VIEW]:
            raise TypeError(f"The view {name!r} has {unknown[0]!r}, but a view's own options are {_OF_A_VIEW}.")
    return dict(given)


def frames(given: Any) -> int | None:
    count = optional_whole("frames", given)
    if count and count > MOST_FRAMES:
        raise ValueError(f"frames must be at most {MOST_FRAMES:,}, not {given!r}.")
    return count


def times(given: Any) -> list[float] | str | None:
    if given is None or isinstance(given, str):
        return given
    found = list(given) if isinstance(given, Iterable) else []
    if not found or not all(_is_number(time) and 0 <= time < LATEST for time in found):
        raise ValueError(f"times must be a list of seconds from 0 on, or the name of a column, not {given!r}.")
    return list(map(float, found))


def choice(name: str, value: Any, choices: Iterable[str]) -> str | None:
    return None if value is None else one_of(name, value, choices)


def size(given: Any) -> tuple[int, int] | None:
    if given is None or isinstance(given, str):
        return None
    if not isinstance(given, Sequence) or len(given) != 2:
        raise TypeError(f"size must be (height, width) or the name of a column, not {given!r}.")
    return whole("size's height", given[0]), whole("size's width", given[1])


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def positive(name: str, value: Any) -> float | None:
    if value is not None and not (_is_number(value) and 0 < value < math.inf):
        raise ValueError(f"{name} must be a number above 0, not {value!r}.")
    return value and float(value)


def probability(flip: Any) -> float | None:
    if flip is not None and not (_is_number(flip) and 0 <= flip <= 1):
        raise ValueError(f"flip must be a probability from 0 to 1, such as 0.5, not {flip!r}.")
    return flip and float(flip)


def bounds(name: str, given: Any) -> tuple[float, float] | None:
    if given is None:
        return None
    is_pair = isinstance(given, Sequence) and len(given) == 2 and all(map(_is_number, given))
    if not is_pair or not 0 < given[0] <= given[1] < math.inf:
        raise ValueError(f"{name} must be (least, most), both above 0, not {given!r}.")
    return float(given[0]), float(given[1])


def dtype(given: Any) -> Any:
    """The name of a NumPy or torch dtype, or a dict of such."""
    if isinstance(given, Mapping):
        return {name: dtype(each) for name, each in given.items()}
    name = np.dtype(given).name if isinstance(given, type) else str(given).removeprefix("torch.")
    return given and one_of("dtype", name, ("uint8", "uint16", "float32"))


def names(columns: Any) -> list[str]:
    return sorted(column_names(columns)) if columns else []


def formats(option: str, columns: Any, choices: Iterable[str]) -> dict[str, str]:
    """Each column's format. The first choice is the default."""
    if not isinstance(columns, Mapping):
        return dict.fromkeys(names(columns), next(iter(choices)))
    return {name: one_of(f"The format of {option} in {name!r}", columns[name], choices) for name in names(columns)}


def pairs(given: Any) -> list[tuple[int, int]]:
    if given is None:
        return []
    try:
        found = [(whole("flip_pairs", left, 0), whole("flip_pairs", right, 0)) for left, right in given]
    except (TypeError, ValueError):
        raise TypeError(f"flip_pairs must be pairs of keypoints' numbers, as in [(1, 2)], not {given!r}.") from None
    if len({point for pair in found for point in pair}) < 2 * len(found):
        raise ValueError(f"flip_pairs must name each keypoint at most once, not {given!r}.")
    return found
