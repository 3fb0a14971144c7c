"""LeRobot folders, read in place."""

import json
import pickle
import random
import shutil

import av
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from servers import HttpServer, HubServer
from video_helpers import CAMERAS, write_robot

from arrowpipes import ArrowLoader, ArrowReader

TOP, WRIST = CAMERAS
ENDS = np.repeat([[0, 12], [13, 21], [22, 38], [39, 49]], (13, 9, 17, 11), axis=0)


@pytest.fixture(scope="module")
def robots(tmp_path_factory):
    """Two folders, and each camera's frames of both by `index`."""
    folders = [tmp_path_factory.mktemp(name) for name in ("one", "two")]
    frames = write_robot(folders[0]), write_robot(folders[1], first=50, version="v2.1")
    return folders, {camera: np.concatenate([each[camera] for each in frames]) for camera in CAMERAS}


@pytest.fixture
def copy(robots, tmp_path):
    return shutil.copytree(robots[0][0], tmp_path / "robot")


def windows(rows):
    return rows.arrow_window(offsets={TOP: [-2, 0], "action": range(4)}, by="episode_index")


def checked(batches, frames):
    """The rows' `index`, once their values have been found right."""
    seen = []
    for batch in batches:
        index = batch["index"].numpy()
        first, last = (ENDS[index % 50] + (index // 50 * 50)[:, None]).T[:, :, None]
        assert np.array_equal(batch[TOP], frames[TOP][(index[:, None] + [-2, 0]).clip(first, last)])
        assert np.array_equal(batch[f"{TOP}_is_pad"], index[:, None] + [-2, 0] < first)
        assert np.array_equal(batch[WRIST], frames[WRIST][index])
        assert np.array_equal(batch["action"][:, :, 0], (index[:, None] + range(4)).clip(first, last))
        tasks = zip(batch["episode_index"].tolist(), index.tolist())
        assert batch["task"] == [f"{('push', 'lift')[episode % 2]} {at // 50 * 50}" for episode, at in tasks]
        seen += index.tolist()
    return sorted(seen)


@pytest.mark.parametrize("number", [0, 1], ids=["v3.0", "v2.1"])
@pytest.mark.parametrize("size", [None, (32, 48)])
def test_each_row_has_its_frames_its_actions_and_its_task(robots, number, size):
    folders, frames = robots
    pipe = windows(ArrowReader(folders[number])).arrow_shuffle().arrow_decode(size=size).arrow_batch(8)
    assert checked(ArrowLoader(pipe.arrow_to_tensor()), frames) == list(range(50 * number, 50 * number + 50))


def test_columns_filters_and_places(robots):
    (folder, _), frames = robots
    rows = ArrowReader(folder, columns=[WRIST, "index"], filter=pc.field("task") == "lift 0", row_index="row")
    batch = rows.arrow_decode().arrow_batch(50).arrow_to_tensor().peek()
    assert list(batch) == [WRIST, "index", "row"] and batch["index"].tolist() == [*range(13, 22), *range(39, 50)]
    assert np.array_equal(batch[WRIST], frames[WRIST][batch["index"]])
    assert rows.locate(40) == (str(folder / "data/chunk-000/file-001.parquet"), 18)
    assert ArrowReader(folder, columns=["index"]).schema.names == ["index"]
    assert "task" not in ArrowReader(folder, format="parquet").schema.names


@pytest.mark.parametrize("seed", range(4))
def test_a_mix_of_robots_resumes_on_any_topology_with_the_same_pixels(robots, seed):
    folders, frames = robots
    chance = random.Random(seed)
    crops = chance.choice([{"crop": "random", "flip": 0.5, "size": (8, 8)}, {"size": (16, 16), "pad": 9, "flip": 0.5}])
    buffer = chance.choice([None, 20])

    def loaders(ranks, workers, size, options):
        for rank in range(ranks):
            one, two = (windows(ArrowReader(each, rank=rank, world_size=ranks)) for each in folders)
            rows = one.arrow_shuffle(buffer).arrow_mux(two.arrow_shuffle(buffer))
            yield ArrowLoader(rows.arrow_decode(**options).arrow_batch(size).arrow_to_tensor(), num_workers=workers)

    def in_legs(options):
        batches, state = [], None
        for steps in (chance.randrange(1, 4), chance.randrange(1, 4), 100):
            for loader in loaders(chance.choice([1, 2, 3]), chance.choice([0, 0, 0, 2]), 4, options):
                if state:
                    loader.load_state_dict(state)
                batches += [batch for _, batch in zip(range(steps), loader)]
            state = loader.state_dict()
        return batches

    def pixels(batches):
        rows = (zip(batch["index"].tolist(), batch[TOP], batch[WRIST]) for batch in batches)
        return sorted((at, top.numpy().tobytes(), wrist.numpy().tobytes()) for each in rows for at, top, wrist in each)

    if seed % 2:
        assert checked(in_legs({}), frames) == list(range(100))
    else:
        assert pixels(in_legs(crops)) == pixels(*loaders(1, 0, 7, crops))


@pytest.mark.parametrize("workers", [0, 2])
def test_a_remote_robot_is_read_with_the_readers_options(robots, workers):
    (folder, _), frames = robots
    with HubServer(folder) as server:
        options = {"endpoint": server.url, "token": "dummy"}
        pipe = windows(ArrowReader("hf://datasets/user/data", storage_options=options)).arrow_shuffle().arrow_decode()
        batches = ArrowLoader(pipe.arrow_batch(8).arrow_to_tensor(), num_workers=workers)
        assert checked(batches, frames) == list(range(50))
        videos = [request for request in server.requests if request.path.endswith(".mp4")]
        assert videos and all(request.range for request in videos)


def test_rows_of_no_episode_are_left_out(copy, robots):
    first, second = sorted(copy.glob("data/*/*"))
    table, stale = pq.read_table(first), pq.read_table(second)[:3]
    unlisted = stale.set_column(3, "episode_index", pa.array([9] * 3)).set_column(5, "task_index", pa.array([7] * 3))
    pq.write_table(pa.concat_tables([table, stale, unlisted]), first)
    pq.write_table(table, second.with_name("file-002.parquet"))
    with pytest.warns(UserWarning, match="Ignored .*file-002"), pytest.warns(UserWarning, match="Left out 6 rows"):
        rows = ArrowReader(copy)
    assert checked(windows(rows).arrow_decode().arrow_batch(9).arrow_to_tensor(), robots[1]) == list(range(50))


def test_a_row_beyond_its_episodes_video_never_shows_the_next_episode(copy):
    path = copy / "meta/episodes/chunk-000/file-000.parquet"
    episodes = pq.read_table(path).to_pylist()
    episodes[0] |= {f"videos/{TOP}/to_timestamp": 12 / 30, "length": 12}
    pq.write_table(pa.Table.from_pylist(episodes), path)
    with pytest.raises(ValueError, match=rf"{TOP}' at .*file-000.parquet, row 12: .*mp4: it has no frame"):
        list(ArrowReader(copy).arrow_decode())


def test_a_state_notices_other_tasks_and_other_times_but_not_a_move(robots, copy):
    def resumes(columns):
        loader, resumed = (ArrowLoader(ArrowReader(at, columns=columns), batch_size=4) for at in (robots[0][0], copy))
        next(iter(loader))
        try:
            resumed.load_state_dict(loader.state_dict())
        except ValueError as error:
            assert "meta/" in str(error)
            return False
        return True

    assert resumes(None)
    pq.write_table(pa.table({"task_index": [0, 1], "task": ["lift 0", "push 0"]}), copy / "meta/tasks.parquet")
    assert [resumes(columns) for columns in (None, ["task"], [TOP], ["action"])] == [False, False, True, True]
    [path] = copy.glob("meta/episodes/*/*.parquet")
    episodes = pq.read_table(path).to_pydict()
    episodes[f"videos/{TOP}/from_timestamp"][0] += 0.1
    pq.write_table(pa.table(episodes), path)
    assert [resumes([camera]) for camera in CAMERAS] == [False, True]


def with_depth(folder, millimetres, use_log):
    """Makes the wrist's a depth camera whose frame `n` of a file shows `millimetres + 20 n`, coded as LeRobot does."""
    info = json.loads((folder / "meta/info.json").read_text())
    scale = {"video.depth_min": 0.01, "video.depth_max": 10, "video.shift": 3.5, "video.use_log": use_log}
    info["features"][WRIST]["info"] = {"is_depth_map": True, **scale}
    (folder / "meta/info.json").write_text(json.dumps(info))
    warp = (lambda metres: np.log(metres + 3.5)) if use_log else np.asarray
    for path in folder.glob(f"videos/{WRIST}/*/*.mp4"):
        with av.open(path, "w", "matroska") as file:
            stream = file.add_stream("ffv1", 30, width=48, height=32, pix_fmt="gray12le")
            for number in range(28):
                share = (warp((millimetres + 20 * number) / 1000) - warp(0.01)) / (warp(10) - warp(0.01))
                codes = np.rint(4095 * share).astype(np.uint16)
                file.mux(stream.encode(av.VideoFrame.from_ndarray(codes, "gray12le")))
            file.mux(stream.encode())
    return ArrowReader(folder, columns=[TOP, WRIST, "index", "episode_index"])


def test_depth_comes_in_millimetres_by_each_robots_own_scale(copy, tmp_path):
    scene = np.where(np.arange(48) < 25, 500, 4000) + np.zeros((32, 1))
    robots = with_depth(copy, scene, True), with_depth(shutil.copytree(copy, tmp_path / "other"), scene, False)
    one, other = (rows.arrow_window(offsets={WRIST: [0]}, by="episode_index") for rows in robots)
    pipe = one.arrow_mux(other).arrow_shuffle().arrow_decode(size=(16, 24), flip=1, mode="RGB", dtype="uint8")
    [batch] = pipe.arrow_batch(100).arrow_to_tensor()
    assert (batch[WRIST].shape, batch[WRIST].numpy().dtype) == ((100, 1, 1, 16, 24), np.float32)
    index = batch["index"].numpy()
    wanted = scene[1::2, 1::2][:, ::-1] + 20 * np.where(index < 22, index, index - 22)[:, None, None]
    assert np.abs(batch[WRIST][:, 0, 0].numpy() - wanted).max() <= 2


def test_depth_and_colours_under_one_name_are_refused(robots, copy):
    mix = with_depth(copy, np.ones((32, 48)), True).arrow_mux(ArrowReader(robots[0][1], columns=[WRIST]))
    with pytest.raises(ValueError, match="the row is of an ordinary camera"):
        list(mix.arrow_decode(WRIST))


@pytest.mark.parametrize("key", ["info", "video_info"])
def test_depth_in_an_unknown_code_is_not_taken_for_colours(copy, key):
    info = json.loads((copy / "meta/info.json").read_text())
    info["features"][WRIST][key] = {"video.is_depth_map": True}
    (copy / "meta/info.json").write_text(json.dumps(info))
    row = ArrowReader(copy).arrow_decode().arrow_to_tensor().peek()
    assert row[TOP].shape == (3, 32, 48) and set(row[WRIST]) == {"path", "timestamp"}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"codebase_version": "v1.6"}, "of version v1.6"),
        ({"video_path": "../{video_key}.mp4"}, "lies outside its data set"),
        ({"data_path": "{chunk_index.__class__}"}, r"\{chunk_index.__class__\} is missing"),
        ({"features": {"side": {"dtype": "video"}}}, "lack what LeRobot's have: 'videos/side"),
    ],
)
def test_refusals_of_robots(copy, change, message):
    path = copy / "meta/info.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        ArrowReader(copy)


