"""A mix with default arguments loses no row and mislabels none."""

import json
from collections import Counter
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from edit_helpers import Run, ids_of
from epoch_helpers import table as with_tokens
from state_scenarios import GOLDEN

from arrowpipes import ArrowLoader, ArrowMultiplexer, ArrowReader, NestedEncoder


def table(start, stop):
    return pa.table({"id": range(start, stop), "length": [1 + row % 5 for row in range(start, stop)]})


def numbers(start, stop, **options):
    return ArrowReader(table(start, stop), **options)


@pytest.mark.parametrize("ranks", [1, 3])
def test_every_row_comes_once_and_each_source_all_along(ranks):
    edges = [0, 100_000, 101_000, 101_090]
    found = []
    for rank in range(ranks):
        pipes = [numbers(*each, rank=rank, world_size=ranks) for each in pairwise(edges)]
        rows = np.array(ids_of(ArrowLoader(ArrowMultiplexer(pipes).arrow_batch(500))))
        found += rows.tolist()
        for start, stop in pairwise(edges[1:]):
            places = np.flatnonzero((start <= rows) & (rows < stop))
            assert np.diff(places, prepend=0, append=len(rows)).max() <= 2 * len(rows) / len(places)
    assert sorted(found) == list(range(101_090))


def test_whole_batches_are_spread_too():
    sizes = list(map(len, numbers(0, 90).arrow_batch(10).arrow_mux(numbers(90, 96).arrow_batch(2))))
    assert Counter(sizes) == {10: 9, 2: 3}
    assert [2 in sizes[start : start + 4] for start in (0, 4, 8)] == [True] * 3


def test_an_even_mix_is_resized_and_edited():
    def mix(*edges):
        return lambda read: ArrowMultiplexer([read(table(*each)).arrow_shuffle(50) for each in edges]).arrow_batch(7)

    run = Run()
    run.go(mix((0, 900), (900, 1000)), 9, ranks=2)
    run.go(mix((0, 900), (900, 1000)), 5, ranks=3, changed=False)
    run.go(mix((0, 900), (900, 1000), (1000, 1040)), 5, ranks=2)
    run.go(mix((0, 900), (1000, 1040), (900, 1000)), ranks=4, uneven="ignore")
    assert sorted(ids_of(run.batches)) == list(range(1040))


def one_in(count):
    return lambda rows: rows["id"].to_numpy() % count == 0


def packed(pipe, length, **options):
    lists = pipe.arrow_map(lambda rows: {"id": [[row] for row in rows["id"].to_pylist()]})
    return lists.arrow_pack("id", length, **options).arrow_map(
        lambda rows: {"id": pc.list_element(rows["id"], 0)}, rows=10
    )


#: Each makes one row of five.
UNCOUNTED = {
    "filter": lambda pipe: pipe.arrow_filter(one_in(5)),
    "function": lambda pipe: pipe.arrow_map(lambda rows: rows.filter(one_in(5)(rows)), keeps_rows=False),
    "pack": lambda pipe: packed(pipe, 5),
    "best fit": lambda pipe: packed(pipe, 5, strategy="best_fit"),
    "shuffled": lambda pipe: packed(pipe, 5).arrow_shuffle(),
    "skip": lambda pipe: pipe.arrow_filter(one_in(5)).arrow_skip(3).arrow_shuffle(),
    "repeat": lambda pipe: pipe.arrow_filter(one_in(10)).arrow_repeat(2),
    "mix": lambda pipe: pipe.arrow_head(1000).arrow_filter(one_in(5)).arrow_mux(packed(pipe.arrow_skip(1000), 5)),
}


@pytest.mark.parametrize("name", UNCOUNTED)
def test_an_uncounted_pipe_is_spread_evenly_too_and_across_a_resize(name):
    def mix(read):
        return UNCOUNTED[name](read(table(0, 3000))).arrow_mux(read(table(3000, 9000))).arrow_batch(50)

    whole = ids_of(Run().go(mix, ranks=2, uneven="ignore"))
    run = Run()
    run.go(mix, 7, ranks=2, uneven="ignore")
    run.go(mix, 13, ranks=2, uneven="ignore", changed=False)
    assert ids_of(run.batches) == whole[:2000]
    run.go(mix, ranks=3, uneven="ignore", changed=False)
    for rows in (whole, ids_of(run.batches)):
        assert sorted(row for row in rows if row >= 3000) == list(range(3000, 9000))
        counts = [np.count_nonzero(part < 3000) for part in np.array_split(rows, 6)]
        assert 75 <= min(counts) <= max(counts) <= 125


def test_uncounted_pipes_are_read_to_their_ends_on_every_rank():
    found = []
    for rank in range(4):
        a, b = (numbers(start, start + 80, rank=rank, world_size=4) for start in (0, 80))
        found.append(ids_of(ArrowLoader(a.arrow_mux(b.arrow_filter(pc.field("id") < 120)).arrow_batch(10))))
    assert found[0][:4] == [0, 80, 1, 81] and all(found)
    assert sorted(row for rows in found for row in rows) == list(range(120))


