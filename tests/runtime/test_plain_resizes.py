"""A resize of rows that can't be counted deals out what is left, and not the old lanes."""

from collections import Counter
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from edit_helpers import BOS, EOS, Run, ids_of, on_all_ranks, tokens_in, tokens_of, write_shard

from arrowpipes import ArrowLoader, ArrowMultiplexer, ArrowReader

ROWS = 3000
KEPT = pc.field("id") != pc.field("id") / 3 * 3
ONCE = "all_exhausted_without_replacement"


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("resized")
    return [write_shard(folder / f"{n}.parquet", range(1 + 1000 * n, 1001 + 1000 * n), 250) for n in range(3)]


def packed(pipe, strategy="concat"):
    return pipe.arrow_pack("tokens", 16, bos=BOS, eos=EOS, buffer_size=40, strategy=strategy)


CHAINS = {
    "concat": packed,
    "best fit": lambda pipe: packed(pipe, "best_fit"),
    "filter": lambda pipe: pipe.arrow_filter(pc.field("id") > 0),
    "filter, function, pack": lambda pipe: packed(pipe.arrow_filter(pc.field("id") > 0).arrow_map(dict_of, rows=30)),
    "pack, shuffle": lambda pipe: packed(pipe).arrow_shuffle(20),
    "function that drops rows": lambda pipe: pipe.arrow_map(dict_of, keeps_rows=False, rows=30),
}


def dict_of(table):
    return {"tokens": table["tokens"]}


def all_tokens(times=1):
    return Counter({token: times for row in range(1, ROWS + 1) for token in tokens_of(row)})


def without_marks(batches):
    return Counter({token: count for token, count in tokens_in(batches).items() if token > 0})


@pytest.mark.parametrize("name", CHAINS)
def test_eight_ranks_compute_each_row_about_once(files, name):
    computed = []

    def counting(table):
        computed.append(len(table))
        return table

    def make(read):
        return CHAINS[name](read(files).arrow_shuffle(50).arrow_map(counting, rows=10)).arrow_batch(8)

    run = Run()
    run.go(make, 7)
    computed.clear()
    run.go(make, ranks=8, changed=False, uneven="ignore")
    assert without_marks(run.batches) == all_tokens()
    assert sum(computed) < 2.5 * ROWS  # a filter's window has all rows, and a cut document takes it once more


@pytest.mark.parametrize("name", ["concat", "best fit", "filter", "filter, function, pack"])
@pytest.mark.parametrize("times", [1, None])
def test_resizes_are_followed_by_consumed_and_by_an_edit(files, name, times):
    def chain(paths, times):
        return lambda read: CHAINS[name](read(paths).arrow_shuffle(50).arrow_repeat(times)).arrow_batch(8)

    run, consumed = Run(), []
    for ranks, steps in (2, 3), (5, 1), (3, 0), (4, 2):
        run.go(chain(files[:2], times), steps, ranks=ranks, changed=False)
        consumed += [each.rows for each in run.consumed()]
    assert 0 < consumed[0] < consumed[1] == consumed[2] < consumed[3]
    run.go(chain(files, 1), ranks=3, uneven="ignore")
    assert without_marks(run.batches) == all_tokens()
    marks = tokens_in(run.batches)
    assert name == "filter" or marks[BOS] == marks[EOS]


@pytest.mark.parametrize("times", [1, 2])
@pytest.mark.parametrize("lanes", [(1, 4, 3), (4, 3, 1)])
def test_ranks_that_each_load_their_own_state_on_other_workers(files, lanes, times):
    computed = []

    def counting(table):
        computed.append(len(table))
        return table

    def make(read):
        return packed(read(files).arrow_shuffle(50).arrow_repeat(times).arrow_map(counting, rows=10)).arrow_batch(8)

    def loader_of(rank, count):
        return ArrowLoader(
            make(lambda paths: ArrowReader(paths, rank=rank, world_size=2, lanes=2 * count)), uneven="ignore"
        )

    run, states, consumed = Run(), [], [0]
    for count in lanes:
        run.loaders = [loader_of(rank, count) for rank in range(2)]
        for loader, state in zip(run.loaders, states):
            loader.load_state_dict(state)
        run.batches += [batch for loader in run.loaders for batch in islice(loader, 9)]
        states = [loader.state_dict() for loader in run.loaders]
        consumed.append(run.consumed()[0].rows)
    assert consumed == sorted(set(consumed))
    before_the_edit = list(run.batches)
    run.state = on_all_ranks(run.loaders, lambda loader: loader.state_dict(all_ranks=True))
    run.go(lambda read: make(lambda paths: read(paths[::-1])), ranks=3, uneven="ignore")
    assert without_marks(run.batches) == all_tokens(times)

    computed.clear()
    for rank, state in enumerate(states):
        loader = loader_of(rank, 8)
        loader.load_state_dict(state)
        before_the_edit += loader
    assert without_marks(before_the_edit) == all_tokens(times)
    assert sum(computed) < 1.2 * times * ROWS


