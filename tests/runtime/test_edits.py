"""load_state_dict(changed=True), consumed() and shares that change."""

import json
import pickle
import shutil
from collections import Counter
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from edit_helpers import BOS, EOS, Run, ids_of, tokens_in, tokens_of, write_shard
from state_scenarios import GOLDEN

from arrowpipes import ArrowLoader, ArrowReader

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
ONCE = "all_exhausted_without_replacement"


def rows_of(*shards):
    return [row for shard in shards for row in range(100 * shard + 100, 100 * shard + 200)]


@pytest.fixture
def files(tmp_path):
    return [write_shard(tmp_path / "data" / f"{number}.parquet", rows_of(number)) for number in range(4)]


def shuffled(paths, buffer=30):
    return lambda read: read(paths).arrow_shuffle(buffer).arrow_batch(10)


def numbers(first, count):
    return pa.table({"id": np.arange(first, first + count)})


def test_files_are_added_removed_rewritten_and_moved(files, tmp_path):
    run = Run()
    before = set(ids_of(run.go(shuffled(files), 5, ranks=2)))
    files[0].unlink()
    write_shard(files[1], rows_of(7))
    moved = shutil.move(files[2], tmp_path / "moved.parquet")
    new = write_shard(tmp_path / "new.parquet", rows_of(8))
    after = ids_of(run.go(shuffled([new, files[3], moved, files[1]], 50), ranks=3))
    assert sorted(after) == sorted(set(rows_of(2, 3, 7, 8)) - before)
    assert len(set(map(len, run.by_rank))) == 1
    assert run.consumed() == [(str(tmp_path), 400, 1.0)]
    assert set(after[:100]) & set(rows_of(8)) and set(after[-100:]) & set(rows_of(8))
    assert run.summary.splitlines() == [
        f"Files added: 1 ({new}).",
        "Files removed: 1.",
        f"Files rewritten, which count as removed and added, so all their rows come: 1 ({files[1]}).",
        "Stages removed or replaced: arrow_shuffle(30, seed=0).",
        "Stages added: arrow_shuffle(50, seed=0).",
    ]


def test_a_file_that_is_left_out_as_bad_loses_only_its_own_rows(files):
    run = Run()
    before = set(ids_of(run.go(shuffled(files), 7)))
    files[2].write_bytes(files[2].read_bytes()[:-9])
    after = ids_of(run.go(lambda read: read(files, on_bad_file="skip").arrow_shuffle(30).arrow_batch(10)))
    assert sorted(after) == sorted(set(rows_of(0, 1, 3)) - before)


def test_workers_finish_the_epoch_and_the_next_is_that_of_the_new_chain(files):
    def loader_of(paths, **options):
        return ArrowLoader(shuffled(paths)(ArrowReader), **options)

    old = loader_of(files[:3])
    before = ids_of(islice(old, 11))
    new = loader_of(files[1:], num_workers=2, persistent_workers=True)
    new.load_state_dict(old.state_dict(), changed=True)
    assert len(new) == 30
    pickle.dumps(new._loaded)  # as spawned workers need
    assert sorted(ids_of(new)) == sorted(set(rows_of(1, 2, 3)) - set(before))
    fresh = loader_of(files[1:], num_workers=2)
    fresh.set_epoch(1)
    assert len(new.state_dict()["position"]) <= len(fresh.state_dict()["position"]) + 50
    assert ids_of(new) == ids_of(fresh)


@pytest.mark.parametrize("packs", [False, True])
def test_a_state_from_after_an_edit_goes_on_with_the_same_batches(files, packs):
    def loader_of(paths, length):
        pipe = ArrowReader(paths).arrow_shuffle(30).arrow_repeat()
        return ArrowLoader((pipe.arrow_pack("tokens", length, eos=EOS) if packs else pipe).arrow_batch(4))

    old, new = loader_of(files[:3], 8), loader_of(files[1:], 16)
    list(islice(old, 9))
    new.load_state_dict(old.state_dict(), changed=True)
    ahead, batches = new.batch_at(12), iter(new)
    assert ahead.equals(list(islice(batches, 5))[3])
    with pytest.raises(ValueError, match="the data last changed"):
        new.batch_at(8)
    state, early = new.state_dict(), len(new.state_dict()["position"])
    expected = list(islice(batches, 150))
    assert len(new.state_dict()["position"]) < early + 100
    for changed in False, True:
        resumed = loader_of(files[1:], 16)
        resumed.load_state_dict(state, changed=changed)
        assert list(islice(resumed, 150)) == expected