def test_an_endless_pipe_lasts_as_long_as_the_others():
    assert ids_of(numbers(0, 3).arrow_mux(numbers(7, 9).arrow_repeat())) == [0, 7, 1, 8, 2, 7]


LARGE = {
    "counted": lambda pipe: pipe,
    "filtered": lambda pipe: pipe.arrow_filter(pc.field("id") >= 0),
    "endless": lambda pipe: pipe.arrow_repeat(),
}


@pytest.mark.parametrize("name", LARGE)
@pytest.mark.parametrize("lanes", [1, 3])
def test_a_mix_with_shares_reaches_every_row_in_its_passes_and_in_its_epochs(name, lanes):
    mix = LARGE[name](numbers(0, 3000, lanes=lanes)).arrow_mux(numbers(3000, 3100), probabilities=[9, 1])
    times = 4 if name == "counted" else 10
    assert len(set(ids_of(ArrowLoader(mix.arrow_repeat(times).arrow_batch(100))))) == 3100
    loader = ArrowLoader(mix.arrow_batch(100))
    epochs = [ids_of(loader) for _ in range(times)]
    assert len(set().union(*epochs)) == 3100 and all(len(set(rows)) == len(rows) for rows in epochs)


def test_batches_under_a_budget_are_reached_too():
    large, small = (numbers(*each).arrow_batch(max_total=20, bucket_by="length") for each in [(0, 900), (900, 960)])
    assert len(set(ids_of(large.arrow_mux(small, probabilities=[3, 1]).arrow_repeat(7)))) == 960


def test_an_epoch_that_starts_further_on_is_edited_exactly():
    def mix(*shares):
        return lambda read: (
            read(table(0, 1000)).arrow_mux(read(table(1000, 1100)), probabilities=shares).arrow_batch(10)
        )

    run = Run()
    run.go(mix(7, 1))
    run.batches = []
    run.go(mix(7, 1), 20, ranks=2)
    run.go(mix(1000, 1), ranks=3, uneven="ignore")
    counts = Counter(ids_of(run.batches))
    assert min(counts) == 0 and set(counts.values()) == {1} and set(range(1000)) <= set(counts)


def test_first_exhausted_always_starts_at_the_first_rows():
    mix = numbers(0, 30).arrow_mux(numbers(30, 35), probabilities=[2, 1], stopping_strategy="first_exhausted")
    assert set(ids_of(mix.arrow_repeat(3))) == {*range(10), *range(30, 35)}


def test_an_old_state_of_a_default_mix_names_the_argument_that_it_needs():
    state = json.loads((GOLDEN / "every-chain-v2.json").read_text())["python_rows"]["state"]
    rows = ArrowReader(GOLDEN / "order-large.parquet")
    pipe = NestedEncoder(with_tokens(2500).to_pylist()).arrow_mux(rows).arrow_shuffle(200).arrow_batch(16)
    with pytest.raises(ValueError, match='pass stopping_strategy="first_exhausted" to arrow_mux'):
        ArrowLoader(pipe).load_state_dict(state)


def labelled(*names):
    features = {"info": {"features": {"label": {"_type": "ClassLabel", "names": names}}}}
    return ArrowReader(
        pa.table({"label": range(len(names)), "name": names}, metadata={"huggingface": json.dumps(features)})
    )


def test_classes_are_joined_by_name():
    mix = labelled("cat", "dog").arrow_mux(labelled("dog", "fox", "cat"))
    names = json.loads(mix.schema.metadata[b"huggingface"])["info"]["features"]["label"]["names"]
    rows = pa.concat_tables(mix).to_pylist()
    assert len(rows) == 5 and [names[row["label"]] for row in rows] == [row["name"] for row in rows]


@pytest.mark.parametrize("stage", [lambda pipe: pipe.arrow_batch(2), lambda pipe: pipe.arrow_map(lambda table: table)])
def test_classes_that_cannot_be_joined_are_refused(stage):
    with pytest.raises(ValueError, match="classes="):
        stage(labelled("cat", "dog")).arrow_mux(stage(labelled("dog", "cat")))
    assert stage(labelled("cat", "dog")).arrow_mux(stage(labelled("cat", "dog"))).peek()["label"][0].as_py() == 0


def test_every_row_comes_in_time_beside_an_endless_pipe():
    long, short = numbers(0, 3000), numbers(10_000, 10_500)
    for pipe in (long.arrow_repeat().arrow_mux(short), long.arrow_mux(short, numbers(20_000, 20_037).arrow_repeat())):
        assert {row for _ in range(20) for row in ids_of(pipe)} >= set(range(3000))


