"""Windows follow the rows' order, and refuse an order in which they would jump or get lost."""

import datetime

import datasets
import deltalake
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest
from media_helpers import saved
from pyiceberg.catalog.sql import SqlCatalog
from view_helpers import FORMATS, column, stored

from arrowpipes import ArrowLoader, ArrowReader

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def windows(*runs, length=3):
    return [list(run[start : start + length]) for run in runs for start in range(len(run) - length + 1)]


def by_day(folder):
    """The files, in the order of time."""
    files = [folder / f"day={day}" / "0.parquet" for day in range(1, 13)]
    for day, file in enumerate(files, 1):
        file.parent.mkdir()
        pq.write_table(pa.table({"id": [2 * day, 2 * day + 1], "site": ["x"] * 2}), file)
    return files


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize(
    "before",
    [
        lambda rows: rows,
        lambda rows: rows.arrow_select("id").arrow_shuffle(),
        lambda rows: rows.arrow_map(lambda table: {"twice": pc.multiply(table["id"], 2)}).arrow_skip(5),
    ],
)
def test_windows_over_several_partitions_need_by_or_time(tmp_path, kind, before):
    for sensor in range(3):
        stored(tmp_path / f"sensor={sensor}", {"id": np.arange(20) + 100 * sensor}, kind, files=2, group=4)
    with pytest.raises(ValueError, match=r"rows' order.*partition sensor=0 into sensor=1.*by=.*time="):
        before(ArrowReader(tmp_path)).arrow_window(3)
    runs = [range(start, start + 20) for start in (0, 100, 200)]
    assert column(ArrowReader(tmp_path).arrow_window(3, by="sensor")) == windows(*runs)
    assert column(ArrowReader(tmp_path, filter=pc.field("sensor") == 1).arrow_window(3)) == windows(runs[1])
    assert column(ArrowReader(tmp_path).arrow_head(20).arrow_window(3)) == windows(runs[0])


def test_partitions_are_seen_in_large_mapped_blocks(tmp_path):
    for sensor in range(2):
        stored(tmp_path / f"sensor={sensor}", {"id": np.arange(1_000_000)}, "arrow", files=1, group=None)
    with pytest.raises(ValueError, match=r"into sensor=1, at .*0\.arrow, row 0"):
        ArrowReader(tmp_path, columns=["id"]).arrow_window(3)


@pytest.mark.parametrize("options", [{}, {"by": "site"}, {"time": "id"}, {"time": "day"}, {"by": "site", "time": "id"}])
def test_days_that_come_out_of_order_are_refused(tmp_path, options):
    days = pyarrow.dataset.dataset(sorted(map(str, by_day(tmp_path))), partitioning="hive")
    with pytest.raises(ValueError, match="rows' order"):
        ArrowReader(days).arrow_window(3, **options)


@pytest.mark.parametrize("options", [{"by": "site"}, {"time": "id"}, {"time": "day"}])
def test_a_series_goes_on_through_days_that_are_in_order(tmp_path, options):
    by_day(tmp_path)
    rows = ArrowReader(tmp_path)
    assert column(rows.arrow_window(3, **options)) == windows(range(2, 26))


def test_a_list_of_files_puts_days_in_order(tmp_path):
    files = by_day(tmp_path)
    assert column(ArrowReader(files).arrow_window(3, time="id")) == windows(range(2, 26))
    with pytest.raises(ValueError, match=r"from 25 back to 22.*as a list in order"):
        ArrowReader(files[::-1]).arrow_window(3, time="id")


def test_an_iceberg_table_that_is_partitioned_by_day(tmp_path):
    catalog = SqlCatalog("local", uri=f"sqlite:///{tmp_path}/catalog.db", warehouse=tmp_path.as_uri())
    catalog.create_namespace("plant")
    data = pa.table({"id": range(8), "day": [1] * 4 + [2] * 4})
    table = catalog.create_table("plant.readings", data.schema)
    with table.update_spec() as spec:
        spec.add_identity("day")
    for day in (data[4:], data[:4]):
        table.append(day)
    with pytest.raises(ValueError, match="from the partition day=2 into day=1"):
        ArrowReader(table).arrow_window(3)
    with pytest.raises(ValueError, match="does not ascend"):
        ArrowReader(table).arrow_window(3, time="id")


