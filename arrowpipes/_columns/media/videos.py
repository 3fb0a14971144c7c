"""A column of videos to clips of (frames, channels, height, width), or to single frames."""

from __future__ import annotations

import math
import os
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import groupby
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from ..._arrow.features import ColumnPath
from ..._arrow.rows import Rows
from ..._util import budgets
from ..._util.memory_cache import MemoryCache
from .arrays import Arrays
from .depth import is_depth, millimetres
from .draws import CLIP_START
from .files import is_frame
from .geometry import TURNS
from .image_codecs import CHANNELS
from .leaves import Leaves, depth_of, leaf_at, shown
from .options import DecodeOptions
from .rendering import Renderer, Stored
from .row_options import check_numbers
from .video_files import Video, library
from .work import Refused, Work


class Find(Protocol):
    """Finds the files that values name."""

    def file(self, path: str) -> Any:
        """That of a store. It raises PermissionError for a URL that is not to be fetched."""

    def shown(self, path: str) -> str:
        """Without credentials."""


#: A clip's last frame is taken at least so many seconds before the video ends.
_SLACK = 1e-3
#: Seconds that no video lasts.
LATEST = 1e9
MOST_FRAMES = 1 << 20
MOST_OPEN = 64
#: By file, a container that no thread is using.
_open = MemoryCache(MOST_OPEN)


class VideoCodec:
    def __init__(
        self, options: DecodeOptions, views: list[Renderer], schema: pa.Schema, path: ColumnPath, find: Find
    ) -> None:
        for module in ("av", "PIL"):  # a missing one is reported now, not as a failure of every file
            library(module)
        self._options, self._views, self._find = options, views, find
        self._mode = options.mode or "RGB"
        if self._mode not in ("RGB", "L"):
            raise ValueError(f'Column {shown(path)!r} is video, whose mode is "RGB" or "L", not {self._mode!r}.')
        if is_depth(leaf_at(schema, path)):
            self._mode = "depth"
        self._has_frames = is_frame(leaf_at(schema, path))
        #: Whether the rows say which frames to take. Many then tend to share a file.
        self._rows_have_times = self._has_frames or isinstance(options.times, str)
        #: The length of the first axis, or 0 if it varies. Single frames have none.
        self._frames: tuple[int, ...] = ()
        if not self._has_frames:
            self._frames = _first_axis(options, schema, shown(path))
        for view in views:
            _check_bytes((*self._frames, CHANNELS[view.mode or "RGB"], *(view.options.size or (0,))))
        self._types = [view.array_type(*self._frames) for view in views]
        self.fields = [type.field for type in self._types]

    def times_in(self, rows: Rows, leaves: Leaves) -> list[Any]:
        if self._has_frames:
            return leaves.values.field("timestamp").to_pylist()
        if not isinstance(self._options.times, str):
            return []
        times = rows.named(self._options.times).to_pylist()
        return [times[row] for row in leaves.rows]

    def scales_in(self, leaves: Leaves) -> list[Any]:
        return leaves.values.field("depth").to_pylist() if self._mode == "depth" else []

    def decode(self, work: Work) -> list[pa.Array]:
        """The values that name one file are decoded together, in the order of their times."""
        columns = [Arrays(type, work) for type in self._types]
        filled = [False] * len(work.files)
        places = {index: _place(work, index) for index, file in enumerate(work.files) if file is not None}
        order = sorted(places, key=places.__getitem__)

        def attempt(indices: list[int]) -> None:
            file = work.files[indices[0]]
            try:
                with self._opened(file, indices[0]) as video:
                    self._decode_together(video, indices, work, columns)
            except (ValueError, FileNotFoundError, library("av").FFmpegError) as error:
                if len(indices) > 1:  # it may be the fault of only one
                    for index in indices:
                        attempt([index])
                    return
                reason = getattr(error, "strerror", None) or str(error)
                if isinstance(file, str):
                    reason = f"{self._find.shown(file)}: {reason}"
                work.failures.append((indices[0], reason))
            else:
                for index in indices:
                    filled[index] = True

        def decode_part(start: int, stop: int) -> None:
            for _, indices in groupby(order[start:stop], lambda index: places[index][:2]):
                attempt(list(indices))

        work.spread(decode_part, len(order))
        work.failures.sort()
        return [column.column(filled) for column in columns]

    def _decode_together(self, video: Video, indices: list[int], work: Work, columns: list[Arrays]) -> None:
        times = {index: self._times(video, index, work) for index in indices}
        requests = sorted((time, index, slot) for index in indices for slot, time in enumerate(times[index]))
        for (_, index, slot), pixels in zip(requests, video.frames_at([time for time, _, _ in requests])):
            turn = TURNS[video.orientation]
            if work.scales:
                pixels = turn.upright(millimetres(pixels, work.scales[index]))
                turn = TURNS[1]
            height, width = pixels.shape[1::-1] if turn.swaps else pixels.shape[:2]
            for view, column in zip(self._views, columns):
                room = partial(_frame_of, column, index, len(times[index]), slot)
                cut = view.cut(height, width, video.orientation, index, work)
                view.draw(Stored(pixels, turn), cut, index, work, room if self._frames else partial(column.room, index))

    @contextmanager
    def _opened(self, value: Any, index: int) -> Iterator[Video]:
        """No other thread has it meanwhile. After an error it is not used again."""
        try:
            file = self._find.file(value) if isinstance(value, str) else value
        except PermissionError as error:
            raise Refused(index, str(error)) from None
        options = self._mode, self._options.max_pixels
        if isinstance(file, bytes) or not self._rows_have_times:
            yield Video(file, *options)
            return
        # A fork must not use its copies, which share their places in the files with the parent's.
        key = os.getpid(), file.identity, file.size, file.stamp, file.inode, options
        idle = _open.get(key, lambda: deque([Video(file, *options)], 1), _held_bytes)
        try:
            video = idle.pop()
        except IndexError:
            video = Video(file, *options)
        yield video
        idle.append(video)

    def _times(self, video: Video, index: int, work: Work) -> list[float]:
        if self._rows_have_times:
            times = work.times[index] if self._frames else [work.times[index]]
            if not times or None in times or not all(abs(time) < LATEST for time in times):
                raise ValueError(f"it has no frame at the time {work.times[index]}")
            return times
        return self._options.times or self._clip(video.duration, index, work)  # type: ignore[return-value]

    def _clip(self, duration: float, index: int, work: Work) -> list[float]:
        frames, fps = self._options.frames, self._options.fps
        crop = self._views[0].options.crop
        share = work.draws.uniforms(index)[CLIP_START] if crop == "random" else 0.5
        if not fps:  # one from each of equal parts
            assert frames
            return [min((part + share) * duration / frames, duration - _SLACK) for part in range(frames)]
        if not frames:
            frames = max(1, math.ceil((duration - _SLACK) * fps))
            if frames > MOST_FRAMES:
                raise ValueError(f"its {frames:,} frames exceed the limit of {MOST_FRAMES:,} a clip; lower fps=")
            return (np.arange(frames) / fps).tolist()
        if (frames - 1) / fps > duration - _SLACK:
            raise ValueError(f"it ends at {duration:g} s, too soon for frames={frames} at fps={fps:g}")
        start = share * max(0, duration - frames / fps) if crop else 0
        return [start + frame / fps for frame in range(frames)]


