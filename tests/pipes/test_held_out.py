"""Rows that are held out are never trained on."""

import json
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import split_scenarios
from split_scenarios import ids
from state_scenarios import GOLDEN
from torch.utils.data import DataLoader
from torch.utils.data.datapipes.iter import IterableWrapper

from arrowpipes import ArrowLoader, ArrowReader, NestedEncoder

ROWS = ArrowReader(pa.table({"id": range(2000)}))
SOME = pc.field("id") != pc.field("id") / 7 * 7


def write_days(folder, days, rows=503):
    for day in days:
        (folder / f"day={day}").mkdir(exist_ok=True)
        table = pa.table({"id": np.arange(rows) + 10_000 * day})
        pq.write_table(table, folder / f"day={day}" / "0.parquet", row_group_size=100)
    return folder


@pytest.mark.parametrize(
    "random",
    [
        ROWS.arrow_shuffle(),
        ROWS.arrow_shuffle(full=True).arrow_select("id").arrow_batch(8),
        ROWS.arrow_sample("id"),
        ROWS.arrow_mux(ROWS, probabilities=[3, 1]),
        IterableWrapper([{"id": 1}] * 5).shuffle().arrow_encode(),
    ],
    ids=repr,
)
def test_skip_is_refused_where_it_would_leave_out_other_rows_each_epoch(random):
    with pytest.raises(ValueError, match=r"arrow_split.*allow_overlap=True"):
        random.arrow_skip(2)
    assert len(ids(random.arrow_skip(2, allow_overlap=True))) == len(ids(random)) - 2


def test_head_and_skip_stay_apart_under_a_later_shuffle():
    mix = ROWS.arrow_head(1500).arrow_mux(ROWS.arrow_skip(1500))
    validation, train = mix.arrow_head(300).arrow_shuffle(), mix.arrow_skip(300).arrow_shuffle()
    for _ in range(2):
        assert sorted(ids(validation) + ids(train)) == list(range(2000))


SPLITS = {
    "split": lambda pipe: pipe.arrow_split(0.2, seed=1),
    "fold": lambda pipe: pipe.arrow_folds(3)[2],
    "split of a split": lambda pipe: pipe.arrow_split(0.1)[0].arrow_split(0.3),
    "after a function": lambda pipe: pipe.arrow_map(lambda table: table).arrow_shuffle().arrow_split(0.2),
}


@pytest.mark.parametrize("name", SPLITS)
@pytest.mark.parametrize("filter", [SOME, pc.field("day") > 1, SOME & (pc.field("day") != 2)], ids=str)
def test_a_filter_moves_no_row_to_the_other_side(tmp_path, name, filter):
    everything, filtered = ArrowReader(write_days(tmp_path, range(4))), ArrowReader(tmp_path, filter=filter)
    kept = set(ids(filtered))
    for whole, some in zip(SPLITS[name](everything), SPLITS[name](filtered)):
        assert sorted(ids(some)) == sorted(kept.intersection(ids(whole)))
        assert len(some) == len(ids(some)) > 0


@pytest.mark.parametrize("indices", [[*range(2000), *range(0, 2000, 20)], sorted([*range(0, 2000, 3)] * 2)])
def test_rows_that_are_taken_twice_land_on_one_side(indices):
    for whole, taken in zip(ROWS.arrow_split(0.2), ROWS.arrow_take(indices).arrow_split(0.2)):
        side = set(ids(whole))
        assert ids(taken) == [row for row in indices if row in side]
        assert taken.take([5, 1])["id"].to_pylist() == [ids(taken)[5], ids(taken)[1]]


def test_a_mix_that_has_some_rows_twice_leaks_none(tmp_path):
    rare = ArrowReader(write_days(tmp_path, range(2)), filter=pc.field("id") == pc.field("id") / 20 * 20)
    train, validation = ArrowReader(tmp_path).arrow_mux(rare).arrow_split(0.2)
    assert set(ids(train)).isdisjoint(ids(validation))


def test_a_filter_that_drops_nothing_keeps_the_sides(tmp_path):
    write_days(tmp_path, [0])
    sides = [ArrowReader(tmp_path, filter=filter).arrow_split(0.2)[1] for filter in (None, pc.field("id") >= 0)]
    assert ids(sides[0]) == ids(sides[1]) == [row for row in ids(ROWS.arrow_split(0.2)[1]) if row < 503]


