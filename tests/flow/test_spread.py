"""The default shuffle spreads neighbouring rows over the whole epoch, and gives back the disk that it borrows."""

import gc
import hashlib
import json
import os
import shutil
import signal
import subprocess
import sys
import warnings
from collections import Counter
from dataclasses import replace
from itertools import islice, zip_longest

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from edit_helpers import Run, on_all_ranks, tokens_in, tokens_of, write_shard
from order_helpers import WELL_SPREAD, longest_absence
from servers import HttpServer
from sources_helpers import note_opened, write
from stage_helpers import with_workers
from state_scenarios import GOLDEN

from arrowpipes import ArrowLoader, ArrowPipe, ArrowReader
from arrowpipes._plan import constants
from arrowpipes._plan.order import Order
from arrowpipes._plan.row_sets import RowSet
from arrowpipes._sources.files.cursor import FileCursor
from arrowpipes._sources.row_copy import DiskCopy
from arrowpipes._storage.cache import spill

RELEASED = json.loads((GOLDEN / "spread-v3.json").read_text())
ROWS, WINDOW = 48_000, 4000


@pytest.fixture
def small_windows(monkeypatch):
    monkeypatch.setattr(constants, "SHUFFLE_WINDOW", constants.Budget(1 << 16, 1, WINDOW))