def copied(pipe):
    """No column is handed on, so nothing shows that the rows have kept their order."""
    return pipe.arrow_map(lambda table: {"tokens": table["tokens"].take(list(range(len(table))))}, rows=70)


@pytest.mark.parametrize(
    "stages",
    [
        lambda pipe: copied(CHAINS["filter"](pipe)),
        lambda pipe: packed(copied(CHAINS["filter"](pipe))),
        lambda pipe: copied(packed(pipe)),
        lambda pipe: copied(packed(pipe, "best_fit")),
    ],
    ids=["after a filter", "before a packer", "after a packer", "after best fit"],
)
def test_the_same_holds_within_the_windows_of_a_function_that_hands_no_column_on(files, stages):
    def chain(paths):
        return lambda read: stages(read(paths).arrow_shuffle(50)).arrow_batch(8)

    run, consumed = Run(), []
    for ranks, steps in (2, 3), (5, 1), (3, 0), (4, 2):
        run.go(chain(files[:1]), steps, ranks=ranks, changed=False)
        consumed += [each.rows for each in run.consumed()]
    assert 0 < consumed[0] < consumed[1] == consumed[2] < consumed[3]
    run.go(chain(files), uneven="ignore")
    assert without_marks(run.batches) == all_tokens()
    assert tokens_in(run.batches)[BOS] == tokens_in(run.batches)[EOS]


def test_consumed_is_exact_within_such_windows(files):
    def make(read):
        kept = read(files).arrow_shuffle(50).arrow_repeat().arrow_filter(pc.field("id") > 0)
        return kept.arrow_map(lambda table: {"id": pc.add(table["id"], 0)}, rows=100).arrow_batch(8)

    run = Run()
    for ranks, steps in (2, 3), (5, 1), (1, 9), (3, 20), (2, 1):
        run.go(make, steps, ranks=ranks, changed=False)
        assert run.consumed()[0].rows == len(ids_of(run.batches))


def test_a_function_that_sorts_its_rows_after_a_filter_loses_none(files):
    def backwards(table):
        return table.sort_by([("id", "descending")])

    def make(read):
        return read(files).arrow_shuffle(50).arrow_filter(KEPT).arrow_map(backwards, rows=100).arrow_batch(8)

    run = Run()
    for ranks, steps in (2, 3), (5, 1), (3, None):
        run.go(make, steps, ranks=ranks, changed=False, uneven="ignore")
    assert sorted(ids_of(run.batches)) == [row for row in range(1, ROWS + 1) if row % 3]


def test_a_mix_of_filters_is_dealt_again_after_some_ranks_have_ended(files):
    def make(read):
        rare = read(files[0]).arrow_filter(pc.field("id") <= 20)
        return ArrowMultiplexer(
            rare, read(files[1]).arrow_filter(pc.field("id") > 1500), stopping_strategy=ONCE
        ).arrow_batch(10)

    run = Run()
    run.go(make, 4, ranks=4, uneven="ignore")
    run.go(make, ranks=3, changed=False, uneven="ignore")
    assert sorted(ids_of(run.batches)) == [*range(1, 21), *range(1501, 2001)]
    assert min(map(len, run.by_rank)) > 10


def test_a_tokenizer_after_a_filter_is_resized_and_edited():
    def make(rows):
        table = pa.table({"id": range(rows), "text": [str(row) for row in range(rows)]})
        return lambda read: (
            read(table).arrow_repeat(2).arrow_filter(KEPT).arrow_tokenize(bytes_tokenizer()).arrow_batch(8)
        )

    run = Run()
    run.go(make(300), 3, ranks=2)
    run.go(make(300), 3, ranks=3, changed=False)
    assert run.consumed()[0].rows > 120
    run.go(make(300), ranks=2, changed=False, uneven="ignore")
    assert Counter(ids_of(run.batches)) == {row: 2 for row in range(300) if row % 3}


def bytes_tokenizer():
    from tokenizers import Tokenizer, models

    return Tokenizer(models.BPE({digit: int(digit) for digit in "0123456789"}, []))