def test_items_that_share_rows_are_not_split_one_by_one():
    for split in (
        (lambda pipe, **options: pipe.arrow_split(0.1, **options)),
        (lambda pipe, **options: pipe.arrow_folds(2, **options)[0]),
    ):
        with pytest.raises(ValueError, match=r"Split first.*by group"):
            split(ROWS.arrow_window(8).arrow_shuffle())
        with pytest.raises(ValueError, match="before that"):
            split(ROWS.arrow_repeat(2).arrow_take(range(0, 4000, 5)))
        assert sum(map(len, split(ROWS.arrow_window(8), allow_overlap=True))) == 1993
        assert sum(map(len, split(ROWS.arrow_window(8, stride=8)))) == 250


def trained(pipe, steps=None):
    loader = ArrowLoader(pipe.arrow_batch(100))
    return set(ids(islice(loader, steps))), loader.state_dict()


@pytest.mark.parametrize("steps", [None, 3])
@pytest.mark.parametrize("days", [[2, 3], [1, 3], [0, 1, 2, 3]])
def test_files_that_would_move_the_sides_are_refused(tmp_path, days, steps):
    def split(days):
        return ArrowReader([tmp_path / f"day={day}" / "0.parquet" for day in days], columns=["id"]).arrow_split(0.1)[0]

    write_days(tmp_path, range(4))
    _, state = trained(split([1, 2, 3]), steps)
    with pytest.raises(ValueError, match="by="):
        ArrowLoader(split(days).arrow_batch(100)).load_state_dict(state, changed=True)


@pytest.mark.parametrize("by", [None, "id"])
def test_files_that_keep_the_sides_are_accepted(tmp_path, by):
    seen, state = trained(ArrowReader(write_days(tmp_path, range(3), 3000)).arrow_split(0.1, by=by)[0])
    write_days(tmp_path, [3], 3000)
    if by:
        (tmp_path / "day=0" / "0.parquet").unlink()
    train, validation = ArrowReader(tmp_path).arrow_split(0.1, by=by)
    assert "Files added: 1" in ArrowLoader(train.arrow_batch(100)).load_state_dict(state, changed=True)
    assert seen.isdisjoint(ids(validation))


def test_few_groups_that_would_be_cut_elsewhere_are_refused(tmp_path):
    _, state = trained(ArrowReader(write_days(tmp_path, range(6))).arrow_split(0.5, by="day")[0])
    train = ArrowReader(write_days(tmp_path, range(6, 20), 2000)).arrow_split(0.5, by="day")[0]
    with pytest.raises(ValueError, match="cuts its groups elsewhere"):
        ArrowLoader(train.arrow_batch(100)).load_state_dict(state, changed=True)


OLD = json.loads((GOLDEN / "splits-v2.json").read_text())


@pytest.mark.parametrize("name", OLD)
def test_an_old_state_whose_sides_change_ends_its_epoch_on_the_old_ones(name):
    first, second, resized = (ArrowLoader(split_scenarios.chain(name, lanes)) for lanes in (1, 1, 3))
    with pytest.raises(ValueError, match=r"trained on may now be validated.*changed=True"):
        first.load_state_dict(OLD[name]["state"])
    first.load_state_dict(OLD[name]["state"], changed=True)
    found = ids(islice(first, 2))
    for loader in second, resized:
        loader.load_state_dict(first.state_dict())
    assert found + ids(second) == OLD[name]["left"]
    assert sorted(found + ids(resized)) == sorted(OLD[name]["left"])
    assert sorted(ids(second)) == sorted(ids(split_scenarios.chain(name)))


def test_a_file_that_is_read_twice_is_not_split(tmp_path):
    write_days(tmp_path, [0, 1])
    _, second = paths = sorted(tmp_path.rglob("*.parquet"))
    for pipe in (ArrowReader(tmp_path).arrow_mux(ArrowReader(second)), ArrowReader([*paths, second])):
        with pytest.raises(ValueError, match=r"day=1.* is read twice"):
            pipe.arrow_split(0.2)
    training, validation = (
        ArrowReader(tmp_path).arrow_mux(ArrowReader(tmp_path, filter=pc.field("day") == 1)).arrow_split(0.2)
    )
    assert not set(ids(training)) & set(ids(validation))


