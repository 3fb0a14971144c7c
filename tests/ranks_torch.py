"""Run by test_hosts.py on two ranks: torch's own loaders, and ArrowLoader."""

import gc
import json
import multiprocessing
import os
import random
import warnings
from datetime import timedelta
from itertools import islice

import pyarrow.compute as pc
import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from epoch_helpers import drain, ids, in_turn, table, tagged
from launching import gathered, run_checks
from torch.utils.data import DataLoader

from arrowpipes import ArrowLoader, ArrowReader, NestedEncoder
from arrowpipes._loading.ranks import peers_of

ROWS = 101
ALL = list(range(ROWS))
KEPT = [row for row in ALL if row < 40 or row % 4 == 0]


def counted(**placement):
    return ArrowReader(table(ROWS), **placement).arrow_drop("tokens").arrow_shuffle(16).arrow_batch(8).arrow_to_tensor()


def lopsided(**placement):
    """Rank 0 has 43 rows, and rank 1 has 13."""
    return ArrowReader(table(ROWS), **placement).arrow_filter(pc.field("id").isin(KEPT)).arrow_batch(4)


BUILT_BEFORE_THE_GROUP = counted()


def whole_epoch(loader, steps=7):
    ranks = gathered(drain(loader))
    assert sorted(ids(ranks)) == ALL and len(ranks[0]) == len(ranks[1]) == len(loader) == steps
    return ranks


def check_the_rank_comes_from_a_group_that_started_after_the_pipe_was_built():
    whole_epoch(BUILT_BEFORE_THE_GROUP)


def check_loaders_agree_on_epochs_whatever_the_ranks_seeds():
    torch.manual_seed(dist.get_rank())
    pipe = counted(lanes=4)
    expected = [whole_epoch(pipe, 8) for _ in range(2)]
    assert set(ids(expected[0][0])) != set(ids(expected[1][0]))
    for options in ({}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": True}):
        for loader in (
            DataLoader(counted(lanes=4), batch_size=None, **options),
            DataLoader(counted(lanes=4).as_dataset(), batch_size=None, **options),
            ArrowLoader(counted(lanes=4), **options),
        ):
            assert [whole_epoch(loader, 8), whole_epoch(loader, 8)] == expected


def check_a_dropped_loader_ends_its_workers_at_once():
    """Left to the collector, each would be awaited for 5 s, and later workers would inherit them as garbage."""
    loader = ArrowLoader(counted(), num_workers=2, persistent_workers=True)
    gc.disable()
    try:
        whole_epoch(loader)
        assert len(multiprocessing.active_children()) == 2
        del loader
        assert not multiprocessing.active_children()
    finally:
        gc.enable()


def check_workers_that_are_not_forked_know_their_rank():
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["arrowpipes"])
    options = {"num_workers": 1, "multiprocessing_context": context}
    whole_epoch(DataLoader(counted().map(tagged), batch_size=None, **options))
    whole_epoch(DataLoader(counted().as_dataset(), batch_size=None, **options))


def check_the_readers_rank_overrides_the_groups():
    first, second = gathered(drain(DataLoader(counted(rank=1, world_size=3), batch_size=None, num_workers=2)))
    assert first == second and len(first) == 5


def check_one_rank_can_evaluate_alone():
    if dist.get_rank() == 0:
        assert sorted(ids(drain(ArrowLoader(counted(world_size=1), num_workers=2)))) == ALL
        assert ids(drain(ArrowLoader(lopsided(world_size=1)))) == KEPT
        loader = ArrowLoader(counted())
        assert len(drain(loader)) == 7 and loader.state_dict(all_ranks=True)["epoch"] == 1


def check_a_stock_loader_warns_of_uneven_steps():
    for pipe, size in [(ArrowReader(table(ROWS)).arrow_drop("tokens").arrow_to_tensor(), 10), (lopsided(), None)]:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            list(DataLoader(pipe, batch_size=size))
        assert any(gathered(any("different numbers of steps" in str(each.message) for each in caught)))


