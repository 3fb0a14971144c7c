"""Shuffled frames of videos are resized to 224 x 224, in a new process, with finding the files and starting workers.
Robot: a LeRobot folder of 4,000 rows with two 640 x 480 cameras in AV1; 384 rows are read, each with two frames of both
cameras and 16 actions. Clips: 16 frames at 7.5 a second, from a random place in each of 128 H.264 files.
The map-style data sets use PyAV. They seek once for a sample's frames and let FFmpeg convert and resize in one step,
and the robot's keeps its containers open.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from torch.utils.data import DataLoader, Dataset, RandomSampler

from ..measuring import warm
from ..model import SPEED, Case, Comparison, Suite, Target
from ..video_data import CAMERAS, CLIPS, EPISODES, FPS, LENGTH, clip_folder, robot_folder
from .crops import SIDE, first_epoch

ROBOT_ROWS, FRAMES, STRIDE = 384, 16, 4


class _Film:
    def __init__(self, path: Path) -> None:
        import av

        self.container = av.open(path)
        self.stream = self.container.streams.video[0]
        self.stream.thread_count = 1  # the workers use all cores
        self._converter = av.video.reformatter.VideoReformatter()

    def frames(self, numbers: list[int]) -> np.ndarray:
        self.container.seek(round(numbers[0] / FPS / self.stream.time_base), stream=self.stream)
        found = {}
        for frame in self.container.decode(self.stream):
            if (number := round(frame.time * FPS)) in numbers:
                found[number] = self._converter.reformat(frame, SIDE, SIDE, "rgb24", threads=1).to_ndarray()
            if number == numbers[-1]:
                break
        return np.stack([found[number] for number in numbers]).transpose(0, 3, 1, 2)


class _Robot(Dataset):
    def __init__(self) -> None:
        self._folder, self._film = robot_folder(), cache(_Film)
        table = pq.ParquetFile(self._folder / "data/chunk-000/file-000.parquet").read()
        self._actions, self._states = (np.float32(table[name].to_pylist()) for name in ("action", "observation.state"))

    def __len__(self) -> int:
        return len(self._actions)

    def __getitem__(self, index: int) -> dict:
        first = index - index % LENGTH
        file, start = divmod(first, EPISODES * LENGTH)
        numbers = [start + max(index - first + offset, 0) for offset in (-1, 0)]
        paths = {camera: self._folder / f"videos/{camera}/chunk-000/file-{file:03}.mp4" for camera in CAMERAS}
        sample = {camera: self._film(path).frames(numbers) for camera, path in paths.items()}
        actions = self._actions[np.minimum(index + np.arange(16), first + LENGTH - 1)]
        return {**sample, "action": actions, "observation.state": self._states[index]}


class _Clips(Dataset):
    def __init__(self) -> None:
        self._paths = sorted(clip_folder().glob("*/*"))

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, index: int) -> dict:
        film = _Film(self._paths[index])
        start = np.random.default_rng(index).integers(film.stream.frames - FRAMES * STRIDE + 1)
        with film.container:
            return {"video": film.frames(list(range(start, start + FRAMES * STRIDE, STRIDE))), "label": index % 2}


def robot(by: str, workers: int) -> dict:
    import av  # noqa: F401 (before the clock starts)

    from arrowpipes import ArrowLoader, ArrowReader

    def loader() -> Iterable[dict]:
        if by == "map-style":
            rows = _Robot()
            return DataLoader(rows, 32, sampler=RandomSampler(rows, num_samples=ROBOT_ROWS), num_workers=workers)
        offsets = {**dict.fromkeys(CAMERAS, (-1, 0)), "action": range(16)}
        rows = ArrowReader(robot_folder()).arrow_window(offsets=offsets, by="episode_index")
        frames = rows.arrow_shuffle().arrow_head(ROBOT_ROWS).arrow_decode(size=(SIDE, SIDE))
        return ArrowLoader(frames.arrow_batch(32).arrow_to_tensor(), num_workers=workers)

    warm(robot_folder().rglob("*.mp4"))
    return first_epoch(loader, ROBOT_ROWS)


def clips(by: str, workers: int) -> dict:
    import av  # noqa: F401 (before the clock starts)

    from arrowpipes import ArrowLoader, ArrowReader

    def loader() -> Iterable[dict]:
        if by == "map-style":
            return DataLoader(_Clips(), 8, shuffle=True, num_workers=workers)
        whole = {"size": (SIDE, SIDE), "crop": "random", "scale": (1, 1), "ratio": (340 / 256,) * 2}
        rows = ArrowReader(clip_folder()).arrow_shuffle().arrow_decode(frames=FRAMES, fps=FPS / STRIDE, **whole)
        return ArrowLoader(rows.arrow_batch(8).arrow_to_tensor(), num_workers=workers)

    warm(clip_folder().glob("*/*"))
    return first_epoch(loader, CLIPS)


def _comparison(measure: Callable[..., dict], at_least: float, prepare: Callable[[], Path]) -> Comparison:
    sides = [("arrowpipes", 0), ("arrowpipes", 2), ("map-style", 2), ("map-style", 3)]
    cases = {f"{by}:{workers}": Case(measure, {"by": by, "workers": workers}, repeated=True) for by, workers in sides}
    labels = tuple(cases)
    return Comparison(measure.__name__, cases, [Target(labels[:2], labels[2:], at_least)], prepare)


SUITE = Suite(
    "video", "Video", __doc__, SPEED, [_comparison(robot, 1.3, robot_folder), _comparison(clips, 1, clip_folder)]
)