def test_an_iterable_that_reshuffles_is_not_split():
    rows = [{"id": number, "kind": 0} for number in range(300)]
    with pytest.raises(ValueError, match="began with other rows"):
        NestedEncoder(DataLoader(rows, batch_size=None, shuffle=True)).arrow_split(0.2)
    noisy = NestedEncoder(lambda: ({**row, "noise": np.random.random()} for row in rows))
    training, validation = noisy.arrow_split(0.2)
    assert sorted(ids(training) + ids(validation)) == list(range(300))


def test_overlapping_windows_are_not_held_out_by_position():
    with pytest.raises(ValueError, match="Call both before arrow_window"):
        ROWS.arrow_window(50).arrow_skip(100)
    assert len(ROWS.arrow_window(50, stride=50).arrow_skip(10)) == 30


def test_validation_in_a_mix_with_shares_has_the_same_rows_in_every_epoch():
    _, validation = ROWS.arrow_mux(ArrowReader(pa.table({"id": range(5000, 5300)})), probabilities=[1, 1]).arrow_split(
        0.1
    )
    assert set(ids(validation)) == set(ids(validation))


@pytest.fixture(scope="module")
def few_visits(tmp_path_factory):
    return write_visits(tmp_path_factory.mktemp("visits"), 200)


def write_visits(folder, groups):
    """Groups of many sizes, each on one day."""
    group = np.repeat(np.arange(groups), 1 + np.arange(groups) % 9 * (groups < 1000))
    table = pa.table({"id": np.arange(len(group)), "group": group, "day": group % 3})
    pq.write_to_dataset(table, folder, partition_cols=["day"], row_group_size=len(group) // 5)
    return folder


def made_group(table):
    return table.append_column("made", pc.add(table["group"], 1))


GROUP_SPLITS = {
    "split": lambda pipe: pipe.arrow_split(0.3, by="group"),
    "fold": lambda pipe: pipe.arrow_folds(3, by="group")[1],
    "twice": lambda pipe: pipe.arrow_split(0.2, by="group")[0].arrow_split(0.3, by="group", seed=1),
    "after rows": lambda pipe: pipe.arrow_split(0.2)[0].arrow_split(0.3, by="group"),
    "before rows": lambda pipe: pipe.arrow_split(0.2, by="group")[0].arrow_split(0.3),
    "a function's column": lambda pipe: pipe.arrow_map(made_group).arrow_shuffle().arrow_split(0.3, by="made"),
}
FEWER = {
    "filter": lambda folder: ArrowReader(folder, filter=SOME & (pc.field("id") > 400)),
    "partitions": lambda folder: ArrowReader(folder, filter=pc.field("day") == 1),
    "head": lambda folder: ArrowReader(folder).arrow_head(500),
    "skip": lambda folder: ArrowReader(folder, filter=SOME).arrow_skip(401),
    "take": lambda folder: ArrowReader(folder).arrow_take(range(900, 300, -2)),
}


def assert_same_sides(everything, fewer, split):
    kept = set(ids(fewer))
    for whole, some in zip(split(everything), split(fewer)):
        assert sorted(ids(some)) == sorted(kept.intersection(ids(whole)))
        assert len(some) == len(ids(some)) > 0


@pytest.mark.parametrize("name", GROUP_SPLITS)
@pytest.mark.parametrize("fewer", FEWER)
def test_no_choice_of_rows_moves_a_group(few_visits, name, fewer):
    assert_same_sides(ArrowReader(few_visits), FEWER[fewer](few_visits), GROUP_SPLITS[name])


@pytest.mark.parametrize("fewer", ["partitions", "head"])
def test_few_groups_among_many_keep_their_sides(tmp_path, fewer):
    assert_same_sides(ArrowReader(write_visits(tmp_path, 5000)), FEWER[fewer](tmp_path), GROUP_SPLITS["split"])


@pytest.mark.parametrize("name", SPLITS)
def test_head_and_skip_move_no_row(name):
    for fewer in (ROWS.arrow_skip(333), ROWS.arrow_head(1200).arrow_skip(7), ROWS.arrow_skip(7).arrow_head(900)):
        assert_same_sides(ROWS, fewer, SPLITS[name])


@pytest.mark.filterwarnings("ignore:.*shorter than length")
@pytest.mark.parametrize("mixes", [False, True])
def test_a_filter_moves_no_group_of_windows(tmp_path, mixes):
    def validated(filter):
        rows = ArrowReader(tmp_path, filter=filter)
        rows = rows.arrow_mux(ROWS.arrow_head(0), stopping_strategy="all_exhausted") if mixes else rows
        windows = rows.arrow_window(3, by="group", time="id").arrow_split(0.3, by="group")[1]
        return set(pa.concat_tables(windows)["group"].to_pylist())

    write_visits(tmp_path, 200)
    assert validated(pc.field("group") < 90) == {group for group in validated(None) if group < 90}


@pytest.mark.parametrize("filter", [pc.field("day") == 1, pc.field("id") > 400], ids=str)
def test_a_filter_moves_no_group_of_a_delta_table(tmp_path, filter):
    table = pa.concat_tables(ArrowReader(write_visits(tmp_path / "files", 200)))
    pytest.importorskip("deltalake").write_deltalake(tmp_path / "lake", table, partition_by="day")
    readers = (ArrowReader(tmp_path / "lake", filter=each) for each in (None, filter))
    assert_same_sides(*readers, GROUP_SPLITS["split"])


def test_sides_that_cannot_follow_from_all_rows_are_refused(tmp_path):
    def fails_on_day_0(table):
        assert 0 not in table["day"].to_pylist()
        return made_group(table)

    training = ArrowReader(write_visits(tmp_path, 200)).arrow_split(0.3, by="group")[0]
    one_sided = ArrowReader(tmp_path, filter=pc.field("id").isin(ids(training)))
    mapped = ArrowReader(tmp_path, filter=pc.field("day") > 0).arrow_map(fails_on_day_0)
    for pipe, by, cause in (one_sided, "group", "one part empty"), (mapped, "made", "That failed"):
        with pytest.raises(ValueError, match=f"(?s){cause}.*allow_overlap=True"):
            pipe.arrow_split(0.3, by=by)
        assert 0.25 < len(pipe.arrow_split(0.3, by=by, allow_overlap=True)[1]) / len(pipe) < 0.35


def test_a_second_split_of_many_groups_is_not_left_empty():
    training = ArrowReader(pa.table({"id": range(9000)})).arrow_split(0.2, by="id")[0]
    with pytest.raises(ValueError, match="another seed="):
        training.arrow_split(0.1, by="id")
    assert 600 < len(training.arrow_split(0.1, by="id", seed=1)[1]) < 850


@pytest.mark.parametrize(
    "twice",
    [
        ROWS.arrow_repeat(2),
        ROWS.arrow_repeat(2).arrow_take(range(0, 4000, 5)),
        ROWS.arrow_take([5, 1, 5]),
        ROWS.arrow_take([1, 1, 5]),
        ROWS.arrow_mux(ROWS),
        ROWS.arrow_skip(5).arrow_mux(ROWS.arrow_head(5), stopping_strategy="all_exhausted"),
    ],
    ids=str,
)
def test_skip_is_refused_where_a_row_has_two_places(twice):
    with pytest.raises(ValueError, match=r"more than once.*allow_overlap=True"):
        twice.arrow_skip(1)
    assert ids(twice.arrow_skip(1, allow_overlap=True)) == ids(twice)[1:]


def test_windows_are_not_made_of_rows_that_a_split_has_thinned():
    with pytest.raises(ValueError, match=r"gaps.*by=.*allow_overlap=True"):
        ROWS.arrow_split(0.2)[0].arrow_window(4)
    assert len(ROWS.arrow_split(0.2, allow_overlap=True)[0].arrow_window(4)) == 1597


@pytest.mark.parametrize("steps", [None, 1])
@pytest.mark.parametrize("added", [[0] * 900, [7] * 900, [3, 4], range(100, 5200)], ids=len)
def test_appended_rows_move_no_group_unless_the_load_is_refused(tmp_path, added, steps):
    def split():
        train, validation = ArrowReader(tmp_path).arrow_split(0.3, by="id")
        return train, set(ids(validation)) & set(range(20))

    pq.write_table(pa.table({"id": np.arange(600) % 20}), tmp_path / "0.parquet")
    train, held_out = split()
    _, state = trained(train, steps)
    pq.write_table(pa.table({"id": added}), tmp_path / "1.parquet")
    train, now_held_out = split()
    assert (now_held_out == held_out) == (len(added) == 2)
    if now_held_out != held_out:
        with pytest.raises(ValueError, match="other data"):
            ArrowLoader(train.arrow_batch(100)).load_state_dict(state, changed=True)