def test_one_reader_takes_one_robot(robots):
    with pytest.raises(ValueError, match="arrow_mux"):
        ArrowReader(robots[0])


def test_a_cache_of_frames_notices_a_video_that_was_written_again(copy, tmp_path):
    def first_frame():
        return ArrowReader(copy).arrow_head(2).arrow_decode().arrow_cache(tmp_path / "cache").head(1).to_pylist()[0]

    before = first_frame()
    shutil.copy(*(copy / f"videos/{camera}/chunk-000/file-000.mp4" for camera in (WRIST, TOP)))
    assert first_frame()[TOP] == before[WRIST] != before[TOP]


def test_robots_with_other_cameras_mix_under_one_name(robots):
    folders, frames = robots

    def samples(source, camera):
        rows = ArrowReader(source, columns=[camera, "index", "episode_index"]).arrow_rename({camera: "camera"})
        return rows.arrow_window(offsets={"camera": [-1, 0]}, by="episode_index").arrow_shuffle()

    mix = samples(folders[0], TOP).arrow_mux(samples(folders[1], WRIST))
    [batch] = pickle.loads(pickle.dumps(mix.arrow_decode().arrow_batch(100).arrow_to_tensor()))
    assert np.array_equal(batch["camera"][:, 1], np.concatenate([frames[TOP][:50], frames[WRIST][50:]])[batch["index"]])


