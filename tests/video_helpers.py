"""Small videos and LeRobot folders for tests."""

import io
import json
from fractions import Fraction

import av
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

FPS = 30
CAMERAS = ("observation.images.top", "observation.images.wrist")
#: A key frame every ten, and three B-frames between the others.
B_FRAMES = {"x264-params": "keyint=10:min-keyint=10:bframes=3:b-adapt=0:scenecut=0"}


def picture(number, height=32, width=48):
    """A texture that moves, so that each frame depends on its neighbours, under a corner that counts."""
    y, x = np.mgrid[:height, :width]
    pixels = np.dstack([(x + number) * 16 % 256, (y + 2 * number) * 8 % 256, x * y % 256]).astype(np.uint8)
    pixels[:8, :8] = number * 5 % 256
    return pixels


def filmed(frames, codec="libx264", format="mp4", options=B_FRAMES, stamps=None, turn=None, sound=0, **muxer):
    """`frames` is a number or pictures. `stamps` are in 1/FPS s, and `turn` is degrees and a mirror."""
    pictures = list(map(picture, range(frames))) if isinstance(frames, int) else frames
    with av.open(file := io.BytesIO(), "w", format) as container:
        stream = container.add_stream(codec, FPS, dict(options))
        stream.height, stream.width, _ = pictures[0].shape
        stream.codec_context.thread_count = 1
        if turn:
            stream.set_display_rotation(turn[0], hflip=turn[1])
        audio = sound and container.add_stream("aac", 8000, layout="mono")
        for stamp, pixels in zip(stamps or range(len(pictures)), pictures):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts, frame.time_base = stamp, Fraction(1, FPS)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
        if audio:
            samples = av.AudioFrame.from_ndarray(np.zeros((1, sound * 8000), np.float32), "fltp", "mono")
            samples.rate, samples.pts = 8000, 0
            container.mux([*audio.encode(samples), *audio.encode()])
    return file.getvalue()


def remuxed(data, format, options):
    """The same frames in another container."""
    whole = io.BytesIO()
    with av.open(io.BytesIO(data)) as source, av.open(whole, "w", format, options) as file:
        stream = file.add_stream_from_template(source.streams.video[0])
        for packet in source.demux():
            if packet.size:
                packet.stream = stream
                file.mux(packet)
    return whole.getvalue()


def in_sequence(data):
    """Every frame as FFmpeg decodes it from the start, in (channels, height, width), and its time from the first."""
    with av.open(io.BytesIO(data)) as container:
        container.streams.video[0].thread_count = 1
        frames = list(container.decode(video=0))
    pixels = np.array([frame.to_ndarray(format="rgb24", threads=1).transpose(2, 0, 1) for frame in frames])
    return pixels, np.array([frame.time - frames[0].time for frame in frames])


def write_robot(folder, lengths=(13, 9, 17, 11), first=0, version="v3.0"):
    """Two episodes share each file in v3. It gives each camera's frames, by the rows' `index` less `first`."""
    is_v3 = version == "v3.0"
    chunk = "chunk-{chunk_index:03d}/file-{file_index:03d}"
    info = {"codebase_version": version, "fps": FPS, "chunks_size": 1000, "total_frames": sum(lengths)}
    info["features"] = {"action": {"dtype": "float32"}} | {camera: {"dtype": "video"} for camera in CAMERAS}
    info["data_path"], info["video_path"] = f"data/{chunk}.parquet", f"videos/{{video_key}}/{chunk}.mp4"
    if not is_v3:
        info["data_path"] = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"
        info["video_path"] = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"

    def place(template, file, **values):
        path = folder / template.format(chunk_index=0, episode_chunk=0, file_index=file, episode_index=file, **values)
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    episode = np.repeat(np.arange(len(lengths)), lengths)
    starts = np.cumsum([0, *lengths])
    index = np.arange(len(episode))
    rows = {"action": pa.array([[first + at, -at] for at in index.tolist()], pa.list_(pa.float32(), 2))}
    rows["timestamp"] = ((index - starts[episode]) / FPS).astype(np.float32)
    rows |= {"frame_index": index - starts[episode], "episode_index": episode, "index": first + index}
    table = pa.table({**rows, "task_index": episode % 2})
    frames, episodes = {camera: [] for camera in CAMERAS}, []
    for file, numbers in enumerate(np.arange(len(lengths)).reshape(-1, 2 if is_v3 else 1).tolist()):
        start, stop = starts[numbers[0]], starts[numbers[-1] + 1]
        pq.write_table(table[start:stop], place(info["data_path"], file), row_group_size=8)
        for shift, camera in enumerate(CAMERAS):
            data = filmed([picture(first + at + 7 * shift) for at in range(start, stop)])
            place(info["video_path"], file, video_key=camera).write_bytes(data)
            frames[camera].extend(in_sequence(data)[0])
        for number in numbers:
            row = {"episode_index": number, "length": lengths[number], "data/chunk_index": 0, "data/file_index": file}
            for camera in CAMERAS:
                since, until = (starts[number : number + 2] - start) / FPS
                where = {"chunk_index": 0, "file_index": file, "from_timestamp": since, "to_timestamp": until}
                row |= {f"videos/{camera}/{name}": value for name, value in where.items()}
            episodes.append(row)
    place("meta/info.json", 0).write_text(json.dumps(info))
    tasks = [f"push {first}", f"lift {first}"]
    if is_v3:
        pq.write_table(pa.Table.from_pylist(episodes), place(f"meta/episodes/{chunk}.parquet", 0))
        pd.DataFrame({"task_index": [0, 1]}, index=tasks).to_parquet(folder / "meta/tasks.parquet")
    else:
        (folder / "meta/episodes.jsonl").write_text("\n".join(map(json.dumps, episodes)))
        lines = [json.dumps({"task_index": number, "task": task}) for number, task in enumerate(tasks)]
        (folder / "meta/tasks.jsonl").write_text("\n".join(lines))
    (folder / "README.md").write_text("---\nconfigs:\n- config_name: default\n  data_files: data/*/*.parquet\n---\n")
    return {camera: np.array(each) for camera, each in frames.items()}