def test_the_partitions_of_a_delta_table(tmp_path):
    deltalake.write_deltalake(tmp_path, pa.table({"id": range(8), "sensor": list("aaaabbbb")}), partition_by="sensor")
    with pytest.raises(ValueError, match="from the partition sensor="):
        ArrowReader(tmp_path).arrow_window(3)
    assert sorted(column(ArrowReader(tmp_path).arrow_window(3, by="sensor"))) == windows(range(4), range(4, 8))


@pytest.mark.parametrize("row", [1, 7, 8, 20, 59])
def test_a_fall_in_time_is_found_inside_and_between_blocks_and_files(tmp_path, row):
    hours = np.arange(60) - 5 * (np.arange(60) >= row)
    rows = ArrowReader(stored(tmp_path, {"id": range(60), "hour": hours, "late": np.arange(60) >= row}, group=8))
    message = rf"goes from {row - 1} back to {row - 5} at .*{row // 20}\.parquet, row {row % 20}\. .*pass by="
    with pytest.raises(ValueError, match=message):
        rows.arrow_window(1, time="hour")
    assert len(rows.arrow_window(1, by="late", time="hour")) == 60


@pytest.mark.parametrize(
    "times",
    [
        pa.array([1, 2, 2, 2**63 + 1], pa.uint64()),
        pa.array(["a", "b", "b", "c"], pa.large_string()),
        pa.array([-1.5, 0, 0, 0.25], pa.float32()),
        pa.array([datetime.datetime(2024, 1, day) for day in (1, 2, 2, 30)], pa.timestamp("ns", "UTC")),
        pa.array(["2024-01-01", "2024-01-02", "2024-01-02", "2024-10-01"]).dictionary_encode(),
    ],
)
def test_times_of_any_type_may_repeat_but_not_fall_or_lack(times):
    assert len(ArrowReader(pa.table({"t": times})).arrow_window(2, time="t")) == 3
    with pytest.raises(ValueError, match=r"does not ascend.*row 3"):
        ArrowReader(pa.table({"t": times.take([0, 1, 3, 2])})).arrow_window(2, time="t")
    with pytest.raises(ValueError, match=r"has no value at .*row 2"):
        ArrowReader(pa.table({"t": times.take([0, 1, None, 3])})).arrow_window(2, time="t")


@pytest.mark.parametrize("sensors", [np.arange(600) % 3, np.random.default_rng(0).integers(0, 3, 600)])
def test_interleaved_series_are_refused(sensors):
    table = pa.table({"id": range(600), "sensor": sensors})
    with pytest.raises(ValueError, match=r"interleaved.* of 600 rows .*sorted by 'sensor'"):
        ArrowReader(table).arrow_window(4, by="sensor")
    assert len(ArrowReader(table.sort_by("sensor")).arrow_window(4, by="sensor")) == 600 - 3 * 3


