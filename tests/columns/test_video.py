"""Frames of videos, against what FFmpeg decodes in sequence."""

import io
import os
import re
import tarfile
from concurrent.futures import ThreadPoolExecutor

import av
import numpy as np
import pyarrow as pa
import pytest
from PIL import Image
from servers import HttpServer
from video_helpers import B_FRAMES, FPS, filmed, in_sequence, picture, remuxed

from arrowpipes import ArrowLoader, ArrowReader
from arrowpipes._arrow.features import with_features
from arrowpipes._columns.media import videos

UNEVEN = np.cumsum(np.random.default_rng(0).choice([1, 1, 2, 5, 40], 45)).tolist()
OPEN_GOP = {"x264-params": B_FRAMES["x264-params"] + ":open-gop=1"}
KINDS = {
    "b-frames": {},
    "one key frame": {"options": {}},
    "open groups": {"options": OPEN_GOP},
    "variable rate": {"stamps": UNEVEN},
    "late start": {"stamps": range(100, 145)},
    "start cut by an edit list": {"stamps": range(-4, 41)},
    "longer sound": {"sound": 4},
    "matroska": {"format": "matroska", "options": OPEN_GOP, "sound": 4},
    "matroska, variable and late": {"format": "matroska", "stamps": [90 + stamp for stamp in UNEVEN]},
    "hevc": {"codec": "libx265", "options": {"x265-params": "keyint=10:log-level=none:pools=none"}},
    "av1": {"codec": "libsvtav1", "options": {"g": "2", "preset": "12"}},
    "vp9": {"codec": "libvpx-vp9", "format": "webm", "options": {"g": "10", "deadline": "realtime"}},
}


@pytest.fixture(scope="module")
def film():
    data = filmed(60)
    return data, in_sequence(data)[0]


def clips(values, others=None, **options):
    pipe = ArrowReader(pa.table({"x": values, **(others or {})})).arrow_decode({"x": "video"}, **options)
    return [row["x"].numpy() for row in pipe.arrow_to_tensor()]


def numbers_of(clip, frames):
    return [next(number for number, each in enumerate(frames) if np.array_equal(each, frame)) for frame in clip]


@pytest.mark.parametrize("kind", KINDS)
def test_frames_are_those_of_decoding_in_sequence(kind, tmp_path):
    with ThreadPoolExecutor(1) as apart:  # Under root, SVT-AV1 gives its caller's thread real-time priority for good.
        data = apart.submit(filmed, [picture(number, 64, 64) for number in range(45)], **KINDS[kind]).result()
    frames, times = in_sequence(data)
    (path := tmp_path / "video").write_bytes(data)
    assert np.array_equal(clips([data], times=times)[0], frames)
    between = (times[:-1] + times[1:]) / 2
    assert np.array_equal(clips([data], times=between[::-7])[0], frames[:-1][::-7])
    # One by one and out of order, in a container that stays open.
    order = np.random.default_rng(0).permutation(len(times))
    pointers = ArrowReader(pa.table({"x": [{"video": str(path), "timestamp": time} for time in times]}))
    singles = pointers.arrow_decode().arrow_to_tensor().as_map_dataset()
    assert all(np.array_equal(singles[number]["x"], frames[number]) for number in order.tolist())
    whole = clips([data], fps=FPS)[0]
    assert np.array_equal(whole[[0, -1]], frames[[0, -1]])
    with pytest.raises(ValueError, match=r"row 0: it has no frame at .* since it ends at"):
        clips([data], times=[0, times[-1] + 1.4])


@pytest.mark.parametrize(("codec", "options"), [("mpeg4", {"bf": "2"}), ("libx264", B_FRAMES)])
def test_avi_files_which_store_no_times(codec, options):
    data = filmed(25, codec, "avi", options)
    frames, _ = in_sequence(data)
    assert len(frames) == 25
    assert np.array_equal(clips([data], fps=FPS)[0], frames)
    assert np.array_equal(clips([data], times=[20 / FPS, 3 / FPS])[0], frames[[20, 3]])


