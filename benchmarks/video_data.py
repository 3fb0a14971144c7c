"""A LeRobot folder and a folder of clips. Encoding is slow, so their files are copies of a few."""

from __future__ import annotations

import json
import shutil
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from .workloads import CACHE

FPS, CAMERAS = 30, ("observation.images.top", "observation.images.wrist")
EPISODES, FILES, LENGTH = 2, 20, 100
CLIPS = 128
_CHUNK = "chunk-{chunk_index:03d}/file-{file_index:03d}"


def _film(path: Path, frames: int, height: int, width: int, codec: str, options: dict[str, str], seed: int) -> None:
    """A camera that sways over a photo, with a sensor's noise."""
    import av
    from PIL import Image
    from skimage import data

    rng = np.random.default_rng(seed)
    scene = np.asarray(Image.fromarray((data.coffee, data.astronaut)[seed % 2]()).resize((width + 200, height + 200)))
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, FPS, options, width=width, height=height)
        for number in range(frames):
            top, left = (100 + 99 * np.sin(np.array([0.031, 0.017]) * number + seed)).astype(int)
            pixels = scene[top : top + height, left : left + width] + rng.integers(-4, 5, (height, width, 1), np.int16)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels.clip(0, 255).astype(np.uint8))))
        container.mux(stream.encode())


def _once(name: str, write: Callable[[Path], None]) -> Path:
    folder, unfinished = CACHE / name, CACHE / f"{name}.partial"
    if not folder.exists():
        unfinished.mkdir(parents=True, exist_ok=True)
        # Under root, SVT-AV1 gives its caller's thread real-time priority, which every later case would inherit.
        with ThreadPoolExecutor(1) as apart:
            apart.submit(write, unfinished).result()
        unfinished.rename(folder)
    return folder


def _write_robot(folder: Path) -> None:
    def place(template: str, file: int = 0) -> Path:
        path = folder / template.format(chunk_index=0, file_index=file)
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    episode = np.arange(FILES * EPISODES)
    episodes = {"episode_index": episode, "length": 0 * episode + LENGTH}
    episodes |= {"data/chunk_index": 0 * episode, "data/file_index": 0 * episode}
    for seed, camera in enumerate(CAMERAS):
        first, *copies = (place(f"videos/{camera}/{_CHUNK}.mp4", file) for file in range(FILES))
        _film(first, EPISODES * LENGTH, 480, 640, "libsvtav1", {"g": "2", "crf": "30", "preset": "12"}, seed)
        for copy in copies:
            shutil.copy(first, copy)
        start = episode % EPISODES * LENGTH / FPS
        where = {"chunk_index": 0 * episode, "file_index": episode // EPISODES}
        where |= {"from_timestamp": start, "to_timestamp": start + LENGTH / FPS}
        episodes |= {f"videos/{camera}/{name}": values for name, values in where.items()}
    pq.write_table(pa.table(episodes), place(f"meta/episodes/{_CHUNK}.parquet"))
    pq.write_table(pa.table({"task_index": [0], "task": ["stack the cups"]}), place("meta/tasks.parquet"))
    index = np.arange(len(episode) * LENGTH)
    joints = pa.FixedSizeListArray.from_arrays(np.random.default_rng(0).random(len(index) * 14, np.float32), 14)
    rows = {"action": joints, "observation.state": joints, "timestamp": (index % LENGTH / FPS).astype(np.float32)}
    rows |= {"episode_index": index // LENGTH, "index": index, "task_index": 0 * index}
    pq.write_table(pa.table(rows), place(f"data/{_CHUNK}.parquet"), row_group_size=LENGTH)
    info = {"codebase_version": "v3.0", "fps": FPS, "features": {camera: {"dtype": "video"} for camera in CAMERAS}}
    info |= {"data_path": f"data/{_CHUNK}.parquet", "video_path": f"videos/{{video_key}}/{_CHUNK}.mp4"}
    place("meta/info.json").write_text(json.dumps(info))


def _write_clips(folder: Path) -> None:
    for label in range(2):
        (folder / f"class{label}").mkdir(exist_ok=True)
        first, *copies = (folder / f"class{label}" / f"{number}.mp4" for number in range(CLIPS // 2))
        _film(first, 10 * FPS, 256, 340, "libx264", {}, label)
        for copy in copies:
            shutil.copy(first, copy)


def robot_folder() -> Path:
    """Its videos have LeRobot's default codec, quality and distance between key frames."""
    return _once("robot", _write_robot)


def clip_folder() -> Path:
    """Ten seconds of 340 x 256, as Kinetics is usually stored, with x264's defaults."""
    return _once("video-clips", _write_clips)