@pytest.mark.parametrize("counted", [False, True, "in turn"])
@pytest.mark.parametrize("strategy", ["concat", "best_fit"])
def test_a_packed_chain_gives_every_token_once_and_never_reads_a_removed_file(files, strategy, counted):
    def packed(paths, length):
        options = {"strategy": strategy, "bos": BOS, "eos": EOS, "keep": "id", "segment_ids": True}
        options["counted"] = length != 4 if counted == "in turn" else counted
        return lambda read: read(paths).arrow_shuffle(150).arrow_pack("tokens", length, **options).arrow_batch(3)

    run = Run()
    run.go(packed(files, 9), 20, ranks=2, lanes=2, uneven="ignore")
    files[0].unlink()
    run.go(packed(files[1:], 4), 1, lanes=2)  # which cuts the rests of documents again
    run.go(packed(files[1:], 32), ranks=2, uneven="ignore")
    found = tokens_in(run.batches)
    kept = [token for row in rows_of(1, 2, 3) for token in tokens_of(row)]
    assert {found[token] for token in kept} == {1}
    marks = Counter()
    for row in (row for batch in run.batches for row in batch.to_pylist()):
        marks.update((row["id"][part - 1], each) for part, each in zip(row["segment_ids"], row["tokens"]) if each < 0)
    assert {marks[row, mark] for row in rows_of(1, 2, 3) for mark in (BOS, EOS)} == {1}


def same(table):
    return table


@pytest.mark.parametrize("stored", [False, True])
def test_another_budget_has_every_row_once(files, stored):
    def budgeted(paths, total):
        def make(read):
            pipe = read(paths).arrow_shuffle(90)
            return (pipe if stored else pipe.arrow_map(same)).arrow_batch(max_total=total, bucket_by="tokens")

        return make

    run = Run()
    run.go(budgeted(files[:3], 100), 6, ranks=2, uneven="ignore")
    run.go(budgeted(files, 150), 3, ranks=3, uneven="ignore")
    run.go(budgeted(files, 400), ranks=2, uneven="ignore")
    assert sorted(ids_of(run.batches)) == rows_of(0, 1, 2, 3)


def test_new_shares_hold_at_once_and_each_source_goes_on_where_it_stood():
    a, b, c = numbers(0, 300), numbers(1000, 5000), numbers(10_000, 700)

    def mixed(tables, shares):
        def make(read):
            first, *others = (read(table).arrow_shuffle(64).arrow_repeat() for table in tables)
            return first.arrow_mux(*others, probabilities=shares).arrow_batch(100)

        return make

    run = Run()
    run.go(mixed([a, b], [1, 1]), 5, ranks=2)
    found = np.array(ids_of(run.go(mixed([c, b, a], [3, 1, 0]), 10, ranks=2)))
    assert abs(np.mean(found >= 10_000) - 0.75) < 0.04 and found.min() >= 1000
    run.go(mixed([a, b], [1, 3]), 10, ranks=3)
    counts = Counter(ids_of(run.batches))
    assert {counts[row] for row in range(1000, 6000)} == {0, 1}
    assert np.ptp([counts[row] for row in range(300)]) <= 2
    of_a = sum(counts[row] for row in range(300))
    assert run.consumed()[0] == ("a table", of_a, of_a / 300)


def test_a_finite_mix_may_now_draw_the_rows_that_it_would_have_left():
    a, b = numbers(0, 100), numbers(1000, 400)

    def mixed(**options):
        return lambda read: read(a).arrow_shuffle(16).arrow_mux(read(b).arrow_shuffle(16), **options).arrow_batch(10)

    run = Run()
    run.go(mixed(probabilities=[1, 1]), 3, ranks=2)
    run.go(mixed(probabilities=[1, 1]), 2, ranks=3, changed=False)
    run.go(mixed(stopping_strategy=ONCE))
    assert sorted(ids_of(run.batches)) == [*range(100), *range(1000, 1400)]