def readings():
    """Three sensors with 12 hours each. An id is 100 times the sensor plus the hour."""
    sensor, hour = np.divmod(np.arange(36), 12)
    table = pa.table({"id": 100 * sensor + hour, "sensor": sensor, "hour": hour, "day": hour // 4})
    return table, [range(start, start + 12) for start in (0, 100, 200)]


@pytest.mark.parametrize("within_a_day", ["sensor", "hour"])
@pytest.mark.parametrize("days", ["012", "201"])
def test_a_series_goes_on_in_the_partition_of_the_next_day(tmp_path, within_a_day, days):
    table, runs = readings()
    pq.write_to_dataset(table.sort_by(within_a_day), tmp_path, ["day"], row_group_size=5, use_threads=False)
    rows = ArrowReader([file for day in days for file in (tmp_path / f"day={day}").iterdir()])
    for length in (4, 7):
        assert column(rows.arrow_window(length, by="sensor", time="hour")) == windows(*runs, length=length)
    items = rows.arrow_window(offsets={"id": [-1, 0]}, by="sensor", time="hour")
    assert column(items) == [[max(each - 1, run[0]), each] for run in runs for each in run]


def test_a_series_is_not_cut_at_each_partition_unasked(tmp_path):
    table, runs = readings()
    pq.write_to_dataset(table, tmp_path, ["day"], use_threads=False)
    rows = ArrowReader(tmp_path)
    for shape in {"length": 3}, {"offsets": {"id": [0, 1]}}:
        with pytest.raises(ValueError, match=r'\'sensor\' comes back .*day=1.*, row 0.*time=.*gaps="split"'):
            rows.arrow_window(by="sensor", **shape)
    days = windows(*(run[start : start + 4] for start in (0, 4, 8) for run in runs))
    assert column(rows.arrow_window(3, by=["sensor", "day"])) == days
    assert column(rows.arrow_window(3, by="sensor", gaps="split")) == days


@pytest.mark.parametrize("rows_a_tick", [1, 30])
def test_sensors_that_write_to_one_log_at_any_time(rows_a_tick):
    sensors = np.random.default_rng(0).integers(0, 3, 90)
    log = ArrowReader(pa.table({"id": range(90), "sensor": sensors, "t": np.arange(90) // rows_a_tick}))
    runs = [np.flatnonzero(sensors == sensor).tolist() for sensor in dict.fromkeys(sensors)]
    assert column(log.arrow_window(4, by="sensor", time="t")) == windows(*runs, length=4)


def test_joined_series_are_split_shuffled_and_resumed(tmp_path):
    table, runs = readings()
    pq.write_to_dataset(table, tmp_path, ["day"], use_threads=False)
    rows = ArrowReader(tmp_path).arrow_shuffle()
    whole = rows.arrow_window(6, by="sensor", time="hour")
    before = [side.arrow_window(6, by="sensor", time="hour") for side in rows.arrow_split(0.3, by="sensor")]
    for train, validation in (before, whole.arrow_split(0.3, by="sensor")):
        assert (len(train), len(validation)) == (14, 7)
        assert sorted(column(train) + column(validation)) == windows(*runs, length=6)
    first, resumed = ArrowLoader(whole.arrow_batch(4)), ArrowLoader(whole.arrow_batch(5))
    seen = next(iter(first))["id"].to_pylist()
    resumed.load_state_dict(first.state_dict())
    assert sorted(seen + column(resumed)) == windows(*runs, length=6)


@pytest.mark.parametrize("times", [np.arange(16), np.arange(16) % 4], ids=["phases", "a name that is used again"])
def test_a_value_that_comes_back_for_another_reason_begins_a_new_series(times):
    rows = ArrowReader(pa.table({"id": range(16), "run": np.arange(16) // 4 % 2, "t": times}))
    assert column(rows.arrow_window(3, by="run", time="t")) == windows(*(range(n, n + 4) for n in (0, 4, 8, 12)))


@pytest.mark.parametrize("kind", ["table", "files", "days"])
@pytest.mark.parametrize("dropped", [[5], [4, 5, 6, 7]], ids=["a row", "a day"])
@pytest.mark.parametrize("time", [None, "at"])
def test_no_window_jumps_over_rows_that_a_filter_leaves_out(tmp_path, kind, dropped, time):
    table, runs = readings()
    source = table = table.append_column("at", table["hour"].cast(pa.int32()).cast(pa.date32()))
    if kind == "days":
        pq.write_to_dataset(table, source := tmp_path, ["day"], use_threads=False)
        time = time or "hour"
    elif kind == "files":
        source = stored(tmp_path, table, group=5)
    wanted = pc.field("hour") != 5 if len(dropped) == 1 else pc.field("day") != 1
    rows = ArrowReader(source, filter=wanted).arrow_select("id", "sensor", "hour", "at")
    series = {"by": "sensor", "time": time}
    for shape in ({"length": 3}, {"offsets": {"id": [0, 1]}}):
        with pytest.raises(ValueError, match=r'filter= leaves out rows before .*row \d.*"split".*"close"'):
            rows.arrow_window(**shape, **series)
    pieces = [piece for run in runs for piece in (run[: dropped[0]], run[dropped[-1] + 1 :])]
    assert column(rows.arrow_window(3, gaps="split", **series)) == windows(*pieces)
    items = rows.arrow_window(offsets={"id": [0, 1]}, gaps="split", **series)
    assert column(items) == [[each, min(each + 1, piece[-1])] for piece in pieces for each in piece]
    closed = [[each for each in run if each % 100 not in dropped] for run in runs]
    assert column(rows.arrow_window(3, gaps="close", **series)) == windows(*closed)


@pytest.mark.parametrize("order", ["sensor", "hour"])
def test_a_filter_that_chooses_series_or_a_period_leaves_no_gap(tmp_path, order):
    table, runs = readings()
    wanted = (pc.field("sensor") != 1) & (pc.field("hour") > 1) & (pc.field("hour") < 10)
    rows = ArrowReader(stored(tmp_path, table.sort_by(order), group=5), filter=wanted)
    time = "hour" if order == "hour" else None
    assert column(rows.arrow_window(3, by="sensor", time=time)) == windows(runs[0][2:10], runs[2][2:10])


def test_gaps_are_told_in_a_delta_table_and_in_a_side_of_a_split(tmp_path):
    table, runs = readings()
    deltalake.write_deltalake(tmp_path, table)
    rows = ArrowReader(tmp_path, filter=pc.field("hour") != 5).arrow_shuffle()
    sides = [side.arrow_window(3, by="sensor", gaps="split") for side in rows.arrow_split(0.3, by="sensor")]
    pieces = [piece for run in runs for piece in (run[:5], run[6:])]
    assert sorted(column(sides[0]) + column(sides[1])) == windows(*pieces)


def test_split_and_closed_gaps_share_no_cache_and_no_state(tmp_path):
    table, _ = readings()
    rows = ArrowReader(stored(tmp_path / "data", table[:12]), filter=pc.field("hour") != 5)
    pipes = [rows.arrow_window(offsets={"id": [0, 1]}, gaps=gaps) for gaps in ("split", "close")]
    assert [column(pipe.arrow_cache(tmp_path / "cache"))[4] for pipe in pipes] == [[4, 4], [4, 6]]
    with pytest.raises(ValueError, match=r"other data.*gaps="):
        ArrowLoader(pipes[0]).load_state_dict(ArrowLoader(pipes[1]).state_dict())


def test_partitions_are_seen_through_a_cache(tmp_path):
    by_day(tmp_path)
    rows = (
        ArrowReader(tmp_path).arrow_select("id").arrow_map(lambda table: table).arrow_cache(tmp_path / "_kept", key="a")
    )
    with pytest.raises(ValueError, match="day=1 into day=2"):
        rows.arrow_window(3)


def test_windows_do_not_run_from_one_pass_into_the_next():
    with pytest.raises(ValueError, match="before arrow_repeat"):
        ArrowReader(pa.table({"id": range(4)})).arrow_repeat(2).arrow_window(3)


def test_a_state_goes_on_once_time_is_added():
    rows = ArrowReader(pa.table({"id": range(10)}))
    first = ArrowLoader(rows.arrow_window(3).arrow_batch(2))
    next(iter(first))
    resumed = ArrowLoader(rows.arrow_window(3, time="id").arrow_batch(2))
    resumed.load_state_dict(first.state_dict())
    assert column(resumed) == windows(range(2, 10))


def test_features_become_lists_so_that_frames_are_decoded():
    features = datasets.Features({"frame": datasets.Image(), "take": datasets.ClassLabel(names=["a"])})
    rows = [{"frame": {"bytes": saved(np.full((2, 3), n, np.uint8))}, "take": 0} for n in range(4)]
    pipe = ArrowReader(pa.Table.from_pylist(rows, features.arrow_schema)).arrow_window(3, by="take")
    assert datasets.Features.from_arrow_schema(pipe.schema) == {**features, "frame": datasets.List(datasets.Image(), 3)}
    frames = pipe.arrow_decode().arrow_batch(2).arrow_to_tensor().peek()["frame"]
    assert frames.shape == (2, 3, 1, 2, 3) and frames[:, :, 0, 0, 0].tolist() == windows(range(4))
