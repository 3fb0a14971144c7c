"""A column of audio files to float32 samples of (channels, frames) with their rate, or to lists of mono samples."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from ..._arrow.memory import arrow_integers, empty
from . import audio_codecs
from .audio_codecs import Clip
from .draws import CLIP_START
from .nesting import array_field, nest, null_mask
from .options import DecodeOptions
from .work import Refused, Work

_CLIP = pa.struct({"samples": pa.large_list(pa.large_list(pa.float32())), "sample_rate": pa.int32()})


class AudioCodec:
    def __init__(self, options: DecodeOptions, sample_rate: int | None, first_rate: int | None) -> None:
        """`first_rate` is that of the column's first clip, which is the same for all workers and ranks."""
        self._options, self._sample_rate = options, sample_rate
        self.fields = [pa.field("", pa.large_list(pa.float32())) if options.mono else array_field(_CLIP, ())]
        self._first_rate = sample_rate or first_rate
        for module in ("soundfile", "soxr", "av"):  # a missing one is reported now, not as a failure of every file
            audio_codecs.library(module)

    def decode(self, work: Work) -> list[pa.Array]:
        clips = work.map(lambda data, index: self._read(data, work.draws.uniforms(index)))
        shapes = np.array([clip.samples.shape[::-1] if clip else (0, 0) for clip in clips], np.int64).reshape(-1, 2)
        values = arrow_integers(_joined(list(filter(None, clips)), work))
        mask = null_mask(np.array([clip is None for clip in clips], bool))
        if self._options.mono:
            self._check_rates(clips)
            return [nest(values, shapes[:, 1:], mask)]
        rates = np.array([clip.rate if clip else 0 for clip in clips], np.int32)
        children = [nest(values, shapes, mask), arrow_integers(rates)]
        return [pa.StructArray.from_arrays(children, fields=list(_CLIP), mask=mask)]

    def _check_rates(self, clips: Sequence[Clip | None]) -> None:
        for index, clip in enumerate(clips):
            if clip is None:
                continue
            self._first_rate = self._first_rate or clip.rate
            if clip.rate != self._first_rate:
                raise Refused(
                    index,
                    f"it is sampled at {clip.rate} Hz and another clip at {self._first_rate} Hz, and the plain lists "
                    "of mono=True don't tell their rates. Pass sample_rate=",
                )

    def _read(self, data: bytes, draws: Sequence[float]) -> Clip:
        samples, rate = audio_codecs.read(data, partial(self._part, draws))
        if self._options.mono and samples.shape[1] > 1:
            samples = samples @ np.full((samples.shape[1], 1), 1 / samples.shape[1], np.float32)
        samples, rate = Clip(samples, rate).at(self._sample_rate or rate)
        if self._options.duration:
            samples = samples[: _frames_in(self._options.duration, rate)]
        return Clip(samples, rate)

    def _part(self, draws: Sequence[float], frames: int, rate: int) -> tuple[int, int]:
        """The first frame to keep, and enough to give the whole duration after resampling."""
        if not self._options.duration:
            return 0, frames
        final_rate = self._sample_rate or rate
        count = min(frames, math.ceil(_frames_in(self._options.duration, final_rate) * rate / final_rate))
        spare = frames - count
        if self._options.crop == "random":
            return int(draws[CLIP_START] * (spare + 1)), count
        return spare // 2, count


def _frames_in(duration: float, rate: int) -> int:
    return max(1, round(duration * rate))


def _joined(clips: Sequence[Clip], work: Work) -> np.ndarray:
    """Each clip's channels, one after the other."""
    values = empty((sum(clip.samples.size for clip in clips),), np.dtype(np.float32), work.allocate)
    start = 0
    for samples, _ in clips:
        values[start : start + samples.size].reshape(samples.shape[::-1])[:] = samples.T
        start += samples.size
    return values
