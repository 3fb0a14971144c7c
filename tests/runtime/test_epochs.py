"""Each pass is the next epoch, in every loader and with every kind of worker."""

import multiprocessing
from itertools import islice

import pytest
import torch
from epoch_helpers import drain, ids, plain, table, tagged
from torch.utils.data import DataLoader

from arrowpipes import ArrowLoader, ArrowReader

ROWS = 60
LOADERS = {
    "pipe": lambda pipe, **options: DataLoader(pipe, batch_size=None, **options),
    "mapped": lambda pipe, **options: DataLoader(pipe.map(tagged), batch_size=None, **options),
    "dataset": lambda pipe, **options: DataLoader(pipe.as_dataset(), batch_size=None, **options),
    "arrow": ArrowLoader,
}


def build(**placement):
    """With two lanes, so that the order is the same with and without workers."""
    reader = ArrowReader(table(ROWS).select(["id"]), lanes=2, **placement)
    return reader, reader.arrow_shuffle(16).arrow_batch(5).arrow_to_tensor()


def order(items):
    return ids(drain(items))


@pytest.fixture(scope="module")
def epochs():
    _, pipe = build()
    found = [order(pipe) for _ in range(12)]
    assert len(set(map(tuple, found))) == 12 and all(sorted(each) == list(range(ROWS)) for each in found)
    return found


@pytest.mark.parametrize(("workers", "persistent"), [(0, False), (2, False), (2, True)])
@pytest.mark.parametrize("kind", LOADERS)
def test_each_pass_is_the_next_epoch_until_one_is_pinned(epochs, kind, workers, persistent):
    reader, pipe = build()
    loader = LOADERS[kind](pipe, num_workers=workers, persistent_workers=persistent)
    for epoch in range(6):
        torch.manual_seed(0)
        assert plain(pipe.peek())["id"] == epochs[epoch][:5]
        if epoch == 2:
            assert order(islice(loader, 1)) == epochs[epoch][:5]
        else:
            assert order(loader) == epochs[epoch]
    pipe.set_epoch(9)
    assert [order(loader), order(loader)] == [epochs[9]] * 2
    reader.set_epoch(1)
    assert order(loader) == epochs[1]


@pytest.mark.parametrize(
    ("method", "kind", "persistent"),
    [
        ("spawn", "arrow", True),
        ("forkserver", "mapped", False),
        ("forkserver", "dataset", False),
        ("forkserver", "pipe", True),
    ],
)
def test_workers_that_are_not_forked(epochs, method, kind, persistent):
    reader, pipe = build()
    context = multiprocessing.get_context(method)
    context.set_forkserver_preload(["arrowpipes"])
    loader = LOADERS[kind](pipe, num_workers=2, persistent_workers=persistent, multiprocessing_context=context)
    assert order(loader) == epochs[0]
    assert order(loader) == epochs[1]
    if persistent:
        reader.set_epoch(7)
        assert order(loader) == epochs[7]
    else:
        assert order(pipe) == epochs[2]


def test_loaders_with_different_workers_share_one_count_under_one_seed(epochs):
    dataset = build()[1].as_dataset()
    for epoch, workers in enumerate([1, 2, 1, 1, 0, 1, 2, 0, 2]):
        torch.manual_seed(0)
        assert order(DataLoader(dataset, batch_size=None, num_workers=workers)) == epochs[epoch]


@pytest.mark.parametrize("kind", ["pipe", "dataset", "arrow"])
def test_a_pass_within_another_is_an_epoch_of_its_own(epochs, kind):
    _, pipe = build()
    outer = iter(LOADERS[kind](pipe, num_workers=2))
    first = order(islice(outer, 1))
    assert order(LOADERS[kind](pipe, num_workers=2)) == epochs[1]
    assert first + order(outer) == epochs[0]


def as_a_rank(pipe, results):
    loader = DataLoader(pipe, batch_size=None, num_workers=2, multiprocessing_context="fork")
    results.put([order(loader), order(loader)])
    pipe.set_epoch(9)


@pytest.mark.parametrize("method", ["fork", "forkserver"])
def test_ranks_started_by_a_parent_that_built_the_pipe_count_their_own_epochs(epochs, method):
    _, pipe = build()
    assert order(DataLoader(pipe, batch_size=None, num_workers=2)) == epochs[0]
    context = multiprocessing.get_context(method)
    context.set_forkserver_preload(["arrowpipes"])
    results = context.Queue()
    ranks = [context.Process(target=as_a_rank, args=(pipe, results)) for _ in range(2)]
    for rank in ranks:
        rank.start()
    assert [results.get(timeout=120) for _ in ranks] == [epochs[1:3]] * 2
    for rank in ranks:
        rank.join()
    assert order(pipe) == epochs[1]


def test_a_rank_sees_other_rows_each_epoch():
    _, pipe = build(rank=0, world_size=2)
    assert len({frozenset(order(pipe)) for _ in range(4)}) == 4


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("kind", ["pipe", "mapped", "arrow"])
def test_a_loader_can_turn_shuffling_off(epochs, kind, workers):
    _, pipe = build()
    unshuffled = order(ArrowReader(table(ROWS), lanes=2).arrow_batch(5))
    assert order(LOADERS[kind](pipe, num_workers=workers, shuffle=False)) == unshuffled
    assert order(LOADERS[kind](pipe, num_workers=workers, shuffle=True)) == epochs[1]


@pytest.mark.parametrize("kind", ["pipe", "mapped"])
def test_a_stock_loader_leaves_the_shuffle_on_for_what_is_built_later(epochs, kind):
    _, pipe = build()
    stock = LOADERS[kind](pipe, shuffle=False)
    pipe.set_epoch(1)
    assert order(ArrowLoader(pipe)) == order(pipe.as_dataset()) == epochs[1]
    assert order(stock) == order(ArrowLoader(pipe, shuffle=False)) != epochs[1]
    rows = build()[0].arrow_shuffle(16)
    LOADERS[kind](rows, shuffle=False)
    assert order(rows.arrow_batch(5)) == epochs[0]


@pytest.mark.parametrize("workers", [0, 2])
def test_stock_loaders_over_one_pipe_each_keep_their_own_shuffle(epochs, workers):
    _, pipe = build()
    before, asking, off, after = (
        LOADERS["pipe"](pipe, num_workers=workers, shuffle=shuffle) for shuffle in (None, True, False, None)
    )
    assert order(off) == order(ArrowReader(table(ROWS), lanes=2).arrow_batch(5))
    assert [order(each) for each in (before, asking, after, pipe)] == epochs[1:5]


def test_an_arrow_loader_draws_nothing_from_torchs_generator_and_an_unread_iterator_costs_no_epoch(epochs):
    loader, before = ArrowLoader(build()[1], num_workers=2), torch.get_rng_state()
    iter(loader)
    assert order(loader) == epochs[0] and loader.epoch == 1
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize("epoch", [-1, 1.5, True, None])
def test_an_epoch_is_a_whole_number(epoch):
    with pytest.raises(ValueError, match="whole number"):
        build()[1].set_epoch(epoch)
