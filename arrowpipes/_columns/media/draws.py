"""A row's random numbers, as a pure function of its key. All files of a row get the same."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..._plan.seeds import generator, scramble

#: How often a random crop is drawn before the middle is taken instead.
ATTEMPTS = 10
# Where each use finds its number among a row's. A resumed run must draw the same, so new uses go last.
FLIP, TOP, LEFT, CLIP_START, AREAS = range(5)
RATIOS = AREAS + ATTEMPTS
_COUNT = RATIOS + ATTEMPTS


class Draws:
    def __init__(self, keys: np.ndarray | None) -> None:
        """`keys` has a uint64 for each file, or is None if nothing is random."""
        self._keys = keys
        self._uniforms: list[list[float]] = []
        if keys is not None:
            bits = scramble(keys[:, None] + np.arange(_COUNT, dtype=np.uint64), ("draws",))
            self._uniforms = ((bits >> np.uint64(11)) * 2.0**-53).tolist()

    def for_view(self, name: str) -> Draws:
        return Draws(None if self._keys is None else scramble(self._keys, ("view", name)))

    def uniforms(self, index: int) -> Sequence[float]:
        """Numbers in [0, 1)."""
        return self._uniforms[index] if self._uniforms else ()

    def generator(self, index: int) -> np.random.Generator:
        assert self._keys is not None
        return generator(("transform", int(self._keys[index])))