def test_sizes_above_every_window_with_resizes_between_the_edits():
    data = [pa.Table.from_batches(numbers(each << 20, 300_000).to_batches(9000)) for each in range(2)]

    def mixed(tables, times):
        def make(read):
            first, *others = (read(table).arrow_repeat(times) for table in tables)
            return first.arrow_mux(*others, stopping_strategy=ONCE).arrow_shuffle(70_000).arrow_batch(20_000)

        return make

    run = Run()
    run.go(mixed(data[:1], None), 3, ranks=2)
    run.go(mixed(data[:1], None), 1, ranks=3, changed=False)
    run.go(mixed(data, None), 2, ranks=2)
    run.go(mixed(data, None), 1, changed=False)
    run.go(mixed(data, 2))
    counts = np.bincount(np.concatenate([batch["id"].to_numpy() for batch in run.batches]))
    assert np.array_equal(np.unique(counts, return_counts=True)[1][1:], [600_000]) and counts.max() == 2


def test_without_the_option_the_refusal_names_it(files):
    run = Run()
    run.go(shuffled(files), 3)
    with pytest.raises(ValueError, match=r"are missing.*changed=True"):
        run.go(shuffled(files[1:]), changed=False)


def test_between_epochs_any_change_is_taken(files):
    run = Run()
    run.go(lambda read: read(files).arrow_batch(10, bucket_by="tokens"))
    assert sorted(ids_of(run.go(shuffled(files[:1])))) == rows_of(0)
    assert run.state["epoch"] == 2


@pytest.mark.parametrize("mixed", [False, True])
@pytest.mark.parametrize("steps_left", [1, 2, 3])
def test_an_edit_among_the_batches_that_were_split_to_even_out_the_ranks(files, steps_left, mixed):
    def batched(paths):
        def make(read):
            if mixed:
                pipes = [read(path).arrow_shuffle(50).arrow_batch(9 + int(path.stem)) for path in paths]
                return pipes[0].arrow_mux(*pipes[1:], stopping_strategy=ONCE)
            return read(paths).arrow_shuffle(90).arrow_batch(max_total=170, bucket_by="tokens")

        return make

    whole, run = Run(), Run()
    whole.go(batched(files[:3]), ranks=7)
    run.go(batched(files[:3]), len(whole.by_rank[0]) - steps_left, ranks=7)
    if steps_left > 1:  # a plain resize splits the parts again
        run.go(batched(files[:3]), 1, ranks=5, changed=False)
    assert sum(each.rows for each in run.consumed()) == len(ids_of(run.batches))
    run.go(batched(files), ranks=3)
    assert len(set(map(len, run.by_rank))) == 1
    assert sorted(ids_of(run.batches)) == rows_of(0, 1, 2, 3)


def test_lengths_that_are_too_many_to_keep_refuse_an_edit_and_not_a_resume(files, monkeypatch):
    def packed(paths):
        return lambda read: read(paths).arrow_pack("tokens", 8, counted=True).arrow_batch(5)

    monkeypatch.setattr("arrowpipes._util.budgets.STAGE", 100)
    run = Run()
    run.go(packed(files), 3)
    run.go(packed(files), 3, ranks=2)
    with pytest.raises(ValueError, match="MiB of lengths or values"):
        run.go(packed(files[1:]), 1)