@pytest.mark.skipif(not hasattr(av.VideoStream, "set_display_rotation"), reason="this PyAV can't write a rotation")
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("mirrored", [False, True])
def test_frames_come_upright(degrees, mirrored):
    """PyAV defines the turn as counter-clockwise, with the mirror after it."""
    data = filmed(3, turn=(degrees, mirrored))
    upright = np.rot90(in_sequence(data)[0], degrees // 90, (2, 3))[..., :: -1 if mirrored else 1]
    assert np.array_equal(clips([data], frames=3)[0], upright)
    small = Image.fromarray(upright[0].transpose(1, 2, 0)).resize((10, 20), Image.Resampling.BILINEAR)
    assert np.abs(clips([data], frames=3, size=(20, 10))[0][0].transpose(1, 2, 0).astype(int) - small).max() <= 1


def test_which_frames_make_a_clip(film):
    data, frames = film

    def numbers(**options):
        return numbers_of(clips([data], **options)[0], frames)

    assert numbers(frames=4) == [7, 22, 37, 52]
    assert numbers(frames=120) == np.arange(60).repeat(2).tolist()
    assert numbers(frames=4, fps=10) == [0, 3, 6, 9]
    assert numbers(frames=4, fps=10, crop="center") == [24, 27, 30, 33]
    assert numbers(fps=2) == [0, 15, 30, 45]
    drawn = np.array([numbers_of(clip, frames) for clip in clips([data] * 40, frames=4, fps=10, crop="random")])
    assert (np.diff(drawn) == 3).all() and drawn.min() < 6 and drawn.max() > 51 and len(set(drawn[:, 0])) > 15
    assert clips([data], frames=2, mode="L")[0].shape == (2, 1, 32, 48)
    with pytest.raises(ValueError, match="row 0: it ends at 2 s, too soon for frames=5 at fps=2"):
        clips([data], frames=5, fps=2)


def test_times_may_come_from_a_column(film):
    data, frames = film
    lists = clips([data] * 2, {"at": [[1.0, 0.1], [0.5]]}, times="at")
    assert [numbers_of(clip, frames) for clip in lists] == [[30, 3], [15]]
    assert numbers_of(clips([data] * 2, {"at": [1, 0]}, times="at"), frames) == [30, 0]
    for bad in (None, float("nan"), -1.0, 1e300):
        with pytest.raises(ValueError, match="row 1: it has no frame at"):
            clips([data] * 2, {"at": [1.0, bad]}, times="at")


def test_one_crop_and_flip_serves_a_clip_and_is_drawn_as_an_images(film, both_ways):
    data, frames = film
    stills = []
    for frame in frames[[0, 30]]:
        Image.fromarray(frame.transpose(1, 2, 0)).save(file := io.BytesIO(), "PNG")
        stills.append(file.getvalue())
    rows = ArrowReader(pa.table({"clip": [data] * 8, "stills": [stills] * 8}))
    pipe = rows.arrow_decode(["clip", "stills"], times=[0, 1], size=(9, 11), mode="RGB", crop="random", flip=0.5)
    batch = pipe.arrow_batch(8).arrow_to_tensor().peek()
    assert batch["clip"].shape == (8, 2, 3, 9, 11) and batch["clip"].equal(batch["stills"])
    assert len(batch["clip"].unique(dim=0)) == 8
    views = {"large": {"size": (8, 8)}, "small": {"size": (4, 4), "transform": lambda array, rng: array[:2]}}
    row = rows.arrow_decode("clip", frames=3, crop="random", views=views).arrow_to_tensor().peek()
    assert (row["large"].shape, row["small"].shape) == ((3, 3, 8, 8), (3, 3, 2, 4))


def with_index_first(data, path):
    with av.open(io.BytesIO(data)) as old, av.open(path, "w", "mp4", {"movflags": "faststart"}) as new:
        stream = new.add_stream_from_template(old.streams.video[0])
        for packet in filter(lambda packet: packet.size, old.demux()):
            packet.stream = stream
            new.mux(packet)
    return path.read_bytes()


@pytest.mark.parametrize("format", ["mp4", "faststart", "matroska", "avi"])
def test_a_file_that_was_cut_off_is_an_error_whichever_frame_is_taken(format, film, tmp_path):
    data = with_index_first(film[0], tmp_path / "whole") if format == "faststart" else filmed(60, format=format)
    for size in (len(data) - 1, len(data) // 2):
        (tmp_path / "cut").write_bytes(data[:size])
        with pytest.raises(ValueError, match=r"column 'x' at .*row 0: .*cut: the video file is truncated"):
            clips([str(tmp_path / "cut")], times=[0])
    assert len(clips([data], frames=2)) == 1


def test_only_the_rows_that_fail_are_left_out(film, tmp_path):
    (path := tmp_path / "a.mp4").write_bytes(film[0])
    (playlist := tmp_path / "b.mp4").write_text("ffconcat version 1.0\nfile a.mp4\n")
    places = [(path, 1.0), (path, 2.0), (playlist, 0.0), (tmp_path / "gone.mp4", 0.0), (path, 0.0)] * 4
    rows = ArrowReader(pa.table({"x": [{"video": str(path), "timestamp": time} for path, time in places] + [None]}))
    with pytest.raises(ValueError, match=r"row 1: .*a\.mp4: it has no frame at 2 s, since it ends at 2 s"):
        list(rows.arrow_decode())
    with pytest.warns(UserWarning):
        values = pa.concat_tables(rows.arrow_decode(on_error="null"))["x"].to_pylist()
    assert [value is not None for value in values] == [True, False, False, False, True] * 4 + [False]
    assert numbers_of(filter(None, values), film[1]) == [30, 0] * 4


def open_videos(folder):
    links = (os.path.realpath(f"/proc/self/fd/{name}") for name in os.listdir("/proc/self/fd"))
    return sum(link.startswith(str(folder)) for link in links)


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="needs /proc")
def test_containers_are_shared_bounded_and_safe_across_a_fork(film, tmp_path, monkeypatch):
    data, frames = film
    for number in range(videos.MOST_OPEN + 10):
        (tmp_path / f"{number}.mp4").write_bytes(data)

    def loader(files, workers=0):
        pointers = [{"video": str(tmp_path / f"{row % files}.mp4"), "timestamp": row % 60 / FPS} for row in range(120)]
        rows = ArrowReader(pa.table({"x": pointers, "n": np.arange(120) % 60})).arrow_shuffle()
        return ArrowLoader(rows.arrow_decode().arrow_batch(20).arrow_to_tensor(), num_workers=workers)

    def is_right(batches):
        return [np.array_equal(batch["x"], frames[batch["n"]]) for batch in batches] == [True] * 6

    opened, plain_open = [], av.open
    monkeypatch.setattr(av, "open", lambda *a, **k: opened.append(a[0]) or plain_open(*a, **k))
    assert is_right(loader(2))
    assert open_videos(tmp_path) == 2 <= len(opened) < 60
    assert all(map(is_right, zip(*zip(loader(2, workers=2), loader(2), strict=True))))
    assert is_right(loader(videos.MOST_OPEN + 10))
    assert 10 < open_videos(tmp_path) <= videos.MOST_OPEN

    frames = frames[::-1]
    for number in range(2):  # a file that is written again is opened again
        again = filmed(list(frames.transpose(0, 2, 3, 1)), options={})
        (tmp_path / f"{number}.mp4").write_bytes(again)
    frames = in_sequence(again)[0]
    assert is_right(loader(2))


def test_a_remote_file_is_read_by_range_and_only_if_its_column_is_named(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (150, 96, 96, 3), np.uint8)
    data = filmed(list(noise), options={"g": "5", "qp": "5", "preset": "ultrafast"})
    (tmp_path / "a.mp4").write_bytes(data)
    with HttpServer(tmp_path) as server:
        rows = ArrowReader(pa.table({"x": [{"video": f"{server.url}/a.mp4?token=secret", "timestamp": 3.0}]}))
        with pytest.raises(ValueError, match="name it in columns=") as raised:
            rows.arrow_decode(on_error="null").peek()
        assert not server.requests and "secret" not in str(raised.value)
        assert np.array_equal(rows.arrow_decode("x").arrow_to_tensor().peek()["x"], in_sequence(data)[0][90])
        assert sum(stop - start for start, stop in (request.range for request in server.requests)) < len(data) / 4
        with pytest.raises(ValueError, match=r"b\.mp4.*no such file") as raised:
            clips([f"{server.url}/b.mp4?token=secret"], frames=1)
        assert "secret" not in str(raised.value)


def test_folders_shards_and_marked_columns(film, tmp_path):
    data, frames = film
    for name in ("walk/a.mp4", "walk/b.MOV", "run/c.mp4"):
        (path := tmp_path / "videos" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    with tarfile.open(tmp_path / "a.tar", "w") as shard:
        shard.add(path, "0.mp4")
    table = pa.table({"clip": [{"bytes": data, "path": "a.mp4"}]})
    marked = table.cast(with_features(table.schema, {"clip": {"_type": "Video"}}))
    for source, column in [(tmp_path / "videos", "video"), (tmp_path / "a.tar", "mp4"), (marked, "clip")]:
        batch = ArrowReader(source).arrow_decode(frames=4).arrow_batch(3).arrow_to_tensor().peek()
        assert all(numbers_of(clip, frames) == [7, 22, 37, 52] for clip in batch[column])
        with pytest.raises(ValueError, match="For videos, pass frames="):
            ArrowReader(source).arrow_decode()
    listed = pa.concat_tables(ArrowReader(tmp_path / "videos")).to_pydict()
    assert listed["label"] == [0, 1, 1] and listed["video"][0] == {"bytes": None, "path": str(path)}
    Image.new("RGB", (4, 4)).save(path.with_suffix(".png"))
    with pytest.warns(UserWarning, match="Ignored 3 files"):
        assert ArrowReader(tmp_path / "videos").schema.names[0] == "image"
    assert len(ArrowReader(tmp_path / "videos", format="videofolder", classes=False)) == 3


def test_a_video_without_its_options_still_stands_for_its_sound():
    rows = ArrowReader(pa.table({"x": [filmed(3, sound=1)]}))
    assert rows.arrow_decode("x").peek()["x"][0]["sample_rate"].as_py() == 8000
    assert rows.arrow_decode("x", frames=2).arrow_to_tensor().peek()["x"].shape == (2, 3, 32, 48)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Say which frames to take"),
        ({"frames": 2, "times": [0]}, "goes without frames="),
        ({"times": [-1]}, "seconds from 0 on"),
        ({"times": "x"}, "takes each row's seconds"),
        ({"frames": 2, "mode": "RGBA"}, '"RGB" or "L"'),
        ({"frames": 2, "max_pixels": 100}, "exceed the limit"),
        ({"frames": 10**9}, "frames must be"),
        ({"fps": 1e9}, "exceed the limit"),
        ({"frames": 2000, "size": (8000, 8000)}, "limit of 1 GiB"),
    ],
)
def test_refusals_of_video(options, message, film):
    with pytest.raises((ValueError, TypeError), match=message):
        clips([film[0]], **options)


