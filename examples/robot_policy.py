"""Train a small policy on a LeRobot data set: from a camera's last two frames to the next eight actions.

    python examples/robot_policy.py [--source FOLDER_OR_URL --camera NAME]

By default it first records a data set of its own, in which an arm steers a spot to the middle of the picture.
"""

import argparse
import json
import tempfile
from pathlib import Path

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from torch import nn

from arrowpipes import ArrowLoader, ArrowReader

CAMERA, FPS, SIDE, HORIZON = "observation.images.top", 10, 32, 8


def record(folder, episodes=60, length=12):
    """In the layout of LeRobot v3, with all episodes in one Parquet file and one video."""
    chunk = "chunk-{chunk_index:03d}/file-{file_index:03d}"

    def place(template):
        path = Path(folder, template.format(chunk_index=0, file_index=0))
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    episode, step = np.divmod(np.arange(episodes * length), length)
    spots = np.random.default_rng(0).uniform(-1, 1, (episodes, 2))[episode] * 0.9 ** step[:, None]
    y, x = np.mgrid[-1.2:1.2:64j, -1.2:1.2:64j]
    with av.open(place(f"videos/{CAMERA}/{chunk}.mp4"), "w") as video:
        stream = video.add_stream("libx264", FPS, {"g": "2"}, width=64, height=64)
        for across, down in spots:
            glow = 255 * np.exp(-20 * ((x - across) ** 2 + (y - down) ** 2))
            video.mux(stream.encode(av.VideoFrame.from_ndarray(glow.astype(np.uint8), "gray")))
        video.mux(stream.encode())

    rows = {"action": list(-spots.astype(np.float32)), "timestamp": (step / FPS).astype(np.float32)}
    rows |= {"frame_index": step, "episode_index": episode, "index": np.arange(len(step)), "task_index": 0 * step}
    pq.write_table(pa.table(rows), place(f"data/{chunk}.parquet"))
    numbers = np.arange(episodes)
    listed = {"episode_index": numbers, "length": [length] * episodes}
    for files in ("data", f"videos/{CAMERA}"):
        listed |= {f"{files}/chunk_index": 0 * numbers, f"{files}/file_index": 0 * numbers}
    listed[f"videos/{CAMERA}/from_timestamp"] = numbers * length / FPS
    listed[f"videos/{CAMERA}/to_timestamp"] = (numbers + 1) * length / FPS
    pq.write_table(pa.table(listed), place(f"meta/episodes/{chunk}.parquet"))
    pq.write_table(pa.table({"task_index": [0], "task": ["centre the spot"]}), place("meta/tasks.parquet"))
    info = {"codebase_version": "v3.0", "fps": FPS, "features": {CAMERA: {"dtype": "video"}}}
    info |= {"data_path": f"data/{chunk}.parquet", "video_path": f"videos/{{video_key}}/{chunk}.mp4"}
    place("meta/info.json").write_text(json.dumps(info))
    return folder


def train(source, camera, epochs):
    def loader(rows):
        rows = rows.arrow_window(offsets={camera: [-1, 0], "action": range(HORIZON)}, by="episode_index")
        return ArrowLoader(rows.arrow_shuffle().arrow_decode(size=(SIDE, SIDE)).arrow_batch(32).arrow_to_tensor())

    # Whole episodes are held out, since neighbouring frames are nearly the same.
    frames = ArrowReader(source, columns=[camera, "action", "episode_index"])
    training, validation = map(loader, frames.arrow_split(0.2, by="episode_index"))
    joints = len(frames.head(1)["action"][0])

    torch.manual_seed(0)
    policy = nn.Sequential(
        nn.Flatten(1, 2),  # two frames of three colours
        nn.Conv2d(6, 16, 4, stride=4),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(16 * (SIDE // 4) ** 2, HORIZON * joints),
        nn.Unflatten(1, (HORIZON, joints)),
    )
    optimizer = torch.optim.Adam(policy.parameters(), 3e-3)

    def errors(batch):
        """Actions beyond an episode's end only repeat its last, and don't count."""
        return (policy(batch[camera] / 255) - batch["action"])[~batch["action_is_pad"]].abs()

    for epoch in range(epochs + 1):
        for batch in training if epoch else ():
            optimizer.zero_grad()
            errors(batch).mean().backward()
            optimizer.step()
        with torch.no_grad():
            print(f"after {epoch} epochs: error {torch.cat(list(map(errors, validation))).mean():.3f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--source", help="a LeRobot folder, or hf://datasets/OWNER/NAME")
    parser.add_argument("--camera", default=CAMERA)
    parser.add_argument("--epochs", type=int, default=5)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        train(args.source or record(folder), args.camera, args.epochs)


if __name__ == "__main__":
    main()
