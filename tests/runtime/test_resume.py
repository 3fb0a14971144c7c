"""A state restores the run at every step, and is refused where it doesn't fit."""

import json
import shutil
import sys
import warnings
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
import torch.distributed.checkpoint as dcp
from epoch_helpers import LOPSIDED, Chains, drain, ids, is_odd, noisy, plain, table, tagged, write
from order_helpers import in_order_1
from sources_helpers import note_opened

from arrowpipes import ArrowLoader, ArrowReader


@pytest.fixture(scope="module")
def chain(tmp_path_factory):
    return Chains(tmp_path_factory.mktemp("chains"))


def saved(loader):
    text = json.dumps(loader.state_dict())
    assert len(text) < 2000
    return json.loads(text)


def restored(make, state):
    loader = make()
    loader.load_state_dict(state)
    return loader


def check_every_step(make, most=None, every=1):
    loader = make()
    drain(islice(loader, most))  # so that the epoch has to be restored too
    states, items = [] if most else [saved(loader)], []
    for item in islice(loader, most):
        items.append(plain(item))
        states.append(saved(loader))
    ended, following = saved(loader), drain(islice(loader, most))
    assert items
    for step, state in list(enumerate(states, 1 if most else 0))[::-every]:
        resumed = restored(make, state)
        assert resumed.epoch == 1 and saved(resumed) == state
        assert drain(islice(resumed, most and most - step)) == items[step:], step
        if step in (0, 2) or step == len(items):
            if not most:
                assert drain(resumed) == following, step
            twice = restored(make, state)
            first = drain(islice(twice, 1))
            if first:
                rest = drain(islice(restored(make, saved(twice)), most and max(0, most - step - 1)))
                assert (first + rest)[: len(items) - step] == items[step:], step
    if not most:
        assert drain(restored(make, ended)) == following


@pytest.mark.parametrize(
    ("name", "lanes"),
    [*((name, 2) for name in Chains.COUNTED + Chains.UNCOUNTED), ("mix", None), ("pack_mix", None), ("stream", None)],
)
def test_a_restore_at_every_step(chain, name, lanes):
    check_every_step(lambda: ArrowLoader(chain(name, lanes=lanes).arrow_batch(17).arrow_to_tensor()))


@pytest.mark.parametrize(("name", "lanes"), [("endless", 3), ("endless_pack", None)])
def test_a_restore_at_every_step_of_an_endless_chain(chain, name, lanes):
    check_every_step(lambda: ArrowLoader(chain(name, lanes=lanes).arrow_batch(25)), most=10)


ENDINGS = {
    "rows": lambda pipe: ArrowLoader(pipe.arrow_head(12).arrow_to_tensor()),
    "tables": lambda pipe: ArrowLoader(pipe),
    "batch_size": lambda pipe: ArrowLoader(pipe.arrow_to_tensor(), batch_size=7, drop_last=True),
    "collate": lambda pipe: ArrowLoader(pipe.arrow_to_tensor().map(tagged), batch_size=7, collate_fn=list),
    "bucket_by": lambda pipe: ArrowLoader(pipe.arrow_batch(5, bucket_by="tokens").arrow_pad("tokens")),
    "rng_by_batch": lambda pipe: ArrowLoader(pipe.arrow_batch(7).arrow_map(noisy)),
    "filter_by_batch": lambda pipe: ArrowLoader(pipe.arrow_batch(3).arrow_filter(LOPSIDED)),
    "torch_map": lambda pipe: ArrowLoader(pipe.arrow_batch(7).arrow_to_tensor().map(tagged)),
    "torch_filter": lambda pipe: ArrowLoader(pipe.arrow_batch(4).arrow_to_tensor().filter(is_odd)),
    "torch_batch": lambda pipe: ArrowLoader(pipe.arrow_to_tensor().batch(7)),
}


@pytest.mark.parametrize("name", ["head", "filter"])
@pytest.mark.parametrize("ending", ENDINGS)
def test_a_restore_at_every_step_whatever_follows(chain, name, ending):
    check_every_step(lambda: ENDINGS[ending](chain(name, lanes=2)))