def test_a_folder_of_robots_is_not_read_as_one_table(robots, tmp_path):
    for name, folder in zip("ab", robots[0]):
        shutil.copytree(folder, tmp_path / name)
    with pytest.raises(ValueError, match=r"/a is a LeRobot data set.*arrow_mux"):
        ArrowReader(tmp_path)
    assert len(ArrowReader(f"{tmp_path}/*/data/**/*.parquet", columns=["index"])) == 100


@pytest.mark.parametrize("columns", [None, ["action"], ["action", TOP]])
def test_no_window_crosses_episodes_unasked(robots, columns):
    rows = ArrowReader(robots[0][0], columns=columns)
    for arguments in ({"offsets": {"action": [0, 1]}}, {"length": 2}):
        with pytest.raises(ValueError, match='by="episode_index"'):
            rows.arrow_shuffle().arrow_window(**arguments)
    with pytest.raises(ValueError, match='by="episode_index"'):
        ArrowReader(robots[0][0]).arrow_window(2, by="task")
    assert len(rows.arrow_window(offsets={"action": [0]})) == 50


@pytest.mark.parametrize("option", [{"frames": 2}, {"fps": 5}, {"times": [0]}, {"times": "timestamp"}], ids=str)
def test_options_for_clips_are_not_ignored_for_cameras(robots, option):
    with pytest.raises(ValueError, match=f"{next(iter(option))}= takes frames from whole videos"):
        ArrowReader(robots[0][0]).arrow_decode(**option)


