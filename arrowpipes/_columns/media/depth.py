"""LeRobot's depth cameras, whose videos hold a code of 12 bits for each pixel."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from .files import is_frame

#: A frame's field `depth`. The codes are spread evenly between two distances in metres, or else the logarithms of
#: those plus `shift` are. Each row has its own, since the robots of a mix may differ.
SCALE = pa.struct({"depth_min": pa.float64(), "depth_max": pa.float64(), "shift": pa.float64(), "use_log": pa.bool_()})
#: FFmpeg's name for the codes.
CODES = "gray12le"


def is_depth(type: pa.DataType) -> bool:
    return is_frame(type) and "depth" in type.names


def millimetres(codes: np.ndarray, scale: Mapping[str, Any] | None) -> np.ndarray:
    """Whole ones, as LeRobot gives them."""
    if scale is None:
        raise ValueError("its column is of depth, but the row is of an ordinary camera. Give the two other names")
    return _by_code(**scale).take(codes, mode="clip")


@functools.lru_cache(16)
def _by_code(depth_min: float, depth_max: float, shift: float, use_log: bool) -> np.ndarray:
    metres = np.linspace(depth_min, depth_max, 4096)
    if use_log:
        metres = np.geomspace(depth_min + shift, depth_max + shift, 4096) - shift
    return np.rint(1000 * metres).astype(np.float32)