@pytest.mark.parametrize(
    ("name", "lanes", "persistent"), [("mix", None, False), ("filter", 4, True), ("pack_mix", None, False)]
)
def test_a_state_describes_what_was_delivered_not_what_workers_prefetched(chain, name, lanes, persistent):
    def make():
        pipe = chain(name, lanes=lanes).arrow_batch(13).arrow_to_tensor().map(tagged)
        return ArrowLoader(pipe, num_workers=2, persistent_workers=persistent)

    check_every_step(make, every=2)


@pytest.mark.parametrize("ending", ["torch_filter", "torch_batch", "filter_by_batch"])
def test_a_restore_with_workers_whose_items_are_regrouped(chain, ending):
    def make():
        loader = ENDINGS[ending](chain("filter"))
        loader.num_workers = 2
        return loader

    check_every_step(make, every=3)


def test_a_state_loads_into_a_loader_whose_workers_are_running(chain):
    loader = ArrowLoader(chain("shuffle").arrow_batch(8), num_workers=2, persistent_workers=True)
    items = iter(loader)
    drain(islice(items, 3))
    state, rest, following = saved(loader), drain(items), drain(loader)
    for _ in range(2):
        loader.load_state_dict(state)
        assert [drain(loader), drain(loader)] == [rest, following]


@pytest.mark.parametrize("name", ["shuffle", "filter"])
def test_a_loop_from_loader_epoch_neither_repeats_nor_skips(chain, name):
    def make():
        return ArrowLoader(chain(name).arrow_batch(20))

    def run(loader):
        items, states = [], []
        for epoch in range(loader.epoch, 3):
            loader.set_epoch(epoch)
            states.append((len(items), saved(loader)))
            for item in loader:
                items.append(plain(item))
                states.append((len(items), saved(loader)))
            states.append((len(items), saved(loader)))
        return items, states

    items, states = run(make())
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for done, state in states:
            assert run(restored(make, state))[0] == items[done:]


def test_a_pin_is_restored_and_another_epoch_starts_afresh(chain):
    def make():
        return ArrowLoader(chain("shuffle").arrow_batch(20))

    loader = make()
    loader.set_epoch(4)
    fourth = drain(loader)
    assert drain(restored(make, saved(loader))) == fourth
    drain(islice(loader, 2))
    resumed = restored(make, state := saved(loader))
    assert [drain(resumed), drain(resumed)] == [fourth[2:], fourth]
    resumed.load_state_dict(state)
    resumed.set_epoch(5)
    loader.set_epoch(5)
    with pytest.warns(UserWarning, match="in epoch 4, but set_epoch chose 5"):
        assert drain(resumed) == drain(loader)


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
@pytest.mark.parametrize("name", ["mix", "pack_mix"])
def test_a_state_passes_through_torch_checkpoints(chain, name, tmp_path):
    def make():
        return ArrowLoader(chain(name).arrow_batch(8))

    loader, resumed = make(), make()
    items = iter(loader)
    drain(islice(items, 3))
    torch.save(loader.state_dict(), tmp_path / "state.pt")
    dcp.save({"loader": loader}, checkpoint_id=tmp_path / "dcp")
    rest = drain(items)
    dcp.load({"loader": resumed}, checkpoint_id=tmp_path / "dcp")
    assert drain(resumed) == rest
    assert drain(restored(make, torch.load(tmp_path / "state.pt", weights_only=True))) == rest