ODD = pc.field("id") != pc.field("id") / 2 * 2
REFUSED = {
    "arrow_shuffle follows it": lambda read, paths: read(paths).arrow_filter(ODD).arrow_shuffle(9),
    "does not tell which": lambda read, paths: read(paths).arrow_map(same, keeps_rows=False),
    "draws its rows anew": lambda read, paths: read(paths).arrow_sample("id"),
    "starts its pipes again": lambda read, paths: read(paths).arrow_mux(read(paths), stopping_strategy="all_exhausted"),
    "follows another": lambda read, paths: read(paths).arrow_repeat(2).arrow_repeat(2),
    "a full shuffle": lambda read, paths: read(paths).arrow_shuffle(full=True).arrow_pack("tokens", 8, counted=True),
    "arrow_split": lambda read, paths: read(paths).arrow_split(0.5)[0],
    "A filter": lambda read, paths: read(paths, filter=pc.field("id") > 100 + len(paths)),
    "eos or bos": lambda read, paths: read(paths).arrow_pack("tokens", 8, eos=-len(paths)),
    "several equal files": lambda read, paths: read([paths[-1], *paths] if len(paths) == 4 else paths),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_what_cannot_be_honoured_exactly_is_refused_by_name(files, reason):
    run = Run()
    run.go(lambda read: REFUSED[reason](read, files).arrow_batch(5), 3)
    with pytest.raises(ValueError, match=f"can't tell exactly which rows are left, because .*{reason}"):
        run.go(lambda read: REFUSED[reason](read, files[1:]).arrow_batch(5), 1)


def test_states_that_lack_the_layout_or_a_rank_are_refused_with_the_way_out(files):
    def packed(paths, **placement):
        return ArrowReader(paths, **placement).arrow_pack("tokens", 8).arrow_batch(2)

    dataset, one_rank = packed(files).as_dataset(), ArrowLoader(packed(files, rank=0, world_size=2))
    for each in dataset, one_rank:
        next(batches := iter(each))
        with pytest.raises(ValueError, match="an ArrowLoader" if each is dataset else "all_ranks=True"):
            ArrowLoader(packed(files[1:])).load_state_dict(each.state_dict(), changed=True)
        del batches
    released = {**one_rank.state_dict(), "version": 1, "position": "[[1,1,2,false,3]]"}
    with pytest.raises(ValueError, match="on the old data, and save it again"):
        ArrowLoader(packed(files[1:])).load_state_dict(released, changed=True)


def test_an_edited_state_of_version_2_goes_on_with_the_same_tokens():
    golden = json.loads((GOLDEN / "edited-v2.json").read_text())
    run = Run()
    run.state = golden["state"]
    batches = run.go(golden_chain(True), 30, ranks=2, changed=False)
    assert [batch["tokens"].to_pylist() for batch in batches] == golden["tokens"]


def golden_chain(is_edited):
    def source(read, shard):
        table = pa.table({"tokens": [tokens_of(row) for row in rows_of(shard)]})
        pipe = read(pa.Table.from_batches(table.to_batches(16))).arrow_shuffle(30).arrow_repeat()
        return pipe.arrow_pack("tokens", 12 if is_edited else 7, eos=EOS, buffer_size=20)

    return lambda read: source(read, 0).arrow_mux(source(read, 1 + is_edited), probabilities=[2, 1]).arrow_batch(1)


def scheduled(read, endless=True, filtered=False, third=False):
    """Only the first source up to row 1200, and then only the others."""
    pipes = [read(numbers(first, 3000)).arrow_shuffle(100) for first in (0, 10_000, 20_000)[: 2 + third]]
    pipes = [pipe.arrow_repeat() if endless else pipe for pipe in pipes]
    first, *others = (pipe.arrow_filter(ODD) if filtered else pipe for pipe in pipes)
    shares = {1200: [0, 1, 1][: 2 + third], 0: [1, 0, 0][: 2 + third]}
    return first.arrow_mux(*others, probabilities=shares).arrow_batch(10)


@pytest.mark.parametrize("options", [{}, {"endless": False}, {"filtered": True}], ids=str)
@pytest.mark.parametrize("legs", [[(3, 2, 50)], [(2, 1, 12), (1, 2, 24), (3, 1, 40)]], ids=str)
@pytest.mark.parametrize("edits", [False, True])
def test_shares_change_at_their_row_on_any_topology(options, legs, edits):
    run = Run()
    for number, (ranks, lanes, steps) in enumerate(legs):
        third = edits and number == 1
        run.go(lambda read, third=third: scheduled(read, third=third, **options), steps, ranks, lanes, changed=edits)
    found = np.array(ids_of(run.batches))
    assert (found[:1200] < 3000).all() and (found[1200:] >= 10_000).all()
    assert len(set(found)) == len(found)


def test_a_finite_schedule_has_a_length_and_bad_ones_are_refused():
    assert len(ArrowLoader(scheduled(ArrowReader, endless=False))) == (1200 + 3000) // 10
    a, b = ArrowReader(numbers(0, 10)), ArrowReader(numbers(10, 10))
    for shares, problem in [({5: [1, 1]}, "row 0"), ({0: [1, 1], -1: [1, 2]}, "key of"), ({0: [1, 1], 4: [1]}, "each")]:
        with pytest.raises(ValueError, match=problem):
            a.arrow_mux(b, probabilities=shares)
    with pytest.raises(ValueError, match="need endless pipes"):
        a.arrow_mux(b, probabilities={0: [1, 1], 4: [1, 2]}, stopping_strategy=ONCE)