def check_uneven_stop_ends_all_ranks_with_the_first_dry_one():
    for workers, steps in [(0, 4), (2, 7)]:  # with workers, rank 1 has 17 and 7 rows
        loader = ArrowLoader(lopsided(), uneven="stop", num_workers=workers)
        with pytest.raises(TypeError, match="arrow_filter"):
            len(loader)
        for _ in range(2):
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                taken = [dist.all_reduce(torch.ones(1)) for _ in loader]
            assert len(taken) == steps
            assert gathered(any("ran out of rows" in str(each.message) for each in caught)) == [True, False]
            if dist.get_rank() == 0 and not workers:
                assert "stops after 4 batches" in str(caught[-1].message)


def check_the_loaders_group_has_the_jobs_timeout():
    assert peers_of(None, "loader").timeout == timedelta(seconds=60)


def check_an_iterable_whose_order_differs_by_rank_is_refused():
    def rows():
        return [{"id": each} for each in random.Random(dist.get_rank()).sample(ALL, ROWS)]

    with pytest.raises(RuntimeError, match="order differs between ranks"):
        list(ArrowLoader(NestedEncoder(rows).arrow_batch(4)))


def check_uneven_ignore_yields_every_row():
    ranks = gathered(drain(ArrowLoader(lopsided(), uneven="ignore", num_workers=2)))
    assert sorted(ids(ranks)) == KEPT and len(ranks[0]) > len(ranks[1])


def check_a_gathered_state_restores_every_rank_at_every_step():
    loader = ArrowLoader(lopsided(lanes=4))
    states, items = [loader.state_dict(all_ranks=True)], []
    for item in loader:
        items.append(item)
        states.append(loader.state_dict(all_ranks=True))
    for step, state in enumerate(states):
        assert len(json.dumps(state)) < 2000 and gathered(state) == [state] * 2
        resumed = ArrowLoader(lopsided(lanes=4), num_workers=2 * (step == 3))
        resumed.load_state_dict(state)
        assert list(resumed) == items[step:]


def check_a_gathered_state_serves_another_world_size_also_when_one_rank_has_finished():
    for steps in (2, 6):
        loader = ArrowLoader(lopsided(), uneven="ignore")
        loader.set_epoch(3)
        seen = gathered(drain(islice(loader, steps)))
        state = loader.state_dict(all_ranks=True)
        for rank in range(3):
            resumed = ArrowLoader(lopsided(rank=rank, world_size=3), uneven="ignore")
            resumed.load_state_dict(state)
            assert resumed.epoch == 3
            seen.append(drain(resumed))
        assert sorted(ids(in_turn(seen))) == KEPT


def check_a_state_passes_through_a_distributed_checkpoint():
    for number, pipe in enumerate((counted, lopsided)):
        loader, resumed = ArrowLoader(pipe()), ArrowLoader(pipe())
        items = iter(loader)
        drain(islice(items, 2))
        dcp.save({"loader": loader.state_dict(all_ranks=True)}, checkpoint_id=os.path.abspath(f"dcp-{number}"))
        rest = drain(items)
        dcp.load({"loader": resumed}, checkpoint_id=os.path.abspath(f"dcp-{number}"))
        assert drain(resumed) == rest != []


def check_a_loader_in_a_distributed_checkpoint_needs_all_ranks():
    loader, resumed = ArrowLoader(lopsided(), all_ranks=True), ArrowLoader(lopsided(), all_ranks=True)
    items = iter(loader)
    drain(islice(items, 2))
    dcp.save({"loader": loader}, checkpoint_id=os.path.abspath("dcp-all"))
    rest = drain(items)
    dcp.load({"loader": resumed}, checkpoint_id=os.path.abspath("dcp-all"))
    assert drain(resumed) == rest != []

    alone = ArrowLoader(lopsided())
    drain(islice(alone, 2))
    with pytest.raises(ValueError, match=r"all_ranks=True"):
        dcp.save({"loader": alone}, checkpoint_id=os.path.abspath("dcp-alone"))


if __name__ == "__main__":
    run_checks(globals())