def test_a_state_is_refused_where_it_does_not_fit(tmp_path):
    def make(folder, seed=0, **options):
        return ArrowLoader(ArrowReader(folder).arrow_shuffle(8, seed=seed).arrow_batch(4), **options)

    loader = make(write(tmp_path / "data", [10, 10]))
    items = iter(loader)
    next(items)
    state, rest = saved(loader), drain(items)
    moved = shutil.move(tmp_path / "data", tmp_path / "moved")
    assert drain(restored(lambda: make(moved), state)) == rest
    for other, given, message in [
        (make(write(tmp_path / "longer", [10, 11])), state, "other data"),
        (make(write(tmp_path / "changed", [10, 10], first=5)), state, "other data"),
        (make(moved, seed=1), state, r"arrow_shuffle\(8, seed=0\) where this pipe has arrow_shuffle\(8, seed=1\)"),
        (make(moved, shuffle=False), state, "shuffle=False"),
        (ArrowLoader(ArrowReader(moved).arrow_batch(4)), state, "where this pipe has nothing"),
        (ArrowLoader(ArrowReader(moved).arrow_shuffle(8).batch(4)), state, "torch stages"),
        (make(moved), {**state, "version": 99}, "version 99"),
        (make(moved), {"model": 1}, "not a state"),
        *((make(moved), {**state, "position": text}, "damaged") for text in ("[[", "[[1]]", "[[0,0,0,false,1]]", "3")),
        (make(moved), {**state, "epoch": -1}, "damaged"),
    ]:
        with pytest.raises(ValueError, match=message):
            other.load_state_dict(given)
    with pytest.raises(ValueError, match="may hold items back"):
        ArrowLoader(ArrowReader(moved).arrow_to_tensor().shuffle()).state_dict()


@pytest.mark.parametrize("counted", [True, False])
def test_a_resume_reads_and_computes_only_what_is_unfinished(tmp_path, monkeypatch, counted):
    rows, group, window = 40_000, 100, 1024
    noise = np.random.default_rng(0).integers(0, 1 << 62, (rows, 8))
    data = table(rows).append_column("noise", pa.FixedSizeListArray.from_arrays(noise.ravel(), 8))
    pq.write_table(data, tmp_path / "data.parquet", row_group_size=group)
    opened, seen = note_opened(monkeypatch), []

    def note(rows):
        seen.extend(rows["id"].to_pylist())
        return rows.select(["id"])

    def make():
        pipe = in_order_1(ArrowReader(tmp_path).arrow_shuffle(window))  # a new run would have all of so few blocks open
        return ArrowLoader(pipe.arrow_map(note, schema=data.select(["id"]).schema, keeps_rows=counted).arrow_batch(100))

    def bytes_read():
        with open("/proc/self/io") as counters:
            return int(counters.readline().split()[1])

    loader = make()
    items = iter(loader)
    drain(islice(items, 380))
    state, rest = saved(loader), drain(items)
    assert sorted(set(opened)) == list(range(rows // group))
    resumed = restored(make, state)
    opened.clear()
    seen.clear()
    before = bytes_read() if sys.platform == "linux" else None
    assert drain(resumed) == rest
    assert set(ids(rest)) <= set(seen) and len(seen) <= len(ids(rest)) + window
    assert len(opened) == len(set(opened)) <= 64  # two groups of 32 blocks, out of 400
    if before is not None:
        assert 0 < bytes_read() - before < (tmp_path / "data.parquet").stat().st_size / 4


def test_a_resume_decodes_no_image_of_a_finished_window():
    def make():
        images = pa.table({"image": [b"no image"] * 2000})  # each attempt counts as a failure
        shuffled = ArrowReader(images).arrow_shuffle(100)
        return shuffled.arrow_decode({"image": "image"}, on_error="null", max_failed=1).arrow_batch(50)

    loader, pipe = ArrowLoader(make()), make()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        drain(islice(loader, 36))
        assert len(drain(restored(lambda: ArrowLoader(pipe), saved(loader)))) == 4
    assert 200 <= pipe.failures <= 200 + 256


def test_the_state_of_many_uncounted_lanes_stays_small(tmp_path):
    reader = ArrowReader(write(tmp_path, [6400]), lanes=64)

    def make():
        return ArrowLoader(reader.arrow_shuffle(40).arrow_pack("tokens", 8, buffer_size=25).arrow_batch(16))

    loader = make()
    items = iter(loader)
    drain(islice(items, 100))
    assert drain(restored(make, saved(loader))) == drain(items) != []