@pytest.mark.parametrize("flags", ["empty_moov", "empty_moov+skip_trailer", "dash", "default_base_moof"])
def test_an_mp4_in_fragments_is_an_error_if_one_was_cut_off(flags, film):
    data = remuxed(film[0], "mp4", {"movflags": f"frag_keyframe+{flags}"})
    assert data.count(b"moof") > 2 and len(clips([data], frames=2)) == 1
    for name in (b"moof", b"mdat"):
        with pytest.raises(ValueError, match="the video file is truncated"):
            clips([data[: data.rindex(name) + 9]], frames=2)


@pytest.mark.parametrize("sized_clusters", [True, False])
def test_a_live_recording_is_an_error_if_it_was_cut_off(sized_clusters, film):
    data = remuxed(film[0], "matroska", {"live": "1"})
    if not sized_clusters:  # as browsers write them
        data, count = re.subn(rb"(?s)(?<=\x1fC\xb6u)[\x40-\x7f].", b"\x7f\xff", data)
        assert count
    assert len(clips([data], frames=2)) == len(clips([data + bytes(20)], frames=2)) == 1
    for size in (len(data) - 1, len(data) * 2 // 3, data.rindex(b"\x1fC\xb6u") + 2):
        with pytest.raises(ValueError, match="the video file is truncated"):
            clips([data[:size]], frames=2)