@pytest.mark.parametrize("arguments", [{"length": 8}, {"offsets": {"action": range(16), TOP: [-1, 0]}}])
def test_long_windows_can_be_cached(robots, tmp_path, arguments):
    items = ArrowReader(robots[0][0]).arrow_window(by="episode_index", **arguments).arrow_decode(size=(2, 2))
    expected = pa.concat_tables(items).to_pylist()
    for _ in range(2):
        assert pa.concat_tables(items.arrow_cache(tmp_path)).to_pylist() == expected
    shuffled = pa.concat_tables(items.arrow_cache(tmp_path).arrow_shuffle()).to_pylist()
    assert sorted(shuffled, key=lambda row: row["index"]) == expected and list(tmp_path.rglob("*"))


def test_a_folder_on_a_plain_server_is_refused_with_the_reason(robots):
    (folder, _), _ = robots
    with HttpServer(folder.parent) as server, pytest.raises(FileNotFoundError, match="HTTP can't list a folder"):
        ArrowReader(f"{server.url}/{folder.name}")


@pytest.mark.parametrize("workers", [0, 1])
def test_frames_that_are_joined_from_a_remote_robot_are_read_with_its_options(robots, workers):
    (folder, _), frames = robots
    with HubServer(folder) as server:
        other = ArrowReader("hf://datasets/user/data", storage_options={"endpoint": server.url, "token": "dummy"})
        marks = ArrowReader(pa.table({"index": [40, 3]})).arrow_join(other.arrow_rename({TOP: "top"}), "index")
        (batch,) = ArrowLoader(marks.arrow_decode().arrow_batch(2).arrow_to_tensor(), num_workers=workers)
    assert np.array_equal(batch["top"], frames[TOP][[40, 3]])