def _first_axis(options: DecodeOptions, schema: pa.Schema, column: str) -> tuple[int, ...]:
    if not options.given("video"):
        raise ValueError(f"Column {column!r} is video. Say which frames to take, with frames=, fps= or times=.")
    if not isinstance(options.times, str):
        return (options.frames or len(options.times or ()),)
    check_numbers(schema, "times", options.times, _is_number, depths=[0, 1])
    return (0,) * depth_of(schema.field(options.times).type)


def _held_bytes(idle: deque[Video]) -> int:
    return idle[0].held_bytes


def _is_number(type: pa.DataType) -> bool:
    return pa.types.is_floating(type) or pa.types.is_integer(type)


def _place(work: Work, index: int) -> tuple[str, int, float]:
    """For sorting. Values that hold their own bytes share nothing."""
    file = work.files[index]
    if not isinstance(file, str):
        return "", index, 0
    time = work.times[index] if work.times else 0
    return file, 0, time if isinstance(time, float) else 0


def _frame_of(column: Arrays, index: int, frames: int, slot: int, shape: tuple[int, ...]) -> np.ndarray:
    _check_bytes((frames, *shape))
    return column.room(index, (frames, *shape))[slot]


def _check_bytes(shape: tuple[int, ...]) -> None:
    if math.prod(shape) > budgets.LARGEST_ROW:
        raise ValueError(f"A clip of {shape} exceeds the limit of 1 GiB. Take fewer frames, or pass a smaller size=.")