def table():
    ids = np.arange(ROWS)
    return pa.table({"id": ids, "size": 1 + ids % 7, "pair": ids // 2})


@pytest.fixture(scope="module")
def layouts(tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("spread"), table()
    (folder / "files").mkdir()
    for number in range(48):
        write(folder / "files" / f"{number}.parquet", rows.slice(1000 * number, 1000))
    return {
        "one row group": write(folder / "one.parquet", rows, group=ROWS),
        "small row groups": write(folder / "small.parquet", rows, group=250),
        "files": folder / "files",
        "arrow": write(folder / "a.arrow", rows, "stream", 2000),
        "table": rows,
    }


def checksum(batches):
    return hashlib.sha256(np.concatenate(batches).astype("<i8").tobytes()).hexdigest()[:16]


def ids(batches):
    return [batch["id"].to_numpy() for batch in batches]


def assert_spread(*ranks, rows=range(ROWS)):
    assert np.array_equal(np.sort(np.concatenate([np.concatenate(batches) for batches in ranks])), rows)
    assert longest_absence(*ranks) <= WELL_SPREAD


def test_millions_of_rows(tmp_path):
    rows = 3_300_000
    reader = ArrowReader(write(tmp_path / "a.parquet", {"id": np.arange(rows)}, group=500_000))
    batches = ids(reader.arrow_shuffle().arrow_batch(50_000))
    assert_spread(batches, rows=np.arange(rows))
    assert checksum(batches) == RELEASED["millions"]
    assert longest_absence(ids(reader.arrow_shuffle(1 << 20).arrow_batch(50_000))) > 0.4


@pytest.mark.parametrize("ranks", [1, 8])
@pytest.mark.parametrize("layout", ["one row group", "small row groups", "files", "arrow", "table"])
def test_every_layout(layouts, small_windows, layout, ranks):
    readers = [ArrowReader(layouts[layout], rank=rank, world_size=ranks) for rank in range(ranks)]
    assert_spread(*(ids(reader.arrow_shuffle().arrow_batch(100)) for reader in readers))


CHAINS = {
    "map": lambda reader: reader.arrow_map(lambda rows: rows).arrow_shuffle().arrow_batch(100),
    "filter": lambda reader: reader.arrow_filter(pc.field("id") >= 0).arrow_shuffle().arrow_batch(100),
    "mix": lambda reader: reader.arrow_head(9000).arrow_mux(reader.arrow_skip(9000)).arrow_shuffle().arrow_batch(100),
    "budget": lambda reader: reader.arrow_shuffle().arrow_batch(max_total=100, bucket_by="size"),
    "unique": lambda reader: reader.arrow_shuffle().arrow_batch(100, unique="pair"),
    "full": lambda reader: reader.arrow_shuffle(full=True).arrow_batch(100),
}


@pytest.mark.parametrize("name", CHAINS)
def test_every_chain(layouts, small_windows, name):
    assert_spread(ids(CHAINS[name](ArrowReader(layouts["files"]))))


PACKED = {
    "alone": lambda pack, reader: pack(reader),
    "after a buffer": lambda pack, reader: pack(reader.arrow_shuffle(500)).arrow_select("id"),
    "mix": lambda pack, reader: pack(reader.arrow_head(24_000)).arrow_mux(pack(reader.arrow_skip(24_000))),
}


@pytest.mark.parametrize(("name", "ranks"), [("alone", 1), ("alone", 4), ("after a buffer", 1), ("mix", 1)])
def test_a_shuffle_after_a_counted_pack(small_windows, tmp_path, name, ranks):
    def pack(pipe):
        return pipe.arrow_pack("id", 4, pad_value=-1, counted=True, buffer_size=100)

    def tokens(rank):
        pipe = PACKED[name](pack, ArrowReader(path, rank=rank, world_size=ranks)).arrow_shuffle().arrow_batch(25)
        found = [pc.list_flatten(batch["id"]).to_numpy() for batch in pipe]
        assert len(found) == len(pipe)
        return [each[each >= 0] for each in found]

    path = write(tmp_path / "a.parquet", {"id": [[row] for row in range(ROWS)]}, group=1000)
    assert_spread(*map(tokens, range(ranks)))


def golden_loader(name, lanes):
    return ArrowLoader(CHAINS[name](ArrowReader(table(), lanes=lanes)))


@pytest.mark.parametrize("name", CHAINS)
def test_a_state_of_version_3_goes_on_unchanged(small_windows, name):
    """It was saved after 30 steps on two lanes and 100 on three."""
    loader = golden_loader(name, 3)
    loader.load_state_dict(RELEASED[name]["state"])
    assert checksum(ids(loader)) == RELEASED[name]["rest"]


def test_a_decoded_copy_of_version_1_is_read(monkeypatch, tmp_path):
    monkeypatch.setenv("ARROWPIPES_CACHE", str(tmp_path))
    shutil.copytree(GOLDEN / "decoded-copy-v1", tmp_path / "copies")
    copy = DiskCopy(table().schema, table().schema, "golden", str)
    assert not copy.missing(RowSet.of(np.array([10, 40]), np.array([20, 45])))
    assert copy.take(np.array([44, 10])).table() == table().take([44, 10])


def test_after_a_shuffle_with_a_buffer(layouts, small_windows):
    assert_spread(ids(ArrowReader(layouts["files"]).arrow_shuffle(50).arrow_shuffle().arrow_batch(100)))


def test_each_pass_of_an_endless_pipe(layouts, small_windows):
    batches = iter(ArrowReader(layouts["files"]).arrow_shuffle().arrow_repeat().arrow_batch(100))
    passes = [ids(islice(batches, ROWS // 100)) for _ in range(2)]
    assert_spread(passes[0])
    assert_spread(passes[1])
    assert not np.array_equal(*passes)


def test_windows_and_the_repeats_of_a_sample(layouts, small_windows):
    reader = ArrowReader(layouts["files"])
    windows = reader.arrow_window(2).arrow_shuffle().arrow_batch(100)
    assert_spread([pc.list_element(batch["id"], 0).to_numpy() for batch in windows], rows=range(ROWS - 1))
    drawn = ids(reader.arrow_sample("size").arrow_shuffle().arrow_batch(100))
    assert longest_absence(drawn) <= WELL_SPREAD


def on_ranks(source, ranks, state=None):
    readers = [ArrowReader(source, rank=rank, world_size=ranks) for rank in range(ranks)]
    loaders = [ArrowLoader(reader.arrow_shuffle().arrow_batch(120 // ranks)) for reader in readers]
    for loader in loaders if state else ():
        loader.load_state_dict(state)
    return loaders


def test_across_resizes(layouts, small_windows):
    state, steps = None, []
    for ranks, count in [(2, 30), (3, 150), (1, 20), (4, None)]:
        loaders = on_ranks(layouts["files"], ranks, state)
        steps += map(np.concatenate, zip(*(ids(islice(loader, count)) for loader in loaders)))
        state = loaders[0].state_dict()
    assert_spread(steps)


@pytest.mark.parametrize("step", [3, 49, 50, 201, 399])
def test_a_resume_and_batch_at_give_the_same_batches(layouts, small_windows, step):
    (first,) = on_ranks(layouts["small row groups"], 1)
    batches = iter(first)
    ids(islice(batches, step))
    (second,) = on_ranks(layouts["small row groups"], 1, first.state_dict())
    at_step = first.batch_at(step)
    expected = list(batches)
    assert list(second) == expected
    assert at_step == expected[0]


def test_past_the_horizon_rows_come_in_turns_from_all_over(layouts, small_windows):
    shuffled = ArrowReader(layouts["small row groups"]).arrow_shuffle()
    node = replace(shuffled._program.node, order=Order(horizon_rows=ROWS // 3))
    rows = np.concatenate(ids(ArrowPipe(replace(shuffled._program, node=node), shuffled)))
    assert np.array_equal(np.sort(rows), range(ROWS))
    for turn in np.split(rows, 3):
        assert len(np.unique(turn // (ROWS // 8))) == 8
        assert longest_absence([turn]) <= WELL_SPREAD


def test_blocks_are_decoded_once_and_a_function_runs_in_every_epoch(layouts, small_windows, monkeypatch, tmp_path):
    monkeypatch.setenv("ARROWPIPES_CACHE", str(tmp_path))
    seen = []
    pipe = ArrowReader(layouts["files"]).arrow_map(lambda rows: seen.append(len(rows)) or rows).arrow_shuffle()
    first = np.concatenate(ids(pipe))
    opened = note_opened(monkeypatch)
    seen.clear()
    assert not np.array_equal(np.concatenate(ids(pipe)), first)
    assert sum(seen) == ROWS and not opened


def test_one_of_several_lanes_decodes_a_small_file_in_few_calls(layouts, monkeypatch):
    pipe = ArrowReader(layouts["one row group"], rank=1, world_size=3).arrow_shuffle()
    stream, calls = FileCursor.stream, []
    monkeypatch.setattr(FileCursor, "stream", lambda self, *rows: calls.append(rows) or stream(self, *rows))
    assert sum(map(len, pipe)) == ROWS // 3
    assert 0 < len(calls) < 10


def test_a_changed_file_is_decoded_anew(small_windows, tmp_path):
    for shift in (0, 1):
        path = write(tmp_path / "a.parquet", {"id": np.arange(ROWS) + shift}, group=1000)
        assert_spread(ids(ArrowReader(path).arrow_shuffle()), rows=np.arange(ROWS) + shift)


def test_the_sides_of_a_split_keep_their_own_copies(layouts, small_windows):
    sides = ArrowReader(layouts["files"]).arrow_split(0.5)
    for side in sides:
        assert np.array_equal(np.sort(np.concatenate(ids(side.arrow_shuffle()))), np.concatenate(ids(side)))


def test_with_no_room_the_order_is_the_same(layouts, small_windows, monkeypatch, tmp_path):
    monkeypatch.setattr(constants, "SHUFFLE_WINDOW", constants.Budget(1 << 18, 1, 3 * WINDOW))
    expected = pa.concat_tables(ArrowReader(layouts["files"]).arrow_shuffle())
    monkeypatch.setenv("ARROWPIPES_CACHE", str(tmp_path))
    monkeypatch.setenv("ARROWPIPES_CACHE_BYTES", "300000")
    monkeypatch.setattr(spill, "_rest_until", 0.0)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert pa.concat_tables(ArrowReader(layouts["files"]).arrow_shuffle()) == expected
    assert ["more time" in str(each.message) for each in caught] == [True]
    assert sum(each.stat().st_size for each in tmp_path.rglob("*.block")) <= 300_000


def test_a_given_buffer_uses_no_disk(layouts, small_windows, monkeypatch, tmp_path):
    monkeypatch.setenv("ARROWPIPES_CACHE", str(tmp_path))
    assert len(np.concatenate(ids(ArrowReader(layouts["files"]).arrow_shuffle(20_000)))) == ROWS
    assert not list(tmp_path.rglob("*.block"))


def test_what_workers_decoded_outlasts_them(layouts, small_windows, monkeypatch):
    monkeypatch.delenv("ARROWPIPES_CACHE")
    pipe = ArrowReader(layouts["files"]).arrow_shuffle().arrow_batch(100)
    assert_spread(ids(with_workers(pipe)))
    ArrowReader(layouts["one row group"]).arrow_shuffle()  # as another run does, it removes the copies that none uses
    opened = note_opened(monkeypatch)
    assert_spread(ids(pipe))
    assert not opened


RUN = """
import glob, os, signal, sys
import arrowpipes
from arrowpipes._plan import constants

constants.SHUFFLE_WINDOW = constants.Budget(1 << 16, 1, 4000)
pipe = arrowpipes.ArrowReader(sys.argv[1]).arrow_shuffle()
assert sum(map(len, pipe)) == 48_000
assert glob.glob(os.environ["TMPDIR"] + "/**/*.block", recursive=True)
if sys.argv[2] == "killed":
    os.kill(os.getpid(), signal.SIGKILL)
"""


def test_copies_go_when_a_run_ends_and_a_killed_runs_with_the_next(layouts, tmp_path):
    if subprocess.run(["stat", "-f", "-c", "%T", tmp_path], capture_output=True, text=True).stdout.strip() == "tmpfs":
        pytest.skip("the temporary folder is in memory, so copies go elsewhere")
    environment = {name: value for name, value in os.environ.items() if name != "ARROWPIPES_CACHE"}

    def run(layout, end):
        command = [sys.executable, "-c", RUN, layouts[layout], end]
        return subprocess.run(command, env={**environment, "TMPDIR": str(tmp_path)}, timeout=120).returncode

    assert run("files", "killed") == -signal.SIGKILL
    assert list(tmp_path.rglob("*.block"))
    assert run("one row group", "ended") == 0
    assert not list(tmp_path.rglob("*.block"))


def test_a_chosen_cache_folder_keeps_them(layouts, small_windows, monkeypatch, tmp_path):
    monkeypatch.setenv("ARROWPIPES_CACHE", str(tmp_path))
    expected = pa.concat_tables(ArrowReader(layouts["files"]).arrow_shuffle())
    cut_off, *_ = pieces = sorted(tmp_path.rglob("*.block"))
    assert len(pieces) > 1
    opened = note_opened(monkeypatch)
    assert pa.concat_tables(ArrowReader(layouts["files"]).arrow_shuffle()) == expected
    assert not opened
    cut_off.write_bytes(cut_off.read_bytes()[:5000])
    assert pa.concat_tables(ArrowReader(layouts["files"]).arrow_shuffle()) == expected


@pytest.mark.parametrize("ranks", [1, 4])
def test_all_ranks_together_fetch_a_remote_file_about_once(small_windows, tmp_path, ranks):
    noise = np.random.default_rng(0).random(ROWS * 16).reshape(ROWS, 16)
    rows = table().append_column("x", pa.FixedSizeListArray.from_arrays(noise.ravel(), 16))
    path = write(tmp_path / "a.parquet", rows, group=1000)
    with HttpServer(tmp_path) as server:
        readers = [ArrowReader(f"{server.url}/a.parquet", rank=rank, world_size=ranks) for rank in range(ranks)]
        assert_spread(*(ids(reader.arrow_shuffle().arrow_batch(100)) for reader in readers))
        fetched = sum(stop - start for start, stop in (request.range for request in server.requests if request.range))
    assert fetched <= 1.5 * path.stat().st_size


def test_the_runs_of_a_skip_fetch_remote_files_about_once(monkeypatch, tmp_path):
    monkeypatch.setattr(constants, "MIX_WINDOW", constants.Budget(1 << 20, 64, 64))
    monkeypatch.setattr(constants, "HEAD_RUNS", 2)
    noise = pa.FixedSizeListArray.from_arrays(np.random.default_rng(0).random(ROWS * 8), 8)
    paths = [
        write(tmp_path / f"{half}.parquet", {"id": np.arange(ROWS) + half * ROWS, "x": noise}, group=1000)
        for half in range(2)
    ]
    with HttpServer(tmp_path) as server:
        found = []
        for rank in range(4):
            first, second = (ArrowReader(f"{server.url}/{path.name}", rank=rank, world_size=4) for path in paths)
            found += ids(first.arrow_mux(second).arrow_skip(2).arrow_shuffle())
        fetched = sum(stop - start for start, stop in (request.range for request in server.requests if request.range))
    assert np.array_equal(np.sort(np.concatenate(found)), np.delete(range(2 * ROWS), [0, ROWS]))
    assert fetched <= 1.5 * sum(path.stat().st_size for path in paths)


def test_a_shuffle_after_a_counted_pack_is_resized_and_edited(tmp_path):
    def packed(length):
        return lambda read: read(path).arrow_pack("tokens", length, counted=True).arrow_shuffle().arrow_batch(4)

    path, run = write_shard(tmp_path / "a.parquet", range(400)), Run()
    run.go(packed(32), 5, ranks=2)
    run.go(packed(32), 3, ranks=3, changed=False)
    run.go(packed(48), ranks=2, uneven="ignore")
    assert tokens_in(run.batches) == Counter(token for row in range(400) for token in tokens_of(row))


KEPT = [row for row in range(ROWS) if row % 7]


def kept(reader):
    return reader.arrow_filter(pc.field("size") > 1)


def halves_mixed(reader):
    return reader.arrow_head(ROWS // 2).arrow_mux(reader.arrow_skip(ROWS // 2))


#: Stages that can't hand a shuffle on to the reader, each with the rows that it gives.
IN_ORDER = {
    "cache of a filter": (lambda reader, folder: kept(reader).arrow_cache(folder), KEPT),
    "head of a filter": (lambda reader, _: kept(reader).arrow_head(36_000), KEPT[:36_000]),
    "skip of a filter": (lambda reader, _: kept(reader).arrow_skip(600), KEPT[600:]),
    "head of a mix": (
        lambda reader, _: halves_mixed(reader).arrow_head(ROWS - 2),
        np.delete(range(ROWS), [23_999, -1]),
    ),
    "skip of a mix": (lambda reader, _: halves_mixed(reader).arrow_skip(2), np.delete(range(ROWS), [0, 24_000])),
}


def in_order(name, source, folder, ranks=1, state=None):
    readers = [ArrowReader(source, rank=rank, world_size=ranks) for rank in range(ranks)]
    pipes = [IN_ORDER[name][0](reader, folder).arrow_shuffle().arrow_batch(120 // ranks) for reader in readers]
    loaders = [ArrowLoader(pipe, uneven="ignore") for pipe in pipes]
    for loader in loaders if state else ():
        loader.load_state_dict(state)
    return loaders


@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize("name", IN_ORDER)
def test_after_a_cache_a_head_or_a_skip(layouts, small_windows, tmp_path, name, ranks):
    loaders = in_order(name, layouts["files"], tmp_path, ranks)
    batches = list(map(ids, loaders))
    assert_spread(*batches, rows=IN_ORDER[name][1])
    if "mix" in name:
        assert set(map(len, batches)) == {len(loaders[0])}
    assert not np.array_equal(ids(islice(loaders[0], 1))[0], batches[0][0])


@pytest.mark.parametrize("name", IN_ORDER)
def test_each_lane_of_those_draws_on_all_the_rows(layouts, tmp_path, name):
    rows = IN_ORDER[name][1]
    loaders = in_order(name, layouts["files"], tmp_path, ranks=4)
    for loader in loaders:
        eighths = np.searchsorted(rows, np.concatenate(ids(islice(loader, 10)))) * 8 // len(rows)
        assert len(np.unique(eighths)) == 8


def test_the_lanes_of_a_long_head_have_each_row_once():
    def rows(rank):
        reader = ArrowReader(pa.table({"id": np.arange(300_000)}), rank=rank, world_size=3)
        return np.concatenate(ids(reader.arrow_mux(reader).arrow_skip(2, allow_overlap=True).arrow_shuffle()))

    assert np.array_equal(np.sort(np.concatenate(list(map(rows, range(3))))), np.arange(2, 600_000) // 2)


def test_a_lane_has_other_rows_of_a_head_with_each_epoch_and_seed():
    def rows(seed, epoch):
        head = halves_mixed(ArrowReader(table(), rank=0, world_size=4)).arrow_head(8000)
        loader = ArrowLoader(head.arrow_shuffle(seed=seed).arrow_batch(2000))
        loader.set_epoch(epoch)
        return frozenset(np.concatenate(ids(loader)))

    assert len({rows(0, 0), rows(0, 1), rows(1, 0)}) == 3


@pytest.mark.parametrize("name", ["cache of a filter", "skip of a filter", "head of a mix"])
def test_those_resume_exactly_and_are_spread_across_resizes(layouts, small_windows, tmp_path, name):
    def step(count, ranks, state):
        loaders = in_order(name, layouts["files"], tmp_path, ranks, state)
        steps = zip_longest(*(ids(islice(loader, count)) for loader in loaders), fillvalue=np.arange(0))
        steps = list(map(np.concatenate, steps))
        return steps, on_all_ranks(loaders, lambda loader: loader.state_dict(all_ranks=True))

    first, state = step(20, 2, None)
    second, later = step(100, 3, state)
    assert np.array_equal(second[60:], step(40, 3, step(60, 3, state)[1])[0])
    assert_spread(first + second + step(None, 1, later)[0], rows=IN_ORDER[name][1])


def test_a_cache_spreads_the_many_rows_that_are_made_of_one(small_windows, tmp_path):
    def many(rows):
        return {"id": np.concatenate([np.arange(*edges[row : row + 2]) for row in rows["id"].to_pylist()])}

    edges = np.cumsum([0, *np.random.default_rng(0).integers(1, 301, 200)])
    path = write(tmp_path / "a.parquet", {"id": range(200)}, group=40)
    readers = [ArrowReader(path, rank=rank, world_size=2) for rank in range(2)]
    pipes = [reader.arrow_map(many, keeps_rows=False).arrow_cache(tmp_path / "cache", key="one") for reader in readers]
    loaders = [ArrowLoader(pipe.arrow_shuffle(), uneven="ignore") for pipe in pipes]
    assert_spread(*map(ids, loaders), rows=range(edges[-1]))


def uncounted(pipe):
    return pipe.arrow_map(lambda rows: rows, keeps_rows=False)


def mix_of_halves(reader, stage, **options):
    return stage(reader.arrow_head(6000)).arrow_mux(stage(reader.arrow_skip(6000)), **options)


def shuffled(pipe, **options):
    return pipe.arrow_shuffle().arrow_batch(60, **options)


#: Chains whose open windows hold much of what a lane has left.
SHRUNK = {
    "unique": lambda reader: shuffled(reader.arrow_map(lambda rows: rows), unique="pair"),
    "function": lambda reader: shuffled(uncounted(reader)),
    "function, twice": lambda reader: shuffled(uncounted(reader).arrow_repeat(2)),
    "filter, buckets": lambda reader: shuffled(kept(reader), bucket_by="size"),
    "mix of filters": lambda reader: shuffled(mix_of_halves(reader, kept)),
    "mix of skips": lambda reader: shuffled(
        kept(reader.arrow_head(6000)).arrow_skip(3).arrow_mux(reader.arrow_skip(6000))
    ),
    "schedule": lambda reader: shuffled(
        mix_of_halves(reader, lambda pipe: pipe, probabilities={0: [1, 1], 9000: [1, 1]})
    ),
}


def after_legs(make, legs):
    """The ids of each step. A leg is a number of ranks and of steps."""
    state, found = None, []
    for ranks, count in legs:
        readers = [ArrowReader(table().slice(0, 12_000), rank=rank, world_size=ranks) for rank in range(ranks)]
        loaders = [ArrowLoader(make(reader), uneven="ignore") for reader in readers]
        for loader in loaders if state else ():
            loader.load_state_dict(state)
        steps = zip_longest(*(ids(islice(loader, count)) for loader in loaders), fillvalue=np.arange(0))
        found += map(np.concatenate, steps)
        state = json.loads(json.dumps(on_all_ranks(loaders, lambda loader: loader.state_dict(all_ranks=True))))
    return found


@pytest.fixture
def few_places(monkeypatch):
    """As in larger data, a lane has long runs of neighbours, and a pool of batches can't hold all rows."""
    monkeypatch.setattr(constants, "MAPPED_BLOCKS", 4)
    monkeypatch.setattr(constants, "BATCH_POOL", constants.Budget(1 << 20, 50, 50))


@pytest.mark.parametrize("name", SHRUNK)
def test_fewer_ranks_go_on_with_rows_of_all_the_old_ones(few_places, name):
    make = SHRUNK[name]
    rows = np.sort(np.concatenate(after_legs(make, [(1, None)])))
    assert_spread(after_legs(make, [(4, 3), (1, None)]), rows=rows)
    steps = after_legs(make, [(4, 3), (3, 4), (1, None)])
    assert_spread(steps, rows=rows)
    resumed = after_legs(make, [(4, 3), (3, 4), (1, 25), (1, None)])
    assert np.array_equal(np.concatenate(resumed), np.concatenate(steps))


def test_old_lanes_that_cannot_be_divided_come_in_turns_from_any_step(few_places):
    def make(reader):
        mix = mix_of_halves(reader, kept, probabilities=[1, 1], stopping_strategy="all_exhausted")
        return mix.arrow_shuffle().arrow_batch(47)  # half a turn

    steps = after_legs(make, [(4, 3), (1, None)])
    rows = np.concatenate(steps)
    assert_spread(steps, rows=np.sort(np.concatenate(after_legs(make, [(4, None)]))))
    assert np.array_equal(np.concatenate(after_legs(make, [(4, 3), (1, 2), (1, 1), (1, None)])), rows)


@pytest.mark.parametrize("legs", [[(4, 50)], [(4, 5), (1, 180)]])
def test_the_first_pass_of_an_endless_mix_has_each_row_once_on_several_ranks(few_places, legs):
    steps = after_legs(lambda reader: shuffled(mix_of_halves(reader, ArrowPipe.arrow_repeat)), legs)
    assert_spread(steps, rows=range(12_000))


@pytest.mark.parametrize("options", [{}, {"bucket_by": "size"}])
def test_old_lanes_in_turns_do_not_call_a_function_for_each_turn(options):
    def counted(pipe):
        return pipe.arrow_map(lambda rows: seen.append(len(rows)) or rows)

    seen = []
    steps = after_legs(lambda reader: shuffled(mix_of_halves(reader, counted), **options), [(4, 3), (1, None)])
    assert_spread(steps, rows=range(12_000))
    assert sum(seen) < 3 * 12_000  # each leg makes the open windows, which here hold all rows


@pytest.mark.parametrize("name", ["head of a filter", "head of a mix"])
def test_a_head_past_the_horizon_comes_in_turns(layouts, small_windows, tmp_path, name):
    make, rows = IN_ORDER[name]
    shuffled = make(ArrowReader(layouts["files"]), tmp_path).arrow_shuffle()
    node = replace(shuffled._program.node, order=Order(horizon_rows=12_000))
    pipe = ArrowPipe(replace(shuffled._program, node=node), shuffled).arrow_batch(100)
    first, resumed = ArrowLoader(pipe), ArrowLoader(pipe)
    batches = iter(first)
    before = ids(islice(batches, 250))
    resumed.load_state_dict(json.loads(json.dumps(first.state_dict())))
    rest = np.concatenate(ids(batches))
    assert np.array_equal(np.concatenate(ids(resumed)), rest)
    assert np.array_equal(np.sort(np.concatenate([*before, rest])), rows)
    assert longest_absence(before[120:240]) <= WELL_SPREAD


def test_a_head_keeps_its_order_with_no_room(layouts, small_windows, monkeypatch, tmp_path):
    def rows():
        return pa.concat_tables(kept(ArrowReader(layouts["arrow"])).arrow_head(10_000).arrow_shuffle())

    expected = rows()
    monkeypatch.setenv("ARROWPIPES_CACHE", str(tmp_path))
    monkeypatch.setenv("ARROWPIPES_CACHE_BYTES", "100000")
    monkeypatch.setattr(spill, "_rest_until", 0.0)
    with pytest.warns(RuntimeWarning, match="more time"):
        assert rows() == expected


def test_rows_that_were_set_aside_keep_their_types_their_draws_and_their_places(small_windows, tmp_path):
    def noted(rows):
        late = rows["id"][0].as_py() > 6000
        return rows.append_column("note", pa.array(["late" if late else None] * len(rows)))

    def cropped(pipe):
        return pa.concat_tables(pipe.arrow_crop("run", 1), promote_options="default").sort_by("id")

    runs = {"id": range(9000), "run": [[1, 2, 3]] * 8999 + [[1, 2, 3, 4]]}
    path = write(tmp_path / "a.parquet", runs, group=1000)
    head = ArrowReader(path).arrow_filter(pc.field("id") > 0).arrow_map(noted).arrow_head(8998)
    assert cropped(head.arrow_shuffle()) == cropped(head)
    with pytest.raises(ValueError, match=r"a\.parquet, row 8999"):
        list(
            ArrowReader(path).arrow_filter(pc.field("id") > 0).arrow_skip(1).arrow_shuffle().arrow_pad("run", length=3)
        )


@pytest.mark.parametrize("keeps_rows", [True, False])
def test_a_copy_has_the_rows_of_its_own_cache_folder(layouts, small_windows, tmp_path, keeps_rows):
    def shuffled(shift, folder):
        pipe = ArrowReader(layouts["arrow"]).arrow_map(
            lambda rows: {"id": pc.add(rows["id"], shift)}, keeps_rows=keeps_rows
        )
        return pipe.arrow_cache(tmp_path / folder, key="one").arrow_shuffle()

    pipes = shuffled(0, "a"), shuffled(1, "b")
    assert [np.concatenate(ids(pipe)).min() for pipe in pipes] == [0, 1]
    del pipes
    gc.collect()
    shutil.rmtree(tmp_path / "a")
    assert np.concatenate(ids(shuffled(2, "a"))).min() == 2