def test_an_iterable_whose_later_rows_would_never_come_is_refused():
    stream = NestedEncoder(lambda: iter(table(0, 300).to_pylist()))
    with pytest.raises(ValueError, match=r"Pipe 1 .* later rows never come"):
        stream.arrow_mux(numbers(1000, 1050), probabilities=[1, 1])
    assert set(ids_of(stream.arrow_mux(numbers(1000, 1050).arrow_repeat(), probabilities=[1, 1]))) >= set(range(300))


def test_windows_do_not_cross_the_pipes_of_a_mix():
    with pytest.raises(ValueError, match="before arrow_mux"):
        numbers(0, 4).arrow_mux(numbers(100, 104)).arrow_window(3)


@pytest.mark.parametrize(
    "then", [lambda pipe: pipe, lambda pipe: pipe.arrow_batch(2), lambda pipe: pipe.arrow_take([1])]
)
@pytest.mark.parametrize("name", ["label", "y"])
def test_classes_that_a_function_hands_on_without_their_names(name, then):
    def mapped(*names):
        return then(labelled(*names).arrow_map(lambda table: {name: table["label"].to_numpy()}))

    with pytest.raises(ValueError, match=f"classes of '{name}' differently. Mix them before"):
        mapped("cat", "dog").arrow_mux(mapped("dog", "cat"))
    assert len(mapped("cat", "dog").arrow_mux(mapped("cat", "dog", "fox")))


def test_a_function_may_renumber_the_classes_itself():
    swapped = labelled("dog", "cat").arrow_map(lambda table: {"label": 1 - table["label"].to_numpy()})
    assert labelled("cat", "dog").arrow_mux(swapped).peek()["label"].to_pylist() == [0, 1, 1, 0]
    with pytest.raises(ValueError, match="differently"):
        labelled("cat", "dog").arrow_mux(labelled("dog", "cat").arrow_map(lambda table: table.to_pydict()))


FILTERED = {
    "rows": lambda a, b: (a, b),
    "shuffled": lambda a, b: (a.arrow_shuffle(), b.arrow_select("id").arrow_shuffle(20)),
    "batches": lambda a, b: (a.arrow_batch(5), b.arrow_batch(5)),
}


@pytest.mark.parametrize("name", FILTERED)
@pytest.mark.parametrize("ranks", [1, 3, 4])
def test_a_filter_in_a_mix_with_shares_costs_no_rank_its_rows(name, ranks):
    found = []
    for rank in range(ranks):
        a, b = (numbers(*each, rank=rank, world_size=ranks) for each in [(0, 60), (100, 700)])
        pipes = FILTERED[name](a, b.arrow_filter(pc.field("id") < 160))
        found.append(ids_of(ArrowMultiplexer(pipes, probabilities=[1, 1])))
    assert list(map(len, found)) == [120 // ranks] * ranks
    assert sorted(row for rows in found for row in rows) == [*range(60), *range(100, 160)]


def test_a_function_that_could_empty_a_given_rank_is_refused():
    a, b = numbers(0, 60, rank=2, world_size=3), numbers(100, 700)
    b = b.arrow_filter(lambda table: pc.less(table["id"], 160))
    with pytest.raises(ValueError, match=r"Pipe 2 .*arrow_repeat\(\).*first_exhausted"):
        a.arrow_mux(b, probabilities=[1, 1])
    assert set(ids_of(a.arrow_mux(b.arrow_repeat(), probabilities=[1, 1]))) > set(range(40, 60))


def test_the_shares_of_a_mix_with_a_filter_are_edited():
    def mix(*shares):
        def build(read):
            kept = read(table(1000, 1600)).arrow_filter(pc.field("id") < 1200)
            return read(table(0, 900)).arrow_mux(kept, probabilities=shares).arrow_batch(10)

        return build

    run = Run()
    run.go(mix(1, 1), 2, ranks=2)
    run.go(mix(2, 1), ranks=3, uneven="ignore")
    rows = ids_of(run.batches)
    assert sorted(row for row in rows if row >= 1000) == list(range(1000, 1200)) and len(set(rows)) == len(rows)


def test_an_even_mix_of_uncounted_pipes_is_resized_and_edited():
    def mix(*edges):
        def pipe(read):
            parts = [read(table(*each)).arrow_shuffle().arrow_filter(pc.field("length") > 1) for each in edges]
            return ArrowMultiplexer(parts).arrow_batch(7)

        return pipe

    run = Run()
    run.go(mix((0, 900), (900, 1000)), 9, ranks=2, uneven="ignore")
    run.go(mix((0, 900), (900, 1000)), 5, ranks=3, changed=False, uneven="ignore")
    run.go(mix((0, 900), (900, 1000), (1000, 1040)), 5, ranks=2, uneven="ignore")
    run.go(mix((0, 900), (1000, 1040), (900, 1000)), ranks=4, uneven="ignore")
    assert sorted(ids_of(run.batches)) == [row for row in range(1040) if row % 5]
